"""The commands that work on a saved fit."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import econbayes as eb
from econbayes.cli import output
from econbayes.cli.choice_options import as_mapping, as_number
from econbayes.cli.market_options import EVERYONE, PLAIN_MARKET, MarketOptions, Respondents
from econbayes.cli.model_options import Repeated
from econbayes.cli.output import show_fit, verdict_of
from econbayes.cli.running import NOT_CONVERGED, UsageError, exit_code, show_table

if TYPE_CHECKING:
    import pandas as pd

Switch = Annotated[bool, Parameter(negative="")]


def summary(file: Path, /, *, prob: float = 0.95, units: Switch = False, scores: Switch = False) -> int:
    """Print the verdict and the estimates of a saved fit.

    Args:
        file: What `fit --out` saved.
        prob: The probability that each interval holds.
        units: Print each unit's coefficients instead of the population's.
        scores: Print a MaxDiff's item scores instead of its coefficients.
    """
    saved = eb.load(file)
    if scores:
        return show_table(eb.item_scores(saved, units=units, prob=prob), saved)
    show_fit(saved, prob, units)
    return exit_code(saved)


def report(
    file: Path,
    /,
    *,
    out: Annotated[list[Path], Parameter(negative="")],
    title: str | None = None,
    products: Path | None = None,
    cost: Repeated = None,
    section: Repeated = None,
    label: Repeated = None,
    holdout: str | None = None,
    holdout_tasks: str | None = None,
    unit_ids: Switch = False,
    prob: float = 0.95,
    market_options: MarketOptions = PLAIN_MARKET,
    respondents: Respondents = EVERYONE,
) -> int:
    """Write a report of a saved fit.

    Args:
        file: What `fit --out` saved.
        out: A page (.html), a workbook (.xlsx) or each respondent's part-worths (.csv). It may be repeated.
        title: The heading.
        products: A file of the products that are the simulator's base case.
        cost: What a sale of a product costs, such as ours=2.5. It may be repeated.
        section: One to include: findings, importances, part_worths, scores, reach, effects, simulator, segments or
            appendix. It may be repeated, and by default all are.
        label: The reader's name for a column or a level, such as "mpix=Megapixels". It may be repeated.
        holdout: How many of each unit's last tasks validate a choice model, or 0, or a long file of held-out tasks.
        holdout_tasks: Or the tasks that do, such as "5,10".
        unit_ids: Put each respondent's part-worths in the workbook too.
        prob: The probability that each interval holds.
    """
    held: Any = True if holdout is None else (int(holdout) or False) if holdout.isdecimal() else holdout
    saved = eb.load(file)
    options: dict[str, Any] = asdict(respondents) | {"title": title, "unit_ids": unit_ids, "prob": prob}
    options |= {"labels": as_mapping("label", label)} | ({"sections": section} if section else {})
    options["costs"] = {name: as_number("cost", text) for name, text in as_mapping("cost", cost).items()}
    market = products if market_options == PLAIN_MARKET else market_options.build(saved, products, respondents, prob)
    eb.report(saved, *out, products=market, holdout=holdout_tasks.split(",") if holdout_tasks else held, **options)
    output.show(lambda: saved.verdict, **verdict_of(saved), written=list(map(str, out)))
    print(f"Wrote {', '.join(map(str, out))}", file=sys.stderr)
    return exit_code(saved)


def simulate(
    file: Path,
    products: Path | None = None,
    /,
    *,
    show: Literal[
        "shares", "elasticities", "diversion", "curve", "best-price", "wtp", "loyalty", "path", "sensitivity"
    ] = "shares",
    versus: Path | None = None,
    product: str | None = None,
    change: Annotated[list[str] | None, Parameter(negative="")] = None,
    cost: float = 0.0,
    run: Literal["short", "long"] | None = None,
    prob: float = 0.95,
    out: Path | None = None,
    market_options: MarketOptions = PLAIN_MARKET,
    respondents: Respondents = EVERYONE,
) -> int:
    """Simulate a market of products under a saved choice model.

    Args:
        file: What `fit --out` saved.
        products: A file with a row for each product. A column "product" or "name" names them.
        show: What to compute.
        versus: Another file of products. Shows the change in shares.
        product: For curve, best-price, wtp, path and sensitivity: which product.
        change: For wtp, a new value such as zoom=1, and it may be repeated. For path, the price, such as price=0.8.
        cost: For best-price: the cost of a unit.
        run: With loyalty, for elasticities and diversion.
        prob: The probability that each interval holds.
        out: Also write the table to this CSV file.
    """
    changes = as_mapping("change", change)
    if show in ("curve", "best-price", "wtp", "path", "sensitivity") and product is None:
        raise UsageError(f"--show {show} needs --product.")
    if (show in ("wtp", "path")) != bool(changes) or (versus and show != "shares"):
        raise UsageError("--change goes with --show wtp or path, which need it, and --versus only with shares.")
    market = market_options.build(saved := eb.load(file), products, respondents, prob)
    tables: dict[str, Callable[[], pd.DataFrame]] = {
        "shares": lambda: market.difference(versus) if versus else market.shares(outside=True),
        "elasticities": lambda: market.elasticities(run),
        "diversion": lambda: market.diversion(run),
        "curve": lambda: market.demand_curve(product),
        "best-price": lambda: market.best_price(product, cost),
        "wtp": lambda: market.willingness_to_pay(product, changes),
        "loyalty": market.loyalty_value,
        "path": lambda: market.price_path(product, as_number("change", " and ".join(changes.values()))),
        "sensitivity": lambda: market.sensitivity(product),
    }
    return show_table(tables[show](), saved, out=out)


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
    converged = findings.attrs["converged"]
    output.show(lambda: findings, converged=converged, table=findings)
    return 0 if converged else NOT_CONVERGED


def margins(
    file: Path,
    /,
    *columns: str,
    at: Annotated[list[str] | None, Parameter(negative="")] = None,
    rows: Path | None = None,
    kind: Literal["observed", "uncensored", "probability"] | None = None,
    prob: float = 0.95,
) -> int:
    """Print a saved fit's marginal effects.

    Args:
        file: What `fit --out` saved.
        columns: Whose effects; by default all.
        at: Values at which to hold a column, such as age=30,50. It may be repeated. Or mean, or median.
        rows: Or a file of rows, for the effects at each.
        kind: For a Tobit, what the effects are on.
        prob: The probability that each interval holds.
    """
    if at and rows:
        raise UsageError("Give --at or --rows, and not both.")
    centre = at[0] if at in (["mean"], ["median"]) else None
    saved, points = eb.load(file), centre or {name: text.split(",") for name, text in as_mapping("at", at).items()}
    return show_table(eb.margins(saved, columns or None, rows or points, kind=kind, prob=prob), saved)


def sensitivity(file: Path, /) -> int:
    """Print how much a saved fit depends on its prior."""
    return show_table(eb.sensitivity(saved := eb.load(file)), saved)


def compare(*files: Path, bayes_factor: Switch = False) -> int:
    """Rank saved fits to the same data, by leave-one-out.

    Args:
        files: What `fit --out` saved.
        bayes_factor: By marginal likelihoods instead, for fits whose priors you stated in Python.
    """
    return show_table(eb.compare(fits := _load_all(files), "bayes_factor" if bayes_factor else "loo"), *fits.values())


def table(
    *files: Path,
    format: Literal["text", "markdown", "html", "latex"] = "text",
    statistic: Literal["sd", "interval"] = "sd",
    digits: int | None = None,
    estimate: Literal["mean", "median"] = "mean",
    label: Repeated = None,
    caption: str | None = None,
    out: Path | None = None,
) -> int:
    """Print saved fits side by side.

    Args:
        files: What `fit --out` saved. Their names head the columns.
        format: Of what is printed.
        statistic: What stands under each mean.
        digits: How many decimals.
        estimate: What stands for each posterior.
        label: A name for a column of the data, such as "educ=Years of school". It may be repeated.
        caption: A line above the table.
        out: Also write it to this .txt, .md, .html or .tex file.
    """
    fits, labels = _load_all(files), as_mapping("label", label)
    result = eb.table(fits, statistic=statistic, digits=digits, estimate=estimate, labels=labels, caption=caption)
    if out:
        result.save(out)
    text = getattr(result, format)()
    output.show(lambda: text, **verdict_of(*fits.values()), formatted=text)
    return max(map(exit_code, fits.values()))


def _load_all(files: tuple[Path, ...]) -> "dict[str, eb.Fit]":
    distinct = len({file.stem for file in files}) == len(files)
    return {file.stem if distinct else str(file): eb.load(file) for file in files}


COMMANDS: list[Callable[..., int]] = [summary, report, simulate, inertia, margins, sensitivity, compare, table]
