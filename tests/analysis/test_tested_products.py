"""What was shown with which product: prices of its own, prices that only some have, and columns of dummies."""

import numpy as np
import pandas as pd
import pytest

import econbayes as eb

import support

BRANDS = pd.DataFrame({"brand": ["a", "b", "c"], "price": [1.5, 4.5, np.nan]}, index=["budget", "premium", "walk"])


@pytest.fixture(scope="module", params=["number", "levels"])
def conditional(request):
    return support.conditional_fit(request.param == "levels")


def test_a_products_prices_are_those_that_it_was_shown_at(conditional):
    market = eb.Market(conditional, BRANDS)
    assert market.best_price("budget", cost=1)[["price", "at_edge"]].iloc[0].tolist() == [2, True]
    assert market.demand_curve("premium").index[[0, -1]].tolist() == [4, 5]
    with pytest.warns(eb.DataWarning, match="with such a product only from 1 to 2"):
        eb.Market(conditional, BRANDS.assign(price=[4, 4.5, np.nan]))


def test_the_importance_of_price_is_that_of_its_range_within_a_product(conditional):
    # Brands span 2.4, and a product's prices span 0.8. All prices together would span 3.2.
    if conditional.model.attributes[1].is_number:
        assert eb.importances(conditional).loc["price", "mean"] == pytest.approx(0.25, abs=0.05)
    spans = [
        np.ptp(rows @ conditional.posterior["coef"].mean(["chain", "draw"]).values)
        for _, rows in conditional.model.attributes[1].spans()
    ]
    assert spans == pytest.approx([0.8, 0.8], abs=0.25)


def test_a_product_without_a_price_is_in_the_market_and_the_report(conditional, tmp_path):
    market = eb.Market(conditional, BRANDS)
    assert market.shares()["mean"].sum() == pytest.approx(1)
    assert market.elasticities().index.unique("price of").tolist() == ["budget", "premium"]
    with pytest.raises(eb.ModelError, match="'walk' has no 'price'"):
        market.best_price("walk")
    eb.report(conditional, tmp_path / "report.html", holdout=False)
    conditional.save(tmp_path / "fit.nc", data=False)
    pd.testing.assert_frame_equal(eb.Market(eb.load(tmp_path / "fit.nc"), BRANDS).shares(), market.shares())


def test_dummies_that_exclude_each_other_are_one_attribute(panel):
    frame = support.choose(panel, panel["brand"].map({"a": 0, "b": 1, "c": -1, "d": 0.5}) - panel["price"])
    frame = frame.join(pd.get_dummies(frame["brand"], prefix="make", dtype=int)).assign(big=1 * (frame["x"] > 0))
    factor, dummies = (
        eb.MultinomialLogit(f"{own} + big + price", support.choices(frame)).fit(seed=1)
        for own in ("brand", "make_b + make_c + make_d")
    )
    for table in eb.importances, lambda fit: eb.part_worths(fit, "centred"):
        np.testing.assert_allclose(table(dummies)["mean"], table(factor)["mean"], atol=0.01)
    assert eb.importances(dummies).index.tolist() == ["make", "big", "price"]
    products = pd.DataFrame({"brand": ["a", "c"], "make": ["(other)", "make_c"], "big": 0, "price": 2})
    markets = eb.Market(factor, products.drop(columns="make")), eb.Market(dummies, products)
    np.testing.assert_allclose(*(market.shares()["mean"] for market in markets), atol=0.005)


def test_a_question_counts_once_in_the_design_check():
    design = pd.DataFrame([[1, 1, 1, 2, 3], [1, 2, 2, 3, 4]], columns=["version", "question", "a", "b", "c"])
    answers = pd.DataFrame({"id": [1, 2], "version": 1, "b1": [1, 1], "w1": [2, 3], "b2": [2, 4], "w2": [3, 3]})
    levels = eb.check_design("item", eb.read.best_worst(design, answers, coded="item")).levels
    assert levels.to_dict("list") == {"shown": [2, 4, 4, 2], "best": [1, 0.25, 0, 0.5], "worst": [0, 0.25, 0.75, 0]}
    dual = eb.read.long(support.panel(10, 4, 2).assign(buy=np.resize([1, 1, 2, 2], 80)), **support.ROLES, buy="buy")
    assert eb.check_design("brand + x", dual).levels.loc[("brand", "a"), "shown"] == 40
