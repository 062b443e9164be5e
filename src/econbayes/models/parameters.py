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
from econbayes.errors import ModelError
from econbayes.inference.sampler import Arrays, Layout, Quantity, quantities_of
from econbayes.models.truth import read_truth
from econbayes.priors.resolved import ResolvedCovariance, ResolvedNormal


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


class Positive(Parameters):
    """One positive number of a family's own."""

    name: str

    @abstractmethod
    def _from_prior(self, rng: np.random.Generator) -> float: ...

    @property
    def layout(self) -> Layout:
        return Layout({}, {self.name: ()})

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        drawn = read_truth(given, self.layout) or {self.name: np.asarray(self._from_prior(rng))}
        if drawn[self.name] <= 0:
            raise ModelError(f"The true {self.name} must be positive.")
        return drawn


@dataclass(frozen=True)
class ErrorScale(Positive):
    prior: ResolvedCovariance  # of its square
    name = "sigma"

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        return iter(()) if self.prior.is_fixed else super().quantities(posterior)

    def prior_table(self) -> pd.DataFrame:
        family, scale = self.prior.describe()
        return pd.DataFrame({f"sigma: {family} scale": scale}, index=["(errors)"])

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return {"variance": self.prior.log_density_of_sds(draws["sigma"][:, None, None] ** 2)}

    def _from_prior(self, rng: np.random.Generator) -> float:
        return float(np.sqrt(self.prior.draw(rng, self.prior.draw_scales(rng))[0, 0]))
