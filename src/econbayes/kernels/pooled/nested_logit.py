"""The log posterior of the nested logit. Its tasks lie in lanes, and the parameters are β and each nest's log λ."""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers, Singles
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import blank, double, exp, lanes, maximum, total
from econbayes.kernels.math.linalg import add_normal_gradient
from econbayes.kernels.math.special import quick_log

ABSENT = -1e9


@by_reference
class NestedTarget(NamedTuple):
    """Nests without a λ of their own come last."""

    differences: Singles  # (block, slot, term, lane): each alternative minus the chosen one
    offset: Singles  # (block, slot, lane): `ABSENT` where a task has no such alternative
    nest_slots: Integers  # nest n has the slots from nest_slots[n] up to nest_slots[n + 1]
    is_chosen: Singles  # (block, nest, lane)
    weight: Floats  # (block, lane): 0 for padding
    prior_mean: Floats
    prior_precision: Floats


def evaluate(target: NestedTarget, theta: Floats, gradient: Floats, exactly: bool) -> float:
    """With Iₙ = log Σ exp(V/λₙ) and V = 0 for the choice, a task in nest c has (λ_c − 1) I_c − log Σ exp(λₙ Iₙ)."""
    x, offset, is_chosen, bounds = (
        lanes(target.differences),
        lanes(target.offset),
        lanes(target.is_chosen),
        target.nest_slots,
    )
    size, n_nests = target.differences.shape[2], len(bounds) - 1
    scale = np.ones(n_nests)
    for nest in range(len(theta) - size):
        scale[nest] = math.exp(theta[size + nest])
    within, sums, value = lanes(blank(target.offset.shape[1])), lanes(blank(len(theta))), double(0.0)
    inclusive, entropy, odds = lanes(blank(n_nests)), lanes(blank(n_nests)), lanes(blank(n_nests))
    for block in range(len(target.weight)):
        weight, highest = lanes(target.weight)[block], double(2 * ABSENT)
        for nest in range(n_nests):
            largest, mass, mean, inverse = double(-np.inf), double(0.0), double(0.0), 1 / scale[nest]
            for slot in range(bounds[nest], bounds[nest + 1]):
                utility = double(offset[block, slot])
                for k in range(size):
                    utility += double(x[block, slot, k]) * theta[k]
                within[slot] = utility * inverse
                largest = maximum(largest, within[slot])
            for slot in range(bounds[nest], bounds[nest + 1]):
                gap = within[slot] - largest
                within[slot] = exp(gap)
                mass += within[slot]
                mean += within[slot] * gap
            log_mass, share = quick_log(mass), 1.0 / mass
            for slot in range(bounds[nest], bounds[nest + 1]):
                within[slot] *= share
            inclusive[nest], entropy[nest] = largest + log_mass, log_mass - mean * share
            highest = maximum(highest, scale[nest] * inclusive[nest])
        mass = double(0.0)
        for nest in range(n_nests):
            odds[nest] = exp(scale[nest] * inclusive[nest] - highest)
            mass += odds[nest]
        value -= weight * (highest + quick_log(mass))
        for nest in range(n_nests):
            own, chance = weight * is_chosen[block, nest], weight * odds[nest] / mass
            value += own * (scale[nest] - 1) * inclusive[nest]
            if size + nest < len(theta):
                sums[size + nest] += (
                    own * (inclusive[nest] - entropy[nest]) + (own - chance) * scale[nest] * entropy[nest]
                )
            for slot in range(bounds[nest], bounds[nest + 1]):
                pull = within[slot] * (own * (1 - 1 / scale[nest]) - chance)
                for k in range(size):
                    sums[k] += pull * x[block, slot, k]
    for k in range(len(theta)):
        gradient[k] = total(sums[k])
    return total(value) + add_normal_gradient(gradient, target.prior_precision, target.prior_mean, theta)
