"""The sweep of a normal mixture: a hierarchical model's population, whose units are the observed rows."""

import numpy as np

from econbayes.arrays import Flags, Floats
from econbayes.inference.model import Arrays, Chain, Draws
from econbayes.kernels.compiling import entry_point, integer
from econbayes.kernels.describing import PopulationDraws, UserMapping, record_population
from econbayes.kernels.population import Population, PopulationPrior
from econbayes.kernels.population_sweep import draw_population
from econbayes.kernels.units import Units
from econbayes.models.mode_search import Modes
from econbayes.models.packing import Seating
from econbayes.models.population_state import Coordinates
from econbayes.models.shards import start_units

NAMES = {"mixture_mean": "coef", "mixture_sd": "coef_sd", "mixture_quantile": "coef_quantile"}


@entry_point
def run_sweeps(
    units: Units,
    population: Population,
    prior: PopulationPrior,
    keep: Flags,
    mapping: UserMapping,
    out: PopulationDraws,
) -> None:
    kept = integer(0)
    for sweep in range(len(keep)):
        draw_population(units, population, prior, 0.0)
        if keep[sweep]:
            record_population(population, mapping, out, kept)
            kept += 1


class MixtureChain(Chain):
    def __init__(
        self,
        coordinates: Coordinates,
        seating: Seating,
        start: Modes | None,
        by_lane: Floats,
        ones: Floats,
        seed: np.random.SeedSequence,
    ) -> None:
        own, units = seed.spawn(2)
        self._coordinates, self._seating, self._population = coordinates, seating, coordinates.start(own)
        self._units = start_units(self._population, seating, ones, units)._replace(coef=by_lane)
        if start:
            start.move(self._population)

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        coordinates = self._coordinates
        out = coordinates.blank_draws(keep.sum())
        run_sweeps(self._units, self._population, coordinates.prior, keep, coordinates.mapping, out)
        return Draws(out._asdict() | {name: getattr(out, own) for name, own in NAMES.items()}, {}, {})

    def state(self) -> Arrays:
        return self._population._asdict() | {"label": self._units.label, "streams": self._units.streams}

    def place(self, parameters: Arrays) -> None:
        self._coordinates.place(parameters, self._population)
        self._units.label[:] = self._seating.to_lanes(parameters["unit_component"], -1)

    def parameters(self) -> Arrays:
        seating, units = self._seating, self._units
        label = units.label[seating.block, seating.lane].astype(int)
        return self._coordinates.parameters(self._population, seating.from_lanes(units.coef), label)
