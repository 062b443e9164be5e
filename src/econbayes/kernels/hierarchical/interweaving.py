"""Interweaving: Hamiltonian steps for the population that hold each unit's deviation from it fixed.

The Gibbs steps hold the units' coefficients fixed, and crawl where the data say little about each unit.
These moves are quick exactly there. They reach the units only through the operations of `shifting`.

That is the interweaving of Yu and Meng (2011).
"""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import (
    Population,
    PopulationPrior,
    add_mean_evidence,
    mean_prior_precision,
    scale_rates,
    shared_prior_block,
)
from econbayes.kernels.hierarchical.shifting import (
    END,
    START,
    UNDER_WAY,
    commit_trial,
    hold_deviations,
    shift_units,
    sum_information,
)
from econbayes.kernels.hierarchical.units import precision_roots
from econbayes.kernels.jit.compiling import boolean, integer, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.covariance import scale_root
from econbayes.kernels.math.hmc import (
    QUARTER_TURN,
    acceptance,
    count_leapfrogs,
    drift,
    jitter,
    kick,
    kick_share,
    leapfrog_lengths,
    tune_step,
)
from econbayes.kernels.math.linalg import (
    add_matrix,
    add_normal_gradient,
    cholesky,
    copy_matrix,
    cross_product,
    gram,
    inner,
    invert_lower,
    log_determinant,
    product,
    transpose,
)
from econbayes.kernels.math.random import draw_uniform, fill_normal

# Half a turn. The move then overshoots, as in over-relaxation, which doubles the mixing of a quarter turn.
_TRAJECTORY = 3.1
_COMPONENT_TRAJECTORY = 4.2  # half a turn of the slower directions, in which the metric is too heavy
_MOST_LEAPFROGS = 12.0
_LONGEST_STEP = QUARTER_TURN / 2


@by_reference
class InterweavingTuning(NamedTuple):
    steps: Floats  # of the moves of the components, of the shared coefficients and of the scales
    precision: Floats  # the average of R Σ⁻¹ R′, where R′R is the inverse-Wishart's scale


@kernel
def average_precision(population: Population, prior: PopulationPrior, tuning: InterweavingTuning, share: float) -> None:
    root = scale_root(prior.cov, population.scales)
    add_matrix(tuning.precision, tuning.precision, -share)
    for c in range(len(population.weights)):
        relative = product(product(root, population.precision[c]), transpose(root))
        add_matrix(tuning.precision, relative, share * population.weights[c])


@kernel
def _typical_precision(population: Population, prior: PopulationPrior, tuning: InterweavingTuning) -> Floats:
    """A guess at Σ⁻¹ that follows the current scales. A metric must not depend on Σ itself, which is moving."""
    root = scale_root(prior.cov, population.scales)
    inverse = product(gram(invert_lower(cholesky(gram(root)))), transpose(root))
    return product(product(inverse, tuning.precision), transpose(inverse))


@kernel
def _add_component_prior(
    gradient: Floats,
    position: Floats,
    population: Population,
    prior: PopulationPrior,
    prior_scale: Floats,
    precision: Floats,
) -> float:
    """Add the prior's gradient on `position` = (F′; μ′), where Σ = F F′. Writes Σ⁻¹, and returns the log density.

    The density of an unrestricted square F is that of Σ times |det F|.
    """
    centre, size = population.centre, len(population.centre)
    factor, mean, scale = position[:size], position[size], prior_scale.copy()
    root = cholesky(gram(factor))
    copy_matrix(precision, gram(invert_lower(root)))
    power = add_mean_evidence(scale, population, prior, mean) + size
    pull = cross_product(scale, precision)
    for k in range(size):
        pull[k, k] -= power
    add_matrix(gradient, product(factor, cross_product(precision, pull)), 1.0)
    density = add_normal_gradient(gradient[size], mean_prior_precision(population, prior, precision), centre, mean)
    return density - power * log_determinant(root) - inner(prior_scale, precision) / 2


@kernel
def stage_of(leapfrog: int, n_leapfrogs: int) -> int:
    return START if leapfrog == 0 else UNDER_WAY if leapfrog < n_leapfrogs else END


@kernel
def interweave_components(
    shards: Shards, population: Population, prior: PopulationPrior, tuning: InterweavingTuning, gain: float
) -> float:
    """Move each component's μ and F with βᵢ = μ + F zᵢ + Δ′wᵢ and zᵢ fixed. Returns the mean acceptance rate.

    The components are independent given the rest, so each is accepted or rejected on its own. All columns of
    F share one metric. The move therefore commutes with rotations of F, and any square root may start it.
    """
    n_components, size = population.mean.shape
    stream, roots = population.stream, precision_roots(population)
    summed = hold_deviations(shards, population)
    prior_scale, typical = gram(scale_root(prior.cov, population.scales)), _typical_precision(population, prior, tuning)

    shape = (n_components, size + 1, size)
    start, shift, momentum = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    # The inverse root for F's columns, the root for μ, and the transpose of the first.
    metrics = np.zeros((n_components, 3, size, size))
    lengths, log_ratio = np.zeros((n_components, 2)), np.zeros(n_components)
    for c in range(n_components):
        copy_matrix(start[c], invert_lower(roots[c]))
        for k in range(size):
            start[c, size, k] = population.mean[c, k]
        add_matrix(metrics[c, 0], typical, population.df[0] + size)
        add_matrix(metrics[c, 1], mean_prior_precision(population, prior, typical), 1.0)
        for part in range(2):
            add_matrix(metrics[c, part], summed[c], 1.0)
            copy_matrix(metrics[c, part], cholesky(metrics[c, part]))
        copy_matrix(metrics[c, 0], invert_lower(metrics[c, 0]))
        copy_matrix(metrics[c, 2], transpose(metrics[c, 0]))
        fill_normal(stream, momentum[c])
        lengths[c, 0], lengths[c, 1] = leapfrog_lengths(jitter(stream, tuning.steps[0]))
        log_ratio[c] = inner(momentum[c], momentum[c]) / 2

    n_leapfrogs = count_leapfrogs(_COMPONENT_TRAJECTORY, tuning.steps[0], _MOST_LEAPFROGS)
    precision, position = population.precision.copy(), np.zeros((size + 1, size))
    for leapfrog in range(n_leapfrogs + 1):
        gradient = shift_units(shards, shift, boolean(True), stage_of(leapfrog, n_leapfrogs))
        for c in range(n_components):
            copy_matrix(position, start[c])
            add_matrix(position, shift[c], 1.0)
            density = _add_component_prior(gradient[c], position, population, prior, prior_scale, precision[c])
            kick_length, drift_length = kick_share(leapfrog, n_leapfrogs) * lengths[c, 0], lengths[c, 1]
            add_matrix(momentum[c], product(gradient[c, :size], metrics[c, 2]), kick_length)
            kick(momentum[c, size], metrics[c, 1], gradient[c, size], kick_length)
            if leapfrog < n_leapfrogs:
                add_matrix(shift[c], product(momentum[c, :size], metrics[c, 0]), drift_length)
                drift(shift[c, size], metrics[c, 1], momentum[c, size], drift_length)
            if leapfrog == 0:
                log_ratio[c] -= density
            elif leapfrog == n_leapfrogs:
                log_ratio[c] += density + gradient[c, -1, 0] - inner(momentum[c], momentum[c]) / 2

    accepted, rate = np.zeros((n_components, 1, 1)), 0.0
    for c in range(n_components):
        rate += population.weights[c] * acceptance(log_ratio[c])
        if draw_uniform(stream) < acceptance(log_ratio[c]):
            accepted[c, 0, 0] = 1.0
            copy_matrix(population.precision[c], precision[c])
            for k in range(size):
                population.mean[c, k] += shift[c, size, k]
    commit_trial(shards, accepted)
    tuning.steps[0] = tune_step(tuning.steps[0], rate, gain, _LONGEST_STEP)
    return rate


@kernel
def decide(shards: Shards, population: Population, log_ratio: float) -> bool:
    """Accept or reject a move of all units at once."""
    accepted = draw_uniform(population.stream) < acceptance(log_ratio)
    if accepted:
        commit_trial(shards, np.ones((1, 1, 1)))
    return accepted


@kernel
def add_shared_prior(gradient: Floats, shift: Floats, population: Population, prior: PopulationPrior) -> float:
    """Add the prior's gradient on a shift of the shared coefficients and of all means, and return the log density."""
    (n_rows, n_terms), size = shift.shape, len(population.centre)
    point, pull, mean = np.zeros(n_rows * n_terms), np.zeros(n_rows * n_terms), np.zeros(size)
    for at in range(size, n_rows * n_terms):
        point[at] = population.shared[at // n_terms, at % n_terms] + shift[at // n_terms, at % n_terms]
    density = add_normal_gradient(pull, prior.shared_precision, prior.shared_mean, point)
    for at in range(size, n_rows * n_terms):
        gradient[at // n_terms, at % n_terms] += pull[at]
    for c in range(len(population.weights)):
        for k in range(size):
            mean[k] = population.mean[c, k] + shift[0, k]
        precision = mean_prior_precision(population, prior, population.precision[c])
        density += add_normal_gradient(gradient[0], precision, population.centre, mean)
    return density


@kernel
def shared_metrics(population: Population, prior: PopulationPrior, information: Floats) -> Floats:
    """The root of the metric for each row of a shift of the shared coefficients."""
    n_rows, n_terms = population.shared.shape
    metrics = np.zeros((n_rows, n_terms, n_terms))
    for c in range(len(population.weights)):
        add_matrix(metrics[0], mean_prior_precision(population, prior, population.precision[c]), 1.0)
    for row in range(n_rows):
        add_matrix(metrics[row], shared_prior_block(population, prior, row, n_terms), 1.0)
        add_matrix(metrics[row], information, 1.0)
        copy_matrix(metrics[row], cholesky(metrics[row]))
    return metrics


@kernel
def kick_shared(momentum: Floats, metrics: Floats, gradient: Floats, n_varying: int, length: float) -> None:
    """Covariates have no effect on common terms."""
    for row in range(len(momentum)):
        kick(momentum[row, : n_varying if row else momentum.shape[1]], metrics[row], gradient[row], length)


@kernel
def drift_shared(shift: Floats, metrics: Floats, momentum: Floats, n_varying: int, length: float) -> None:
    for row in range(len(momentum)):
        drift(shift[row], metrics[row], momentum[row, : n_varying if row else momentum.shape[1]], length)


@kernel
def commit_shared(population: Population, shift: Floats) -> None:
    for k in range(len(population.centre)):
        for c in range(len(population.weights)):
            population.mean[c, k] += shift[0, k]
        shift[0, k] = 0.0
    add_matrix(population.shared, shift, 1.0)


@kernel
def interweave_shared(
    shards: Shards, population: Population, prior: PopulationPrior, tuning: InterweavingTuning, gain: float
) -> float:
    """Move the common coefficients and Δ with βᵢ − μ − Δ′wᵢ fixed. Returns the acceptance rate.

    All means move too, by one shift, since the data confound a common term with the means of the others.
    """
    (n_rows, n_terms), size = population.shared.shape, len(population.centre)
    stream, metrics = population.stream, shared_metrics(population, prior, sum_information(shards, integer(1))[0])
    shift, momentum = np.zeros((1, n_rows, n_terms)), np.zeros((n_rows, n_terms))
    fill_normal(stream, momentum)
    kick_length, drift_length = leapfrog_lengths(jitter(stream, tuning.steps[1]))
    n_leapfrogs = count_leapfrogs(_TRAJECTORY, tuning.steps[1], _MOST_LEAPFROGS)
    log_ratio = inner(momentum, momentum) / 2
    for leapfrog in range(n_leapfrogs + 1):
        gradient = shift_units(shards, shift, boolean(False), stage_of(leapfrog, n_leapfrogs))
        density = add_shared_prior(gradient[0], shift[0], population, prior)
        kick_shared(momentum, metrics, gradient[0], size, kick_share(leapfrog, n_leapfrogs) * kick_length)
        drift_shared(shift[0], metrics, momentum, size, drift_length * (leapfrog < n_leapfrogs))
        if leapfrog == 0:
            log_ratio -= density
        elif leapfrog == n_leapfrogs:
            log_ratio += density + gradient[0, -1, 0] - inner(momentum, momentum) / 2

    if decide(shards, population, log_ratio):
        commit_shared(population, shift[0])
    tuning.steps[1] = tune_step(tuning.steps[1], acceptance(log_ratio), gain, _TRAJECTORY / 3)
    return acceptance(log_ratio)


@kernel
def interweave_scales(
    shards: Shards, population: Population, prior: PopulationPrior, tuning: InterweavingTuning, gain: float
) -> float:
    """Stretch each group of terms by a factor λ: its √s, its part of every F, and so its units' deviations.

    Under a half-t prior, s and Σ otherwise hold each other in place wherever a spread is near zero. Here the
    prior of ±√s is normal, and nothing else in the prior moves. Returns the acceptance rate.
    """
    (n_components, size), n_groups = population.mean.shape, len(prior.cov.rate)
    stream, roots = population.stream, precision_roots(population)
    summed, basis_by_column = hold_deviations(shards, population), transpose(prior.cov.basis)
    # A unit's deviation is B′ diag(λ) W′z, with the loadings W = F′B⁻¹.
    loadings, metric = np.zeros((n_components, size, size)), np.zeros((n_groups, n_groups))
    stiffness, rates = np.zeros(n_groups), scale_rates(population, prior)  # the prior precision of λ
    for c in range(n_components):
        copy_matrix(loadings[c], product(invert_lower(roots[c]), prior.inverse_basis))
        information = np.zeros((size, size))
        add_matrix(information, summed[c], 1.0)
        information, spread = product(product(prior.cov.basis, information), basis_by_column), gram(loadings[c])
        for i in range(size):
            stiffness[prior.cov.group[i]] = 2 * rates[prior.cov.group[i]] * population.scales[i]
            for j in range(size):
                metric[prior.cov.group[i], prior.cov.group[j]] += information[i, j] * spread[i, j]
    stretch, momentum = np.zeros(n_groups), np.zeros((1, n_groups))
    for g in range(n_groups):
        stretch[g] = 1.0
        metric[g, g] += stiffness[g]
    metric = cholesky(metric)
    fill_normal(stream, momentum)

    n_leapfrogs = count_leapfrogs(_TRAJECTORY, 1.5 * tuning.steps[2], _MOST_LEAPFROGS)
    kick_length, drift_length = leapfrog_lengths(jitter(stream, 1.5 * tuning.steps[2]))
    log_ratio = inner(momentum, momentum) / 2
    shift, stretching = np.zeros((n_components, size + 1, size)), np.zeros((size, size))
    for leapfrog in range(n_leapfrogs + 1):
        gradient = shift_units(shards, shift, boolean(True), stage_of(leapfrog, n_leapfrogs))
        pull = np.zeros(n_groups)
        for c in range(n_components):
            projected = product(gradient[c], basis_by_column)
            log_ratio += gradient[c, -1, 0]
            for j in range(size):
                for k in range(size):
                    pull[prior.cov.group[k]] += loadings[c, j, k] * projected[j, k]
        for g in range(n_groups):
            pull[g] -= stiffness[g] * stretch[g]
        kick(momentum[0], metric, pull, kick_share(leapfrog, n_leapfrogs) * kick_length)
        if leapfrog < n_leapfrogs:
            drift(stretch, metric, momentum[0], drift_length)
            for k in range(size):
                stretching[k, k] = stretch[prior.cov.group[k]] - 1
            for c in range(n_components):
                copy_matrix(shift[c], product(product(loadings[c], stretching), prior.cov.basis))
    log_ratio -= inner(momentum, momentum) / 2
    for g in range(n_groups):
        log_ratio -= stiffness[g] * (stretch[g] * stretch[g] - 1) / 2
    for k in range(size):
        stretching[k, k] = 1 / stretch[prior.cov.group[k]]
        if population.scales[k] < prior.cov.least_scale[prior.cov.group[k]] * stretching[k, k] * stretching[k, k]:
            log_ratio = -np.inf

    if decide(shards, population, log_ratio):
        shrinking = product(product(prior.inverse_basis, stretching), prior.cov.basis)
        for c in range(n_components):
            copy_matrix(population.precision[c], gram(transpose(product(shrinking, roots[c]))))
        for k in range(size):
            population.scales[k] /= stretching[k, k] * stretching[k, k]
    tuning.steps[2] = tune_step(tuning.steps[2], acceptance(log_ratio), gain, _LONGEST_STEP)
    return acceptance(log_ratio)
