"""Gives a mixture's components the same meaning in every draw."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from econbayes.arrays import Floats, Integers

_MOST_ROUNDS = 10
_DRAWS_TO_LEARN_FROM = 500


def match_components(weights: Floats, means: Floats, covs: Floats) -> Integers:
    """For each draw, the order of its components that lies closest to a common reference.

    In the manner of Stephens (2000), it alternates between matching each draw to the reference by Kullback–Leibler
    divergence, and averaging the matched draws into a new one. The result is ordered by the first column's mean.
    """
    unit = np.sqrt(np.median(np.diagonal(covs, axis1=2, axis2=3), axis=(0, 1)))
    means, covs = (means - np.median(means, axis=(0, 1))) / unit, covs / np.outer(unit, unit)
    some = np.linspace(0, len(weights) - 1, min(len(weights), _DRAWS_TO_LEARN_FROM)).astype(int)
    reference = weights[-1], means[-1], covs[-1]
    for _ in range(_MOST_ROUNDS):
        at = some[:, None], _match(weights[some], means[some], covs[some], *reference)
        shares = (weights[at] + 1e-300) / (weights[at] + 1e-300).sum(axis=0)
        mean = np.einsum("dc,dck->ck", shares, means[at])
        gaps = means[at] - mean
        reference = (
            weights[at].mean(axis=0),
            mean,
            np.einsum("dc,dcij->cij", shares, covs[at] + gaps[..., None] * gaps[..., None, :]),
        )
    return _match(weights, means, covs, *reference)[:, np.argsort(reference[1][:, 0])]


def _match(weights: Floats, means: Floats, covs: Floats, weight: Floats, mean: Floats, cov: Floats) -> Integers:
    precision = np.linalg.inv(cov)
    costs = np.einsum("rij,dcij->drc", precision, covs)
    for r in range(len(weight)):
        gaps = means - mean[r]
        costs[:, r] += (
            ((gaps @ precision[r]) * gaps).sum(axis=-1) + np.linalg.slogdet(cov[r])[1] - 2 * np.log(weight[r] + 1e-300)
        )
    return np.array([linear_sum_assignment(cost)[1] for cost in np.nan_to_num(costs * weights[:, None])])
