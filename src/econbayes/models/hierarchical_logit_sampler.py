"""The sweep of the hierarchical logit, and the chain that repeats it."""

import numpy as np

from econbayes.kernels.choice_units import ChoicePanel
from econbayes.kernels.compiling import boolean, entry_point
from econbayes.kernels.hamiltonian import averaging_share, tuning_gain
from econbayes.kernels.hierarchy import Recorder, move_population, record_sweep
from econbayes.kernels.interweaving import WeaveTuning
from econbayes.kernels.population import Population, PopulationPrior
from econbayes.kernels.unit_moves import Shard, average_approximation, evaluate_units, jump_units, move_units
from econbayes.models.hierarchical_chain import HierarchicalChain


@entry_point
def run_sweeps(
    shard: Shard,
    panel: ChoicePanel,
    population: Population,
    prior: PopulationPrior,
    tuning: WeaveTuning,
    first: int,
    warmup: int,
    holds_population: bool,
    out: Recorder,
) -> None:
    if np.isnan(shard.likelihood.value[0, 0]):
        evaluate_units(shard)
    for sweep in range(first, first + len(out.keep)):
        share = averaging_share(sweep, warmup)
        if share > 0:
            average_approximation(shard, panel, share)
        if len(population.weights) > 1:
            out.rates[0] = jump_units(shard, population, boolean(False))
        out.rates[1] = move_units(shard, population, tuning_gain(sweep, warmup))
        if not holds_population:
            move_population(shard, population, prior, tuning, sweep, warmup, out.rates)
        if sweep >= warmup:
            record_sweep(shard, population, out, sweep - first)


class LogitChain(HierarchicalChain[ChoicePanel]):
    holds_population = False

    def _run(self, out: Recorder) -> None:
        prior = self._coordinates.prior
        run_sweeps(
            self._shard,
            self._panel,
            self._population,
            prior,
            self._tuning,
            self._sweeps[0],
            self._warmup,
            self.holds_population,
            out,
        )
