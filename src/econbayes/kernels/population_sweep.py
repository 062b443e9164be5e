"""The population's Gibbs sweep, given its units' coefficients."""

from econbayes.kernels.compiling import kernel
from econbayes.kernels.population import (
    Population,
    PopulationPrior,
    draw_covariances,
    draw_covariate_effects,
    draw_means,
    draw_weights,
)
from econbayes.kernels.relocation import relocate_components
from econbayes.kernels.units import Units, sum_moments


@kernel
def draw_population(units: Units, population: Population, prior: PopulationPrior) -> None:
    n_components, n_varying = population.mean.shape
    if n_components > 1:
        relocate_components(units, population, prior)
    moments = sum_moments(units, n_components, n_varying)
    draw_weights(population, prior, moments)
    draw_means(population, prior, moments)
    draw_covariate_effects(population, prior, moments)
    draw_covariances(population, prior, moments)
