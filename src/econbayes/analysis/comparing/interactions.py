"""A search for the interactions that improve a hierarchical logit's held-out score."""

import itertools
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, stats

from econbayes.analysis.choice.validation import HeldOut, compare_held_out, score_held_out
from econbayes.arguments import whole_number
from econbayes.arrays import Floats
from econbayes.data.formulas.formula import Formula
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.models.hierarchical.choices import HierarchicalChoiceModel

_MOST_COLUMNS = 200  # of one interaction


def search_interactions(
    model: Any,
    last: int | None = None,
    *,
    tasks: Collection[object] | None = None,
    most: int = 3,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Test every pair of a `HierarchicalLogit`'s attributes, and score the likeliest interactions on held-out tasks.

    Args:
        model: The model, or its fit.
        last, tasks: What to hold out, as in `ChoiceData.split`. By default, each unit's last two tasks.
        most: How many to fit, each as a further term that is common to all units.
        seed, options: For `fit`.

    Returns:
        For each pair, its number of `terms`, and the `p_value` of a score test on the tasks that were kept. Those that
        were fitted have the `difference` in held-out log score, its `se`, and whether it `improves` by two of those.
    """
    model = model.model if isinstance(model, Fit) else model
    if not isinstance(model, HierarchicalChoiceModel):
        raise ModelError("The search for interactions needs a HierarchicalLogit, or its fit.")
    formula, split = model.coding.formula, (2 if last is None and tasks is None else last, tasks, None)
    present = [set(factors) for factors in formula.terms.values()]
    mains = [(term, factors[0]) for term, factors in formula.terms.items() if len(factors) == 1]
    pairs = [
        (first, second)
        for (first, one), (second, other) in itertools.combinations(mains, 2)
        if {one, other} not in present
        and not set(formula.expressions[one].columns) & set(formula.expressions[other].columns)
    ]
    if not pairs:
        raise ModelError("The formula has no two attributes whose interaction it lacks.")
    whole_number("most", most, 0)
    results = [score_held_out(model.with_terms(formula.text, model.choices, []), *split, seed, options)]
    table, fitted = _score_tests(results[0], pairs, formula).sort_values("p_value"), list[str]()
    for term in table.index:
        if len(fitted) < most:
            try:
                wider = model.with_terms(f"{formula.text} + {term}", model.choices, [term])
            except ModelError:  # some combination of levels was never shown
                continue
            results.append(score_held_out(wider, *split, seed, options))
            fitted.append(term)
    scores = compare_held_out(results, 0).iloc[1:].set_axis(fitted)
    table = table.join(scores[["difference", "se"]])
    return table.assign(improves=table["difference"] > 2 * table["se"])


def _score_tests(held: HeldOut, pairs: list[tuple[str, str]], formula: Formula) -> pd.DataFrame:
    """A unit's score is the posterior mean of that given its coefficients. The main effects' scores are taken out."""
    model: Any = held.fit.model
    choices, matrix, residuals = model.choices, model.tasks.matrix, 1.0 * model.choices.is_chosen
    for rows, chances in model.probabilities(held.fit.thinned(200), model.tasks):
        residuals[rows] -= chances.mean(axis=1)
    starts = choices.task_starts[choices.unit_starts]

    def scores(columns: Floats) -> Floats:
        by_unit = np.add.reduceat(columns * residuals[:, None], starts)
        return np.asarray(by_unit / (np.linalg.norm(by_unit, axis=0) + 1e-300))

    def columns_of(term: str) -> Floats:
        return np.asarray(matrix[:, [k for block in model.coding.blocks if block.term == term for k in block.columns]])

    known, rows = linalg.orth(scores(matrix), 1e-7), {}
    for first, second in pairs:
        one, other = columns_of(first), columns_of(second)
        if one.shape[1] * other.shape[1] <= _MOST_COLUMNS:
            own = scores((one[:, :, None] * other[:, None]).reshape(len(one), -1) * choices.signs[:, None])
            directions, sizes, _ = np.linalg.svd(own - known @ (known.T @ own), full_matrices=False)
            if count := int((sizes > 1e-6).sum()):
                name = ":".join(formula.expressions[formula.terms[term][0]].plain for term in (first, second))
                rows[name] = count, stats.chi2.sf((directions[:, :count].sum(axis=0) ** 2).sum(), count)
    return pd.DataFrame.from_dict(rows, "index", columns=["terms", "p_value"]).rename_axis("interaction")
