"""The last steps of every reader: from a long table with numbered answers to `ChoiceData`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.choices import ChoiceData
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
        return next(own for own in self.frame if label_text(own) == spelling(self.frame, self.roles[role]))

    def task_numbers(self) -> Integers:
        keys = [as_labels(self.column(role)).codes for role in ("unit", "task") if self.roles.get(role) is not None]
        return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()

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
        numbers = pd.to_numeric(self.column("alternative"), errors="coerce").to_numpy(float)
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
        result = self.with_column("chosen", 1 * (answers == numbers))
        if self.roles.get("outside") is not None or not (none or takes_none.any()):
            return result
        first = np.unique(task, return_index=True)[1]
        return result.with_none(first, takes_none[first])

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
        first = np.unique(doubled.task_numbers(), return_index=True)[1]
        first = first[(is_second | np.r_[would == 1, is_second[len(would) :]])[first]]
        return doubled.with_none(first, is_second[first])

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
