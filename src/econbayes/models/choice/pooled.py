"""What the choice models with one set of coefficients share: sampling weights, and clustered intervals."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Floats, Integers
from econbayes.data.rows import Rows
from econbayes.inference.sampler import Arrays
from econbayes.inference.sandwich import Locate, Sandwich, sum_by_cluster, widened
from econbayes.models.choice.model import ChoiceModel
from econbayes.models.choice.tasks import Piece
from econbayes.models.model import Pointwise
from econbayes.models.robust.sampling_design import SamplingDesign

_STEP = 1e-4  # of a difference quotient, in posterior sds


class PooledChoiceModel(ChoiceModel):
    _sampling = SamplingDesign()  # its `clustered` is a column, and may be that of the units
    _by_unit: pd.DataFrame | None = None  # any other such column and the weights, by the units' ids
    _transform: Floats  # the user's coefficients are this times the standard ones

    def _learn_sampling(self, clustered: bool | str, robust: bool, weights: str | None) -> None:
        if isinstance(clustered, bool | np.bool_):
            clustered = self.roles["unit"] if clustered and super().observed_units() is not None else False
        self._sampling = design = SamplingDesign.of({"clustered": clustered, "robust": robust, "weights": weights})
        if names := [name for name in design.columns if name != self.roles["unit"]]:
            self._by_unit = self.choices.unit_rows.gather(names, None, purpose="cluster or weight")
        if self._by_unit is not None or design.clustered:
            design.usable(self._unit_design, "Give every unit one.")

    @property
    def _unit_design(self) -> Rows:
        """A row for each unit in use."""
        ids = self.choices.unit_ids
        table = pd.DataFrame(index=ids) if self._by_unit is None else self._by_unit.loc[ids]
        return Rows(table.rename_axis(self.roles["unit"]), self._sampling.columns)

    @property
    def _weights(self) -> Floats:
        """The power of each unit's likelihood."""
        return self._sampling.weights_of(self._unit_design) if self._sampling.weights else np.ones(self.choices.n_units)

    def _clusters(self) -> Integers:
        """Of each task."""
        design, choices = self._sampling, self.choices
        return (
            design.clusters_of(self._unit_design)[choices.unit_of_task]
            if design.clustered
            else np.arange(choices.n_tasks)
        )

    def observed_units(self) -> Integers | None:
        if self._sampling.clustered in (None, self.roles["unit"]):
            return super().observed_units()
        return self._clusters()[self.choices.task_of_row][np.argsort(self.choices.rows)]

    @property
    def measure(self) -> str:  # type: ignore[override]
        return super().measure + (f", weighted by {self._sampling.weights}" if self._sampling.weights else "")

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        weights = self._weights[self.choices.unit_of_row][np.argsort(self.choices.rows)]
        return ((rows, logs * weights[rows, None]) for rows, logs in super().log_likelihoods(draws))

    @abstractmethod
    def _log_probabilities(self, draws: Arrays) -> Iterator[Piece]:
        """Of every row in use, at draws of the form that `widen` stretches."""

    def _sandwich(self, locate: Locate, size: int) -> Sandwich:
        choices, clusters, weights = self.choices, self._clusters(), self._weights[self.choices.unit_of_row, None]
        slopes, chances = np.empty((len(choices.rows), size)), np.empty((len(choices.rows), 1))
        for rows, logs in self._log_probabilities(locate(_STEP * np.eye(size + 1, size))):
            slopes[rows], chances[rows] = (logs[:, :-1] - logs[:, -1:]) / _STEP, np.exp(logs[:, -1:])
        scores = sum_by_cluster((weights * slopes)[choices.is_chosen], clusters)
        return Sandwich(
            scores, slopes * np.sqrt(weights * chances), clusters[choices.task_of_row], (weights * chances)[:, 0]
        )

    def widen(self, posterior: xr.Dataset, rng: np.random.Generator) -> xr.Dataset | None:
        return widened(posterior, self._sandwich, rng) if self._sampling.is_robust and self._clusters().any() else None

    def facts(self) -> dict[str, str]:
        return super().facts() | self._sampling.facts()

    def to_record(self) -> dict[str, Any]:
        record = super().to_record() | {"transform": self._transform.tolist()} | self._sampling.to_record()
        return record | {"clustered": self._sampling.clustered or False}

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | ({} if self._by_unit is None else {"sampling": self._by_unit})

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._transform, self._by_unit = np.array(record["transform"]), tables.get("sampling")
        clustered = self.roles["unit"] if record.get("clustered") is True else record.get("clustered") or None
        self._sampling = replace(SamplingDesign.from_record(record), clustered=clustered)
