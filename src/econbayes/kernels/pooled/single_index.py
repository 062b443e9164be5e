"""The log posterior of a model whose outcome depends on one index η = x′β + offset. Its rows lie in lanes.

The parameters are β, and then the θ of `likelihoods.extras`.
"""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Singles
from econbayes.kernels.jit.compiling import PluginKernel, boolean, call_plugin, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import blank, double, lanes, total
from econbayes.kernels.likelihoods.extras import ExtraTerms, chain_extras, fill_extras
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.kernels.math.linalg import add_normal_gradient


@by_reference
class IndexTarget(NamedTuple):
    family: PluginKernel  # as in `likelihoods.rows`
    columns: Singles  # (group of rows, term, lane)
    offset: Floats  # (group, lane)
    weight: Floats  # (group, lane): 0 for padding
    outcome: Floats  # (group, lane)
    prior_mean: Floats  # of β and of any cutpoints
    prior_precision: Floats
    extras: ExtraTerms


@kernel
def index_posterior(target: IndexTarget, theta: Floats, gradient: Floats, exactly: bool, slopes: Floats) -> float:
    """Write the gradient. If `exactly`, return the log density up to a constant. `slopes` may take each ∂/∂η."""
    x, offset, outcome = lanes(target.columns), lanes(target.offset), lanes(target.outcome)
    size, values, pull, value = target.columns.shape[1], theta.copy(), np.zeros(len(theta)), double(0.0)
    fill_extras(target.extras, theta[size:], values[size:])
    by_lane = blank(len(theta))
    sums, extra_values, extra_sums = lanes(by_lane), values[size:], lanes(by_lane[size:])
    for group in range(len(target.columns)):
        index, weight = offset[group], lanes(target.weight)[group]
        for k in range(size):
            index += double(x[group, k]) * values[k]
        extra = Extra(extra_values, extra_sums, weight, boolean(True))
        if exactly:
            density, slope = call_plugin(target.family, index, outcome[group], extra)
            value += weight * density
        else:  # the compiler leaves out a density that is not used
            slope = call_plugin(target.family, index, outcome[group], extra)[1]
        slope *= weight
        for k in range(size):
            sums[k] += x[group, k] * slope
        if len(slopes):
            lanes(slopes)[group] = slope

    of_prior = add_normal_gradient(pull, target.prior_precision, target.prior_mean, values[: len(target.prior_mean)])
    for k in range(len(theta)):
        gradient[k] = pull[k] + total(sums[k])
    return total(value) + of_prior + chain_extras(target.extras, theta[size:], gradient[size:])


def evaluate(target: IndexTarget, theta: Floats, gradient: Floats, exactly: bool) -> float:
    return index_posterior(target, theta, gradient, exactly, target.offset[:0])
