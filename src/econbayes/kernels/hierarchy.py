"""The part of a sweep that all hierarchical models share: the population's moves, and the record of a draw."""

from typing import NamedTuple

from econbayes.arrays import Flags, Floats, Integers
from econbayes.kernels.compiling import kernel
from econbayes.kernels.describing import PopulationDraws, UserMapping, record_population
from econbayes.kernels.hamiltonian import averaging_share, tuning_gain
from econbayes.kernels.interweaving import WeaveTuning, average_precision, weave_components, weave_scales, weave_shared
from econbayes.kernels.operations import Holder, ask
from econbayes.kernels.population import Population, PopulationPrior
from econbayes.kernels.population_sweep import draw_population
from econbayes.kernels.references import by_reference
from econbayes.kernels.shard import Operation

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
    holder: Holder,
    population: Population,
    prior: PopulationPrior,
    tuning: WeaveTuning,
    sweep: int,
    warmup: int,
    overshoot: float,
    rates: Floats,
) -> None:
    share = averaging_share(sweep, warmup)
    if share > 0:
        average_precision(population, prior, tuning, share)
    gain = tuning_gain(sweep, warmup)
    draw_population(holder, population, prior, overshoot)
    rates[2] = weave_components(holder, population, prior, tuning, gain)
    if len(prior.cov.rate) and prior.conjugacy == 0:
        rates[3] = weave_scales(holder, population, prior, tuning, gain)
    if population.shared.size > len(population.centre):
        rates[4] = weave_shared(holder, population, prior, tuning, gain)


@kernel
def record_sweep(holder: Holder, population: Population, out: Recorder, index: int) -> None:
    ask(holder, population, Operation.RECORD, float(out.kept[1]) if out.keep_units[index] else -1.0)
    out.kept[1] += out.keep_units[index]
    if out.keep[index]:
        record_population(population, out.mapping, out.population, out.kept[0])
        for k in range(len(STATS)):
            out.stats[out.kept[0], k] = out.rates[k]
        out.kept[0] += 1
