"""The negative binomial: counts with the mean m = exp(x′β + offset) and the variance m + m²/dispersion."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from econbayes.arguments import Missing
from econbayes.arrays import Floats
from econbayes.data.io.reading import Source
from econbayes.errors import ModelError
from econbayes.inference.sampler import Arrays, Layout
from econbayes.kernels.jit.compiling import PluginKernel
from econbayes.kernels.jit.simd import Lanes, exp, where
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.kernels.math.special import quick_log
from econbayes.models.families.poisson import PoissonFamily
from econbayes.models.hmc_sampler import Conversion
from econbayes.models.index_model import IndexModel
from econbayes.models.parameters import Parameters
from econbayes.models.truth import read_truth
from econbayes.priors.resolved import ResolvedGamma, check_keys, resolve_gamma

# 1/√dispersion, the sd of the rows' own multipliers, is then half-normal with scale √10.
_DISPERSION = ResolvedGamma(-0.5, 0.05)


def log_density(index: Lanes, count: Lanes, extra: Extra, exactly: bool) -> tuple[Lanes, Lanes]:
    """Without the part that is free of the index, which the sampler adds once for each distinct count."""
    dispersion = extra.values[0]
    ratio = exp(index) * (1 / dispersion)
    series = ratio * (1.0 - ratio * (0.5 - ratio * (1 / 3 - 0.25 * ratio)))
    growth = where(ratio < 1e-3, series, quick_log(1.0 + ratio))
    slope = (count - ratio * dispersion) / (1.0 + ratio)
    extra.gradient[0] += extra.weight * (count - slope - dispersion * growth)
    return count * index - (count + dispersion) * growth, slope


class NegativeBinomialFamily(PoissonFamily):
    kernel = PluginKernel(log_density)

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        dispersion = draws["dispersion"]
        excess = index - np.log(dispersion)
        ways = -special.betaln(dispersion, outcome + 1) - np.log(outcome + dispersion)
        return np.asarray(ways + outcome * special.log_expit(excess) + dispersion * special.log_expit(-excess))

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        multipliers = rng.gamma(draws["dispersion"], 1 / draws["dispersion"], index.shape)
        return super().draw(index + np.log(multipliers + 1e-300), draws, rng)


@dataclass(frozen=True)
class Dispersion(Parameters):
    prior: ResolvedGamma
    layout = Layout({}, {"dispersion": ()})

    def prior_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.prior.describe(), index=["dispersion"])

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return {"dispersion": self.prior.log_density(draws["dispersion"])}

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        drawn = {"dispersion": np.asarray(self.prior.draw(rng))} | read_truth(given, self.layout)
        if drawn["dispersion"] <= 0:
            raise ModelError("The true dispersion must be positive.")
        return drawn


class NegativeBinomial(IndexModel):
    """y has the mean m = exp(x′β + offset) and the variance m + m²/dispersion.

    The arguments are those of `Poisson`, and `prior` may also map "dispersion" to a `Gamma` or an `InverseGamma`.
    """

    family = NegativeBinomialFamily()

    def __init__(
        self,
        formula: str,
        data: Source,
        offset: str | None = None,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
    ) -> None:
        stated = check_keys(prior, ["coef", "dispersion"])
        self._dispersion = resolve_gamma("dispersion", stated.get("dispersion"), _DISPERSION)
        self._learn_pooled(formula, data, stated, missing, offset)

    @property
    def parameters(self) -> list[Parameters]:
        return [*super().parameters, Dispersion(self._dispersion)]

    def _sampler_setup(self) -> tuple[Floats, tuple[Floats, Floats, Floats], Floats, Conversion]:
        columns, (mean, precision, _), start, (to_user, from_user) = super()._sampler_setup()
        coordinates = Conversion(
            lambda draws: {**to_user(draws), "dispersion": np.exp(draws[:, -1])},
            lambda parameters: np.append(from_user(parameters), np.log(parameters["dispersion"])),
        )
        return columns, (mean, precision, self._dispersion.log_scale_terms()), np.append(start, 0.0), coordinates

    @property
    def unstated_priors(self) -> list[str]:
        return super().unstated_priors + ["dispersion"] * (not self._dispersion.stated)

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"dispersion": asdict(self._dispersion)}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._dispersion = ResolvedGamma(**record["dispersion"])
