"""What the choice models with one set of coefficients share: intervals that are clustered by unit."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Floats
from econbayes.errors import ModelError
from econbayes.inference.sampler import Arrays
from econbayes.inference.sandwich import Locate, Sandwich, widened
from econbayes.models.choice.model import ChoiceModel
from econbayes.models.choice.tasks import Piece

_STEP = 1e-4  # of a difference quotient, in posterior sds


class PooledChoiceModel(ChoiceModel):
    _is_clustered = False
    _transform: Floats  # the user's coefficients are this times the standard ones

    def _learn_clusters(self, clustered: bool) -> None:
        if not isinstance(clustered, bool | np.bool_):
            raise ModelError(
                f"clustered is True or False, not {clustered!r}. The clusters are the units of ChoiceData(unit=)."
            )
        self._is_clustered = bool(clustered) and self.observed_units() is not None

    @abstractmethod
    def _log_probabilities(self, draws: Arrays) -> Iterator[Piece]:
        """Of every row in use."""

    def _sandwich(self, locate: Locate, size: int) -> Sandwich:
        choices = self.choices
        slopes, chances = np.empty((len(choices.rows), size)), np.empty((len(choices.rows), 1))
        for rows, logs in self._log_probabilities(locate(_STEP * np.eye(size + 1, size))):
            slopes[rows], chances[rows] = (logs[:, :-1] - logs[:, -1:]) / _STEP, np.exp(logs[:, -1:])
        scores = np.add.reduceat(slopes[choices.is_chosen], choices.unit_starts)
        return Sandwich(scores, slopes * np.sqrt(chances), choices.task_starts[choices.unit_starts])

    def widen(self, posterior: xr.Dataset, rng: np.random.Generator) -> xr.Dataset | None:
        if not self._is_clustered or self.observed_units() is None:
            return None
        return widened(posterior, self._sandwich, rng)

    def facts(self) -> dict[str, str]:
        return super().facts() | ({"Intervals": f"clustered by {self.roles['unit']}"} if self._is_clustered else {})

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"transform": self._transform.tolist(), "clustered": self._is_clustered}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._transform, self._is_clustered = np.array(record["transform"]), record.get("clustered", False)
