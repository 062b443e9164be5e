"""A population of a few classes, whose members share their coefficients: its parameters and their prior."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import block_diag, helmert
from scipy.special import log_softmax, softmax

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import label_array
from econbayes.data.io.reading import Source
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Layout, Quantity, quantities_of
from econbayes.models.choice.tasks import Tasks
from econbayes.models.parameters import Parameters
from econbayes.models.truth import read_truth
from econbayes.priors.resolved import ResolvedNormal

_EFFECT_SD = 1.5  # of a class's log odds, for one sd of a covariate


@runtime_checkable
class HasClasses(Protocol):
    """What the analyses ask of a choice model whose units fall into classes."""

    def with_classes(self, count: int) -> Any: ...

    def membership(self, fit: Fit, data: Source | None) -> pd.DataFrame: ...

    def score_new_units(self, fit: Fit, tasks: Tasks, unit_data: Source | None) -> Floats: ...

    def unit_coefficients(self, fit: Fit, most: int, source: Integers, are_new: bool, segments: Flags) -> Floats: ...


@dataclass(frozen=True)
class Classes(Parameters):
    """The prior treats all classes alike, so a draw may be given any labels. A vector is as the kernel takes it."""

    count: int
    terms: list[str]
    prior: ResolvedNormal  # of each class's coefficients
    concentration: float
    transform: Floats  # the user's coefficients are this times the standard ones
    covariates: list[str]
    covariate_transform: Floats

    @cached_property
    def contrasts(self) -> Floats:
        return np.ascontiguousarray(helmert(self.count).T, dtype=float)

    @property
    def layout(self) -> Layout:
        coords = {"term": label_array(self.terms), "component": np.arange(self.count)}
        dims = {"coef": ("term",), "weights": ("component",), "component_mean": ("component", "term")}
        effects = {"covariate_effect": ("covariate", "component")} if self.covariates else {}
        return Layout(coords | {"covariate": label_array(self.covariates)}, dims | effects, {"acceptance_rate": ()})

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        for name in "weights", "component_mean":
            yield from quantities_of(posterior[name])
        if self.covariates:
            yield from quantities_of(posterior["covariate_effect"].isel(component=slice(1, None)))
        yield from quantities_of(posterior["coef"])

    def prior_table(self) -> pd.DataFrame:
        names = [f"component_mean[{term}]" for term in self.terms]
        names += [f"covariate_effect[{name}]" for name in self.covariates]
        sds = np.r_[self.prior.sd, np.sqrt(2) * _EFFECT_SD * np.linalg.norm(self.covariate_transform, axis=1)]
        table = pd.DataFrame({"mean": np.r_[self.prior.mean, np.zeros(len(self.covariates))], "sd": sds}, names)
        return pd.concat([table, pd.DataFrame({"Dirichlet concentration": self.concentration}, ["weights"])])

    def standard_prior(self) -> tuple[Floats, Floats]:
        """The mean and the precision of the vector, but for the weights."""
        mean, precision = self.prior.standard(self.transform)
        of_odds = np.repeat([0.0, *[_EFFECT_SD**-2] * len(self.covariates)], self.count - 1)
        whole = np.ascontiguousarray(block_diag(*[precision] * self.count, np.diag(of_odds)))
        return np.r_[np.tile(mean, self.count), 0 * of_odds], whole

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        result = {
            "coef": self.prior.log_density(draws["component_mean"]).sum(axis=1),
            "weights": (self.concentration - 1) * np.log(draws["weights"]).sum(axis=1),
        }
        if self.covariates:
            contrasts = np.linalg.solve(self.covariate_transform, draws["covariate_effect"]) @ self.contrasts
            result["covariate_effect"] = -((contrasts / _EFFECT_SD) ** 2).sum(axis=(1, 2)) / 2
        return result

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        fixed = read_truth(given, self.layout)
        if "coef" in fixed and "component_mean" not in fixed:
            raise ModelError("The mean coef follows from the classes. Give the true component_mean instead.")
        if "weights" in fixed and (fixed["weights"].min() <= 0 or abs(fixed["weights"].sum() - 1) > 1e-6):
            raise ModelError("The true weights must be positive, and must add up to 1.")
        effects = self.covariate_transform @ rng.normal(0, _EFFECT_SD, (len(self.covariates), self.count))
        drawn = {
            "weights": rng.dirichlet(np.full(self.count, self.concentration)),
            "component_mean": np.array([self.prior.draw(rng) for _ in range(self.count)]),
            "covariate_effect": effects,
        } | fixed
        effects = drawn["covariate_effect"] - drawn["covariate_effect"][:, :1]
        return drawn | {"coef": drawn["weights"] @ drawn["component_mean"], "covariate_effect": effects}

    def log_chances(self, draws: Arrays, covariates: Floats) -> Floats:
        """Of each class before any choice is seen, (unit, draw, class)."""
        effects = draws["covariate_effect"] if self.covariates else np.zeros((len(draws["weights"]), 0, self.count))
        return np.asarray(log_softmax(np.log(draws["weights"]) + (covariates @ effects).swapaxes(0, 1), axis=-1))

    def by_class(self, vectors: Floats) -> Floats:
        """(draw, class, parameter): the standard coefficients, and then the log odds."""
        coef, contrasts = np.split(vectors, [self.count * len(self.terms)], axis=1)
        contrasts = contrasts.reshape(len(vectors), 1 + len(self.covariates), self.count - 1)
        log_odds = np.einsum("cj,drj->dcr", self.contrasts, contrasts)
        return np.concatenate([coef.reshape(len(vectors), self.count, len(self.terms)), log_odds], axis=2)

    def to_user(self, by_class: Floats) -> Arrays:
        coef, log_odds = np.split(by_class, [len(self.terms)], axis=2)
        means, weights = np.einsum("dcj,ij->dci", coef, self.transform), softmax(log_odds[..., 0], axis=1)
        effects = np.einsum("dcj,ij->dic", (log_odds - log_odds[:, :1])[..., 1:], self.covariate_transform)
        result = {"coef": np.einsum("dc,dck->dk", weights, means), "weights": weights, "component_mean": means}
        return result | ({"covariate_effect": effects} if self.covariates else {})

    def to_vector(self, parameters: Arrays) -> Floats:
        effects = np.linalg.solve(self.covariate_transform, parameters["covariate_effect"])
        coef = np.linalg.solve(self.transform, parameters["component_mean"].T).T
        return np.append(coef, np.vstack([np.log(parameters["weights"]), effects]) @ self.contrasts)
