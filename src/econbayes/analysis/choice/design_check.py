"""A check of a choice design, before any fit and even before any answers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from econbayes.analysis.choice.design_efficiency import design_efficiency
from econbayes.arrays import Flags
from econbayes.data.choice.attributes import tested_rows
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import ChoiceCoding, centre_within_tasks, choice_formula, usable_tasks
from econbayes.data.choice.table import DROP_TASKS, is_anchored
from econbayes.data.columns import MOST_VALUES, NOT_SHOWN, as_labels, label_text, varies_within
from econbayes.data.formulas.expressions import MOST_COLUMNS
from econbayes.data.formulas.formula import Formula
from econbayes.data.scaling import mean_square_root
from econbayes.errors import listing


@dataclass(frozen=True, repr=False)
class DesignCheck:
    """What `check_design` found.

    Attributes:
        levels: How often each level was `shown`, and where there are answers the share of those times it was `chosen`,
            or was `best` and `worst`. A question counts once, though it may have given two tasks.
        terms: Whether each coefficient is `estimable`, and its standard error `se` in a pooled logit at zero.
        rank: How many coefficients the design can tell apart.
        ok: Whether that is all of them.
        verdict: The same in words.
        d_error: det(I)^(−1/K), for the average unit's information I at zero, on the K effects-coded levels.
        efficiency: The D-efficiency, beside balanced and orthogonal levels with the least overlap.
        overlap: How often a task repeats a level of an attribute that has enough to go round.

    The last three take every attribute as a factor. They are NaN where the levels cannot be told apart in that way.
    """

    levels: pd.DataFrame
    terms: pd.DataFrame
    rank: int
    ok: bool
    verdict: str
    d_error: float
    efficiency: float
    overlap: float

    def __repr__(self) -> str:
        tables = (
            table.to_string(float_format="{:.3g}".format, na_rep="")
            for table in (self.levels, self.terms)
            if len(table)
        )
        figures = (
            f" Its D-efficiency is {self.efficiency:.1%}, its D-error {self.d_error:.4g} and its overlap "
            f"{self.overlap:.0%}."
        )
        return "\n\n".join([self.verdict + figures * (self.efficiency > 0), *tables])


def check_design(formula: str, choices: ChoiceData) -> DesignCheck:
    """Count each attribute's levels, and find the terms of the formula that the design cannot estimate."""
    parsed = Formula(choice_formula(formula, choices, True).text)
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

    is_shown, picks = _counted(choices)
    levels = _count_levels(columns := tested_rows(coding, choices), is_shown, picks)
    size, questions = str(choices), len(np.unique(choices.task_of_row[is_shown]))
    size += f", from {questions:,} questions" * (questions < choices.n_tasks)

    verdict = f"The design ({size}) can estimate all {len(terms)} coefficients."
    if not estimable.all():
        verdict = (
            f"The design ({size}) has rank {rank}, for {len(terms)} coefficients. It CANNOT estimate "
            f"{listing(terms.index[~estimable], 20)}, which never differ within a task or always move together. "
            "Remove some of them, or change the design."
        )
    return DesignCheck(
        levels, terms, rank, bool(estimable.all()), verdict, *_figures(columns[is_shown[columns.index]], choices)
    )


def _figures(columns: pd.DataFrame, choices: ChoiceData) -> tuple[float, float, float]:
    task = choices.task_of_row[columns.index]
    coded = [
        pd.factorize(column.mask(column == NOT_SHOWN))
        for _, column in columns.loc[:, varies_within(columns, task)].items()
    ]
    counts = [len(levels) for _, levels in coded]
    if not counts or min(counts) < 2 or sum(counts) > MOST_COLUMNS:
        return np.nan, np.nan, np.nan
    found = design_efficiency(np.column_stack([codes for codes, _ in coded]), counts, task, choices.n_units)
    return found[:3] if found.is_estimable.all() else (np.nan, np.nan, np.nan)


def _counted(choices: ChoiceData) -> tuple[Flags, dict[str, Flags]]:
    """The rows that count as showings, which are those of one task for each question, and the picks of each kind."""
    is_worst, starts = choices.signs < 0, choices.task_starts
    tasks = pd.DataFrame({"unit": choices.unit_of_task if choices.unit else 0, "worst": is_worst[starts]})
    if choices.question is None:  # a unit's worst choices are among items that its best choices have shown
        is_first = tasks["worst"] == tasks.groupby("unit")["worst"].transform("all")
        is_alone = np.zeros(len(tasks), dtype=bool)
    else:
        tasks["question"] = as_labels(choices.in_use([choices.question], "question").iloc[starts, 0]).codes
        is_first = ~tasks.sort_values("worst", kind="stable").duplicated(["unit", "question"]).sort_index()
        is_alone = ~tasks.duplicated(["unit", "question"], keep=False).to_numpy()
    is_asked = ~np.logical_or.reduceat(choices.is_outside & is_anchored(choices.roles()), starts)[choices.task_of_row]
    is_shown = is_first.to_numpy()[choices.task_of_row] & is_asked
    if choices.chosen is None:
        return is_shown, {}
    if choices.worst is None:
        return is_shown, {"chosen": choices.is_chosen}
    # Of two items, the one that is not the best is the worst.
    is_pair = (is_alone & (choices.task_sizes == 2))[choices.task_of_row]
    best, worst = (
        np.where(is_kind, choices.is_chosen, is_pair & ~choices.is_chosen) for is_kind in (~is_worst, is_worst)
    )
    return is_shown, {"best": best & is_asked, "worst": worst & is_asked}


def _count_levels(columns: pd.DataFrame, is_shown: Flags, picks: dict[str, Flags]) -> pd.DataFrame:
    flags, counts = pd.DataFrame({"shown": is_shown, **picks}).loc[columns.index], {}
    for name, column in columns.items():
        if column.dtype != float or column.nunique() <= MOST_VALUES:
            for level, tally in flags.groupby(column, observed=True).sum().iterrows():
                counts[name, label_text(level)] = tally.tolist()
    index = pd.MultiIndex.from_tuples(counts, names=["attribute", "level"])
    levels = pd.DataFrame(list(counts.values()), index, flags.columns)
    return levels.assign(**{name: levels[name] / levels["shown"] for name in picks})
