"""Designs of best–worst (MaxDiff) questions, in many versions."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from econbayes.arguments import generator, whole_number
from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.choice.prohibitions import as_list, prohibited_pairs
from econbayes.data.columns import label_text
from econbayes.data.formulas.expressions import MOST_COLUMNS
from econbayes.errors import DataWarning, ModelError, warn
from econbayes.kernels.math.random import new_streams
from econbayes.kernels.search.blocks import anneal
from econbayes.studies.concepts import check_written

_FIRST_STEPS, _LATER_STEPS = 2_000_000, 200  # the latter for each place in a version
_FIRST_HEAT, _LATER_HEAT = 1.0, 0.3
_PROHIBITED = 1000.0
_OVERALL = 0.25  # the weight of a pair's meetings in earlier versions, which at most breaks ties within one
_TRIES = 30


def design_best_worst(
    items: int | Sequence[Any],
    *,
    questions: int | None = None,
    shown: int = 4,
    versions: int = 300,
    prohibit: Sequence[Sequence[Any]] | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """A table of version, question and the item in each position, which `eb.read.best_worst` reads.

    Items, pairs and positions are balanced within each version and over all, and every version connects all items.

    Args:
        items: Their number, or their names.
        questions: In a version. By default enough to show each item three times.
        shown, versions: How many items a question has, and how many versions there are.
        prohibit: Lists of items, no two of which may be in one question.
        seed: Gives the same design every time.
    """
    is_count = isinstance(items, numbers.Integral)
    names = list(range(1, whole_number("items", items, 3, MOST_COLUMNS) + 1)) if is_count else as_list(items)
    if not 3 <= len({label_text(name).casefold() for name in names} - {""}) == len(names) <= MOST_COLUMNS:
        raise ModelError(f"items is their number, or a list of 3 to {MOST_COLUMNS} different names.")
    check_written(names)
    size, rng, is_prohibited = len(names), generator(seed), prohibited_pairs(prohibit, names)
    whole_number("shown", shown, 2, min(size, 20))
    count = -(-3 * size // shown) if questions is None else whole_number("questions", questions, 1, 1000)
    if whole_number("versions", versions, 1, 10_000) * count * (shown - 1) < size - 1:
        raise ModelError(f"So few questions cannot connect {size} items. Ask for more questions or versions.")
    if not (can_connect := count * (shown - 1) >= size - 1):
        needed = -(-(size - 1) // (shown - 1))
        warn(
            f"A version needs {needed} questions to connect all items, so each respondent's scores will lean on "
            "the others'.",
            DataWarning,
        )
    stream, base = (
        new_streams(np.random.SeedSequence(rng.integers(2**63)), 1)[0],
        np.arange(count * shown).reshape(count, shown) % size,
    )
    anneal(base, _PROHIBITED * np.eye(size), stream, _FIRST_STEPS, _FIRST_HEAT)
    meetings, positions, found = np.zeros((size, size)), np.zeros((size, shown)), []
    for _ in range(versions):
        excess = np.clip(_OVERALL * (meetings - meetings[np.triu_indices(size, 1)].mean()), -0.9, 0.9)
        penalties = np.where(is_prohibited | np.eye(size, dtype=bool), _PROHIBITED, excess)
        for attempt in range(_TRIES):
            # Every version starts as the same pattern, whose commonest items are those shown least so far.
            version = np.lexsort([rng.random(size), positions.sum(axis=1)])[base]
            anneal(version, penalties, stream, _LATER_STEPS * base.size * (1 + attempt), _LATER_HEAT)
            if _is_allowed(version, penalties) and (not can_connect or _connect(version, penalties, rng)):
                break
        else:
            raise ModelError(
                "No version shows all items equally often, connects them, and keeps the prohibited ones apart. "
                "Prohibit fewer, or show fewer items a question."
            )
        found.append(version := _in_positions(rng.permutation(version), positions, rng))
        np.add.at(meetings, (version[:, :, None], version[:, None]), 1)
        np.add.at(positions, (version, np.arange(shown)), 1)
    keys = np.indices((versions, count)).reshape(2, -1) + 1
    table = pd.DataFrame(np.array(names, dtype=object)[np.vstack(found)]).infer_objects()
    table = table.set_axis([f"item {position}" for position in range(1, shown + 1)], axis=1)
    return pd.concat([pd.DataFrame({"version": keys[0], "question": keys[1]}), table], axis=1)


def _is_allowed(version: Integers, penalties: Floats) -> bool:
    first, second = np.triu_indices(version.shape[1], 1)
    return bool(penalties[version[:, first], version[:, second]].max() < _PROHIBITED)


def _parts(version: Integers, size: int) -> tuple[int, Integers]:
    links = (np.ones(version.size), (version.ravel(), version[:, 0].repeat(version.shape[1])))
    count, labels = sparse.csgraph.connected_components(sparse.csr_array(links, (size, size)), directed=False)
    return count, labels.astype(int)


def _connect(version: Integers, penalties: Floats, rng: np.random.Generator) -> bool:
    """Swap items between parts that no question links, until there is one."""
    (count, labels), places = _parts(version, len(penalties)), version.reshape(-1)
    for _ in range(20 * version.size):
        if count == 1:
            break
        first = rng.integers(len(places))
        pair = np.array([first, rng.choice(np.flatnonzero(labels[places] != labels[places[first]]))])
        places[pair] = places[pair[::-1]]
        if _is_allowed(version, penalties) and (trial := _parts(version, len(penalties)))[0] <= count:
            count, labels = trial
        else:
            places[pair] = places[pair[::-1]]
    return count == 1


def _in_positions(version: Integers, earlier: Floats, rng: np.random.Generator) -> Integers:
    """Each position in turn goes to a matching of questions and items, which favours the items most often left."""
    result, questions = version.copy(), np.arange(len(version))
    for position in range(version.shape[1] - 1):
        rest = result[:, position:]
        left = np.bincount(rest.ravel(), minlength=len(earlier))
        item = np.arange(len(left)).repeat(left)
        times = np.arange(len(item)) - (np.cumsum(left) - left)[item]
        lead = earlier[:, position] - earlier[:, position:].mean(axis=1)
        costs = 100 * (times - left[item] / rest.shape[1]) + np.clip(lead[item], -9, 9) + 0.1 * rng.random(len(item))
        has_item: Flags = (rest[:, :, None] == item).any(axis=1)
        picked = item[linear_sum_assignment(np.where(has_item, costs, 1e9))[1]]
        source = position + (rest == picked[:, None]).argmax(axis=1)
        result[questions, source], result[:, position] = result[:, position].copy(), picked
    return result
