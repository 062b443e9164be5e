"""The last steps of every reader: from a long table with numbered answers to `ChoiceData`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.columns import (
    KEEP_CODES,
    as_flags,
    as_labels,
    find_column,
    free_name,
    label_text,
    replaced,
    spelling,
    varies_within,
)
from econbayes.errors import DataError, DataWarning, warn
from econbayes.read.levels import Names, name_levels

NONE = "none"
_FEWEST_NONE = 0.01  # a smaller share of answers past the last alternative may be slips


def report_skipped(skipped: int, total: int) -> None:
    if skipped == total:
        raise DataError("No task has an answer. Check which columns hold the answers.")
    if skipped:
        warn(f"{skipped:,} of {total:,} tasks have no answer, and are left out.", DataWarning)


@dataclass(frozen=True)
class Long:
    """A row for each alternative of each task, and the arguments of `ChoiceData` that say which column is which."""

    frame: pd.DataFrame
    roles: dict[str, Any]

    def column(self, role: str) -> "pd.Series[Any]":
        return find_column(self.frame, self.roles[role], role)

    def _header(self, role: str) -> Any:
        return next(header for header in self.frame if label_text(header) == spelling(self.frame, self.roles[role]))

    def task_numbers(self) -> Integers:
        keys = [as_labels(self.column(role)).codes for role in ("unit", "task") if self.roles.get(role) is not None]
        return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()

    def first_rows(self) -> Integers:
        """Of each task."""
        return np.unique(self.task_numbers(), return_index=True)[1]

    def locate(self, row: int) -> str:
        roles = (role for role in ("unit", "task") if self.roles.get(role) is not None)
        return ", ".join(f"{role} {label_text(self.column(role).iloc[row])!r}" for role in roles)

    def with_column(self, role: str, values: Any) -> Self:
        """In a new column if the role has none yet."""
        if name := self.roles.get(role):
            return replace(self, frame=replaced(self.frame, name, values))
        name = free_name(self.frame, role)
        return replace(self, frame=self.frame.assign(**{name: values}), roles=self.roles | {role: name})

    def is_outside(self) -> Flags:
        if self.roles.get("outside") is None:
            return np.zeros(len(self.frame), dtype=bool)
        return np.asarray(self.column("alternative").map(label_text) == label_text(self.roles["outside"]))

    def with_answers(self, answers: Floats, none: bool | None) -> Self:
        """From the number of the alternative that was chosen in each row's task. "None" takes the next number."""
        numbers = pd.to_numeric(self.column("alternative").astype(object), errors="coerce").to_numpy(float)
        if np.isnan(numbers).any():
            row = int(np.isnan(numbers).argmax())
            raise DataError(
                f"The answers are numbers, so the alternatives must be too, but column {self.roles['alternative']!r} "
                f"has {self.column('alternative').iloc[row]!r} in {self.locate(row)}. {KEEP_CODES}"
            )
        task = self.task_numbers()
        takes_none = answers == pd.Series(numbers).groupby(task).transform("max").to_numpy() + 1
        takes_none &= none is not False and self.roles.get("outside") is None
        if (stray := ~takes_none & (np.bincount(task, answers == numbers) == 0)[task]).any():
            row = int(stray.argmax())
            raise DataError(
                f"The answer {answers[row]:g} in {self.locate(row)} is none of that task's alternatives. "
                f"{len(set(task[stray])):,} tasks have such an answer: correct it, or leave it blank if it was skipped."
            )
        if none is None and 0 < (count := len(set(task[takes_none]))) < _FEWEST_NONE * (task.max() + 1):
            raise DataError(
                f"The answer {answers[takes_none][0]:g} in {self.locate(int(takes_none.argmax()))} is one past the "
                f"last alternative, as in only {count} of {task.max() + 1:,} tasks. If it means choosing nothing, pass "
                "none=True; otherwise correct it."
            )
        result = self.with_column("chosen", 1 * (answers == numbers))
        if self.roles.get("outside") is not None or not (none or takes_none.any()):
            return result
        return result.with_none(first := self.first_rows(), takes_none[first])

    def with_none(self, rows: Integers, chosen: Flags) -> Self:
        """With an outside alternative in the tasks of these rows."""
        task, labels = self.task_numbers(), as_labels(self.column("alternative"))
        if NONE in labels.categories:
            raise DataError(f"An alternative is named {NONE!r} already, so no such option can be added.")
        # The new rows keep what describes the task or the unit.
        varies = varies_within(self.frame, task)
        added = self.frame.iloc[rows].loc[:, ~varies.to_numpy()].copy()
        added[self._header("chosen")] = 1 * chosen
        if self.roles.get("available"):
            added[self._header("available")] = 1
        order = np.argsort(np.r_[task, task[rows]], kind="stable")
        frame = pd.concat([self.frame, added]).iloc[order].reset_index(drop=True)
        codes = np.r_[labels.codes, np.full(len(rows), len(labels.categories))][order]
        alternatives = pd.Categorical.from_codes(codes, pd.Index([*map(label_text, labels.categories), NONE]))
        return replace(self, frame=frame, roles=self.roles | {"outside": NONE}).with_column("alternative", alternatives)

    def with_dual_response(self, buy: "pd.Series[Any]") -> Self:
        """Whoever would buy chose among all and none. Anyone else chose among all, and then took none over them.

        That is the exact logit probability of both answers.
        """
        if self.roles.get("outside") is not None:
            raise DataError("With a dual response, the tasks themselves must offer no outside alternative.")
        task, texts = self.task_numbers(), buy.map(label_text, na_action="ignore")
        if (texts == "2").any() and (texts == "0").any():
            raise DataError(
                f"{buy.name!r} has both 0 and 2. Use 1 for would buy, 2 for would not, and a blank if skipped."
            )
        ends = pd.Series(as_flags(texts.replace("2", "0"), self.locate)).groupby(task).agg(["min", "max"])
        if (torn := (ends["min"] < ends["max"]).to_numpy()[task]).any():
            raise DataError(f"{buy.name!r} says both would buy and would not in {self.locate(int(torn.argmax()))}.")
        would = ends["max"].to_numpy()[task]
        answered = self.with_column("chosen", as_flags(self.column("chosen"), self.locate))
        doubled, is_second = answered.asked_again(would == 0, "buy")
        doubled = doubled.with_column("chosen", doubled.column("chosen").mask(is_second, 0))
        first = doubled.first_rows()
        first = first[(is_second | np.r_[would == 1, is_second[len(would) :]])[first]]
        return doubled.with_none(first, is_second[first])

    def with_worst(self, answers: Floats) -> Self:
        """From the number of the worst alternative in each row's task, if any. It is the worst of all but the best."""
        given, task, is_best = ~np.isnan(answers), self.task_numbers(), self.column("chosen").to_numpy() == 1
        if not given.any():
            return self
        is_worst, given = np.zeros(len(given), dtype=bool), given & ~self.is_outside()
        is_worst[given] = replace(self, frame=self.frame[given]).with_answers(answers[given], False).column("chosen")
        if (both := is_best & is_worst).any():
            raise DataError(f"The best and the worst are the same in {self.locate(int(both.argmax()))}.")
        again = given & ~is_best & (np.bincount(task, given & ~is_best) > 1)[task]
        table, is_second = self.asked_again(again, "worst")
        return table.with_column("chosen", 1 * np.r_[is_best, is_worst[again]]).with_column("worst", 1 * is_second)

    def with_blank_as_none(self, attributes: list[str]) -> Self:
        """Among dummies, a row of zeros may be a real concept. "None" is always one, or always comes last."""
        blank = (self.frame[attributes].isna() | self.frame[attributes].isin([0, "0"])).all(axis=1)
        labels, task = as_labels(self.column("alternative")), self.task_numbers()
        is_last = labels.codes == pd.Series(labels.codes).groupby(task).transform("max").to_numpy()
        is_none = (blank if is_last[blank].all() else blank.groupby(labels.codes).transform("all")).to_numpy()
        if not is_none.any():
            return self
        names = pd.Index([*map(label_text, labels.categories), NONE])
        named = pd.Categorical.from_codes(np.where(is_none, len(names) - 1, labels.codes), names)
        table = replace(self, roles=self.roles | {"outside": NONE})
        return table.with_column("alternative", named.remove_unused_categories())

    def asked_again(self, rows: Flags, suffix: str) -> tuple[Self, Flags]:
        """With these rows repeated at the end, as a second task of the same question, and which rows are those."""
        at, labels = np.r_[np.arange(len(rows)), np.flatnonzero(rows)], as_labels(self.column("task"))
        is_second, names = np.arange(len(at)) >= len(rows), [label_text(label) for label in labels.categories]
        doubled = replace(self, frame=self.frame.take(at).reset_index(drop=True))
        both = pd.Index([text for name in names for text in (name, f"{name} {suffix}")])
        tasks = pd.Categorical.from_codes(2 * labels.codes[at].astype(int) + is_second, both)
        return doubled.with_column("question", doubled.column("task")).with_column("task", tasks), is_second

    def finish(self, names: Names, buy: "pd.Series[Any] | None" = None) -> ChoiceData:
        named = replace(self, frame=name_levels(self.frame, names, ~self.is_outside()))
        result = named if buy is None else named.with_dual_response(buy)
        return ChoiceData(result.frame, **result.roles)
