"""The sweep of the hierarchical logit, and the chain that repeats it."""

from typing import Any, NamedTuple

import numpy as np

from econbayes.arrays import Flags, Floats
from econbayes.inference.model import Arrays, Draws
from econbayes.kernels.compiling import entry_point, integer
from econbayes.kernels.describing import PopulationDraws, record_population
from econbayes.kernels.hamiltonian import tuning_gain
from econbayes.kernels.interweaving import WeaveTuning, average_precision, weave_components, weave_scales, weave_shared
from econbayes.kernels.lanes import WIDTH, aligned_zeros
from econbayes.kernels.linalg import copy_matrix
from econbayes.kernels.logit import Panel
from econbayes.kernels.logit_units import (
    LONGEST_STEP,
    Likelihood,
    Shard,
    Trial,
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
from econbayes.kernels.relocation import relocate_components
from econbayes.kernels.units import record_units, sum_moments
from econbayes.models.population import PopulationModel
from econbayes.models.population_state import Coordinates

# The rates that a sweep records, in the order of its moves.
STATS = (
    "component_jump_rate",
    "unit_acceptance_rate",
    "population_acceptance_rate",
    "scale_acceptance_rate",
    "shared_acceptance_rate",
)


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
    shard: Shard,
    population: Population,
    prior: PopulationPrior,
    tuning: WeaveTuning,
    first: int,
    warmup: int,
    out: Recorder,
) -> None:
    n_components, n_varying = population.mean.shape
    rates, n_kept, n_units_kept = np.zeros((1, len(STATS))), integer(0), integer(0)
    if np.isnan(shard.likelihood.value[0, 0]):
        evaluate_units(shard)
    for index in range(len(out.keep)):
        sweep = first + index
        gain = tuning_gain(sweep, warmup)
        if sweep == 0 or (sweep < warmup and (sweep < 32 or sweep % 4 == 0)):
            # The averages lean on recent sweeps, and so forget the start.
            share = 3 / (3 + min(sweep, 24 + sweep // 4))
            average_approximation(shard, share)
            average_precision(population, prior, tuning, share)

        if n_components > 1:
            rates[0, 0] = jump_units(shard, population)
        rates[0, 1] = move_units(shard, population, gain)
        if n_components > 1:
            relocate_components(shard.units, population, prior)
        moments = sum_moments(shard.units, n_components, n_varying)
        draw_weights(population, prior, moments)
        draw_means(population, prior, moments)
        draw_covariate_effects(population, prior, moments)
        draw_covariances(population, prior, moments)
        rates[0, 2] = weave_components(shard, population, prior, tuning, gain)
        if len(prior.rate) and prior.conjugacy == 0:
            rates[0, 3] = weave_scales(shard, population, prior, tuning, gain)
        if population.shared.size > n_varying:
            rates[0, 4] = weave_shared(shard, population, prior, tuning, gain)

        if sweep >= warmup:
            record_units(
                shard.units, out.to_terms, out.unit_sums, out.units, n_units_kept if out.keep_units[index] else -1
            )
            n_units_kept += out.keep_units[index]
        if out.keep[index]:
            record_population(population, out.to_terms, out.to_covariates, out.population, n_kept)
            copy_matrix(out.stats[n_kept:], rates)
            n_kept += 1


def stats_of(model: PopulationModel) -> list[str]:
    """The rates of the moves that this model's sweep makes."""
    scales = len(model.coef_cov.rate) and not model.coef.conjugate
    made = model.components > 1, True, True, scales, model.covariates or len(model.common)
    return [name for name, flag in zip(STATS, made, strict=True) if flag]


class HierarchicalChain:
    def __init__(self, panel: Panel, coordinates: Coordinates, seed: np.random.SeedSequence, warmup: int) -> None:
        self._coordinates, self._warmup = coordinates, warmup
        blocks, size, terms = coordinates.seating.n_blocks, coordinates.size, len(coordinates.order)

        def blank_likelihood() -> Likelihood:
            return Likelihood(np.full((blocks, WIDTH), np.nan), aligned_zeros((blocks, terms), np.float32))

        self._population, units = coordinates.start(seed)
        unit_tuning = UnitTuning(
            aligned_zeros((blocks, terms, terms), np.float32),
            aligned_zeros((blocks, terms), np.float32),
            np.full((blocks, WIDTH), LONGEST_STEP / 2),
        )
        trial = Trial(aligned_zeros((blocks, size + 1)), aligned_zeros((blocks, terms)), blank_likelihood())
        self._shard = Shard(panel, units, blank_likelihood(), unit_tuning, trial)
        self._tuning = WeaveTuning(np.full(3, 0.25), np.zeros((size, size)))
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
        run_sweeps(self._shard, self._population, coordinates.prior, self._tuning, self._sweeps[0], self._warmup, out)
        self._sweeps += len(keep)
        rates = out.stats / [len(seating.block), len(seating.block), 1, 1, 1]
        return Draws(
            out.population._asdict(), dict(zip(STATS, rates.T, strict=True)), {"coef": seating.from_lanes(out.units)}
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
