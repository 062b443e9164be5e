"""Normal probabilities: of an interval, and that a vector is positive."""

from functools import cache

import numpy as np
from scipy import special

from econbayes.arrays import Floats

POINTS = 64
_VALUES_AT_ONCE = 2**17


@cache
def _even_points(size: int) -> Floats:
    from scipy.stats import qmc

    half = qmc.Sobol(size, rng=0).random(POINTS // 2)
    return np.vstack([half, 1 - half]).T


def log_normal_mass(lower: Floats, upper: Floats) -> Floats:
    """log(Φ(upper) − Φ(lower)), however far out."""
    if np.isposinf(upper).all() or np.isneginf(lower).all():
        return np.asarray(special.log_ndtr(np.minimum(-lower, upper)))
    low, high = special.log_ndtr(np.where(lower > 0, [-upper, -lower], [lower, upper]))
    return np.asarray(high + np.log(np.maximum(-np.expm1(low - high), 1e-300)))


def log_orthant(means: Floats, cov: Floats) -> Floats:
    """By the simulator of Geweke, Hajivassiliou and Keane, which is exact for one entry.

    From means (row, draw, entry) and covariances (draw, entry, entry) to (row, draw).
    """
    n_rows, n_draws, size = means.shape
    if size == 0:
        return np.zeros((n_rows, n_draws))
    root, points = np.linalg.cholesky(cov)[..., None], _even_points(max(size - 1, 1))
    result, step = np.empty((n_rows, n_draws)), max(1, _VALUES_AT_ONCE // (n_draws * POINTS))
    for start in range(0, n_rows, step):
        centres, chance, noises = means[start : start + step, ..., None], np.ones(1), list[Floats]()
        for j in range(size):
            centre = centres[:, :, j] + sum(root[:, j, k] * noise for k, noise in enumerate(noises))
            above = np.maximum(special.ndtr(centre / root[:, j, j]), 1e-290)
            chance = chance * above
            if j < size - 1:
                noises.append(-special.ndtri(points[j] * above))
        result[start : start + step] = np.log(chance.mean(axis=-1) + 1e-300)
    return result
