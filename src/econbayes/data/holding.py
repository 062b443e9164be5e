"""Which rows of a table of choices to hold out."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from econbayes.arguments import check_share, generator, whole_number
from econbayes.arrays import Flags
from econbayes.data.columns import positions_of
from econbayes.errors import DataError, ModelError, suggestion

if TYPE_CHECKING:
    from econbayes.data.choices import ChoiceData


def held_out_rows(
    choices: "ChoiceData", last: int | None, tasks: Collection[object] | None, units: float | None, seed: int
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
