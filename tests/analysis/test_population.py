"""The shape of a population: its density, its segments, and the held-out scores that tell shapes apart."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from scipy.special import logsumexp

import econbayes as eb
from econbayes.analysis.choice.new_units import score_new_units
from econbayes.inference.sampler import spread_draws

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
SHORT = {"draws": 600, "warmup": 300, "chains": 2}


@pytest.fixture(scope="module")
def two_segments():
    frame, rng = support.design(units=240, tasks=16), np.random.default_rng(1)
    slope = rng.normal(np.where(np.arange(240) < 80, -3, -0.5), 0.25)
    return support.choices(support.choose(frame, frame["x"] + slope[frame["id"]] * frame["price"]))


@pytest.fixture(scope="module")
def fits(two_segments, panel):
    return [
        eb.HierarchicalLogit("x + price", own, 5).fit(seed=1, **SHORT) for own in (two_segments, support.choices(panel))
    ]


def humps(fit):
    curve = eb.density(fit, "price")
    return curve["price"][signal.find_peaks(curve["mean"], prominence=0.02 * curve["mean"].max())[0]].tolist()


def test_two_humps_come_out_as_two_and_a_normal_as_one(fits):
    assert humps(fits[0]) == pytest.approx([-3, -0.5], abs=0.4)
    # The top of one broad hump is far less certain than its centre, so it need only lie between the true quartiles.
    (top,), (lower, upper) = humps(fits[1]), stats.norm.ppf([0.25, 0.75], -1, 0.5)
    assert lower < top < upper


def test_one_normals_density_is_its_mean_over_draws(fit):
    own = fit.posterior.sel(term="x")
    curve = eb.density(fit, pd.DataFrame({"x": [0.5, 1.0]}))
    expected = stats.norm.pdf([[0.5], [1.0]], own["coef"].values.ravel(), own["coef_sd"].values.ravel())
    np.testing.assert_allclose(curve["mean"], expected.mean(axis=1), rtol=0.005)
    assert len(eb.plot.density(fit).axes) == 2
    with pytest.raises(eb.ModelError, match="Did you mean 'price'"):
        eb.density(fit, "prise")


def test_segments_are_found_where_there_are_some(fits, fit):
    found = eb.segments(fits[0])
    assert (found["segment"] == np.where(found.index < 80, 2, 1)).mean() > 0.97
    assert found["probability"].mean() > 0.9
    assert eb.segments(fits[1])["segment"].max() == 1
    assert eb.segments(fits[1], 2)["probability"].mean() < 0.8
    with pytest.raises(eb.ModelError, match="One normal"):
        eb.segments(fit)


def test_segments_ignore_the_components_labels(fits):
    before, posterior = eb.segments(fits[0]), fits[0].posterior
    order = np.argsort(np.random.default_rng(0).random(posterior["weights"].shape), axis=-1)
    for name in "weights", "component_mean", "component_cov":
        values = posterior[name].values
        values[:] = np.take_along_axis(values, order.reshape(order.shape + (1,) * (values.ndim - 3)), axis=2)
    pd.testing.assert_frame_equal(eb.segments(fits[0]), before)


def test_held_out_units_prefer_the_mixture_where_there_are_segments(two_segments):
    models = {count: eb.HierarchicalLogit("x + price", two_segments, count) for count in (1, 5)}
    table = eb.holdout(models, units=0.5, **SHORT)
    assert table.index[0] == 5
    scores = [eb.holdout(models, units=0.5, seed=seed, **SHORT).loc[1] for seed in (1, 2)] + [table.loc[1]]
    assert np.mean([score["difference"] / score["se"] for score in scores]) < -2.5  # one split alone is noisy


def test_held_out_trips_prefer_loyalty_where_there_is_some():
    choices = support.choices(support.loyal_panel(loyalty=2))
    table = eb.holdout({text: eb.MultinomialLogit(text, choices) for text in ("price", "price + last_choice()")}, 3)
    assert table.loc["price", "difference"] < -4 * table.loc["price", "se"]
    other = eb.MultinomialLogit("price", support.choices(support.loyal_panel(loyalty=0)))
    with pytest.raises(eb.DataError, match="other tasks or choices"):
        eb.holdout({"ours": eb.MultinomialLogit("price", choices), "theirs": other}, 3)


def test_a_new_units_score_is_its_likelihood_averaged_over_the_population(fit):
    model, rng = fit.model, np.random.default_rng(0)
    tasks = model.tasks_to_predict(
        support.choices(support.panel(units=3, tasks=60, seed=5).assign(id=lambda f: -1 - f["id"]))
    )
    coef = model.hierarchy.population.components_of(spread_draws(fit.posterior, 60_000)).draw(rng, np.zeros(0))
    expected = [logsumexp(tasks.log_scores(coef, unit)) - np.log(len(coef)) for unit in range(3)]
    np.testing.assert_allclose(score_new_units(fit, model, tasks, None), expected, atol=support.ERRORS / 200**0.5)


def test_validation_scores_the_mean_probabilities_beside_a_pooled_logit_and_chance(panel):
    kept, held = support.choices(panel.assign(group=panel["id"] % 2)).split(3)
    fit = eb.HierarchicalLogit("x + price", kept).fit(seed=1, **SHORT)
    table, rows = eb.validate(fit, held, by="group"), held.frame.assign(p=fit.predict(held)["mean"])
    rows = rows.assign(hit=rows["p"] == rows.groupby(["id", "task"])["p"].transform("max")).query("chosen == 1")
    for segment, own in ("all", rows), (1, rows.query("group == 1")):
        expected = [own["hit"].mean(), np.log(own["p"]).mean(), len(own)]
        assert table.loc[(segment, "model"), ["hit_rate", "log_score", "tasks"]].tolist() == pytest.approx(expected)
    assert table.loc["all", "log_score"].is_monotonic_decreasing
    assert table.loc[("all", "chance"), "hit_rate"] == pytest.approx(0.25)
    with pytest.raises(eb.DataError, match="were in the fit"):
        eb.validate(fit, kept)
