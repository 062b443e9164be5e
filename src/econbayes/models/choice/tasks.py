"""Tasks and their design matrix: probabilities, likelihood and simulation in plain NumPy, in the user's units."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Self

import numpy as np

from econbayes.arrays import Flags, Floats, Integers, over_runs
from econbayes.data.choice.choices import ChoiceData
from econbayes.memory import require_memory
from econbayes.models.lane_layout import InitialRows, rejected_differences

_VALUES_AT_ONCE = 2**18

Coefficients = Floats | Callable[[int], Floats]  # draws (draw, term) for all units, or for the unit at a position
Piece = tuple[Integers, Floats]  # whole tasks' positions among the rows in use, and their probabilities (row, draw)


class Tasks:
    def __init__(self, choices: ChoiceData, matrix: Floats) -> None:
        self.choices, self.plain = choices, matrix

    @property
    def matrix(self) -> Floats:
        return self.plain

    def with_answers(self, is_chosen: Flags) -> Self:
        result = copy.copy(self)
        result.choices = self.choices.with_answers(is_chosen)
        result._is_chosen = is_chosen
        return result

    def differences(self) -> tuple[Floats, Integers]:
        """Each rejected row minus its task's chosen row, and how many of them each task has."""
        choices = self.choices
        return rejected_differences(self.matrix, choices.is_chosen, choices.task_of_row), choices.task_sizes - 1

    def initial(self, transform: Floats) -> InitialRows | None:
        """What the sum over the first state needs, with the columns times `transform`."""
        return None

    def probabilities(self, coef: Coefficients, units: Flags | int | None = None) -> Iterator[Piece]:
        """Of all tasks, or of those of some units or of one."""
        return self._logits(self._tasks_of(units), coef)

    def log_chosen(self, coef: Coefficients, units: Flags | int | None = None) -> Iterator[Piece]:
        """The chosen rows, and the logs of their probabilities."""
        for rows, chances in self.probabilities(coef, units):
            yield rows[self._is_chosen[rows]], np.log(chances[self._is_chosen[rows]] + 1e-300)

    def log_scores(self, coef: Floats, unit: int) -> Floats:
        """For each draw, the log probability of all of a unit's choices."""
        return np.asarray(sum(logs.sum(axis=0) for _, logs in self.log_chosen(coef, unit)))

    def log_likelihood(self, unit_coef: Floats) -> float:
        """`unit_coef` is (unit, term)."""
        return float(self._log_logits(unit_coef).sum())

    def simulate(self, unit_coef: Floats, rng: np.random.Generator) -> Flags:
        utility = self._utility(self.plain, unit_coef) + rng.gumbel(size=len(self.plain))
        is_chosen = np.zeros(len(utility), dtype=bool)
        is_chosen[np.lexsort([-utility, self.choices.task_of_row])[self.choices.task_starts]] = True
        return is_chosen

    def draw_choices(self, probabilities: Iterable[Piece], count: int, rng: np.random.Generator) -> Flags:
        """(row, draw), from so many evenly spaced draws of the probabilities."""
        races = rng.exponential(size=(len(self.choices.rows), count))
        for rows, chances in probabilities:
            races[rows] /= chances[:, np.arange(count) * chances.shape[1] // count] + 1e-300
        return np.asarray(races == over_runs(np.minimum, races, self.choices.task_sizes)[self.choices.task_of_row])

    @cached_property
    def _bounds(self) -> Integers:
        return np.append(self.choices.unit_starts, self.choices.n_tasks)

    @cached_property
    def _is_chosen(self) -> Flags:
        return self.choices.is_chosen

    def _tasks_of(self, units: Flags | int | None) -> Integers:
        if isinstance(units, np.ndarray):
            return np.flatnonzero(units[self.choices.unit_of_task])
        return np.arange(self.choices.n_tasks) if units is None else np.arange(*self._bounds[units : units + 2])

    def _rows_of(self, tasks: Integers) -> tuple[Integers, Integers, Integers]:
        """These tasks' rows, and where among those each task starts, and its size."""
        sizes = self.choices.task_sizes[tasks]
        starts = np.cumsum(sizes) - sizes
        return np.arange(sizes.sum()) + np.repeat(self.choices.task_starts[tasks] - starts, sizes), starts, sizes

    def _utility(self, matrix: Floats, unit_coef: Floats) -> Floats:
        return np.asarray((matrix * unit_coef[self.choices.unit_of_row]).sum(axis=1))

    def _log_logits(self, unit_coef: Floats) -> Floats:
        utility = self._utility(self.matrix, unit_coef)
        return np.asarray(utility[self._is_chosen] - np.logaddexp.reduceat(utility, self.choices.task_starts))

    def _logits(self, tasks: Integers, coef: Coefficients) -> Iterator[Piece]:
        if not len(tasks):
            return
        n_draws = len(coef(self.choices.unit_of_task[tasks[0]]) if callable(coef) else coef)
        most = self.choices.task_sizes[tasks].max()
        if not (step := _VALUES_AT_ONCE // (max(n_draws, self.plain.shape[1]) * most)):
            require_memory(32 * n_draws * most, f"A task of {most:,} alternatives", "Check task=, or offer fewer.")
            step = 1
        for first in range(0, len(tasks), step):
            run = tasks[first : first + step]
            rows, starts, sizes = self._rows_of(run)
            matrix = self.matrix[rows] - np.repeat(self.matrix[rows[starts]], sizes, axis=0)
            if callable(coef):
                units, cuts = np.unique(self.choices.unit_of_task[run], return_index=True)
                parts = zip(units, np.split(matrix, starts[cuts[1:]]), strict=True)
                odds = np.vstack([part @ coef(unit).T for unit, part in parts])
            else:
                odds = matrix @ coef.T
            odds -= over_runs(np.maximum, odds, sizes).repeat(sizes, axis=0)
            odds /= over_runs(np.add, np.exp(odds, out=odds), sizes).repeat(sizes, axis=0)
            yield rows, odds
