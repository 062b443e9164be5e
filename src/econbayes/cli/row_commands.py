"""The `fit` commands of the models of rows."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import econbayes as eb
from econbayes.cli.model_options import NO_UNITS, ONE_NORMAL, PLAIN, Intervals, Missing, Population, UnitEffects, stated
from econbayes.cli.running import DEFAULTS, Sampling, fit_and_show

Limit = Annotated[str, Parameter(help="A number, the name of a column, or none.", allow_leading_hyphen=True)]
Offset = Annotated[str | None, Parameter(help='A column or an expression, such as "log(years)".')]
Command = Callable[..., int]


def regression(
    data: Path,
    formula: str,
    /,
    *,
    errors: Literal["normal", "t"] = "normal",
    df: float | None = None,
    missing: Missing = "error",
    intervals: Intervals = PLAIN,
    units: UnitEffects = NO_UNITS,
    sampling: Sampling = DEFAULTS,
) -> int:
    """A linear regression.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formula: Such as "log(wage) ~ education", "y ~ x | firm + year" or "y ~ x + (1 | id)".
        errors: Student-t errors make the fit robust to outliers.
        df: Their degrees of freedom; by default 4.
    """
    return fit_and_show(
        lambda: eb.Regression(formula, data, errors, df=df, **stated(missing, intervals, units)), sampling
    )


def tobit(
    data: Path,
    formula: str,
    /,
    *,
    lower: Limit = "0",
    upper: Limit = "none",
    missing: Missing = "error",
    intervals: Intervals = PLAIN,
    units: UnitEffects = NO_UNITS,
    sampling: Sampling = DEFAULTS,
) -> int:
    """A regression whose outcome is censored at known limits.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formula: Such as "hours ~ education + age".
    """
    return fit_and_show(
        lambda: eb.Tobit(formula, data, _limit(lower), _limit(upper), **stated(missing, intervals, units)), sampling
    )


def _limit(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return None if text.casefold() == "none" else text


def sur(
    data: Path,
    /,
    *formulas: str,
    missing: Missing = "error",
    intervals: Intervals = PLAIN,
    sampling: Sampling = DEFAULTS,
) -> int:
    """Seemingly unrelated regressions.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formulas: One for each outcome, such as "y1 ~ x1" "y2 ~ x2".
    """
    return fit_and_show(lambda: eb.SUR(formulas, data, **stated(missing, intervals)), sampling)


def multivariate_probit(
    data: Path,
    /,
    *formulas: str,
    missing: Missing = "error",
    intervals: Intervals = PLAIN,
    sampling: Sampling = DEFAULTS,
) -> int:
    """Probits for several yes-or-no outcomes, with correlated errors.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formulas: One for each outcome, such as "y1 ~ x1" "y2 ~ x2".
    """
    return fit_and_show(lambda: eb.MultivariateProbit(formulas, data, **stated(missing, intervals)), sampling)


def ordered_probit(
    data: Path,
    formula: str,
    /,
    *,
    order: str | None = None,
    missing: Missing = "error",
    intervals: Intervals = PLAIN,
    units: UnitEffects = NO_UNITS,
    sampling: Sampling = DEFAULTS,
) -> int:
    """A probit for an outcome in ordered categories.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formula: Such as "rating ~ age + education".
        order: For an outcome of text, its values, such as "low<middle<high".
    """
    return fit_and_show(
        lambda: eb.OrderedProbit(
            formula, data, order.split("<") if order else None, **stated(missing, intervals, units)
        ),
        sampling,
    )


def heckman(
    data: Path,
    outcome: str,
    selection: str,
    /,
    *,
    missing: Missing = "error",
    intervals: Intervals = PLAIN,
    sampling: Sampling = DEFAULTS,
) -> int:
    """A regression whose outcome is seen only in selected rows.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        outcome: Such as "log(wage) ~ education".
        selection: Such as "works ~ education + children".
    """
    return fit_and_show(lambda: eb.Heckman(outcome, selection, data, **stated(missing, intervals)), sampling)


def quantile_regression(
    data: Path,
    formula: str,
    /,
    *,
    quantile: float = 0.5,
    missing: Missing = "error",
    intervals: Intervals = PLAIN,
    sampling: Sampling = DEFAULTS,
) -> int:
    """A regression for a quantile of the outcome.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formula: Such as "log(wage) ~ education + experience".
        quantile: Between 0 and 1.
    """
    return fit_and_show(lambda: eb.QuantileRegression(formula, data, quantile, **stated(missing, intervals)), sampling)


def normal_mixture(
    data: Path, /, *columns: str, components: int = 2, missing: Missing = "error", sampling: Sampling = DEFAULTS
) -> int:
    """A mixture of normals for some columns.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        columns: The names of one or more columns of numbers.
        components: How many normals.
    """
    return fit_and_show(lambda: eb.NormalMixture(columns, data, components, missing=missing), sampling)


def hierarchical_regression(
    data: Path,
    formula: str,
    /,
    *,
    unit: str,
    population: Population = ONE_NORMAL,
    variances: Literal["shared", "unit"] = "shared",
    missing: Missing = "error",
    sampling: Sampling = DEFAULTS,
) -> int:
    """A regression for each unit, with coefficients from a normal population or a mixture.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formula: Such as "log(sales) ~ log(price) + display".
        unit: The column that identifies the unit.
        variances: One error variance for all units, or one for each.
    """
    options: dict[str, Any] = asdict(population) | {"variances": variances, "missing": missing}
    return fit_and_show(lambda: eb.HierarchicalRegression(formula, data, unit, **options), sampling)


def _of_system(model: str) -> Command:
    def command(
        data: Path,
        formula: str,
        /,
        *,
        missing: Missing = "error",
        intervals: Intervals = PLAIN,
        sampling: Sampling = DEFAULTS,
    ) -> int:
        return fit_and_show(lambda: getattr(eb, model)(formula, data, **stated(missing, intervals)), sampling)

    return command


def _of_flags(model: str) -> Command:
    def command(
        data: Path,
        formula: str,
        /,
        *,
        missing: Missing = "error",
        intervals: Intervals = PLAIN,
        units: UnitEffects = NO_UNITS,
        sampling: Sampling = DEFAULTS,
    ) -> int:
        return fit_and_show(lambda: getattr(eb, model)(formula, data, **stated(missing, intervals, units)), sampling)

    return command


def _of_counts(model: str) -> Command:
    def command(
        data: Path,
        formula: str,
        /,
        *,
        offset: Offset = None,
        missing: Missing = "error",
        intervals: Intervals = PLAIN,
        units: UnitEffects = NO_UNITS,
        sampling: Sampling = DEFAULTS,
    ) -> int:
        return fit_and_show(
            lambda: getattr(eb, model)(formula, data, offset, **stated(missing, intervals, units)), sampling
        )

    return command


# Each with its help, unless that is its docstring.
_DOCUMENTED: list[Command] = [regression, tobit, sur, multivariate_probit, ordered_probit, heckman, quantile_regression]
_DOCUMENTED += [normal_mixture, hierarchical_regression]
COMMANDS: dict[str, tuple[Command, str | None]] = {
    command.__name__.replace("_", "-"): (command, None) for command in _DOCUMENTED
} | {
    "probit": (_of_flags("Probit"), 'A probit for a yes-or-no outcome, such as "works ~ education + age".'),
    "logit": (_of_flags("Logit"), 'A logit for a yes-or-no outcome, such as "works ~ education + age".'),
    "iv": (_of_system("IV"), 'Instrumental variables, such as "y ~ x + [endogenous ~ z1 + z2]".'),
    "multivariate-regression": (
        _of_system("MultivariateRegression"),
        'Several outcomes on the same terms, such as "y1 + y2 ~ x".',
    ),
    "poisson": (_of_counts("Poisson"), 'A regression for counts, such as "visits ~ age".'),
    "negative-binomial": (_of_counts("NegativeBinomial"), "A regression for counts that vary more than their mean."),
}
