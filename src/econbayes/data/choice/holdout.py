"""Holding out part of a table of choices, and telling whether two tables share tasks."""

from collections.abc import Collection
from typing import TypeVar

import numpy as np
import pandas as pd

from econbayes.arguments import check_share, generator, whole_number
from econbayes.arrays import Flags, Integers
from econbayes.data.choice.table import ChoiceTable
from econbayes.data.columns import positions_of
from econbayes.errors import DataError, ModelError, suggestion

Choices = TypeVar("Choices", bound=ChoiceTable)
_NO_ROLES = dict.fromkeys(("alternative", "chosen", "outside", "worst", "question"))


def split_choices(
    choices: Choices, last: int | None, tasks: Collection[object] | None, units: float | None, seed: int
) -> tuple[Choices, Choices]:
    # A question that gave two tasks is held out whole.
    asked = (
        choices if choices.question is None else choices.with_frame(choices.frame, task=choices.question, **_NO_ROLES)
    )
    held, in_use = _held_out_rows(asked, last, tasks, units, seed), choices.rows
    if held[in_use].all() or not held[in_use].any():
        raise DataError(f"That would hold out {'every' if held[in_use].any() else 'no'} task.")
    present = np.isin(choices.units.codes, choices.units.codes[in_use])  # a model may have dropped some units
    gaps = np.zeros(len(held), dtype=bool) if tasks is None else _after_other_part(choices, held)
    gaps = gaps if choices.after_removed is None else gaps | choices.after_removed
    first, second = (
        choices.with_frame(choices.frame[rows]).with_gaps(gaps[rows]) for rows in (present & ~held, present & held)
    )
    return first, second


def _after_other_part(choices: ChoiceTable, held: Flags) -> Flags:
    """The rows of the frame at which a unit's history breaks off, once the `held` rows are apart from the rest."""
    try:
        timed = choices.in_time_order()
    except DataError:  # tasks that have no order in time have no history
        return np.zeros(len(held), dtype=bool)
    order = np.lexsort([timed.tasks.codes, timed.units.codes])
    unit, task, is_held = timed.units.codes[order], timed.tasks.codes[order], held[order]
    is_first = np.diff(unit, prepend=-1) != 0
    switches = (np.diff(is_held, prepend=False) & ~is_first) | (is_first & is_held)
    # Held tasks that are just a unit's last go on from where the others end.
    switches &= (np.bincount(unit, switches) > 1)[unit]
    number, gaps = np.cumsum(is_first | (np.diff(task, prepend=-1) != 0)), np.empty_like(held)
    gaps[order] = np.isin(number, number[switches])
    return gaps


def retold(ours: ChoiceTable, other: ChoiceTable) -> Integers:
    """For each of the other's tasks, the position of ours with the same unit and label, or −1.

    If any such task has another answer here than there, all are new tasks.
    """
    unit = positions_of(other.unit_ids, ours.unit_ids)[other.unit_of_task]
    task = positions_of(other.tasks.categories, ours.tasks.categories)[other.task_codes]
    known = pd.MultiIndex.from_arrays([ours.unit_of_task, ours.task_codes])
    at = np.asarray(known.get_indexer(pd.MultiIndex.from_arrays([unit, task])))
    return at if (_picks(ours)[at] == _picks(other))[at >= 0].all() else np.full(len(at), -1)


def _picks(choices: ChoiceTable) -> Integers:
    """The place in its task of each chosen row."""
    places = np.arange(1, len(choices.rows) + 1) - choices.task_starts[choices.task_of_row]
    return np.add.reduceat(places * (choices.answers[choices.rows] == 1), choices.task_starts)


def _held_out_rows(
    choices: ChoiceTable, last: int | None, tasks: Collection[object] | None, units: float | None, seed: int
) -> Flags:
    """For every row of the frame."""
    if sum(option is not None for option in (last, tasks, units)) != 1:
        raise ModelError("Say what to hold out with one of last=, tasks= and units=.")
    if last is not None:
        choices = choices.in_time_order()
        ends = np.r_[choices.unit_starts[1:], choices.n_tasks]
        kept = np.maximum(ends - whole_number("last", last, 1) - 1, choices.unit_starts)
        limit = np.full(len(choices.units.categories), len(choices.tasks.categories))
        limit[choices.units.categories.get_indexer(choices.unit_ids)] = choices.task_codes[kept]
        return np.asarray(choices.tasks.codes > limit[choices.units.codes])
    if tasks is not None:
        wanted = [tasks] if isinstance(tasks, str | int) else list(tasks)
        if ((found := positions_of(wanted, choices.tasks.categories)) < 0).any():
            absent = wanted[np.argmax(found < 0)]
            raise DataError(f"There is no task {absent!r}. {suggestion(absent, choices.tasks.categories)}")
        return np.isin(choices.tasks.codes, found)
    assert units is not None
    check_share("units", units)
    order = generator(seed).permutation(len(choices.units.categories))
    return np.asarray(order[choices.units.codes] < round(units * len(order)))
