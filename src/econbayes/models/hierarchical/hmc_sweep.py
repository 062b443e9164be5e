"""The sweep of the hierarchical logit, and the chain that repeats it."""

from econbayes.kernels.hierarchical.interweaving import InterweavingTuning
from econbayes.kernels.hierarchical.operations import Shards, ask
from econbayes.kernels.hierarchical.population import Population, PopulationPrior
from econbayes.kernels.hierarchical.shard import Operation
from econbayes.kernels.hierarchical.sweep import Recorder, move_population, record_sweep
from econbayes.kernels.jit.compiling import entry_point
from econbayes.kernels.math.hmc import averaging_share, tuning_gain
from econbayes.models.hierarchical.chain import HierarchicalChain

_OVERSHOOT = 0.8  # more speeds up the means little, and slows down their spreads


@entry_point
def run_sweeps(
    shards: Shards,
    population: Population,
    prior: PopulationPrior,
    tuning: InterweavingTuning,
    first: int,
    warmup: int,
    holds_population: bool,
    out: Recorder,
) -> None:
    for sweep in range(first, first + len(out.keep)):
        share = averaging_share(sweep, warmup)
        if share > 0:
            ask(shards, population, Operation.APPROXIMATE, share)
        if len(population.weights) > 1:
            out.rates[0] = ask(shards, population, Operation.JUMP, 0.0)[0, 0, 0]
        out.rates[1] = ask(shards, population, Operation.MOVE, tuning_gain(sweep, warmup))[0, 0, 0]
        if not holds_population:
            move_population(shards, population, prior, tuning, sweep, warmup, _OVERSHOOT, out.rates)
        if sweep >= warmup:
            record_sweep(shards, population, out, sweep - first)


class LogitChain(HierarchicalChain):
    def _run(self, shards: Shards, out: Recorder) -> None:
        own = self._population, self._coordinates.prior, self._tuning
        run_sweeps(shards, *own, self._sweeps[0], self._warmup, self.holds_population, out)
