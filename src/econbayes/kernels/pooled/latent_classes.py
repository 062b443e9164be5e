"""The log posterior of the latent-class logit, with each unit's class summed out. Its units lie in lanes.

The parameters are each class's β, and then for each regressor the contrasts of the classes' log odds.
"""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import Lanes, blank, blank_singles, double, exp, lanes, maximum, total
from econbayes.kernels.likelihoods.panels import ConstrainedPanel, Workspace, log_likelihood
from econbayes.kernels.math.linalg import add_normal_gradient
from econbayes.kernels.math.special import quick_log


@by_reference
class ClassTarget(NamedTuple):
    panel: ConstrainedPanel
    regressors: Floats  # (block, 1 + covariate, lane): 0 for padding
    contrasts: Floats  # (class, class − 1), orthonormal
    concentration: float  # of a Dirichlet on the weights where the covariates are zero
    prior_mean: Floats  # of all parameters, with no precision for the regressor 1
    prior_precision: Floats
    work: Workspace  # of one chain


@kernel
def _normalise(logs: Floats) -> Lanes:
    """Turns logs (class, lane) into shares, and returns the log of their sum."""
    values, largest, mass = lanes(logs), lanes(logs)[0], double(0.0)
    for c in range(len(logs)):
        largest = maximum(largest, values[c])
    for c in range(len(logs)):
        values[c] = exp(values[c] - largest)
        mass += values[c]
    for c in range(len(logs)):
        values[c] = values[c] / mass
    return largest + quick_log(mass)


def evaluate(target: ClassTarget, theta: Floats, gradient: Floats, exactly: bool) -> float:
    n_classes, n_regressors, size = len(target.contrasts), target.regressors.shape[1], len(target.work.natural)
    first, regressors = n_classes * size, lanes(target.regressors)
    coef, by_class = blank((n_classes, size)), blank_singles((n_classes, size))
    log_odds, before, after = np.zeros((n_classes, n_regressors)), blank(n_classes), blank(n_classes)
    sums, value = lanes(blank((n_classes, size + n_regressors))), double(0.0)
    for c in range(n_classes):
        for k in range(size):
            lanes(coef)[c, k] = theta[c * size + k]
        for r in range(n_regressors):
            for j in range(n_classes - 1):
                log_odds[c, r] += target.contrasts[c, j] * theta[first + r * (n_classes - 1) + j]
    for block in range(len(target.regressors)):
        for c in range(n_classes):
            index = double(0.0)
            for r in range(n_regressors):
                index += regressors[block, r] * log_odds[c, r]
            lanes(before)[c] = index
            lanes(after)[c] = index + log_likelihood(target.panel, block, coef[c], target.work, by_class[c])
        value += regressors[block, 0] * (_normalise(after) - _normalise(before))
        for c in range(n_classes):
            share = regressors[block, 0] * lanes(after)[c]
            for k in range(size):
                sums[c, k] += share * lanes(by_class)[c, k]
            for r in range(n_regressors):
                sums[c, size + r] += regressors[block, r] * (lanes(after)[c] - lanes(before)[c])

    # In these coordinates the Dirichlet has the density Π weightsᵅ, and the log odds add up to zero.
    mass = 0.0
    for c in range(n_classes):
        mass += np.exp(log_odds[c, 0])
    for k in range(first, len(theta)):
        gradient[k] = 0.0
    for c in range(n_classes):
        for k in range(size):
            gradient[c * size + k] = total(sums[c, k])
        for r in range(n_regressors):
            pull = (
                total(sums[c, size + r]) - (r == 0) * target.concentration * n_classes * np.exp(log_odds[c, 0]) / mass
            )
            for j in range(n_classes - 1):
                gradient[first + r * (n_classes - 1) + j] += target.contrasts[c, j] * pull
    density: float = total(value) - target.concentration * n_classes * np.log(mass)
    return density + add_normal_gradient(gradient, target.prior_precision, target.prior_mean, theta)
