"""The units whose draws an analysis averages: their coefficients, their weights and their segments."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from econbayes.analysis.choice.bootstrap import Bootstrap
from econbayes.analysis.choice.shrinkage import Shift, Shrinkage
from econbayes.analysis.fits import summary_of
from econbayes.arguments import check_option, check_share, whole_number
from econbayes.arrays import Array, Floats, Integers
from econbayes.data.columns import as_labels, as_numbers, label_text, positions_of
from econbayes.data.io.reading import Source
from econbayes.errors import DataError, ModelError, listing
from econbayes.inference.fit import FEW_DRAWS, Fit
from econbayes.inference.sampler import distinct_draws, spread_draws
from econbayes.inference.summaries import FILLED, filled_out
from econbayes.models.choice.classes import HasClasses
from econbayes.models.choice.model import ChoiceModel

ByUnit = str | Mapping[Any, Any] | pd.Series | None  # a column's name, or values by unit id

EVERYONE = "all"
POPULATIONS = ("whole", "sample", "new")
MOST_SEGMENTS = 100
_NEW_UNITS = 1024
_NEW_VALUES = 2**25
_FEWEST_DRAWS = 12
_VALUES_AT_ONCE = 2**16


def unit_values(model: ChoiceModel, source: ByUnit, unit_data: Source | None, purpose: str) -> "pd.Series[Any]":
    """A value for each unit of the fit, in order."""
    if isinstance(source, str):
        values = model.unit_columns([source], unit_data)[source]
    elif isinstance(source, Mapping | pd.Series):
        given = pd.Series(source)
        if given.index.has_duplicates:
            raise DataError(f"{purpose} has several values for one unit. Index it by the units' ids, once each.")
        taken = given.array.take(positions_of(model.unit_ids, given.index), allow_fill=True)
        values = pd.Series(taken, pd.Index(model.unit_ids), name=purpose)
    else:
        raise ModelError(f"{purpose} must be a column's name, or a Series indexed by the units' ids.")
    if (blank := as_labels(values).codes < 0).any():
        raise DataError(f"{purpose} has no value for the units {listing(values.index[blank].tolist())}. Fill them in.")
    return values


class Segments:
    """Weights that average over the units of a fit: over all, and with `by` over each segment too.

    Attributes:
        weights: (segment, unit). Each row adds up to 1.
        members: (segment, unit). Who belongs to each, whatever their weight.
        labels: The segments, or None without `by`.
    """

    def __init__(self, model: ChoiceModel, by: ByUnit, weights: ByUnit, unit_data: Source | None) -> None:
        unit_weights = model.unit_weights
        if weights is not None:
            column = unit_values(model, weights, unit_data, "weights=")
            unit_weights = as_numbers(column, lambda position: f"unit {label_text(column.index[position])!r}")
        if not (np.isfinite(unit_weights).all() and unit_weights.min() >= 0 and unit_weights.sum() > 0):
            raise DataError("Weights must be finite numbers, none negative and some positive.")
        members, self.labels = np.ones((1, len(unit_weights)), dtype=bool), None
        if by is not None:
            labels = as_labels(unit_values(model, by, unit_data, "by="))
            if len(labels.categories) > MOST_SEGMENTS:
                raise DataError(f"by= gives {len(labels.categories):,} segments; the limit is {MOST_SEGMENTS}.")
            present = np.unique(labels.codes[unit_weights > 0])
            members = np.vstack([members, labels.codes == present[:, None]])
            names = labels.categories[present].tolist()
            self.labels = [EVERYONE if EVERYONE not in names else f"({EVERYONE})", *names]
        self.members = members
        self.weights: Floats = members * unit_weights / (members * unit_weights).sum(axis=1, keepdims=True)

    def stack(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """One table for each segment, joined under a first index level `segment` where there are segments."""
        if self.labels is None:
            return tables[0]
        return pd.concat(tables, keys=pd.Index(self.labels, dtype=object), names=["segment"])


class Units(NamedTuple):
    """A run of units. In a draw, a unit weighs `weights` times its factor."""

    source: Integers  # their positions in the fit
    coef: Floats  # (unit, term, draw)
    weights: Floats  # (segment, unit)
    factors: Floats  # (unit, draw)

    def part_of_mean(self, values: Floats) -> Floats:
        """From (…, unit, draw) to (…, segment, draw). The parts of all runs add up to the mean."""
        return np.asarray(self.weights @ (values * self.factors))


class Respondents:
    """Draws of the coefficients and weights of the units that stand for a population.

    Those of "sample" are the fit's own, and those of "new" are drawn from the model. For the "whole" population the
    fit's units are bootstrapped. Each then appears once for all and once for its segment, since both the bootstrap
    and the shrinkage that is undone depend on whom it stands for.

    Attributes:
        source: The unit of the fit that each stands for.
        weights: (segment, unit), before the bootstrap.
        are_alike: Whether all have the same coefficients, as in a pooled model.
        dissimilarity: (draw, nest), under a nested logit.
        shock_sd: Of the utility that the shock of an endogenous attribute adds.
        are_few: Whether memory has left too few draws for the ends of an interval.
    """

    def __init__(self, fit: Fit, segments: Segments, draws: int, population: str, prob: float) -> None:
        check_option("population", population, POPULATIONS)
        check_share("prob", prob)
        model, count = cast(ChoiceModel, fit.model), whole_number("draws", draws, 1)
        self.segments, self.prob, n_units = segments, prob, segments.weights.shape[1]
        self.source, self.weights, self._model = np.arange(n_units), segments.weights, model
        self.are_alike, stage = not model.units, model.coding.first_stage
        self.shock_sd = stage.shock_sd(fit.posterior["coef"].values) if stage else 0.0
        self._bootstrap: Bootstrap | None = None
        self._shifts: dict[int, Shift] = {}  # by appearance
        if model.units and population == "new":
            self.source = np.tile(self.source, -(-_NEW_UNITS // n_units))
            self.weights = self.weights[:, self.source] * n_units / len(self.source)
        affordable = min(count, max(_NEW_VALUES // (len(self.source) * len(model.terms)), _FEWEST_DRAWS))
        if isinstance(model, HasClasses):
            apart = segments.members[1 : None if population == "whole" else 1]
            self._coef: Array = model.unit_coefficients(fit, affordable, self.source, population == "new", apart)
        elif not model.hierarchy:
            pooled = distinct_draws(fit.posterior, count)
            self._coef = np.broadcast_to(pooled["coef"][:, None], (len(pooled["coef"]), n_units, len(model.terms)))
            self.dissimilarity = pooled.get("dissimilarity", np.zeros(0))
        elif population != "new":
            self._coef = distinct_draws(fit.unit_posterior, count)["coef"]
        else:
            components = model.hierarchy.population.components_of(
                spread_draws(fit.posterior, model.hierarchy.population.affordable(affordable))
            )
            latent = components.spread(np.random.default_rng(fit.seed), model.hierarchy.covariate_matrix[self.source])
            self._coef = model.hierarchy.population.natural(latent)
        self.n_draws = len(self._coef)
        self.are_few = self.n_draws < min(draws, FEW_DRAWS, fit.posterior["coef"][..., 0].size)
        if population == "whole":
            self._stand_for_everyone(fit.seed)

    def _stand_for_everyone(self, seed: int) -> None:
        model, (everyone, *others), n_units = self._model, self.weights, len(self.source)
        by_weight = [everyone[:, None] / everyone.std()] if np.ptp(everyone) else []
        traits = {0: by_weight} if by_weight else {}
        if others:
            self.source = np.tile(self.source, 2)
            self.weights = np.zeros((len(self.weights), 2 * n_units))
            self.weights[0, :n_units], self.weights[1:, n_units:] = everyone, others
            traits[1] = [self.segments.members[1:].T.astype(float), *by_weight]
        self._bootstrap = Bootstrap(self.weights, self.n_draws, seed)
        if traits and model.hierarchy:
            with suppress(DataError):  # saved without its covariates, which may explain the differences already
                covariates, population = model.hierarchy.covariate_matrix, model.hierarchy.population
                runs = np.array_split(self._coef, min(-(-self._coef.size // _VALUES_AT_ONCE), n_units), axis=1)
                latent = (population.latent(run.astype(float))[..., population.varying] for run in runs)
                shrinkage, rng = Shrinkage(latent, covariates), np.random.default_rng([seed, 2])
                self._shifts = {
                    appearance: shrinkage.undone_for(columns, rng) for appearance, columns in traits.items()
                }

    def hold_at_means(self, fit: Fit) -> None:
        """Give every unit its posterior means, as they are, in every draw. Only the bootstrap then varies."""
        means = fit.unit_means()["coef"].values if self._model.hierarchy else self._coef.mean(axis=0)
        self._coef, self._shifts = np.broadcast_to(means, self._coef.shape), {}

    def merge(self) -> None:
        """Let one unit stand for all, where they have the same coefficients and nothing else tells them apart."""
        if self.are_alike:
            self.source, self.weights, self._bootstrap = self.source[:1], np.ones((len(self.weights), 1)), None

    def coef(self, units: Integers) -> Floats:
        """(draw, unit, term), in utility."""
        appearances, columns = np.divmod(units, self._coef.shape[1])
        coef = self._coef[:, columns].astype(float)
        for appearance, (traits, effects) in self._shifts.items():
            if (chosen := appearances == appearance).any() and self._model.hierarchy:
                population = self._model.hierarchy.population
                latent = population.latent(coef[:, chosen])
                latent[..., population.varying] += traits[columns[chosen]] @ effects
                coef[:, chosen] = population.natural(latent)
        return self._model.in_utility(coef)

    def factors(self, units: Integers) -> Floats:
        """What the bootstrap does to their weights, (unit, draw)."""
        return self._bootstrap.factors(units) if self._bootstrap else np.ones((len(units), self.n_draws))

    def pieces(self, width: int, fewest: int = 1) -> Iterator[Units]:
        """Runs few enough to stay in the processor's cache, with `width` values for each unit and draw."""
        step = max(fewest, _VALUES_AT_ONCE // (width * self.n_draws))
        for start in range(0, len(self.source), step):
            units = np.arange(start, min(start + step, len(self.source)))
            coef = np.ascontiguousarray(self.coef(units).transpose(1, 2, 0))
            yield Units(self.source[units], coef, self.weights[:, units], self.factors(units))

    def summarise(self, draws: Floats, index: pd.Index, ratio: bool = False) -> pd.DataFrame:
        """A table of `draws` (segment, row, draw). A ratio may have no mean, so it gets its median."""
        return self.segments.stack([self.summary_of(segment_draws, index, ratio) for segment_draws in draws])

    def summary_of(self, draws: Floats, index: pd.Index, ratio: bool = False) -> pd.DataFrame:
        if self.are_few:
            draws = np.array(
                [
                    filled_out(segment_draws) if np.isfinite(segment_draws).all() else np.resize(segment_draws, FILLED)
                    for segment_draws in draws
                ]
            )
        return summary_of(draws, index, self.prob, ratio)


def random_tastes(fit: Fit, count: int, rng: np.random.Generator) -> Floats:
    """(unit, term), in utility: of so many units, each a random one of the fit at a random draw."""
    segments = Segments(cast(ChoiceModel, fit.model), None, None, None)
    respondents = Respondents(fit, segments, 200, "sample", 0.95)
    units = rng.choice(len(respondents.source), count, p=segments.weights[0])
    return np.asarray(respondents.coef(units)[rng.integers(respondents.n_draws, size=count), np.arange(count)])
