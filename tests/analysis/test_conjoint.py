import numpy as np
import pandas as pd
import pytest

import econbayes as eb

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")


@pytest.fixture(scope="module")
def study():
    """The first 25 of 250 people answer at random."""
    frame, rng = support.design(units=250, tasks=20), np.random.default_rng(0)
    frame = frame.assign(price=frame["price"].round(), weight=1 + frame["id"] % 3, half=frame["id"] % 2)
    taste = rng.normal([0, 1, -1, -3], 0.7, (250, 4))[frame["id"], frame["brand"].map("abcd".index)]
    utility = (taste - 1.5 * frame["price"] * (frame["brand"] != "d")) * (frame["id"] >= 25)
    choices = support.choices(support.choose(frame, utility), outside="d", weight="weight")
    return eb.HierarchicalLogit("brand + price", choices).fit(seed=1, draws=250, warmup=200)


def by_hand(fit):
    """Each draw's and unit's part-worths of the brands and of the prices, and the outside constant."""
    none, b, c, slope = np.moveaxis(fit.unit_posterior["coef"].values.reshape(-1, 250, 4).astype(float), -1, 0)
    return np.array([0 * b, b, c]), slope * np.arange(1, 5)[:, None, None], none


def mean(values, keep=True):
    return np.average(values.mean(axis=-2), axis=-1, weights=(1 + np.arange(250) % 3) * keep)


def test_part_worths_have_every_level_on_each_scale(study):
    brands, prices, none = by_hand(study)
    scales = "raw", "centred", "scaled"
    raw, centred, scaled = (eb.part_worths(study, scale, population="sample")["mean"] for scale in scales)
    assert raw.index[[0, 3, -1]].tolist() == [("brand", "a"), ("price", "1"), ("(outside)", "d")]
    np.testing.assert_allclose(raw, mean(np.r_[brands, prices, none[None]]), atol=1e-12)
    gaps = np.r_[
        brands - brands.mean(axis=0), prices - prices.mean(axis=0), [none - brands.mean(axis=0) - prices.mean(axis=0)]
    ]
    np.testing.assert_allclose(centred, mean(gaps), rtol=1e-9)
    np.testing.assert_allclose(scaled, mean(200 * gaps / (np.ptp(brands, axis=0) + np.ptp(prices, axis=0))), rtol=1e-9)
    np.testing.assert_allclose(eb.part_worths(study, units=True)["brand", "b"], brands[1].mean(axis=0), atol=1e-5)


def test_importances_are_shares_within_each_unit_and_draw(study):
    brands, prices, _ = by_hand(study)
    share = np.ptp(brands, axis=0) / (np.ptp(brands, axis=0) + np.ptp(prices, axis=0))
    table = eb.importances(study, by="half", population="sample")["mean"]
    assert table[1].tolist() == pytest.approx([own := mean(share, np.arange(250) % 2), 1 - own])
    np.testing.assert_allclose(eb.importances(study, units=True)["brand"], share.mean(axis=0))


def test_random_answerers_are_flagged_and_few_others(study):
    table = eb.respondent_fit(study)
    assert table["flagged"][:25].sum() >= 20
    assert table["flagged"][25:].mean() < 0.02
    assert table["chance"].tolist() == pytest.approx([0.25] * 250)
    assert eb.respondent_fit(study, by="half").loc[0, "units"] == 125


def test_a_design_check_counts_levels_and_names_what_cannot_be_estimated():
    frame = support.design(units=30)
    choices = support.choices(frame.assign(twice=2 * frame["x"], big=frame["price"] > 2), chosen=None)
    check = eb.check_design("brand + x + twice + income + big", choices)
    assert (check.ok, check.rank, check.levels.loc[("brand", "a"), "shown"]) == (False, 5, 360)
    assert check.terms.index[~check.terms["estimable"]].tolist() == ["x", "twice", "income"]
    assert "CANNOT estimate 'x', 'twice', 'income'" in repr(check)
    assert eb.check_design("brand", choices).terms["se"].tolist() == pytest.approx([(8 / 360) ** 0.5] * 3)


def test_faulty_weights_are_refused_before_the_fit(panel):
    with pytest.raises(eb.DataError, match="weight 'x' varies within unit '0'"):
        support.choices(panel, weight="x")
    with pytest.raises(eb.DataError, match="has -1 for unit '0'"):
        support.choices(panel.assign(w=pd.Series(panel["id"] - 1)), weight="w")


def test_random_answerers_are_flagged_under_a_dual_response_too():
    frame, rng = support.design(units=120, tasks=12, alternatives=3), np.random.default_rng(0)
    frame = support.choose(frame, 3 * frame["x"] * (frame["id"] >= 40)).assign(buy=rng.integers(1, 3, 1440).repeat(3))
    choices = eb.read.long(frame, **support.ROLES, buy="buy")
    table = eb.respondent_fit(eb.HierarchicalLogit("x", choices).fit(seed=1, draws=200, warmup=200))
    assert table["chance"].tolist() == pytest.approx([1 / 3] * 120)
    assert table["flagged"][:40].sum() >= 34


def test_the_pooled_baseline_is_scored_in_its_own_coding(panel):
    choices = support.choices(panel.assign(x=panel["x"] * np.where(panel["task"] > 9, 4, 1)))
    kept, held = choices.split(2)
    whole, own = (eb.HierarchicalLogit("poly(x, 2) + price", data) for data in (choices, kept))
    scores = [eb.validate(model.fit(seed=1), held)["log_score"] for model in (whole.with_choices(kept), own)]
    assert scores[0]["pooled logit"] == pytest.approx(scores[1]["pooled logit"], abs=0.01)


def test_a_split_leaves_out_the_units_that_a_model_dropped(panel):
    people = panel.groupby("id")[["income"]].first().iloc[3:]
    with pytest.warns(eb.DataWarning, match="Dropped"):
        model = eb.HierarchicalLogit(
            "x", support.choices(panel.drop(columns="income")), 1, "income", people, missing="drop"
        )
    assert [own.n_units for own in model.choices.split(tasks=[0])] == [197, 197]


def test_a_designs_check_does_not_depend_on_how_its_trips_are_spelled():
    frame = support.panel(units=30, alternatives=(2, 4))
    weeks = frame.assign(task=frame["task"].map("week {}".format))
    checks = [eb.check_design("price + last_choice()", support.choices(own)).terms for own in (frame, weeks)]
    pd.testing.assert_frame_equal(*checks)
