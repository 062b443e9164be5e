"""Designs of choices and of best–worst questions, conditional prices, and plans."""

import numpy as np
import pandas as pd
import pytest

import econbayes as eb
from econbayes.cli import main
from econbayes.kernels.search import exchange
from econbayes.studies.concepts import Concepts

import support

TRAVEL = {
    "mode": ["car", "bus", "rail"],
    "parking": ["free", "paid"],
    "price": ["low", "mid", "high"],
    "time": [10, 20],
}
PRICES = pd.DataFrame(
    [
        (mode, level, base + 2 * step)
        for mode, base in zip(TRAVEL["mode"], [9, 3, 6], strict=False)
        for step, level in enumerate(TRAVEL["price"])
    ],
    columns=["mode", "price", "amount"],
)


def information(design, worths=None):
    """Of one version on average, with effects coding, in plain NumPy."""
    tables = [pd.get_dummies(design[name], dtype=float).to_numpy() for name in design.columns[3:]]
    rows = np.hstack([table[:, 1:] - table[:, :1] for table in tables]).reshape(
        -1, design["concept"].max(), sum(t.shape[1] - 1 for t in tables)
    )
    odds = np.exp(np.zeros(len(design)) if worths is None else np.asarray(worths, float)).reshape(rows.shape[:2])
    chances = odds / odds.sum(axis=1, keepdims=True)
    rows -= (chances[..., None] * rows).sum(axis=1, keepdims=True)
    return np.einsum("tj,tjk,tjl->kl", chances, rows, rows) / design["version"].nunique()


def d_error(design, worths=None):
    return np.linalg.det(matrix := information(design, worths)) ** (-1 / len(matrix))


@pytest.mark.parametrize("seed", range(3))
def test_seven_binary_attributes_in_eight_pairs_reach_the_optimum(seed):
    design = eb.design_choices(dict.fromkeys("abcdefg", (0, 1)), tasks=8, alternatives=2, versions=1, seed=seed)
    np.testing.assert_allclose(information(design), 8 * np.eye(7))
    assert eb.check_design(".", eb.read.design(design)).efficiency == pytest.approx(1)


def test_many_versions_are_balanced_and_beat_random_ones():
    attributes = {f"a{at}": list("vwxyz")[: 2 + at % 4] for at in range(10)}
    design, rng = eb.design_choices(attributes, versions=30, seed=1), np.random.default_rng(0)
    check = eb.check_design(".", eb.read.design(design))
    assert check.d_error == pytest.approx(d_error(design))
    assert check.d_error < 0.8 * d_error(design.assign(**{name: rng.permutation(design[name]) for name in attributes}))
    assert check.efficiency > 0.98
    assert (check.levels["shown"].groupby("attribute").agg(lambda shown: shown.max() / shown.min()) < 1.1).all()
    pd.testing.assert_frame_equal(design, eb.design_choices(attributes, versions=30, seed=1))
    overlapping = eb.design_choices(attributes, versions=30, overlap=0.3, seed=1)
    assert eb.check_design(".", eb.read.design(overlapping)).overlap == pytest.approx(0.3, abs=0.04)


def test_the_exchange_knows_the_determinant_under_a_prior():
    concepts, rng = Concepts(TRAVEL, None, {"parking": {"mode": "car"}}), np.random.default_rng(0)
    levels, worths = (
        concepts.pool[rng.integers(len(concepts.pool), size=(9, 3))],
        rng.normal(size=(2, 11)) @ concepts.for_kernel.projection,
    )
    found = exchange.exchange(concepts.for_kernel, exchange.new_work(worths, 3, 4), levels, np.full((9, 4), 3), 0.5, 50)

    def volume(trial):
        shown = concepts.shown(trial)
        rows = concepts.for_kernel.projection[np.where(shown < 0, -1, concepts.for_kernel.starts[:-1] + shown)].sum(
            axis=2
        )
        chances = (odds := np.exp(rows @ worths.T)) / odds.sum(axis=1, keepdims=True)
        gaps = rows[..., None] - np.einsum("tjd,tjk->tkd", chances, rows)[:, None]
        return np.linalg.slogdet(np.eye(11) + np.einsum("tjd,tjkd,tjld->dkl", chances, gaps, gaps) / 0.5)[1].mean()

    assert found == pytest.approx(volume(levels))
    for task, concept, attribute, level in np.ndindex(9, 3, 4, 2):
        (trial := levels.copy())[task, concept, attribute] = level
        assert volume(trial) < found + 1e-6 or len(np.unique(concepts.shown(trial)[task], axis=0)) < 3


def test_a_prior_lowers_the_error_at_that_prior(study):
    attributes, worths = {"a": list("xyz"), "b": list("xyz"), "c": list("xyz")}, [-1.5, 0, 1.5]
    errors = []
    for prior in None, dict.fromkeys(attributes, worths):
        design = eb.design_choices(attributes, versions=10, prior=prior, seed=1)
        errors.append(d_error(design, sum(np.array(worths)[design[name].cat.codes] for name in attributes)))
    assert errors[1] < 0.8 * errors[0]
    levels = {attribute.name: attribute.levels for attribute in study.model.attributes}
    drawn = Concepts(levels, None, {}).worths(study, None, np.random.default_rng(0))
    np.testing.assert_allclose(drawn.mean(axis=0)[:-1], eb.part_worths(study, "centred")["mean"][:-1], atol=0.1)
    assert eb.check_design(".", eb.read.design(eb.design_choices(levels, versions=4, prior=study, seed=1))).ok


def test_the_command_writes_a_design_that_keeps_its_rules_and_is_read_back(tmp_path, capsys):
    pd.DataFrame({name: pd.Series(levels) for name, levels in TRAVEL.items()}).to_csv(
        tmp_path / "levels.csv", index=False
    )
    PRICES.to_csv(tmp_path / "prices.csv", index=False)
    words = [
        "design",
        str(tmp_path / "levels.csv"),
        f"--out={tmp_path / 'design.csv'}",
        f"--prices={tmp_path / 'prices.csv'}",
    ]
    words += [
        "--only=parking:mode=car",
        "--prohibit=mode=bus&time=10",
        "--none",
        "--fixed=2",
        "--versions=20",
        "--seed=1",
    ]
    assert main(words) == 0
    assert "can estimate all" in capsys.readouterr().out
    frame = (choices := eb.read.design(tmp_path / "design.csv")).frame.dropna()
    assert (choices.outside, choices.n_tasks, set(choices.task_sizes)) == ("none", 242, {4})
    assert ((frame["parking"] == "(not shown)") == (frame["mode"] != "car")).all()
    assert frame.query("mode == 'bus'")[["price", "time"]].agg(set).tolist() == [{3, 5, 7}, {20}]
    assert not frame.duplicated(["version", "task", *TRAVEL]).any()
    assert main(words) == 1  # it may be in the field


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"prohibit": [{"mode": "car", "time": 10}, {"mode": ["bus", "rail"], "time": 20}]},
            "'mode', 'time' inestimable",
        ),
        ({"prohibit": {"price": "low"}}, "'price' inestimable"),
        ({"prohibit": {"mode": "cars"}}, "Did you mean 'car'"),
        (
            {
                "prohibit": {"mode": "bus", "time": 10},
                "fixed": pd.DataFrame({name: levels[:2] for name, levels in TRAVEL.items()}).assign(time=10),
            },
            "Row 2 .* prohibited",
        ),
        ({"tasks": 1, "versions": 1}, "Ask for more tasks"),
        ({"prices": PRICES[1:]}, "no amount for mode 'car', price 'low'"),
        ({"prior": {"time": [1]}}, "each of the 2 levels"),
        ({"overlap": 30}, "a share"),
        ({"versions": 10**6}, "fewer versions"),
    ],
)
def test_a_design_that_cannot_be_made_says_why(options, message):
    with pytest.raises(eb.Error, match=message):
        eb.design_choices(TRAVEL, **{"versions": 2} | options)


@pytest.mark.parametrize(("items", "shown", "versions"), [(7, 3, 1), (13, 4, 1), (13, 4, 5)])
def test_balanced_incomplete_blocks_are_found(items, shown, versions):
    design = eb.design_best_worst(items, questions=items, shown=shown, versions=versions, seed=versions)
    for _, version in design.groupby("version"):
        has = np.eye(items)[version.iloc[:, 2:] - 1]
        np.testing.assert_array_equal(has.sum(axis=1).T @ has.sum(axis=1), 1 + (shown - 1) * np.eye(items))
        assert (has.sum(axis=0) == 1).all()


def test_every_short_version_connects_all_items_and_keeps_some_apart(tmp_path):
    names = [f"item {letter}" for letter in "abcdefghijklmnop"]
    eb.design_best_worst(names, questions=5, versions=32, prohibit=[names[:3]], seed=1).to_csv(
        tmp_path / "d.csv", index=False
    )
    frame = eb.read.best_worst(tmp_path / "d.csv").frame
    assert np.ptp(frame["item"].value_counts()) <= 1
    assert frame["item"].isin(names[:3]).groupby([frame["version"], frame["task"]]).sum().max() == 1
    for _, version in frame.groupby("version"):
        assert eb.check_design("item", eb.ChoiceData(version, task="task", alternative="item")).rank == 15


def test_conditional_and_piecewise_prices_go_through_the_fit_the_market_and_the_report(tmp_path):
    frame = eb.read.design(eb.design_choices(TRAVEL, versions=150, seed=1)).with_prices(PRICES).frame
    shuffled = eb.read.design(eb.design_choices(TRAVEL, versions=150, seed=1)).with_prices(
        PRICES.iloc[:, ::-1].assign(note="x")
    )
    pd.testing.assert_frame_equal(shuffled.frame, frame)
    capitalised = eb.read.design(eb.design_choices(TRAVEL, versions=150, seed=1)).with_prices(
        PRICES.rename(columns={"mode": "Mode"})
    )
    pd.testing.assert_frame_equal(capitalised.frame, frame)
    frame = frame.rename(columns={"version": "id", "alternative": "brand"})
    frame = support.choose(frame, -0.1 * frame["price"] - 0.5 * (frame["price"] - 7).clip(0) + (frame["mode"] == "car"))
    fit = eb.MultinomialLogit("mode + piecewise(price, [7, 10])", support.choices(frame), signs={"price": "-"}).fit(
        seed=1
    )
    assert fit.model.terms[2:] == [f"piecewise(price, [7, 10])[{span}]" for span in ("to 7", "7 to 10", "from 10")]
    assert fit.posterior["coef"][..., 2:].max() < 0
    support.assert_recovers(fit.posterior["coef"][..., 2:], [-0.1, -0.6, -0.6])
    market = eb.Market(fit, pd.DataFrame({"mode": ["car", "bus"], "price": [11, 5]}))
    assert market.demand_curve(1).index[[0, -1]].tolist() == [3, 7]
    assert market.sensitivity(0).loc["price"].index.tolist() == ["9", "10", "11", "13"]
    moved = market.difference(pd.DataFrame({"mode": "bus", "price": [7, 5]}))["mean"][0]
    assert market.sensitivity(0).loc[("mode", "bus"), "mean"] == pytest.approx(moved)
    best = market.optimize("new", "revenue", top=20)
    assert (best["price"] - best["mode"].map({"car": 9, "bus": 3, "rail": 6})).between(0, 4).all()
    eb.report(fit, tmp_path / "report.html", holdout=False)


def test_a_plan_has_the_errors_of_a_real_study(study, products):
    design = study.model.choices.frame[["version", "task", "alternative", *products]].query("alternative != 'none'")
    plan = eb.plan_sample(
        eb.read.design(design.astype({"alternative": str}), none=True), [200, 4000], truth=study, products=products
    )
    for planned, real in (
        (plan.shares, eb.Market(study, products).shares(True)),
        (plan.part_worths, eb.part_worths(study, "centred")),
    ):
        np.testing.assert_allclose(planned[200][real["sd"] > 0], real["sd"][real["sd"] > 0], rtol=0.2)
    assert (plan.shares[200] / plan.shares[4000]).mean() == pytest.approx(20**0.5, rel=0.15)
    draws = eb.Market(study, products).draws()
    assert plan.size_for(2.8 * (draws["ours"] - draws["dear"]).std(), "ours", "dear") == pytest.approx(200, rel=0.3)
    assert plan.size_for(0.1, ("size", "L"), ("size", "M")) > plan.size_for(0.2, "size=L", "size=M")


def test_a_strong_prior_may_go_by_level_and_leaves_every_level_estimable():
    priors = {"time": {20: -4, 10: 0}, "price": [0, -2, -4]}, {"time": [0, -4], "price": [0, -2, -4]}
    by_level, by_place = (eb.design_choices(TRAVEL, versions=10, prior=prior, seed=1) for prior in priors)
    assert by_level.equals(by_place)
    assert eb.check_design(".", eb.read.design(by_level)).ok


def test_labels_that_look_like_numbers_formulas_or_blanks(tmp_path, capsys):
    (tmp_path / "levels.csv").write_text("data,apr,warranty\n10,5%,+1 year\n20,10%,=none\nUnlimited,,\n")
    assert main(["design", str(tmp_path / "levels.csv"), f"--out={tmp_path / 'design.csv'}", "--versions=3"]) == 0
    assert ",'+1 year" in (tmp_path / "design.csv").read_text("utf-8-sig")
    levels = eb.check_design(".", eb.read.design(tmp_path / "design.csv")).levels.index.get_level_values(1)
    assert set(levels) == {"10", "20", "Unlimited", "5%", "10%", "+1 year", "=none"}
    (tmp_path / "levels.csv").write_text("region,size\nEU,S\nNA,L\n")
    assert main(["design", str(tmp_path / "levels.csv"), f"--out={tmp_path / 'other.csv'}"]) == 1
    assert "label NA" in capsys.readouterr().err


@pytest.mark.parametrize("row", [",EUR,per box", "name,(euros),count", "name,price,kg"])
def test_a_row_of_units_is_no_level(row, tmp_path):
    (path := tmp_path / "attributes.csv").write_text(f"brand,price,size\n{row}\nAcme,10,5\nBest,20,8\n")
    with pytest.raises(eb.DataError, match="looks like their units"):
        eb.design_choices(path, versions=2)
    path.write_text("brand,price,size\nAcme,Free,5\nBest,10,8\n,20,\n")
    assert set(eb.design_choices(path, versions=2, seed=1)["price"]) == {"Free", "10", "20"}


def test_amounts_that_a_reader_would_take_for_codes_are_refused():
    attributes = {"brand": ["Acme", "Best"], "price": ["low", "high"], "seats": [1, 2, 3]}
    prices = pd.DataFrame({"brand": ["Acme", "Best"] * 2, "price": ["low"] * 2 + ["high"] * 2, "amount": [1, 2, 3, 4]})
    with pytest.raises(eb.ModelError, match="amounts 1 to 4 of 'price'"):
        eb.design_choices(attributes, versions=5, prices=prices, seed=1)
    design = eb.design_choices(attributes, versions=5, prices=prices.assign(amount=100 * prices["amount"]), seed=1)
    assert set(eb.read.design(design).frame["price"]) == {100, 200, 300, 400}
