"""The joint move's coordinates where Σ = B′ diag(λ) R′ W W′ R diag(λ) B, with R′ W W′ R ~ inverse-Wishart(df, c I).

A unit's deviation is B′ diag(λ) R′ W z, with z standard normal. W is lower triangular. R is a fixed frame, in which the
typical covariance and the units' information are both diagonal, so that a diagonal metric serves. The *whitener* is
B⁻¹ diag(1 / λ) R⁻¹.
"""

import math

from econbayes.arrays import Floats
from econbayes.kernels.hierarchical.hyperprior import log_density_of_margin, wishart_divisor
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.math.linalg import add_matrix, cholesky, cross_product, gram, invert_lower, product, transpose

_NUDGE = 1e-5  # of the log margin, for its derivative


@kernel
def wishart_root(precision: Floats, whitener: Floats) -> Floats:
    """W."""
    return cholesky(gram(product(invert_lower(cholesky(precision)), whitener)))


@kernel
def precision_root(root: Floats, whitener: Floats) -> Floats:
    """The matrix that takes a unit's deviation to its z."""
    return product(whitener, transpose(invert_lower(root)))


@kernel
def add_wishart_prior(
    on_root: Floats, root: Floats, frame_scale: Floats, margin: float, n_groups: int, squares: float
) -> tuple[float, float]:
    """Add the gradient on W. Returns the log density of W and the λs, and its derivative by the log margin.

    `frame_scale` is (R R′)⁻¹, and the rest is as in `log_density_of_margin`.
    """
    size, inverse = len(root), invert_lower(root)
    by_column = transpose(inverse)
    relative = cross_product(by_column, transpose(cross_product(by_column, frame_scale)))
    add_matrix(on_root, cross_product(inverse, relative), wishart_divisor(margin, size))
    density = volume = trace = 0.0
    for j in range(size):
        on_root[j, j] -= (margin + size + j) / root[j, j]
        logarithm = math.log(root[j, j])
        volume, trace, density = volume + 2 * logarithm, trace + relative[j, j], density - (j + 1) * logarithm
    here = log_density_of_margin(margin, size, 1.0, volume, trace, n_groups, squares)
    nudged = log_density_of_margin(margin * math.exp(_NUDGE), size, 1.0, volume, trace, n_groups, squares)
    return density + here, (nudged - here) / _NUDGE
