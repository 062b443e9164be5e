"""What every model of rows offers: missing values, prediction, predictive draws, simulation, saving."""

import numpy as np
import pandas as pd
import pytest

import econbayes as eb

import support

FRAME = support.table(400).assign(seen=lambda f: f["y"].clip(lower=46), age=lambda f: f["id"] % 7)
FRAME.index = FRAME.index * 2 + 1
MODELS = {
    "regression": lambda frame, **options: eb.Regression("y ~ x + z + g", frame, **options),
    "t": lambda frame, **options: eb.Regression("y ~ x + z + g", frame, "t", df=30, **options),
    "tobit": lambda frame, **options: eb.Tobit("seen ~ x + z + g", frame, 46, **options),
    "multivariate": lambda frame, **options: eb.MultivariateRegression("y + w ~ x + g", frame, **options),
    "sur": lambda frame, **options: eb.SUR(["y ~ x + z + g", "w ~ x"], frame, **options),
    "mixture": lambda frame, **options: eb.NormalMixture(["x", "w"], frame, 2, **options),
    "hierarchical": lambda frame, **options: eb.HierarchicalRegression(
        "y ~ x + z + g", frame, "id", 1, "age", common="g", **options
    ),
}


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    return MODELS[request.param], MODELS[request.param](FRAME).fit(seed=1, progress=False)


def test_the_interval_for_a_new_outcome_covers_and_holds_the_interval_for_the_mean(case):
    predicted, observed = case[1].predict(prob=0.8), case[1].model.observed().values
    assert predicted.index.equals(FRAME.index)
    inside = (predicted["outcome_lower"].values <= observed) & (observed <= predicted["outcome_upper"].values)
    assert 0.73 < inside.mean() < 0.92
    assert (predicted["lower"] < predicted["mean"]).all(axis=None)
    assert (
        predicted["outcome_upper"] - predicted["outcome_lower"] > predicted["upper"] - predicted["lower"]
    ).values.mean() > 0.9


def test_predictive_draws_look_like_the_data_and_the_priors_are_wider(case):
    model, draws = case[1].model, case[1].posterior_predictive(draws=300, seed=1)
    assert draws["row"].values.tolist() == FRAME.index.tolist()
    for statistic in "mean", "std":
        support.assert_recovers(
            getattr(draws, statistic)("row").values[None], getattr(model.observed(), statistic)("row").values
        )
    assert draws.equals(case[1].posterior_predictive(draws=300, seed=1))
    prior = model.prior_predictive(50, seed=1)
    assert prior.dims == draws.dims
    assert (prior.mean("row").std("draw") > 5 * draws.mean("row").std("draw")).all()


def test_data_simulated_from_a_draw_give_that_draw_back(case):
    build, fit = case
    data, truth = fit.model.simulate(fit.posterior.isel(chain=0, draw=0), seed=1)
    again = build(FRAME.assign(**data)).fit(seed=1, progress=False).posterior
    if "coef" in truth:
        support.assert_recovers(again["coef"], truth["coef"].values)
    else:
        support.assert_recovers(again["mixture_mean"], truth["weights"].values @ truth["component_mean"].values)


@pytest.mark.parametrize("data", [True, False])
def test_a_loaded_fit_is_the_saved_one(case, tmp_path, data):
    fit = case[1]
    fit.save(tmp_path / "fit.nc", data=data)
    loaded, some = eb.load(tmp_path / "fit.nc"), FRAME.query("g == 'b'").iloc[:9]
    assert loaded.to_datatree().equals(fit.to_datatree())
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    pd.testing.assert_frame_equal(loaded.predict(some), fit.predict(some))
    pd.testing.assert_frame_equal(loaded.model.prior_table(), fit.model.prior_table())
    assert type(fit.model).__name__ in repr(loaded)
    if data:
        assert loaded.model.observed().equals(fit.model.observed())
        assert loaded.model.fit(seed=1, progress=False).posterior.equals(fit.posterior)


def test_threads_change_no_draw(case):
    assert case[1].model.fit(seed=1, threads=1).posterior.equals(case[1].posterior)


@pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
def test_a_missing_value_is_an_error_or_a_counted_drop(case):
    frame = FRAME.assign(x=FRAME["x"].where(FRAME.index != 7))
    with pytest.raises(eb.DataError, match="'x' is missing.*index 7"):
        case[0](frame)
    with pytest.raises(eb.DataError, match="'x' is missing.*index 7"):
        case[1].predict(frame)
    with pytest.warns(eb.DataWarning, match="Dropped 1 of 400"):
        dropped = case[0](frame, missing="drop").fit(draws=20, seed=1)
    assert dropped.posterior.equals(case[0](FRAME.drop(index=7)).fit(draws=20, seed=1).posterior)
    assert np.isnan(dropped.predict(frame.iloc[:6])["mean"].values).reshape(6, -1).any(axis=1).tolist() == [
        i == 3 for i in range(6)
    ]
