"""Named blocks of parameters in one flat vector, and the way to call a user's function on them."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arrays import Array, Floats, Integers
from econbayes.errors import ModelError, suggestion

Bounds = Mapping[str, tuple[Any, Any]]
# A user's function, as the steps call it: (rng, state, data, another state).
Call = Callable[[Any, Floats, tuple[Any, ...], Floats], Any]
_RESERVED = ("rng", "proposed", "chain", "draw")


def arguments_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(getattr(function, "py_func", function)).parameters


def read_data(data: Mapping[str, Any] | None) -> dict[str, Any]:
    """Numba takes neither pandas objects nor lists, so those become arrays."""
    if not isinstance(data, Mapping | None):
        raise ModelError(
            f'Data and draws must map names to values, as in {{"y": y}}, and not be a {type(data).__name__}.'
        )
    result = dict(data or {})
    for name, value in result.items():
        if isinstance(value, pd.Series | pd.DataFrame) or (isinstance(value, list) and all(map(np.isscalar, value))):
            result[name] = np.ascontiguousarray(value)
    return result


class Blocks:
    def __init__(self, start: Mapping[str, Any], data_names: Sequence[str], bounds: Bounds | None) -> None:
        if not isinstance(start, Mapping) or not start:
            raise ModelError('start must map each block\'s name to its first value, as in {"mean": 0.0, "sd": 1.0}.')
        for name in [*start, *data_names]:
            if not str(name).isidentifier() or name in _RESERVED or (name in start and name in data_names):
                raise ModelError(
                    f"{name!r} cannot name a block or data. It must be a valid argument name, used once, "
                    f"and none of {_RESERVED}."
                )
        self.data_names = list(data_names)
        self.shapes = {name: np.shape(value) for name, value in start.items()}
        # A plain 0 or 1 is a common way to start a continuous block, so only NumPy's integers count as such.
        self.whole = {
            name
            for name, value in start.items()
            if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iub"
        }
        ends = np.cumsum([0, *map(math.prod, self.shapes.values())]).tolist()
        self.slices = dict(zip(start, map(slice, ends[:-1], ends[1:]), strict=True))
        self.lower, self.upper = np.full(ends[-1], -np.inf), np.full(ends[-1], np.inf)
        for name, pair in (bounds or {}).items():
            try:
                for limits, limit in zip((self.lower, self.upper), pair, strict=True):
                    if limit is not None:
                        limits[self.slices[self.check(name)]] = np.broadcast_to(limit, self.shapes[name]).ravel()
            except (TypeError, ValueError) as error:
                raise ModelError(
                    f"The bounds of {name!r} must be a pair such as (0, None), for a block. {error}"
                ) from None

    def check(self, name: str) -> str:
        if name not in self.shapes:
            raise ModelError(f"There is no block {name!r}. {suggestion(name, self.shapes)}")
        return name

    def positions(self, names: Sequence[str]) -> Integers:
        return np.concatenate([np.arange(len(self.lower))[self.slices[self.check(name)]] for name in names])

    def flatten(self, values: Mapping[str, Any], what: str = "The start") -> Floats:
        state = np.empty(len(self.lower))
        for name, place in self.slices.items():
            if name not in values:
                raise ModelError(f"{what} lacks the block {name!r}.")
            state[place] = self.flat_value(name, values[name], what)
            if not ((self.lower[place] < state[place]) & (state[place] < self.upper[place])).all():
                raise ModelError(
                    f"{what} puts {name!r} at {values[name]}, which is not finite and strictly inside its bounds."
                )
        return state

    def flat_value(self, name: str, value: Any, what: str) -> Floats:
        if np.shape(value) != self.shapes[name] or np.asarray(value).dtype.kind not in "iufb":
            found = f"shape {np.shape(value)}" if np.shape(value) != self.shapes[name] else repr(value)
            raise ModelError(
                f"{what} gives {found} for the block {name!r}, which holds numbers of shape {self.shapes[name]}."
            )
        return np.asarray(value, dtype=float).ravel()

    def split(self, states: Floats) -> dict[str, Array]:
        """Along the last axis."""
        return {
            name: states[..., place].reshape((*states.shape[:-1], *self.shapes[name]))
            for name, place in self.slices.items()
        }

    def show(self, state: Floats) -> str:
        return ", ".join(
            f"{name} = {np.array2string(value, precision=4, threshold=8)}" for name, value in self.split(state).items()
        )

    def bind(self, function: Callable[..., Any], proposed: str | None = None, random: bool = True) -> Call:
        """A `Call` that passes the function what its arguments name. `proposed` is that block in the other state."""
        known = {name: self._source(name, "state") for name in self.shapes}
        known |= {name: f"data[{position}]" for position, name in enumerate(self.data_names)}
        known |= ({"rng": "rng"} if random else {}) | (
            {"proposed": self._source(proposed, "other")} if proposed else {}
        )
        if not callable(function):
            raise ModelError(f"A function is needed, not {function!r}.")
        arguments = []
        for name, parameter in arguments_of(function).items():
            if name in known:
                arguments.append(f"{name}={known[name]}")
            elif parameter.default is parameter.empty:
                raise ModelError(
                    f"The argument {name!r} of {getattr(function, '__name__', function)} is no block and no data. "
                    f"{suggestion(name, known)}"
                )
        # Numba cannot unpack arguments by name, so the call is written out. It holds only identifiers and numbers.
        scope: dict[str, Any] = {"function": function, "np": np}
        exec(f"def call(rng, state, data, other): return function({', '.join(arguments)})", scope)
        return scope["call"]  # type: ignore[no-any-return]

    def _source(self, name: str, vector: str) -> str:
        place, shape = self.slices[name], self.shapes[name]
        if not shape:
            return f"{'int' if name in self.whole else ''}({vector}[{place.start}])"
        # Always a copy, so that a function cannot change the state behind the sampler's back.
        copy = f"{vector}[{place.start}:{place.stop}].{'astype(np.int64)' if name in self.whole else 'copy()'}"
        return copy if len(shape) == 1 else f"{copy}.reshape({shape})"
