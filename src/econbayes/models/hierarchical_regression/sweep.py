"""The sweep of the hierarchical regression, and the chain that repeats it."""

import numpy as np

from econbayes.arrays import Array, Flags, Floats
from econbayes.inference.sampler import Arrays, Draws, Start
from econbayes.kernels.hierarchical.error_variances import Variances, draw_error_variances
from econbayes.kernels.hierarchical.interweaving import InterweavingTuning, add_shared_prior, interweave_shared
from econbayes.kernels.hierarchical.normal_moves import (
    record_sigmas,
    refresh_stale_likelihood,
    set_common,
    sum_marginal_evidence,
)
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import (
    Population,
    PopulationPrior,
    mean_prior_precision,
    shared_prior_block,
)
from econbayes.kernels.hierarchical.sweep import Recorder, has_shared_move, move_population, record_sweep
from econbayes.kernels.hierarchical.unit_moves import jump_units
from econbayes.kernels.jit.compiling import boolean, entry_point, integer, kernel
from econbayes.kernels.math.covariance import covariance_prior, typical_scales
from econbayes.kernels.math.hmc import tuning_gain
from econbayes.kernels.math.linalg import add_matrix
from econbayes.kernels.math.relaxation import relax_normal
from econbayes.models.hierarchical.chain import HierarchicalChain
from econbayes.models.hierarchical.shards import HeldShard
from econbayes.models.hierarchical_regression.error_variances import ErrorVariances
from econbayes.models.population.coordinates import Coordinates


@kernel
def _draw_common(shards: Shards, population: Population, prior: PopulationPrior) -> None:
    """The common coefficients and a shift of all means, with the units' varying coefficients integrated out.

    Given those, a common term that differs mainly between units could hardly move. They must be drawn afresh next.
    """
    n_terms, size = population.shared.shape[1], len(population.centre)
    precision, linear = shared_prior_block(population, prior, integer(0), n_terms), np.zeros(population.shared.shape)
    add_shared_prior(linear, np.zeros(population.shared.shape), population, prior)
    for c in range(len(population.weights)):
        add_matrix(precision, mean_prior_precision(population, prior, population.precision[c]), 1.0)
    evidence = sum_marginal_evidence(shards, population)[0]
    add_matrix(precision, evidence, 1.0)
    add_matrix(linear, evidence[n_terms:], 1.0)
    shift = relax_normal(population.stream, precision, linear[0], 0.0)
    for k in range(size):
        for c in range(len(population.weights)):
            population.mean[c, k] += shift[k]
    for k in range(size, n_terms):
        population.shared[0, k] += shift[k]
    set_common(shards, population)


@entry_point
def run_sweeps(
    shards: Shards,
    population: Population,
    prior: PopulationPrior,
    tuning: InterweavingTuning,
    variances: Variances,
    first: int,
    warmup: int,
    out: Recorder,
) -> None:
    refresh_stale_likelihood(shards)
    for sweep in range(first, first + len(out.keep)):
        if population.shared.shape[1] > len(population.centre):
            _draw_common(shards, population, prior)
        out.rates[0] = jump_units(shards, population, boolean(True))
        draw_error_variances(shards, population, variances)
        move_population(shards, population, prior, tuning, sweep, warmup, 0.0, out.rates)
        if has_shared_move(population, prior):
            out.rates[4] = interweave_shared(shards, population, prior, tuning, tuning_gain(sweep, warmup))
        if sweep >= warmup:
            if out.keep[sweep - first]:
                draw = variances.draws[out.kept[0]]
                draw[0], draw[1], draw[2] = variances.scale[0], variances.df[0], variances.shared[0]
            record_sigmas(shards, out.kept[1] if out.keep_units[sweep - first] else -1)
            record_sweep(shards, population, out, sweep - first)


class RegressionChain(HierarchicalChain):
    """`unit` is the outcome's standard unit, in the user's."""

    def __init__(
        self, start: Start, number: int, coordinates: Coordinates, errors: ErrorVariances, unit: float
    ) -> None:
        super().__init__(start, number, coordinates)
        self._unit, prior = unit, covariance_prior(*errors.prior.standard(np.full((1, 1), unit)))
        lengths, counts = np.unique(
            np.concatenate(start.executor.call(HeldShard.row_counts, errors.is_shared)), return_counts=True
        )
        shared = prior.basis[0] ** 2 if errors.prior.is_fixed else np.ones(1)
        state = typical_scales(prior), np.full(1, prior.df), shared, np.zeros((0, 3))
        self._variances = Variances(prior, errors.is_shared, errors.learns_df, lengths, counts.astype(float), *state)

    def _run(self, shards: Shards, out: Recorder) -> None:
        state = self._population, self._coordinates.prior, self._tuning, self._variances
        run_sweeps(shards, *state, self._sweeps[0], self._warmup, out)

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        self._variances = self._variances._replace(draws=np.zeros((keep.sum(), 3)))
        posterior, stats, units = super().advance(keep, keep_units)
        return Draws({**posterior, **self._described(*self._variances.draws.T)}, stats, units)

    def _described(self, scale: Floats, df: Floats, shared: Floats) -> Arrays:
        variances = self._variances
        sigma = self._unit * (
            np.sqrt(shared) if variances.is_shared else abs(variances.prior.basis[0, 0]) * np.sqrt(scale / df)
        )
        return {"sigma": np.asarray(sigma)} | ({"sigma_df": np.array(df)} if variances.learns_df else {})

    def _population_state(self) -> dict[str, Array]:
        variances = self._variances
        more = (
            {"error_variance": variances.shared}
            if variances.is_shared
            else {"error_df": variances.df}
            if variances.learns_df
            else {}
        )
        return super()._population_state() | {"error_scale": variances.scale} | more

    def place(self, parameters: Arrays) -> None:
        super().place(parameters)
        variances, typical = self._variances, (parameters["sigma"] / self._unit) ** 2
        variances.shared[:], variances.df[:] = typical, parameters.get("sigma_df", variances.df)
        if not variances.is_shared:
            variances.scale[:] = typical * variances.df / variances.prior.basis[0, 0] ** 2

    def parameters(self) -> Arrays:
        variances = self._variances
        return {**super().parameters(), **self._described(variances.scale[0], variances.df[0], variances.shared[0])}
