"""A block of a model's parameters, with its prior: a population's, or a family's own, such as a dispersion."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Floats
from econbayes.data.columns import label_array
from econbayes.inference.sampler import Arrays, Layout, Quantity, quantities_of
from econbayes.models.truth import read_truth
from econbayes.priors.resolved import ResolvedNormal


class Parameters(ABC):
    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def prior_table(self) -> pd.DataFrame: ...

    @abstractmethod
    def log_priors(self, draws: Arrays) -> dict[str, Floats]: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        """What is `given`, and the rest from the prior."""

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        for name in self.layout.posterior:
            yield from quantities_of(posterior[name])

    def label(self, parameters: Arrays) -> xr.Dataset:
        return self.layout.label(parameters, self.layout.posterior)


@dataclass(frozen=True)
class Pooled(Parameters):
    """The population in which everybody has the same coefficients."""

    terms: list[str]
    prior: ResolvedNormal

    @property
    def layout(self) -> Layout:
        return Layout({"term": label_array(self.terms)}, {"coef": ("term",)}, {"acceptance_rate": ()})

    def prior_table(self) -> pd.DataFrame:
        return pd.DataFrame({"mean": self.prior.mean, "sd": self.prior.sd}, [f"coef[{term}]" for term in self.terms])

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return {"coef": self.prior.log_density(draws["coef"])}

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        return read_truth(given, self.layout) or {"coef": self.prior.draw(rng)}
