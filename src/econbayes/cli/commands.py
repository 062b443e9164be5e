"""The commands. Each touches the library only when it runs, so that `--help` is quick."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

import econbayes as eb
from econbayes.cli.running import DEFAULTS, NOT_CONVERGED, Sampling, exit_code, fit_and_show

app = App(name="econbayes", help="Bayesian econometrics.", version=eb.__version__, help_format="plaintext")
fit = app.command(App(name="fit", help="Fit a model to a file, and print its summary."))


@Parameter(name="*", group="Columns")
@dataclass(frozen=True, kw_only=True)
class ChoiceColumns:
    unit: str | None = None
    """Who chose. Without it, every task is a unit of its own."""
    task: str
    """The task, within its unit."""
    alternative: str | None = None
    """The alternative's name."""
    chosen: str
    """Marks the chosen row: 0/1, yes/no or true/false."""
    available: str | None = None
    """Marks the rows that were on offer."""
    outside: str | None = None
    """The alternative that stands for choosing nothing."""
    weight: str | None = None
    """Each unit's weight in summaries and shares."""
    missing: Literal["error", "drop"] = "error"
    """What to do with a task that is incomplete."""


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


_ONE_NORMAL = Population()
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
    columns: ChoiceColumns,
    population: Population = _ONE_NORMAL,
    first_trip: FirstTrip = "stationary",
    prior: Literal["dube-hitsch-rossi"] | None = None,
    sampling: Sampling = DEFAULTS,
) -> int:
    """A logit for each unit, with coefficients from a normal population or a mixture.

    Args:
        data: A CSV, TSV or Parquet file with a row for each alternative of each task.
        formula: The terms, such as "brand + price".
        prior: A prior by name, in place of the default.
    """

    def build() -> "eb.HierarchicalLogit":
        choices = eb.ChoiceData(data, **asdict(columns))
        return eb.HierarchicalLogit(formula, choices, **asdict(population), prior=prior, first_trip=first_trip)

    return fit_and_show(build, sampling)


@fit.command
def multinomial_logit(
    data: Path,
    formula: str,
    /,
    *,
    columns: ChoiceColumns,
    first_trip: FirstTrip = "stationary",
    sampling: Sampling = DEFAULTS,
) -> int:
    """One logit for everybody.

    Args:
        data: A CSV, TSV or Parquet file with a row for each alternative of each task.
        formula: The terms, such as "brand + price".
    """
    return fit_and_show(
        lambda: eb.MultinomialLogit(formula, eb.ChoiceData(data, **asdict(columns)), first_trip=first_trip), sampling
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
        data: A CSV, TSV or Parquet file.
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
        data: A CSV, TSV or Parquet file.
        formula: Such as "hours ~ education + age".
    """
    return fit_and_show(lambda: eb.Tobit(formula, data, _limit(lower), _limit(upper), missing=missing), sampling)


def _limit(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return None if text.casefold() == "none" else text


@fit.command
def multivariate_regression(
    data: Path, formula: str, /, *, missing: Missing = "error", sampling: Sampling = DEFAULTS
) -> int:
    """Several outcomes on the same terms, with correlated errors.

    Args:
        data: A CSV, TSV or Parquet file.
        formula: Such as "y1 + y2 ~ x".
    """
    return fit_and_show(lambda: eb.MultivariateRegression(formula, data, missing=missing), sampling)


@fit.command
def sur(data: Path, /, *formulas: str, missing: Missing = "error", sampling: Sampling = DEFAULTS) -> int:
    """Seemingly unrelated regressions.

    Args:
        data: A CSV, TSV or Parquet file.
        formulas: One for each outcome, such as "y1 ~ x1" "y2 ~ x2".
    """
    return fit_and_show(lambda: eb.SUR(formulas, data, missing=missing), sampling)


@fit.command
def normal_mixture(
    data: Path, /, *columns: str, components: int = 2, missing: Missing = "error", sampling: Sampling = DEFAULTS
) -> int:
    """A mixture of normals for some columns.

    Args:
        data: A CSV, TSV or Parquet file.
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
    missing: Missing = "error",
    sampling: Sampling = DEFAULTS,
) -> int:
    """A regression for each unit, with coefficients from a normal population or a mixture.

    Args:
        data: A CSV, TSV or Parquet file.
        formula: Such as "log(sales) ~ log(price) + display".
        unit: The column that identifies the unit.
    """
    return fit_and_show(
        lambda: eb.HierarchicalRegression(formula, data, unit, **asdict(population), missing=missing), sampling
    )


@app.command
def summary(file: Path, /, *, prob: float = 0.95, units: Annotated[bool, Parameter(negative="")] = False) -> int:
    """Print the verdict and the estimates of a saved fit.

    Args:
        file: What `fit --out` saved.
        prob: The probability that each interval holds.
        units: Print each unit's coefficients instead of the population's.
    """
    from econbayes.inference.fit import describe

    saved = eb.load(file)
    print(describe(saved, saved.unit_summary(prob) if units else saved.summary(prob), prob))
    return exit_code(saved)


@app.command
def inertia(
    file: Path, /, *, price: str | None = None, discount: str | None = None, display: str | None = None, seed: int = 0
) -> int:
    """Test a fit's loyalty against taste, autocorrelated errors, search costs and learning.

    Args:
        file: A saved hierarchical logit with last_choice(). It holds only the columns of its formula.
        price: The price's column; by default the one so named.
        discount: Marks discounts. By default, a price below the brand's median.
        display: Marks displays; by default the column so named.
        seed: Of the shuffle, the simulations and the fits.
    """
    findings = eb.inertia(eb.load(file), price=price, discount=discount, display=display, seed=seed)
    print(findings)
    return NOT_CONVERGED if findings["reading"].str.startswith("NOT CONVERGED").any() else 0


@app.command
def demo(*, sampling: Sampling = DEFAULTS) -> int:
    """Fit a hierarchical logit to 136 households' real purchases of crackers."""

    def build() -> "eb.HierarchicalLogit":
        choices = eb.ChoiceData(eb.datasets.cracker(), unit="id", task="trip", alternative="brand", chosen="chosen")
        return eb.HierarchicalLogit("brand + price + display + feature", choices)

    return fit_and_show(build, sampling)
