"""Each unit's cross-products, as shards."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Flags, Floats, Integers
from econbayes.kernels.likelihoods.normal import NormalPanel
from econbayes.models.hierarchical_regression.error_variances import ErrorVariances
from econbayes.models.lane_layout import LaneLayout, Packing
from econbayes.models.panel.packing import RowValues


class RegressionPacker(NamedTuple):
    to_terms: Floats
    origin: Floats
    outcome_unit: float
    errors: ErrorVariances

    def of_rows(self, values: RowValues, unit_of_row: Integers, bounds: Integers) -> Iterator[Packing]:
        matrix, outcome = values.matrix, values.outcome
        standard = np.vstack([self.to_terms @ matrix.T, outcome - matrix @ self.origin]) / self.outcome_unit
        n_rows, has_variance = np.bincount(unit_of_row), self.errors.has_own_variance(outcome, unit_of_row)
        cross = np.empty((len(n_rows), len(standard), len(standard)))
        for i, j in zip(*np.triu_indices(len(standard)), strict=True):
            cross[:, i, j] = cross[:, j, i] = np.bincount(unit_of_row, standard[i] * standard[j])
        for low, high in itertools.pairwise(bounds):
            yield partial(
                _pack_regression, cross[low:high], n_rows[low:high], has_variance[low:high], self.outcome_unit
            )


def _pack_regression(
    cross: Floats, n_rows: Integers, has_variance: Flags, outcome_unit: float
) -> tuple[NormalPanel, LaneLayout]:
    lane_layout = LaneLayout(np.zeros(len(n_rows)))
    return NormalPanel(
        lane_layout.to_lanes(cross),
        lane_layout.to_lanes(n_rows),
        lane_layout.to_lanes(has_variance),
        np.zeros((0, 0)),
        outcome_unit,
    ), lane_layout
