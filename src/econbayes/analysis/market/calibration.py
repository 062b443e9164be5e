"""A market brought to known shares, or its exponent tuned to them or to held-out choices."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from econbayes.analysis.market.demand import Demand
from econbayes.arrays import Floats, over_runs
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.columns import as_numbers, label_text, positions_of
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import DataError, DataWarning, ModelError, listing, suggestion, warn

Shares = Mapping[Any, float] | pd.Series | Source

_ROUNDING = 0.011  # by which shares may miss their total
_TOLERANCE = 1e-7
_MOST_STEPS = 200
_MEMORY = 8
_LONGEST_STEP = 3.0
_EXPONENTS = 0.02, 20.0


def known_shares(demand: Demand, shares: Shares) -> Floats:
    """Of every alternative. That of the outside one is NaN if they are shares of the buyers alone."""
    if isinstance(shares, str | os.PathLike | pd.DataFrame):
        table = read_table(shares)
        if (is_share := table.columns.astype(str).str.casefold() == "share").sum() == 1:
            table = table[[*table.columns[~is_share][:1], *table.columns[is_share]]]
        if table.shape[1] > 2:
            raise DataError("A table of shares has the product and then its share, or else a column named share.")
        shares = table.iloc[:, -1].set_axis(table.iloc[:, 0] if table.shape[1] == 2 else table.index)
    names, is_outside, given = demand.product_set.alternatives, demand.product_set.is_outside, pd.Series(shares)
    if len(unknown := given.index[positions_of(given.index, names) < 0]) or given.index.has_duplicates:
        name = unknown[0] if len(unknown) else given.index[given.index.duplicated()][0]
        raise DataError(
            f"The shares name {label_text(name)!r}, which is no product, or is there twice. {suggestion(name, names)}"
        )
    values = as_numbers(
        given.replace(r"\s*%$", "", regex=True).rename("share"), lambda row: f"product {label_text(given.index[row])!r}"
    )
    targets = np.append(values / (100 if np.nanmax(values) > 1 else 1), np.nan)[positions_of(names, given.index)]
    if (faulty := ~(targets > 0) & (~is_outside | ~np.isnan(targets))).any():
        raise DataError(f"Every product needs a share above zero, and {listing(names[faulty])} have none.")
    total, lacks_outside = np.nansum(targets), np.isnan(targets).any()
    if lacks_outside and total < 1 - _ROUNDING:
        return np.asarray(np.nan_to_num(targets, nan=1 - total))
    if abs(total - 1) > _ROUNDING:
        raise DataError(f"The known shares add up to {total:.1%}, and not to 100%. Add a product for all the others.")
    return np.asarray(targets / total)


def _shares(demand: Demand) -> Floats:
    """(alternative, draw), among all units."""
    return np.asarray(demand.shares([demand.product_set.design])[0, 0] + 1e-300)


def find_constants(demand: Demand, targets: Floats) -> Floats:
    """(alternative, draw), by Berry's contraction with Anderson's acceleration, in each draw by itself."""
    shares, is_outside = _shares(demand := demand.with_changes(constants=None)), demand.product_set.is_outside
    wanted = np.tile(targets[:, None], shares.shape[1])
    if np.isnan(targets).any():  # as many buy as before
        wanted = np.where(is_outside[:, None], shares, wanted * shares[~is_outside].sum(axis=0))
    availability = demand.product_set.availability
    most = availability / (1 - np.prod(1 - availability))
    if (faulty := wanted.max(axis=1) >= np.where(availability < 1, most, np.inf)).any():
        names = demand.product_set.alternatives[faulty]
        raise DataError(f"The known shares of {listing(names)} are more than their awareness and distribution allow.")
    points, steps = [np.zeros(shares.T.shape)], []
    for _ in range(_MOST_STEPS):
        if np.abs(shares - wanted).max() < _TOLERANCE:
            return np.asarray(points[-1].T - points[-1].T[~is_outside].mean(axis=0))
        steps.append(np.clip(np.log(wanted / shares).T, -_LONGEST_STEP, _LONGEST_STEP))
        points, steps = points[-min(_MEMORY, len(targets)) :], steps[-min(_MEMORY, len(targets)) :]
        moves, changes = (np.diff(past, axis=0).transpose(1, 2, 0) for past in (points, steps))
        step = steps[-1] - ((moves + changes) @ np.linalg.pinv(changes, 1e-6) @ steps[-1][..., None])[..., 0]
        step = np.where((step * wanted.T * steps[-1]).sum(axis=1, keepdims=True) > 0, step, steps[-1] / 2)
        points.append(points[-1] + step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP, 1))
        shares = _shares(demand.with_changes(constants=points[-1].T))
    raise ModelError("No constants give those shares. Check them against the products' awareness and distribution.")


def _best_exponent(loss: Callable[[float], float]) -> float:
    found = scipy.optimize.minimize_scalar(
        lambda log: loss(np.exp(log)),
        bounds=(np.log(_EXPONENTS[0]), np.log(_EXPONENTS[1])),
        method="bounded",
        options={"xatol": 1e-3},
    )
    if not 1.01 * _EXPONENTS[0] < (exponent := float(np.exp(found.x))) < _EXPONENTS[1] / 1.01:
        warn(f"The best exponent is at its limit of {exponent:.2g}, so the model and the target disagree.", DataWarning)
    return exponent


def exponent_for_shares(demand: Demand, targets: Floats) -> float:
    """That under which the known shares are likeliest."""
    is_known = ~np.isnan(targets)

    def loss(exponent: float) -> float:
        shares = _shares(demand.with_changes(rule=replace(demand.rule, exponent=exponent))).mean(axis=1)[is_known]
        return float(-targets[is_known] @ np.log(shares / shares.sum()))

    return _best_exponent(loss)


def exponent_for_choices(choices: ChoiceData, log_chances: Floats) -> float:
    """That with the highest log score, given every row's log probability (row, draw) under an exponent of 1."""
    weights, sizes = choices.unit_weights[choices.unit_of_task], choices.task_sizes
    log_chances = log_chances - over_runs(np.maximum, log_chances, sizes)[choices.task_of_row]

    def loss(exponent: float) -> float:
        odds = np.exp(exponent * log_chances)
        chances = odds[choices.is_chosen] / over_runs(np.add, odds, sizes)
        return float(-weights @ np.log(chances.mean(axis=1) + 1e-300))

    return _best_exponent(loss)
