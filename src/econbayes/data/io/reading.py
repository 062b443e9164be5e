"""Whatever the user passes as data, as a pandas frame."""

import codecs
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from econbayes.arguments import check_option, whole_number
from econbayes.data.columns import find_column, label_text
from econbayes.data.io.conventions import ALL_COLUMNS, IN_FORCE, Conventions
from econbayes.data.io.delimited import read_delimited
from econbayes.data.io.headers import refuse_totals, without_wording
from econbayes.data.io.labelled import LABELLED, read_labelled
from econbayes.data.io.parquet import files_of, read_whole
from econbayes.data.io.r_files import R_FILES, read_r
from econbayes.data.io.workbooks import RANGE, WORKBOOKS, read_sheet
from econbayes.data.numerals import DECIMAL_MARKS
from econbayes.data.times import DATE_ORDERS
from econbayes.errors import DataError, ModelError

Source = Any  # a pandas or polars frame, or a path

_NOT_READ = {".json", ".zip", ".nc", ".pkl", ".feather"}
_PART = re.compile(rf"(.+(?:{'|'.join(map(re.escape, WORKBOOKS + R_FILES))}))#(.+)", re.I)
_SEPARATORS = {"space": " ", "tab": "\t", r"\t": "\t"}


def table(
    data: Source,
    *,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["day-first", "month-first", "year-first"] | None = None,
    codes: bool = False,
    encoding: str | None = None,
    separator: str | None = None,
    header: int | str | None = None,
    na: Collection[object] | Mapping[str, object] | None = None,
) -> pd.DataFrame:
    """A file as every model reads it, with options that settle what is ambiguous.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file, or a frame. "book.xlsx#Answers" names a sheet, and
            "study.RData#answers" a table.
        decimal: The decimal mark, where numbers such as 1,200 do not tell.
        dates: The order in dates such as 03/09/24.
        codes: Whether labelled numbers all stay as they are, instead of giving way to their labels.
        encoding: Of the text, such as "cp1251".
        separator: One character, "tab", or "space" for any run of blanks.
        header: The number of the header's row, or 0 for none. In a workbook, also the table's range, such as "B3:C63".
        na: The values that are missing, in place of NA. A mapping gives them for some columns, and then no other
            labelled code in those is taken for a missing answer.
    """
    stated = conventions_of(decimal, dates, codes, encoding, separator, header, na)
    is_path = isinstance(data, str | os.PathLike)
    frame = _read_file(Path(data), stated) if is_path else stated.settled(read_table(data), is_typed=True)
    for name in na if isinstance(na, Mapping) else []:
        find_column(frame, name, "named in na=")
    return read_table(frame)


def conventions_of(
    decimal: Any, dates: Any, codes: bool, encoding: Any, separator: Any, header: Any, na: Any
) -> Conventions:
    """From the options of `table`, checked."""
    for name, value, options in ("decimal", decimal, DECIMAL_MARKS), ("dates", dates, DATE_ORDERS):
        if value is not None:
            check_option(name, value, options)
    try:
        codecs.encode("", encoding or "utf-8").decode(encoding or "utf-8")
    except (LookupError, TypeError, AttributeError):
        raise ModelError(f"There is no encoding {encoding!r}. Some are utf-8, cp1250, cp1251 and gbk.") from None
    if separator is not None and not re.fullmatch(r'[^"\r\n]', separator := _SEPARATORS.get(separator, str(separator))):
        raise ModelError(f'separator must be one character, "tab" or "space", not {separator!r}.')
    if header is not None and not RANGE.fullmatch(str(header)):
        header = whole_number("header", int(header) if str(header).isdecimal() else header, 0)
    by_column = na if isinstance(na, Mapping) else {} if na is None else {ALL_COLUMNS: na}
    listed = {name: codes if pd.api.types.is_list_like(codes) else [codes] for name, codes in by_column.items()}
    missing = {label_text(name).casefold(): list(map(label_text, codes)) for name, codes in listed.items()}
    return Conventions(decimal, dates, codes, encoding, separator, header, missing)


def read_table(source: Source) -> pd.DataFrame:
    """A frame of its own: later changes to the user's frame do not reach it."""
    if isinstance(source, pd.DataFrame):
        frame = source.copy(deep=pd.__version__.startswith("2."))  # pandas 3 copies on write
    elif isinstance(source, str | os.PathLike):
        frame = _read_file(Path(source), IN_FORCE.get())
    elif type(source).__module__.startswith("polars") and hasattr(source, "get_columns"):
        frame = pd.DataFrame({column.name: _from_polars(column) for column in source.get_columns()})
    else:
        raise DataError(f"Data must be a pandas or polars DataFrame or a path, not a {type(source).__name__}.")
    if (answers := without_wording(frame)) is not frame:
        frame = IN_FORCE.get().settled(answers, is_typed=False)
    if not len(frame):
        raise DataError("The data have no rows.")
    return frame


def _from_polars(column: Any) -> Any:
    # Polars' own conversion needs pyarrow.
    order = getattr(column.dtype, "categories", None)
    if type(column.dtype).__name__ == "Enum" and order is not None:
        return pd.Categorical(column.to_list(), categories=order.to_list())
    return pd.array(column.to_list()) if column.dtype.is_integer() and column.null_count() else column.to_numpy()


def file_and_part(path: Path) -> tuple[Path, str | None]:
    """A sheet, or a table in an R file, is named after a #."""
    named = None if (path := path.expanduser()).exists() else _PART.fullmatch(path.name)
    return (path.with_name(named[1]), named[2]) if named else (path, None)


def _read_file(path: Path, stated: Conventions) -> pd.DataFrame:
    path, part = file_and_part(path)
    suffix, header, mark = path.suffix.lower(), stated.header, ""
    if files_of(path):
        return stated.settled(read_whole(path), is_typed=True)
    if not path.is_file():
        raise DataError(f"There is no file {str(path)!r}." + " That folder has no Parquet files." * path.is_dir())
    if suffix == ".cho":
        raise DataError(f"{path.name} is no plain table. Read it with eb.read.cho.")
    if suffix in _NOT_READ:
        raise DataError(f"{path.name} is of a kind that is not read. Save it as CSV or Parquet, or pass a DataFrame.")
    if suffix in LABELLED:
        return stated.settled(read_labelled(path, stated.encoding, stated.labelled), is_typed=True)
    if suffix in R_FILES:
        return stated.settled(read_r(path, part, stated.encoding, stated.labelled), is_typed=True)
    if suffix in WORKBOOKS:
        cells = read_sheet(path, part, header)
    else:
        row = None if isinstance(header, str) else header  # a command's other file may be a workbook
        cells, mark = read_delimited(path, stated.encoding, stated.separator, row)
    while cells.shape[1] > 1 and not cells.columns[-1].strip() and cells.iloc[:, -1].fillna("").eq("").all():
        cells = cells.iloc[:, :-1]  # a separator ends each line
    cells.columns = pd.Index([name.strip() or f"column{at}" for at, name in enumerate(cells.columns)])
    frame = stated.settled(without_wording(cells), False, mark).dropna(how="all").reset_index(drop=True)
    refuse_totals(frame, path.name)
    return frame
