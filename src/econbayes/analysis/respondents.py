"""The units whose draws an analysis averages: their coefficients, their weights and their segments."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from econbayes.analysis.fits import summary_of
from econbayes.arguments import check_option, check_share, whole_number
from econbayes.arrays import Array, Floats
from econbayes.data.columns import as_labels, as_numbers, label_text, positions_of
from econbayes.data.reading import Source
from econbayes.errors import DataError, ModelError, listing
from econbayes.inference.fit import FEW_DRAWS, Fit
from econbayes.inference.model import distinct_draws, spread_draws
from econbayes.inference.summaries import FILLED, filled_out
from econbayes.models.choice import ChoiceModel
from econbayes.models.hierarchical_logit import HierarchicalLogit

ByUnit = str | Mapping[Any, Any] | pd.Series | None  # a column's name, or values by unit id

EVERYONE = "all"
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
        labels: The segments, or None without `by`.
    """

    def __init__(self, model: ChoiceModel, by: ByUnit, weights: ByUnit, unit_data: Source | None) -> None:
        own = model.unit_weights
        if weights is not None:
            column = unit_values(model, weights, unit_data, "weights=")
            own = as_numbers(column, lambda position: f"unit {label_text(column.index[position])!r}")
        if not (np.isfinite(own).all() and own.min() >= 0 and own.sum() > 0):
            raise DataError("Weights must be finite numbers, none negative and some positive.")
        members, self.labels = np.ones((1, len(own)), dtype=bool), None
        if by is not None:
            labels = as_labels(unit_values(model, by, unit_data, "by="))
            if len(labels.categories) > MOST_SEGMENTS:
                raise DataError(f"by= gives {len(labels.categories):,} segments; the limit is {MOST_SEGMENTS}.")
            present = np.unique(labels.codes[own > 0])
            members = np.vstack([members, labels.codes == present[:, None]])
            names = labels.categories[present].tolist()
            self.labels = [EVERYONE if EVERYONE not in names else f"({EVERYONE})", *names]
        self.weights: Floats = members * own / (members * own).sum(axis=1, keepdims=True)

    def stack(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """One table for each segment, joined under a first index level `segment` where there are segments."""
        if self.labels is None:
            return tables[0]
        return pd.concat(tables, keys=pd.Index(self.labels, dtype=object), names=["segment"])


class Respondents:
    """Draws of the coefficients of a fit's own units, or of new ones like them."""

    def __init__(self, fit: Fit, segments: Segments, draws: int, population: str, prob: float) -> None:
        check_option("population", population, ("sample", "new"))
        check_share("prob", prob)
        model, count = fit.model, whole_number("draws", draws, 1)
        self.segments, self.prob, n_units = segments, prob, segments.weights.shape[1]
        self.source = np.arange(n_units)  # the unit of the fit that each stands for
        if not isinstance(model, HierarchicalLogit):
            own = distinct_draws(fit.posterior, count)["coef"]
            self.coef: Array = np.broadcast_to(own[:, None], (len(own), n_units, own.shape[1]))
        elif population == "sample":
            self.coef = distinct_draws(fit.unit_posterior, count)["coef"]
        else:
            self.source = np.tile(self.source, -(-_NEW_UNITS // n_units))
            count = min(count, max(_NEW_VALUES // (len(self.source) * len(model.terms)), _FEWEST_DRAWS))
            components = model.population.components_of(spread_draws(fit.posterior, model.population.affordable(count)))
            latent = components.spread(np.random.default_rng(fit.seed), model.covariate_matrix[self.source])
            self.coef = model.population.natural(latent)
        self.weights: Floats = segments.weights[:, self.source] * n_units / len(self.source)
        self.are_few = len(self.coef) < min(draws, FEW_DRAWS, fit.posterior["coef"][..., 0].size)  # for lack of memory

    def merge(self) -> None:
        """Let one unit stand for all, where they have the same coefficients and nothing else tells them apart."""
        if not self.coef.strides[1]:
            self.coef, self.source, self.weights = self.coef[:, :1], self.source[:1], np.ones((len(self.weights), 1))

    def pieces(self, width: int) -> Iterator[tuple[slice, Floats]]:
        """Runs of units with their coefficients (unit, term, draw), few enough to stay in the processor's cache."""
        step = max(1, _VALUES_AT_ONCE // (width * len(self.coef)))
        for start in range(0, len(self.source), step):
            units = slice(start, start + step)
            yield units, self.coef[:, units].transpose(1, 2, 0).astype(float, order="C")

    def summarise(self, draws: Floats, index: pd.Index, ratio: bool = False) -> pd.DataFrame:
        """A table of `draws` (segment, row, draw). A ratio may have no mean, so it gets its median."""
        return self.segments.stack([self.summary_of(own, index, ratio) for own in draws])

    def summary_of(self, draws: Floats, index: pd.Index, ratio: bool = False) -> pd.DataFrame:
        if self.are_few:
            draws = np.array([filled_out(own) if np.isfinite(own).all() else np.resize(own, FILLED) for own in draws])
        return summary_of(draws, index, self.prob, ratio)
