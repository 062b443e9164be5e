"""Linear algebra with one small matrix per lane.

A root is a lower Cholesky factor L that holds the reciprocals of its diagonal, so that solving never divides.
"""

from econbayes.kernels.jit.compiling import inline_kernel, kernel
from econbayes.kernels.jit.simd import LaneArray, Lanes, sqrt


@inline_kernel
def _less_products(rest: Lanes, matrix: LaneArray, row: int, other: int, count: int) -> Lanes:
    k = 0
    while k < count:  # with so few terms, setting up a `range` costs more than the arithmetic
        rest, k = rest - matrix[row, k] * matrix[other, k], k + 1
    return rest


@kernel
def factorise(matrix: LaneArray, size: int) -> None:
    """Replace the lower triangle of `matrix` by its root."""
    for j in range(size):
        matrix[j, j] = reciprocal = 1.0 / sqrt(_less_products(matrix[j, j], matrix, j, j, j))
        for i in range(j + 1, size):
            matrix[i, j] = _less_products(matrix[i, j], matrix, i, j, j) * reciprocal


@kernel
def forward(root: LaneArray, vector: LaneArray, out: LaneArray, size: int) -> None:
    """out ← L⁻¹ vector. The two may be the same array."""
    for i in range(size):
        rest, k = vector[i], 0
        while k < i:
            rest, k = rest - root[i, k] * out[k], k + 1
        out[i] = rest * root[i, i]


@kernel
def backward(root: LaneArray, vector: LaneArray, out: LaneArray, size: int) -> None:
    """out ← L′⁻¹ vector. The two may be the same array."""
    for i in range(size - 1, -1, -1):
        rest, k = vector[i], size - 1
        while k > i:
            rest, k = rest - root[k, i] * out[k], k - 1
        out[i] = rest * root[i, i]
