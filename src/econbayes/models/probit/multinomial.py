"""The multinomial probit: a choice among alternatives whose utilities have correlated normal errors."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import Missing
from econbayes.arrays import Floats, Integers
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import choice_formula
from econbayes.data.columns import LAST_CHOICE, label_text, positions_of
from econbayes.data.formulas.coding import term_keys
from econbayes.data.io.reading import Source
from econbayes.data.scaling import standardise
from econbayes.errors import DataError, ModelError, listing, suggestion
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Start, spread_draws
from econbayes.models.choice.model import COEF_SD
from econbayes.models.choice.pooled import PooledChoiceModel
from econbayes.models.choice.tasks import Piece, Tasks
from econbayes.models.model import Model, Pointwise
from econbayes.models.orthants import log_orthant
from econbayes.models.parameters import Parameters
from econbayes.models.probit.prior import NO_WEIGHTS, LatentParameters, LatentPrior
from econbayes.models.truth import covariance_root
from econbayes.priors.resolved import ResolvedCovariance, ResolvedNormal, check_keys

MOST_ALTERNATIVES = 30
_TASKS_AT_ONCE = 500


class MultinomialProbit(PooledChoiceModel):
    """The alternative with the highest utility is chosen. Less the base's, the utilities are (xⱼ − x_base)′β + eⱼ,
    where a task's errors are N(0, Σ). The sweep is that of `MultivariateProbit`, with five
    scans of its first two steps, and one scale for all equations.

    A stated prior is on these parameters, which the posterior holds as `raw_coef` and `raw_cov`. In `coef` and `cov`
    they are normalised, so that the first variance is 1.

    Args:
        formula: A right side, such as "mode + cost". There is no intercept, and a factor loses one level.
        choices: The data, with an alternative column. A task need not offer every alternative.
        base: The alternative that the others are compared with; by default the first.
        prior: Maps "coef" to a `Normal`, and "cov" to an `InverseWishart`. The default is centred on errors that are
            independent and alike, so that the base changes no prediction.
        missing: "drop" leaves out tasks that lack a value of the formula's. By default, as in `choices`.
        clustered, robust: As in `MultinomialLogit`.
        weights: Refused, since the sampler draws whole tasks.
    """

    pointwise_draws, is_logit = 200, False
    log_likelihood = Model.log_likelihood

    def __init__(
        self,
        formula: str,
        choices: ChoiceData,
        base: object = None,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing | None = None,
        clustered: bool | str = True,
        robust: bool = False,
        weights: str | None = None,
    ) -> None:
        parsed, stated = choice_formula(formula, choices), check_keys(prior, ["coef", "cov"])
        if parsed.has_state or choices.question or choices.worst:
            raise ModelError(
                f"A multinomial probit takes no {LAST_CHOICE}, dual response or worst choice. Fit a logit."
            )
        complete = self._keep_complete(parsed, choices, missing)
        names = list(map(label_text, complete.alternative_labels.categories[np.unique(complete.alternative_of_row)]))
        if len(names) > MOST_ALTERNATIVES:
            raise ModelError(
                f"There are {len(names):,} alternatives, and a probit's limit is {MOST_ALTERNATIVES}. Fit a logit."
            )
        if (at := 0 if base is None else positions_of([base], names)[0]) < 0:
            raise ModelError(f"The base {base!r} is no alternative. {suggestion(base, names)}")
        self._alternatives, root = [*names[:at], *names[at + 1 :], names[at]], self._learn(parsed, complete)
        self._transform, size = standardise(root, self.coding.blocks, self.terms), len(names) - 1
        if weights:
            raise ModelError(NO_WEIGHTS)
        self._learn_sampling(clustered, robust, None)
        shape = np.linalg.cholesky((size + 3) * (np.eye(size) + 1) / 2).astype(float)
        default = LatentPrior(
            ResolvedNormal(np.zeros(len(root)), COEF_SD * self._transform),
            ResolvedCovariance(size + 3.0, shape, np.arange(size), np.zeros(0)),
            np.linalg.inv(shape @ shape.T)[None] * (size + 3) / size,  # a scale that is the same for any base
            np.zeros(len(root), np.int64),
        )
        self._prior = LatentPrior.resolve(
            stated, default, term_keys(self.coding.blocks, self.terms), self._alternatives[:-1]
        )
        complete.report_dropped(choices.dropped_tasks)
        self._check_separation(root, self._transform, flat=False)

    @property
    def parameters(self) -> list[Parameters]:
        return [LatentParameters(self._prior, self.terms, self._alternatives[:-1], self._normalise, False)]

    def facts(self) -> dict[str, str]:
        return super().facts() | {"Base": self._alternatives[-1]}

    def _grid(self, tasks: Tasks) -> tuple[Integers, Floats]:
        """Each task's row for each alternative, or −1, and the design (task, alternative, term) less the base's."""
        choices = tasks.choices
        place = positions_of(choices.alternative_labels.categories, self._alternatives)[choices.alternative_of_row]
        if (place < 0).any():
            raise DataError(
                f"{choices.locate(int(place.argmin()))} has an alternative other than {listing(self._alternatives)}."
            )
        rows = np.full((choices.n_tasks, len(self._alternatives)), -1)
        rows[choices.task_of_row, place] = np.arange(len(place))
        # Where the base is not on offer, any origin serves.
        origin = np.where(rows[:, -1] < 0, choices.task_starts, rows[:, -1])
        return rows, (tasks.matrix[rows] - tasks.matrix[origin, None]) * (rows >= 0)[..., None]

    def _normalise(self, coef: Floats, cov: Floats) -> Arrays:
        return {"coef": coef / np.sqrt(cov[..., 0, :1]), "cov": cov / cov[..., :1, :1]}

    def start_chains(self, start: Start) -> Sequence[Chain]:
        rows, design = self._grid(self.tasks)
        standard, side = design[:, :-1] @ self._transform, (2.0 * self.choices.is_chosen[rows] - 1) * (rows >= 0)
        equation, coefficient = (positions.copy() for positions in np.nonzero(standard.any(axis=0)))
        slots = (standard[:, equation, coefficient].T, equation, coefficient)
        floor = np.where(rows[:, -1] < 0, -np.inf, 0.0)
        return self._prior.chains(slots, side[:, :-1].T, floor, self._transform, self._normalise, start.seeds)

    def _log_chances(self, tasks: Tasks, draws: Arrays, only_chosen: bool) -> Iterator[list[Piece]]:
        """For runs of tasks with the same alternatives, each alternative's rows and their log probabilities."""
        (rows, design), cov = self._grid(tasks), np.pad(draws["cov"], [(0, 0), (0, 1), (0, 1)])
        offers, offer = np.unique(rows >= 0, axis=0, return_inverse=True)
        for at, offered in enumerate(offers):
            alike, axes = np.flatnonzero(offer.ravel() == at), np.eye(len(offered))
            for run in np.array_split(alike, -(-len(alike) // _TASKS_AT_ONCE)):
                pieces = []
                for j in np.flatnonzero(offered):
                    scored = run[tasks.choices.is_chosen[rows[run, j]]] if only_chosen else run
                    leads = axes[j] - axes[offered & (axes[j] == 0)]
                    means = (leads @ design[scored] @ draws["coef"].T).swapaxes(1, 2)
                    pieces.append((rows[scored, j], log_orthant(means, leads @ cov @ leads.T)))
                yield pieces

    def probabilities(self, fit: Fit, tasks: Tasks, unit_data: Source | None = None) -> Iterator[Piece]:
        if unit_data is not None:
            raise ModelError("A multinomial probit has no covariates, so it takes no unit_data.")
        for pieces in self._log_chances(tasks, spread_draws(fit.posterior, self.pointwise_draws), only_chosen=False):
            chances = np.exp([logs for _, logs in pieces])
            yield np.concatenate([rows for rows, _ in pieces]), np.concatenate(chances / chances.sum(axis=0))

    def _log_probabilities(self, draws: Arrays) -> Iterator[Piece]:
        for pieces in self._log_chances(self.tasks, draws, only_chosen=False):
            yield from pieces

    def widen(self, posterior: xr.Dataset, rng: np.random.Generator) -> xr.Dataset | None:
        if (wider := super().widen(posterior[["coef", "cov"]], rng)) is None:
            return None
        variance = posterior["raw_cov"].isel(row=0, column=0, drop=True)
        return wider.assign(raw_coef=wider["coef"] * variance**0.5, raw_cov=wider["cov"] * variance)

    def _log_chosen(self, draws: Arrays) -> Pointwise:
        for pieces in self._log_chances(self.tasks, draws, only_chosen=True):
            yield from (piece for piece in pieces if len(piece[0]))

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        raw = dict(super().draw_parameters(rng, given))
        means = (self._grid(self.tasks)[1][:, :-1] @ raw["raw_coef"]).T
        return raw | {"latent": means + covariance_root(raw["raw_cov"]) @ rng.standard_normal(means.shape)}

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        rows, utility = self._grid(self.tasks)[0], np.pad(parameters["latent"].T, [(0, 0), (0, 1)])
        best = rows[np.arange(len(rows)), np.where(rows < 0, -np.inf, utility).argmax(axis=1)]
        return self.with_answers(np.isin(np.arange(len(self.choices.rows)), best))

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"prior": self._prior.to_record(), "alternatives": self._alternatives}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._prior, self._alternatives = LatentPrior.from_record(record["prior"]), record["alternatives"]
