"""Anchoring of a MaxDiff: whether each item would be bought, as a choice between it and a threshold."""

import os
import re
from typing import Any

import numpy as np
import pandas as pd

from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.table import ANCHOR
from econbayes.data.columns import as_flags, free_name, label_text, positions_of, replaced
from econbayes.errors import DataError, listing


def with_anchors(choices: ChoiceData, answers: pd.DataFrame, items: pd.Index) -> ChoiceData:
    """`answers` has a row for each respondent, and a column for each item, by its name or else in the items' order."""
    if answers.shape[1] != len(items):
        raise DataError(f"There are {len(items)} items, but the columns of anchors are {listing(answers.columns)}.")
    stem = re.match(r".*[\W_]|", os.path.commonprefix(list(answers.columns)))  # noqa: RUF071 - names, and no paths
    named = np.maximum(*(positions_of(items, answers.columns.str[start:]) for start in (0, stem.end() if stem else 0)))
    if (named < 0).any() and not pd.api.types.is_numeric_dtype(items) and choices.frame["item"].dtype != "category":
        raise DataError(
            f"The design names its items, so the columns of anchors must end in those names: {listing(items)}."
        )
    answers = answers.iloc[positions_of(choices.unit_ids, answers.index), named if (named >= 0).all() else slice(None)]
    would = np.column_stack(
        [
            as_flags(column, lambda row: f"respondent {label_text(answers.index[row])!r}")
            for _, column in answers.items()
        ]
    )
    unit, item = np.repeat(np.nonzero(~np.isnan(would)), 2, axis=1)
    is_anchor, labels = np.arange(len(unit)) % 2 == 1, np.array([*map(label_text, items)], dtype=object)
    roles: dict[str, Any] = choices.roles() | {"outside": ANCHOR}
    frame = choices.frame
    if roles["worst"] is None:
        roles |= {"worst": free_name(frame, "worst"), "question": free_name(frame, "question")}
        frame = replaced(replaced(frame, str(roles["worst"]), 0), str(roles["question"]), frame["task"])
    tasks = "anchor " + labels[item]
    added = frame.take(choices.rows[choices.task_starts[choices.unit_starts]][unit])
    added["item"], added["task"], added[roles["question"]] = np.where(is_anchor, ANCHOR, labels[item]), tasks, tasks
    added[roles["worst"]], added[roles["chosen"]] = 0, 1 * ((would[unit, item] == 1) != is_anchor)
    whole = pd.concat([frame, added], ignore_index=True)
    # The anchors come first, so that a respondent's last tasks are still questions.
    order = [*("anchor " + labels), *map(label_text, choices.tasks.categories)]
    for name, levels in ("item", [*labels, ANCHOR]), ("task", order), (roles["question"], order):
        whole[name] = pd.Categorical(whole[name].astype(object).map(label_text), levels, name != "item")
    return ChoiceData(whole, **roles)
