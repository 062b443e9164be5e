"""The Poisson: counts with the mean exp(x′β + offset)."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from scipy import special

from econbayes.arguments import Missing
from econbayes.arrays import Floats
from econbayes.data.io.reading import Source
from econbayes.data.outcomes import check_values
from econbayes.data.rows import Rows
from econbayes.inference.sampler import Arrays
from econbayes.kernels.jit.compiling import PluginKernel
from econbayes.kernels.jit.simd import Lanes, exp
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.models.family import Family
from econbayes.models.index_model import IndexModel
from econbayes.models.laplace import find_mode
from econbayes.models.robust.sampling_design import Options

_LARGEST_MEAN = 1e15  # of a simulated count
_MOST_RATIO = 50.0  # of the variance to the mean, beyond which whole numbers are amounts and not counts


def log_density(index: Lanes, count: Lanes, extra: Extra) -> tuple[Lanes, Lanes]:
    return count * index - exp(index), count - exp(index)


class PoissonFamily(Family):
    kernel, coef_sd = PluginKernel(log_density), 5.0
    takes_fractions = False
    scale = 1.0  # a quasi-Poisson outcome is this times a count
    separation = "they mark rows whose counts are all zero"

    def mean(self, index: Floats, draws: Arrays) -> Floats:
        return np.exp(np.minimum(index, 700))

    def averaged(self, index: Floats, sd: Floats, draws: Arrays, kind: str | None) -> Floats:
        return self.mean(index + sd**2 / 2, draws)

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        return np.asarray(outcome * index - self.mean(index, draws) - special.gammaln(outcome + 1))

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        return np.asarray(self.scale * rng.poisson(np.minimum(self.mean(index, draws) / self.scale, _LARGEST_MEAN)))

    def check(self, name: str, values: Floats, rows: Rows) -> None:
        rule = "at least 0" if self.takes_fractions else "a count: 0, 1, 2, …"
        remedy = " A pooled Poisson with robust=True takes any outcome that is not negative." * bool(values.min() >= 0)
        check_values(name, values, (values < 0) | ((values % 1 != 0) > self.takes_fractions), rows.locate, rule, remedy)

    def centre_and_unit(self, mean: float, sd: float, offset: float) -> tuple[float, float]:
        """As if the counts were lognormal, their median is the typical unit's mean."""
        return float(np.log(mean) - np.log1p(max(sd**2 - mean, 0) / mean**2) / 2 - offset), 1.0

    def intercept(self, outcome: Floats, offset: Floats) -> float:
        return float(np.log(outcome.sum() + 0.5 * self.scale) - special.logsumexp(offset))

    def margins(self, columns: Floats, outcome: Floats, by_row: Arrays) -> Floats | None:
        seen, zeros = columns[outcome[:, 0] > 0], columns[outcome[:, 0] == 0]
        return np.vstack([seen, -seen, -zeros]) if np.linalg.matrix_rank(seen) < columns.shape[1] else None

    def measure(self, outcome: Floats, by_row: Arrays) -> str:
        return "discrete" if self.scale == 1 else f"quasi-Poisson with the variance {self.scale:.6g} times the mean"

    def to_record(self) -> dict[str, Any]:
        return {} if self.scale == 1 else {"scale": self.scale}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.scale = record.get("scale", 1.0)
        self.is_discrete = self.scale == 1


class Poisson(IndexModel):
    """y is Poisson with the mean exp(x′β + offset). The sampler is that of `Probit`.

    Its intervals are too narrow where counts vary more than their mean; `NegativeBinomial` allows for that. So do
    `robust`, `clustered` and `weights`, under which only the mean must be right, and any outcome from 0 up will do.

    Args:
        formula: Such as "visits ~ age + income".
        data: A pandas or polars frame, or a path.
        offset: A column or an expression, such as "log(years)", that enters with a coefficient of 1.
        prior, missing, options: As in `Probit`.
    """

    family: PoissonFamily = PoissonFamily()
    _positional = ("offset",)

    def __init__(
        self,
        formula: str,
        data: Source,
        offset: str | None = None,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
        **options: Unpack[Options],
    ) -> None:
        self._learn_pooled(formula, data, prior, missing, options, offset)

    def _learn_sampling(self, options: Mapping[str, Any], stated: Mapping[str, object] | None) -> None:
        super()._learn_sampling(options, stated)
        self.family.takes_fractions = self._sampling.is_robust

    def _learn_index(self, *arguments: Any, **options: Any) -> None:
        """Where the outcome is far from a count, the likelihood is that of its multiples of the variance ratio."""
        super()._learn_index(*arguments, **options)
        if self._sampling.is_robust and (ratio := self._variance_ratio()) > 0:
            is_count = ratio < _MOST_RATIO and not (self._observed % 1).any()
            self.family.restore({} if is_count else {"scale": ratio})

    def _variance_ratio(self) -> float:
        """At the peak of the likelihood."""
        columns, weights, unit = self._matrix @ self._transform, self.sampling_weights, self._observed.mean()
        outcome, offsets = self._observed[:, 0] / unit, self._offsets - np.log(unit)

        def mean(coef: Floats) -> Floats:
            return self.family.mean(columns @ coef + offsets, {})

        peak = find_mode(
            lambda coef: float(weights @ (outcome * (columns @ coef) - mean(coef))),
            lambda coef: (weights * (outcome - mean(coef)) @ columns, columns.T * (weights * mean(coef)) @ columns),
            np.linalg.lstsq(columns, np.full(len(columns), np.log(len(columns)) - special.logsumexp(offsets)))[0],
        ).mode
        return float(unit * weights @ (outcome - mean(peak)) ** 2 / (weights @ mean(peak)))

    @cached_property
    def _weights(self) -> Floats:
        return self.sampling_weights / self.family.scale

    def cautions(self, draws: Arrays) -> list[str]:
        mean = np.exp(self._own_index({"coef": draws["coef"].mean(axis=0, keepdims=True)}))
        spare = len(mean) - len(self.terms)
        # Each row's squared residual, less its count, has a mean of zero under the model (Dean and Lawless, 1989).
        score = ((self._observed - mean) ** 2 - self._observed).sum() / np.sqrt(2 * (mean**2).sum())
        ratio = ((self._observed - mean) ** 2).sum() / mean.sum() * len(mean) / max(spare, 1)
        if score < 4 or ratio < 1.5 or self._sampling.is_robust:
            return super().cautions(draws)
        narrow = super().cautions(draws) or ["These intervals are too narrow, unless you pass robust=True."]
        return [f"The counts vary {ratio:.1f} times as much as a Poisson's. Fit a NegativeBinomial. {narrow[0]}"]
