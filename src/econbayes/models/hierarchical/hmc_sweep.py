"""The sweep of a hierarchical model whose units take Hamiltonian steps, and the chain that repeats it."""

import numpy as np

from econbayes.kernels.hierarchical.interweaving import InterweavingTuning, interweave_shared
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import Population, PopulationPrior
from econbayes.kernels.hierarchical.sweep import Recorder, has_shared_move, move_population, record_sweep
from econbayes.kernels.hierarchical.unit_moves import (
    average_approximation,
    evaluate_stale_units,
    jump_units,
    move_units,
)
from econbayes.kernels.jit.compiling import boolean, entry_point
from econbayes.kernels.math.hmc import averaging_share, tuning_gain
from econbayes.models.hierarchical.chain import HierarchicalChain

OVERSHOOT = 0.93  # more is no quicker


@entry_point
def run_sweeps(
    shards: Shards,
    population: Population,
    prior: PopulationPrior,
    tuning: InterweavingTuning,
    first: int,
    warmup: int,
    out: Recorder,
) -> None:
    evaluate_stale_units(shards)
    for sweep in range(first, first + len(out.keep)):
        share = averaging_share(sweep, warmup)
        if share > 0:
            average_approximation(shards, share)
        if len(population.weights) > 1:
            out.rates[0] = jump_units(shards, population, boolean(False))
        out.rates[1] = move_units(shards, population, np.zeros((1, 0, 0)), tuning_gain(sweep, warmup))
        move_population(shards, population, prior, tuning, sweep, warmup, OVERSHOOT, out.rates)
        # Covariates' effects have Gibbs steps too, and mix sooner than the spreads, so every other sweep serves them.
        if sweep % 2 and population.shared.shape[1] == len(population.centre) and not prior.is_independent:
            out.rates[4] = np.nan
        elif has_shared_move(population, prior):
            out.rates[4] = interweave_shared(shards, population, prior, tuning, tuning_gain(sweep, warmup))
        if sweep >= warmup:
            record_sweep(shards, population, out, sweep - first)


class HmcUnitsChain(HierarchicalChain):
    def _run(self, shards: Shards, out: Recorder) -> None:
        state = self._population, self._coordinates.prior, self._tuning
        run_sweeps(shards, *state, self._sweeps[0], self._warmup, out)
