"""The censored rows of a Tobit: their latent outcomes, and a move that does without those.

In Olsen's (1978) coordinates, the point (β/σ, 1/σ), the log likelihood is concave and the posterior nearly normal.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.jit.compiling import inline_kernel, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import WIDTH, LaneArray, Lanes, blank, double, exp, lanes, maximum, total, where
from econbayes.kernels.math.linalg import add_normal_gradient, solve_upper
from econbayes.kernels.math.random import Stream, draw_gamma, draw_normal, draw_normal_above, draw_uniform
from econbayes.kernels.math.special import quick_log, scaled_tail

_ATTEMPTS = 2
_PROPOSAL_DF = 12.0


@by_reference
class Censoring(NamedTuple):
    rows: Floats  # (group, term + 1, lane): the terms and minus the limit; negated if the outcome lies below it
    present: Floats  # (group, lane): 1, or 0 in a lane that holds no row
    seen: Floats  # the cross-products of the other rows, with their terms negated
    n_seen: float
    mode: Floats  # of a Student t that is near the posterior
    root: Floats  # the lower Cholesky factor of its precision


@inline_kernel
def _margin(rows: LaneArray, group: int, point: Floats) -> Lanes:
    """How many sds the mean lies beyond the limit."""
    margin = double(0.0)
    for k in range(len(point)):
        margin += rows[group, k] * point[k]
    return margin


@kernel
def _olsen_point(coef: Floats, sigma: float) -> Floats:
    point = np.zeros(len(coef) + 1)
    for k in range(len(point)):
        point[k] = (coef[k] if k < len(coef) else 1.0) / sigma
    return point


@kernel
def add_censored_rows(stream: Stream, cross: Floats, censoring: Censoring, coef: Floats, sigma: float) -> None:
    """Draw each censored row's latent outcome, and add its products with the terms and itself."""
    size, point, rows = len(coef), _olsen_point(coef, sigma), lanes(censoring.rows)
    excess, sums = blank(1), lanes(blank(size + 1))
    for group in range(len(censoring.rows)):
        lanes(excess)[0] = _margin(rows, group, point)
        for lane in range(WIDTH):
            excess[0, lane] += draw_normal_above(stream, -excess[0, lane])
        latent = (sigma * lanes(excess)[0] - rows[group, size]) * lanes(censoring.present)[group]
        for k in range(size):
            sums[k] += rows[group, k] * latent
        sums[size] += latent * latent
    for k in range(size + 1):
        cross[size, k] += total(sums[k])
        cross[k, size] = cross[size, k]


@kernel
def _log_weight(censoring: Censoring, point: Floats, mean: Floats, precision: Floats, df: float, scale: float) -> float:
    """The log of the posterior's density over the proposal's."""
    size, rows, censored = len(mean), lanes(censoring.rows), double(0.0)
    for group in range(len(censoring.rows)):
        z = _margin(rows, group, point)
        tail, exponent = scaled_tail(maximum(z, 0.0 - z)), -0.5 * z * z
        chance = quick_log(where(z < 0.0, tail, 1.0 - tail * exp(exponent))) + where(z < 0.0, exponent, 0.0)
        censored += chance * lanes(censoring.present)[group]
    coef, unused, distance = np.zeros(size), np.zeros(size + 1), 0.0
    for i in range(size + 1):
        standard = 0.0
        for j in range(i, size + 1):
            standard += censoring.root[j, i] * (point[j] - censoring.mode[j])
        distance += standard * standard
    for k in range(size):
        coef[k] = point[k] / point[size]
    density = total(censored) + add_normal_gradient(unused, censoring.seen, np.zeros(size + 1), point)
    density += add_normal_gradient(unused, precision, mean, coef) - scale * point[size] * point[size] / 2
    density += (censoring.n_seen + df - 1 - size) * math.log(point[size])  # with the Jacobian
    return float(density + (_PROPOSAL_DF + size + 1) / 2 * math.log(1 + distance / _PROPOSAL_DF))


@kernel
def jump_past_latents(
    stream: Stream,
    censoring: Censoring,
    coef: Floats,
    sigma: float,
    mean: Floats,
    precision: Floats,
    df: float,
    scale: float,
) -> float:
    """Independence Metropolis steps under the prior β ~ N(mean, precision⁻¹), σ² ~ scale / χ²(df). Returns σ."""
    size, point = len(coef), _olsen_point(coef, sigma)
    weight = _log_weight(censoring, point, mean, precision, df, scale)
    for _ in range(_ATTEMPTS):
        width = math.sqrt(_PROPOSAL_DF / 2 / draw_gamma(stream, _PROPOSAL_DF / 2))
        for k in range(size + 1):
            point[k] = width * draw_normal(stream)
        solve_upper(censoring.root, point)
        for k in range(size + 1):
            point[k] += censoring.mode[k]
        proposed = _log_weight(censoring, point, mean, precision, df, scale) if point[size] > 0 else -np.inf
        if math.log(draw_uniform(stream)) < proposed - weight:
            weight, sigma = proposed, 1 / point[size]
            for k in range(size):
                coef[k] = point[k] * sigma
    return sigma
