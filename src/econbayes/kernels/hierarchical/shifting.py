"""The shard's side of an interweaving move: the units shift along while the population moves.

A move proposes a `shift` of shape (group, feature, term), which takes the coefficients of unit i to

    βᵢ + shift[group of i]′ featuresᵢ.

With one group all units belong to it; otherwise a group is a component. A shift may leave out the common terms.
"""

import numpy as np

from econbayes.arrays import Array, Floats, Integers
from econbayes.kernels.hierarchical.operations import operation
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.hierarchical.shard import Shard
from econbayes.kernels.hierarchical.unit_moves import accept_units
from econbayes.kernels.hierarchical.units import (
    BLOCKS_AT_ONCE,
    fill_residuals,
    mirror,
    precision_roots,
    root_spans,
    standardise,
    total_by_lane,
)
from econbayes.kernels.jit.compiling import boolean, inline_kernel, kernel
from econbayes.kernels.jit.simd import (
    Lanes,
    Mask,
    blank,
    double,
    equal,
    lanes,
    minimum,
    scratch,
    scratch_singles,
    total,
    where,
)
from econbayes.kernels.likelihoods.panels import log_likelihood, rough_gradient
from econbayes.kernels.math.lane_products import add_outer_products, count_bands, multiply, nonzero_spans
from econbayes.kernels.math.linalg import copy_matrix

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
    deviations, label, spans = lanes(shard.trial.deviations), lanes(units.label), root_spans(roots)
    residual, gap, standard = lanes(blank(units.coef.shape[1])), blank(size), blank(size)
    for block in range(len(units.coef)):
        fill_residuals(units, block, population.shared, residual)
        deviations[block, size] = 1.0
        for c in range(len(roots)):
            standardise(residual, population.mean[c], roots[c], spans, gap, standard)
            for k in range(size):
                deviations[block, k] = where(equal(label[block], c), lanes(standard)[k], deviations[block, k])
    return sum_information(shard, len(roots))


@kernel
def _shift_block(
    coef: Floats, label: Lanes, features: Array, shift: Array, spans: Integers, change: Array, out: Floats
) -> None:
    start, moved = lanes(coef), lanes(out)
    for k in range(shift.shape[2], len(coef)):
        moved[k] = start[k]
    for group in range(len(shift)):
        multiply(features, shift[group], spans[group], change)
        member, others = _in_group(label, group, len(shift)), moved if group else start
        for k in range(shift.shape[2]):
            moved[k] = where(member, start[k] + lanes(change)[k], others[k])


@operation
def shift_units(shard: Shard, shift: Floats, by_deviations: bool, stage: int) -> Floats:
    """The log likelihood's gradient on `shift`, with one more row, which at the end has each group's gain in it.

    The features are the held deviations, or else the regressors. At the start the shift is zero. Under way only the
    gradient matters, so the shift is made in single precision.
    """
    features = shard.trial.deviations if by_deviations else shard.units.regressors
    units, trial, (n_groups, n_features, size) = shard.units, shard.trial, shift.shape
    label, old_value, new_value = lanes(units.label), lanes(shard.likelihood.value), lanes(trial.likelihood.value)
    gradients = shard.likelihood.gradient if stage == START else trial.likelihood.gradient
    rough_shift, spans = np.zeros(shift.shape, np.float32), np.zeros((n_groups, count_bands(size), 2), np.int64)
    for group in range(0 if stage == START else n_groups):
        copy_matrix(rough_shift[group], shift[group])
        for band, span in enumerate(nonzero_spans(shift[group])):
            spans[group, band, 0], spans[group, band, 1] = span[0], span[1]
    at_once, result = min(len(units.coef), BLOCKS_AT_ONCE), np.zeros((n_groups, n_features + 1, size))
    rough_features, pulls = scratch_singles((at_once, n_features)), scratch_singles((at_once * (n_groups > 1), size))
    passing, rough_change = scratch(units.coef.shape[1]), scratch_singles(size)
    for first in range(0, len(units.coef), at_once):
        count = min(at_once, len(units.coef) - first)
        for block in range(first, first + count):
            coef, rough, is_unit = units.coef[block], rough_features[block - first], label[block] >= 0.0
            for j in range(n_features):
                lanes(rough)[j] = where(is_unit, lanes(features)[block, j], 0.0)
            if stage == UNDER_WAY:
                _shift_block(coef, label[block], rough, rough_shift, spans, rough_change, passing)
                rough_gradient(shard.panel, block, passing, shard.work, gradients[block])
            elif stage == END:
                _shift_block(coef, label[block], features[block], shift, spans, passing, trial.coef[block])
                new_value[block] = log_likelihood(shard.panel, block, trial.coef[block], shard.work, gradients[block])
                for group in range(n_groups):
                    gain = where(_in_group(label[block], group, n_groups), new_value[block] - old_value[block], 0.0)
                    result[group, n_features, 0] += total(gain)
        for group in range(n_groups):
            for at in range(count if n_groups > 1 else 0):
                member = _in_group(label[first + at], group, n_groups)
                for k in range(size):  # another group's gradient may be NaN
                    lanes(pulls)[at, k] = where(member, lanes(gradients)[first + at, k], 0.0)
            own = pulls if n_groups > 1 else gradients[first:]
            add_outer_products(rough_features, own, count, result[group, :n_features], boolean(False))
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
