"""Linear algebra on small matrices.

At these sizes LAPACK's overhead exceeds the arithmetic, and its results can depend on its threads.
A matrix that is not positive definite gives NaN, never an exception.
"""

import math

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.jit.compiling import boolean, kernel, unsigned
from econbayes.kernels.jit.simd import WIDTH, double, lanes, read_row, scratch, write_row
from econbayes.kernels.math.lane_products import multiply, nonzero_spans

_MOST_FOR_ROWS = 14  # terms; with more, a product is worth copying into lanes


@kernel
def cholesky(matrix: Floats) -> Floats:
    """The lower-triangular L with L L′ = matrix, read from the lower triangle."""
    size, upper = len(matrix), transpose(matrix)  # it becomes L′, whose rows are contiguous, above the diagonal
    for j in range(size):
        for start in range(j // WIDTH * WIDTH, size, WIDTH):
            row = read_row(upper, j, start)
            for k in range(unsigned(j)):
                row -= upper[k, unsigned(j)] * read_row(upper, k, start)
            write_row(upper, j, start, row)
        weight = 1 / math.sqrt(upper[unsigned(j), unsigned(j)])
        for start in range(j // WIDTH * WIDTH, size, WIDTH):
            write_row(upper, j, start, weight * read_row(upper, j, start))
    for i in range(unsigned(size)):
        for j in range(i):
            upper[i, j], upper[j, i] = upper[j, i], 0.0
    return upper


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
        weight = 1 / root[i, i]
        for start in range(0, i, WIDTH):
            row = double(0.0)
            for k in range(unsigned(start), unsigned(i)):
                row -= root[unsigned(i), k] * read_row(result, k, start)
            write_row(result, i, start, weight * row)
        result[i, i] = weight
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
    if min(size, n_rows) <= _MOST_FOR_ROWS:
        return _by_rows(left, right, boolean(True))
    result, spans, columns, out = np.empty((n_rows, n_columns)), nonzero_spans(left), scratch(size), scratch(n_rows)
    for start in range(0, n_columns, WIDTH):
        for k in range(size):
            lanes(columns)[k] = read_row(right, k, start)
        multiply(columns, left, spans, out)
        for i in range(n_rows):
            write_row(result, i, start, lanes(out)[i])
    return result


@kernel
def _by_rows(left: Floats, right: Floats, is_transposed: bool) -> Floats:
    n_rows, size = (left.shape[1], left.shape[0]) if is_transposed else left.shape
    result = np.empty((n_rows, right.shape[1]))
    for start in range(0, right.shape[1], WIDTH):
        for i in range(unsigned(n_rows)):
            row = double(0.0)
            for k in range(unsigned(size)):
                row += (left[k, i] if is_transposed else left[i, k]) * read_row(right, k, start)
            write_row(result, i, start, row)
    return result


@kernel
def product(left: Floats, right: Floats) -> Floats:
    if min(left.shape) <= _MOST_FOR_ROWS:
        return _by_rows(left, right, boolean(False))
    return cross_product(transpose(left), right)


@kernel
def transpose(matrix: Floats) -> Floats:
    result = np.empty((matrix.shape[1], matrix.shape[0]))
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
