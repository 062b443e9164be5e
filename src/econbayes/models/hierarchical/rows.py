"""The data of a hierarchical regression, which are either in memory or read in pieces from a large file."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.arrays import Floats, Integers
from econbayes.data.choice.stored import StoredRows
from econbayes.data.columns import has_column
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.parquet import LargeTable
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.data.scaling import mean_square_root_of_pieces, without_far_values
from econbayes.errors import report_dropped
from econbayes.inference.model import Arrays
from econbayes.models.hierarchical.error_variances import never_changes
from econbayes.models.population.hierarchy import HierarchicalModel
from econbayes.models.row_model import RowModel


class UnitRegressions(HierarchicalModel, RowModel):
    _stored: StoredRows | None
    _unit: str
    _bytes_an_information = 8

    def _learn_units(
        self,
        left: Formula,
        right: Formula,
        data: Source,
        covariates: str | None,
        unit_data: Source | None,
        missing: Missing,
    ) -> Floats:
        """Fix the coding and the outcome's standard unit, and return the root of the design's mean square."""
        table = LargeTable.of(data)
        frame = table.header if table else read_table(data)
        more = [self._unit, *self._own_covariates(covariates, frame)]
        self._check_sides([left], [right], missing)
        if table:
            stored = StoredRows(table, self._unit, more, [left, right], missing == "drop")
            for _ in self._survey(stored, covariates, unit_data, self._remedy_for_missing):
                pass
            report_dropped(stored.dropped, stored.counts[0], "rows")
            self._learn([left], [right], Rows(stored.sample, stored.columns, unit=self._unit))
            self._rows = None
            del self._observed
            pieces = (part.matrix(self._designs + self._responses) for _, part in stored.parts())
        else:
            rows = self._read([left], [right], frame, missing, more)
            rows = rows.without(rows.lacks(self._unit, self._remedy_for_missing))
            grouped = rows.by_unit(self._unit)
            lacking = self._learn_covariates(covariates, unit_data, grouped, self._remedy_for_missing)
            self._learn([left], [right], rows.without(lacking[grouped.unit_of_row]))
            pieces = (np.hstack([self._matrix[own], self._observed[own]]) for own in self.rows.pieces(64))
        pieces = (np.hstack([without_far_values(own[:, :-1]), own[:, -1:]]) for own in pieces)
        # After the intercept's row, the outcome's column of the root holds its deviations from its mean.
        root, intercept = mean_square_root_of_pieces(pieces), self._designs[0].intercept
        self._origin = np.eye(len(root) - 1)[0] * (root[0, -1] / root[0, 0] if intercept else 0.0)
        self._outcome_unit = float(np.linalg.norm(root[int(intercept) :, -1]))
        return np.ascontiguousarray(root[:-1, :-1])

    def _outcome_never_changes(self) -> bool:
        """Whether some units have several rows, and none of those has two different outcomes."""
        repeats = False
        for rows in (part for _, part in self._stored.parts()) if self._stored else [self.rows]:
            unit_of_row = rows.by_unit(self._unit).unit_of_row if self._stored else self._unit_of_row
            outcome = rows.matrix(self._responses) if self._stored else self._observed
            is_constant = never_changes(outcome[:, 0], unit_of_row)
            if (np.bincount(unit_of_row)[~is_constant] > 1).any():
                return False
            repeats |= bool(is_constant.any())
        return repeats

    @staticmethod
    def _own_covariates(covariates: str | None, frame: pd.DataFrame) -> list[str]:
        names = [] if covariates is None else Formula(covariates, "covariates").columns
        return [name for name in names if has_column(frame, name)]

    @property
    def rows(self) -> Rows:
        if self._stored and self._rows is None:
            self._rows = self._stored.whole()
        return super().rows

    @property
    def has_data(self) -> bool:
        return self._stored is not None or super().has_data

    @cached_property
    def _unit_of_row(self) -> Integers:
        return self.rows.by_unit(self._unit).unit_of_row

    @property
    def _rows_and_bytes(self) -> tuple[int, float]:
        rows = self._stored.counts[0] if self._stored else len(self.rows)
        return rows, 8 * len(self.unit_ids) * (len(self.terms) + 1) ** 2

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        result = super().with_simulated_outcomes(parameters, rng)
        result._rows = self.rows
        return result

    def to_record(self) -> dict[str, Any]:
        own = {"unit": self._unit, "origin": self._origin.tolist(), "outcome_unit": self._outcome_unit}
        return super().to_record() | own | ({"dropped": self._stored.dropped} if self._stored else {})

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._unit, self._origin = record["unit"], np.array(record["origin"])
        self._outcome_unit = record["outcome_unit"]
        if "sample" in tables:
            table, formulas = LargeTable.from_record(record["stored"]["table"]), self._responses + self._designs
            more, drops = list(tables["sample"].columns), self._missing == "drop"
            self._stored = StoredRows(table, self._unit, more, [own.formula for own in formulas], drops)
            self._stored.restore(record["stored"], tables["sample"], pd.Index(self.unit_ids))
