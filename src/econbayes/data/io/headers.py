"""What people put around a table: titles above it, a survey's wording below its header, and totals at its end."""

import json
import re
import statistics
from collections.abc import Sequence

import numpy as np
import pandas as pd

from econbayes.data.numerals import NUMBER_LIKE
from econbayes.errors import DataError

HEAD_ROWS = 200
WORDING = "wording"  # the key, in a frame's attrs, of each column's question as JSON
_TOTAL = re.compile(r"\W*(grand )?(totals?|totale|totaal|sum|summe|somme|suma|gesamt)\W*", re.I)
_IMPORT_ID, _RESPONSE_ID = re.compile(r"\{.ImportId.:"), re.compile("Response ?ID$|Start Date$")


def header_row(rows: Sequence[tuple[int, Sequence[str]]], stated: int | None, name: str) -> int:
    """Among a table's first rows that are not blank, with their numbers. It is −1 if there is none.

    A title fills at most half the usual cells, or fewer than a row of names below it.
    """
    if not rows or (stated or 0) > rows[-1][0]:
        raise DataError("The data have no rows.")
    if stated is not None:
        return next(at for at, (number, _) in enumerate(rows) if number >= stated) if stated else -1
    sizes = [sum(bool(cell.strip()) for cell in row) for _, row in rows]
    numbers = [sum(bool(NUMBER_LIKE.fullmatch(cell.strip())) for cell in row) for _, row in rows]
    usual = statistics.median(sizes)
    header, *later = (at for at, size in enumerate(sizes) if size > usual / 2)
    if numbers[header]:  # workings beside a table make its first rows look like titles
        above = (at for at in range(header - 1) if not numbers[at] and numbers[at + 1] and sizes[at + 1] == sizes[at])
        header = next(above, header)
    elif (counts := [bool(numbers[at]) for at in later]).count(True) > len(later) / 2:
        header = next((at for at in later[: counts.index(True)] if sizes[header] < usual <= sizes[at]), header)
    if numbers[header] == sizes[header]:
        raise DataError(
            f"Row {rows[header][0]} of {name} would be its header, but holds only numbers. Give the header's row, or 0 "
            "if it has none, with --header or eb.read.table(..., header=)."
        )
    return header


def without_wording(frame: pd.DataFrame) -> pd.DataFrame:
    """Qualtrics puts each question's wording below its name, and in a CSV file its import id below that."""
    rows = [[cell if isinstance(cell, str) else "" for cell in row] for row in frame.iloc[:2].to_numpy().tolist()]
    count = max((at for at, row in enumerate(rows, 1) if any(map(_IMPORT_ID.match, row))), default=0)
    if not (count := count or int(bool(rows) and any(map(_RESPONSE_ID.match, rows[0])))):
        return frame
    result = frame.iloc[count:].reset_index(drop=True)
    result.attrs = {WORDING: json.dumps(dict(zip(map(str, frame.columns), rows[0], strict=True)))}
    return result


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
