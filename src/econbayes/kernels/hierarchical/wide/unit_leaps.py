"""The shard's side of the joint move: every unit's standardised deviation z, and its momentum."""

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.hierarchical.operations import operation
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.hierarchical.shard import Shard
from econbayes.kernels.hierarchical.shifting import END, START, UNDER_WAY
from econbayes.kernels.hierarchical.unit_moves import LONGEST_STEP
from econbayes.kernels.hierarchical.units import BLOCKS_AT_ONCE, fill_residuals
from econbayes.kernels.jit.compiling import boolean, unsigned
from econbayes.kernels.jit.simd import (
    blank,
    blank_singles,
    double,
    lanes,
    scratch,
    scratch_singles,
    single,
    total,
    where,
)
from econbayes.kernels.likelihoods.panels import log_likelihood, rough_gradient
from econbayes.kernels.math.hmc import leapfrog_lengths
from econbayes.kernels.math.lane_products import add_outer_products, in_singles, multiply, nonzero_spans
from econbayes.kernels.math.linalg import transpose
from econbayes.kernels.math.random import fill_normal

# The last rows of the loadings, and of their gradient, counted from the end.
N_EXTRA = 4
OWN, OWN_SPEED, OWN_LIGHTNESS, SPEED = range(-N_EXTRA, 0)
OWN_SQUARES, DENSITY = -2, -1


@operation
def release_units(shard: Shard, population: Population, to_standard: Floats) -> None:
    """Store z = (β − μ − Δ′w, noise) · to_standard[0] and then the regressors, and draw the momentum."""
    units, trial, size, n_standard = shard.units, shard.trial, len(population.centre), to_standard.shape[1]
    gap, spans = blank(max(units.coef.shape[1], n_standard)), nonzero_spans(to_standard[0])
    for block in range(len(units.coef)):
        fill_residuals(units, block, population.shared, lanes(gap))
        for k in range(size):
            lanes(gap)[k] -= population.mean[0, k]
        fill_normal(units.streams[block], gap[size:n_standard])
        multiply(gap, to_standard[0], spans, trial.deviations[block])
        for row in range(len(population.shared)):
            lanes(trial.deviations)[block, n_standard + row] = lanes(units.regressors)[block, row]
        fill_normal(units.streams[block], trial.momentum[block])


@operation
def leap_units(shard: Shard, loadings: Floats, step: float, stage: int) -> Floats:
    """A drift, except at the start, and a kick. Returns the log likelihood's gradient on the loadings.

    A unit's coefficients are (z, 1, w) times the rows before the last `N_EXTRA`. Where z is longer than that needs, its
    first entries are the unit's own tastes, which each load on one term, by the row `OWN`. The other rows have the
    speeds of z, and a further factor for the own tastes' drift. A unit whose own step is short has as much less speed.

    The result's row `OWN_SQUARES` sums the squares of the own tastes' momenta. At the start and at the end, its row
    `DENSITY` begins with the units' log density, with a standard normal momentum included.
    """
    units, trial, matrix, own = shard.units, shard.trial, loadings[0, :-N_EXTRA], loadings[0, OWN]
    (n_features, n_terms), size = matrix.shape, trial.momentum.shape[1]
    n_dense = n_features - units.regressors.shape[1]
    n_own, speed, drift_speed = size - n_dense, np.empty(size), np.empty(size)
    for j in range(size):
        speed[j] = loadings[0, OWN_SPEED, j] if j < n_own else loadings[0, SPEED, j - n_own]
        drift_speed[j] = speed[j] * (loadings[0, OWN_LIGHTNESS, j] if j < n_own else 1.0)
    features, momentum, label = lanes(trial.deviations), lanes(trial.momentum), lanes(units.label)
    likelihood = shard.likelihood if stage == START else trial.likelihood
    rough_matrix, back = in_singles(matrix), in_singles(transpose(matrix[:n_dense]))
    spans, back_spans = nonzero_spans(matrix), nonzero_spans(back)
    at_once, result = min(len(units.coef), BLOCKS_AT_ONCE), np.zeros(loadings.shape)
    rough_features, rough_coef = scratch_singles((at_once, n_features)), scratch_singles(n_terms)
    pull, coef, density = scratch_singles(size), scratch(n_terms), double(0.0)
    on_own, own_squares = lanes(blank_singles(n_own)), lanes(blank(n_own))
    for first in range(0, len(units.coef), at_once):
        count = min(at_once, len(units.coef) - first)
        for block in range(first, first + count):
            rough, is_unit = rough_features[block - first], label[block] >= 0.0
            present = where(is_unit, single(1.0), 0.0)
            kick_length, drift_length = leapfrog_lengths(lanes(shard.tuning.step)[block] * (step / LONGEST_STEP))
            kick_length *= 1.0 if stage == UNDER_WAY else 0.5
            drift_length *= 1.0 * (stage != START)
            for j in range(size):
                features[block, j] += drift_length * drift_speed[j] * momentum[block, j]
            for j in range(n_features):
                lanes(rough)[j] = single(features[block, n_own + j]) * present
            if stage == UNDER_WAY:
                multiply(rough, rough_matrix, spans, rough_coef)
                for k in range(n_own):
                    lanes(coef)[k] = lanes(rough_coef)[k] + own[unsigned(k)] * features[block, k]
                for k in range(n_own, n_terms):
                    lanes(coef)[k] = lanes(rough_coef)[k]
                rough_gradient(shard.panel, block, coef, shard.work, likelihood.gradient[block])
            elif stage == END:
                multiply(trial.deviations[block, n_own:], matrix, spans, trial.coef[block])
                for k in range(n_own):
                    lanes(trial.coef)[block, k] += own[k] * features[block, k]
                value = log_likelihood(shard.panel, block, trial.coef[block], shard.work, likelihood.gradient[block])
                lanes(likelihood.value)[block] = value
            multiply(likelihood.gradient[block], back, back_spans, pull[n_own:])
            for k in range(n_own):
                slope = lanes(likelihood.gradient)[block, k] * present
                lanes(pull)[k] = own[unsigned(k)] * slope
                on_own[k] += slope * single(features[block, k])
            squares = double(0.0)
            for j in range(size):
                z, before = features[block, j], momentum[block, j]
                momentum[block, j] = after = before + kick_length * speed[j] * (lanes(pull)[j] - z)
                if stage != UNDER_WAY:
                    squares += z * z + (before * before if stage == START else after * after)
            for k in range(n_own):
                own_squares[k] += momentum[block, k] * momentum[block, k] * present
            density += where(is_unit, lanes(likelihood.value)[block] - 0.5 * squares, 0.0)
        add_outer_products(rough_features, likelihood.gradient[first:], count, result[0, :-N_EXTRA], boolean(False))
    for k in range(n_own):
        result[0, OWN, k], result[0, OWN_SQUARES, k] = total(on_own[k]), total(own_squares[k])
    result[0, DENSITY, 0] = 0.0 if stage == UNDER_WAY else total(density)
    return result
