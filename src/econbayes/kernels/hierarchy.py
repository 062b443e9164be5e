"""The part of a sweep that all hierarchical models share: the population's moves, and the record of a draw."""

from typing import NamedTuple

from econbayes.arrays import Flags, Floats, Integers
from econbayes.kernels.compiling import kernel
from econbayes.kernels.describing import PopulationDraws, UserMapping, record_population, record_units
from econbayes.kernels.hamiltonian import averaging_share, tuning_gain
from econbayes.kernels.interweaving import WeaveTuning, average_precision, weave_components, weave_scales, weave_shared
from econbayes.kernels.population import Population, PopulationPrior
from econbayes.kernels.population_sweep import draw_population
from econbayes.kernels.unit_moves import Shard

# The rates that a sweep records.
STATS = (
    "component_jump_rate",
    "unit_acceptance_rate",
    "population_acceptance_rate",
    "scale_acceptance_rate",
    "shared_acceptance_rate",
)


class Recorder(NamedTuple):
    keep: Flags  # for each sweep
    keep_units: Flags
    kept: Integers  # how many draws of the population, and of the units, have been recorded
    mapping: UserMapping
    rates: Floats  # of the current sweep
    stats: Floats
    population: PopulationDraws
    units: Floats
    unit_sums: Floats


@kernel
def move_population(
    shard: Shard,
    population: Population,
    prior: PopulationPrior,
    tuning: WeaveTuning,
    sweep: int,
    warmup: int,
    rates: Floats,
) -> None:
    share = averaging_share(sweep, warmup)
    if share > 0:
        average_precision(population, prior, tuning, share)
    gain = tuning_gain(sweep, warmup)
    draw_population(shard.units, population, prior)
    rates[2] = weave_components(shard, population, prior, tuning, gain)
    if len(prior.cov.rate) and prior.conjugacy == 0:
        rates[3] = weave_scales(shard, population, prior, tuning, gain)
    if population.shared.size > len(population.centre):
        rates[4] = weave_shared(shard, population, prior, tuning, gain)


@kernel
def record_sweep(shard: Shard, population: Population, out: Recorder, index: int) -> None:
    record_units(shard.units, out.mapping, out.unit_sums, out.units, out.kept[1] if out.keep_units[index] else -1)
    out.kept[1] += out.keep_units[index]
    if out.keep[index]:
        record_population(population, out.mapping, out.population, out.kept[0])
        for k in range(len(STATS)):
            out.stats[out.kept[0], k] = out.rates[k]
        out.kept[0] += 1
