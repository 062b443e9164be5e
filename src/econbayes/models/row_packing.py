"""Packs a logit's rows as `kernels.likelihoods.packed_rows` reads them."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Array, Flags, Floats, Integers, Singles
from econbayes.kernels.jit.simd import WIDTH, aligned_zeros
from econbayes.kernels.likelihoods.packed_rows import ROW_GROUP, PackedRows, SparseMatrix

_MANY_LEVELS = 12
_ROUNDING = 1e-12
_SAMPLE = 256  # tasks
_FAR = 30.0  # standard units
_NO_LEAD = 1


class Packed(NamedTuple):
    """(codes, numbers) · weights are the rows in standard units."""

    codes: PackedRows
    numbers: PackedRows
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


def pack_rows(matrix: Floats, transform: Floats, row: Integers, lane: Integers, n_rows: int, marked: Flags) -> Packed:
    """With each row of the matrix at its `row` and `lane`."""
    codes, numbers, weights = _split_columns(matrix, transform)
    rounded = np.hstack([codes[marked], numbers[marked]]) @ weights
    weights[: codes.shape[1]] /= 2
    dense = np.zeros((n_rows, WIDTH, 2 + codes.shape[1]), np.int8)
    dense[..., 0], dense[row, lane, 0], dense[row, lane, 2:] = 1, 0, codes
    leads = _take_leads(dense)
    entries, *places = _entries(dense, 0)
    bits = (2 * entries).astype(np.float32).view(np.uint32)  # only the highest byte of ±2 is not zero
    words = bits[:, 0] | bits[:, 1] >> 8 | bits[:, 2] >> 16 | bits[:, 3] >> 24
    dense_numbers = np.zeros((n_rows, WIDTH, numbers.shape[1]), np.float32)
    dense_numbers[row, lane] = numbers
    packed = _packed(words[:, None], *places), _packed(*_entries(dense_numbers, dense.shape[2]))
    return Packed(*packed, leads, np.pad(weights, [(2, 0), (0, 0)]), rounded)


def _take_leads(codes: Array) -> Integers:
    """From each row of (row, lane, column), the rarest code that is 1 in all lanes that have the row, if that pays."""
    is_one = (codes == 1) | (codes[..., :1] == 1)
    is_lead, rarity = is_one.all(axis=1), 1 / (1 + np.count_nonzero(codes.any(axis=1), axis=0))
    leads = np.where(is_lead.any(axis=1), (is_lead * rarity).argmax(axis=1), _NO_LEAD)
    leads[codes[..., 0].all(axis=1)] = 0
    if (leads > _NO_LEAD).mean() < 0.5:
        return np.zeros(0, np.int64)
    codes[np.arange(len(codes)), :, leads] = 0
    return leads.astype(np.int64)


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
