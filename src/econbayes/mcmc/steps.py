"""The steps of a sweep.

Each builds one function, which runs as plain Python or is compiled along with the user's. It changes the state in
place, and returns its acceptance rate, or a fault's negative code with the offending state left in `other`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.errors import ModelError
from econbayes.kernels.compiling import kernel
from econbayes.kernels.hamiltonian import acceptance
from econbayes.kernels.linalg import cholesky, copy_matrix, solve_lower
from econbayes.mcmc.blocks import Blocks, Call
from econbayes.mcmc.bounds import set_bounded, set_free
from econbayes.mcmc.mode import find_mode, rescale

BAD_DENSITY, BAD_DRAW, OUTSIDE = -1.0, -2.0, -3.0
_MOST_FOR_A_MODE = 50  # dimensions; the curvature costs twice their square in evaluations

Function = Callable[..., Any]
Compiler = Callable[[Function], Function]


class Tuning(NamedTuple):
    """What a Metropolis step knows, in free coordinates."""

    centre: Floats
    cov: Floats
    root: Floats
    numbers: Floats  # the random walk's scale; and the log density at the current state, or NaN


def no_tuning() -> Tuning:
    return Tuning(np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0)), np.array([1.0, np.nan]))


class Step(ABC):
    def __init__(self, blocks: str | Sequence[str], *functions: Function | None) -> None:
        self.blocks = [blocks] if isinstance(blocks, str) else list(blocks)
        self.functions = [function for function in functions if function is not None]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.blocks)})"

    @abstractmethod
    def build(self, blocks: Blocks, jit: Compiler, alone: bool) -> Function:
        """step(rng, state, data, other, tuning, sweep, warmup). `alone` means that no other step changes the state."""

    @abstractmethod
    def check(self, blocks: Blocks, state: Floats, data: tuple[Any, ...]) -> None:
        """Call the user's functions once from Python, where a fault can be explained."""

    def tune(self, blocks: Blocks, state: Floats, data: tuple[Any, ...]) -> Tuning:
        return no_tuning()

    def scatter(  # noqa: B027
        self, blocks: Blocks, state: Floats, data: tuple[Any, ...], tuning: Tuning, rng: np.random.Generator
    ) -> None:
        """Move the state to a start of this chain's own."""

    def _check_density(self, call: Call, blocks: Blocks, state: Floats, data: tuple[Any, ...]) -> None:
        value = call(None, state, data, state)
        if np.ndim(value) or value is None:
            raise ModelError(
                f"The log density of {self} must return one number, not {np.shape(value) or None}. Sum over the data."
            )
        if not np.isfinite(value):
            cause = (
                "The start is outside the support"
                if value == -np.inf
                else f"The log density is {'NaN' if np.isnan(value) else value}"
            )
            raise ModelError(f"{cause} in {self}, at {blocks.show(state)}. Start elsewhere, or declare bounds.")

    def _check_draw(self, call: Call, blocks: Blocks, state: Floats, data: tuple[Any, ...]) -> None:
        (name,) = self.blocks
        value = blocks.flat_value(blocks.check(name), call(np.random.default_rng(0), state, data, state), str(self))
        if name in blocks.whole and (value % 1).any():
            raise ModelError(f"{self} gives fractions, but {name!r} starts as integers. Start it with floats.")


@kernel
def _store(values: Any, target: Floats, lower: Floats, upper: Floats) -> float:
    """1 if the values are in order, and otherwise a fault's code."""
    flat = np.asarray(values).ravel()
    if len(flat) != len(target):
        return BAD_DRAW
    target[:] = flat
    if not np.isfinite(target).all():
        return BAD_DRAW
    return OUTSIDE if (target < lower).any() or (target > upper).any() else 1.0


class Draw(Step):
    """A Gibbs step: `draw(rng, ...)` returns the block, drawn from its conditional given the others."""

    def __init__(self, block: str, draw: Function) -> None:
        if not isinstance(block, str):
            raise ModelError("A Draw updates one block. Give each its own, or join them in one array.")
        super().__init__(block, draw)

    def check(self, blocks: Blocks, state: Floats, data: tuple[Any, ...]) -> None:
        self._check_draw(blocks.bind(self.functions[0]), blocks, state, data)

    def build(self, blocks: Blocks, jit: Compiler, alone: bool) -> Function:
        draw, own = jit(blocks.bind(self.functions[0])), blocks.slices[self.blocks[0]]
        first, end, lower, upper = own.start, own.stop, blocks.lower[own].copy(), blocks.upper[own].copy()

        def step(rng: Any, state: Floats, data: Any, other: Floats, tuning: Tuning, sweep: int, warmup: int) -> float:
            code = _store(draw(rng, state, data, state), state[first:end], lower, upper)
            if code < 0:
                other[:] = state
            return code

        return jit(step)


class MetropolisHastings(Step):
    """Your own proposal: `propose(rng, ...)` returns a new value of the block.

    `log_proposal(proposed, ...)` is the log density of proposing that value from the current ones. Leave it out only
    if the proposal is symmetric. A proposal outside the block's bounds is rejected.
    """

    def __init__(
        self, block: str, log_density: Function, propose: Function, log_proposal: Function | None = None
    ) -> None:
        if not isinstance(block, str):
            raise ModelError("A MetropolisHastings step updates one block. Join several in one array.")
        super().__init__(block, log_density, propose, log_proposal)

    def check(self, blocks: Blocks, state: Floats, data: tuple[Any, ...]) -> None:
        self._check_density(blocks.bind(self.functions[0], random=False), blocks, state, data)
        self._check_draw(blocks.bind(self.functions[1]), blocks, state, data)

    def build(self, blocks: Blocks, jit: Compiler, alone: bool) -> Function:
        density, propose = jit(blocks.bind(self.functions[0], random=False)), jit(blocks.bind(self.functions[1]))
        symmetric = len(self.functions) == 2
        proposal = jit(
            (lambda rng, state, data, other: 0.0)
            if symmetric
            else blocks.bind(self.functions[2], self.blocks[0], False)
        )
        own = blocks.slices[self.blocks[0]]
        first, end, lower, upper = own.start, own.stop, blocks.lower[own].copy(), blocks.upper[own].copy()

        def step(rng: Any, state: Floats, data: Any, other: Floats, tuning: Tuning, sweep: int, warmup: int) -> float:
            other[:] = state
            code = _store(propose(rng, state, data, state), other[first:end], lower, upper)
            if code < 0:
                return 0.0 if code == OUTSIDE else code
            new = density(rng, other, data, other)
            if new == -np.inf:
                return 0.0
            log_ratio = (
                new
                - density(rng, state, data, state)
                + proposal(rng, other, data, state)
                - proposal(rng, state, data, other)
            )
            if np.isnan(log_ratio) or new == np.inf:
                return BAD_DENSITY
            if rng.random() < acceptance(log_ratio):
                state[:] = other
            return acceptance(log_ratio)

        return jit(step)


@kernel
def _learn_shape(tuning: Tuning, free: Floats, sweep: int) -> None:
    """Average the draws' mean and covariance into the first guess, which counts as some hundreds of sweeps."""
    share, gap = 2 / (sweep + 100.0 * (1 + len(free))), free - tuning.centre
    for i in range(len(free)):
        tuning.centre[i] += share * gap[i]
        for j in range(len(free)):
            tuning.cov[i, j] = (1 - share) * (tuning.cov[i, j] + share * gap[i] * gap[j])
    if sweep % 20 == 19:
        copy_matrix(tuning.root, cholesky(tuning.cov))


@kernel
def _log_t(tuning: Tuning, free: Floats, df: float) -> float:
    gap, squares = free - tuning.centre, 0.0
    solve_lower(tuning.root, gap)
    for value in gap:
        squares += value * value
    return -(df + len(gap)) / 2 * math.log1p(squares / df)


class _FreeStep(Step):
    """A Metropolis step in coordinates without bounds. The Jacobian is added here, and not by the user."""

    _df = 0.0  # of an independence proposal; zero for a random walk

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
        target_rate = 0.234 + 0.206 / size  # the best for a normal: 0.44 in one dimension, and 0.234 in many

        def step(rng: Any, state: Floats, data: Any, other: Floats, tuning: Tuning, sweep: int, warmup: int) -> float:
            old, values = np.empty(size), state[at]
            set_free(values, lower, upper, old)
            if not alone or np.isnan(tuning.numbers[1]):
                tuning.numbers[1] = density(rng, state, data, state)
            log_ratio = 0.0 - tuning.numbers[1] - set_bounded(old, lower, upper, values)

            new = tuning.centre.copy() if df else old.copy()
            scale = math.sqrt(df / rng.chisquare(df)) if df else tuning.numbers[0]
            for j in range(size):
                z = scale * rng.standard_normal()
                for i in range(j, size):
                    new[i] += tuning.root[i, j] * z
            log_ratio += _log_t(tuning, old, df) - _log_t(tuning, new, df) if df else 0.0
            log_jacobian, rate = set_bounded(new, lower, upper, values), 0.0
            if log_jacobian > -np.inf:
                for k in range(len(state)):
                    other[k] = state[k]
                for k in range(size):
                    other[at[k]] = values[k]
                value = density(rng, other, data, other)
                if not (value < np.inf and tuning.numbers[1] < np.inf):
                    return BAD_DENSITY
                rate = acceptance(log_ratio + value + log_jacobian) if value > -np.inf else 0.0
                if rng.random() < rate:
                    old, tuning.numbers[1] = new, value
                    for k in range(size):
                        state[at[k]] = values[k]
            if sweep < warmup and not (df and alone):
                tuning.numbers[0] *= math.exp((rate - target_rate) / (sweep + 1.0) ** 0.5)
                _learn_shape(tuning, old, sweep)
            return rate

        return jit(step)


class RandomWalk(_FreeStep):
    """A Metropolis step for one or several blocks, which adds a normal to their current values.

    `log_density(...)` needs only the terms that involve them. The normal's covariance starts from the curvature at
    the mode. It and its scale are tuned during warm-up, and never after.
    """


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
