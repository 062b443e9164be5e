import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import econbayes as eb
from econbayes.models.hmc_sampler import Surface

import support

NESTS = {"alone": ["c"], "first": ["a", "d"], "second": ["b", "e"]}
PRODUCTS = pd.DataFrame(
    {"brand": list("abcde"), "x": [0, 1, 0.5, -0.5, 0], "price": [2, 3, 2.5, 1.5, 2]}, list("abcde")
)


def chances(frame, coef, dissimilarity):
    """The textbook's formula."""
    nest = frame["brand"].map({brand: name for name, brands in NESTS.items() for brand in brands})
    scale = nest.map({"alone": 1, "first": dissimilarity[0], "second": dissimilarity[1]})
    odds, task = np.exp(frame[["x", "price"]] @ coef / scale), [frame["id"], frame["task"]]
    within = odds.groupby([*task, nest]).transform("sum")
    top = odds * within ** (scale - 1)
    return top / top.groupby(task).transform("sum")


@pytest.fixture(scope="module")
def study():
    frame = support.design(1500, 1, 5).sample(frac=0.9, random_state=1).sort_values("id", kind="stable")
    frame = frame[frame.groupby("id")["x"].transform("size") > 1]
    return support.choose(frame, np.log(chances(frame, [1, -1], [0.4, 0.8])))


@pytest.fixture(scope="module")
def fit(study):
    return eb.NestedLogit("x + price", support.choices(study), NESTS).fit(seed=1)


def test_the_posterior_is_near_maximum_likelihood(fit, study):
    found = minimize(lambda z: -np.log(chances(study, z[:2], np.exp(z[2:]))) @ study["chosen"], [1, -1, -1, 0]).x
    summary = fit.summary()
    assert (abs(summary["mean"] - np.r_[found[:2], np.exp(found[2:])]) < 0.3 * summary["sd"]).all()


def test_the_kernel_and_its_gradient_follow_the_formula(fit, study):
    surface, rng = Surface(fit.model._target()), np.random.default_rng(0)
    points, target = rng.normal(0, 0.6, (3, 4)), surface.target
    priors = [-(gap := z - target.prior_mean) @ target.prior_precision @ gap / 2 for z in points]
    exact = [np.log(chances(study, fit.model._transform @ z[:2], np.exp(z[2:]))) @ study["chosen"] for z in points]
    np.testing.assert_allclose([surface.density(z) for z in points], np.add(exact, priors), rtol=1e-6)
    slopes = [
        (surface.density(points[0] + step) - surface.density(points[0] - step)) / 2e-4 for step in 1e-4 * np.eye(4)
    ]
    np.testing.assert_allclose(surface.with_gradient(points[0])[1], slopes, rtol=1e-4)


def test_markets_and_predictions_substitute_within_nests(fit):
    means = fit.posterior.mean(["chain", "draw"])

    def shares(frame):
        return chances(frame.assign(id=0, task=0), means["coef"].values, means["dissimilarity"].values)

    market = eb.Market(fit, PRODUCTS)
    np.testing.assert_allclose(market.shares()["mean"], shares(PRODUCTS), atol=0.002)
    np.testing.assert_allclose(fit.predict(PRODUCTS.assign(task=0))["mean"], shares(PRODUCTS), atol=0.002)
    dearer = PRODUCTS.assign(price=PRODUCTS["price"] * [1.0001, 1, 1, 1, 1])
    elasticities = market.elasticities()["mean"].unstack()["a"]
    np.testing.assert_allclose(elasticities, 1e4 * np.log(shares(dearer) / shares(PRODUCTS)), rtol=0.03)
    assert elasticities["d"] > 2 * elasticities["b"]
    assert list(eb.Market(fit).shares().index) == list("abcde")
    with pytest.raises(eb.DataError, match="'f' is in no nest"):
        eb.Market(fit, PRODUCTS.assign(brand=list("abcdf")))


def test_it_is_saved_compared_and_reported(fit, study, tmp_path):
    fit.save(tmp_path / "fit.nc")
    again = eb.load(tmp_path / "fit.nc")
    assert again.extend(draws=20).posterior.equals(fit.extend(draws=20).posterior)
    plain = eb.MultinomialLogit("x + price", support.choices(study))
    assert eb.compare({"plain": plain.fit(seed=1), "nested": again}).index[0] == "nested"
    assert eb.holdout({"plain": plain, "nested": again.model}, units=0.5).index[0] == "nested"
    assert "first" in str(eb.table(again))
    assert "dissimilarity" in again.to_datatree(log_likelihood=True, log_prior=True, prior=True)["prior"]
    eb.report(again, tmp_path / "report.html", products=PRODUCTS)
    assert "first: a, d" in (tmp_path / "report.html").read_text("utf-8")


def test_copies_of_a_unit_add_nothing_to_clustered_intervals(fit, study):
    copies = pd.concat([study.assign(task=copy) for copy in range(4)], ignore_index=True)
    clustered = eb.NestedLogit("x + price", support.choices(copies), NESTS).fit(seed=1).summary()
    np.testing.assert_allclose(clustered["sd"], fit.summary()["sd"], rtol=0.15)


@pytest.mark.parametrize(
    ("nests", "message"),
    [
        ({"one": ["a", "b"], "two": ["c", "d"]}, "'e' are in no nest"),
        ({"one": ["a", "b", "c"], "two": ["c", "d", "e"]}, "in both 'one' and 'two'"),
        ({"one": ["a", "b", "c"], "two": ["d", "E"]}, "no alternative"),
        ({"one": list("abcde")}, "MultinomialLogit"),
        ({"one": "abc", "two": "de"}, "lists of alternatives"),
    ],
)
def test_bad_nests_are_named(study, nests, message):
    with pytest.raises(eb.ModelError, match=message):
        eb.NestedLogit("x + price", support.choices(study), nests)
