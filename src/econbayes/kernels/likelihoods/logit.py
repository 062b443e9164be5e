"""The logit likelihood of a block of units, one unit per lane.

With d the attributes of a rejected alternative minus those of the chosen one, a task's likelihood is
1 / (1 + Σ exp(d′β)). The log likelihood, which decides on proposals, is in double precision and cannot
overflow. Its gradient only steers them, so inside a trajectory a rough one serves: leapfrog steps are
reversible under any gradient that depends on the position alone, so long as both ends use the same one.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Array, Floats, Integers, Singles
from econbayes.kernels.jit.compiling import inline_kernel, kernel, unsigned
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import (
    LaneArray,
    Lanes,
    aligned_zeros,
    blank,
    blank_singles,
    double,
    exp,
    exponent,
    lanes,
    mantissa,
    maximum,
    single,
    zero_like,
)
from econbayes.kernels.likelihoods.packed_rows import (
    ROW_GROUP,
    Group,
    PackedRows,
    SparseMatrix,
    add_products,
    copy_row,
    multiply_sparse,
    subtract_rows,
)
from econbayes.kernels.math.special import quick_log


@by_reference
class Panel(NamedTuple):
    """Choices in blocks of `WIDTH` units. A slot holds one task of each unit in the block.

    A block's rows are padded to whole groups. Its columns are the codes and the numbers, and their coefficients are
    the terms' times `to_columns`.
    """

    codes: PackedRows
    numbers: PackedRows
    to_columns: SparseMatrix
    to_terms: SparseMatrix  # its transpose
    offset: Singles  # (row, lane): added to the utility; −∞ where the lane has no such row
    slot_rows: Integers  # slot s has the rows from slot_rows[s] up to slot_rows[s + 1]
    block_slots: Integers  # likewise, the slots of each block
    most_rows: int  # in any one block
    n_columns: int
    ahead: int  # how many entries ahead memory is asked for; none where the rows fit in the cache


@by_reference
class Workspace(NamedTuple):
    coef: Floats  # (column, lane)
    rough_coef: Singles
    gradient: Singles
    probability: Singles  # (row of the block, lane)
    utility: Floats  # (row of the block, lane)


def new_workspace(panel: Panel) -> Workspace:
    columns, rows = (panel.n_columns,), (panel.most_rows,)
    coef, gradient, probability = (aligned_zeros(shape, np.float32) for shape in (columns, columns, rows))
    return Workspace(aligned_zeros(columns), coef, gradient, probability, aligned_zeros(rows))


@inline_kernel
def _group_at(values: LaneArray, at: int) -> Group:
    return values[at], values[at + 1], values[at + 2], values[at + 3]


@kernel
def _fill_utilities(panel: Panel, first: int, end: int, coef: Array, out: Array) -> None:
    """In the precision of `coef`."""
    codes, numbers, beta, offset, utility = panel.codes, panel.numbers, lanes(coef), lanes(panel.offset), lanes(out)
    zero = zero_like(beta[0])
    for row in range(first, end, ROW_GROUP):
        a, b, c, d = _group_at(offset, row)
        sums = add_products(codes, row >> 2, beta, (zero + a, zero + b, zero + c, zero + d))
        at = row - first
        utility[at], utility[at + 1], utility[at + 2], utility[at + 3] = add_products(numbers, row >> 2, beta, sums)


@kernel
def _fill_gradient(panel: Panel, first: int, end: int, work: Workspace, out: Singles) -> None:
    """Minus the sum of the rows, each times its probability."""
    codes, numbers, gradient, probability = panel.codes, panel.numbers, lanes(work.gradient), lanes(work.probability)
    for k in range(panel.n_columns):
        gradient[k] = 0.0
    for row in range(first, end, ROW_GROUP):
        weights = _group_at(probability, row - first)
        subtract_rows(codes, row >> 2, weights, gradient, panel.ahead)
        subtract_rows(numbers, row >> 2, weights, gradient, panel.ahead)
    multiply_sparse(work.gradient, panel.to_terms, out)


@kernel
def rough_gradient(panel: Panel, block: int, coef: Floats, work: Workspace, out: Singles) -> None:
    """Write the gradient at `coef` to `out`, in single precision."""
    probability, slot_rows = lanes(work.probability), panel.slot_rows
    first_slot, end_slot = panel.block_slots[block], panel.block_slots[block + 1]
    first, end = slot_rows[first_slot], slot_rows[end_slot]
    multiply_sparse(coef, panel.to_columns, work.rough_coef)
    _fill_utilities(panel, first, end, work.rough_coef, work.probability)
    for at in range(end - first):
        probability[at] = exp(probability[at])
    low = 0
    for slot in range(first_slot, end_slot):
        odds, at, high = single(1.0), low, slot_rows[unsigned(slot + 1)] - first
        while at < high:
            odds, at = odds + probability[at], at + 1
        share = 1.0 / odds
        while low < high:
            probability[low], low = probability[low] * share, low + 1
    _fill_gradient(panel, first, end, work, out)


@kernel
def log_likelihood(panel: Panel, block: int, coef: Floats, work: Workspace, out: Singles) -> Lanes:
    """The log likelihood at `coef`. Writes its gradient to `out`, and the rejected rows' probabilities to `work`."""
    utility, probability, slot_rows = lanes(work.utility), lanes(work.probability), panel.slot_rows
    first_slot, end_slot = panel.block_slots[block], panel.block_slots[block + 1]
    first, end = slot_rows[first_slot], slot_rows[end_slot]
    multiply_sparse(coef, panel.to_columns, work.coef)
    _fill_utilities(panel, first, end, work.coef, work.utility)
    # The product of the tasks' odds is kept as fraction · exp(logarithm), so that one log serves them all.
    fraction, logarithm = double(1.0), double(0.0)
    for slot in range(first_slot, end_slot):
        low, high = slot_rows[slot] - first, slot_rows[slot + 1] - first
        largest = double(0.0)
        for at in range(low, high):
            largest = maximum(largest, utility[at])
        # Once a utility passes 60, the 1 in the odds is lost to rounding, so it need not be scaled with the rest.
        excess = maximum(0.0, largest - 60.0)
        odds = double(1.0)
        for at in range(low, high):
            weight = exp(utility[at] - excess)
            probability[at] = weight
            odds += weight
        share = 1.0 / single(odds)
        for at in range(low, high):
            probability[at] *= share
        odds *= fraction
        # Zero times the odds keeps a NaN, which splitting them would lose.
        logarithm += excess + exponent(odds) * math.log(2.0) + 0.0 * odds
        fraction = mantissa(odds)
    _fill_gradient(panel, first, end, work, out)
    return 0.0 - logarithm - quick_log(fraction)


@kernel
def compute_information(panel: Panel, block: int, work: Workspace, out: Floats) -> None:
    """Write the lower triangle of minus the Hessian, at the coefficients of the last `log_likelihood`.

    It is the covariance of the attributes under the choice probabilities, summed over tasks. Summing
    squared deviations keeps it positive semi-definite however rough the probabilities are.
    """
    n_terms, probability, information = len(out), lanes(work.probability), lanes(out)
    mean, deviation = lanes(blank(n_terms)), lanes(blank(n_terms))
    first, end = panel.slot_rows[panel.block_slots[block]], panel.slot_rows[panel.block_slots[block + 1]]
    rows = blank_singles((end - first, n_terms))
    for at in range(end - first):
        for k in range(panel.n_columns):
            lanes(work.gradient)[k] = 0.0
        copy_row(panel.codes, first + at, lanes(work.gradient))
        copy_row(panel.numbers, first + at, lanes(work.gradient))
        multiply_sparse(work.gradient, panel.to_terms, rows[at])
    x = lanes(rows)
    for i in range(n_terms):
        for j in range(i + 1):
            information[i, j] = 0.0
    for slot in range(panel.block_slots[block], panel.block_slots[block + 1]):
        low, high = panel.slot_rows[slot] - first, panel.slot_rows[slot + 1] - first
        for k in range(n_terms):
            average = single(0.0)
            for row in range(low, high):
                average += x[row, k] * probability[row]
            mean[k] = average
        remaining = double(1.0)
        for row in range(low, high + 1):  # the last pass is the chosen row, whose differences are zero
            weight = double(probability[row]) if row < high else maximum(remaining, 0.0)
            remaining -= weight
            for i in range(n_terms):
                deviation[i] = (double(x[row, i]) if row < high else double(0.0)) - mean[i]
                weighted = weight * deviation[i]
                for j in range(i + 1):
                    information[i, j] += weighted * deviation[j]
