"""Whatever can be fitted, and its fit. Each calls the other, and both stand on the driver."""

import hashlib
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import check_share, generator, whole_number
from econbayes.arrays import Floats
from econbayes.data.io.reading import Source
from econbayes.errors import ConvergenceWarning, DataWarning, Interrupted, ModelError, PriorWarning, warn
from econbayes.files import Target
from econbayes.inference import storage
from econbayes.inference.checkpoints import Position, Snapshot
from econbayes.inference.diagnostics.prior_sensitivity import prior_caution
from econbayes.inference.driver import Results, run
from econbayes.inference.sampler import Arrays, Chain, Layout, Quantity, Sampler, Start, flat_draws
from econbayes.inference.settings import Resources, Settings
from econbayes.inference.summaries import as_text, summarise, summarise_units, with_verdict
from econbayes.version import __version__

FEW_DRAWS = 100
PLAIN = "plain_posterior"  # the group of the sampler's own draws, where `posterior` is clustered


@dataclass(frozen=True)
class Run:
    seed: int
    warmup: int
    sweeps: int
    ess: float
    sampling_time: float
    converged: bool
    verdict: str
    cautions: Sequence[str]
    unit_memory: float | None


class TableColumn(NamedTuple):
    """How a model appears in a table of fits."""

    coefficients: Mapping[str, str] = {}  # the summary's rows that are coefficients, with their terms
    has_other_rows: bool = True
    facts: Mapping[str, str] = {}


class Fit:
    """Draws from a posterior, with a verdict on whether they can be trusted. `fit()` and `eb.load` make one.

    Attributes:
        model: The model that was fitted.
        posterior: The population-level draws, in the user's units and labels. A draw's label is its sweep.
        converged: Whether every monitored quantity met the limits on R-hat and effective sample size.
        verdict: The same in words, with a remedy where one is needed.
        cautions: Reasons to doubt a fit that has converged, such as a prior that decides a term. They end the verdict.
        seed: The seed that gives these draws again.
        warmup, sweeps: How many sweeps each chain ran in warm-up, and after it.
        sampling_time: The seconds of set-up, warm-up and sampling, without diagnostics.
    """

    def __init__(self, model: "Fittable", run: Run, groups: Mapping[str, xr.Dataset], state: Arrays) -> None:
        self.model, self.posterior = model, groups["posterior"]
        self.converged, self.cautions = run.converged, list(run.cautions)
        self.verdict = " Caution: ".join([run.verdict, *run.cautions])
        self.seed, self.warmup, self.sweeps = run.seed, run.warmup, run.sweeps
        self.sampling_time = run.sampling_time
        self._run, self._groups, self._state = run, groups, state

    @property
    def has_units(self) -> bool:
        return "unit_posterior" in self._groups

    @property
    def has_few_unit_draws(self) -> bool:
        """Whether memory has left too few for the ends of an interval, which must then come from their spread."""
        kept_sizes = self.unit_posterior.sizes if self.has_units else self.posterior.sizes
        return (
            kept_sizes["draw"] < self.posterior.sizes["draw"] and kept_sizes["chain"] * kept_sizes["draw"] < FEW_DRAWS
        )

    @property
    def is_clustered(self) -> bool:
        return PLAIN in self._groups

    def unclustered(self) -> "Fit":
        """This fit with the sampler's own draws, whose intervals take all rows to be independent."""
        groups = dict(self._groups)
        groups["posterior"] = groups.pop(PLAIN, self.posterior)
        return Fit(self.model, self._run, groups, self._state)

    def unit_means(self) -> xr.Dataset:
        """The posterior means of each unit's own parameters, over every sweep."""
        return self._groups["unit_moments"][list(self.unit_posterior)].sel(moment="mean", drop=True)

    @property
    def unit_posterior(self) -> xr.Dataset:
        """Draws of each unit's own parameters, at some of the sweeps in `posterior`."""
        if not self.has_units:
            raise ModelError(f"This {self.model.name} has no parameters by unit. Fit a hierarchical model for those.")
        return self._groups["unit_posterior"]

    def summary(self, prob: float = 0.95, hdi: bool = False) -> pd.DataFrame:
        """Mean, sd, interval (`lower`, `upper`) and diagnostics of the population-level parameters.

        Intervals hold `prob` of the posterior. They have equal tails, or with `hdi` are the shortest possible.
        Where long tails make a mean or an sd unstable, a column of medians comes first.
        """
        self.warn_unless_converged()
        return with_verdict(summarise(list(self.model.quantities(self.posterior)), prob, hdi), self.verdict)

    def unit_summary(self, prob: float = 0.95, hdi: bool = False) -> pd.DataFrame:
        """The same for each unit and term. Means and sds use every sweep; intervals use the stored draws.

        With fewer than 100 of those, an interval is that of a normal with the unit's mean and sd.
        """
        self.warn_unless_converged()
        table = summarise_units(self.unit_posterior, self._groups["unit_moments"], prob, hdi, self.has_few_unit_draws)
        return with_verdict(table, self.verdict)

    def predict(
        self, data: Source | None = None, prob: float = 0.95, *, unit_data: Source | None = None
    ) -> pd.DataFrame:
        """For each row of `data`, in order, the `mean` of the expected outcome or choice probability, and intervals.

        `data` is a frame, a path or a `ChoiceData`; by default, the fitted data. A unit that was in the fit uses its
        own draws. Any other is drawn from the population, at its covariates in `data` or `unit_data`.
        """
        check_share("prob", prob)
        self.warn_unless_converged()
        return self.model.predict(self, data, prob, unit_data)

    def posterior_predictive(
        self, data: Source | None = None, draws: int = 200, seed: int | None = None, *, unit_data: Source | None = None
    ) -> xr.DataArray:
        """New outcomes (draw, row, …) at the rows of `data`, each draw from one draw of the parameters."""
        self.warn_unless_converged()
        return self.model.posterior_predictive(self, data, unit_data, whole_number("draws", draws, 1), generator(seed))

    def update(self, data: Source, **options: Any) -> "Fit":
        """A new fit to this one's data and more, under the same prior. The old rows are not read again.

        `options` are those of `Model.fit`.
        """
        return self.model.with_more(data).fit(**options)

    def extend(
        self,
        draws: int | None = None,
        ess: float | None = None,
        *,
        max_sweeps: int = 100_000,
        threads: int | None = None,
        progress: bool | None = None,
        checkpoint: Target | None = None,
        cluster: Any = None,
    ) -> "Fit":
        """A longer fit, whose chains go on from where these ended.

        They run `draws` more sweeps each, or else until they have converged with `ess`, which by default is this fit's.
        The other arguments are those of `Model.fit`.
        """
        if not self._state:
            raise ModelError(
                "This fit lacks its sampler's state, since it was interrupted, saved with data=False, or is very "
                "large. Fit the model with checkpoint=, and repeat that call with more draws or a higher ess."
            )
        chains, total = self.posterior.sizes["chain"], draws and self.sweeps + whole_number("draws", draws, 1)
        ess = self._run.ess if ess is None else ess
        settings = Settings.checked(chains, total, self.warmup, ess, self.seed, max_sweeps, self._run.unit_memory)
        groups = self.unclustered()._groups
        labels = {name: group["draw"].values for name, group in groups.items() if "draw" in group.dims}
        # With one draw, the thinning is the first power of two that passes the last sweep.
        thinning = {
            name: int(sweeps[1]) if sweeps[1:].size else 1 << (self.sweeps - 1).bit_length()
            for name, sweeps in labels.items()
        }
        done = [self.warmup + self.sweeps] * chains
        earlier = Snapshot(
            Position(self.seed, self.warmup, done, self.sweeps, self.sampling_time, thinning),
            lambda chain: {name: array[chain] for name, array in self._state.items()},
            lambda group: {str(name): variable.values for name, variable in groups[group].items()},
        )
        return _run(self.model, settings, Resources(threads, progress, checkpoint, cluster), earlier)

    def log_marginal_likelihood(self) -> float:
        """The log density of the outcomes under the prior, exactly. It needs a conjugate prior that you stated."""
        return self.model.log_marginal_likelihood()

    def thinned(self, most: int) -> "Fit":
        """With up to so many draws, at the same sweeps in every group."""
        sweeps = (self.unit_posterior if self.has_units else self.posterior)["draw"].values
        count = min(max(most // self.posterior.sizes["chain"], 1), len(sweeps))
        kept = sweeps[np.arange(count) * len(sweeps) // count]
        groups = {name: group.sel(draw=kept) if "draw" in group.dims else group for name, group in self._groups.items()}
        return Fit(self.model, self._run, groups, {})

    def to_datatree(
        self,
        *,
        log_likelihood: bool = False,
        log_prior: bool = False,
        posterior_predictive: bool = False,
        prior: bool = False,
    ) -> xr.DataTree:
        """The draws in ArviZ's schema, with any further groups. Large ones thin all groups to the same draws.

        Args:
            log_likelihood: For `loo`. Where units repeat it has one value for each, as in `eb.compare`.
            log_prior: With the likelihood, for `psense`.
            posterior_predictive: For `plot_ppc_dist` and its kin. Like the likelihood, it brings `observed_data`.
            prior: Adds `prior` and `prior_predictive`.
        """
        flags = {"log_likelihood": log_likelihood, "log_prior": log_prior, "prior": prior}
        wanted = [name for name, flag in (flags | {"posterior_predictive": posterior_predictive}).items() if flag]
        groups = self.model.arviz_groups(self, wanted) if wanted else self._groups
        source = {"inference_library": "econbayes", "inference_library_version": __version__}
        return xr.DataTree.from_dict({name: group.assign_attrs(source) for name, group in groups.items()})

    def save(self, path: str | os.PathLike[str], data: bool = True) -> None:
        """Write one netCDF file, which `eb.load` and ArviZ open. A failed write leaves any old file as it was.

        `data=False` leaves out the table and the sampler's state. Unit ids and their draws remain.
        """
        record: dict[str, Any] = {
            "model": self.model.name,
            "specification": self.model.to_record(),
            "run": asdict(self._run),
        }
        record["standing_cautions"] = list(self.model.standing_cautions)
        storage.write(
            path, self.to_datatree(), record, self.model.tables() if data else {}, self._state if data else {}
        )

    def __repr__(self) -> str:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return describe(self, self.summary(), 0.95)

    def warn_unless_converged(self) -> None:
        if not self.converged:
            warn(self.verdict, ConvergenceWarning)


def describe(fit: Fit, table: pd.DataFrame, prob: float) -> str:
    """The model, the run, the verdict and all of a summary, as text."""
    run = (
        f"Run: {fit.posterior.sizes['chain']} chains of {fit.sweeps:,} sweeps after {fit.warmup:,} of warm-up, "
        f"in {fit.sampling_time:.1f} s, with seed {fit.seed}. Intervals are {100 * prob:g}%."
    )
    return f"{fit.model.title()}\n{run}\n\n{as_text(table, fit.verdict)}"


class Fittable(ABC):
    """Anything that the driver can run: a model, or a user's own sampler."""

    default_warmup = 500
    standing_cautions: Sequence[str] = ()  # what building the model warned of, and every verdict repeats

    @property
    def name(self) -> str:
        """That of the public class that builds it."""
        return type(self).__name__

    @classmethod
    def blank(cls, record: Mapping[str, Any]) -> "Fittable":
        """An instance for `restore` to fill from this record."""
        return object.__new__(cls)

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
    ) -> Fit:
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
        warmup = self.sampler().warmup if warmup is None else warmup
        settings = Settings.checked(chains, draws, warmup, ess, seed, max_sweeps, unit_memory)
        return _run(self, settings, Resources(threads, progress, checkpoint, cluster))

    def posterior_predictive(
        self, fit: Fit, data: Source | None, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> xr.DataArray:
        raise ModelError("Your own likelihood has no predictive draws. Compute them from the fit's own draws.")

    def arviz_groups(self, fit: Fit, wanted: Collection[str]) -> Mapping[str, xr.Dataset]:
        raise ModelError("Your own sampler has no likelihood or prior that we know of. Add those groups yourself.")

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

    @abstractmethod
    def facts(self) -> dict[str, str]:
        """The model and its data, a line each, under their labels."""

    def title(self) -> str:
        return "\n".join(f"{label}: {text}" for label, text in self.facts().items())

    def table_column(self) -> TableColumn:
        return TableColumn()

    def sampler(self) -> Sampler:
        def identity() -> dict[str, Any]:
            sampled = {key: value for key, value in self.to_record().items() if key != "clustered"}  # which comes later
            return {"model": self.name, "specification": sampled, "data": self.fingerprint()}

        return Sampler(
            self.layout, self.start_chains, self.quantities, self.mode_markers, identity, self.default_warmup
        )

    @abstractmethod
    def start_chains(self, start: Start) -> Sequence[Chain]:
        """From dispersed points."""

    @abstractmethod
    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        """The summary's rows. A monitored one is never a constant, and never depends on a component's label."""

    def mode_markers(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        return iter(())

    def predict(self, fit: Fit, data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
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


def _run(model: Fittable, settings: Settings, resources: Resources, earlier: Snapshot | None = None) -> Fit:
    results = run(model.sampler(), settings, resources, earlier)
    try:
        fit, warnings_due = _finished(model, results)
    except KeyboardInterrupt:
        raise Interrupted(_finished(model, results)[0]) from None
    if results.was_interrupted:
        raise Interrupted(fit)
    fit.warn_unless_converged()
    for caution in [] if model.standing_cautions else warnings_due:  # one warning is enough; the verdict has all
        warn(*caution)
    return fit


def _finished(model: Fittable, results: Results) -> tuple[Fit, list[tuple[str, type[Warning]]]]:
    """The fit, and the cautions that only its draws revealed."""
    settings, verdict, posterior = results.settings, results.verdict, model.finish(results.groups["posterior"])
    groups, found = results.groups | {"posterior": posterior}, list[tuple[str, type[Warning]]]()
    if verdict.converged:
        draws = flat_draws(posterior)
        monitored = [quantity for quantity in model.quantities(posterior) if quantity.monitored]
        found += [(text, PriorWarning) for text in prior_caution(monitored, model.log_priors(draws))]
        found += [(text, DataWarning) for text in model.cautions(draws)]
    if (wider := model.widen(posterior, np.random.default_rng(settings.seed))) is not None:
        groups |= {"posterior": wider, PLAIN: posterior}
    lengths = settings.warmup, results.sweeps, settings.ess, results.seconds
    cautions = [*model.standing_cautions, *(text for text, _ in found)]
    facts = Run(settings.seed, *lengths, verdict.converged, verdict.text, cautions, settings.unit_memory)
    return Fit(model, facts, groups, results.state), found
