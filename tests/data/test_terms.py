"""Terms that people write, and the messages for those that the data cannot support."""

import numpy as np
import pytest

import econbayes as eb

import support

TABLE = support.table(200)
PRICES = ["$0.99", "$9.49", "$10.99"]


def test_quoted_names_that_begin_alike_stay_apart():
    frame = TABLE.assign(**{"Q1.1": TABLE["x"], "Q1.10": TABLE["z"], "Q1 1": TABLE["w"]})
    model = eb.Regression("y ~ I(`Q1.10` - `Q1.1`) + exp(`x`):I(`Q1 1` * `Q1.1`) + arcsinh(`Q1.1`)", frame)
    assert model.terms[1:] == ["I(`Q1.10` - `Q1.1`)", "arcsinh(`Q1.1`)", "exp(`x`):I(`Q1 1` * `Q1.1`)"]
    x, z, w = TABLE[["x", "z", "w"]].to_numpy().T
    np.testing.assert_allclose(model._matrix[:, 1:].T, [z - x, np.arcsinh(x), np.exp(x) * w * x])


def test_a_spline_with_its_own_intercept_fits_the_same_curve():
    formulas = "bs(x, df=4)", "bs(x, df=5, include_intercept=True)", "0 + bs(x, df=5, include_intercept=True)"
    first, *others = (eb.Regression(f"y ~ {own}", TABLE).fit(seed=1).predict()["mean"] for own in formulas)
    np.testing.assert_allclose(others, [first, first])


def test_a_misspelt_label_gets_the_nearest():
    with pytest.raises(eb.ModelError, match="'B', which column 'brand' never holds. Did you mean 'b'"):
        eb.MultinomialLogit('I((brand == "a") | ("B" == brand))', support.choices(support.panel(units=5)))


@pytest.mark.parametrize("term", ["school * job", "C(school, contr.sum) * C(job, contr.sum)", "school:job"])
@pytest.mark.parametrize("pair", [("degree", "cook"), ("primary", "surgeon")])
def test_a_pair_of_levels_that_never_occurs_is_named(term, pair):
    frame, rng = support.panel(units=20), np.random.default_rng(0)
    frame["school"] = rng.choice(["degree", "primary"], len(frame))
    frame["job"] = rng.choice(["cook", "driver", "surgeon"], len(frame))
    frame.loc[(frame["school"] == pair[0]) & (frame["job"] == pair[1]), "job"] = "driver"
    message = "school '{}' with job '{}' never occurs".format(*pair)
    with pytest.raises(eb.ModelError, match=message):
        eb.MultinomialLogit(term, support.choices(frame))
    with pytest.raises(eb.ModelError, match=message):
        eb.Regression(f"x ~ {term}", frame)


@pytest.mark.parametrize("term", ["linear(price)", "C(price)", "price", "brand * linear(price)"])
@pytest.mark.parametrize("kind", ["category", str])
@pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning", "ignore::econbayes.DataWarning")
def test_prices_with_a_currency_go_by_their_amounts(term, kind):
    frame = support.design(units=40)
    level = np.random.default_rng(0).integers(3, size=len(frame))
    frame = support.choose(frame.assign(price=np.take([0.99, 9.49, 10.99], level)), -1.0 * level)
    shares = []
    for own in frame, frame.assign(price=np.take(PRICES, level)).astype({"price": kind}):
        formula = "C(price)" if (term, kind) == ("price", "category") else term
        model = eb.HierarchicalLogit(formula, support.choices(own), signs={"price": "-"})
        products = {"brand": ["a", "b"], "price": [5, 10.99 if own is frame else "$10.99"]}
        market = eb.Market(model.fit(seed=1, draws=20, warmup=20), frame.iloc[:2].assign(**products))
        shares.append([*market.shares()["mean"], market.best_price(0)["price"].item()])
    np.testing.assert_allclose(*shares)


def test_margins_at_the_means():
    frame = TABLE.assign(up=1 * (TABLE["w"] > 0), yes=TABLE["y"] > TABLE["y"].median())
    fit = eb.Probit("yes ~ x + I(x**2) + up", frame).fit(seed=1)
    expected = eb.margins(fit, at={"x": frame["x"].mean()})
    np.testing.assert_allclose(eb.margins(fit, at="mean"), expected, rtol=1e-6)


def test_a_column_given_as_the_cluster_points_to_clustered():
    with pytest.raises(eb.ModelError, match="clustered="):
        eb.HierarchicalLogit("x", support.choices(support.panel(units=5))).fit(cluster="firm")
