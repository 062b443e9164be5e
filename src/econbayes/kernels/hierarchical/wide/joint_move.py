"""One Hamiltonian trajectory for a normal population and all its units together.

With many terms and few outcomes a unit, the units and the covariance hold each other in place, and steps that take
turns are a random walk of tens or hundreds of sweeps. A trajectory on which both move crosses that distance in its
square root. The coordinates are those in which the posterior is nearest to independent normals:

    βᵢ = μ + Δ′wᵢ + B′ diag(λ) R′ W zᵢ,     zᵢ ~ N(0, I),     R′ W W′ R ~ inverse-Wishart(df, c I),     λ² = s / c.

B and s are those of the covariance's prior, and c is `wishart_divisor`. W is lower triangular. R is a fixed frame, in
which the typical covariance and the units' information are both diagonal, so that a diagonal metric serves.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.hierarchical.hyperprior import log_density_of_margin, wishart_divisor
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
from econbayes.kernels.hierarchical.wide.unit_leaps import leap_units, release_units
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.hmc import acceptance, count_leapfrogs, jitter, kick_share, leapfrog_lengths
from econbayes.kernels.math.linalg import (
    add_matrix,
    cholesky,
    copy_matrix,
    cross_product,
    gram,
    inner,
    invert_lower,
    product,
    transpose,
)
from econbayes.kernels.math.random import fill_normal

_MOST_LEAPFROGS = 256.0
_JITTER = 0.15  # less than elsewhere, since the energy's error grows so steeply with the step
_NUDGE = 1e-5  # of the log margin, for its derivative
_DIVERGED = 100.0


@by_reference
class JointTuning(NamedTuple):
    """A speed is the reciprocal root of a mass. The scalars are each group's λ, and then log(df − terms + 1)."""

    n_units: int
    information: Floats  # (term, term): summed over the units
    frame: Floats  # R, with a determinant of ±1
    inverse_frame: Floats
    root_speed: Floats  # of W; zero above the diagonal
    scalar_speed: Floats  # zero for df if that is fixed
    unit_speed: Floats  # of z
    trajectory: Floats  # its step, and its length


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
def _release(
    shards: Shards, population: Population, prior: PopulationPrior, tuning: JointTuning
) -> tuple[Floats, Floats]:
    """Take the units to their z. Returns the population's scalars and W."""
    size, scalars = len(population.centre), np.zeros(len(prior.cov.rate) + 1)
    margin = population.df[0] - size + 1
    for k in range(size if len(prior.cov.rate) else 0):
        scalars[prior.cov.group[k]] = math.sqrt(population.scales[k] / wishart_divisor(margin, size))
    scalars[-1] = math.log(margin)
    whitener = _whitener(scalars, prior, tuning)
    root = cholesky(gram(product(invert_lower(cholesky(population.precision[0])), whitener)))
    release_units(shards, population, product(whitener, transpose(invert_lower(root))).reshape(1, size, size))
    return scalars, root


@kernel
def _commit(population: Population, prior: PopulationPrior, tuning: JointTuning, scalars: Floats, root: Floats) -> None:
    size, margin = len(root), math.exp(scalars[-1])
    inverse = product(invert_lower(root), transpose(_whitener(scalars, prior, tuning)))
    copy_matrix(population.precision[0], gram(inverse))
    for k in range(size if len(prior.cov.rate) else 0):
        population.scales[k] = scalars[prior.cov.group[k]] ** 2 * wishart_divisor(margin, size)
    if tuning.scalar_speed[-1] > 0:
        population.df[0] = margin + size - 1


@kernel
def _add_prior(
    on_root: Floats, on_scalars: Floats, root: Floats, scalars: Floats, rates: Floats, frame_scale: Floats
) -> float:
    """Add the gradients on W, the λs and the log margin, and return the log density. `rates` are at a margin of 1."""
    size, margin = len(root), math.exp(scalars[-1])
    divisor, inverse = wishart_divisor(margin, size), invert_lower(root)
    by_column = transpose(inverse)
    relative = cross_product(by_column, transpose(cross_product(by_column, frame_scale)))
    add_matrix(on_root, cross_product(inverse, relative), divisor)
    density = volume = trace = squares = 0.0
    for j in range(size):
        on_root[j, j] -= (margin + size + j) / root[j, j]
        logarithm = math.log(root[j, j])
        volume, trace, density = volume + 2 * logarithm, trace + relative[j, j], density - (j + 1) * logarithm
    for group in range(len(rates)):
        on_scalars[group] -= 2 * rates[group] * divisor / margin * scalars[group]
        squares += rates[group] * scalars[group] * scalars[group]
    here = log_density_of_margin(margin, size, 1.0, volume, trace, len(rates), squares)
    nudged = log_density_of_margin(margin * math.exp(_NUDGE), size, 1.0, volume, trace, len(rates), squares)
    on_scalars[-1] += (nudged - here) / _NUDGE
    return density + here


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
    """Returns the acceptance rate."""
    stream, basis, (n_rows, n_terms) = population.stream, prior.cov.basis, population.shared.shape
    scalars, root = _release(shards, population, prior, tuning)
    size, rates, margins = len(root), scale_rates(population, prior), np.zeros(2)
    margins[0], margins[1] = math.log(prior.cov.df - size + 1), math.log(prior.hyper.most_df - size + 1)
    for group in range(len(rates)):
        rates[group] *= math.exp(scalars[-1])
    shift, metrics = np.zeros((n_rows, n_terms)), shared_metrics(population, prior, tuning.information)
    momenta = np.zeros(root.shape), np.zeros(shift.shape), np.zeros((1, len(scalars)))
    for momentum in momenta:
        fill_normal(stream, momentum)

    frame_scale, frame_back, basis_back = gram(tuning.inverse_frame), transpose(tuning.frame), transpose(basis)
    diagonal = _diagonal_of(basis)
    loadings, step = np.zeros((1, size + n_rows + 1, n_terms)), jitter(stream, tuning.trajectory[0], _JITTER)
    kick_length, drift_length = leapfrog_lengths(step)
    n_leapfrogs, log_ratio = count_leapfrogs(tuning.trajectory[1], tuning.trajectory[0], _MOST_LEAPFROGS), 0.0
    for leapfrog in range(n_leapfrogs + 1):
        framed, scales = cross_product(root, tuning.frame), _term_scales(scalars, prior)
        copy_matrix(loadings[0], _times(_scale_columns(framed, scales), basis, diagonal))
        copy_matrix(loadings[0, size:], population.shared)
        add_matrix(loadings[0, size:], shift, 1.0)
        add_matrix(loadings[0, size:], population.mean, 1.0)
        copy_matrix(loadings[0, -1:], tuning.unit_speed.reshape(1, size))
        gradient = leap_units(shards, loadings, step, stage_of(leapfrog, n_leapfrogs))[0]

        on_terms, on_scales, on_scalars = (
            _times(gradient[:size], basis_back, diagonal),
            np.zeros(size),
            np.zeros(len(scalars)),
        )
        on_root = cross_product(frame_back, transpose(_scale_columns(on_terms, scales)))
        for j in range(size):
            for k in range(size):
                on_scales[k] += on_terms[j, k] * framed[j, k]
        for k in range(size if len(rates) else 0):
            on_scalars[prior.cov.group[k]] += on_scales[k]
        density = gradient[-1, 0] + _add_prior(on_root, on_scalars, root, scalars, rates, frame_scale)
        density += add_shared_prior(gradient[size:], shift, population, prior)
        if leapfrog == 0:
            log_ratio -= density - _kinetic(*momenta)
        kick, drift = kick_share(leapfrog, n_leapfrogs) * kick_length, drift_length * (leapfrog < n_leapfrogs)
        for k in range(size):
            for j in range(k + 1):
                momenta[0][k, j] += kick * tuning.root_speed[k, j] * on_root[k, j]
                root[k, j] += drift * tuning.root_speed[k, j] * momenta[0][k, j]
        kick_shared(momenta[1], metrics, gradient[size:], size, kick)
        drift_shared(shift, metrics, momenta[1], size, drift)
        _leap_scalars(scalars, momenta[2][0], on_scalars, tuning.scalar_speed, kick, drift, margins)
        if leapfrog == n_leapfrogs:
            log_ratio += density - _kinetic(*momenta) if _is_allowed(scalars, prior) else -np.inf

    if decide(shards, population, log_ratio):
        commit_shared(population, shift)
        _commit(population, prior, tuning, scalars, root)
    return acceptance(log_ratio)
