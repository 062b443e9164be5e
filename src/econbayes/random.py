"""The compiled draws that the models use, for Python and for your own Numba functions.

Each takes a NumPy `Generator` first. For ordinary draws use the Generator itself, which Numba understands, or
`scipy.stats`, whose `ppf` also gives draws by the inverse cdf.
"""

import functools
import inspect
import math
from typing import Any, cast

import numpy as np
from numba.extending import overload

from econbayes.arrays import Floats
from econbayes.errors import ModelError
from econbayes.kernels.jit.compiling import Function, entry_point, kernel
from econbayes.kernels.math.linalg import cholesky, gram, invert_lower, log_determinant
from econbayes.kernels.math.random import (
    Stream,
    draw_canonical_normal,
    draw_gamma,
    draw_normal,
    draw_normal_above,
    draw_precision,
    draw_uniform,
)

__all__ = [
    "categorical",
    "dirichlet",
    "inverse_wishart",
    "multivariate_normal",
    "multivariate_t",
    "normal_from_precision",
    "truncated_normal",
    "wishart",
]
_DIMENSIONS = {
    "df": [0],
    "weights": [1],
    "concentration": [1],
    "linear": [1],
    "cov": [2],
    "scale": [2],
    "precision": [2],
}


def _public(function: Function) -> Function:
    """Compiled when Python calls it, after lists and pandas objects have become arrays; and callable from Numba."""
    compiled, names = entry_point(function), list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def from_python(*positional: Any, **named: Any) -> Any:
        arguments = dict(zip(names, positional, strict=False)) | named
        rng = arguments.pop("rng", None)
        if not isinstance(rng, np.random.Generator) or len(positional) > len(names):
            raise ModelError(f"{function.__name__} takes {', '.join(names)}, where rng is a NumPy Generator.")
        arrays = {
            name: np.asarray(value, dtype=float, order="C") for name, value in arguments.items() if value is not None
        }
        if any(array.ndim not in _DIMENSIONS.get(name, [array.ndim]) for name, array in arrays.items()):
            raise ModelError(f"{function.__name__} makes one draw, and an argument has too many dimensions or too few.")
        return compiled(rng, **{name: array if array.ndim else float(array) for name, array in arrays.items()})

    overload(from_python, strict=False)(lambda *_, **__: function)
    return cast(Function, from_python)


@kernel
def _stream(rng: np.random.Generator) -> Stream:
    stream = np.empty(4, np.uint64)
    for word in range(4):
        stream[word] = np.uint64(rng.random() * 2.0**53) * np.uint64(
            0x9E3779B97F4A7C15
        )  # spreads 53 bits over the word
    return stream


@kernel
def _positive_definite(values: Any, size: int) -> Floats:
    matrix = np.asarray(values).astype(np.float64).copy()
    if matrix.shape != (size, size) or not np.isfinite(log_determinant(cholesky(matrix))):
        raise ModelError("The matrix must be positive definite, with a row and a column for each entry.")
    for i in range(size):
        for j in range(i):
            if abs(matrix[i, j] - matrix[j, i]) > 1e-6 * math.sqrt(matrix[i, i] * matrix[j, j]):
                raise ModelError("The matrix must be symmetric.")
    return matrix


@kernel
def _draw_between(stream: Stream, lower: float, upper: float) -> float:
    sign = -1.0 if lower + upper < 0 else 1.0  # mirrored, so that the mass lies at the lower end
    lower, upper = min(sign * lower, sign * upper), max(sign * lower, sign * upper)
    nearest = max(lower, 0.0)
    while True:
        if (upper - lower) * max(lower, 1.0) > 1:
            z = draw_normal_above(stream, lower)
            if z <= upper:
                return sign * z
        else:  # so narrow that the density is nearly level
            z = lower + (upper - lower) * draw_uniform(stream)
            if math.log(draw_uniform(stream)) < (nearest - z) * (nearest + z) / 2:
                return sign * z


@_public
def truncated_normal(rng: np.random.Generator, mean: Any, sd: Any, lower: Any = -np.inf, upper: Any = np.inf) -> Any:
    """N(mean, sd²) within limits, exactly however far out they lie. The result has the shape of `mean`,
    to which the other arguments must broadcast.
    """
    stream, centres = _stream(rng), np.atleast_1d(np.asarray(mean))
    sds, lowers = np.broadcast_to(sd, centres.shape), np.broadcast_to(lower, centres.shape)
    uppers, out = np.broadcast_to(upper, centres.shape), np.empty(centres.shape)
    for at in np.ndindex(centres.shape):
        if not (np.isfinite(centres[at]) and 0 < sds[at] < np.inf and lowers[at] < uppers[at]):
            raise ModelError("truncated_normal needs a finite mean, a positive sd, and lower below upper.")
        z = _draw_between(stream, (lowers[at] - centres[at]) / sds[at], (uppers[at] - centres[at]) / sds[at])
        out[at] = min(max(centres[at] + sds[at] * z, lowers[at]), uppers[at])
    if isinstance(mean, (int, float)):
        return out.item()
    return out


@_public
def normal_from_precision(rng: np.random.Generator, precision: Floats, linear: Floats) -> Floats:
    """N(precision⁻¹ · linear, precision⁻¹): the form in which a regression's coefficients come, as in X′X and X′y."""
    if not np.isfinite(linear).all():
        raise ModelError("linear must be finite.")
    return draw_canonical_normal(_stream(rng), _positive_definite(precision, len(linear)), linear.astype(np.float64))


@_public
def multivariate_t(rng: np.random.Generator, df: float, mean: Floats, scale: Floats) -> Floats:
    """With infinite `df`, the normal."""
    if not df > 0:
        raise ModelError("df must be positive.")
    stream, root, draw = _stream(rng), cholesky(_positive_definite(scale, len(mean))), mean.astype(np.float64)
    stretch = math.sqrt(df / 2 / draw_gamma(stream, df / 2)) if df < np.inf else 1.0
    for j in range(len(draw)):
        z = stretch * draw_normal(stream)
        for i in range(j, len(draw)):
            draw[i] += root[i, j] * z
    return draw


@_public
def multivariate_normal(rng: np.random.Generator, mean: Floats, cov: Floats) -> Floats:
    return multivariate_t(rng, np.inf, mean, cov)


@kernel
def _inverse(matrix: Floats) -> Floats:
    return gram(invert_lower(cholesky(matrix)))


@kernel
def _draw_precision(rng: np.random.Generator, df: float, scale: Floats) -> Floats:
    if not len(scale) - 1 < df < np.inf:
        raise ModelError("df must exceed the matrix's size less one.")
    return draw_precision(_stream(rng), float(df), scale)


@_public
def inverse_wishart(rng: np.random.Generator, df: float, scale: Floats) -> Floats:
    """With mean scale / (df − size − 1)."""
    return _inverse(_draw_precision(rng, df, _positive_definite(scale, len(scale))))


@_public
def wishart(rng: np.random.Generator, df: float, scale: Floats) -> Floats:
    """With mean df · scale."""
    return _draw_precision(rng, df, _inverse(_positive_definite(scale, len(scale))))


@_public
def dirichlet(rng: np.random.Generator, concentration: Floats) -> Floats:
    stream, logs = _stream(rng), np.empty(len(concentration))
    for k in range(len(logs)):
        if not 0 < concentration[k] < np.inf:
            raise ModelError("Every concentration must be positive.")
        # In logs, since a gamma of small shape underflows.
        logs[k] = (
            math.log(draw_gamma(stream, concentration[k] + 1.0)) + math.log(draw_uniform(stream)) / concentration[k]
        )
    shares: Floats = np.exp(logs - logs.max())
    return shares / float(shares.sum())


@_public
def categorical(rng: np.random.Generator, weights: Floats) -> int:
    """An index, with probability proportional to its weight: one trial of a multinomial."""
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ModelError("The weights must be finite, none negative and not all zero.")
    sums = np.cumsum(weights)
    return int(np.searchsorted(sums, rng.random() * sums[-1], side="right"))
