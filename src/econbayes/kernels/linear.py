"""Gibbs steps for linear equations with normal errors, from the cross-products of their terms and outcomes.

`cross` is Z′Z, where Z has the terms of all equations side by side, and then the outcomes. `equation` gives each
term's equation.
"""

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.compiling import kernel
from econbayes.kernels.linalg import add_matrix, product, transpose
from econbayes.kernels.random import Stream, draw_canonical_normal, draw_gamma, draw_normal_above


@kernel
def draw_coefficients(
    stream: Stream,
    cross: Floats,
    equation: Integers,
    error_precision: Floats,
    prior_precision: Floats,
    prior_mean: Floats,
) -> Floats:
    """All equations' coefficients, from their normal conditional given the errors' inverse covariance."""
    size = len(equation)
    precision, linear = prior_precision.copy(), np.zeros(size)
    for i in range(size):
        for j in range(size):
            linear[i] += prior_precision[i, j] * prior_mean[j]
            precision[i, j] += error_precision[equation[i], equation[j]] * cross[i, j]
        for outcome in range(len(error_precision)):
            linear[i] += error_precision[equation[i], outcome] * cross[i, size + outcome]
    return draw_canonical_normal(stream, precision, linear)


@kernel
def add_residual_squares(scale: Floats, cross: Floats, equation: Integers, coef: Floats) -> None:
    """Add the cross-products of the equations' residuals."""
    to_residuals = np.zeros((len(scale), len(cross)))
    for i in range(len(coef)):
        to_residuals[equation[i], i] = -coef[i]
    for outcome in range(len(scale)):
        to_residuals[outcome, len(coef) + outcome] = 1.0
    add_matrix(scale, product(product(to_residuals, cross), transpose(to_residuals)), 1.0)


@kernel
def add_censored_rows(stream: Stream, cross: Floats, rows: Floats, side: Floats, coef: Floats, sigma: float) -> None:
    """Draw each censored row's latent outcome, and add its products with the terms and itself.

    A row holds its terms and then its limit. `side` is 1 where the outcome lies above the limit, and −1 below.
    """
    size = len(coef)
    for row in range(len(rows)):
        mean = 0.0
        for k in range(size):
            mean += rows[row, k] * coef[k]
        latent = mean + side[row] * sigma * draw_normal_above(stream, side[row] * (rows[row, size] - mean) / sigma)
        for k in range(size):
            cross[size, k] += rows[row, k] * latent
        cross[size, size] += latent * latent
    for k in range(size):
        cross[k, size] = cross[size, k]


@kernel
def add_weighted_rows(stream: Stream, cross: Floats, rows: Floats, df: float, coef: Floats, sigma: float) -> None:
    """Draw each row's weight, as a Student-t error is a normal one over the root of a gamma; add its products."""
    size = len(coef)
    for row in range(len(rows)):
        residual = rows[row, size]
        for k in range(size):
            residual -= rows[row, k] * coef[k]
        weight = 2 * draw_gamma(stream, (df + 1) / 2) / (df + residual * residual / (sigma * sigma))
        for i in range(size + 1):
            weighted = weight * rows[row, i]
            for j in range(size + 1):
                cross[i, j] += weighted * rows[row, j]
