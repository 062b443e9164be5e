"""The shard's side of the joint move: every unit's standardised deviation z, and its momentum."""

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.hierarchical.operations import operation
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.hierarchical.shard import Shard
from econbayes.kernels.hierarchical.shifting import END, START, UNDER_WAY
from econbayes.kernels.hierarchical.unit_moves import LONGEST_STEP
from econbayes.kernels.hierarchical.units import BLOCKS_AT_ONCE, fill_residuals, standardise
from econbayes.kernels.jit.compiling import boolean
from econbayes.kernels.jit.simd import blank, double, lanes, scratch, scratch_singles, single, total, where
from econbayes.kernels.likelihoods.panels import log_likelihood, rough_gradient
from econbayes.kernels.math.hmc import leapfrog_lengths
from econbayes.kernels.math.lane_products import add_outer_products, in_singles, multiply, nonzero_spans
from econbayes.kernels.math.linalg import transpose
from econbayes.kernels.math.random import fill_normal


@operation
def release_units(shard: Shard, population: Population, inverse: Floats) -> None:
    """Store z = (β − μ − Δ′w) · inverse[0] and then the regressors, and draw the momentum."""
    units, trial, size = shard.units, shard.trial, len(population.centre)
    residual, gap, spans = lanes(blank(units.coef.shape[1])), blank(size), nonzero_spans(inverse[0])
    for block in range(len(units.coef)):
        fill_residuals(units, block, population.shared, residual)
        standardise(residual, population.mean[0], inverse[0], spans, gap, trial.deviations[block])
        for row in range(len(population.shared)):
            lanes(trial.deviations)[block, size + row] = lanes(units.regressors)[block, row]
        fill_normal(units.streams[block], trial.momentum[block])


@operation
def leap_units(shard: Shard, loadings: Floats, step: float, stage: int) -> Floats:
    """A drift, except at the start, and a kick. Returns the log likelihood's gradient on the loadings.

    A unit's coefficients are (z, 1, w) · loadings[0], but for its last row, which is the speed of each entry of z.
    At the start and at the end, that row of the result begins with the units' log density, momentum included.
    A unit whose own step is short is given as much less speed.
    """
    units, trial, size = shard.units, shard.trial, shard.trial.momentum.shape[1]
    matrix, speed = loadings[0, :-1], loadings[0, -1]
    n_features, n_terms = matrix.shape
    features, momentum, label = lanes(trial.deviations), lanes(trial.momentum), lanes(units.label)
    likelihood = shard.likelihood if stage == START else trial.likelihood
    rough_matrix, back = in_singles(matrix), in_singles(transpose(matrix[:size]))
    spans, back_spans = nonzero_spans(matrix), nonzero_spans(back)
    at_once, result = min(len(units.coef), BLOCKS_AT_ONCE), np.zeros(loadings.shape)
    rough_features, rough_coef = scratch_singles((at_once, n_features)), scratch_singles(n_terms)
    pull, coef, density = scratch_singles(size), scratch(n_terms), double(0.0)
    for first in range(0, len(units.coef), at_once):
        count = min(at_once, len(units.coef) - first)
        for block in range(first, first + count):
            rough, is_unit = rough_features[block - first], label[block] >= 0.0
            present = where(is_unit, single(1.0), 0.0)
            kick_length, drift_length = leapfrog_lengths(lanes(shard.tuning.step)[block] * (step / LONGEST_STEP))
            kick_length *= 1.0 if stage == UNDER_WAY else 0.5
            drift_length *= 1.0 * (stage != START)
            for j in range(size):
                features[block, j] = z = features[block, j] + drift_length * speed[j] * momentum[block, j]
                lanes(rough)[j] = single(z) * present
            for j in range(size, n_features):
                lanes(rough)[j] = features[block, j]
            if stage == UNDER_WAY:
                multiply(rough, rough_matrix, spans, rough_coef)
                for k in range(n_terms):
                    lanes(coef)[k] = lanes(rough_coef)[k]
                rough_gradient(shard.panel, block, coef, shard.work, likelihood.gradient[block])
            elif stage == END:
                multiply(trial.deviations[block], matrix, spans, trial.coef[block])
                value = log_likelihood(shard.panel, block, trial.coef[block], shard.work, likelihood.gradient[block])
                lanes(likelihood.value)[block] = value
            multiply(likelihood.gradient[block], back, back_spans, pull)
            squares = double(0.0)
            for j in range(size):
                z, before = features[block, j], momentum[block, j]
                momentum[block, j] = after = before + kick_length * speed[j] * (lanes(pull)[j] - z)
                if stage != UNDER_WAY:
                    squares += z * z + (before * before if stage == START else after * after)
            density += where(is_unit, lanes(likelihood.value)[block] - 0.5 * squares, 0.0)
        add_outer_products(rough_features, likelihood.gradient[first:], count, result[0, :-1], boolean(False))
    result[0, -1, 0] = 0.0 if stage == UNDER_WAY else total(density)
    return result
