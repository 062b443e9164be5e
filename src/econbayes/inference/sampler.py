"""What the driver needs of a model: a layout, chains, and the quantities to monitor."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import xarray as xr

from econbayes.arrays import Array, Flags, Floats
from econbayes.inference.executors.threads import Executor

Arrays = Mapping[str, Array]
Dims = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Layout:
    """The dimensions of a model's variables, after chain and draw, and the labels along them."""

    coords: Arrays
    posterior: Dims
    stats: Dims = field(default_factory=dict)
    units: Dims = field(default_factory=dict)
    unit_dtype: type[np.floating[Any]] = np.float64
    unit_coords: Arrays = field(default_factory=dict)  # where the units' variables have other labels

    @property
    def of_units(self) -> "Layout":
        return replace(self, coords={**self.coords, **self.unit_coords})

    def shape(self, dims: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(len(self.coords[dim]) for dim in dims)

    def label(self, arrays: Arrays, dims: Dims, **leading: Array) -> xr.Dataset:
        """The arrays as a dataset. `leading` labels the dimensions that come before their own."""
        used = dict.fromkeys(dim for axes in dims.values() for dim in axes)
        variables = {name: ((*leading, *axes), arrays[name]) for name, axes in dims.items()}
        return xr.Dataset(variables, coords=leading | {dim: self.coords[dim] for dim in used})

    def joined(self, other: "Layout") -> "Layout":
        names = "coords", "posterior", "stats", "units"
        parts: dict[str, Any] = {name: {**getattr(self, name), **getattr(other, name)} for name in names}
        return replace(self, **parts)


class Draws(NamedTuple):
    """What some sweeps recorded, in the user's units. Each array's first axis is the draw."""

    posterior: Arrays
    stats: Arrays
    units: Arrays


class Chain(Protocol):
    """One Markov chain. Its draws must not depend on how its sweeps are divided among calls."""

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        """Run one sweep for each flag, and record the flagged ones. The first `warmup` sweeps tune the sampler."""

    def unit_sums(self) -> Arrays:
        """For each unit-level variable, its sum and its sum of squares over all sweeps after warm-up."""
        return {}

    def state(self) -> Arrays:
        """The arrays that determine all later draws."""

    def restore(self, state: Arrays) -> None:
        """Take up an earlier state. This serves where the arrays of `state()` are the live ones."""
        for name, array in self.state().items():
            array[...] = state[name]

    def place(self, parameters: Arrays) -> None:
        """Move to parameters of the form that `Model.draw_parameters` gives, and keep the tuning."""

    def parameters(self) -> Arrays:
        """The current parameters, in that form."""


class Footprint(NamedTuple):
    """Of a model whose units are in shards. Sizes are in bytes."""

    n_shards: int
    data: float
    chain: float  # what each chain adds
    state: float  # the part of that which outlives a sweep


class Quantity(NamedTuple):
    """A row of the summary."""

    name: str
    draws: Floats  # (chain, draw)
    monitored: bool = True
    exact: Callable[[], Any] | None = None  # gives a frozen SciPy distribution, where there is a closed form


class Start(NamedTuple):
    """One chain is to start for each seed. A model with a `Footprint` leaves its shards with the executor."""

    seeds: Sequence[np.random.SeedSequence]
    warmup: int
    executor: Executor


class Sampler(NamedTuple):
    layout: Layout
    start_chains: Callable[[Start], Sequence[Chain]]
    quantities: Callable[[xr.Dataset], Iterable[Quantity]]
    mode_markers: Callable[[xr.Dataset], Iterable[Quantity]]  # monitored only while they show different modes
    identity: Callable[[], dict[str, Any]]  # what a checkpoint must share with it
    warmup: int  # by default
    first_check: int = 1000  # after how many sweeps convergence is first judged
    most_growth: float = 2.5  # of the run, from one judgement to the next
    remedy: str = "state a more informative prior"  # for chains that disagree however long they run
    footprint: Footprint | None = None


def run_sweeps(chain: Chain, count: int = 10) -> None:
    """Without recording them."""
    chain.advance(np.zeros(count, bool), np.zeros(count, bool))


def flat_draws(draws: xr.Dataset) -> dict[str, Array]:
    """Each variable with its chains joined end to end."""
    return {
        str(name): variable.values.reshape(variable.shape[0] * variable.shape[1], *variable.shape[2:])
        for name, variable in draws.items()
    }


def spread_positions(draws: xr.Dataset, count: int) -> Array:
    """`count` evenly spaced positions among the joined draws, with repeats if there are fewer."""
    return np.arange(count) * (draws.sizes["chain"] * draws.sizes["draw"]) // count


def spread_draws(draws: xr.Dataset, count: int) -> dict[str, Array]:
    at = np.divmod(spread_positions(draws, count), draws.sizes["draw"])
    return {str(name): variable.values[at] for name, variable in draws.items()}


def distinct_draws(draws: xr.Dataset, most: int) -> dict[str, Array]:
    return spread_draws(draws, min(most, draws.sizes["chain"] * draws.sizes["draw"]))


def quantities_of(variable: xr.DataArray, monitored: bool = True) -> Iterator[Quantity]:
    """Each entry of a variable, named like `coef[price]`."""
    labels = [variable[dim].values for dim in variable.dims[2:]]
    values = variable.values
    for index in np.ndindex(values.shape[2:]):
        entry = ", ".join(str(axis_labels[position]) for axis_labels, position in zip(labels, index, strict=True))
        yield Quantity(f"{variable.name}[{entry}]" if index else str(variable.name), values[:, :, *index], monitored)
