import numpy as np
import pytest
from scipy import stats

import econbayes as eb
from econbayes import priors

import support

FRAME = support.table(12)
# With a flat prior the variance is inverse-gamma, and clearly skewed.
VARIANCE = stats.invgamma(5, scale=np.polyfit(FRAME["x"], FRAME["y"], 1, full=True)[1][0] / 2)


@pytest.fixture(scope="module")
def exact():
    return eb.Regression("y ~ x", FRAME, prior={"coef": priors.Flat()}).fit(draws=25_000, seed=1)


def variance(posterior):
    return posterior["sigma"] ** 2


@pytest.mark.parametrize(
    ("options", "expected", "tolerance"),
    [
        ({}, VARIANCE.mean(), 0.01),
        ({"loss": "absolute"}, VARIANCE.median(), 0.01),
        ({"loss": "quantile", "quantile": 0.9}, VARIANCE.ppf(0.9), 0.015),
        ({"loss": "mode"}, VARIANCE.mean() * 4 / 6, 0.05),
        (
            {"loss": lambda guess, draws: guess / draws - np.log(np.abs(guess) / draws) + 1e9 * (guess <= 0)},
            VARIANCE.mean() * 4 / 5,
            0.01,
        ),
    ],
)
def test_each_loss_gives_its_estimate_of_a_function(exact, options, expected, tolerance):
    assert eb.estimate(exact, variance, **options) == pytest.approx(expected, rel=tolerance)


def test_a_users_loss_agrees_with_the_named_one_and_may_be_least_outside_the_draws(exact):
    mean = eb.estimate(exact, variance)
    assert eb.estimate(exact, variance, lambda guess, draws: (guess - draws) ** 2) == pytest.approx(mean)
    assert eb.estimate(exact, variance, lambda guess, draws: (guess - draws - 5000) ** 2) == pytest.approx(
        mean + 5000, rel=1e-4
    )


def test_named_parameters_use_the_closed_form(exact):
    table = exact.summary()
    assert eb.estimate(exact).to_dict() == pytest.approx(table["mean"].to_dict())
    assert eb.estimate(exact, "coef", "mode").tolist() == pytest.approx(table["mean"][:2].tolist(), rel=1e-5)
    assert eb.estimate(exact, "sigma", "absolute") == pytest.approx(VARIANCE.median() ** 0.5)
    assert eb.interval(exact, "coef[x]") == pytest.approx(tuple(table.loc["coef[x]", ["lower", "upper"]]))


def test_a_highest_density_interval_has_equal_density_at_its_ends(exact):
    ends = eb.interval(exact, variance, 0.9, hdi=True)
    assert np.diff(VARIANCE.cdf(ends))[0] == pytest.approx(0.9, abs=0.005)
    assert np.divide(*VARIANCE.pdf(ends)) == pytest.approx(1, abs=0.25)


def test_the_probability_of_a_statement_or_of_several(exact):
    chance = eb.probability(exact, lambda p: variance(p) > VARIANCE.ppf(0.3))
    assert chance == pytest.approx(0.7, abs=support.ERRORS * (0.21 / 100_000) ** 0.5)
    assert eb.probability(exact, lambda p: p["coef"] > 30).round(3).to_dict() == {"value[Intercept]": 1, "value[x]": 0}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: eb.estimate(fit, "coef[xx]"), r"Did you mean 'coef\[x\]'"),
        (lambda fit: eb.estimate(fit, loss="squared"), "one of 'quadratic'"),
        (lambda fit: eb.estimate(fit, loss="quantile"), "go together"),
        (lambda fit: eb.estimate(fit, lambda p: p["sigma"].mean()), "each chain and draw"),
        (lambda fit: eb.estimate(fit, "sigma", lambda guess, draws: guess - draws), "no minimum"),
        (lambda fit: eb.probability(fit, variance), "true or false"),
    ],
)
def test_a_bad_request_is_explained(exact, call, message):
    with pytest.raises(eb.ModelError, match=message):
        call(exact)
