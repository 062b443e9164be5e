"""The units of a shard, and the operations on them that need no likelihood.

Each operation visits the blocks in order, draws from the block's own stream, and returns only sums.
"""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.hierarchical.operations import operation
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.jit.compiling import boolean, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import (
    LaneArray,
    Lanes,
    blank,
    double,
    equal,
    exp,
    lanes,
    maximum,
    scratch,
    total,
    where,
)
from econbayes.kernels.math.lane_products import add_outer_products, multiply, nonzero_spans
from econbayes.kernels.math.linalg import cholesky, log_determinant
from econbayes.kernels.math.random import Stream, fill_uniform
from econbayes.kernels.math.special import quick_log

BLOCKS_AT_ONCE = 32  # whose outer products are summed together, while they are in the cache


@by_reference
class Units(NamedTuple):
    coef: Floats  # (block, term, lane); a common term is the same in every lane, or is left to `Shard.common`
    label: Floats  # (block, lane): the component, or −1 in a lane that holds no unit
    regressors: Floats  # (block, 1 + covariate, lane): a one, then the covariates
    streams: Stream  # (block, word)


@by_reference
class Points(NamedTuple):
    """The part of a shard that these operations read. A mixture for data has no more."""

    units: Units


@kernel
def total_by_lane(sums: Floats) -> Floats:
    """Add up the lanes of a (group, row, column, lane) array."""
    source = lanes(sums)
    result = np.zeros((sums.shape[0], sums.shape[1], sums.shape[2]))
    for group in range(sums.shape[0]):
        for i in range(sums.shape[1]):
            for j in range(sums.shape[2]):
                result[group, i, j] = total(source[group, i, j])
    return result


@kernel
def mirror(matrices: Floats) -> Floats:
    """Copy each matrix's lower triangle to its upper."""
    for c in range(len(matrices)):
        for i in range(matrices.shape[1]):
            for j in range(i):
                matrices[c, j, i] = matrices[c, i, j]
    return matrices


@operation
def sum_moments(shard: Points, population: Population) -> Floats:
    """Each component's sum of (β, 1, w)(β, 1, w)′: all that the population's Gibbs steps need."""
    units, (n_components, n_varying) = shard.units, population.mean.shape
    size = n_varying + units.regressors.shape[1]
    coef, regressors, label = lanes(units.coef), lanes(units.regressors), lanes(units.label)
    moments, stacked = np.zeros((n_components, size, size)), scratch((min(len(units.coef), BLOCKS_AT_ONCE), size))
    for first in range(0, len(units.coef), len(stacked)):
        count = min(len(stacked), len(units.coef) - first)
        for c in range(n_components):
            for block in range(first, first + count):
                for i in range(size):
                    value = coef[block, i] if i < n_varying else regressors[block, i - n_varying]
                    lanes(stacked)[block - first, i] = where(equal(label[block], c), value, 0.0)
            add_outer_products(stacked, stacked, count, moments[c], boolean(True))
    return mirror(moments)


@kernel
def fill_offsets(units: Units, block: int, shared: Floats, out: LaneArray) -> None:
    """The part of the coefficients that no component affects: Δ′w, and the common coefficients."""
    regressors = lanes(units.regressors)
    for k in range(units.coef.shape[1]):
        offset = double(0.0)
        for row in range(len(shared)):
            offset += regressors[block, row] * shared[row, k]
        out[k] = offset


@kernel
def standardise(residual: LaneArray, mean: Floats, root: Floats, spans: Integers, gap: Floats, out: Floats) -> Lanes:
    """out ← L′(residual − μ), where L L′ = Σ⁻¹. Returns its squared length. `gap` is scratch."""
    for k in range(len(mean)):
        lanes(gap)[k] = residual[k] - mean[k]
    multiply(gap, root, spans, out)
    length = double(0.0)
    for k in range(len(mean)):
        length += lanes(out)[k] * lanes(out)[k]
    return length


@kernel
def fill_residuals(units: Units, block: int, shared: Floats, out: LaneArray) -> None:
    """β − Δ′w."""
    coef = lanes(units.coef)
    fill_offsets(units, block, shared, out)
    for k in range(units.coef.shape[1]):
        out[k] = coef[block, k] - out[k]


@kernel
def precision_roots(population: Population) -> Floats:
    roots = population.precision.copy()
    for c in range(len(roots)):
        root = cholesky(roots[c])
        for i in range(len(root)):
            for j in range(len(root)):
                roots[c, i, j] = root[i, j]
    return roots


@kernel
def root_spans(roots: Floats) -> Integers:
    """The `nonzero_spans` of any such triangle."""
    spans = nonzero_spans(roots[0])
    for band in range(len(spans)):
        spans[band, 1] = roots.shape[1]
    return spans


@kernel
def pick_label(log_weights: LaneArray, n_components: int, uniform: Lanes) -> tuple[Lanes, Lanes]:
    """A component for each lane, with probability ∝ exp(log_weights), and the log of the weights' sum."""
    largest, whole, label = log_weights[0], double(0.0), double(0.0)
    for c in range(1, n_components):
        largest = maximum(largest, log_weights[c])
    for c in range(n_components):
        whole += exp(log_weights[c] - largest)
        log_weights[c] = whole
    for c in range(n_components - 1):
        label = where(log_weights[c] < uniform * whole, c + 1.0, label)
    return label, largest + quick_log(whole)


@kernel
def log_heights(population: Population, roots: Floats) -> Floats:
    """The log of each component's weight times its density at its own mean, up to a constant."""
    heights = np.zeros(len(roots))
    for c in range(len(roots)):
        heights[c] = np.log(population.weights[c]) + log_determinant(roots[c])
    return heights


@operation
def draw_labels(shard: Points, population: Population) -> float:
    """Each unit's component, given its coefficients. Returns their log density with the components summed out."""
    units = shard.units
    n_components, n_terms = len(population.weights), units.coef.shape[1]
    roots = precision_roots(population)
    heights, density = log_heights(population, roots), double(0.0)
    residual, gap, standard, spans = lanes(blank(n_terms)), blank(n_terms), blank(n_terms), root_spans(roots)
    log_weights, uniform, label = lanes(blank(n_components)), blank(1), lanes(units.label)
    for block in range(len(units.coef)):
        fill_residuals(units, block, population.shared, residual)
        for c in range(n_components):
            log_weights[c] = heights[c] - 0.5 * standardise(
                residual, population.mean[c], roots[c], spans, gap, standard
            )
        fill_uniform(units.streams[block], uniform)
        drawn, log_density = pick_label(log_weights, n_components, lanes(uniform)[0])
        label[block] = where(label[block] >= 0.0, drawn, -1.0)
        density += where(label[block] >= 0.0, log_density, 0.0)
    return total(density)
