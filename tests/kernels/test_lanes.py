import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from econbayes.kernels.jit.simd import WIDTH, aligned_zeros, exp, exponent, lanes, log, mantissa, maximum, total, where
from econbayes.kernels.math import linalg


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


@numba.njit
def products(left, right):
    return linalg.product(left, right), linalg.cross_product(linalg.transpose(left), right)


@given(st.tuples(*[st.integers(0, 40)] * 3))
def test_matrix_products_of_any_shape_match_numpy(sizes):
    rng = np.random.default_rng(sizes)
    left, right = rng.normal(size=sizes[:2]), rng.normal(size=sizes[1:])
    for result in products(left, right):
        np.testing.assert_allclose(result, left @ right, atol=1e-12)


@numba.njit(error_model="numpy")
def root_and_inverse(matrix):
    root = linalg.cholesky(matrix)
    return root, linalg.invert_lower(root)


@given(st.integers(1, 50))
def test_a_cholesky_factor_reads_only_the_lower_triangle_and_is_inverted(size):
    matrix = np.cov(np.random.default_rng(size).normal(size=(size, 3 * size + 9))).reshape(size, size)
    root, inverse = root_and_inverse(np.where(np.tri(size), matrix, np.nan))
    np.testing.assert_allclose(root, np.linalg.cholesky(matrix), atol=1e-12)
    np.testing.assert_allclose(inverse @ root, np.eye(size), atol=1e-12)
    assert np.isnan(root_and_inverse(-matrix)[0][-1, -1])
