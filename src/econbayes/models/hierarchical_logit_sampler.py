"""The sweep of the hierarchical logit, and the chain that repeats it."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Flags, Floats
from econbayes.inference.model import Arrays, Draws
from econbayes.kernels.carrying import Trial
from econbayes.kernels.compiling import entry_point
from econbayes.kernels.describing import PopulationDraws, record_population
from econbayes.kernels.hamiltonian import tuning_gain
from econbayes.kernels.interweaving import WeaveTuning, average_precision, weave_components, weave_shared
from econbayes.kernels.lanes import aligned_zeros
from econbayes.kernels.logit import Panel
from econbayes.kernels.logit_units import (
    LONGEST_STEP,
    Likelihood,
    UnitTuning,
    average_approximation,
    evaluate_units,
    jump_units,
    move_units,
)
from econbayes.kernels.population import (
    Population,
    PopulationPrior,
    draw_covariances,
    draw_covariate_effects,
    draw_means,
    draw_weights,
)
from econbayes.kernels.units import Units, draw_labels, record_units, sum_moments
from econbayes.models.population_state import Coordinates

STATS = ("unit_acceptance_rate", "population_acceptance_rate", "shared_acceptance_rate", "component_jump_rate")


class State(NamedTuple):
    population: Population
    units: Units
    likelihood: Likelihood  # NaN until it has been computed
    unit_tuning: UnitTuning
    weave_tuning: WeaveTuning


class Recorder(NamedTuple):
    keep: Flags
    keep_units: Flags
    to_terms: Floats
    to_covariates: Floats
    population: PopulationDraws
    stats: Floats
    units: Floats
    unit_sums: Floats


@entry_point
def run_sweeps(
    panel: Panel, prior: PopulationPrior, state: State, trial: Trial, first: int, warmup: int, out: Recorder
) -> None:
    population, units, likelihood, unit_tuning, weave_tuning = state
    n_components, n_varying = population.mean.shape
    information, n_kept, n_units_kept = unit_tuning.information, np.int64(0), np.int64(0)
    if np.isnan(likelihood.value[0, 0]):
        evaluate_units(panel, units, likelihood)
    for index in range(len(out.keep)):
        sweep = first + index
        gain, jumped, shared = tuning_gain(sweep, warmup), 0.0, 0.0
        if sweep == 0 or (sweep < warmup and (sweep < 32 or sweep % 4 == 0)):
            # The averages lean on recent sweeps, and so forget the start.
            share = 3 / (3 + min(sweep, 24 + sweep // 4))
            average_approximation(panel, units, unit_tuning, share)
            average_precision(population, prior, weave_tuning, share)

        if n_components > 1:
            jumped = jump_units(panel, units, likelihood, unit_tuning, population)
        moved = move_units(panel, units, likelihood, unit_tuning, population, gain)
        if n_components > 1:
            draw_labels(units, population)
        moments = sum_moments(units, n_components, n_varying)
        draw_weights(population, prior, moments)
        draw_means(population, prior, moments)
        draw_covariate_effects(population, prior, moments)
        draw_covariances(population, prior, moments)
        woven = weave_components(panel, units, likelihood, information, trial, population, prior, weave_tuning, gain)
        if population.shared.size > n_varying:
            shared = weave_shared(panel, units, likelihood, information, trial, population, prior, weave_tuning, gain)

        if sweep >= warmup:
            record_units(units, out.to_terms, out.unit_sums, out.units, n_units_kept if out.keep_units[index] else -1)
            n_units_kept += out.keep_units[index]
        if out.keep[index]:
            record_population(population, out.to_terms, out.to_covariates, out.population, n_kept)
            out.stats[n_kept, 0], out.stats[n_kept, 1], out.stats[n_kept, 2], out.stats[n_kept, 3] = (
                moved,
                woven,
                shared,
                jumped,
            )
            n_kept += 1


class HierarchicalChain:
    def __init__(self, panel: Panel, coordinates: Coordinates, seed: np.random.SeedSequence, warmup: int) -> None:
        self._panel, self._coordinates, self._warmup = panel, coordinates, warmup
        blocks, size, terms = coordinates.seating.n_blocks, coordinates.size, len(coordinates.order)

        def blank_likelihood() -> Likelihood:
            return Likelihood(
                np.full_like(aligned_zeros((blocks,)), np.nan), aligned_zeros((blocks, terms), np.float32)
            )

        self._state = State(
            *coordinates.start(seed),
            blank_likelihood(),
            UnitTuning(
                aligned_zeros((blocks, terms, terms), np.float32),
                aligned_zeros((blocks, terms), np.float32),
                aligned_zeros((blocks,)) + LONGEST_STEP / 2,
            ),
            WeaveTuning(np.full(2, 0.2), np.zeros((size, size))),
        )
        self._trial = Trial(aligned_zeros((blocks, size + 1)), aligned_zeros((blocks, terms)), blank_likelihood())
        self._unit_sums = aligned_zeros((2, blocks, terms))
        self._sweeps = np.zeros(1, np.int64)

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        coordinates, seating = self._coordinates, self._coordinates.seating
        out = Recorder(
            keep,
            keep_units,
            coordinates.to_terms,
            coordinates.to_covariates,
            coordinates.blank_draws(keep.sum()),
            np.zeros((keep.sum(), len(STATS))),
            aligned_zeros((keep_units.sum(), *self._unit_sums.shape[1:-1])),
            self._unit_sums,
        )
        run_sweeps(self._panel, coordinates.prior, self._state, self._trial, self._sweeps[0], self._warmup, out)
        self._sweeps += len(keep)
        rates = out.stats / [len(seating.block), 1, 1, len(seating.block)]
        return Draws(
            out.population._asdict(), dict(zip(STATS, rates.T, strict=True)), {"coef": seating.from_lanes(out.units)}
        )

    def unit_sums(self) -> Arrays:
        return {"coef": self._coordinates.seating.from_lanes(self._unit_sums)}

    def state(self) -> Arrays:
        parts = self._state._asdict().items()
        arrays = {f"{part}_{name}": array for part, own in parts for name, array in own._asdict().items()}
        return arrays | {"unit_sums": self._unit_sums, "sweeps": self._sweeps}

    def place(self, parameters: Arrays) -> None:
        self._coordinates.place(parameters, self._state.population, self._state.units)
        self._state.likelihood.value[:] = np.nan

    def parameters(self) -> Arrays:
        return self._coordinates.parameters(self._state.population, self._state.units)
