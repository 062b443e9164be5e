"""Whatever the user passes as data, as a pandas frame."""

import glob
import gzip
import os
import tempfile
import zlib
from pathlib import Path
from typing import Any

import pandas as pd

from econbayes.errors import DataError

Source = Any  # a pandas or polars frame, or a path

_NOT_READ = {".xls", ".xlsx", ".xlsm", ".ods", ".dta", ".sav", ".rds", ".rdata", ".json", ".zip", ".nc"}


def read_table(source: Source) -> pd.DataFrame:
    """A frame of its own: later changes to the user's frame do not reach it."""
    if isinstance(source, pd.DataFrame):
        frame = source.copy(deep=pd.__version__.startswith("2."))  # pandas 3 copies on write
    elif isinstance(source, str | os.PathLike):
        frame = _read_file(Path(source).expanduser())
    elif type(source).__module__.startswith("polars") and hasattr(source, "get_columns"):
        frame = pd.DataFrame({column.name: _from_polars(column) for column in source.get_columns()})
    else:
        raise DataError(f"Data must be a pandas or polars DataFrame or a path, not a {type(source).__name__}.")
    if not len(frame):
        raise DataError("The data have no rows.")
    return frame


def _from_polars(column: Any) -> Any:
    # Polars' own conversion needs pyarrow.
    order = getattr(column.dtype, "categories", None)
    if type(column.dtype).__name__ == "Enum" and order is not None:
        return pd.Categorical(column.to_list(), categories=order.to_list())
    return pd.array(column.to_list()) if column.dtype.is_integer() and column.null_count() else column.to_numpy()


def _read_file(path: Path) -> pd.DataFrame:
    import duckdb

    if not path.is_file():
        raise DataError(f"There is no file {str(path)!r}.")
    if path.suffix.lower() in _NOT_READ:
        raise DataError(f"{path.name} is not a CSV, TSV or Parquet file. Save it as one, or pass a DataFrame.")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute("SET enable_progress_bar = false")
            if path.suffix.lower() in (".parquet", ".pq"):
                return connection.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False).df()
            return _read_text(connection, path)
    except (duckdb.Error, OSError, EOFError, zlib.error) as error:
        cause = " ".join(str(error).strip().split("\n\n")[0].splitlines()[:3])
        raise DataError(f"{path.name} could not be read as a table: {cause}") from error


def _read_text(connection: Any, path: Path) -> pd.DataFrame:
    import charset_normalizer

    content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    text = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise DataError(f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 CSV.")
    options = {
        "header": True,
        "sample_size": -1,  # a sample would round a late 2.5 in a column of whole numbers
        "na_values": ["", "NA"],
        "comment": "",
        "auto_type_candidates": ["BIGINT", "DOUBLE", "VARCHAR"],  # yes/no and dates keep their spelling
    }
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "table.csv"
        copy.write_bytes(str(text).encode())
        frame: pd.DataFrame = connection.read_csv(str(copy), **options).df()
        # Ids too long for an integer have been rounded, which would merge them.
        if rounded := [name for name, column in frame.items() if column.dtype == float and column.abs().min() >= 2**53]:
            frame = connection.read_csv(str(copy), dtype=dict.fromkeys(rounded, "VARCHAR"), **options).df()
    return frame.dropna(how="all").reset_index(drop=True)
