import numba
import numpy as np
import pytest
from scipy import stats

from econbayes.kernels.math import random


def stream():
    return random.new_streams(np.random.SeedSequence(1), 1)[0]


@numba.njit
def normals_and_uniforms(stream, count):
    normals, uniforms = np.empty((1, count)), np.empty((1, count))
    random.fill_normal(stream, normals)
    random.fill_uniform(stream, uniforms)
    return normals[0], uniforms[0]


@numba.njit
def gammas(stream, shape, count):
    return [random.draw_gamma(stream, shape) for _ in range(count)]


@numba.njit
def precisions(stream, df, scale, count):
    return [random.draw_precision(stream, df, scale) for _ in range(count)]


@numba.njit
def normals_above(stream, limit, count):
    return [random.draw_normal_above(stream, limit) for _ in range(count)]


@pytest.mark.parametrize("limit", [-np.inf, -2.0, -0.1, 0.0, 0.59, 0.6, 3.0, 10.0, 35.0, 100.0, 1e4])
def test_truncated_draws_are_exact_however_far_out(limit):
    draws = np.array(normals_above(stream(), limit, 100_000))
    assert stats.kstest(np.exp(stats.norm.logsf(draws) - stats.norm.logsf(limit)), "uniform").pvalue > 1e-3


def test_the_stream_is_xoshiro256_plus_plus():
    state = np.array([1, 2, 3, 4], np.uint64)
    with np.errstate(over="ignore"):
        words = [int(random._next_word(state)) for _ in range(4)]
    assert words == [41943041, 58720359, 3588806011781223, 3591011842654386]


def test_normals_are_right_in_the_body_and_far_into_the_tails():
    normals, uniforms = normals_and_uniforms(stream(), 8_000_000)
    edges = np.r_[-np.inf, np.linspace(-4.4, 4.4, 177), np.inf]
    expected = np.diff(stats.norm.cdf(edges)) * len(normals)
    assert stats.chisquare(np.histogram(normals, edges)[0], expected).pvalue > 1e-3
    assert abs(np.corrcoef(normals[1:], normals[:-1])[0, 1]) < 4 / np.sqrt(len(normals))
    assert stats.chisquare(np.histogram(uniforms, 1000, (0, 1))[0]).pvalue > 1e-3


@pytest.mark.parametrize("shape", [0.05, 0.5, 1.0, 3.7, 5000.0])
def test_gamma_draws_follow_the_gamma(shape):
    assert stats.kstest(gammas(stream(), shape, 100_000), stats.gamma(shape).cdf).pvalue > 1e-3


def test_every_direction_of_a_precision_is_chi_square():
    scale = np.array([[2, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 0.5]])
    draws = np.array(precisions(stream(), 3.5, scale, 40_000))
    for direction in [*np.eye(3), np.array([1, -2, 0.5])]:
        ratio = direction @ draws @ direction / (direction @ np.linalg.solve(scale, direction))
        assert stats.kstest(ratio, stats.chi2(3.5).cdf).pvalue > 1e-3


def test_a_blocks_stream_does_not_depend_on_how_many_follow():
    seed = np.random.SeedSequence(5)
    np.testing.assert_array_equal(random.new_streams(seed, 3), random.new_streams(seed, 40)[:3])
