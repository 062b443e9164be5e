"""The commands. Each touches the library only when it runs, so that `--help` is quick."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import econbayes as eb
from econbayes.cli import results, study_commands
from econbayes.cli.choice_options import ChoiceOptions, as_mapping
from econbayes.cli.model_options import FREE, ONE_NORMAL, Constraints, Population
from econbayes.cli.output import show, write_csv
from econbayes.cli.row_commands import COMMANDS as ROW_COMMANDS
from econbayes.cli.running import BAD_INPUT, DEFAULTS, Sampling, exit_code, fit_and_show

app = App(name="econbayes", help="Bayesian econometrics.", version=eb.__version__, help_format="plaintext")
fit = app.command(App(name="fit", help="Fit a model to a file, and print its summary."))


_LONG = ChoiceOptions()
FirstTrip = Annotated[
    Literal["stationary", "drop", "none"], Parameter(help="With last_choice(), how to treat the unseen first state.")
]


@fit.command
def hierarchical_logit(
    data: Path,
    formula: str,
    /,
    *,
    reading: ChoiceOptions = _LONG,
    population: Population = ONE_NORMAL,
    correlated: bool = True,
    wtp: str | None = None,
    constraints: Constraints = FREE,
    first_trip: FirstTrip = "stationary",
    prior: Literal["dube-hitsch-rossi"] | None = None,
    sampling: Sampling = DEFAULTS,
) -> int:
    """A logit for each unit, with coefficients from a normal population or a mixture.

    Args:
        data: The choices, or their design.
        formula: The terms, such as "brand + price", or "." for all attributes.
        correlated: Whether a unit's coefficients may go together.
        wtp: The price's column, to have utility in money.
        prior: A prior by name, in place of the default.
    """

    def build() -> "eb.HierarchicalLogit":
        options: dict[str, Any] = asdict(population) | constraints.read() | {"correlated": correlated, "wtp": wtp}
        return eb.HierarchicalLogit(formula, reading.read_answers(data), **options, prior=prior, first_trip=first_trip)

    return fit_and_show(build, sampling)


@fit.command
def multinomial_logit(
    data: Path,
    formula: str,
    /,
    *,
    reading: ChoiceOptions = _LONG,
    first_trip: FirstTrip = "stationary",
    constraints: Constraints = FREE,
    clustered: bool = True,
    clusters: str | None = None,
    robust: bool = False,
    weights: str | None = None,
    sampling: Sampling = DEFAULTS,
) -> int:
    """One logit for everybody.

    Args:
        data: The choices, or their design.
        formula: The terms, such as "brand + price", or "." for all attributes.
        clustered: Where units repeat, the intervals allow for tastes that differ between them.
        clusters: A column that groups the units, by which to cluster instead.
        robust: Intervals that allow for a model that is wrong.
        weights: A column of the units' sampling weights, for the estimates themselves.
    """
    options: dict[str, Any] = {"clustered": clusters or clustered, "robust": robust, "weights": weights}
    options |= constraints.read()
    return fit_and_show(
        lambda: eb.MultinomialLogit(formula, reading.read_answers(data), first_trip=first_trip, **options), sampling
    )


@fit.command
def latent_class_logit(
    data: Path,
    formula: str,
    /,
    *,
    reading: ChoiceOptions = _LONG,
    classes: int = 2,
    covariates: str | None = None,
    unit_data: Path | None = None,
    first_trip: FirstTrip = "stationary",
    sampling: Sampling = DEFAULTS,
) -> int:
    """A logit for each of a few classes of units.

    Args:
        data: The choices, or their design.
        formula: The terms, such as "brand + price", or "." for all attributes.
        classes: How many there are.
        covariates: Characteristics of the units that tell their class, such as "income + region".
        unit_data: A file of those characteristics, with a row for each unit.
    """
    options = classes, covariates, unit_data
    return fit_and_show(
        lambda: eb.LatentClassLogit(formula, reading.read_answers(data), *options, first_trip=first_trip), sampling
    )


@app.command
def classes(
    data: Path,
    formula: str,
    /,
    *,
    reading: ChoiceOptions = _LONG,
    fewest: int = 2,
    most: int = 6,
    covariates: str | None = None,
    unit_data: Path | None = None,
    seed: int = 0,
    out: Path | None = None,
    members: Path | None = None,
) -> int:
    """Compare numbers of latent classes on held-out units.

    Args:
        data: The choices, or their design.
        formula: The terms, such as "brand + price", or "." for all attributes.
        fewest: The smallest number of classes to try.
        most: The largest.
        covariates: Characteristics of the units that tell their class, such as "income + region".
        unit_data: A file of those characteristics, with a row for each unit.
        seed: Of the split and of the fits.
        out: Save the best fit to this netCDF file.
        members: Write each unit's class, under each number of classes, to this CSV file.
    """
    from econbayes.inference.storage import SAVED_FIT

    if out:
        SAVED_FIT.check(out)
    model = eb.LatentClassLogit(formula, reading.read_answers(data), fewest, covariates, unit_data)
    found = eb.compare_classes(model, range(fewest, most + 1), seed=seed)
    show(lambda: found, best=found.best, scores=found.scores, tastes=found.tastes)
    if out:
        found.fits[found.best].save(out)
    write_csv(found.members, members)
    return exit_code(found.fits[found.best])


@fit.command
def nested_logit(
    data: Path,
    formula: str,
    /,
    *,
    nest: Annotated[list[str], Parameter(negative="")],
    reading: ChoiceOptions = _LONG,
    clustered: bool = True,
    weights: str | None = None,
    sampling: Sampling = DEFAULTS,
) -> int:
    """One logit for everybody, with nests of close substitutes.

    Args:
        data: The choices, or their design.
        formula: The terms, such as "mode + cost".
        nest: A nest and its alternatives, such as "road=car,bus". Repeat it for each nest.
        clustered: Where units repeat, the intervals allow for tastes that differ between them.
        weights: A column of the units' sampling weights, for the estimates themselves.
    """

    def build() -> "eb.NestedLogit":
        nests = {name: list(map(str.strip, text.split(","))) for name, text in as_mapping("nest", nest).items()}
        return eb.NestedLogit(formula, reading.read_answers(data), nests, clustered=clustered, weights=weights)

    return fit_and_show(build, sampling)


for name, (row_command, summary) in ROW_COMMANDS.items():
    fit.command(row_command, name=name, help=summary)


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


for command in results.COMMANDS + study_commands.COMMANDS:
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
