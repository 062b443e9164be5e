"""The error variances of a hierarchical regression: one for all units, or one for each.

    "shared":  σᵢ = sigma            "unit":  σᵢ² ~ sigma² · sigma_df / χ²(sigma_df)

A unit whose outcome never changes has a likelihood that grows without bound as its σᵢ falls to zero, and takes
`sigma` along. Such a unit is left out of the steps for `sigma` and `sigma_df`, and has σᵢ = sigma.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.outcomes import never_changes
from econbayes.errors import ModelError
from econbayes.inference.sampler import Arrays, Layout, Quantity
from econbayes.kernels.hierarchical.error_variances import DF_RANGE
from econbayes.models.parameters import Parameters
from econbayes.models.row_model import ERROR_HALF_T
from econbayes.models.truth import read_truth
from econbayes.priors.resolved import ResolvedCovariance, resolve_errors

VARIANCES = ("shared", "unit")
_FIRST_DF = 5.0  # where a learned df starts


@dataclass(frozen=True)
class ErrorVariances(Parameters):
    prior: ResolvedCovariance  # of each σᵢ², at a fixed df
    kind: str | None  # one of VARIANCES; or None, where every unit has its own variance under just that prior

    @classmethod
    def resolve(cls, variances: str, stated: object, unit: float) -> Self:
        """`unit` is the outcome's standard one."""
        df, scale = ERROR_HALF_T[0] if variances == "shared" else _FIRST_DF, np.full((1, 1), ERROR_HALF_T[1] * unit)
        default = ResolvedCovariance.half_t(df, scale, np.zeros(1, np.int64))
        prior = resolve_errors("variance", stated, default, [["variance"]])
        if prior.flat:
            raise ModelError(
                "A flat prior on 'variance' leaves no posterior where the units' own terms can fit them exactly. "
                "Use an InverseGamma."
            )
        if prior.is_fixed and variances != "shared":
            raise ModelError('A Fixed variance is the same for every unit. Remove variances="unit".')
        # An inverse-gamma keeps every variance away from zero by itself.
        return cls(prior, variances if variances == "shared" or len(prior.rate) else None)

    @property
    def is_shared(self) -> bool:
        return self.kind == "shared"

    @property
    def learns_df(self) -> bool:
        return self.kind == "unit" and not self.prior.stated

    @property
    def layout(self) -> Layout:
        return Layout({}, dict.fromkeys(["sigma", *["sigma_df"] * self.learns_df], ()), units={"sigma": ("unit",)})

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        is_learned = (self.is_shared and not self.prior.is_fixed) or len(self.prior.rate)
        return super().quantities(posterior) if is_learned else iter(())

    def label(self, parameters: Arrays) -> xr.Dataset:
        return super().label(parameters).assign(unit_sigma=("unit", parameters["unit_sigma"]))

    def has_own_variance(self, outcome: Floats, unit_of_row: Integers) -> Flags:
        """Which units have a variance of their own."""
        if self.kind == "unit":
            return ~never_changes(outcome, unit_of_row)
        return np.full(unit_of_row.max() + 1, not self.is_shared)

    def prior_table(self) -> pd.DataFrame:
        family, scale = self.prior.describe()
        columns = {f"sigma: {'half-normal' if self.learns_df else family} scale": scale}
        ends = {"sigma_df: log-uniform from": DF_RANGE[0], "to": DF_RANGE[1]} if self.learns_df else {}
        return pd.DataFrame(columns | ends, index=["(errors)"])

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        if self.learns_df:
            return {"variance": -((draws["sigma"] / self.prior.root[0, 0]) ** 2) / 2}
        return {"variance": self.prior.log_density_of_sds(draws["sigma"][:, None, None] ** 2)}

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        prior, fixed = self.prior, read_truth(given, self.layout)
        for name, value in fixed.items():
            if value <= 0:
                raise ModelError(f"The true {name} must be positive.")
        sigma = np.sqrt(prior.draw_scales(rng)[0] / prior.df) * abs(prior.root[0, 0])
        if prior.is_fixed:
            sigma = prior.root[0, 0]
        elif self.is_shared:
            sigma *= np.sqrt(prior.df / rng.chisquare(prior.df))
        drawn = {"sigma": sigma} | ({"sigma_df": np.exp(rng.uniform(*np.log(DF_RANGE)))} if self.learns_df else {})
        values = {name: np.asarray(value) for name, value in (drawn | fixed).items()}
        return values | {"unit_sigma": self.draw_sds(rng, values, n_units)}

    def draw_sds(self, rng: np.random.Generator, population: Arrays, count: int) -> Floats:
        """Of so many new units: at one value of the population, or each at a draw of its own."""
        df = population.get("sigma_df", self.prior.df)
        factors = np.ones(count) if self.is_shared else np.sqrt(df / rng.chisquare(df, count))
        return np.asarray(population["sigma"] * factors)

    def to_record(self) -> dict[str, Any]:
        return {"variance": self.prior.to_record()} | ({"variances": self.kind} if self.kind else {})

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(ResolvedCovariance.from_record(record["variance"]), record.get("variances"))
