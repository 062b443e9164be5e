"""The report as one HTML page, which needs nothing else and asks nothing of the network."""

import base64
import io
import math
from collections.abc import Callable, Iterator
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib import pyplot

from econbayes import plot
from econbayes.data.columns import label_text
from econbayes.errors import DataError, ModelError
from econbayes.files import FileKind
from econbayes.inference.fit import Fit
from econbayes.presentation.contents import Contents, Table
from econbayes.presentation.simulator import simulator_data
from econbayes.version import __version__

PAGE = FileKind("report", lambda file: b'<meta name="generator" content="econbayes' in file.read(400))

_HEADINGS = {"sd": "SD", "ess_bulk": "ESS, bulk", "ess_tail": "ESS, tail", "r_hat": "R-hat", "rlh": "RLH"}
_HEADINGS |= {"p_random": "Random"}
_DECIMALS = {"ess_bulk": 0, "ess_tail": 0, "r_hat": 3, "tasks": 0, "units": 0, "log_score": 3, "log_score_se": 3}
_PLOTS: dict[str, Callable[[Fit], Any]] = {
    "Coefficients, with 50% and 95% intervals.": plot.forest,
    "The distribution across the population, with a 95% band.": plot.density,
    "The outcomes beside those that the model would give. They should lie among them.": plot.predictive_check,
    "Priors and posteriors. Where the two are alike, the data said little.": plot.prior_posterior,
    "Each chain's draws in order. They should overlap, with no trend.": plot.trace,
}


def page(contents: Contents) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("econbayes.presentation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    model = contents.choice_model
    text = environment.get_template("report.html").render(
        title=contents.title,
        version=__version__,
        fit=contents.fit,
        facts=contents.facts,
        percent=f"{100 * contents.prob:g}%",
        preferences=list(map(_view, contents.preferences)),
        simulator=model and model.is_logit and simulator_data(contents, model),
        tables=list(map(_view, contents.checks + contents.estimates)),
        plots=list(_plots(contents)),
    )
    return text.encode()


def _plots(contents: Contents) -> Iterator[tuple[str, str]]:
    for caption, draw in _PLOTS.items():
        if draw is plot.predictive_check and not contents.has_rows:
            continue
        try:
            with pyplot.ioff():
                figure = draw(contents.fit)
        except (ModelError, DataError):  # this model has no such plot, or its fit was saved without the data for it
            continue
        figure.savefig(picture := io.BytesIO(), format="png", dpi=150)
        pyplot.close(figure)
        yield caption, base64.b64encode(picture.getvalue()).decode()


def _view(table: Table) -> dict[str, Any]:
    """The table as text, and where it has bars their places in percent."""
    frame = table.frame
    view: dict[str, Any] = {"title": table.title, "note": table.note, "bars": None}
    if not table.bars:
        cells: list[Any] = [[_cell(table, str(name), row) for name in frame] for _, row in frame.iterrows()]
        headings = [
            _HEADINGS.get(name, name.replace("_se", ", s.e.").replace("_", " ").capitalize())
            for name in map(str, frame)
        ]
        return view | {"headings": headings, "rows": _rows(frame.index, cells)}
    segments = frame.index.get_level_values(0).unique().tolist() if frame.index.names[0] == "segment" else []
    parts = [frame.xs(segment) for segment in segments] or [frame]
    low, high = min(parts[0]["lower"].min(), 0), max(parts[0]["upper"].max(), 0)
    places = (parts[0][["mean", "lower", "upper"]].assign(zero=0) - low) / (high - low or 1) * 100
    decimals = 1 if table.percent else 0
    texts = [
        part[["mean", "lower", "upper"]].map(lambda x: _number(x, decimals, bool(table.percent))) for part in parts
    ]
    cells = [[tuple(text.iloc[row]) for text in texts] for row in range(len(places))]
    bars = _rows(
        parts[0].index, [(row[0], place) for row, place in zip(cells, places.round(2).to_dict("records"), strict=True)]
    )
    return view | {"bars": bars, "headings": list(map(label_text, segments)), "rows": _rows(parts[0].index, cells)}


def _rows(index: pd.Index, cells: list[Any]) -> list[dict[str, Any]]:
    """With two levels, the first heads a group of rows."""
    keys = [key if isinstance(key, tuple) else (None, key) for key in index]
    return [
        {
            "group": key[0] is not None and (not at or key[0] != keys[at - 1][0]) and label_text(key[0]),
            "label": label_text(key[1]),
            "cells": row,
        }
        for at, (key, row) in enumerate(zip(keys, cells, strict=True))
    ]


def _cell(table: Table, column: str, row: "pd.Series[Any]") -> str:
    value, sd = row[column], row.get("sd", np.nan)
    if "median" in row and "sd" in row:  # long tails may have taken the sd far beyond the interval
        sd = min(sd, (row["upper"] - row["lower"]) / 2)
    if column in table.percent or column in _DECIMALS:
        return _number(value, _DECIMALS.get(column, 1), column in table.percent)
    if 1e-8 < sd < 1e12:
        return _number(value, max(0, 1 - math.floor(math.log10(sd))), False)
    return "" if np.isnan(value) else f"{value:.3g}".replace("-", "−")


def _number(value: float, decimals: int, percent: bool) -> str:
    return "" if np.isnan(value) else f"{value:z,.{decimals}{'%' if percent else 'f'}}".replace("-", "−")
