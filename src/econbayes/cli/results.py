"""The commands that work on a saved fit."""

import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import econbayes as eb
from econbayes.cli.choice_options import as_mapping
from econbayes.cli.running import NOT_CONVERGED, UsageError, exit_code

if TYPE_CHECKING:
    import pandas as pd

Switch = Annotated[bool, Parameter(negative="")]


@Parameter(name="*", group="Respondents")
@dataclass(frozen=True)
class Respondents:
    by: str | None = None
    """A column of segments. A saved fit holds only the columns that its model uses; others come from --unit-data."""
    weights: str | None = None
    """A column of weights, likewise."""
    unit_data: Path | None = None
    """A file with a row for each unit."""


_EVERYONE = Respondents()


def summary(file: Path, /, *, prob: float = 0.95, units: Switch = False) -> int:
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


def report(
    file: Path,
    /,
    *,
    out: Annotated[list[Path], Parameter(negative="")],
    title: str | None = None,
    products: Path | None = None,
    holdout: str | None = None,
    holdout_tasks: str | None = None,
    unit_ids: Switch = False,
    prob: float = 0.95,
    respondents: Respondents = _EVERYONE,
) -> int:
    """Write a report of a saved fit.

    Args:
        file: What `fit --out` saved.
        out: A page (.html), a workbook (.xlsx) or each respondent's part-worths (.csv). It may be repeated.
        title: The heading.
        products: A file of the products with which the simulator starts.
        holdout: How many of each unit's last tasks validate a choice model, or 0, or a long file of held-out tasks.
        holdout_tasks: Or the tasks that do, such as "5,10".
        unit_ids: Put each respondent's part-worths in the workbook too.
        prob: The probability that each interval holds.
    """
    held: Any = True if holdout is None else (int(holdout) or False) if holdout.isdecimal() else holdout
    saved = eb.load(file)
    options: dict[str, Any] = asdict(respondents) | {"title": title, "unit_ids": unit_ids, "prob": prob}
    eb.report(saved, *out, products=products, holdout=holdout_tasks.split(",") if holdout_tasks else held, **options)
    print(saved.verdict)
    print(f"Wrote {', '.join(map(str, out))}", file=sys.stderr)
    return exit_code(saved)


def simulate(
    file: Path,
    products: Path | None = None,
    /,
    *,
    show: Literal["shares", "elasticities", "diversion", "curve", "best-price", "wtp", "loyalty", "path"] = "shares",
    versus: Path | None = None,
    product: str | None = None,
    change: Annotated[list[str] | None, Parameter(negative="")] = None,
    cost: float = 0.0,
    price: str | None = None,
    outside: bool = True,
    state: str = "steady",
    run: Literal["short", "long"] | None = None,
    rule: Literal["logit", "first_choice"] = "logit",
    population: Literal["sample", "new"] = "sample",
    prob: float = 0.95,
    out: Path | None = None,
    respondents: Respondents = _EVERYONE,
) -> int:
    """Simulate a market of products under a saved choice model.

    Args:
        file: What `fit --out` saved.
        products: A file with a row for each product. A column "product" or "name" names them.
        show: What to compute.
        versus: Another file of products. Shows the change in shares.
        product: For curve, best-price, wtp and path: which product.
        change: For wtp, a new value such as zoom=1, and it may be repeated. For path, the price, such as price=0.8.
        cost: For best-price: the cost of a unit.
        price: The price's column; by default the one so named.
        outside: Whether choosing nothing is on offer, if the fit has such an alternative.
        state: With loyalty, what units last bought: steady, last, none or a product.
        run: With loyalty, for elasticities and diversion.
        rule: How a unit chooses.
        population: The fit's own units, or new ones.
        prob: The probability that each interval holds.
        out: Also write the table to this CSV file.
    """
    from econbayes.presentation.spreadsheets import as_csv, csv_like

    changes = as_mapping("change", change)
    if show in ("curve", "best-price", "wtp", "path") and product is None:
        raise UsageError(f"--show {show} needs --product.")
    if (show in ("wtp", "path")) != bool(changes) or (versus and show != "shares"):
        raise UsageError("--change goes with --show wtp or path, which need it, and --versus only with shares.")
    options: dict[str, Any] = {"price": price, "outside": outside, "state": state, "rule": rule} | asdict(respondents)
    market = eb.Market(saved := eb.load(file), products, population=population, prob=prob, **options)
    tables: dict[str, Callable[[], pd.DataFrame]] = {
        "shares": lambda: market.difference(versus) if versus else market.shares(outside=True),
        "elasticities": lambda: market.elasticities(run),
        "diversion": lambda: market.diversion(run),
        "curve": lambda: market.demand_curve(product),
        "best-price": lambda: market.best_price(product, cost),
        "wtp": lambda: market.willingness_to_pay(product, changes),
        "loyalty": market.loyalty_value,
        "path": lambda: market.price_path(product, _number(*changes.values())),
    }
    table = tables[show]()
    if out:
        csv_like(table).write(out, as_csv(table))
    print(f"{saved.verdict}\n\n{table.to_string(float_format='{:.4g}'.format)}")
    return exit_code(saved)


def _number(*texts: str) -> float:
    try:
        (text,) = texts
        return float(text)
    except ValueError:
        raise UsageError("A path needs one new price, as in --change price=0.8.") from None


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
