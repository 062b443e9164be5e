"""What the multivariate and multinomial probits share: their prior.

A stated prior on the coefficients applies before normalising. The default applies to them over their equation's scale:
a wide prior on raw coefficients favours large variances, and with them extreme correlations.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Floats, Integers
from econbayes.data.columns import label_array
from econbayes.errors import ModelError
from econbayes.inference.sampler import Arrays, Layout, Quantity, quantities_of
from econbayes.kernels.pooled.latent_utilities import (
    LatentTarget,
)
from econbayes.models.parameters import Parameters
from econbayes.models.probit.sampler import LatentChain, Normalise
from econbayes.models.truth import check_covariance, read_truth
from econbayes.priors.resolved import Keys, ResolvedCovariance, ResolvedNormal, resolve_covariance, resolve_normal

NO_WEIGHTS = (
    "A system of probits takes no weights, since its sampler draws whole rows. Fit a logit, or each Probit alone."
)
RAW_DIMS = {"raw_coef": ("term",), "raw_cov": ("row", "column")}


@dataclass(frozen=True)
class LatentPrior:
    coef: ResolvedNormal
    cov: ResolvedCovariance
    norms: Floats  # as in `LatentTarget`
    group: Integers

    @classmethod
    def resolve(cls, stated: Mapping[str, object], default: Self, terms: Keys, equations: Sequence[object]) -> Self:
        coef = resolve_normal("coef", stated.get("coef"), default.coef, terms)
        cov = resolve_covariance("cov", stated.get("cov"), default.cov, [[name] for name in equations])
        if coef.flat or coef.conjugate or len(cov.rate):
            raise ModelError(
                "Only the prior fixes this model's scale, "
                "so it must be a Normal on 'coef' that is not conjugate, and an "
                "InverseWishart on 'cov'."
            )
        return cls(coef, cov, default.norms[: 0 if "coef" in stated else None], default.group)

    def chains(
        self,
        slots: tuple[Floats, Integers, Integers],
        side: Floats,
        floor: Floats,
        transform: Floats,
        normalise: Normalise,
        seeds: Sequence[np.random.SeedSequence],
    ) -> list[LatentChain]:
        """`slots` has the standard columns (slot, row), and each one's equation and coefficient."""
        columns, scale = np.ascontiguousarray(slots[0]), self.cov.root @ self.cov.root.T
        cross, prior = columns @ columns.T, self.coef.standard(transform)
        target = LatentTarget(
            columns,
            *slots[1:],
            cross,
            np.ascontiguousarray(side),
            floor,
            *prior,
            float(self.cov.df),
            scale,
            self.norms,
            self.group,
        )
        return [LatentChain(target, transform, normalise, seed) for seed in seeds]

    def scales(self, cov: Floats) -> Floats:
        """Of each coefficient."""
        if not len(self.norms):
            return np.ones(len(self.group))
        return np.asarray(np.sqrt(np.einsum("gij,...ij->...g", self.norms, cov))[..., self.group])

    def table(self, terms: list[str], equations: Sequence[object]) -> pd.DataFrame:
        (family, scale), name = self.cov.describe(), "coef" if len(self.norms) else "raw_coef"
        coef = pd.DataFrame({"mean": self.coef.mean, "sd": self.coef.sd}, [f"{name}[{term}]" for term in terms])
        return pd.concat([coef, pd.DataFrame({f"{family} scale": scale}, [f"raw sigma[{name}]" for name in equations])])

    def to_record(self) -> dict[str, Any]:
        norms = {"norms": self.norms.tolist(), "group": self.group.tolist()} if len(self.norms) else {}
        return {"coef": self.coef.to_record(), "cov": self.cov.to_record()} | norms

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        coef, cov = ResolvedNormal.from_record(record["coef"]), ResolvedCovariance.from_record(record["cov"])
        norms, group = np.reshape(record.get("norms", []), (-1, *cov.root.shape)), record.get("group", 0 * coef.mean)
        return cls(coef, cov, norms, np.array(group, np.int64))


@dataclass(frozen=True)
class LatentParameters(Parameters):
    prior: LatentPrior
    terms: list[str]
    equations: list[str]
    normalise: Normalise
    is_correlation: bool  # whether every variance is normalised to 1, and not just the first

    @property
    def layout(self) -> Layout:
        labels = label_array(self.equations)
        coords = {"term": label_array(self.terms), "row": labels, "column": labels}
        return Layout(coords, {"coef": ("term",), "cov": ("row", "column")} | RAW_DIMS)

    def prior_table(self) -> pd.DataFrame:
        return self.prior.table(self.terms, self.equations)

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        is_free = ~np.tri(len(self.equations), k=self.is_correlation - 1, dtype=bool)
        is_free[0, 0] = False
        yield from quantities_of(posterior["coef"])
        yield from itertools.compress(quantities_of(posterior["cov"]), is_free.ravel())

    def label(self, parameters: Arrays) -> xr.Dataset:
        return super().label({**parameters, **self.normalise(parameters["raw_coef"], parameters["raw_cov"])})

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        coef = self.prior.coef.log_density(draws["raw_coef"] / self.prior.scales(draws["raw_cov"]))
        return {"coef": coef, "cov": self.prior.cov.log_density_of_sds(draws["raw_cov"])}

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        """What is given is normalised, and so the rest must be too."""
        fixed, prior = read_truth(given, self.layout, RAW_DIMS), self.prior
        if "cov" in fixed and not np.allclose(
            np.diag(check_covariance(fixed["cov"]))[: None if self.is_correlation else 1], 1
        ):
            rule = (
                "a correlation, with ones on its diagonal"
                if self.is_correlation
                else "normalised, so its first variance must be 1"
            )
            raise ModelError(f"The true cov is {rule}.")
        cov = fixed["cov"] if "cov" in fixed else prior.cov.draw(rng, np.ones(len(prior.cov.root)))
        if "coef" in fixed:
            return {"raw_coef": fixed["coef"], "raw_cov": self.normalise(fixed["coef"], cov)["cov"]}
        return {"raw_coef": prior.coef.draw(rng) * prior.scales(cov), "raw_cov": cov}
