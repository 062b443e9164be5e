"""What the chains of all hierarchical models share: their state, and the way their draws reach the driver."""

import itertools
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from econbayes.arrays import Array, Flags, Floats
from econbayes.inference.executors.threads import ThreadExecutor
from econbayes.inference.sampler import Arrays, Chain, Draws, Start
from econbayes.kernels.hierarchical.interweaving import InterweavingTuning
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import scale_rates
from econbayes.kernels.hierarchical.sweep import STATS, Recorder
from econbayes.models.hierarchical.dispatching import dispatch_to
from econbayes.models.hierarchical.shards import HeldShard
from econbayes.models.population.coordinates import Coordinates
from econbayes.models.population.mode_search import ModeSearch, likeliest_components

_LEAST_WARMUP = 50  # in a shorter one, the units have not settled enough to search among


class HierarchicalChain(Chain, ABC):
    """The population is here, and the units are in the executor's shards, under this chain's `number`."""

    _n_extra = 0  # the family's own parameters

    def __init__(self, start: Start, number: int, coordinates: Coordinates) -> None:
        self._executor = start.executor
        self._number = number
        self._coordinates = coordinates
        self._warmup = start.warmup
        population_seed, units = start.seeds[number].spawn(2)
        self._population, self._sweeps = coordinates.start(population_seed), np.zeros(1, np.int64)
        self._tuning = InterweavingTuning(np.full(3, 0.25), np.zeros((coordinates.size, coordinates.size)))
        sizes = self._executor.call(
            HeldShard.start, number, units, self._population, coordinates.unit_mapping, coordinates.shares_metric
        )
        self._units, self._blocks = (
            list(itertools.starmap(slice, itertools.pairwise(np.cumsum([0, *counts]))))
            for counts in zip(*sizes, strict=True)
        )
        self.n_units = int(self._units[-1].stop)

    @abstractmethod
    def _run(self, shards: Shards, out: Recorder) -> None:
        """Run as many sweeps as `out` has flags."""

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        for sweep in self._searches:  # which are in warm-up, when nothing is kept
            if 0 <= (before := sweep - self._sweeps[0]) < len(keep):
                self._advance(keep[:before], keep_units[:before])
                self._search()
                keep, keep_units = keep[before:], keep_units[before:]
        return self._advance(keep, keep_units)

    def _search(self) -> None:
        """Move to a better mode of the mixture, if the units' coefficients as they stand have one."""
        population, coordinates = self._population, self._coordinates
        shards = self._executor.call(HeldShard.position, self._number)
        coef = np.concatenate([shard[0] for shard in shards])
        points = coef[:, : coordinates.size] - coordinates.regressors @ population.shared[:, : coordinates.size]
        rng = np.random.default_rng(population.stream.copy())
        cov = coordinates.prior.cov._replace(df=population.df[0], rate=scale_rates(population, coordinates.prior))
        prior = coordinates.prior._replace(cov=cov)  # as it has been learned so far
        if mode := ModeSearch(points, prior, rng).better_than(population):
            mode.move(population)
            label = likeliest_components(points, population)
            for shard, units in enumerate(self._units):
                self._executor.call_one(shard, HeldShard.place, self._number, coef[units], label[units], None)

    @property
    def _searches(self) -> list[int]:
        """The sweeps before which a mixture looks for a better mode."""
        if len(self._population.weights) == 1 or self._warmup < _LEAST_WARMUP:
            return []
        return [self._warmup // 8, self._warmup // 2]

    def _advance(self, keep: Flags, keep_units: Flags) -> Draws:
        coordinates, count, stored = self._coordinates, keep.sum(), int(keep_units.sum())
        out = Recorder(
            keep,
            keep_units,
            np.zeros(2, np.int64),
            coordinates.mapping,
            np.zeros(len(STATS)),
            np.zeros((count, len(STATS))),
            coordinates.blank_draws(count),
        )
        if stored:
            self._executor.call(HeldShard.open_record, self._number, stored)
        with self._holder() as shards:
            self._run(shards, out)
        self._sweeps += len(keep)
        rates = dict(zip(STATS, (out.stats / [self.n_units, self.n_units, 1, 1, 1]).T, strict=True))
        units = (
            self._by_name(self._executor.call(HeldShard.take_record, self._number, coordinates.unit_dtype))
            if stored
            else {}
        )
        return Draws(coordinates.model.describe(out.population._asdict()), rates, units)

    def _holder(self) -> AbstractContextManager[Shards]:
        """What compiled code asks for operations on the units."""
        if isinstance(self._executor, ThreadExecutor) and len(self._units) == 1:
            return nullcontext(self._executor.shards[0].chains[self._number])
        return dispatch_to(self._executor, self._number, self._population, self._n_extra)

    def _by_name(self, parts: list[Floats]) -> Arrays:
        values, n_terms = np.concatenate(parts, axis=1), self._coordinates.n_held
        return {"coef": values[..., :n_terms]} | ({"sigma": values[..., -1]} if values.shape[-1] > n_terms else {})

    def unit_sums(self) -> Arrays:
        return self._by_name(self._executor.call(HeldShard.sums, self._number))

    def _tuning_state(self) -> dict[str, dict[str, Array]]:
        return {"weave": self._tuning._asdict()}  # as in saved fits

    def _population_state(self) -> dict[str, Array]:
        parts = {"population": self._coordinates.moving_parts(self._population)} | self._tuning_state()
        arrays = {f"{part}_{name}": array for part, fields in parts.items() for name, array in fields.items()}
        return arrays | {"sweeps": self._sweeps}

    def state(self) -> Arrays:
        state = self._population_state()
        for shard, blocks in enumerate(self._blocks):
            for name, array in self._executor.call_one(shard, HeldShard.state, self._number).items():
                if not shard:
                    state[name] = np.empty((self._blocks[-1].stop, *array.shape[1:]), array.dtype)
                state[name][blocks] = array
        return state

    def restore(self, state: Arrays) -> None:
        for name, array in (population_state := self._population_state()).items():
            array[...] = state[name]
        for shard, blocks in enumerate(self._blocks):
            part = {name: array[blocks] for name, array in state.items() if name not in population_state}
            self._executor.call_one(shard, HeldShard.restore, self._number, part)

    def place(self, parameters: Arrays) -> None:
        self._coordinates.place(parameters, self._population)
        coef = self._coordinates.to_standard(parameters["unit_coef"])[:, : self._coordinates.n_held]
        label = parameters["unit_component"]
        for shard, units in enumerate(self._units):
            sigma = parameters["unit_sigma"][units] if "unit_sigma" in parameters else None
            self._executor.call_one(shard, HeldShard.place, self._number, coef[units], label[units], sigma)

    def parameters(self) -> Arrays:
        coef, label, *sigma = map(
            np.concatenate, zip(*self._executor.call(HeldShard.position, self._number), strict=True)
        )
        return self._coordinates.parameters(self._population, coef, label) | ({"unit_sigma": sigma[0]} if sigma else {})
