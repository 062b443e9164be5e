import numba
import numpy as np

from econbayes.kernels.jit.simd import WIDTH, aligned_zeros, exp, exponent, lanes, log, mantissa, maximum, total, where


@numba.njit
def exponentials(values):
    out = np.empty_like(values)
    for row in range(len(values)):
        lanes(out)[row] = exp(lanes(values)[row])
    return out


@numba.njit
def assorted(a, b):
    out, x, y = np.empty((7, WIDTH)), lanes(a)[0, 1], lanes(b)[1]
    view = lanes(out)
    view[0], view[1], view[2] = (x + y) * 2 - 1 / x, maximum(x, y), where((x < y) & (x >= 1), x, -1)
    view[3], view[4], view[5], view[6] = log(x), mantissa(x), exponent(x), total(x)
    return out


def test_double_precision_exp_is_exact_to_rounding():
    values = np.linspace(-700, 700, 500 * WIDTH).reshape(-1, WIDTH)
    assert (np.abs(exponentials(values) / np.exp(values) - 1) < 4e-16 * (2 + np.abs(values))).all()


def test_single_precision_exp_is_close_and_never_overflows():
    values = np.linspace(-100, 100, 500 * WIDTH, dtype=np.float32).reshape(-1, WIDTH)
    np.testing.assert_allclose(exponentials(values), np.exp(values.clip(-40, 40)), rtol=1e-5)


def test_operations_match_numpy_in_the_wider_precision():
    rng = np.random.default_rng(0)
    a, b = rng.lognormal(size=(1, 2, WIDTH)), rng.lognormal(size=(2, WIDTH)).astype(np.float32)
    x, y = a[0, 1], b[1].astype(float)
    half, power = np.frexp(x)
    expected = [
        (x + y) * 2 - 1 / x,
        np.maximum(x, y),
        np.where((x < y) & (x >= 1), x, -1),
        np.log(x),
        2 * half,
        power - 1,
    ]
    np.testing.assert_allclose(assorted(a, b), [*expected, np.full(WIDTH, x.sum())], rtol=1e-13)


def test_aligned_arrays_start_on_a_cache_line():
    assert {aligned_zeros((n, 3), np.float32).ctypes.data % 64 for n in range(1, 20)} == {0}
