import numpy as np
import pandas as pd
import pytest
from scipy import stats

import econbayes as eb
from econbayes import priors

import support


def assert_same_population(first, second, factor=1):
    for name in "coef", "coef_sd":
        support.assert_same_mean(first.posterior[name], second.posterior[name] * factor)


@pytest.mark.parametrize("shape", [{}, {"alternatives": (2, 5)}, {"tasks": (1, 30)}], ids=str)
def test_the_truth_is_recovered_and_every_unit_is_kept(shape):
    fit = support.fit(support.panel(**shape))
    assert fit.converged
    assert fit.unit_posterior["unit"].values.tolist() == list(range(200))
    support.assert_recovers(fit.posterior["coef"], [1, -1])
    support.assert_recovers(fit.posterior["coef_sd"], 0.5)


def test_units_with_thousands_of_tasks_are_measured_precisely():
    model = eb.HierarchicalLogit("x + price", support.choices(support.design(units=20, tasks=2000), chosen=None))
    data, truth = model.simulate({"coef": [1, -1], "coef_sd": 0.5}, seed=1)
    fit = eb.HierarchicalLogit("x + price", data).fit(warmup=150, draws=400, seed=1, progress=False)
    support.assert_recovers(fit.unit_posterior["coef"], truth["unit_coef"].values)
    assert fit.unit_summary()["sd"].max() < 0.08


def test_a_small_spread_is_reported_as_small():
    spread = support.fit(support.panel(sd=0.1)).summary().loc[["coef_sd[x]", "coef_sd[price]"]]
    assert (spread["mean"] < 0.25).all()
    assert (spread["lower"] < 0.1).all()


@pytest.mark.parametrize(("scale", "shift"), [(10_000, 0), (1, 1_000_000)])
def test_a_columns_units_change_only_the_units_of_the_answer(panel, fit, scale, shift):
    other = support.fit(panel.assign(price=panel["price"] * scale + shift), seed=2)
    assert_same_population(fit, other, [1, scale])
    assert (other.predict()["mean"] - fit.predict()["mean"]).abs().mean() < 0.005


def test_a_huge_origin_in_an_interaction_changes_no_prediction(panel):
    few = panel[panel["id"] < 60].query("brand < 'c'").groupby(["id", "task"]).filter(lambda task: task["chosen"].any())
    plain, far = (support.fit(few.assign(price=few["price"] + shift), "brand * price").predict() for shift in (0, 1e6))
    assert (plain["mean"] - far["mean"]).abs().mean() < 0.008


def test_text_ids_and_shuffled_rows_give_the_same_answer_under_the_users_ids(panel, fit):
    other = support.fit(panel.assign(id="person " + (999 - panel["id"]).astype(str)).sample(frac=1, random_state=0))
    assert_same_population(fit, other)
    ids = [f"person {999 - i}" for i in range(8)]
    support.assert_same_mean(fit.unit_posterior["coef"][:, :, :8], other.unit_posterior["coef"].sel(unit=ids))


@pytest.fixture(scope="module")
def with_covariates():
    frame = support.design(units=300)
    people = (
        frame.groupby("id", as_index=False)["income"]
        .first()
        .assign(region=lambda f: np.where(f["id"] % 3, "north", "south"))
    )
    frame = frame.merge(people)
    price = -1 + 0.03 * (people["income"] - people["income"].mean()) + np.random.default_rng(1).normal(0, 0.3, 300)
    frame = support.choose(frame, frame["price"] * price.to_numpy()[frame["id"]] + 0.8 * frame["x"])
    return frame, people, support.fit(frame, covariates="income + region", common="x")


def test_covariates_and_common_terms_are_recovered(with_covariates):
    posterior = with_covariates[2].posterior
    support.assert_recovers(posterior["coef"], [0.8, -1])
    support.assert_recovers(
        posterior["covariate_effect"].sel(term="price", covariate=["income", "region[T.south]"]), [0.03, 0]
    )
    assert not posterior["coef_sd"].sel(term="x").any()
    assert not posterior["covariate_effect"].sel(term="x").any()
    assert "coef_sd[x]" not in with_covariates[2].summary().index


def test_a_common_terms_unit_draws_are_the_populations_at_the_same_sweeps(with_covariates):
    fit = with_covariates[2]
    units = fit.unit_posterior["coef"].sel(term="x")
    assert abs(units - fit.posterior["coef"].sel(term="x", draw=units["draw"])).max() < 1e-6


def test_covariates_may_come_from_a_table_in_another_order(with_covariates):
    frame, people, fit = with_covariates
    table = pd.concat([people, people.iloc[:1].assign(id=-1)]).sample(frac=1, random_state=0).astype({"id": str})
    other = support.fit(
        frame.drop(columns=["income", "region"]), covariates="income + region", unit_data=table, common=["x"]
    )
    assert other.posterior.equals(fit.posterior)


def test_new_units_are_predicted_at_their_covariates(with_covariates):
    rows = pd.DataFrame(
        {"id": np.repeat(["poor", "rich"], 2), "task": 0, "brand": ["a", "b"] * 2, "x": 0, "price": [1, 2] * 2}
    )
    people = pd.DataFrame({"id": ["rich", "poor"], "income": [80, 20], "region": "north"})
    poor, _, rich, _ = with_covariates[2].predict(rows, unit_data=people)["mean"]
    assert poor > 0.8 > 0.6 > rich
    with pytest.raises(eb.DataError, match="covariate 'income'"):
        with_covariates[2].predict(rows)


def test_units_without_a_covariate_are_dropped_only_on_request(panel):
    frame = panel.assign(income=panel["income"].where(panel["id"] != 3))
    with pytest.raises(eb.DataError, match="'income' is missing.*unit '3'"):
        eb.HierarchicalLogit("x", support.choices(frame), covariates="income")
    with pytest.warns(eb.DataWarning, match="Dropped 12 of 2,400"):
        model = eb.HierarchicalLogit("x", support.choices(frame), covariates="income", missing="drop")
    assert model.choices.n_units == 199


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"components": 0}, eb.ModelError, "components must be"),
        ({"common": "x + price"}, eb.ModelError, "Every term is common"),
        ({"common": "prise"}, eb.ModelError, "Did you mean 'price'"),
        ({"covariates": "price"}, eb.DataError, "'price' varies within unit '0'"),
        ({"covariates": "income + I(2 * income)"}, eb.ModelError, "collinear"),
        ({"covariates": "I(income > 0)"}, eb.ModelError, "same for every unit"),
        ({"covariates": "age", "unit_data": pd.DataFrame({"id": range(199), "age": 1})}, eb.DataError, "no row .* 199"),
        (
            {"covariates": "age", "unit_data": pd.DataFrame({"id": [*range(200), 5], "age": 1})},
            eb.DataError,
            "several rows .* 5",
        ),
        ({"unit_data": pd.DataFrame({"id": range(200)})}, eb.ModelError, "covariates="),
    ],
)
def test_a_bad_population_is_explained(panel, options, error, message):
    with pytest.raises(error, match=message):
        eb.HierarchicalLogit("x + price", support.choices(panel), **options)


def test_five_components_for_two_clusters_converge_on_label_free_quantities():
    design = eb.HierarchicalLogit("x + price", support.choices(support.design(tasks=20), chosen=None), components=2)
    mixture = {"weights": [0.5, 0.5], "component_mean": [[-2, -1], [2, -1]], "component_cov": [0.1 * np.eye(2)] * 2}
    data, truth = design.simulate(mixture, seed=1)
    fit = eb.HierarchicalLogit("x + price", data, components=5).fit(seed=1, progress=False)
    assert fit.converged
    assert fit.summary().index[:3].tolist() == [
        "coef_quantile[x, 25%]",
        "coef_quantile[x, 50%]",
        "coef_quantile[x, 75%]",
    ]
    quantiles = fit.posterior["coef_quantile"].sel(term="x")
    support.assert_recovers(
        quantiles.sel(percentile=[25, 75]), np.quantile(truth["unit_coef"].sel(term="x"), [0.25, 0.75])
    )

    own = fit.posterior.sel(term="x", row="x", column="x")
    scores = (quantiles - own["component_mean"]) / np.sqrt(own["component_cov"])
    levels = (scores.copy(data=stats.norm.cdf(scores)) * own["weights"]).sum("component")
    assert abs(levels - levels["percentile"] / 100).max() < 1e-6
    second_moment = (own["weights"] * (own["component_cov"] + own["component_mean"] ** 2)).sum("component")
    np.testing.assert_allclose(own["coef_sd"] ** 2 + own["coef"] ** 2, second_moment)


def test_without_a_unit_column_every_task_is_a_unit():
    frame = support.panel(units=400, tasks=1).assign(task=lambda f: f["id"])
    fit = eb.HierarchicalLogit("x + price", support.choices(frame, unit=None), common="price").fit(
        seed=1, progress=False
    )
    assert fit.unit_posterior.sizes["unit"] == 400
    support.assert_recovers(fit.posterior["coef"], [1, -1])
    assert not fit.predict(frame)["known_unit"].any()


def test_a_posterior_draw_can_be_simulated_from(fit):
    draw = fit.posterior.isel(chain=0, draw=5)
    data, truth = fit.model.simulate(draw, seed=1)
    np.testing.assert_allclose(truth["coef_cov"], draw["coef_cov"])
    assert data.frame["chosen"].equals(fit.model.simulate(draw, seed=1).data.frame["chosen"])
    with pytest.raises(eb.ModelError, match="Did you mean 'coef_sd'"):
        fit.model.simulate({"coef_std": 1})
    with pytest.raises(eb.ModelError, match="semi-definite"):
        fit.model.simulate({"coef_cov": [[1, 2], [2, 1]]})


@pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
def test_a_very_narrow_prior_on_a_spread_leaves_the_draws_finite(panel):
    model = eb.HierarchicalLogit(
        "x + price", support.choices(panel[panel["id"] < 40]), prior={"coef_cov": priors.HalfT(2, {"x": 1e-8})}
    )
    assert np.isfinite(model.fit(seed=1, draws=1500).posterior["coef_sd"]).all()


def test_drop_covers_units_that_unit_data_lack(panel):
    people = pd.DataFrame({"id": range(3, 200), "age": np.arange(197) % 50})
    with pytest.warns(eb.DataWarning, match="Dropped 36 of"):
        eb.HierarchicalLogit("x", support.choices(panel), covariates="age", unit_data=people, missing="drop")
