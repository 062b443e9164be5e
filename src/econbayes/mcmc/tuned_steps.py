"""Metropolis steps that fit their own proposal to the posterior: the random walk and the independence chain."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.extending import overload

from econbayes.arrays import Floats
from econbayes.errors import ModelError
from econbayes.kernels.jit.compiling import KERNEL_OPTIONS, entry_point, kernel
from econbayes.kernels.math.hmc import acceptance
from econbayes.kernels.math.linalg import cholesky, copy_matrix, solve_lower
from econbayes.mcmc.blocks import Blocks
from econbayes.mcmc.bounds import set_bounded, set_free
from econbayes.mcmc.mode import find_mode, rescale
from econbayes.mcmc.steps import BAD_DENSITY, Compiler, Function, Step, Tuning

_MOST_FOR_A_MODE = 50  # dimensions; the curvature costs twice their square in evaluations


def _root(cov: Floats) -> Floats:
    """The kernel that compiled code takes in its place has vector instructions, which Python lacks."""
    return np.asarray(np.linalg.cholesky(cov))


overload(_root, KERNEL_OPTIONS, strict=False)(lambda cov: cholesky)


@kernel
def _learn_shape(tuning: Tuning, free: Floats, sweep: int) -> None:
    """Average the draws' mean and covariance into the first guess, which counts as some hundreds of sweeps."""
    share, gap = 2 / (sweep + 100.0 * (1 + len(free))), free - tuning.centre
    for i in range(len(free)):
        tuning.centre[i] += share * gap[i]
        for j in range(len(free)):
            tuning.cov[i, j] = (1 - share) * (tuning.cov[i, j] + share * gap[i] * gap[j])
    if sweep % 20 == 19:
        copy_matrix(tuning.root, _root(tuning.cov))


@kernel
def _log_t(tuning: Tuning, free: Floats, df: float) -> float:
    gap, squares = free - tuning.centre, 0.0
    solve_lower(tuning.root, gap)
    for value in gap:
        squares += value * value
    return -(df + len(gap)) / 2 * math.log1p(squares / df)


@kernel
def _add_normal(rng: np.random.Generator, origin: Floats, root: Floats, scale: float) -> Floats:
    result = origin.copy()
    for j in range(len(origin)):
        z = scale * rng.standard_normal()
        for i in range(j, len(origin)):
            result[i] += root[i, j] * z
    return result


@entry_point
def _walk_on_stand_in(rng: np.random.Generator, start: Floats, centre: Floats, root: Floats) -> tuple[Floats, float]:
    """The end of a random walk on a Student t, and the log of the t's density at its start over that at its end.

    The walk is reversible under the t, so that is the proposal's ratio (Liu's surrogate transition).
    """
    size = len(start)
    df, step, here, there = 6.0 + 2 * size, 2.38 / math.sqrt(size), np.empty(size), np.empty(size)
    squares = 0.0
    for k in range(size):
        here[k] = start[k] - centre[k]
    solve_lower(root, here)
    for k in range(size):
        squares += here[k] * here[k]
    first = current = -(df + size) / 2 * math.log1p(squares / df)
    for _ in range(min(5 * size + 5, 500)):
        squares = 0.0
        for k in range(size):
            there[k] = here[k] + step * rng.standard_normal()
            squares += there[k] * there[k]
        proposed = -(df + size) / 2 * math.log1p(squares / df)
        if rng.standard_exponential() > current - proposed:
            here, there, current = there, here, proposed
    end = centre.copy()
    for i in range(size):
        for j in range(i + 1):
            end[i] += root[i, j] * here[j]
    return end, first - current


class _FreeStep(Step):
    """A Metropolis step in coordinates without bounds. The Jacobian is added here, and not by the user."""

    _df = 0.0  # of an independence proposal; zero for a random walk
    _is_tuned = True

    def __init__(self, blocks: str | Sequence[str], log_density: Function) -> None:
        super().__init__(blocks, log_density)

    def check(self, blocks: Blocks, state: Floats, data: tuple[Any, ...]) -> None:
        blocks.positions(self.blocks)
        if whole := blocks.whole.intersection(self.blocks):
            raise ModelError(
                f"{self} moves continuously, but {whole.pop()!r} starts as integers. Start it with floats."
            )
        self._check_density(blocks.bind(self.functions[0], random=False), blocks, state, data)

    def free_density(
        self, blocks: Blocks, state: Floats, data: tuple[Any, ...], jacobian: bool = True
    ) -> tuple[Floats, Callable[[Floats], float], Callable[[Floats], Floats]]:
        """The state's free coordinates, the log density in them, and the way from them to a state."""
        call, at = blocks.bind(self.functions[0], random=False), blocks.positions(self.blocks)
        lower, upper, start, values = blocks.lower[at], blocks.upper[at], np.empty(len(at)), np.empty(len(at))
        set_free(state[at], lower, upper, start)

        def to_state(free: Floats) -> Floats:
            result = state.copy()
            set_bounded(free, lower, upper, values)
            result[at] = values
            return result

        def density(free: Floats) -> float:
            log_jacobian = set_bounded(free, lower, upper, values)
            try:
                value = (
                    call(None, to_state(free), data, state) + jacobian * log_jacobian
                    if log_jacobian > -np.inf
                    else -np.inf
                )
            except (ArithmeticError, ValueError):  # a search goes further out than any chain would
                return -np.inf
            return float(value) if np.isfinite(value) else -np.inf

        return start, density, to_state

    def tune(self, blocks: Blocks, state: Floats, data: tuple[Any, ...]) -> Tuning:
        start, density, _ = self.free_density(blocks, state, data)
        found = find_mode(density, start) if len(start) <= _MOST_FOR_A_MODE else None
        if found is None and self._df:
            raise ModelError(
                f"{self} found no smooth peak of at most {_MOST_FOR_A_MODE} dimensions to propose from. "
                "Use a RandomWalk."
            )
        with np.errstate(all="ignore"):
            centre, root = found or (start, rescale(density, start, np.eye(len(start))))
        root = np.linalg.qr(root.T)[1].T
        root = np.ascontiguousarray(root * np.sign(np.diag(root)))
        return Tuning(centre, root @ root.T, root, np.array([2.38 / np.sqrt(len(start)), np.nan]))

    def scatter(
        self, blocks: Blocks, state: Floats, data: tuple[Any, ...], tuning: Tuning, rng: np.random.Generator
    ) -> None:
        _, density, to_state = self.free_density(blocks, state, data)
        free = tuning.centre + 2 * tuning.root @ rng.standard_normal(len(tuning.centre))
        with np.errstate(all="ignore"):
            if density(free) > -np.inf:
                state[:] = to_state(free)

    def build(self, blocks: Blocks, jit: Compiler, alone: bool) -> Function:
        density, at, df = jit(blocks.bind(self.functions[0], random=False)), blocks.positions(self.blocks), self._df
        lower, upper, size = blocks.lower[at], blocks.upper[at], len(at)
        is_tuned = self._is_tuned
        target_rate = 0.234 + 0.206 / size  # the best for a normal: 0.44 in one dimension, and 0.234 in many

        def attempt(
            rng: Any,
            state: Floats,
            data: Any,
            other: Floats,
            tuning: Tuning,
            old: Floats,
            new: Floats,
            log_ratio: float,
        ) -> float:
            """Accept or reject the free values `new`. `log_ratio` is the proposal's part of the Metropolis ratio."""
            values = np.empty(size)
            log_ratio -= tuning.numbers[1] + set_bounded(old, lower, upper, values)
            log_jacobian = set_bounded(new, lower, upper, values)
            if log_jacobian == -np.inf:
                return 0.0
            for k in range(len(state)):
                other[k] = state[k]
            for k in range(size):
                other[at[k]] = values[k]
            value = density(rng, other, data, other)
            if not (value < np.inf and tuning.numbers[1] < np.inf):
                return BAD_DENSITY
            rate = acceptance(log_ratio + value + log_jacobian) if value > -np.inf else 0.0
            if rng.random() < rate:
                tuning.numbers[1] = value
                for k in range(size):
                    state[at[k]], old[k] = values[k], new[k]
            return rate

        decide = jit(attempt)

        def step(rng: Any, state: Floats, data: Any, other: Floats, tuning: Tuning, sweep: int, warmup: int) -> float:
            old = np.empty(size)
            set_free(state[at], lower, upper, old)
            if not alone or np.isnan(tuning.numbers[1]):
                tuning.numbers[1] = density(rng, state, data, state)
            if df:
                new = _add_normal(rng, tuning.centre, tuning.root, math.sqrt(df / rng.chisquare(df)))
                log_ratio = _log_t(tuning, old, df) - _log_t(tuning, new, df)
            else:
                new, log_ratio = _add_normal(rng, old, tuning.root, tuning.numbers[0]), 0.0
            rate: float = decide(rng, state, data, other, tuning, old, new, log_ratio)
            if is_tuned and alone and not df and rate >= 0:
                new, log_ratio = _walk_on_stand_in(rng, old, tuning.centre, tuning.root)
                if decide(rng, state, data, other, tuning, old, new, log_ratio) < 0:
                    return BAD_DENSITY
            if is_tuned and sweep < warmup and rate >= 0 and not (df and alone):
                tuning.numbers[0] *= math.exp((rate - target_rate) / (sweep + 1.0) ** 0.5)
                _learn_shape(tuning, old, sweep)
            return rate

        return jit(step)


class RandomWalk(_FreeStep):
    """A Metropolis step for one or several blocks, which adds a normal to their current values.

    `log_density(...)` needs only the terms that involve them. The normal's covariance starts from the curvature at
    the mode. It and its scale are tuned during warm-up, and never after.

    Where it is the only step, each sweep also walks many steps on a cheap Student t fitted in warm-up, and then
    accepts or rejects that whole walk by the true density. The posterior is the same, and the mixing is many times
    faster unless the t fits badly, when at worst half the evaluations are wasted.

    With `step`, it is the textbook walk: one proposal a sweep, from independent normals with that sd, and no tuning.
    Give one number, or one for each value. A value with bounds steps on its log or logit scale.
    """

    def __init__(
        self, blocks: str | Sequence[str], log_density: Function, step: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(blocks, log_density)
        self._step, self._is_tuned = np.ravel(1.0 if step is None else step), step is None
        if self._step.dtype.kind not in "iuf" or not ((self._step > 0) & (self._step < math.inf)).all():
            raise ModelError(f"step must be a positive number, or one for each value; it is {step!r}.")

    def tune(self, blocks: Blocks, state: Floats, data: tuple[Any, ...]) -> Tuning:
        if len(self._step) not in (1, size := len(blocks.positions(self.blocks))):
            raise ModelError(f"{self} moves {size} values, but step has {len(self._step)}.")
        if self._is_tuned:
            return super().tune(blocks, state, data)
        root = np.eye(size) * self._step
        return Tuning(self.free_density(blocks, state, data)[0], root**2, root, np.array([1.0, np.nan]))


class Independence(_FreeStep):
    """A Metropolis step that proposes from a Student t at the mode, whatever the current values.

    It gives nearly independent draws where the posterior is roughly normal. Among other steps the conditional mode
    moves, so there warm-up fits the proposal to the draws.
    """

    def __init__(self, blocks: str | Sequence[str], log_density: Function, df: float = 4.0) -> None:
        if not 0 < df < math.inf:
            raise ModelError(f"df must be positive and finite, so that the proposal has fat tails; it is {df!r}.")
        super().__init__(blocks, log_density)
        self._df = float(df)
