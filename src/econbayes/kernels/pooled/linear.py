"""Gibbs steps for linear equations with normal errors, from the cross-products of their terms and outcomes.

`cross` is Z′Z, where Z has the terms of all equations side by side, and then the outcomes. `equation` gives each
term's equation.
"""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.linalg import (
    add_matrix,
    add_normal_gradient,
    cholesky,
    copy_matrix,
    gram,
    invert_lower,
    product,
    transpose,
)
from econbayes.kernels.math.random import Stream, draw_canonical_normal, draw_gamma, fill_normal


@by_reference
class Instruments(NamedTuple):
    """With P the first stages' coefficients on orthonormal instruments, the prior has a factor det(PP′)^(−df/2)."""

    products: Floats  # (term, term): b′ · products · b, over the terms of two first stages, is their entry of PP′
    df: int  # 0 where the instruments' scale is not learned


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
def _residual_map(width: int, equation: Integers, coef: Floats) -> Floats:
    """The matrix that takes a row of the data to its equations' residuals."""
    to_residuals = np.zeros((width - len(coef), width))
    for i in range(len(coef)):
        to_residuals[equation[i], i] = -coef[i]
    for outcome in range(len(to_residuals)):
        to_residuals[outcome, len(coef) + outcome] = 1.0
    return to_residuals


@kernel
def add_residual_squares(scale: Floats, cross: Floats, equation: Integers, coef: Floats) -> None:
    """Add the cross-products of the equations' residuals."""
    to_residuals = _residual_map(len(cross), equation, coef)
    add_matrix(scale, product(product(to_residuals, cross), transpose(to_residuals)), 1.0)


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


@kernel
def draw_with_controls(
    stream: Stream,
    cross: Floats,
    equation: Integers,
    coef: Floats,
    error_precision: Floats,
    error_scale: Floats,
    prior_precision: Floats,
    prior_mean: Floats,
) -> None:
    """Draw the first equation's coefficients together with a, the regression of its error on the other errors v.

    Given v, that equation is a plain regression on its terms and v. The prior's scale acts on a as extra rows.
    """
    n_terms, n_others, size = len(coef), len(error_precision) - 1, 0
    while size < n_terms and equation[size] == 0:
        size += 1
    to_residuals, outcome_precision = _residual_map(len(cross), equation, coef), error_precision[0, 0]
    # The regressors, and last the residual at the current values, as combinations of the data's columns.
    rows, weights = np.zeros((size + n_others + 1, len(cross))), np.zeros((1, n_others + 1))
    for j in range(n_others + 1):
        weights[0, j] = error_precision[0, j] / outcome_precision
    for k in range(size):
        rows[k, k] = 1.0
    copy_matrix(rows[size:], to_residuals[1:])
    copy_matrix(rows[size + n_others :], product(weights, to_residuals))
    squares, extra = product(product(rows, cross), transpose(rows)), product(weights, error_scale)
    precision, linear, pull = np.zeros((size + n_others, size + n_others)), np.zeros(size + n_others), np.zeros(n_terms)
    add_matrix(precision, squares, outcome_precision)
    add_normal_gradient(pull, prior_precision, prior_mean, coef)
    for i in range(size + n_others):
        linear[i] = outcome_precision * squares[i, size + n_others] + (
            pull[i] if i < size else outcome_precision * extra[0, i - size + 1]
        )
        for j in range(size + n_others):
            if i < size and j < size:
                precision[i, j] += prior_precision[i, j]
            elif i >= size and j >= size:
                precision[i, j] += outcome_precision * error_scale[i - size + 1, j - size + 1]
    change = draw_canonical_normal(stream, precision, linear)
    for k in range(size):
        coef[k] += change[k]
    for sign in -1.0, 1.0:  # Σ⁻¹ is the precision of v, plus that of the residual times (1, −a)(1, −a)′
        for i in range(n_others + 1):
            for j in range(n_others + 1):
                error_precision[i, j] += sign * outcome_precision * weights[0, i] * weights[0, j]
        for j in range(n_others):
            weights[0, j + 1] -= change[size + j]


@kernel
def add_instrument_precision(
    stream: Stream, precision: Floats, instruments: Instruments, equation: Integers, coef: Floats, prior_mean: Floats
) -> None:
    """Draw the precision that each column of P has, from Wishart(df, (PP′)⁻¹), and add it to the coefficients'."""
    size, count = len(coef), equation[-1]
    first, strength, noise = size, np.zeros((count, count)), np.zeros((instruments.df, count))
    while equation[first - 1] > 0:
        first -= 1
    for i in range(first, size):
        for j in range(first, size):
            square = (coef[i] - prior_mean[i]) * (coef[j] - prior_mean[j])
            strength[equation[i] - 1, equation[j] - 1] += square * instruments.products[i, j]
    fill_normal(stream, noise)
    shared = gram(product(noise, invert_lower(cholesky(strength))))
    for i in range(first, size):
        for j in range(first, size):
            precision[i, j] += shared[equation[i] - 1, equation[j] - 1] * instruments.products[i, j]
