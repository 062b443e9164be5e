"""A Tobit's censored rows as its sampler takes them, with the approximation that its jumps propose from."""

import numpy as np
from scipy import special

from econbayes.arrays import Floats
from econbayes.kernels.censoring import Censoring
from econbayes.models.laplace import Laplace, find_mode
from econbayes.models.packing import Seating


def censoring_of(rows: Floats, side: Floats, seen: Floats, n_seen: float, mean: Floats, precision: Floats) -> Censoring:
    """`rows` hold the terms and then the limit. `side` is 1 where the outcome lies above it, and −1 below."""
    signs, seating = np.append(np.ones(len(mean)), -1), Seating(np.zeros(len(rows)))
    rows, seen = rows * signs * side[:, None], seen * np.outer(signs, signs)
    gap, point = np.column_stack([np.eye(len(mean)), -mean]), np.append(np.zeros(len(mean)), 1.0)
    for _ in range(2):  # the prior of β is taken as a normal one of β/σ, at the last σ
        laplace = _approximate(rows, seen + gap.T @ precision @ gap / point[-1] ** 2, max(n_seen - len(mean), 1), point)
        point = laplace.mode
    return Censoring(seating.to_lanes(rows), seating.to_lanes(np.ones(len(rows))), seen, float(n_seen), *laplace)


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
