"""The shard's side of an interweaving move: the units shift along while the population moves.

A move proposes a `shift` of shape (group, feature, term), which takes the coefficients of unit i to

    βᵢ + shift[group of i]′ featuresᵢ.

With one group all units belong to it; otherwise a group is a component. A shift may leave out the common terms.
"""

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.hierarchical.operations import operation
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.hierarchical.shard import Shard
from econbayes.kernels.hierarchical.unit_moves import accept_units
from econbayes.kernels.hierarchical.units import fill_residuals, mirror, precision_roots, standardise, total_by_lane
from econbayes.kernels.jit.compiling import inline_kernel
from econbayes.kernels.jit.simd import (
    Lanes,
    Mask,
    blank,
    blank_singles,
    double,
    equal,
    lanes,
    minimum,
    single,
    total,
    where,
)
from econbayes.kernels.likelihoods.panels import log_likelihood, rough_gradient

# How far a trajectory has come.
START, UNDER_WAY, END = range(3)


@inline_kernel
def _in_group(label: Lanes, group: int, n_groups: int) -> Mask:
    return equal(minimum(label, n_groups - 1), group)


@operation
def sum_information(shard: Shard, n_groups: int) -> Floats:
    """Each group's summed information."""
    units, n_terms = shard.units, shard.units.coef.shape[1]
    by_lane = blank((n_groups, n_terms, n_terms))
    sums, source, label = lanes(by_lane), lanes(shard.tuning.information), lanes(units.label)
    for block in range(len(units.coef)):
        for group in range(n_groups):
            member = where(_in_group(label[block], group, n_groups), double(1.0), 0.0)
            for i in range(n_terms):
                for j in range(i + 1):
                    sums[group, i, j] += member * source[block, i, j]
    return mirror(total_by_lane(by_lane))


@operation
def hold_deviations(shard: Shard, population: Population) -> Floats:
    """Store each unit's standardised deviation from its component. Returns each component's summed information."""
    units, size, roots = shard.units, len(population.centre), precision_roots(population)
    deviations, label = lanes(shard.trial.deviations), lanes(units.label)
    residual, standard = lanes(blank(units.coef.shape[1])), lanes(blank(size))
    for block in range(len(units.coef)):
        fill_residuals(units, block, population.shared, residual)
        deviations[block, size] = 1.0
        for c in range(len(roots)):
            standardise(residual, population.mean[c], roots[c], standard)
            for k in range(size):
                deviations[block, k] = where(equal(label[block], c), standard[k], deviations[block, k])
    return sum_information(shard, len(roots))


@inline_kernel
def _shift_block(coef: Floats, label: Lanes, features: Floats, shift: Floats, out: Floats) -> None:
    start, feature, moved, (n_groups, n_features, size) = lanes(coef), lanes(features), lanes(out), shift.shape
    for k in range(len(coef)):
        moved[k] = start[k]
    for group in range(n_groups):
        member = _in_group(label, group, n_groups)
        for k in range(0, size, 2):  # two terms share a load of each feature
            other = min(k + 1, size - 1)
            one, two = start[k], start[other]
            for j in range(n_features):
                one += feature[j] * shift[group, j, k]
                two += feature[j] * shift[group, j, other]
            moved[k], moved[other] = where(member, one, moved[k]), where(member, two, moved[other])


@operation
def shift_units(shard: Shard, shift: Floats, by_deviations: bool, stage: int) -> Floats:
    """The log likelihood's gradient on `shift`, with one more row, which at the end has each group's gain in it.

    The features are the held deviations, or else the regressors. At the start the shift is zero.
    """
    features = shard.trial.deviations if by_deviations else shard.units.regressors
    units, likelihood, trial, (n_groups, n_features, size) = shard.units, shard.likelihood, shard.trial, shift.shape
    label, feature = lanes(units.label), lanes(features)
    old_value, new_value = lanes(likelihood.value), lanes(trial.likelihood.value)
    passing, gradient = blank(units.coef.shape[1]), blank_singles(units.coef.shape[1])
    sums, result = lanes(blank_singles((n_groups, n_features, size))), np.zeros((n_groups, n_features + 1, size))
    for block in range(len(units.coef)):
        if stage == START:
            gradient = likelihood.gradient[block]
        else:
            moved = trial.coef[block] if stage == END else passing
            _shift_block(units.coef[block], label[block], features[block], shift, moved)
            if stage == END:
                gradient = trial.likelihood.gradient[block]
                new_value[block] = log_likelihood(shard.panel, block, moved, shard.work, gradient)
            else:
                rough_gradient(shard.panel, block, moved, shard.work, gradient)
        for group in range(n_groups):
            member, pull = _in_group(label[block], group, n_groups), lanes(gradient)
            for j in range(n_features):
                weight = where(member, single(feature[block, j]), 0.0)
                for k in range(size):
                    sums[group, j, k] += weight * where(member, pull[k], 0.0)  # another group's gradient may be NaN
            if stage == END:
                result[group, n_features, 0] += total(where(member, new_value[block] - old_value[block], 0.0))
    for group in range(n_groups):
        for j in range(n_features):
            for k in range(size):
                result[group, j, k] = total(sums[group, j, k])
    return result


@operation
def commit_trial(shard: Shard, accepted: Floats) -> None:
    """Keep the shifted units of the groups whose entry in `accepted` (group, 1, 1) is not zero."""
    units, trial = shard.units, shard.trial
    label, value = lanes(units.label), lanes(trial.likelihood.value)
    for block in range(len(units.coef)):
        for group in range(len(accepted)):
            if accepted[group, 0, 0]:
                member, gradient = _in_group(label[block], group, len(accepted)), trial.likelihood.gradient[block]
                accept_units(units, shard.likelihood, block, member, trial.coef[block], gradient, value[block])
