"""The logit likelihood of a block of units, one unit per lane.

With d the attributes of a rejected alternative minus those of the chosen one, a task's likelihood is
1 / (1 + Σ exp(d′β)). The log likelihood, which decides on proposals, is in double precision and cannot
overflow. Its gradient only steers them, so inside a trajectory a rough one serves: leapfrog steps are
reversible under any gradient that depends on the position alone, so long as both ends use the same one.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers, Singles
from econbayes.kernels.jit.compiling import inline_kernel, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import (
    LaneArray,
    Lanes,
    aligned_zeros,
    blank,
    double,
    exp,
    exponent,
    lanes,
    mantissa,
    maximum,
    prefetch,
    single,
)
from econbayes.kernels.math.special import quick_log

ROW_GROUP = 4  # rows that share one load of a coefficient; a block's rows are padded to a multiple
_ROWS_AHEAD = 64


@by_reference
class Panel(NamedTuple):
    """Choices in blocks of `WIDTH` units. A slot holds one task of each unit in the block."""

    differences: Singles  # (row, term, lane)
    offset: Singles  # (row, lane): added to the utility; −∞ where the lane has no such row
    slot_rows: Integers  # slot s has the rows from slot_rows[s] up to slot_rows[s + 1]
    block_slots: Integers  # likewise, the slots of each block
    most_rows: int  # in any one block
    exceeds_cache: bool


@by_reference
class Workspace(NamedTuple):
    coef: Singles  # (term, lane)
    probability: Singles  # (row of the block, lane)
    utility: Floats  # (row of the block, lane)


def new_workspace(panel: Panel) -> Workspace:
    terms, rows = (panel.differences.shape[1],), (panel.most_rows,)
    return Workspace(aligned_zeros(terms, np.float32), aligned_zeros(rows, np.float32), aligned_zeros(rows))


@inline_kernel
def _subtract_rows(x: LaneArray, row: int, probability: LaneArray, at: int, gradient: LaneArray, n_terms: int) -> None:
    """Subtract a group of rows, each times its probability, from the gradient."""
    p0, p1, p2, p3 = probability[at], probability[at + 1], probability[at + 2], probability[at + 3]
    for k in range(n_terms):
        gradient[k] = gradient[k] - x[row, k] * p0 - x[row + 1, k] * p1 - x[row + 2, k] * p2 - x[row + 3, k] * p3


@inline_kernel
def _fetch_ahead(panel: Panel, row: int) -> None:
    """Have memory send a later row, while the processor is busy with this one."""
    if panel.exceeds_cache:
        x, ahead = lanes(panel.differences), row + _ROWS_AHEAD
        prefetch(lanes(panel.offset), ahead)
        for k in range(panel.differences.shape[1]):
            prefetch(x, (ahead, k))


@kernel
def rough_gradient(panel: Panel, block: int, coef: Floats, work: Workspace, out: Singles) -> None:
    """Write the gradient at `coef` to `out`, in single precision throughout."""
    x, offset, probability = lanes(panel.differences), lanes(panel.offset), lanes(work.probability)
    exact, rounded, gradient, slot_rows = lanes(coef), lanes(work.coef), lanes(out), panel.slot_rows
    first = row = summed = slot_rows[panel.block_slots[block]]
    for k in range(len(coef)):
        rounded[k], gradient[k] = exact[k], 0.0
    # The gradient lags a task behind the utilities, so that it waits for no division, and finds its rows in the cache.
    for slot in range(panel.block_slots[block], panel.block_slots[block + 1]):
        low, high = slot_rows[slot], slot_rows[slot + 1]
        while row < high:
            u0, u1, u2, u3 = offset[row], offset[row + 1], offset[row + 2], offset[row + 3]
            for k in range(len(coef)):
                value = rounded[k]
                u0 += x[row, k] * value
                u1 += x[row + 1, k] * value
                u2 += x[row + 2, k] * value
                u3 += x[row + 3, k] * value
            at = row - first
            probability[at], probability[at + 1] = exp(u0), exp(u1)
            probability[at + 2], probability[at + 3] = exp(u2), exp(u3)
            row += ROW_GROUP
        while summed + ROW_GROUP <= low:
            _subtract_rows(x, summed, probability, summed - first, gradient, len(coef))
            summed += ROW_GROUP
        odds = single(1.0)
        for at in range(low - first, high - first):
            odds += probability[at]
            _fetch_ahead(panel, first + at)
        share = 1.0 / odds
        for at in range(low - first, high - first):
            probability[at] *= share
    for rest in range(summed, row, ROW_GROUP):
        _subtract_rows(x, rest, probability, rest - first, gradient, len(coef))


@kernel
def log_likelihood(panel: Panel, block: int, coef: Floats, work: Workspace, out: Singles) -> Lanes:
    """The log likelihood at `coef`. Writes its gradient to `out`, and the rejected rows' probabilities to `work`."""
    x, offset, beta, gradient = lanes(panel.differences), lanes(panel.offset), lanes(coef), lanes(out)
    utility, probability, slot_rows = lanes(work.utility), lanes(work.probability), panel.slot_rows
    first_slot, end_slot = panel.block_slots[block], panel.block_slots[block + 1]
    first, end = slot_rows[first_slot], slot_rows[end_slot]
    for row in range(first, end, 2):
        u0, u1 = double(offset[row]), double(offset[row + 1])
        for k in range(len(coef)):
            u0 += x[row, k] * beta[k]
            u1 += x[row + 1, k] * beta[k]
        utility[row - first], utility[row - first + 1] = u0, u1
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
            _fetch_ahead(panel, first + at)
        share = 1.0 / single(odds)
        for at in range(low, high):
            probability[at] *= share
        odds *= fraction
        # Zero times the odds keeps a NaN, which splitting them would lose.
        logarithm += excess + exponent(odds) * math.log(2.0) + 0.0 * odds
        fraction = mantissa(odds)
    for k in range(len(coef)):
        gradient[k] = 0.0
    for row in range(first, end, ROW_GROUP):
        _subtract_rows(x, row, probability, row - first, gradient, len(coef))
    return 0.0 - logarithm - quick_log(fraction)


@kernel
def compute_information(panel: Panel, block: int, work: Workspace, out: Floats) -> None:
    """Write the lower triangle of minus the Hessian, at the coefficients of the last `log_likelihood`.

    It is the covariance of the attributes under the choice probabilities, summed over tasks. Summing
    squared deviations keeps it positive semi-definite however rough the probabilities are.
    """
    x, probability, information = lanes(panel.differences), lanes(work.probability), lanes(out)
    n_terms = len(out)
    mean, deviation = lanes(blank(n_terms)), lanes(blank(n_terms))
    first = panel.slot_rows[panel.block_slots[block]]
    for i in range(n_terms):
        for j in range(i + 1):
            information[i, j] = 0.0
    for slot in range(panel.block_slots[block], panel.block_slots[block + 1]):
        low, high = panel.slot_rows[slot], panel.slot_rows[slot + 1]
        for k in range(n_terms):
            average = single(0.0)
            for row in range(low, high):
                average += x[row, k] * probability[row - first]
            mean[k] = average
        remaining = double(1.0)
        for row in range(low, high + 1):  # the last pass is the chosen row, whose differences are zero
            weight = double(probability[row - first]) if row < high else maximum(remaining, 0.0)
            remaining -= weight
            for i in range(n_terms):
                deviation[i] = (double(x[row, i]) if row < high else double(0.0)) - mean[i]
                weighted = weight * deviation[i]
                for j in range(i + 1):
                    information[i, j] += weighted * deviation[j]
