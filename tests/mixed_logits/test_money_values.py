"""Utility in money, independent coefficients and partial orders."""

import numpy as np
import pandas as pd
import pytest

import econbayes as eb
from econbayes.analysis.choice.random_answers import _populations
from econbayes.analysis.choice.unit_evidence import expanded_panels

import support

PRODUCTS = pd.DataFrame({"x": [0.0, 1.0, -0.5], "price": [2.0, 3.5, 1.5], "brand": list("abc")})


@pytest.fixture(scope="module")
def study():
    frame, rng = support.design(300, 12, 3), np.random.default_rng(5)
    scale, value = rng.lognormal(0.2, 0.4, 300), rng.normal(1.2, 0.6, 300)
    return support.choose(frame, scale[frame["id"]] * (value[frame["id"]] * frame["x"] - frame["price"]))


@pytest.fixture(scope="module")
def fit(study):
    return support.fit(study, wtp="price")


def test_money_values_and_their_scale_are_recovered(fit):
    summary = fit.summary()
    for row, truth in {"coef[x]": 1.2, "coef_sd[x]": 0.6, "log_mean[price]": 0.2, "log_sd[price]": 0.4}.items():
        assert abs(summary.loc[row, "mean"] - truth) < 3 * summary.loc[row, "sd"], row
    assert fit.unit_posterior["coef"].sel(term="price").min() > 0


def test_analyses_turn_money_into_utility(fit, study):
    value, scale = fit.unit_posterior["coef"].values.reshape(-1, 300, 2).T.astype(float)
    odds = np.exp(scale * (PRODUCTS["x"].values[:, None, None] * value - PRODUCTS["price"].values[:, None, None]))
    chances, market = odds / odds.sum(axis=0), eb.Market(fit, PRODUCTS, population="sample")
    np.testing.assert_allclose(market.shares()["mean"], chances.mean(axis=(1, 2)), atol=0.002)
    np.testing.assert_allclose(
        fit.predict(PRODUCTS.assign(id=7, task=0))["mean"], chances[:, 7].mean(axis=1), atol=1e-5
    )
    np.testing.assert_allclose(fit.predict(PRODUCTS.assign(task=0))["mean"], chances.mean(axis=(1, 2)), atol=0.03)
    assert market.willingness_to_pay(0, {"x": 1.0})["median"].iloc[2] == pytest.approx(np.median(value), rel=0.03)
    assert (np.diff(eb.part_worths(fit, units=True)["price"], axis=1) < 0).all()
    plain = support.fit(study, signs={"price": "-"})
    assert eb.respondent_fit(fit)["rlh"].mean() == pytest.approx(eb.respondent_fit(plain)["rlh"].mean(), abs=0.02)
    assert abs(eb.compare({"money": fit, "utility": plain})["difference"]).max() < 25


def test_the_screen_for_random_answers_has_the_slope_of_the_likelihood(fit):
    _, common = _populations(fit, fit.model)
    counted = np.ones(len(fit.model.choices.rows), dtype=bool)
    (panel,) = expanded_panels(fit, fit.model, counted, np.arange(5), common)
    heights = panel._odds(panel.centres[..., None] + 1e-6 * np.eye(2, 3))[1]
    np.testing.assert_allclose(panel._gradient, (heights[:, :2] - heights[:, 2:]) / 1e-6, atol=1e-3)


def test_the_default_ignores_the_unit_and_the_origin_of_the_price(study):
    def coef(frame):
        choices = support.choices(frame.assign(x=frame["x"].where(frame["brand"] != "c")), outside="c")
        return eb.HierarchicalLogit("x + price", choices, wtp="price").fit(seed=1, progress=False).posterior["coef"]

    plain, cents = coef(study), coef(study.assign(price=100 * study["price"] + 50_000))
    constant = next(term for term in plain["term"].values if term not in ("x", "price"))
    support.assert_same_mean(plain.sel(term="x"), cents.sel(term="x") / 100)
    support.assert_same_mean(plain.sel(term="price"), cents.sel(term="price") * 100)
    support.assert_same_mean(abs(plain.sel(term=constant)), abs(abs(cents.sel(term=constant)) - 50_000) / 100)


@pytest.mark.parametrize(
    "options", [{"wtp": "price"}, {"correlated": False}, {"order": {"brand": [["a", "b"], ["a", "c"]]}}], ids=str
)
def test_a_fit_is_saved_extended_and_reported(study, options, tmp_path):
    fit = support.fit(study[study["id"] < 80], "brand + x + price", **options)
    fit.save(tmp_path / "fit.nc")
    again = eb.load(tmp_path / "fit.nc")
    assert again.model.title() == fit.model.title()
    assert again.extend(ess=500).posterior.equals(fit.extend(ess=500).posterior)
    pd.testing.assert_frame_equal(eb.Market(again, PRODUCTS).shares(), eb.Market(fit, PRODUCTS).shares())
    eb.report(again, tmp_path / "report.html", holdout=False)
    assert "Part-worths" in (tmp_path / "report.html").read_text("utf-8")


def test_independent_coefficients_have_no_covariance(study):
    cov = support.fit(study, correlated=False).posterior["coef_cov"].values
    assert not cov[..., 0, 1].any()
    assert cov[..., 0, 0].min() > 0


@pytest.mark.parametrize("formula", ["brand + price", "brand * sale + price"])
@pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
def test_a_partial_order_binds_only_the_levels_that_it_links(study, formula):
    choices = support.choices(study.assign(sale=1 * (study["x"] > 0)))
    model = eb.HierarchicalLogit(formula, choices, order={"brand": [["a", "b"], ["a", "c"]]})
    coef = model.fit(draws=20, warmup=50, seed=1).unit_posterior["coef"]
    b, c = (coef.sel(term=f"brand[T.{level}]") for level in "bc")
    assert min(b.min(), c.min()) >= 0
    assert 0.02 < (b > c).mean() < 0.98


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("x + C(band)", {"wtp": "band"}, "is a factor"),
        ("x * price", {"wtp": "price"}, "one plain term"),
        ("x + log(price)", {"wtp": "price"}, "one plain term"),
        ("x + price", {"wtp": "prise"}, "no column of the formula"),
        ("price", {"wtp": "price"}, "has none"),
        ("x + price", {"wtp": "price", "signs": {"price": "-"}}, "Remove it from signs"),
        ("x + price", {"correlated": "no"}, "True or False"),
        ("brand", {"order": {"brand": [["a", "b", "c"], ["a", "c"]]}}, "closes a loop"),
    ],
)
def test_bad_input_is_named(study, formula, options, message):
    with pytest.raises(eb.ModelError, match=message):
        eb.HierarchicalLogit(formula, support.choices(study.assign(band=study["price"].round())), **options)
