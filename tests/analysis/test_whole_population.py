"""Averages stand for the population that the units are a sample of. benchmarks/calibration counts their coverage."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import econbayes as eb
from econbayes.analysis.choice.bootstrap import Bootstrap

import support

PRODUCTS = pd.DataFrame({"x": [1.0, 0.0], "price": [3.0, 2.0]})


@pytest.mark.parametrize("size", [8, 30, 300])
def test_the_bootstrap_gives_students_interval(size):
    values = np.random.default_rng(0).normal(size=size)
    means = values @ Bootstrap(np.full((1, size), 1 / size), 20_000, 1).factors(np.arange(size)) / size
    student = {8: 2.365, 30: 2.045, 300: 1.968}[size] * values.std(ddof=1) / np.sqrt(size)
    assert np.ptp(np.quantile(means, [0.025, 0.975])) / 2 == pytest.approx(student, rel=0.12 if size < 10 else 0.04)


@given(st.lists(st.tuples(st.integers(0, 2), st.floats(0.01, 100)), min_size=1, max_size=30), st.integers(0, 99))
def test_each_segments_weights_add_up_to_one_in_every_draw(units, seed):
    segment, own = map(np.array, zip(*units, strict=True))
    weights = (segment == np.unique(segment)[:, None]) * own
    weights /= weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(weights @ Bootstrap(weights, 50, seed).factors(np.arange(len(own))), 1)


def test_the_sampling_of_units_is_added_to_the_intervals(fit):
    whole, sample = (eb.part_worths(fit, population=own).iloc[-1] for own in ("whole", "sample"))
    price, posterior = fit.model.attributes[1].levels[-1], fit.posterior.sel(term="price")
    assert whole["mean"] == pytest.approx(sample["mean"], abs=0.1 * whole["sd"])
    assert whole["sd"] == pytest.approx(price * float(posterior["coef"].std()), rel=0.1)
    assert whole["sd"] ** 2 - sample["sd"] ** 2 == pytest.approx(
        price**2 * float(posterior["coef_sd"].mean()) ** 2 / 200, rel=0.4
    )
    for table in eb.importances, lambda fit, **own: eb.Market(fit, PRODUCTS, **own).elasticities():
        assert (table(fit)["sd"] > table(fit, population="sample")["sd"]).all()


def test_segments_are_not_shrunk_towards_each_other():
    frame = support.design(units=400, tasks=4)
    taste = np.random.default_rng(1).normal(np.arange(400) % 2 * 1.5, 0.5)
    fit = support.fit(support.choose(frame.assign(odd=frame["id"] % 2), taste[frame["id"]] * frame["x"]), "x")
    top = fit.model.attributes[0].levels[-1]
    whole, sample = (
        eb.part_worths(fit, by="odd", population=own)["mean"].xs(1).iloc[-1] / top for own in ("whole", "sample")
    )
    assert sample < 1.3 < whole < 1.7


@pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
def test_honest_people_in_a_short_survey_are_not_flagged():
    frame, rng = support.design(units=300, tasks=5), np.random.default_rng(1)
    frame = frame.assign(**{name: rng.normal(size=len(frame)) for name in "uvw"})
    utility = (frame[[*"xuvw"]].to_numpy() * rng.normal(0.3, 0.5, (300, 4))[frame["id"]]).sum(axis=1)
    table = eb.respondent_fit(support.fit(support.choose(frame, utility), "x + u + v + w"))
    assert table["flagged"].mean() < 0.03
    assert table["flagged"].equals(table["p_random"] > 0.5)
