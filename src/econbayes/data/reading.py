"""Whatever the user passes as data, as a pandas frame."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from econbayes.arguments import check_option
from econbayes.data.columns import as_labels
from econbayes.data.delimited import read_delimited
from econbayes.data.labelled import LABELLED, read_labelled
from econbayes.data.numerals import DECIMAL_MARKS, read_numerals
from econbayes.data.parquet import files_of, read_whole
from econbayes.data.times import DATE_ORDERS, read_dates
from econbayes.data.workbooks import WORKBOOKS, read_sheet
from econbayes.errors import DataError

Source = Any  # a pandas or polars frame, or a path

_NOT_READ = {".rds", ".rda", ".rdata", ".sas7bdat", ".json", ".zip", ".nc", ".pkl", ".feather"}
_SHEET = re.compile(rf"(.+(?:{'|'.join(map(re.escape, WORKBOOKS))}))#(.+)", re.I)
_ID = r"0\d+|\d{16,}"


class Conventions(NamedTuple):
    """What a table cannot tell about itself."""

    decimal: str | None = None
    dates: str | None = None
    codes: bool = False


_UNSTATED = Conventions()
_IN_FORCE = ContextVar("conventions", default=_UNSTATED)


@contextmanager
def assuming(conventions: Conventions) -> Iterator[None]:
    """For every file that is read meanwhile."""
    token = _IN_FORCE.set(conventions)
    try:
        yield
    finally:
        _IN_FORCE.reset(token)


def table(
    data: Source,
    *,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["day-first", "month-first", "year-first"] | None = None,
    codes: bool = False,
) -> pd.DataFrame:
    """A file as every model reads it, with options that settle what is ambiguous.

    Args:
        data: A CSV, TSV, Parquet, Excel, Stata or SPSS file, or a frame. "book.xlsx#Answers" names a sheet.
        decimal: The decimal mark, where numbers such as 1,200 do not tell.
        dates: The order in dates such as 03/09/24.
        codes: Whether Stata's and SPSS's numbers stay numbers, instead of giving way to their value labels.
    """
    for name, value, options in ("decimal", decimal, DECIMAL_MARKS), ("dates", dates, DATE_ORDERS):
        if value is not None:
            check_option(name, value, options)
    with assuming(conventions := Conventions(decimal, dates, codes)):
        frame = read_table(data)
    return frame if isinstance(data, str | os.PathLike) else _settled(frame, conventions)


def read_table(source: Source) -> pd.DataFrame:
    """A frame of its own: later changes to the user's frame do not reach it."""
    if isinstance(source, pd.DataFrame):
        frame = source.copy(deep=pd.__version__.startswith("2."))  # pandas 3 copies on write
    elif isinstance(source, str | os.PathLike):
        frame = _settled(_read_file(Path(source).expanduser(), _IN_FORCE.get()), _IN_FORCE.get())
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


def file_and_sheet(path: Path) -> tuple[Path, str | None]:
    named = None if path.exists() else _SHEET.fullmatch(path.name)
    return (path.with_name(named[1]), named[2]) if named else (path, None)


def _read_file(path: Path, conventions: Conventions) -> pd.DataFrame:
    path, sheet = file_and_sheet(path)
    suffix = path.suffix.lower()
    if files_of(path):
        return read_whole(path)
    if not path.is_file():
        raise DataError(f"There is no file {str(path)!r}." + " That folder has no Parquet files." * path.is_dir())
    if suffix == ".cho":
        raise DataError(f"{path.name} is no plain table. Read it with eb.read.cho.")
    if suffix in _NOT_READ:
        raise DataError(
            f"{path.name} is no CSV, TSV, Parquet, Excel, Stata or SPSS file. Save it as one, or pass a DataFrame."
        )
    if suffix in WORKBOOKS:
        return read_sheet(path, sheet)
    if suffix in LABELLED:
        return read_labelled(path, conventions.codes)
    return read_delimited(path, conventions.decimal == ",")


def _settled(frame: pd.DataFrame, conventions: Conventions) -> pd.DataFrame:
    """With each column of text as numbers or dates, if all of it reads so under the conventions."""
    if not (conventions.decimal or conventions.dates):
        return frame
    for position, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_string_dtype(column.dtype) or not pd.api.types.is_string_dtype(
            (labels := as_labels(column)).categories
        ):
            continue
        texts = pd.Series(labels.categories, dtype=object)
        if conventions.dates and (times := read_dates(texts, conventions.dates, str(column.name))) is not None:
            frame.isetitem(position, times.array.take(labels.codes, allow_fill=True))
        elif conventions.decimal:
            numbers = read_numerals(texts, conventions.decimal)
            if not (np.isnan(numbers).any() or texts.str.fullmatch(_ID).any()):
                frame.isetitem(position, np.append(numbers, np.nan)[labels.codes])
    return frame
