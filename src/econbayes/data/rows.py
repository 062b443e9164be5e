"""A table with one observation in each row, as the regression models take it."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Floats
from econbayes.data.columns import KEEP_CODES, as_labels, find_column, label_text, looks_numeric, require_one_spelling
from econbayes.data.covariates import UnitRows
from econbayes.data.formulas.coding import Coding, find_missing, read_columns, refuse_two_spellings
from econbayes.data.formulas.formula import Formula
from econbayes.errors import DataError, ModelError, NothingLeft, report_dropped

DROP_ROWS = 'Correct the data, or pass missing="drop" to leave out those rows.'
_VALUES_AT_ONCE = 2**20


class Rows:
    """Some columns of a table. `dropped` counts the rows that have been left out of it.

    In a piece of a table the index means nothing to the user, and messages name the row's `unit` instead.
    """

    def __init__(self, frame: pd.DataFrame, columns: Iterable[str], dropped: int = 0, unit: str | None = None) -> None:
        require_one_spelling(frame, columns := list(columns))
        found = [find_column(frame, name, "used by the model") for name in columns]
        arrays = {column.name: column.array for column in found}
        self.frame, self.dropped = pd.DataFrame(arrays, index=frame.index, copy=False), dropped
        self._unit = unit

    def __len__(self) -> int:
        return len(self.frame)

    def __repr__(self) -> str:
        return f"{len(self):,} rows" + (f" ({self.dropped:,} more dropped)" if self.dropped else "")

    def locate(self, position: int) -> str:
        if self._unit:
            return f"a row of unit {label_text(self.frame[self._unit].iloc[position])!r}"
        return f"the row with index {label_text(self.frame.index[position])}"

    def incomplete(self, formulas: Iterable[Formula | Coding], remedy: str | None) -> Flags:
        """The rows that lack a value of these formulas'. Given a `remedy`, any such row is an error."""
        missing = np.zeros(len(self), dtype=bool)
        for side in formulas:
            formula, known = (side.formula, side) if isinstance(side, Coding) else (side, None)
            missing |= find_missing(read_columns(formula, self.frame, self.locate, known=known), self.locate, remedy)
        return missing

    def lacks(self, label: str, remedy: str | None) -> Flags:
        """The same for a column of labels."""
        return find_missing(pd.DataFrame({label: as_labels(self.frame[label])}), self.locate, remedy)

    def lacks_group(self, label: str, remedy: str | None) -> Flags:
        """The same for the groups that a model learns. Two spellings of a name are refused, though not of a code."""
        levels = (labels := as_labels(column := self.frame[label])).categories
        if not (pd.api.types.is_numeric_dtype(levels) or isinstance(column.dtype, pd.CategoricalDtype)):
            refuse_two_spellings(label, levels[~levels.astype(str).str.contains("[0-9]")], "number the groups")
        return find_missing(pd.DataFrame({label: labels}), self.locate, remedy)

    def by_unit(self, unit: str) -> UnitRows:
        """Without the unit column, all rows are of one new unit."""
        has_ids = unit in self.frame
        ids = as_labels(self.frame[unit] if has_ids else pd.Series(np.zeros(len(self), np.int64)))
        return UnitRows(
            self.frame, np.arange(len(self)), ids.codes.astype(np.int64), ids.categories, unit if has_ids else None
        )

    def without(self, faulty: Flags) -> Self:
        if faulty.all():
            raise NothingLeft("Every row has a missing value, so none is left. Correct the data, or use other columns.")
        result = copy.copy(self)
        result.frame = self.frame[~faulty] if faulty.any() else self.frame
        result.dropped = self.dropped + int(faulty.sum())
        return result

    def only(self, kept: Flags) -> Self:
        """The others do not count as dropped."""
        return self.with_frame(self.frame if kept.all() else self.frame[kept])

    def with_frame(self, frame: pd.DataFrame) -> Self:
        """One with the same columns, which need no check."""
        result = copy.copy(self)
        result.frame = frame
        return result

    def report_dropped(self) -> None:
        report_dropped(self.dropped, len(self), "rows")

    def learn(self, formula: Formula, state: Mapping[str, Any] | None = None, absorbs: bool = False) -> Coding:
        """Where fixed effects `absorb` the intercept, a factor loses a level all the same."""
        if not formula.terms and not formula.intercept > absorbs:
            otherwise = ", or write 1 for a mean alone" * (not absorbs)
            raise ModelError(f"The right side {formula.text!r} has no terms. Name some columns{otherwise}.")
        columns = read_columns(formula, self.frame, self.locate)
        return Coding.learn(formula, columns, formula.intercept and not absorbs, state=state, absorbs_intercept=absorbs)

    def learn_outcomes(self, formula: Formula, role: str = "outcome", state: Mapping[str, Any] | None = None) -> Coding:
        for term, factors in formula.terms.items():
            expression = formula.expressions[factors[0]]
            if len(factors) > 1 or expression.category or (term in self.frame and not looks_numeric(self.frame[term])):
                raise DataError(f"The {role} {term!r} is not one column of numbers. {KEEP_CODES}")
        coding = Coding.learn(formula, read_columns(formula, self.frame, self.locate), False, state=state)
        if len(coding.names) != len(formula.terms) or not coding.names:
            raise ModelError(f"Each {role} in {formula.text!r} must be one column of numbers.")
        return coding

    def matrix(self, codings: Sequence[Coding], rows: slice | None = None) -> Floats:
        """The codings' columns side by side."""
        rows = rows or slice(0, len(self))
        frame = self.frame.iloc[rows]

        def locate(position: int) -> str:
            return self.locate(rows.start + position)

        parts = [coding.matrix(read_columns(coding.formula, frame, locate, known=coding), locate) for coding in codings]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def pieces(self, width: int) -> Iterator[slice]:
        """Runs of rows, short enough that an array of this width for each is small."""
        step = max(1, _VALUES_AT_ONCE // width)
        return (slice(start, min(start + step, len(self))) for start in range(0, len(self), step))
