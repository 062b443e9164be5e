"""The sweep of a normal mixture: a hierarchical model's population, whose units are the observed rows."""

import numpy as np

from econbayes.arrays import Flags, Floats
from econbayes.inference.sampler import Arrays, Chain, Draws
from econbayes.kernels.hierarchical.population import Population, PopulationPrior
from econbayes.kernels.hierarchical.population_sweep import draw_population
from econbayes.kernels.hierarchical.recording import PopulationDraws, UserMapping, record_population
from econbayes.kernels.hierarchical.units import Points
from econbayes.kernels.jit.compiling import entry_point, integer
from econbayes.models.hierarchical.shards import start_units
from econbayes.models.lane_layout import LaneLayout
from econbayes.models.population.coordinates import Coordinates
from econbayes.models.population.mode_search import Modes

NAMES = {"mixture_mean": "coef", "mixture_sd": "coef_sd", "mixture_quantile": "coef_quantile"}


@entry_point
def run_sweeps(
    points: Points,
    population: Population,
    prior: PopulationPrior,
    keep: Flags,
    mapping: UserMapping,
    out: PopulationDraws,
) -> None:
    kept = integer(0)
    for sweep in range(len(keep)):
        draw_population(points, population, prior, 0.0)
        if keep[sweep]:
            record_population(population, mapping, out, kept)
            kept += 1


class MixtureChain(Chain):
    def __init__(
        self,
        coordinates: Coordinates,
        lane_layout: LaneLayout,
        start: Modes | None,
        by_lane: Floats,
        ones: Floats,
        seed: np.random.SeedSequence,
    ) -> None:
        population_seed, units = seed.spawn(2)
        self._coordinates = coordinates
        self._lane_layout = lane_layout
        self._population = coordinates.start(population_seed)
        self._units = start_units(self._population, lane_layout, ones, units, coordinates.size)._replace(coef=by_lane)
        if start:
            start.move(self._population)

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        coordinates = self._coordinates
        out = coordinates.blank_draws(keep.sum())
        run_sweeps(Points(self._units), self._population, coordinates.prior, keep, coordinates.mapping, out)
        return Draws(out._asdict() | {name: getattr(out, recorded) for name, recorded in NAMES.items()}, {}, {})

    def state(self) -> Arrays:
        return self._coordinates.moving_parts(self._population) | {
            "label": self._units.label,
            "streams": self._units.streams,
        }

    def place(self, parameters: Arrays) -> None:
        self._coordinates.place(parameters, self._population)
        self._units.label[:] = self._lane_layout.to_lanes(parameters["unit_component"], -1)

    def parameters(self) -> Arrays:
        lane_layout, units = self._lane_layout, self._units
        label = units.label[lane_layout.block, lane_layout.lane].astype(int)
        return self._coordinates.parameters(self._population, lane_layout.from_lanes(units.coef), label)
