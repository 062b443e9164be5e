"""The linear regression, with normal or Student-t errors."""

import numbers
from collections.abc import Mapping
from typing import Any, Literal, Unpack

import numpy as np

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats
from econbayes.data.formulas.formula import split_equation
from econbayes.data.formulas.grouping import split_fixed_effects, without_fixed_effects
from econbayes.data.io.reading import Source
from econbayes.errors import ModelError
from econbayes.inference.fit import Fittable
from econbayes.models.families.normal import NormalFamily, StudentFamily
from econbayes.models.linear.model import LinearModel
from econbayes.models.panel.random_effects import RandomEffects
from econbayes.models.robust.sampling_design import Options
from econbayes.models.row_model import RowModel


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
        formula: Such as "log(wage) ~ education + experience". After a bar come fixed effects, as in
            "y ~ x | firm + year". With `(1 + x | unit)`, those coefficients vary by unit.
        data: A pandas or polars frame, or a path.
        errors: "t" makes the fit robust to outliers. `sigma` is then the errors' scale, and not their sd.
        df: The degrees of freedom of t errors; by default 4.
        prior: Maps "coef", "variance" and "coef_cov" to priors. `print(model)` shows the defaults.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
        options: As in `Probit`.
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
        **options: Unpack[Options],
    ) -> None:
        self.family = _family_of(errors, df)
        self._learn_sampling(options, prior)
        formula, self._effects = split_fixed_effects(
            formula if self._df is None else without_fixed_effects(formula, "With t errors, a Regression")
        )
        left, right = split_equation(formula)
        self._read_absorbing([left], [right], data, missing)
        self._learn_prior(prior)

    @classmethod
    def _with_unit_effects(
        cls,
        formula: str,
        data: Source,
        errors: str = "normal",
        *arguments: Any,
        df: float | None = None,
        **options: Any,
    ) -> RowModel:
        return RandomEffects(cls.__name__, _family_of(errors, df), formula, data, *arguments, **options)

    @classmethod
    def blank(cls, record: Mapping[str, Any]) -> Fittable:
        family = StudentFamily() if record.get("df") else NormalFamily()
        model = object.__new__(cls)
        model.family = family
        return RandomEffects.blank_of(cls.__name__, family) if "unit" in record else model

    @property
    def _df(self) -> float | None:
        return self.family.df if isinstance(self.family, StudentFamily) else None

    @property
    def _normal_errors(self) -> bool:  # type: ignore[override]
        return self._df is None

    def _latent_rows(self) -> tuple[Flags, Floats, float] | None:
        return (np.ones(self._n_rows, dtype=bool), np.zeros(0), self._df) if self._df else None

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"df": self._df}


def _family_of(errors: str, df: float | None) -> NormalFamily:
    if errors not in ("normal", "t"):
        raise ModelError(f'errors must be "normal" or "t", not {errors!r}.')
    if df is not None and not (errors == "t" and isinstance(df, numbers.Real) and 1 < df < np.inf):
        raise ModelError(
            f'df needs errors="t", and must be a number above 1 so that the errors have a mean; it is {df!r}.'
        )
    return StudentFamily(float(df or 4)) if errors == "t" else NormalFamily()
