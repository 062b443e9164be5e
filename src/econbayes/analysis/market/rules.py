"""How a unit chooses among a market's products, and which of them it finds on offer.

Randomized first choice, limited availability and the shocks of a control function all make a share the mean of
logit shares over *situations*. In each, some products are absent, and the others' utilities have noise.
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
_LEVEL_NOISE = math.pi * math.sqrt((1 - OWN_NOISE**2) / 6)  # together they have the variance of a logit's error
_SITUATIONS, _MANY_SITUATIONS = 256, 4096  # the latter where one unit stands for all, and so evens out no error
_RAKINGS = 50
_COLUMNS = 16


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
    shocks: Floats  # (situation, alternative): what an endogenous attribute's shock adds to the utilities


class Points(NamedTuple):
    """Rows of one even sample, which is far more exact than three samples side by side."""

    noise: Floats  # (row, feature)
    shocks: Floats  # (row, alternative), standard normal
    levels: Floats  # (row, alternative), uniform: one is on offer where this is below its availability


def _situation_count(are_alike: bool) -> int:
    return _MANY_SITUATIONS if are_alike else _SITUATIONS


def even_points(n_features: int, n_shocks: int, n_partial: int, are_alike: bool) -> Points:
    """With spare columns, so that one more product leaves the others' columns as they are."""
    count = _situation_count(are_alike)
    n_shocks, n_partial = (_COLUMNS * math.ceil(size / _COLUMNS) for size in (n_shocks, n_partial))
    return Points(
        _LEVEL_NOISE * _normals(0, n_features, count),
        _normals(n_features, n_shocks, count),
        ndtr(_normals(n_features + n_shocks, n_partial, count, whitened=False)),
    )


def situations(availability: Floats, n_features: int, are_alike: bool, shock_sds: Floats) -> Situations:
    """Every set of products if they are few, and otherwise an even sample. A set that offers nothing is no purchase."""
    partial = np.flatnonzero((availability > 0) & (availability < 1))
    shares, count = availability[partial], _situation_count(are_alike)
    is_listed = not (n_features or shock_sds.any()) and 2 ** len(partial) <= count
    n_shocks = len(availability) * bool(shock_sds.any())
    noise, shocks, levels = even_points(n_features, n_shocks, 0 if is_listed else len(partial), are_alike)
    if is_listed:
        has = np.array([*itertools.product([True, False], repeat=len(partial))], dtype=bool)
        chances = np.where(has, shares, 1 - shares).prod(axis=1)
    else:
        levels, chances = levels[:, : len(partial)], np.ones(count)
        has = ((levels < shares) | (levels == levels.min(axis=0))) & (levels < levels.max(axis=0))
        for _, at in itertools.product(range(_RAKINGS), range(len(partial))):  # until each has its own availability
            chances *= np.where(
                has[:, at], shares[at] / (chances @ has[:, at]), (1 - shares[at]) / (chances @ ~has[:, at])
            )
    is_offered = np.tile(availability > 0, (len(has), 1))
    is_offered[:, partial] = has
    shocks = shocks[:, : len(availability)] * shock_sds if shock_sds.any() else np.zeros(is_offered.shape)
    buys = np.flatnonzero(is_offered.any(axis=1))
    return Situations(chances[buys] / chances[buys].sum(), is_offered[buys], noise[buys], shocks[buys])


@cache
def _normals(first: int, size: int, count: int, whitened: bool = True) -> Floats:
    if not size:
        return np.zeros((count, 0))
    points = even_normals(first + size, count)[:, first:]
    if whitened and 4 * size <= count:  # their covariance can then be made exact
        left, _, right = np.linalg.svd(points, full_matrices=False)
        points = left @ right * np.sqrt(count)
    return points


def mixed_logit(utility: Floats, factors: Floats, chances: Floats) -> Floats:
    """The mean over situations of probabilities ∝ exp(utility) · factor, for `factors` (situation, alternative)."""
    odds = np.exp(np.maximum(utility - utility.max(axis=0), -500)).reshape(len(utility), -1)
    factors = factors / factors.max(axis=1, keepdims=True)
    return np.asarray(odds * (factors.T * chances @ (1 / (factors @ odds)))).reshape(utility.shape)
