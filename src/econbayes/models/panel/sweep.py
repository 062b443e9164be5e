"""The sweep of a family whose coefficients vary by unit, and the chain that repeats it."""

import numpy as np

from econbayes.arrays import Array, Flags, Floats
from econbayes.inference.sampler import Arrays, Draws, Start
from econbayes.kernels.hierarchical.common.common_move import (
    CommonModel,
    CommonState,
    average_information,
    move_common,
    publish_point,
)
from econbayes.kernels.hierarchical.interweaving import InterweavingTuning
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import Population, PopulationPrior
from econbayes.kernels.hierarchical.sweep import Recorder, move_population, record_sweep
from econbayes.kernels.hierarchical.unit_moves import (
    average_approximation,
    evaluate_stale_units,
    jump_units,
    move_units,
)
from econbayes.kernels.jit.compiling import boolean, entry_point
from econbayes.kernels.math.hmc import averaging_share, tuning_gain
from econbayes.models.family import Extras
from econbayes.models.hierarchical.chain import HierarchicalChain
from econbayes.models.hierarchical.hmc_sweep import OVERSHOOT
from econbayes.models.population.coordinates import Coordinates

_LOCATIONS = ("coef", "coef_quantile", "component_mean", "latent_mean", "unit_coef")


@entry_point
def run_sweeps(
    shards: Shards,
    population: Population,
    prior: PopulationPrior,
    tuning: InterweavingTuning,
    model: CommonModel,
    state: CommonState,
    first: int,
    warmup: int,
    out: Recorder,
    thetas: Floats,
) -> None:
    publish_point(shards, population, model, state)
    evaluate_stale_units(shards)
    for sweep in range(first, first + len(out.keep)):
        share, gain = averaging_share(sweep, warmup), tuning_gain(sweep, warmup)
        if share > 0:
            average_approximation(shards, share)
        if len(population.weights) > 1:
            out.rates[0] = jump_units(shards, population, boolean(False))
        out.rates[1] = move_units(shards, population, np.zeros((1, 0, 0)), gain)
        move_population(shards, population, prior, tuning, sweep, warmup, OVERSHOOT, out.rates)
        if share > 0:
            average_information(shards, population, model, state, share)
        out.rates[4] = move_common(shards, population, prior, model, state, gain)
        publish_point(shards, population, model, state)
        if sweep >= warmup:
            for k in range(len(state.theta) if out.keep[sweep - first] else 0):
                thetas[out.kept[0], k] = state.theta[k]
            record_sweep(shards, population, out, sweep - first)


def with_intercept_lowered(draws: Arrays, level: Floats) -> Arrays:
    """The same model, with the intercept and all cutpoints lower by `level`, whose axes lead those of each variable."""
    result = {**draws, "cutpoints": draws["cutpoints"] - level[..., None]}
    for name in draws.keys() & _LOCATIONS:
        result[name] = draws[name].copy()
        result[name][..., 0] -= level.reshape(level.shape + (1,) * (draws[name].ndim - level.ndim - 1))
    return result


class RowChain(HierarchicalChain):
    """The sampler holds a first cutpoint at zero, and moves the intercept. Its draws have it the other way round."""

    def __init__(self, start: Start, number: int, coordinates: Coordinates, extras: Extras, model: CommonModel) -> None:
        super().__init__(start, number, coordinates)
        self._extras, self._model, n_point = extras, model, len(coordinates.order) + len(extras.start)
        theta = extras.start * model.is_free if extras.precision else extras.start.copy()
        theta += model.is_free * np.random.default_rng(self._population.stream.copy()).uniform(-0.3, 0.3, len(theta))
        self._common = CommonState(theta, np.full(1, 0.5), np.zeros((n_point, n_point)), np.zeros(n_point))
        self._n_extra, self._thetas = len(theta), np.zeros((0, len(theta)))

    def _run(self, shards: Shards, out: Recorder) -> None:
        state = self._population, self._coordinates.prior, self._tuning, self._model, self._common
        self._thetas = np.zeros((out.keep.sum(), self._n_extra))
        run_sweeps(shards, *state, self._sweeps[0], self._warmup, out, self._thetas)

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        posterior, stats, units = super().advance(keep, keep_units)
        posterior = {**posterior, **self._extras.to_user(self._thetas)}
        if self._extras.precision:
            posterior = with_intercept_lowered(posterior, posterior["coef"][:, 0])
        return Draws(posterior, stats, units)

    def _tuning_state(self) -> dict[str, dict[str, Array]]:
        return super()._tuning_state() | {
            "common": {name: part for name, part in self._common._asdict().items() if part.size}
        }

    def place(self, parameters: Arrays) -> None:
        super().place(parameters)
        self._common.theta[:] = self._extras.from_user(parameters)

    def parameters(self) -> Arrays:
        extras = self._extras.to_user(self._common.theta[None])
        return {**super().parameters(), **{name: values[0] for name, values in extras.items()}}


def row_chains(
    start: Start, coordinates: Coordinates, extras: Extras, columns: Floats, constrained: Array
) -> list[RowChain]:
    """`columns` take the coefficients that multiply the sampler's columns to the user's."""
    is_free, varying = np.full(len(extras.start), extras.is_free), coordinates.model.varying
    is_free[: bool(extras.precision)] = False
    centres_intercepts = bool(extras.precision and varying[0] == 0)
    to_user = np.ascontiguousarray(columns[varying])
    model = CommonModel(constrained, extras.known, is_free, extras.precision, to_user, centres_intercepts)
    return [RowChain(start, number, coordinates, extras, model) for number in range(len(start.seeds))]
