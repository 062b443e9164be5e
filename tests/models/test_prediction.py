import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import econbayes as eb

import support


def test_a_known_unit_uses_its_own_draws_in_the_rows_order(panel, fit):
    rows = panel.query("id == 7 and task == 3").iloc[[2, 0, 3, 1]].drop(columns="chosen").astype({"id": str})
    draws = fit.unit_posterior["coef"].sel(unit=7).values.reshape(-1, 2)
    expected = softmax(draws @ rows[["x", "price"]].to_numpy().T, axis=1)
    predicted = fit.predict(rows, prob=0.8)
    assert predicted.index.equals(rows.index)
    assert predicted["known_unit"].all()
    np.testing.assert_allclose(predicted["mean"], expected.mean(axis=0))
    np.testing.assert_allclose(predicted[["lower", "upper"]].T, np.quantile(expected, [0.1, 0.9], axis=0))


@pytest.mark.parametrize("ids", [{"id": -1}, {}])
def test_a_new_unit_is_drawn_from_the_population(fit, ids):
    rows = pd.DataFrame({"task": 0, "x": [2.0, 0.0], "price": 1.0, **ids})
    own = fit.posterior.sel(term="x")
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    chances = expit(2 * (own["coef"].values[..., None] + own["coef_sd"].values[..., None] * nodes))
    predicted = fit.predict(rows)
    assert not predicted["known_unit"].any()
    assert predicted["mean"][0] == pytest.approx(
        (chances @ weights).mean() / weights.sum(), abs=support.ERRORS * 0.15 / 2000**0.5
    )


def test_known_and_new_units_may_be_mixed(panel, fit):
    rows = panel[panel["id"] < 4].assign(id=lambda f: f["id"].replace({1: 1000}))
    predicted = fit.predict(support.choices(rows))
    assert predicted["known_unit"].equals(rows["id"] != 1000)
    pd.testing.assert_frame_equal(predicted[rows["id"] == 3], fit.predict(rows[rows["id"] == 3]))
    pd.testing.assert_frame_equal(predicted[rows["id"] == 1000], fit.predict(rows[rows["id"] == 1000]))


def test_a_unit_is_known_in_the_index_and_with_leading_zeros(panel, fit):
    rows = panel[panel["id"] == 7]
    for other in rows.set_index(["id", "task"]), rows.assign(id="007"):
        np.testing.assert_array_equal(fit.predict(other), fit.predict(rows))


def test_a_unit_column_in_capitals_does_not_turn_everybody_into_strangers(panel, fit):
    assert fit.predict(panel.head(8).rename(columns={"id": "ID"}))["known_unit"].all()


def test_unavailable_rows_get_zero_and_missing_values_are_errors(panel):
    frame = panel.assign(offered=(panel["brand"] != "b") | (panel["chosen"] == 1))
    fit = eb.MultinomialLogit("x + price", support.choices(frame, available="offered")).fit(seed=1)
    predicted = fit.predict(frame)["mean"]
    assert (predicted == 0).equals(~frame["offered"])
    np.testing.assert_allclose(predicted.groupby([frame["id"], frame["task"]]).sum(), 1)
    with pytest.raises(eb.DataError, match="'x' is missing"):
        fit.predict(frame.assign(x=np.nan))
