"""The one call that writes a report."""

import warnings
from pathlib import Path

from econbayes.analysis.choice.respondents import POPULATIONS, ByUnit
from econbayes.analysis.fits import model_of
from econbayes.arguments import check_option, check_share
from econbayes.data.io.reading import Source
from econbayes.errors import ConvergenceWarning, ModelError
from econbayes.files import Target
from econbayes.inference.fit import Fit
from econbayes.presentation.contents import Contents, Holdout
from econbayes.presentation.page import PAGE, page
from econbayes.presentation.spreadsheets import WORKBOOK, as_csv, csv_like, workbook

_KINDS = {".html": PAGE, ".htm": PAGE, ".xlsx": WORKBOOK, ".csv": None}


def report(
    fit: Fit,
    *paths: Target,
    title: str | None = None,
    products: Source | None = None,
    holdout: Holdout = True,
    population: str = "whole",
    by: ByUnit = None,
    weights: ByUnit = None,
    unit_data: Source | None = None,
    unit_ids: bool = False,
    prob: float = 0.95,
) -> None:
    """Write a report of any fit. A file is replaced only if it is an earlier report.

    Args:
        fit: Any fit.
        paths: One or more files. `.html` is a self-contained page, `.xlsx` a workbook of the same tables, and `.csv`
            each respondent's part-worths, with their ids.
        title: The heading.
        products: For a choice model, the products with which the page's simulator starts, as in `Market`.
        holdout: How a choice model is validated. By default it is fitted again without each unit's last tasks. Give
            their number, or a list of tasks, or data that are held out already, or False.
        population, by, weights, unit_data: Whom averages stand for, and segments and weights, as in `Market`.
        unit_ids: Whether the workbook gets each respondent's part-worths too. A page never has ids.
        prob: What the intervals hold.
    """
    model_of(fit, object, "a model")
    check_share("prob", prob)
    check_option("population", population, POPULATIONS)
    suffixes = [Path(path).suffix.lower() for path in paths]
    if not paths or set(suffixes) - set(_KINDS):
        raise ModelError("Name the report's files, each ending in .html, .xlsx or .csv.")
    for path, suffix in zip(paths, suffixes, strict=True):
        if kind := _KINDS[suffix]:
            kind.check(path)
    contents = Contents(fit, title or "", products, holdout, population, by, weights, unit_data, prob)
    contents.title = title or ("Choice study" if contents.choice_model else fit.model.name)
    if not contents.choice_model and any(option is not None for option in (products, by, weights, unit_data)):
        raise ModelError("products=, by=, weights= and unit_data= apply only to the report of a choice model.")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it has been given once
        for path, suffix in zip(paths, suffixes, strict=True):
            if suffix == ".csv":
                csv_like(contents.respondents).write(path, as_csv(contents.respondents))
            elif suffix == ".xlsx":
                WORKBOOK.write(path, workbook(contents, unit_ids))
            else:
                PAGE.write(path, page(contents))
