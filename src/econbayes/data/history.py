"""What `last_choice()` sees: the last alternative that each unit bought before each of its tasks.

Choosing the outside alternative leaves that state as it was. The data must be `in_time_order`.
"""

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.choices import ChoiceData
from econbayes.data.columns import label_text, positions_of
from econbayes.data.holding import retold

# A state is the code of an alternative, or one of these.
UNSEEN = -1  # the unit has bought nothing yet
LOST = -2  # an earlier task has no readable answer
ELSEWHERE = -3  # an alternative that this table lacks


class History:
    """A task that was dropped from use still sets the state.

    Args:
        choices: The data.
        start: Each unit's state before this table; by default unseen.

    Attributes:
        answers: For each task in use, the code of its chosen alternative, or LOST.
        states: For each task in use.
    """

    def __init__(self, choices: ChoiceData, start: Integers | None = None) -> None:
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
        before = np.where(np.diff(unit, prepend=-1) == 0, np.roll(after, 1), UNSEEN)[in_use]
        self.answers: Integers = answers[in_use]
        self.states: Integers = (
            before if start is None else np.where(before == UNSEEN, start[choices.unit_of_task], before)
        )
        self._last = after[np.searchsorted(unit, unit[in_use[choices.unit_starts]], side="right") - 1]

    @property
    def is_state(self) -> Flags:
        """For each row in use."""
        return np.asarray(self.choices.alternative_of_row == self.states[self.choices.task_of_row])

    def last_states(self) -> list[str | None]:
        """Each unit's state after its last task, as a label."""
        return self._labels(self._last)

    def _labels(self, codes: Integers) -> list[str | None]:
        names = [label_text(label) for label in self.choices.alternative_labels.categories]
        return [names[code] if code >= 0 else None for code in codes]

    def states_where_retold(self, other: ChoiceData) -> dict[int, str | None]:
        """Where the other data retell ours, our state at the first task of each of their units."""
        first = retold(self.choices, other)[other.unit_starts]
        return dict(zip(np.flatnonzero(first >= 0).tolist(), self._labels(self.states[first[first >= 0]]), strict=True))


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
