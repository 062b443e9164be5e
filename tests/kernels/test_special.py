import numba
import numpy as np
from scipy import special

from econbayes.kernels.jit.simd import WIDTH, lanes
from econbayes.kernels.math.special import digamma, quick_log, scaled_tail


@numba.njit(error_model="numpy")
def both(values):
    out = np.empty((2, *values.shape))
    for row in range(len(values)):
        lanes(out)[0, row], lanes(out)[1, row] = scaled_tail(lanes(values)[row]), quick_log(lanes(values)[row])
    return out


def test_the_tail_the_log_and_the_digamma_match_scipys():
    values = np.r_[np.linspace(1e-9, 40, 100 * WIDTH), np.geomspace(1e-300, 1e300, 100 * WIDTH)].reshape(-1, WIDTH)
    tail, log = both(values)
    np.testing.assert_allclose(tail, special.erfcx(values / np.sqrt(2)) / 2, rtol=1e-13)
    np.testing.assert_allclose(log, np.log(values), rtol=1e-15, atol=1e-15)
    points = np.geomspace(1e-3, 1e9, 50)
    np.testing.assert_allclose(list(map(digamma, points)), special.digamma(points), atol=1e-9)
