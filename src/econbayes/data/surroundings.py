"""What people put around a table: titles above it, and totals below."""

import re
import statistics
from collections.abc import Sequence

import numpy as np
import pandas as pd

from econbayes.data.numerals import NUMBER_LIKE
from econbayes.errors import DataError

HEAD_ROWS = 200
_TOTAL = re.compile(r"\W*(grand )?(totals?|totale|totaal|sum|summe|somme|suma|gesamt)\W*", re.I)


def header_row(rows: Sequence[Sequence[str]]) -> int:
    """Among a table's first rows. A title fills at most half the usual cells, or fewer than a row of names below it."""
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    if not any(filled):
        raise DataError("The data have no rows.")
    usual = statistics.median(len(row) for row in filled if row)
    header, *later = (at for at, row in enumerate(filled) if len(row) > usual / 2)
    with_numbers = [any(map(NUMBER_LIKE.fullmatch, filled[at])) for at in later]
    if sum(with_numbers) > len(later) / 2:
        names = later[: with_numbers.index(True)]
        header = next((at for at in names if len(filled[header]) < usual <= len(filled[at])), header)
    return header


def refuse_totals(frame: pd.DataFrame, name: str) -> None:
    """A last row that sums some column and says so, or that sums every number it has."""
    if len(frame) < 4:
        return
    numbers = frame.select_dtypes("number")
    last, above = numbers.iloc[-1].to_numpy(float, na_value=np.nan), numbers.iloc[:-1]
    is_sum = np.isclose(last, above.sum().to_numpy(float), rtol=1e-3, atol=0) & (above.fillna(0).ne(0).sum() > 2)
    is_named = any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in frame.iloc[-1])
    if is_sum.any() if is_named else is_sum.sum() >= max(2, np.isfinite(last).sum()):
        raise DataError(f"The last row of {name} is the total of the rows above it. Remove that row.")
