"""The population's Gibbs sweep, given its units' coefficients."""

from econbayes.kernels.hierarchical.hyperprior import draw_hyperparameters
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import (
    Population,
    PopulationPrior,
    draw_covariances,
    draw_covariate_effects,
    draw_means,
    draw_weights,
)
from econbayes.kernels.hierarchical.relocation import relocate_components
from econbayes.kernels.hierarchical.units import sum_moments
from econbayes.kernels.jit.compiling import kernel

_MOST_FOR_MEANS = 0.8  # a larger overshoot speeds them up little, and slows their tails where units have many outcomes


@kernel
def draw_population(shards: Shards, population: Population, prior: PopulationPrior, overshoot: float) -> None:
    if len(population.weights) > 1:
        relocate_components(shards, population, prior)
    moments = sum_moments(shards, population)
    draw_weights(population, prior, moments)
    draw_means(population, prior, moments, min(overshoot, _MOST_FOR_MEANS))
    draw_covariate_effects(population, prior, moments, min(overshoot, _MOST_FOR_MEANS))
    if not len(population.factors):
        draw_covariances(population, prior, moments, overshoot)
    draw_hyperparameters(population, prior)
