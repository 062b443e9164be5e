"""Tasks and their design matrix: probabilities, likelihood and simulation in plain NumPy, in the user's units."""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Self

import numpy as np

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.choice_design import ChoiceCoding
from econbayes.data.choices import ChoiceData
from econbayes.data.history import LOST, UNSEEN, AverageOffers, History
from econbayes.errors import ModelError
from econbayes.kernels.packing import OpeningRows, rejected_differences
from econbayes.models.loyalty import Offer

FIRST_TRIPS = ("stationary", "drop", "none")
_VALUES_AT_ONCE = 2**21
_MOST_OPENING_ROWS = 200  # for each row of the data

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

    def openings(self, transform: Floats) -> OpeningRows | None:
        """What the sum over the first state needs, with the columns times `transform`."""
        return None

    def probabilities(self, coef: Coefficients, units: Flags | int | None = None) -> Iterator[Piece]:
        """Of all tasks, or of those of some units or of one."""
        return self._logits(self._tasks_of(units), coef)

    def log_chosen(self, coef: Coefficients, units: Flags | int | None = None) -> Iterator[Piece]:
        """The chosen rows, and the logs of their probabilities."""
        for rows, own in self.probabilities(coef, units):
            yield rows[self._is_chosen[rows]], np.log(own[self._is_chosen[rows]] + 1e-300)

    def log_scores(self, coef: Floats, unit: int) -> Floats:
        """For each draw, the log probability of all of a unit's choices."""
        return np.asarray(sum(own.sum(axis=0) for _, own in self.log_chosen(coef, unit)))

    def log_likelihood(self, unit_coef: Floats) -> float:
        """`unit_coef` is (unit, term)."""
        return float(self._log_logits(unit_coef).sum())

    def simulate(self, unit_coef: Floats, rng: np.random.Generator) -> Flags:
        utility = self._utility(self.plain, unit_coef) + rng.gumbel(size=len(self.plain))
        is_chosen = np.zeros(len(utility), dtype=bool)
        is_chosen[np.lexsort([-utility, self.choices.task_of_row])[self.choices.task_starts]] = True
        return is_chosen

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
        step = max(1, _VALUES_AT_ONCE // (n_draws * self.choices.task_sizes[tasks].max()))
        for first in range(0, len(tasks), step):
            own = tasks[first : first + step]
            rows, starts, sizes = self._rows_of(own)
            matrix = self.matrix[rows] - np.repeat(self.matrix[rows[starts]], sizes, axis=0)
            if callable(coef):
                units, cuts = np.unique(self.choices.unit_of_task[own], return_index=True)
                parts = zip(units, np.split(matrix, starts[cuts[1:]]), strict=True)
                odds = np.vstack([part @ coef(unit).T for unit, part in parts])
            else:
                odds = matrix @ coef.T
            odds = np.exp(odds - np.repeat(np.maximum.reduceat(odds, starts), sizes, axis=0))
            odds /= np.repeat(np.add.reduceat(odds, starts), sizes, axis=0)
            yield rows, odds


class LoyalTasks(Tasks):
    """Tasks whose formula has `last_choice()`. A row is that of `loyal` where its alternative is the state."""

    def __init__(self, choices: ChoiceData, coding: ChoiceCoding, first_trip: str, start: Integers | None) -> None:
        super().__init__(choices, coding.matrix(choices, False))
        self._loyal, self._first_trip, self._start = coding.matrix(choices, True), first_trip, start
        self._offers, self._alternative = AverageOffers(choices), choices.alternative_of_row
        before, matrices = choices.before_the_panel(), [self.plain, self._loyal]
        if before is not choices:
            matrices = [coding.matrix(before, is_state) for is_state in (False, True)]
        self._average = [self._offers.average(matrix) for matrix in matrices]
        self._follow_answers()

    def _follow_answers(self) -> None:
        self._history = history = History(self.choices, self._start)
        self._matrix = np.where(history.is_state[:, None], self._loyal, self.plain)
        self._opening = history.states == UNSEEN
        self._uncertain = (history.states == LOST) | (self._opening & (self._first_trip != "none"))

    @property
    def matrix(self) -> Floats:
        return self._matrix

    def with_answers(self, is_chosen: Flags) -> Self:
        result = super().with_answers(is_chosen)
        result._follow_answers()
        return result

    def mean_gain(self) -> Floats:
        """What being the state adds to an inside alternative's row, on average."""
        return np.asarray((self._loyal - self.plain)[~self.choices.is_outside].mean(axis=0))

    def differences(self) -> tuple[Floats, Integers]:
        differences, n_rejected = super().differences()
        used = ~self._opening | (self._first_trip != "drop")
        return differences[np.repeat(used, n_rejected)], n_rejected * used

    def openings(self, transform: Floats) -> OpeningRows | None:
        if self._first_trip != "stationary":
            return None
        choices, offers, tasks = self.choices, self._offers, np.flatnonzero(self._opening)
        counts = np.bincount(choices.unit_of_task[tasks], minlength=choices.n_units)
        if (size := (counts + 1) @ np.diff(offers.starts)) > _MOST_OPENING_ROWS * len(choices.rows):
            raise ModelError(
                f"Summing over each unit's first state needs {size:,} rows, since units see very many alternatives "
                'before their first purchase. Merge rare alternatives, or pass first_trip="none".'
            )
        rows, _, sizes = self._rows_of(tasks)
        is_chosen, unit = self._is_chosen[rows], choices.unit_of_row[rows]
        origin = np.vstack([self._average[0][offers.starts[offers.unit]], self.plain[rows[is_chosen]].repeat(sizes, 0)])
        plain, loyal = (
            (np.vstack([average, own[rows]]) - origin) @ transform
            for average, own in zip(self._average, (self.plain, self._loyal), strict=True)
        )
        return OpeningRows(
            np.r_[offers.unit, unit],
            np.r_[0 * offers.unit, choices.task_of_row[rows] - self._bounds[unit] + 1],
            np.r_[np.arange(len(offers.unit)) - offers.starts[offers.unit], offers.row_of[rows] - offers.starts[unit]],
            plain,
            loyal,
            np.r_[offers.log_share, np.zeros(len(rows))],
            np.r_[offers.can_be_state, is_chosen & offers.can_be_state[offers.row_of[rows]]],
        )

    def probabilities(self, coef: Coefficients, units: Flags | int | None = None) -> Iterator[Piece]:
        tasks = self._tasks_of(units)
        yield from self._logits(tasks[~self._uncertain[tasks]], coef)
        for own in np.unique(self.choices.unit_of_task[tasks[self._uncertain[tasks]]]):
            yield from self._filter(own, coef(own) if callable(coef) else coef)

    def log_likelihood(self, unit_coef: Floats) -> float:
        total = self._log_logits(unit_coef)[~self._uncertain].sum()
        if self._first_trip == "stationary":
            for unit in np.unique(self.choices.unit_of_task[self._uncertain]):
                total += sum(
                    np.log(own[self._is_chosen[rows]] + 1e-300).item()
                    for rows, own in self._filter(unit, unit_coef[[unit]])
                )
        return float(total)

    def simulate(self, unit_coef: Floats, rng: np.random.Generator) -> Flags:
        choices, offers, noise = self.choices, self._offers, rng.gumbel(size=len(self.plain))
        plain, loyal = (self._utility(matrix, unit_coef) + noise for matrix in (self.plain, self._loyal))
        state = np.full(choices.n_units, UNSEEN)
        for unit in range(choices.n_units * (self._first_trip != "none")):
            if (chances := self._steady_state(unit, unit_coef[[unit]])[:, 0]).any():
                state[unit] = offers.alternative[offers.starts[unit] + rng.choice(len(chances), p=chances)]
        is_chosen, lengths = np.zeros(len(plain), dtype=bool), np.diff(self._bounds)
        for step in range(lengths.max()):
            units = np.flatnonzero(lengths > step)
            rows, starts, sizes = self._rows_of(self._bounds[units] + step)
            utility = np.where(self._alternative[rows] == state[units].repeat(sizes), loyal[rows], plain[rows])
            best = rows[np.lexsort([-utility, choices.task_of_row[rows]])[starts]]
            is_chosen[best] = True
            state[units] = np.where(
                self._alternative[best] == choices.outside_code, state[units], self._alternative[best]
            )
        return is_chosen

    def _steady_state(self, unit: int, coef: Floats) -> Floats:
        offers, own = self._offers, slice(*self._offers.starts[unit : unit + 2])
        plain, loyal = (matrix[own] @ coef.T + offers.log_share[own, None] for matrix in self._average)
        return Offer(plain, loyal, offers.can_be_state[own]).steady_state()

    def _filter(self, unit: int, coef: Floats) -> Iterator[Piece]:
        """The probabilities in a unit's tasks whose state is uncertain, given the answers before each."""
        offers, history, tasks = self._offers, self._history, self._tasks_of(unit)
        own = slice(*offers.starts[unit : unit + 2])
        state, alternatives = self._steady_state(unit, coef), offers.alternative[own, None]
        for task in range(tasks[0], tasks[self._uncertain[tasks]][-1] + 1):
            if not self._uncertain[task]:
                state = (alternatives == history.states[task]) * np.ones(len(coef))
            rows = self.choices.task_starts[task] + np.arange(self.choices.task_sizes[task])
            at, utilities = offers.row_of[rows] - own.start, np.full((2, *state.shape), -np.inf)
            utilities[:, at] = self.plain[rows] @ coef.T, self._loyal[rows] @ coef.T
            offer = Offer(utilities[0], utilities[1], offers.can_be_state[own])
            if self._uncertain[task]:
                yield rows, offer.probabilities(state)[at]
            if history.answers[task] == LOST:
                state = offer.next_state(state)
            elif history.answers[task] == self.choices.outside_code:
                state = offer.state_given_outside(state)
            else:
                state = (alternatives == history.answers[task]) * np.ones(len(coef))


def tasks_under(coding: ChoiceCoding, first_trip: str, choices: ChoiceData, start: Integers | None = None) -> Tasks:
    """`start` is each unit's state before these choices."""
    if coding.formula.has_state:
        return LoyalTasks(choices, coding, first_trip, start)
    return Tasks(choices, coding.matrix(choices))
