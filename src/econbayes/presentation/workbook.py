"""The report as an Excel workbook. A label is always written as text, and never as a formula."""

import io
import numbers
import textwrap
import zipfile
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from econbayes.data.columns import label_text
from econbayes.errors import DataError
from econbayes.files import FileKind
from econbayes.presentation.contents import Contents, Table
from econbayes.presentation.findings import findings, scope, trust
from econbayes.presentation.names import heading
from econbayes.presentation.workbook_simulator import MAIN, STYLES, bar_chart, why_no_simulator, write_simulator

_MARK = "Written by econbayes"
_EXCEL_ROWS = 1_048_000
_TONES = {"good": "#E6F4EC", "wary": "#FDF3DC", "bad": "#FBE9E7"}
_WIDTH = 85  # of the summary's text, in letters
_FIRST_ROW = 4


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

    tables, verdict = list(contents.tables), trust(contents)
    if unit_ids:
        tables.append(Table("appendix", "Respondents", "Each respondent's raw part-worths.", contents.respondents))
    warning, obstacle = (
        f"{verdict.headline} " * (verdict.level == "bad"),
        contents.shares and why_no_simulator(contents.full_demand),
    )
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        styles = {name: book.add_format(style) for name, style in STYLES.items()}
        styles["trust"] = book.add_format(STYLES["text"] | {"bg_color": _TONES[verdict.level], "bold": True})
        found = findings(contents) if "findings" in contents.sections and not warning else []
        lines = [
            (scope(contents), "note"),
            (f"{verdict.headline} {verdict.reasons}", "trust"),
            *((text, "text") for text in found),
        ]
        _write_lines(book, "Summary", contents.title, [*lines, (obstacle or "", "note")], styles)
        for table in tables:
            if table.section == "simulator" and not obstacle:
                write_simulator(book, contents, styles, warning)
            _write_table(book, table, styles, warning)
        if "appendix" in contents.sections:
            _write_lines(
                book, "Model", "The model", [(f"{name}: {text}", "text") for name, text in contents.facts], styles
            )
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = _MARK.encode()
    return content.getvalue()


def _write_lines(book: Any, name: str, title: str, lines: list[tuple[str, str]], styles: dict[str, Any]) -> None:
    sheet = book.add_worksheet(name)
    sheet.hide_gridlines(2)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.set_column(0, 0, _WIDTH)
    sheet.write_string(0, 0, title, styles["title"])
    for row, (text, style) in enumerate(lines, 2):
        sheet.set_row(row, 8 + 15 * len(textwrap.wrap(text, _WIDTH - 8)))
        sheet.write_string(row, 0, text, styles[style])


def _write_table(book: Any, table: Table, styles: dict[str, Any], warning: str) -> None:
    frame, depth, sheet = table.frame, table.frame.index.nlevels, book.add_worksheet(table.title)
    if len(frame) > _EXCEL_ROWS:
        raise DataError(f"The table {table.title!r} has more rows than Excel can hold. Write it as CSV.")
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.write_string(0, 0, warning + table.title, styles["title"])
    sheet.write_string(1, 0, table.note, styles["line"])
    names, is_raw = [*(name or "" for name in frame.index.names), *frame.columns], table.title == "Respondents"
    for column, name in enumerate(names):
        text = label_text(name) if is_raw else heading(name)
        sheet.write_string(_FIRST_ROW - 1, column, text, styles["heading" if column < depth else "column"])
        labels = map(label_text, frame.index.get_level_values(column)[:500] if column < depth else [])
        sheet.set_column(column, column, min(max(*map(len, labels), len(text), 9) + 2, 60))
    for row, (key, *values) in enumerate(frame.itertuples(name=None), _FIRST_ROW):
        for column, value in enumerate([*(key if depth > 1 else [key]), *values]):
            if isinstance(value, bool | np.bool_):
                sheet.write_boolean(row, column, value)
            elif (
                isinstance(value, numbers.Real)
                and np.isfinite(float(value))
                and (column >= depth or abs(float(value)) < 1e15)
            ):
                style = "figure" if column >= depth and abs(float(value)) > 0.01 and float(value) % 1 else ""
                style = "share" if names[column] in table.percent else style if table.bars is None else "score"
                sheet.write_number(row, column, value, styles.get(style))
            elif not pd.isna(value):
                sheet.write_string(row, column, label_text(value))
    sheet.freeze_panes(_FIRST_ROW, 0)
    if table.bars is not None:
        last, first = _FIRST_ROW + len(table.overall) - 1, int(frame.index.names[0] == "segment")
        series = {
            "categories": [table.title, _FIRST_ROW, first, last, depth - 1],
            "values": [table.title, _FIRST_ROW, depth, last, depth],
        }
        chart = bar_chart(book, [series | {"fill": {"color": MAIN}}], len(table.overall), bool(table.percent))
        sheet.insert_chart(_FIRST_ROW, len(names) + 1, chart)
