import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import econbayes as eb
from econbayes.conjugate import BetaBinomial, DirichletMultinomial, GammaPoisson, Grid, NormalInverseGamma, NormalMean


def test_nine_of_twelve_under_a_uniform_prior():
    prior = BetaBinomial(1, 1)
    posterior = prior.update(successes=9, failures=3)
    assert (prior, posterior) == (BetaBinomial(1, 1), BetaBinomial(10, 4))
    assert [posterior.distribution.mean(), *posterior.distribution.interval(0.95)] == pytest.approx(
        [0.714286, 0.461869, 0.909080], abs=1e-6
    )
    assert prior.log_marginal_likelihood(9, 3) == pytest.approx(-np.log(13))
    assert posterior.predictive().pmf(1) == pytest.approx(10 / 14)


def test_the_rule_for_stopping_does_not_matter():
    values = np.linspace(0.005, 0.995, 100)
    fixed_trials, fixed_failures = (
        Grid(values, lambda p: stats.binom(12, p)),
        Grid(values, lambda p: stats.nbinom(3, 1 - p)),
    )
    np.testing.assert_allclose(fixed_trials.update(9).probabilities, fixed_failures.update(9).probabilities)
    assert fixed_trials.update(9).distribution.mean() == pytest.approx(10 / 14, abs=1e-5)


def test_a_normal_mean_and_its_flat_limit():
    posterior = NormalMean(sigma=1, mean=0, sd=10).update(3.0)
    assert (posterior.mean, posterior.sd**2) == pytest.approx((300 / 101, 100 / 101))
    flat = NormalMean(sigma=2).update([1, 2, 3, 6])
    assert (flat.mean, flat.sd, flat.predictive().var()) == pytest.approx((3, 1, 5))
    joint = stats.multivariate_normal([1, 1], 4 * np.eye(2) + 9).logpdf([0, 5])
    assert NormalMean(sigma=2, mean=1, sd=3).log_marginal_likelihood([0, 5]) == pytest.approx(joint)


@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
def test_the_normal_inverse_gamma_is_a_regression_on_a_constant():
    x, prior = np.array([1.0, 4, 2, 7]), NormalInverseGamma(1, 0.25, 3, 8)
    stated = {"coef": eb.priors.Normal(1, sd=2, conjugate=True), "variance": eb.priors.InverseGamma(3, 8)}
    fit, posterior = eb.Regression("x ~ 1", pd.DataFrame({"x": x}), prior=stated).fit(seed=1), prior.update(x)
    assert prior.log_marginal_likelihood(x) == pytest.approx(fit.log_marginal_likelihood())
    assert posterior.mean_distribution.interval(0.95) == pytest.approx(eb.interval(fit, "coef[Intercept]"))
    assert np.sqrt(posterior.variance_distribution.interval(0.95)) == pytest.approx(eb.interval(fit, "sigma"))
    assert posterior.distribution.mean() == pytest.approx((posterior.mean, posterior.variance_distribution.mean()))


def test_counts_with_exposure_match_quadrature():
    prior, counts, exposure = GammaPoisson(2, 3), [0, 4], [1, 2.5]
    area = integrate.quad(
        lambda rate: prior.distribution.pdf(rate) * stats.poisson.pmf(counts, rate * np.array(exposure)).prod(), 0, 40
    )
    assert prior.log_marginal_likelihood(counts, exposure) == pytest.approx(np.log(area[0]))
    assert prior.update(counts, exposure) == GammaPoisson(6, 6.5)


def test_two_categories_are_the_beta_binomial():
    prior = DirichletMultinomial([2, 3])
    assert prior.log_marginal_likelihood([4, 1]) == pytest.approx(BetaBinomial(2, 3).log_marginal_likelihood(4, 1))
    assert prior.update([4, 1]).distribution.mean() == pytest.approx([0.6, 0.4])


def test_labelled_counts_are_matched_by_label():
    posterior = DirichletMultinomial(pd.Series({"a": 10, "b": 1, "c": 1})).update(
        pd.Series(list("bbccc")).value_counts()
    )
    assert posterior.concentration.to_dict() == {"a": 10, "b": 3, "c": 4}


BELIEFS = [
    NormalMean(sigma=2, mean=1, sd=3),
    NormalInverseGamma(1, 0.5, 3, 2),
    GammaPoisson(2, 0.5),
    Grid([0.5, 2, 7], stats.poisson, [1, 2, 1]),
    Grid([-1, 3], stats.norm),
]


@pytest.mark.parametrize("prior", BELIEFS, ids=lambda belief: type(belief).__name__)
@given(data=st.lists(st.integers(0, 9), min_size=2, max_size=6))
def test_updates_in_turn_equal_one_and_predictions_multiply_to_the_marginal_likelihood(prior, data):
    belief, total = prior, 0
    for value in data:
        predictive = belief.predictive()
        total += np.log(predictive.pmf(value) if hasattr(predictive, "pmf") else predictive.pdf(value))
        belief = belief.update(value)
    assert total == pytest.approx(prior.log_marginal_likelihood(data))
    assert belief.predictive().stats() == pytest.approx(prior.update(data).predictive().stats())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BetaBinomial(0, 1), "alpha must be positive"),
        (lambda: BetaBinomial().update(successes=-1), "successes must be whole"),
        (lambda: NormalMean(sigma=1).distribution, "flat prior"),
        (lambda: NormalMean(sigma=1).update([1, np.nan]), "finite"),
        (lambda: DirichletMultinomial([1, 1]).update([1, 2, 3]), "each of the 2 categories"),
        (lambda: Grid([0.0], stats.bernoulli).update(1), "impossible"),
        (lambda: Grid([0.5, 2], stats.bernoulli).update(1), "NaN at the value 2"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(eb.Error, match=message):
        call()
