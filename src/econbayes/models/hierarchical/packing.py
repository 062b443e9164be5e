"""A hierarchical model's data as shards. What is here may run on a worker, so it knows no model."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import ChoiceCoding
from econbayes.data.formulas.coding import Coding
from econbayes.data.rows import Rows
from econbayes.data.stored_panel import StoredPanel
from econbayes.kernels.likelihoods.choices import ChoicePanel
from econbayes.kernels.likelihoods.normal import NormalPanel
from econbayes.models.choice.loyal_tasks import tasks_under
from econbayes.models.choice.tasks import Tasks
from econbayes.models.hierarchical.error_variances import ErrorVariances
from econbayes.models.hierarchical.shards import HeldShard
from econbayes.models.lane_layout import InitialRows, LaneLayout, pack_choices, pack_initial_conditions

Packing = Callable[[], tuple[Any, LaneLayout]]  # holds one shard's rows, and lays them out in lanes


class LogitPacker(NamedTuple):
    coding: ChoiceCoding
    first_trip: str
    bridges_gaps: bool
    columns: Floats  # from the user's to the standard ones
    constrained: Integers

    def of_tasks(self, tasks: Tasks, bounds: Integers) -> Iterator[Packing]:
        (differences, n_rejected), unit_of_task = tasks.differences(), tasks.choices.unit_of_task
        initial, row_of_task = tasks.initial(self.columns), np.r_[0, np.cumsum(n_rejected)]
        for low, high in itertools.pairwise(bounds):
            first, end = np.searchsorted(unit_of_task, [low, high])
            own, standard = None, differences[row_of_task[first] : row_of_task[end]] @ self.columns
            if initial:
                own = InitialRows(*(field[(initial.unit >= low) & (initial.unit < high)] for field in initial))
                own = own._replace(unit=own.unit - low)
            yield partial(
                _pack_logit, standard, n_rejected[first:end], unit_of_task[first:end] - low, own, self.constrained
            )

    def of_part(self, choices: ChoiceData) -> Packing:
        tasks = tasks_under(self.coding, self.first_trip, choices, None, self.bridges_gaps)
        return next(self.of_tasks(tasks, np.array([0, choices.n_units])))


def _pack_logit(
    differences: Floats, n_rejected: Integers, unit_of_task: Integers, initial: InitialRows | None, bound: Integers
) -> tuple[ChoicePanel, LaneLayout]:
    tasks, lane_layout = pack_choices(differences, n_rejected, unit_of_task)
    return ChoicePanel(tasks, pack_initial_conditions(initial, lane_layout), bound), lane_layout


class RegressionPacker(NamedTuple):
    codings: Sequence[Coding]  # of the terms, then of the outcome
    unit: str
    to_terms: Floats
    origin: Floats
    outcome_unit: float
    errors: ErrorVariances

    def of_rows(self, matrix: Floats, outcome: Floats, unit_of_row: Integers, bounds: Integers) -> Iterator[Packing]:
        standard = np.vstack([self.to_terms @ matrix.T, outcome - matrix @ self.origin]) / self.outcome_unit
        n_rows, is_own = np.bincount(unit_of_row), self.errors.has_own(outcome, unit_of_row)
        cross = np.empty((len(n_rows), len(standard), len(standard)))
        for i, j in zip(*np.triu_indices(len(standard)), strict=True):
            cross[:, i, j] = cross[:, j, i] = np.bincount(unit_of_row, standard[i] * standard[j])
        for low, high in itertools.pairwise(bounds):
            yield partial(_pack_regression, cross[low:high], n_rows[low:high], is_own[low:high], self.outcome_unit)

    def of_part(self, rows: Rows) -> Packing:
        values, units = rows.matrix(self.codings), rows.by_unit(self.unit)
        return next(self.of_rows(values[:, :-1], values[:, -1], units.unit_of_row, np.array([0, len(units.ids)])))


def _pack_regression(
    cross: Floats, n_rows: Integers, is_own: Flags, outcome_unit: float
) -> tuple[NormalPanel, LaneLayout]:
    lane_layout = LaneLayout(np.zeros(len(n_rows)))
    return NormalPanel(
        lane_layout.to_lanes(cross),
        lane_layout.to_lanes(n_rows),
        lane_layout.to_lanes(is_own),
        np.zeros((0, 0)),
        outcome_unit,
    ), lane_layout


def read_packings(stored: StoredPanel[Any], pack: Callable[[Any], Packing], shards: range) -> Iterator[Packing]:
    return (pack(part) for _, part in stored.parts(list(stored.sizes)[shards.start : shards.stop]))


def shard_makers(
    packings: Callable[[range], Iterator[Packing]], bounds: Integers, regressors: Floats, shards: range
) -> Iterator[Callable[[], HeldShard]]:
    for number, packing in zip(shards, packings(shards), strict=True):
        yield partial(_make_shard, number, packing, regressors[bounds[number] : bounds[number + 1]])


def _make_shard(number: int, packing: Packing, regressors: Floats) -> HeldShard:
    return HeldShard(number, *packing(), regressors)
