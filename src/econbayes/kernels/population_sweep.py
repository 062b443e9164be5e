"""The population's Gibbs sweep, given its units' coefficients."""

from econbayes.kernels.compiling import kernel
from econbayes.kernels.operations import Holder, ask
from econbayes.kernels.population import (
    Population,
    PopulationPrior,
    draw_covariances,
    draw_covariate_effects,
    draw_means,
    draw_weights,
)
from econbayes.kernels.relocation import relocate_components
from econbayes.kernels.shard import Operation


@kernel
def draw_population(holder: Holder, population: Population, prior: PopulationPrior, overshoot: float) -> None:
    if len(population.weights) > 1:
        relocate_components(holder, population, prior)
    moments = ask(holder, population, Operation.MOMENTS, 0.0)
    draw_weights(population, prior, moments)
    draw_means(population, prior, moments, overshoot)
    draw_covariate_effects(population, prior, moments, overshoot)
    draw_covariances(population, prior, moments, overshoot)
