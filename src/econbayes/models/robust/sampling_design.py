"""How a table's rows were sampled: in clusters, with unequal weights, or with a variance that the model has wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypedDict

import numpy as np
import pandas as pd

from econbayes.arrays import Floats, Integers
from econbayes.data.columns import as_labels, as_numbers
from econbayes.data.formulas.coding import find_missing
from econbayes.data.io.reading import Source
from econbayes.data.rows import Rows
from econbayes.errors import DataError, ModelError, suggestion

DESIGN_KEYS = ("clustered", "robust", "weights")
POPULATION_KEYS = ("components", "covariates", "unit_data", "signs")


class Options(TypedDict, total=False):
    """The first three are for a pooled model, and the others for a formula with `(terms | unit)`."""

    clustered: str | None
    robust: bool
    weights: str | None
    components: int
    covariates: str | None
    unit_data: Source | None
    signs: Mapping[str, str] | None


@dataclass(frozen=True)
class SamplingDesign:
    clustered: str | None = None
    robust: bool = False
    weights: str | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        for key in options.keys() - DESIGN_KEYS:
            if key in POPULATION_KEYS:
                raise ModelError(f"{key}= needs coefficients that vary by unit, as in 'y ~ x + (1 | id)'.")
            raise TypeError(f"The model has no argument {key!r}. {suggestion(key, [*DESIGN_KEYS, 'prior', 'missing'])}")
        clustered, weights = options.get("clustered"), options.get("weights")
        for key, column in ("clustered", None if clustered is False else clustered), ("weights", weights):
            if not isinstance(column, str | None):
                raise ModelError(
                    f"{key}= is the name of one column, not a {type(column).__name__}."
                    + " Of two groupings, name the coarser, or absorb the other as a fixed effect." * (key != "weights")
                )
        if not isinstance(robust := options.get("robust", False), bool | np.bool_):
            raise ModelError(f"robust is True or False, not {robust!r}. For clusters, name their column in clustered=.")
        return cls(clustered or None, bool(robust), weights)

    @property
    def is_robust(self) -> bool:
        return bool(self.clustered or self.robust or self.weights)

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.clustered, self.weights) if name]

    def usable(self, rows: Rows, remedy: str | None) -> Rows:
        """Those that have a cluster and a weight. A row whose weight is zero is not in the sample."""
        if self.clustered:
            rows = rows.without(rows.lacks_group(self.clustered, remedy))
        if self.weights:
            weights = as_numbers(rows.frame[self.weights], rows.locate)
            if (weights < 0).any():
                row = int(np.argmax(weights < 0))
                raise DataError(
                    f"The weight {self.weights!r} is negative in {rows.locate(row)}, where it is {weights[row]:g}. "
                    "Correct it, or remove the row."
                )
            is_missing = find_missing(pd.DataFrame({self.weights: weights}), rows.locate, remedy)
            if not (weights[~is_missing] > 0).any():
                raise DataError(f"The weight {self.weights!r} is positive in no row.")
            rows = rows.without(is_missing).only(weights[~is_missing] > 0)
        if self.clustered and not self.clusters_of(rows).any():
            raise DataError(
                f"Column {self.clustered!r} has one cluster, and clustered intervals need several. Name another "
                "column, or pass robust=True."
            )
        return rows

    def weights_of(self, rows: Rows) -> Floats:
        """With a mean of 1."""
        weights = as_numbers(rows.frame[self.weights], rows.locate) if self.weights else np.ones(len(rows))
        return np.asarray(weights / weights.mean())

    def clusters_of(self, rows: Rows) -> Integers:
        return as_labels(rows.frame[self.clustered]).codes.astype(np.int64) if self.clustered else np.arange(len(rows))

    def facts(self) -> dict[str, str]:
        intervals = {"Intervals": f"clustered by {self.clustered}" if self.clustered else "robust"}
        return ({"Weights": self.weights} if self.weights else {}) | (intervals if self.is_robust else {})

    def to_record(self) -> dict[str, Any]:
        return {key: value for key in DESIGN_KEYS if (value := getattr(self, key))}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{key: record[key] for key in DESIGN_KEYS if key in record})
