"""Sawtooth's .cho files."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.io.delimited import read_text
from econbayes.errors import DataError
from econbayes.read.assembly import Long, report_skipped
from econbayes.read.levels import Levels, read_levels


class _Numbers:
    """The file's whole numbers, in order. Lines matter only to messages."""

    def __init__(self, path: Path) -> None:
        self._name, self._at = path.name, 0
        words = [(line, word) for line, text in enumerate(read_text(path).splitlines(), 1) for word in text.split()]
        self._lines, self._words = [line for line, _ in words], [word for _, word in words]

    def __bool__(self) -> bool:
        return self._at < len(self._words)

    def fault(self, text: str) -> DataError:
        line = self._lines[max(self._at - 1, 0)] if self._lines else 1
        return DataError(f"{self._name}, at line {line:,}: {text}")

    def words(self, count: int, what: str) -> list[str]:
        words = self._words[self._at : self._at + count]
        self._at += len(words)
        if len(words) < count:
            raise self.fault(f"the file ends within {what}. It is cut short, or an earlier line lacks a number.")
        return words

    def take(self, count: int, what: str) -> list[int]:
        words = self.words(count, what)
        if stray := [word for word in words if not (word.isascii() and word.isdigit() and len(word) < 10)]:
            raise self.fault(f"{what} must be whole numbers, not {stray[0]!r}. Is this a .cho file?")
        return list(map(int, words))


def cho(
    path: str | os.PathLike[str],
    *,
    none: bool | None = None,
    levels: Levels = None,
    weight: str | None = None,
    missing: Missing = "error",
) -> ChoiceData:
    """A .cho file. The result has the columns `id`, `task`, `alternative`, `extra1`, … and `att1`, ….

    If `levels` has as many attributes as the file, they are named after its keys, in order.

    Args:
        none: Whether choosing nothing was on offer. By default it was, to everybody, if any record says so.
    """
    numbers, shape, offered, rows, skipped = _Numbers(Path(path).expanduser()), None, False, [], 0
    seen: set[str] = set()
    while numbers or shape is None:
        (person,), (n_extras, n_attributes, n_tasks, flag) = numbers.words(1, "a header"), numbers.take(4, "a header")
        if (shape := shape or (n_extras, n_attributes)) != (n_extras, n_attributes) or not n_attributes or flag > 2:
            raise numbers.fault(
                f"this should be a header like the first, with {shape[0]} extras and {shape[1]} attributes. "
                "A line above has too many numbers, or too few."
            )
        if flag == 2:
            raise numbers.fault(
                "the dual-response coding of .cho files is not read. Export the design and the answers."
            )
        if person in seen:
            raise numbers.fault(f"respondent {person} comes a second time.")
        seen.add(person)
        offered, extras = offered or flag == 1, numbers.words(n_extras, "the extra variables")
        for task in range(1, n_tasks + 1):
            count, depth = numbers.take(2, "a task's concepts and depth")
            if depth != 1 or not count:
                raise numbers.fault(f"task {task} of respondent {person} needs some concepts, and a depth of 1.")
            codes = numbers.take(count * n_attributes, "the levels")
            (answer,), _ = numbers.take(1, "an answer"), numbers.words(1, "an answer")
            skipped += not answer
            for concept in range(count if answer else 0):
                concept_codes = codes[concept * n_attributes : (concept + 1) * n_attributes]
                rows.append((person, task, concept + 1, answer, *extras, *concept_codes))
    report_skipped(skipped, skipped + sum(row[2] == 1 for row in rows))

    names, attributes = read_levels(levels), [f"att{k}" for k in range(1, shape[1] + 1)]
    attributes = list(names) if len(names) == shape[1] and not set(names) & set(attributes) else attributes
    others = ["id", "task", "alternative", "answer", *(f"extra{k}" for k in range(1, shape[0] + 1))]
    if clash := set(others) & set(attributes):
        raise DataError(f"The attribute {clash.pop()!r} needs another name.")
    frame = pd.DataFrame(rows, columns=others + attributes)
    for name in "id", *others[4:]:
        values = pd.to_numeric(frame[name], errors="coerce")
        frame[name] = values if values.notna().all() and values.nunique() == frame[name].nunique() else frame[name]
    roles = {"unit": "id", "task": "task", "alternative": "alternative", "weight": weight, "missing": missing}
    table = Long(frame.drop(columns="answer"), roles)
    table = table.with_answers(frame["answer"].to_numpy(float), offered if none is None else none)
    coded = {name: {str(code): str(code) for code in np.unique(frame[name]) if code} for name in attributes}
    return table.finish(coded | names)
