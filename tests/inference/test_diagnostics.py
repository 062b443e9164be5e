import numpy as np
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from econbayes.inference.diagnostics.verdict import diagnose, judge
from econbayes.inference.sampler import Quantity

NOISE = np.random.default_rng(0).normal(size=(4, 1000))


def verdict(draws):
    return judge(diagnose([Quantity("q", draws)]), {"q": draws}, 400, "run longer", "use fewer components").text


def test_steady_chains_that_lie_apart_are_called_different_modes():
    text = verdict(NOISE + np.array([0, 0, 5, 0])[:, None])
    assert "have settled in different modes" in text
    assert "hardly help: use fewer components" in text


def test_chains_that_still_drift_are_told_to_run_longer():
    assert "To mend it, run longer" in verdict(NOISE.cumsum(axis=1))


@given(st.integers(0, 10**6), st.integers(2, 5), st.integers(150, 900), st.floats(-0.9, 0.95), st.booleans())
def test_sizes_and_r_hat_are_those_of_arviz(seed, chains, length, correlation, tied):
    draws = signal.lfilter([1], [1, -correlation], np.random.default_rng(seed).standard_t(3, (chains, length)))
    draws, axes = draws.round(1) if tied else draws, {"chain_axis": 0, "draw_axis": 1}
    theirs = [
        array_stats.ess(draws, method="bulk", **axes),
        array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes),
        array_stats.rhat(draws, method="rank", **axes),
    ]
    np.testing.assert_allclose(diagnose([Quantity("a", draws)]).iloc[0], theirs, rtol=1e-9)
