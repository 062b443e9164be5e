"""Matrix products over lanes, which keep their sums in registers. With many terms they are most of a sweep."""

import numpy as np

from econbayes.arrays import Array, Floats, Integers
from econbayes.kernels.jit.compiling import inline_kernel, kernel, leaf_kernel, unsigned
from econbayes.kernels.jit.simd import LaneArray, Lanes, lanes, total, zero_like

_BAND = 6  # columns that share one load of a vector
_Four = tuple[Lanes, Lanes, Lanes, Lanes]


@inline_kernel
def count_bands(n_columns: int) -> int:
    return (n_columns + _BAND - 1) // _BAND


@kernel
def nonzero_spans(matrix: Array) -> Integers:
    """For each band of columns, its first row that is not all zeros and the end of its last."""
    n_rows, n_columns = matrix.shape
    spans = np.zeros((count_bands(n_columns), 2), np.int64)
    for band in range(len(spans)):
        start, low, high = max(min(band * _BAND, n_columns - _BAND), 0), 0, n_rows
        while low < high and _is_blank(matrix, low, start):
            low += 1
        while low < high and _is_blank(matrix, high - 1, start):
            high -= 1
        spans[band, 0], spans[band, 1] = low, high
    return spans


@inline_kernel
def _is_blank(matrix: Array, row: int, start: int) -> bool:
    is_blank = True
    for column in range(start, min(start + _BAND, matrix.shape[1])):
        is_blank &= matrix[row, column] == 0
    return is_blank


@leaf_kernel
def multiply(row: Array, matrix: Array, spans: Integers, out: Array) -> None:
    """out ← row · matrix in each lane, in the precision of `row`. The two must be different arrays."""
    x, result, n_columns = lanes(row), lanes(out), matrix.shape[1]
    if n_columns < _BAND:
        for i in range(n_columns):
            a = zero_like(x[0])
            for j in range(len(matrix)):
                a += x[j] * matrix[j, i]
            result[i] = a
        return
    for band in range(len(spans)):
        i = min(band * _BAND, n_columns - _BAND)  # the last band overlaps the one before
        a = b = c = d = e = f = zero_like(x[0])
        for j in range(unsigned(spans[band, 0]), unsigned(spans[band, 1])):
            value = x[j]
            a += value * matrix[j, unsigned(i)]
            b += value * matrix[j, unsigned(i + 1)]
            c += value * matrix[j, unsigned(i + 2)]
            d += value * matrix[j, unsigned(i + 3)]
            e += value * matrix[j, unsigned(i + 4)]
            f += value * matrix[j, unsigned(i + 5)]
        result[i], result[i + 1], result[i + 2], result[i + 3], result[i + 4], result[i + 5] = a, b, c, d, e, f


@kernel
def in_singles(matrix: Floats) -> Array:
    result = np.zeros(matrix.shape, np.float32)
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            result[i, j] = matrix[i, j]
    return result


@inline_kernel
def _add_four(sums: _Four, weight: Lanes, values: _Four) -> _Four:
    return (
        sums[0] + weight * values[0],
        sums[1] + weight * values[1],
        sums[2] + weight * values[2],
        sums[3] + weight * values[3],
    )


@inline_kernel
def _four_from(x: LaneArray, block: int, start: int, last: int) -> _Four:
    return (
        x[block, start],
        x[block, min(start + 1, last)],
        x[block, min(start + 2, last)],
        x[block, min(start + 3, last)],
    )


@inline_kernel
def _add_totals(out: Floats, row: int, start: int, sums: _Four) -> None:
    if row < out.shape[0]:
        for at in range(min(4, out.shape[1] - start)):
            out[row, start + at] += total(sums[at])


@leaf_kernel
def add_outer_products(left: Array, right: Array, n_blocks: int, out: Floats, lower_only: bool) -> None:
    """out[i, j] += Σ left[block, i] · right[block, j], over the lanes of the first `n_blocks` blocks."""
    x, y, (n_rows, n_columns) = lanes(left), lanes(right), out.shape
    zero = zero_like(x[0, 0])
    for i in range(0, n_rows, 3):
        for j in range(0, min(i + 3, n_columns) if lower_only else n_columns, 4):
            first = second = third = (zero, zero, zero, zero)
            for block in range(n_blocks):
                values = _four_from(y, block, j, n_columns - 1)
                first = _add_four(first, x[block, i], values)
                second = _add_four(second, x[block, min(i + 1, n_rows - 1)], values)
                third = _add_four(third, x[block, min(i + 2, n_rows - 1)], values)
            _add_totals(out, i, j, first)
            _add_totals(out, i + 1, j, second)
            _add_totals(out, i + 2, j, third)
