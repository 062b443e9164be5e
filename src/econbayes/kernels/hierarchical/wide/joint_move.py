"""One Hamiltonian trajectory for a normal population and all its units together.

With many terms and few outcomes a unit, the units and the covariance hold each other in place, and steps that take
turns are a random walk of tens or hundreds of sweeps. A trajectory on which both move crosses that distance in its
square root. The coordinates are those in which the posterior is nearest to independent normals: the units' deviations
are standardised, and Σ is held as a *root* and each group's λ = √(s / c). B and s are those of the covariance's prior,
and c is `wishart_divisor`. The root is the W of `wishart_form`, or the `factors` of `factor_form`.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.hierarchical.hyperprior import wishart_divisor
from econbayes.kernels.hierarchical.interweaving import (
    add_shared_prior,
    commit_shared,
    decide,
    drift_shared,
    kick_shared,
    shared_metrics,
    stage_of,
)
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import Population, PopulationPrior, scale_rates
from econbayes.kernels.hierarchical.wide.factor_form import (
    factor_gradient,
    factor_loadings,
    factor_precision,
    scores_map,
)
from econbayes.kernels.hierarchical.wide.unit_leaps import (
    DENSITY,
    N_EXTRA,
    OWN,
    OWN_LIGHTNESS,
    OWN_SPEED,
    OWN_SQUARES,
    SPEED,
    leap_units,
    release_units,
)
from econbayes.kernels.hierarchical.wide.wishart_form import add_wishart_prior, precision_root, wishart_root
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.hmc import acceptance, count_leapfrogs, jitter, kick_share, leapfrog_lengths
from econbayes.kernels.math.linalg import (
    add_matrix,
    copy_matrix,
    cross_product,
    gram,
    inner,
    product,
    transpose,
)
from econbayes.kernels.math.random import fill_normal

_MOST_LEAPFROGS = 256.0
_JITTER = 0.15  # less than elsewhere, since the energy's error grows so steeply with the step
_DIVERGED = 100.0


@by_reference
class JointTuning(NamedTuple):
    """A speed is the reciprocal root of a mass. The scalars are each group's λ, and then log(df − terms + 1)."""

    n_units: int
    information: Floats  # (term, term): summed over the units
    frame: Floats  # R, with a determinant of ±1; empty where there are factors
    inverse_frame: Floats
    root_speed: Floats  # zero above the diagonal of W
    scalar_speed: Floats  # zero for df if that is fixed
    unit_speed: Floats  # of z, and then of any factor scores
    following: Floats  # (1): the power in `_own_masses`
    trajectory: Floats  # its step, and its length
    stretches: Floats  # (1): how many come before it, rounded down


@kernel
def _scale_columns(matrix: Floats, scales: Floats) -> Floats:
    """Only as many as there are scales."""
    result = np.zeros((len(matrix), len(scales)))
    for j in range(len(matrix)):
        for k in range(len(scales)):
            result[j, k] = matrix[j, k] * scales[k]
    return result


@kernel
def _diagonal_of(basis: Floats) -> Floats:
    """Empty unless that is all it has, as a default prior's basis does."""
    diagonal, n_others = np.zeros(len(basis)), 0
    for j in range(len(basis)):
        diagonal[j] = basis[j, j]
        for k in range(len(basis)):
            n_others += j != k and basis[j, k] != 0
    return np.zeros(0) if n_others else diagonal


@kernel
def _times(matrix: Floats, basis: Floats, diagonal: Floats) -> Floats:
    """The matrix's leading columns times the basis."""
    return _scale_columns(matrix, diagonal) if len(diagonal) else cross_product(transpose(matrix)[: len(basis)], basis)


@kernel
def _term_scales(scalars: Floats, prior: PopulationPrior) -> Floats:
    """Each term's λ. Where the prior has no groups, s is 1."""
    size = len(prior.cov.basis)
    scales, fixed = np.zeros(size), wishart_divisor(math.exp(scalars[-1]), size) ** -0.5
    for k in range(size):
        scales[k] = scalars[prior.cov.group[k]] if len(prior.cov.rate) else fixed
    return scales


@kernel
def _whitener(scalars: Floats, prior: PopulationPrior, tuning: JointTuning) -> Floats:
    """B⁻¹ diag(1 / λ) R⁻¹."""
    scales = _term_scales(scalars, prior)
    for k in range(len(scales)):
        scales[k] = 1 / scales[k]
    return product(_scale_columns(prior.inverse_basis, scales), tuning.inverse_frame)


@kernel
def _own_sds(scalars: Floats, prior: PopulationPrior) -> Floats:
    """λ B, where B is diagonal."""
    sds = _term_scales(scalars, prior)
    for k in range(len(sds)):
        sds[k] *= prior.cov.basis[k, k]
    return sds


@kernel
def _own_masses(own_sds: Floats, tuning: JointTuning) -> tuple[Floats, Floats]:
    """What the mass of each own taste is multiplied by, and the derivative of its log by the log of the sd.

    Under a fixed mass, a larger sd makes all those tastes swing faster, and the energy for that holds the sd in place.
    A mass that follows the curvature frees it.
    """
    masses, slopes, power = np.empty(len(own_sds)), np.empty(len(own_sds)), tuning.following[0]
    for k in range(len(own_sds)):
        signal = own_sds[k] ** 2 * tuning.information[k, k] / tuning.n_units
        masses[k], slopes[k] = (1 + signal) ** power, 2 * power * signal / (1 + signal)
    return masses, slopes


@kernel
def _follow_masses(
    lightness: Floats,
    first_masses: Floats,
    squares: Floats,
    scalars: Floats,
    prior: PopulationPrior,
    tuning: JointTuning,
    step: float,
) -> tuple[Floats, float]:
    """Write the own tastes' first masses over those halfway through a drift, given their momenta's summed squares.

    Returns the gradient of the momenta's log density on the scalars, and that log density less a standard normal's.
    """
    masses, slopes = _own_masses(_own_sds(scalars, prior)[: len(first_masses)], tuning)
    gradient, excess, (kick_length, drift_length) = np.zeros(len(scalars)), 0.0, leapfrog_lengths(step)
    for k in range(len(masses)):
        lightness[k], group = first_masses[k] / masses[k], prior.cov.group[k]
        kinetic = lightness[k] * squares[k] * drift_length / kick_length  # it acts for as long as the drift does
        gradient[group] += (kinetic - tuning.n_units) * slopes[k] / (2 * scalars[group])
        excess += ((1 - lightness[k]) * squares[k] + tuning.n_units * math.log(lightness[k])) / 2
    return gradient, excess


@kernel
def _release(
    shards: Shards, population: Population, prior: PopulationPrior, tuning: JointTuning
) -> tuple[Floats, Floats]:
    """Standardise the units. Returns the population's scalars and its root."""
    size, scalars = len(population.centre), np.zeros(len(prior.cov.rate) + 1)
    margin = population.df[0] - size + 1
    for k in range(size if len(prior.cov.rate) else 0):
        scalars[prior.cov.group[k]] = math.sqrt(population.scales[k] / wishart_divisor(margin, size))
    scalars[-1] = math.log(margin)
    if len(population.factors):
        root = population.factors.copy()
        to_standard = scores_map(factor_loadings(root, prior.cov.group), _own_sds(scalars, prior))
    else:
        whitener = _whitener(scalars, prior, tuning)
        root = wishart_root(population.precision[0], whitener)
        to_standard = precision_root(root, whitener)
    release_units(shards, population, to_standard.reshape(1, *to_standard.shape))
    return scalars, root


@kernel
def _commit(population: Population, prior: PopulationPrior, tuning: JointTuning, scalars: Floats, root: Floats) -> None:
    size, margin = len(population.centre), math.exp(scalars[-1])
    if len(population.factors):
        copy_matrix(population.factors, root)
        loadings = factor_loadings(root, prior.cov.group)
        copy_matrix(population.precision[0], factor_precision(loadings, _own_sds(scalars, prior)))
    else:
        copy_matrix(population.precision[0], gram(transpose(precision_root(root, _whitener(scalars, prior, tuning)))))
    for k in range(size if len(prior.cov.rate) else 0):
        population.scales[k] = scalars[prior.cov.group[k]] ** 2 * wishart_divisor(margin, size)
    if tuning.scalar_speed[-1] > 0:
        population.df[0] = margin + size - 1


@kernel
def _scale_gradient(on_terms: Floats, dense: Floats, on_own: Floats, prior: PopulationPrior) -> Floats:
    """The likelihood's on the scalars, from that on dense · diag(λ) and that on any own tastes' sds."""
    size, gradient = dense.shape[1], np.zeros(len(prior.cov.rate) + 1)
    on_scales = np.zeros(size)
    for j in range(len(dense)):
        for k in range(size):
            on_scales[k] += on_terms[j, k] * dense[j, k]
    for k in range(size if len(prior.cov.rate) else 0):
        gradient[prior.cov.group[k]] += on_scales[k] + on_own[k] * prior.cov.basis[k, k]
    return gradient


@kernel
def _add_scale_prior(on_scalars: Floats, scalars: Floats, rates: Floats, weight: float) -> float:
    """Add the gradient on the λs of a log density that is −weight · Σ rate λ², and return that sum."""
    squares = 0.0
    for group in range(len(rates)):
        on_scalars[group] -= 2 * weight * rates[group] * scalars[group]
        squares += rates[group] * scalars[group] * scalars[group]
    return squares


@kernel
def _leap_scalars(
    scalars: Floats, momentum: Floats, gradient: Floats, speed: Floats, kick: float, drift: float, margins: Floats
) -> None:
    """They bounce off their bounds, which are `margins` for the last, and zero for the others."""
    for at in range(len(scalars)):
        momentum[at] += kick * speed[at] * gradient[at]
        scalars[at] += drift * speed[at] * momentum[at]
        low, high = (margins[0], margins[1]) if at == len(scalars) - 1 else (0.0, np.inf)
        while speed[at] > 0 and not low <= scalars[at] <= high and abs(scalars[at]) < _DIVERGED:
            scalars[at], momentum[at] = 2 * (low if scalars[at] < low else high) - scalars[at], -momentum[at]


@kernel
def _is_allowed(scalars: Floats, prior: PopulationPrior) -> bool:
    is_allowed: bool = abs(scalars[-1]) < _DIVERGED
    for group in range(len(prior.cov.rate)):
        scale = scalars[group] ** 2 * wishart_divisor(math.exp(scalars[-1]), len(prior.cov.basis))
        is_allowed &= scalars[group] > 0 and scale >= prior.cov.least_scale[group]
    return is_allowed


@kernel
def _kinetic(first: Floats, second: Floats, third: Floats) -> float:
    return (inner(first, first) + inner(second, second) + inner(third, third)) / 2


@kernel
def move_jointly(shards: Shards, population: Population, prior: PopulationPrior, tuning: JointTuning) -> float:
    """Returns an estimate of the acceptance rate, with less noise than the chance of this proposal has."""
    stream, basis, (n_rows, n_terms) = population.stream, prior.cov.basis, population.shared.shape
    scalars, root = _release(shards, population, prior, tuning)
    size, n_own = len(basis), len(basis) if len(population.factors) else 0
    n_dense = len(tuning.unit_speed) - n_own
    rates, margins = scale_rates(population, prior), np.zeros(2)
    margins[0], margins[1] = math.log(prior.cov.df - size + 1), math.log(prior.hyper.most_df - size + 1)
    for group in range(len(rates)):
        rates[group] *= math.exp(scalars[-1])  # as at a margin of 1
    shift, metrics = np.zeros((n_rows, n_terms)), shared_metrics(population, prior, tuning.information)
    momenta = np.zeros(root.shape), np.zeros(shift.shape), np.zeros((1, len(scalars)))
    for momentum in momenta:
        fill_normal(stream, momentum)

    frame_scale, frame_back, basis_back = gram(tuning.inverse_frame), transpose(tuning.frame), transpose(basis)
    diagonal, loadings = _diagonal_of(basis), np.zeros((1, n_dense + n_rows + N_EXTRA, n_terms))
    first_masses = _own_masses(_own_sds(scalars, prior)[:n_own], tuning)[0]
    for k in range(n_own):
        loadings[0, OWN_SPEED, k] = tuning.unit_speed[k] / math.sqrt(first_masses[k])
    for j in range(n_dense):
        loadings[0, SPEED, j] = tuning.unit_speed[n_own + j]
    step = jitter(stream, tuning.trajectory[0], _JITTER)
    kick_length, drift_length = leapfrog_lengths(step)
    n_leapfrogs, log_ratio = count_leapfrogs(tuning.trajectory[1], tuning.trajectory[0], _MOST_LEAPFROGS), 0.0
    for leapfrog in range(n_leapfrogs + 1):
        dense = factor_loadings(root, prior.cov.group) if n_own else cross_product(root, tuning.frame)
        scales, margin = _term_scales(scalars, prior), math.exp(scalars[-1])
        copy_matrix(loadings[0], _times(_scale_columns(dense, scales), basis, diagonal))
        copy_matrix(loadings[0, n_dense:], population.shared)
        add_matrix(loadings[0, n_dense:], shift, 1.0)
        add_matrix(loadings[0, n_dense:], population.mean, 1.0)
        for k in range(n_own):
            loadings[0, OWN, k] = scales[k] * basis[k, k]
        gradient = leap_units(shards, loadings, step, stage_of(leapfrog, n_leapfrogs))[0]

        on_terms = _times(gradient[:n_dense], basis_back, diagonal)
        on_dense, on_scalars = _scale_columns(on_terms, scales), _scale_gradient(on_terms, dense, gradient[OWN], prior)
        weight = wishart_divisor(margin, size) / margin
        squares = _add_scale_prior(on_scalars, scalars, rates, weight)
        if n_own:
            on_root, density = factor_gradient(on_dense, root, prior.cov.group)
            density -= weight * squares
        else:
            on_root = cross_product(frame_back, transpose(on_dense))
            density, on_scalars[-1] = add_wishart_prior(on_root, root, frame_scale, margin, len(rates), squares)
        density += gradient[DENSITY, 0] + add_shared_prior(gradient[n_dense:], shift, population, prior)
        if leapfrog == 0:
            log_ratio -= density - _kinetic(*momenta)
        kick, drift = kick_share(leapfrog, n_leapfrogs) * kick_length, drift_length * (leapfrog < n_leapfrogs)
        for k in range(len(root)):
            for j in range(size + 1 if n_own else k + 1):
                momenta[0][k, j] += kick * tuning.root_speed[k, j] * on_root[k, j]
                root[k, j] += drift * tuning.root_speed[k, j] * momenta[0][k, j]
        kick_shared(momenta[1], metrics, gradient[n_dense:], size, kick)
        drift_shared(shift, metrics, momenta[1], size, drift)
        _leap_scalars(scalars, momenta[2][0], on_scalars, tuning.scalar_speed, kick, drift / 2, margins)
        on_scalars, excess = _follow_masses(
            loadings[0, OWN_LIGHTNESS], first_masses, gradient[OWN_SQUARES], scalars, prior, tuning, step
        )
        kick = kick_length * (leapfrog < n_leapfrogs)
        _leap_scalars(scalars, momenta[2][0], on_scalars, tuning.scalar_speed, kick, drift / 2, margins)
        if leapfrog == n_leapfrogs:
            log_ratio += density + excess - _kinetic(*momenta) if _is_allowed(scalars, prior) else -np.inf

    if decide(shards, population, log_ratio):
        commit_shared(population, shift)
        _commit(population, prior, tuning, scalars, root)
    chance = acceptance(-abs(log_ratio))  # of this proposal or of its reverse, whichever is the lower
    return 2 * chance / (1 + chance)
