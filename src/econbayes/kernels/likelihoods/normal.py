"""The normal likelihood of a block of units, each with a regression and an error variance."""

from typing import NamedTuple

from econbayes.arrays import Floats, Singles
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import Lanes, double, lanes


@by_reference
class NormalPanel(NamedTuple):
    """All that the rows say is in their cross-products, so a sweep costs nothing per row."""

    cross: Floats  # (block, term + 1, term + 1, lane): of the terms, then the outcome
    n_rows: Floats  # (block, lane)
    has_own_variance: Floats  # (block, lane): 1, or 0 where the unit has the population's typical one
    precision: Floats  # (block, lane): 1/σ², which belongs to one chain
    outcome_unit: float  # the standard one, in the user's


def log_likelihood(panel: NormalPanel, block: int, coef: Floats, work: object, out: Singles) -> Lanes:
    """−RSS / 2σ², which is all that depends on the coefficients. Writes its gradient to `out`."""
    cross, beta, gradient, precision = lanes(panel.cross), lanes(coef), lanes(out), lanes(panel.precision)[block]
    size = len(coef)
    squares = cross[block, size, size]
    for i in range(size):
        residual = double(cross[block, i, size])
        for j in range(size):
            residual -= cross[block, i, j] * beta[j]
        gradient[i] = precision * residual
        squares -= beta[i] * (cross[block, i, size] + residual)
    return -0.5 * precision * squares
