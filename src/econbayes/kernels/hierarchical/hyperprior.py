"""The steps for what a default prior learns where there are many terms. See `models.population.hyperprior`."""

import math

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.hierarchical.population import Population, PopulationPrior, scale_rates
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.math.covariance import scale_root
from econbayes.kernels.math.hmc import acceptance
from econbayes.kernels.math.linalg import cholesky, gram, inner, log_determinant
from econbayes.kernels.math.random import Stream, draw_gamma, draw_normal, draw_uniform

POOL_DF = 3.0  # heavy tails, since a real study has a few large effects, such as those of price and of "none"
N_POOLS = 2
_POOL_STEPS = 8  # a level and its multipliers hold each other in place
_DF_STEPS = 3


@kernel
def _draw_multipliers(stream: Stream, pool: Integers, squares: Floats, counts: Floats, multipliers: Floats) -> None:
    """Each pool's level given its multipliers, then each of those given the level and its group's normal values."""
    for turn in range(_POOL_STEPS * N_POOLS):
        number, shape, rate = turn % N_POOLS, 0.5, 0.5
        for group in range(len(pool)):
            if pool[group] == number:
                shape, rate = shape + POOL_DF / 2, rate + POOL_DF / 2 / multipliers[group]
        level = draw_gamma(stream, shape) / rate
        for group in range(len(pool)):
            if pool[group] == number:
                chi_square = 2 * draw_gamma(stream, (POOL_DF + counts[group]) / 2)
                multipliers[group] = (POOL_DF * level + squares[group]) / chi_square


@kernel
def wishart_divisor(margin: float, size: int) -> float:
    """c, for which an inverse-Wishart(df, c I) is of about the same size at every margin, df − size + 1."""
    return math.sqrt(margin * (margin + size - 1))


@kernel
def log_density_of_margin(
    margin: float, size: int, count: float, volume: float, trace: float, n_groups: int, squares: float
) -> float:
    """Of `count` covariances that are inverse-Wishart(df, c I), and of each group's λ = √(s / c), as far as df bears.

    `volume` and `trace` sum their log determinants and the traces of their inverses. `squares` sums each λ² times its
    rate at a margin of 1.
    """
    df, divisor = margin + size - 1, wishart_divisor(margin, size)
    density = (df * (count * size * math.log(divisor / 2) - volume) - divisor * trace) / 2
    for k in range(size):
        density -= count * math.lgamma((df - k) / 2)
    return density + n_groups / 2 * math.log(divisor / margin) - divisor / margin * squares


@kernel
def _draw_df(population: Population, prior: PopulationPrior) -> None:
    """By Metropolis steps in the log margin, with each λ fixed."""
    stream, cov, (n_components, size) = population.stream, prior.cov, population.mean.shape
    margin, rates, n_groups = population.df[0] - size + 1, scale_rates(population, prior), len(cov.rate)
    divisor, scale = wishart_divisor(margin, size), gram(scale_root(cov, population.scales))
    volume = n_components * (size * math.log(divisor) - 2 * log_determinant(cholesky(scale)))
    trace = squares = least_divisor = 0.0
    for c in range(n_components):
        volume -= 2 * log_determinant(cholesky(population.precision[c]))
        trace += inner(scale, population.precision[c]) / divisor
    for k in range(size):
        least_divisor = max(least_divisor, divisor * cov.least_scale[cov.group[k]] / population.scales[k])
        rates[cov.group[k]], squares = 0.0, squares + rates[cov.group[k]] * margin * population.scales[k] / divisor

    density = -np.inf
    for step in range(_DF_STEPS + 1):
        proposed = margin * math.exp(min(step, 1) * 5 / (size * math.sqrt(n_components)) * draw_normal(stream))
        is_allowed = (
            cov.df <= proposed + size - 1 <= prior.hyper.most_df and wishart_divisor(proposed, size) >= least_divisor
        )
        if is_allowed or step == 0:
            new = log_density_of_margin(proposed, size, float(n_components), volume, trace, n_groups, squares)
            if draw_uniform(stream) < acceptance(new - density):
                margin, density = proposed, new
    population.df[0] = margin + size - 1
    for k in range(size):
        population.scales[k] *= wishart_divisor(margin, size) / divisor


@kernel
def draw_hyperparameters(population: Population, prior: PopulationPrior) -> None:
    hyper, size = prior.hyper, len(population.centre)
    if len(hyper.mean_pool):
        squares, counts = np.zeros(size), np.zeros(size)
        for k in range(size):
            has_centre = len(prior.centre_precision) > 0
            gap = (population.centre[k] if has_centre else population.mean[0, k]) - prior.centre_mean[k]
            precision = prior.centre_precision[k, k] if has_centre else prior.mean_precision[k, k]
            squares[hyper.group[k]] += precision * gap * gap
            counts[hyper.group[k]] += 1
        _draw_multipliers(population.stream, hyper.mean_pool, squares, counts, population.mean_multipliers)
    if len(hyper.scale_pool):
        squares, counts, rates = np.zeros(size), np.zeros(size), scale_rates(population, prior)
        for k in range(size):
            group = hyper.group[k]
            squares[group] = 2 * rates[group] * population.scale_multipliers[group] * population.scales[k]
            counts[group] = 1
        _draw_multipliers(population.stream, hyper.scale_pool, squares, counts, population.scale_multipliers)
        if hyper.most_df > prior.cov.df:
            _draw_df(population, prior)
