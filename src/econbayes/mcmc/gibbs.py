"""A sampler made of the user's steps, as the driver sees it."""

import copy
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numba
import numpy as np
import pandas as pd
import xarray as xr
from numba.extending import is_jitted

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import label_array
from econbayes.errors import ModelError, listing
from econbayes.inference.fit import Fittable
from econbayes.inference.sampler import Arrays, Chain, Draws, Layout, Quantity, Start, quantities_of
from econbayes.mcmc.blocks import Blocks, Bounds, arguments_of, read_data
from econbayes.mcmc.steps import BAD_DENSITY, BAD_DRAW, Compiler, Draw, Function, Step, Tuning


class Gibbs(Fittable):
    """A sampler that updates named blocks of parameters by the given steps, in turn.

    A step's functions get what their arguments name: a block, an entry of `data`, or `rng`, the chain's own NumPy
    Generator. If all of them are compiled with `numba.njit`, so is the whole loop, and chains run in parallel.

    Args:
        start: Each block's first value, which fixes its shape; or a function of `rng` that gives each chain its own.
        steps: `Draw`, `RandomWalk`, `Independence` and `MetropolisHastings` steps, in any mix.
        data: Named constants. Pandas objects and lists of numbers are passed as arrays.
        bounds: Maps blocks to (lower, upper), either of which may be None. Write densities for the values as they are,
            with no Jacobian.
        keep: The blocks to store and to monitor; by default, all. Leave out latent ones.
        labels: Maps a vector block to the names of its entries.
    """

    default_warmup = 1000
    remedy = "update correlated blocks in one step, or check that the posterior is proper"

    def __init__(
        self,
        start: Mapping[str, Any] | Callable[[np.random.Generator], Mapping[str, Any]],
        steps: Step | Sequence[Step],
        data: Mapping[str, Any] | None = None,
        *,
        bounds: Bounds | None = None,
        keep: Sequence[str] | None = None,
        labels: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self._start, self.steps = start, [steps] if isinstance(steps, Step) else list(steps)
        if callable(start) and not arguments_of(start):
            raise ModelError("A function as start takes one argument, rng, and draws from that.")
        data = read_data(data)
        first = start(np.random.default_rng(0)) if callable(start) else start
        self.blocks, self.data = Blocks(first, list(data), bounds), tuple(data.values())
        self.first_state = self.blocks.flatten(first)
        if not self.steps or not all(isinstance(step, Step) for step in self.steps):
            raise ModelError(
                'steps must be a list such as [eb.mcmc.Draw("mean", draw_mean), eb.mcmc.RandomWalk("sd", log_density)].'
            )
        for step in self.steps:
            step.check(self.blocks, self.first_state, self.data)
        if idle := [name for name in first if not any(name in step.blocks for step in self.steps)]:
            raise ModelError(f"No step updates the blocks {listing(idle)}. Add one, or pass them as data.")
        self.kept = [self.blocks.check(name) for name in ([keep] if isinstance(keep, str) else keep or first)]
        self._steps_text = ", ".join(map(repr, self.steps))
        self._layout = self._lay_out(labels or {})

    def _lay_out(self, labels: Mapping[str, Sequence[Any]]) -> Layout:
        shapes = self.blocks.shapes
        dims = {name: tuple(f"{name}_dim_{axis}" for axis in range(len(shapes[name]))) for name in self.kept}
        coords = {
            dim: np.arange(size) for name in self.kept for dim, size in zip(dims[name], shapes[name], strict=True)
        }
        for name, block_labels in labels.items():
            if shapes[self.blocks.check(name)] != (len(block_labels),) or len(set(block_labels)) < len(block_labels):
                raise ModelError(
                    f"The block {name!r} has shape {shapes[name]}. Labels need a vector, "
                    "and a different name for each entry."
                )
            coords[f"{name}_dim_0"] = label_array(list(block_labels))
        rates = {"acceptance_rate": ("step",)} if not all(isinstance(step, Draw) for step in self.steps) else {}
        return Layout(coords | {"step": np.arange(len(self.steps))}, dims, rates)

    @property
    def layout(self) -> Layout:
        return self._layout

    def facts(self) -> dict[str, str]:
        return {"Gibbs": self._steps_text}

    def __repr__(self) -> str:
        return self.title()

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        for variable in posterior.values():
            entries = list(quantities_of(variable))
            # An entry that is fixed by construction, as on a correlation's diagonal, says nothing of convergence.
            moving = [quantity for quantity in entries if np.ptp(quantity.draws)]
            yield from moving or entries

    @cached_property
    def _run(self) -> Function:
        compiled = all(is_jitted(function) for step in self.steps for function in step.functions)
        jit: Compiler = numba.njit(nogil=True, error_model="numpy") if compiled else lambda function: function
        sweep = jit(lambda rng, state, data, other, tunings, sweep, warmup, rates: True)
        for index, step in enumerate(self.steps):
            sweep = jit(_followed_by(sweep, step.build(self.blocks, jit, len(self.steps) == 1), index))

        def run(
            rng: Any,
            state: Floats,
            data: Any,
            other: Floats,
            tunings: Any,
            first: int,
            warmup: int,
            keep: Flags,
            at: Integers,
            out: Floats,
            rates: Floats,
        ) -> bool:
            kept = 0
            for index in range(len(keep)):
                if not sweep(rng, state, data, other, tunings, first + index, warmup, rates[kept]):
                    return False
                if keep[index]:
                    for k in range(len(at)):
                        out[kept, k] = state[at[k]]
                    kept += 1
            return True

        return jit(run)

    def tune(self, state: Floats, data: tuple[Any, ...]) -> list[Tuning]:
        return [step.tune(self.blocks, state, data) for step in self.steps]

    def start_chains(self, start: Start) -> Sequence["GibbsChain"]:
        if not self.steps:
            raise ModelError(
                "A saved fit holds no code, so this sampler cannot run. Build it again with your functions."
            )
        chains, shared = [], None if callable(self._start) else self.tune(self.first_state, self.data)
        for rng in map(np.random.default_rng, start.seeds):
            state = self.blocks.flatten(self._start(rng)) if callable(self._start) else self.first_state.copy()
            for step in [] if shared else self.steps:
                step.check(self.blocks, state, self.data)
            tunings = copy.deepcopy(shared or self.tune(state, self.data))
            for step, tuning in zip(self.steps, tunings, strict=True):
                if (
                    shared and len(self.steps) == 1
                ):  # among others, a step's mode is that of a start which may be far off
                    step.scatter(self.blocks, state, self.data, tuning, rng)
            chains.append(GibbsChain(self, state, self.data, tunings, rng, start.warmup))
        return chains

    def to_record(self) -> dict[str, Any]:
        return {"title": self.title(), "posterior": self._layout.posterior}

    def fingerprint(self) -> str:
        """Of the data, the bounds and the functions' own code. What else those read is beyond our sight."""
        digest = hashlib.sha256(self.blocks.lower.tobytes() + self.blocks.upper.tobytes())
        for value in self.data:
            is_table = isinstance(value, np.ndarray) and value.dtype != object
            digest.update(value.tobytes() if is_table else repr(value).encode())
        for function in (function for step in self.steps for function in step.functions):
            if code := getattr(function, "__code__", None):
                numbers = [
                    constant
                    for constant in code.co_consts + (getattr(function, "__defaults__", None) or ())
                    if isinstance(constant, int | float)
                ]
                digest.update(code.co_code + repr((code.co_names, numbers)).encode())
        return digest.hexdigest()

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        self.steps, self._steps_text = [], record["title"].removeprefix("Gibbs: ")
        self._layout = Layout(coords, {name: tuple(dims) for name, dims in record["posterior"].items()})


def _followed_by(before: Function, step: Function, index: int) -> Function:
    """Numba cannot loop over different functions, so a sweep is a chain of calls."""

    def both(
        rng: Any, state: Floats, data: Any, other: Floats, tunings: Any, sweep: int, warmup: int, rates: Floats
    ) -> bool:
        if not before(rng, state, data, other, tunings, sweep, warmup, rates):
            return False
        rates[index] = step(rng, state, data, other, tunings[index], sweep, warmup)
        return bool(rates[index] >= 0)

    return both


class GibbsChain(Chain):
    def __init__(
        self,
        sampler: Gibbs,
        state: Floats,
        data: tuple[Any, ...],
        tunings: list[Tuning],
        rng: np.random.Generator,
        warmup: int,
    ) -> None:
        self._sampler, self._state, self.data, self._tunings = sampler, state, data, tuple(tunings)
        self._rng, self._warmup, self._sweeps = rng, warmup, 0
        self._run, self._kept = sampler._run, sampler.blocks.positions(sampler.kept)

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        sampler, count, other = self._sampler, int(keep.sum()), self._state.copy()
        out, rates = np.zeros((count, len(self._kept))), np.zeros((count + 1, len(sampler.steps)))
        with np.errstate(all="ignore"):  # every value that matters is checked, and a proposal may well overflow
            done = self._run(
                self._rng,
                self._state,
                self.data,
                other,
                self._tunings,
                self._sweeps,
                self._warmup,
                keep,
                self._kept,
                out,
                rates,
            )
        if not done:
            row, index = np.argwhere(rates < 0)[0]
            raise self._fault(sampler.steps[index], rates[row, index], other)
        self._sweeps += len(keep)
        shapes = [sampler.blocks.shapes[name] for name in sampler.kept]
        parts = np.split(out, np.cumsum([math.prod(shape) for shape in shapes])[:-1], axis=1)
        posterior = {
            name: part.reshape(count, *shape) for name, part, shape in zip(sampler.kept, parts, shapes, strict=True)
        }
        return Draws(posterior, {"acceptance_rate": rates[:count]}, {})

    def _fault(self, step: Step, code: float, state: Floats) -> ModelError:
        if code == BAD_DENSITY:
            fault = "has a log density that is NaN or +inf", "Return -inf outside the support, or declare bounds."
        elif code == BAD_DRAW:
            fault = "drew a value that is not finite, or of the wrong shape,", "Check its conditional."
        else:
            fault = "drew a value outside its bounds", "Check its conditional, or the bounds."
        return ModelError(f"{step} {fault[0]} at {self._sampler.blocks.show(state)}. {fault[1]}")

    def state(self) -> Arrays:
        generator = self._rng.bit_generator.state
        halves = [part for name in ("state", "inc") for part in divmod(generator["state"][name], 2**64)]
        words = np.array([*halves, generator["has_uint32"], generator["uinteger"]], np.uint64)
        tuned = {
            f"step_{index}_{name}": array
            for index, tuning in enumerate(self._tunings)
            for name, array in tuning._asdict().items()
        }
        return {"blocks": self._state, "generator": words, "sweeps": np.array([self._sweeps]), **tuned}

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        words, self._sweeps = [int(word) for word in state["generator"]], int(state["sweeps"][0])
        counter = {"state": words[0] << 64 | words[1], "inc": words[2] << 64 | words[3]}
        self._rng.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": counter,
            "has_uint32": words[4],
            "uinteger": words[5],
        }

    def place(self, parameters: Arrays) -> None:
        self._state[:] = self._sampler.blocks.flatten(parameters, "The prior's draw")
        for tuning in self._tunings:
            tuning.numbers[1] = np.nan

    def parameters(self) -> Arrays:
        return self._sampler.blocks.split(self._state.copy())
