"""Special functions, most of them in lanes. In double precision each is exact to about 1e-14, but for `digamma`."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, chebyshev
from scipy.special import erfcx

from econbayes.kernels.jit.compiling import inline_kernel, kernel
from econbayes.kernels.jit.simd import (
    Lanes,
    double,
    exp,
    exponent,
    is_single,
    mantissa,
    maximum,
    minimum,
    where,
    zero_like,
)

# (x + κ) Φ(−x) exp(x²/2) is nearly a polynomial in (x − κ)/(x + κ), over all x ≥ 0.
_KAPPA = 5.0
_TAIL_SERIES, _ROUGH_TAIL_SERIES = (
    tuple(
        chebyshev.cheb2poly(
            Chebyshev.interpolate(
                lambda s: _KAPPA / (1 - s) * erfcx(_KAPPA * (1 + s) / (1 - s) / np.sqrt(2)), degree
            ).coef
        )[::-1].tolist()
    )
    for degree in (21, 7)
)
_LOG_SERIES = tuple(2 / order for order in range(19, 0, -2))

_PEAK = 1 / math.sqrt(2 * math.pi)


@inline_kernel
def scaled_tail(x: Lanes) -> Lanes:
    """Φ(−x) exp(x²/2), for x ≥ 0."""
    reciprocal, series = 1.0 / (x + _KAPPA), zero_like(x)
    ratio = (x - _KAPPA) * reciprocal
    if is_single(x):
        for term in _ROUGH_TAIL_SERIES:
            series = series * ratio + term
    else:
        for term in _TAIL_SERIES:
            series = series * ratio + term
    return series * reciprocal


@inline_kernel
def quick_log(x: Lanes) -> Lanes:
    """For positive, normal doubles; NaN stays NaN. With x = m · 2ⁿ, it is the series of 2 artanh((m − √2)/(m + √2))."""
    ratio, series = (mantissa(x) - math.sqrt(2.0)) / (mantissa(x) + math.sqrt(2.0)), double(0.0)
    for term in _LOG_SERIES:
        series = series * (ratio * ratio) + term
    return (exponent(x) + 0.5) * math.log(2.0) + series * ratio + 0.0 * x


@kernel
def digamma(x: float) -> float:
    """To about 1e-9, which suits a gradient."""
    result = 0.0
    while x < 8:
        result -= 1 / x
        x += 1
    square = 1 / (x * x)
    return result + math.log(x) - 0.5 / x - square * (1 / 12 - square * (1 / 120 - square / 252))


@inline_kernel
def normal_interval(lower: Lanes, upper: Lanes, has_lower: bool) -> tuple[Lanes, Lanes, Lanes]:
    """log(Φ(upper) − Φ(lower)), and φ at each end over that probability. Needs lower ≤ −|upper|."""
    far = minimum(0.0, upper)  # all is scaled by exp(far²/2), so that nothing underflows
    above, below = exp(0.5 * (far * far - upper * upper)), zero_like(upper)
    mass = scaled_tail(maximum(0.0 - upper, upper)) * above
    mass = where(upper < 0.0, mass, 1.0 - mass)
    if has_lower:
        below = exp(0.5 * (far * far - lower * lower))
        mass = maximum(1e-300, mass - scaled_tail(0.0 - lower) * below)
    share = _PEAK / mass
    return quick_log(double(mass)) - 0.5 * far * far, below * share, above * share
