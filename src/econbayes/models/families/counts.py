"""The Poisson and negative binomial regressions."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from econbayes.arguments import Missing
from econbayes.arrays import Floats
from econbayes.data.formulas.formula import split_equation
from econbayes.data.io.reading import Source, read_table
from econbayes.data.outcomes import check_values
from econbayes.data.rows import Rows
from econbayes.errors import ModelError
from econbayes.inference.model import Arrays, Layout
from econbayes.kernels.pooled.single_index import NEGATIVE_BINOMIAL, POISSON
from econbayes.models.hmc_sampler import Conversion
from econbayes.models.index_model import IndexModel
from econbayes.priors.resolved import ResolvedGamma, check_keys, resolve_gamma

_LARGEST_MEAN = 1e15  # of a simulated count
_LARGEST_OFFSET = 50.0  # in its range
# 1/√dispersion, the sd of the rows' own multipliers, is then half-normal with scale √10.
_DISPERSION = ResolvedGamma(-0.5, 0.05)


class Poisson(IndexModel):
    """y is Poisson with the mean exp(x′β + offset). The sampler is that of `Probit`.

    Its intervals are too narrow where counts vary more than their mean; `NegativeBinomial` allows for that.

    Args:
        formula: Such as "visits ~ age + income".
        data: A pandas or polars frame, or a path.
        offset: A column or an expression, such as "log(years)", that enters with a coefficient of 1.
        prior: May map "coef" to a `Normal` or to `Flat`. `print(model)` shows the default.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
    """

    family, coef_sd = POISSON, 5.0
    _prior_keys: ClassVar[list[str]] = ["coef"]

    def __init__(
        self,
        formula: str,
        data: Source,
        offset: str | None = None,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
    ) -> None:
        if not isinstance(offset, str | None):
            raise ModelError('An offset is the name of a column, or an expression such as "log(years)".')
        stated, (left, right) = check_keys(prior, self._prior_keys), split_equation(formula)
        self._learn_index(left, right, read_table(data), missing, offset)
        if np.ptp(self._offsets) > _LARGEST_OFFSET:
            raise ModelError(
                f'An offset is on the log scale, and this one spans {np.ptp(self._offsets):g}. Write "log({offset})".'
            )
        self._coef = self._resolve_coef(stated.get("coef"), self._log_rate)
        self._resolve_others(stated)
        standard, is_zero = self._matrix @ self._transform, self._observed[:, 0] == 0
        if np.linalg.matrix_rank(seen := standard[~is_zero]) < standard.shape[1]:
            self._check_separation(
                np.vstack([seen, -seen, -standard[is_zero]]), "they mark rows whose counts are all zero"
            )

    def _resolve_others(self, stated: Mapping[str, object]) -> None:
        pass

    @property
    def _log_rate(self) -> float:
        return float(np.log(self._observed.sum() + 0.5) - special.logsumexp(self._offsets))

    def _check_outcomes(self) -> None:
        counts = self._observed[:, 0]
        check_values(
            self.outcomes[0], counts, (counts < 0) | (counts % 1 != 0), self.rows.locate, "a count: 0, 1, 2, …"
        )
        super()._check_outcomes()

    def _sampler_setup(self) -> tuple[Floats, tuple[Floats, Floats, Floats], Floats, Conversion]:
        columns, prior, _, coordinates = super()._sampler_setup()
        level = np.full(len(columns), self._log_rate)
        return columns, prior, np.linalg.solve(columns.T @ columns, level @ columns), coordinates

    def response(self, index: Floats, draws: Arrays, rows: Rows, piece: slice, kind: str | None) -> Floats:
        return np.exp(np.minimum(index, 700))[None]

    def _log_mass(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        return np.asarray(outcome * index - np.exp(np.minimum(index, 700)) - special.gammaln(outcome + 1))

    def _draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.poisson(np.exp(np.minimum(index, np.log(_LARGEST_MEAN)))), dtype=float)

    def cautions(self, draws: Arrays) -> list[str]:
        mean = np.exp(self._own_index({"coef": draws["coef"].mean(axis=0, keepdims=True)}))
        spare = len(mean) - len(self.terms)
        # Each row's squared residual, less its count, has a mean of zero under the model (Dean and Lawless, 1989).
        score = ((self._observed - mean) ** 2 - self._observed).sum() / np.sqrt(2 * (mean**2).sum())
        ratio = ((self._observed - mean) ** 2).sum() / mean.sum() * len(mean) / max(spare, 1)
        if score < 4 or ratio < 1.5:
            return []
        return [
            f"The counts vary {ratio:.1f} times as much as a Poisson's, so the intervals are too narrow. "
            "Fit a NegativeBinomial."
        ]


class NegativeBinomial(Poisson):
    """y has the mean m = exp(x′β + offset) and the variance m + m²/dispersion.

    The arguments are those of `Poisson`, and `prior` may also map "dispersion" to a `Gamma` or an `InverseGamma`.
    """

    family = NEGATIVE_BINOMIAL
    _prior_keys: ClassVar[list[str]] = ["coef", "dispersion"]

    def _resolve_others(self, stated: Mapping[str, object]) -> None:
        self._dispersion = resolve_gamma("dispersion", stated.get("dispersion"), _DISPERSION)

    def cautions(self, draws: Arrays) -> list[str]:
        return []

    @property
    def layout(self) -> Layout:
        own = super().layout
        return Layout(own.coords, {**own.posterior, "dispersion": ()}, own.stats)

    def prior_table(self) -> pd.DataFrame:
        return pd.concat([super().prior_table(), pd.DataFrame(self._dispersion.describe(), index=["dispersion"])])

    def _sampler_setup(self) -> tuple[Floats, tuple[Floats, Floats, Floats], Floats, Conversion]:
        columns, (mean, precision, _), start, (to_user, from_user) = super()._sampler_setup()
        coordinates = Conversion(
            lambda draws: {**to_user(draws), "dispersion": np.exp(draws[:, -1])},
            lambda own: np.append(from_user(own), np.log(own["dispersion"])),
        )
        return columns, (mean, precision, self._dispersion.log_scale_terms()), np.append(start, 0.0), coordinates

    def _log_mass(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        r = draws["dispersion"]
        excess = index - np.log(r)
        ways = -special.betaln(r, outcome + 1) - np.log(outcome + r)
        return np.asarray(ways + outcome * special.log_expit(excess) + r * special.log_expit(-excess))

    def _draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        r = draws["dispersion"]
        return super()._draw(index + np.log(rng.gamma(r, 1 / r, index.shape) + 1e-300), draws, rng)

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return super().log_priors(draws) | {"dispersion": self._dispersion.log_density(draws["dispersion"])}

    @property
    def unstated_priors(self) -> list[str]:
        return super().unstated_priors + ["dispersion"] * (not self._dispersion.stated)

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        parameters = {"dispersion": np.asarray(self._dispersion.draw(rng)), **super().draw_parameters(rng, given)}
        if parameters["dispersion"] <= 0:
            raise ModelError("The true dispersion must be positive.")
        return parameters

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"dispersion": asdict(self._dispersion)}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._dispersion = ResolvedGamma(**record["dispersion"])
