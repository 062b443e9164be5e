"""Coordinate exchange for one version of a choice design (Kessels, Jones, Goos and Vandebroek, 2009).

Every level has a column, and a last column of zeros stands for an attribute that a concept lacks. With V the inverse
of the other tasks' information, a task multiplies the determinant by det(I + R V R′), where R has its concepts' rows,
centred and weighted by their probabilities. A change of a few levels changes R V R′ by a few entries of V.
"""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Flags, Floats, Integers
from econbayes.kernels.jit.compiling import entry_point, kernel
from econbayes.kernels.jit.references import by_reference

_LEAST_GAIN = 1e-7


@by_reference
class Attributes(NamedTuple):
    starts: Integers  # attribute a has the columns from starts[a] up to starts[a + 1]
    parent: Integers  # the attribute that decides whether a concept has this one, or −1
    is_shown: Flags  # (attribute, its parent's level)
    rules: Flags  # (rule, column): a concept is prohibited if it has as many of these as the rule's size
    rule_sizes: Integers
    projection: Floats  # (column, column): centres each attribute's levels


@by_reference
class Work(NamedTuple):
    worths: Floats  # (draw, column): the prior's part-worths
    inverse: Floats  # (draw, column, column): V
    columns: Integers  # (2, concept, attribute): of the task as it stands, and of a trial
    products: Floats  # (draw, concept, column): each standing row times V
    gram: Floats  # (draw + 1, concept, concept): those times each other row, and then scratch
    changes: Integers  # (change, 3): a concept, its old column and its new one
    by_concept: Floats  # (2, concept)
    by_column: Floats  # (2, column)


@kernel
def _fill_columns(attributes: Attributes, levels: Integers, out: Integers) -> None:
    for j in range(len(levels)):
        for a in range(levels.shape[1]):
            is_shown = attributes.parent[a] < 0 or attributes.is_shown[a, levels[j, attributes.parent[a]]]
            out[j, a] = attributes.starts[a] + levels[j, a] if is_shown else attributes.starts[-1]


@kernel
def _faults(attributes: Attributes, columns: Integers, most_distinct: Integers) -> int:
    """Prohibited concepts, twins, and attributes with less overlap than was asked for."""
    (n_concepts, size), faults = columns.shape, 0
    for j in range(n_concepts):
        for rule in range(len(attributes.rules)):
            met = 0
            for a in range(size):
                met += attributes.rules[rule, columns[j, a]]
            faults += 4 * (met == attributes.rule_sizes[rule])
        for k in range(j):
            same = 0
            for a in range(size):
                same += columns[j, a] == columns[k, a]
            faults += 2 * (same == size)
    for a in range(size):
        distinct = 0
        for j in range(n_concepts):
            is_new = True
            for k in range(j):
                is_new &= columns[j, a] != columns[k, a]
            distinct += is_new
        faults += max(distinct - most_distinct[a], 0)
    return faults


@kernel
def _fill_chances(work: Work, columns: Integers, draw: int) -> None:
    chances, mass = work.by_concept[0], 0.0
    for j in range(len(columns)):
        utility = 0.0
        for a in range(columns.shape[1]):
            utility += work.worths[draw, columns[j, a]]
        chances[j] = math.exp(min(max(utility, -200.0), 200.0)) if utility else 1.0
        mass += chances[j]
    for j in range(len(columns)):
        chances[j] /= mass


@kernel
def _add_task(work: Work, sign: float) -> float:
    """Add the standing task's information, or take it out. Returns the change in the mean log determinant."""
    columns, chances, (row, product), change = work.columns[0], work.by_concept[0], work.by_column, 0.0
    for draw in range(len(work.worths)):
        _fill_chances(work, columns, draw)
        inverse = work.inverse[draw]
        for j in range(len(columns)):
            row[:], product[:] = 0.0, 0.0
            for k in range(len(columns)):
                for a in range(columns.shape[1]):
                    row[columns[k, a]] += ((j == k) - chances[k]) * math.sqrt(chances[j])
            factor = 1.0
            for c in range(len(row)):
                for other in range(len(row) if row[c] else 0):
                    product[other] += row[c] * inverse[c, other]
            for c in range(len(row)):
                factor += sign * row[c] * product[c]
            change += math.log(factor)
            for c in range(len(row)):
                share = sign * product[c] / factor
                for other in range(len(row)):
                    inverse[c, other] -= share * product[other]
    return change / len(work.worths)


@kernel
def _fill_products(work: Work) -> None:
    columns = work.columns[0]
    work.products[:], work.gram[:] = 0.0, 0.0
    for draw in range(len(work.worths)):
        for j in range(len(columns)):
            for a in range(columns.shape[1]):
                for c in range(work.inverse.shape[1]):
                    work.products[draw, j, c] += work.inverse[draw, columns[j, a], c]
            for k in range(len(columns)):
                for a in range(columns.shape[1]):
                    work.gram[draw, j, k] += work.products[draw, j, columns[k, a]]


@kernel
def _gain(work: Work) -> float:
    """Of the trial task: the sum over draws of log det(I + R V R′)."""
    old, new, changes, n_changes, gain = work.columns[0], work.columns[1], work.changes, 0, 0.0
    size, gram, (chances, means) = len(old), work.gram[-1], work.by_concept
    for j in range(size):
        for a in range(old.shape[1]):
            if old[j, a] != new[j, a]:
                changes[n_changes, 0], changes[n_changes, 1], changes[n_changes, 2] = j, old[j, a], new[j, a]
                n_changes += 1
    for draw in range(len(work.worths)):
        for j in range(size):
            for k in range(size):
                gram[j, k] = work.gram[draw, j, k]
        for at in range(n_changes):
            j, lost, won = changes[at, 0], changes[at, 1], changes[at, 2]
            for k in range(size):
                step = work.products[draw, k, won] - work.products[draw, k, lost]
                gram[j, k] += step
                gram[k, j] += step
            for other in range(n_changes):
                for side, sign in (1, -1.0), (2, 1.0):
                    column = changes[other, side]
                    gram[j, changes[other, 0]] += sign * (
                        work.inverse[draw, won, column] - work.inverse[draw, lost, column]
                    )
        _fill_chances(work, new, draw)
        centre, determinant = 0.0, 1.0
        for j in range(size):
            means[j] = 0.0
            for k in range(size):
                means[j] += chances[k] * gram[j, k]
            centre += chances[j] * means[j]
        for j in range(size):
            for k in range(size):
                gram[j, k] = (j == k) + chances[j] * (gram[j, k] - means[j] - means[k] + centre)
        for j in range(size):  # it is similar to a positive definite matrix, and so needs no pivots
            determinant *= gram[j, j]
            for i in range(j + 1, size):
                share = gram[i, j] / gram[j, j]
                for k in range(j + 1, size):
                    gram[i, k] -= share * gram[j, k]
        gain += math.log(determinant)
    return gain


@kernel
def _improve_task(attributes: Attributes, work: Work, levels: Integers, most_distinct: Integers) -> int:
    """Try each other level of each attribute, and each swap of levels. Returns how many changes it kept."""
    standing, trial, kept = work.columns[0], work.columns[1], 0
    _fill_columns(attributes, levels, trial)
    _fill_products(work)
    best, faults = _gain(work), _faults(attributes, trial, most_distinct)
    for a in range(levels.shape[1]):
        n_levels = attributes.starts[a + 1] - attributes.starts[a]
        for j in range(len(levels)):
            for move in range(n_levels + j):
                k, old = move - n_levels, levels[j, a]
                new = move if k < 0 else levels[k, a]
                if new == old:
                    continue
                levels[j if k < 0 else k, a] = old
                levels[j, a] = new
                _fill_columns(attributes, levels, trial)
                gain = _gain(work)
                is_better = gain > best + _LEAST_GAIN
                left = _faults(attributes, trial, most_distinct) if is_better or faults else 1
                if left < faults or (left == faults and is_better):
                    best, faults, kept = gain, left, kept + 1
                    _fill_columns(attributes, levels, standing)
                    _fill_products(work)
                else:
                    levels[j if k < 0 else k, a] = new
                    levels[j, a] = old
    return kept


@entry_point
def exchange(
    attributes: Attributes, work: Work, levels: Integers, most_distinct: Integers, ridge: float, passes: int
) -> float:
    """Improve `levels` (task, concept, attribute) in place. `ridge` is the information that there is without them.

    Returns what they add to the mean log determinant, or a negative number if they have a fault.
    """
    worth, is_done = 0.0, False
    for turn in range(passes + 1):
        worth, kept = 0.0, 0
        for draw, row, column in np.ndindex(work.inverse.shape):
            work.inverse[draw, row, column] = attributes.projection[row, column] / ridge
        for task in range(len(levels)):
            _fill_columns(attributes, levels[task], work.columns[0])
            worth += _add_task(work, 1.0) - 1e9 * _faults(attributes, work.columns[0], most_distinct[task])
        if is_done or turn == passes:
            break
        for task in range(len(levels)):
            _fill_columns(attributes, levels[task], work.columns[0])
            _add_task(work, -1.0)
            kept += _improve_task(attributes, work, levels[task], most_distinct[task])
            _add_task(work, 1.0)
        is_done = kept == 0
    return worth


def new_work(worths: Floats, n_concepts: int, n_attributes: int) -> Work:
    n_draws, size = worths.shape
    return Work(
        worths,
        np.zeros((n_draws, size, size)),
        np.zeros((2, n_concepts, n_attributes), np.int64),
        np.zeros((n_draws, n_concepts, size)),
        np.zeros((n_draws + 1, n_concepts, n_concepts)),
        np.zeros((n_concepts * n_attributes, 3), np.int64),
        np.zeros((2, n_concepts)),
        np.zeros((2, size)),
    )
