"""Qualtrics' exports of MaxDiff and conjoint questions, in which each respondent's row holds what they were shown."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.columns import find_column, free_name, label_text, spelling
from econbayes.data.io.headers import WORDING
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import DataError, listing
from econbayes.read.answers import Columns, in_order
from econbayes.read.assembly import Long, report_skipped
from econbayes.read.designs import BEST, WORST, with_items
from econbayes.read.levels import Levels, read_levels

_ID = re.compile(r"res?ponse ?_?id", re.I)
_CONCEPT = re.compile(r"(?P<feature>.+)\.(?P<task>\d+)\.(?P<concept>\d+)_CBCONJOINT")
_PROFILE = re.compile(r"(?P<letter>[A-Z])-(?P<task>\d+)-(?P<concept>\d+)-(?P<feature>\d+)")  # of the Conjoint SDT
_SLOT = re.compile(r"(\d+)\.(\d+)_MAXDIFF")
_DISPLAY_ORDER = re.compile(r"DO-Q-(.+)|(.+)_DO(?:_(\d+))?")
_KEYS = ["row", "task", "alternative"]


def qualtrics(
    data: Source,
    *,
    unit: str | None = None,
    best: object = None,
    tasks: Columns = None,
    none: bool | None = None,
    levels: Levels = None,
    weight: str | None = None,
    missing: Missing = "error",
) -> ChoiceData:
    """An export of a MaxDiff or a conjoint study, as it comes. Fit it with the formula ".".

    The result has `task`, and `item` or else `alternative` and the attributes, beside the survey's other columns.

    Args:
        unit: By default the response's id.
        best: In a MaxDiff, the answer that marks the best item, such as 1 or 2. Words such as "Most" need none.
        tasks: In a conjoint study, the columns of answers, as a list or as the text that their names share. By default
            C1, C2 and so on.
        none: As in `design`.
    """
    frame = read_table(data).rename(columns=label_text).reset_index(drop=True)
    wording, frame.attrs = json.loads(frame.attrs.get(WORDING, "{}")), {}
    if not (unit := unit or next(filter(_ID.fullmatch, frame.columns), "")):
        frame[unit := free_name(frame, "id")] = frame.index + 1
    roles: dict[str, Any] = {"unit": spelling(frame, unit), "task": "task", "alternative": "alternative"}
    roles |= {"weight": weight, "missing": missing}
    export = _Export(frame)
    if any(_CONCEPT.fullmatch(name) or _PROFILE.fullmatch(name) for name in frame.columns):
        shown, answers = export.concepts(tasks)
        table, answers = export.answered(shown, answers, roles)
        return table.with_answers(answers, none).finish(read_levels(levels))
    parts = list(export.slots()) or list(export.matrices(wording))
    if not parts:
        raise DataError(
            "The export has no columns such as 1.1_MAXDIFF or feature0.1.1_CBCONJOINT, and no MaxDiff questions with "
            "their display order. Export it again with the viewing order of randomized surveys."
        )
    shown = pd.concat(parts).dropna(subset="item").sort_values(_KEYS, ignore_index=True)
    first, second = (_marked(shown, mark, frame[roles["unit"]]) for mark in _best_and_worst(shown, best))
    table, answers = export.answered(shown.drop(columns="mark"), first, roles)
    return with_items(table.with_answers(answers, False).with_worst(second[~np.isnan(first)]), levels)


class _Export:
    """Its tables have a row for each thing shown, in the export's `row`. It remembers the columns that they use up."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame, self._spent = frame, set[str]()

    def _take(self, name: str) -> "pd.Series[Any]":
        self._spent.add(spelling(self._frame, name))
        return find_column(self._frame, name, "of the export").astype(object)

    def _rows(self, task: int, alternative: int, **columns: Any) -> pd.DataFrame:
        return pd.DataFrame({"row": self._frame.index, "task": task, "alternative": alternative, **columns})

    def answered(self, shown: pd.DataFrame, answers: Any, roles: dict[str, Any]) -> tuple[Long, Any]:
        given, starts = ~np.isnan(answers), ~shown.duplicated(_KEYS[:2]).to_numpy()
        report_skipped(int((starts & ~given).sum()), int(starts.sum()))
        given_rows = shown[given].reset_index(drop=True)
        rest = self._frame.drop(columns=list(self._spent)).iloc[given_rows.pop("row")].reset_index(drop=True)
        return Long(
            pd.concat([rest.rename(columns=lambda name: free_name(given_rows, name)), given_rows], axis=1), roles
        ), answers[given]

    def slots(self) -> Iterator[pd.DataFrame]:
        """Of a MaxDiff project, where 3.2_MAXDIFF is the second item of the third question, and C3_2 its answer."""
        for match in filter(None, map(_SLOT.fullmatch, self._frame.columns)):
            item, mark = self._take(match[0]), self._take(f"C{match[1]}_{match[2]}")
            yield self._rows(int(match[1]), int(match[2]), item=item.map(label_text, na_action="ignore"), mark=mark)

    def matrices(self, wording: Mapping[str, str]) -> Iterator[pd.DataFrame]:
        """Of questions that each show some items of one list. Q3_7 is the answer to item 7."""
        orders = [match for match in map(_DISPLAY_ORDER.fullmatch, self._frame.columns) if match]
        questions = {}
        for question in in_order(list(dict.fromkeys(match[1] or match[2] for match in orders))):
            found = filter(None, (re.fullmatch(rf"{re.escape(question)}_(\d+)", name) for name in self._frame.columns))
            texts = {match[1]: wording.get(match[0], "") for match in found}
            counts = self._frame[[f"{question}_{code}" for code in texts]].notna().sum(axis=1)
            if len(texts) > 2 and counts.any() and counts[counts > 0].median() <= 2:  # unlike a grid of ratings
                questions[question] = _item_names(texts)
        for task, (question, items) in enumerate(questions.items(), 1):
            positions = {match[3]: self._take(match[0]) for match in orders if question in match.groups()[:2]}
            lists = positions[None].map(lambda cell: f"|{label_text(cell)}|") if None in positions else None
            for code, name in items.items():
                if lists is None:
                    is_shown = positions[code].notna()
                else:
                    is_shown = lists.map(lambda cell, keys=(code, name): any(f"|{key}|" in cell for key in keys))
                mark = self._take(f"{question}_{code}")
                if (mark.notna() & ~is_shown).any():
                    raise DataError(f"{question}_{code} has answers from people whose display order lacks that item.")
                yield self._rows(task, int(code), item=name, mark=mark)[is_shown]

    def concepts(self, tasks: Columns) -> tuple[pd.DataFrame, Any]:
        """With each row's answer. Where attributes come in a random order, further columns say which is which."""
        parts = []
        for match in filter(
            None, (_CONCEPT.fullmatch(name) or _PROFILE.fullmatch(name) for name in self._frame.columns)
        ):
            fields = match.groupdict()
            title = "{letter}-{task}-{feature}" if "letter" in fields else "{feature}.DISPLAY_NAME"
            name = self._take(title) if (title := title.format(**fields)) in self._frame else fields["feature"]
            parts.append(self._rows(int(fields["task"]), int(fields["concept"]), name=name, level=self._take(match[0])))
        cells = pd.concat(parts).dropna()
        if cells.duplicated([*_KEYS, "name"]).any():
            raise DataError("The export shows an attribute twice in one concept. Keep the columns of one study.")
        shown = cells.pivot(index=_KEYS, columns="name", values="level")[cells["name"].unique()]
        shown = shown.rename(columns=label_text).rename_axis(columns=None).apply(_as_levels).reset_index()
        numbers = np.unique(shown["task"])
        if tasks is None or isinstance(tasks, str):
            pattern = re.escape(tasks) if tasks else r"^C\d+$"
            tasks = in_order(
                [
                    column
                    for column in self._frame.columns
                    if re.search(pattern, column, re.I) and column not in self._spent
                ]
            )
        if len(tasks) != len(numbers):
            raise DataError(
                f"The export has {len(numbers)} tasks, but {len(tasks)} columns of answers. Name those with tasks=."
            )
        answers = np.column_stack([_concept_numbers(self._take(name), shown["alternative"].max()) for name in tasks])
        return shown, answers[shown["row"], np.searchsorted(numbers, shown["task"])]


def _as_levels(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """A factor, though its levels be numbers, as in a design."""
    column = column.infer_objects()
    is_number = pd.api.types.is_numeric_dtype(column)
    return (column if is_number else column.map(label_text, na_action="ignore")).astype("category")


def _concept_numbers(column: "pd.Series[Any]", count: int) -> Any:
    """From 2, "Option 2" or "Product B". "None of these" takes the number after the last."""
    numbers = {}
    for answer in column.dropna().unique():
        match = re.fullmatch(r"(?i:(none|neither|no)\b.*)|\D*(\d+)\D*|(?:.*\s)?([A-Z])", label_text(answer))
        if not match:
            raise DataError(f"Column {column.name!r} has the answer {answer!r}. Export the survey with numeric values.")
        numbers[answer] = count + 1 if match[1] else int(match[2]) if match[2] else ord(match[3]) - 64
    return column.map(numbers).to_numpy(float)


def _item_names(wordings: Mapping[str, str]) -> dict[str, str]:
    """What follows the question's own text; or the items' numbers, if the export has lost its wording."""
    stem = re.match(r"(?s).*(%-%| - )|.*-", os.path.commonprefix(list(wordings.values())))  # noqa: RUF071
    names = {code: label_text(text[stem.end() if stem else 0 :]) for code, text in wordings.items()}
    return names if len(set(names.values()) - {""}) == len(names) else {code: code for code in names}


def _best_and_worst(shown: pd.DataFrame, best: object) -> tuple[str, str | None]:
    marks = shown["mark"].map(label_text, na_action="ignore")
    found = sorted(marks.dropna().unique())
    if not 0 < len(found) <= 2:
        raise DataError(f"MaxDiff answers have one value for best and one for worst, but these have {listing(found)}.")
    worded = [answer for answer in found if BEST.search(answer) and not WORST.search(answer)]
    if best is None and (len(worded) == 1 or (len(found) == 1 and not WORST.search(found[0]))):
        best = (worded or found)[0]
    if label_text(best) not in found:
        leaders = (f"{answer} went most often to {shown['item'][marks == answer].mode()[0]!r}" for answer in found)
        raise DataError(f"Say with best= or --best which answer marks the best item: {', and '.join(leaders)}.")
    return label_text(best), next((answer for answer in found if answer != label_text(best)), None)


def _marked(shown: pd.DataFrame, mark: str | None, ids: "pd.Series[Any]") -> Any:
    """For each row, the number of the alternative in its task that has this mark."""
    has_it = shown["mark"].map(label_text, na_action="ignore") == mark
    numbers = shown["alternative"].where(has_it).groupby([shown["row"], shown["task"]])
    if (twice := numbers.transform("count") > 1).any():
        row, task = shown[_KEYS[:2]].to_numpy()[twice.argmax()]
        raise DataError(f"Respondent {label_text(ids[row])!r} gives the answer {mark} twice in question {task}.")
    return numbers.transform("max").to_numpy(float)
