"""How a unit chooses among a market's products, and which of them it finds on offer.

Randomized first choice and limited availability both make a share the mean of logit shares over *situations*. In each,
some products are absent, and the others' utilities have noise.
"""

import itertools
import math
import numbers
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from econbayes.arguments import check_option
from econbayes.arrays import Flags, Floats
from econbayes.errors import ModelError
from econbayes.models.population.constrained import even_normals

LOGIT, FIRST_CHOICE, RANDOMIZED = RULES = "logit", "first_choice", "randomized_first_choice"
# The scale of a product's own Gumbel noise, beside the logit's. A clone adds this times log 2 to their joint utility.
OWN_NOISE = 0.08
_SITUATIONS, _MANY_SITUATIONS = 256, 4096  # the latter where one unit stands for all, and so evens out no error
_RAKINGS = 50


@dataclass(frozen=True)
class Rule:
    name: str = LOGIT
    exponent: float = 1.0

    def __post_init__(self) -> None:
        check_option("rule", self.name, RULES)
        if not isinstance(self.exponent, numbers.Real) or not 0 < self.exponent < math.inf:
            raise ModelError(f"exponent must be a positive number, such as 0.8, not {self.exponent!r}.")


class Situations(NamedTuple):
    chances: Floats
    is_offered: Flags  # (situation, alternative)
    noise: Floats  # (situation, feature): its product with a design's features is that of the utilities


def situations(availability: Floats, n_features: int, are_alike: bool) -> Situations:
    """Every set of products if they are few, and otherwise an even sample. A set that offers nothing is no purchase."""
    partial, count = (
        np.flatnonzero((availability > 0) & (availability < 1)),
        _MANY_SITUATIONS if are_alike else _SITUATIONS,
    )
    shares = availability[partial]
    if not n_features and 2 ** len(partial) <= count:
        has = np.array([*itertools.product([True, False], repeat=len(partial))], dtype=bool)
        chances = np.where(has, shares, 1 - shares).prod(axis=1)
    else:
        levels = ndtr(even_normals(n_features + len(partial), count)[:, n_features:])
        has, chances = (
            ((levels < shares) | (levels == levels.min(axis=0))) & (levels < levels.max(axis=0)),
            np.ones(count),
        )
        for _, at in itertools.product(range(_RAKINGS), range(len(partial))):  # until each has its own availability
            chances *= np.where(
                has[:, at], shares[at] / (chances @ has[:, at]), (1 - shares[at]) / (chances @ ~has[:, at])
            )
    is_offered = np.tile(availability > 0, (len(has), 1))
    is_offered[:, partial] = has
    noise, buys = _level_noise(n_features, count) if n_features else np.zeros((len(has), 0)), is_offered.any(axis=1)
    return Situations(chances[buys] / chances[buys].sum(), is_offered[buys], noise[buys])


@cache
def _level_noise(size: int, count: int) -> Floats:
    """With a product's own, it has the variance of a logit's error."""
    points = even_normals(size, count)
    if 4 * size <= count:  # their covariance can then be made exact
        left, _, right = np.linalg.svd(points, full_matrices=False)
        points = left @ right * np.sqrt(count)
    return np.asarray(points * np.pi * np.sqrt((1 - OWN_NOISE**2) / 6))


def mixed_logit(utility: Floats, factors: Floats, chances: Floats) -> Floats:
    """The mean over situations of probabilities ∝ exp(utility) · factor, for `factors` (situation, alternative)."""
    odds = np.exp(np.maximum(utility - utility.max(axis=0), -500)).reshape(len(utility), -1)
    factors = factors / factors.max(axis=1, keepdims=True)
    return np.asarray(odds * (factors.T * chances @ (1 / (factors @ odds)))).reshape(utility.shape)
