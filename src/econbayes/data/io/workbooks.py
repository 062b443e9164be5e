"""One sheet of a workbook, from Excel or LibreOffice."""

import re
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from econbayes.data.columns import label_text
from econbayes.data.io.headers import HEAD_ROWS, header_row
from econbayes.errors import DataError, listing, suggestion, unreadable

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
RANGE = re.compile(r"\$?([A-Z]{1,3})\$?(\d+):\$?([A-Z]{1,3})\$?(\d*)", re.I)
_MOST_EMPTY_CELLS = 100_000


def read_sheet(path: Path, name: str | None, header: int | str | None) -> pd.DataFrame:
    """Without a `name`, the only visible one that has any cells. A `header` that is text is the table's range."""
    from python_calamine import CalamineError, SheetVisibleEnum

    try:
        # Calamine warns pandas of a default that is to change, and openpyxl of parts that we do not read.
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, "calamine") as book:
            names = [str(name) for name in book.sheet_names]
            shown = [sheet.name for sheet in book.book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            wanted = [
                title
                for title in names
                if (title.strip().casefold() == name.strip().casefold() if name else title in shown)
            ]
            sheets = _read_sparse(path, wanted) or {
                title: pd.read_excel(book, title, header=None, dtype=object, na_filter=False) for title in wanted
            }
    except (CalamineError, OSError, ValueError, zipfile.BadZipFile) as error:
        raise unreadable(path, error) from error
    if not wanted:
        raise DataError(f"{path.name} has no sheet {name!r}. {suggestion(name, names)}")
    sheets = {title: _without_blanks(cells) for title, cells in sheets.items()}
    filled = [title for title, cells in sheets.items() if len(cells)] or wanted[:1]
    if len(filled) > 1:
        raise DataError(
            f"{path.name} has the sheets {listing(filled)}. Name one after a #, as in {f'{path.name}#{filled[0]}'!r}."
        )
    cells = sheets[filled[0]]
    if area := RANGE.fullmatch(str(header)):
        header, last = int(area[2]), int(area[4]) - 1 if area[4] else None
        cells = cells.loc[header - 1 : last, _column(area[1]) : _column(area[3])]
    assert not isinstance(header, str)
    cells = cells.dropna(how="all").dropna(how="all", axis=1)
    head = cells.iloc[: (header or 0) + HEAD_ROWS].map(label_text, na_action="ignore").fillna("")
    at = header_row(list(zip(head.index + 1, head.to_numpy().tolist(), strict=True)), header, path.name)
    names, cells = head.iloc[at].tolist() if at >= 0 else [""] * head.shape[1], cells.iloc[at + 1 :]
    named = [column for column, header in zip(cells.columns, names, strict=True) if header]
    # Workings beside the table may reach further down.
    return cells.dropna(how="all", subset=named or None).set_axis(names, axis=1)


def _without_blanks(cells: pd.DataFrame) -> pd.DataFrame:
    values = np.frompyfunc(lambda cell: (cell.strip() or None) if isinstance(cell, str) else cell, 1, 1)(
        cells.to_numpy()
    )
    return pd.DataFrame(values, cells.index, cells.columns, dtype=object).dropna(how="all")


def _column(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters.upper()))) - 1


def _read_sparse(path: Path, names: list[str]) -> dict[str, pd.DataFrame] | None:
    """Calamine holds every cell up to the last, so a stray one far away would take gigabytes. None if there is none."""
    if path.suffix.lower() not in WORKBOOKS[:2]:
        return None
    with zipfile.ZipFile(path) as archive:
        parts = [member for member in archive.infolist() if member.filename.startswith("xl/worksheets/")]
        areas = [(part.file_size, RANGE.search(archive.open(part).read(2000).decode("latin-1"))) for part in parts]
    if not any(
        area and _column(area[3]) * int(area[4] or 0) + int(area[4] or 0) > size + _MOST_EMPTY_CELLS
        for size, area in areas
    ):
        return None
    import openpyxl

    with path.open("rb") as file:
        book, sheets = openpyxl.load_workbook(file, read_only=True, data_only=True), {}
        for name in names:
            book[name].reset_dimensions()
            rows = ((at, row) for at, row in enumerate(book[name].iter_rows(values_only=True)) if row)
            cells = {at: {k: cell for k, cell in enumerate(row) if cell is not None} for at, row in rows}
            sheets[name] = pd.DataFrame(list(cells.values()), list(cells), dtype=object).sort_index(axis=1)
    return sheets
