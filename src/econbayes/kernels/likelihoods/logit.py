"""The logit likelihood of a block of units, one unit per lane.

With d the attributes of an alternative minus those of its task's reference, and c the chosen one's d, a task's
likelihood is exp(c′β) / (1 + Σ exp(d′β)). The log likelihood, which decides on proposals, is in double precision and
cannot overflow. Its gradient only steers them, so inside a trajectory a rough one serves: leapfrog steps are
reversible under any gradient that depends on the position alone, so long as both ends use the same one.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Array, Floats, Integers, Singles
from econbayes.kernels.jit.compiling import inline_kernel, integer, kernel, unsigned
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import (
    WIDTH,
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
    minimum,
    room_for,
    single,
    total,
    zero_like,
)
from econbayes.kernels.likelihoods.packed_rows import (
    ABSENT_CODE,
    ROW_GROUP,
    Group,
    Lookups,
    PackedRows,
    SparseMatrix,
    add_lookups,
    add_products,
    copy_lookups,
    copy_row,
    lead_products,
    multiply_sparse,
    subtract_leads,
    subtract_lookups,
    subtract_rows,
)
from econbayes.kernels.math.special import quick_log

_HUGE = 60.0  # beside such a utility the 1 in the odds is lost to rounding, so it need not be scaled with the rest
_MOST_ROUGH_ODDS = 2e17  # just below where the exponential in single precision is cut off
_ABSENT = -1e30


@by_reference
class Panel(NamedTuple):
    """Choices in blocks of `WIDTH` units. A slot holds one task in each lane.

    A block's first slots hold each unit's tasks in its own lane. Where some units have many more than the others, the
    rest of theirs are dealt over all lanes, in *spilled* slots. The rows of each kind are padded to whole groups.

    The columns are the codes and the numbers, and their coefficients are the terms' times `to_columns`.
    """

    codes: PackedRows
    numbers: PackedRows
    lookups: Lookups  # codes that are left out of `codes`
    to_columns: SparseMatrix
    to_terms: SparseMatrix  # its transpose
    leads: Integers  # (row): a code that is 2 in all its lanes, and is left out of `codes`; or no entry for any row
    chosen: Floats  # (block, term, lane): the sum of c over a unit's tasks
    rough_chosen: Singles
    slot_rows: Integers  # slot s has the rows from slot_rows[s] up to slot_rows[s + 1]
    block_slots: Integers  # (block, 3): its first slot, its first spilled one, and their end
    owners: Integers  # (block, lane): the lane of the unit whose tasks are spilled there
    most_rows: int  # in any one block
    n_columns: int
    ahead: int  # how many entries ahead memory is asked for; none where the rows fit in the cache


@by_reference
class Workspace(NamedTuple):
    coef: Floats  # (column, lane), and then the same for the spilled slots
    rough_coef: Singles
    gradient: Singles
    probability: Singles  # (row of the block, lane)
    utility: Floats  # (row of the block, lane)
    values: Floats  # (2, lane): the log likelihood of the units' own slots, and of the spilled ones


def new_workspace(panel: Panel) -> Workspace:
    columns, rows = (2 * panel.n_columns,), (panel.most_rows,)
    coef, gradient, probability = (aligned_zeros(shape, np.float32) for shape in (columns, columns, rows))
    return Workspace(aligned_zeros(columns), coef, gradient, probability, aligned_zeros(rows), aligned_zeros((2,)))


@inline_kernel
def _group_at(values: LaneArray, at: int) -> Group:
    return values[at], values[at + 1], values[at + 2], values[at + 3]


@inline_kernel
def _rows_of(panel: Panel, block: int) -> tuple[int, int, int]:
    """As `block_slots`."""
    slots, rows, at = panel.block_slots, panel.slot_rows, unsigned(block)
    return rows[unsigned(slots[at, 0])], rows[unsigned(slots[at, 1])], rows[unsigned(slots[at, 2])]


@inline_kernel
def _gather(panel: Panel, block: int, values: Array, count: int) -> None:
    """Add the `count` entries of the spilled slots to their owners' entries, which stand before them."""
    for lane in range(WIDTH):
        owner = unsigned(panel.owners[block, lane])
        for k in range(count):
            values[unsigned(k), owner] += values[unsigned(count + k), lane]


@inline_kernel
def _products(panel: Panel, row: int, coef: LaneArray, base: int) -> Group:
    zero = zero_like(coef[0])
    start = lead_products(panel.leads, row, coef, base) if len(panel.leads) else (zero, zero, zero, zero)
    return add_products(panel.numbers, row >> 2, coef, base, add_products(panel.codes, row >> 2, coef, base, start))


@kernel
def _fill_utilities(panel: Panel, block: int, terms: Floats, coef: Array, out: Array) -> None:
    """In the precision of `coef`, which is scratch."""
    (first, spill, end), count, beta, utility = _rows_of(panel, block), panel.n_columns, lanes(coef), lanes(out)
    multiply_sparse(terms, panel.to_columns, coef)
    beta[ABSENT_CODE] = _ABSENT
    for lane in range(WIDTH if spill < end else 0):
        owner = unsigned(panel.owners[block, lane])
        for k in range(count):
            coef[unsigned(count + k), lane] = coef[unsigned(k), owner]
    row = first
    while row < end:
        at, base = row - first, count * (row >= spill)
        a, b, c, d = _products(panel, row, beta, base)
        utility[at], utility[at + 1] = a, b
        if room_for(a) < 2 * ROW_GROUP:  # as in `lane_products`
            _, _, c, d = _products(panel, row, beta, base)
        utility[at + 2], utility[at + 3] = c, d
        row += ROW_GROUP
    if len(panel.lookups.places):
        add_lookups(panel.lookups, first, end, coef, out)


@kernel
def _fill_gradient(panel: Panel, block: int, work: Workspace, out: Singles) -> None:
    """The chosen rows less all rows, each times its probability."""
    codes, numbers, gradient, probability = panel.codes, panel.numbers, lanes(work.gradient), lanes(work.probability)
    (first, spill, end), count, ahead, leads = _rows_of(panel, block), panel.n_columns, panel.ahead, panel.leads
    for k in range(2 * count if spill < end else count):
        gradient[k] = 0.0
    row = first
    while row < end:
        weights, base = _group_at(probability, row - first), count * (row >= spill)
        if len(leads):
            subtract_leads(leads, row, weights, gradient, base)
        subtract_rows(codes, row >> 2, weights, gradient, base, ahead)
        subtract_rows(numbers, row >> 2, weights, gradient, base, ahead)
        row += ROW_GROUP
    if len(panel.lookups.places):
        subtract_lookups(panel.lookups, first, end, work.probability, work.gradient)
    if spill < end:
        _gather(panel, block, work.gradient, count)
    multiply_sparse(work.gradient, panel.to_terms, out)
    for k in range(len(out)):
        lanes(out)[k] += lanes(panel.rough_chosen)[block, k]


@inline_kernel
def _exponentiate(values: LaneArray, at: int, end: int) -> None:
    while at < end:
        values[at], at = exp(values[at]), at + 1


@kernel
def rough_gradient(panel: Panel, block: int, coef: Floats, work: Workspace, out: Singles) -> None:
    """Write the gradient at `coef` to `out`, in single precision unless that overflows."""
    probability, slot_rows, (first, _, end) = lanes(work.probability), panel.slot_rows, _rows_of(panel, block)
    _fill_utilities(panel, block, coef, work.rough_coef, work.probability)
    _exponentiate(probability, integer(0), end - first)
    low, largest = 0, single(0.0)
    for slot in range(panel.block_slots[block, 0], panel.block_slots[block, 2]):
        odds, at, high = single(1.0), low, slot_rows[unsigned(slot + 1)] - first
        while at < high:
            odds, at = odds + probability[at], at + 1
        share, largest = 1.0 / odds, maximum(odds, largest)
        while low < high:
            probability[low], low = probability[low] * share, low + 1
    if total(largest) < _MOST_ROUGH_ODDS:
        _fill_gradient(panel, block, work, out)
    else:
        log_likelihood(panel, block, coef, work, out)


@kernel
def log_likelihood(panel: Panel, block: int, coef: Floats, work: Workspace, out: Singles) -> Lanes:
    """The log likelihood at `coef`. Writes its gradient to `out`, and the rows' probabilities to `work`."""
    slots, (first, spill, end) = panel.block_slots, _rows_of(panel, block)
    _fill_utilities(panel, block, coef, work.coef, work.utility)
    for part in range(2 if spill < end else 1):
        lanes(work.values)[part] = _sum_slots(panel, slots[block, part], slots[block, part + 1], first, work)
    if spill < end:
        _gather(panel, block, work.values, integer(1))
    _fill_gradient(panel, block, work, out)
    value = lanes(work.values)[0]
    for k in range(len(coef)):
        value += lanes(panel.chosen)[block, k] * lanes(coef)[k]
    return minimum(0.0, value)  # which rounding could break, under a coefficient so huge that a chain would stick there


@kernel
def _remove_excess(panel: Panel, first_slot: int, end_slot: int, first: int, work: Workspace) -> Lanes:
    """Lower each task's utilities until none is huge, and return the sum of those amounts."""
    utility, removed = lanes(work.utility), double(0.0)
    for slot in range(first_slot, end_slot):
        low, high, excess = panel.slot_rows[slot] - first, panel.slot_rows[slot + 1] - first, double(0.0)
        for at in range(low, high):
            excess = maximum(excess, utility[at] - _HUGE)
        for at in range(low, high):
            utility[at] -= excess
        removed += excess
    return removed


@kernel
def _sum_slots(panel: Panel, first_slot: int, end_slot: int, first: int, work: Workspace) -> Lanes:
    """Minus the logs of their odds, from the utilities, which start at the row `first`."""
    utility, probability, slot_rows = lanes(work.utility), lanes(work.probability), panel.slot_rows
    start, end, largest = slot_rows[first_slot] - first, slot_rows[end_slot] - first, double(0.0)
    for at in range(start, end):
        largest = maximum(largest, utility[at])
    is_huge = total(maximum(0.0, largest - _HUGE)) != 0
    logarithm = _remove_excess(panel, first_slot, end_slot, first, work) if is_huge else double(0.0)
    _exponentiate(utility, start, end)
    # The product of the tasks' odds is kept as fraction · 2^power, so that one log serves them all.
    fraction, power, low = double(1.0), double(0.0), start
    for slot in range(first_slot, end_slot):
        odds, at, high = double(1.0), low, slot_rows[unsigned(slot + 1)] - first
        while at < high:
            odds, at = odds + utility[at], at + 1
        share = 1.0 / single(odds)
        while low < high:
            probability[low], low = single(utility[low]) * share, low + 1
        odds *= fraction
        power += exponent(odds) + 0.0 * odds  # which keeps a NaN that splitting the odds would lose
        fraction = mantissa(odds)
    return 0.0 - logarithm - power * math.log(2.0) - quick_log(fraction)


@kernel
def compute_information(panel: Panel, block: int, work: Workspace, out: Floats) -> None:
    """Write the lower triangle of minus the Hessian, at the coefficients of the last `log_likelihood`.

    It is the covariance of the attributes under the choice probabilities, summed over tasks. Summing
    squared deviations keeps it positive semi-definite however rough the probabilities are.
    """
    n_terms, probability, (first, spill, end) = len(out), lanes(work.probability), _rows_of(panel, block)
    mean, deviation = lanes(blank(n_terms)), lanes(blank(n_terms))
    rows, sums = blank_singles((end - first, n_terms)), blank(2 * n_terms**2 if spill < end else n_terms**2)
    for at in range(end - first):
        for k in range(panel.n_columns):
            lanes(work.gradient)[k] = 0.0
        copy_row(panel.codes, first + at, lanes(work.gradient))
        copy_row(panel.numbers, first + at, lanes(work.gradient))
        copy_lookups(panel.lookups, first + at, panel.n_columns, work.gradient)
        if len(panel.leads):
            lanes(work.gradient)[panel.leads[first + at]] = 2.0
        multiply_sparse(work.gradient, panel.to_terms, rows[at])
    x, information = lanes(rows), lanes(sums)
    for slot in range(panel.block_slots[block, 0], panel.block_slots[block, 2]):
        low, high = panel.slot_rows[slot] - first, panel.slot_rows[slot + 1] - first
        for k in range(n_terms):
            average = single(0.0)
            for row in range(low, high):
                average += x[row, k] * probability[row]
            mean[k] = average
        remaining, base = double(1.0), n_terms**2 * (slot >= panel.block_slots[block, 1])
        # The last is the reference, whose differences are zero.
        for row in range(low, high + 1 if low < high else low):
            weight = double(probability[row]) if row < high else maximum(remaining, 0.0)
            remaining -= weight
            for i in range(n_terms):
                deviation[i] = (double(x[row, i]) if row < high else double(0.0)) - mean[i]
                weighted = weight * deviation[i]
                for j in range(i + 1):
                    information[base + i * n_terms + j] += weighted * deviation[j]
    if spill < end:
        _gather(panel, block, sums, n_terms**2)
    for i in range(n_terms):
        for j in range(i + 1):
            lanes(out)[i, j] = information[i * n_terms + j]
