import numpy as np
import pytest
from scipy import special, stats

import econbayes as eb
from econbayes import priors

import support

FRAME = support.outcomes(150)
VARIANCE = {"variance": priors.InverseGamma(2, 6)}


def conjugate(formula, sd=30, frame=FRAME):
    return eb.Regression(formula, frame, prior={"coef": priors.Normal(0, sd=sd, conjugate=True)} | VARIANCE).fit(seed=1)


@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
@pytest.mark.parametrize("sd", [0.5, 30, 3000])
def test_the_bridge_matches_the_exact_marginal_likelihood(sd):
    fit = conjugate("y ~ x + z + g", sd)
    (exact, _, method), (bridged, error, _) = eb.marginal_likelihood(fit), eb.marginal_likelihood(fit, "bridge")
    assert (method, exact) == ("exact", fit.log_marginal_likelihood())
    assert abs(bridged - exact) < support.ERRORS * error < 0.05


def test_the_bridge_matches_a_multivariate_regressions():
    prior = {"coef": priors.Normal(0, sd=30, conjugate=True), "cov": priors.InverseWishart(4, [[4, 1], [1, 2]])}
    fit = eb.MultivariateRegression("y + w ~ x", FRAME, prior=prior).fit(seed=1)
    bridged, error, _ = eb.marginal_likelihood(fit, "bridge")
    assert abs(bridged - fit.log_marginal_likelihood()) < support.ERRORS * error < 0.06


WIDE = priors.Normal(0, sd=1.5)
SMALL = FRAME[:25].assign(seen=FRAME["w"].clip(lower=0), rating=FRAME["rating"].clip(1, 3))


@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda: eb.Probit("probit ~ x", SMALL, prior={"coef": WIDE}),
        lambda: eb.NegativeBinomial("spread ~ 1", SMALL, prior={"coef": WIDE, "dispersion": priors.Gamma(2, 1)}),
        lambda: eb.OrderedProbit(
            "rating ~ 0 + x", SMALL, prior={"coef": WIDE, "cutpoints": priors.Normal([-1, 0], sd=1)}
        ),
        lambda: eb.Tobit("seen ~ x", SMALL, prior={"coef": WIDE, "variance": priors.HalfT(3, 2)}),
        lambda: eb.MultinomialLogit(
            "x", support.choices(support.panel(units=3)), prior={"coef": WIDE}, clustered=False
        ),
    ],
    ids=["probit", "negative binomial", "ordered", "tobit", "choice"],
)
def test_the_bridge_matches_an_average_over_the_prior(build):
    model, rng = build(), np.random.default_rng(0)
    parts = [model.draw_parameters(rng, {}) for _ in range(10_000)]
    draws = {name: np.array([own[name] for own in parts]) for name in parts[0]}
    logs = sum(own.sum(axis=0) for _, own in model.log_likelihoods(draws))
    weights, (bridged, error, _) = special.softmax(logs), eb.marginal_likelihood(model.fit(seed=1))
    gap = bridged - special.logsumexp(logs) + np.log(len(logs))
    assert abs(gap) < support.ERRORS * np.hypot(error, np.linalg.norm(weights)) < 0.6


def test_leave_one_out_matches_refitting_without_each_row():
    fit, rows = conjugate("y ~ x + z"), FRAME[:40]
    small = conjugate("y ~ x + z", frame=rows)
    prior = {"coef": priors.Normal(0, sd=30, conjugate=True)} | VARIANCE
    rest = [eb.Regression("y ~ x + z", rows.drop(row), prior=prior).log_marginal_likelihood() for row in rows.index]
    assert eb.compare([small])["elpd"].item() == pytest.approx(
        40 * small.log_marginal_likelihood() - sum(rest), abs=0.3
    )
    table = eb.compare({"short": conjugate("y ~ z", frame=FRAME[::-1]), "long": fit})
    assert table.index.tolist() == ["long", "short"]
    assert table["parameters"].tolist() == pytest.approx([4, 3], abs=0.8)
    assert table["difference_se"]["short"] == pytest.approx(
        eb.compare([conjugate("y ~ z"), fit])["difference_se"].max(), rel=0.02
    )


def test_bayes_factors_are_ratios_of_marginal_likelihoods():
    fits = [conjugate("y ~ x + z + g"), conjugate("y ~ x + z + g + years")]
    table, gap = eb.compare(fits, "bayes_factor"), np.diff([own.log_marginal_likelihood() for own in fits])[0]
    assert table.loc["(2)", ["bayes_factor", "probability"]].tolist() == pytest.approx(
        [np.exp(gap), special.expit(gap)]
    )


@pytest.mark.parametrize(
    "prior",
    [
        None,
        {"coef": priors.Flat()},
        {"coef": priors.Normal(0, sd=99)},
        {"coef": priors.Normal(0, sd={"x": 9})} | VARIANCE,
    ],
)
def test_a_bayes_factor_needs_a_proper_prior_that_was_stated_whole(prior):
    with pytest.raises(eb.ModelError, match="proper prior that you have stated"):
        eb.compare([conjugate("y ~ x"), eb.Regression("y ~ x", FRAME, prior=prior).fit(seed=1)], "bayes_factor")


def test_fits_to_different_data_are_refused():
    for first, second, message in [
        (eb.Regression("y ~ x", FRAME), eb.Regression("log(y) ~ x", FRAME), "outcomes differ"),
        (eb.Regression("y ~ x", FRAME), eb.Regression("y ~ x", FRAME[1:]), "150 and 149 rows"),
        (eb.Regression("logit ~ x", FRAME), eb.Logit("logit ~ x", FRAME), "as continuous, and the other as discrete"),
    ]:
        with pytest.raises(eb.DataError, match=message):
            eb.compare([first.fit(seed=1), second.fit(seed=1)])


def test_every_kind_of_model_has_leave_one_out(fit, panel):
    choices = support.choices(panel.sample(frac=1, random_state=0))
    table = eb.compare({"pooled": eb.MultinomialLogit("x + price", choices).fit(seed=1), "by unit": fit})
    assert table.loc["pooled", "difference"] < -3 * table.loc["pooled", "difference_se"]
    models = (
        eb.Regression("y ~ 1", FRAME),
        eb.HierarchicalRegression("y ~ 1", FRAME, "id"),
        eb.NormalMixture("y", FRAME, 1),
    )
    plain = stats.norm.logpdf(FRAME["y"], FRAME["y"].mean(), FRAME["y"].std()).sum() - 2
    assert [eb.compare(own.fit(seed=1))["elpd"].item() for own in models] == pytest.approx([plain] * 3, rel=0.02)


def test_a_prior_in_the_wrong_units_is_warned_of_and_its_pull_is_measured():
    frame = FRAME.assign(x=FRAME["x"] / 100)
    prior = {"coef": priors.Normal({"x": 200}, sd={"x": 10})}
    with pytest.warns(eb.PriorWarning, match=r"decides 'coef\[x\]'. Unless"):
        fit = eb.Regression("y ~ x + z", frame, prior=prior).fit(seed=1, draws=5000)
    table, own = eb.sensitivity(fit), fit.summary().loc["coef[x]"]
    assert "Caution: The prior" in repr(fit)
    assert table.loc["coef[x]", "share"] == pytest.approx(own["sd"] ** 2 / 100, abs=0.08)
    assert table.loc["coef[x]", "shift"] == pytest.approx(own["sd"] * (200 - own["mean"]) / 100, abs=0.08)
    assert (table["sensitivity"] > 0.05).tolist() == table["decides"].tolist() == [False, True, False, False]


def test_an_inverse_wishart_in_the_wrong_units_is_warned_of(panel):
    choices = support.choices(panel.assign(price=100 * panel["price"]))
    with pytest.warns(eb.PriorWarning, match=r"coef_sd\[price\]"):
        eb.HierarchicalLogit("x + price", choices, prior={"coef_cov": priors.InverseWishart(5, 5)}).fit(seed=1)
