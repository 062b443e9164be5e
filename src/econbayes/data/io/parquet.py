"""A Parquet file or a folder of them, which is read in pieces of whole units where it is large."""

import glob
import hashlib
import itertools
import math
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Integers
from econbayes.data.columns import as_labels, find_column, label_text, spelling
from econbayes.errors import DataError, unreadable
from econbayes.memory import require_memory

SUFFIXES = (".parquet", ".pq")
MOST_ROWS_AT_ONCE = 2**20
_MOST_UNITS_AT_ONCE = 2**13
_BYTES_A_VALUE = 40  # in a whole table, with the copies that a model makes of it
_LOGS = {"_delta_log": "a Delta", "metadata/*.metadata.json": "an Iceberg", ".hoodie": "a Hudi"}
_FOOTER = 2**16
_POSITION, _PIECE, _FILE, _NULL = "__position", "__piece", "__file", "__HIVE_DEFAULT_PARTITION__"


def divide_units(n_units: int, n_rows: int) -> Integers:
    """The bounds of pieces, which become shards. Their number suits any power of two of workers.

    Beyond 64 pieces they may be twice the usual size, since each costs time in every trip to the shards.
    """
    count = max(n_units / _MOST_UNITS_AT_ONCE, n_rows / MOST_ROWS_AT_ONCE, 1)
    count = 2 ** math.ceil(math.log2(count)) if count <= 64 else 64 * math.ceil(count / 128)
    return np.unique(np.arange(count + 1) * n_units // count)


def files_of(path: Path) -> list[Path]:
    """Those of a folder leave out hidden ones, and Spark's notes."""
    if not path.is_dir():
        return [path] * (path.suffix.lower() in SUFFIXES and path.is_file())
    for folder, (mark, kind) in itertools.product([path, *path.absolute().parents], _LOGS.items()):
        if any(folder.glob(mark)) and (folder == path or "=" in path.name):
            raise DataError(f"{folder.name} is {kind} table, whose files keep removed rows. Export it to Parquet.")
    found = (entry for entry in path.rglob("*") if entry.suffix.lower() in SUFFIXES and entry.is_file())
    return sorted(entry for entry in found if not any(part[0] in "._" for part in entry.relative_to(path).parts))


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@contextmanager
def connected(path: Path) -> Iterator[Any]:
    """A connection in which `source` is the table. It spills to a temporary folder."""
    import duckdb

    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "memory_limit": "2GB",
        "threads": min(os.cpu_count() or 1, 8),
    }
    try:
        with (
            tempfile.TemporaryDirectory() as spill,
            duckdb.connect(config=config | {"temp_directory": spill}) as connection,
        ):
            connection.execute("SET enable_progress_bar = false")
            _source(connection, path).create_view("source")
            yield connection
    except (duckdb.Error, OSError) as error:
        raise unreadable(path, error) from error


def _patterns(path: Path) -> list[str]:
    return [glob.escape(str(file.absolute())) for file in files_of(path)]


def _source(connection: Any, path: Path) -> Any:
    """A folder may keep a column in its subfolders' names, as in week=3. DuckDB would take those above it too."""
    cells = [
        part.partition("=") for file in files_of(path) for part in file.relative_to(path).parts[:-1] if "=" in part
    ]
    options = f"hive_partitioning = false, union_by_name = {path.is_dir()}, filename = '{_FILE}'"
    table = connection.sql(f"FROM read_parquet([{', '.join(map(_literal, _patterns(path)))}], {options})")
    columns = [f"* EXCLUDE ({_FILE})"]
    for key in (candidate for candidate in dict.fromkeys(key for key, _, _ in cells) if candidate not in table.columns):
        pattern = _literal(rf"[/\\]{re.escape(key)}=([^/\\]*)")
        text = f"url_decode(regexp_extract({_FILE}[{len(str(path.absolute())) + 1}:], {pattern}, 1))"
        is_whole = all(
            re.fullmatch(rf"-?[1-9]\d{{,17}}|0|{_NULL}|NULL", value) for cell_key, _, value in cells if cell_key == key
        )
        columns.append(f"nullif(nullif({text}, '{_NULL}'), 'NULL'){'::BIGINT' * is_whole} AS {quoted(key)}")
    return table.project(", ".join(columns))


def _names(connection: Any, path: Path) -> dict[str, str]:
    """DuckDB's name for each column, to the file's. It renames those that differ only in letter case."""
    fields = connection.execute("SELECT name, num_children FROM parquet_schema(?)", _patterns(path)[:1]).fetchall()
    names, nested = [], 0
    for name, children in fields[1:]:
        names += [name] * (not nested)
        nested += (children or 0) - bool(nested)
    theirs = connection.table("source").columns
    return dict(zip(theirs, names + theirs[len(names) :], strict=True))


def read_whole(path: Path, columns: Sequence[str] | None = None) -> pd.DataFrame:
    with connected(path) as connection:
        names = _names(connection, path)
        table = connection.table("source").project("*" if columns is None else _selection(names, columns))
        require_memory(
            math.prod(table.shape) * _BYTES_A_VALUE,
            f"Holding all of {path.name}",
            "The hierarchical models fit it in pieces, from its path. For anything else, use a sample of its units.",
        )
        frame: pd.DataFrame = table.df().rename(columns=names)
        return frame


def _selection(names: Mapping[str, str], columns: Sequence[str]) -> str:
    return ", ".join(quoted(theirs) for theirs, ours in names.items() if ours in columns)


def _digest(path: Path, thorough: bool) -> str:
    """Of every byte, or else of each file's size and end, where Parquet describes its contents."""
    digest = hashlib.sha256()
    for member in files_of(path):
        with member.open("rb") as file:
            digest.update(f"{member.relative_to(path).parent.as_posix()} {(size := member.stat().st_size)}".encode())
            file.seek(0 if thorough else max(size - _FOOTER, 0))
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@dataclass
class LargeTable:
    """It holds no data, so it can be saved, or sent to a worker."""

    path: str
    n_rows: int
    columns: list[str]
    quick_digest: str
    digest: str = ""  # computed when it is first saved
    is_trusted: bool = True  # whether the whole file is known to have that digest

    @classmethod
    def of(cls, source: object) -> Self | None:
        """None for any source that is read whole."""
        if not isinstance(source, str | os.PathLike) or not files_of(path := Path(source).expanduser().absolute()):
            return None
        with connected(path) as connection:
            n_rows, columns = connection.table("source").shape[0], list(_names(connection, path).values())
        return cls(str(path), n_rows, columns, _digest(path, False)) if n_rows > MOST_ROWS_AT_ONCE else None

    def to_record(self) -> dict[str, Any]:
        self.digest = self.digest or _digest(self.checked_path(), True)
        return {name: value for name, value in asdict(self).items() if name != "is_trusted"}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(**record, is_trusted=False)

    def checked_path(self) -> Path:
        path = Path(self.path)
        if not files_of(path):
            raise DataError(
                f"This needs the data, which were read from {self.path!r} and are not there. Put them back."
            )
        if _digest(path, False) != self.quick_digest or not (self.is_trusted or _digest(path, True) == self.digest):
            raise DataError(
                f"{self.path!r} has changed since the model was built. Restore it, or build the model anew."
            )
        self.is_trusted = True
        return path

    @property
    def header(self) -> pd.DataFrame:
        return pd.DataFrame(columns=self.columns)

    def spellings(self, names: Sequence[str]) -> list[str]:
        """The file's columns that go by these names."""
        wanted = {spelling(self.header, name) for name in names}
        return [column for column in self.columns if label_text(column) in wanted]

    def whole(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        return read_whole(self.checked_path(), None if columns is None else self.spellings(columns))

    def census(self, unit: str) -> pd.DataFrame:
        """For each value of the unit column, `id`, its number of `rows`, and its `piece`, which is −1 for a blank."""
        find_column(self.header, unit, "unit")
        with connected(path := self.checked_path()) as connection:
            key = _selection(_names(connection, path), self.spellings([unit]))
            query = f"SELECT {key} AS id, count(*) AS rows FROM source GROUP BY 1"
            census: pd.DataFrame = connection.sql(query).df()
        labels = as_labels(census["id"].rename(unit))
        bounds = divide_units(max(len(labels.categories), 1), self.n_rows)
        return census.assign(piece=np.searchsorted(bounds, labels.codes, side="right") - 1)

    def pieces(self, unit: str, columns: Sequence[str], census: pd.DataFrame) -> Iterator[tuple[int, pd.DataFrame]]:
        """The number and the rows of each piece that has units in `census`."""
        (unit,), groups = self.spellings([unit]), census.groupby("piece")["id"]
        with connected(path := self.checked_path()) as connection, tempfile.TemporaryDirectory() as folder:
            names = _names(connection, path)
            key, selected = _selection(names, [unit]), _selection(names, self.spellings(columns))
            if not _is_sorted(connection, path, unit, self.n_rows, groups.ngroups):
                # One pass deals the rows out to files, since every piece would otherwise read the whole table.
                connection.register("census", census)
                numbered = f"(SELECT {selected}, row_number() OVER () AS {_POSITION} FROM source) own"
                query = f"SELECT own.*, piece AS {_PIECE} FROM {numbered} JOIN census ON own.{key} = census.id"
                connection.sql(query).write_parquet(folder, partition_by=[_PIECE])
            for number, ids in groups:
                if (dealt := Path(folder, f"{_PIECE}={number}")).exists():
                    dealt_rows = connection.read_parquet(f"{glob.escape(str(dealt))}/*", hive_partitioning=False)
                    frame = dealt_rows.order(_POSITION).project(selected).df().rename(columns=names)
                else:
                    query = f"SELECT {selected} FROM source WHERE {key} BETWEEN ? AND ?"
                    frame = connection.execute(query, [_plain(ids.min()), _plain(ids.max())]).df()
                    frame = frame.rename(columns=names).loc[lambda rows, ids=ids: rows[unit].isin(ids)]
                yield int(number), frame.reset_index(drop=True)  # type: ignore[arg-type]


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _is_sorted(connection: Any, path: Path, unit: str, n_rows: int, n_pieces: int) -> bool:
    """Whether the row groups hold such narrow ranges of ids that a piece is found without reading much else."""
    kind = str(connection.table("source").project(quoted(unit)).types[0])
    if not (kind == "VARCHAR" or kind.endswith(("INT", "INTEGER"))):
        return False
    groups = connection.execute(
        f"SELECT TRY_CAST(stats_min_value AS {kind}) AS low, TRY_CAST(stats_max_value AS {kind}) AS high, "
        "row_group_num_rows AS rows FROM parquet_metadata(?) WHERE path_in_schema = ? ORDER BY low, high",
        [_patterns(path), unit],
    ).df()
    if not len(groups) or groups.isna().any(axis=None) or groups["rows"].max() * n_pieces > 4 * n_rows:
        return False
    return bool((groups["high"].to_numpy()[:-1] <= groups["low"].to_numpy()[1:]).all())
