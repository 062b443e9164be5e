"""The negative binomial: counts with the mean m = exp(x′β + offset) and the variance m + m²/dispersion."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from econbayes.arrays import Floats
from econbayes.inference.sampler import Arrays
from econbayes.kernels.jit.compiling import PluginKernel
from econbayes.kernels.jit.simd import Lanes, double, exp, maximum, minimum, where
from econbayes.kernels.likelihoods.extras import ExtraTerms
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.kernels.math.special import quick_log
from econbayes.models.families.poisson import Poisson, PoissonFamily
from econbayes.models.family import Extras
from econbayes.models.index_model import IndexModel
from econbayes.models.parameters import Parameters, Positive
from econbayes.priors.resolved import ResolvedGamma, resolve_gamma

# 1/√dispersion, the sd of the rows' own multipliers, is then half-normal with scale √10.
_DISPERSION = ResolvedGamma(-0.5, 0.05)
_LINEAR = 39.0  # beyond this index the log density is linear. `exp` stops growing soon after


def log_density(index: Lanes, count: Lanes, extra: Extra) -> tuple[Lanes, Lanes]:
    """Without the part that is free of the index, which the sampler adds once for each distinct count."""
    dispersion = extra.values[0]
    ratio = exp(minimum(index, _LINEAR)) * (1 / dispersion)
    series = ratio * (1.0 - ratio * (0.5 - ratio * (1 / 3 - 0.25 * ratio)))
    growth = where(ratio < 1e-3, series, quick_log(1.0 + double(ratio))) + maximum(index - _LINEAR, 0.0)
    slope = (count - ratio * dispersion) / (1.0 + ratio)
    if extra.wanted:
        extra.gradient[0] += extra.weight * (count - slope - dispersion * growth)
    return count * index - (count + dispersion) * growth, slope


class NegativeBinomialFamily(PoissonFamily):
    kernel, prior_keys = PluginKernel(log_density), ("dispersion",)
    dispersion: ResolvedGamma

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        dispersion = draws["dispersion"]
        excess = index - np.log(dispersion)
        ways = -special.betaln(dispersion, outcome + 1) - np.log(outcome + dispersion)
        return np.asarray(ways + outcome * special.log_expit(excess) + dispersion * special.log_expit(-excess))

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        multipliers = rng.gamma(draws["dispersion"], 1 / draws["dispersion"], index.shape)
        return super().draw(index + np.log(multipliers + 1e-300), draws, rng)

    def resolve(self, stated: Mapping[str, object], unit: float) -> None:
        self.dispersion = resolve_gamma("dispersion", stated.get("dispersion"), _DISPERSION)

    @property
    def parameters(self) -> list[Parameters]:
        return [Dispersion(self.dispersion)]

    def extras(self, tally: Floats, unit: float) -> Extras:
        return Extras("dispersion", ExtraTerms(self.dispersion.log_scale_terms(), tally), np.zeros(1))

    def to_record(self) -> dict[str, Any]:
        return {"dispersion": asdict(self.dispersion)}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.dispersion = ResolvedGamma(**record["dispersion"])


@dataclass(frozen=True)
class Dispersion(Positive):
    prior: ResolvedGamma
    name = "dispersion"

    def prior_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.prior.describe(), index=["dispersion"])

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return {"dispersion": self.prior.log_density(draws["dispersion"])}

    def _from_prior(self, rng: np.random.Generator) -> float:
        return self.prior.draw(rng)


class NegativeBinomial(IndexModel):
    """y has the mean m = exp(x′β + offset) and the variance m + m²/dispersion.

    The arguments are those of `Poisson`, and `prior` may also map "dispersion" to a `Gamma` or an `InverseGamma`.
    """

    family: NegativeBinomialFamily = NegativeBinomialFamily()
    _positional = ("offset",)
    __init__ = Poisson.__init__

    @property
    def unstated_priors(self) -> list[str]:
        return super().unstated_priors + ["dispersion"] * (not self.family.dispersion.stated)
