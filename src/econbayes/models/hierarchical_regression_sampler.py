"""The sweep of the hierarchical regression, and the chain that repeats it."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Array, Flags, Floats
from econbayes.inference.crews import Crew
from econbayes.inference.model import Arrays, Draws
from econbayes.kernels.compiling import entry_point, integer, kernel
from econbayes.kernels.covariance import CovariancePrior, draw_scales, typical_scales
from econbayes.kernels.hierarchy import Recorder, move_population, record_sweep
from econbayes.kernels.interweaving import WeaveTuning, add_shared_prior
from econbayes.kernels.linalg import add_matrix
from econbayes.kernels.operations import Holder, as_sums, ask, ask_with
from econbayes.kernels.population import Population, PopulationPrior, mean_prior_precision, shared_prior_block
from econbayes.kernels.references import by_reference
from econbayes.kernels.relaxation import relax_normal
from econbayes.kernels.shard import Operation
from econbayes.models.hierarchical_chain import HierarchicalChain
from econbayes.models.population_state import Coordinates


@by_reference
class Variances(NamedTuple):
    """The prior of the units' variances, in standard units."""

    prior: CovariancePrior
    n_units: int
    scale: Floats  # (1): its s
    scale_draws: Floats


@kernel
def _draw_common(holder: Holder, population: Population, prior: PopulationPrior) -> None:
    """The common coefficients and a shift of all means, with the units' varying coefficients integrated out.

    Given those, a common term that differs mainly between units could hardly move. They must be drawn afresh next.
    """
    n_terms, size = population.shared.shape[1], len(population.centre)
    precision, linear = shared_prior_block(population, prior, integer(0), n_terms), np.zeros(population.shared.shape)
    add_shared_prior(linear, np.zeros(population.shared.shape), population, prior)
    for c in range(len(population.weights)):
        add_matrix(precision, mean_prior_precision(population, prior, population.precision[c]), 1.0)
    evidence = ask(holder, population, Operation.EVIDENCE, 0.0)[0]
    add_matrix(precision, evidence, 1.0)
    add_matrix(linear, evidence[n_terms:], 1.0)
    shift = relax_normal(population.stream, precision, linear[0], 0.0)
    for k in range(size):
        for c in range(len(population.weights)):
            population.mean[c, k] += shift[k]
    for k in range(size, n_terms):
        population.shared[0, k] += shift[k]
    ask(holder, population, Operation.SET_COMMON, 0.0)


@entry_point
def run_sweeps(
    holder: Holder,
    population: Population,
    prior: PopulationPrior,
    tuning: WeaveTuning,
    variances: Variances,
    first: int,
    warmup: int,
    out: Recorder,
) -> None:
    for sweep in range(first, first + len(out.keep)):
        if population.shared.shape[1] > len(population.centre):
            _draw_common(holder, population, prior)
        out.rates[0] = ask(holder, population, Operation.JUMP, 0.0)[0, 0, 0]
        scale = as_sums(variances.scale[0] * variances.prior.basis[0, 0] * variances.prior.basis[0, 0])
        summed = ask_with(holder, population, Operation.VARIANCES, variances.prior.df, scale)[0]
        draw_scales(population.stream, variances.prior, summed, variances.n_units, variances.scale)
        move_population(holder, population, prior, tuning, sweep, warmup, 0.0, out.rates)
        if sweep >= warmup:
            if out.keep[sweep - first]:
                variances.scale_draws[out.kept[0]] = variances.scale[0]
            record_sweep(holder, population, out, sweep - first)


class RegressionChain(HierarchicalChain):
    """`unit` is the outcome's standard unit, in the user's."""

    def __init__(
        self,
        crew: Crew,
        number: int,
        coordinates: Coordinates,
        seed: np.random.SeedSequence,
        warmup: int,
        prior: CovariancePrior,
        unit: float,
    ) -> None:
        super().__init__(crew, number, coordinates, seed, warmup)
        self._unit, self._variances = unit, Variances(prior, self.n_units, typical_scales(prior), np.zeros(0))

    def _run(self, holder: Holder, out: Recorder) -> None:
        own = self._population, self._coordinates.prior, self._tuning, self._variances
        run_sweeps(holder, *own, self._sweeps[0], self._warmup, out)

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        self._variances = self._variances._replace(scale_draws=np.zeros(keep.sum()))
        posterior, stats, units = super().advance(keep, keep_units)
        return Draws({**posterior, "sigma": self._typical(self._variances.scale_draws)}, stats, units)

    def _typical(self, scale: Floats) -> Floats:
        prior = self._variances.prior
        return np.asarray(self._unit * abs(prior.basis[0, 0]) * np.sqrt(scale / prior.df))

    def _own_state(self) -> dict[str, Array]:
        return super()._own_state() | {"error_scale": self._variances.scale}

    def place(self, parameters: Arrays) -> None:
        super().place(parameters)
        self._variances.scale[:] = (parameters["sigma"] / self._typical(np.ones(1))) ** 2

    def parameters(self) -> Arrays:
        return {**super().parameters(), "sigma": self._typical(self._variances.scale).reshape(())}
