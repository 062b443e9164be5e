import numpy as np
import pytest
from scipy import special, stats

import econbayes as eb
from econbayes.monte_carlo import importance, integrate

ESTIMATORS = {
    "plain average": lambda seed: integrate(np.square, stats.norm(1, 1), 1000, seed),
    "self-normalised": lambda seed: importance(lambda x: -((x - 1) ** 2) / 2, stats.t(4, 0, 2), np.square, 1000, seed),
    "plain importance": lambda seed: importance(
        stats.norm(1).logpdf, stats.t(4, 0, 2), np.square, 1000, seed, self_normalised=False, smooth=False
    ),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_error_is_as_large_as_the_standard_error_says(name):
    scores = [(result.value - 2) / result.standard_error for result in map(ESTIMATORS[name], range(200))]
    assert stats.kstest(scores, "norm").pvalue > 1e-3


def test_a_bounded_density_gives_its_mean_and_its_integral():
    def log_density(p):
        return np.where((p > 0) & (p < 1), special.xlogy(9, np.abs(p)) + special.xlogy(3, np.abs(1 - p)), -np.inf)

    result = importance(log_density, stats.t(4, 0.7, 0.15), lambda p: np.column_stack([p, np.log(p)]), seed=1)
    assert (
        np.abs(result.value - [10 / 14, special.digamma(10) - special.digamma(14)]) < 4.5 * result.standard_error
    ).all()
    assert result.log_normaliser == pytest.approx(special.betaln(10, 4), abs=4.5 * np.sqrt(1 / result.ess - 1e-4))


def test_a_rare_event_is_estimated_without_bias_or_a_warning():
    result = importance(stats.norm.logpdf, stats.norm(5, 1), lambda x: x > 5, seed=1, self_normalised=False)
    assert result.value == pytest.approx(stats.norm.sf(5), abs=4.5 * result.standard_error)


def test_a_perfect_proposal_has_full_size():
    target = stats.multivariate_normal([1, 2])
    assert importance(target.logpdf, target, seed=1).ess == pytest.approx(10_000)


@pytest.mark.parametrize("target", [stats.norm(0, 3), stats.cauchy(), stats.norm(6, 1)], ids=["wider", "cauchy", "far"])
def test_a_proposal_with_thin_tails_is_flagged_and_its_weights_are_smoothed(target):
    with pytest.warns(eb.ConvergenceWarning, match="too thin"):
        smoothed, raw = (importance(target.logpdf, stats.norm(), seed=1, smooth=smooth) for smooth in (True, False))
    assert (
        smoothed.weights.argmax() == raw.weights.argmax()
        or smoothed.weights.max() == smoothed.weights[raw.weights.argmax()]
    )
    assert not np.allclose(smoothed.weights, raw.weights)


@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (lambda x: x * np.nan, "is nan at the draw"),
        (np.sum, "each of the 10,000 draws"),
        (lambda x: x - np.inf, "every draw"),
    ],
)
def test_a_bad_density_is_explained(log_density, message):
    with pytest.raises(eb.ModelError, match=message):
        importance(log_density, stats.norm(), seed=1)
