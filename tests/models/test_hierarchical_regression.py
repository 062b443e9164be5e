import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import econbayes as eb
from econbayes import priors

import support

SAVED = Path(__file__).parents[1] / "saved"


def panel(units=150, rows=(1, 10), spread=1.0, seed=0):
    """Intercepts N(10, spread²), slopes N(2 + age/10, 0.5²), a common trend, and schooling fixed within a unit."""
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(units), rng.integers(rows[0], rows[1] + 1, units))
    age, school = rng.normal(0, 5, units), rng.normal(12, 2, units)
    age -= age.mean()
    frame = pd.DataFrame({"id": unit, "x": rng.normal(size=len(unit)), "year": rng.integers(2000, 2010, len(unit))})
    mean = (
        rng.normal(10, spread, units)[unit]
        + rng.normal(2 + age / 10, 0.5)[unit] * frame["x"]
        + 0.3 * (frame["year"] - 2000)
    )
    return frame.assign(age=age[unit], school=school[unit], y=rng.normal(mean + 0.5 * school[unit], 0.7))


def fit(frame, **options):
    model = eb.HierarchicalRegression(
        "y ~ x + year + school", frame, "id", covariates="age", common="year + school", **options
    )
    return model.fit(seed=1, progress=False)


@pytest.fixture(scope="module")
def ragged():
    return fit(panel())


def test_the_truth_is_recovered_though_many_units_have_fewer_rows_than_terms(ragged):
    posterior = ragged.posterior
    support.assert_recovers(posterior["coef"], [10 - 600, 2, 0.3, 0.5])
    support.assert_recovers(posterior["coef_sd"][..., :2], [1, 0.5])
    support.assert_recovers(posterior["covariate_effect"][..., 0, :2], [0, 0.1])
    table = ragged.unit_summary()
    assert table.loc[0].index.tolist() == ["Intercept", "x", "year", "school", "sigma"]
    assert table.xs("sigma", level="term")["mean"].median() == pytest.approx(0.7, rel=0.15)


def test_a_common_term_that_differs_only_between_very_distinct_units_mixes_at_once():
    result = fit(panel(units=40, rows=(200, 200), spread=50))
    assert result.sweeps <= 2500
    support.assert_recovers(result.posterior["coef"][..., 1:], [2, 0.3, 0.5])


def test_units_and_origins_change_only_the_units_of_the_answer(ragged):
    frame = panel()
    other = fit(frame.assign(y=frame["y"] * 1e3 + 1e8, year=frame["year"] - 2000, id="u" + frame["id"].astype(str)))
    support.assert_same_mean(ragged.posterior["coef"][..., 1:], other.posterior["coef"][..., 1:] / 1e3)
    for name in "sigma", "covariate_effect":
        first, second = (
            np.reshape(own.posterior[name].values, (4, own.posterior.sizes["draw"], -1))[..., :2]
            for own in (ragged, other)
        )
        support.assert_same_mean(first, second / 1e3)


def test_each_unit_has_its_own_variance():
    frame = panel(units=20, rows=(100, 100))
    frame["y"] += np.random.default_rng(1).normal(0, 5, len(frame)) * (frame["id"] == 3)
    sigma = fit(frame, variances="unit").unit_summary().xs("sigma", level="term")["mean"]
    assert sigma[3] > 4 > 1 > sigma.drop(3).max()


def test_the_shared_variance_has_the_classical_posterior_where_units_differ_widely():
    frame = panel(units=100, rows=(4, 4), spread=100)
    result = eb.HierarchicalRegression("y ~ 1", frame, "id").fit(seed=1, progress=False)
    squares = ((frame["y"] - frame.groupby("id")["y"].transform("mean")) ** 2).sum()
    support.assert_mean(result.posterior["sigma"] ** 2, stats.invgamma.mean(299 / 2, scale=squares / 2))
    assert not np.ptp(result.unit_posterior["sigma"].values, axis=-1).any()


@pytest.mark.parametrize("df", [3, 30])
def test_the_variances_degrees_of_freedom_are_learned(df):
    frame, rng = panel(units=300, rows=(20, 20)), np.random.default_rng(1)
    frame["y"] = frame["x"] + rng.normal(frame["school"], 2 * np.sqrt(df / rng.chisquare(df, 300))[frame["id"]])
    result = eb.HierarchicalRegression("y ~ x", frame, "id", common="x", variances="unit").fit(seed=1, progress=False)
    support.assert_recovers(np.log(result.posterior["sigma_df"]), np.log(df))
    support.assert_recovers(result.posterior["sigma"], 2)
    assert np.log(result.posterior["sigma_df"]).std() < 0.4


@pytest.mark.parametrize("options", [{}, {"variances": "unit"}])
def test_units_whose_outcome_never_changes_do_not_silence_the_others(options):
    frame = panel(units=200, rows=(8, 8))
    moving = 10 + frame["x"] + np.random.default_rng(1).normal(size=len(frame))
    frame["y"] = frame["school"] + np.where(frame["id"] % 2, moving, 10)
    result = eb.HierarchicalRegression("y ~ x", frame, "id", common="x", **options).fit(seed=1, progress=False)
    # Half of the units have a slope of 1, and the others of 0, so the residuals' variances are 1.25 and 0.25.
    support.assert_recovers(result.posterior["coef"][..., 1], 0.5)
    support.assert_recovers(result.posterior["sigma"], np.sqrt(1.25 if options else 0.75))


def test_an_outcome_that_changes_in_no_unit_is_refused():
    with pytest.raises(eb.DataError, match="'school' never changes within a unit"):
        eb.HierarchicalRegression("school ~ x", panel(), "id")


@pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
def test_a_released_fit_keeps_its_variances_and_a_released_checkpoint_is_left_intact(tmp_path):
    longer = eb.load(SAVED / "format_1_hierarchical_regression.nc").extend(draws=10)
    assert "sigma_df" not in longer.posterior
    assert "half-t(5)" in repr(longer.model)
    assert np.ptp(longer.unit_posterior["sigma"].values, axis=-1).all()
    path = Path(shutil.copy(released := SAVED / "format_1_hierarchical_regression.checkpoint", tmp_path))
    for variances in "shared", "unit":
        model = eb.HierarchicalRegression("y ~ x", support.outcomes(60, 3), "id", variances=variances)
        with pytest.raises(eb.DataError, match="another formula or prior"):
            model.fit(chains=2, draws=15, warmup=10, checkpoint=path)
    assert path.read_bytes() == released.read_bytes()


def test_a_new_unit_is_predicted_from_the_population_at_its_covariates(ragged):
    rows = pd.DataFrame({"id": [0, -1, -2], "x": 10, "year": 2000, "school": 12, "age": [0, 10, -10]})
    predicted = ragged.predict(rows)
    assert predicted["known_unit"].tolist() == [True, False, False]
    own = ragged.unit_posterior["coef"].sel(unit=0).values @ [1, 10, 2000, 12]
    assert predicted["mean"][0] == pytest.approx(own.mean(), abs=0.05 * own.std())
    effect = ragged.posterior["covariate_effect"].values[..., 0, :2].mean(axis=(0, 1)) @ [1, 10]
    assert predicted["mean"][1] - predicted["mean"][2] == pytest.approx(20 * effect, abs=0.6)


def test_a_mixture_finds_two_kinds_of_unit():
    frame = panel(units=120, rows=(10, 10)).assign(y=lambda f: np.where(f["id"] % 2, 3, -3) * f["x"])
    frame["y"] += np.random.default_rng(1).normal(size=len(frame))
    result = eb.HierarchicalRegression("y ~ x", frame, "id", 2, common="Intercept").fit(seed=1, progress=False)
    support.assert_recovers(result.posterior["coef_quantile"].sel(term="x", percentile=[25, 75]), [-3, 3])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prior": {"variance": priors.Flat()}}, eb.ModelError, "no posterior"),
        ({"variances": "each"}, eb.ModelError, "'shared', 'unit'"),
        ({"unit": "household"}, eb.DataError, "no column 'household'"),
        ({"unit": "x"}, eb.ModelError, "uses the unit column"),
        ({"covariates": "year"}, eb.DataError, "varies within unit"),
    ],
)
def test_bad_input_is_explained(options, error, message):
    with pytest.raises(error, match=message):
        eb.HierarchicalRegression("y ~ x", panel(), **{"unit": "id"} | options)
