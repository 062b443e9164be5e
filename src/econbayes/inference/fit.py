"""The result of fitting a model."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd
import xarray as xr

from econbayes.arguments import check_share, generator, whole_number
from econbayes.data.io.reading import Source
from econbayes.errors import ConvergenceWarning, ModelError, warn
from econbayes.files import Target
from econbayes.inference import storage
from econbayes.inference.checkpoints import Position, Snapshot
from econbayes.inference.model import Arrays, Fittable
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

    def __init__(self, model: Fittable, run: Run, groups: Mapping[str, xr.Dataset], state: Arrays) -> None:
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
        own = self.unit_posterior.sizes if self.has_units else self.posterior.sizes
        return own["draw"] < self.posterior.sizes["draw"] and own["chain"] * own["draw"] < FEW_DRAWS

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
            raise ModelError(
                f"A {type(self.model).__name__} has no parameters by unit. Fit a hierarchical model for those."
            )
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
        from econbayes.inference.driver import run

        if not self._state:
            raise ModelError(
                "This fit lacks its sampler's state, since it was interrupted, saved with data=False, or is very "
                "large. Fit the model with checkpoint=, and repeat that call with more draws or a higher ess."
            )
        chains, total = self.posterior.sizes["chain"], draws and self.sweeps + whole_number("draws", draws, 1)
        ess = self._run.ess if ess is None else ess
        settings = Settings.checked(chains, total, self.warmup, ess, self.seed, max_sweeps, self._run.unit_memory)
        groups = self.unclustered()._groups
        labels = {name: own["draw"].values for name, own in groups.items() if "draw" in own.dims}
        # With one draw, the thinning is the first power of two that passes the last sweep.
        thinning = {
            name: int(own[1]) if own[1:].size else 1 << (self.sweeps - 1).bit_length() for name, own in labels.items()
        }
        done = [self.warmup + self.sweeps] * chains
        earlier = Snapshot(
            Position(self.seed, self.warmup, done, self.sweeps, self.sampling_time, thinning),
            lambda chain: {name: array[chain] for name, array in self._state.items()},
            lambda group: {str(name): own.values for name, own in groups[group].items()},
        )
        return run(self.model, settings, Resources(threads, progress, checkpoint, cluster), earlier)

    def log_marginal_likelihood(self) -> float:
        """The log density of the outcomes under the prior, exactly. It needs a conjugate prior that you stated."""
        return self.model.log_marginal_likelihood()

    def to_datatree(self) -> xr.DataTree:
        """The draws in ArviZ's schema."""
        source = {"inference_library": "econbayes", "inference_library_version": __version__}
        return xr.DataTree.from_dict({name: group.assign_attrs(source) for name, group in self._groups.items()})

    def save(self, path: str | os.PathLike[str], data: bool = True) -> None:
        """Write one netCDF file, which `eb.load` and ArviZ open. A failed write leaves any old file as it was.

        `data=False` leaves out the table and the sampler's state. Unit ids and their draws remain.
        """
        record: dict[str, Any] = {
            "model": type(self.model).__name__,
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
