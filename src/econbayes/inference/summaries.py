"""Tables of posterior means, standard deviations and intervals."""

import html
import numbers
import textwrap
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Array, Floats
from econbayes.errors import ModelError
from econbayes.inference.diagnostics import diagnose
from econbayes.inference.model import Quantity


class Summary(pd.DataFrame):
    """A data frame that prints the run's verdict above itself. Frames derived from it are plain ones."""

    _metadata: ClassVar[list[str]] = ["verdict"]
    verdict = ""

    def __repr__(self) -> str:
        return as_text(self, self.verdict, most_rows=pd.get_option("display.max_rows"))

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.verdict)}</p>{super()._repr_html_()}"  # type: ignore[misc]


def as_text(table: pd.DataFrame, verdict: str, most_rows: int | None = None) -> str:
    formats: Any = {"ess_bulk": "{:.0f}".format, "ess_tail": "{:.0f}".format, "r_hat": "{:.3f}".format}
    text = table.to_string(float_format="{:#.4g}".format, formatters=formats, max_rows=most_rows)
    return f"{textwrap.fill(verdict, 100)}\n\n{text}"


def with_verdict(table: pd.DataFrame, verdict: str) -> Summary:
    summary = Summary(table)
    summary.verdict = verdict
    return summary


def check_prob(prob: float) -> None:
    if not isinstance(prob, numbers.Real) or not 0 < prob < 1:
        raise ModelError(f"prob must lie between 0 and 1, as in 0.95, not {prob!r}.")


def interval(draws: Array, prob: float, hdi: bool = False) -> Floats:
    """The lower and upper ends, along a new first axis, of intervals over the last axis."""
    check_prob(prob)
    if not hdi:
        return np.asarray(np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=-1), dtype=float)
    from arviz_stats.base import array_stats

    return np.moveaxis(np.asarray(array_stats.hdi(draws, prob, axis=-1), dtype=float), -1, 0)


def summarise(quantities: Sequence[Quantity], prob: float, hdi: bool) -> pd.DataFrame:
    draws = np.stack([quantity.draws.ravel() for quantity in quantities])
    lower, upper = interval(draws, prob, hdi)
    diagnostics = diagnose(quantities)
    sd = draws.std(axis=1, ddof=min(1, draws.shape[1] - 1))
    table = pd.DataFrame(
        {"mean": draws.mean(axis=1), "sd": sd, "lower": lower, "upper": upper}, index=diagnostics.index
    )
    return table.join(diagnostics.round({"ess_bulk": 0, "ess_tail": 0}))


def summarise_units(draws: xr.Dataset, moments: xr.Dataset, prob: float, hdi: bool) -> pd.DataFrame:
    """A row for each unit and term."""
    values = draws["coef"].values
    columns: dict[str, Any] = dict(zip(("mean", "sd"), moments["coef"].values, strict=True))
    columns["lower"], columns["upper"] = interval(np.moveaxis(values.reshape(-1, *values.shape[2:]), 0, -1), prob, hdi)
    index = pd.MultiIndex.from_product([draws["unit"].values, draws["term"].values], names=["unit", "term"])
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()}, index=index)
