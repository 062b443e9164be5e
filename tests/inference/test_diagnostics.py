import numpy as np

from econbayes.inference.diagnostics import diagnose, judge
from econbayes.inference.model import Quantity

NOISE = np.random.default_rng(0).normal(size=(4, 1000))


def verdict(draws):
    return judge(diagnose([Quantity("q", draws)]), {"q": draws}, 400, "run longer", "use fewer components").text


def test_steady_chains_that_lie_apart_are_called_different_modes():
    text = verdict(NOISE + np.array([0, 0, 5, 0])[:, None])
    assert "have settled in different modes" in text
    assert "hardly help: use fewer components" in text


def test_chains_that_still_drift_are_told_to_run_longer():
    assert "To mend it, run longer" in verdict(NOISE.cumsum(axis=1))
