"""Exponents, availability, calibration, randomized first choice, and the search for products."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import econbayes as eb
from econbayes.analysis.choice import search
from econbayes.analysis.market.rules import situations
from econbayes.cli import main

import support

KNOWN = {"ours": 0.15, "cheap": 0.3, "dear": 0.35}
RULES = ["logit", "randomized_first_choice"]


def utilities(fit, products):
    """(draw, unit, alternative), with choosing nothing last."""
    rows = np.vstack([fit.model.coding.rows(products, str), fit.model.coding.outside_row])
    return fit.unit_posterior["coef"].values.reshape(-1, 200, rows.shape[1])[::4] @ rows.T


def test_an_exponent_multiplies_utilities_and_is_found_again(study, products):
    market = eb.Market(study, products, exponent=0.5, population="sample")
    shares = market.shares(outside=True)["mean"]
    np.testing.assert_allclose(shares, softmax(0.5 * utilities(study, products), axis=2).mean(axis=(0, 1)), atol=0.002)
    assert eb.Market(study, products, population="sample").tuned(shares).exponent == pytest.approx(0.5, abs=0.005)
    change = market.difference(products.assign(price=[14.985, 10, 20]))["mean"]["ours"] / shares["ours"]
    assert market.elasticities()["mean"].iloc[0] == pytest.approx(-1000 * change, rel=0.02)


def test_held_out_choices_tune_the_exponent():
    frame = support.design(300, 16, 3)
    frame = support.choose(frame, (frame["x"] - frame["price"]) * np.where(frame["task"] < 10, 1, 0.5))
    kept, held = support.choices(frame).split(6)
    assert eb.Market(eb.MultinomialLogit("x + price", kept).fit(seed=1)).tuned(held).exponent == pytest.approx(
        0.5, abs=0.07
    )


@pytest.mark.parametrize("rule", ["logit", "first_choice"])
def test_shares_average_over_the_sets_on_offer(study, products, rule):
    def shares(table):
        return eb.Market(study, table, rule=rule, draws=100).shares(outside=True)["mean"]

    sets = {("ours", "cheap", "dear"): 0.24, ("ours", "dear"): 0.16, ("cheap", "dear"): 0.36, ("dear",): 0.24}
    expected = pd.concat([chance * shares(products.loc[list(names)]) for names, chance in sets.items()], axis=1).sum(
        axis=1
    )
    found = shares(products.assign(awareness=[0.8, 1, 1], Distribution=[0.5, 0.6, None]))
    pd.testing.assert_series_equal(found, expected[found.index], check_names=False)


def test_a_sample_of_very_many_sets_gives_nearly_the_same():
    rng = np.random.default_rng(0)
    availability, odds = np.r_[rng.uniform(0.02, 0.98, 11), 1], rng.lognormal(0, 1, 12)
    exact, sampled = (
        chances @ (offered * odds / (offered @ odds)[:, None])
        for chances, offered, *_ in (situations(availability, 0, are_alike, 0 * odds) for are_alike in (True, False))
    )
    np.testing.assert_allclose(sampled, exact, atol=0.003)


@pytest.mark.parametrize("rule", RULES)
def test_calibrated_shares_equal_their_targets_in_every_draw_and_stay_with_their_products(study, products, rule):
    market = eb.Market(study, products.assign(distribution=[0.5, 1, 1]), rule=rule, draws=100).calibrated(KNOWN)
    np.testing.assert_allclose(market.draws(), np.tile([*KNOWN.values(), 0.2], (100, 1)), atol=1e-6)
    assert market.difference(products[::-1])["mean"].abs().max() < 1e-9
    assert market.difference(products.assign(wifi=1)).loc["ours", "lower"] > 0


def test_shares_of_buyers_leave_choosing_nothing_as_it_was(study, products):
    before = (market := eb.Market(study, products, draws=100)).draws()
    after = market.calibrated({"ours": 20, "cheap": 30, "dear": 50}).draws()
    np.testing.assert_allclose(after, np.c_[np.outer(1 - before["none"], [0.2, 0.3, 0.5]), before["none"]], atol=1e-6)


@pytest.mark.parametrize(
    "text", ["share,name,note\n20,ours,a\n30,cheap,b\n30,dear,c", "a,b,\nours,20,\ncheap,30,\ndear,30,"]
)
def test_a_file_of_shares_may_have_further_columns(study, products, tmp_path, text):
    (path := tmp_path / "shares.csv").write_text(text)
    shares = eb.Market(study, products, draws=20).calibrated(path).shares()["mean"]
    np.testing.assert_allclose(shares[["ours", "cheap", "dear"]], [0.2, 0.3, 0.3], atol=1e-6)


def test_a_clone_gains_little_under_randomized_first_choice(study, products):
    cloned = pd.concat([products, products.loc[["ours"]].set_axis(["clone"])])
    markets = {rule: eb.Market(study, products, rule=rule, draws=100) for rule in RULES}
    changes = [market.difference(cloned).loc[["ours", "clone"]].sum() for market in markets.values()]
    assert changes[0]["mean"] / changes[0]["before"] > 0.25
    assert 0 < changes[1]["mean"] / changes[1]["before"] < 0.1
    np.testing.assert_allclose(*(market.shares()["mean"] for market in markets.values()), atol=0.02)
    assert (np.diff(markets[RULES[1]].demand_curve("ours", [10, 10.01, 15, 20])["mean"]) < 0).all()


def test_sensitivity_is_the_difference_at_each_level(study, products):
    market = eb.Market(study, products, draws=100, prohibit={"brand": "A", "size": "L"})
    table = market.sensitivity("ours")
    assert table.loc["size"].index.tolist() == ["S", "M"]
    assert table.loc[("size", "M"), "mean"] == 0
    np.testing.assert_allclose(table.loc[("wifi", "1")], market.difference(products.assign(wifi=1)).loc["ours"])


def enumerated(market, names, margin, levels):
    """Every line by the market's own shares, in the draws that choose."""
    options, values = [dict(zip(levels, row, strict=False)) for row in itertools.product(*levels.values())], {}
    demand = market._demand.among(
        market._product_set.with_new([name for name in names if name not in market.products.index])
    )
    slots = [demand.product_set.position(name) for name in names]
    for line in itertools.combinations(options, len(names)):
        shares = demand.shares([demand.product_set.design_with(dict(zip(slots, line, strict=False)))])[
            0, 0, :, :20
        ].mean(axis=1)
        values[frozenset(tuple(one.values()) for one in line)] = shares[slots] @ list(map(margin, line))
    return sorted(values, key=values.get, reverse=True)


def lines_of(table):
    return [frozenset(map(tuple, line.iloc[:, :4].values)) for _, line in table.groupby("rank")]


LEVELS = {"brand": ["A", "B", "C"], "size": ["S", "M", "L"], "wifi": [0, 1], "price": [10, 15, 20]}
COSTS = {"cost": 6, "costs": {"size": {"M": 2, "L": 5}, "wifi": 3}}


def profit(product):
    return product["price"] - 6 - {"S": 0, "M": 2, "L": 5}[product["size"]] - 3 * product["wifi"]


@pytest.mark.parametrize("rule", [*RULES, "first_choice"])
def test_the_search_for_one_product_equals_enumeration(study, products, rule):
    market = eb.Market(study, products.assign(distribution=[0.7, 0.5, 1]), rule=rule, exponent=0.8, draws=40)
    market = market if rule == "first_choice" else market.calibrated(KNOWN)
    best = market.optimize("ours", "profit", **COSTS, top=54)
    assert (
        lines_of(market.optimize("ours", "profit", **COSTS, top=3)) == enumerated(market, ["ours"], profit, LEVELS)[:3]
    )
    assert best["chance_best"].sum() == pytest.approx(1)
    assert best["mean"].iloc[0] == pytest.approx(best["share"].iloc[0] * profit(best.iloc[0]))


@pytest.mark.parametrize("outside", [True, False])
def test_the_search_for_a_line_equals_enumeration_and_the_heuristic_finds_it_too(study, products, outside, monkeypatch):
    market, levels = eb.Market(study, products, draws=40, outside=outside), LEVELS | {"brand": ["A"], "wifi": [1]}
    best = market.optimize(["x", "y"], "revenue", levels=levels, top=3)
    assert lines_of(best) == enumerated(market, ["x", "y"], lambda one: one["price"], levels)[:3]
    exact = market.optimize(["x", "y", "z"], "profit", **COSTS, top=1)
    monkeypatch.setattr(search, "MOST_LINES", 100)
    with pytest.warns(eb.DataWarning, match="local search"):
        assert lines_of(market.optimize(["x", "y", "z"], "profit", **COSTS, top=1)) == lines_of(exact)


def test_held_attributes_prohibitions_and_owned_products_shape_the_search(study, products):
    market = eb.Market(study, products, draws=40)
    best = market.optimize("ours", hold="brand", prohibit={"size": "L", "price": 10}, top=100)
    assert (len(best), set(best["brand"]), len(best.query("size == 'L' and price == 10"))) == (16, {"A"}, 0)
    alone, together = (
        market.optimize("ours", "revenue", owned=owned, top=1).iloc[0] for owned in ([], ["cheap", "dear"])
    )
    assert together["mean"] > alone["mean"]
    assert together["share"] < alone["share"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, table: eb.Market(fit, table, outside=False).calibrated(KNOWN), "add up to 80.0%"),
        (lambda fit, table: eb.Market(fit, table).calibrated(KNOWN | {"dear": 0.7}), "add up to 115.0%"),
        (lambda fit, table: eb.Market(fit, table).calibrated({"ours": 1.0}), "'cheap', 'dear' have none"),
        (lambda fit, table: eb.Market(fit, table.assign(awareness=0.3)).calibrated(KNOWN), "more than their awareness"),
        (lambda fit, table: eb.Market(fit, table.assign(distribution=80)), "share from 0 to 1"),
        (lambda fit, table: eb.Market(fit, table, exponent=0), "positive number"),
        (
            lambda fit, table: eb.Market(fit, table, prohibit={"brand": "B", "wifi": 1}),
            "'cheap' has brand 'B' with wifi '1'",
        ),
        (
            lambda fit, table: eb.Market(fit, table).optimize("x", levels={"wifi": 1}, prohibit={"wifi": 1}),
            "prohibited",
        ),
        (lambda fit, table: eb.Market(fit, table).optimize("Ours"), "Did you mean 'ours'"),
        (lambda fit, table: eb.Market(fit, table).optimize("x", "profit", costs={"size": 2}), "go by level"),
        (lambda fit, table: eb.Market(fit, table).optimize("x", cost=2), "only under"),
    ],
)
def test_bad_input_is_named(study, products, call, message):
    with pytest.raises(eb.Error, match=message):
        call(study, products)


def test_a_column_that_nothing_uses_is_named(study, products):
    with pytest.warns(eb.DataWarning, match="'distributoin'"):
        eb.Market(study, products.assign(distributoin=0.5))


def test_the_commands_calibrate_and_search(study, products, tmp_path, capsys):
    study.save(fit := str(tmp_path / "fit.nc"))
    products.rename_axis("product").to_csv(table := str(tmp_path / "products.csv"))
    pd.Series(KNOWN, name="share").rename_axis("product").to_csv(known := tmp_path / "known.csv")
    common = [fit, table, f"--calibrate={known}", f"--out={tmp_path / 'out.csv'}"]
    assert main(["simulate", *common]) == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["mean"][:3], list(KNOWN.values()), atol=1e-6)
    (tmp_path / "out.csv").unlink()
    costs = ["--cost=6", "--cost=size=M:2", "--cost=size=L:5", "--cost=wifi:3"]
    assert main(["optimize", *common, "ours", "--objective=profit", *costs, "--levels=price=12|18"]) == 0
    assert "All 36 products were scored" in capsys.readouterr().out
    expected = (
        eb.Market(study, products).calibrated(KNOWN).optimize("ours", "profit", **COSTS, levels={"price": [12, 18]})
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["mean"], expected["mean"], rtol=1e-6)
    assert main(["simulate", fit, table, "--show=sensitivity", "--product=ours", "--exponent=0.7"]) == 0
