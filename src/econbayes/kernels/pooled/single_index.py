"""The log posterior of a model whose outcome depends on one index η = x′β + offset. Its rows lie in lanes.

The parameters are β, and then the log of a dispersion, or the first cutpoint and the logs of the gaps to the others.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers, Singles
from econbayes.kernels.jit.compiling import inline_kernel, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import (
    Lanes,
    blank,
    double,
    exp,
    lanes,
    maximum,
    minimum,
    total,
    where,
)
from econbayes.kernels.math.linalg import add_normal_gradient
from econbayes.kernels.math.special import digamma, quick_log, scaled_tail

LOGIT, PROBIT, POISSON, NEGATIVE_BINOMIAL = range(4)
_PEAK = 1 / math.sqrt(2 * math.pi)
_NEARLY_POISSON = 1e5  # beyond this dispersion, differences of log gammas and log(1 + x) would lose their digits


@by_reference
class IndexTarget(NamedTuple):
    family: int
    columns: Singles  # (group of rows, term, lane)
    offset: Floats  # (group, lane)
    present: Floats  # (group, lane): 1, or 0 for padding
    counts: Floats  # (group, lane): the outcome, if it is a count
    category: Integers  # (group): otherwise the outcome, which all its rows share
    prior_mean: Floats  # of β and of any cutpoints
    prior_precision: Floats
    dispersion_prior: Floats  # (a, b, c), for the log density a·u − b·exp(u) − c·exp(−u) of its log u
    tally: Floats  # (count that occurs, 2): that count, and how often


@inline_kernel
def _logit(z: Lanes, exactly: bool) -> tuple[Lanes, Lanes]:
    """The log probability of a success, and its derivative."""
    small = exp(minimum(z, 0.0 - z))
    return minimum(0.0, z) - quick_log(1.0 + small) if exactly else z, where(z >= 0.0, small, 1.0) / (1.0 + small)


@inline_kernel
def _normal_interval(lower: Lanes, upper: Lanes, has_lower: bool, exactly: bool) -> tuple[Lanes, Lanes, Lanes]:
    """log(Φ(upper) − Φ(lower)), and φ at each end over that probability. Needs lower ≤ −|upper|."""
    far = minimum(0.0, upper)  # all is scaled by exp(far²/2), so that nothing underflows
    above, below = exp(0.5 * (far * far - upper * upper)), double(0.0)
    mass = scaled_tail(maximum(0.0 - upper, upper)) * above
    mass = where(upper < 0.0, mass, 1.0 - mass)
    if has_lower:
        below = exp(0.5 * (far * far - lower * lower))
        mass = maximum(1e-300, mass - scaled_tail(0.0 - lower) * below)
    share = _PEAK / mass
    return quick_log(mass) - 0.5 * far * far if exactly else far, below * share, above * share


@kernel
def index_posterior(target: IndexTarget, theta: Floats, gradient: Floats, exactly: bool, slopes: Floats) -> float:
    """Write the gradient. If `exactly`, return the log density up to a constant. `slopes` may take each ∂/∂η."""
    x, offset, present, count = lanes(target.columns), lanes(target.offset), lanes(target.present), lanes(target.counts)
    family, size, n_linear = target.family, target.columns.shape[1], len(target.prior_mean)
    linear, pull, value = np.zeros(n_linear + 1), np.zeros(n_linear + 1), double(0.0)
    for k in range(n_linear):
        linear[k] = theta[k] if k <= size else linear[k - 1] + math.exp(theta[k])
    n_cuts, dispersion = max(n_linear - size, 1), math.exp(theta[len(theta) - 1])  # a binary probit's cutpoint is 0
    sums = lanes(blank(size + n_cuts))
    for group in range(len(target.columns)):
        eta, weight, category = offset[group], present[group], target.category[group]
        for k in range(size):
            eta += double(x[group, k]) * linear[k]
        if family == POISSON:
            own, slope = count[group] * eta - exp(eta), count[group] - exp(eta)
        elif family == NEGATIVE_BINOMIAL:
            ratio = exp(eta) * (1 / dispersion)
            growth = where(
                ratio < 1e-3, ratio * (1.0 - ratio * (0.5 - ratio * (1 / 3 - 0.25 * ratio))), quick_log(1.0 + ratio)
            )
            own = count[group] * eta - (count[group] + dispersion) * growth
            slope = (count[group] - ratio * dispersion) / (1.0 + ratio)
            sums[size] += weight * (count[group] - slope - dispersion * growth)
        elif family == LOGIT:
            own, slope = _logit((2 * category - 1) * eta, exactly)
            slope *= 2 * category - 1
        elif category == 0 or category == n_cuts:
            sign, cut = (-1.0, size) if category == 0 else (1.0, size + n_cuts - 1)
            own, _, slope = _normal_interval(eta, sign * (eta - linear[cut]), category < 0, exactly)
            slope *= sign
            sums[cut] -= weight * slope
        else:
            lower, upper = linear[size + category - 1] - eta, linear[size + category] - eta
            mirrored = lower + upper >= 0.0
            own, first, second = _normal_interval(
                where(mirrored, 0.0 - upper, lower), where(mirrored, 0.0 - lower, upper), category > 0, exactly
            )
            below, above = where(mirrored, second, first), where(mirrored, first, second)
            slope = below - above
            sums[size + category - 1] -= weight * below
            sums[size + category] += weight * above
        value += weight * own
        slope *= weight
        for k in range(size):
            sums[k] += x[group, k] * slope
        if len(slopes):
            lanes(slopes)[group] = slope

    density = total(value) + add_normal_gradient(pull, target.prior_precision, target.prior_mean, linear[:n_linear])
    later = 0.0  # a gap moves its own cutpoint and all above it
    for k in range(n_linear - 1, -1, -1):
        gradient[k] = pull[k] + total(sums[k]) + (later if k >= size else 0.0)
        later = gradient[k]
        if k > size:
            gradient[k] = gradient[k] * math.exp(theta[k]) + 1
            density += theta[k]
    if family == NEGATIVE_BINOMIAL:
        density += _add_dispersion(target, float(theta[size]), gradient, total(sums[size]))
    return density


@kernel
def _add_dispersion(target: IndexTarget, logarithm: float, gradient: Floats, pull: float) -> float:
    """The prior of the dispersion r, and each count's log(Γ(y + r) / (Γ(r) rʸ))."""
    r, prior = math.exp(logarithm), target.dispersion_prior
    density = prior[0] * logarithm - prior[1] * r - prior[2] / r
    pull += prior[0] - prior[1] * r + prior[2] / r
    log_gamma, slope = math.lgamma(r), digamma(r)
    for at in range(len(target.tally)):
        y, times = target.tally[at, 0], target.tally[at, 1]
        if r < _NEARLY_POISSON:
            density += times * (math.lgamma(y + r) - log_gamma - y * logarithm)
            pull += times * (r * (digamma(y + r) - slope) - y)
        else:  # Stirling's series
            growth = math.log1p(y / r)
            density += times * ((y + r - 0.5) * growth - y - y / (12 * r * (y + r)))
            pull += times * (r * growth - y + 0.5 * y / (y + r))
    gradient[len(gradient) - 1] = pull
    return float(density)


def evaluate(target: IndexTarget, theta: Floats, gradient: Floats, exactly: bool) -> float:
    return index_posterior(target, theta, gradient, exactly, target.offset[:0])
