"""The commands. Each touches the library only when it runs, so that `--help` is quick."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import econbayes as eb
from econbayes.cli import results
from econbayes.cli.choice_options import ChoiceOptions, as_mapping
from econbayes.cli.output import show
from econbayes.cli.running import BAD_INPUT, DEFAULTS, Sampling, fit_and_show

app = App(name="econbayes", help="Bayesian econometrics.", version=eb.__version__, help_format="plaintext")
fit = app.command(App(name="fit", help="Fit a model to a file, and print its summary."))


@Parameter(name="*", group="Population")
@dataclass(frozen=True)
class Population:
    components: int = 1
    """How many normals the population has."""
    covariates: str | None = None
    """Characteristics of the units, such as "income + region"."""
    unit_data: Path | None = None
    """A file of those characteristics, with a row for each unit."""
    common: str | None = None
    """Terms whose coefficients are the same for all units, such as "price"."""


_ONE_NORMAL, _LONG = Population(), ChoiceOptions()
Repeated = Annotated[list[str] | None, Parameter(negative="")]
Missing = Annotated[Literal["error", "drop"], Parameter(help="What to do with a row that lacks a value.")]
FirstTrip = Annotated[
    Literal["stationary", "drop", "none"], Parameter(help="With last_choice(), how to treat the unseen first state.")
]
Limit = Annotated[str, Parameter(help="A number, the name of a column, or none.", allow_leading_hyphen=True)]


@fit.command
def hierarchical_logit(
    data: Path,
    formula: str,
    /,
    *,
    reading: ChoiceOptions = _LONG,
    population: Population = _ONE_NORMAL,
    sign: Repeated = None,
    order: Repeated = None,
    first_trip: FirstTrip = "stationary",
    prior: Literal["dube-hitsch-rossi"] | None = None,
    sampling: Sampling = DEFAULTS,
) -> int:
    """A logit for each unit, with coefficients from a normal population or a mixture.

    Args:
        data: The choices, or their design.
        formula: The terms, such as "brand + price", or "." for all attributes.
        sign: A constraint such as price=-. It may be repeated.
        order: A factor's levels from worst to best, such as "size=S<M<L". It may be repeated.
        prior: A prior by name, in place of the default.
    """

    def build() -> "eb.HierarchicalLogit":
        choices, signs = reading.read_answers(data), as_mapping("sign", sign)
        orders = {name: levels.split("<") for name, levels in as_mapping("order", order).items()}
        return eb.HierarchicalLogit(
            formula, choices, **asdict(population), signs=signs, order=orders, prior=prior, first_trip=first_trip
        )

    return fit_and_show(build, sampling)


@fit.command
def multinomial_logit(
    data: Path,
    formula: str,
    /,
    *,
    reading: ChoiceOptions = _LONG,
    first_trip: FirstTrip = "stationary",
    clustered: bool = True,
    sampling: Sampling = DEFAULTS,
) -> int:
    """One logit for everybody.

    Args:
        data: The choices, or their design.
        formula: The terms, such as "brand + price", or "." for all attributes.
        clustered: Where units repeat, the intervals allow for tastes that differ between them.
    """
    return fit_and_show(
        lambda: eb.MultinomialLogit(formula, reading.read_answers(data), first_trip=first_trip, clustered=clustered),
        sampling,
    )


@fit.command
def regression(
    data: Path,
    formula: str,
    /,
    *,
    errors: Literal["normal", "t"] = "normal",
    df: float | None = None,
    missing: Missing = "error",
    sampling: Sampling = DEFAULTS,
) -> int:
    """A linear regression.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formula: Such as "log(wage) ~ education + experience".
        errors: Student-t errors make the fit robust to outliers.
        df: Their degrees of freedom; by default 4.
    """
    return fit_and_show(lambda: eb.Regression(formula, data, errors, df=df, missing=missing), sampling)


@fit.command
def tobit(
    data: Path,
    formula: str,
    /,
    *,
    lower: Limit = "0",
    upper: Limit = "none",
    missing: Missing = "error",
    sampling: Sampling = DEFAULTS,
) -> int:
    """A regression whose outcome is censored at known limits.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formula: Such as "hours ~ education + age".
    """
    return fit_and_show(lambda: eb.Tobit(formula, data, _limit(lower), _limit(upper), missing=missing), sampling)


def _limit(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return None if text.casefold() == "none" else text


@fit.command
def sur(data: Path, /, *formulas: str, missing: Missing = "error", sampling: Sampling = DEFAULTS) -> int:
    """Seemingly unrelated regressions.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formulas: One for each outcome, such as "y1 ~ x1" "y2 ~ x2".
    """
    return fit_and_show(lambda: eb.SUR(formulas, data, missing=missing), sampling)


@fit.command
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


@fit.command
def hierarchical_regression(
    data: Path,
    formula: str,
    /,
    *,
    unit: str,
    population: Population = _ONE_NORMAL,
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


def _add_row_command(name: str, model: str, summary: str) -> None:
    """For a model that takes just a formula and a table."""

    def command(data: Path, formula: str, /, *, missing: Missing = "error", sampling: Sampling = DEFAULTS) -> int:
        return fit_and_show(lambda: getattr(eb, model)(formula, data, missing=missing), sampling)

    fit.command(command, name=name, help=summary)


_add_row_command("probit", "Probit", 'A probit for a yes-or-no outcome, such as "works ~ education + age".')
_add_row_command("logit", "Logit", 'A logit for a yes-or-no outcome, such as "works ~ education + age".')
_add_row_command("iv", "IV", 'Instrumental variables, such as "y ~ x + [endogenous ~ z1 + z2]".')
_add_row_command(
    "multivariate-regression", "MultivariateRegression", 'Several outcomes on the same terms, such as "y1 + y2 ~ x".'
)


def _add_count_command(name: str, model: str, summary: str) -> None:
    def command(
        data: Path,
        formula: str,
        /,
        *,
        offset: Annotated[str | None, Parameter(help='A column or an expression, such as "log(years)".')] = None,
        missing: Missing = "error",
        sampling: Sampling = DEFAULTS,
    ) -> int:
        return fit_and_show(lambda: getattr(eb, model)(formula, data, offset, missing=missing), sampling)

    fit.command(command, name=name, help=summary)


_add_count_command("poisson", "Poisson", 'A regression for counts, such as "visits ~ age".')
_add_count_command("negative-binomial", "NegativeBinomial", "A regression for counts that vary more than their mean.")


@fit.command
def ordered_probit(
    data: Path, formula: str, /, *, order: str | None = None, missing: Missing = "error", sampling: Sampling = DEFAULTS
) -> int:
    """A probit for an outcome in ordered categories.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formula: Such as "rating ~ age + education".
        order: For an outcome of text, its values, such as "low<middle<high".
    """
    return fit_and_show(
        lambda: eb.OrderedProbit(formula, data, order.split("<") if order else None, missing=missing), sampling
    )


@fit.command
def multivariate_probit(
    data: Path, /, *formulas: str, missing: Missing = "error", sampling: Sampling = DEFAULTS
) -> int:
    """Probits for several yes-or-no outcomes, with correlated errors.

    Args:
        data: A text, Parquet, Excel, Stata, SPSS, SAS or R file.
        formulas: One for each outcome, such as "y1 ~ x1" "y2 ~ x2".
    """
    return fit_and_show(lambda: eb.MultivariateProbit(formulas, data, missing=missing), sampling)


@fit.command
def multinomial_probit(
    data: Path,
    formula: str,
    /,
    *,
    reading: ChoiceOptions = _LONG,
    base: str | None = None,
    clustered: bool = True,
    sampling: Sampling = DEFAULTS,
) -> int:
    """A probit for choices, with correlated errors.

    Args:
        data: The choices, or their design.
        formula: The terms, such as "mode + cost".
        base: The alternative that the others are compared with.
        clustered: Where units repeat, the intervals allow for tastes that differ between them.
    """
    return fit_and_show(
        lambda: eb.MultinomialProbit(formula, reading.read_answers(data), base, clustered=clustered), sampling
    )


@app.command
def check(data: Path, formula: str = ".", /, *, reading: ChoiceOptions = _LONG) -> int:
    """Count a choice design's levels, and find terms that it cannot estimate.

    Args:
        data: The choices, or their design.
        formula: The terms; by default all attributes.
    """
    result = eb.check_design(formula, reading.read(data))
    show(lambda: result, **vars(result))
    return 0 if result.ok else BAD_INPUT


for command in results.COMMANDS:
    app.command(command)


@app.command
def demo(*, report: Path | None = None, sampling: Sampling = DEFAULTS) -> int:
    """Fit a hierarchical logit to 136 households' real purchases of crackers.

    Args:
        report: Also write a report to this file.
    """

    def build() -> "eb.HierarchicalLogit":
        choices = eb.ChoiceData(eb.datasets.cracker(), unit="id", task="trip", alternative="brand", chosen="chosen")
        return eb.HierarchicalLogit("brand + price + display + feature", choices, signs={"price": "-"})

    def write_report(fit: "eb.Fit") -> None:
        if report:
            products = eb.Market(fit).products.round(2).assign(display=0, feature=0)
            eb.report(fit, report, title="What drives the choice of crackers", products=products)
            print(f"Wrote {report}", file=sys.stderr)

    return fit_and_show(build, sampling, write_report)
