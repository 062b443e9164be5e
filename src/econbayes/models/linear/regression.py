"""The linear regression, with normal or Student-t errors."""

import numbers
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats
from econbayes.data.formulas.formula import split_equation
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import ModelError
from econbayes.inference.sampler import Arrays
from econbayes.models.linear.model import LinearModel


class Regression(LinearModel):
    """y = x′β + σ e, where e is standard normal or Student t.

    Under the default, a conjugate or a flat prior, normal errors give an exact posterior: the draws are independent,
    and summaries and predictions are in closed form. Otherwise a Gibbs sweep draws

    1. with t errors, each row's weight from its gamma conditional;
    2. β from its normal conditional;
    3. σ² from its inverse-gamma conditional;
    4. with a prior on "coef_cov", the prior covariance of β from its inverse-Wishart conditional.

    With normal errors, a sweep costs nothing per row.

    Args:
        formula: Such as "log(wage) ~ education + experience".
        data: A pandas or polars frame, or a path.
        errors: "t" makes the fit robust to outliers. `sigma` is then the errors' scale, and not their sd.
        df: The degrees of freedom of t errors; by default 4.
        prior: Maps "coef", "variance" and "coef_cov" to priors. `print(model)` shows the defaults.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
    """

    def __init__(
        self,
        formula: str,
        data: Source,
        errors: Literal["normal", "t"] = "normal",
        *,
        df: float | None = None,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
    ) -> None:
        if errors not in ("normal", "t"):
            raise ModelError(f'errors must be "normal" or "t", not {errors!r}.')
        if df is not None and not (errors == "t" and isinstance(df, numbers.Real) and 1 < df < np.inf):
            raise ModelError(
                f'df needs errors="t", and must be a number above 1 so that the errors have a mean; it is {df!r}.'
            )
        self._df = float(df or 4) if errors == "t" else None
        left, right = split_equation(formula)
        self._learn([left], [right], self._read([left], [right], read_table(data), missing))
        self._learn_prior(prior)

    @property
    def _normal_errors(self) -> bool:  # type: ignore[override]
        return self._df is None

    def facts(self) -> dict[str, str]:
        return super().facts() | ({"Errors": f"Student t with {self._df:g} degrees of freedom"} if self._df else {})

    def _latent_rows(self) -> tuple[Flags, Floats, float] | None:
        return (np.ones(self._n_rows, dtype=bool), np.zeros(0), self._df) if self._df else None

    def _noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.standard_t(self._df, shape) if self._df else super()._noise(rng, shape)

    def _log_densities(self, standard: Floats, log_sd: Floats, piece: slice) -> Floats:
        from scipy import stats

        return (
            stats.t.logpdf(standard, self._df) - log_sd if self._df else super()._log_densities(standard, log_sd, piece)
        )

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"df": self._df}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._df = record["df"]
