"""How much a design's tasks tell of its attributes' levels, in a pooled logit at zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from econbayes.arrays import Flags, Floats, Integers, over_runs


class Efficiency(NamedTuple):
    d_error: float  # det(I)^(−1/K), for one unit's information I on K effects-coded terms
    efficiency: float  # beside a design whose levels are balanced, orthogonal, and repeated in a task only if need be
    overlap: float  # how often a task repeats a level of an attribute that has enough to go round
    is_estimable: Flags  # for each attribute


def level_contrasts(codes: Integers, counts: Sequence[int]) -> Floats:
    """Orthonormal ones, for rows (row, attribute) of positions among so many levels. −1 is the average level."""
    tables = (np.vstack([helmert(count).T, np.zeros(count - 1)]) for count in counts)
    return np.hstack([table[column] for table, column in zip(tables, codes.T, strict=True)])


def design_efficiency(codes: Integers, counts: Sequence[int], task: Integers, n_units: int = 1) -> Efficiency:
    """The rows of a task are adjacent."""
    starts, levels = np.flatnonzero(np.diff(task, prepend=-1)), np.array(counts)
    sizes, rows = np.diff(starts, append=len(task)), level_contrasts(codes, counts)
    rows -= (over_runs(np.add, rows, sizes) / sizes[:, None]).repeat(sizes, axis=0)
    values, vectors = np.linalg.eigh(rows.T / sizes.repeat(sizes) @ rows)
    is_lost = (vectors[:, values <= 1e-9 * max(values[-1], 1)] ** 2).sum(axis=1) > 1e-6
    is_estimable = ~np.logical_or.reduceat(is_lost, np.cumsum(levels - 1) - (levels - 1))
    task = np.arange(len(starts)).repeat(sizes)
    distinct = np.column_stack(
        [
            np.bincount(np.unique(task * (count + 1) + column + 1) // (count + 1))
            for column, count in zip(codes.T, counts, strict=True)
        ]
    )
    has_enough = levels >= sizes[:, None]
    overlap = float((distinct < sizes[:, None])[has_enough].sum() / max(has_enough.sum(), 1))
    if not is_estimable.all():
        return Efficiency(np.inf, 0.0, overlap, is_estimable)
    # At best a task spreads its rows evenly over the levels, and its information is the same in every direction.
    each, more = np.divmod(sizes[:, None], levels)
    best = (1 - ((levels - more) * each**2 + more * (each + 1) ** 2) / sizes[:, None] ** 2).sum(axis=0) / (levels - 1)
    volume, shares = np.log(values).mean(), (levels - 1) / len(values)
    d_error = n_units * np.exp(-volume - np.log(levels).sum() / len(values))
    return Efficiency(float(d_error), float(np.exp(volume - shares @ np.log(best))), overlap, is_estimable)
