"""The log posterior of Heckman's model of selection. Its rows lie in lanes, with the selected ones first.

The parameters are the outcome's β, the selection's γ, artanh ρ and log σ.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Singles
from econbayes.kernels.jit.compiling import boolean
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import blank, double, lanes, total
from econbayes.kernels.likelihoods.extras import ExtraTerms, chain_extras
from econbayes.kernels.math.linalg import add_normal_gradient
from econbayes.kernels.math.special import normal_interval


@by_reference
class SelectionTarget(NamedTuple):
    columns: Singles  # (group of selected rows, term, lane)
    outcome: Floats  # (group of selected rows, lane)
    selection: Singles  # (group, term, lane)
    weight: Floats  # (group, lane): 0 for padding
    prior_mean: Floats  # of β and γ
    prior_precision: Floats
    sigma: ExtraTerms  # with the selected rows' factors 1/σ


def evaluate(target: SelectionTarget, theta: Floats, gradient: Floats, exactly: bool) -> float:
    """A selected row has the density φ(e)/σ · Φ(z′γ cosh a + e sinh a), where a = artanh ρ. ρ has a uniform prior."""
    x, z, size, at_rho = lanes(target.columns), lanes(target.selection), target.columns.shape[1], len(theta) - 2
    cosh, sinh, inverse_sigma = math.cosh(theta[at_rho]), math.sinh(theta[at_rho]), math.exp(-theta[-1])
    sums, value = lanes(blank(len(theta))), double(0.0)
    for group in range(len(target.selection)):
        is_selected, weight = group < len(target.columns), lanes(target.weight)[group]
        index = error = double(0.0)
        for k in range(size, at_rho):
            index += double(z[group, k - size]) * theta[k]
        if is_selected:
            error = lanes(target.outcome)[group]
            for k in range(size):
                error -= double(x[group, k]) * theta[k]
            error *= inverse_sigma
        stretch = cosh if is_selected else -1.0
        density, _, ratio = normal_interval(index, stretch * index + sinh * error, boolean(False))
        value += weight * (density - 0.5 * error * error)
        ratio *= weight
        for k in range(size, at_rho):
            sums[k] += z[group, k - size] * (ratio * stretch)
        if is_selected:
            pull = weight * error - sinh * ratio
            for k in range(size):
                sums[k] += x[group, k] * (pull * inverse_sigma)
            sums[at_rho] += ratio * (sinh * index + cosh * error)
            sums[at_rho + 1] += pull * error

    of_prior = np.zeros(len(theta))
    log_prior = add_normal_gradient(of_prior, target.prior_precision, target.prior_mean, theta[:at_rho])
    of_prior[at_rho] = -2 * sinh / cosh
    for k in range(len(theta)):
        gradient[k] = of_prior[k] + total(sums[k])
    return total(value) + log_prior - 2 * math.log(cosh) + chain_extras(target.sigma, theta[-1:], gradient[-1:])
