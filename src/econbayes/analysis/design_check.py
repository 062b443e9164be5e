"""A check of a choice design, before any fit and even before any answers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from econbayes.data.attributes import tested_rows
from econbayes.data.choice_design import ChoiceCoding, centre_within_tasks, choice_formula, usable_tasks
from econbayes.data.choices import DROP_TASKS, ChoiceData
from econbayes.data.columns import MOST_VALUES, label_text
from econbayes.data.scaling import mean_square_root
from econbayes.errors import listing


@dataclass(frozen=True, repr=False)
class DesignCheck:
    """What `check_design` found.

    Attributes:
        levels: How often each level was `shown`, and where there are answers the share of those times it was `chosen`.
        terms: Whether each coefficient is `estimable`, and its standard error `se` in a pooled logit at zero.
        rank: How many coefficients the design can tell apart.
        ok: Whether that is all of them.
        verdict: The same in words.
    """

    levels: pd.DataFrame
    terms: pd.DataFrame
    rank: int
    ok: bool
    verdict: str

    def __repr__(self) -> str:
        tables = (
            own.to_string(float_format="{:.3g}".format, na_rep="") for own in (self.levels, self.terms) if len(own)
        )
        return "\n\n".join([self.verdict, *tables])


def check_design(formula: str, choices: ChoiceData) -> DesignCheck:
    """Count each attribute's levels, and find the terms of the formula that the design cannot estimate."""
    parsed = choice_formula(formula, choices)
    choices = usable_tasks(parsed, choices, None if choices.missing == "drop" else DROP_TASKS)
    coding, matrix, _ = ChoiceCoding.learn(parsed, choices, check=False)
    # At zero, a task's information is the covariance of its rows.
    rows = centre_within_tasks(matrix, choices) / np.sqrt(choices.task_sizes)[choices.task_of_row, None]
    root = mean_square_root(rows) * np.sqrt(len(rows))
    norms = np.linalg.norm(root, axis=0)
    norms[norms <= 1e-14 * np.abs(matrix).max(axis=0) * np.sqrt(len(rows))] = np.inf
    _, sizes, directions = np.linalg.svd(root / norms)
    rank = int((sizes > 1e-5).sum())
    estimable = np.linalg.norm(directions[rank:], axis=0) < 1e-3
    errors = np.linalg.norm(directions[:rank] / sizes[:rank, None], axis=0) / norms
    terms = pd.DataFrame({"estimable": estimable, "se": np.where(estimable, errors, np.nan)}, index=coding.names)

    columns, counts = tested_rows(coding, choices), {}
    chosen = pd.Series(choices.is_chosen[columns.index] if choices.chosen else np.nan, columns.index, float)
    for name, column in columns.items():
        if column.dtype != float or column.nunique() <= MOST_VALUES:
            for level, own in chosen.groupby(column, observed=True):
                counts[name, label_text(level)] = len(own), own.mean()
    index = pd.MultiIndex.from_tuples(counts, names=["attribute", "level"])
    levels = pd.DataFrame(list(counts.values()), index, ["shown", "chosen"]).dropna(axis=1, how="all")

    verdict = f"The design ({choices}) can estimate all {len(terms)} coefficients."
    if not estimable.all():
        verdict = (
            f"The design ({choices}) has rank {rank}, for {len(terms)} coefficients. It CANNOT estimate "
            f"{listing(terms.index[~estimable], 20)}, which never differ within a task or always move together. "
            "Remove some of them, or change the design."
        )
    return DesignCheck(levels, terms, rank, bool(estimable.all()), verdict)
