"""The data of a hierarchical logit, which are either in memory or read in pieces from a large file."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arrays import Floats
from econbayes.data.choice.attributes import find_attributes, typical_products
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import ChoiceCoding, usable_tasks
from econbayes.data.choice.history import History
from econbayes.data.choice.stored import StoredChoices
from econbayes.data.columns import label_text, positions_of
from econbayes.data.io.parquet import LargeTable
from econbayes.data.io.reading import Source
from econbayes.data.separation import find_separation_in_pieces
from econbayes.errors import DataError, report_dropped
from econbayes.inference.model import Arrays
from econbayes.models.choice.loyal_tasks import tasks_under
from econbayes.models.choice.model import LogitModel
from econbayes.models.population.hierarchy import HierarchicalModel


class UnitChoices(HierarchicalModel, LogitModel):
    _stored: StoredChoices | None
    _bytes_an_information = 4

    def _learn_in_pieces(self, stored: StoredChoices, covariates: str | None, unit_data: Source | None) -> Floats:
        """As `_learn`."""
        (formula,), weights, self._choices, self.last_states = stored.formulas, [], None, {}
        for part in self._survey(stored, covariates, unit_data, self._remedy_for_missing):
            weights.append(part.unit_weights)
            if formula.has_state:
                self.last_states |= dict(zip(map(label_text, part.unit_ids), History(part).last_states(), strict=True))
        self.unit_weights = np.concatenate(weights)
        if not self.unit_weights.any():
            raise DataError(f"Column {self.roles['weight']!r} (weight) is zero for every unit.")
        report_dropped(stored.counts[2], stored.counts[0], "tasks")
        sample = self._sample(stored)
        self.coding, _, root = ChoiceCoding.learn(formula, sample, stored=stored)
        self.attributes = find_attributes(self.coding, sample)
        return root

    @staticmethod
    def _sample(stored: StoredChoices) -> ChoiceData:
        roles: dict[str, Any] = stored.roles | {"weight": None}
        return usable_tasks(stored.formulas[0], ChoiceData(stored.sample, **roles), None)

    def _find_separation(self, transform: Floats) -> Floats | None:
        if not (stored := self._stored):
            return super()._find_separation(transform)

        def margins(choices: ChoiceData) -> Floats:
            return -tasks_under(self.coding, self.first_trip, choices).differences()[0] @ transform

        def pieces() -> Iterator[Floats]:
            return (margins(part) for _, part in stored.parts())

        return find_separation_in_pieces(margins(self._sample(stored)), pieces)

    @property
    def _rows_and_bytes(self) -> tuple[int, float]:
        tasks, rows = self._stored.counts[:2] if self._stored else (self.choices.n_tasks, len(self.choices.rows))
        dropped = self._stored.counts[2] if self._stored else self.choices.dropped_tasks
        initial = (4 * len(self.unit_ids) + 3 * min(dropped, tasks)) * rows / tasks * self.coding.formula.has_state
        return rows, 4 * (len(self.terms) + 1) * (rows - tasks + initial)

    @property
    def choices(self) -> ChoiceData:
        if self._stored and self._choices is None:
            self._choices = self._stored.whole()
        return super().choices

    @property
    def has_data(self) -> bool:
        return self._stored is not None or super().has_data

    def typical_products(self) -> pd.DataFrame:
        if self._stored:
            return typical_products(self.coding, self._sample(self._stored), self.attributes)
        return super().typical_products()

    def _fitted_choices_of(self, ids: pd.Index) -> ChoiceData | None:
        if not (stored := self._stored):
            return self._choices
        known = pd.Index(self.unit_ids[(position := positions_of(ids, self.unit_ids))[position >= 0]])
        return stored.part_with(known) if len(known) else None

    @property
    def unit_table(self) -> pd.DataFrame | None:
        """The covariates' columns, as `unit_data`."""
        name = self.roles["unit"] or self.roles["task"]
        return None if self._unit_table is None else self._unit_table.rename_axis(name)

    def unit_columns(self, names: list[str], unit_data: Source | None) -> pd.DataFrame:
        if unit_data is None and self._unit_table is not None and set(names) <= set(self._unit_table):
            return self._unit_table[names]
        if self._stored:
            return self._stored.unit_rows(names).gather(names, unit_data, purpose="characteristic")
        return super().unit_columns(names, unit_data)

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        if "sample" in tables:
            table, drops = LargeTable.from_record(record["stored"]["table"]), self._remedy_for_missing is None
            self._stored = StoredChoices(table, self.roles, self.coding.formula, drops)
            self._stored.restore(record["stored"], tables["sample"], pd.Index(self.unit_ids))
            is_plain = "restarts_after_gaps" in record or not self.coding.formula.has_state
            self._stored.bridges_gaps = self._bridges_gaps = self._has_gaps and not is_plain
