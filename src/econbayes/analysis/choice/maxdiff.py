"""What a MaxDiff study delivers: each item's score, and the bundles of items that reach most people."""

import itertools
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from econbayes.analysis.choice.conjoint import Levels, mean_draws, respondents_for, tabulate
from econbayes.analysis.choice.respondents import ByUnit, Respondents, Segments
from econbayes.analysis.choice.search import Sample, Space, by_lane, halves, in_threads, search
from econbayes.analysis.fits import choice_model_of
from econbayes.arguments import check_option, whole_number
from econbayes.arrays import Array, Flags, Floats, Integers
from econbayes.data.choice.prohibitions import as_list, check_levels, prohibited_pairs
from econbayes.data.choice.table import is_anchored
from econbayes.data.io.reading import Source
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.kernels.search.lines import score_bundles
from econbayes.models.choice.model import ChoiceModel

_TURF_DRAWS = 400
_NEEDS_ANCHOR = "This needs an anchored study, as eb.read.best_worst(..., anchor=) reads it."


def has_items(model: ChoiceModel) -> bool:
    is_plain = model.roles["outside"] is None or is_anchored(model.roles)
    return is_plain and [attribute.name for attribute in model.attributes] == [model.roles["alternative"]]


def is_maxdiff(model: ChoiceModel) -> bool:
    return has_items(model) and bool(model.roles["worst"] or model.roles["alternative"] == "item")


class Items:
    """Each method takes coefficients (…, term, draw), and gives (…, item, draw)."""

    def __init__(self, model: ChoiceModel) -> None:
        if not has_items(model):
            raise ModelError('This needs a model of the alternatives alone, as the formula "item" gives.')
        levels, self._model, size = Levels(model), model, len(model.attributes[0].levels)
        self.index, self._centred = levels.index[:size].droplevel().rename("item"), levels.centred[:size]
        self._beside_anchor = levels.centred[:size] - levels.centred[-1] if is_anchored(model.roles) else None

    def scores(self, coef: Floats) -> Floats:
        chances = special.expit(self._centred @ coef - np.log(self._model.choices.task_sizes.max() - 1))
        return np.asarray(100 * chances / chances.sum(axis=-2, keepdims=True))

    def over_anchor(self, coef: Floats) -> Floats:
        if self._beside_anchor is None:
            raise ModelError(_NEEDS_ANCHOR)
        return np.asarray(self._beside_anchor @ coef)

    def reach(self, kind: str, threshold: float | None) -> Callable[[Floats], Array]:
        """What each item adds to a bundle's reach, which is at most 1."""
        check_option("reach", kind, ("first_choice", "threshold", "probability"))
        if threshold is not None and (
            kind != "threshold" or not isinstance(threshold, numbers.Real) or not 0 < threshold < 100
        ):
            raise ModelError('A threshold is a score between 0 and 100, and goes with reach="threshold".')
        if kind == "first_choice":
            return lambda coef: 1.0 * ((utility := self._centred @ coef) == utility.max(axis=-2, keepdims=True))
        if kind == "probability":
            return lambda coef: special.softmax(self._centred @ coef, axis=-2)
        if threshold is None and self._beside_anchor is not None:
            return lambda coef: 1.0 * (self.over_anchor(coef) > 0)
        return lambda coef: 1.0 * (self.scores(coef) > (threshold or min(200 / len(self.index), 50)))


def item_scores(
    fit: Fit,
    *,
    anchored: bool = False,
    units: bool = False,
    method: str = "draws",
    population: str = "whole",
    by: ByUnit = None,
    weights: ByUnit = None,
    unit_data: Source | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """The scores of a MaxDiff's items, which add up to 100 for each unit and so for their mean.

    An item's is in proportion to its chance of being the best in a question whose other items are average:
    exp(U) / (exp(U) + a − 1), for its centred utility U and a items a question. With `anchored`, it is instead the
    chance in percent that the item beats the anchor. The other arguments are as in `part_worths`.
    """
    items, segments = Items(model := choice_model_of(fit)), Segments(model, by, weights, unit_data)
    quantity = (lambda coef: 100 * special.expit(items.over_anchor(coef))) if anchored else items.scores
    return tabulate(
        model, respondents_for(fit, segments, units, method, population, prob), quantity, items.index, units
    )


def turf(
    fit: Fit,
    size: int = 3,
    *,
    reach: str = "threshold",
    threshold: float | None = None,
    include: Any = (),
    prohibit: Sequence[Sequence[Any]] | None = None,
    top: int = 10,
    population: str = "whole",
    weights: ByUnit = None,
    unit_data: Source | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """The bundles of a MaxDiff's items that reach the largest share of units, with each one's `chance_best`.

    Args:
        fit: Of a MaxDiff.
        size: How many items a bundle has.
        reach: A unit is reached if the bundle has an item above its "threshold", or its "first_choice" among all
            items. Or it is reached by the "probability" that it picks one of the bundle from among all items.
        threshold: The score that an item must exceed. By default it must beat the anchor, or without one have twice
            the average score.
        include: Items that every bundle has.
        prohibit: Lists of items, no two of which may be in one bundle.
        top: How many bundles to show.
        population, weights, unit_data, prob: As in `Market`.
    """
    items, segments = Items(model := choice_model_of(fit)), Segments(model, None, weights, unit_data)
    names, reach_of, top = items.index.tolist(), items.reach(reach, threshold), whole_number("top", top, 1, 100)
    fixed = np.unique(check_levels("item", as_list(include), {"item": names}, "include="))
    n_slots, is_prohibited = (
        whole_number("size", size, len(fixed) + 1, len(names)) - len(fixed),
        prohibited_pairs(prohibit, names),
    )
    if is_prohibited[np.ix_(fixed, fixed)].any():
        raise ModelError("Two of the items in include= are prohibited from going together.")
    (respondents := Respondents(fit, segments, _TURF_DRAWS, population, prob)).merge()
    sample, free = (
        Sample.of(respondents, len(names)),
        np.setdiff1d(np.flatnonzero(~is_prohibited[fixed].any(axis=0)), fixed),
    )

    def go_together(lines: Array) -> Flags:
        result = np.ones(len(lines), dtype=bool)
        for first, second in itertools.combinations(lines[..., 0].T, 2) if is_prohibited.any() else []:
            result &= ~is_prohibited[first, second]
        return result

    def score(lines: Array, draws: Integers) -> Iterator[Floats]:
        for draw in draws:
            values = reach_of(sample.coef[draw])
            yield _reach(np.vstack([values, values[fixed].sum(axis=0)]), sample.weights[draw], lines[..., 0])

    space = Space([[free]] * n_slots, [0] * n_slots, lambda slots: np.ones(slots.shape[:-1], dtype=bool), go_together)
    found = search(space, score, respondents.n_draws, len(sample.units), "bundles")
    bundles = np.column_stack([np.tile(fixed, (len(found.lines[:top]), 1)), np.sort(found.lines[:top, :, 0])])
    draws = mean_draws(
        respondents, lambda coef: np.minimum(reach_of(coef)[:, bundles].sum(axis=2), 1), len(names) + bundles.size
    )
    index = pd.RangeIndex(1, len(bundles) + 1, name="rank")
    table = pd.DataFrame(np.array(names, object)[bundles], index, [f"item {at}" for at in range(1, size + 1)])
    table = table.join(respondents.summary_of(draws[0][:, halves(respondents.n_draws)[1]], index))
    table["chance_best"], table.attrs["method"] = found.chances[:top], found.method
    return table


def _reach(values: Floats, weights: Array, bundles: Array) -> Floats:
    out, arrays, bundles = np.empty(len(bundles)), (by_lane(values), by_lane(weights)), np.ascontiguousarray(bundles)
    in_threads(lambda run: score_bundles(*arrays, bundles[run], out[run]), len(bundles))
    return out
