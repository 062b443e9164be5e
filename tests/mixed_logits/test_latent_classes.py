import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logsumexp, softmax

import econbayes as eb
from econbayes.analysis.choice.predictive_checks import choice_checks
from econbayes.cli import main
from econbayes.models.choice.class_sampler import Peaks
from econbayes.models.hmc_sampler import Surface

import support

MEANS = np.array([[1.5, -0.3], [-0.2, -1.8]])
PRODUCTS = pd.DataFrame({"x": [0.0, 1.0, -0.5], "price": [2.0, 3.5, 1.5]})


@pytest.fixture(scope="module")
def study():
    frame = support.design(300, 8, 3)
    income = frame.groupby("id")["income"].first().to_numpy()
    own = (np.random.default_rng(3).random(300) < expit(-0.8 + 0.08 * (income - 50))).astype(int)[frame["id"]]
    return support.choose(frame.assign(own=own), (frame[["x", "price"]] * MEANS[own]).sum(axis=1))


@pytest.fixture(scope="module")
def fit(study):
    return eb.LatentClassLogit("x + price", support.choices(study), 2, "income").fit(seed=1)


def test_two_classes_on_cracker_agree_with_maximum_likelihood():
    frame = eb.datasets.cracker()
    choices = eb.ChoiceData(frame, unit="id", task="trip", alternative="brand", chosen="chosen")
    fit = eb.LatentClassLogit("brand + price + display", choices).fit(seed=1)
    matrix = np.c_[pd.get_dummies(frame["brand"], drop_first=True), frame[["price", "display"]]]
    matrix, is_chosen = matrix.astype(float).reshape(-1, 4, 5), frame["chosen"].to_numpy(bool).reshape(-1, 4)
    starts = np.flatnonzero(np.diff(frame["id"].to_numpy()[::4], prepend=-1))

    def loss(z):
        logs = np.add.reduceat(log_softmax(matrix @ z[1:].reshape(2, 5).T, axis=1)[is_chosen], starts)
        return -logsumexp(logs + log_softmax([z[0], 0]), axis=1).sum()

    found = min(
        (minimize(loss, start) for start in np.random.default_rng(0).normal(size=(6, 11))), key=lambda top: top.fun
    ).x
    found = found if found[0] > 0 else np.r_[-found[0], found[6:], found[1:6]]
    summary = fit.summary().iloc[:12]
    assert (abs(summary["mean"] - np.r_[softmax([found[0], 0]), found[1:]]) < 0.7 * summary["sd"]).all()


def test_tastes_members_and_what_tells_them_are_recovered(fit, study):
    summary = fit.summary().iloc[2:7]
    assert (abs(summary["mean"] - [*MEANS.ravel(), 0.08]) < 3 * summary["sd"]).all()
    members = eb.membership(fit)
    hits = members.idxmax(axis=1) == study.groupby("id")["own"].first()
    assert hits.mean() == pytest.approx(members.max(axis=1).mean(), abs=3 * hits.sem())
    others = study[study["id"] < 5].assign(id=lambda frame: frame["id"] + 1000)
    np.testing.assert_allclose(eb.membership(fit, others), members.iloc[:5])


def test_the_gradient_is_that_of_the_density(study):
    surface = Surface(eb.LatentClassLogit("x + price", support.choices(study), 3, "income")._target())
    point = np.random.default_rng(0).normal(0, 0.6, 10)
    slopes = [(surface.density(point + step) - surface.density(point - step)) / 2e-4 for step in 1e-4 * np.eye(10)]
    np.testing.assert_allclose(surface.with_gradient(point)[1], slopes, rtol=1e-3, atol=0.02)


def test_markets_and_predictions_mix_the_classes(fit, study):
    by_class = softmax(PRODUCTS.to_numpy() @ fit.posterior["component_mean"].mean(["chain", "draw"]).values.T, axis=0)
    members = eb.membership(fit)
    for population in "whole", "sample", "new":
        shares = eb.Market(fit, PRODUCTS, population=population).shares()["mean"]
        np.testing.assert_allclose(shares, by_class @ members.mean(), atol=0.01)
    by_own = eb.Market(fit, PRODUCTS, by="own").shares()["mean"].unstack()
    np.testing.assert_allclose(by_own.loc[[0, 1]], by_class.T, atol=0.015)
    known = fit.predict(PRODUCTS.assign(id=3, task=0))
    np.testing.assert_allclose(known["mean"], by_class @ members.loc[3], atol=0.01)
    rich = fit.predict(PRODUCTS.assign(id=-1, task=0, income=150))
    np.testing.assert_allclose(rich["mean"], by_class[:, 1], atol=0.02)
    assert known["known_unit"].all()


@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
def test_held_out_units_and_leaving_out_find_the_classes(fit, study):
    choices = support.choices(study)
    models = {1: eb.MultinomialLogit("x + price", choices), 2: fit.model}
    for table in eb.holdout(models, units=0.3), eb.holdout(models, last=2):
        assert table.loc[1, "difference"] < -4 * table.loc[1, "se"]
    table = eb.compare({1: models[1].fit(seed=1), 2: fit})
    assert table.index[0] == 2
    assert table.loc[2, "parameters"] == pytest.approx(6, abs=1.5)


def test_chains_jump_between_distant_peaks_as_often_as_the_posterior_has_it():
    """The data are the same in a mirror, and two classes must put the middle group with one side or the other."""
    frame = support.design(15, 200, 3)
    frame = support.choose(frame, frame["x"] * np.where(frame["id"] % 3, 1.0, 0.0))
    frame = pd.concat([frame, frame.assign(id=frame["id"] + 15, x=-frame["x"])], ignore_index=True)
    model = eb.LatentClassLogit("x", support.choices(frame))
    assert model._peaks.shares[:2] == pytest.approx(model._peaks.shares[[1, 0]], abs=0.01)
    model._peaks = Peaks(model._peaks.found[:2], np.array([0.85, 0.15]), 12, 1)
    with pytest.warns(eb.DataWarning, match="may be a higher one"):
        side = model.fit(seed=1).posterior["component_mean"].sum("component")
    assert abs(side).mean() > 4 * abs(side).std()
    support.assert_mean(1.0 * (side > 0), 0.5)


def test_it_is_saved_extended_simulated_and_reported(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    again = eb.load(tmp_path / "fit.nc")
    assert again.extend(draws=20).posterior.equals(fit.extend(draws=20).posterior)
    pd.testing.assert_frame_equal(eb.membership(again), eb.membership(fit))
    truth = again.model.simulate(fit.posterior.isel(chain=0, draw=0), seed=1).truth
    np.testing.assert_allclose(truth["coef"], fit.posterior["coef"][0, 0])
    assert "price" in str(eb.table(again))
    assert "weights" in again.to_datatree(log_likelihood=True, log_prior=True, prior=True)["prior"]
    eb.report(again, tmp_path / "report.html")
    assert "2 classes" in (tmp_path / "report.html").read_text("utf-8")
    fit.save(tmp_path / "bare.nc", data=False)
    assert eb.load(tmp_path / "bare.nc").predict(PRODUCTS.assign(id=-1, task=0, income=50))[
        "mean"
    ].sum() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
def test_predictive_checks_show_that_a_pooled_logit_lacks_repeated_choices():
    frame = support.design(200, 10, 3)
    frame = support.choose(frame, 2.5 * (frame["brand"] == np.where(frame["id"] % 2, "a", "b")) - frame["price"])
    choices, overall = (
        support.choices(frame.sample(frac=1, random_state=0)),
        ("repeated choices", "overall"),
    )
    pooled, classes = (
        kind("brand + price", choices).fit(seed=1) for kind in (eb.MultinomialLogit, eb.LatentClassLogit)
    )
    wrong, right = choice_checks(pooled, 200, 0), choice_checks(classes, 200, 0)
    picks = frame[frame["chosen"] == 1].groupby("id")["brand"]
    assert right.loc[overall, "observed"] == pytest.approx((picks.shift() == picks.obj).sum() / 1800)
    np.testing.assert_allclose(right.loc["brand", "observed"], frame.groupby("brand")["chosen"].mean())
    assert wrong.loc[overall, "observed"] > wrong.loc[overall, "upper"]
    assert right["observed"].between(right["lower"], right["upper"]).mean() > 0.85
    figure = eb.plot.predictive_check(classes)
    assert len(figure.axes[0].get_yticks()) == len(right)
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 6}, "more classes"),
        ({"classes": 1}, "classes"),
        ({"prior": {"coef": eb.priors.Flat()}}, "must be a Normal"),
        ({"prior": {"weights": eb.priors.Dirichlet([1, 2])}}, "one concentration"),
    ],
)
def test_bad_input_is_named(study, options, message):
    with pytest.raises(eb.Error, match=message):
        eb.LatentClassLogit("x + price", support.choices(study[study["id"] < 5]), **options)


@pytest.mark.filterwarnings("ignore:The fits with 3 classes did not converge")
def test_one_call_finds_the_number_of_classes_with_their_sizes_and_members(tmp_path, capsys):
    frame, is_second = support.design(240, 10, 3, seed=4), np.arange(240) % 3 == 0
    frame = support.choose(frame, np.where(is_second[frame["id"]], -1.5, 1.5) * frame["x"] - frame["price"])
    found = eb.compare_classes(
        eb.LatentClassLogit("x + price", support.choices(frame)), [3, 2], max_sweeps=3000, ess=50
    )
    assert (found.best, list(found.scores.index), list(found.fits)) == (2, [2, 3], [2, 3])
    np.testing.assert_allclose(found.tastes.loc[2], [[2 / 3, 1.5, -1], [1 / 3, -1.5, -1]], atol=0.2)
    assert (found.members.loc[2, "class"] == is_second).mean() > 0.98
    frame.to_csv(tmp_path / "choices.csv", index=False)
    roles = [f"--{role}={name}" for role, name in support.ROLES.items()]
    outputs = [f"--out={tmp_path / 'fit.nc'}", f"--members={tmp_path / 'members.csv'}"]
    assert main(["classes", str(tmp_path / "choices.csv"), "x + price", "--most=2", *roles, *outputs]) == 0
    assert "favour 2 classes" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "members.csv")) == len(eb.membership(eb.load(tmp_path / "fit.nc"))) == 240
