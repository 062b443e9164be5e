"""Matrix products over lanes, which keep their sums in registers. With many terms they are most of a sweep.

Where the registers cannot hold all the sums of a loop, it runs several times, and we take some of its sums from each
run. The compiler drops the others.
"""

import numpy as np

from econbayes.arrays import Array, Floats, Integers
from econbayes.kernels.jit.compiling import inline_kernel, kernel, unsigned
from econbayes.kernels.jit.simd import LaneArray, Lanes, lanes, room_for, total, zero_like

_BAND = 6  # columns that share one load of a vector
_Three = tuple[Lanes, Lanes, Lanes]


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
    column, end = start, min(start + _BAND, matrix.shape[1])
    while column < end and matrix[unsigned(row), unsigned(column)] == 0:
        column += 1
    return column == end


@inline_kernel
def _band_of(x: LaneArray, matrix: Array, i: int, low: int, high: int) -> tuple[Lanes, ...]:
    a = b = c = d = e = f = zero_like(x[0])
    while low < high:
        value, j = x[low], unsigned(low)
        a += value * matrix[j, unsigned(i)]
        b += value * matrix[j, unsigned(i + 1)]
        c += value * matrix[j, unsigned(i + 2)]
        d += value * matrix[j, unsigned(i + 3)]
        e += value * matrix[j, unsigned(i + 4)]
        f += value * matrix[j, unsigned(i + 5)]
        low += 1
    return a, b, c, d, e, f


@kernel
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
        low, high = spans[band, 0], spans[band, 1]
        a, b, c, d, e, f = _band_of(x, matrix, i, low, high)
        result[i], result[i + 1] = a, b
        if room_for(a) < _BAND:
            _, _, c, d, _, _ = _band_of(x, matrix, i, low, high)
        result[i + 2], result[i + 3] = c, d
        if room_for(a) < _BAND:
            _, _, _, _, e, f = _band_of(x, matrix, i, low, high)
        result[i + 4], result[i + 5] = e, f


@kernel
def in_singles(matrix: Floats) -> Array:
    result = np.empty(matrix.shape, np.float32)
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            result[i, j] = matrix[i, j]
    return result


@inline_kernel
def _add_three(sums: _Three, weight: Lanes, values: _Three) -> _Three:
    return sums[0] + weight * values[0], sums[1] + weight * values[1], sums[2] + weight * values[2]


@inline_kernel
def _tile_of(x: LaneArray, y: LaneArray, n_blocks: int, i: int, j: int, out: Floats) -> tuple[_Three, ...]:
    """Four rows of three columns."""
    zero, last_row, last_column = zero_like(x[0, 0]), out.shape[0] - 1, out.shape[1] - 1
    a = b = c = d = (zero, zero, zero)
    for block in range(n_blocks):
        values = y[block, j], y[block, min(j + 1, last_column)], y[block, min(j + 2, last_column)]
        a = _add_three(a, x[block, i], values)
        b = _add_three(b, x[block, min(i + 1, last_row)], values)
        c = _add_three(c, x[block, min(i + 2, last_row)], values)
        d = _add_three(d, x[block, min(i + 3, last_row)], values)
    return a, b, c, d


@inline_kernel
def _add_totals(out: Floats, row: int, start: int, sums: _Three) -> None:
    if row < out.shape[0]:
        out[unsigned(row), unsigned(start)] += total(sums[0])
        if start + 1 < out.shape[1]:
            out[unsigned(row), unsigned(start + 1)] += total(sums[1])
        if start + 2 < out.shape[1]:
            out[unsigned(row), unsigned(start + 2)] += total(sums[2])


@kernel
def add_outer_products(left: Array, right: Array, n_blocks: int, out: Floats, lower_only: bool) -> None:
    """out[i, j] += Σ left[block, i] · right[block, j], over the lanes of the first `n_blocks` blocks."""
    x, y, (n_rows, n_columns) = lanes(left), lanes(right), out.shape
    for i in range(0, n_rows, 4):
        for j in range(0, min(i + 4, n_columns) if lower_only else n_columns, 3):
            a, b, c, d = _tile_of(x, y, n_blocks, i, j, out)
            _add_totals(out, i, j, a)
            _add_totals(out, i + 1, j, b)
            if i + 2 < n_rows:
                if room_for(a[0]) < 12:
                    _, _, c, d = _tile_of(x, y, n_blocks, i, j, out)
                _add_totals(out, i + 2, j, c)
                _add_totals(out, i + 3, j, d)
