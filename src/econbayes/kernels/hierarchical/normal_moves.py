"""The operations that only a hierarchical regression needs, whose units' likelihoods are exactly normal."""

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.hierarchical.operations import operation
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.hierarchical.recording import record_value
from econbayes.kernels.hierarchical.shard import Shard
from econbayes.kernels.hierarchical.unit_moves import evaluate_units, fill_unit_means, fill_unit_precisions
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.simd import WIDTH, Lanes, blank, double, lanes, maximum, sqrt, total, where
from econbayes.kernels.math.lane_linalg import factorise, forward
from econbayes.kernels.math.random import draw_gamma
from econbayes.kernels.math.special import quick_log


@kernel
def refresh_likelihood(shard: Shard) -> None:
    """Bring all that depends on the variances up to date. Here the Gaussian approximation is exact."""
    cross, precision = lanes(shard.panel.cross), lanes(shard.panel.precision)
    information, slope = lanes(shard.tuning.information), lanes(shard.tuning.slope)
    n_blocks, n_terms, _ = shard.units.coef.shape
    for block in range(n_blocks):
        for i in range(n_terms):
            slope[block, i] = cross[block, i, n_terms] * precision[block]
            for j in range(n_terms):
                information[block, i, j] = cross[block, i, j] * precision[block]
    evaluate_units(shard)


@operation
def refresh_stale_likelihood(shard: Shard) -> None:
    if np.isnan(shard.likelihood.value[0, 0]):
        refresh_likelihood(shard)


@kernel
def _squares(shard: Shard, block: int) -> Lanes:
    """Each unit's residual sum of squares, RSS."""
    return maximum(-2.0 * lanes(shard.likelihood.value)[block] / lanes(shard.panel.precision)[block], 0.0)


@operation
def sum_squares(shard: Shard) -> float:
    summed = double(0.0)
    for block in range(len(shard.panel.n_rows)):
        summed += _squares(shard, block)
    return total(summed)


@operation
def sum_log_squares(shard: Shard, df: float, scale: float) -> float:
    """Σ (df + rows) log(1 + RSS / scale), over the units with variances of their own."""
    summed, n_rows, has_variance = double(0.0), lanes(shard.panel.n_rows), lanes(shard.panel.has_own_variance)
    for block in range(len(shard.panel.n_rows)):
        summed += has_variance[block] * (df + n_rows[block]) * quick_log(1.0 + _squares(shard, block) / scale)
    return total(summed)


@operation
def draw_variances(shard: Shard, df: float, scale: float) -> float:
    """Each own σ² from its conditional, under the prior scale / χ²(df). Returns the sum of their inverses.

    The other units get scale / df.
    """
    summed, squares = 0.0, blank(1)
    for block in range(len(shard.panel.n_rows)):
        lanes(squares)[0] = _squares(shard, block)
        for lane in range(WIDTH):
            if shard.panel.has_own_variance[block, lane]:
                gamma = draw_gamma(shard.units.streams[block], (df + shard.panel.n_rows[block, lane]) / 2)
                shard.panel.precision[block, lane] = 2 * gamma / (squares[0, lane] + scale)
                summed += shard.panel.precision[block, lane]
            else:
                shard.panel.precision[block, lane] = df / scale
    refresh_likelihood(shard)
    return summed


@operation
def sum_marginal_evidence(shard: Shard, population: Population) -> Floats:
    """What the units say of a shift of all means and common coefficients, with their deviations integrated out.

    The one matrix of the result is a precision, with the linear term as a last row.
    """
    n_terms, size = population.shared.shape[1], len(population.centre)
    result = np.zeros((1, n_terms + 1, n_terms))
    information, slope, label = lanes(shard.tuning.information), lanes(shard.tuning.slope), lanes(shard.units.label)
    mean, root = lanes(blank(n_terms)), lanes(blank((size, size)))
    gradient, solved = lanes(blank(n_terms)), blank((n_terms + 1, size))
    columns = lanes(solved)
    for block in range(len(shard.units.coef)):
        fill_unit_means(shard.units, block, population, mean)
        fill_unit_precisions(label[block], population, root)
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
                result[0, j, i] += total(where(label[block] >= 0.0, entry, 0.0))
    return result


@operation
def set_common(shard: Shard, population: Population) -> None:
    coef = lanes(shard.units.coef)
    for block in range(len(shard.units.coef)):
        for k in range(len(population.centre), population.shared.shape[1]):
            coef[block, k] = population.shared[0, k]
    evaluate_units(shard)


@operation
def record_sigmas(shard: Shard, draw: int) -> None:
    for block in range(len(shard.panel.precision)):
        sigma = shard.panel.outcome_unit / sqrt(lanes(shard.panel.precision)[block])
        record_value(shard.record, block, shard.units.coef.shape[1], sigma, draw)
