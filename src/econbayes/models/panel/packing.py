"""A family's rows as shards. What is here may run on a worker, so it knows no model."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.data.formulas.coding import Coding
from econbayes.data.rows import Rows
from econbayes.inference.sampler import Arrays
from econbayes.kernels.jit.simd import aligned_zeros
from econbayes.models.family import Family
from econbayes.models.hierarchical.row_shards import LaneRows
from econbayes.models.lane_layout import LaneLayout, Packing


class RowValues(NamedTuple):
    matrix: Floats
    offset: Floats
    outcome: Floats
    by_row: Arrays


class RowReader(NamedTuple):
    family: Family
    design: Coding
    offset: Coding | None
    response: Coding

    def values(self, rows: Rows) -> RowValues:
        offset = rows.matrix([self.offset])[:, 0] if self.offset else np.zeros(len(rows))
        outcome = self.family.coded(rows.matrix([self.response]))[:, 0]
        return RowValues(rows.matrix([self.design]), offset, outcome, self.family.by_row(rows))


class Packer(Protocol):
    def of_rows(self, values: RowValues, unit_of_row: Integers, bounds: Integers) -> Iterator[Packing]: ...


class RowPacker(NamedTuple):
    family: Family
    columns: Floats  # from the user's to the standard ones
    origin: Floats
    constrained: Integers
    n_varying: int
    unit: float  # of the index

    def of_rows(self, values: RowValues, unit_of_row: Integers, bounds: Integers) -> Iterator[Packing]:
        matrix = values.matrix
        outcome, offset = self.family.for_kernel(values.outcome, values.offset + matrix @ self.origin, values.by_row)
        order = np.argsort(unit_of_row, kind="stable")
        ends = np.searchsorted(unit_of_row[order], bounds)
        for low, rows in zip(bounds, (order[start:end] for start, end in itertools.pairwise(ends)), strict=False):
            yield partial(self._pack, matrix[rows], offset[rows], outcome[rows], unit_of_row[rows] - low)

    def _pack(self, matrix: Floats, offset: Floats, outcome: Floats, units: Integers) -> tuple[LaneRows, LaneLayout]:
        """The rows are in the order of their units."""
        lane_layout, size = LaneLayout(n_rows := np.bincount(units)), self.n_varying
        block_rows = np.r_[0, lane_layout.to_lanes(n_rows).max(axis=1).cumsum()].astype(np.int64)
        rank = np.arange(len(units)) - (n_rows.cumsum() - n_rows)[units]
        row, lane = block_rows[lane_layout.block[units]] + rank, lane_layout.lane[units]

        def in_lanes(values: Floats, dtype: type) -> Floats:
            result = aligned_zeros((block_rows[-1], *values.shape[1:]), dtype)
            result[row, ..., lane] = values
            return result

        standard = matrix @ (self.columns / self.unit)
        singles = (in_lanes(part, np.float32) for part in (standard[:, :size], standard[:, size:]))
        by_row = in_lanes(outcome, float), in_lanes(offset / self.unit, float), in_lanes(np.ones(len(row)), np.float32)
        n_extra = len(self.family.categories) - 1 if self.family.has_cutpoints else len(self.family.parameters)
        constrained = self.constrained[self.constrained < size]
        return LaneRows(self.family.kernel, *singles, *by_row, block_rows, constrained, n_extra), lane_layout  # type: ignore[call-arg, arg-type]


def pack_part(packer: Packer, reader: RowReader, unit: str, rows: Rows) -> Packing:
    units = rows.by_unit(unit)
    return next(packer.of_rows(reader.values(rows), units.unit_of_row, np.array([0, len(units.ids)])))
