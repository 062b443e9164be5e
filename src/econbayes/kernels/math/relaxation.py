"""Over-relaxed Gibbs steps, which land beyond the conditional's centre, opposite to where they start.

In standard normal coordinates x ← −a x + √(1 − a²) noise, which leaves the conditional intact for any `overshoot` a in
[0, 1) (Adler, 1981). Where two blocks hold each other in place, that takes up to twice the stride of a fresh draw.
"""

import math

from econbayes.arrays import Floats
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.math.linalg import cholesky, gram, product, solve_lower, solve_upper, transpose
from econbayes.kernels.math.random import Stream, draw_normal, draw_precision, draw_uniform

_LEAST_DF = 20.0  # a χ with fewer degrees of freedom is too far from normal
_FRESH = 0.05  # the share of fresh draws, which free a χ from far in its tail


@kernel
def relax_normal(stream: Stream, precision: Floats, gradient: Floats, overshoot: float) -> Floats:
    """The change in a normal vector with this precision, whose log density now has the gradient `gradient`."""
    root, change = cholesky(precision), gradient.copy()
    solve_lower(root, change)
    for k in range(len(change)):
        change[k] = (1 + overshoot) * change[k] + math.sqrt(1 - overshoot * overshoot) * draw_normal(stream)
    solve_upper(root, change)
    return change


@kernel
def _relax_chi(stream: Stream, df: float, current: float, overshoot: float) -> float:
    """As if it were normal with variance ½ about its mode, and then corrected by Metropolis."""
    mode = math.sqrt(df - 1)
    old = current - mode
    new = -overshoot * old + math.sqrt((1 - overshoot * overshoot) / 2) * draw_normal(stream)
    value = mode + new
    log_ratio = (df - 1) * math.log(value / current) - (value * value - current * current) / 2 + new * new - old * old
    return value if math.log(draw_uniform(stream)) < log_ratio else current


@kernel
def relax_precision(stream: Stream, df: float, scale: Floats, current: Floats, overshoot: float) -> Floats:
    """As `draw_precision`, through the independent normal and χ entries of the current value's Bartlett factor."""
    size = len(scale)
    if overshoot == 0 or df - size < _LEAST_DF or draw_uniform(stream) < _FRESH:
        return draw_precision(stream, df, scale)
    root = cholesky(scale)
    factor = transpose(cholesky(gram(product(transpose(cholesky(current)), root))))
    for i in range(size):
        factor[i, i] = _relax_chi(stream, df - i, factor[i, i], overshoot)
        for j in range(i + 1, size):
            factor[i, j] = math.sqrt(1 - overshoot * overshoot) * draw_normal(stream) - overshoot * factor[i, j]
        solve_upper(root, factor[i])
    return gram(factor)
