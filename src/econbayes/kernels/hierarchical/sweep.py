"""The part of a sweep that all hierarchical models share: the population's moves, and the record of a draw."""

from typing import NamedTuple

from econbayes.arrays import Flags, Floats, Integers
from econbayes.kernels.hierarchical.interweaving import (
    InterweavingTuning,
    average_precision,
    interweave_components,
    interweave_scales,
)
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import Population, PopulationPrior
from econbayes.kernels.hierarchical.population_sweep import draw_population
from econbayes.kernels.hierarchical.recording import PopulationDraws, UserMapping, record_population, record_units
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.hmc import averaging_share, tuning_gain

# The rates that a sweep records.
STATS = (
    "component_jump_rate",
    "unit_acceptance_rate",
    "population_acceptance_rate",
    "scale_acceptance_rate",
    "shared_acceptance_rate",
)


@by_reference
class Recorder(NamedTuple):
    keep: Flags  # for each sweep
    keep_units: Flags
    kept: Integers  # how many draws of the population, and of the units, have been recorded
    mapping: UserMapping
    rates: Floats  # of the current sweep
    stats: Floats
    population: PopulationDraws


@kernel
def move_population(
    shards: Shards,
    population: Population,
    prior: PopulationPrior,
    tuning: InterweavingTuning,
    sweep: int,
    warmup: int,
    overshoot: float,
    rates: Floats,
) -> None:
    share = averaging_share(sweep, warmup)
    if share > 0:
        average_precision(population, prior, tuning, share)
    gain = tuning_gain(sweep, warmup)
    draw_population(shards, population, prior, overshoot)
    if not prior.is_independent:
        rates[2] = interweave_components(shards, population, prior, tuning, gain)
    if len(prior.cov.rate) and prior.conjugacy == 0:
        rates[3] = interweave_scales(shards, population, prior, tuning, gain)


@kernel
def has_shared_move(population: Population, prior: PopulationPrior) -> bool:
    """For common terms and covariates, and for the means where no move of the components takes them along."""
    return population.shared.size > len(population.centre) or prior.is_independent


@kernel
def record_sweep(shards: Shards, population: Population, out: Recorder, index: int) -> None:
    record_units(shards, out.kept[1] if out.keep_units[index] else -1)
    out.kept[1] += out.keep_units[index]
    if out.keep[index]:
        record_population(population, out.mapping, out.population, out.kept[0])
        for k in range(len(STATS)):
            out.stats[out.kept[0], k] = out.rates[k]
        out.kept[0] += 1
