"""The log posterior of a model whose outcome depends on one index η = x′β + offset. Its rows lie in lanes.

The parameters are β, and then the log of a dispersion, or the first cutpoint and the logs of the gaps to the others.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Singles
from econbayes.kernels.jit.compiling import PluginKernel, call_plugin, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import (
    blank,
    double,
    lanes,
    total,
)
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.kernels.math.linalg import add_normal_gradient
from econbayes.kernels.math.special import digamma

_NEARLY_POISSON = 1e5  # beyond this dispersion, differences of log gammas and log(1 + x) would lose their digits


@by_reference
class IndexTarget(NamedTuple):
    family: PluginKernel  # as in `likelihoods.rows`
    columns: Singles  # (group of rows, term, lane)
    offset: Floats  # (group, lane)
    present: Floats  # (group, lane): 1, or 0 for padding
    outcome: Floats  # (group, lane): the same in all lanes, if it is a category
    prior_mean: Floats  # of β and of any cutpoints
    prior_precision: Floats
    dispersion_prior: Floats  # (a, b, c), for the log density a·u − b·exp(u) − c·exp(−u) of its log u
    tally: Floats  # (count that occurs, 2): that count, and how often


@kernel
def index_posterior(target: IndexTarget, theta: Floats, gradient: Floats, exactly: bool, slopes: Floats) -> float:
    """Write the gradient. If `exactly`, return the log density up to a constant. `slopes` may take each ∂/∂η."""
    x = lanes(target.columns)
    offset = lanes(target.offset)
    present = lanes(target.present)
    outcome = lanes(target.outcome)
    size, n_linear = target.columns.shape[1], len(target.prior_mean)
    linear, pull, value = np.zeros(len(theta)), np.zeros(n_linear + 1), double(0.0)
    for k in range(n_linear):
        linear[k] = theta[k] if k <= size else linear[k - 1] + math.exp(theta[k])
    for k in range(n_linear, len(theta)):
        linear[k] = math.exp(theta[k])
    by_lane = blank(len(theta))
    sums, extra_values, extra_sums = lanes(by_lane), linear[size:], lanes(by_lane[size:])
    for group in range(len(target.columns)):
        index, weight = offset[group], present[group]
        for k in range(size):
            index += double(x[group, k]) * linear[k]
        row_density, slope = call_plugin(
            target.family, index, outcome[group], Extra(extra_values, extra_sums, weight), exactly
        )
        value += weight * row_density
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
    if len(theta) > n_linear:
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
