"""Choices and rows as panels that are read in pieces."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from econbayes.arrays import Flags
from econbayes.data.choice.choices import COLUMN_ROLES, DROP_TASKS, ChoiceData, ChoicePiece
from econbayes.data.choice.design import typical_columns, usable_tasks
from econbayes.data.choice.history import with_known_states
from econbayes.data.columns import find_column
from econbayes.data.covariates import UnitRows
from econbayes.data.formulas.coding import read_columns
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.parquet import LargeTable
from econbayes.data.rows import DROP_ROWS, Rows
from econbayes.data.stored_panel import Contents, StoredPanel
from econbayes.errors import DataError


def _refuse_blank_ids(panel: StoredPanel[Any], remedy: str) -> None:
    if count := panel.census["rows"][panel.census["piece"] < 0].sum():
        raise DataError(f"Column {panel.unit!r} (unit) is empty in {count:,} rows. {remedy}")


class StoredChoices(StoredPanel[ChoiceData]):
    """`roles` are those of `ChoiceData`. `drops` says whether tasks that lack a value of the formula's are left out."""

    bridges_gaps = False  # as in `History`

    def __init__(self, table: LargeTable, roles: Mapping[str, Any], formula: Formula, drops: bool) -> None:
        super().__init__(table, roles["unit"], [roles[role] for role in COLUMN_ROLES if roles[role]], [formula])
        self.roles, self.group, self._remedy = dict(roles), roles["alternative"], None if drops else DROP_TASKS

    def check_columns(self) -> None:
        for name in self.formulas[0].table_columns:
            find_column(self.table.header, name, "used in the formula")
        _refuse_blank_ids(self, "Such a row belongs to no unit: fill it in, or remove it.")

    def _check(self, frame: pd.DataFrame) -> ChoiceData:
        part = usable_tasks(self.formulas[0], ChoicePiece(frame, **self.roles), self._remedy)
        return with_known_states(part) if self.bridges_gaps else part

    def _without(self, part: ChoiceData, faulty_rows: Flags) -> ChoiceData:
        return part.without_tasks(faulty_rows)

    def _contents(self, part: ChoiceData) -> Contents:
        counts = part.n_tasks, len(part.rows), part.dropped_tasks
        return Contents(typical_columns(self.formulas[0], part), part.unit_of_row[~part.is_outside], counts)

    def _counts_of_nothing(self, frame: pd.DataFrame) -> Sequence[int]:
        return 0, 0, len(frame[self.table.spellings([self.unit, self.roles["task"]])].drop_duplicates())

    def units_of(self, part: ChoiceData) -> UnitRows:
        return part.unit_rows

    def __repr__(self) -> str:
        tasks, _, dropped = self.counts
        more = f" ({dropped:,} more tasks dropped)" * bool(dropped)
        return f"{sum(self.sizes.values()):,} units, {tasks:,} tasks{more}, read in pieces"


class StoredRows(StoredPanel[Rows]):
    def __init__(
        self, table: LargeTable, unit: str, more: Iterable[str], formulas: Sequence[Formula], drops: bool
    ) -> None:
        super().__init__(table, unit, more, formulas)
        self._remedy = None if drops else DROP_ROWS

    def check_columns(self) -> None:
        Rows(self.table.header, self.columns)
        if self._remedy:
            _refuse_blank_ids(self, self._remedy)

    def _check(self, frame: pd.DataFrame) -> Rows:
        rows = Rows(frame, self.columns, unit=self.unit)
        return rows.without(rows.incomplete(self.formulas, self._remedy) | rows.lacks(self.unit, self._remedy))

    def _without(self, part: Rows, faulty_rows: Flags) -> Rows:
        return part.without(faulty_rows)

    def _contents(self, part: Rows) -> Contents:
        columns = pd.concat([read_columns(formula, part.frame, part.locate) for formula in self.formulas], axis=1)
        return Contents(columns.loc[:, ~columns.columns.duplicated()], self.units_of(part).unit_of_row, [len(part)])

    def _counts_of_nothing(self, frame: pd.DataFrame) -> Sequence[int]:
        return [0]

    def units_of(self, part: Rows) -> UnitRows:
        return part.by_unit(self.unit)

    @property
    def dropped(self) -> int:
        return self.table.n_rows - self.counts[0]

    def __repr__(self) -> str:
        return f"{self.counts[0]:,} rows{f' ({self.dropped:,} more dropped)' * bool(self.dropped)}, read in pieces"
