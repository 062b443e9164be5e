"""The moves of single units in a hierarchical model, as operations on a shard.

Both rest on a Gaussian approximation of each unit's log likelihood, slope′β − β′Hβ/2, which is averaged during
warm-up and then frozen. It only shapes proposals; the true likelihood accepts or rejects them.
"""

import math

import numpy as np

from econbayes.arrays import Floats, Singles
from econbayes.kernels.hierarchical.operations import operation
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.hierarchical.shard import Likelihood, Shard
from econbayes.kernels.hierarchical.units import (
    BLOCKS_AT_ONCE,
    Units,
    fill_offsets,
    log_heights,
    mirror,
    pick_label,
    precision_roots,
)
from econbayes.kernels.jit.compiling import boolean, kernel
from econbayes.kernels.jit.simd import (
    WIDTH,
    LaneArray,
    Lanes,
    Mask,
    blank,
    blank_singles,
    double,
    equal,
    exp,
    exponent,
    lanes,
    log,
    mantissa,
    maximum,
    minimum,
    single,
    total,
    where,
)
from econbayes.kernels.likelihoods.panels import compute_information, log_likelihood, rough_gradient
from econbayes.kernels.math.hmc import QUARTER_TURN, count_leapfrogs, kick_share, leapfrog_lengths
from econbayes.kernels.math.lane_linalg import backward, factorise, forward
from econbayes.kernels.math.lane_products import add_outer_products, in_singles, multiply, nonzero_spans
from econbayes.kernels.math.linalg import add_matrix, add_normal_gradient, cholesky, invert_lower, transpose
from econbayes.kernels.math.random import fill_normal, fill_uniform

LONGEST_STEP = 0.8
_TRAJECTORY = 2.2  # somewhat past a quarter turn, which mixed best
_MOST_LEAPFROGS = 8.0
_TARGET_ACCEPTANCE = 0.8
_GREAT_RISE = 20.0  # of a log density, beyond what a settled unit sees
_RIDGE = 1 + 2e-6  # keeps a metric positive definite in single precision


@kernel
def evaluate_units(shard: Shard) -> None:
    panel, work, units, likelihood = shard.panel, shard.work, shard.units, shard.likelihood
    value = lanes(likelihood.value)
    for block in range(len(units.coef)):
        value[block] = log_likelihood(panel, block, units.coef[block], work, likelihood.gradient[block])


@operation
def evaluate_stale_units(shard: Shard) -> None:
    """After a start, or after the units were placed."""
    if np.isnan(shard.likelihood.value[0, 0]):
        evaluate_units(shard)


@operation
def average_approximation(shard: Shard, share: float) -> None:
    """Move each unit's Gaussian approximation by `share` towards the Taylor expansion at its coefficients."""
    panel, work, units, tuning = shard.panel, shard.work, shard.units, shard.tuning
    n_terms = units.coef.shape[1]
    coef = lanes(units.coef)
    information, slope = lanes(tuning.information), lanes(tuning.slope)
    gradient, curvature = blank_singles(n_terms), blank((n_terms, n_terms))
    for block in range(len(units.coef)):
        log_likelihood(panel, block, units.coef[block], work, gradient)
        compute_information(panel, block, work, curvature)
        for i in range(n_terms):
            linear = double(lanes(gradient)[i])
            for j in range(n_terms):
                entry = lanes(curvature)[max(i, j), min(i, j)]
                information[block, i, j] += share * (entry - information[block, i, j])
                linear += entry * coef[block, j]
            slope[block, i] += share * (linear - slope[block, i])


@kernel
def accept_units(
    units: Units, likelihood: Likelihood, block: int, accepted: Mask, coef: Floats, gradient: Singles, value: Lanes
) -> None:
    """Take the proposed coefficients, with their gradient and log likelihood, in the accepted lanes."""
    old_coef, old_gradient, old_value = lanes(units.coef), lanes(likelihood.gradient), lanes(likelihood.value)
    new_coef, new_gradient = lanes(coef), lanes(gradient)
    old_value[block] = where(accepted, value, old_value[block])
    for k in range(len(coef)):
        old_coef[block, k] = where(accepted, new_coef[k], old_coef[block, k])
        old_gradient[block, k] = where(accepted, new_gradient[k], old_gradient[block, k])


@operation
def sum_score_products(shard: Shard) -> Floats:
    """The sum of g g′ over the units' gradients. Its mean over sweeps estimates their summed information."""
    gradient, n_terms = shard.likelihood.gradient, shard.units.coef.shape[1]
    sums = np.zeros((1, n_terms, n_terms))
    for first in range(0, len(gradient), BLOCKS_AT_ONCE):
        count = min(BLOCKS_AT_ONCE, len(gradient) - first)
        add_outer_products(gradient[first:], gradient[first:], count, sums[0], boolean(True))
    return mirror(sums)


@kernel
def fill_unit_means(units: Units, block: int, population: Population, mean: LaneArray) -> None:
    """Each unit's mean in its own component. It includes the common coefficients."""
    label = lanes(units.label)[block]
    fill_offsets(units, block, population.shared, mean)
    for i in range(len(population.centre)):
        entry = double(population.mean[0, i])
        for c in range(1, len(population.weights)):
            entry = where(equal(label, c), population.mean[c, i], entry)
        mean[i] += entry


@kernel
def fill_unit_precisions(label: Lanes, population: Population, precision: LaneArray) -> None:
    """The lower triangle of each unit's Σ⁻¹."""
    for i in range(len(population.centre)):
        for j in range(i + 1):
            entry = double(population.precision[0, i, j])
            for c in range(1, len(population.weights)):
                entry = where(equal(label, c), population.precision[c, i, j], entry)
            precision[i, j] = entry


@operation
def move_units(shard: Shard, population: Population, information: Floats, gain: float) -> float:
    """One Hamiltonian step for every unit, with the metric L L′ = H + Σ⁻¹. Returns the sum of the acceptance rates.

    H is each unit's own, unless `information` (1, term, term) gives one for all, who then belong to one component.
    Their step is a quarter turn, after which the overall scale is freest to move.
    """
    panel, work, units, likelihood, tuning = shard.panel, shard.work, shard.units, shard.likelihood, shard.tuning
    n_terms, size, is_shared = units.coef.shape[1], len(population.centre), information.size > 0
    coef, label, own_information = lanes(units.coef), lanes(units.label), lanes(tuning.information)
    old_gradient, old_value, steps = lanes(likelihood.gradient), lanes(likelihood.value), lanes(tuning.step)
    proposal, new_gradient = blank(n_terms), blank_singles(n_terms)
    normals, uniforms = blank(size), blank(2)
    position, gradient, momentum, uniform = lanes(proposal), lanes(new_gradient), lanes(normals), lanes(uniforms)
    mean, deviations, pulls = lanes(blank(n_terms)), blank(size), blank(size)
    deviation, pull, spans = lanes(deviations), lanes(pulls), nonzero_spans(population.precision[0])
    # The metric only steers, so single precision serves. A shared one is held as L⁻¹ and its transpose.
    n_own, given, solved = 0 if is_shared else size, blank_singles(size), blank_singles(size)
    precision, root = lanes(blank((n_own, n_own))), lanes(blank_singles((n_own, n_own)))
    metric = population.precision[0].copy() if is_shared else np.zeros((0, 0))
    add_matrix(metric, information[0], 1.0)
    inverse = invert_lower(cholesky(metric))
    lower, upper = in_singles(inverse), in_singles(transpose(inverse))
    lower_spans, upper_spans = nonzero_spans(lower), nonzero_spans(upper)
    accepted, turn = double(0.0), QUARTER_TURN if is_shared else _TRAJECTORY
    for block in range(len(units.coef)):
        fill_unit_means(units, block, population, mean)
        if not is_shared:
            if block == 0 or len(population.weights) > 1:
                fill_unit_precisions(label[block], population, precision)
            for i in range(size):
                for j in range(i + 1):
                    root[i, j] = single(precision[i, j]) + own_information[block, i, j]
                root[i, i] *= _RIDGE
            factorise(root, size)
        for k in range(n_terms):
            position[k], gradient[k] = coef[block, k], old_gradient[block, k]
        fill_normal(units.streams[block], normals)
        fill_uniform(units.streams[block], uniforms)
        n_leapfrogs = count_leapfrogs(turn, total(steps[block]) / WIDTH, _MOST_LEAPFROGS)
        angle = minimum(steps[block], 1.1 * turn / n_leapfrogs) * (0.8 + 0.4 * uniform[0])
        kick_length, drift_length = leapfrog_lengths(angle)

        value, log_ratio, rise = old_value[block], 0.0 - old_value[block], 0.0 - old_value[block]
        for leapfrog in range(n_leapfrogs + 1):
            if leapfrog:
                if is_shared:
                    multiply(given, lower, lower_spans, solved)
                else:
                    backward(root, lanes(given), lanes(solved), size)
                for k in range(size):
                    position[k] += drift_length * lanes(solved)[k]
                if leapfrog < n_leapfrogs:
                    rough_gradient(panel, block, proposal, work, new_gradient)
                else:
                    value = log_likelihood(panel, block, proposal, work, new_gradient)
            for k in range(size):
                deviation[k] = position[k] - mean[k]
            if len(population.weights) == 1:
                multiply(deviations, population.precision[0], spans, pulls)
            for i in range(size if len(population.weights) > 1 else 0):
                entry = double(0.0)
                for j in range(size):
                    entry += precision[max(i, j), min(i, j)] * deviation[j]
                pull[i] = entry
            energy = double(0.0)  # twice the kinetic energy and the population's part of the potential
            for k in range(size):
                lanes(given)[k] = gradient[k] - pull[k]
                energy += pull[k] * deviation[k]
            rise += (0.5 if leapfrog == 0 else -0.5 if leapfrog == n_leapfrogs else 0.0) * energy
            if is_shared:
                multiply(given, upper, upper_spans, solved)
            else:
                forward(root, lanes(given), lanes(solved), size)
            length = kick_share(leapfrog, n_leapfrogs) * kick_length
            for k in range(size):
                before = momentum[k]
                momentum[k] = lanes(given)[k] = after = before + length * lanes(solved)[k]
                energy += after * after if leapfrog else before * before
            if leapfrog == 0:
                log_ratio += 0.5 * energy
            elif leapfrog == n_leapfrogs:
                log_ratio -= 0.5 * energy

        chance = minimum(1.0, exp(maximum(log_ratio + value, -700.0)))
        if gain > 0:  # far out in a steep tail, the energy errs too much for even the best step to pass
            chance = where(rise + value >= _GREAT_RISE + size, 1.0, chance)
        accept_units(units, likelihood, block, uniform[1] < chance, proposal, new_gradient, value)
        accepted += where(label[block] >= 0.0, chance, 0.0)
        if gain > 0:
            steps[block] = minimum(steps[block] * exp(gain * (chance - _TARGET_ACCEPTANCE)), LONGEST_STEP)
    return total(accepted)


@operation
def jump_units(shard: Shard, population: Population, afresh: bool) -> float:
    """Propose a component and coefficients together for every unit. Returns how many units changed component.

    Under the Gaussian approximation, the component is drawn with the coefficients integrated out, and the
    coefficients keep their standardised residual. All then cancels from the Metropolis ratio but the
    approximation's error at the new coefficients and at the old. With `afresh` the residual is drawn anew too, which
    is a Gibbs step where the approximation is exact.
    """
    panel, work, units, likelihood, tuning = shard.panel, shard.work, shard.units, shard.likelihood, shard.tuning
    n_terms, size, n_components = units.coef.shape[1], len(population.centre), len(population.weights)
    coef, label, old_value = lanes(units.coef), lanes(units.label), lanes(likelihood.value)
    information, slope = lanes(tuning.information), lanes(tuning.slope)
    heights, pulls = log_heights(population, precision_roots(population)), np.zeros((n_components, size))
    for c in range(n_components):
        heights[c] += add_normal_gradient(pulls[c], population.precision[c], population.mean[c], np.zeros(size))
    proposal, new_gradient = blank(n_terms), blank_singles(n_terms)
    roots, centres = blank((n_components, size, size)), blank((n_components, size))
    uniforms = blank(2)
    position, uniform, log_weights = lanes(proposal), lanes(uniforms), lanes(blank(n_components))
    offset, linear = lanes(blank(n_terms)), lanes(blank(size))
    residuals = blank(size)
    residual, moved = lanes(residuals), lanes(blank(size))
    changed = double(0.0)
    for block in range(len(units.coef)):
        fill_offsets(units, block, population.shared, offset)
        for i in range(size):
            entry = double(slope[block, i])
            for j in range(n_terms):
                entry -= information[block, i, j] * offset[j]
            linear[i], residual[i] = entry, 0.0
        for c in range(n_components):
            # In component c, L′(β − offset) is approximately N(centre, I).
            root, centre = lanes(roots[c]), lanes(centres[c])
            for i in range(size):
                centre[i] = linear[i] + pulls[c, i]
                for j in range(i + 1):
                    root[i, j] = double(information[block, i, j]) + population.precision[c, i, j]
            factorise(root, size)
            forward(root, centre, centre, size)
            log_weight, volume = double(heights[c]), double(1.0)
            for i in range(size):
                volume *= root[i, i]
                log_weight += 0.5 * centre[i] * centre[i] + exponent(volume) * math.log(2.0)
                volume = mantissa(volume)
                entry = (coef[block, i] - offset[i]) / root[i, i] - centre[i]
                for j in range(i + 1, size):
                    entry += root[j, i] * (coef[block, j] - offset[j])
                residual[i] = where(equal(label[block], c), entry, residual[i])
            log_weights[c] = log_weight + log(volume)

        if afresh:
            fill_normal(units.streams[block], residuals)
        fill_uniform(units.streams[block], uniforms)
        new_label, _ = pick_label(log_weights, n_components, uniform[0])
        for k in range(n_terms):
            position[k] = coef[block, k]
        for c in range(n_components):
            for k in range(size):
                moved[k] = residual[k] + lanes(centres)[c, k]
            backward(lanes(roots[c]), moved, moved, size)
            for k in range(size):
                position[k] = where(equal(new_label, c), moved[k] + offset[k], position[k])

        value = log_likelihood(panel, block, proposal, work, new_gradient)
        log_ratio = value - old_value[block]
        for i in range(size):
            entry = double(slope[block, i])
            for j in range(n_terms):
                entry -= 0.5 * information[block, i, j] * (position[j] + coef[block, j])
            log_ratio -= entry * (position[i] - coef[block, i])
        accepted = (uniform[1] < exp(log_ratio)) & (label[block] >= 0.0)
        accept_units(units, likelihood, block, accepted, proposal, new_gradient, value)
        changed += where(accepted, where(equal(new_label, label[block]), 0.0, double(1.0)), 0.0)
        label[block] = where(accepted, new_label, label[block])
    return total(changed)
