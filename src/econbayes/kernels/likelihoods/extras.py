"""A family's own parameters: rising cutpoints, or one positive number such as a dispersion or an error's sd.

A sampler moves θ, which is the first cutpoint and the logs of the gaps to the others, or the log of that number.
"""

import math
from typing import NamedTuple

from econbayes.arrays import Floats
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.special import digamma

_NEARLY_POISSON = 1e5  # beyond this dispersion, differences of log gammas and log(1 + x) would lose their digits


@by_reference
class ExtraTerms(NamedTuple):
    """What the log posterior of a positive number has beside the rows' kernel. With no `terms`, θ is of cutpoints."""

    terms: Floats  # (a, b, c, d, s, p), for a·θ − b·v − c/v − d·log(1 + v/s), where v = exp(p·θ)
    tally: Floats  # (count that occurs, 2): that count and its weight, for a dispersion


@kernel
def fill_extras(known: ExtraTerms, theta: Floats, values: Floats) -> None:
    for k in range(len(theta)):
        values[k] = math.exp(theta[k]) if len(known.terms) else values[k - 1] + math.exp(theta[k]) if k else theta[0]


@kernel
def chain_extras(known: ExtraTerms, theta: Floats, gradient: Floats) -> float:
    """Turn the gradient on the cutpoints, or on the number's log, into the whole one on θ. Returns what that adds."""
    if len(known.terms):
        return _add_positive(known, theta[0], gradient)
    density = later = 0.0  # a gap moves its own cutpoint and all above it
    for k in range(len(theta) - 1, -1, -1):
        later += gradient[k]
        gradient[k] = later * math.exp(theta[k]) + 1 if k else later
        density += theta[k] if k else 0.0
    return density


@kernel
def _add_positive(known: ExtraTerms, logarithm: float, gradient: Floats) -> float:
    """The prior, and for a dispersion r each count's log(Γ(y + r) / (Γ(r) rʸ))."""
    a, b, c, d, s, p = known.terms[0], known.terms[1], known.terms[2], known.terms[3], known.terms[4], known.terms[5]
    r = math.exp(p * logarithm)
    density = a * logarithm - b * r - c / r - d * math.log1p(r / s)
    pull = a + p * (c / r - b * r - d * r / (s + r))
    log_gamma, slope = math.lgamma(r), digamma(r)
    for at in range(len(known.tally)):
        y, times = known.tally[at, 0], known.tally[at, 1]
        if r < _NEARLY_POISSON:
            density += times * (math.lgamma(y + r) - log_gamma - y * logarithm)
            pull += times * (r * (digamma(y + r) - slope) - y)
        else:  # Stirling's series
            growth = math.log1p(y / r)
            density += times * ((y + r - 0.5) * growth - y - y / (12 * r * (y + r)))
            pull += times * (r * growth - y + 0.5 * y / (y + r))
    gradient[0] += pull
    return float(density)
