"""The sweep of a hierarchical model with many terms and few outcomes a unit, and the chain that repeats it."""

import numpy as np

from econbayes.arrays import Array, Flags
from econbayes.inference.sampler import Draws, Start
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import Population, PopulationPrior
from econbayes.kernels.hierarchical.population_sweep import draw_population
from econbayes.kernels.hierarchical.sweep import Recorder, record_sweep
from econbayes.kernels.hierarchical.unit_moves import evaluate_stale_units, move_units, sum_score_products
from econbayes.kernels.hierarchical.wide.joint_move import JointTuning, move_jointly
from econbayes.kernels.hierarchical.wide.stretch import stretch
from econbayes.kernels.jit.compiling import entry_point
from econbayes.kernels.math.hmc import tuning_gain
from econbayes.kernels.math.linalg import add_matrix
from econbayes.models.hierarchical.chain import HierarchicalChain
from econbayes.models.hierarchical.hmc_sweep import OVERSHOOT, HmcUnitsChain
from econbayes.models.hierarchical.joint_tuning import FactorTuner, WishartTuner
from econbayes.models.population.coordinates import Coordinates


@entry_point
def run_sweeps(
    shards: Shards,
    population: Population,
    prior: PopulationPrior,
    tuning: JointTuning,
    first: int,
    warmup: int,
    share: float,
    out: Recorder,
) -> None:
    """Each sweep has this `share` in the average of the units' information."""
    evaluate_stale_units(shards)
    for sweep in range(first, first + len(out.keep)):
        average = np.zeros((1, *tuning.information.shape))
        add_matrix(average[0], tuning.information, 1 / tuning.n_units)
        n_stretches = int(tuning.stretches[0])
        for _ in range(max(n_stretches, 1)):
            out.rates[1] = move_units(shards, population, average, tuning_gain(sweep, warmup))
            if n_stretches:
                stretch(shards, population, prior)
            draw_population(shards, population, prior, OVERSHOOT)
        if tuning.trajectory[1] > 0:
            out.rates[2] = move_jointly(shards, population, prior, tuning)
        if share > 0:
            add_matrix(tuning.information, tuning.information, -share)
            add_matrix(tuning.information, sum_score_products(shards)[0], share)
        if sweep >= warmup:
            record_sweep(shards, population, out, sweep - first)


class WideChain(HierarchicalChain):
    def __init__(self, start: Start, number: int, coordinates: Coordinates) -> None:
        super().__init__(start, number, coordinates)
        tuner = FactorTuner if len(self._population.factors) else WishartTuner
        self._tuner = tuner(self._population, coordinates.prior, self.n_units)

    def _tuning_state(self) -> dict[str, dict[str, Array]]:
        return {"joint": self._tuner.state()}

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        while len(keep) > 1 and self._sweeps[0] < self._warmup:  # each is followed by tuning, and none is kept
            self._advance(keep[:1], keep_units[:1])
            keep, keep_units = keep[1:], keep_units[1:]
        return self._advance(keep, keep_units)

    def _run(self, shards: Shards, out: Recorder) -> None:
        sweep, warmup = int(self._sweeps[0]), self._warmup
        share = 4 / (4 + sweep) if sweep < warmup and len(out.keep) else 0.0
        run_sweeps(shards, self._population, self._coordinates.prior, self._tuner.tuning, sweep, warmup, share, out)
        if share:
            self._tuner.update(sweep, share, out.rates[2])


def start_hmc_chains(start: Start, coordinates: Coordinates) -> list[HierarchicalChain]:
    """With this sweep where the units share a metric, and otherwise with that of `hmc_sweep`."""
    chain = WideChain if coordinates.shares_metric else HmcUnitsChain
    return [chain(start, number, coordinates) for number in range(len(start.seeds))]
