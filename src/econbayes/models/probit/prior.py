"""What the multivariate and multinomial probits share: their prior.

A stated prior on the coefficients applies before normalising. The default applies to them over their equation's scale:
a wide prior on raw coefficients favours large variances, and with them extreme correlations.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Floats, Integers
from econbayes.data.columns import label_array
from econbayes.errors import ModelError
from econbayes.inference.model import Arrays, Layout, Model
from econbayes.kernels.pooled.latent_utilities import (
    LatentTarget,
)
from econbayes.models.probit.sampler import LatentChain, Normalise
from econbayes.priors.resolved import Keys, ResolvedCovariance, ResolvedNormal, resolve_covariance, resolve_normal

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

    def draw(self, rng: np.random.Generator, fixed: Arrays) -> dict[str, Floats]:
        """What is fixed is normalised, and so the rest must be too."""
        cov = fixed["cov"] if "cov" in fixed else self.cov.draw(rng, np.ones(len(self.cov.root)))
        return {
            "raw_coef": fixed["coef"] if "coef" in fixed else self.coef.draw(rng) * self.scales(cov),
            "raw_cov": cov,
        }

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


class LatentModel(Model):
    _prior: LatentPrior

    @property
    @abstractmethod
    def terms(self) -> list[str]: ...

    @property
    @abstractmethod
    def _equations(self) -> list[str]: ...

    @abstractmethod
    def _normalise(self, coef: Floats, cov: Floats) -> Arrays: ...

    @property
    def layout(self) -> Layout:
        labels = label_array(self._equations)
        coords = {"term": label_array(self.terms), "row": labels, "column": labels}
        return Layout(coords, {"coef": ("term",), "cov": ("row", "column")} | RAW_DIMS)

    def prior_table(self) -> pd.DataFrame:
        return self._prior.table(self.terms, self._equations)

    def label_parameters(self, parameters: Arrays) -> xr.Dataset:
        normalised = self._normalise(parameters["raw_coef"], parameters["raw_cov"])
        return self.layout.label({**parameters, **normalised}, self.layout.posterior)

    def log_likelihood(self, parameters: Arrays) -> float:
        draws = self._normalise(parameters["raw_coef"][None], parameters["raw_cov"][None])
        return float(sum(own.sum() for _, own in self.log_likelihoods(draws)))

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return {
            "coef": self._prior.coef.log_density(draws["raw_coef"] / self._prior.scales(draws["raw_cov"])),
            "cov": self._prior.cov.log_density_of_sds(draws["raw_cov"]),
        }
