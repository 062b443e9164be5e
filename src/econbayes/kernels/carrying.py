"""The shard's side of an interweaving move: the units are carried along while the population moves.

A move proposes a `shift` of shape (group, feature, term), which takes the coefficients of unit i to

    βᵢ + shift[group of i]′ featuresᵢ.

With one group all units belong to it; otherwise a group is a component. A shift may leave out the common terms.
"""

import numpy as np

from econbayes.arrays import Flags, Floats
from econbayes.kernels.compiling import inline_kernel, kernel
from econbayes.kernels.lanes import WIDTH, Lanes, Mask, double, equal, lanes, minimum, total, where
from econbayes.kernels.likelihoods import log_likelihood, new_workspace, rough_force
from econbayes.kernels.population import Population
from econbayes.kernels.unit_moves import Shard, accept_units
from econbayes.kernels.units import fill_residuals, standardise, total_by_lane


@inline_kernel
def _in_group(label: Lanes, group: int, n_groups: int) -> Mask:
    return equal(minimum(label, n_groups - 1), group)


@kernel
def sum_information(shard: Shard, n_groups: int) -> Floats:
    """Each group's summed information."""
    units, n_terms = shard.units, shard.units.coef.shape[1]
    by_lane = np.zeros((n_groups, n_terms, n_terms, WIDTH))
    sums, source, label = lanes(by_lane), lanes(shard.tuning.information), lanes(units.label)
    for block in range(len(units.coef)):
        for group in range(n_groups):
            member = where(_in_group(label[block], group, n_groups), double(1.0), 0.0)
            for i in range(n_terms):
                for j in range(n_terms):
                    sums[group, i, j] += member * source[block, i, j]
    return total_by_lane(by_lane)


@kernel
def hold_deviations(shard: Shard, population: Population, roots: Floats) -> None:
    """Store each unit's standardised deviation from its component, whose precision has the given root."""
    _, units, _, _, trial = shard
    n_terms, size = units.coef.shape[1], len(population.centre)
    deviations, label = lanes(trial.deviations), lanes(units.label)
    residual, standard = lanes(np.empty((n_terms, WIDTH))), lanes(np.empty((size, WIDTH)))
    for block in range(len(units.coef)):
        fill_residuals(units, block, population.shared, residual)
        deviations[block, size] = 1.0
        for c in range(len(roots)):
            standardise(residual, population.mean[c], roots[c], standard)
            for k in range(size):
                deviations[block, k] = where(equal(label[block], c), standard[k], deviations[block, k])


@kernel
def carry_units(shard: Shard, features: Floats, shift: Floats, leap: int, n_leaps: int) -> tuple[Floats, Floats]:
    """The log likelihood's force on `shift`, and after the last leap each group's gain in log likelihood.

    At leap 0 the shift is zero, and the units' own forces serve.
    """
    panel, units, likelihood, _, trial = shard
    n_groups, n_features, size = shift.shape
    work = new_workspace(panel)
    coef, label, feature, moved = lanes(units.coef), lanes(units.label), lanes(features), lanes(trial.coef)
    force = lanes(trial.likelihood.force if leap else likelihood.force)
    old_value, new_value = lanes(likelihood.value), lanes(trial.likelihood.value)
    by_lane, gains = np.zeros((n_groups, n_features, size, WIDTH)), np.zeros(n_groups)
    sums = lanes(by_lane)
    for block in range(len(units.coef)):
        if leap:
            for k in range(units.coef.shape[1]):
                moved[block, k] = coef[block, k]
            for group in range(n_groups):
                member = _in_group(label[block], group, n_groups)
                for k in range(size):
                    value = coef[block, k]
                    for j in range(n_features):
                        value += feature[block, j] * shift[group, j, k]
                    moved[block, k] = where(member, value, moved[block, k])
            if leap < n_leaps:
                rough_force(panel, block, trial.coef[block], work, trial.likelihood.force[block])
            else:
                new_value[block] = log_likelihood(panel, block, trial.coef[block], work, trial.likelihood.force[block])
        for group in range(n_groups):
            member = _in_group(label[block], group, n_groups)
            for k in range(size):
                value = where(member, double(force[block, k]), 0.0)
                for j in range(n_features):
                    sums[group, j, k] += value * feature[block, j]
            if leap == n_leaps:
                gains[group] += total(where(member, new_value[block] - old_value[block], 0.0))
    return total_by_lane(by_lane), gains


@kernel
def commit_trial(shard: Shard, accepted: Flags) -> None:
    """Keep the carried units of the groups whose move was accepted."""
    _, units, likelihood, _, trial = shard
    label, value = lanes(units.label), lanes(trial.likelihood.value)
    for block in range(len(units.coef)):
        for group in range(len(accepted)):
            if accepted[group]:
                member = _in_group(label[block], group, len(accepted))
                accept_units(
                    units, likelihood, block, member, trial.coef[block], trial.likelihood.force[block], value[block]
                )
