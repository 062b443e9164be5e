"""Choices as a panel that is read in pieces."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from econbayes.arrays import Flags
from econbayes.data.choice.choices import ChoiceData, ChoicePiece
from econbayes.data.choice.design import typical_columns, usable_tasks
from econbayes.data.choice.history import with_known_states
from econbayes.data.choice.table import COLUMN_ROLES, DROP_TASKS
from econbayes.data.columns import find_column
from econbayes.data.covariates import UnitRows
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.parquet import LargeTable
from econbayes.data.stored_panel import Contents, StoredPanel


class StoredChoices(StoredPanel[ChoiceData]):
    """`roles` are those of `ChoiceData`. `drops` says whether tasks that lack a value of the formula's are left out."""

    bridges_gaps = False  # as in `History`

    def __init__(self, table: LargeTable, roles: Mapping[str, Any], formula: Formula, drops: bool) -> None:
        super().__init__(table, roles["unit"], [roles[role] for role in COLUMN_ROLES if roles[role]], [formula])
        self.roles, self.group, self._remedy = dict(roles), roles["alternative"], None if drops else DROP_TASKS

    def check_columns(self) -> None:
        for name in self.formulas[0].table_columns:
            find_column(self.table.header, name, "used in the formula")
        self.refuse_blank_ids("Such a row belongs to no unit: fill it in, or remove it.")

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
