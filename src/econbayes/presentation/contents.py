"""The tables of a report, whatever its format."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from econbayes.analysis.choice.answer_quality import respondent_fit
from econbayes.analysis.choice.conjoint import importances, part_worths
from econbayes.analysis.choice.maxdiff import has_items, item_scores
from econbayes.analysis.choice.respondents import ByUnit
from econbayes.analysis.choice.validation import validate
from econbayes.analysis.effects import margins
from econbayes.analysis.market.market import Market
from econbayes.data.choice.attributes import with_dummies_joined
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.io.reading import Source
from econbayes.errors import ConvergenceWarning, DataError, ModelError
from econbayes.inference.fit import Fit
from econbayes.models.choice.model import ChoiceModel
from econbayes.models.model import Model
from econbayes.models.row_model import RowModel

Holdout = bool | int | Collection[object] | Source

_WHOM = {
    "whole": "The population of which the respondents are a sample; intervals include their sampling",
    "sample": "These respondents alone",
    "new": "New respondents, drawn from the model's population",
}
_REFIT_SWEEPS = 1000
_MOST_REFIT_UNITS = 20_000  # beyond which the model is fitted again only on request


@dataclass(frozen=True)
class Table:
    """`frame` has a first index level `segment` if the report has segments and the table is by them."""

    title: str
    note: str
    frame: pd.DataFrame
    percent: Collection[str] = ()  # the columns that hold shares
    bars: bool = False  # whether its means are on one scale, and can be drawn side by side


@dataclass
class Contents:
    fit: Fit
    title: str
    products: Source | None
    holdout: Holdout
    population: str
    by: ByUnit
    weights: ByUnit
    unit_data: Source | None
    prob: float

    @property
    def choice_model(self) -> ChoiceModel | None:
        model = self.fit.model
        return model if isinstance(model, ChoiceModel) and model.attributes else None

    @property
    def has_rows(self) -> bool:
        """Whether the data are at hand. Only a holdout that is asked for loads a table that is read in pieces."""
        return getattr(self.fit.model, "has_data", False) and not cast(Model, self.fit.model).reads_in_pieces

    @property
    def by_unit(self) -> dict[str, Any]:
        return {"by": self.by, "weights": self.weights, "unit_data": self.unit_data}

    @property
    def averaging(self) -> dict[str, Any]:
        return self.by_unit | {"population": self.population, "prob": self.prob}

    @property
    def facts(self) -> list[tuple[str, str]]:
        """The model, its data and its run."""
        fit = self.fit
        run = f"{fit.posterior.sizes['chain']} chains of {fit.sweeps:,} sweeps, with seed {fit.seed}"
        whom = [("Averages are for", _WHOM[self.population])] * bool(self.choice_model and self.choice_model.units)
        return [*fit.model.facts().items(), ("Run", run), *whom]

    @cached_property
    def preferences(self) -> list[Table]:
        if not self.choice_model:
            return []
        shares = "mean", "sd", "lower", "upper"
        tables = [
            Table(
                "Importances",
                "How much each attribute matters to a respondent, across the levels tested. They add up to 100%.",
                importances(self.fit, **self.averaging),
                shares,
                bars=True,
            ),
            Table(
                "Part-worths",
                "What each level is worth to the average respondent, relative to its attribute's average level. The "
                "attributes' ranges average 100 points.",
                part_worths(self.fit, "scaled", **self.averaging),
                bars=True,
            ),
        ]
        roles = self.choice_model.roles
        if has_items(self.choice_model) and self.has_rows and (roles["worst"] or roles["alternative"] == "item"):
            note = "In proportion to each item's chance of being picked as the best. They add up to 100."
            tables.insert(1, Table("Item scores", note, item_scores(self.fit, **self.averaging), bars=True))
        return tables[len(with_dummies_joined(self.choice_model.attributes)) == 1 :]

    @cached_property
    def market(self) -> list[Table]:
        if not self.choice_model or self.products is None:
            return []
        shares = Market(self.fit, self.products, **self.averaging).shares(outside=True)
        note = "The share of choices that each product would get."
        return [Table("Shares", note, shares, ("mean", "sd", "lower", "upper"), bars=True)]

    @cached_property
    def checks(self) -> list[Table]:
        model = self.choice_model
        tables = list(self._validation(model)) if model and self.holdout is not False else []
        if model and model.hierarchy and self.has_rows:
            note = (
                "RLH is the typical probability that the model gives to a respondent's own choices. Random is the "
                "estimated share who answer at random. A respondent is flagged if more likely one of those than not."
            )
            means = respondent_fit(self.fit, units=False, **self.by_unit)
            tables.append(Table("Respondent fit", note, means, ["p_random", "flagged"]))
        return tables

    @cached_property
    def estimates(self) -> list[Table]:
        fit = self.fit
        note = "The posterior's mean, standard deviation and interval. R-hat should be at most 1.01."
        tables = [Table("Estimates", note, pd.DataFrame(fit.summary(self.prob)))]
        if isinstance(fit.model, RowModel) and self.has_rows:
            note = "The change in the expected outcome with each column, averaged over the data's rows."
            with suppress(ModelError, DataError):  # as with several outcomes, or none of the data's columns
                tables.append(Table("Marginal effects", note, margins(fit, prob=self.prob)))
        if isinstance(fit.model, Model):
            tables.append(Table("Priors", "In the data's own units.", fit.model.prior_table()))
        return tables

    @cached_property
    def respondents(self) -> pd.DataFrame:
        """Each unit's raw part-worths, and its fit."""
        model = self.choice_model
        if not (model and model.hierarchy):
            raise ModelError("Part-worths for each respondent need the fit of a HierarchicalLogit.")
        table = part_worths(self.fit, units=True)
        table.columns = pd.Index(["{}[{}]".format(*labels) for labels in table.columns])
        return table.join(respondent_fit(self.fit)[["rlh", "flagged"]]) if self.has_rows else table

    def _validation(self, model: ChoiceModel) -> Iterator[Table]:
        fit, holdout, options = self.fit, self.holdout, self.by_unit
        if not isinstance(holdout, int | list | tuple | set):
            what, held = "The tasks are ones that the model was not fitted to.", holdout
        elif holdout is True and not (self.has_rows and len(model.unit_ids) <= _MOST_REFIT_UNITS):
            return
        else:
            what, (kept, held) = _split(model, holdout)
            options = self._by_id(model) if held.unit_ids.isin(kept.unit_ids).all() else {}
            options |= {"unit_data": model.unit_table} if model.units else {}
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # only means are used
                fit = model.with_choices(kept).fit(draws=min(fit.sweeps, _REFIT_SWEEPS), seed=fit.seed)
        note = (
            f"{what} The hit rate is how often the likeliest alternative was the chosen one. The log score is the mean "
            "log probability of the choice; higher is better."
        )
        yield Table("Validation", note, validate(fit, held, **options), ["hit_rate", "hit_rate_se"])

    def _by_id(self, model: ChoiceModel) -> dict[str, Any]:
        return {
            name: model.unit_columns([column], self.unit_data)[column] if isinstance(column, str) else column
            for name, column in (("by", self.by), ("weights", self.weights))
        }


def _split(model: ChoiceModel, holdout: Any) -> tuple[str, tuple[ChoiceData, ChoiceData]]:
    choices, again = model.choices, "The model was fitted again without {}, and scored on those."
    if not isinstance(holdout, int):
        if model.coding.formula.has_state:
            raise ModelError("With last_choice(), tasks cannot be taken from the middle of a history. Give a number.")
        return again.format(f"the tasks {', '.join(map(str, holdout))}"), choices.split(tasks=holdout)
    usual = np.median(np.bincount(choices.unit_of_task))
    count = (2 if usual >= 8 else 1) if holdout is True else holdout
    try:
        if holdout is not True or usual > 1:
            return again.format(f"each respondent's last {f'{count} tasks' if count > 1 else 'task'}"), choices.split(
                count
            )
    except DataError:  # the tasks have no order
        if holdout is not True:
            raise
    return again.format("a random fifth of the respondents"), choices.split(units=0.2)
