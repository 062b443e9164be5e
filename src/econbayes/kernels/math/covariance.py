"""The prior of a covariance matrix, inverse-Wishart or half-t, and the Gibbs step for its scales."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.linalg import product
from econbayes.kernels.math.random import Stream, draw_gamma

_LEAST_VARIANCE = 1e-10


@by_reference
class CovariancePrior(NamedTuple):
    """Σ ~ inverse-Wishart(df, B′ diag(s) B), where the entries of a group share one s ~ Gamma(½, rate)."""

    df: float
    basis: Floats  # B
    group: Integers
    rate: Floats  # (group); with none, s is fixed
    least_scale: Floats  # (group): the prior of s is cut off here, above where rounding would swamp a spread


def covariance_prior(df: float, basis: Floats, group: Integers, rate: Floats) -> CovariancePrior:
    """For standard coordinates, in which variances are of order 1."""
    least_scale = np.full(len(rate), 1e-3)  # for a stated prior that is itself very narrow
    if len(rate):
        np.minimum.at(least_scale, group, _LEAST_VARIANCE / (basis**2).sum(axis=1))
    # A default's basis is diagonal but for rounding, and products skip zeros.
    basis = np.ascontiguousarray(
        basis * (np.abs(basis) > 1e-14 * np.abs(basis).max(axis=1, keepdims=True, initial=0)), dtype=float
    )
    return CovariancePrior(float(df), basis, group.astype(np.int64), rate.astype(float), least_scale)


def typical_scales(prior: CovariancePrior) -> Floats:
    return 0.5 / prior.rate[prior.group] if len(prior.rate) else np.ones(len(prior.basis))


@kernel
def scale_root(prior: CovariancePrior, scales: Floats) -> Floats:
    """diag(√s) B, whose Gram matrix is the inverse-Wishart's scale."""
    root = prior.basis.copy()
    for i in range(len(root)):
        factor = np.sqrt(scales[i])
        for j in range(len(root)):
            root[i, j] *= factor
    return root


@kernel
def draw_scales(
    stream: Stream, prior: CovariancePrior, rates: Floats, summed_df: float, summed_precision: Floats, scales: Floats
) -> None:
    """Each group's s from its gamma conditional, given the sums over the inverse covariances that share it."""
    projected = product(prior.basis, summed_precision)
    for group in range(len(rates)):
        shape, rate = 0.5, rates[group]
        for k in range(len(scales)):
            if prior.group[k] == group:
                shape += summed_df / 2
                for j in range(len(scales)):
                    rate += projected[k, j] * prior.basis[k, j] / 2
        draw = draw_gamma(stream, shape) / rate
        for k in range(len(scales)):
            if prior.group[k] == group and draw >= prior.least_scale[group]:
                scales[k] = draw
