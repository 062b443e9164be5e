"""Gibbs steps for latent normal equations, z = Xβ + e with e ~ N(0, Σ), of which only signs or ranks are seen.

A *slot* is a column of one equation. Several slots may share a coefficient.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.hmc import acceptance
from econbayes.kernels.math.linalg import (
    add_matrix,
    add_normal_gradient,
    cholesky,
    copy_matrix,
    gram,
    inner,
    invert_lower,
    product,
)
from econbayes.kernels.math.random import (
    Stream,
    draw_canonical_normal,
    draw_normal,
    draw_normal_above,
    draw_precision,
    draw_uniform,
)


@by_reference
class LatentTarget(NamedTuple):
    columns: Floats  # (slot, row)
    equation: Integers  # (slot)
    coefficient: Integers  # (slot)
    cross: Floats  # (slot, slot)
    side: Floats  # (equation, row): 1 if z must be above its rivals, −1 if below the best, and 0 if it is free
    floor: Floats  # (row): the utility of the base, or −∞ if it is not on offer. With no rows, z has no rival but 0
    prior_mean: Floats
    prior_precision: Floats
    df: float  # of Σ's inverse-Wishart
    scale: Floats
    norms: Floats  # (group, equation, equation): a group's squared scale is its norm's inner product with Σ
    group: Integers  # (coefficient): the prior is of a coefficient over its group's scale. With no groups, that is 1


@by_reference
class LatentState(NamedTuple):
    coef: Floats
    precision: Floats
    latent: Floats  # (equation, row): z
    errors: Floats  # e
    stream: Stream


@kernel
def draw_latents(target: LatentTarget, state: LatentState) -> None:
    """Each z from its truncated normal, given the row's others."""
    (n_equations, n_rows), latent, errors = state.latent.shape, state.latent, state.errors
    pull, limit, stream = np.empty(n_rows), np.zeros(n_rows), state.stream.copy()
    for j in range(n_equations):
        for row in range(len(target.floor)):
            limit[row] = target.floor[row]
        for row in range(n_rows):
            pull[row] = 0.0
        for k in range(n_equations):
            weight = state.precision[j, k] / state.precision[j, j]
            for row in range(n_rows):
                pull[row] += weight * errors[k, row]
            for row in range(len(target.floor) if k != j else 0):
                limit[row] = max(limit[row], latent[k, row] if target.side[k, row] != 0 else -math.inf)
        sd = 1 / math.sqrt(state.precision[j, j])
        for row in range(n_rows):
            side, centre = target.side[j, row], latent[j, row] - pull[row]
            noise = side * draw_normal_above(stream, side * (limit[row] - centre) / sd) if side else draw_normal(stream)
            errors[j, row] += sd * noise - pull[row]
            latent[j, row] = centre + sd * noise
    for word in range(len(stream)):
        state.stream[word] = stream[word]


@kernel
def _dot(first: Floats, second: Floats) -> float:
    """In four running sums, which the processor overlaps."""
    a = b = c = d = 0.0
    whole = len(first) // 4 * 4
    for at in range(0, whole, 4):
        a += first[at] * second[at]
        b += first[at + 1] * second[at + 1]
        c += first[at + 2] * second[at + 2]
        d += first[at + 3] * second[at + 3]
    for at in range(whole, len(first)):
        a += first[at] * second[at]
    return a + b + c + d


@kernel
def _coefficient_scales(target: LatentTarget, precision: Floats) -> Floats:
    cov, scales = gram(invert_lower(cholesky(precision))), np.ones(len(target.group))
    for group in range(len(target.norms)):
        scale = math.sqrt(inner(target.norms[group], cov))
        for k in range(len(scales)):
            if target.group[k] == group:
                scales[k] = scale
    return scales


@kernel
def _log_coefficient_prior(target: LatentTarget, coef: Floats, precision: Floats) -> float:
    scales, normalised, log_jacobian = _coefficient_scales(target, precision), coef.copy(), 0.0
    for k in range(len(coef)):
        normalised[k] /= scales[k]
        log_jacobian -= math.log(scales[k])
    return log_jacobian + add_normal_gradient(
        np.zeros(len(coef)), target.prior_precision, target.prior_mean, normalised
    )


@kernel
def draw_shared_coefficients(target: LatentTarget, state: LatentState) -> None:
    """β from its normal conditional."""
    errors, precision, linear = state.errors, target.prior_precision.copy(), np.zeros(len(state.coef))
    scales, mean = _coefficient_scales(target, state.precision), target.prior_mean.copy()
    for j in range(len(mean)):
        mean[j] *= scales[j]
        for k in range(len(mean)):
            precision[j, k] /= scales[j] * scales[k]
    add_normal_gradient(linear, precision, mean, state.coef)
    weighted = np.zeros(errors.shape)
    for j in range(len(errors)):
        for k in range(len(errors)):
            weight = state.precision[j, k]
            for row in range(errors.shape[1]):
                weighted[j, row] += weight * errors[k, row]
    for slot in range(len(target.equation)):
        j, term = target.equation[slot], target.coefficient[slot]
        linear[term] += _dot(target.columns[slot], weighted[j])
        for other in range(len(target.equation)):
            precision[term, target.coefficient[other]] += (
                state.precision[j, target.equation[other]] * target.cross[slot, other]
            )
    change = draw_canonical_normal(state.stream, precision, linear)
    for k in range(len(change)):
        state.coef[k] += change[k]
    for slot in range(len(target.equation)):
        j, weight = target.equation[slot], change[target.coefficient[slot]]
        for row in range(errors.shape[1]):
            errors[j, row] -= weight * target.columns[slot, row]


@kernel
def draw_error_precision(target: LatentTarget, state: LatentState) -> None:
    """Σ from its conditional, which is inverse-Wishart unless the coefficients' prior goes by it.

    It is then a Metropolis step, from the inverse-Wishart that matches that prior's slope.
    """
    scale, df = target.scale.copy(), target.df + state.errors.shape[1]
    for j in range(len(scale)):
        for k in range(j + 1):
            scale[j, k] = scale[k, j] = scale[j, k] + _dot(state.errors[j], state.errors[k])
    tilt, strength = np.zeros(scale.shape), min(1.0, df / (2 * len(state.coef))) / df  # which leaves half the scale
    for group in range(len(target.norms)):
        size, norm = 0, target.norms[group]
        for k in range(len(target.group)):
            size += target.group[k] == group
        add_matrix(tilt, product(scale, product(norm, scale)), strength * size / inner(norm, scale))
    add_matrix(scale, tilt, -1.0)
    proposal = draw_precision(state.stream, df, scale)
    if len(target.norms):
        log_ratio = _log_coefficient_prior(target, state.coef, proposal) - inner(tilt, proposal) / 2
        log_ratio -= _log_coefficient_prior(target, state.coef, state.precision) - inner(tilt, state.precision) / 2
        if draw_uniform(state.stream) >= acceptance(log_ratio):
            return
    copy_matrix(state.precision, proposal)


@kernel
def rescale(target: LatentTarget, state: LatentState, first: int, end: int) -> None:
    """Stretch some equations' z, β and Σ together. The data cannot tell, so the prior decides (Liu and Wu, 1999)."""
    size, moving = len(state.precision), np.zeros(len(state.coef))
    for slot in range(len(target.equation)):
        if first <= target.equation[slot] < end:
            moving[target.coefficient[slot]] = 1.0
    power = -target.df * (end - first)
    for k in range(len(moving)):
        power += moving[k]
    log_stretch = 1.7 * draw_normal(state.stream) / math.sqrt(target.df * (end - first))
    coef, precision, stretch = state.coef.copy(), state.precision.copy(), math.exp(log_stretch)
    for k in range(len(coef)):
        coef[k] *= stretch if moving[k] else 1.0
    for j in range(first, end):
        for k in range(size):
            precision[j, k] /= stretch
            precision[k, j] /= stretch
    log_ratio = power * log_stretch + (inner(target.scale, state.precision) - inner(target.scale, precision)) / 2
    log_ratio += _log_coefficient_prior(target, coef, precision)
    log_ratio -= _log_coefficient_prior(target, state.coef, state.precision)
    if draw_uniform(state.stream) < acceptance(log_ratio):
        copy_matrix(state.precision, precision)
        for k in range(len(coef)):
            state.coef[k] = coef[k]
        for j in range(first, end):
            for row in range(state.latent.shape[1]):
                state.latent[j, row] *= stretch
                state.errors[j, row] *= stretch
