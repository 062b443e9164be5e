"""Packs a logit's rows as `kernels.likelihoods.packed_rows` reads them."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Array, Flags, Floats, Integers, Singles
from econbayes.kernels.jit.simd import WIDTH, aligned_zeros
from econbayes.kernels.likelihoods.packed_rows import (
    ABSENT_CODE,
    N_RESERVED,
    NIL_CODE,
    ROW_GROUP,
    Lookups,
    PackedRows,
    SparseMatrix,
)

_MANY_LEVELS = 12
_ROUNDING = 1e-12
_SAMPLE = 256  # tasks
_FAR = 30.0  # standard units
_LOOKUPS_AN_ENTRY = 4  # cost about as much as one entry of a group


class Packed(NamedTuple):
    """(codes, numbers) · weights are the rows in standard units."""

    codes: PackedRows
    numbers: PackedRows
    lookups: Lookups
    leads: Integers
    weights: Floats
    marked: Floats  # the marked rows, as they were rounded


def in_product_order(differences: Floats, n_rejected: Integers, transform: Floats) -> tuple[Floats, Flags]:
    """The rows as differences from their task's first product in place of its chosen one, and which are the chosen.

    Where all units see the same products, a row then has the same dummy in every lane.
    """
    order, is_chosen = _product_order(differences, n_rejected), np.zeros(len(differences), bool)
    if not order.any() or not len(differences):
        return differences, is_chosen
    place, sizes = differences @ order, n_rejected[n_rejected > 0]
    of_task = np.repeat(np.arange(len(sizes)), sizes) * (2 * np.abs(place).max() + 1)
    first = np.argsort(of_task + place, kind="stable")[np.cumsum(sizes) - sizes]
    reference = differences[first]
    # Differences from a far value would be lost to rounding.
    is_far = (np.abs(reference) * np.linalg.norm(transform, axis=1) > _FAR) & (np.abs(reference) != 1)
    is_chosen[first] = is_moved = (place[first] < 0) & ~is_far.any(axis=1)
    place[is_chosen], reference[~is_moved] = 0, 0
    rows = differences[ordered := np.argsort(of_task + place, kind="stable")]
    rows[is_chosen[ordered]] = 0
    rows -= reference.repeat(sizes, axis=0)
    return rows, is_chosen[ordered]


def _product_order(differences: Floats, n_rejected: Integers) -> Floats:
    """Numbers from 1 on for the dummies that name products, and 0 for other columns. Any guess is harmless.

    Such a dummy marks at most one row of a task, and no row has two. Those that clash with the fewest others go first.
    """
    ends, order = np.cumsum(n_rejected), np.zeros(differences.shape[1])
    clashes, is_single = np.zeros((len(order), len(order)), bool), np.ones(len(order), bool)
    for task in range(0, len(ends), -(-len(ends) // _SAMPLE)):
        rows = np.vstack([0 * order, differences[ends[task] - n_rejected[task] : ends[task]]])
        marks = rows - rows.min(axis=0)
        is_single &= (marks == marks**2).all(axis=0) & (marks.sum(axis=0) <= 1)
        clashes |= marks.T @ marks > 0
    for column in np.argsort(clashes[:, is_single].sum(axis=1), kind="stable"):
        if is_single[column] and not clashes[column, order > 0].any():
            order[column] = order.max() + 1
    return order


def pack_rows(
    matrix: Floats, transform: Floats, row: Integers, lane: Integers, block_rows: Integers, marked: Flags
) -> Packed:
    """With each row of the matrix at its `row` and `lane`. A block has its first row, first spilled row and end."""
    n_rows = block_rows[-1, -1]
    codes, numbers, weights = _split_columns(matrix, transform)
    rounded = np.hstack([codes[marked], numbers[marked]]) @ weights
    weights = np.pad(weights, [(N_RESERVED, 0), (0, 0)])
    dense = np.zeros((n_rows, WIDTH, N_RESERVED + codes.shape[1]), np.int8)
    dense[..., ABSENT_CODE], dense[row, lane, ABSENT_CODE], dense[row, lane, N_RESERVED:] = 1, 0, codes
    leads = _take_leads(dense)
    lookups, is_rare = _take_lookups(dense, np.isin(np.arange(dense.shape[2]), leads), block_rows, len(weights))
    weights[np.flatnonzero(~is_rare)] /= 2
    entries, *places = _entries(dense, 0)
    bits = (2 * entries).astype(np.float32).view(np.uint32)  # only the highest byte of ±2 is not zero
    words = bits[:, 0] | bits[:, 1] >> 8 | bits[:, 2] >> 16 | bits[:, 3] >> 24
    dense_numbers = np.zeros((n_rows, WIDTH, numbers.shape[1]), np.float32)
    dense_numbers[row, lane] = numbers
    packed = _packed(words[:, None], *places), _packed(*_entries(dense_numbers, dense.shape[2]))
    return Packed(*packed, lookups, leads, weights, rounded)


def _take_leads(codes: Array) -> Integers:
    """From each row of (row, lane, column), the rarest code that is 1 in all lanes that have the row, if that pays."""
    is_one = (codes == 1) | (codes[..., [ABSENT_CODE]] == 1)
    is_lead, rarity = is_one.all(axis=1), 1 / (1 + np.count_nonzero(codes.any(axis=1), axis=0))
    leads = np.where(is_lead.any(axis=1), (is_lead * rarity).argmax(axis=1), NIL_CODE)
    leads[codes[..., ABSENT_CODE].all(axis=1)] = ABSENT_CODE
    if (leads >= N_RESERVED).mean() < 0.5:
        return np.zeros(0, np.int64)
    codes[np.arange(len(codes)), :, leads] = 0
    return leads.astype(np.int64)


def _take_lookups(codes: Array, is_lead: Flags, block_rows: Integers, n_columns: int) -> tuple[Lookups, Flags]:
    """From (row, lane, column), the columns that are so rare that this pays. Also which those are."""
    # A chosen level is in every row of its task, and counts once at first, so that a factor's levels stay together.
    is_used = np.asarray(codes.reshape(-1, ROW_GROUP, *codes.shape[1:]).any(axis=1))
    affordable = _LOOKUPS_AN_ENTRY * is_used.any(axis=1).sum(axis=0)
    is_rare = (is_used.sum(axis=(0, 1)) < affordable) & ~is_lead & (np.arange(codes.shape[2]) >= N_RESERVED)
    is_rare &= np.count_nonzero(codes[..., is_rare]) < affordable[is_rare].sum()
    rare = np.flatnonzero(is_rare)
    row, lane, at = np.nonzero(codes[..., rare])
    is_minus = codes[row, lane, rare[at]] < 0
    codes[..., rare] = 0
    # The nth 1 of a row's lane is paired with its nth −1.
    cell = (row * WIDTH + lane) * 2 + is_minus
    order = np.argsort(cell, kind="stable")
    rank = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
    keys, first, pair = np.unique((row[order] * len(rare) + rank) * WIDTH + lane[order], True, True)
    places = np.full((len(keys), 3), NIL_CODE)
    places[pair, 1 + is_minus[order]] = rare[at[order]]
    row = row[order[first]]
    bounds = block_rows[np.searchsorted(block_rows[:, 2], row, "right")]
    places += n_columns * (row >= bounds[:, 1])[:, None]
    places[:, 0] = row - bounds[:, 0]
    return Lookups((places * WIDTH + keys[:, None] % WIDTH).astype(np.uint32), _starts(row, len(codes))), is_rare


def sparse_matrix(matrix: Floats) -> SparseMatrix:
    column, row = np.nonzero(matrix.T)
    return SparseMatrix(matrix[row, column], row.astype(np.int64), _starts(column, matrix.shape[1]))


def _starts(owners: Integers, count: int) -> Integers:
    return np.searchsorted(owners, np.arange(count + 1)).astype(np.int64)


def _entries(values: Array, first_column: int) -> tuple[Array, Array, Array]:
    """Of (row, lane, column): the entries that are not all zeros, their columns, and where each group's start."""
    dense = values.reshape(len(values) // ROW_GROUP, ROW_GROUP, *values.shape[1:])
    group, column = np.nonzero(dense.any(axis=(1, 2)))
    return dense[group, :, :, column], (first_column + column).astype(np.int64), _starts(group, len(dense))


def _packed(entries: Array, columns: Integers, starts: Integers) -> PackedRows:
    values = aligned_zeros((entries.size // WIDTH,), entries.dtype.type)
    values[:] = entries.reshape(values.shape)
    return PackedRows(values, columns, starts, entries.shape[1])


def _split_columns(matrix: Floats, transform: Floats) -> tuple[Array, Singles, Floats]:
    """The codes are those of the matrix's own columns that are all 0 or ±1.

    The numbers are the product's columns that need any other, since a column with a large offset must be centred
    before it is rounded.
    """
    codes = (matrix > 0).view(np.int8) - (matrix < 0).view(np.int8)
    is_coded = ~transform[(codes != matrix).any(axis=0)].any(axis=0)
    used = transform[:, is_coded].any(axis=1)
    codes, weights = _with_factor_sums(codes[:, used], (transform * is_coded)[used])
    numbers = (matrix @ transform[:, ~is_coded]).astype(np.float32)
    return codes, numbers, np.vstack([weights, np.eye(len(is_coded))[~is_coded]])


def _with_factor_sums(codes: Array, weights: Floats) -> tuple[Array, Floats]:
    """A factor's weights are a diagonal plus a row that all its levels share. The sum of its codes takes that row."""
    usual = np.array([np.median(column[column != 0]) if column.any() else 0 for column in weights.T])
    shared, factor, sizes = np.unique((weights != 0) * usual, axis=0, return_inverse=True, return_counts=True)
    for number in np.flatnonzero(sizes >= _MANY_LEVELS):
        levels = np.flatnonzero(factor == number)
        rest, total = weights[levels] - shared[number], codes[:, levels].sum(axis=1)
        rest[np.abs(rest) <= _ROUNDING * np.abs(shared[number])] = 0
        if np.count_nonzero(rest) <= 2 * len(levels) and np.abs(total).max(initial=0) <= 1:
            weights[levels] = rest
            codes, weights = np.column_stack([codes, total.astype(np.int8)]), np.vstack([weights, shared[number]])
    return codes, weights
