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
from econbayes.inference.executors.threads import Blueprint, Executor
from econbayes.kernels.jit.simd import aligned_zeros
from econbayes.kernels.likelihoods.choices import ChoicePanel
from econbayes.kernels.likelihoods.normal import NormalPanel
from econbayes.kernels.likelihoods.panels import ConstrainedPanel
from econbayes.kernels.likelihoods.rows import RowPanel
from econbayes.models.choice.loyal_tasks import tasks_under
from econbayes.models.choice.tasks import Tasks
from econbayes.models.family import Family
from econbayes.models.hierarchical.error_variances import ErrorVariances
from econbayes.models.hierarchical.shards import HeldShard
from econbayes.models.lane_layout import InitialRows, LaneLayout, pack_choices, pack_initial_conditions
from econbayes.models.population.coordinates import Coordinates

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
            spells, rows = None, differences[row_of_task[first] : row_of_task[end]]
            if initial:
                spells = InitialRows(*(field[(initial.unit >= low) & (initial.unit < high)] for field in initial))
                spells = spells._replace(unit=spells.unit - low)
            yield partial(self._pack, rows, n_rejected[first:end], unit_of_task[first:end] - low, spells)

    def of_part(self, choices: ChoiceData) -> Packing:
        tasks = tasks_under(self.coding, self.first_trip, choices, None, self.bridges_gaps)
        return next(self.of_tasks(tasks, np.array([0, choices.n_units])))

    def _pack(
        self, differences: Floats, n_rejected: Integers, unit_of_task: Integers, initial: InitialRows | None
    ) -> tuple[ConstrainedPanel, LaneLayout]:
        tasks, lane_layout = pack_choices(differences, self.columns, n_rejected, unit_of_task)
        panel = ChoicePanel(tasks, pack_initial_conditions(initial, lane_layout))
        return ConstrainedPanel(panel, self.constrained), lane_layout


class RowPacker(NamedTuple):
    family: Family
    columns: Floats  # from the user's to the standard ones
    origin: Floats
    constrained: Integers

    def of_rows(self, matrix: Floats, outcome: Floats, unit_of_row: Integers, bounds: Integers) -> Iterator[Packing]:
        for low, high in itertools.pairwise(bounds):
            rows = (unit_of_row >= low) & (unit_of_row < high)
            yield partial(self._pack, matrix[rows], outcome[rows], unit_of_row[rows] - low)

    def _pack(self, matrix: Floats, outcome: Floats, unit_of_row: Integers) -> tuple[ConstrainedPanel, LaneLayout]:
        lane_layout = LaneLayout(n_rows := np.bincount(unit_of_row))
        block_rows = np.r_[0, lane_layout.to_lanes(n_rows).max(axis=1).cumsum()].astype(np.int64)
        rank = np.argsort(np.argsort(unit_of_row, kind="stable")) - (n_rows.cumsum() - n_rows)[unit_of_row]
        row, lane = block_rows[lane_layout.block[unit_of_row]] + rank, lane_layout.lane[unit_of_row]
        columns = aligned_zeros((block_rows[-1], matrix.shape[1]), np.float32)
        by_row = aligned_zeros((3, block_rows[-1]))
        columns[row, :, lane] = matrix @ self.columns
        by_row[:, row, lane] = outcome, matrix @ self.origin, np.ones(len(row))
        panel = RowPanel(self.family.kernel, columns, by_row[0], by_row[1], by_row[2], block_rows)
        return ConstrainedPanel(panel, self.constrained), lane_layout


class RegressionPacker(NamedTuple):
    to_terms: Floats
    origin: Floats
    outcome_unit: float
    errors: ErrorVariances

    def of_rows(self, matrix: Floats, outcome: Floats, unit_of_row: Integers, bounds: Integers) -> Iterator[Packing]:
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


def pack_part(packer: RowPacker | RegressionPacker, codings: Sequence[Coding], unit: str, rows: Rows) -> Packing:
    """`codings` are of the terms, and then of the outcome."""
    values, units = rows.matrix(codings), rows.by_unit(unit)
    return next(packer.of_rows(values[:, :-1], values[:, -1], units.unit_of_row, np.array([0, len(units.ids)])))


def hold_shards(
    executor: Executor,
    coordinates: Coordinates,
    bounds: Integers,
    stored: StoredPanel[Any] | None,
    pack: Callable[[Any], Packing],
    whole: Callable[[], Iterator[Packing]],
) -> None:
    """`pack` takes a part of a stored panel. Otherwise `whole` gives all shards, which are asked for together."""
    packings = partial(_read_packings, stored, pack) if stored else lambda _: whole()
    makers = partial(_shard_makers, packings, bounds, coordinates.regressors)
    executor.hold(Blueprint(len(bounds) - 1, makers, travels=stored is not None))


def _read_packings(stored: StoredPanel[Any], pack: Callable[[Any], Packing], shards: range) -> Iterator[Packing]:
    return (pack(part) for _, part in stored.parts(list(stored.sizes)[shards.start : shards.stop]))


def _shard_makers(
    packings: Callable[[range], Iterator[Packing]], bounds: Integers, regressors: Floats, shards: range
) -> Iterator[Callable[[], HeldShard]]:
    for number, packing in zip(shards, packings(shards), strict=True):
        yield partial(_make_shard, number, packing, regressors[bounds[number] : bounds[number + 1]])


def _make_shard(number: int, packing: Packing, regressors: Floats) -> HeldShard:
    return HeldShard(number, *packing(), regressors)
