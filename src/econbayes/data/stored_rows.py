"""Rows as a panel that is read in pieces."""

from collections.abc import Iterable, Sequence

import pandas as pd

from econbayes.arrays import Flags
from econbayes.data.covariates import UnitRows
from econbayes.data.formulas.coding import read_columns
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.parquet import LargeTable
from econbayes.data.rows import DROP_ROWS, Rows
from econbayes.data.stored_panel import Contents, StoredPanel


class StoredRows(StoredPanel[Rows]):
    def __init__(
        self, table: LargeTable, unit: str, more: Iterable[str], formulas: Sequence[Formula], drops: bool
    ) -> None:
        super().__init__(table, unit, more, formulas)
        self._remedy = None if drops else DROP_ROWS

    def check_columns(self) -> None:
        Rows(self.table.header, self.columns)
        if self._remedy:
            self.refuse_blank_ids(self._remedy)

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
