"""What `last_choice()` sees: the last alternative that each unit bought before each of its tasks.

Choosing the outside alternative leaves that state as it was. After a gap it is unseen, as it is at first: a purchase
that the likelihood leaves out reveals taste, which would pass for loyalty. The data must be `in_time_order`.
"""

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.holdout import retold
from econbayes.data.columns import label_text, positions_of

# A state is the code of an alternative, or one of these.
UNSEEN = -1  # the unit has bought nothing yet, or nothing since a gap
LOST = -2  # an earlier task has no readable answer
ELSEWHERE = -3  # an alternative that this table lacks


class History:
    """A gap is left by any task that is not in use.

    Args:
        choices: The data.
        start: Each unit's state before this table; by default unseen.
        bridges_gaps: Whether such a task sets the state instead, as in the fits of version 0.1.0.

    Attributes:
        answers: For each task in use, the code of its chosen alternative, or LOST.
        states, after_gap: For each task in use.
        spells: For each task in use, the number of its run of one unit's tasks with no gap between them.
    """

    def __init__(self, choices: ChoiceData, start: Integers | None = None, bridges_gaps: bool = False) -> None:
        self.choices, width = choices, len(choices.tasks.categories)
        keys, task = np.unique(choices.units.codes.astype(np.int64) * width + choices.tasks.codes, return_inverse=True)
        in_use, marked = task[choices.rows[choices.task_starts]], choices.answers == 1
        count, blanks = np.bincount(task, marked), np.bincount(task, np.isnan(choices.answers))
        answers = np.bincount(task, marked * choices.alternative_labels.codes).astype(np.int64)
        answers[(count != 1) | (answers < 0)] = LOST
        nothing_bought = (count == 0) & (blanks == 0)
        nothing_bought[in_use] = False
        changes = ~nothing_bought & (answers != choices.outside_code)
        # The latest task so far that changed the state counts only if it is the same unit's.
        unit, latest = keys // width, np.maximum.accumulate(np.where(changes, np.arange(len(keys)), -1))
        after = np.where((latest >= 0) & (unit[latest] == unit), answers[latest], UNSEEN)
        continues = np.diff(unit, prepend=-1) == 0
        before = np.where(continues, np.roll(after, 1), UNSEEN)[in_use]
        if start is not None:
            before = np.where(before == UNSEEN, start[choices.unit_of_task], before)

        after_gap = continues[in_use] & (np.diff(in_use, prepend=-1) > 1)
        if choices.after_removed is not None:
            after_gap |= choices.after_removed[choices.rows[choices.task_starts]]
        self.after_gap: Flags = after_gap & (not bridges_gaps)
        begins = self.after_gap | (np.diff(choices.unit_of_task, prepend=-1) > 0)
        self.spells: Integers = np.cumsum(begins) - 1
        first, purchases = np.flatnonzero(begins)[self.spells], np.cumsum(changes[in_use]) - changes[in_use]
        self.states: Integers = np.where(self.after_gap[first] & (purchases == purchases[first]), UNSEEN, before)
        self.answers: Integers = answers[in_use]
        self._last = after[np.searchsorted(unit, unit[in_use[choices.unit_starts]], side="right") - 1]

    @property
    def is_state(self) -> Flags:
        """For each row in use."""
        return np.asarray(self.choices.alternative_of_row == self.states[self.choices.task_of_row])

    def last_states(self) -> list[str | None]:
        """Each unit's last purchase in the table, whether or not its task is in use, as a label."""
        return self._labels(self._last)

    def _labels(self, codes: Integers) -> list[str | None]:
        names = [label_text(label) for label in self.choices.alternative_labels.categories]
        return [names[code] if code >= 0 else None for code in codes]

    def states_where_retold(self, other: ChoiceData) -> dict[int, str | None]:
        """Where the other data retell ours, our state at the first task of each of their units."""
        first = retold(self.choices, other)[other.unit_starts]
        return dict(zip(np.flatnonzero(first >= 0).tolist(), self._labels(self.states[first[first >= 0]]), strict=True))


def with_known_states(choices: ChoiceData) -> ChoiceData:
    """For a model that `bridges_gaps`: without the tasks between a lost answer and the next purchase."""
    return choices.without_tasks((History(choices, bridges_gaps=True).states == LOST)[choices.task_of_row])


def state_codes(labels: list[str | None], alternatives: pd.Index) -> Integers:
    found = positions_of(labels, alternatives)
    return np.where([label is None for label in labels], UNSEEN, np.where(found < 0, ELSEWHERE, found))


class AverageOffers:
    """Each unit's average offer, which has a row for each alternative that the unit ever saw."""

    def __init__(self, choices: ChoiceData) -> None:
        width = len(choices.alternative_labels.categories)
        pairs, self.row_of, self._counts = np.unique(
            choices.unit_of_row * width + choices.alternative_of_row, return_inverse=True, return_counts=True
        )
        self.unit, self.alternative = np.divmod(pairs, width)
        self.starts = np.searchsorted(self.unit, np.arange(choices.n_units + 1))
        self.can_be_state: Flags = self.alternative != choices.outside_code
        # An alternative that is on offer half the time counts as half as attractive.
        self.log_share: Floats = np.log(self._counts / np.bincount(choices.unit_of_task)[self.unit])

    def average(self, matrix: Floats) -> Floats:
        return np.column_stack([np.bincount(self.row_of, column) / self._counts for column in matrix.T])
