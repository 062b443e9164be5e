"""The rows of a logit's design, as a sweep reads them: a dummy in a byte, and long runs of zeros not at all.

Reading the rows is most of a gradient. They are held in groups of `ROW_GROUP`, and a group has an entry for each
column in which any of its rows, in any lane, is not zero. Dummies too rare for that are looked up one by one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from econbayes.arrays import Array, Floats, Integers
from econbayes.kernels.jit.compiling import inline_kernel, kernel, unsigned
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import WIDTH, LaneArray, Lanes, lanes, load_four, prefetch, zero_like

ROW_GROUP = 4  # rows that share one load of a coefficient
# The first two codes belong to no term. One marks the rows that a lane does not have, and the other adds nothing.
ABSENT_CODE, NIL_CODE = 0, 1
N_RESERVED = 2
Group = tuple[Lanes, Lanes, Lanes, Lanes]


@by_reference
class PackedRows(NamedTuple):
    values: Array  # (entry · `stride`, lane), for `load_four`
    columns: Integers  # (entry)
    starts: Integers  # group g has the entries from starts[g] up to starts[g + 1]
    stride: int  # 4 for singles, and 1 for words of four dummies, each of which is 0 or ±2


@by_reference
class Lookups(NamedTuple):
    """Rare dummies, in pairs of one that is 1 and one that is −1 in the same row and lane.

    A place counts numbers, and not vectors, from the block's first row or from the first coefficient.
    """

    places: NDArray[np.uint32]  # (pair, 3): of the row, and of the two coefficients
    starts: Integers  # row r has the pairs from starts[r] up to starts[r + 1]


@by_reference
class SparseMatrix(NamedTuple):
    """By columns, as SciPy's `csc_array` holds it."""

    values: Floats
    rows: Integers
    starts: Integers


@inline_kernel
def add_products(rows: PackedRows, group: int, coef: LaneArray, base: int, sums: Group) -> Group:
    """Add each row of a group times the coefficients from `base` on, in their precision."""
    values, columns, (a, b, c, d) = lanes(rows.values), rows.columns, sums
    entry, end = rows.starts[unsigned(group)], rows.starts[unsigned(group + 1)]
    while entry < end:  # Numba's `range` would cost as much as the arithmetic
        x, value = load_four(values, entry, a), coef[base + columns[unsigned(entry)]]
        a, b, c, d, entry = a + x[0] * value, b + x[1] * value, c + x[2] * value, d + x[3] * value, entry + 1
    return a, b, c, d


@inline_kernel
def subtract_rows(rows: PackedRows, group: int, weights: Group, gradient: LaneArray, base: int, ahead: int) -> None:
    """Subtract each row of a group times its weight. Meanwhile memory sends the entries that are so far `ahead`."""
    values, columns, stride, (a, b, c, d) = lanes(rows.values), rows.columns, rows.stride, weights
    entry, end = rows.starts[unsigned(group)], rows.starts[unsigned(group + 1)]
    line = (entry + ahead) * stride
    while ahead and line < (end + ahead) * stride:
        prefetch(values, line)
        line += 1
    while entry < end:
        x, k = load_four(values, entry, a), base + columns[unsigned(entry)]
        gradient[k], entry = gradient[k] - x[0] * a - x[1] * b - x[2] * c - x[3] * d, entry + 1


@inline_kernel
def lead_products(leads: Integers, row: int, coef: LaneArray, base: int) -> Group:
    """As `add_products`, for the group from this row on, where each row has one code that is the same in all lanes."""
    a, b, c, d = _leads_at(leads, row, base)
    return 2.0 * coef[a], 2.0 * coef[b], 2.0 * coef[c], 2.0 * coef[d]


@inline_kernel
def subtract_leads(leads: Integers, row: int, weights: Group, gradient: LaneArray, base: int) -> None:
    a, b, c, d = _leads_at(leads, row, base)
    gradient[a] -= 2.0 * weights[0]
    gradient[b] -= 2.0 * weights[1]
    gradient[c] -= 2.0 * weights[2]
    gradient[d] -= 2.0 * weights[3]


@inline_kernel
def _leads_at(leads: Integers, row: int, base: int) -> tuple[int, int, int, int]:
    a, b, c, d = leads[unsigned(row)], leads[unsigned(row + 1)], leads[unsigned(row + 2)], leads[unsigned(row + 3)]
    return base + a, base + b, base + c, base + d


@kernel
def add_lookups(lookups: Lookups, first: int, end: int, coef: Array, products: Array) -> None:
    """Add the rows of one block times the coefficients."""
    places, source, target = lookups.places.ravel(), coef.ravel(), products.ravel()
    for pair in range(unsigned(lookups.starts[first]), unsigned(lookups.starts[end])):
        row, plus, minus = _places_of(places, pair)
        target[row] += source[plus] - source[minus]


@kernel
def subtract_lookups(lookups: Lookups, first: int, end: int, weights: Array, gradient: Array) -> None:
    """Subtract the rows of one block times their weights."""
    places, source, target = lookups.places.ravel(), weights.ravel(), gradient.ravel()
    for pair in range(unsigned(lookups.starts[first]), unsigned(lookups.starts[end])):
        row, plus, minus = _places_of(places, pair)
        weight = source[row]
        target[plus] -= weight
        target[minus] += weight


@inline_kernel
def _places_of(places: Array, pair: int) -> tuple[int, int, int]:
    at = unsigned(3) * pair
    return places[at], places[at + unsigned(1)], places[at + unsigned(2)]


@inline_kernel
def copy_lookups(lookups: Lookups, row: int, n_columns: int, out: Array) -> None:
    """As `copy_row`."""
    for pair in range(lookups.starts[row], lookups.starts[row + 1]):
        for side in range(1, 3):
            place = np.int64(lookups.places[pair, side])
            out[place // WIDTH % n_columns, place % WIDTH] = 3 - 2 * side


@inline_kernel
def copy_row(rows: PackedRows, row: int, out: LaneArray) -> None:
    """Its entries, and none of its zeros."""
    for entry in range(rows.starts[row // ROW_GROUP], rows.starts[row // ROW_GROUP + 1]):
        out[rows.columns[entry]] = load_four(lanes(rows.values), entry, out[0])[row % ROW_GROUP]


@kernel
def multiply_sparse(row: Array, matrix: SparseMatrix, out: Array) -> None:
    """out ← row · matrix in each lane, in the precision of `row`."""
    x, result, values, rows, starts = lanes(row), lanes(out), matrix.values, matrix.rows, matrix.starts
    entry = 0
    for column in range(len(starts) - 1):
        value, end = zero_like(x[0]), starts[unsigned(column + 1)]
        while entry < end:
            value, entry = value + x[rows[unsigned(entry)]] * values[unsigned(entry)], entry + 1
        result[column] = value
