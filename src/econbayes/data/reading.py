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
from econbayes.arrays import Floats
from econbayes.data.columns import as_labels, label_text
from econbayes.data.delimited import read_delimited
from econbayes.data.labelled import LABELLED, read_labelled
from econbayes.data.numerals import DECIMAL_MARKS, NUMBER_LIKE, read_numerals
from econbayes.data.parquet import files_of, read_whole
from econbayes.data.surroundings import refuse_totals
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
    return frame if isinstance(data, str | os.PathLike) else _stated(frame, conventions)


def read_table(source: Source) -> pd.DataFrame:
    """A frame of its own: later changes to the user's frame do not reach it."""
    if isinstance(source, pd.DataFrame):
        frame = source.copy(deep=pd.__version__.startswith("2."))  # pandas 3 copies on write
    elif isinstance(source, str | os.PathLike):
        frame = _read_file(Path(source).expanduser(), _IN_FORCE.get())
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
        return _stated(read_whole(path), conventions)
    if not path.is_file():
        raise DataError(f"There is no file {str(path)!r}." + " That folder has no Parquet files." * path.is_dir())
    if suffix == ".cho":
        raise DataError(f"{path.name} is no plain table. Read it with eb.read.cho.")
    if suffix in _NOT_READ:
        raise DataError(
            f"{path.name} is no CSV, TSV, Parquet, Excel, Stata or SPSS file. Save it as one, or pass a DataFrame."
        )
    if suffix in LABELLED:
        return _stated(read_labelled(path, conventions.codes), conventions)
    frame = read_sheet(path, sheet) if suffix in WORKBOOKS else read_delimited(path, conventions.decimal == ",")
    refuse_totals(frame := _settled(frame, conventions), path.name)
    return frame


def _stated(frame: pd.DataFrame, conventions: Conventions) -> pd.DataFrame:
    """Where columns have types of their own, text stays text unless a convention is stated."""
    return _settled(frame, conventions) if conventions.decimal or conventions.dates else frame


def _settled(frame: pd.DataFrame, conventions: Conventions) -> pd.DataFrame:
    """With each column of text as numbers or dates, if all of it reads so under the conventions, or in only one way."""
    for position, (_, column) in enumerate(frame.items()):
        first = column.iloc[column.notna().argmax()] if len(column) else None
        if not (isinstance(first, str) and NUMBER_LIKE.match(first.strip())):
            continue
        texts = pd.Series(list(map(label_text, (labels := as_labels(column)).categories)), dtype=object)
        if conventions.dates and (times := read_dates(texts, conventions.dates, str(column.name))) is not None:
            frame.isetitem(position, times.array.take(labels.codes, allow_fill=True))
        elif (numbers := _numbers(texts, conventions.decimal)) is not None:
            frame.isetitem(position, np.append(numbers, np.nan)[labels.codes])
    return frame


def _numbers(texts: "pd.Series[str]", decimal: str | None) -> Floats | None:
    """None for what may be ids."""
    if texts.str.fullmatch(_ID).any() or not (decimal or texts.str.contains(",").any()):
        return None
    readings = [own for mark in decimal or DECIMAL_MARKS if not np.isnan(own := read_numerals(texts, mark)).any()]
    return readings[0] if len(readings) == 1 and (decimal or pd.Index(readings[0]).is_unique) else None
