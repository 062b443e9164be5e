"""Designs of choice tasks, in many versions."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from econbayes.analysis.choice.design_efficiency import design_efficiency
from econbayes.arguments import generator, whole_number
from econbayes.arrays import Floats, Integers
from econbayes.data.choice.price_tables import with_amounts
from econbayes.data.choice.prohibitions import Levels, Prohibited, check_levels
from econbayes.data.columns import NOT_SHOWN, find_column, has_column, label_text
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import DataError, ModelError, listing
from econbayes.inference.fit import Fit
from econbayes.inference.workers import on_all_cores
from econbayes.kernels.search.exchange import exchange, new_work
from econbayes.read.levels import code_count
from econbayes.studies.concepts import KEYS, Concepts

_MOST_ROWS = 2_000_000
_MOST_STARTS = 400
_WORK = 2e9  # operations that further starts may take
_MOST_WORK = 3e11
_PASSES = 4  # of one start among many versions; later ones gain little
_RETRIES = 20
_ALONE, _AMONG_OTHERS = 0.01, 3.0  # what is known of a respondent without their tasks, as information on each term
_FIXED_OVERLAP = 0.4  # a task that tests predictions should have some similar concepts


def design_choices(
    attributes: Levels | Source,
    *,
    tasks: int = 12,
    alternatives: int = 3,
    versions: int = 300,
    prohibit: Prohibited = None,
    only: Mapping[str, Mapping[str, Any]] | None = None,
    overlap: float = 0.0,
    none: bool = False,
    fixed: int | Source = 0,
    prices: Source | None = None,
    prior: Fit | Levels | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """A table of version, task, concept and each attribute's level, which `eb.read.design` reads.

    Each version is found by coordinate exchange, and has a low D-error by itself. `eb.check_design` reports on it.

    Args:
        attributes: Maps each to a list of its levels. Or a table with a column of levels for each.
        tasks, alternatives, versions: How many tasks a version has, how many concepts a task, and how many versions.
        prohibit: Combinations that no concept may have, such as `[{"brand": "Acme", "size": ["S", "M"]}]`.
        only: Attributes that only some products have, such as `{"parking": {"mode": ["car"]}}`. Elsewhere a level is
            "(not shown)", and a number is 0.
        overlap: How often a task repeats a level of an attribute that has enough to go round. Interactions need some.
        none: Adds a blank last concept to every task, for choosing nothing.
        fixed: Further tasks that everybody sees, as version 0. Give their number, or a table of task and attributes.
        prices: Conditional prices, as in `ChoiceData.with_prices`. The design then has the amounts.
        prior: A pilot's fit, or some attributes' utilities, as a list or by level. By default all are zero.
        seed: Gives the same design every time.
    """
    concepts, rng = Concepts(attributes, prohibit, only or {}), generator(seed)
    shape = whole_number("tasks", tasks, 1, 200), whole_number("alternatives", alternatives, 2, 40)
    if whole_number("versions", versions, 1) * tasks * alternatives > _MOST_ROWS:
        raise ModelError(f"That design would have more than {_MOST_ROWS:,} rows. Ask for fewer versions.")
    if not isinstance(overlap, numbers.Real) or not 0 <= overlap < 1:
        raise ModelError(f"overlap must be a share from 0 up to 1, such as 0.25, not {overlap!r}.")
    if len(concepts.pool) < alternatives:
        raise ModelError(
            f"A task has {alternatives} concepts, but only {len(concepts.pool)} different ones are allowed."
        )
    worths = concepts.worths(prior, prices, rng)
    codes = concepts.shown(_search(concepts, (versions, *shape), overlap, worths, rng))
    task = np.arange(versions * tasks).repeat(alternatives)
    if not (found := design_efficiency(codes.reshape(len(task), -1), concepts.counts, task)).is_estimable.all():
        raise ModelError(
            "These tasks cannot tell the levels of "
            f"{listing(np.array(concepts.names)[~found.is_estimable].tolist())} apart. "
            "Ask for more tasks, concepts or versions, or for less overlap."
        )
    parts = [_rows(codes, 1, 1)]
    if not isinstance(fixed, numbers.Integral):
        parts.insert(0, _given_tasks(concepts, read_table(fixed), tasks + 1))
    elif count := whole_number("fixed", fixed, 0, 200):
        found_tasks = _search(concepts, (1, count, alternatives), _FIXED_OVERLAP, worths, rng, strict=False)
        parts.insert(0, _rows(concepts.shown(found_tasks), 0, tasks + 1))
    return _as_table(concepts, np.vstack(parts), prices, none)


def _search(
    concepts: Concepts,
    shape: tuple[int, int, int],
    overlap: float,
    worths: Floats,
    rng: np.random.Generator,
    strict: bool = True,
) -> Integers:
    """Levels (version, task, concept, attribute). Unless it is `strict`, overlap gives way where it is impossible."""
    (versions, tasks, size), counts = shape, np.array(concepts.counts)
    n_draws = min(len(worths), int(np.clip(64 // versions, 4, 32)))  # each version has draws of its own
    trials = size * (counts.sum() + len(counts) * size / 2)
    work = (
        _PASSES
        * tasks
        * n_draws
        * (trials * size * (size**2 / 3 + 5 * size + 3 * len(counts)) + 4 * size * counts.sum() ** 2)
    )
    if versions * work > _MOST_WORK:
        raise ModelError(
            "That design would take too long to find. Ask for fewer versions or concepts, or give no prior."
        )
    starts = int(np.clip(_WORK // (versions * work), 1, _MOST_STARTS))
    # Under a prior, every version would neglect the same directions if it could lean on the others.
    ridge = _ALONE if versions == 1 or worths.any() else _AMONG_OTHERS
    overlap = overlap if strict or len(counts) > 2 else 0.0

    def version(stream: np.random.Generator) -> Integers:
        scratch = new_work(worths[stream.choice(len(worths), n_draws, replace=False)], size, len(counts))
        found: list[tuple[float, Integers]] = []
        while len(found) < starts or max(worth for worth, _ in found) < 0:
            if len(found) >= starts + _RETRIES:
                raise ModelError(
                    "No tasks with so much overlap have concepts that differ and are allowed. Ask for less."
                )
            places = (stream.permuted(np.indices((tasks, len(counts)))[0], axis=0) + stream.random(len(counts))) / tasks
            is_tied = (places < overlap) & (counts >= size)
            is_tied[is_tied.all(axis=1), stream.integers(len(counts))] = False
            levels = concepts.pool[stream.integers(len(concepts.pool), size=(tasks, size))]
            passes = _PASSES * (1 if starts == 1 else 5)
            found.append((exchange(concepts.for_kernel, scratch, levels, size - is_tied, ridge, passes), levels))
        levels = max(found, key=lambda pair: pair[0])[1]
        return np.take_along_axis(levels, stream.random((tasks, size, 1)).argsort(axis=1), axis=1)

    return np.array(on_all_cores(version, rng.spawn(versions)))


def _rows(codes: Integers, first_version: int, first_task: int) -> Integers:
    """The three keys, and then the levels."""
    keys = np.indices(codes.shape[:3]).reshape(3, -1).T + np.array([first_version, first_task, 1])
    return np.hstack([keys, codes.reshape(len(keys), -1)])


def _given_tasks(concepts: Concepts, table: pd.DataFrame, first_task: int) -> Integers:
    task = (
        pd.factorize(find_column(table, "task", "of the fixed tasks"))[0]
        if has_column(table, "task")
        else np.zeros(len(table), int)
    )
    codes = np.zeros((len(table), len(concepts.names)), np.int64)
    for at in np.argsort(concepts.for_kernel.parent >= 0):  # parents first
        name, is_shown = concepts.names[at], concepts.shown(codes)[:, at] >= 0
        column = find_column(table, name, "of the fixed tasks")
        if not (column[~is_shown].isna() | column[~is_shown].isin([0, NOT_SHOWN])).all():
            raise DataError(f"A fixed task gives {name!r} to a product that has no such attribute. Leave it blank.")
        codes[is_shown, at] = check_levels(name, column[is_shown].tolist(), concepts.levels, "A fixed task")
    codes = concepts.shown(codes)
    for row, (_, product) in enumerate(concepts.labelled(codes).iterrows()):
        concepts.prohibitions.check(product.to_dict(), f"Row {row + 1} of the fixed tasks")
    keys = np.column_stack([0 * task, first_task + task, pd.Series(task).groupby(task).cumcount() + 1])
    return np.hstack([keys, codes])[np.argsort(task, kind="stable")]


def _as_table(concepts: Concepts, rows: Integers, prices: Source | None, none: bool) -> pd.DataFrame:
    labelled = concepts.labelled(rows[:, 3:])
    table = labelled if prices is None else with_amounts(labelled, prices, np.ones(len(labelled), dtype=bool))
    for name, column in table.items():
        count = code_count(column)
        if count and not column.equals(labelled[name]):
            raise ModelError(
                f"The amounts 1 to {count} of {name!r} would be read as the codes of levels. Give them in another "
                "unit, such as cents. Or leave out prices=, and apply the table to the answers by with_prices."
            )
        if count and "0" in map(label_text, column.unique()):
            raise ModelError(
                f"The values 0, 1, 2, … of {name!r} would be read as codes, in which 0 means not shown. Name its "
                f"levels in words, such as '1 {name}'."
            )
    task = np.cumsum(rows[:, 2] == 1)
    # A reader takes a concept of zeros for choosing nothing, if it always comes last.
    is_zeros = (table == 0).all(axis=1).to_numpy() & (rows[:, 0] > 0)
    table = table.iloc[np.lexsort([~is_zeros, task])] if (rows[is_zeros, 2] == rows[:, 2].max()).all() else table
    table = pd.concat([pd.DataFrame(rows[:, :3], columns=KEYS), table.reset_index(drop=True)], axis=1)
    if not none:
        return table
    blanks = table[KEYS].groupby(KEYS[:2], as_index=False).max().assign(concept=lambda last: last["concept"] + 1)
    whole: Sequence[str] = [name for name in concepts.names if table[name].dtype == int]
    return pd.concat([table.astype(dict.fromkeys(whole, "Int64")), blanks]).sort_values(KEYS, ignore_index=True)
