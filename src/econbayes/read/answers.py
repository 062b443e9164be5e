"""The table of answers: which of its columns is which task, and each respondent's rows of the design."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arrays import Floats
from econbayes.data.columns import as_labels, as_numbers, find_column, free_name, label_text, positions_of, spelling
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import DataError, listing
from econbayes.read.assembly import Long, report_skipped

Columns = str | Sequence[str] | None  # names, or the text that they have in common
_FIXED, _VERSION = re.compile("fixed|hold", re.I), re.compile("(?<![a-z])(?i:vers(ion|_|$))|Version")


class Survey:
    """Joins each respondent to the rows of the design that they answered."""

    def __init__(
        self, plan: pd.DataFrame, answers: Source, unit: str | None, version: str | None, roles: dict[str, Any]
    ) -> None:
        self._plan, self._answers = plan, read_table(answers).rename(columns=label_text).reset_index(drop=True)
        self._version = version or self._find_version(unit)
        unit = unit or self._find_unit()
        self._roles = roles | {"unit": spelling(self._answers, unit)}
        self._ids = as_labels(find_column(self._answers, unit, "unit"))
        if (twice := self._ids[pd.Series(self._ids.codes).duplicated().to_numpy()]).size:
            raise DataError(f"The answers have several rows for the respondents {listing(twice.unique().tolist())}.")
        self._aside: list[str] = []
        self._number_tasks(plan)

    def _added(self, name: str, values: Any) -> str:
        self._answers[name := free_name(self._answers, name)] = values
        return name

    def _find_version(self, unit: str | None) -> str:
        """The column that is named so, or else the second. A design of one version needs none."""
        names, known = list(self._answers.columns), np.unique(self._plan["version"][self._plan["version"] > 0])
        if len(named := [name for name in names if _VERSION.search(name) and name != unit]) == 1:
            return str(named[0])
        used = self._answers.iloc[:, 1].nunique() if len(names) > 2 else 0
        if len(known) == 1 and not (used == 1 and self._answers.iloc[0, 1] == known[0]):
            return self._added("version", known[0])
        if used <= min(len(known), len(self._answers)) / 2 and len(known) > 1:
            raise DataError(
                f"The answers' second column does not look like their version: it has {used} values, and the design "
                f"has {len(known)} versions. Name the column with version= or --version-column."
            )
        return str(names[1])

    def _find_unit(self) -> str:
        """The first column, unless that is the version or an answer. Respondents are then numbered."""
        first, *others = self._answers.columns
        is_answer = self._answers[first].duplicated().any() and stems([first]) <= stems(others)
        return self._added("id", self._answers.index + 1) if first == self._version or is_answer else str(first)

    def _number_tasks(self, plan: pd.DataFrame) -> None:
        self._plan = plan
        is_fixed = (plan["version"] == 0) & bool((plan["version"] != 0).any())
        fixed, others = (np.unique(plan["task"][is_kind]) for is_kind in (is_fixed, ~is_fixed))
        self._apart = len(fixed) if np.isin(fixed, others).any() else 0
        tasks = others if self._apart else np.union1d(fixed, others)
        self._labels = [*map(str, tasks), *(f"fixed {task}" for task in fixed[: self._apart])]
        self._is_fixed = is_fixed.to_numpy()
        self._task = np.where(
            is_fixed & bool(self._apart),
            len(tasks) + np.searchsorted(fixed, plan["task"]),
            np.searchsorted(tasks, plan["task"]),
        )
        self._fixed_tasks = np.unique(self._task[self._is_fixed])

    def others(self) -> list[str]:
        used = {spelling(self._answers, name) for name in (self._roles["unit"], self._version, self._roles["weight"])}
        return [name for name in self._answers.columns if name not in used and name not in self._aside]

    def set_aside(self, wanted: Columns, argument: str) -> list[str]:
        """Columns that answer no task of the design."""
        if not (names := self._named(wanted, argument)):
            raise DataError(f"No column of the answers has {wanted!r} in its name, as {argument}= says.")
        self._aside = in_order(names) if isinstance(wanted, str) else names
        return self._aside

    def by_respondent(self, columns: list[str]) -> pd.DataFrame:
        return self._answers[columns].set_axis(pd.Index(self._ids))

    def _named(self, wanted: Columns, argument: str, taken: Sequence[str] = ()) -> list[str]:
        if wanted is None or isinstance(wanted, str):
            names = [
                header
                for header in self.others()
                if header not in taken and (wanted or "").casefold() in header.casefold()
            ]
        else:
            names = [spelling(self._answers, find_column(self._answers, name, argument).name) for name in wanted]
        return names

    def select(self, wanted: Columns, argument: str, taken: Sequence[str] = ()) -> list[str]:
        """A column for each task, in the tasks' order."""
        names = self._named(wanted, argument, taken)
        fixed = [name for name in names if _FIXED.search(name)]
        if not fixed and len(names) == len(self._labels) - len(self._fixed_tasks):  # an export of the random tasks
            self._number_tasks(self._plan[~self._is_fixed])
        if len(names) != len(self._labels):
            raise DataError(
                f"The design has {len(self._labels)} tasks, but {len(names)} columns could be the answers: "
                f"{listing(names)}. Name them with {argument}=, and any dual response with buy=."
            )
        if wanted is None and len(stems([name for name in names if name not in fixed])) > 1:
            raise DataError(
                f"Not all of {listing(names)} look like answers. List the answers, in order, with {argument}=."
            )
        if len(fixed) != len(self._fixed_tasks):
            if self._apart:
                raise DataError(
                    f"Version 0 of the design has {self._apart} tasks with numbers of their own. Put the word fixed in "
                    "the names of their columns of answers, to tell them from the others."
                )
            fixed = []
        rest, fixed = in_order([name for name in names if name not in fixed]), in_order(fixed)
        return [(fixed if fixed and task in self._fixed_tasks else rest).pop(0) for task in range(len(names))]

    def table(self, answers: list[str], spent: list[str]) -> Long:
        """The rows of the tasks that have an answer in these columns."""
        plan, versions = self._plan, find_column(self._answers, self._version, "version")
        known = np.unique(plan["version"][~self._is_fixed])
        position = positions_of(versions, known)
        given = np.column_stack([self._numbers_of(name) for name in answers])
        if (stray := (position < 0) & ~np.isnan(given).all(axis=1)).any():
            raise DataError(
                f"Respondent {label_text(self._ids[stray.argmax()])!r} has {label_text(versions[stray.argmax()])!r} in "
                f"column {self._version!r}, which is no version of the design. If the versions are in another column, "
                "name it with version=."
            )
        people = pd.DataFrame({"person": np.arange(len(versions)), "version": known[position]})
        rows = pd.DataFrame({"row": plan.index, "version": plan["version"], "task": self._task})
        pairs = pd.concat(
            [people.merge(rows[~self._is_fixed]), people[["person"]].merge(rows[self._is_fixed], how="cross")]
        ).sort_values(["person", "task", "row"])
        person, task, row = pairs[["person", "task", "row"]].to_numpy().T
        shown = np.zeros(given.shape, dtype=bool)
        shown[person, task] = True
        if len(unseen := np.argwhere(~shown & ~np.isnan(given))):
            who, which = unseen[0]
            raise DataError(
                f"Respondent {label_text(self._ids[who])!r} answers {answers[which]!r}, which their version lacks."
            )
        report_skipped(int((shown & np.isnan(given)).sum()), int(shown.sum()))
        answered = ~np.isnan(given[person, task])
        self._at = person[answered], task[answered]

        shown_rows = plan.loc[row[answered]].iloc[:, 2:].reset_index(drop=True)
        shown_rows.insert(0, "task", pd.Categorical.from_codes(self._at[1], pd.Index(self._labels), ordered=True))
        rest = self._answers.drop(columns=spent).iloc[self._at[0]].reset_index(drop=True)
        if self._roles["unit"] in shown_rows:
            raise DataError(f"The respondents' column {self._roles['unit']!r} needs another name.")
        frame = pd.concat([rest.rename(columns=lambda name: free_name(shown_rows, name)), shown_rows], axis=1)
        return Long(frame, self._roles | {"task": "task", "alternative": "alternative"})

    def values(self, columns: list[str]) -> "pd.Series[Any]":
        """For each row of the table."""
        return pd.Series(self._answers[columns].to_numpy(object)[self._at])

    def numbers(self, columns: list[str]) -> Floats:
        return np.asarray(np.column_stack([self._numbers_of(name) for name in columns])[self._at])

    def _numbers_of(self, name: str) -> Floats:
        column = find_column(self._answers, name, "answers")
        values = as_numbers(column, lambda row: f"the answers of respondent {label_text(self._ids[row])!r}")
        return np.where(values == 0, np.nan, values)


def stems(names: list[str]) -> set[str]:
    return {re.sub(r"\d+", "", name).casefold() for name in names}


def in_order(names: list[str]) -> list[str]:
    """By the numbers in the names, where those are all that differ; some exports put Task10 before Task2."""
    if len(stems(names)) > 1:
        return names
    return sorted(names, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
