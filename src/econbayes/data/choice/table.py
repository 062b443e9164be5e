"""A long table of choices, checked and grouped into units and tasks."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import (
    as_flags,
    as_labels,
    as_numbers,
    find_column,
    label_text,
    positions_of,
    require_one_spelling,
)
from econbayes.data.covariates import UnitRows, unit_locator
from econbayes.data.times import time_ranks
from econbayes.errors import DataError, DataWarning, ModelError, NothingLeft, report_dropped, suggestion

COLUMN_ROLES = ("unit", "task", "alternative", "chosen", "available", "weight", "worst", "question")
DROP_TASKS = 'Correct the data, or pass missing="drop" to leave out those tasks.'
ANCHOR = "(anchor)"  # in a MaxDiff, the threshold that an item must beat to be bought


def is_anchored(roles: Mapping[str, Any]) -> bool:
    return bool(roles["outside"] == ANCHOR)


class ChoiceTable:
    """`ChoiceData` describes the roles, and adds what users call."""

    is_whole = True
    task: str
    unit: str | None
    alternative: str | None
    chosen: str | None
    available: str | None
    outside: str | None
    weight: str | None
    worst: str | None
    question: str | None
    missing: Missing
    dropped_tasks = 0
    after_removed: Flags | None = None  # the rows of `frame` whose unit's previous task was taken out of it
    _at_start: Mapping[str, float] = {}

    def __copy__(self) -> Self:
        _, result = self.frame, object.__new__(type(self))
        result.__dict__.update(self.__dict__)
        return result

    def _read(self, frame: pd.DataFrame) -> None:
        self.frame, alternative = frame, self.alternative
        self.tasks = self._read_ids(self.task, "task")
        self.units = self.tasks if self.unit is None else self._read_ids(self.unit, "unit")
        self._alternatives = (
            None if alternative is None else as_labels(find_column(self.frame, alternative, "alternative"))
        )
        # `rows` are the positions in `frame` of the rows in use, by unit, task and alternative.
        keys = [self.tasks.codes, self.units.codes]
        self.rows: Integers = np.lexsort(keys if self._alternatives is None else [self._alternatives.codes, *keys])
        self._group()
        self._read_outside()
        self._check_tasks()
        _ = self.unit_weights  # a fault in them should show before the fit
        self.report_dropped(0)

    @classmethod
    def restore(cls, frame: pd.DataFrame, roles: Mapping[str, Any], rows: Integers) -> Self:
        """The data of a saved fit, which used only `rows`. What was dropped has been reported before."""
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            choices: Self = cast(Any, cls)(frame, **roles)
        return choices.without_tasks(~np.isin(choices.rows, rows))

    @property
    def n_units(self) -> int:
        return len(self.unit_ids)

    @property
    def n_tasks(self) -> int:
        return len(self.task_sizes)

    def roles(self) -> dict[str, Any]:
        """The arguments that read another table of this layout."""
        return {name: getattr(self, name) for name in (*COLUMN_ROLES, "outside", "missing")}

    @property
    def signs(self) -> Floats:
        """For each row in use, −1 where the task asks for the worst, and otherwise 1."""
        if self.worst is None:
            return np.ones(len(self.rows))
        flags = as_flags(self.in_use([self.worst], "worst")[self.worst], self.locate)
        if (faulty := flags != flags[self.task_starts][self.task_of_row]).any():
            raise DataError(f"Column {self.worst!r} (worst) is blank or mixed in {self.locate(int(faulty.argmax()))}.")
        return 1 - 2 * flags

    def locate(self, position: int) -> str:
        """The unit and task of the row at this position among `rows`."""
        row = self.rows[position]
        unit = f"unit {label_text(self.units[row])!r}, " if self.unit else ""
        return f"{unit}task {label_text(self.tasks[row])!r}"

    def in_use(self, columns: list[str], purpose: str) -> pd.DataFrame:
        """Some columns, at `rows`."""
        require_one_spelling(self.frame, [*filter(None, [self.alternative]), *columns])
        return pd.DataFrame(
            {name: find_column(self.frame, name, purpose).iloc[self.rows].array for name in columns},
            index=pd.RangeIndex(len(self.rows)),
        )

    def without_tasks(self, faulty_rows: Flags) -> Self:
        """A copy that lacks every task with one of these rows."""
        result = copy.copy(self)
        result._drop(self._any_in_task(faulty_rows))
        return result

    def with_gaps(self, after_removed: Flags) -> Self:
        """A copy that knows that these rows of `frame` follow a task which it lacks."""
        result = copy.copy(self)
        result.after_removed = after_removed if after_removed.any() else None
        return result

    def with_answers(self, is_chosen: Flags) -> Self:
        """A copy in which these of `rows` were chosen. Its `frame` is left as it is."""
        result = copy.copy(self)
        result.chosen, result.answers = self.chosen or "chosen", np.zeros(len(self.frame))
        result.answers[self.rows] = is_chosen
        return result

    def with_answers_so_far(self, name: str) -> Self:
        """A copy that knows the answers in this column, which may be blank in some tasks."""
        result = copy.copy(self)
        result.answers = as_flags(find_column(self.frame, name, "chosen"), lambda row: f"data row {row + 1:,}")
        return result

    def with_column(self, name: str, values: Floats, at_start: float | None = None) -> Self:
        """A column that is computed from the answers has a value `at_start`, which stands for it before the panel."""
        result = copy.copy(self)
        result.frame = self.frame.assign(**{name: values})
        result._at_start = dict(self._at_start) | ({} if at_start is None else {name: at_start})
        return result

    def before_the_panel(self) -> Self:
        """The data with no trace of the answers in their columns."""
        if not self._at_start:
            return self
        result = copy.copy(self)
        result.frame = self.frame.assign(**self._at_start)
        return result

    def with_frame(self, frame: pd.DataFrame, **changes: Any) -> Self:
        """Another table of this layout. What it drops has been reported for this one."""
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            result: Self = cast(Any, type(self))(frame, **self.roles() | changes)
        result.after_removed = self.after_removed if frame is self.frame else None
        return result

    def in_time_order(self) -> Self:
        """A copy in which each unit's tasks follow their numbers or dates, however those are written."""
        column = find_column(self.frame, self.task, "task")
        if getattr(column.dtype, "ordered", False):
            return self
        ranks, result = time_ranks(self.tasks.categories, self.task), copy.copy(self)
        result.tasks = self.tasks.reorder_categories(self.tasks.categories[np.argsort(ranks, kind="stable")])
        result.rows = self.rows[np.lexsort([result.tasks.codes[self.rows], self.units.codes[self.rows]])]
        result._group()
        tied = (np.diff(np.sort(ranks)[result.task_codes]) == 0) & (np.diff(result.unit_of_task) == 0)
        if tied.any():
            first, second = (result.locate(start) for start in result.task_starts[np.argmax(tied) :][:2])
            raise DataError(f"Two tasks have the same time: {first} and {second}. Spell each time one way.")
        return result

    def report_dropped(self, already_reported: int) -> None:
        report_dropped(self.dropped_tasks - already_reported, self.n_tasks, "tasks")

    def _read_ids(self, name: str, role: str) -> pd.Categorical:
        ids = as_labels(find_column(self.frame, name, role))
        if (blank := ids.codes < 0).any():
            first = f", first in data row {np.argmax(blank) + 1:,}" * self.is_whole
            raise DataError(
                f"Column {name!r} ({role}) is empty in {blank.sum():,} rows{first}. "
                f"Such a row belongs to no {role}: fill it in, or remove it."
            )
        return ids

    def _group(self) -> None:
        units, tasks = self.units.codes[self.rows], self.tasks.codes[self.rows]
        self.task_starts: Integers = np.flatnonzero(np.r_[True, (units[1:] != units[:-1]) | (tasks[1:] != tasks[:-1])])
        self.task_sizes: Integers = np.diff(self.task_starts, append=len(self.rows))
        self.task_of_row: Integers = np.repeat(np.arange(self.n_tasks), self.task_sizes)
        present, self.unit_of_task = np.unique(units[self.task_starts], return_inverse=True)
        self.unit_ids: pd.Index = self.units.categories[present]

    def _read_outside(self) -> None:
        self.outside_code = -9  # no alternative has it
        if self.outside is None:
            return
        if self._alternatives is None:
            raise ModelError("outside= is a label of the alternative column, so alternative= must be given too.")
        if (position := positions_of([self.outside], self._alternatives.categories)[0]) >= 0:
            self.outside_code = position
        elif self.chosen is not None and self.is_whole:  # a table for prediction may offer no outside alternative
            raise DataError(
                f"Column {self.alternative!r} has no alternative {self.outside!r} (outside). "
                f"{suggestion(self.outside, self._alternatives.categories)}"
            )

    @property
    def unit_of_row(self) -> Integers:
        return np.asarray(self.unit_of_task[self.task_of_row])

    @property
    def unit_rows(self) -> UnitRows:
        return UnitRows(self.frame, self.rows, self.unit_of_row, self.unit_ids, self.unit or self.task)

    @property
    def unit_weights(self) -> Floats:
        if self.weight is None:
            return np.ones(self.n_units)
        table = self.unit_rows.gather([self.weight], None, purpose="weight")
        weights = as_numbers(table[self.weight], locate := unit_locator(table))
        if (faulty := ~(np.isfinite(weights) & (weights >= 0))).any() or (self.is_whole and not weights.any()):
            raise DataError(
                f"Column {self.weight!r} (weight) needs a positive number, or zero, for every unit, "
                f"but has {weights[faulty.argmax()]:g} for {locate(int(faulty.argmax()))}."
            )
        return weights

    @property
    def unit_starts(self) -> Integers:
        """Each unit's first task."""
        return np.searchsorted(self.unit_of_task, np.arange(self.n_units))

    @property
    def task_codes(self) -> Integers:
        return self.tasks.codes[self.rows[self.task_starts]].astype(np.int64)

    @property
    def alternative_labels(self) -> pd.Categorical:
        """For every row of `frame`."""
        if self._alternatives is None:
            raise ModelError("This needs to know which alternative is which. Name ChoiceData(..., alternative=).")
        return self._alternatives

    @property
    def alternative_of_row(self) -> Integers:
        return self.alternative_labels.codes[self.rows].astype(np.int64)

    @property
    def is_outside(self) -> Flags:
        if self._alternatives is None:
            return np.zeros(len(self.rows), dtype=bool)
        return np.asarray(self._alternatives.codes[self.rows] == self.outside_code)

    @property
    def is_unavailable(self) -> Flags:
        """For every row of `frame`."""
        return np.asarray(self._offered == 0)

    @property
    def is_chosen(self) -> Flags:
        if self.chosen is None:
            raise DataError("These data have no choices to fit. Name their column with ChoiceData(..., chosen=).")
        return np.asarray(self.answers[self.rows] == 1)

    def _check_tasks(self) -> None:
        self.answers, self._offered = np.zeros(len(self.frame)), np.ones(len(self.frame))
        for name, role, flags in (self.chosen, "chosen", self.answers), (self.available, "available", self._offered):
            if name is not None:
                flags[self.rows] = as_flags(find_column(self.frame, name, role).iloc[self.rows], self.locate)
        self._require(np.isnan(self._offered[self.rows]), f"Column {self.available!r} is empty")
        if (impossible := (self.answers[self.rows] == 1) & (self._offered[self.rows] == 0)).any():
            raise DataError(
                f"The chosen alternative is marked as unavailable in {impossible.sum():,} tasks, first in "
                f"{self.locate(int(np.argmax(impossible)))}. Correct column {self.available!r} or {self.chosen!r}."
            )
        offered = self._offered[self.rows] == 1
        self._require(~self._any_in_task(offered)[self.task_of_row], "No alternative is available")
        self.rows = self.rows[self._offered[self.rows] == 1]
        self._group()

        hint = "" if self.unit else " If task ids repeat from one person to the next, name the people with unit=."
        if self._alternatives is not None:
            self._require(self._alternatives.codes[self.rows] < 0, f"Column {self.alternative!r} is empty")
            same = (np.diff(self._alternatives.codes[self.rows]) == 0) & (np.diff(self.task_of_row) == 0)
            self._require(np.r_[False, same], f"An alternative is repeated in column {self.alternative!r}", hint)
        if self.chosen is not None:
            self._require(np.isnan(self.answers[self.rows]), f"Column {self.chosen!r} is empty")
            self._require(self._choices_in_task() == 0, f"No row is chosen in column {self.chosen!r}")
            self._require(self._choices_in_task() > 1, f"Several rows are chosen in column {self.chosen!r}", hint)

    def _choices_in_task(self) -> Integers:
        return np.add.reduceat(self.is_chosen, self.task_starts, dtype=np.int64)[self.task_of_row]

    def _any_in_task(self, flags: Flags) -> Flags:
        return np.asarray(np.logical_or.reduceat(flags, self.task_starts))

    def _require(self, faulty_rows: Flags, fault: str, hint: str = "") -> None:
        faulty = self._any_in_task(faulty_rows)
        if faulty.any() and (self.missing == "error" or (faulty.all() and self.is_whole)):
            remedy = "Correct the data." if faulty.all() else DROP_TASKS.replace("pass", "give ChoiceData")
            raise DataError(
                f"{fault} in {faulty.sum():,} of {self.n_tasks:,} tasks, first in "
                f"{self.locate(int(np.argmax(faulty_rows)))}. {remedy}{hint}"
            )
        self._drop(faulty)

    def _drop(self, tasks: Flags) -> None:
        if tasks.all():
            raise NothingLeft(
                "Every task has a missing value, so none is left. If the blank rows stand for choosing nothing, "
                "name them with outside=."
            )
        if tasks.any():
            self.dropped_tasks += int(tasks.sum())
            self.rows = self.rows[~tasks[self.task_of_row]]
            self._group()
