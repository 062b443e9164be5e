"""A move that takes a mixture's component from one cluster of units to another.

Small steps cannot do that where clusters lie well apart, and chains would keep the division of components among
clusters that they started with.
"""

import math

import numpy as np

from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import (
    Population,
    PopulationPrior,
    centre_prior_precision,
    mean_prior_precision,
)
from econbayes.kernels.hierarchical.units import draw_labels
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.math.hmc import acceptance
from econbayes.kernels.math.linalg import add_normal_gradient, copy_matrix
from econbayes.kernels.math.random import draw_uniform

_ATTEMPTS = 12  # most are void, and cost nothing


@kernel
def _relocate(population: Population, prior: PopulationPrior, mover: int, old: int, new: int) -> None:
    """The mover goes from beside the old host to the same place beside the new one, which makes room for it."""
    population.weights[old] += population.weights[mover]
    population.weights[new] -= population.weights[mover]
    for k in range(len(population.centre)):
        gap = population.mean[new, k] - population.mean[old, k]
        population.mean[mover, k] += gap
        if len(prior.centre_precision):
            population.centre[k] += gap / len(population.weights)


@kernel
def _log_posterior(shards: Shards, population: Population, prior: PopulationPrior) -> float:
    """Of the weights, the means and their centre, with the labels summed out. Those are drawn afresh on the way."""
    unused, density = np.zeros(len(population.centre)), draw_labels(shards, population)
    if len(prior.centre_precision):
        density += add_normal_gradient(
            unused, centre_prior_precision(population, prior), prior.centre_mean, population.centre
        )
    for c in range(len(population.weights)):
        precision = mean_prior_precision(population, prior, population.precision[c])
        density += add_normal_gradient(unused, precision, population.centre, population.mean[c])
        density += (prior.concentration[c] - 1) * math.log(population.weights[c])
    return density


@kernel
def relocate_components(shards: Shards, population: Population, prior: PopulationPrior) -> None:
    """Try some relocations with the labels summed out, and leave the labels freshly drawn.

    A proposal preserves volume, and swapping its two hosts undoes it, so the ratio is that of the posteriors.
    """
    n_components, stream = len(population.weights), population.stream
    density, stale = _log_posterior(shards, population, prior), False
    for _ in range(_ATTEMPTS):
        mover = int(draw_uniform(stream) * n_components)
        old, new = int(draw_uniform(stream) * n_components), int(draw_uniform(stream) * n_components)
        if mover in (old, new) or old == new or population.weights[new] <= population.weights[mover]:
            continue
        # Undoing a proposal by arithmetic would round a tiny weight to zero.
        weights, mean, centre = population.weights.copy(), population.mean.copy(), population.centre.copy()
        _relocate(population, prior, mover, old, new)
        proposed = _log_posterior(shards, population, prior)
        stale = draw_uniform(stream) >= acceptance(proposed - density)
        if stale:
            population.weights[old], population.weights[new] = weights[old], weights[new]
            copy_matrix(population.mean, mean)
            for k in range(len(centre)):
                population.centre[k] = centre[k]
        else:
            density = proposed
    if stale:
        draw_labels(shards, population)
