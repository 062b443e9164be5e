"""The steps of a sweep.

Each builds one function, which runs as plain Python or is compiled along with the user's. It changes the state in
place, and returns its acceptance rate, or a fault's negative code with the offending state left in `other`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.errors import ModelError
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.math.hmc import acceptance
from econbayes.mcmc.blocks import Blocks, Call, arguments_of

BAD_DENSITY, BAD_DRAW, OUTSIDE = -1.0, -2.0, -3.0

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
            found = "None" if value is None else f"the shape {np.shape(value)}. Sum over the data"
            raise ModelError(f"The log density of {self} must return one number, not {found}.")
        if value == -np.inf:
            raise ModelError(f"The start is outside the support in {self}, at {blocks.show(state)}: start elsewhere.")
        if not np.isfinite(value):
            raise ModelError(
                f"The log density is {'NaN' if np.isnan(value) else value} in {self}, at {blocks.show(state)}: "
                "look for missing values in the data, or start elsewhere."
            )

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
        draw, place = jit(blocks.bind(self.functions[0])), blocks.slices[self.blocks[0]]
        first, end, lower, upper = place.start, place.stop, blocks.lower[place].copy(), blocks.upper[place].copy()

        def step(rng: Any, state: Floats, data: Any, other: Floats, tuning: Tuning, sweep: int, warmup: int) -> float:
            code = _store(draw(rng, state, data, state), state[first:end], lower, upper)
            if code < 0:
                other[:] = state
            return code

        return jit(step)


class MetropolisHastings(Step):
    """Your own proposal: `propose(rng, ...)` returns a new value of the block.

    `log_proposal(proposed, ...)` is the log density of proposing that value from the current ones. Leave it out only
    if the proposal is symmetric. It works on the values as they are, and one outside the bounds is rejected.
    """

    def __init__(
        self, block: str, log_density: Function, propose: Function, log_proposal: Function | None = None
    ) -> None:
        if not isinstance(block, str):
            raise ModelError("A MetropolisHastings step updates one block. Join several in one array.")
        if callable(log_proposal) and "proposed" not in arguments_of(log_proposal):
            raise ModelError(
                f"log_proposal needs an argument named proposed, for the new value; {block!r} is the current one."
            )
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
        place = blocks.slices[self.blocks[0]]
        first, end, lower, upper = place.start, place.stop, blocks.lower[place].copy(), blocks.upper[place].copy()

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
