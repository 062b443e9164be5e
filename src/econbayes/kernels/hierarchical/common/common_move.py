"""One Hamiltonian step for the common coefficients, the family's own parameters, the population's mean and Δ.

Each unit follows by as much as its data would have it, as `unit_shifts` describes. Where a unit's likelihood is normal,
the step is therefore one on the posterior with the units integrated out. Holding the units' coefficients would crawl
where their data are few, and holding their deviations would where a common term differs mainly between units.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Flags, Floats, Integers
from econbayes.kernels.hierarchical.common.unit_shifts import (
    average_cross_information,
    set_point,
    shift_common,
    sum_absorbed_information,
)
from econbayes.kernels.hierarchical.interweaving import add_shared_prior, commit_shared, decide, stage_of
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import (
    Population,
    PopulationPrior,
    mean_prior_precision,
    shared_prior_block,
)
from econbayes.kernels.jit.compiling import integer, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.likelihoods.extras import ExtraTerms, chain_extras, fill_extras
from econbayes.kernels.likelihoods.panels import LOG_SCALE
from econbayes.kernels.likelihoods.rows import NUDGE
from econbayes.kernels.math.hmc import (
    acceptance,
    count_leapfrogs,
    drift,
    jitter,
    kick,
    kick_share,
    leapfrog_lengths,
    tune_step,
)
from econbayes.kernels.math.linalg import add_matrix, cholesky, copy_matrix, gram, inner, invert_lower
from econbayes.kernels.math.random import fill_normal

_TRAJECTORY = 2.0
_MOST_LEAPFROGS = 12.0


@by_reference
class CommonModel(NamedTuple):
    """The user's varying coefficients change by to_user · the coefficients that multiply the sampler's columns."""

    constrained: Integers  # among all terms
    extras: ExtraTerms
    is_free: Flags  # (extra): whether it moves
    cutpoint_precision: float  # of their normal prior, about the first
    to_user: Floats  # (varying term, term)
    centres_intercepts: bool  # whether cutpoints stand for the mean of the first varying term


@by_reference
class CommonState(NamedTuple):
    theta: Floats  # (extra)
    step: Floats  # (1)
    information: Floats  # (point, point): this and the next are averaged over warm-up
    slopes: Floats  # (point): of each entry by its own coordinate


@kernel
def _point_at(population: Population, model: CommonModel, theta: Floats, shift: Floats) -> Floats:
    """(2, point): the point after a shift of the coordinates, and each entry's slope."""
    size, n_terms = len(population.centre), population.shared.shape[1]
    point, moved = np.zeros((2, len(shift))), theta.copy()
    for k in range(len(shift)):
        point[0, k], point[1, k] = population.shared[0, k] + shift[k] if size <= k < n_terms else 0.0, 1.0
    for k in model.constrained:
        if k >= size:
            point[0, k] = math.exp(LOG_SCALE * point[0, k])
            point[1, k] = LOG_SCALE * point[0, k]
    for k in range(len(theta)):
        moved[k] += shift[n_terms + k]
        point[1, n_terms + k] = math.exp(moved[k]) if k else 1.0
    fill_extras(model.extras, moved, point[0, n_terms:])
    return point


@kernel
def _mean_natural(population: Population, model: CommonModel, k: int) -> float:
    """The population's mean of a coefficient that multiplies a column."""
    is_constrained, result = False, 0.0
    for position in model.constrained:
        is_constrained |= position == k
    for c in range(len(population.weights)):
        mean = population.mean[c, k]
        if is_constrained:
            variance = gram(invert_lower(cholesky(population.precision[c])))[k, k]
            mean = math.exp(LOG_SCALE * mean + LOG_SCALE * LOG_SCALE * variance / 2)
        result += population.weights[c] * mean
    return result


@kernel
def publish_point(shards: Shards, population: Population, model: CommonModel, state: CommonState) -> None:
    """Bring the rows' offsets up to date."""
    point, (size, n_terms) = _point_at(population, model, state.theta, np.zeros(len(state.slopes))), model.to_user.shape
    for i in range(size):
        point[1, i] = 0.0
        for k in range(size, n_terms):
            point[1, i] += model.to_user[i, k] * point[0, k]
    if model.centres_intercepts:
        point[1, 0] = 0.0
        for k in range(size):
            point[1, 0] -= model.to_user[0, k] * _mean_natural(population, model, k)
    set_point(shards, point.reshape(1, 2, len(state.slopes)))


@kernel
def average_information(
    shards: Shards, population: Population, model: CommonModel, state: CommonState, share: float
) -> None:
    is_positive, n_point = len(model.extras.terms) > 0, len(state.slopes)
    information = average_cross_information(shards, share, is_positive)[0]
    if is_positive:
        pulls = np.zeros((2, 1))
        for side in range(2):
            chain_extras(model.extras, np.full(1, state.theta[0] + side * NUDGE), pulls[side])
        information[-1, -1] = max(information[-1, -1] + (pulls[0, 0] - pulls[1, 0]) / NUDGE, 0.0)
    add_matrix(state.information, state.information, -share)
    add_matrix(state.information, information, share)
    slopes = _point_at(population, model, state.theta, np.zeros(n_point))[1]
    for k in range(n_point):
        state.slopes[k] += share * (slopes[k] - state.slopes[k])


@kernel
def _metrics(
    shards: Shards, population: Population, prior: PopulationPrior, model: CommonModel, state: CommonState
) -> tuple[Floats, Floats]:
    """The roots for the point's coordinates, and for each covariate's effects."""
    (n_rows, n_terms), size, n_point = population.shared.shape, len(population.centre), len(state.slopes)
    metric, effects = state.information.copy(), np.zeros((n_rows, size, size))
    add_matrix(metric, sum_absorbed_information(shards, population)[0], -1.0)
    for row in range(1, n_rows):
        copy_matrix(effects[row], shared_prior_block(population, prior, row, size))
        add_matrix(effects[row], metric[:size, :size], 1.0)
        copy_matrix(effects[row], cholesky(effects[row]))
    for k in range(n_point - 2, n_terms - 1, -1):  # a gap moves its own cutpoint and all above it
        for j in range(n_point):
            metric[k, j] += metric[k + 1, j]
        for j in range(n_point):
            metric[j, k] += metric[j, k + 1]
    for i in range(n_point):
        for j in range(n_point):
            is_held = max(i, j) >= n_terms and not model.is_free[0] and n_terms in (i, j)
            metric[i, j] *= 0.0 if is_held else state.slopes[i] * state.slopes[j]
        metric[i, i] += 0.5 if i >= n_terms else 1e-12 * state.information[i, i]  # for a prior, and for rounding
    add_matrix(metric, shared_prior_block(population, prior, integer(0), n_terms), 1.0)
    for c in range(len(population.weights)):
        add_matrix(metric, mean_prior_precision(population, prior, population.precision[c]), 1.0)
    return cholesky(metric), effects


@kernel
def _add_priors(
    gradient: Floats,
    shift: Floats,
    point: Floats,
    population: Population,
    prior: PopulationPrior,
    model: CommonModel,
    theta: Floats,
) -> float:
    """Turn the units' gradient on the point into the posterior's on the coordinates. Returns the priors' density."""
    shape, moved, density = population.shared.shape, theta.copy(), 0.0
    for k in range(shape[1]):
        gradient[0, k] *= point[1, k]
    for k in range(len(theta)):
        moved[k] += shift[0, shape[1] + k]
        gradient[0, shape[1] + k] -= model.cutpoint_precision * point[0, shape[1] + k]
        density -= model.cutpoint_precision * point[0, shape[1] + k] ** 2 / 2
    density += chain_extras(model.extras, moved, gradient[0, shape[1] :])
    for k in range(len(theta)):
        gradient[0, shape[1] + k] *= model.is_free[k]
    return density + add_shared_prior(gradient, _leading(shift, shape[1]), population, prior)


@kernel
def _leading(matrix: Floats, n_columns: int) -> Floats:
    result = np.zeros((len(matrix), n_columns))
    copy_matrix(result, matrix[:, :n_columns])
    return result


@kernel
def move_common(
    shards: Shards, population: Population, prior: PopulationPrior, model: CommonModel, state: CommonState, gain: float
) -> float:
    """Returns the acceptance rate. The point must then be published."""
    (n_rows, n_terms), size, n_point = population.shared.shape, len(population.centre), len(state.slopes)
    stream, (metric, effects) = population.stream, _metrics(shards, population, prior, model, state)
    shift, momentum, change = (
        np.zeros((n_rows, n_point)),
        np.zeros((n_rows, n_point)),
        np.zeros((1, n_rows + 1, n_point)),
    )
    fill_normal(stream, momentum)
    for k in range(len(state.theta)):
        momentum[0, n_terms + k] *= model.is_free[k]
    kick_length, drift_length = leapfrog_lengths(jitter(stream, state.step[0]))
    n_leapfrogs, start = count_leapfrogs(_TRAJECTORY, state.step[0], _MOST_LEAPFROGS), np.zeros(0)
    log_ratio = inner(momentum, momentum) / 2
    for leapfrog in range(n_leapfrogs + 1):
        point = _point_at(population, model, state.theta, shift[0])
        start = start if leapfrog else point[0]
        copy_matrix(change[0], shift)
        for k in range(size, n_point):
            change[0, 0, k], change[0, n_rows, k] = point[0, k] - start[k], point[0, k]
        gradient = shift_common(shards, population, change, stage_of(leapfrog, n_leapfrogs))[0]
        density = gradient[n_rows, 0] + _add_priors(gradient, shift, point, population, prior, model, state.theta)
        length = kick_share(leapfrog, n_leapfrogs) * kick_length
        for row in range(n_rows):
            root, width = (effects[row], size) if row else (metric, n_point)
            kick(momentum[row, :width], root, gradient[row, :width], length)
            drift(shift[row], root, momentum[row, :width], drift_length * (leapfrog < n_leapfrogs))
        if leapfrog == 0:
            log_ratio -= density
        elif leapfrog == n_leapfrogs:
            log_ratio += density - inner(momentum, momentum) / 2

    if decide(shards, population, log_ratio):
        commit_shared(population, _leading(shift, n_terms))
        for k in range(len(state.theta)):
            state.theta[k] += shift[0, n_terms + k]
    state.step[0] = tune_step(state.step[0], acceptance(log_ratio), gain, _TRAJECTORY / 2)
    return acceptance(log_ratio)
