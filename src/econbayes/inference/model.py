"""What the driver needs of a model, and what every model offers in return."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import generator, whole_number
from econbayes.arrays import Array, Flags, Floats, Integers
from econbayes.data.io.reading import Source
from econbayes.data.stored_panel import StoredPanel
from econbayes.errors import ModelError
from econbayes.files import Target
from econbayes.inference.executors.threads import Executor

if TYPE_CHECKING:
    from econbayes.inference.fit import Fit

Arrays = Mapping[str, Array]
Pointwise = Iterator[tuple[Array | slice, Floats]]  # some rows of `observed`, and their log likelihoods (row, draw)
Dims = Mapping[str, tuple[str, ...]]

PREDICTIVE_DRAWS = 4000
NO_DATA = "This needs the data, and the fit was saved with data=False. It can still predict for data that you pass."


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


class SmoothPosterior(NamedTuple):
    """A log density over z, which is of order 1 near its peak. The named parameters are origin + transform · z."""

    names: list[str]
    origin: Floats
    transform: Floats
    log_density: Callable[[Floats], float]
    widen: Callable[[Floats, Floats], Floats] = lambda mode, root: root  # of the named parameters, for clusters


class Simulation(NamedTuple):
    data: Any  # of the kind that the model takes
    truth: xr.Dataset


def flat_draws(draws: xr.Dataset) -> dict[str, Array]:
    """Each variable with its chains joined end to end."""
    return {str(name): own.values.reshape(own.shape[0] * own.shape[1], *own.shape[2:]) for name, own in draws.items()}


def spread_positions(draws: xr.Dataset, count: int) -> Array:
    """`count` evenly spaced positions among the joined draws, with repeats if there are fewer."""
    return np.arange(count) * (draws.sizes["chain"] * draws.sizes["draw"]) // count


def spread_draws(draws: xr.Dataset, count: int) -> dict[str, Array]:
    at = np.divmod(spread_positions(draws, count), draws.sizes["draw"])
    return {str(name): own.values[at] for name, own in draws.items()}


def distinct_draws(draws: xr.Dataset, most: int) -> dict[str, Array]:
    return spread_draws(draws, min(most, draws.sizes["chain"] * draws.sizes["draw"]))


def quantities_of(variable: xr.DataArray, monitored: bool = True) -> Iterator[Quantity]:
    """Each entry of a variable, named like `coef[price]`."""
    labels = [variable[dim].values for dim in variable.dims[2:]]
    values = variable.values
    for index in np.ndindex(values.shape[2:]):
        entry = ", ".join(str(own[position]) for own, position in zip(labels, index, strict=True))
        yield Quantity(f"{variable.name}[{entry}]" if index else str(variable.name), values[:, :, *index], monitored)


class Fittable(ABC):
    """Anything that the driver can run: a model, or a user's own sampler."""

    default_warmup = 500
    standing_cautions: Sequence[str] = ()  # what building the model warned of, and every verdict repeats

    _stored: StoredPanel[Any] | None = None

    @property
    def first_check(self) -> int:
        """After how many sweeps convergence is first judged."""
        return 1000

    @property
    def footprint(self) -> Footprint | None:
        return None

    @property
    def reads_in_pieces(self) -> bool:
        """Whether the data stay in a large file. Whatever needs all their rows at once then has to load them."""
        return self._stored is not None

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
        *,
        checkpoint: Target | None = None,
        cluster: Any = None,
        unit_memory: float | None = None,
    ) -> "Fit":
        """Draw from the posterior.

        Args:
            chains: How many chains, each from its own start.
            draws: Keep this many consecutive sweeps a chain. By default, run until the chains have converged.
            warmup: Sweeps a chain that tune the sampler and are not kept.
            ess: Converged means R-hat ≤ 1.01, and bulk and tail effective sample sizes of at least this, for
                every monitored quantity.
            seed: One seed gives the same draws on any number of threads. By default a new one, which the fit records.
            threads: By default, as many as there are cores. Those beyond one a chain share a large panel's units.
            progress: By default shown in a terminal and in a notebook. False prints nothing at all.
            max_sweeps: Where a run without `draws` gives up, in sweeps a chain after warm-up.
            checkpoint: A file that keeps the run's progress. If it exists, the run goes on from there, with its seed.
            cluster: A Dask `Client`, or a scheduler's address. Its workers then hold a hierarchical model's units.
            unit_memory: The gigabytes for stored draws of the units. By default 0.27, or enough for 32 draws.

        Raises:
            Interrupted: On Ctrl-C. Its `fit` holds the draws so far.
        """
        from econbayes.inference.driver import run
        from econbayes.inference.settings import Resources, Settings

        warmup = self.default_warmup if warmup is None else warmup
        settings = Settings.checked(chains, draws, warmup, ess, seed, max_sweeps, unit_memory)
        return run(self, settings, Resources(threads, progress, checkpoint, cluster))

    def posterior_predictive(
        self, fit: "Fit", data: Source | None, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> xr.DataArray:
        raise ModelError(
            "This fit has no predictive draws. For a choice model, pass a posterior draw to fit.model.simulate."
        )

    def with_more(self, data: Source) -> Self:
        """This model, with the same prior and coding, for its data and these."""
        raise ModelError(
            "Only regressions with normal errors, and systems of them, can be updated. Fit all the data at once."
        )

    def log_marginal_likelihood(self) -> float:
        raise ModelError(
            "An exact marginal likelihood needs a regression with normal errors, and a prior that you state in full: "
            "Normal(..., conjugate=True) on 'coef', with an InverseGamma on 'variance' or an InverseWishart on "
            "'cov'. Otherwise use eb.marginal_likelihood."
        )

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        """For each key of the prior, its log density at the posterior's draws. Of a covariance, that of its sds."""
        return {}

    def cautions(self, draws: Arrays) -> list[str]:
        """Reasons, other than its prior, to doubt a fit that has converged."""
        return []

    def finish(self, posterior: xr.Dataset) -> xr.Dataset:
        """Any last work on the draws."""
        return posterior

    def widen(self, posterior: xr.Dataset, rng: np.random.Generator) -> xr.Dataset | None:
        """The draws that allow for clusters of rows, where the likelihood does not."""
        return None

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    def title(self) -> str:
        """The model and its data, in a line or two."""
        return type(self).__name__

    @abstractmethod
    def start_chains(self, seeds: Sequence[np.random.SeedSequence], warmup: int) -> Sequence[Chain]:
        """One chain for each seed, from dispersed starts."""

    def start_chains_on(
        self, executor: Executor, seeds: Sequence[np.random.SeedSequence], warmup: int
    ) -> Sequence[Chain]:
        """The same, where a model with a `footprint` leaves its shards with the executor."""
        return self.start_chains(seeds, warmup)

    @abstractmethod
    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        """The summary's rows. A monitored one is never a constant, and never depends on a component's label."""

    def mode_markers(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        """Quantities that are monitored only while they show the chains to be in different modes."""
        return iter(())

    def predict(self, fit: "Fit", data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
        raise ModelError("Your own sampler has no predictions. Compute them from fit.posterior.")

    def to_record(self) -> dict[str, Any]:
        """All but the data, for JSON."""
        return {}

    def tables(self) -> dict[str, pd.DataFrame]:
        """The columns of the data that the model uses."""
        return {}

    def fingerprint(self) -> str:
        """Changes with the data, and with anything else that `to_record` leaves out."""
        digest = hashlib.sha256()
        for table in self.tables().values():
            digest.update(pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes())
        return digest.hexdigest()

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:  # noqa: B027
        """Fill a blank instance from a saved fit. `tables` is empty if the data were left out."""


class Model(Fittable):
    """Data, a likelihood and a prior."""

    measure = "continuous"  # likelihoods can be compared only where this is the same
    pointwise_draws = 4000  # as many as `log_likelihoods` can afford
    has_exact_evidence = False

    @property
    def unstated_priors(self) -> list[str]:
        """The keys whose prior is improper, or in any part a default."""
        raise ModelError(f"A {type(self).__name__} has no marginal likelihood that we can compute. Use leave-one-out.")

    def log_prior_density(self, draws: Arrays) -> Floats:
        """Of all the posterior's variables, with its constant."""
        return np.asarray(np.sum(list(self.log_priors(draws).values()), axis=0))

    @abstractmethod
    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        """At draws of the posterior's variables, or of the units' where there are any."""

    def observed_units(self) -> Integers | None:
        """A code for the unit of each row of `observed`, where some unit has several outcomes."""
        return None

    def population_log_likelihoods(self, fit: "Fit", most: int) -> Pointwise:
        """At up to `most` draws, with any parameters of the units integrated out. One row then stands for its unit."""
        return self.log_likelihoods(distinct_draws(fit.posterior, most))

    def simulate(self, truth: Mapping[Any, Any] | None = None, seed: int | None = None) -> Simulation:
        """New outcomes for the model's own rows.

        `truth` fixes parameters under the names that they have in `fit.posterior`, of which one draw will serve. The
        rest are drawn from the prior. Returns `data`, ready for a new model, and `truth`, with every parameter.
        """
        rng = generator(seed)
        parameters = self.draw_parameters(rng, {} if truth is None else truth)
        return Simulation(self.with_simulated_outcomes(parameters, rng).data(), self.label_parameters(parameters))

    def prior_predictive(self, draws: int = 200, seed: int | None = None) -> xr.DataArray:
        """Outcomes (draw, row, …) for the model's own rows, each draw from new parameters out of the prior."""
        rng, count = generator(seed), whole_number("draws", draws, 1)
        models = (self.with_simulated_outcomes(self.draw_parameters(rng, {}), rng) for _ in range(count))
        return xr.concat([model.observed() for model in models], "draw", join="override")

    @abstractmethod
    def observed(self) -> xr.DataArray:
        """The outcomes, in the order of the data's rows."""

    @abstractmethod
    def data(self) -> Any:
        """The data with those outcomes, in a form that builds this model again."""

    @abstractmethod
    def label_parameters(self, parameters: Arrays) -> xr.Dataset:
        """Those of `draw_parameters` that a user knows."""

    @abstractmethod
    def prior_table(self) -> pd.DataFrame:
        """The resolved priors, in the user's units."""

    @abstractmethod
    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        """Every parameter, latent ones too: those `given`, and the rest from the prior."""

    @abstractmethod
    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        """This model, with the same prior and design, but outcomes drawn from the likelihood."""

    @abstractmethod
    def log_likelihood(self, parameters: Arrays) -> float:
        """In plain NumPy and the user's units, so that it is a check on the kernels."""

    def __repr__(self) -> str:
        table = self.prior_table().to_string(float_format="{:.4g}".format, na_rep="")
        return f"{self.title()}\n\nPriors, in the data's units:\n{table}"

    def smooth_posterior(self) -> SmoothPosterior:
        raise ModelError(
            f"This {type(self).__name__} has no smooth posterior of a few parameters to approximate. Use fit()."
        )
