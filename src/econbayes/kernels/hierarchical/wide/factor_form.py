"""The joint move's coordinates where Σ = B′ diag(λ) (I + V′V) diag(λ) B, with B diagonal and V of few rows.

A unit's deviation is (z + V′f) · λ · B, with its own tastes z and its factor scores f standard normal. Row j of V is
tⱼ uⱼ · w, and row j of `factors` is uⱼ followed by tⱼ. Each uⱼ is standard normal. The strengths tⱼ are Student's t
with one scale, which is any of `STRENGTH_SCALES` with equal chances.

The weights w are one for each group, so that its loadings do not decide its own tastes' sd. A last row of `factors`
begins with a standard normal for each, and log w is `WEIGHT_SD` times their deviations from their mean.
"""

import math

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.math.linalg import add_matrix, cholesky, copy_matrix, cross_product, gram, invert_lower, product

STRENGTH_DF = 2.0  # heavy tails, so that a few strong factors can stand beside many that are nil
STRENGTH_SCALES = (0.02, 0.04, 0.08, 0.16, 0.32, 0.64)  # a fixed one would decide how large the own tastes are
WEIGHT_SD = 0.4


@kernel
def _count_groups(group: Integers) -> int:
    count = 0
    for k in range(len(group)):
        count = max(count, group[k] + 1)
    return count


@kernel
def _weights(factors: Floats, group: Integers) -> Floats:
    """Each term's w."""
    n_groups, mean, weights = _count_groups(group), 0.0, np.empty(len(group))
    for g in range(n_groups):
        mean += factors[-1, g] / n_groups
    for k in range(len(group)):
        weights[k] = math.exp(WEIGHT_SD * (factors[-1, group[k]] - mean))
    return weights


@kernel
def factor_loadings(factors: Floats, group: Integers) -> Floats:
    """V."""
    result, weights = np.empty((len(factors) - 1, len(group))), _weights(factors, group)
    for j in range(len(result)):
        for k in range(len(group)):
            result[j, k] = factors[j, k] * factors[j, -1] * weights[k]
    return result


@kernel
def scores_map(loadings: Floats, own_sds: Floats) -> Floats:
    """The matrix that takes a unit's deviation, followed by standard normal noise, to a draw of its z and f."""
    count, size = loadings.shape
    precision = np.zeros((count, count))
    for i in range(count):
        precision[i, i] = 1.0
        for j in range(count):
            for k in range(size):
                precision[i, j] += loadings[i, k] * loadings[j, k]
    inverse = invert_lower(cholesky(precision))
    to_scores, result = np.zeros((size + count, count)), np.zeros((size + count, size + count))
    copy_matrix(to_scores, cross_product(loadings, gram(inverse)))
    copy_matrix(to_scores[size:], inverse)
    add_matrix(result, product(to_scores, loadings), -1.0)
    for k in range(size + count):
        result[k, k] += k < size
        for j in range(count):
            result[k, size + j] = to_scores[k, j]
        for j in range(size + count if k < size else 0):
            result[k, j] /= own_sds[k]
    return result


@kernel
def factor_precision(loadings: Floats, own_sds: Floats) -> Floats:
    """Σ⁻¹. The map's corner is diag(1 / sds) (I + V′V)⁻¹."""
    corner, result = scores_map(loadings, own_sds), np.empty((len(own_sds), len(own_sds)))
    for i in range(len(result)):
        for j in range(i + 1):
            result[i, j] = result[j, i] = corner[i, j] / own_sds[j]
    return result


@kernel
def factor_gradient(on_loadings: Floats, factors: Floats, group: Integers) -> tuple[Floats, float]:
    """The gradient on `factors`, from the likelihood's on V and the prior's, and the prior's log density."""
    gradient, density, on_all = np.zeros(factors.shape), 0.0, 0.0
    count, n_groups, weights = len(on_loadings), _count_groups(group), _weights(factors, group)
    for k in range(len(group)):
        on_weight = 0.0
        for j in range(count):
            slope = on_loadings[j, k] * weights[k]
            gradient[j, k] = slope * factors[j, -1] - factors[j, k]
            gradient[j, -1] += slope * factors[j, k]
            on_weight += WEIGHT_SD * slope * factors[j, k] * factors[j, -1]
            density -= factors[j, k] * factors[j, k] / 2
        gradient[-1, group[k]] += on_weight
        on_all += on_weight
    for g in range(n_groups):
        gradient[-1, g] -= on_all / n_groups + factors[-1, g]
        density -= factors[-1, g] * factors[-1, g] / 2
    whole, pulls = 0.0, np.zeros(count)
    for scale in STRENGTH_SCALES:
        weight = 1.0
        for j in range(count):
            weight *= (1 + (factors[j, -1] / scale) ** 2 / STRENGTH_DF) ** (-(STRENGTH_DF + 1) / 2) / scale
        whole += weight
        for j in range(count):
            pulls[j] += weight * (STRENGTH_DF + 1) * factors[j, -1] / (STRENGTH_DF * scale**2 + factors[j, -1] ** 2)
    for j in range(count):
        gradient[j, -1] -= pulls[j] / whole
    return gradient, density + math.log(whole)
