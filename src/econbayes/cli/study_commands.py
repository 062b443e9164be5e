"""The commands of a conjoint or MaxDiff study, from its design to its recommendation."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import econbayes as eb
from econbayes.cli import output
from econbayes.cli.choice_options import as_items, as_levels, as_number, as_prohibitions
from econbayes.cli.market_options import EVERYONE, PLAIN_MARKET, MarketOptions, Respondents
from econbayes.cli.model_options import Repeated
from econbayes.cli.results import Switch
from econbayes.cli.running import UsageError, show_table
from econbayes.files import FileKind

if TYPE_CHECKING:
    import pandas as pd

_NEW_FILE = FileKind("empty file", lambda file: False)  # an earlier design may be in the field


def _write_design(table: "pd.DataFrame", out: Path, check: Any) -> int:
    from econbayes.presentation.spreadsheets import as_csv

    _NEW_FILE.write(out, as_csv(table.set_index(list(table.columns[:2]))))
    output.show(lambda: check, **vars(check), written=[str(out)])
    return 0


def design(
    attributes: Path,
    /,
    *,
    out: Path,
    tasks: int = 12,
    alternatives: int = 3,
    versions: int = 300,
    prohibit: Repeated = None,
    only: Repeated = None,
    overlap: float = 0.0,
    none: Switch = False,
    fixed: str = "0",
    prices: Path | None = None,
    prior: Path | None = None,
    seed: int | None = None,
) -> int:
    """Design choice tasks, and report their balance and efficiency.

    Args:
        attributes: A file with a column of levels for each attribute.
        out: The CSV file to write, which must be new.
        tasks: In a version.
        alternatives: In a task.
        versions: Of the questionnaire.
        prohibit: A combination that no concept may have, such as "brand=Acme&size=S|M". It may be repeated.
        only: An attribute that only some products have, such as "parking:mode=car|van". It may be repeated.
        overlap: How often a task repeats a level on purpose.
        none: Add a concept for choosing nothing.
        fixed: How many tasks everybody sees, or a file of them.
        prices: A file of conditional prices, with columns such as brand, price and amount.
        prior: A pilot's saved fit.
        seed: Gives the same design every time.
    """
    _NEW_FILE.check(out)
    pairs = (text.partition(":") for text in only or [])
    options: dict[str, Any] = {"tasks": tasks, "alternatives": alternatives, "versions": versions, "overlap": overlap}
    options |= {
        "prohibit": as_prohibitions(prohibit),
        "only": {name: as_levels("only", [rest]) for name, _, rest in pairs},
    }
    options |= {"fixed": int(fixed) if fixed.isdecimal() else Path(fixed), "prior": prior and eb.load(prior)}
    table = eb.design_choices(attributes, **options, none=none, prices=prices, seed=seed)
    return _write_design(table, out, eb.check_design(".", eb.read.design(table)))


def design_best_worst(
    items: str,
    /,
    *,
    out: Path,
    questions: int | None = None,
    shown: int = 4,
    versions: int = 300,
    prohibit: Repeated = None,
    seed: int | None = None,
) -> int:
    """Design best-worst (MaxDiff) questions, and report their balance and efficiency.

    Args:
        items: Their number, or a file whose last column names them, under a header.
        out: The CSV file to write, which must be new.
        questions: In a version. By default enough to show each item three times.
        shown: Items in a question.
        versions: Of the questionnaire.
        prohibit: Items that may not be in one question, such as "Lime|Lemon". It may be repeated.
        seed: Gives the same design every time.
    """
    _NEW_FILE.check(out)
    names = int(items) if items.isdecimal() else eb.read.table(items, na=[]).iloc[:, -1].dropna().tolist()
    apart = list(map(as_items, prohibit or []))
    table = eb.design_best_worst(names, questions=questions, shown=shown, versions=versions, prohibit=apart, seed=seed)
    return _write_design(table, out, eb.check_design("item", eb.read.best_worst(table)))


def plan(
    design: Path,
    /,
    *sizes: int,
    formula: str | None = None,
    pilot: Path | None = None,
    products: Path | None = None,
    difference: float | None = None,
    between: tuple[str, str] | None = None,
    power: float = 0.8,
    seed: int = 0,
) -> int:
    """Give the standard errors that a design would have at each number of respondents.

    Args:
        design: Its file.
        sizes: Numbers of respondents; by default 100, 200 and 400.
        formula: By default the pilot's, or else every attribute.
        pilot: A saved fit, whose tastes the simulated respondents get.
        products: A file of products, for the errors of their shares.
        difference: Also give the size at which this difference is found.
        between: The two products, or two levels such as size=L size=S, between which it is.
        power: The chance of finding it.
        seed: Of the simulations and the fits.
    """
    if (difference is None) != (between is None):
        raise UsageError("--difference and --between go together.")
    truth = eb.load(pilot) if pilot else None
    found = eb.plan_sample(design, sizes or (100, 200, 400), formula=formula, truth=truth, products=products, seed=seed)
    needed = found.size_for(difference, *between, power=power) if between and difference is not None else None
    text = f"{found}\n\nThat difference needs {needed:,} respondents." if needed else found
    output.show(lambda: text, part_worths=found.part_worths, shares=found.shares, needed=needed)
    return 0


def preferences(
    file: Path,
    /,
    *,
    show: Literal["importances", "part-worths", "scores", "anchored-scores"] | None = None,
    scale: Literal["raw", "centred", "scaled"] = "scaled",
    method: Literal["draws", "sawtooth"] = "draws",
    units: Switch = False,
    prob: float = 0.95,
    out: Path | None = None,
    respondents: Respondents = EVERYONE,
) -> int:
    """Print a saved choice model's importances, part-worths or item scores.

    Args:
        file: What `fit --out` saved.
        show: What to compute; by default importances, or a MaxDiff's scores.
        scale: Of the part-worths.
        method: sawtooth starts from each respondent's posterior means, as that software does.
        units: Give a row for each respondent.
        prob: The probability that each interval holds.
        out: Also write the table to this CSV file.
    """
    from econbayes.analysis.choice.maxdiff import is_maxdiff
    from econbayes.analysis.fits import choice_model_of

    saved, options = eb.load(file), asdict(respondents)
    options.update(method=method, units=units, prob=prob)
    show = show or ("scores" if is_maxdiff(choice_model_of(saved)) else "importances")
    if show.endswith("scores"):
        return show_table(eb.item_scores(saved, anchored=show != "scores", **options), saved, out=out)
    table = eb.importances(saved, **options) if show == "importances" else eb.part_worths(saved, scale, **options)
    return show_table(table, saved, out=out)


def optimize(
    file: Path,
    products: Path,
    /,
    *names: str,
    objective: Literal["share", "revenue", "profit"] = "share",
    levels: Repeated = None,
    hold: Repeated = None,
    cost: Repeated = None,
    owned: Repeated = None,
    top: int = 5,
    prob: float = 0.95,
    out: Path | None = None,
    market_options: MarketOptions = PLAIN_MARKET,
    respondents: Respondents = EVERYONE,
) -> int:
    """Search for the best product, or line of products.

    Args:
        file: What `fit --out` saved.
        products: A file with a row for each product of the market.
        names: The products to redesign or to add.
        objective: What is to be highest.
        levels: The values to try, such as "price=10|12|14", or the one that is fixed. It may be repeated.
        hold: An attribute that the market's own products keep. It may be repeated.
        cost: Of every sale (3), of a level (size=L:2), or of each unit of a number (gb:0.1). It may be repeated.
        owned: A further product whose sales count. It may be repeated.
        top: How many to show.
        prob: The probability that each interval holds.
        out: Also write the table to this CSV file.
    """
    base, costs = 0.0, dict[str, Any]()
    for what, _, amount in (text.rpartition(":") for text in cost or []):
        (name, _, level), value = what.partition("="), as_number("cost", amount)
        base += value * (not name)
        costs |= {name: dict(costs.get(name) or {}) | {level: value} if level else value} if name else {}
    market = market_options.build(saved := eb.load(file), products, respondents, prob)
    options: dict[str, Any] = {"levels": as_levels("levels", levels), "hold": hold or (), "owned": owned or ()}
    return show_table(market.optimize(names, objective, **options, cost=base, costs=costs, top=top), saved, out=out)


def turf(
    file: Path,
    /,
    *,
    size: int = 3,
    reach: Literal["threshold", "first_choice", "probability"] = "threshold",
    threshold: float | None = None,
    include: Repeated = None,
    prohibit: Repeated = None,
    top: int = 10,
    weights: str | None = None,
    unit_data: Path | None = None,
    out: Path | None = None,
) -> int:
    """Find the bundles of a MaxDiff's items that reach most people.

    Args:
        file: What `fit --out` saved.
        size: How many items a bundle has.
        reach: What counts as reaching a person.
        threshold: The score that an item must exceed. By default the anchor, or twice the average score.
        include: An item that every bundle has. It may be repeated.
        prohibit: Items that may not be in one bundle, such as "Lime|Lemon". It may be repeated.
        top: How many to show.
        weights: A column of weights.
        unit_data: A file with a row for each respondent, in which to look for it.
        out: Also write the table to this CSV file.
    """
    options: dict[str, Any] = {"include": include or (), "prohibit": list(map(as_items, prohibit or [])), "top": top}
    options |= {"reach": reach, "threshold": threshold, "weights": weights, "unit_data": unit_data}
    return show_table(eb.turf(saved := eb.load(file), size, **options), saved, out=out)


def interactions(file: Path, /, *, last: int = 2, most: int = 3, seed: int = 0) -> int:
    """Search for the interactions that improve a hierarchical logit's held-out score.

    Args:
        file: What `fit --out` saved.
        last: How many of each unit's last tasks to hold out.
        most: How many of the likeliest interactions to fit.
        seed: Of the fits.
    """
    return show_table(eb.search_interactions(saved := eb.load(file), last, most=most, seed=seed), saved)


COMMANDS: list[Callable[..., int]] = [design, design_best_worst, plan, preferences, optimize, turf, interactions]
