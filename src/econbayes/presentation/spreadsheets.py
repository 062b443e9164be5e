"""The report as an Excel workbook, and tables as CSV. In both, a label is never read as a formula."""

import io
import numbers
import re
import zipfile
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from econbayes.data.columns import label_text
from econbayes.errors import DataError
from econbayes.files import FileKind
from econbayes.presentation.contents import Contents, Table

_MARK = "Written by econbayes"
_EXCEL_ROWS = 1_048_000
_FORMULA = re.compile(r"\s*[=+@\t\r-]")


def _is_our_workbook(file: BinaryIO) -> bool:
    """As we wrote it. A spreadsheet program that saves it again adds parts of its own, and it is then the user's."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.comment == _MARK.encode()
    except zipfile.BadZipFile:
        return False


WORKBOOK = FileKind("workbook as we wrote it", _is_our_workbook)


def workbook(contents: Contents, unit_ids: bool) -> bytes:
    import xlsxwriter

    tables = contents.preferences + contents.market + contents.checks + contents.estimates
    if unit_ids:
        tables.append(Table("Respondents", "Each respondent's raw part-worths.", contents.respondents))
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        styles = {
            "title": book.add_format({"bold": True, "font_size": 14}),
            "heading": book.add_format({"bold": True, "bottom": 1}),
            "text": book.add_format({"text_wrap": True, "valign": "top"}),
            "share": book.add_format({"num_format": "0.0%"}),
        }
        sheet = book.add_worksheet("Summary")
        sheet.write_string(0, 0, contents.title, styles["title"])
        sheet.set_column(0, 0, 24)
        sheet.set_column(1, 1, 100)
        facts = [("Verdict", contents.fit.verdict), *contents.facts, ("Intervals", f"{100 * contents.prob:g}%")]
        for row, texts in enumerate(facts, 2):
            for column, text in enumerate(texts):
                sheet.write_string(row, column, text, styles["text"])
        for table in tables:
            _write_table(
                book.add_worksheet(table.title), table, styles, "" if contents.fit.converged else "NOT CONVERGED. "
            )
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = _MARK.encode()
    return content.getvalue()


def _write_table(sheet: Any, table: Table, styles: dict[str, Any], warning: str) -> None:
    frame, depth = table.frame, table.frame.index.nlevels
    if len(frame) > _EXCEL_ROWS:
        raise DataError(f"The table {table.title!r} has more rows than Excel can hold. Write it as CSV.")
    sheet.write_string(0, 0, warning + table.title, styles["title"])
    sheet.write_string(1, 0, table.note)
    headings = [*(name or "" for name in frame.index.names), *frame.columns]
    for column, heading in enumerate(headings):
        sheet.write_string(3, column, label_text(heading), styles["heading"])
        longest = (
            max(len(label_text(label)) for label in frame.index.get_level_values(column)[:500]) if column < depth else 0
        )
        sheet.set_column(column, column, min(max(longest, len(str(heading)), 9) + 2, 60))
    for row, (key, *values) in enumerate(frame.itertuples(name=None), 4):
        for column, value in enumerate([*(key if depth > 1 else [key]), *values]):
            if isinstance(value, bool | np.bool_):
                sheet.write_boolean(row, column, value)
            elif (
                isinstance(value, numbers.Real)
                and np.isfinite(float(value))
                and (column >= depth or abs(float(value)) < 1e15)
            ):
                sheet.write_number(row, column, value, styles["share"] if headings[column] in table.percent else None)
            elif not pd.isna(value):
                sheet.write_string(row, column, label_text(value))
    sheet.freeze_panes(4, depth)


def _as_text(label: Any) -> Any:
    """A spreadsheet shows what follows an apostrophe, and does not run it."""
    if isinstance(label, str) and _FORMULA.match(label) and pd.isna(pd.to_numeric(label, errors="coerce")):
        return f"'{label}"
    return label


def as_csv(frame: pd.DataFrame) -> bytes:
    """With the byte-order mark by which Excel knows UTF-8."""
    safe = frame.rename(index=_as_text, columns=_as_text).rename_axis(index=list(map(_as_text, frame.index.names)))
    for at in np.flatnonzero([not pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes]).tolist():
        safe.isetitem(at, safe.iloc[:, at].map(_as_text, na_action="ignore").array)
    return safe.to_csv(lineterminator="\n").encode("utf-8-sig")


def csv_like(frame: pd.DataFrame) -> FileKind:
    """Such a table may replace only one with the same header."""
    header = as_csv(frame.iloc[:0])
    return FileKind("table of the same columns", lambda file: file.read(len(header)) == header)
