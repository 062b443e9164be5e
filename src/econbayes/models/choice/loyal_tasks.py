"""Tasks whose utilities depend on the last choice, which is unseen at first and after every gap."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import ChoiceCoding
from econbayes.data.choice.history import LOST, UNSEEN, AverageOffers, History
from econbayes.errors import ModelError
from econbayes.memory import require_memory
from econbayes.models.choice.loyalty import Offer
from econbayes.models.choice.tasks import Coefficients, Piece, Tasks
from econbayes.models.lane_layout import InitialRows

FIRST_TRIPS = ("stationary", "drop", "none")
_MOST_INITIAL_ROWS = 200  # for each row of the data


class LoyalTasks(Tasks):
    """Tasks whose formula has `last_choice()`. A row is that of `loyal` where its alternative is the state."""

    def __init__(
        self, choices: ChoiceData, coding: ChoiceCoding, first_trip: str, start: Integers | None, bridges_gaps: bool
    ) -> None:
        super().__init__(choices, coding.matrix(choices, False))
        self._loyal, self._first_trip, self._start = coding.matrix(choices, True), first_trip, start
        self._bridges_gaps = bridges_gaps
        self._offers, self._alternative = AverageOffers(choices), choices.alternative_of_row
        before, matrices = choices.before_the_panel(), [self.plain, self._loyal]
        if before is not choices:
            matrices = [coding.matrix(before, is_state) for is_state in (False, True)]
        self._average = [self._offers.average(matrix) for matrix in matrices]
        self._follow_answers()

    def _follow_answers(self) -> None:
        self._history = history = History(self.choices, self._start, self._bridges_gaps)
        self._matrix = np.where(history.is_state[:, None], self._loyal, self.plain)
        self._spell = history.states == UNSEEN
        self._uncertain = (history.states == LOST) | (self._spell & (self._first_trip != "none"))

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
        used = ~self._spell | (self._first_trip != "drop")
        return differences[np.repeat(used, n_rejected)], n_rejected * used

    def initial(self, transform: Floats) -> InitialRows | None:
        if self._first_trip != "stationary":
            return None
        choices, offers, tasks = self.choices, self._offers, np.flatnonzero(self._spell)
        counts = np.bincount(choices.unit_of_task[tasks], minlength=choices.n_units)
        if (size := (counts + 1) @ np.diff(offers.starts)) > _MOST_INITIAL_ROWS * len(choices.rows):
            raise ModelError(
                f"Summing over each unit's first state needs {size:,} rows, since units see very many alternatives "
                'before their first purchase. Merge rare alternatives, or pass first_trip="none".'
            )
        require_memory(
            16 * int(size) * len(transform), "Summing over each unit's first state", 'Pass first_trip="none".'
        )
        rows, _, sizes = self._rows_of(tasks)
        is_chosen, unit = self._is_chosen[rows], choices.unit_of_row[rows]
        origin = np.vstack([self._average[0][offers.starts[offers.unit]], self.plain[rows[is_chosen]].repeat(sizes, 0)])
        plain, loyal = (
            (np.vstack([average, design[rows]]) - origin) @ transform
            for average, design in zip(self._average, (self.plain, self._loyal), strict=True)
        )
        # Spells of like lengths share their place in a block, so that few offers are padding.
        _, firsts, spell, lengths = np.unique(self._history.spells[tasks], True, True, True)
        owner = choices.unit_of_task[tasks[firsts]]
        rank = np.argsort(np.lexsort([-lengths, owner])) - np.searchsorted(owner, owner)
        return InitialRows(
            np.r_[offers.unit, unit],
            np.r_[0 * offers.unit, (rank[spell] + 1).repeat(sizes)],
            np.r_[0 * offers.unit, (np.arange(len(tasks)) - firsts[spell]).repeat(sizes)],
            np.r_[np.arange(len(offers.unit)) - offers.starts[offers.unit], offers.row_of[rows] - offers.starts[unit]],
            plain,
            loyal,
            np.r_[offers.log_share, np.zeros(len(rows))],
            np.r_[offers.can_be_state, is_chosen & offers.can_be_state[offers.row_of[rows]]],
        )

    def probabilities(self, coef: Coefficients, units: Flags | int | None = None) -> Iterator[Piece]:
        tasks = self._tasks_of(units)
        yield from self._logits(tasks[~self._uncertain[tasks]], coef)
        for uncertain_unit in np.unique(self.choices.unit_of_task[tasks[self._uncertain[tasks]]]):
            yield from self._filter(uncertain_unit, coef(uncertain_unit) if callable(coef) else coef)

    def log_likelihood(self, unit_coef: Floats) -> float:
        total = self._log_logits(unit_coef)[~self._uncertain].sum()
        if self._first_trip == "stationary":
            for unit in np.unique(self.choices.unit_of_task[self._uncertain]):
                total += sum(
                    np.log(filtered[self._is_chosen[rows]] + 1e-300).item()
                    for rows, filtered in self._filter(unit, unit_coef[[unit]])
                )
        return float(total)

    def simulate(self, unit_coef: Floats, rng: np.random.Generator) -> Flags:
        choices, offers, noise = self.choices, self._offers, rng.gumbel(size=len(self.plain))
        plain, loyal = (self._utility(matrix, unit_coef) + noise for matrix in (self.plain, self._loyal))
        after_gap, spells = self._history.after_gap, self._history.spells
        firsts = np.full(spells[-1] + 1, UNSEEN)
        n_spells = np.bincount(choices.unit_of_task[np.diff(spells, prepend=-1) > 0])
        for unit in range(choices.n_units * (self._first_trip != "none")):
            if (chances := self._steady_state(unit, unit_coef[[unit]])[:, 0]).any():
                drawn = offers.starts[unit] + rng.choice(len(chances), n_spells[unit], p=chances)
                firsts[spells[self._bounds[unit]] :][: len(drawn)] = offers.alternative[drawn]
        state = firsts[spells[choices.unit_starts]]
        is_chosen, lengths = np.zeros(len(plain), dtype=bool), np.diff(self._bounds)
        for step in range(lengths.max()):
            units = np.flatnonzero(lengths > step)
            rows, starts, sizes = self._rows_of(tasks := self._bounds[units] + step)
            state[units] = np.where(after_gap[tasks], firsts[spells[tasks]], state[units])
            utility = np.where(self._alternative[rows] == state[units].repeat(sizes), loyal[rows], plain[rows])
            best = rows[np.lexsort([-utility, choices.task_of_row[rows]])[starts]]
            is_chosen[best] = True
            state[units] = np.where(
                self._alternative[best] == choices.outside_code, state[units], self._alternative[best]
            )
        return is_chosen

    def _steady_state(self, unit: int, coef: Floats) -> Floats:
        offers, of_unit = self._offers, slice(*self._offers.starts[unit : unit + 2])
        plain, loyal = (matrix[of_unit] @ coef.T + offers.log_share[of_unit, None] for matrix in self._average)
        return Offer(plain, loyal, offers.can_be_state[of_unit]).steady_state()

    def _filter(self, unit: int, coef: Floats) -> Iterator[Piece]:
        """The probabilities in a unit's tasks whose state is uncertain, given the answers before each."""
        offers, history, tasks = self._offers, self._history, self._tasks_of(unit)
        of_unit = slice(*offers.starts[unit : unit + 2])
        steady, alternatives = self._steady_state(unit, coef), offers.alternative[of_unit, None]
        state, feeds_next = steady, np.append((self._uncertain[tasks] & ~history.after_gap[tasks])[1:], False)
        for task in tasks[self._uncertain[tasks] | feeds_next]:
            if history.after_gap[task]:
                state = steady
            if not self._uncertain[task]:
                state = (alternatives == history.states[task]) * np.ones(len(coef))
            rows = self.choices.task_starts[task] + np.arange(self.choices.task_sizes[task])
            at, utilities = offers.row_of[rows] - of_unit.start, np.full((2, *state.shape), -np.inf)
            utilities[:, at] = self.plain[rows] @ coef.T, self._loyal[rows] @ coef.T
            offer = Offer(utilities[0], utilities[1], offers.can_be_state[of_unit])
            if self._uncertain[task]:
                yield rows, offer.probabilities(state)[at]
            if history.answers[task] == LOST:
                state = offer.next_state(state)
            elif history.answers[task] == self.choices.outside_code:
                state = offer.state_given_outside(state)
            else:
                state = (alternatives == history.answers[task]) * np.ones(len(coef))


def tasks_under(
    coding: ChoiceCoding,
    first_trip: str,
    choices: ChoiceData,
    start: Integers | None = None,
    bridges_gaps: bool = False,
) -> Tasks:
    """The last two arguments are as in `History`."""
    if coding.formula.has_state:
        return LoyalTasks(choices, coding, first_trip, start, bridges_gaps)
    return Tasks(choices, coding.matrix(choices))
