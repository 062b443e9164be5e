"""One shard's data, and each chain's state in it, wherever the shard is held."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from econbayes.arrays import Array, Floats, Integers
from econbayes.inference.sampler import Arrays
from econbayes.kernels.hierarchical.operations import OPERATIONS
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.hierarchical.recording import UnitRecord, UserMapping
from econbayes.kernels.hierarchical.shard import Likelihood, Shard, Trial, UnitTuning
from econbayes.kernels.hierarchical.unit_moves import LONGEST_STEP
from econbayes.kernels.hierarchical.units import Units
from econbayes.kernels.jit.compiling import entry_point, machine_code
from econbayes.kernels.jit.simd import WIDTH, aligned_zeros
from econbayes.kernels.likelihoods.normal import NormalPanel
from econbayes.kernels.likelihoods.panels import AnyPanel, new_workspace
from econbayes.kernels.math.random import new_streams
from econbayes.models.family import tally_of
from econbayes.models.hierarchical.row_shards import LaneRows
from econbayes.models.lane_layout import LaneLayout

# These are part of the saved format.
_STATE_NAMES = ["unit_coef", "unit_label", "unit_streams", "likelihood_value", "likelihood_force"]
_STATE_NAMES += ["tuning_information", "tuning_slope", "tuning_step"]


class Request(NamedTuple):
    operation: Callable[..., Any]
    arguments: tuple[Any, ...]  # after the shard


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    if function not in OPERATIONS.values():
        raise LookupError(f"{function!r} is no operation on a shard.")
    return entry_point(function)


def start_units(
    population: Population, lane_layout: LaneLayout, regressors: Floats, seed: np.random.SeedSequence, n_terms: int
) -> Units:
    """Drawn from a population whose covariances are diagonal. `regressors` are in lanes."""
    (blocks, scatter), (n_components, size) = seed.spawn(2), population.mean.shape
    rng, n_units = np.random.default_rng(scatter), len(lane_layout.block)
    label, coef = rng.integers(n_components, size=n_units), np.tile(population.shared[0, :n_terms], (n_units, 1))
    coef[:, :size] = rng.normal(population.mean[label], np.diag(population.precision[0]) ** -0.5)
    return Units(
        lane_layout.to_lanes(coef),
        lane_layout.to_lanes(label, -1),
        regressors,
        new_streams(blocks, lane_layout.n_blocks),
    )


class HeldShard:
    """Its methods take and give values by unit, but for the state, which stays in blocks."""

    def __init__(self, number: int, panel: AnyPanel | LaneRows, lane_layout: LaneLayout, regressors: Floats) -> None:
        self._number, self._panel, self.lane_layout = number, panel, lane_layout
        self._regressors = lane_layout.to_lanes(regressors)
        self.chains: dict[int, Shard] = {}
        self._machine_code: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def start(
        self,
        chain: int,
        seed: np.random.SeedSequence,
        population: Population,
        mapping: UserMapping,
        shares_metric: bool,
    ) -> tuple[int, int]:
        """Returns how many units and blocks it has."""
        blocks, size, terms = self.lane_layout.n_blocks, len(population.centre), len(mapping.terms)
        panel, common = self._panel.for_chain() if isinstance(self._panel, LaneRows) else (self._panel, None)
        work, is_normal = None, isinstance(panel, NormalPanel)
        if isinstance(panel, NormalPanel):
            panel = panel._replace(precision=np.ones((blocks, WIDTH)))
        else:
            work = new_workspace(panel, terms)

        def blank_likelihood() -> Likelihood:
            return Likelihood(np.full((blocks, WIDTH), np.nan), aligned_zeros((blocks, terms), np.float32))

        shard_seed = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, self._number))
        dtype = np.float64 if is_normal else np.float32  # a regression's approximation is exact
        n_own, n_standard = 0 if shares_metric else terms, size + len(population.factors[1:])
        self.chains[chain] = Shard(
            panel,
            work,
            start_units(population, self.lane_layout, self._regressors, shard_seed, terms),
            blank_likelihood(),
            UnitTuning(
                aligned_zeros((blocks, n_own, n_own), dtype),
                aligned_zeros((blocks, n_own), dtype),
                np.full((blocks, WIDTH), LONGEST_STEP / 2),
            ),
            Trial(
                aligned_zeros((blocks, n_standard + (len(population.shared) if shares_metric else 1))),
                aligned_zeros((blocks, n_standard * shares_metric)),
                aligned_zeros((blocks, terms)),
                blank_likelihood(),
            ),
            UnitRecord(
                mapping, np.zeros(terms), aligned_zeros((blocks, 2, terms + is_normal)), np.zeros((0, 0, 0, WIDTH))
            ),
            common,
        )
        return len(self.lane_layout.block), blocks

    def row_counts(self, of_all: bool) -> Floats:
        """Of a regression's units: all, or those with variances of their own."""
        panel = self._panel
        assert isinstance(panel, NormalPanel)
        return np.asarray(panel.n_rows[(panel.n_rows if of_all else panel.has_own_variance) > 0])

    def tally(self) -> Floats:
        """Of a family's outcomes."""
        assert isinstance(self._panel, LaneRows)
        return tally_of(self._panel.outcome[is_row := self._panel.present > 0], self._panel.present[is_row])

    def perform(self, chain: int, requests: Sequence[Request]) -> list[Any]:
        return [self._perform(self.chains[chain], *request) for request in requests]

    def _perform(self, shard: Shard, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Numba would work out the shard's type anew in every call, which takes longer than a light operation."""
        arguments = tuple(np.ascontiguousarray(one, float) if isinstance(one, np.ndarray) else one for one in arguments)
        if (key := (function, *map(type, arguments))) not in self._machine_code:
            self._machine_code[key] = machine_code(_compiled(function), shard, *arguments)
        return self._machine_code[key](shard, *arguments)

    def open_record(self, chain: int, count: int) -> None:
        """Make room for so many draws."""
        shard = self.chains[chain]
        draws = aligned_zeros((count, *shard.record.sums.shape[::2]))
        self.chains[chain] = shard._replace(record=shard.record._replace(draws=draws))

    def take_record(self, chain: int, dtype: type[np.floating[Any]]) -> Array:
        """(draw, unit, value)."""
        draws = self.lane_layout.from_lanes(self.chains[chain].record.draws.astype(dtype, copy=False))
        self.open_record(chain, 0)
        return draws

    def sums(self, chain: int) -> Floats:
        """(2, unit, value)."""
        return self.lane_layout.from_lanes(self.chains[chain].record.sums.swapaxes(0, 1))

    def state(self, chain: int) -> dict[str, Array]:
        """The live arrays, each with the block as its first axis."""
        shard = self.chains[chain]
        parts: tuple[Any, ...] = (
            shard.units.coef,
            shard.units.label,
            shard.units.streams,
            *shard.likelihood,
            *shard.tuning,
        )
        arrays: dict[str, Any] = {name: part for name, part in zip(_STATE_NAMES, parts, strict=True) if part.size}
        errors = {"unit_precision": shard.panel.precision} if isinstance(shard.panel, NormalPanel) else {}
        errors |= {"tuning_cross": shard.common.cross} if shard.common else {}
        return arrays | errors | {"unit_sums": shard.record.sums}

    def restore(self, chain: int, state: Arrays) -> None:
        for name, array in self.state(chain).items():
            array[...] = state[name]

    def place(self, chain: int, coef: Floats, label: Integers, sigma: Floats | None) -> None:
        shard, lane_layout = self.chains[chain], self.lane_layout
        shard.units.coef[:], shard.units.label[:] = lane_layout.to_lanes(coef), lane_layout.to_lanes(label, -1)
        if isinstance(shard.panel, NormalPanel) and sigma is not None:
            shard.panel.precision[:] = lane_layout.to_lanes((shard.panel.outcome_unit / sigma) ** 2, 1)
        shard.likelihood.value[:] = np.nan

    def position(self, chain: int) -> tuple[Array, ...]:
        """What `place` takes; only a regression has σ."""
        shard, places = self.chains[chain], (self.lane_layout.block, self.lane_layout.lane)
        position = self.lane_layout.from_lanes(shard.units.coef), shard.units.label[places].astype(int)
        if isinstance(shard.panel, NormalPanel):
            return *position, shard.panel.outcome_unit / np.sqrt(shard.panel.precision[places])
        return position
