"""The commands. Each touches the library only when it runs, so that `--help` is quick."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

import econbayes as eb
from econbayes.cli.running import DEFAULTS, Sampling, exit_code, fit_and_show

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
    missing: Literal["error", "drop"] = "error"
    """What to do with a task that is incomplete."""


@fit.command
def hierarchical_logit(
    data: Path,
    formula: str,
    /,
    *,
    columns: ChoiceColumns,
    components: int = 1,
    covariates: str | None = None,
    unit_data: Path | None = None,
    common: str | None = None,
    sampling: Sampling = DEFAULTS,
) -> int:
    """A logit for each unit, with coefficients from a normal population or a mixture.

    Args:
        data: A CSV, TSV or Parquet file with a row for each alternative of each task.
        formula: The terms, such as "brand + price".
        components: How many normals the population has.
        covariates: Characteristics of the units, such as "income + region".
        unit_data: A file of those characteristics, with a row for each unit.
        common: Terms whose coefficients are the same for all units, such as "price".
    """

    def build() -> "eb.HierarchicalLogit":
        choices = eb.ChoiceData(data, **asdict(columns))
        return eb.HierarchicalLogit(formula, choices, components, covariates, unit_data, common=common)

    return fit_and_show(build, sampling, data, unit_data)


@fit.command
def multinomial_logit(data: Path, formula: str, /, *, columns: ChoiceColumns, sampling: Sampling = DEFAULTS) -> int:
    """One logit for everybody.

    Args:
        data: A CSV, TSV or Parquet file with a row for each alternative of each task.
        formula: The terms, such as "brand + price".
    """
    return fit_and_show(lambda: eb.MultinomialLogit(formula, eb.ChoiceData(data, **asdict(columns))), sampling, data)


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
def demo(*, sampling: Sampling = DEFAULTS) -> int:
    """Fit a hierarchical logit to 136 households' real purchases of crackers."""

    def build() -> "eb.HierarchicalLogit":
        choices = eb.ChoiceData(eb.datasets.cracker(), unit="id", task="trip", alternative="brand", chosen="chosen")
        return eb.HierarchicalLogit("brand + price + display + feature", choices)

    return fit_and_show(build, sampling)
