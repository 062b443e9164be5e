"""Fits models to part of their data, and scores them on the rest."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from econbayes.analysis.choice.validation import hold_out_choices
from econbayes.analysis.comparing.comparison import align, group_log_likelihoods, units_to_leave_out
from econbayes.arguments import check_share, generator, whole_number
from econbayes.arrays import Flags, Floats, Integers
from econbayes.errors import DataError, ModelError
from econbayes.models.choice.model import ChoiceModel
from econbayes.models.row_model import RowModel

_DRAWS = 1000


def holdout(
    models: Mapping[Any, Any],
    last: int | None = None,
    *,
    tasks: Collection[object] | None = None,
    units: float | None = None,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Fit each model to part of its data, and score it on the rest. The best comes first.

    Args:
        models: Unfitted models of the same data, by name.
        last, tasks, units: What to hold out, as in `ChoiceData.split`. A held-out unit is scored on all its outcomes
            jointly, which tests the population's shape. Held-out tasks or rows test the units' own estimates. In a
            table of rows, `last` goes by their order, and without any model's units or clusters each row is a unit.
        seed: Of the split and of the fits.
        options: For `fit`.

    Returns:
        For each model the `log_score` per task or row, its `difference` from the best model's with a standard error
        `se`, and whether the fit `converged`. For held-out tasks, the `hit_rate` comes first.
    """
    given = list(models.values()) if isinstance(models, Mapping) else []
    if given and all(isinstance(model, ChoiceModel) for model in given):
        return hold_out_choices(models, last, tasks, units, seed, options)
    if not given or not all(isinstance(model, RowModel) for model in given):
        raise ModelError(
            'models must map names to unfitted choice models, or to models of rows: {"pooled": model, ...}.'
        )
    if tasks is not None or (last is None) == (units is None):
        raise ModelError("Say which rows to hold out with one of last= and units=.")
    orders = align(models)
    groups = units_to_leave_out(models, orders)
    groups = np.arange(len(given[0].rows)) if groups is None else groups
    is_held = _held_rows(groups, last, units, seed)
    backs = [np.argsort(order) for order in orders.values()]
    results = [
        _scores(model, groups[back], is_held[back], last is None, seed, options)
        for model, back in zip(given, backs, strict=True)
    ]
    counts = np.bincount(groups, is_held)
    scores, counts = np.array([by_group for by_group, _ in results])[:, counts > 0], counts[counts > 0]
    gaps = scores - scores[scores.sum(axis=1).argmax()]
    difference = gaps.sum(axis=1) / counts.sum()
    error = np.linalg.norm(gaps - np.outer(difference, counts), axis=1) / counts.sum()
    columns = {"log_score": scores.sum(axis=1) / counts.sum(), "difference": difference, "se": error}
    table = pd.DataFrame(columns | {"converged": [converged for _, converged in results]}, index=pd.Index(list(models)))
    return table.sort_values("log_score", ascending=False)


def _held_rows(groups: Integers, last: int | None, units: float | None, seed: int) -> Flags:
    if units is not None:
        check_share("units", units)
        is_held = (generator(seed).permutation(count := groups.max() + 1) < round(units * count))[groups]
    else:  # every unit keeps its first row
        by_unit = pd.Series(groups).groupby(groups)
        is_held = (
            (by_unit.cumcount(ascending=False) < whole_number("last", last, 1)) & (by_unit.cumcount() > 0)
        ).to_numpy()
    if is_held.all() or not is_held.any():
        raise DataError(f"That would hold out {'every' if is_held.any() else 'no'} row.")
    return np.asarray(is_held)


def _scores(
    model: RowModel, groups: Integers, is_held: Flags, are_new: bool, seed: int, options: Mapping[str, Any]
) -> tuple[Floats, bool]:
    """The log score of each group's held rows, and whether the fit converged."""
    fit = (part := model.for_holdout(~is_held)).fit(seed=seed, **options).unclustered()
    if are_new:
        logs = group_log_likelihoods(fit, model, groups)
        return logsumexp(logs, axis=1) - np.log(logs.shape[1]), fit.converged
    if model.hierarchy and part.hierarchy and len(part.hierarchy.unit_ids) < len(model.hierarchy.unit_ids):
        raise ModelError("With last=, every model needs the same units. Hold out units= instead.")
    by_row = np.zeros(len(groups))
    for rows, pointwise in model.log_likelihoods(part.conditional_draws(fit, _DRAWS)):
        by_row[rows] = logsumexp(pointwise, axis=1) - np.log(pointwise.shape[1])
    return np.asarray(np.bincount(groups, by_row * is_held), dtype=float), fit.converged
