"""Tables with a row for each alternative of each task."""

from typing import Any

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.columns import as_numbers, find_column, label_text, spelling, varies_within
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import DataError
from econbayes.read.assembly import Long
from econbayes.read.levels import Levels, Names, code_count, numbered_levels, read_levels


def long(data: Source, *, levels: Levels = None, buy: str | None = None, **roles: Any) -> ChoiceData:
    """As `ChoiceData`, whose arguments it takes, for a survey with coded levels or a dual response.

    Args:
        buy: The column that says whether the choice would be bought: 1 or yes, or 2, 0 or no.
    """
    table = Long(read_table(data), roles)
    return _finish(table, levels, buy)


def numbered(
    data: Source,
    *,
    unit: str | None = None,
    task: str,
    alternative: str,
    answer: str,
    none: bool | None = None,
    buy: str | None = None,
    levels: Levels = None,
    weight: str | None = None,
    missing: Missing = "error",
) -> ChoiceData:
    """A long table in which the chosen alternative's number stands on one row of its task, or on all.

    Args:
        answer: That column. Its other rows hold 0 or a blank.
        none: Whether choosing nothing was on offer. It has no row, and takes the number after the task's last. By
            default it was, if anyone chose it.
        buy: As in `long`.
    """
    roles = {"unit": unit, "task": task, "alternative": alternative, "weight": weight, "missing": missing}
    table = Long(frame := read_table(data), roles)
    numbers = pd.Series(as_numbers(find_column(frame, answer, "answer"), table.locate)).replace(0, np.nan)
    answers, marks = numbers.groupby(table.task_numbers()), pd.to_numeric(table.column("alternative"), errors="coerce")
    if marks.min() < 1:
        raise DataError(
            f"Column {alternative!r} has an alternative 0, but the answer 0 means no answer. Number them from 1."
        )
    if numbers.max() == 1 and marks[numbers == 1].nunique() > 1 and numbers.isna().any():
        raise DataError(
            f"Column {answer!r} marks the chosen row with a 1. Read such a table with ChoiceData or read.long."
        )
    faulty = (answers.transform("nunique") != 1).to_numpy()
    if faulty.any() and (missing == "error" or faulty.all()):
        raise DataError(
            f"Column {answer!r} has no answer, or several, in {table.locate(int(faulty.argmax()))}. "
            "Correct the data, or "
            'pass missing="drop" to leave out such tasks.'
        )
    table = Long(frame.loc[:, frame.columns.map(label_text) != spelling(frame, answer)], roles)
    first = marks.groupby(table.task_numbers()).transform("min")
    # A task without an answer keeps its rows and gets no choice, so that ChoiceData drops and counts it.
    table = table.with_answers(np.where(faulty, first, answers.transform("max")), none)
    lost = np.bincount(Long(frame, roles).task_numbers(), faulty) > 0
    return _finish(table.with_column("chosen", table.column("chosen") * ~lost[table.task_numbers()]), levels, buy)


def _finish(table: Long, levels: Levels, buy: str | None) -> ChoiceData:
    used = {spelling(table.frame, name) for name in (*table.roles.values(), buy)}
    varies = varies_within(table.frame[inside := ~table.is_outside()], table.task_numbers()[inside])
    attributes = [name for name in varies.index[varies] if label_text(name) not in used]
    if table.roles.get("alternative") and inside.all() and any(code_count(table.frame[name]) for name in attributes):
        table = table.with_blank_as_none(attributes)
    frame, names = table.frame[~table.is_outside()], dict[str, dict[str, str]]()
    for name in attributes:
        # With zeros it may as well be a count, and stays a number unless it is named.
        if (count := code_count(frame[name])) and (frame[name] != 0).all():
            names[label_text(name)] = numbered_levels(count)
    stated: Names = {spelling(frame, name): labels for name, labels in read_levels(levels).items()}
    return table.finish(names | stated, None if buy is None else find_column(table.frame, buy, "buy"))
