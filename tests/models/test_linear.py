import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import econbayes as eb
from econbayes import priors

import support

FRAME = support.table()
SMALL = FRAME.iloc[:15]
FLAT = {"coef": priors.Flat()}
CONJUGATE = {"coef": priors.Normal([45, 1, 0], sd=[3, 1, 0.5], conjugate=True), "variance": priors.InverseGamma(3, 8)}
STATISTICS = ["mean", "sd", "lower", "upper"]


def design(frame):
    return np.column_stack([np.ones(len(frame)), frame[["x", "z"]]])


def test_the_flat_prior_gives_least_squares_with_its_intervals():
    x, y = design(SMALL), SMALL["y"].to_numpy()
    coef, (squares,), *_ = np.linalg.lstsq(x, y)
    cov, t = squares / 12 * np.linalg.inv(x.T @ x), stats.t.ppf(0.975, 12)
    fit = eb.Regression("y ~ x + z", SMALL, prior=FLAT).fit(seed=1)
    table, predicted, of_mean = fit.summary(), fit.predict(), np.einsum("ij,jk,ik->i", x, cov, x)
    np.testing.assert_allclose(table["upper"][:3], coef + t * np.sqrt(np.diag(cov)))
    np.testing.assert_allclose(
        table.loc["sigma", ["lower", "upper"]], np.sqrt(squares / stats.chi2.ppf([0.975, 0.025], 12))
    )
    np.testing.assert_allclose(predicted["lower"], x @ coef - t * np.sqrt(of_mean))
    np.testing.assert_allclose(predicted["outcome_upper"], x @ coef + t * np.sqrt(of_mean + squares / 12))


@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
def test_the_conjugate_posterior_and_marginal_likelihood_are_the_textbooks():
    x, y, mean, cov = design(SMALL), SMALL["y"].to_numpy(), np.array([45, 1, 0]), np.diag([9, 1, 0.25])
    fit = eb.Regression("y ~ x + z", SMALL, prior=CONJUGATE).fit(draws=20_000, seed=1)
    exact = np.linalg.solve(x.T @ x + np.linalg.inv(cov), x.T @ y + np.linalg.solve(cov, mean))
    table = fit.summary()
    np.testing.assert_allclose(table["mean"][:3], exact)
    marginal = stats.multivariate_t(x @ mean, 8 / 3 * (np.eye(15) + x @ cov @ x.T), df=6)
    assert fit.log_marginal_likelihood() == pytest.approx(marginal.logpdf(y))
    draws = np.concatenate([fit.posterior["coef"], fit.posterior["sigma"].values[..., None]], axis=-1)
    support.assert_mean(draws, table["mean"].to_numpy())
    support.assert_mean((draws - table["mean"].to_numpy()) ** 2, table["sd"].to_numpy() ** 2)
    shortest = fit.summary(hdi=True).loc["sigma"]
    support.assert_mean(((draws[..., 3] > shortest["lower"]) & (draws[..., 3] < shortest["upper"])) * 1.0, 0.95)
    assert shortest["upper"] - shortest["lower"] < table.eval("upper - lower")["sigma"]


@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
def test_a_multivariate_marginal_likelihood_satisfies_bayes_rule():
    prior = {"coef": priors.Normal(0, cov=[[400, 0], [0, 4]], conjugate=True), "cov": priors.InverseWishart(4, 2)}
    x, y, rows = design(SMALL)[:, :2], SMALL[["y", "w"]].to_numpy(), np.diag([400, 4])
    after = np.linalg.inv(x.T @ x + np.linalg.inv(rows))
    coef, cov = after @ x.T @ y, np.array([[4, 1], [1, 2]])
    scale = 2 * np.eye(2) + y.T @ y - coef.T @ np.linalg.solve(after, coef)
    joint = stats.multivariate_normal.logpdf(y - x @ coef, cov=cov).sum() + stats.invwishart.logpdf(
        cov, 4, 2 * np.eye(2)
    )
    joint += stats.matrix_normal.logpdf(coef, rowcov=rows, colcov=cov)
    posterior = stats.invwishart.logpdf(cov, 19, scale) + stats.matrix_normal.logpdf(coef, coef, after, cov)
    fit = eb.MultivariateRegression("y + w ~ x", SMALL, prior=prior).fit(seed=1)
    assert fit.log_marginal_likelihood() == pytest.approx(joint - posterior)
    np.testing.assert_allclose(fit.summary().loc[["cov[y, y]", "cov[w, w]"], "mean"], np.diag(scale) / 16)


@pytest.mark.parametrize("prior", [None, FLAT, {"coef": CONJUGATE["coef"]}])
@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
def test_a_marginal_likelihood_needs_a_stated_proper_prior(prior):
    with pytest.raises(eb.ModelError, match="state in full"):
        eb.Regression("y ~ x + z", SMALL, prior=prior).fit(seed=1).log_marginal_likelihood()


def test_sur_with_equal_terms_is_the_multivariate_regression():
    exact = eb.MultivariateRegression("y + w ~ x + z", SMALL, prior=FLAT).fit(draws=5000, seed=1)
    sampled = eb.SUR(["y ~ x + z", "w ~ x + z"], SMALL, prior=FLAT).fit(draws=5000, seed=1)
    for name in "coef", "cov":
        support.assert_same_mean(exact.posterior[name], sampled.posterior[name])
    width = exact.predict()["outcome_upper"] - exact.predict()["outcome_lower"]
    assert (sampled.predict() - exact.predict()).abs().div(width, level=1).max(axis=None) < 0.07


CENSORED = FRAME.assign(y=FRAME["y"].clip(lower=48))
MODELS = {
    "regression": lambda f, prior=None: eb.Regression("y ~ x + z + g", f, prior=prior),
    "t": lambda f, prior=None: eb.Regression("y ~ x + z + g", f, "t", prior=prior),
    "tobit": lambda f, prior=None: eb.Tobit("y ~ x + z + g", f, f["y"].min(), prior=prior),
    "multivariate": lambda f, prior=None: eb.MultivariateRegression("y + w ~ x + z", f, prior=prior),
    "sur": lambda f, prior=None: eb.SUR(["y ~ x + z + g", "w ~ x"], f, prior=prior),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_default_prior_is_within_a_fifth_of_an_sd_of_flat(name):
    default, flat = (MODELS[name](CENSORED.iloc[:60], prior).fit(ess=8000, seed=1).summary() for prior in (None, FLAT))
    coef = default.index.str.startswith("coef")
    assert ((default["mean"] - flat["mean"]).abs() < 0.2 * flat["sd"])[coef].all()
    np.testing.assert_allclose(default["sd"][coef], flat["sd"][coef], rtol=0.07)


@pytest.mark.parametrize("name", MODELS)
def test_units_origins_and_row_order_change_only_the_units_of_the_answer(name):
    other = CENSORED.assign(y=CENSORED["y"] * 1000 - 7e6, z=CENSORED["z"] / 1e4 + 50).sample(frac=1, random_state=0)
    plain, scaled = (
        MODELS[name](frame).fit(seed=seed).posterior["coef"] for seed, frame in enumerate([CENSORED, other])
    )
    support.assert_same_mean(plain[..., 1:3], scaled[..., 1:3] / [1e3, 1e7])


@given(st.integers(8, 190), st.sampled_from(["conjugate", "flat", "multivariate"]))
def test_an_update_equals_one_fit_to_all_the_data(cut, kind):
    def build(frame):
        if kind == "multivariate":
            prior = {"coef": priors.Normal(0, sd=9, conjugate=True), "cov": priors.InverseWishart(4, 1)}
            return eb.MultivariateRegression("y + w ~ g", frame, prior=prior)
        return eb.Regression("y ~ x + z", frame, prior=CONJUGATE if kind == "conjugate" else FLAT)

    updated, whole = build(FRAME.iloc[:cut]).with_more(FRAME.iloc[cut:])._exact(), build(FRAME)._exact()
    for part in "mean", "df", "scale", "log_marginal_likelihood":
        np.testing.assert_allclose(getattr(updated, part), getattr(whole, part), rtol=1e-9)
    np.testing.assert_allclose(updated.root @ updated.root.T, whole.root @ whole.root.T, rtol=1e-9)


def test_updates_chain_keep_the_first_default_prior_and_need_no_old_rows(tmp_path):
    first = eb.Regression("y ~ center(x) + g", FRAME.iloc[:50]).fit(seed=1)
    first.save(tmp_path / "fit.nc", data=False)
    once = first.update(FRAME.iloc[50:], seed=1)
    twice = eb.load(tmp_path / "fit.nc").update(FRAME.iloc[50:51], seed=1).update(FRAME.iloc[51:], seed=1)
    pd.testing.assert_frame_equal(once.summary()[STATISTICS], twice.summary()[STATISTICS])
    pd.testing.assert_frame_equal(once.model.prior_table(), first.model.prior_table())
    assert len(once.predict()) == 200
    with pytest.raises(eb.ModelError, match="can be updated"):
        MODELS["tobit"](CENSORED).fit(seed=1).update(CENSORED)


def test_a_simulated_transformed_outcome_leaves_no_real_one_behind():
    data = eb.Regression("log(y) ~ x", FRAME).simulate({"coef": [0, 5], "sigma": 0.1}, seed=1).data
    assert list(data) == ["x", "log(y)"]
    support.assert_recovers(eb.Regression("`log(y)` ~ x", data).fit(seed=1).posterior["coef"], [0, 5])


def test_t_errors_shrug_off_outliers():
    spoilt = FRAME.assign(y=FRAME["y"] + 500 * (FRAME["x"] > 1.9))
    support.assert_recovers(
        eb.Regression("y ~ x + z + g", spoilt, "t").fit(seed=1).posterior["coef"], [50, 2, -1, 3, 0]
    )


@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
def test_an_estimated_prior_covariance_makes_the_prior_a_student_t():
    frame, prior = SMALL.iloc[:5], {"coef_cov": priors.InverseWishart(3, 0.3), "variance": priors.InverseGamma(2, 2)}
    draws = eb.Regression("w ~ 0 + x", frame, prior=prior).fit(draws=20_000, seed=1).posterior["coef"][..., 0]
    grid = np.linspace(-30, 30, 20_001)
    squares = ((frame["w"].to_numpy() - np.outer(grid, frame["x"])) ** 2).sum(axis=1)
    density = stats.t.pdf(grid, 3, scale=0.1**0.5) * (2 + squares / 2) ** -4.5
    support.assert_mean(draws, density @ grid / density.sum())


@pytest.mark.parametrize("limits", [(48, None), (None, 50), (46, "top")], ids=str)
def test_a_tobit_agrees_with_maximum_likelihood_and_predicts_the_censored_mean(limits):
    frame = support.table(3000).assign(top=lambda f: 49 + f["z"])
    lower, upper = (frame[limit] if limit == "top" else limit for limit in limits)
    frame["y"] = frame["y"].clip(lower, upper)
    fit = eb.Tobit("y ~ x + z + g", frame, *limits).fit(seed=1)
    best = optimize.minimize(
        lambda p: -fit.model.log_likelihood({"coef": p[:5], "cov": np.exp(p[5:, None])}), [50, 2, -1, 3, 0, 1.4]
    ).x
    table = fit.summary()
    assert (abs(table["mean"] - [*best[:5], np.exp(best[5] / 2)]) < 0.3 * table["sd"]).all()
    support.assert_recovers(fit.posterior["coef"], [50, 2, -1, 3, 0])
    rows = frame.iloc[:5].drop(columns="y")
    new = fit.posterior_predictive(rows, draws=20_000, seed=1)
    assert (
        abs(new.mean("draw") - fit.predict(rows)["mean"]) <= support.ERRORS * new.std("draw") / 20_000**0.5 + 1e-3
    ).all()


def test_a_tobit_with_one_row_censored_fifty_sds_out_is_finite():
    frame = pd.DataFrame({"y": np.r_[0, np.random.default_rng(0).normal(50, 1, 20_000)]})
    assert eb.estimate(eb.Tobit("y ~ 1", frame).fit(seed=1), "coef[Intercept]") == pytest.approx(50, abs=0.05)


def test_a_tobit_term_seen_only_in_censored_rows_is_left_to_the_prior():
    frame = CENSORED.assign(idle=(CENSORED["y"] == 48) & (CENSORED["x"] < -1))
    with pytest.warns(eb.DataWarning, match="'idle'.*prior"):
        eb.Tobit("y ~ x + idle", frame, 48)
    with pytest.raises(eb.ModelError, match="'idle'.*flat prior"):
        eb.Tobit("y ~ x + idle", frame, 48, prior=FLAT)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: eb.Regression("y ~ x + I(2 * x)", FRAME), eb.ModelError, "'x', 'I.2 . x.' are collinear"),
        (lambda: eb.Regression("y ~ x + one", FRAME.assign(one=3)), eb.ModelError, "'Intercept', 'one' are collinear"),
        (lambda: eb.Regression("y ~ x", FRAME.assign(y=2)), eb.DataError, "'y' is 2 in every row"),
        (lambda: eb.Regression("y ~ x", FRAME.assign(y=FRAME["x"] * 3)), eb.DataError, "exactly"),
        (lambda: eb.Regression("y ~ x + y", FRAME), eb.ModelError, "among its own terms"),
        (lambda: eb.Regression("g ~ x", FRAME), eb.DataError, "'g' is not one column of numbers"),
        (lambda: eb.Regression("log(x) ~ z", FRAME), eb.DataError, "not finite in the row with index 1"),
        (lambda: eb.Regression("x + z", FRAME), eb.ModelError, "needs an outcome"),
        (lambda: eb.Regression("y + w ~ x", FRAME), eb.ModelError, "several outcomes"),
        (lambda: eb.Regression("log(y) - log(z) ~ x", FRAME), eb.ModelError, r"I\(log\(y\) - log\(z\)\)"),
        (lambda: eb.Regression("(y + 1) ~ x", FRAME), eb.ModelError, "inside I"),
        (lambda: eb.Regression("y ~ x / 1000", FRAME), eb.ModelError, "inside I"),
        (lambda: eb.Regression("y ~ Intercept", FRAME.assign(Intercept=FRAME["x"])), eb.ModelError, "Rename"),
        (lambda: eb.SUR(["y ~ x + w", "w ~ z + log(y)"], FRAME), eb.ModelError, "simultaneous"),
        (lambda: eb.Regression("y ~ 0", FRAME), eb.ModelError, "no terms"),
        (lambda: eb.Regression("y ~ x + z", FRAME.iloc[:3]), eb.DataError, "too few"),
        (lambda: eb.Regression("y ~ x", FRAME, df=3), eb.ModelError, "df needs"),
        (lambda: eb.Regression("y ~ x", FRAME, prior=CONJUGATE), eb.ModelError, "shape"),
        (lambda: eb.Regression("y ~ x", FRAME, prior={"variance": priors.Normal(sd=1)}), eb.ModelError, "InverseGamma"),
        (lambda: eb.Tobit("y ~ x", FRAME.assign(y=0)), eb.DataError, "censored in every row"),
        (lambda: eb.Tobit("w ~ x", FRAME), eb.DataError, "beyond its limit.*lower is 0"),
        (lambda: eb.Tobit("y ~ x", FRAME, 5, 1), eb.DataError, "not below the upper"),
        (lambda: eb.Tobit("y ~ x", FRAME, "floor"), eb.DataError, "no column 'floor'"),
        (lambda: eb.Tobit("y ~ x", SMALL.assign(y=[0] * 7 + [1] + [0] * 7), prior=FLAT), eb.ModelError, "no posterior"),
        (lambda: eb.SUR("y ~ x", FRAME), eb.ModelError, "list of at least two"),
        (lambda: eb.SUR(["y ~ x", "y ~ z"], FRAME), eb.ModelError, "repeated"),
        (lambda: eb.SUR(["y ~ x + z", "w ~ g"], FRAME.iloc[:6], prior=FLAT), eb.ModelError, "no posterior"),
        (
            lambda: eb.SUR(["y ~ x", "w ~ z"], FRAME, prior={"cov": priors.InverseWishart(4, [[1, 2], [2, 1]])}),
            eb.ModelError,
            "positive definite",
        ),
        (lambda: eb.MultivariateRegression("y + I(1 - y) ~ x", FRAME), eb.DataError, "collinear"),
    ],
)
def test_bad_input_is_explained(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_a_matrix_with_labels_goes_by_them(panel):
    cov = pd.DataFrame(np.diag([9.0, 4, 1]), *[["I(x**2)", "x", "Intercept"]] * 2)

    def build(matrix):
        return eb.Regression("price ~ x + I(x**2)", panel, prior={"coef": eb.priors.Normal(0, cov=matrix)})

    assert build(cov).prior_table()["sd"].tolist()[:3] == [1, 2, 3]
    with pytest.raises(eb.ModelError, match="Did you mean 'Intercept'"):
        build(cov.rename(index={"Intercept": "Intercpt"}))


def test_a_system_that_transforms_an_outcome_is_simulated_with_the_new_one(panel):
    model = eb.SUR(["x ~ 1", "price ~ 0 + I(x**2)"], panel)
    data = model.simulate({"coef": [5, 2], "cov": np.diag([1, 1e-8])}, seed=1).data
    assert data["x"].mean() == pytest.approx(5, abs=0.1)
    np.testing.assert_allclose(data["price"], 2 * data["x"] ** 2, atol=1e-3)


def test_the_default_interval_of_sigma_allows_for_the_terms():
    frame = support.table(200).assign(g=np.arange(200) // 2)
    squares = ((frame["y"] - frame.groupby("g")["y"].transform("mean")) ** 2).sum()
    sigma = eb.Regression("y ~ C(g)", frame).fit(seed=1).summary().loc["sigma", ["lower", "upper"]]
    np.testing.assert_allclose(sigma, np.sqrt(squares / stats.chi2.ppf([0.975, 0.025], 100)))
