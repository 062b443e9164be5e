"""One sheet of a workbook, from Excel or LibreOffice."""

import warnings
from pathlib import Path

import pandas as pd

from econbayes.data.columns import label_text
from econbayes.data.delimited import BLANKS
from econbayes.data.surroundings import HEAD_ROWS, header_row
from econbayes.errors import DataError, listing, suggestion, unreadable

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheet(path: Path, name: str | None) -> pd.DataFrame:
    """Without a `name`, the only visible one that has any cells."""
    from python_calamine import CalamineError, SheetVisibleEnum

    try:
        # Calamine warns pandas of a default that is to change, for merged cells, which we do not read.
        with (
            warnings.catch_warnings(action="ignore", category=DeprecationWarning),
            pd.ExcelFile(path, "calamine") as book,
        ):
            names = [str(own) for own in book.sheet_names]
            if name is None:
                wanted = [own.name for own in book.book.sheets_metadata if own.visible == SheetVisibleEnum.Visible]
                wanted = [own for own in wanted if own in names]
            else:
                wanted = [own for own in names if own.strip().casefold() == name.strip().casefold()]
            sheets = (
                pd.read_excel(book, wanted, header=None, dtype=object, keep_default_na=False, na_values=BLANKS)
                if wanted
                else {}
            )
    except (CalamineError, OSError, ValueError) as error:
        raise unreadable(path, error) from error
    if not wanted:
        raise DataError(f"{path.name} has no sheet {name!r}. {suggestion(name, names)}")
    filled = [own for own, cells in sheets.items() if cells.notna().any(axis=None)] or wanted[:1]
    if len(filled) > 1:
        raise DataError(
            f"{path.name} has the sheets {listing(filled)}. Name one after a #, as in {f'{path.name}#{filled[0]}'!r}."
        )
    cells = sheets[filled[0]].replace(r"^\s*$", None, regex=True).dropna(how="all").dropna(how="all", axis=1)
    header = header_row(cells.iloc[:HEAD_ROWS].map(str, na_action="ignore").fillna("").to_numpy().tolist())
    names = [f"column{at}" if pd.isna(own) else label_text(own) for at, own in enumerate(cells.iloc[header])]
    return cells.iloc[header + 1 :].set_axis(names, axis=1).reset_index(drop=True).infer_objects()
