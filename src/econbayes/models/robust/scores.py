"""The sandwich of a pooled model of rows, and the check on whether its plain intervals need one."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from econbayes.arrays import Array, Floats, Integers
from econbayes.errors import listing
from econbayes.inference.sampler import Arrays
from econbayes.inference.sandwich import Locate, Sandwich, sum_by_cluster

_STEP = 0.01  # of a difference quotient, in posterior sds
_TOO_NARROW = 1.5
_FALSE_ALARMS = 1e-3  # of the check, under a model that is right


class ScoredRows(NamedTuple):
    """With `residuals` (row, equation), the roots are exact, and times those they add up to a row's score.

    The coefficients' sandwich is then measured against that information, and not against the posterior's precision.
    An IV needs this, since its posterior may lie along a curve.
    """

    log_likelihoods: Callable[[Arrays], Iterable[tuple[Array | slice, Floats]]]
    roots: Callable[[Arrays], Floats]  # at one draw: (row, equation, coefficient), roughly roots of the information
    clusters: Integers
    weights: Floats
    inflation: float = 1.0  # of the scores' variance, for what absorbed effects have taken from the residuals
    residuals: Callable[[Arrays], Floats] | None = None


def _whitener(roots: Floats) -> Floats:
    sizes, axes = np.linalg.eigh(roots.T @ roots)
    return np.asarray(axes / np.sqrt(np.maximum(sizes, 1e-12)) @ axes.T)


def _scores(rows: ScoredRows, locate: Locate, size: int, share: float = 1.0) -> tuple[Floats, Floats, Floats]:
    """The rows' scores (row, direction), their roots (row, equation, direction), and the coefficients' slopes.

    The rows are this `share` of all.
    """
    points, scores = locate(_STEP * np.eye(size + 1, size)), np.zeros((len(rows.clusters), size))
    for piece, logs in rows.log_likelihoods(points):
        scores[piece] = (logs[:, :-1] - logs[:, -1:]) / (_STEP * np.sqrt(share))
    centre = {name: values[-1:] for name, values in points.items()}
    slopes = (points["coef"][:-1] - centre["coef"]) / _STEP
    roots, n_coef = np.tensordot(rows.roots(centre), slopes, (2, 1)), slopes.shape[1]
    if rows.residuals:
        exact = np.einsum("re,rek->rk", rows.residuals(centre), roots[..., :n_coef])
        scores[:, :n_coef] = exact @ _whitener(roots.reshape(-1, size)[:, :n_coef])
    return scores * np.sqrt(rows.inflation), roots, slopes


def row_sandwich(rows: ScoredRows, may_narrow: bool, locate: Locate, size: int) -> Sandwich:
    """The posterior's own precision stands for the information, and the roots say how the rows share it."""
    scores, roots, slopes = _scores(rows, locate, size)
    scores, clusters = sum_by_cluster(scores, rows.clusters), np.repeat(rows.clusters, roots.shape[1])
    weights = np.repeat(rows.weights, roots.shape[1])
    roots, is_other = roots.reshape(-1, size), np.arange(size) >= slopes.shape[1]
    # All rows have an equal share in the other parameters. Signs that vary keep those apart from the coefficients.
    roots[:, is_other] = np.random.default_rng(0).choice([-1.0, 1.0], (len(roots), is_other.sum())) / np.sqrt(
        len(roots)
    )
    return Sandwich(scores, roots @ _whitener(roots), clusters, weights, may_narrow)


def narrowness_caution(rows: ScoredRows, share: float, terms: Sequence[str], locate: Locate, size: int) -> list[str]:
    """It leaves out a ratio that one row makes, or that chance would give so few rows."""
    scores, roots, slopes = _scores(rows, locate, size, share)
    cov = slopes.T @ slopes
    parts, shares = ((scores - scores.mean(axis=0)) @ slopes) ** 2 / np.diag(cov), ((roots @ slopes) ** 2).sum(axis=1)
    df = np.maximum(shares.sum(axis=0) ** 2 / ((shares**2).sum(axis=0) + 1e-300), 1)
    ratios, by_chance = np.sqrt(parts.sum(axis=0)), special.chdtri(df, _FALSE_ALARMS / len(terms)) / df
    is_narrow = (ratios > _TOO_NARROW) & (ratios**2 - parts.max(axis=0) > by_chance)
    if not is_narrow.any():
        return []
    worst = [terms[k] for k in np.argsort(-ratios) if is_narrow[k]]
    return [
        f"The intervals of {listing(worst, 4)} are too narrow: the sandwich's standard error is up to "
        f"{ratios[is_narrow].max():.1f} times the posterior sd. Pass robust=True, or clustered= where rows come in "
        "groups."
    ]
