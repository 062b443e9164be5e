"""Packs a logit's rows as `kernels.likelihoods.packed_rows` reads them."""

import numpy as np

from econbayes.arrays import Array, Floats, Integers, Singles
from econbayes.kernels.jit.simd import WIDTH, aligned_zeros
from econbayes.kernels.likelihoods.packed_rows import ROW_GROUP, PackedRows, SparseMatrix

_MANY_LEVELS = 12
_ROUNDING = 1e-12


def pack_rows(
    matrix: Floats, transform: Floats, row: Integers, lane: Integers, n_rows: int
) -> tuple[tuple[PackedRows, PackedRows], Floats]:
    """Codes and numbers, with each row of the matrix at its `row` and `lane`, and the weights of their columns.

    (codes, numbers) · weights = matrix · transform.
    """
    codes, numbers, weights = _split_columns(matrix, transform)
    weights[: codes.shape[1]] /= 2
    doubled, *places = _entries(2 * codes, row, lane, n_rows, 0)
    bits = doubled.astype(np.float32).view(np.uint32)  # only the highest byte of ±2 is not zero
    words = bits[:, 0] | bits[:, 1] >> 8 | bits[:, 2] >> 16 | bits[:, 3] >> 24
    singles, *number_places = _entries(numbers, row, lane, n_rows, codes.shape[1])
    return (_packed(words[:, None], *places), _packed(singles, *number_places)), weights


def sparse_matrix(matrix: Floats) -> SparseMatrix:
    column, row = np.nonzero(matrix.T)
    return SparseMatrix(matrix[row, column], row.astype(np.int64), _starts(column, matrix.shape[1]))


def _starts(owners: Integers, count: int) -> Integers:
    return np.searchsorted(owners, np.arange(count + 1)).astype(np.int64)


def _entries(
    values: Array, row: Integers, lane: Integers, n_rows: int, first_column: int
) -> tuple[Array, Array, Array]:
    """Those (entry, row of the group, lane) that are not all zeros, their columns, and where each group's start."""
    dense = np.zeros((n_rows // ROW_GROUP, ROW_GROUP, WIDTH, values.shape[1]), values.dtype)
    dense[row // ROW_GROUP, row % ROW_GROUP, lane] = values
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
