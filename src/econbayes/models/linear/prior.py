"""The prior of linear equations: what the user states, laid over defaults that are scaled to the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from econbayes.arrays import Floats
from econbayes.errors import ModelError
from econbayes.models.linear.instrument_prior import InstrumentScale
from econbayes.models.row_model import COEF_SD, ERROR_HALF_T
from econbayes.priors.resolved import (
    Keys,
    ResolvedCovariance,
    ResolvedNormal,
    in_order,
    resolve_covariance,
    resolve_errors,
    resolve_normal,
)
from econbayes.priors.stated import Flat, Normal


@dataclass(frozen=True)
class DataScales:
    """What the defaults know of the data. The lists have an entry for each outcome."""

    transforms: list[Floats]  # from standard coefficients to the user's
    origins: list[Floats]
    units: Floats  # each outcome's sd
    residual_root: Floats  # R with R′R the mean square of the least-squares residuals
    n_rows: int


@dataclass(frozen=True)
class LinearPrior:
    coef: ResolvedNormal  # outcome by outcome; if conjugate, its covariance is Σ ⊗ the first outcome's block
    errors: ResolvedCovariance
    coef_cov: ResolvedCovariance | None  # replaces the covariance of `coef`
    instruments: InstrumentScale | None = None  # multiplies the density of `coef`
    stand_in: "LinearPrior | None" = None  # from which simulations draw, where the default is flat

    @property
    def stated(self) -> bool:
        """Whether the user chose all of it."""
        return self.coef.stated and self.errors.stated

    @classmethod
    def resolve(
        cls,
        stated: Mapping[str, object],
        error_key: str,
        keys: Keys,
        outcomes: list[str],
        data: DataScales,
        can_be_exact: bool,
    ) -> Self:
        n_outcomes, size, coef_prior = len(outcomes), len(data.transforms[0]), stated.get("coef")
        mean, ungrouped = np.concatenate(data.origins), (np.arange(n_outcomes), np.zeros(0))
        default = ResolvedNormal(
            mean, COEF_SD * block_diag(*(u * t for u, t in zip(data.units, data.transforms, strict=True)))
        )
        # An inverse-Wishart would trust a small system's estimated correlations, and narrow its intervals.
        errors = ResolvedCovariance.half_t(
            ERROR_HALF_T[0], ERROR_HALF_T[1] * np.diag(data.units), np.arange(n_outcomes)
        )
        df, spare = n_outcomes + 1.0, data.n_rows - size
        if can_be_exact and not stated:
            # No proper conjugate prior spends degrees of freedom on the coefficients, so none has the right interval
            # for σ. With these degrees of freedom, each equation has the intervals that it would have alone.
            flat = ResolvedCovariance(n_outcomes - 1.0, np.zeros((n_outcomes, n_outcomes)), *ungrouped)
            return cls(replace(default, flat=True), flat, None, stand_in=cls(default, errors, None))

        same_terms = all(len(transform) == size for transform in data.transforms)
        if (
            isinstance(coef_prior, Normal)
            and can_be_exact
            and np.shape(coef_prior.cov) == (size, size) != (len(keys), len(keys))
        ):
            names = [str(entry[0]).removeprefix(f"{outcomes[0]}~") for entry in keys[:size]]
            coef_prior = replace(
                coef_prior, cov=np.kron(np.eye(n_outcomes), in_order(coef_prior.cov, names, "The prior cov of 'coef'"))
            )
        coef = resolve_normal(
            "coef", coef_prior, default, keys, (n_outcomes, size) if same_terms and n_outcomes > 1 else None
        )
        if coef.conjugate:
            errors = ResolvedCovariance(
                df, data.residual_root.T * np.sqrt(df * data.n_rows / max(spare, 1)), *ungrouped
            )
        errors = resolve_errors(
            error_key, stated.get(error_key, Flat() if coef.flat else None), errors, [[name] for name in outcomes]
        )
        if coef.conjugate:
            if n_outcomes > 1 and not can_be_exact:
                raise ModelError("Equations with different terms have no conjugate prior. Remove conjugate=True.")
            if not np.allclose(coef.root, np.kron(np.eye(n_outcomes), coef.root[:size, :size]), rtol=1e-9, atol=0):
                raise ModelError("A conjugate prior on 'coef' must give every outcome the same sds or covariance.")
            if len(errors.rate):
                raise ModelError(
                    f"A conjugate prior on 'coef' does not go with a HalfT on {error_key!r}. Remove conjugate=True."
                )
        coef_cov = None
        if "coef_cov" in stated:
            if coef_prior is not None:
                raise ModelError(
                    "With a prior on 'coef_cov' the coefficients are N(0, coef_cov). Remove the prior on 'coef'."
                )
            coef = ResolvedNormal(np.zeros(len(keys)), default.root)
            fallback = ResolvedCovariance.half_t(ERROR_HALF_T[0], default.root, np.arange(len(keys)))
            coef_cov = resolve_covariance("coef_cov", stated["coef_cov"], fallback, keys)
        return cls(coef, errors, coef_cov)

    def log_density(self, coef: Floats, sigma: float) -> float:
        """Of one outcome's coefficients and its error's sd, up to a constant."""
        df, scale = self.errors.df, self.errors.root[0, 0]
        if len(self.errors.rate):
            density = -(df + 1) / 2 * np.log1p((sigma / scale) ** 2 / df)
        else:
            density = -(df + 1) * np.log(sigma) - (scale / sigma) ** 2 / 2
        width = sigma if self.coef.conjugate else 1.0
        scores = np.linalg.solve(self.coef.root, coef - self.coef.mean) / width
        return float(density if self.coef.flat else density - scores @ scores / 2 - len(coef) * np.log(width))

    def table(self, terms: list[str], sigmas: list[str]) -> pd.DataFrame:
        spread = {"sd / sigma" if self.coef.conjugate else "sd": self.coef.sd}
        if self.coef_cov:
            family, scale = self.coef_cov.describe()
            spread = {f"sd: {family} scale": scale}
        family, scale = self.errors.describe()
        coef = pd.DataFrame({"mean": self.coef.mean} | spread, index=[f"coef[{term}]" for term in terms])
        return pd.concat([coef, pd.DataFrame({f"{family} scale": scale}, index=sigmas)])

    def to_record(self) -> dict[str, Any]:
        names = ["coef", "errors", "coef_cov", *(name for name in ("instruments", "stand_in") if getattr(self, name))]
        return {name: (part := getattr(self, name)) and part.to_record() for name in names}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        coef_cov = record["coef_cov"] and ResolvedCovariance.from_record(record["coef_cov"])
        errors = ResolvedCovariance.from_record(record["errors"])
        instruments = InstrumentScale.from_record(record["instruments"]) if "instruments" in record else None
        stand_in = cls.from_record(record["stand_in"]) if "stand_in" in record else None
        return cls(ResolvedNormal.from_record(record["coef"]), errors, coef_cov, instruments, stand_in)
