"""What each of many lines of products, or bundles of items, is worth in one draw. The units lie in lanes."""

from typing import NamedTuple

from econbayes.arrays import Array, Floats, Singles
from econbayes.kernels.jit.compiling import entry_point
from econbayes.kernels.jit.simd import blank_singles, exp, lanes, maximum, minimum, single, total


class Contest(NamedTuple):
    """A product's utility, beside that of all its rivals together, is its slot's offset plus some rows of `parts`."""

    parts: Singles  # (row, block, lane)
    offsets: Singles  # (slot, block, lane)
    others: Singles  # (block, lane): what a unit that takes a rival is worth
    weights: Singles  # (block, lane)


@entry_point
def score_lines(contest: Contest, rows: Array, margins: Singles, out: Floats) -> None:
    """`rows` is (line, slot, part), and `margins` (line, slot) is what a sale is worth."""
    parts, offsets, others = lanes(contest.parts), lanes(contest.offsets), lanes(contest.others)
    weights, utility, (n_lines, n_slots, n_parts) = (
        lanes(contest.weights),
        lanes(blank_singles(rows.shape[1])),
        rows.shape,
    )
    for line in range(n_lines):
        worth = single(0.0)
        for block in range(len(contest.weights)):
            largest = single(0.0)
            for slot in range(n_slots):
                value = offsets[slot, block]
                for part in range(n_parts):
                    value += parts[rows[line, slot, part], block]
                utility[slot], largest = value, maximum(largest, value)
            mass = exp(0.0 - largest)
            gain = mass * others[block]
            for slot in range(n_slots):
                odds = exp(utility[slot] - largest)
                mass, gain = mass + odds, gain + odds * margins[line, slot]
            worth += weights[block] * gain / mass
        out[line] = total(worth)


@entry_point
def score_bundles(reach: Singles, weights: Singles, bundles: Array, out: Floats) -> None:
    """A unit's `reach` (item, block, lane) adds up over a bundle's items and the last row, but never beyond 1."""
    by_item, by_unit = lanes(reach), lanes(weights)
    for bundle in range(len(bundles)):
        worth = single(0.0)
        for block in range(len(weights)):
            reached = by_item[len(reach) - 1, block]
            for slot in range(bundles.shape[1]):
                reached += by_item[bundles[bundle, slot], block]
            worth += by_unit[block] * minimum(reached, 1.0)
        out[bundle] = total(worth)
