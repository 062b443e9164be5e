"""Surveys that come as two tables: the versions of the questionnaire, and each respondent's version and answers."""

import re
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arguments import Missing, check_option
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.columns import as_numbers, label_text, looks_numeric
from econbayes.data.io.reading import Source, read_table
from econbayes.data.numerals import amounts
from econbayes.errors import DataError, listing
from econbayes.read.anchors import with_anchors
from econbayes.read.answers import Columns, Survey, stems
from econbayes.read.assembly import Long
from econbayes.read.levels import Levels, Names, code_count, numbered_levels, read_levels

_KEYS = ["version", "task", "alternative"]
_UNANSWERED = {"unit": "version", "task": "task", "alternative": "alternative"}
BEST, WORST = (re.compile(rf"{words}|(?<![a-z]){words[0]}(?![a-z])", re.I) for words in ("best|most", "worst|least"))


def design(
    design: Source,
    answers: Source | None = None,
    *,
    unit: str | None = None,
    version: str | None = None,
    tasks: Columns = None,
    buy: Columns = None,
    worst: Columns = None,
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
        unit: Its column of ids; by default the first, unless that is the version or an answer.
        version: By default the column with that word in its name, or else the second.
        tasks: Its columns of answers, as a list or as the text that their names share. By default, all the others
            but `buy` and `weight`. Names with "fixed" or "hold" in them belong to version 0.
        buy: Likewise, the dual response to each task: 1 would buy, 2 would not.
        worst: Likewise, the number of the worst concept in each task.
        none: Whether choosing nothing was on offer as the number after the last concept. By default it was, if anyone
            chose it. A concept that is always all zeros or blanks is "none" too.
    """
    plan, stated = _read_plan(design, "concept"), read_levels(levels)
    attributes = list(plan.columns[3:])
    if answers is None:
        table = Long(plan, _UNANSWERED).with_blank_as_none(attributes)
        if none and not table.is_outside().any():
            starts = table.first_rows()
            table = table.with_column("chosen", 0).with_none(starts, starts < 0)
            table = Long(table.frame.drop(columns=table.roles["chosen"]), table.roles | {"chosen": None})
        return table.finish(_find_codes(table, attributes, stated))
    if buy is not None and worst is not None:
        raise DataError("A task has a dual response or a worst choice, and not both. Give buy= or worst=.")
    survey = Survey(plan, answers, unit, version, {"weight": weight, "missing": missing})
    second = [] if buy is None and worst is None else survey.select(buy or worst, "worst" if worst else "buy")
    first = survey.select(tasks, "tasks", second)
    table = survey.table(first, [*first, *second])
    has_none, starts = table.with_blank_as_none(attributes).is_outside().any(), table.first_rows()
    table = table.with_answers(survey.numbers(first), False if has_none or buy is not None else none)
    table = table.with_blank_as_none(attributes) if has_none else table
    if worst is not None:
        table = table.with_worst(survey.numbers(second)[starts][table.task_numbers()])
    names = _find_codes(table, attributes, stated)
    return table.finish(names, survey.values(second).rename("buy=") if buy is not None else None)


def best_worst(
    design: Source,
    answers: Source | None = None,
    *,
    coded: str | None = None,
    unit: str | None = None,
    version: str | None = None,
    best: Columns = None,
    worst: Columns = None,
    anchor: Columns = None,
    levels: Levels = None,
    weight: str | None = None,
    missing: Missing = "error",
) -> ChoiceData:
    """A best–worst (MaxDiff) survey. Fit it with the formula "item".

    Each question gives two tasks: the best of its items, and then the worst of the others, with utilities negated.

    Args:
        design: Version and question, and then a column of item numbers for each position. Or version, question,
            position and item, with a row for each position.
        answers: A row for each respondent, with a best for each question, and perhaps a worst. Without answers each
            version is a unit, as in `design`.
        coded: What those are: "position" in the question, or "item" number. No file tells which.
        unit, version: As in `design`.
        best, worst: Their columns, as in `design`. By default those with best, most or b, and worst, least or w, in
            their names; or, if the names differ only in their numbers, all the others, in pairs if there are enough.
        anchor: Likewise, a column for each item that says whether it would be bought: 1 or yes, 0 or no, or a blank.
            Each answer is one more task, between the item and the alternative "(anchor)".
        levels: The items' names, as a list or a mapping from their numbers, or a table with a column `item`.
    """
    source = _without_running_task(read_table(design))
    if source.shape[1] != 4 or not source.iloc[:, :2].duplicated().any():
        source = source.set_axis(["version", "task", *range(1, source.shape[1] - 1)], axis=1)
        if (is_gap := (source.isna() & source.bfill(axis=1).notna()).any(axis=1)).any():
            raise DataError(f"Data row {is_gap.argmax() + 1:,} of the design has a blank, or NA, between its items.")
        source = source.melt(["version", "task"]).dropna().infer_objects()
    plan = _read_plan(source.set_axis([*_KEYS, "item"], axis=1), "position")
    if answers is None:
        return with_items(Long(plan, _UNANSWERED), levels)
    check_option("coded", coded, ("position", "item"))
    survey = Survey(plan, answers, unit, version, {"weight": weight, "missing": missing})
    anchors = [] if anchor is None else survey.set_aside(anchor, "anchor")
    if best is None and worst is None:
        rest = survey.others()
        best, worst = ([name for name in rest if pattern.search(name)] for pattern in (BEST, WORST))
        if not best or (not worst and len(stems(rest)) > 1 and len(rest) == 2 * len(best)):
            if len(stems(rest)) > 1:
                raise DataError(
                    f"Which of {listing(rest)} are the best, and which the worst? Say so with best= and worst=."
                )
            # Names that are only numbered cannot contradict the order of best and then worst.
            best, worst = (rest, []) if len(rest) == plan["task"].nunique() else (rest[::2], rest[1::2])
    second = survey.select(worst, "worst") if worst else []
    table = survey.table(first := survey.select(best, "best", second), [*first, *second, *anchors])
    table = table.with_column("alternative", table.frame["item"]) if coded == "item" else table
    table = table.with_answers(survey.numbers(first), False)
    choices = with_items(table.with_worst(survey.numbers(second)) if second else table, levels)
    if not anchors:
        return choices
    items = with_items(Long(plan, _UNANSWERED), levels).alternative_labels.categories
    return with_anchors(choices, survey.by_respondent(anchors), items)


def with_items(table: Long, levels: Levels) -> ChoiceData:
    """The column `item` takes the place of the alternatives' positions."""
    is_listed = isinstance(levels, list | tuple) or (isinstance(levels, dict) and "item" not in levels)
    table = Long(table.frame.drop(columns=table.roles["alternative"]), table.roles | {"alternative": "item"})
    return table.finish(read_levels({"item": levels} if is_listed else levels))


def _without_running_task(plan: pd.DataFrame) -> pd.DataFrame:
    """In Displayr's designs the tasks are counted across versions, and the questions within them."""
    has_both = [str(name).strip().casefold() for name in plan.columns[1:3]] == ["task", "question"]
    return plan.drop(columns=plan.columns[1]) if has_both else plan


def _read_plan(source: Source, third: str) -> pd.DataFrame:
    plan = _without_running_task(read_table(source))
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
    attributes = attributes.apply(_as_levels)
    return pd.concat([table.astype(int), attributes], axis=1).sort_values(_KEYS, ignore_index=True)


def _as_levels(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Levels such as 10, 20 and Unlimited are a factor. An apostrophe that kept one from being a formula is dropped."""
    if isinstance(column.dtype, pd.CategoricalDtype) or not pd.api.types.is_string_dtype(column.dropna()):
        return column
    column = column.str.replace(r"^'(?=\s*[=+@-])", "", regex=True)
    is_factor = looks_numeric(column) and np.isnan(amounts(column.dropna().unique())).any()
    return column.astype("category") if is_factor and column.value_counts().min() > 1 else column


def _find_codes(table: Long, attributes: list[str], stated: Names) -> Names:
    names, frame, task = {}, table.frame[inside := ~table.is_outside()], table.task_numbers()[inside]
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
