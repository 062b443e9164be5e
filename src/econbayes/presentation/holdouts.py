"""The validation that a report of a choice model makes for itself."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd

from econbayes.analysis.choice.validation import validate
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.io.reading import Source
from econbayes.errors import ConvergenceWarning, DataError, ModelError, PriorWarning
from econbayes.inference.fit import Fit
from econbayes.models.choice.model import ChoiceModel

Holdout = bool | int | Collection[object] | Source

_REFIT_SWEEPS = 1000
_MOST_REFIT_UNITS = 20_000  # beyond which the model is fitted again only on request


def validation(
    fit: Fit, holdout: Holdout, has_rows: bool, options: Mapping[str, Any]
) -> tuple[str, pd.DataFrame] | None:
    """What was held out, in words, and the table of `validate`, which takes the `options`."""
    model = cast(ChoiceModel, fit.model)
    if holdout is False or (holdout is True and not (has_rows and len(model.unit_ids) <= _MOST_REFIT_UNITS)):
        return None
    if not isinstance(holdout, int | list | tuple | set):
        return "The tasks are ones that the model was not fitted to.", validate(fit, cast(Source, holdout), **options)
    what, (kept, held) = _split(model, holdout)
    by_id = {
        name: model.unit_columns([column], options["unit_data"])[column] if isinstance(column, str) else column
        for name, column in ((name, options[name]) for name in ("by", "weights"))
        if held.unit_ids.isin(kept.unit_ids).all()
    }
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # only means are used
        warnings.simplefilter("ignore", PriorWarning)
        again = model.with_choices(kept).fit(draws=min(fit.sweeps, _REFIT_SWEEPS), seed=fit.seed)
        return what, validate(again, held, unit_data=model.unit_table, **by_id)


def _split(model: ChoiceModel, holdout: Any) -> tuple[str, tuple[ChoiceData, ChoiceData]]:
    choices, again = model.choices, "The model was fitted again without {}, and scored on those."
    if not isinstance(holdout, int):
        if model.coding.formula.has_state:
            raise ModelError("With last_choice(), tasks cannot be taken from the middle of a history. Give a number.")
        return again.format(f"the tasks {', '.join(map(str, holdout))}"), choices.split(tasks=holdout)
    usual = np.median(np.bincount(choices.unit_of_task))
    count = (2 if usual >= 8 else 1) if holdout is True else holdout
    try:
        if holdout is not True or usual > 1:
            return again.format(f"each respondent's last {f'{count} tasks' if count > 1 else 'task'}"), choices.split(
                count
            )
    except DataError:  # the tasks have no order
        if holdout is not True:
            raise
    return again.format("a random fifth of the respondents"), choices.split(units=0.2)
