"""The sweep of the hierarchical logit, and the chain that repeats it."""

from econbayes.kernels.compiling import entry_point
from econbayes.kernels.hamiltonian import averaging_share, tuning_gain
from econbayes.kernels.hierarchy import Recorder, move_population, record_sweep
from econbayes.kernels.interweaving import WeaveTuning
from econbayes.kernels.operations import Holder, ask
from econbayes.kernels.population import Population, PopulationPrior
from econbayes.kernels.shard import Operation
from econbayes.models.hierarchical_chain import HierarchicalChain

_OVERSHOOT = 0.8  # more speeds up the means little, and slows down their spreads


@entry_point
def run_sweeps(
    holder: Holder,
    population: Population,
    prior: PopulationPrior,
    tuning: WeaveTuning,
    first: int,
    warmup: int,
    holds_population: bool,
    out: Recorder,
) -> None:
    for sweep in range(first, first + len(out.keep)):
        share = averaging_share(sweep, warmup)
        if share > 0:
            ask(holder, population, Operation.APPROXIMATE, share)
        if len(population.weights) > 1:
            out.rates[0] = ask(holder, population, Operation.JUMP, 0.0)[0, 0, 0]
        out.rates[1] = ask(holder, population, Operation.MOVE, tuning_gain(sweep, warmup))[0, 0, 0]
        if not holds_population:
            move_population(holder, population, prior, tuning, sweep, warmup, _OVERSHOOT, out.rates)
        if sweep >= warmup:
            record_sweep(holder, population, out, sweep - first)


class LogitChain(HierarchicalChain):
    def _run(self, holder: Holder, out: Recorder) -> None:
        own = self._population, self._coordinates.prior, self._tuning
        run_sweeps(holder, *own, self._sweeps[0], self._warmup, self.holds_population, out)
