"""Linear algebra on small matrices.

At these sizes LAPACK's overhead exceeds the arithmetic, and its results can depend on its threads.
A matrix that is not positive definite gives NaN, never an exception.
"""

import math

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.jit.compiling import kernel, unsigned
from econbayes.kernels.jit.simd import WIDTH, blank
from econbayes.kernels.math.lane_products import multiply, nonzero_spans

_FEWEST_FOR_LANES = 12  # terms; with fewer, copying to and from the lanes costs more than they save


@kernel
def cholesky(matrix: Floats) -> Floats:
    """The lower-triangular L with L L′ = matrix, read from the lower triangle."""
    size = len(matrix)
    upper = np.zeros((size, size))  # L′, whose rows are contiguous
    for j in range(size):
        for i in range(j, size):
            upper[j, i] = matrix[i, j]
        for k in range(j):
            weight = upper[k, j]
            for at in range(unsigned(j), unsigned(size)):
                upper[j, at] -= weight * upper[k, at]
        upper[j, j] = pivot = math.sqrt(upper[j, j])
        for at in range(unsigned(j + 1), unsigned(size)):
            upper[j, at] /= pivot
    return transpose(upper)


@kernel
def solve_lower(root: Floats, vector: Floats) -> None:
    """vector ← L⁻¹ vector."""
    for i in range(len(vector)):
        rest = vector[i]
        for k in range(i):
            rest -= root[i, k] * vector[k]
        vector[i] = rest / root[i, i]


@kernel
def solve_upper(root: Floats, vector: Floats) -> None:
    """vector ← L′⁻¹ vector."""
    for i in range(len(vector) - 1, -1, -1):
        solved = vector[i] / root[i, i]
        vector[i] = solved
        for k in range(i):
            vector[k] -= root[i, k] * solved


@kernel
def invert_lower(root: Floats) -> Floats:
    size = len(root)
    result = np.zeros((size, size))
    for i in range(size):
        result[i, i] = 1.0
        for k in range(i):
            weight = root[i, k]
            for j in range(k + 1):
                result[i, j] -= weight * result[k, j]
        weight = 1 / root[i, i]
        for j in range(i + 1):
            result[i, j] *= weight
    return result


@kernel
def log_determinant(root: Floats) -> float:
    """Of a triangular matrix with a positive diagonal."""
    result = 0.0
    for i in range(len(root)):
        result += math.log(root[i, i])
    return result


@kernel
def cross_product(left: Floats, right: Floats) -> Floats:
    """left′ right. Zeros at the ends of the left's columns cost nothing."""
    (size, n_rows), n_columns = left.shape, right.shape[1]
    result = np.zeros((n_rows, n_columns))
    if min(size, n_rows) < _FEWEST_FOR_LANES:
        for k in range(size):
            for i in range(n_rows):
                weight = left[k, i]
                for j in range(n_columns):
                    result[i, j] += weight * right[k, j]
        return result
    spans, columns, out = nonzero_spans(left), blank(size), blank(n_rows)
    for start in range(0, n_columns, WIDTH):
        width = min(WIDTH, n_columns - start)
        for k in range(size):
            for lane in range(width):
                columns[k, lane] = right[k, unsigned(start + lane)]
        multiply(columns, left, spans, out)
        for i in range(n_rows):
            for lane in range(width):
                result[i, unsigned(start + lane)] = out[i, lane]
    return result


@kernel
def product(left: Floats, right: Floats) -> Floats:
    return cross_product(transpose(left), right)


@kernel
def transpose(matrix: Floats) -> Floats:
    result = np.zeros((matrix.shape[1], matrix.shape[0]))
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            result[j, i] = matrix[i, j]
    return result


@kernel
def gram(matrix: Floats) -> Floats:
    """matrix′ matrix."""
    return cross_product(matrix, matrix)


@kernel
def add_matrix(target: Floats, source: Floats, weight: float) -> None:
    """target += weight · source, over the leading rows and columns that both have."""
    for i in range(min(target.shape[0], source.shape[0])):
        for j in range(min(target.shape[1], source.shape[1])):
            target[i, j] += weight * source[i, j]


@kernel
def copy_matrix(target: Floats, source: Floats) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@kernel
def inner(left: Floats, right: Floats) -> float:
    """The sum of the elementwise products of two matrices."""
    result = 0.0
    for i in range(left.shape[0]):
        for j in range(left.shape[1]):
            result += left[i, j] * right[i, j]
    return result


@kernel
def add_normal_gradient(gradient: Floats, precision: Floats, mean: Floats, point: Floats) -> float:
    """Add the gradient of a normal log density at `point` to `gradient`, and return that log density."""
    density = 0.0
    for i in range(len(point)):
        pull = 0.0
        for j in range(len(point)):
            pull += precision[i, j] * (mean[j] - point[j])
        gradient[i] += pull
        density -= pull * (mean[i] - point[i]) / 2
    return density
