"""The chains of the latent-class logit: a search for its posterior's peaks, and one labelling for all draws."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment, minimize
from scipy.spatial.distance import cdist

from econbayes.arrays import Floats
from econbayes.inference.sampler import Arrays, Start
from econbayes.kernels.pooled.latent_classes import ClassTarget
from econbayes.models.choice.classes import Classes
from econbayes.models.hmc_sampler import Conversion, HmcChain, Surface, by_weight, hmc_chains, peak_table
from econbayes.models.laplace import Laplace

_STARTS_A_CLASS = 12
_MOST_ROUNDS = 4
_TIMES = 3  # that the highest peak is to be reached
_SAME = 0.05  # a difference in log density, within which two climbs have reached one peak
_RIVAL = 12.0  # and beyond which a peak is of no account
_APART = 0.2  # in standard coordinates
_MOST_PEAKS = 24


class Peaks(NamedTuple):
    """The heaviest comes first."""

    found: list[Laplace]
    shares: Floats  # of the posterior, by Laplace's approximation
    starts: int
    times: int  # that the highest was reached


def find_peaks(surface: Surface, classes: Classes) -> Peaks:
    """By climbs from random starts. They depend on the data alone, so that a run can be taken up again."""
    rng, size, tops = np.random.default_rng(0), len(classes.terms), list[tuple[float, Floats]]()
    n_coef, rest = classes.count * size, (1 + len(classes.covariates)) * (classes.count - 1)

    def climb(coef: Floats) -> tuple[float, Floats]:
        def loss(theta: Floats) -> tuple[float, Floats]:
            density, gradient = surface.with_gradient(theta)
            return -density, -gradient

        found = minimize(loss, np.append(coef, np.zeros(rest)), jac=True, method="L-BFGS-B", options={"ftol": 1e-8})
        return -found.fun, found.x

    centre = climb(np.zeros(n_coef))[1][:n_coef].reshape(-1, size).mean(axis=0)
    for _ in range(_MOST_ROUNDS):
        spreads = rng.uniform(0.1, 1, _STARTS_A_CLASS * classes.count)
        tops += [climb(rng.normal(centre, spread, (classes.count, size))) for spread in spreads]
        tops.sort(key=lambda top: -top[0])
        gaps = tops[0][0] - np.array([height for height, _ in tops])
        if (times := int((gaps < _SAME).sum())) >= _TIMES:
            break
    # Each term's values in order are the same under any labels.
    values = np.sort([point[:n_coef].reshape(-1, size) for _, point in tops], axis=1).reshape(len(tops), -1)
    is_same = (np.abs(gaps - gaps[:, None]) < _SAME) & (cdist(values, values, "chebyshev") < _APART)
    distinct = np.flatnonzero(~np.tril(is_same, -1).any(axis=1) & (gaps < _RIVAL))[:_MOST_PEAKS]
    peaks = [surface.peak_from(tops[at][1]) for at in distinct]
    return Peaks(*by_weight(peaks, surface.density), len(tops), times)


def class_chains(new_target: Callable[[], ClassTarget], classes: Classes, peaks: Peaks, start: Start) -> list[HmcChain]:
    """They start at the heaviest peaks, one at each, so that a failure to move between those shows in R-hat.

    Each draw's classes are matched to those at the heaviest peak, which are in order of size.
    """
    pivot = classes.by_class(peaks.found[0].mode[None])[0]
    pivot = pivot[np.argsort(-pivot[:, len(classes.terms)])]

    def to_user(vectors: Floats) -> Arrays:
        by_class = classes.by_class(vectors)
        for draw, likeness in zip(by_class, np.einsum("ck,djk->dcj", pivot, by_class), strict=True):
            draw[:] = draw[linear_sum_assignment(likeness, maximize=True)[1]]
        return classes.to_user(by_class)

    conversion, chains = Conversion(to_user, classes.to_vector), []
    table = peak_table(peaks.found, peaks.shares)
    for seed, home in zip(start.seeds, itertools.cycle(peaks.found), strict=False):
        target = new_target()
        chains += hmc_chains([target], Surface(target).density, home, conversion, start._replace(seeds=[seed]), table)
    return chains
