"""The report as one HTML page, which needs nothing else and asks nothing of the network."""

import math
import zlib
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from econbayes.data.columns import label_text
from econbayes.files import FileKind
from econbayes.presentation.contents import Contents, Table
from econbayes.presentation.findings import findings, scope, trust
from econbayes.presentation.names import heading, number_text
from econbayes.presentation.pictures import pictures
from econbayes.presentation.simulator import simulator_data
from econbayes.version import __version__

PAGE = FileKind("report", lambda file: b'<meta name="generator" content="econbayes' in file.read(400))

_DECIMALS = {"ess_bulk": 0, "ess_tail": 0, "r_hat": 3, "tasks": 0, "units": 0, "log_score": 3, "log_score_se": 3}


def page(contents: Contents) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("econbayes.presentation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    views, verdict, has_appendix = list(map(_view, contents.tables)), trust(contents), "appendix" in contents.sections
    simulator = simulator_data(contents) if contents.shares else None
    text = environment.get_template("report.html").render(
        title=contents.title,
        version=__version__,
        trust=verdict,
        scope=scope(contents),
        findings=findings(contents) if "findings" in contents.sections and verdict.level != "bad" else [],
        tables=[view for view in views if view["section"] != "appendix"],
        simulator=simulator and simulator | {"key": f"econbayes {zlib.crc32(repr(simulator).encode())}"},
        appendix=[view for view in views if view["section"] == "appendix"],
        facts=contents.facts if has_appendix else [],
        plots=list(pictures(contents)) if has_appendix else [],
    )
    return text.encode()


def _view(table: Table) -> dict[str, Any]:
    """The table as text, and where it has bars their places in percent."""
    frame = table.frame
    view: dict[str, Any] = {"section": table.section, "title": table.title, "note": table.note, "bars": None}
    if table.bars is None:
        cells: list[Any] = [[_cell(table, str(name), row) for name in frame] for _, row in frame.iterrows()]
        return view | {"headings": list(map(heading, frame)), "rows": _rows(frame.index, cells)}
    overall, parts = table.overall, [part[["mean", "lower", "upper"]] for part in table.parts.values()]
    low, high = min(overall["lower"].min(), 0), max(overall["upper"].max(), 0)
    places = ((parts[0].assign(zero=0) - low) / (high - low or 1) * 100).round(2).to_dict("records")
    texts = [part.map(number_text, decimals=table.bars, percent=bool(table.percent)) for part in parts]
    cells = [[tuple(text.iloc[row]) for text in texts] for row in range(len(places))]
    bars = _rows(overall.index, [(row[0], place) for row, place in zip(cells, places, strict=True)])
    return view | {
        "bars": bars,
        "headings": list(table.parts) if parts[1:] else [],
        "rows": _rows(overall.index, cells),
    }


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
        return number_text(value, _DECIMALS.get(column, 1), column in table.percent)
    if 1e-8 < sd < 1e12:
        return number_text(value, max(0, 1 - math.floor(math.log10(sd))))
    return (
        number_text(value, 0)
        if not abs(value) < 1000 and abs(value) < 1e12
        else f"{value:.3g}".replace("-", "−").replace("nan", "")
    )
