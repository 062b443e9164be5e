"""How well choice models predict choices that they were not fitted to."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from econbayes.analysis.choice.new_units import score_new_units
from econbayes.analysis.choice.respondents import ByUnit, Segments
from econbayes.analysis.fits import choice_model_of
from econbayes.arrays import Floats
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.holdout import retold
from econbayes.data.io.reading import Source
from econbayes.errors import DataError, ModelError
from econbayes.inference.fit import Fit
from econbayes.models.choice.classes import HasClasses
from econbayes.models.choice.model import ChoiceModel
from econbayes.models.choice.tasks import Tasks
from econbayes.models.hierarchical.choices import HierarchicalChoiceModel


def _task_scores(fit: Fit, model: ChoiceModel, tasks: Tasks, unit_data: Source | None) -> Floats:
    """Each task's hit and log score, (2, task), from the probabilities averaged over draws. A tie shares its hit."""
    choices, mean = tasks.choices, np.empty(len(tasks.choices.rows))
    for rows, draws in model.probabilities(fit, tasks, unit_data if model.units else None):
        mean[rows] = draws.mean(axis=1)
    is_best = mean >= np.maximum.reduceat(mean, choices.task_starts)[choices.task_of_row] * (1 - 1e-9)
    hits = is_best[choices.is_chosen] / np.add.reduceat(is_best, choices.task_starts, dtype=float)
    return np.array([hits, np.log(mean[choices.is_chosen] + 1e-300)])


def _means_and_errors(scores: Floats, choices: ChoiceData, weights: Floats) -> tuple[Floats, Floats]:
    """Weighted means over tasks of `scores` (…, task), and their standard errors with tasks clustered by unit."""
    share = weights[choices.unit_of_task] / weights[choices.unit_of_task].sum()
    mean, count = scores @ share, np.count_nonzero(weights)
    by_unit = np.add.reduceat((scores - mean[..., None]) * share, choices.unit_starts, axis=-1)
    return mean, np.sqrt((by_unit**2).sum(axis=-1) * (count / (count - 1) if count > 1 else np.nan))


def held_out_tasks(model: ChoiceModel, data: Source | ChoiceData) -> Tasks:
    tasks = model.tasks_to_predict(data if isinstance(data, ChoiceData) else ChoiceData(data, **model.roles))
    if model.has_data and (retold(model.choices, tasks.choices) >= 0).any():
        raise DataError("These tasks were in the fit, so they cannot validate it. Hold some out with ChoiceData.split.")
    return tasks


def validate(
    fit: Fit, data: Source, *, by: ByUnit = None, weights: ByUnit = None, unit_data: Source | None = None
) -> pd.DataFrame:
    """The hit rate and the mean log score on held-out tasks, beside those of a pooled logit and of chance.

    `data` has the fitted data's layout, as from `ChoiceData.split`. The other arguments are as in `Market`.
    """
    model = choice_model_of(fit)
    tasks = held_out_tasks(model, data)
    choices, scores = tasks.choices, {"model": _task_scores(fit, model, tasks, unit_data)}
    if pooled := model.pooled_baseline():
        scores["pooled logit"] = _task_scores(pooled.fit(seed=fit.seed, progress=False), pooled, tasks, None)
    scores["chance"] = np.array([1 / choices.task_sizes, -np.log(choices.task_sizes)])

    segments, position = Segments(model, by, weights, unit_data), model.known_units(choices)
    if (position < 0).any() and (by is not None or weights is not None):
        raise DataError("by= and weights= apply to the units of the fit, and these data have others.")
    tables = []
    for segment_weights in segments.weights[:, position] if (position >= 0).all() else [choices.unit_weights]:
        with np.errstate(invalid="ignore"):  # a segment may have no held-out task
            mean, error = _means_and_errors(np.array(list(scores.values())), choices, segment_weights)
        columns: dict[str, Any] = {"hit_rate": mean[:, 0], "hit_rate_se": error[:, 0], "log_score": mean[:, 1]}
        columns |= {"log_score_se": error[:, 1], "tasks": np.count_nonzero(segment_weights[choices.unit_of_task])}
        tables.append(pd.DataFrame(columns, index=list(scores)))
    return segments.stack(tables)


class HeldOut(NamedTuple):
    fit: Fit  # to the tasks that were kept
    choices: ChoiceData
    scores: Floats  # (2, task): each unit's mean hit and log score, in each of its tasks


def score_held_out(
    model: ChoiceModel,
    last: int | None,
    tasks: Collection[object] | None,
    units: float | None,
    seed: int,
    options: Mapping[str, Any],
) -> HeldOut:
    if tasks is not None and model.coding.formula.has_state:
        raise ModelError("With last_choice(), tasks cannot be taken from the middle of a history. Use last=.")
    kept_choices, held_choices = model.choices.split(last, tasks=tasks, units=units, seed=seed)
    fit = (part := model.with_choices(kept_choices)).fit(seed=seed, **options)
    held, unit_data = part.tasks_to_predict(held_choices), model.unit_table
    by_unit = np.add.reduceat(_task_scores(fit, part, held, unit_data), held.choices.unit_starts, axis=1)
    if units is not None and isinstance(part, HierarchicalChoiceModel):
        by_unit[1] = score_new_units(fit, part, held, unit_data)
    elif units is not None and isinstance(part, HasClasses):
        by_unit[1] = part.score_new_units(fit, held, unit_data)
    # Spread evenly over a unit's tasks, whose order may differ from one model to the next.
    return HeldOut(fit, held.choices, (by_unit / np.bincount(held.choices.unit_of_task))[:, held.choices.unit_of_task])


def compare_held_out(results: Iterable[HeldOut], reference: int | None = None) -> pd.DataFrame:
    """With differences from the model at that position, or else from the best."""
    all_choices, by_model, converged = zip(
        *((one.choices, one.scores, one.fit.converged) for one in results), strict=True
    )
    choices, scores = all_choices[0], np.array(by_model)
    mean, _ = _means_and_errors(scores, choices, choices.unit_weights)
    gaps = scores[:, 1] - scores[mean[:, 1].argmax() if reference is None else reference, 1]
    difference, error = _means_and_errors(gaps, choices, choices.unit_weights)
    return pd.DataFrame(
        {"hit_rate": mean[:, 0], "log_score": mean[:, 1], "difference": difference, "se": error, "converged": converged}
    )


def hold_out_choices(
    models: Mapping[Any, ChoiceModel],
    last: int | None,
    tasks: Collection[object] | None,
    units: float | None,
    seed: int,
    options: Mapping[str, Any],
) -> pd.DataFrame:
    """As `eb.holdout`."""
    first = next(iter(models.values())).choices
    for name, model in models.items():
        if model.choices.n_tasks != first.n_tasks or (retold(first, model.choices) < 0).any():
            raise DataError(f"The model {name!r} has other tasks or choices than the first, so scores cannot compare.")
    table = compare_held_out(score_held_out(model, last, tasks, units, seed, options) for model in models.values())
    # A new unit's score learns from its earlier choices, and its hits would not.
    table = table.set_axis(pd.Index(list(models))).drop(columns=["hit_rate"] * (units is not None))
    return table.sort_values("log_score", ascending=False)
