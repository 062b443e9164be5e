"""Outcomes that are yes or no, counts, or ordered categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import (
    Locator,
    as_flags,
    as_labels,
    as_numbers,
    label_text,
    looks_numeric,
    positions_of,
    replaced,
)
from econbayes.data.formulas.formula import Formula
from econbayes.data.rows import Rows
from econbayes.errors import DataError, listing

MOST_CATEGORIES = 50


def _bare_column(outcome: Formula, frame: pd.DataFrame) -> "tuple[pd.Series[Any], Locator] | None":
    if list(outcome.terms) != outcome.columns or len(outcome.columns) != 1:
        return None
    rows = Rows(frame, outcome.columns)
    return rows.frame.iloc[:, 0], rows.locate


def with_flags(outcome: Formula, frame: pd.DataFrame) -> pd.DataFrame:
    """With a column of yes and no, or of true and false, as ones and zeros."""
    found = _bare_column(outcome, frame)
    return frame if found is None else replaced(frame, outcome.columns[0], as_flags(*found))


def with_ranks(
    outcome: Formula, frame: pd.DataFrame, order: Sequence[object] | None
) -> tuple[pd.DataFrame, list[Any] | None]:
    """With a column of categories as their positions, and the categories. Numbers are left as they are."""
    found = _bare_column(outcome, frame)
    if found is None:
        if order is not None:
            raise DataError("order= lists the values of an outcome that is one column.")
        return frame, None
    (column, locate), labels = found, as_labels(found[0])
    if order is None and not getattr(column.dtype, "ordered", False):
        if looks_numeric(column.astype(object)):
            return replaced(frame, outcome.columns[0], as_numbers(column.astype(object), locate)), None
        raise DataError(
            f"The outcome {column.name!r} has the values {listing(labels.categories)}, which have no order. "
            "List them from lowest to highest with order=."
        )
    known = labels.categories.tolist() if order is None else list(order)
    positions = np.append(positions_of(labels.categories, known), np.nan)[labels.codes]
    if (positions < 0).any():
        row = int(np.argmax(positions < 0))
        raise DataError(
            f"The outcome {column.name!r} is {label_text(labels[row])!r} in {locate(row)}, which order= does not list."
        )
    return replaced(frame, outcome.columns[0], positions), known


def check_values(name: str, values: Floats, faulty: Any, locate: Locator, rule: str, remedy: str = "") -> None:
    if faulty.any():
        row = int(np.argmax(faulty))
        raise DataError(f"The outcome {name!r} must be {rule}, but is {values[row]:.10g} in {locate(row)}.{remedy}")


def check_flags(name: str, values: Floats, locate: Locator) -> None:
    check_values(name, values, (values != 0) & (values != 1), locate, "0 or 1")


def never_changes(outcome: Floats, unit_of_row: Integers) -> Flags:
    """For each unit, whether it has several rows, and the same outcome in all."""
    n_rows = np.bincount(unit_of_row)
    one = np.empty(len(n_rows))
    one[unit_of_row] = outcome
    return np.asarray((n_rows > 1) & (np.bincount(unit_of_row, outcome != one[unit_of_row]) == 0))
