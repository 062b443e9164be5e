"""Between bounded values and free ones: a log for one bound, and a logit for two."""

import math

from econbayes.arrays import Floats
from econbayes.kernels.jit.compiling import kernel


@kernel
def set_free(values: Floats, lower: Floats, upper: Floats, free: Floats) -> None:
    for k in range(len(values)):
        free[k] = values[k]
        if lower[k] > -math.inf or upper[k] < math.inf:
            above = math.log(values[k] - lower[k]) if lower[k] > -math.inf else 0.0
            free[k] = above - (math.log(upper[k] - values[k]) if upper[k] < math.inf else 0.0)


@kernel
def set_bounded(free: Floats, lower: Floats, upper: Floats, values: Floats) -> float:
    """Returns the log of the Jacobian, or −∞ where a value has been rounded onto its bound."""
    log_jacobian = 0.0
    for k in range(len(free)):
        u = max(-700.0, min(free[k], 700.0))
        if lower[k] > -math.inf and upper[k] < math.inf:
            gap = (upper[k] - lower[k]) / (1 + math.exp(abs(u)))  # from the nearer bound, to keep its digits
            values[k] = lower[k] + gap if u < 0 else upper[k] - gap
            log_jacobian += math.log(upper[k] - lower[k]) - abs(u) - 2 * math.log1p(math.exp(-abs(u)))
        elif lower[k] > -math.inf:
            values[k] = lower[k] + math.exp(u)
            log_jacobian += u
        elif upper[k] < math.inf:
            values[k] = upper[k] - math.exp(-u)
            log_jacobian -= u
        else:
            values[k] = u = free[k]
        if u != free[k] or not lower[k] < values[k] < upper[k]:
            log_jacobian = -math.inf
    return log_jacobian
