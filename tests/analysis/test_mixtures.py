import numpy as np
import pandas as pd
import pytest
from scipy import stats

import econbayes as eb
from econbayes import priors
from econbayes.inference.sampler import flat_draws
from econbayes.models.mixture.relabelling import match_components

import support

RNG = np.random.default_rng(0)
SECOND = np.arange(600) % 3 == 0
FRAME = pd.DataFrame({"a": RNG.normal(np.where(SECOND, 6, 0), np.where(SECOND, 0.5, 1))})
FRAME["b"] = 1e6 + 100 * RNG.normal(np.where(SECOND, -3, FRAME["a"]), 0.5)


@pytest.fixture(scope="module")
def two():
    return eb.NormalMixture(["a", "b"], FRAME, 2).fit(seed=1, progress=False)


def test_components_mean_the_same_in_every_chain(two):
    support.assert_recovers(two.posterior["weights"], [2 / 3, 1 / 3])
    support.assert_recovers(two.posterior["component_mean"], [[0, 1e6], [6, 1e6 - 300]])
    assert two.summary()["r_hat"].max() < 1.01


def test_relabelling_undoes_any_shuffle(two):
    draws = [flat_draws(two.posterior)[name] for name in ("weights", "component_mean", "component_cov")]
    shuffle = np.random.default_rng(1).permuted(np.tile([0, 1], (len(draws[0]), 1)), axis=1)
    order = match_components(*(own[np.arange(len(own))[:, None], shuffle] for own in draws))
    assert (np.take_along_axis(shuffle, order, axis=1) == [0, 1]).all()


def test_membership_finds_the_clusters(two):
    shares = eb.membership(two)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert ((shares[1] > 0.5) == SECOND).all()
    assert 0.02 < eb.membership(two, pd.DataFrame({"a": [4.0]}))[1][0] < 0.98


def test_a_columns_density_integrates_to_one_and_its_band_holds_the_truth(two):
    curve = eb.density(two, "a", prob=0.99)
    assert np.trapezoid(curve["mean"], curve["a"]) == pytest.approx(1, abs=0.002)
    truth = stats.norm.pdf(curve["a"]) * 2 / 3 + stats.norm.pdf(curve["a"], 6, 0.5) / 3
    assert ((curve["lower"] < truth) & (truth < curve["upper"])).mean() > 0.9


def test_the_joint_density_is_the_mixtures(two):
    point, draws = [0.5, 1e6 + 40], flat_draws(two.posterior)
    parts = zip(
        *(draws[name].reshape(-1, *draws[name].shape[2:]) for name in ("weights", "component_mean", "component_cov")),
        strict=True,
    )
    expected = sum(weight * stats.multivariate_normal.pdf(point, mean, cov) for weight, mean, cov in parts) / len(
        draws["weights"]
    )
    assert eb.density(two, pd.DataFrame([point], columns=["a", "b"]))["mean"][0] == pytest.approx(expected, rel=0.01)


def test_a_column_is_predicted_from_the_others(two):
    predicted = two.predict(pd.DataFrame({"a": [1.0, 6.0]}))
    np.testing.assert_allclose(predicted["mean"]["b"] - 1e6, [100, -300], atol=12)
    np.testing.assert_allclose(predicted["mean"]["a"], FRAME["a"].mean(), atol=0.05)


@pytest.mark.parametrize("weights", [None, priors.Dirichlet(0.01)], ids=["default", "sparse"])
def test_five_components_for_two_clusters_do_no_harm(two, weights):
    five = eb.NormalMixture(["a", "b"], FRAME, 5, prior=weights and {"weights": weights}).fit(seed=1, progress=False)
    points = pd.DataFrame({"a": [-1, 0, 1, 6]})
    np.testing.assert_allclose(eb.density(five, points)["mean"], eb.density(two, points)["mean"], rtol=0.12)


def test_columns_may_be_named_by_numbers():
    assert eb.NormalMixture([0, 1], pd.DataFrame(FRAME.to_numpy())).outcomes == ["0", "1"]


def test_one_column_with_a_tight_cluster_keeps_its_width():
    values = np.r_[RNG.normal(0, 1, 300), RNG.normal(100, 0.01, 100)]
    fit = eb.NormalMixture("v", pd.DataFrame({"v": values}), 2).fit(seed=1, progress=False)
    support.assert_recovers(np.sqrt(fit.posterior["component_cov"][..., 0, 0]), [1, 0.01])
    assert list(eb.density(fit)) == ["v", "mean", "lower", "upper"]


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        (["a", "twice"], eb.DataError, "collinear"),
        (["a", "flag"], eb.DataError, "only 2 values"),
        (["censored"], eb.DataError, "exactly 0 in"),
        (["a", "a"], eb.ModelError, "different"),
    ],
)
def test_bad_columns_are_explained(columns, error, message):
    with pytest.raises(error, match=message):
        eb.NormalMixture(columns, FRAME.assign(twice=2 * FRAME["a"], flag=SECOND, censored=FRAME["a"].clip(lower=0)))
