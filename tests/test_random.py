import numba
import numpy as np
import pytest
from scipy import stats

import econbayes as eb
from econbayes import random

import support

SCALE = np.array([[2, 0.6], [0.6, 1]])


@pytest.mark.parametrize(
    ("lower", "upper", "mean"), [(10.0, np.inf, 10.098), (35.0, np.inf, 35.029), (100.0, 101.0, 100.010)]
)
def test_truncated_normals_far_out_have_their_known_means(lower, upper, mean):
    draws = random.truncated_normal(np.random.default_rng(1), np.zeros(200_000), 1.0, lower, upper)
    assert draws.mean() == pytest.approx(mean, abs=5e-4 + support.ERRORS * draws.std() / 200_000**0.5)


@pytest.mark.parametrize(
    "limits", [(-np.inf, np.inf), (-np.inf, -4.0), (-0.3, 0.5), (-3.0, 1.0), (2.0, 2.3), (-9.0, -8.5), (50.0, 50.001)]
)
def test_truncated_normals_follow_their_distribution(limits):
    draws = random.truncated_normal(
        np.random.default_rng(1), np.full(30_000, 5.0), 2.0, *(5 + 2 * np.array(limits)).tolist()
    )
    assert stats.kstest(draws, stats.truncnorm(*limits, 5, 2).cdf).pvalue > 1e-3


@numba.njit
def compiled(rng):
    return random.truncated_normal(rng, 0.0, 1.0, lower=2.0)


def test_a_compiled_block_gets_the_draws_that_python_does():
    assert (
        compiled(np.random.default_rng(1))
        == random.truncated_normal(np.random.default_rng(1), 0.0, 1.0, 2.0, np.inf)
        > 2
    )


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda rng: random.multivariate_normal(rng, np.ones(2), SCALE).sum(), stats.norm(2, 4.2**0.5)),
        (lambda rng: random.multivariate_t(rng, 3.0, np.ones(2), SCALE).sum(), stats.t(3, 2, 4.2**0.5)),
        (
            lambda rng: random.normal_from_precision(rng, np.linalg.inv(SCALE), np.ones(2)).sum(),
            stats.norm(4.2, 4.2**0.5),
        ),
        (lambda rng: random.wishart(rng, 3.0, SCALE).sum(), stats.chi2(3, scale=4.2)),
        (lambda rng: random.inverse_wishart(rng, 5.0, SCALE).sum(), stats.invgamma(2, scale=2.1)),
        (lambda rng: random.dirichlet(rng, [0.2, 1, 3])[0], stats.beta(0.2, 4)),
    ],
)
def test_a_margin_of_each_draw_has_its_closed_form(draw, expected):
    rng = np.random.default_rng(1)
    assert stats.kstest([draw(rng) for _ in range(10_000)], expected.cdf).pvalue > 1e-3


def test_categories_come_in_proportion_and_never_with_zero_weight():
    rng = np.random.default_rng(1)
    counts = np.bincount([random.categorical(rng, np.array([0.0, 1, 0, 3])) for _ in range(10_000)])
    assert counts[0] == counts[2] == 0
    assert stats.binomtest(counts[1], 10_000, 0.25).pvalue > 1e-3


def test_bad_arguments_are_errors_and_not_hangs():
    rng = np.random.default_rng(1)
    with pytest.raises(eb.ModelError, match="lower below upper"):
        random.truncated_normal(rng, np.nan, 1.0, 2.0, np.inf)
    with pytest.raises(eb.ModelError, match="symmetric"):
        random.multivariate_normal(rng, [0, 0], [[1, 5], [0, 1]])
    with pytest.raises(eb.ModelError, match="one draw"):
        random.categorical(rng, np.ones((4, 2)))
    with pytest.raises(eb.ModelError, match="positive definite"):
        random.wishart(rng, 3.0, -SCALE)
