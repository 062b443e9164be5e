"""One draw of a population and its units, in the user's units, with the summaries that no relabelling can change."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.hierarchical.operations import operation
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.jit.compiling import inline_kernel, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import Lanes, blank, exp, lanes
from econbayes.kernels.math.lane_products import multiply, nonzero_spans
from econbayes.kernels.math.linalg import cholesky, copy_matrix, gram, invert_lower, product

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_SCORES = tuple(NormalDist().inv_cdf(level) for level in QUANTILES)


@by_reference
class UserMapping(NamedTuple):
    """A row b of standard coefficients is origin + b · terms in the user's units. Δ is covariates · Δ · terms.

    Under constraints that gives latent values. With those at `constrained` exponentiated, times `steps`, they are
    the coefficients.
    """

    origin: Floats
    terms: Floats
    covariates: Floats
    constrained: Integers
    steps: Floats


@by_reference
class UnitRecord(NamedTuple):
    """A unit's values are its coefficients in the user's units, and in a regression then its σ."""

    mapping: UserMapping
    base: Floats  # (term): what common terms add, where the units do not hold those
    sums: Floats  # (block, 2, value, lane): of the values and their squares
    draws: Floats  # (draw, block, value, lane)


@by_reference
class PopulationDraws(NamedTuple):
    """Each array's first axis is the draw. All terms are included; a common one has no spread."""

    coef: Floats
    coef_sd: Floats
    coef_cov: Floats
    coef_quantile: Floats
    covariate_effect: Floats
    weights: Floats
    component_mean: Floats
    component_cov: Floats


@kernel
def _mixture_quantile(weights: Floats, means: Floats, sds: Floats, level: float, score: float) -> float:
    """By Newton's method, kept inside a bracket: the answer lies between the components' own quantiles."""
    low, high, x, narrowest = np.inf, -np.inf, 0.0, np.inf
    for c in range(len(weights)):
        quantile = means[c] + score * sds[c]
        low = min(low, quantile)
        high = max(high, quantile)
        x = x + weights[c] * quantile
        narrowest = min(narrowest, sds[c])
    if not high > low or narrowest == 0:
        return low
    for attempt in range(200):
        excess, density = -level, 0.0
        for c in range(len(weights)):
            z = (x - means[c]) / sds[c]
            excess += weights[c] * 0.5 * math.erfc(-z / math.sqrt(2.0))
            density += weights[c] * math.exp(-z * z / 2) / (sds[c] * math.sqrt(2 * math.pi))
        step = excess / density
        if abs(step) < 1e-4 * narrowest:  # the error after this step is about its square
            return x - step
        low, high = (low, x) if excess > 0 else (x, high)
        may_cycle = attempt > 8 and attempt % 2  # Newton's steps can jump to and fro between two points for ever
        x = x - step if low < x - step < high and not may_cycle else (low + high) / 2
    return x


@kernel
def record_population(population: Population, mapping: UserMapping, out: PopulationDraws, draw: int) -> None:
    to_terms = mapping.terms
    (n_components, size), n_terms = population.mean.shape, len(to_terms)
    weights, coef, cov = population.weights, out.coef[draw], out.coef_cov[draw]
    shared = product(population.shared, to_terms)
    copy_matrix(out.covariate_effect[draw], product(mapping.covariates, shared[1:]))
    for k in range(n_terms):
        shared[0, k] += mapping.origin[k]
    means = product(population.mean, to_terms)
    for c in range(n_components):
        component_cov = gram(product(invert_lower(cholesky(population.precision[c])), to_terms[:size]))
        copy_matrix(out.component_cov[draw, c], component_cov)
        out.weights[draw, c] = weights[c]
        for k in range(n_terms):
            out.component_mean[draw, c, k] = means[c, k] + shared[0, k]
            coef[k] += weights[c] * means[c, k]
    for c in range(n_components):
        for i in range(n_terms):
            for j in range(n_terms):
                cov[i, j] += weights[c] * (
                    out.component_cov[draw, c, i, j] + (means[c, i] - coef[i]) * (means[c, j] - coef[j])
                )
    centres, sds = np.zeros(n_components), np.zeros(n_components)
    for k in range(n_terms):
        coef[k] += shared[0, k]
        out.coef_sd[draw, k] = math.sqrt(cov[k, k])
        for c in range(n_components):
            centres[c], sds[c] = out.component_mean[draw, c, k], math.sqrt(out.component_cov[draw, c, k, k])
        for q in range(len(QUANTILES)):
            out.coef_quantile[draw, q, k] = _mixture_quantile(weights, centres, sds, QUANTILES[q], _SCORES[q])


@inline_kernel
def record_value(record: UnitRecord, block: int, at: int, value: Lanes, draw: int) -> None:
    """Add a value and its square to the sums. Store it too, if `draw` ≥ 0."""
    sums = lanes(record.sums)
    sums[block, 0, at] += value
    sums[block, 1, at] += value * value
    if draw >= 0:
        lanes(record.draws)[draw, block, at] = value


@operation
def record_units(shard: Any, draw: int) -> None:
    """Add the coefficients, in the user's units, to the shard's record."""
    units, record = shard.units, shard.record
    mapping, n_terms = record.mapping, units.coef.shape[1]
    latent, natural = blank(n_terms), blank(n_terms)
    spans, step_spans = nonzero_spans(mapping.terms), nonzero_spans(mapping.steps)
    for block in range(len(units.coef)):
        multiply(units.coef[block], mapping.terms, spans, latent)
        for i in range(n_terms):
            lanes(latent)[i] += mapping.origin[i]
        for at in range(len(mapping.constrained)):
            lanes(latent)[mapping.constrained[at]] = exp(lanes(latent)[mapping.constrained[at]])
        multiply(latent, mapping.steps, step_spans, natural)
        for i in range(n_terms):
            value = lanes(natural if len(mapping.constrained) else latent)[i] + record.base[i]
            record_value(record, block, i, value, draw)
