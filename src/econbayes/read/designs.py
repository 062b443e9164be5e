"""Surveys that come as two tables: the versions of the questionnaire, and each respondent's version and answers."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from econbayes.arguments import Missing, check_option
from econbayes.arrays import Flags, Integers
from econbayes.data.choices import ChoiceData
from econbayes.data.columns import as_numbers, label_text
from econbayes.data.reading import Source, read_table
from econbayes.errors import DataError, listing
from econbayes.read.answers import Columns, Survey, stems
from econbayes.read.assembly import NONE, Long
from econbayes.read.levels import Levels, Names, code_count, numbered_levels, read_levels

_KEYS = ["version", "task", "alternative"]
_BEST, _WORST = (re.compile(rf"{words}|(?<![a-z]){words[0]}(?![a-z])", re.I) for words in ("best|most", "worst|least"))


def design(
    design: Source,
    answers: Source | None = None,
    *,
    unit: str | None = None,
    version: str | None = None,
    tasks: Columns = None,
    buy: Columns = None,
    none: bool | None = None,
    levels: Levels = None,
    weight: str | None = None,
    missing: Missing = "error",
) -> ChoiceData:
    """A design and its answers, as Sawtooth and Qualtrics export them.

    The result has the columns `task`, `alternative`, the attributes, and the answers' other columns.

    Args:
        design: Version, task and concept, in its first three columns, and then the attributes. Version 0 holds tasks
            that everybody saw. Where those are numbered apart, they are labelled "fixed 1" and so on.
        answers: A row for each respondent, with the number of the chosen concept for each task, or a blank. Without
            answers each version is a unit, for `check_design` or a simulation.
        unit, version: Its columns; by default the first two.
        tasks: Its columns of answers, as a list or as the text that their names share. By default, all the others
            but `buy` and `weight`. Names with "fixed" or "hold" in them belong to version 0.
        buy: Likewise, the dual response to each task: 1 would buy, 2 would not.
        none: Whether choosing nothing was on offer as the number after the last concept. By default it was, if anyone
            chose it. A concept that is always all zeros or blanks is "none" too.
    """
    plan = _read_plan(design, "concept")
    if answers is None:
        return _unanswered(plan, bool(none), read_levels(levels))
    survey = Survey(plan, answers, unit, version, {"weight": weight, "missing": missing})
    second = [] if buy is None else survey.select(buy, "buy")
    first = survey.select(tasks, "tasks", second)
    table = survey.table(first, [*first, *second])
    attributes = list(plan.columns[3:])
    is_none = _find_none(plan, attributes)[survey.plan_rows]
    names = _find_codes(table.frame[~is_none], table.task_numbers()[~is_none], attributes, read_levels(levels))
    if is_none.any():
        table = replace(table, roles=table.roles | {"outside": NONE})
    table = table.with_answers(survey.numbers(first), none and not second)
    if is_none.any():
        labels = table.column("alternative").map(label_text).mask(is_none, NONE)
        table = table.with_column("alternative", pd.Categorical(labels, labels.unique()))
    return table.finish(names, survey.values(second).rename("buy=") if second else None)


def best_worst(
    design: Source,
    answers: Source,
    *,
    coded: str,
    unit: str | None = None,
    version: str | None = None,
    best: Columns = None,
    worst: Columns = None,
    levels: Levels = None,
    weight: str | None = None,
    missing: Missing = "error",
) -> ChoiceData:
    """A best–worst (MaxDiff) survey. Fit it with the formula "item".

    Each question gives two tasks: the best of its items, and then the worst of the others, with utilities negated.

    Args:
        design: Version and question, and then a column of item numbers for each position. Or version, question,
            position and item, with a row for each position.
        answers: A row for each respondent, with a best and a worst for each question.
        coded: What those are: "position" in the question, or "item" number. No file tells which.
        unit, version: As in `design`.
        best, worst: Their columns, as in `design`. By default those with best, most or b, and worst, least or w, in
            their names; or, if the names differ only in their numbers, all the others in pairs.
        levels: The items' names, as a list or a mapping from their numbers, or a table with a column `item`.
    """
    check_option("coded", coded, ("position", "item"))
    source = read_table(design)
    if source.shape[1] != 4 or not source.iloc[:, :2].duplicated().any():
        source = source.set_axis(["version", "task", *range(1, source.shape[1] - 1)], axis=1)
        source = source.melt(["version", "task"]).dropna().infer_objects()
    plan = _read_plan(source.set_axis([*_KEYS, "item"], axis=1), "position")
    survey = Survey(plan, answers, unit, version, {"weight": weight, "missing": missing})
    if best is None and worst is None:
        rest = survey.others()
        best, worst = ([name for name in rest if pattern.search(name)] for pattern in (_BEST, _WORST))
        if not (best and worst):  # names that are only numbered cannot contradict the order of best and then worst
            if len(stems(rest)) > 1:
                raise DataError(
                    f"Which of {listing(rest)} are the best, and which the worst? Say so with best= and worst=."
                )
            best, worst = rest[::2], rest[1::2]
    columns = survey.select(best, "best"), survey.select(worst, "worst")
    table = survey.table(columns[0], [*columns[0], *columns[1]])
    table = table.with_column("alternative", table.frame["item"]) if coded == "item" else table
    numbers, task = [survey.numbers(own) for own in columns], table.task_numbers()
    is_best = table.with_answers(numbers[0], False).column("chosen").to_numpy() == 1
    given = ~np.isnan(numbers[1])
    is_worst = np.zeros(len(given), dtype=bool)
    is_worst[given] = replace(table, frame=table.frame[given]).with_answers(numbers[1][given], False).column("chosen")
    if (is_best & is_worst).any():
        raise DataError(f"The best and the worst are the same in {table.locate(int((is_best & is_worst).argmax()))}.")
    again = given & ~is_best & (np.bincount(task) > 2)[task]
    table, is_second = table.asked_again(again, "worst")
    table = table.with_column("chosen", 1 * np.r_[is_best, is_worst[again]]).with_column("worst", 1 * is_second)
    frame = table.frame.drop(columns=table.roles["alternative"])
    is_listed = isinstance(levels, list | tuple) or (isinstance(levels, dict) and "item" not in levels)
    names = read_levels({"item": levels} if is_listed else levels)
    return Long(frame, table.roles | {"alternative": "item"}).finish(names)


def _unanswered(plan: pd.DataFrame, none: bool, stated: Names) -> ChoiceData:
    attributes = list(plan.columns[3:])
    is_none = _find_none(plan, attributes)
    table = Long(plan[~is_none], {"unit": "version", "task": "task", "alternative": "alternative"})
    names, task = _find_codes(table.frame, table.task_numbers(), attributes, stated), table.task_numbers()
    if none or is_none.any():
        first = np.unique(task, return_index=True)[1]
        table = table.with_column("chosen", 0).with_none(first, first < 0)
        table = Long(table.frame.drop(columns=table.roles["chosen"]), table.roles | {"chosen": None})
    return table.finish(names)


def _read_plan(source: Source, third: str) -> pd.DataFrame:
    plan = read_table(source)
    if plan.shape[1] < 4:
        raise DataError(
            f"A design has the version, the task and the {third} in its first columns, and then the levels."
        )
    if clash := [name for name in plan.columns[3:] if str(name).strip() in _KEYS]:
        raise DataError(f"The design's attribute {listing(clash)} needs another name.")
    keys = {
        key: as_numbers(plan.iloc[:, at], lambda row: f"data row {row + 1:,} of the design")
        for at, key in enumerate(_KEYS)
    }
    table = pd.DataFrame(keys)
    if (faulty := (table % 1 != 0).any(axis=1) | table.duplicated()).any():
        raise DataError(
            f"The design's first three columns, {listing(plan.columns[:3])}, must number the version, the task and the "
            f"{third}, but data row {faulty.argmax() + 1:,} is blank there, or repeats an earlier row."
        )
    if table["alternative"].min() < 1:
        raise DataError(
            f"The design numbers a {third} 0, but the answer 0 means skipped. Number them, and the answers, from 1."
        )
    attributes = plan.iloc[:, 3:].rename(columns=label_text).reset_index(drop=True)
    return pd.concat([table.astype(int), attributes], axis=1).sort_values(_KEYS, ignore_index=True)


def _find_none(plan: pd.DataFrame, attributes: list[str]) -> Flags:
    """Among dummies, a row of zeros may be a real concept. "None" is always one, or always comes last."""
    blank = (plan[attributes].isna() | plan[attributes].isin([0, "0"])).all(axis=1)
    is_last = plan["alternative"] == plan.groupby(_KEYS[:2])["alternative"].transform("max")
    return np.asarray(blank if is_last[blank].all() else blank.groupby(plan["alternative"]).transform("all"))


def _find_codes(frame: pd.DataFrame, task: Integers, attributes: list[str], stated: Names) -> Names:
    names = {}
    for name in attributes:
        if name.casefold() not in map(str.casefold, stated) and (count := code_count(frame[name])):
            names[name], is_zero = numbered_levels(count), frame[name].isin([0, "0"])
            if (is_zero != is_zero.groupby(task).transform("all")).any():
                raise DataError(
                    f"The attribute {name!r} has the code 0 beside others in one task, so it may be a level or mean "
                    f"not shown. Say which with levels=: a list of names for 1 to {count}, "
                    "or a mapping that names 0 too."
                )
    return names | stated
