"""The shard's side of the common move. Its units hold only the coefficients that vary, and follow the others.

A point has the varying terms, then the common coefficients that multiply the columns, then the family's own values.
When it changes by v, and the population's mean with it, a unit's deviation from that mean changes by −(H + Σ⁻¹)⁻¹ C v.
There C is the unit's information between its own coefficients and the point, and H is the first square of C.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Singles
from econbayes.kernels.hierarchical.operations import operation
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.hierarchical.shard import Shard
from econbayes.kernels.hierarchical.shifting import UNDER_WAY
from econbayes.kernels.hierarchical.unit_moves import fill_unit_means, fill_unit_precisions
from econbayes.kernels.hierarchical.units import mirror, total_by_lane
from econbayes.kernels.jit.compiling import boolean, inline_kernel, integer, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import LaneArray, blank, blank_singles, double, lanes, maximum, total, where
from econbayes.kernels.likelihoods.panels import LOG_SCALE, ConstrainedPanel, log_likelihood, rough_gradient
from econbayes.kernels.likelihoods.rows import NUDGE
from econbayes.kernels.math.lane_linalg import backward, factorise, forward
from econbayes.kernels.math.lane_products import add_outer_products
from econbayes.kernels.math.linalg import copy_matrix

_AT_ONCE = 32  # rows or blocks, whose outer products are summed together


@by_reference
class CommonRows(NamedTuple):
    columns: Singles  # (row, common term, lane)
    base: Floats  # (row, lane): the offset where all common coefficients are zero
    trial: ConstrainedPanel  # this and the rest belong to one chain
    point: Floats  # at which the panel's offsets were computed
    cross: Floats  # (block, varying term, point, lane): C, averaged over warm-up


@kernel
def _fill_offsets(shard: Shard, block: int, point: Floats, offset: Floats, extra: Floats, first: int) -> None:
    """The block's rows go to `offset` from `first` on."""
    common, size, (start, end) = shard.common, shard.units.coef.shape[1], shard.panel.data.block_rows[block : block + 2]
    columns, n_common = lanes(common.columns), common.columns.shape[1]
    for row in range(start, end):
        even, odd = lanes(common.base)[row], double(0.0)  # two sums, lest each product wait for the last
        for k in range(0, n_common - 1, 2):
            even += double(columns[row, k]) * point[size + k]
            odd += double(columns[row, k + 1]) * point[size + k + 1]
        if n_common % 2:
            odd += double(columns[row, n_common - 1]) * point[size + n_common - 1]
        lanes(offset)[first + row - start] = even + odd
    for k in range(len(extra)):
        extra[k] = point[size + n_common + k]


@operation
def set_point(shard: Shard, point: Floats) -> None:
    """Its first row is the point. The second begins with what that adds to a unit's recorded coefficients."""
    panel, is_new = shard.panel.data, False
    for k in range(point.shape[2]):
        is_new |= shard.common.point[k] != point[0, 0, k]
        shard.common.point[k] = point[0, 0, k]
    for block in range(len(shard.units.coef) if is_new else 0):
        _fill_offsets(shard, block, point[0, 0], panel.offset, panel.extra, panel.block_rows[block])
    for k in range(len(shard.record.base)):
        shard.record.base[k] = point[0, 1, k]


@kernel
def _nudged_slopes(shard: Shard, block: int, is_positive: bool, slopes: Floats, pulls: Floats) -> None:
    """The rows' slopes and the extra gradient: as they are, with the index nudged, and with each extra nudged."""
    trial, coef, unused = shard.common.trial, shard.units.coef[block], blank_singles(shard.units.coef.shape[1])
    n_rows = trial.data.block_rows[block + 1] - trial.data.block_rows[block]
    for which in range(len(slopes)):
        _fill_offsets(shard, block, shard.common.point, trial.data.offset, trial.data.extra, integer(0))
        for row in range(n_rows if which == 1 else 0):
            lanes(trial.data.offset)[row] += NUDGE
        if which > 1:
            value = trial.data.extra[which - 2]
            trial.data.extra[which - 2] = value * math.exp(NUDGE) if is_positive else value + NUDGE
        log_likelihood(trial, block, coef, shard.work, unused)
        copy_matrix(slopes[which], trial.data.slopes[:n_rows])
        copy_matrix(pulls[which], trial.data.extra_gradient)


@operation
def average_cross_information(shard: Shard, share: float, is_positive: bool) -> Floats:
    """Move each unit's C by `share` towards its present value. Returns the units' summed information on the point.

    A positive number's information is taken apart from the rest, since together they may have none that is definite.
    """
    panel, common, (n_blocks, size, n_point, _) = shard.panel.data, shard.common, shard.common.cross.shape
    n_terms, n_extra, result = n_point - len(panel.extra), len(panel.extra), np.zeros((1, n_point, n_point))
    by_nudge, pulls = blank((2 + n_extra, len(common.trial.data.slopes))), blank((2 + n_extra, n_extra))
    features, weighted, factors = blank((_AT_ONCE, n_terms)), blank((_AT_ONCE, n_point)), lanes(blank(size))
    slopes, x, y, cross = lanes(by_nudge), lanes(features), lanes(weighted), lanes(common.cross)
    for block in range(n_blocks):
        _nudged_slopes(shard, block, is_positive, by_nudge, pulls)
        for i in range(size):
            factors[i] = 1.0
            for k in range(n_point):
                cross[block, i, k] *= 1 - share
        for i in shard.panel.constrained:
            factors[i] = LOG_SCALE * lanes(shard.work.natural)[i]
        start, end = panel.block_rows[block], panel.block_rows[block + 1]
        for first in range(start, end, _AT_ONCE):
            for at in range(min(_AT_ONCE, end - first)):
                row, place = first + at, first + at - start
                curvature = maximum((slopes[0, place] - slopes[1, place]) * (1 / NUDGE), 0.0)
                for k in range(size):
                    x[at, k] = factors[k] * lanes(panel.columns)[row, k]
                for k in range(size, n_terms):
                    x[at, k] = lanes(common.columns)[row, k - size]
                for k in range(n_terms):
                    y[at, k] = curvature * x[at, k]
                for k in range(0 if is_positive else n_extra):
                    y[at, n_terms + k] = (slopes[0, place] - slopes[2 + k, place]) * (1 / NUDGE)
                for i in range(size):
                    for k in range(n_point):
                        cross[block, i, k] += share * x[at, i] * y[at, k]
            add_outer_products(weighted, features, min(_AT_ONCE, end - first), result[0, :, :n_terms], boolean(True))
        for j in range(n_extra):
            for k in range(j + 1):
                result[0, n_terms + j, n_terms + k] += total(lanes(pulls)[0, j] - lanes(pulls)[2 + k, j]) / NUDGE
    return mirror(result)


@inline_kernel
def _fill_root(shard: Shard, block: int, population: Population, precision: LaneArray, root: LaneArray) -> None:
    """Each unit's Σ⁻¹, and the root of H + Σ⁻¹."""
    size = len(population.centre)
    if block == 0 or len(population.weights) > 1:
        fill_unit_precisions(lanes(shard.units.label)[block], population, precision)
    for i in range(size):
        for j in range(i + 1):
            root[i, j] = precision[i, j] + lanes(shard.common.cross)[block, i, j]
    factorise(root, size)


@operation
def sum_absorbed_information(shard: Shard, population: Population) -> Floats:
    """The sum of C′(H + Σ⁻¹)⁻¹C, which is the information on the point that the units take for themselves."""
    n_blocks, size, n_point, _ = shard.common.cross.shape
    precision, root, column = lanes(blank((size, size))), lanes(blank((size, size))), lanes(blank(size))
    solved, result = blank((_AT_ONCE * size, n_point)), np.zeros((1, n_point, n_point))
    for first in range(0, n_blocks, _AT_ONCE):
        count = min(_AT_ONCE, n_blocks - first)
        for at in range(count):
            _fill_root(shard, first + at, population, precision, root)
            for k in range(n_point):
                for i in range(size):
                    column[i] = lanes(shard.common.cross)[first + at, i, k]
                forward(root, column, column, size)
                for i in range(size):
                    lanes(solved)[at * size + i, k] = column[i]
        add_outer_products(solved, solved, count * size, result[0], boolean(True))
    return mirror(result)


@operation
def shift_common(shard: Shard, population: Population, change: Floats, stage: int) -> Floats:
    """The gradient of the units' log density on `change`, whose last row begins with that density unless under way.

    `change` has a row for the point and one for each covariate's effects, and then the new point itself.
    """
    units, trial, common, (n_blocks, size, n_point, _) = (
        shard.units,
        shard.trial,
        shard.common,
        shard.common.cross.shape,
    )
    panel, n_rows, n_common = common.trial.data, change.shape[1] - 1, common.columns.shape[1]
    precision, root, mean = lanes(blank((size, size))), lanes(blank((size, size))), lanes(blank(size))
    shift, gap, pull = lanes(blank(size)), lanes(blank(size)), lanes(blank(size))
    cross, regressors, by_lane = lanes(common.cross), lanes(units.regressors), blank((n_rows + 1, n_point))
    sums, gradient, slopes = lanes(by_lane), lanes(trial.likelihood.gradient), lanes(panel.slopes)
    for block in range(n_blocks):
        fill_unit_means(units, block, population, mean)
        _fill_root(shard, block, population, precision, root)
        for k in range(size):
            shift[k] = 0.0
            for row in range(n_rows):
                shift[k] += regressors[block, row] * change[0, row, k]
        for i in range(size):
            entry = double(0.0)
            for k in range(size):
                entry += cross[block, i, k] * shift[k]
            for k in range(size, n_point):
                entry += cross[block, i, k] * change[0, 0, k]
            gap[i] = entry
        forward(root, gap, gap, size)
        backward(root, gap, gap, size)
        for k in range(size):
            lanes(trial.coef)[block, k] = lanes(units.coef)[block, k] + shift[k] - gap[k]
            gap[k] = lanes(units.coef)[block, k] - mean[k] - gap[k]

        _fill_offsets(shard, block, change[0, n_rows], panel.offset, panel.extra, integer(0))
        value, out = double(0.0), trial.likelihood.gradient[block]
        if stage == UNDER_WAY:
            rough_gradient(common.trial, block, trial.coef[block], shard.work, out)
        else:
            value = log_likelihood(common.trial, block, trial.coef[block], shard.work, out)
            lanes(trial.likelihood.value)[block] = value
        for i in range(size):
            entry = double(0.0)
            for j in range(size):
                entry += precision[max(i, j), min(i, j)] * gap[j]
            pull[i] = gradient[block, i] - entry
            value -= 0.5 * entry * gap[i]
        sums[n_rows, 0] += where(lanes(units.label)[block] >= 0.0, value, 0.0)
        forward(root, pull, pull, size)
        backward(root, pull, pull, size)

        start, end = panel.block_rows[block], panel.block_rows[block + 1]
        for k in range(n_point):
            entry = double(0.0)
            for i in range(size):
                entry -= cross[block, i, k] * pull[i]
            if k < size:
                for row in range(n_rows):
                    sums[row, k] += regressors[block, row] * (entry + gradient[block, k])
            elif k < size + n_common:
                sums[0, k] += entry
            else:
                sums[0, k] += entry + lanes(panel.extra_gradient)[k - size - n_common]
        for row in range(start, end):
            for k in range(n_common):
                sums[0, size + k] += lanes(common.columns)[row, k] * slopes[row - start]
    return total_by_lane(by_lane.reshape(1, n_rows + 1, n_point, by_lane.shape[2]))
