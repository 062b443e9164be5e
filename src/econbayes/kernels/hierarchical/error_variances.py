"""The steps for a hierarchical regression's error variances, given the units' coefficients."""

import math
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.hierarchical.normal_moves import draw_variances, sum_log_squares, sum_squares
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.covariance import CovariancePrior, draw_scales
from econbayes.kernels.math.random import draw_gamma, draw_uniform

DF_RANGE = 1.0, 1000.0  # a learned df has a prior that is flat in its log between these
_LEAST_LOG_VARIANCE = math.log(1e-12)  # below it, rounding would swamp the residuals
_MOST_WIDTHS = 32  # of a slice


@by_reference
class Variances(NamedTuple):
    """In standard units. Each σ² is s·b² / χ²(df), with s and b those of the `prior`."""

    prior: CovariancePrior
    is_shared: bool
    learns_df: bool
    lengths: Floats  # the distinct numbers of rows of the units that inform the variances
    counts: Floats  # how many of them have each
    scale: Floats  # (1): s
    df: Floats  # (1)
    shared: Floats  # (1): the one σ², if there is just one
    draws: Floats  # (draw, 3): of the last three


@kernel
def _draw_shared(shards: Shards, population: Population, variances: Variances) -> None:
    prior, n_rows = variances.prior, 0.0
    if math.isinf(prior.df):  # the variance is known
        draw_variances(shards, 1.0, variances.shared[0])
        return
    for at in range(len(variances.counts)):
        n_rows += variances.counts[at] * variances.lengths[at]
    draw_scales(
        population.stream, prior, prior.rate, prior.df, np.full((1, 1), 1 / variances.shared[0]), variances.scale
    )
    squares = sum_squares(shards) + variances.scale[0] * prior.basis[0, 0] ** 2
    variances.shared[0] = squares / (2 * draw_gamma(population.stream, (prior.df + n_rows) / 2))
    draw_variances(shards, 1.0, variances.shared[0])


@kernel
def _log_density(shards: Shards, variances: Variances, point: Floats) -> float:
    """Of the logs of sigma² = s·b² / df and of df, with the units' σ² integrated out. sigma is half-normal(b)."""
    typical, df = math.exp(point[0]), math.exp(point[1])
    if point[0] < _LEAST_LOG_VARIANCE or not DF_RANGE[0] <= df <= DF_RANGE[1]:
        return -math.inf
    density = (point[0] - typical / variances.prior.basis[0, 0] ** 2) / 2
    for at in range(len(variances.counts)):
        half = variances.lengths[at] / 2
        density += variances.counts[at] * (
            math.lgamma(df / 2 + half) - math.lgamma(df / 2) - half * (point[0] + point[1])
        )
    return float(density - sum_log_squares(shards, df, df * typical) / 2)


@kernel
def _slice_step(
    shards: Shards, population: Population, variances: Variances, point: Floats, k: int, width: float, density: float
) -> float:
    """Neal's (2003) step for one entry of `point`, which has this log density. Returns the new one."""
    stream, start, ends = population.stream, point[k], np.zeros(2)
    level = density + math.log(draw_uniform(stream))
    ends[0] = start - width * draw_uniform(stream)
    ends[1], leftward = ends[0] + width, int(_MOST_WIDTHS * draw_uniform(stream))
    for side in range(2):
        for _ in range(leftward + side * (_MOST_WIDTHS - 1 - 2 * leftward)):
            point[k] = ends[side]
            if not _log_density(shards, variances, point) > level:
                break
            ends[side] += (2 * side - 1) * width
    while ends[1] - ends[0] > 1e-12:
        point[k] = ends[0] + (ends[1] - ends[0]) * draw_uniform(stream)
        candidate = _log_density(shards, variances, point)
        if candidate > level:
            return candidate
        ends[int(point[k] > start)] = point[k]
    point[k] = start
    return density


@kernel
def _draw_sigma_and_df(shards: Shards, population: Population, variances: Variances, n_units: int) -> None:
    """Given the units' variances both would crawl where those are alike, so the variances must be drawn afresh next."""
    point, squared = np.zeros(2), variances.prior.basis[0, 0] ** 2
    point[0], point[1] = math.log(variances.scale[0] * squared / variances.df[0]), math.log(variances.df[0])
    density = _log_density(shards, variances, point)
    for k in range(2):
        width = 4 / math.sqrt(n_units) if k == 0 else min(60 / math.sqrt(n_units), 4.0)
        density = _slice_step(shards, population, variances, point, k, width, density)
    variances.df[0] = math.exp(point[1])
    variances.scale[0] = math.exp(point[0] + point[1]) / squared


@kernel
def draw_error_variances(shards: Shards, population: Population, variances: Variances) -> None:
    if variances.is_shared:
        _draw_shared(shards, population, variances)
        return
    prior, n_units = variances.prior, 0
    for at in range(len(variances.counts)):
        n_units += int(variances.counts[at])
    if variances.learns_df:
        _draw_sigma_and_df(shards, population, variances, n_units)
    scale = variances.scale[0] * prior.basis[0, 0] * prior.basis[0, 0]
    summed = np.full((1, 1), draw_variances(shards, variances.df[0], scale))
    if not variances.learns_df:
        draw_scales(population.stream, prior, prior.rate, n_units * prior.df, summed, variances.scale)
