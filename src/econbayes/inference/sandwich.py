"""Widens a posterior whose likelihood takes rows to be independent, though those of one cluster are not.

The draws are stretched about their mean to the sandwich covariance (Müller, 2013; Shaby, 2014). For few or unequal
clusters it has the corrections of Bell and McCaffrey (2002): scores that allow for each cluster's leverage, and the
tails of a t. A direction ends narrower than it was only where that is allowed, and many clusters agree on it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse, special

from econbayes.arrays import Floats, Integers
from econbayes.data.scaling import mean_square_root
from econbayes.inference.sampler import Arrays, flat_draws
from econbayes.inference.unbounded import Unbounded

Locate = Callable[[Floats], Arrays]  # the parameters at points (point, direction), in coordinates of variance 1
_LEAST_DF = 3.0  # so that an sd exists
_LEVELS = 250  # of the χ² that makes a t
_SERIES = 12  # terms of (1 − h)^−½, which also bounds it where a cluster has a term to itself
_DF_TO_NARROW = 15.0  # a variance falls at most to this over its degrees of freedom
_VANISHING = 0.02  # a smaller variance is that of a direction which the clusters cannot show


def sum_by_cluster(values: Floats, clusters: Integers) -> Floats:
    members = sparse.csc_array((np.ones(len(clusters)), clusters, np.arange(len(clusters) + 1)))
    return np.asarray(members @ values)


class Sandwich:
    """In coordinates in which the plain posterior has mean 0 and variance 1.

    Args:
        scores: The gradient of each cluster's log likelihood at 0, (cluster, direction).
        roots: Rows whose outer products add up to the likelihood's information.
        clusters, weights: Each of those rows'.
    """

    def __init__(
        self, scores: Floats, roots: Floats, clusters: Integers, weights: Floats, may_narrow: bool = False
    ) -> None:
        # The precision is the information, which has no Monte Carlo error, but where the prior adds to it.
        information, axes = np.linalg.eigh(roots.T @ roots)
        precision = np.maximum(information, 1)
        roots = roots @ (whiten := axes / np.sqrt(precision))
        scores = term = (scores - scores.mean(axis=0)) @ whiten
        for power in range(1, _SERIES):
            along = np.einsum("rk,rk->r", roots, term[clusters])
            term = sum_by_cluster(roots * along[:, None], clusters) * (1 - 0.5 / power)
            scores = scores + term
            if np.abs(term).max() < 1e-3 * np.abs(scores).max():
                break
        excess, directions = np.linalg.eigh(scores.T @ scores - np.diag(information / precision))
        # A cluster's own effect adds to the variance by its share of the information, times its size.
        shares = sum_by_cluster((roots @ directions) ** 2, clusters) + 1e-12 / len(scores)
        effects = shares * np.bincount(clusters, weights)[:, None]
        parts = shares + np.maximum(excess, 0) * effects / effects.sum(axis=0)
        self._df = np.maximum(parts.sum(axis=0) ** 2 / (parts**2).sum(axis=0) - 1, _LEAST_DF)
        least = np.minimum(np.maximum(_DF_TO_NARROW, 2 * len(excess)) / self._df, 1)
        variances = np.maximum(1 + excess, np.where(may_narrow & (1 + excess > _VANISHING), least, 1))
        self._into = axes * np.sqrt(precision) @ directions
        self._back = (whiten @ directions * np.sqrt(variances)).T

    @property
    def root(self) -> Floats:
        """Of the new covariance, as rows."""
        return np.asarray(self._into * np.sqrt(self._df / (self._df - 2)) @ self._back)

    def stretch(self, points: Floats, rng: np.random.Generator) -> Floats:
        count = min(_LEVELS, len(points))
        quantiles = special.chdtri(self._df, (np.arange(count)[:, None] + 0.5) / count) / self._df
        squares = quantiles[rng.permutation(len(points)) % count]
        return np.asarray(points @ self._into / np.sqrt(squares) @ self._back)


class Standardised(NamedTuple):
    points: Floats  # the draws, with mean 0 and variance 1
    locate: Locate


def standardised(draws: Arrays) -> Standardised | None:
    """None where the draws are too few for a covariance. The first variable goes by the first directions alone."""
    space = Unbounded(draws)
    vectors = space.vectors(draws)
    centre, free = vectors.mean(axis=0), np.ptp(vectors, axis=0) > 0
    gaps = (vectors - centre)[:, free]
    if not np.isfinite(gaps).all() or len(np.unique(gaps[:, 0])) <= gaps.shape[1] + 1:
        return None
    root = mean_square_root(gaps)

    def locate(points: Floats) -> Arrays:
        return space.draws(centre + points @ root @ np.eye(len(centre))[free])[0]

    return Standardised(np.linalg.solve(root.T, gaps.T).T, locate)


def widened(
    posterior: xr.Dataset, sandwich: Callable[[Locate, int], Sandwich], rng: np.random.Generator
) -> xr.Dataset | None:
    """`sandwich` also gets the number of directions."""
    if not (plain := standardised(flat_draws(posterior))):
        return None
    wider = plain.locate(sandwich(plain.locate, plain.points.shape[1]).stretch(plain.points, rng))
    return posterior.copy(data={name: values.reshape(posterior[name].shape) for name, values in wider.items()})
