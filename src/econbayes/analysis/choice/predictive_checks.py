"""Shares of the observed choices, beside those of choices drawn from the fitted model."""

import numpy as np
import pandas as pd

from econbayes.analysis.fits import choice_model_of
from econbayes.arrays import Floats
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.columns import label_text
from econbayes.inference.fit import Fit
from econbayes.inference.sandwich import sum_by_cluster
from econbayes.inference.summaries import interval

_REPLICA_VALUES = 2**23
_MOST_VALUES = 8  # of a number, beyond which it is cut at its quartiles
_REPEATS = "none", "up to a quarter", "up to a half", "up to three quarters", "more", "all"


def choice_checks(fit: Fit, draws: int | None, seed: int, prob: float = 0.95) -> pd.DataFrame:
    """By check and level: the `observed` share, and the `lower` and `upper` ends of the replicas' shares."""
    choices = (model := choice_model_of(fit)).choices
    draws = int(np.clip(_REPLICA_VALUES // len(choices.rows), 40, 200)) if draws is None else draws
    replicas = fit.posterior_predictive(draws=draws, seed=seed).values.T[np.argsort(np.argsort(choices.rows))]
    answers, counted = np.column_stack([choices.is_chosen, replicas]).astype(float), choices.signs > 0
    parts, columns = {}, choices.in_use([attribute.name for attribute in model.attributes], "used in the formula")
    if choices.alternative:
        labels = pd.Series(choices.alternative_labels[choices.rows])
        parts[choices.alternative] = _shares(answers[counted], labels[counted])
    for attribute in model.attributes:
        if attribute.name != choices.alternative:
            values = columns[attribute.name][is_shown := counted & ~choices.is_outside]
            if attribute.is_number and values.nunique() > _MOST_VALUES:
                values = pd.qcut(pd.to_numeric(values), 4, duplicates="drop")
            parts[attribute.name] = _shares(answers[is_shown], values)
    if choices.alternative and choices.n_tasks > choices.n_units and not (choices.worst or choices.question):
        parts["repeated choices"] = _repeats(choices, answers, model.coding.formula.has_state)
    table = pd.concat(parts, names=["check", "level"])
    ends = interval(table.to_numpy()[:, 1:], prob)
    return pd.DataFrame({"observed": table[0], "lower": ends[0], "upper": ends[1]})


def _shares(answers: Floats, values: "pd.Series[float]") -> pd.DataFrame:
    """How often a row with each value is chosen."""
    groups = pd.Categorical(values).remove_unused_categories()
    codes = groups.codes[is_known := groups.codes >= 0].astype(np.int64)
    shares = sum_by_cluster(answers[is_known], codes) / np.bincount(codes)[:, None]
    return pd.DataFrame(shares, [label_text(level) for level in groups.categories])


def _repeats(choices: ChoiceData, answers: Floats, follows_observed: bool) -> pd.DataFrame:
    """The share of all later tasks, and then of the units by their own shares.

    With `last_choice()` a replica's choice follows the observed one, so that is what it can repeat.
    """
    picks = np.add.reduceat(answers * choices.alternative_of_row[:, None], choices.task_starts)
    is_later = np.diff(choices.unit_of_task) == 0
    repeats = (picks[1:] == picks[:-1, : 1 if follows_observed else None])[is_later].astype(float)
    unit = np.unique(choices.unit_of_task[1:][is_later], return_inverse=True)[1]
    by_unit = sum_by_cluster(repeats, unit) / np.bincount(unit)[:, None]
    bands = np.ceil(4 * by_unit) + (by_unit == 1)
    rows = [repeats.mean(axis=0), *((bands == band).mean(axis=0) for band in range(len(_REPEATS)))]
    return pd.DataFrame(rows, ["overall", *(f"units with {name}" for name in _REPEATS)])
