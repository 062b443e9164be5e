"""What the driver needs of a model, and what every model offers in return."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Array, Flags, Floats
from econbayes.data.reading import Source

if TYPE_CHECKING:
    from econbayes.inference.fit import Fit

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

    def shape(self, dims: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(len(self.coords[dim]) for dim in dims)

    def label(self, arrays: Arrays, dims: Dims, **leading: Array) -> xr.Dataset:
        """The arrays as a dataset. `leading` labels the dimensions that come before their own."""
        used = dict.fromkeys(dim for own in dims.values() for dim in own)
        variables = {name: ((*leading, *own), arrays[name]) for name, own in dims.items()}
        return xr.Dataset(variables, coords=leading | {dim: self.coords[dim] for dim in used})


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

    def state(self) -> Arrays:
        """The live arrays that determine all later draws."""

    def place(self, parameters: Arrays) -> None:
        """Move to parameters of the form that `Model.draw_parameters` gives, and keep the tuning."""

    def parameters(self) -> Arrays:
        """The current parameters, in that form."""


class Quantity(NamedTuple):
    """A row of the summary."""

    name: str
    draws: Floats  # (chain, draw)
    monitored: bool = True


def quantities_of(variable: xr.DataArray, monitored: bool = True) -> Iterator[Quantity]:
    """Each entry of a variable, named like `coef[price]`."""
    labels = [variable[dim].values for dim in variable.dims[2:]]
    values = variable.values
    for index in np.ndindex(values.shape[2:]):
        entry = ", ".join(str(own[position]) for own, position in zip(labels, index, strict=True))
        yield Quantity(f"{variable.name}[{entry}]" if index else str(variable.name), values[:, :, *index], monitored)


class Model(ABC):
    """Data, a likelihood and a prior."""

    default_warmup = 500

    @property
    def remedy(self) -> str:
        """For chains that disagree however long they run."""
        return "state a more informative prior"

    def fit(
        self,
        chains: int = 4,
        draws: int | None = None,
        warmup: int | None = None,
        ess: float = 400,
        seed: int | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        max_sweeps: int = 100_000,
    ) -> "Fit":
        """Draw from the posterior.

        Args:
            chains: How many chains, each from its own start.
            draws: Keep this many consecutive sweeps a chain. By default, run until the chains have converged.
            warmup: Sweeps a chain that tune the sampler and are not kept.
            ess: Converged means R-hat ≤ 1.01, and bulk and tail effective sample sizes of at least this, for
                every monitored quantity.
            seed: One seed gives the same draws on any number of threads. By default a new one, which the fit records.
            threads: By default one a chain, up to the number of cores.
            progress: By default shown in a terminal and in a notebook. False prints nothing at all.
            max_sweeps: Where a run without `draws` gives up, in sweeps a chain after warm-up.

        Raises:
            Interrupted: On Ctrl-C. Its `fit` holds the draws so far.
        """
        from econbayes.inference.driver import Settings, run

        warmup = self.default_warmup if warmup is None else warmup
        return run(self, Settings.checked(chains, draws, warmup, ess, seed, max_sweeps), threads, progress)

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def title(self) -> str:
        """The model and its data, in a line or two."""

    @abstractmethod
    def prior_table(self) -> pd.DataFrame:
        """The resolved priors, in the user's units."""

    @abstractmethod
    def start_chains(self, seeds: Sequence[np.random.SeedSequence], warmup: int) -> Sequence[Chain]:
        """One chain for each seed, from dispersed starts."""

    @abstractmethod
    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        """The summary's rows. A monitored one is never a constant, and never depends on a component's label."""

    @abstractmethod
    def predict(self, fit: "Fit", data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame: ...

    @abstractmethod
    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        """Every parameter, latent ones too: those `given`, and the rest from the prior."""

    @abstractmethod
    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        """This model, with the same prior and design, but outcomes drawn from the likelihood."""

    @abstractmethod
    def log_likelihood(self, parameters: Arrays) -> float:
        """In plain NumPy and the user's units, so that it is a check on the kernels."""

    @abstractmethod
    def to_record(self) -> dict[str, Any]:
        """All but the data, for JSON."""

    @abstractmethod
    def tables(self) -> dict[str, pd.DataFrame]:
        """The columns of the data that the model uses."""

    @abstractmethod
    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        """Fill a blank instance from a saved fit. `tables` is empty if the data were left out."""

    def __repr__(self) -> str:
        table = self.prior_table().to_string(float_format="{:.4g}".format, na_rep="")
        return f"{self.title()}\n\nPriors, in the data's units:\n{table}"
