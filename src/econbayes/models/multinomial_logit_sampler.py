"""Hamiltonian steps for the pooled logit. Its tasks are dealt across the lanes, which all hold the same β."""

from typing import NamedTuple, Self

import numpy as np

from econbayes.arrays import Flags, Floats, Integers
from econbayes.inference.model import Arrays, Draws
from econbayes.kernels.compiling import boolean, entry_point, kernel
from econbayes.kernels.first_state import Openings, add_first_state, new_scratch
from econbayes.kernels.hamiltonian import (
    QUARTER_TURN,
    acceptance,
    count_leaps,
    drift,
    jitter,
    kick,
    kick_share,
    tune_step,
    tuning_gain,
)
from econbayes.kernels.lanes import WIDTH, double, lanes, total
from econbayes.kernels.linalg import add_normal_force, copy_matrix, inner, product
from econbayes.kernels.logit import Panel, Workspace, log_likelihood, new_workspace, rough_force
from econbayes.kernels.packing import pack_choices
from econbayes.kernels.random import Stream, draw_uniform, fill_normal, new_streams

_TASKS_A_LANE = 16  # keeps a block in the processor's cache
_MOST_LEAPS = 32.0


class PooledTarget(NamedTuple):
    panel: Panel
    openings: Openings  # in blocks of their own
    prior_mean: Floats
    prior_precision: Floats
    mode: Floats
    metric: Floats  # the lower Cholesky factor of the curvature at the mode

    @classmethod
    def build(
        cls, differences: Floats, n_rejected: Integers, openings: Openings, prior_mean: Floats, prior_precision: Floats
    ) -> Self:
        n_lanes = WIDTH * -(-len(n_rejected) // (WIDTH * _TASKS_A_LANE))
        panel, _ = pack_choices(differences, n_rejected, np.arange(len(n_rejected)) % n_lanes)
        mode, curvature = find_mode(differences, n_rejected[n_rejected > 0], prior_mean, prior_precision)
        return cls(panel, openings, prior_mean, prior_precision, mode, np.linalg.cholesky(curvature).astype(float))


def find_mode(differences: Floats, n_rejected: Integers, mean: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The posterior's mode and its curvature there, by Newton's method with step halving."""
    starts = np.cumsum(n_rejected) - n_rejected

    def evaluate(coef: Floats) -> tuple[float, Floats]:
        utility = differences @ coef
        largest = np.maximum(np.maximum.reduceat(utility, starts), 0)
        odds = np.exp(-largest) + np.add.reduceat(np.exp(utility - np.repeat(largest, n_rejected)), starts)
        log_odds = largest + np.log(odds)
        density = -log_odds.sum() - (coef - mean) @ precision @ (coef - mean) / 2
        return density, np.exp(utility - np.repeat(log_odds, n_rejected))

    coef = np.zeros(len(mean))
    density, probability = evaluate(coef)
    for _ in range(100):
        weighted = differences * probability[:, None]
        expected = np.add.reduceat(weighted, starts)
        curvature = weighted.T @ differences - expected.T @ expected + precision
        gradient = precision @ (mean - coef) - expected.sum(axis=0)
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 1e-4:
            break
        while (trial := evaluate(coef + step))[0] < density:
            step /= 2
        coef, (density, probability) = coef + step, trial
    return coef, curvature


class PooledState(NamedTuple):
    coef: Floats  # (1, term)
    force: Floats  # (1, term): of the log posterior
    density: Floats  # (1): NaN until it has been computed
    step: Floats  # (1)
    stream: Stream


@kernel
def _evaluate(target: PooledTarget, coef: Floats, work: Workspace, force: Floats, exactly: bool) -> float:
    """Write the posterior's force. If `exactly`, return its log density."""
    spread, by_lane = np.empty((len(coef), WIDTH)), np.empty((len(coef), WIDTH), np.float32)
    for k in range(len(coef)):
        lanes(spread)[k], force[k] = coef[k], 0.0
    density = add_normal_force(force, target.prior_precision, target.prior_mean, coef)
    for block in range(len(target.panel.block_slots) - 1):
        if exactly:
            density += total(log_likelihood(target.panel, block, spread, work, by_lane))
        else:
            rough_force(target.panel, block, spread, work, by_lane)
        for k in range(len(coef)):
            force[k] += total(double(lanes(by_lane)[k]))
    scratch = new_scratch(target.openings)
    for block in range(len(target.openings.layout)):
        for k in range(len(coef)):
            lanes(by_lane)[k] = 0.0
        density += total(add_first_state(target.openings, block, spread, scratch, by_lane, exactly))
        for k in range(len(coef)):
            force[k] += total(double(lanes(by_lane)[k]))
    return density


@entry_point
def _advance(
    target: PooledTarget,
    state: PooledState,
    first: int,
    warmup: int,
    keep: Flags,
    to_terms: Floats,
    draws: Floats,
    rates: Floats,
) -> None:
    work, momentum, kept = new_workspace(target.panel), state.coef.copy(), 0
    if np.isnan(state.density[0]):
        state.density[0] = _evaluate(target, state.coef[0], work, state.force[0], boolean(True))
    for sweep in range(len(keep)):
        fill_normal(state.stream, momentum)
        step, n_leaps = jitter(state.stream, state.step[0]), count_leaps(QUARTER_TURN, state.step[0], _MOST_LEAPS)
        coef, force, density = state.coef.copy(), state.force.copy(), state.density[0]
        log_ratio = inner(momentum, momentum) / 2 - density
        for leap in range(n_leaps + 1):
            if leap:
                drift(coef[0], target.metric, momentum[0], step)
                density = _evaluate(target, coef[0], work, force[0], leap == n_leaps)
            kick(momentum[0], target.metric, force[0].copy(), kick_share(leap, n_leaps) * step)
        rate = acceptance(log_ratio + density - inner(momentum, momentum) / 2)
        if draw_uniform(state.stream) < rate:
            copy_matrix(state.coef, coef)
            copy_matrix(state.force, force)
            state.density[0] = density
        state.step[0] = tune_step(state.step[0], rate, tuning_gain(first + sweep, warmup))
        if keep[sweep]:
            copy_matrix(draws[kept:], product(state.coef, to_terms))
            rates[kept] = rate
            kept += 1


class PooledChain:
    def __init__(self, target: PooledTarget, transform: Floats, seed: np.random.SeedSequence, warmup: int) -> None:
        self._target, self._transform, self._warmup = target, transform, warmup
        own, start = seed.spawn(2)
        noise = np.linalg.solve(target.metric.T, np.random.default_rng(start).standard_normal(len(transform)))
        coef = (target.mode + 2 * noise)[None]
        self._state = PooledState(
            coef, np.zeros_like(coef), np.full(1, np.nan), np.full(1, 0.5), new_streams(own, 1)[0]
        )
        self._sweeps = np.zeros(1, np.int64)

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        draws, rates = np.zeros((keep.sum(), len(self._transform))), np.zeros(keep.sum())
        _advance(self._target, self._state, self._sweeps[0], self._warmup, keep, self._transform.T.copy(), draws, rates)
        self._sweeps += len(keep)
        return Draws({"coef": draws}, {"acceptance_rate": rates}, {})

    def unit_sums(self) -> Arrays:
        return {}

    def state(self) -> Arrays:
        return self._state._asdict() | {"sweeps": self._sweeps}

    def place(self, parameters: Arrays) -> None:
        self._state.coef[0], self._state.density[0] = np.linalg.solve(self._transform, parameters["coef"]), np.nan

    def parameters(self) -> Arrays:
        return {"coef": self._transform @ self._state.coef[0]}
