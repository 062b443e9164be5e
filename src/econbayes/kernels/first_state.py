"""The sum over a unit's unseen first state, in a logit with loyalty to the last choice.

A unit's *opening* is its tasks up to its first purchase. The panel holds them as if there were no state, and this
file corrects that by the factor

    Σₖ πₖ Π_t P_t(choice | state k) / P_t(choice | no state),        πₖ ∝ eₖ Dₖ at the unit's average offer.

Here eⱼ is exp(utility) of an alternative that is not the state, fⱼ that of one that is, and Dₖ = fₖ + Σ_{j≠k} eⱼ.
"""

import math
from typing import NamedTuple

from econbayes.arrays import Floats, Integers, Singles
from econbayes.kernels.compiling import kernel
from econbayes.kernels.lanes import Lanes, aligned_zeros, double, exp, exponent, lanes, log, mantissa, maximum, where
from econbayes.kernels.references import by_reference

ABSENT = -1e30  # finite, so that an offer with no rows at all has a factor of 1


@by_reference
class Openings(NamedTuple):
    """A block has the average offer and then the opening's. An offer has the rows of its eⱼ, then those of its fⱼ."""

    rows: Singles  # (row, term, lane); in a task, differences from the chosen row without loyalty
    offset: Singles  # (row, lane): added to the utility
    marks: Singles  # (row, lane): 1 at the eⱼ of each possible state in the average offer, and of a task's purchase
    layout: Integers  # (block, 3): the first row, the number of alternatives and of offers. No blocks: no such sum


def new_scratch(openings: Openings) -> Floats:
    return aligned_zeros((3, 2 * int(openings.layout[:, 1:].prod(axis=1).max(initial=0))))


@kernel
def _weigh(openings: Openings, block: int, start: int, coef: Floats, scratch: Floats) -> None:
    """For one offer, write e and f, scaled by their largest, and then each 1/Dₖ and 1/Σe."""
    x, offset, beta, work = lanes(openings.rows), lanes(openings.offset), lanes(coef), lanes(scratch)
    first, size = openings.layout[block, 0], openings.layout[block, 1]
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
def add_first_state(
    openings: Openings, block: int, coef: Floats, scratch: Floats, out: Singles, exactly: bool
) -> Lanes:
    """Add the force of the correction to `out`. If `exactly`, return the correction's log."""
    x, marks, force, work = lanes(openings.rows), lanes(openings.marks), lanes(out), lanes(scratch)
    first, size = openings.layout[block, 0], openings.layout[block, 1]
    end = 2 * size * openings.layout[block, 2]
    # work[2] holds the states' probabilities given the tasks so far, and after them π.
    fraction, logarithm = double(1.0), double(0.0)
    for start in range(0, end, 2 * size):
        _weigh(openings, block, start, coef, scratch)
        whole = double(0.0)
        for j in range(size):
            at, marked = start + j, marks[first + start + j] >= 0.5
            if start:
                gain = where(marked, work[0, at + size] / work[0, at], 1.0)
                work[2, j] *= work[1, at] / work[1, start + size] * gain
            else:
                work[2, j] = where(marked, work[0, at] / work[1, at], 0.0) + 1e-300
            whole += work[2, j]
        share = 1.0 / whole
        for j in range(size):
            work[2, j] *= share
            if not start:
                work[2, size + j] = work[2, j]
        if start:
            whole *= fraction
            logarithm += exponent(whole) * math.log(2.0) + 0.0 * whole
            fraction = mantissa(whole)

    # Each row's e or f is replaced by the derivative of the correction's log by that row's utility.
    for start in range(0, end, 2 * size):
        pull = work[1, start + size] if start else double(0.0)
        for j in range(size):
            work[1, start + j] *= 0.0 - work[2, j] if start else work[2, j] - work[2, size + j]
            pull += work[1, start + j]
        for j in range(size):
            at = start + j
            work[0, at] *= pull - work[1, at]
            work[0, at + size] *= work[1, at]
            if start:
                work[0, at + size] += marks[first + at] * work[2, j]
            else:
                work[0, at] += work[2, j] - work[2, size + j]
    for k in range(len(coef)):
        entry = double(force[k])
        for at in range(end):
            entry += x[first + at, k] * work[0, at]
        force[k] = entry
    return logarithm + log(fraction) if exactly else logarithm
