"""The moves that only a hierarchical regression makes, since its units' likelihoods are exactly normal."""

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.compiling import integer, kernel
from econbayes.kernels.covariance import CovariancePrior, draw_scales
from econbayes.kernels.interweaving import add_shared_prior
from econbayes.kernels.lane_linalg import factorise, forward
from econbayes.kernels.lanes import WIDTH, double, lanes, total, where
from econbayes.kernels.linalg import add_matrix
from econbayes.kernels.normal_units import NormalPanel
from econbayes.kernels.population import Population, PopulationPrior, mean_prior_precision, shared_prior_block
from econbayes.kernels.random import draw_canonical_normal, draw_gamma
from econbayes.kernels.unit_moves import Shard, evaluate_units, fill_unit_priors


@kernel
def refresh_likelihood(shard: Shard, panel: NormalPanel) -> None:
    """Bring all that depends on the variances up to date. Here the Gaussian approximation is exact."""
    cross, precision = lanes(panel.cross), lanes(panel.precision)
    information, slope = lanes(shard.tuning.information), lanes(shard.tuning.slope)
    n_blocks, n_terms, _ = shard.units.coef.shape
    for block in range(n_blocks):
        for i in range(n_terms):
            slope[block, i] = cross[block, i, n_terms] * precision[block]
            for j in range(n_terms):
                information[block, i, j] = cross[block, i, j] * precision[block]
    evaluate_units(shard)


@kernel
def draw_variances(
    shard: Shard, panel: NormalPanel, population: Population, prior: CovariancePrior, scale: Floats
) -> None:
    """Each unit's σ² from its inverse-gamma conditional, then the scale that their priors share."""
    summed, count = np.zeros((1, 1)), 0
    for block in range(len(panel.n_rows)):
        for lane in range(WIDTH):
            if shard.units.label[block, lane] >= 0:
                squares = max(-2 * shard.likelihood.value[block, lane] / panel.precision[block, lane], 0.0)
                gamma = draw_gamma(shard.units.streams[block], (prior.df + panel.n_rows[block, lane]) / 2)
                panel.precision[block, lane] = 2 * gamma / (squares + scale[0] * prior.basis[0, 0] * prior.basis[0, 0])
                summed[0, 0] += panel.precision[block, lane]
                count += 1
    draw_scales(population.stream, prior, summed, count, scale)
    refresh_likelihood(shard, panel)


@kernel
def _sum_marginal_evidence(shard: Shard, population: Population, precision: Floats, linear: Floats) -> None:
    """Add what the units say of a shift of all means and common coefficients, with their deviations integrated out."""
    n_terms, size = len(linear), len(population.centre)
    information, slope, label = lanes(shard.tuning.information), lanes(shard.tuning.slope), lanes(shard.units.label)
    mean, root = lanes(np.empty((n_terms, WIDTH))), lanes(np.empty((size, size, WIDTH)))
    gradient, solved = lanes(np.empty((n_terms, WIDTH))), np.empty((n_terms + 1, size, WIDTH))
    columns = lanes(solved)
    for block in range(len(shard.units.coef)):
        fill_unit_priors(shard.units, block, population, mean, root)
        for i in range(n_terms):
            entry = double(slope[block, i])
            for j in range(n_terms):
                entry -= information[block, i, j] * mean[j]
            gradient[i] = entry
        for i in range(size):
            columns[n_terms, i] = gradient[i]
            for j in range(i + 1):
                root[i, j] += information[block, i, j]
            for j in range(n_terms):
                columns[j, i] = information[block, i, j]
        factorise(root, size)
        for j in range(n_terms + 1):
            forward(root, lanes(solved[j]), lanes(solved[j]), size)
        for i in range(n_terms):
            for j in range(n_terms + 1):
                entry = double(information[block, i, j]) if j < n_terms else gradient[i]
                for k in range(size):
                    entry -= columns[i, k] * columns[j, k]
                summed = total(where(label[block] >= 0.0, entry, 0.0))
                if j < n_terms:
                    precision[i, j] += summed
                else:
                    linear[i] += summed


@kernel
def draw_common(shard: Shard, population: Population, prior: PopulationPrior) -> None:
    """The common coefficients and a shift of all means, with the units' varying coefficients integrated out.

    Given those, a common term that differs mainly between units could hardly move. They must be drawn afresh next.
    """
    n_terms, size = population.shared.shape[1], len(population.centre)
    precision, linear = shared_prior_block(population, prior, integer(0), n_terms), np.zeros(population.shared.shape)
    add_shared_prior(linear, np.zeros(population.shared.shape), population, prior)
    for c in range(len(population.weights)):
        add_matrix(precision, mean_prior_precision(population, prior, population.precision[c]), 1.0)
    _sum_marginal_evidence(shard, population, precision, linear[0])
    shift, coef = draw_canonical_normal(population.stream, precision, linear[0]), lanes(shard.units.coef)
    for k in range(size):
        for c in range(len(population.weights)):
            population.mean[c, k] += shift[k]
    for k in range(size, n_terms):
        population.shared[0, k] += shift[k]
        for block in range(len(shard.units.coef)):
            coef[block, k] = population.shared[0, k]
    evaluate_units(shard)
