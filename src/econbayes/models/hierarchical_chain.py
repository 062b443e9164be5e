"""What the chains of all hierarchical models share: their state, and the way their draws reach the driver."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from econbayes.arrays import Flags
from econbayes.inference.model import Arrays, Draws
from econbayes.kernels.hierarchy import STATS, Recorder
from econbayes.kernels.interweaving import WeaveTuning
from econbayes.kernels.lanes import WIDTH, aligned_zeros
from econbayes.kernels.likelihoods import AnyPanel
from econbayes.kernels.unit_moves import LONGEST_STEP, Likelihood, Shard, Trial, UnitTuning
from econbayes.models.population import PopulationModel
from econbayes.models.population_state import Coordinates

Panel = TypeVar("Panel", bound=AnyPanel)


def stats_of(model: PopulationModel) -> dict[str, tuple[str, ...]]:
    """The rates of the moves that this model's sweep makes."""
    scales = len(model.coef_cov.rate) and not model.coef.conjugate
    made = model.components > 1, True, True, scales, model.covariates or len(model.common)
    return {name: () for name, flag in zip(STATS, made, strict=True) if flag}


class HierarchicalChain(ABC, Generic[Panel]):
    information_dtype: ClassVar[type[np.generic]] = np.float32

    def __init__(self, panel: Panel, coordinates: Coordinates, seed: np.random.SeedSequence, warmup: int) -> None:
        self._panel, self._coordinates, self._warmup = panel, coordinates, warmup
        blocks, size, terms = coordinates.seating.n_blocks, coordinates.size, len(coordinates.order)

        def blank_likelihood() -> Likelihood:
            return Likelihood(np.full((blocks, WIDTH), np.nan), aligned_zeros((blocks, terms), np.float32))

        self._population, units = coordinates.start(seed)
        unit_tuning = UnitTuning(
            aligned_zeros((blocks, terms, terms), self.information_dtype),
            aligned_zeros((blocks, terms), self.information_dtype),
            np.full((blocks, WIDTH), LONGEST_STEP / 2),
        )
        trial = Trial(aligned_zeros((blocks, size + 1)), aligned_zeros((blocks, terms)), blank_likelihood())
        self._shard = Shard(panel, units, blank_likelihood(), unit_tuning, trial)
        self._tuning = WeaveTuning(np.full(3, 0.25), np.zeros((size, size)))
        self._unit_sums = aligned_zeros((2, blocks, terms))
        self._sweeps = np.zeros(1, np.int64)

    @abstractmethod
    def _run(self, out: Recorder) -> None:
        """Run as many sweeps as `out` has flags."""

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        coordinates, seating = self._coordinates, self._coordinates.seating
        out = Recorder(
            keep,
            keep_units,
            np.zeros(2, np.int64),
            coordinates.mapping,
            np.zeros(len(STATS)),
            np.zeros((keep.sum(), len(STATS))),
            coordinates.blank_draws(keep.sum()),
            aligned_zeros((keep_units.sum(), *self._unit_sums.shape[1:-1])),
            self._unit_sums,
        )
        self._run(out)
        self._sweeps += len(keep)
        rates = dict(zip(STATS, (out.stats / [len(seating.block), len(seating.block), 1, 1, 1]).T, strict=True))
        return Draws(
            coordinates.model.describe(out.population._asdict()), rates, {"coef": seating.from_lanes(out.units)}
        )

    def unit_sums(self) -> Arrays:
        return {"coef": self._coordinates.seating.from_lanes(self._unit_sums)}

    def state(self) -> Arrays:
        shard = self._shard
        parts: dict[str, Any] = {
            "population": self._population,
            "weave": self._tuning,
            "unit": shard.units,
            "likelihood": shard.likelihood,
            "tuning": shard.tuning,
        }
        arrays = {f"{part}_{name}": array for part, own in parts.items() for name, array in own._asdict().items()}
        return arrays | {"unit_sums": self._unit_sums, "sweeps": self._sweeps}

    def place(self, parameters: Arrays) -> None:
        self._coordinates.place(parameters, self._population, self._shard.units)
        self._shard.likelihood.value[:] = np.nan

    def parameters(self) -> Arrays:
        return self._coordinates.parameters(self._population, self._shard.units)
