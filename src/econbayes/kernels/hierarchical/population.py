"""The population of a hierarchical model, and its Gibbs steps given sums over the units.

Unit i belongs to component c with probability weights[c], and its varying coefficients are

    βᵢ ~ N(μ_c + Δ′wᵢ, Σ_c),

with wᵢ its centred covariates. Terms that are common to all units come after the varying ones.
"""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.jit.compiling import integer, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.covariance import CovariancePrior, draw_scales, scale_root
from econbayes.kernels.math.linalg import (
    add_matrix,
    add_normal_gradient,
    cholesky,
    copy_matrix,
    gram,
    log_determinant,
    product,
    transpose,
)
from econbayes.kernels.math.random import Stream, draw_gamma
from econbayes.kernels.math.relaxation import relax_normal, relax_precision


@by_reference
class Population(NamedTuple):
    weights: Floats  # (component)
    mean: Floats  # (component, varying term): μ
    precision: Floats  # (component, varying term, varying term): Σ⁻¹
    centre: Floats  # (varying term): the prior mean of every μ
    spreads: Floats  # (varying term): v, by which the prior variance of the μ about their centre is multiplied
    scales: Floats  # (varying term): s
    shared: Floats  # (1 + covariate, term): the common coefficients in row 0 and Δ in the others; zero elsewhere
    stream: Stream
    df: Floats  # (1): of the inverse-Wishart
    # These three are empty unless they are learned.
    mean_multipliers: Floats  # (group): of the prior variance of μ, or of the centre
    scale_multipliers: Floats  # (group): of the prior mean of s
    factors: Floats  # (factor + 1, varying term + 1), as in `wide.factor_form`. With any, they and s make up Σ


@by_reference
class Pools(NamedTuple):
    """As in `models.population.hyperprior`."""

    group: Integers
    mean_pool: Integers
    scale_pool: Integers
    most_df: float


@by_reference
class PopulationPrior(NamedTuple):
    """weights ~ Dirichlet(concentration);  μ_c ~ N(centre, (mean_precision / v + conjugacy · Σ_c⁻¹)⁻¹)."""

    concentration: Floats
    mean_precision: Floats
    conjugacy: float  # zero unless mean_precision is
    spread_df: float  # the terms of a spread group share one v ~ df / χ²(df)
    spread_group: Integers
    centre_mean: Floats
    centre_precision: Floats  # with no rows, the centre and v are fixed; otherwise mean_precision is diagonal
    cov: CovariancePrior  # of every Σ_c
    inverse_basis: Floats  # of that prior
    shared_mean: Floats  # of `Population.shared`, flattened
    shared_precision: Floats
    hyper: Pools
    is_independent: bool  # whether Σ_c is diagonal in that basis, each entry with the margin of the inverse-Wishart


@kernel
def _with_mean_multipliers(population: Population, prior: PopulationPrior, precision: Floats) -> Floats:
    result = precision.copy()
    for k in range(len(result) if len(population.mean_multipliers) else 0):
        result[k, k] /= population.mean_multipliers[prior.hyper.group[k]]
    return result


@kernel
def centre_prior_precision(population: Population, prior: PopulationPrior) -> Floats:
    return _with_mean_multipliers(population, prior, prior.centre_precision)


@kernel
def scale_rates(population: Population, prior: PopulationPrior) -> Floats:
    """Of the gamma prior on each group's s."""
    rates, others = prior.cov.rate.copy(), len(population.centre) - 1
    for group in range(len(population.scale_multipliers)):
        rates[group] *= (prior.cov.df - others) / (population.df[0] - others) / population.scale_multipliers[group]
    return rates


@kernel
def mean_prior_precision(population: Population, prior: PopulationPrior, precision: Floats) -> Floats:
    """The prior precision of the mean of a component whose own precision is given."""
    has_centre = len(prior.centre_precision) > 0
    result = (
        prior.mean_precision.copy() if has_centre else _with_mean_multipliers(population, prior, prior.mean_precision)
    )
    for k in range(len(result)):
        result[k, k] /= population.spreads[k]
    add_matrix(result, precision, prior.conjugacy)
    return result


@kernel
def shared_prior_block(population: Population, prior: PopulationPrior, row: int, size: int) -> Floats:
    """The prior precision of the first `size` entries of one row of the shared coefficients, given the others."""
    start = row * population.shared.shape[1]
    block = np.zeros((size, size))
    for i in range(size):
        for j in range(size):
            block[i, j] = prior.shared_precision[start + i, start + j]
    return block


@kernel
def _residual_map(population: Population, component: int) -> Floats:
    """A with A (β, 1, w) = β − μ − Δ′w."""
    size = len(population.centre)
    result = np.zeros((size, size + len(population.shared)))
    for k in range(size):
        result[k, k] = 1.0
        result[k, size] = -population.mean[component, k]
        for row in range(1, len(population.shared)):
            result[k, size + row] = -population.shared[row, k]
    return result


@kernel
def _add_unit_evidence(
    precision: Floats, linear: Floats, population: Population, moments: Floats, component: int, row: int
) -> None:
    """Add what one component's units say of a change to μ (row 0) or to a row of Δ."""
    size = len(linear)
    residual_map = _residual_map(population, component)
    add_matrix(precision, population.precision[component], moments[component, size + row, size + row])
    for j in range(size):
        residual = 0.0
        for k in range(residual_map.shape[1]):
            residual += residual_map[j, k] * moments[component, size + row, k]
        for i in range(size):
            linear[i] += population.precision[component, j, i] * residual


@kernel
def draw_weights(population: Population, prior: PopulationPrior, moments: Floats) -> None:
    """weights ~ Dirichlet(concentration + counts). `moments` is each component's sum of (β, 1, w)(β, 1, w)′."""
    weights, size = population.weights, len(population.centre)
    whole = 0.0
    for c in range(len(weights)):
        weights[c] = max(draw_gamma(population.stream, prior.concentration[c] + moments[c, size, size]), 1e-300)
        whole += weights[c]
    for c in range(len(weights)):
        weights[c] /= whole


@kernel
def _draw_spreads(population: Population, prior: PopulationPrior) -> None:
    size = len(population.centre)
    df, squares = np.zeros(size), np.zeros(size)
    for k in range(size):
        for c in range(len(population.weights)):
            gap = population.mean[c, k] - population.centre[k]
            df[prior.spread_group[k]] += 1
            squares[prior.spread_group[k]] += prior.mean_precision[k, k] * gap * gap
    for group in range(size):
        draw = (prior.spread_df + squares[group]) / (
            2 * draw_gamma(population.stream, (prior.spread_df + df[group]) / 2)
        )
        for k in range(size):
            if prior.spread_group[k] == group:
                population.spreads[k] = draw


@kernel
def draw_means(population: Population, prior: PopulationPrior, moments: Floats, overshoot: float) -> None:
    """Each μ_c from its normal conditional, then their centre and their spread from theirs."""
    size = len(population.centre)
    for c in range(len(population.weights)):
        precision, linear = mean_prior_precision(population, prior, population.precision[c]), np.zeros(size)
        add_normal_gradient(linear, precision, population.centre, population.mean[c])
        _add_unit_evidence(precision, linear, population, moments, c, integer(0))
        change = relax_normal(population.stream, precision, linear, overshoot)
        for k in range(size):
            population.mean[c, k] += change[k]
    if len(prior.centre_precision):
        precision, linear = centre_prior_precision(population, prior), np.zeros(size)
        add_normal_gradient(linear, precision, prior.centre_mean, population.centre)
        for c in range(len(population.weights)):
            component_precision = mean_prior_precision(population, prior, population.precision[c])
            add_matrix(precision, component_precision, 1.0)
            add_normal_gradient(linear, component_precision, population.mean[c], population.centre)
        change = relax_normal(population.stream, precision, linear, overshoot)
        for k in range(size):
            population.centre[k] += change[k]
        _draw_spreads(population, prior)


@kernel
def draw_covariate_effects(population: Population, prior: PopulationPrior, moments: Floats, overshoot: float) -> None:
    """Each row of Δ from its normal conditional. The covariates are uncorrelated, so the rows nearly are too."""
    size, n_terms = len(population.centre), population.shared.shape[1]
    for row in range(1, len(population.shared)):
        precision, linear = shared_prior_block(population, prior, row, size), np.zeros(size)
        for k in range(size):
            for other in range(len(prior.shared_mean)):
                gap = prior.shared_mean[other] - population.shared[other // n_terms, other % n_terms]
                linear[k] += prior.shared_precision[row * n_terms + k, other] * gap
        for c in range(len(population.weights)):
            _add_unit_evidence(precision, linear, population, moments, c, row)
        change = relax_normal(population.stream, precision, linear, overshoot)
        for k in range(size):
            population.shared[row, k] += change[k]


@kernel
def add_mean_evidence(scale: Floats, population: Population, prior: PopulationPrior, mean: Floats) -> float:
    """Add what a conjugate prior on μ says of Σ to an inverse-Wishart's scale, and return the degrees of freedom."""
    if prior.conjugacy == 0:
        return float(population.df[0])
    for i in range(len(mean)):
        for j in range(len(mean)):
            scale[i, j] += prior.conjugacy * (mean[i] - population.centre[i]) * (mean[j] - population.centre[j])
    return float(population.df[0]) + 1


@kernel
def _relax_diagonal(
    population: Population, prior: PopulationPrior, df: float, scale: Floats, current: Floats, overshoot: float
) -> Floats:
    """As `relax_precision`, for each entry in the prior's basis alone."""
    root, basis = transpose(prior.inverse_basis), prior.cov.basis
    squares, old = (
        product(product(root, scale), prior.inverse_basis),
        product(product(basis, current), transpose(basis)),
    )
    for k in range(len(root)):
        one, before = np.full((1, 1), squares[k, k]), np.full((1, 1), old[k, k])
        factor = np.sqrt(relax_precision(population.stream, df, one, before, overshoot)[0, 0])
        for j in range(len(root)):
            root[k, j] *= factor
    return gram(root)


@kernel
def draw_covariances(population: Population, prior: PopulationPrior, moments: Floats, overshoot: float) -> None:
    """Each Σ_c from its inverse-Wishart conditional, then each group's s from its gamma conditional."""
    size = len(population.centre)
    prior_scale = gram(scale_root(prior.cov, population.scales))
    pooled = np.zeros((size, size))
    for c in range(len(population.weights)):
        residual_map = _residual_map(population, c)
        scale = product(residual_map, transpose(product(residual_map, moments[c])))
        add_matrix(scale, prior_scale, 1.0)
        df = add_mean_evidence(scale, population, prior, population.mean[c]) + moments[c, size, size]
        if prior.is_independent:
            drawn = _relax_diagonal(population, prior, df - size + 1, scale, population.precision[c], overshoot)
        else:
            drawn = relax_precision(population.stream, df, scale, population.precision[c], overshoot)
        if np.isfinite(log_determinant(cholesky(drawn))):  # under an extreme prior, rounding can make it singular
            copy_matrix(population.precision[c], drawn)
        add_matrix(pooled, population.precision[c], 1.0)
    summed_df = len(population.weights) * (population.df[0] - (size - 1) * prior.is_independent)
    draw_scales(population.stream, prior.cov, scale_rates(population, prior), summed_df, pooled, population.scales)
