"""The Gibbs sampler of the multivariate and multinomial probits, and the prior that both state before normalising."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Floats, Integers
from econbayes.errors import ModelError
from econbayes.inference.model import Arrays, Chain, Draws
from econbayes.kernels.compiling import entry_point, integer
from econbayes.kernels.latent_utilities import (
    LatentState,
    LatentTarget,
    draw_error_precision,
    draw_latents,
    draw_shared_coefficients,
    rescale,
)
from econbayes.kernels.linalg import copy_matrix
from econbayes.kernels.random import new_streams
from econbayes.models.smooth_sampler import linear_map
from econbayes.priors.resolved import Keys, ResolvedCovariance, ResolvedNormal, resolve_covariance, resolve_normal

# The posterior's variables, from draws of the coefficients and of the covariance before normalising.
Normalise = Callable[[Floats, Floats], Arrays]
_CHOICE_SCANS = 5  # a choice says little of the utilities, so Σ moves little in one scan
RAW_DIMS = {"raw_coef": ("term",), "raw_cov": ("row", "column")}


@entry_point
def run_sweeps(target: LatentTarget, state: LatentState, keep: Flags, coef: Floats, precision: Floats) -> None:
    size, kept = len(state.precision), 0
    for sweep in range(len(keep)):
        for _ in range(_CHOICE_SCANS if len(target.floor) else 1):
            draw_latents(target, state)
            draw_shared_coefficients(target, state)
            draw_error_precision(target, state)
        for j in range(1 if len(target.floor) else size):
            rescale(target, state, integer(j), size if len(target.floor) else j + 1)
        if keep[sweep]:
            for k in range(len(state.coef)):
                coef[kept, k] = state.coef[k]
            copy_matrix(precision[kept], state.precision)
            kept += 1


class LatentChain(Chain):
    def __init__(
        self, target: LatentTarget, transform: Floats, normalise: Normalise, seed: np.random.SeedSequence
    ) -> None:
        self._target, self._transform, self._normalise = target, transform, normalise
        own, scatter = seed.spawn(2)
        rng, shape = np.random.default_rng(scatter), target.side.shape
        precision = np.diag(np.exp(rng.uniform(-0.7, 0.7, shape[0])))
        self._state = LatentState(
            np.zeros(len(transform)), precision, np.zeros(shape), np.zeros(shape), new_streams(own, 1)[0]
        )
        self._move_to(rng.normal(0, 0.3, len(transform)), target.side)

    def _move_to(self, coef: Floats, latent: Floats) -> None:
        state, target = self._state, self._target
        state.coef[:], state.latent[:], state.errors[:] = coef, latent, latent
        np.subtract.at(state.errors, target.equation, target.columns * coef[target.coefficient, None])

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        coef, precision = (np.zeros((keep.sum(), *own.shape)) for own in self._state[:2])
        run_sweeps(self._target, self._state, keep, coef, precision)
        coef, cov = linear_map(coef, self._transform), np.linalg.inv(precision).astype(float)
        return Draws({"raw_coef": coef, "raw_cov": cov, **self._normalise(coef, cov)}, {}, {})

    def state(self) -> Arrays:
        return self._state._asdict()

    def place(self, parameters: Arrays) -> None:
        self._state.precision[:] = np.linalg.inv(parameters["raw_cov"])
        self._move_to(np.linalg.solve(self._transform, parameters["raw_coef"]).astype(float), parameters["latent"])

    def parameters(self) -> Arrays:
        state = self._state
        return {
            "raw_coef": self._transform @ state.coef,
            "raw_cov": np.linalg.inv(state.precision),
            "latent": state.latent.copy(),
        }


@dataclass(frozen=True)
class LatentPrior:
    coef: ResolvedNormal
    cov: ResolvedCovariance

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
        return cls(coef, cov)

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
            columns, *slots[1:], cross, np.ascontiguousarray(side), floor, *prior, float(self.cov.df), scale
        )
        return [LatentChain(target, transform, normalise, seed) for seed in seeds]

    def draw(self, rng: np.random.Generator, fixed: Arrays) -> dict[str, Floats]:
        """What is fixed is normalised, and so the rest must be too."""
        cov = fixed["cov"] if "cov" in fixed else self.cov.draw(rng, np.ones(len(self.cov.root)))
        return {"raw_coef": fixed["coef"] if "coef" in fixed else self.coef.draw(rng), "raw_cov": cov}

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return {"coef": self.coef.log_density(draws["raw_coef"]), "cov": self.cov.log_density_of_sds(draws["raw_cov"])}

    def table(self, terms: list[str], equations: Sequence[object]) -> pd.DataFrame:
        family, scale = self.cov.describe()
        coef = pd.DataFrame({"mean": self.coef.mean, "sd": self.coef.sd}, [f"raw_coef[{term}]" for term in terms])
        return pd.concat([coef, pd.DataFrame({f"{family} scale": scale}, [f"raw sigma[{name}]" for name in equations])])

    def to_record(self) -> dict[str, Any]:
        return {"coef": self.coef.to_record(), "cov": self.cov.to_record()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(ResolvedNormal.from_record(record["coef"]), ResolvedCovariance.from_record(record["cov"]))
