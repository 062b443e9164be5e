"""The sampling of units, as a Bayesian bootstrap: each posterior draw weighs the units of a segment afresh.

The weights are Dirichlet(α) times the survey's. With α = 1, the mean of n units has the variance S / (n (n + 1)), for
their sum of squares S. That is too small in a small segment, and ignores that S is itself uncertain. So each draw has
its own α, with nα + 1 ~ χ²(n − 1), which gives Student's S / (n χ²) and tends to 1 as n grows. Under survey weights,
n is Kish's effective size.
"""

from functools import cached_property

import numpy as np

from econbayes.arrays import Floats, Integers

_VALUES_IN_A_BLOCK = 2**22
_LEAST_CONCENTRATION = 0.05  # under which every weight of a segment might round to zero


class Bootstrap:
    """Factors on `weights` (segment, unit), in which a unit has one segment. Their products add up to 1 in each draw.

    They are made block by block, so that they depend on the seed alone and a large panel need not hold them all.
    """

    def __init__(self, weights: Floats, n_draws: int, seed: int) -> None:
        self._weights, self._segment, self._seed = weights, weights.argmax(axis=0), seed
        self._size, self._last = max(_VALUES_IN_A_BLOCK // n_draws, 1), (-1, np.zeros(0))
        sizes = np.maximum(1 / (weights**2).sum(axis=1), 2)
        squares = np.array([self._rng(0, at).chisquare(size - 1, n_draws) for at, size in enumerate(sizes)])
        self._concentration = np.maximum((squares - 1) / sizes[:, None], _LEAST_CONCENTRATION)

    def factors(self, units: Integers) -> Floats:
        """(unit, draw)."""
        blocks, places = np.divmod(units, self._size)
        result = 1 / self._totals[self._segment[units]]
        for block in np.unique(blocks):
            result[blocks == block] *= self._gammas(int(block))[places[blocks == block]]
        return np.asarray(result)

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *key])

    def _gammas(self, block: int) -> Floats:
        """Each unit's average to 1 over the draws, so that the bootstrap adds little noise to a posterior mean."""
        if self._last[0] != block:
            segments = self._segment[block * self._size :][: self._size]
            gammas = self._rng(1, block).standard_gamma(self._concentration[segments])
            self._last = block, gammas / gammas.mean(axis=1, keepdims=True)
        return self._last[1]

    @cached_property
    def _totals(self) -> Floats:
        starts = enumerate(range(0, len(self._segment), self._size))
        return np.asarray(sum(self._weights[:, at : at + self._size] @ self._gammas(block) for block, at in starts))
