"""Initial conditions: the sum over a unit's unseen first state, in a logit with loyalty to the last choice.

An *initial spell* is a unit's tasks up to its first purchase, or from a gap in its trips up to the next purchase.
The panel holds them as if there were no state, and this file corrects each initial spell by the factor

    Σₖ πₖ Π_t P_t(choice | state k) / P_t(choice | no state),        πₖ ∝ eₖ Dₖ at the unit's average offer.

Here eⱼ is exp(utility) of an alternative that is not the state, fⱼ that of one that is, and Dₖ = fₖ + Σ_{j≠k} eⱼ.
"""

import math
from typing import NamedTuple

from econbayes.arrays import Floats, Integers, Singles
from econbayes.kernels.jit.compiling import integer, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import Lanes, aligned_zeros, double, exp, exponent, lanes, log, mantissa, maximum, where

ABSENT = -1e30  # finite, so that an offer with no rows at all has a factor of 1


@by_reference
class InitialConditions(NamedTuple):
    """A block has the average offer and then its spells' tasks. An offer has the rows of its eⱼ, then its fⱼ."""

    rows: Singles  # (row, term, lane); in a task, differences from the chosen row without loyalty
    offset: Singles  # (row, lane): added to the utility
    marks: Singles  # (row, lane): 1 at the eⱼ of each possible state in the average offer, and of a task's purchase
    layout: Integers  # (block, 3): the first row, the number of alternatives and of offers. No blocks: no such sum
    lengths: Integers  # (block, initial spell): the number of tasks, and then zeros


def new_scratch(initial: InitialConditions) -> Floats:
    return aligned_zeros((4, 2 * int(initial.layout[:, 1:].prod(axis=1).max(initial=0))))


@kernel
def _weigh(initial: InitialConditions, block: int, start: int, coef: Floats, scratch: Floats) -> None:
    """For one offer, write e and f, scaled by their largest, and then each 1/Dₖ and 1/Σe."""
    x, offset, beta, work = lanes(initial.rows), lanes(initial.offset), lanes(coef), lanes(scratch)
    first, size = initial.layout[block, 0], initial.layout[block, 1]
    largest = double(-math.inf)
    for at in range(start, start + 2 * size):
        utility = double(offset[first + at])
        for k in range(len(coef)):
            utility += x[first + at, k] * beta[k]
        work[0, at], largest = utility, maximum(largest, utility)
    for at in range(start, start + 2 * size):
        work[0, at] = exp(work[0, at] - largest)
    # The others are summed from both ends, since subtracting a favourite from the whole would lose them.
    before, after = double(0.0), double(0.0)
    for at in range(start, start + size):
        work[1, at] = before
        before += work[0, at]
    work[1, start + size] = 1.0 / before
    for at in range(start + size - 1, start - 1, -1):
        work[1, at] = 1.0 / (work[1, at] + after + work[0, at + size])
        after += work[0, at]


@kernel
def _add_spell(
    initial: InitialConditions, block: int, begin: int, end: int, coef: Floats, scratch: Floats, fraction: Lanes
) -> tuple[Lanes, Lanes]:
    """Multiply `fraction` by one initial spell's factor. Returns the product's mantissa, and the log of the rest.

    Each row's e or f is replaced by the derivative of the factor's log by that row's utility.
    """
    marks, work = lanes(initial.marks), lanes(scratch)
    first, size, logarithm = initial.layout[block, 0], initial.layout[block, 1], double(0.0)
    for j in range(size):
        work[2, j] = work[2, size + j]
    for start in range(begin, end, 2 * size):
        _weigh(initial, block, start, coef, scratch)
        whole = double(0.0)
        for j in range(size):
            at = start + j
            gain = where(marks[first + at] >= 0.5, work[0, at + size] / work[0, at], 1.0)
            work[2, j] *= work[1, at] / work[1, start + size] * gain
            whole += work[2, j]
        share = 1.0 / whole
        for j in range(size):
            work[2, j] *= share
        whole *= fraction
        logarithm += exponent(whole) * math.log(2.0) + 0.0 * whole
        fraction = mantissa(whole)
    for start in range(begin, end, 2 * size):
        pull = work[1, start + size]
        for j in range(size):
            work[1, start + j] *= 0.0 - work[2, j]
            pull += work[1, start + j]
        for j in range(size):
            at = start + j
            work[0, at] *= pull - work[1, at]
            work[0, at + size] = work[0, at + size] * work[1, at] + marks[first + at] * work[2, j]
    for j in range(size):
        work[3, j] += work[2, j] - work[2, size + j]
    return fraction, logarithm


@kernel
def add_initial_conditions(
    initial: InitialConditions, block: int, coef: Floats, scratch: Floats, out: Singles, exactly: bool
) -> Lanes:
    """Add the gradient of the correction to `out`. If `exactly`, return the correction's log."""
    x, marks, gradient, work = lanes(initial.rows), lanes(initial.marks), lanes(out), lanes(scratch)
    first, size = initial.layout[block, 0], initial.layout[block, 1]
    # work[2] holds the states' probabilities given an initial spell's tasks so far, and after them π.
    # work[3] sums, over the initial spells, by how much the first exceed π in the end.
    _weigh(initial, block, integer(0), coef, scratch)
    whole = double(0.0)
    for j in range(size):
        work[2, j] = where(marks[first + j] >= 0.5, work[0, j] / work[1, j], 0.0) + 1e-300
        whole += work[2, j]
    share = 1.0 / whole
    for j in range(size):
        work[2, size + j], work[3, j] = work[2, j] * share, 0.0

    fraction, logarithm, end = double(1.0), double(0.0), 2 * size
    for spell in range(initial.lengths.shape[1]):
        begin, end = end, end + 2 * size * initial.lengths[block, spell]
        if begin == end:
            break
        fraction, spell_logarithm = _add_spell(initial, block, begin, end, coef, scratch, fraction)
        logarithm += spell_logarithm

    # The average offer's rows get their derivatives too, which act through π.
    pull = double(0.0)
    for j in range(size):
        work[1, j] *= work[3, j]
        pull += work[1, j]
    for j in range(size):
        work[0, j] = work[0, j] * (pull - work[1, j]) + work[3, j]
        work[0, j + size] *= work[1, j]
    for k in range(len(coef)):
        entry = double(gradient[k])
        for at in range(end):
            entry += x[first + at, k] * work[0, at]
        gradient[k] = entry
    return logarithm + log(fraction) if exactly else logarithm
