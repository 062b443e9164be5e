import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import econbayes as eb

import support

PRODUCTS = pd.DataFrame({"x": [1.0, 0.0, -0.5], "price": [3.0, 2.0, 1.5]}, index=["ours", "theirs", "cheap"])
SHELF = pd.DataFrame({"brand": ["a", "b"], "price": [2.0, 2.5]}, index=["A", "B"])
ALL = {"draws": 10**6, "population": "sample"}


def coef_of(fit):
    return fit.unit_posterior["coef"].values.reshape(-1, *fit.unit_posterior["coef"].shape[2:]).astype(float)


def chances(fit, products=PRODUCTS):
    return softmax(coef_of(fit) @ products[["x", "price"]].to_numpy().T, axis=-1)


def test_shares_are_computed_within_draws_and_summarised_last(fit):
    shares, draws = eb.Market(fit, PRODUCTS, prob=0.8, **ALL).shares(), chances(fit).mean(axis=1)
    assert shares.index.equals(PRODUCTS.index)
    np.testing.assert_allclose(shares["mean"], draws.mean(axis=0))
    np.testing.assert_allclose(shares[["lower", "upper"]].T, np.quantile(draws, [0.1, 0.9], axis=0))
    first = eb.Market(fit, PRODUCTS, rule="first_choice", **ALL).shares()["mean"]
    np.testing.assert_allclose(first, np.eye(3)[chances(fit).argmax(axis=-1)].mean(axis=(0, 1)))


def test_weights_and_segments_go_by_id(fit):
    weights, region = (
        pd.Series(np.arange(200.0))[::-1],
        {str(unit): "north" if unit < 50 else "south" for unit in range(200)},
    )
    shares, own = (
        eb.Market(fit, PRODUCTS, weights=weights, by=region, **ALL).shares()["mean"],
        chances(fit).mean(axis=0),
    )
    np.testing.assert_allclose(shares["all"], np.average(own, axis=0, weights=range(200)))
    np.testing.assert_allclose(shares["north"], np.average(own[:50], axis=0, weights=range(50)))
    with pytest.raises(eb.DataError, match="no value for the units 0"):
        eb.Market(fit, PRODUCTS, weights=weights[:-1])


def test_a_new_population_has_the_populations_shares(fit):
    draws, rng = fit.posterior.stack(at=["chain", "draw"]).transpose("at", ...), np.random.default_rng(0)
    coef = (
        draws["coef"].values[:, None]
        + rng.normal(size=(draws.sizes["at"], 50, 2)) @ np.linalg.cholesky(draws["coef_cov"].values).mT
    )
    shares = eb.Market(fit, PRODUCTS, population="new").shares()
    expected = softmax(coef @ PRODUCTS.to_numpy().T, axis=-1).mean(axis=(0, 1))
    np.testing.assert_array_less(np.abs(shares["mean"] - expected), support.ERRORS * shares["sd"] / 300**0.5)


def test_elasticities_and_diversion_follow_their_definitions(fit):
    market, own, slope = eb.Market(fit, PRODUCTS, **ALL), chances(fit), coef_of(fit)[..., 1]
    slopes = np.einsum("di,dij,dijk->djk", slope, own, np.eye(3) - own[:, :, None]) / 200
    expected = slopes * PRODUCTS["price"].to_numpy() / own.mean(axis=1)[..., None]
    np.testing.assert_allclose(market.elasticities()["mean"], expected.mean(axis=0).ravel(), rtol=1e-6)
    diverted = np.quantile(-slopes[:, 2, 0] / slopes[:, 0, 0], 0.5, method="nearest")
    assert market.diversion().loc[("ours", "cheap"), "median"] == pytest.approx(diverted)


def test_an_elasticity_goes_through_the_formula_and_the_units_characteristics(panel):
    fit = eb.MultinomialLogit("x + log(price) + price:income", support.choices(panel)).fit(seed=1)
    market = eb.Market(fit, PRODUCTS, **ALL)
    one_draw = eb.Market(fit, PRODUCTS, draws=1)
    curve = one_draw.demand_curve("ours", [2.999, 3, 3.001])["mean"].to_numpy()
    assert one_draw.elasticities()["mean"].iloc[0] == pytest.approx(
        (curve[2] - curve[0]) / 0.002 * 3 / curve[1], rel=1e-3
    )
    rows = PRODUCTS.merge(panel[["id", "income"]].drop_duplicates(), how="cross").assign(task=0)
    np.testing.assert_allclose(market.shares()["mean"], fit.predict(rows)["mean"].values.reshape(3, -1).mean(axis=1))


def test_a_difference_uses_the_same_draws_and_matches_products_by_index(fit):
    other = PRODUCTS.drop("cheap")[::-1]
    table = eb.Market(fit, PRODUCTS, **ALL).difference(other)
    change = chances(fit, other).mean(axis=1)[:, 1] - chances(fit).mean(axis=1)[:, 0]
    assert table.loc["ours", ["mean", "sd"]].tolist() == pytest.approx([change.mean(), change.std()])
    assert table.loc["cheap", "after"] == 0


def test_willingness_to_pay_is_in_quantiles_and_in_price_at_the_old_share(fit):
    market, coef = eb.Market(fit, PRODUCTS, **ALL), coef_of(fit)
    table = market.willingness_to_pay("theirs", {"x": 0.5})["median"]
    medians = np.quantile(-0.5 * coef[..., 0] / coef[..., 1], 0.5, axis=1, method="inverted_cdf")
    assert table["50%"] == pytest.approx(np.quantile(medians, 0.5, method="nearest"), rel=1e-6)
    assert table["share with a positive price effect"] == pytest.approx(np.median((coef[..., 1] > 0).mean(axis=1)))
    raised = PRODUCTS.copy()
    raised.loc["theirs"] += [0.5, table["price rise at the old share"]]
    assert abs(market.difference(raised).loc["theirs", "mean"]) < 1e-3
    assert market.willingness_to_pay("ours", {"x": 3})["median"].iloc[-1] == np.inf


def test_the_best_price_beats_its_neighbours_and_stays_in_the_tested_range(fit, panel):
    market = eb.Market(fit, PRODUCTS)
    best = market.best_price("ours", cost=1).iloc[0]
    prices = best["price"] + np.array([-0.03, 0, 0.03])
    profits = (prices - 1) * market.demand_curve("ours", prices)["mean"].to_numpy()
    assert (profits.argmax(), best["at_edge"], best["profit"]) == (1, False, pytest.approx(profits[1]))
    assert market.best_price("ours", cost=3.9).iloc[0][["price", "at_edge"]].tolist() == [panel["price"].max(), True]


def test_a_price_coded_by_level_is_interpolated(panel):
    fit = eb.MultinomialLogit("x + C(price)", support.choices(panel.assign(price=panel["price"].round()))).fit(seed=1)
    market = eb.Market(fit, PRODUCTS[:2], draws=1)
    odds = np.log(1 / market.demand_curve("ours", [2, 2.25, 3])["mean"].to_numpy() - 1)
    assert odds[1] == pytest.approx(0.75 * odds[0] + 0.25 * odds[2])


def test_bad_products_name_their_fault(fit):
    with pytest.raises(eb.DataError, match="no column 'x'"):
        eb.Market(fit, PRODUCTS[["price"]])
    with pytest.raises(eb.DataError, match="'x' is missing.*product 'theirs'"):
        eb.Market(fit, PRODUCTS.replace(0, np.nan))
    with pytest.raises(eb.DataError, match="Did you mean 'ours'"):
        eb.Market(fit, PRODUCTS).best_price("our")
    with pytest.warns(eb.DataWarning, match="'price' is 300 in product 'ours'"):
        eb.Market(fit, PRODUCTS * [1, 100])
    with pytest.raises(eb.ModelError, match="last_choice"):
        eb.Market(fit, PRODUCTS).loyalty_value()


def test_a_product_cannot_pass_for_the_outside_alternative(panel):
    fit = eb.MultinomialLogit("x + price", support.choices(panel, outside="d")).fit(seed=1)
    with pytest.raises(eb.DataError, match="outside alternative's name"):
        eb.Market(fit, PRODUCTS.rename(index={"ours": "d"}))


def test_a_market_needs_no_data(loyal_fit, tmp_path):
    loyal_fit.save(tmp_path / "fit.nc", data=False)
    tables = [eb.Market(own, SHELF, state="last").best_price("A") for own in (loyal_fit, eb.load(tmp_path / "fit.nc"))]
    pd.testing.assert_frame_equal(*tables)


def test_the_steady_state_is_where_any_start_ends_and_a_price_cut_fades(loyal_fit):
    steady = eb.Market(loyal_fit, SHELF, draws=50)
    shares = steady.shares(outside=True)["mean"]
    assert (shares.index.tolist(), shares.sum()) == (["A", "B", "c"], pytest.approx(1))
    path = eb.Market(loyal_fit, SHELF, state="B", draws=50).price_path("A", 2.0, periods=400)
    assert path.loc[(1, "B"), "before"] > shares["B"]
    np.testing.assert_allclose(path.loc[400, "before"], shares, atol=1e-4)
    gains = steady.price_path("A", 1.5, lasting=2, periods=6)["mean"].xs("A", level=1)
    assert gains[2] > gains[1] > gains[3] > gains[4] > gains[6] > 0
    lines = eb.plot.curves(steady.price_path("A", 1.5, lasting=2, periods=6)).axes[0].lines
    np.testing.assert_allclose(lines[0].get_ydata(), 100 * gains)


def test_the_short_run_is_the_first_period_and_the_long_run_the_last(loyal_fit):
    market = eb.Market(loyal_fit, SHELF, draws=1)
    path = market.price_path("A", 2.0002, lasting=900, periods=900).xs("A", level=1)
    short, long = (market.elasticities(run)["mean"].iloc[0] for run in ("short", "long"))
    assert (path["mean"] / path["before"] / 1e-4)[[1, 900]].tolist() == pytest.approx([short, long], rel=1e-3)
    assert long < short < 0


def test_loyaltys_value_is_its_ratio_to_the_price_coefficient(loyal_fit):
    coef = coef_of(loyal_fit)
    medians = np.quantile(-coef[..., 3] / coef[..., 2], 0.5, axis=1, method="inverted_cdf")
    value = eb.Market(loyal_fit, **ALL).loyalty_value().loc["50%"]
    assert value["median"] == pytest.approx(np.median(medians), rel=1e-3)
