"""Tables of posterior means, standard deviations and intervals."""

import functools
import html
import math
import textwrap
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from econbayes.arguments import check_share
from econbayes.arrays import Array, Floats
from econbayes.inference.diagnostics.verdict import diagnose
from econbayes.inference.sampler import Quantity

_DECIMALS = {"ess_bulk": 0, "ess_tail": 0, "r_hat": 3}
FILLED = 4000
_TAIL = 0.01
_TAIL_SHARE = 0.25  # of the variance. That tail holds 0.08 of a normal's, and about this of a Student t's with 4 df
_FEWEST_DRAWS = 300
MEDIAN_NOTE = "Long tails make some means and sds unstable, so go by the medians and intervals."


class Summary(pd.DataFrame):
    """A data frame that prints the run's verdict above itself. Frames derived from it are plain ones."""

    _metadata: ClassVar[list[str]] = ["verdict"]
    verdict = ""

    def __repr__(self) -> str:
        return as_text(self, self.verdict, most_rows=pd.get_option("display.max_rows"))

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.verdict)}</p>{super()._repr_html_()}"  # type: ignore[misc]


def as_text(table: pd.DataFrame, verdict: str, most_rows: int | None = None) -> str:
    cut = bool(most_rows and len(table) > most_rows)
    shown = pd.DataFrame(table.iloc[:most_rows] if cut else table)
    text = pd.DataFrame(
        {
            name: [
                _format(str(name), *pair)
                for pair in zip(column, spreads(shown) if "sd" in shown else column, strict=True)
            ]
            for name, column in shown.items()
        },
        index=shown.index,
    ).to_string(col_space=7)
    verdict = f"{verdict} {MEDIAN_NOTE}" if {"median", "mean"} <= set(table) else verdict
    return f"{textwrap.fill(verdict, 100)}\n\n{text}" + (
        f"\n… and {len(table) - len(shown):,} more rows" if cut else ""
    )


def spreads(table: pd.DataFrame) -> "pd.Series[float]":
    """What each row's precision goes by: its sd, unless long tails have taken that beyond half its interval."""
    if not {"median", "lower", "upper"} <= set(table):
        return table["sd"]
    return pd.concat([table["sd"], (table["upper"] - table["lower"]) / 2], axis=1).min(axis=1)


def _format(column: str, value: object, sd: object) -> str:
    """An estimate gets the decimals that give its row's sd three digits."""
    if not (isinstance(value, float) and isinstance(sd, float)):
        return str(value)
    if column in _DECIMALS:
        return f"{value:.{_DECIMALS[column]}f}"
    return f"{value:.{max(0, 2 - math.floor(math.log10(sd)))}f}" if 1e-8 < sd < 1e12 else f"{value:.4g}"


def with_verdict(table: pd.DataFrame, verdict: str) -> Summary:
    summary = Summary(table)
    summary.verdict = verdict
    return summary


def interval(draws: Array, prob: float, hdi: bool = False) -> Floats:
    """The lower and upper ends, along a new first axis, of intervals over the last axis."""
    check_share("prob", prob)
    if not hdi:
        return np.asarray(np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=-1), dtype=float)
    from arviz_stats.base import array_stats

    return np.moveaxis(np.asarray(array_stats.hdi(draws, prob, axis=-1), dtype=float), -1, 0)


def filled_out(draws: Array) -> Floats:
    """Many draws, along the first axis, in place of a few independent ones of a nearly normal quantity.

    They follow Student's t for the next such draw, so their intervals hold what they should, and keep the mean.
    """
    return np.asarray(draws.mean(axis=0) + np.tensordot(_t_weights(len(draws)), draws - draws.mean(axis=0), 1))


@functools.cache
def _t_weights(count: int) -> Floats:
    rng = np.random.default_rng(0)
    half = rng.standard_normal((FILLED // 2, count)) * np.sqrt(
        (1 + 1 / count) / rng.chisquare(count - 1, (FILLED // 2, 1))
    )
    return np.vstack([half, -half])


def interval_of(quantity: Quantity, prob: float, hdi: bool) -> tuple[float, float]:
    """In closed form where there is one."""
    check_share("prob", prob)
    if not quantity.exact:
        lower, upper = interval(quantity.draws.ravel(), prob, hdi)
        return float(lower), float(upper)
    exact, below = quantity.exact(), (1 - prob) / 2
    if hdi:
        from scipy.optimize import minimize_scalar

        below = minimize_scalar(
            lambda p: exact.ppf(p + prob) - exact.ppf(p), bounds=(0, 1 - prob), options={"xatol": 1e-9}
        ).x
    return float(exact.ppf(below)), float(exact.ppf(below + prob))


def _moments(quantity: Quantity) -> tuple[float, float]:
    if quantity.exact:
        return (exact := quantity.exact()).mean(), exact.std()
    return quantity.draws.mean(), quantity.draws.std(ddof=min(1, quantity.draws.size - 1))


def has_long_tails(quantity: Quantity) -> bool:
    """Whether its sd is infinite, or rests on so few draws that another seed would give another."""
    if quantity.exact:
        return not np.isfinite(quantity.exact().std())
    if quantity.draws.size < _FEWEST_DRAWS:
        return False
    squares = (quantity.draws.ravel() - np.median(quantity.draws)) ** 2.0
    count = round(_TAIL * len(squares))
    return bool(np.partition(squares, -count)[-count:].sum() > _TAIL_SHARE * squares.sum())


def median_of(quantity: Quantity) -> float:
    return float(quantity.exact().median() if quantity.exact else np.median(quantity.draws))


def led_by_medians(table: pd.DataFrame, quantities: Sequence[Quantity]) -> pd.DataFrame:
    """If any row's quantity has long tails, the table gains a first column of medians."""
    if any(map(has_long_tails, quantities)):
        table.insert(0, "median", list(map(median_of, quantities)))
    return table


def summarise(quantities: Sequence[Quantity], prob: float, hdi: bool) -> pd.DataFrame:
    rows = {quantity.name: (*_moments(quantity), *interval_of(quantity, prob, hdi)) for quantity in quantities}
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["mean", "sd", "lower", "upper"], dtype=float)
    return led_by_medians(table, quantities).join(diagnose(quantities).round({"ess_bulk": 0, "ess_tail": 0}))


def summarise_units(draws: xr.Dataset, moments: xr.Dataset, prob: float, hdi: bool, as_normal: bool) -> pd.DataFrame:
    """A row for each unit and term. A unit's `sigma`, if it has one, follows its terms."""
    parts = []
    for name, variable in draws.items():
        if as_normal:
            check_share("prob", prob)
            mean, sd = moments[name].values
            ends = mean + np.multiply.outer(special.ndtri([(1 - prob) / 2, (1 + prob) / 2]), sd)
        else:
            ends = interval(np.moveaxis(variable.values.reshape(-1, *variable.shape[2:]), 0, -1), prob, hdi)
        parts.append(np.concatenate([moments[name].values, ends]).reshape(4, draws.sizes["unit"], -1))
    terms = [*draws["term"].values, *(name for name in draws if name != "coef")]
    index = pd.MultiIndex.from_product([draws["unit"].values, terms], names=["unit", "term"])
    return pd.DataFrame(np.concatenate(parts, axis=2).reshape(4, -1).T, index, ["mean", "sd", "lower", "upper"])
