"""The tables of a report, whatever its format."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from econbayes.analysis.choice.answer_quality import by_segment, respondent_fit
from econbayes.analysis.choice.conjoint import importances, part_worths
from econbayes.analysis.choice.maxdiff import is_maxdiff, item_scores, turf
from econbayes.analysis.choice.respondents import EVERYONE, ByUnit, Respondents, Segments
from econbayes.analysis.choice.search import MOST_LINES
from econbayes.analysis.effects import margins
from econbayes.analysis.market.demand import Demand
from econbayes.analysis.market.market import Market, demand_among
from econbayes.arrays import Integers
from econbayes.data.choice.attributes import with_dummies_joined
from econbayes.data.choice.table import is_anchored
from econbayes.data.columns import label_text
from econbayes.data.io.reading import Source
from econbayes.errors import DataError, ModelError, listing, suggestion
from econbayes.inference.fit import Fit
from econbayes.models.choice.model import ChoiceModel
from econbayes.models.model import Model
from econbayes.models.row_model import RowModel
from econbayes.presentation.holdouts import Holdout, validation
from econbayes.presentation.names import NONE, Names, decimals_for

SECTIONS = "findings", "segments", "importances", "part_worths", "scores", "reach", "effects", "simulator", "appendix"
FEWEST_IN_A_SEGMENT = 10
ALL = "Everyone"
_SHARES = "mean", "sd", "lower", "upper"
_LARGEST_BUNDLE = 5
_WHOM = {
    "whole": "The population of which the respondents are a sample; intervals include their sampling",
    "sample": "These respondents alone",
    "new": "New respondents, drawn from the model's population",
}
# What a marginal effect is on, by the model's name or a Tobit's kind of effect.
_EFFECT_ON = {
    **dict.fromkeys(["Probit", "Logit", "HierarchicalProbit"], "the probability of {}"),
    **dict.fromkeys(["Poisson", "NegativeBinomial"], "the expected count of {}"),
    "OrderedProbit": "the probability of each category of {}",
    "QuantileRegression": "the fitted quantile of {}",
    "Heckman": "the expected {}, whether or not it is seen",
    "observed": "the expected {}, counting values at a limit as they are observed",
    "uncensored": "the expected {} where it is not at a limit",
    "probability": "the probability that {} is not at a limit",
}


@dataclass(frozen=True)
class Table:
    """Its labels are those that the reader sees. It has a first index level `segment` if it is by segment."""

    section: str
    title: str
    note: str
    frame: pd.DataFrame
    percent: Collection[str] = ()  # the columns that hold shares
    bars: int | None = None  # its decimals, if its means are on one scale and can be drawn side by side
    subject: str = ""  # of marginal effects, what they are on

    @property
    def parts(self) -> dict[str, pd.DataFrame]:
        """By segment. The first is of all units."""
        if self.frame.index.names[0] != "segment":
            return {ALL: self.frame}
        return {name: pd.DataFrame(self.frame.xs(name)) for name in self.frame.index.unique(0)}

    @property
    def overall(self) -> pd.DataFrame:
        return next(iter(self.parts.values()))


@dataclass
class Contents:
    fit: Fit
    title: str
    products: Source | Market | None
    holdout: Holdout
    population: str
    by: ByUnit
    weights: ByUnit
    unit_data: Source | None
    prob: float
    sections: Collection[str]
    names: Names
    costs: dict[str, float]

    @property
    def choice_model(self) -> ChoiceModel | None:
        model = self.fit.model
        return model if isinstance(model, ChoiceModel) and model.attributes else None

    @property
    def _model(self) -> ChoiceModel:
        return cast(ChoiceModel, self.fit.model)

    @property
    def has_rows(self) -> bool:
        """Whether the data are at hand. Only a holdout that is asked for loads a table that is read in pieces."""
        return getattr(self.fit.model, "has_data", False) and not cast(Model, self.fit.model).reads_in_pieces

    @property
    def is_maxdiff(self) -> bool:
        return bool(self.choice_model and is_maxdiff(self.choice_model))

    @property
    def by_unit(self) -> dict[str, Any]:
        return {"by": self.by, "weights": self.weights, "unit_data": self.unit_data}

    @cached_property
    def segments(self) -> Segments:
        segments = Segments(self._model, **self.by_unit)
        is_small = np.count_nonzero(segments.weights, axis=1) < FEWEST_IN_A_SEGMENT
        if segments.labels and is_small.any():
            raise DataError(
                f"The segments {listing(np.array(segments.labels, object)[is_small])} have fewer than "
                f"{FEWEST_IN_A_SEGMENT} respondents, so a report would show individuals. Merge them with others."
            )
        return segments

    @property
    def segment_names(self) -> list[str]:
        """Of those that can differ, after all units together."""
        labels = self.segments.labels or [EVERYONE]
        names = [self.names.of(label) for label in labels[1:] if self._model.units or self._has_traits]
        return [f"({ALL})" if ALL in names else ALL, *names]

    @property
    def _has_traits(self) -> bool:
        return len(self._model.attributes) < len(self._model.coding.formula.table_columns)

    @property
    def _averaging(self) -> dict[str, Any]:
        by = self.by if self._model.units else None
        return self.by_unit | {"by": by, "population": self.population, "prob": self.prob}

    @property
    def is_weighted(self) -> bool:
        return bool(np.ptp(self.segments.weights[0]))

    @property
    def facts(self) -> list[tuple[str, str]]:
        """The model, its data and its run."""
        fit = self.fit
        run = f"{fit.posterior.sizes['chain']} chains of {fit.sweeps:,} sweeps, with seed {fit.seed}"
        whom = [("Averages are for", _WHOM[self.population])] * bool(self.choice_model and self.choice_model.units)
        return [*fit.model.facts().items(), ("Run", run), ("Verdict", fit.verdict), *whom]

    @cached_property
    def market(self) -> Market | None:
        """With which the simulators start."""
        model = self.choice_model
        if isinstance(self.products, Market):
            return self.products
        if not model or not (model.is_logit or model.nests) or (self.is_maxdiff and self.products is None):
            return None
        if self._has_traits and not model.has_data and self.unit_data is None and self.products is None:
            return None
        products = self.products
        if products is None:
            spreads = {one.name: decimals_for(np.ptp(one.levels)) for one in model.attributes if one.is_number}
            products = model.typical_products().round(spreads)
        return Market(self.fit, products, unit_data=self.unit_data, draws=2)

    def check_costs(self) -> None:
        known = [label_text(name) for name in self.demand(2).product_set.index] if self.market else []
        if unknown := [name for name in self.costs if name not in known]:
            raise DataError(f"costs= names {unknown[0]!r}, which is no product. {suggestion(unknown[0], known)}")

    def demand(self, draws: int) -> Demand:
        """Of that market, in each of `segment_names`."""
        assert self.market
        segments = self.segments if self.segment_names[1:] else Segments(self._model, **self.by_unit | {"by": None})
        return demand_among(self.market, Respondents(self.fit, segments, draws, self.population, self.prob))

    @cached_property
    def full_demand(self) -> Demand:
        return self.demand(1000)

    def product_names(self, demand: Demand) -> list[str]:
        product_set = demand.product_set
        return [
            NONE
            if is_outside
            else f"Product {name + 1}"
            if product_set.index.equals(pd.RangeIndex(len(product_set.index)))
            else self.names.of(name)
            for name, is_outside in zip(product_set.alternatives, product_set.is_outside, strict=True)
        ]

    def _arranged(self, frame: pd.DataFrame, order: Sequence[int] | Integers, labels: list[Any]) -> pd.DataFrame:
        """Each segment's rows in this order, under those labels."""
        index = pd.Index(labels)[order := np.asarray(order, int)]
        if frame.index.names[0] != "segment":
            return frame.take(order).set_axis(index)
        parts = (frame.take(at * len(labels) + order).set_axis(index) for at in range(len(self.segment_names)))
        return pd.concat(parts, keys=self.segment_names, names=["segment"])

    def _sorted(self, frame: pd.DataFrame) -> pd.DataFrame:
        first = frame.iloc[: len(frame.index.unique(frame.index.nlevels - 1))]
        labels = [self.names.of(label) for label in first.index.get_level_values(-1)]
        return self._arranged(frame, np.argsort(-first["mean"].to_numpy(), kind="stable"), labels)

    @cached_property
    def preferences(self) -> list[Table]:
        if not self.choice_model:
            return []
        return list(self._item_tables() if self.is_maxdiff and self.has_rows else self._attribute_tables())

    def _attribute_tables(self) -> Iterator[Table]:
        attributes, weighty = with_dummies_joined(self._model.attributes), importances(self.fit, **self._averaging)
        if len(attributes) > 1:
            note = "How much each attribute sways a choice, across the levels tested. They add up to 100%."
            yield Table("importances", "Importances", note, self._sorted(weighty), _SHARES, 1)
        labels = [(self.names.of(one.name), self.names.level(one, level)) for one in attributes for level in one.levels]
        starts, order = np.cumsum([0, *(len(one.levels) for one in attributes)]), list[int]()
        for at in np.argsort(-weighty["mean"].to_numpy()[: len(attributes)], kind="stable"):
            numbers = attributes[at].numbers
            order += list(
                starts[at] + (np.arange(starts[at + 1] - starts[at]) if numbers is None else np.argsort(numbers))
            )
        if self._model.roles["outside"] is not None:
            order, labels = [*order, len(labels)], [*labels, (self.names.of("(outside)"), NONE)]
        note = (
            "What each level is worth to the average respondent, beside its attribute's average level. Higher is "
            "better, "
            "and only differences count. The attributes' ranges average 100 points."
        )
        worths = self._arranged(part_worths(self.fit, "scaled", **self._averaging), order, labels)
        yield Table("part_worths", "Part-worths", note, worths, bars=0)

    def _item_tables(self) -> Iterator[Table]:
        note = "In proportion to each item's chance of being picked as the best. They add up to 100."
        yield Table("scores", "Item scores", note, self._sorted(item_scores(self.fit, **self._averaging)), bars=1)
        if anchored := is_anchored(self._model.roles):
            frame = self._sorted(item_scores(self.fit, anchored=True, **self._averaging)) / 100
            yield Table(
                "scores", "Would be bought", "The share of people who would say yes to each item.", frame, _SHARES, 1
            )
        if "reach" not in self.sections or not self._model.units:
            return
        options, size = (
            {name: value for name, value in self._averaging.items() if name != "by"},
            len(self._model.attributes[0].levels),
        )
        rows = {}
        for count in range(1, min(_LARGEST_BUNDLE, size - 1) + 1):
            if math.comb(size, count) * count <= MOST_LINES:
                best = turf(self.fit, count, top=1, **options).iloc[0]
                rows[
                    f"Best {count}" if count > 1 else "Best item", " + ".join(map(self.names.of, best.iloc[:count]))
                ] = best[list(_SHARES)]
        appealing = "they prefer to the anchor" if anchored else "they score at twice the average or more"
        note = f"The bundle of each size that gives most people at least one item that {appealing}."
        yield Table("reach", "Reach", note, pd.DataFrame(rows).T.astype(float), _SHARES, 1)

    @cached_property
    def shares(self) -> Table | None:
        if not self.market or "simulator" not in self.sections:
            return None
        demand = self.full_demand
        frame = demand.respondents.summarise(
            demand.shares([demand.product_set.design])[:, 0], demand.product_set.alternatives
        )
        frame = self._arranged(frame, np.arange(len(names := self.product_names(demand))), names)
        return Table("simulator", "Base case", "The share of choices that each product would get.", frame, _SHARES, 1)

    @cached_property
    def segment_sizes(self) -> list[Table]:
        if not self.choice_model or not (labels := (segments := self.segments).labels):
            return []
        name = self.by if isinstance(self.by, str) else getattr(self.by, "name", None)
        note = "Respondents are divided" + (
            f" by {self.names.of(name)}." if name is not None else " into these segments."
        )
        if not self._model.units:
            note += " This model gives everybody the same tastes, so segments cannot differ in them."
        sizes = {"units": np.count_nonzero(segments.weights, axis=1), "share": segments.members @ segments.weights[0]}
        frame = pd.DataFrame(sizes, [ALL, *map(self.names.of, labels[1:])])
        frame = frame.rename(columns={"share": "weighted_share"}) if self.is_weighted else frame
        return [Table("segments", "Segments", note, frame, ["share", "weighted_share"])]

    @cached_property
    def effects(self) -> list[Table]:
        model, tables = self.fit.model, []
        if not (isinstance(model, RowModel) and self.has_rows):
            return []
        with suppress(ModelError, DataError):  # as with several outcomes, or none of the data's columns
            for kind in model.response_kinds or [""]:
                frame, outcome = margins(self.fit, kind=kind or None, prob=self.prob), self.names.of(model.outcomes[0])
                subject = _EFFECT_ON.get(kind or model.name, "the expected {}").format(outcome)
                note = (
                    f"Average marginal effects on {subject}: the change for one unit more of a number, or for a level "
                    "beside another, with the other columns as they are, averaged over the data's rows."
                )
                title = {
                    "": "Marginal effects",
                    "observed": "Marginal effects",
                    "uncensored": "Effects on the uncensored",
                }.get(kind, "Effects on being uncensored")
                tables.append(
                    Table("effects", title, note, frame.rename(self.names.parameter, level=0), subject=subject)
                )
        return tables

    @cached_property
    def validation(self) -> Table | None:
        found = validation(self.fit, self.holdout, self.has_rows, self.by_unit) if self.choice_model else None
        if not found:
            return None
        note = (
            f"{found[0]} The hit rate is how often the likeliest alternative was the chosen one. The log score is the "
            "mean log probability of the choice, and higher is better."
        )
        frame = found[1].rename(str.capitalize, level=-1)
        if frame.index.nlevels > 1:
            first, *others = frame.index.unique(0)
            frame = frame.rename({first: self.segment_names[0]} | {one: self.names.of(one) for one in others}, level=0)
        return Table("appendix", "Validation", note, frame, ["hit_rate", "hit_rate_se"])

    @cached_property
    def _respondent_fit(self) -> pd.DataFrame:
        return respondent_fit(self.fit)

    @cached_property
    def answer_quality(self) -> Table | None:
        if not (self.choice_model and self._model.hierarchy and self.has_rows):
            return None
        note = (
            "RLH is the typical probability that the model gives to a respondent's own choices. Random is the "
            "estimated share who answer at random. A respondent is flagged if more likely one of those than not."
        )
        means = by_segment(self._respondent_fit, self.segments).set_axis(self.segment_names)
        return Table("appendix", "Respondent fit", note, means, ["p_random", "flagged"])

    @cached_property
    def estimates(self) -> list[Table]:
        """Where nothing else says what the model found, they are no appendix."""
        note = "The posterior's mean, standard deviation and interval."
        summary = pd.DataFrame(self.fit.summary(self.prob)).rename(self.names.parameter)
        diagnostics = [name for name in ("ess_bulk", "ess_tail", "r_hat") if name in summary]
        tables = [Table("appendix", "Estimates", f"{note} R-hat should be at most 1.01.", summary)]
        if not (self.choice_model or self.effects):
            tables = [
                Table("effects", "Estimates", note, summary.drop(columns=diagnostics)),
                Table("appendix", "Convergence", "R-hat should be at most 1.01.", summary[diagnostics]),
            ]
        if isinstance(self.fit.model, Model):
            priors = self.fit.model.prior_table().rename(self.names.parameter).rename(columns={"mean": "prior mean"})
            tables.append(Table("appendix", "Priors", "In the data's own units.", priors))
        return tables

    @cached_property
    def tables(self) -> list[Table]:
        """Those of the sections that were asked for, in their order."""
        asks = set(self.sections).intersection
        checks = filter(None, (self.validation, self.answer_quality)) if asks(["appendix"]) else []
        tables = [
            *(self.preferences if asks(["importances", "part_worths", "scores", "reach"]) else []),
            *(self.effects if asks(["effects"]) else []),
            *filter(None, [self.shares]),
            *self.segment_sizes,
            *checks,
            *self.estimates,
        ]
        return sorted(
            (table for table in tables if table.section in self.sections),
            key=lambda table: SECTIONS.index(table.section),
        )

    @cached_property
    def respondents(self) -> pd.DataFrame:
        """Each unit's raw part-worths, and its fit."""
        model = self.choice_model
        if not (model and model.hierarchy):
            raise ModelError("Part-worths for each respondent need the fit of a HierarchicalLogit.")
        table = part_worths(self.fit, units=True)
        table.columns = pd.Index(["{}[{}]".format(*map(label_text, labels)) for labels in table.columns])
        return table.join(self._respondent_fit[["rlh", "flagged"]]) if self.has_rows else table
