"""A few thousand weighted draws of units, whose shares in any market are nearly those of all units and draws.

A spreadsheet cannot hold every draw. So each segment gets an even sample of them, whose weights are then adjusted as
little as possible to give the right shares in the base case and in many random markets.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from econbayes.analysis.choice.respondents import Respondents
from econbayes.arrays import Floats, Integers

_POOL = 60_000  # draws of units, which stand for all
_RIDGE = 1e-4


class Points(NamedTuple):
    source: Integers  # the unit of the fit
    draw: Integers
    coef: Floats  # (point, term)


def even_draws(respondents: Respondents, segment: int, rng: np.random.Generator) -> Points:
    """Each unit by its weight, at draws that are spread evenly."""
    count = _POOL if len(respondents.source) > 1 else respondents.n_draws
    units = np.searchsorted(np.cumsum(respondents.weights[segment]), (np.arange(count) + 0.5) / count)
    draws, coef = rng.permutation(respondents.n_draws)[np.arange(count) % respondents.n_draws], []
    for run in np.array_split(np.arange(count), -(-len(np.unique(units)) // 64)):
        distinct, places = np.unique(units[run], return_inverse=True)
        coef.append(respondents.coef(distinct)[draws[run], places])
    return Points(respondents.source[units], draws, np.vstack(coef))


def thinned(
    utilities: Callable[[int], Floats], n_markets: int, count: int, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """So many points, in a random order, and their weights. `utilities` gives a market's (alternative, point)."""
    size = utilities(0).shape[1]
    if size <= count:
        return rng.permutation(size), np.full(size, 1 / size)
    kept = rng.permutation(np.arange(count) * size // count)
    shares, gaps = [np.ones((1, count))], [np.zeros(1)]
    for market in range(n_markets):
        chances = softmax(utilities(market), axis=0) * (1 if market else 30)  # the first is the base case
        shares.append(chances[:, kept].astype(float))
        gaps.append(chances.mean(axis=1, dtype=float) - shares[-1].mean(axis=1))
    matrix = np.vstack([30 * shares[0], *shares[1:]])
    adjustment = matrix.T @ np.linalg.solve(
        matrix @ matrix.T + _RIDGE * count * np.eye(len(matrix)), np.concatenate(gaps)
    )
    return kept, (weights := 1 / count + adjustment) / weights.sum()
