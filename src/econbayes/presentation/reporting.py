"""The one call that writes a report."""

import math
import numbers
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from econbayes.analysis.choice.respondents import POPULATIONS, ByUnit
from econbayes.analysis.fits import model_of
from econbayes.analysis.market.market import Market, units_of
from econbayes.arguments import check_option, check_share
from econbayes.data.choice.prohibitions import as_list
from econbayes.data.columns import label_text
from econbayes.data.io.reading import Source
from econbayes.errors import ConvergenceWarning, ModelError
from econbayes.files import Target
from econbayes.inference.fit import Fit
from econbayes.presentation.contents import SECTIONS, Contents
from econbayes.presentation.holdouts import Holdout
from econbayes.presentation.names import Names
from econbayes.presentation.page import PAGE, page
from econbayes.presentation.spreadsheets import as_csv, csv_like
from econbayes.presentation.workbook import WORKBOOK, workbook

_KINDS = {".html": PAGE, ".htm": PAGE, ".xlsx": WORKBOOK, ".csv": None}


def report(
    fit: Fit,
    *paths: Target,
    title: str | None = None,
    products: Source | Market | None = None,
    costs: Mapping[Any, float] | None = None,
    sections: Collection[str] = SECTIONS,
    labels: Mapping[Any, str] | None = None,
    holdout: Holdout = True,
    population: str | None = None,
    by: ByUnit = None,
    weights: ByUnit = None,
    unit_data: Source | None = None,
    unit_ids: bool = False,
    prob: float = 0.95,
) -> None:
    """Write a report of any fit. A file is replaced only if it is an earlier report.

    Args:
        fit: Any fit.
        paths: One or more files. `.html` is a self-contained page, `.xlsx` a workbook like it, and `.csv`
            each respondent's part-worths, with their ids.
        title: The heading.
        products: For a choice model, the simulator's base case. It is a table as in `Market`, or a market, whose rule,
            exponent, calibration and units then hold too.
        costs: Maps products to what a sale costs, for the simulator's profit.
        sections: Some of "findings", "importances", "part_worths", "scores", "reach", "effects", "simulator",
            "segments" and "appendix". The statement of how far to trust the results is always there.
        labels: Maps the data's columns and levels to the names that the reader sees.
        holdout: How a choice model is validated. By default it is fitted again without each unit's last tasks. Give
            their number, or a list of tasks, or data that are held out already, or False.
        population, by, weights, unit_data: Whom averages stand for, and segments and weights, as in `Market`.
        unit_ids: Whether the workbook gets each respondent's part-worths too. A page never has ids.
        prob: What the intervals hold.
    """
    model_of(fit, object, "a model")
    check_share("prob", prob)
    given = {"population": population, "by": by, "weights": weights, "unit_data": unit_data}
    whom: dict[str, Any] = units_of(products, fit) if isinstance(products, Market) else given | {"population": "whole"}
    whom |= {name: option for name, option in given.items() if option is not None}
    check_option("population", whom["population"], POPULATIONS)
    for section in (sections := as_list(sections)):
        check_option("A section", section, SECTIONS)
    costs = {label_text(name): cost for name, cost in (costs or {}).items()}
    if not all(isinstance(cost, numbers.Real) and math.isfinite(cost) for cost in costs.values()):
        raise ModelError('costs maps products to numbers, as in {"ours": 2.5}.')
    suffixes = [Path(path).suffix.lower() for path in paths]
    if not paths or set(suffixes) - set(_KINDS):
        raise ModelError("Name the report's files, each ending in .html, .xlsx or .csv.")
    for path, suffix in zip(paths, suffixes, strict=True):
        if kind := _KINDS[suffix]:
            kind.check(path)
    contents = Contents(
        fit, "", products, holdout, **whom, prob=prob, sections=sections, names=Names(labels or {}), costs=costs
    )
    kind_of_study = (
        "MaxDiff study" if contents.is_maxdiff else "Choice study" if contents.choice_model else fit.model.name
    )
    contents.title = title or kind_of_study
    if not contents.choice_model and any(option is not None for option in (products, by, weights, unit_data)):
        raise ModelError("products=, by=, weights= and unit_data= apply only to the report of a choice model.")
    if contents.choice_model and set(suffixes) != {".csv"}:
        _ = contents.segments  # one that is too small is refused before any work
    if costs:
        contents.check_costs()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it has been given once
        for path, suffix in zip(paths, suffixes, strict=True):
            if suffix == ".csv":
                csv_like(contents.respondents).write(path, as_csv(contents.respondents))
            elif suffix == ".xlsx":
                WORKBOOK.write(path, workbook(contents, unit_ids))
            else:
                PAGE.write(path, page(contents))
