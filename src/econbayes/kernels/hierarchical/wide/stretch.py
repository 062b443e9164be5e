"""A move of the overall scale: all means are multiplied by eᵃ, and all deviations from them by eᵇ.

With few outcomes a term, the units hold that scale several times more tightly than the data do, and it diffuses only
as fast as they forget their places. Their own moves make them forget at a quarter of the joint move's cost, and this
move then needs one likelihood. It is an over-relaxed Newton step, whose curvature is that of the units' scores.
"""

import math

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.hierarchical.interweaving import add_shared_prior, commit_shared, decide
from econbayes.kernels.hierarchical.operations import Shards, operation
from econbayes.kernels.hierarchical.population import Population, PopulationPrior, scale_rates
from econbayes.kernels.hierarchical.shard import Shard
from econbayes.kernels.hierarchical.unit_moves import fill_unit_means
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.simd import blank, double, lanes, total, where
from econbayes.kernels.likelihoods.panels import log_likelihood
from econbayes.kernels.math.hmc import acceptance
from econbayes.kernels.math.linalg import add_matrix, cholesky, inner, log_determinant, solve_lower, solve_upper
from econbayes.kernels.math.random import draw_normal

_OVERSHOOT = 0.6  # more magnifies the error of the curvature


@operation
def stretch_units(shard: Shard, population: Population, a: float, b: float) -> Floats:
    """Make that the trial. Returns the lower triangle of Σ s s′, where s is a unit's scores on a and b and then 1.

    Its last entry is the log likelihood instead.
    """
    units, n_terms, is_trial = shard.units, shard.units.coef.shape[1], a != 0 or b != 0
    likelihood, coef = shard.trial.likelihood if is_trial else shard.likelihood, lanes(units.coef)
    mean, sums, of_means, of_deviations = lanes(blank(n_terms)), lanes(blank((3, 3))), math.exp(a), math.exp(b)
    for block in range(len(units.coef)):
        fill_unit_means(units, block, population, mean)
        if is_trial:
            for k in range(n_terms):
                lanes(shard.trial.coef)[block, k] = of_means * mean[k] + of_deviations * (coef[block, k] - mean[k])
            value = log_likelihood(shard.panel, block, shard.trial.coef[block], shard.work, likelihood.gradient[block])
            lanes(likelihood.value)[block] = value
        on_a = on_b = double(0.0)
        for k in range(n_terms):
            on_a += lanes(likelihood.gradient)[block, k] * mean[k]
            on_b += lanes(likelihood.gradient)[block, k] * (coef[block, k] - mean[k])
        is_unit = lanes(units.label)[block] >= 0.0
        on_a, on_b = where(is_unit, of_means * on_a, 0.0), where(is_unit, of_deviations * on_b, 0.0)
        sums[0, 0] += on_a * on_a
        sums[1, 0] += on_a * on_b
        sums[1, 1] += on_b * on_b
        sums[2, 0] += on_a
        sums[2, 1] += on_b
        sums[2, 2] += where(is_unit, lanes(likelihood.value)[block], 0.0)
    result = np.zeros((1, 3, 3))
    for i in range(3):
        for j in range(i + 1):
            result[0, i, j] = total(sums[i, j])
    return result


@kernel
def _expand(
    shards: Shards, population: Population, prior: PopulationPrior, means: Floats, a: float, b: float
) -> tuple[float, Floats, Floats]:
    """At that stretch: the log density times det L, the curvature's root L, and L⁻¹ times the gradient."""
    sums, (n_rows, n_terms), size = stretch_units(shards, population, a, b)[0], means.shape, len(population.centre)
    shift, pull, count = np.zeros(means.shape), np.zeros(means.shape), n_terms + (n_rows - 1) * size
    add_matrix(shift, means, math.exp(a) - 1)
    density = sums[2, 2] + add_shared_prior(pull, shift, population, prior) + count * a
    rates, squares = scale_rates(population, prior), 0.0
    for k in range(size):
        group, scale = prior.cov.group[k], population.scales[k] * math.exp(2 * b)
        rates[group], squares = 0.0, squares + rates[group] * scale
        density -= np.inf if scale < prior.cov.least_scale[group] else 0.0
    curvature, gradient = np.zeros((2, 2)), np.zeros(2)
    add_matrix(curvature, sums, 1.0)
    curvature[0, 0] += 2 * count
    curvature[1, 1] += 4 * squares + 1
    gradient[0] = sums[2, 0] + math.exp(a) * inner(means, pull) + count
    gradient[1] = sums[2, 1] + len(rates) - 2 * squares
    root = cholesky(curvature)
    solve_lower(root, gradient)
    return density + len(rates) * b - squares + log_determinant(root), root, gradient


@kernel
def stretch(shards: Shards, population: Population, prior: PopulationPrior) -> float:
    """For one normal whose prior has scales, which move along. Returns the acceptance rate."""
    means, spread = population.shared.copy(), math.sqrt(1 - _OVERSHOOT**2)
    add_matrix(means, population.mean, 1.0)
    density, root, change = _expand(shards, population, prior, means, 0.0, 0.0)
    log_ratio = -density
    for k in range(2):
        noise = draw_normal(population.stream)
        change[k], log_ratio = (1 + _OVERSHOOT) * change[k] + spread * noise, log_ratio + noise * noise / 2
    solve_upper(root, change)
    density, root, gradient = _expand(shards, population, prior, means, change[0], change[1])
    for k in range(2):
        noise = (root[0, k] * change[0] + root[1, k] * change[1] + (1 + _OVERSHOOT) * gradient[k]) / spread
        log_ratio -= noise * noise / 2
    if decide(shards, population, log_ratio + density):
        shift = np.zeros(means.shape)
        add_matrix(shift, means, math.exp(change[0]) - 1)
        commit_shared(population, shift)
        add_matrix(population.precision[0], population.precision[0], math.exp(-2 * change[1]) - 1)
        for k in range(len(population.scales)):
            population.scales[k] *= math.exp(2 * change[1])
    return acceptance(log_ratio + density)
