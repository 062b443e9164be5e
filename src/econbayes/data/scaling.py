"""Standard coordinates for a design matrix, in which default priors are stated and samplers run.

They do not depend on a column's units or origin, nor on a factor's base level or contrasts, nor on a few far values.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from econbayes.arrays import Floats
from econbayes.data.formulas.coding import Block, refuse_empty_cells
from econbayes.errors import ModelError, listing

_ROWS_AT_ONCE = 1024
_MANY_COLUMNS = 16
_MOST_INVERSE = 100.0  # of an entry of the inverse root, for columns of length 1
_FAR = 20.0  # typical distances from the median
_INFLATION = 2.0  # by which far values must multiply their column's sd, as a merely skewed column's do not
_SCREENED_ROWS = 512
_GOLDEN = (math.sqrt(5) - 1) / 2


def without_far_values(matrix: Floats) -> Floats:
    """The matrix from which scales are taken. It is the same object, unless a column's sd is due to its far values.

    Those, such as a price of 999 for what is not on sale, are replaced by the column's median. A zero is never far,
    since interactions and the outside alternative are full of them.
    """
    # Evenly spaced rows could keep missing a product that stands in the same place in every task.
    scattered = (np.arange(_SCREENED_ROWS) * _GOLDEN % 1 * len(matrix)).astype(int)
    result, sample = matrix, matrix[scattered] if len(matrix) > 2 * _SCREENED_ROWS else matrix
    for at, reach in enumerate(np.ptp(matrix, axis=0) if len(matrix) else []):
        if reach <= _FAR / 2 * _typical_distance(sample[:, at]):
            continue
        column = np.ascontiguousarray(matrix[:, at])
        is_far = (np.abs(column - np.median(column)) > _FAR * (_typical_distance(column) or np.inf)) & (column != 0)
        if is_far.any():
            usual = column[~is_far & (column != 0)]
            tamed = np.where(is_far, np.median(usual) if len(usual) else 0.0, column)
            if column.std() > _INFLATION * tamed.std():
                result = matrix.copy() if result is matrix else result
                result[:, at] = tamed
    return result


def _typical_distance(column: Floats) -> float:
    """The median distance from the median, among the values that differ from it by more than rounding."""
    distances = np.abs(column - (median := np.median(column)))
    distances = distances[distances > max(1e-6 * abs(median), 1e-13 * distances.max())]
    return float(np.median(distances)) if len(distances) else 0.0


def triangular_root(matrix: Floats) -> Floats:
    """The upper-triangular R with R′R = X′X."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def mean_square_root(matrix: Floats) -> Floats:
    """A square, triangular R with R′R = X′X / n. It is found without squaring, so large offsets cost few digits."""
    return mean_square_root_of_pieces([matrix])


def mean_square_root_of_pieces(pieces: Iterable[Floats]) -> Floats:
    """The same for a matrix that comes as runs of rows."""
    root: Any = None
    count = 0
    for piece in pieces:
        size, count = piece.shape[1], count + len(piece)
        root = np.zeros((size, size), order="F") if root is None else root
        rows = _condensed(piece)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            root = lapack.dtpqrt(0, min(size, 8), root, rows[start : start + _ROWS_AT_ONCE], overwrite_a=True)[0]
    return np.ascontiguousarray(np.triu(root) / math.sqrt(count))


def _condensed(rows: Floats) -> Floats:
    """Fewer rows with the same cross-products, where the columns are so distinct that squaring costs few digits."""
    if not len(rows) >= 8 * rows.shape[1] >= 8 * _MANY_COLUMNS:
        return rows
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        root, failure = lapack.dpotrf(squares := rows.T @ rows)
        is_safe = not failure and np.abs(lapack.dtrtri(root / np.sqrt(np.diag(squares)))[0]).max() < _MOST_INVERSE
    return np.asarray(root) if is_safe else rows


def roots_of_pieces(pieces: Callable[[], Iterable[Floats]]) -> tuple[Floats, Floats]:
    """That root, and the one without far values. Only if there are any are the pieces read twice."""
    has_far = []

    def inspected(piece: Floats) -> Floats:
        has_far.append(without_far_values(piece) is not piece)
        return piece

    root = mean_square_root_of_pieces(map(inspected, pieces()))
    return root, mean_square_root_of_pieces(map(without_far_values, pieces())) if any(has_far) else root


def standardise(
    root: Floats,
    blocks: Sequence[Block],
    names: Sequence[str],
    common: Collection[int] = (),
    apart: bool = False,
    bound: Collection[int] = (),
) -> Floats:
    """T such that X T has standard columns; the user's coefficients are then T times the standard ones.

    Each block is freed of the simpler blocks that it is built from (`a` and `b` for `a:b`, an intercept for
    all), recoded to orthonormal contrasts, and divided by one scale that gives it a mean square of 1.
    A `common` column must not come to vary by unit, so no other is freed of it; with `apart`, nor is it of them,
    as a stated prior needs if common and varying terms are to be independent in it.
    Nor is any column freed of a `bound` one, whose sign must be kept. Collinear columns are refused.
    """
    transform = np.eye(len(root))
    _refuse_collinear(root, transform, blocks, names, 1e-11)
    for block in blocks:
        is_common = block.columns[0] in common
        simpler = [
            column
            for other in blocks
            if _is_simpler(other, block) and ((other.columns[0] in common) == is_common or (is_common and not apart))
            for column in other.columns
            if column not in bound
        ]
        part = np.eye(len(root))[:, block.columns]
        if simpler:
            norms = np.linalg.norm(root[:, simpler], axis=0)
            part[simpler] = (
                -np.linalg.lstsq(root[:, simpler] / norms, root[:, block.columns], rcond=1e-14)[0] / norms[:, None]
            )
        part = part @ block.balance
        transform[:, block.columns] = part * np.sqrt(len(block.columns)) / np.linalg.norm(root @ part)
    # Columns that differ only by the rounding in a file are collinear too.
    _refuse_collinear(root, transform, blocks, names, 1e-5)
    return transform


def _is_simpler(other: Block, block: Block) -> bool:
    if other.ingredients < block.ingredients:
        return True
    if (
        other.is_main_effect
        and block.is_main_effect
        and other.term != block.term
        and other.ingredients & block.ingredients
    ):
        return other.columns[0] < block.columns[0] and not block.ingredients < other.ingredients  # x² comes before x³
    # `a:x` with a column for every level of `a` contains `x`, and so is simpler than a later `b:x`.
    return other.columns[0] < block.columns[0] and other.factors < block.factors and bool(other.factors)


def dependent_columns(root: Floats, tolerance: float) -> Floats | None:
    """Weights that combine the first collinear columns to zero, or None if there are none."""
    norms = np.linalg.norm(root, axis=0)
    norms[norms == 0] = 1
    triangle = triangular_root(root / norms)
    dependent = np.flatnonzero(np.abs(np.diag(triangle)) < tolerance)
    if not len(dependent):
        return None
    last = dependent[0]
    weights = np.zeros(root.shape[1])
    weights[:last], weights[last] = np.linalg.solve(triangle[:last, :last], triangle[:last, last]), -1
    return weights / norms  # type: ignore[no-any-return]


def main_columns(direction: Floats, root: Floats, names: Sequence[str]) -> list[str]:
    """The columns that carry a noticeable part of a combination."""
    parts = np.abs(direction) * np.linalg.norm(root, axis=0)
    return [name for name, part in zip(names, parts, strict=True) if part > 1e-3 * parts.max()]


def _refuse_collinear(
    root: Floats, transform: Floats, blocks: Sequence[Block], names: Sequence[str], tolerance: float
) -> None:
    if (weights := dependent_columns(root @ transform, tolerance)) is None:
        return
    refuse_empty_cells(blocks, np.flatnonzero(np.abs(transform @ weights) > 1e-6 * np.abs(transform @ weights).max()))
    if empty := [name for name, column in zip(names, root.T, strict=True) if not column.any()]:
        raise ModelError(f"The terms {listing(empty)} are zero in every row, so they cannot be estimated. Remove them.")
    raise ModelError(
        f"The terms {listing(main_columns(transform @ weights, root, names))} are collinear: one is a combination "
        "of the others, so their effects cannot be told apart. Remove one of them."
    )


def linear_map(rows: Floats, matrix: Floats) -> Floats:
    """rows · matrix′, with the same rounding however many rows there are, as BLAS does not promise."""
    return np.asarray(np.einsum("dj,ij->di", rows, matrix))
