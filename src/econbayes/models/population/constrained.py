"""A population that is normal on the latent scale of some constraints, and is reported on the natural one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from econbayes.arrays import Array, Floats
from econbayes.errors import ModelError, listing
from econbayes.inference.sampler import Arrays, Dims, Layout, Quantity
from econbayes.kernels.hierarchical.recording import QUANTILES
from econbayes.models.population.components import Components
from econbayes.models.population.constraints import Constraints
from econbayes.models.population.normal import PopulationModel, mixture_moments
from econbayes.models.truth import covariance_root, read_truth
from econbayes.priors.resolved import ResolvedNormal

_LATENT = {"latent_mean": "component_mean", "latent_cov": "component_cov", "latent_effect": "covariate_effect"}
_POINTS = 1024  # for the quantiles of a sum of steps, which have no closed form
_DRAWS_AT_ONCE = 64
_LARGEST_LOG = 150.0  # a variance is then still a number


@cache
def even_normals(size: int, count: int) -> Floats:
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(size, rng=0).random(count // 2))
    return np.vstack([half, -half])


def require_proper(prior: ResolvedNormal) -> ResolvedNormal:
    if prior.flat:
        raise ModelError(
            "Under constraints a flat prior leaves no posterior, since an effect may be nil. Use a Normal."
        )
    return prior


@dataclass(frozen=True)
class ConstrainedPopulation(PopulationModel):
    """Its priors, and the parameters that it draws, are all latent."""

    constraints: Constraints

    @classmethod
    def of(cls, latent: PopulationModel, constraints: Constraints) -> Self:
        require_proper(latent.coef)
        return cls(**{field.name: getattr(latent, field.name) for field in fields(latent)}, constraints=constraints)

    @property
    def has_wild_tails(self) -> bool:
        return True

    def natural(self, latent: Floats) -> Floats:
        return self.constraints.natural(latent)

    def latent(self, natural: Floats) -> Floats:
        return self.constraints.latent(natural)

    @property
    def price(self) -> int | None:
        return self.constraints.price

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        """With μ and σ of each term that is one lognormal."""
        yield from super().quantities(posterior)
        for k, name in zip(self.constraints.positions, self.constraints.names, strict=True):
            if self.components == 1 and k in self.varying and name.removeprefix("-") == self.terms[k]:
                yield Quantity(f"log_mean[{name}]", posterior["latent_mean"].values[:, :, 0, k], False)
                yield Quantity(f"log_sd[{name}]", np.sqrt(posterior["latent_cov"].values[:, :, 0, k, k]), False)

    def exponentials(self) -> tuple[Array, Floats]:
        return self.constraints.positions, np.ascontiguousarray(self.constraints.steps)

    def dims(self) -> Dims:
        latent_dims = {"latent_mean": ("component", "term"), "latent_cov": ("component", "row", "column")}
        return {
            **super().dims(),
            **latent_dims,
            **({"latent_effect": ("covariate", "term")} if self.covariates else {}),
        }

    def facts(self) -> dict[str, str]:
        pairs = zip(self.constraints.positions, self.constraints.rules, strict=True)
        rules, facts = "; ".join(rule for k, rule in pairs if k != self.price), super().facts()
        if self.price is not None:
            name = self.terms[self.price]
            facts["Utility"] = f"in units of {name}; the coefficient of {name} is the utility of one such unit"
        return facts | ({"Constraints": rules} if rules else {})

    def prior_table(self) -> pd.DataFrame:
        return self.constraints.named_as_logs(super().prior_table())

    def components_of(self, draws: Arrays) -> Components:
        weights = draws.get("weights", np.ones((len(draws["latent_mean"]), 1)))
        latent_draws = {name: draws[latent] for latent, name in _LATENT.items() if latent in draws}
        return super().components_of(latent_draws | {"weights": weights})

    def describe(self, draws: Arrays) -> Arrays:
        """The moments are those of lognormals, and a covariate's effect is that on the population's mean."""
        draws = super().describe(draws)
        weights, mean, cov, effect = (draws[name] for name in ("weights", *_LATENT.values()))
        steps, bound = self.constraints.steps, np.isin(np.arange(len(self.terms)), self.constraints.positions)
        halves = np.diagonal(cov, axis1=-2, axis2=-1) / 2
        means = np.where(bound, np.exp(np.minimum(mean + halves, _LARGEST_LOG)), mean)
        slopes = np.where(bound, means, 1)
        covs = np.where(np.outer(bound, bound), np.expm1(np.minimum(cov, _LARGEST_LOG)), cov)
        means, covs = means @ steps, steps.T @ (slopes[..., None] * covs * slopes[..., None, :]) @ steps
        result = {
            **mixture_moments(weights, means, covs),
            "covariate_effect": (effect * np.einsum("dc,dck->dk", weights, slopes)[:, None]) @ steps,
            "weights": weights,
            "component_mean": means,
            "component_cov": covs,
        } | {latent: draws[name] for latent, name in _LATENT.items()}
        return result | ({"coef_quantile": self._quantiles(draws)} if "coef_quantile" in draws else {})

    def _quantiles(self, draws: Arrays) -> Floats:
        result = np.empty_like(draws["coef_quantile"])
        for term, column in enumerate(self.constraints.steps.T):
            if len(sources := np.flatnonzero(column)) == 1:  # a monotone function of one latent value
                quantiles = draws["coef_quantile"][..., sources[0]]
                quantiles = column[sources[0]] * (
                    np.exp(quantiles) if sources[0] in self.constraints.positions else quantiles
                )
                result[..., term] = np.sort(quantiles, axis=1)
                continue
            for at, values, below in self._distributions(draws, term):
                ranks = np.array([(below < level).sum(axis=1) for level in QUANTILES]).T
                result[at, :, term] = np.take_along_axis(values, ranks, axis=1)
        return result

    def _distributions(self, draws: Arrays, term: int) -> Iterator[tuple[slice, Floats, Floats]]:
        """For runs of latent draws, a sorted sample (draw, point) of one coefficient, and its cumulative weights."""
        sources = np.flatnonzero(self.constraints.steps[:, term])
        bound, count = np.isin(sources, self.constraints.positions), _POINTS // min(self.components, 2)
        for start in range(0, len(draws["weights"]), _DRAWS_AT_ONCE):
            at = slice(start, start + _DRAWS_AT_ONCE)
            # The largest direction gets the first coordinate, in which the points are spread most evenly.
            roots = covariance_root(draws["component_cov"][at][..., sources, :][..., sources])[..., ::-1]
            latent = draws["component_mean"][at][..., sources, None] + roots @ even_normals(len(sources), count).T
            latent[:, :, bound] = np.exp(np.minimum(latent[:, :, bound], _LARGEST_LOG))
            values = (self.constraints.steps[sources, term] @ latent).reshape(len(latent), -1)
            order = np.argsort(values, axis=1)
            weights = np.take_along_axis(draws["weights"][at], order // count, axis=1) / count
            yield at, np.take_along_axis(values, order, axis=1), weights.cumsum(axis=1) - weights / 2

    def marginal_density(self, draws: Arrays, term: int, points: Floats, blur: float) -> Floats:
        """The rise of the distribution function over a small interval about each point."""
        latent, curves = self.components_of(draws), []
        components = {"weights": latent.weights, "component_mean": latent.means, "component_cov": latent.covs}
        for _, values, below in self._distributions({name: array[::4] for name, array in components.items()}, term):
            for row, shares in zip(values, below, strict=True):
                half = max(blur, 0.02 * np.ptp(np.interp([0.1, 0.9], shares, row))) * np.sqrt(3)
                lower, upper = np.interp([points - half, points + half], row, shares)
                curves.append((upper - lower) / (2 * half) * (row[0] <= points) * (points <= row[-1]))
        return np.array(curves).T

    def read_truth(self, given: Mapping[str, Any]) -> dict[str, Floats]:
        dims = {**self.dims(), "weights": ("component",)}
        fixed = read_truth(given, Layout(self.coords(), dims), {*given} - {*_LATENT, "weights"})
        if given and "latent_mean" not in given and (others := [name for name in given if name not in fixed]):
            raise ModelError(f"Under constraints a truth is latent: give {listing(_LATENT)}, not {listing(others)}.")
        return super().read_truth({_LATENT.get(name, name): value for name, value in fixed.items()})

    def label_parameters(self, parameters: Arrays, unit_ids: Array) -> xr.Dataset:
        described = self.describe({name: parameters[name][None] for name in ("weights", *_LATENT.values())})
        values = {**parameters, **{name: variable[0] for name, variable in described.items()}}
        return super().label_parameters(values | {"unit_coef": self.natural(values["unit_coef"])}, unit_ids)

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"constraints": self.constraints.to_record()}


def population_from_record(record: Mapping[str, Any]) -> PopulationModel:
    latent = PopulationModel.from_record(record)
    if "constraints" not in record:
        return latent
    return ConstrainedPopulation.of(latent, Constraints.from_record(record["constraints"]))
