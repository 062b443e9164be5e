"""Linear algebra with one small matrix per lane.

A root is a lower Cholesky factor L that holds the reciprocals of its diagonal, so that solving never divides.
"""

from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.simd import LaneArray, sqrt


@kernel
def factorise(matrix: LaneArray, size: int) -> None:
    """Replace the lower triangle of `matrix` by its root."""
    for j in range(size):
        for i in range(j, size):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = 1.0 / sqrt(rest) if i == j else rest * matrix[j, j]


@kernel
def forward(root: LaneArray, vector: LaneArray, out: LaneArray, size: int) -> None:
    """out ← L⁻¹ vector. The two may be the same array."""
    for i in range(size):
        rest = vector[i]
        for k in range(i):
            rest -= root[i, k] * out[k]
        out[i] = rest * root[i, i]


@kernel
def backward(root: LaneArray, vector: LaneArray, out: LaneArray, size: int) -> None:
    """out ← L′⁻¹ vector. The two may be the same array."""
    for i in range(size - 1, -1, -1):
        rest = vector[i]
        for k in range(size - 1, i, -1):
            rest -= root[k, i] * out[k]
        out[i] = rest * root[i, i]
