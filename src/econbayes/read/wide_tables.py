"""Tables with a row for each task."""

import difflib
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.columns import (
    NOT_SHOWN,
    as_flags,
    as_labels,
    find_column,
    free_name,
    has_column,
    label_text,
    looks_numeric,
    positions_of,
    spelling,
)
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import DataError, listing
from econbayes.read.assembly import Long
from econbayes.read.levels import Levels, read_levels

_AVAILABILITY = ("av", "avail", "available", "availability")
_MOST_ALTERNATIVES = 500


def wide(
    data: Source,
    *,
    chosen: str,
    alternatives: Sequence[object] | Mapping[Any, object] | None = None,
    unit: str | None = None,
    task: str | None = None,
    available: str | None = None,
    outside: object = None,
    buy: str | None = None,
    levels: Levels = None,
    weight: str | None = None,
    missing: Missing = "error",
) -> ChoiceData:
    """A table with a row for each task, and columns such as `price_A`, `price.A`, `price1`, `pbeach` or `TRAIN_CO`.

    The result has a column `alternative`, and one for each attribute, such as `price` or `CO`. Where an alternative
    has no column for an attribute, a number is 0 and a factor is not shown. A table may also describe only
    the choosers, for a formula such as "alternative + alternative:income".

    Args:
        chosen: The column that names the chosen alternative, or the stem of a 0/1 column for each, such as `choice_A`.
        alternatives: Their names as they stand in the headers, or a mapping to those from the values of `chosen`.
            By default, the values of `chosen`, and whatever else the headers of an attribute imply.
        task: By default, the rows are numbered in their order.
        available: The attribute that marks availability. By default av, avail, available or availability.
        outside: The alternative that stands for choosing nothing.
        buy: As in `long`.
    """
    frame = read_table(data).reset_index(drop=True)
    frame = frame if has_column(frame, chosen) else _with_one_choice_column(frame, chosen)
    answers = as_labels(find_column(frame, chosen, "chosen"))
    roles = {"unit": unit, "task": task, "weight": weight}
    reserved = {spelling(frame, name) for name in (*roles.values(), chosen, buy)}
    headers = [str(name) for name in frame.columns if label_text(name) not in reserved]
    if alternatives is None:
        alternatives = _implied(headers, [label_text(category) for category in answers.categories], outside)
    codes = list(alternatives)
    names = [label_text(name) for name in (alternatives.values() if isinstance(alternatives, Mapping) else codes)]
    if isinstance(alternatives, str) or not 2 <= len(set(names)) == len(names) <= _MOST_ALTERNATIVES:
        raise DataError(
            f"alternatives= must list from 2 to {_MOST_ALTERNATIVES} different names, not {listing(names)}."
        )
    folded = positions_of(
        [label_text(category).casefold() for category in answers.categories],
        [label_text(code).casefold() for code in codes],
    )
    picks = np.append(folded, -1)[answers.codes]
    if (picks < 0).any() and (missing == "error" or (picks < 0).all()):
        row = int(picks.argmin())
        raise DataError(
            f"Column {chosen!r} is none of the alternatives {listing(codes)} in {(picks < 0).sum():,} rows, first in "
            f'data row {row + 1:,}, which has {label_text(answers[row])!r}. Correct it, or pass missing="drop".'
        )

    attributes = _find_attributes(headers, names)
    # A header that fits only one alternative, such as has_car, may describe the person, and so stays too.
    spent = [
        header
        for by_alternative in attributes.values()
        if len(by_alternative) > 1
        for header in by_alternative.values()
    ]
    chosen_header = spelling(frame, chosen)
    rest = frame.drop(columns=[name for name in frame if str(name) in spent or label_text(name) == chosen_header])
    if available is None:
        available = next((name for name in attributes if name.casefold() in _AVAILABILITY), None)
    elif available not in attributes:
        raise DataError(f"No headers mark availability as {available!r}. The attributes are {listing(attributes)}.")
    columns = {}
    for attribute, positions in attributes.items():
        parts = {at: find_column(frame, header, attribute).rename(attribute) for at, header in positions.items()}
        absent = 1 if attribute == available else 0 if all(map(looks_numeric, parts.values())) else NOT_SHOWN
        stacked = pd.concat([parts.get(at, pd.Series(absent, frame.index)) for at in range(len(names))])
        if attribute in rest.columns and len(positions) > 1:
            raise DataError(f"The attribute {attribute!r} has the name of another column. Rename that one.")
        columns[free_name(rest, attribute)] = stacked.sort_index(kind="stable").array
    rows, position = np.divmod(np.arange(len(frame) * len(names)), len(names))
    roles |= {"available": available, "missing": missing}
    table = Long(rest.iloc[rows].reset_index(drop=True).assign(**columns), roles | {"outside": outside})
    if task is None:
        order = frame.groupby(as_labels(find_column(frame, unit, "unit")).codes).cumcount() if unit else frame.index
        table = table.with_column("task", np.asarray(order)[rows] + 1)
    table = table.with_column("alternative", pd.Categorical.from_codes(position, pd.Index(names)))
    table = table.with_column("chosen", 1 * (picks[rows] == position))
    return table.finish(read_levels(levels), None if buy is None else find_column(table.frame, buy, "buy"))


def _with_one_choice_column(frame: pd.DataFrame, stem: str) -> pd.DataFrame:
    """It is blank where no alternative is marked, or several are."""
    pattern = re.compile(rf"{re.escape(str(stem))}[ _.:-]?(.+)|(.+)[ _.:-]{re.escape(str(stem))}", re.I)
    found = {
        column: match[1] or match[2] for column in frame.columns if (match := pattern.fullmatch(label_text(column)))
    }
    if len(found) < 2:
        return frame
    marks = np.column_stack(
        [as_flags(frame[flag_header], lambda row: f"data row {row + 1:,}") == 1 for flag_header in found]
    )
    codes = np.where(marks.sum(axis=1) == 1, marks.argmax(axis=1), -1)
    return frame.drop(columns=list(found)).assign(**{stem: pd.Categorical.from_codes(codes, pd.Index(found.values()))})


def _split(header: str, name: str) -> tuple[str, str] | None:
    """The attribute, and the header's form with {} for the alternative, if the header is of this alternative."""
    escaped = re.escape(name)
    # With no mark between them, 1 must not end price11, nor A end extra.
    joined = r"(?<=\D)" if name[0].isdigit() else r"(?-i:(?<=[a-z\d])(?=[A-Z]))"
    if match := re.fullmatch(rf"(.+?)([ _.:-]|{joined}){escaped}", header.strip(), re.I):
        return match[1], f"{match[1]}{match[2]}{{}}"
    if match := re.fullmatch(rf"{escaped}([ _.:-])(.+)", header.strip(), re.I):
        return match[2], f"{{}}{match[1]}{match[2]}"
    return None


def _run_together(headers: list[str], names: list[str]) -> dict[str, dict[int, str]]:
    """Headers such as pbeach and ppier, which count only where every alternative has one."""
    free = {header.strip().casefold(): header for header in headers if not any(_split(header, name) for name in names)}
    endings = [name.casefold() for name in names]
    stems = (header.strip()[: -len(endings[0])] for folded, header in free.items() if folded.endswith(endings[0]))
    return {
        stem: {at: free[stem.casefold() + ending] for at, ending in enumerate(endings)}
        for stem in stems
        if stem[-1:].isalpha() and all(stem.casefold() + ending in free for ending in endings)
    }


def _find_attributes(headers: list[str], names: list[str]) -> dict[str, dict[int, str]]:
    """For each attribute, its header for each alternative that has one."""
    attributes = _run_together(headers, names)
    for header in headers:
        fits = [(len(name), at, parts[0]) for at, name in enumerate(names) if (parts := _split(header, name))]
        if fits:
            _, at, attribute = max(fits)
            attribute = next((known for known in attributes if known.casefold() == attribute.casefold()), attribute)
            if at in (by_alternative := attributes.setdefault(attribute, {})):
                raise DataError(
                    f"Both {by_alternative[at]!r} and {header!r} give {attribute!r} of {names[at]!r}. Remove one."
                )
            by_alternative[at] = header
    for (first, ours), (second, theirs) in itertools.combinations(attributes.items(), 2):
        if not set(ours) & set(theirs) and difflib.SequenceMatcher(None, first, second).ratio() >= 0.8:
            raise DataError(
                f"The headers {listing([*ours.values(), *theirs.values()])} may be one attribute in two spellings. "
                "Spell it one way, or give the two names that differ more."
            )
    # One header such as income2, with no mark before the number, is no attribute of the second alternative.
    return {
        name: positions
        for name, positions in attributes.items()
        if len(positions) > 1 or not re.search(r"[^\W\d_]\d+$", next(iter(positions.values())))
    }


def _implied(headers: list[str], answers: list[str], outside: object) -> list[str]:
    """The answers that have headers, and any alternative that nobody chose but that has the same headers."""
    forms = [{parts[1] for header in headers if (parts := _split(header, name))} for name in answers]
    if not any(forms):
        return answers
    names = [name for name, form in zip(answers, forms, strict=True) if form or name == label_text(outside)]
    others = []
    for form in set.intersection(*(form for form in forms if form)):
        before, _, after = form.partition("{}")
        matches = (re.fullmatch(f"{re.escape(before)}(.+){re.escape(after)}", header.strip()) for header in headers)
        others.append({match[1] for match in matches if match})
    known = {name.casefold() for name in names}
    return names + sorted(name for name in set.intersection(*others or [set()]) if name.casefold() not in known)
