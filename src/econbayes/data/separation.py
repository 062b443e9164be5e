"""Finds a combination of terms that predicts outcomes perfectly, which leaves it without a finite estimate."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.special import expit

from econbayes.arrays import Floats
from econbayes.data.scaling import triangular_root
from econbayes.errors import DataWarning, ModelError, listing, warn

_ROWS_AT_ONCE = 500
_TOLERANCE = 1e-6
_ROWS_A_TERM = 100
_NEWTON_STEPS = 8


def find_separation(margins: Floats) -> Floats | None:
    """A direction d with margins · d ≥ 0 in every row and > 0 in some, or None if there is none.

    A row of `margins`, in standard coordinates, is what favours an observed outcome over one rival. The linear
    program starts from a few rows and adds those that its answer violates, so it stays small on any data. Even so
    it is slow, as is its import, and a sample of the rows mostly settles the matter without it.
    """
    if is_surely_bounded(margins):
        return None
    from scipy.optimize import linprog

    objective = -margins.sum(axis=0)
    rows = np.arange(0, len(margins), max(1, len(margins) // _ROWS_AT_ONCE))
    while True:
        result = linprog(objective, A_ub=-margins[rows], b_ub=np.zeros(len(rows)), bounds=(-1, 1))
        if result.x is None:
            return None
        direction = np.asarray(result.x, dtype=float)
        slack = margins @ direction
        slack[rows] = np.maximum(slack[rows], 0)
        violated = np.flatnonzero(slack < -_TOLERANCE)
        if not len(violated):
            return direction if slack.max() > 1000 * _TOLERANCE else None
        rows = np.concatenate([rows, violated[np.argsort(slack[violated])[:_ROWS_AT_ONCE]]])


def is_surely_bounded(margins: Floats) -> bool:
    """Whether some of the rows rule out separation. They may be in any coordinates."""
    step = max(1, len(margins) // (_ROWS_A_TERM * margins.shape[1]))
    return any(_is_balanced(margins[::stride]) for stride in dict.fromkeys([step, max(1, step // 8)]))


def _is_balanced(margins: Floats) -> bool:
    """Whether we find positive weights under which the rows, of full rank, add up to zero. That rules out separation.

    A Newton step for a logit gives weights under which they do, and near its maximum those are positive.
    """
    index = np.zeros(len(margins))
    for _ in range(_NEWTON_STEPS):
        misses = np.clip(expit(-index), 1e-4, 1 - 1e-4)
        scaled = margins * np.sqrt(misses * (1 - misses))[:, None]
        sizes, axes = np.linalg.eigh(scaled.T @ scaled)
        if not sizes[0] > 1e-9 * sizes[-1]:
            return False
        step = margins @ (axes @ (misses @ margins @ axes / sizes))
        if ((1 - misses) * step).max() < 0.9:
            return True
        index += step
    return False


def find_separation_in_pieces(sample: Floats, pieces: Callable[[], Iterable[Floats]]) -> Floats | None:
    """The same for margins of full rank that come in pieces. Mostly a sample of them settles that there is none."""
    while True:
        if (direction := find_separation(sample)) is None:
            _, sizes, axes = np.linalg.svd(triangular_root(np.vstack([sample, np.zeros((sample.shape[1],) * 2)])))
            if sizes[-1] > _TOLERANCE * sizes[0]:
                return None
            direction = axes[-1]
        worst = [piece[np.argsort(piece @ direction)[:_ROWS_AT_ONCE]] for piece in pieces()]
        violated = np.vstack([piece[piece @ direction < -_TOLERANCE] for piece in worst])
        if not len(violated):
            return direction
        sample = np.vstack([sample, violated])


def report_separation(names: Sequence[str], how: str, flat: bool) -> list[str]:
    """Returns the warning, for the verdict."""
    cause = f"The data set no bound on the terms {listing(names)}: {how}."
    if flat:
        raise ModelError(f"{cause} Under a flat prior there is no posterior. Use the default prior, or a Normal.")
    warn(text := f"{cause} Their estimates are finite only because of the prior, which drives them.", DataWarning)
    return [text]
