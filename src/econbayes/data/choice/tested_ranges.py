"""Which values of an attribute were shown with which products, as where each brand has prices of its own.

Products are divided by another attribute wherever one of its levels was shown with a narrower range than chance allows,
and each part is then divided likewise.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from econbayes.arrays import Floats, Integers
from econbayes.data.columns import label_text

_EVIDENCE = 8.0  # minus the log of the chance that an even design leaves such a gap
_MOST_CONDITIONS = 3
_MOST_TASKS = 5000


@dataclass(frozen=True)
class Shown:
    """What some of the products were shown with."""

    when: dict[str, str]  # the values of other columns that mark those products
    ends: list[float] | None  # the least and the greatest value, or None if they do not have the attribute
    share: float = 0.0  # of all rows
    rows: list[list[float]] = field(default_factory=list)  # (level, term): their design at levels between the ends


class Divider(NamedTuple):
    """An attribute by which products might be divided."""

    codes: Integers  # each row's level
    when: list[dict[str, str]]  # for each level, as in `Shown`
    least_gap: float  # the share of rows that must lie beyond a level's range for that to count


def shown_with(parts: Sequence[Shown], product: Mapping[Any, Any]) -> list[Shown]:
    """The parts that a product may belong to. A value that marks none of them, such as an average, rules none out."""
    parts = list(parts)
    for name in dict.fromkeys(name for part in parts for name in part.when):
        value = product.get(name)
        label = label_text(int(value) if isinstance(value, bool | np.bool_) and _is_numbered(parts, name) else value)
        if any(part.when.get(name) == label for part in parts):
            parts = [part for part in parts if part.when.get(name, label) == label]
    return parts


def _is_numbered(parts: Sequence[Shown], name: str) -> bool:
    return all(part.when.get(name, "0").isdigit() for part in parts)


def distinct_rows(columns: pd.DataFrame, task: Integers) -> Integers:
    """The rows of distinct tasks. One that many people saw in one order is one piece of evidence about the design."""
    starts = np.flatnonzero(np.diff(task, prepend=-1))
    places = np.arange(len(task)) - starts.repeat(np.diff(starts, append=len(task)))
    keys = np.add.reduceat(pd.util.hash_pandas_object(columns.set_axis(places)).to_numpy(), starts)
    return np.flatnonzero(np.isin(task, task[starts[np.unique(keys, return_index=True)[1][:_MOST_TASKS]]]))


def divide(
    values: Floats, dividers: Sequence[Divider], rows: Integers, evidence: Integers, depth: int = _MOST_CONDITIONS
) -> Iterator[tuple[dict[str, str], Integers]]:
    """Parts of `rows`, with what marks each, going by the rows in `evidence`. −∞ is a value that was not shown."""
    gaps = (
        [_gaps(values[evidence], divider.codes[evidence], divider.least_gap) for divider in dividers] if depth else []
    )
    if not any(gaps):
        yield {}, rows
        return
    best = dividers[int(np.argmax(gaps))]
    for level in np.unique(best.codes[rows]):
        level_rows, level_evidence = (array[best.codes[array] == level] for array in (rows, evidence))
        for when, part in divide(values, dividers, level_rows, level_evidence, depth - 1):
            yield best.when[level] | when, part


def _gaps(values: Floats, codes: Integers, least_gap: float) -> float:
    """How surprising the levels' ranges are, in all."""
    if not len(values) or not np.ptp(codes):
        return 0.0
    ordered, counts = np.sort(values), np.bincount(codes)
    low, high = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
    np.minimum.at(low, codes, values)
    np.maximum.at(high, codes, values)
    low, high, counts = low[counts > 0], high[counts > 0], counts[counts > 0]
    if (low == high).all() and np.isfinite(low).all() and low.all():  # it is the other attribute in another form
        return 0.0
    inside = (np.searchsorted(ordered, high, "right") - np.searchsorted(ordered, low)) / len(values)
    surprise = -counts * np.log(inside)
    return float(surprise[(surprise > _EVIDENCE + np.log(len(counts))) & (inside <= 1 - least_gap)].sum())
