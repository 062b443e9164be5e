"""Lays units side by side in lanes, and takes them out again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from econbayes.arrays import Array, Flags, Floats, Integers
from econbayes.kernels.jit.simd import WIDTH, aligned_zeros
from econbayes.kernels.likelihoods.initial_conditions import ABSENT, InitialConditions
from econbayes.kernels.likelihoods.logit import Panel
from econbayes.kernels.likelihoods.packed_rows import ROW_GROUP
from econbayes.models.row_packing import in_product_order, pack_rows, sparse_matrix

# Units are sorted by length within runs of this many, so a run can be laid out without seeing the others.
_RUN = 4096
_CACHE = 2**23  # bytes
_MOST_AHEAD = 256  # entries
_LEAST_SPILL = 24  # rows that spilling must save, since it costs about so many


class LaneLayout:
    """Where each unit sits. Units of similar length share a block, so that few rows are padding."""

    def __init__(self, lengths: Array) -> None:
        order = np.lexsort([-lengths, np.arange(len(lengths)) // _RUN])
        self.block, self.lane = np.divmod(np.argsort(order), WIDTH)
        self.n_blocks = -(-len(lengths) // WIDTH)

    def to_lanes(self, values: Array, empty: float = 0.0) -> Floats:
        """From (unit, ...) to (block, ..., lane)."""
        result = aligned_zeros((self.n_blocks, *values.shape[1:]))
        result[...] = empty
        result[self.block, ..., self.lane] = values
        return result

    def from_lanes(self, values: Array) -> Array:
        """From (..., block, term, lane) to (..., unit, term)."""
        return np.moveaxis(values, -1, -2)[..., self.block, self.lane, :]


Packing = Callable[[], tuple[Any, LaneLayout]]  # holds one shard's rows, and lays them out in lanes


def in_lanes(values: Floats, dtype: type = float) -> Array:
    """From (row, ...) to (block, ..., lane), in their own order."""
    return LaneLayout(np.zeros(len(values))).to_lanes(values).astype(dtype, copy=False)


def rejected_differences(matrix: Floats, chosen: Flags, task_of_row: Integers) -> Floats:
    """Each rejected row minus the chosen row of its task."""
    differences = matrix[~chosen]
    differences -= matrix[chosen][task_of_row[~chosen]]
    return differences


def pack_choices(
    differences: Floats, transform: Floats, n_rejected: Integers, unit_of_task: Integers
) -> tuple[Panel, LaneLayout]:
    """Pack differences · transform. They are in the order of their tasks; `n_rejected` counts each task's."""
    lane_layout = LaneLayout(np.bincount(unit_of_task, n_rejected))
    n_tasks = np.bincount(unit_of_task)
    # A unit's largest task takes its block's first slot, and so on down.
    order = np.lexsort([-n_rejected, unit_of_task])
    rank = np.argsort(order) - (np.cumsum(n_tasks) - n_tasks)[unit_of_task]
    counts = lane_layout.to_lanes(n_tasks[:, None])[:, 0].astype(np.int64)
    kept, spilled, shares = _spills(counts, _LEAST_SPILL / max(n_rejected.mean(), 1))
    edges = np.r_[0, np.cumsum(np.column_stack([kept, spilled]))]
    block_slots = np.column_stack([edges[:-1:2], edges[1::2], edges[2::2]])
    block, lane = lane_layout.block[unit_of_task], lane_layout.lane[unit_of_task]
    depth, place = np.divmod(rank - kept[block], np.maximum(shares[block, lane], 1))
    slot = np.where(depth < 0, block_slots[block, 0] + rank, block_slots[block, 1] + depth)
    lane = np.where(depth < 0, lane, (shares.cumsum(axis=1) - shares)[block, lane] + place)
    owners = (np.arange(WIDTH)[:, None] >= shares.cumsum(axis=1)[:, None, :-1]).sum(axis=2)
    n_rows, edges = np.zeros(edges[-1], np.int64), np.unique(edges)
    np.maximum.at(n_rows, slot, n_rejected)
    n_rows[edges[1:] - 1] += -np.add.reduceat(n_rows, edges[:-1]) % ROW_GROUP
    slot_rows = np.r_[0, np.cumsum(n_rows)]

    row = np.arange(len(differences)) + np.repeat(slot_rows[slot] - (np.cumsum(n_rejected) - n_rejected), n_rejected)
    rows, is_chosen = in_product_order(differences, n_rejected, transform)
    packed = pack_rows(rows, transform, row, np.repeat(lane, n_rejected), slot_rows[block_slots], is_chosen)
    chosen = np.zeros((len(n_tasks), transform.shape[1]))
    np.add.at(chosen, np.repeat(unit_of_task, n_rejected)[is_chosen], packed.marked)
    chosen = lane_layout.to_lanes(chosen)
    n_entries, n_bytes = (
        len(packed.codes.columns) + len(packed.numbers.columns),
        packed.codes.values.nbytes + packed.numbers.values.nbytes,
    )
    panel = Panel(
        codes=packed.codes,
        numbers=packed.numbers,
        lookups=packed.lookups,
        to_columns=sparse_matrix(packed.weights.T),
        to_terms=sparse_matrix(packed.weights),
        leads=packed.leads,
        chosen=chosen,
        rough_chosen=chosen.astype(np.float32),
        slot_rows=slot_rows,
        block_slots=block_slots,
        owners=owners,
        most_rows=int(np.ptp(slot_rows[block_slots], axis=1).max()),
        n_columns=len(packed.weights),
        ahead=0 if n_bytes < _CACHE else min(n_entries // lane_layout.n_blocks, _MOST_AHEAD),
    )
    return panel, lane_layout


def _spills(counts: Integers, least_gain: float) -> tuple[Integers, Integers, Integers]:
    """For the tasks' counts (block, lane): each block's own slots and spilled ones, and each unit's spilled lanes."""
    kept, spilled = counts.max(axis=1), np.zeros(len(counts), np.int64)
    for block in np.flatnonzero(kept - counts.mean(axis=1) > least_gain):
        cuts = np.unique(np.r_[0, counts[block]])
        rest = np.maximum(counts[block] - cuts[:, None], 0)
        # A unit needs a further lane for each of these quotients that is above the number of slots.
        quotients = np.c_[np.where(rest, np.inf, 0), (rest[..., None] / np.arange(1, WIDTH + 1)).reshape(len(cuts), -1)]
        needed = np.ceil(np.sort(quotients)[:, -WIDTH - 1])
        if kept[block] - (cuts + needed).min() > least_gain:
            kept[block], spilled[block] = cuts[best := (cuts + needed).argmin()], needed[best]
    return kept, spilled, -(-np.maximum(counts - kept[:, None], 0) // np.maximum(spilled, 1)[:, None])


class InitialRows(NamedTuple):
    """The alternatives of each unit's average offer, and of the tasks in its initial spells."""

    unit: Integers
    spell: Integers  # 0 for the average offer, and from 1 on the unit's initial spells, of which the longest is first
    offer: Integers  # within its initial spell
    position: Integers  # among the unit's alternatives
    plain: Floats  # (row, term)
    loyal: Floats  # the same, were the alternative the state
    offset: Floats
    marked: Flags


def pack_initial_conditions(rows: InitialRows | None, lane_layout: LaneLayout) -> InitialConditions:
    if rows is None:
        blank, no_blocks = np.zeros((0, WIDTH), np.float32), np.zeros((0, 3), np.int64)
        return InitialConditions(np.zeros((0, 0, WIDTH), np.float32), blank, blank, no_blocks, no_blocks)
    block, lane = lane_layout.block[rows.unit], lane_layout.lane[rows.unit]
    sizes = np.ones(lane_layout.n_blocks, np.int64)
    lengths = np.zeros((lane_layout.n_blocks, rows.spell.max() + 1), np.int64)
    np.maximum.at(sizes, block, rows.position + 1)
    np.maximum.at(lengths, (block, rows.spell), rows.offer + 1)
    offers, before = lengths.sum(axis=1), lengths.cumsum(axis=1) - lengths
    starts = np.r_[0, np.cumsum(2 * sizes * offers)]
    packed = aligned_zeros((starts[-1], rows.plain.shape[1]), np.float32)
    offset, marks = aligned_zeros((2, starts[-1]), np.float32)
    offset[...] = ABSENT
    at = starts[block] + 2 * sizes[block] * (before[block, rows.spell] + rows.offer) + rows.position
    marks[at, lane] = rows.marked
    for row, values in (at, rows.plain), (at + sizes[block], rows.loyal):
        packed[row, :, lane], offset[row, lane] = values, rows.offset
    return InitialConditions(
        packed, offset, marks, np.column_stack([starts[:-1], sizes, offers]), lengths[:, 1:].copy()
    )
