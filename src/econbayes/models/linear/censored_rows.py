"""A Tobit's censored rows as its sampler takes them, with the approximation that its jumps propose from."""

import numpy as np
from scipy import special

from econbayes.arrays import Floats
from econbayes.kernels.pooled.censoring import Censoring
from econbayes.models.lane_layout import LaneLayout
from econbayes.models.laplace import Laplace, find_mode


def censoring_of(rows: Floats, side: Floats, seen: Floats, n_seen: float, mean: Floats, precision: Floats) -> Censoring:
    """`rows` hold the terms and then the limit. `side` is 1 where the outcome lies above it, and −1 below."""
    signs, lane_layout = np.append(np.ones(len(mean)), -1), LaneLayout(np.zeros(len(rows)))
    rows, seen = rows * signs * side[:, None], seen * np.outer(signs, signs)
    gap, point = np.column_stack([np.eye(len(mean)), -mean]), np.append(np.zeros(len(mean)), 1.0)
    for _ in range(2):  # the prior of β is taken as a normal one of β/σ, at the last σ
        laplace = _approximate(rows, seen + gap.T @ precision @ gap / point[-1] ** 2, max(n_seen - len(mean), 1), point)
        point = laplace.mode
    return Censoring(
        lane_layout.to_lanes(rows), lane_layout.to_lanes(np.ones(len(rows))), seen, float(n_seen), *laplace
    )


def spared_degrees(matrix: Floats, lower: Floats, upper: Floats) -> float:
    """How many of the degrees of freedom that a flat prior on β takes from σ were not spent on β after all.

    Censored rows help to place β, so the uncensored ones lose fewer than a regression's would. A prior that is flat in
    the parameters orthogonal to σ (Cox and Reid, 1987) is the flat one times σ to minus this power, which is 0 without
    censoring. The limits are in sds from each row's mean.
    """

    def information(shift: float) -> Floats:
        """(2, row): on a row's mean, and between that and the scale."""
        parts = np.zeros((2, len(matrix)))
        for side, limit in (1, lower), (-1, upper):
            z = np.clip(side * (limit - shift), -30, 30)
            density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
            ratio = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
            censored = density * (ratio + z)
            parts += [0.5 - special.ndtr(z) + censored, side * (density + z * censored)]
        return parts

    (location, cross), slopes = information(0), (information(1e-4) - information(-1e-4)) / 2e-4
    solved = matrix @ np.linalg.pinv(matrix.T * location @ matrix, 1e-6, hermitian=True)
    spared = np.einsum("rk,rk->r", solved, matrix) @ (slopes[0] * (solved @ (cross @ matrix)) - slopes[1])
    return float(np.clip(spared, 0, matrix.shape[1]))


def _approximate(rows: Floats, squares: Floats, power: float, start: Floats) -> Laplace:
    last = np.eye(len(start))[-1]

    def density(point: Floats) -> float:
        if point[-1] <= 0:
            return -np.inf
        return float(special.log_ndtr(rows @ point).sum() - point @ squares @ point / 2 + power * np.log(point[-1]))

    def slopes(point: Floats) -> tuple[Floats, Floats]:
        margin = rows @ point
        ratio = np.sqrt(2 / np.pi) / special.erfcx(-margin / np.sqrt(2))  # φ/Φ
        curvature = rows.T * (ratio * (ratio + margin)) @ rows + squares + np.diag(last * power / point[-1] ** 2)
        return ratio @ rows - squares @ point + last * power / point[-1], curvature

    return find_mode(density, slopes, start)
