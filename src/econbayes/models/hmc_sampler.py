"""The one sampler of models with few parameters and a smooth posterior: Hamiltonian steps in the Laplace metric.

Where the posterior has several peaks, a sweep first tries a jump to another, and then steps in its own peak's metric.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from econbayes.arrays import Array, Flags, Floats
from econbayes.data.scaling import linear_map
from econbayes.inference.sampler import Arrays, Chain, Draws, Start
from econbayes.kernels.jit.compiling import boolean, entry_point, kernel, kernel_by_type
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.hmc import (
    QUARTER_TURN,
    acceptance,
    count_leapfrogs,
    drift,
    jitter,
    kick,
    kick_share,
    leapfrog_lengths,
    tune_step,
    tuning_gain,
)
from econbayes.kernels.math.linalg import copy_matrix, inner
from econbayes.kernels.math.random import Stream, draw_uniform, fill_normal, new_streams
from econbayes.kernels.pooled import latent_classes, logit, nested_logit, selection, single_index
from econbayes.kernels.pooled.peaks import PeakTable, assign, carry, draw_peak
from econbayes.models.family import Extras
from econbayes.models.laplace import Laplace, find_mode

_MOST_LEAPFROGS = 32.0
_EVEN = 0.3  # the weight of equal shares in the jumps between peaks, since Laplace's are rough
_NUDGE = 1e-4  # of a difference quotient, large enough for a gradient in single precision

Target = (
    logit.PooledTarget
    | single_index.IndexTarget
    | selection.SelectionTarget
    | latent_classes.ClassTarget
    | nested_logit.NestedTarget
)
_evaluate: Callable[..., float] = kernel_by_type(
    {
        logit.PooledTarget: logit.evaluate,
        single_index.IndexTarget: single_index.evaluate,
        selection.SelectionTarget: selection.evaluate,
        latent_classes.ClassTarget: latent_classes.evaluate,
        nested_logit.NestedTarget: nested_logit.evaluate,
    }
)


@entry_point
def _evaluate_exactly(target: Target, theta: Floats, gradient: Floats) -> float:
    return _evaluate(target, theta, gradient, boolean(True))


class Surface(NamedTuple):
    """A target's log density, for Python."""

    target: Target

    def with_gradient(self, theta: Floats) -> tuple[float, Floats]:
        gradient = np.zeros(len(theta))
        return _evaluate_exactly(self.target, theta, gradient), gradient

    def density(self, theta: Floats) -> float:
        return self.with_gradient(theta)[0]

    def _slopes(self, theta: Floats) -> tuple[Floats, Floats]:
        nudges = _NUDGE * np.eye(len(theta) + 1, len(theta))
        gradients = np.array([self.with_gradient(theta + nudge)[1] for nudge in nudges])
        curvature = (gradients[-1] - gradients[:-1]) / _NUDGE
        return gradients[-1], (curvature + curvature.T) / 2

    def peak_from(self, start: Floats) -> Laplace:
        return find_mode(self.density, self._slopes, start)


@by_reference
class HmcState(NamedTuple):
    coef: Floats  # (1, parameter)
    gradient: Floats  # (1, parameter): of the log posterior
    density: Floats  # (1): NaN until it has been computed
    step: Floats  # (1)
    stream: Stream


@kernel
def _accept(state: HmcState, coef: Floats, gradient: Floats, density: float) -> None:
    copy_matrix(state.coef, coef)
    copy_matrix(state.gradient, gradient)
    state.density[0] = density


@entry_point
def _advance(
    target: Target,
    peaks: PeakTable,
    state: HmcState,
    first: int,
    warmup: int,
    keep: Flags,
    draws: Floats,
    rates: Floats,
) -> None:
    momentum, coef, gradient, kept = state.coef.copy(), state.coef.copy(), state.coef.copy(), 0
    if np.isnan(state.density[0]):
        state.density[0] = _evaluate(target, state.coef[0], state.gradient[0], boolean(True))
    peak, chances, log_chance = 0, peaks.shares.copy(), 0.0
    for sweep in range(len(keep)):
        if len(chances) > 1:
            excess = state.density[0] - assign(peaks, state.coef[0], chances)
            peak, other = draw_peak(state.stream, chances), draw_peak(state.stream, peaks.shares)
            log_chance = np.log(chances[peak])
            if other != peak:
                carry(peaks, peak, other, state.coef[0], coef[0])
                density = _evaluate(target, coef[0], gradient[0], boolean(True))
                if draw_uniform(state.stream) < acceptance(density - assign(peaks, coef[0], chances) - excess):
                    _accept(state, coef, gradient, density)
                    peak, log_chance = other, np.log(chances[other])
        metric = peaks.metrics[peak]
        fill_normal(state.stream, momentum)
        kick_length, drift_length = leapfrog_lengths(jitter(state.stream, state.step[0]))
        n_leapfrogs = count_leapfrogs(QUARTER_TURN, state.step[0], _MOST_LEAPFROGS)
        copy_matrix(coef, state.coef)
        copy_matrix(gradient, state.gradient)
        density = state.density[0]
        log_ratio = inner(momentum, momentum) / 2 - density
        for leapfrog in range(n_leapfrogs + 1):
            if leapfrog:
                drift(coef[0], metric, momentum[0], drift_length)
                density = _evaluate(target, coef[0], gradient[0], leapfrog == n_leapfrogs)
            kick(momentum[0], metric, gradient[0].copy(), kick_share(leapfrog, n_leapfrogs) * kick_length)
        log_ratio += density - inner(momentum, momentum) / 2
        rate = chance = acceptance(log_ratio)
        if len(chances) > 1:  # the point must keep its peak, which no shorter step would help
            assign(peaks, coef[0], chances)
            chance = acceptance(log_ratio + np.log(chances[peak]) - log_chance)
        if draw_uniform(state.stream) < chance:
            _accept(state, coef, gradient, density)
        state.step[0] = tune_step(state.step[0], rate, tuning_gain(first + sweep, warmup), QUARTER_TURN / 2)
        if keep[sweep]:
            copy_matrix(draws[kept:], state.coef)
            rates[kept] = rate
            kept += 1


class Conversion(NamedTuple):
    to_user: Callable[[Floats], Arrays]  # from (draw, parameter)
    from_user: Callable[[Arrays], Array]  # of one draw

    @classmethod
    def linear(cls, transform: Floats, origin: Floats | float = 0.0) -> Self:
        """Of the coefficients alone."""
        return cls(
            lambda draws: {"coef": origin + linear_map(draws[:, : len(transform)], transform)},
            lambda parameters: np.linalg.solve(transform, parameters["coef"] - origin),
        )

    def followed_by(self, extras: Extras) -> "Conversion":
        return Conversion(
            lambda draws: {**self.to_user(draws), **extras.to_user(draws[:, draws.shape[1] - len(extras.start) :])},
            lambda parameters: np.append(self.from_user(parameters), extras.from_user(parameters)),
        )


class HmcChain(Chain):
    def __init__(
        self,
        target: Target,
        peaks: PeakTable,
        coordinates: Conversion,
        start: Floats,
        seed: np.random.SeedSequence,
        warmup: int,
    ) -> None:
        self._target, self._peaks, self._coordinates, self._warmup = target, peaks, coordinates, warmup
        coef, self._sweeps = start[None].copy(), np.zeros(1, np.int64)
        self._state = HmcState(coef, 0 * coef, np.full(1, np.nan), np.full(1, 0.5), new_streams(seed, 1)[0])

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        draws, rates = np.zeros((keep.sum(), self._state.coef.size)), np.zeros(keep.sum())
        _advance(self._target, self._peaks, self._state, self._sweeps[0], self._warmup, keep, draws, rates)
        self._sweeps += len(keep)
        return Draws(self._coordinates.to_user(draws), {"acceptance_rate": rates}, {})

    def state(self) -> Arrays:
        names = "coef", "force", "density", "step", "stream"  # which are part of the saved format
        return dict(zip(names, self._state, strict=True)) | {"sweeps": self._sweeps}

    def place(self, parameters: Arrays) -> None:
        self._state.coef[0], self._state.density[0] = self._coordinates.from_user(parameters), np.nan

    def parameters(self) -> Arrays:
        return {name: draws[0] for name, draws in self._coordinates.to_user(self._state.coef).items()}


def by_weight(peaks: Sequence[Laplace], density: Callable[[Floats], float]) -> tuple[list[Laplace], Floats]:
    """The heaviest first, with their shares of the posterior by Laplace's approximation."""
    shares = softmax([density(peak.mode) - np.log(np.diag(peak.metric)).sum() for peak in peaks])
    return [peaks[at] for at in np.argsort(-shares)], -np.sort(-shares)


def peak_table(found: Sequence[Laplace], shares: Floats) -> PeakTable:
    modes, metrics = np.array([peak.mode for peak in found]), np.array([peak.metric for peak in found])
    return PeakTable(modes, metrics, (shares + _EVEN / len(found)) / (1 + _EVEN))


def hmc_chains(
    targets: Sequence[Target],
    density: Callable[[Floats], float],
    laplace: Laplace,
    conversion: Conversion,
    start: Start,
    peaks: PeakTable | None = None,
) -> list[HmcChain]:
    """Each starts about two sds from the mode, or nearer where the posterior falls off a cliff."""
    peaks = peaks or peak_table([laplace], np.ones(1))
    chains, floor = [], density(laplace.mode) - 10 * len(laplace.mode)
    for target, seed in zip(targets, start.seeds, strict=True):
        stream_seed, scatter = seed.spawn(2)
        noise = 2 * np.linalg.solve(laplace.metric.T, np.random.default_rng(scatter).standard_normal(len(laplace.mode)))
        while noise.any() and not density(laplace.mode + noise) > floor:
            noise /= 2
        chains.append(HmcChain(target, peaks, conversion, laplace.mode + noise, stream_seed, start.warmup))
    return chains
