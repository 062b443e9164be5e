"""The sweep of the hierarchical regression, and the chain that repeats it."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Flags, Floats
from econbayes.inference.model import Arrays, Draws
from econbayes.kernels.compiling import boolean, entry_point
from econbayes.kernels.covariance import CovariancePrior, typical_scales
from econbayes.kernels.hierarchy import Recorder, move_population, record_sweep
from econbayes.kernels.interweaving import WeaveTuning
from econbayes.kernels.lanes import WIDTH, aligned_zeros, lanes, sqrt
from econbayes.kernels.normal_moves import draw_common, draw_variances, refresh_likelihood
from econbayes.kernels.normal_units import NormalPanel
from econbayes.kernels.population import Population, PopulationPrior
from econbayes.kernels.unit_moves import Shard, jump_units
from econbayes.models.hierarchical_chain import HierarchicalChain
from econbayes.models.population_state import Coordinates


class Variances(NamedTuple):
    """The prior of the units' variances, and the record of their square roots, in standard units."""

    prior: CovariancePrior
    scale: Floats  # (1): its s
    sums: Floats  # (2, block, 1, lane)
    scale_draws: Floats
    unit_draws: Floats  # (draw, block, 1, lane)


@entry_point
def run_sweeps(
    shard: Shard,
    panel: NormalPanel,
    population: Population,
    prior: PopulationPrior,
    tuning: WeaveTuning,
    variances: Variances,
    first: int,
    warmup: int,
    out: Recorder,
) -> None:
    sums, unit_draws = lanes(variances.sums), lanes(variances.unit_draws)
    if np.isnan(shard.likelihood.value[0, 0]):
        refresh_likelihood(shard, panel)
    for sweep in range(first, first + len(out.keep)):
        if population.shared.shape[1] > len(population.centre):
            draw_common(shard, population, prior)
        out.rates[0] = jump_units(shard, population, boolean(True))
        draw_variances(shard, panel, population, variances.prior, variances.scale)
        move_population(shard, population, prior, tuning, sweep, warmup, out.rates)
        if sweep >= warmup:
            for block in range(len(panel.precision)):
                variance = 1.0 / lanes(panel.precision)[block]
                sums[0, block, 0] += sqrt(variance)
                sums[1, block, 0] += variance
                if out.keep_units[sweep - first]:
                    unit_draws[out.kept[1], block, 0] = sqrt(variance)
            if out.keep[sweep - first]:
                variances.scale_draws[out.kept[0]] = variances.scale[0]
            record_sweep(shard, population, out, sweep - first)


class RegressionChain(HierarchicalChain[NormalPanel]):
    """`unit` is the outcome's standard unit, in the user's."""

    information_dtype = np.float64

    def __init__(
        self,
        panel: NormalPanel,
        coordinates: Coordinates,
        prior: CovariancePrior,
        unit: float,
        seed: np.random.SeedSequence,
        warmup: int,
    ) -> None:
        blocks = coordinates.seating.n_blocks
        super().__init__(panel._replace(precision=np.ones((blocks, WIDTH))), coordinates, seed, warmup)
        self._unit, self._seats = unit, (coordinates.seating.block, coordinates.seating.lane)
        self._variances = Variances(
            prior, typical_scales(prior), aligned_zeros((2, blocks, 1)), np.zeros(0), np.zeros(0)
        )

    def _run(self, out: Recorder) -> None:
        own = self._shard, self._panel, self._population, self._coordinates.prior, self._tuning, self._variances
        run_sweeps(*own, self._sweeps[0], self._warmup, out)

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        unit_draws = aligned_zeros((keep_units.sum(), len(self._panel.precision), 1))
        self._variances = self._variances._replace(scale_draws=np.zeros(keep.sum()), unit_draws=unit_draws)
        posterior, stats, units = super().advance(keep, keep_units)
        sigma = self._unit * self._coordinates.seating.from_lanes(unit_draws)[..., 0]
        return Draws(
            {**posterior, "sigma": self._typical(self._variances.scale_draws)}, stats, {**units, "sigma": sigma}
        )

    def _typical(self, scale: Floats) -> Floats:
        prior = self._variances.prior
        return np.asarray(self._unit * abs(prior.basis[0, 0]) * np.sqrt(scale / prior.df))

    def unit_sums(self) -> Arrays:
        sums = self._coordinates.seating.from_lanes(self._variances.sums)[..., 0]
        return {**super().unit_sums(), "sigma": sums * [[self._unit], [self._unit**2]]}

    def state(self) -> Arrays:
        own = {
            "error_precision": self._panel.precision,
            "error_scale": self._variances.scale,
            "error_sums": self._variances.sums,
        }
        return {**super().state(), **own}

    def place(self, parameters: Arrays) -> None:
        super().place(parameters)
        self._panel.precision[self._seats] = (self._unit / parameters["unit_sigma"]) ** 2
        self._variances.scale[:] = (parameters["sigma"] / self._typical(np.ones(1))) ** 2

    def parameters(self) -> Arrays:
        sigma = self._unit / np.sqrt(self._panel.precision[self._seats])
        return {**super().parameters(), "sigma": self._typical(self._variances.scale).reshape(()), "unit_sigma": sigma}
