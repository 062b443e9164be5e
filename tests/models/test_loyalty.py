import itertools
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import econbayes as eb
from econbayes.inference.executors.threads import ThreadExecutor
from econbayes.inference.sampler import Start
from econbayes.kernels.hierarchical.unit_moves import evaluate_units
from econbayes.models.choice.loyalty import Offer

import support


def transitions(plain, loyal, inside):
    """The chances of each choice in each state, and of each next state."""
    chances = softmax(np.where(np.eye(len(plain), dtype=bool), loyal, plain), axis=1)
    return chances, chances * inside + np.diag(chances @ ~inside)


@given(st.integers(0, 10**6), st.integers(2, 6), st.booleans())
def test_the_chain_matches_its_transition_matrix(seed, size, has_outside):
    rng, inside = np.random.default_rng(seed), np.arange(size) >= has_outside
    plain = rng.normal(0, 3, size)
    loyal, state = plain + inside * rng.normal(1, 3, size), softmax(rng.normal(size=size) - 1e3 * ~inside)
    offer, (chances, moves) = Offer(plain, loyal, inside), transitions(plain, loyal, inside)
    np.testing.assert_allclose(offer.probabilities(state), state @ chances, atol=1e-12)
    np.testing.assert_allclose(offer.next_state(state), state @ moves, atol=1e-12)
    np.testing.assert_allclose(offer.steady_state() @ moves, offer.steady_state(), atol=1e-12)
    assert offer.steady_state().sum() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore::econbayes.DataWarning")
def test_the_likelihood_sums_over_the_first_state_jointly_up_to_the_first_purchase():
    frame = support.design(units=2, tasks=4, alternatives=3)
    frame["chosen"] = frame["brand"] == np.repeat(list("ccab" + "bacc"), 3)
    model = eb.HierarchicalLogit("price + last_choice()", support.choices(frame, outside="c"))
    coef, inside, expected = np.array([[-2, -1, 1.5], [-1, -0.5, 0.7]]), np.array([True, True, False]), 0
    for (_, own), (none, slope, gain) in zip(frame.groupby("id"), coef, strict=True):
        plain = np.where(inside, slope * own["price"].to_numpy().reshape(4, 3), none)
        moves = transitions(plain.mean(axis=0), plain.mean(axis=0) + gain * inside, inside)[1]
        weights, states = np.linalg.matrix_power(moves, 5000)[0], np.arange(3)
        for utility, answer in zip(plain, np.flatnonzero(own["chosen"]) % 3, strict=True):
            weights = weights * transitions(utility, utility + gain * inside, inside)[0][states, answer]
            states = np.where(inside[answer], answer, states)
        expected += np.log(weights.sum())
    assert model.log_likelihood({"unit_coef": coef}) == pytest.approx(expected)


@numba.njit(error_model="numpy")
def evaluate(shard):
    evaluate_units(shard)


@pytest.mark.filterwarnings("ignore::econbayes.DataWarning")
@pytest.mark.parametrize(("first_trip", "outside"), [*itertools.product(["stationary", "drop", "none"], [None, "a"])])
def test_the_kernel_has_numpys_likelihood_and_its_gradient(first_trip, outside):
    frame = support.design(units=20, tasks=(1, 9), alternatives=(2, 5))
    frame = support.choose(frame, 1.0 * (frame["brand"] == "a"))
    frame["chosen"] *= (frame["task"] == 0) | ((frame["id"] + frame["task"]) % 4 > 0)
    choices = support.choices(frame, outside=outside, missing="drop")
    model = eb.HierarchicalLogit("brand + price + last_choice() * x", choices, first_trip=first_trip)
    rng, (chain,) = (
        np.random.default_rng(0),
        model.start_chains(Start([np.random.SeedSequence(0)], 0, ThreadExecutor())),
    )
    parameters = model.draw_parameters(rng, {}) | {"unit_coef": (coef := rng.normal(size=(20, len(model.terms))))}
    chain.place(parameters)
    evaluate(shard := support.shard_of(chain))
    assert shard.likelihood.value.sum() == pytest.approx(model.log_likelihood(parameters), abs=1e-4)
    step = rng.normal(size=coef.shape) * 1e-5
    up, down = (model.log_likelihood({"unit_coef": coef + own @ chain._coordinates.to_terms}) for own in (step, -step))
    gradient = chain._executor.shards[0].lane_layout.from_lanes(shard.likelihood.gradient)
    assert (gradient * step).sum() == pytest.approx((up - down) / 2, rel=1e-3)


def test_short_panels_recover_loyalty_where_dropping_the_first_trip_overstates_it():
    choices = support.choices(support.loyal_panel(units=1200, tasks=4, loyalty=0.5))
    with pytest.warns(eb.ConvergenceWarning):
        right, wrong = (
            eb.HierarchicalLogit("brand + price + last_choice()", choices, common="last_choice()", first_trip=method)
            .fit(draws=300, warmup=200, chains=2, seed=1)
            .posterior["coef"]
            .sel(term="last_choice()")
            for method in ("stationary", "drop")
        )
    support.assert_recovers(right, 0.5)
    assert wrong.quantile(0.001) > 0.5


def with_gaps(frame, column, seed=0):
    is_blank = (np.random.default_rng(seed).random(len(frame) // 3) < 0.3).repeat(3)
    return support.choices(frame.assign(**{column: frame[column].mask(is_blank)}), missing="drop")


@pytest.mark.filterwarnings("ignore::econbayes.DataWarning", "ignore::econbayes.ConvergenceWarning")
@pytest.mark.parametrize(("loyalty", "column"), [(0, "price"), (1, "chosen")])
def test_dropped_trips_neither_create_nor_hide_loyalty(loyalty, column):
    choices = with_gaps(support.loyal_panel(units=1500, tasks=6, loyalty=loyalty), column)
    model = eb.HierarchicalLogit("brand + price + last_choice()", choices, common="last_choice()")
    support.assert_recovers(model.fit(draws=150, warmup=150, chains=2, seed=1).posterior["coef"][..., -1], loyalty)


@pytest.mark.filterwarnings("ignore::econbayes.DataWarning", "ignore::econbayes.ConvergenceWarning")
def test_every_kind_of_gap_gives_one_likelihood_which_a_saved_fit_and_a_simulation_keep(tmp_path):
    frame = support.loyal_panel(units=30, tasks=6)
    is_gap, formula, truth = frame["task"].isin([1, 3]), "price * last_choice()", {"coef": np.array([-1, 1, 0.2])}
    kinds = [
        *(frame.assign(**{column: frame[column].mask(is_gap)}) for column in ("price", "chosen")),
        frame.assign(chosen=frame["chosen"] * ~is_gap),
    ]
    data = [*(support.choices(own, missing="drop") for own in kinds), support.choices(frame).split(tasks=[1, 3])[0]]
    models = [eb.MultinomialLogit(formula, own) for own in data]
    for model in models[0], models[-1]:
        model.fit(draws=5, warmup=5, seed=1).save(tmp_path / "fit.nc")
        models += [eb.load(tmp_path / "fit.nc").model, eb.MultinomialLogit(formula, model.data())]
    unaware = eb.MultinomialLogit(formula, support.choices(frame[~is_gap])).log_likelihood(truth)
    first, *others = (model.log_likelihood(truth) for model in models)
    assert others == pytest.approx([first] * 7)
    assert unaware != pytest.approx(first)


def test_a_released_fit_still_lets_a_dropped_trip_set_the_state(tmp_path):
    fit = eb.load(Path(__file__).parents[1] / "saved" / "format_1_loyalty_with_gaps.nc")
    fit.save(tmp_path / "again.nc")
    model = eb.load(tmp_path / "again.nc").model
    (chain,) = model.start_chains(Start([np.random.SeedSequence(0)], 0, ThreadExecutor()))
    chain.restore({name: own[0] for name, own in fit._state.items()})
    evaluate(shard := support.shard_of(chain))
    np.testing.assert_allclose(shard.likelihood.value, fit._state["likelihood_value"][0], rtol=1e-6, atol=1e-9)


def next_trips(fit, count):
    return fit.model.choices.frame.query("id == 3 and task < @count").assign(task=lambda f: f["task"] + 100)


def chances_by_hand(fit, rows, state):
    constant, brand, slope, gain = fit.unit_posterior["coef"].sel(unit=3).values.reshape(-1, 4).T.astype(float)
    price = rows["price"].to_numpy()
    utility = [slope * price[0] + gain * (state == "a"), brand + slope * price[1] + gain * (state == "b"), constant]
    return softmax(utility, axis=0)


@pytest.mark.parametrize("with_data", [True, False])
def test_a_prediction_continues_from_the_last_purchase(loyal_fit, with_data, tmp_path):
    loyal_fit.save(tmp_path / "fit.nc", data=with_data)
    fit, rows = eb.load(tmp_path / "fit.nc"), next_trips(loyal_fit, 2)
    last = loyal_fit.model.choices.frame.query("id == 3 and chosen == 1 and brand != 'c'")["brand"].iloc[-1]
    first, second = chances_by_hand(fit, rows[:3], last), [chances_by_hand(fit, rows[3:], own) for own in "ab"]
    unseen = first[0] * second[0] + first[1] * second[1] + first[2] * second["ab".index(last)]
    np.testing.assert_allclose(
        fit.predict(rows.drop(columns="chosen"))["mean"], np.r_[first, unseen].mean(axis=1), 1e-5
    )
    seen = fit.predict(rows.assign(chosen=[0, 1, 0, np.nan, np.nan, np.nan]))["mean"]
    np.testing.assert_allclose(seen, np.r_[first, second[1]].mean(axis=1), 1e-5)


def test_the_fitted_data_retold_are_no_continuation(loyal_fit):
    frame, own = loyal_fit.model.choices.frame, loyal_fit.predict()
    buyers = frame.query("task < 5 and chosen == 1 and brand != 'c'")["id"]
    for rows in frame, frame[(frame["task"] >= 5) & frame["id"].isin(buyers)]:
        pd.testing.assert_frame_equal(loyal_fit.predict(rows), own.loc[rows.index])
    np.testing.assert_allclose(own["mean"].groupby([frame["id"], frame["task"]]).sum(), 1)


def test_a_new_household_starts_in_its_steady_state(loyal_fit):
    rows = next_trips(loyal_fit, 1).drop(columns=["id", "chosen"])
    market = eb.Market(loyal_fit, rows[["brand", "price"]], population="new")
    np.testing.assert_allclose(loyal_fit.predict(rows)["mean"], market.shares()["mean"], atol=4.5 * 0.3 / 4000**0.5)


def test_a_simulation_rebuilds_the_state():
    design = support.choices(support.design(units=40, tasks=30, alternatives=3), chosen=None)
    model = eb.MultinomialLogit("x + last_choice()", design)
    data = model.simulate({"coef": [0, np.log(8)]}, seed=1).data.frame.query("chosen == 1")
    repeats = (data["brand"] == data.groupby("id")["brand"].shift())[data["task"] > 0]
    assert repeats.mean() == pytest.approx(0.8, abs=support.ERRORS * 0.4 / len(repeats) ** 0.5)


def test_the_papers_prior_goes_by_name():
    choices = support.choices(support.loyal_panel(units=10))
    population = eb.HierarchicalLogit(
        "brand + price", choices, 5, common="price", prior="dube-hitsch-rossi"
    ).hierarchy.population
    assert (population.conjugacy, population.coef_cov.df, *population.concentration) == (1 / 16, 5, *[0.1] * 5)
    np.testing.assert_allclose(population.coef_cov.root**2, 5 * np.eye(2))
    with pytest.raises(eb.ModelError, match="'dube-hitsch-rossi'"):
        eb.HierarchicalLogit("price", choices, prior="paper")
