import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import econbayes as eb
from econbayes import priors
from econbayes.inference.executors.threads import ThreadExecutor
from econbayes.inference.sampler import Start
from econbayes.models.index_sampler import _evaluate
from econbayes.models.orthants import log_orthant

import support

FRAME = support.outcomes()
TRUTH = [0.3, 0.8, -0.4, 0.5, 0]
MODELS = {
    "probit": lambda frame, **options: eb.Probit("probit ~ x + z + g", frame, **options),
    "logit": lambda frame, **options: eb.Logit("logit ~ x + z + g", frame, **options),
    "ordered": lambda frame, **options: eb.OrderedProbit("rating ~ x + z + g", frame, **options),
    "poisson": lambda frame, **options: eb.Poisson("poisson ~ x + z + g", frame, "log(years)", **options),
    "spread": lambda frame, **options: eb.NegativeBinomial("spread ~ x + z + g", frame, "log(years)", **options),
    "both": lambda frame, **options: eb.MultivariateProbit(["probit ~ x + z + g", "second ~ x"], frame, **options),
}
SINGLE = list(MODELS)[:-1]


@pytest.fixture(scope="module")
def fits():
    return {name: build(FRAME).fit(seed=1) for name, build in MODELS.items()}


def test_the_truth_is_recovered(fits):
    for name in "probit", "logit", "poisson", "spread":
        support.assert_recovers(fits[name].posterior["coef"], TRUTH)
    support.assert_recovers(fits["spread"].posterior["dispersion"], 2)
    support.assert_recovers(fits["ordered"].posterior["coef"], TRUTH[1:])
    support.assert_recovers(fits["ordered"].posterior["cutpoints"], [-1.3, -0.3, 0.2])
    support.assert_recovers(fits["both"].posterior["coef"], [*TRUTH, 0, -0.5])
    support.assert_recovers(fits["both"].posterior["cov"][..., 0, 1], 0.6)


@pytest.mark.parametrize("name", SINGLE)
def test_the_kernel_has_numpys_density_and_its_gradient_far_from_the_mode_too(name):
    model, rng = MODELS[name](FRAME), np.random.default_rng(0)
    (chain,) = model.start_chains(Start([np.random.SeedSequence(0)], 0, ThreadExecutor()))

    def ours(theta):
        return _evaluate(chain._target, theta, gradient := np.zeros(len(theta)), np.zeros((0, 16))), gradient

    def numpys(theta):
        draws = chain._coordinates.to_user(theta[None])
        jacobian = theta[-1] if name == "spread" else theta[-2:].sum() * (name == "ordered")
        return model.log_prior_density(draws)[0] + jacobian + sum(own.sum() for _, own in model.log_likelihoods(draws))

    start = chain._state.coef[0]
    for size, last in (0.1, 0), (0.3, 14 * (name == "spread")), (1 if name in ("poisson", "spread") else 15, 0):
        theta, step = (
            start + size * rng.normal(size=len(start)) * (np.arange(len(start)) < 4),
            rng.normal(size=len(start)),
        )
        theta[-1] += last
        assert ours(theta)[0] - ours(start)[0] == pytest.approx(numpys(theta) - numpys(start), rel=1e-6, abs=1e-4)
        assert ours(theta)[1] @ step == pytest.approx(
            (ours(theta + 1e-6 * step)[0] - ours(theta - 1e-6 * step)[0]) / 2e-6, rel=1e-4
        )


def test_a_proportion_has_its_beta_posterior_and_a_rate_its_gamma():
    flat = {"coef": priors.Flat()}
    share = special.expit(
        eb.Logit("y ~ 1", pd.DataFrame({"y": [1] * 9 + [0] * 3}), prior=flat).fit(seed=1).posterior["coef"]
    )
    support.assert_mean(np.concatenate([share, share**2], axis=-1), [stats.beta(9, 3).moment(k) for k in (1, 2)])
    rate = np.exp(eb.Poisson("y ~ 1", pd.DataFrame({"y": [0, 3, 1, 2]}), prior=flat).fit(seed=1).posterior["coef"])
    support.assert_mean(np.concatenate([rate, rate**2], axis=-1), [6 / 4, 6 * 7 / 16])


@pytest.mark.parametrize("name", MODELS)
def test_units_origins_base_levels_and_row_order_change_nothing(fits, name):
    frame = FRAME.assign(x=FRAME["x"] * 1e4, z=FRAME["z"] + 1e6, g=FRAME["g"].replace("a", "d"))[::-1]
    ours, theirs = (own.posterior["coef"] for own in (fits[name], MODELS[name](frame).fit(seed=2)))
    at = [0, 1] if name == "ordered" else [1, 2]
    support.assert_same_mean(ours[..., at], theirs[..., at] * [1e4, 1])


@pytest.mark.parametrize("name", SINGLE)
def test_the_default_is_near_the_flat_prior(fits, name):
    flat, ours = MODELS[name](FRAME, prior={"coef": priors.Flat()}).fit(seed=2).summary(), fits[name].summary()
    assert ((ours["mean"] - flat["mean"]).abs() < 0.2 * flat["sd"]).all()


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_is_saved_predicts_simulates_and_reports(fits, name, tmp_path):
    fits[name].save(tmp_path / "fit.nc")
    support.assert_same_fit(fit := eb.load(tmp_path / "fit.nc"), fits[name])
    replicas, mean = fit.posterior_predictive(draws=400, seed=1), fit.predict()["mean"].to_numpy()
    means = replicas.mean("row").values[None]
    support.assert_mean(means, (mean @ np.arange(4) if name == "ordered" else mean).mean(axis=0))
    data, truth = fit.model.simulate(fit.posterior.isel(chain=0, draw=0), seed=1)
    support.assert_recovers(MODELS[name](data).fit(seed=1).posterior["coef"], truth["coef"])
    assert np.isfinite(fit.model.prior_predictive(5, seed=1)).all()
    eb.report(fit, tmp_path / "report.xlsx")
    assert ("Marginal effects" in pd.read_excel(tmp_path / "report.xlsx", None, engine="openpyxl")) == (name != "both")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: eb.Probit("rating ~ x", FRAME.assign(rating=FRAME["logit"] + 1)), "has '2' in the row with index"),
        (lambda: eb.Logit("I(2 * logit) ~ x", FRAME), "must be 0 or 1, but is 2 in"),
        (lambda: eb.MultivariateProbit(["logit ~ x", "g ~ x"], FRAME), "has 'a'"),
        (lambda: eb.Poisson("I(poisson - 1) ~ x", FRAME), "must be a count.*but is -1 in"),
        (lambda: eb.NegativeBinomial("years ~ x", FRAME), "must be a count.*but is 5.09"),
        (lambda: eb.OrderedProbit("g ~ x", FRAME), "'a', 'b', 'c', which have no order"),
        (lambda: eb.OrderedProbit("g ~ x", FRAME, ["b", "a"]), "is 'c' in the row with index 2"),
        (lambda: eb.OrderedProbit("y ~ x", FRAME), "400 different values"),
        (lambda: eb.Probit("I(x > 99) ~ z", FRAME), "is 0 in every row"),
    ],
    ids=range(9),
)
def test_an_outcome_of_the_wrong_kind_is_named(build, message):
    with pytest.raises(eb.DataError, match=message):
        build()


def test_an_ordered_scale_of_text_is_its_numbers(fits):
    order = ["poor", "fair", "good", "best"]
    frame = FRAME.assign(rating=np.take(order, FRAME["rating"] - 1))
    for data, given in (frame, order), (frame.astype({"rating": pd.CategoricalDtype(order, ordered=True)}), None):
        fit = eb.OrderedProbit("rating ~ 0 + x + z + g", data, given).fit(seed=1)
        np.testing.assert_allclose(fit.posterior["cutpoints"], fits["ordered"].posterior["cutpoints"])
    assert fit.predict()["mean"].columns.tolist() == order
    shares = eb.OrderedProbit("rating ~ 1", FRAME).fit(seed=1).predict(FRAME[:1])["mean"].iloc[0]
    np.testing.assert_allclose(shares, FRAME["rating"].value_counts(normalize=True).sort_index(), atol=0.005)


@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
@pytest.mark.parametrize("model", [eb.Probit, eb.Logit, eb.Poisson, eb.OrderedProbit])
def test_a_separated_term_is_finite_and_every_verdict_says_that_the_prior_drives_it(model, tmp_path):
    frame = FRAME.assign(logit=FRAME["logit"] * (FRAME["g"] != "c"))
    with pytest.warns(eb.DataWarning, match=r"no bound on the terms 'g\[T.c\]'"):
        fit = model("logit ~ x + g", frame).fit(seed=1)
    fit.save(tmp_path / "fit.nc")
    assert fit.converged
    assert "Caution: The data set no bound" in eb.load(tmp_path / "fit.nc").summary().verdict
    with pytest.raises(eb.ModelError, match="flat prior"):
        model("logit ~ x + g", frame, prior={"coef": priors.Flat()})


def test_a_poisson_warns_of_overdispersion_and_a_negative_binomial_copes_without_it(fits):
    with pytest.warns(eb.DataWarning, match="Fit a NegativeBinomial"):
        eb.Poisson("spread ~ x + z + g", FRAME, "log(years)").fit(seed=1)
    wider = eb.NegativeBinomial("poisson ~ x + z + g", FRAME, "log(years)").fit(seed=1).summary()[:5]
    assert (wider["sd"] < 1.25 * fits["poisson"].summary()["sd"]).all()


def test_an_orthants_probability_is_scipys():
    rng = np.random.default_rng(0)
    root, means = rng.normal(size=(3, 5)), rng.normal(size=(6, 3))
    exact = stats.multivariate_normal(cov=root @ root.T, seed=0).cdf(means)
    np.testing.assert_allclose(np.exp(log_orthant(means[:, None], (root @ root.T)[None])[:, 0]), exact, atol=0.004)


@pytest.fixture(scope="module")
def probit_choices():
    frame, rng = support.design(units=900, tasks=1, alternatives=3), np.random.default_rng(0)
    errors = np.pad(rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1.5]], 900), [(0, 0), (1, 0)])
    frame = frame.assign(utility=frame["x"] + 0.5 * (frame["brand"] == "c") + errors.ravel()).drop(range(0, 900, 7))
    return support.choices(frame.assign(chosen=frame["utility"] == frame.groupby("id")["utility"].transform("max")))


def test_a_multinomial_probit_recovers_the_truth_whatever_its_base(probit_choices, tmp_path):
    fit, other = (eb.MultinomialProbit("brand + x", probit_choices, base).fit(seed=1) for base in (None, "c"))
    support.assert_recovers(fit.posterior["coef"], [0, 0.5, 1])
    support.assert_recovers(fit.posterior["cov"][..., 1, :], [0.6, 1.5])
    support.assert_same_mean(*(own.posterior["coef"][..., :2] / own.posterior["coef"][..., 2] for own in (fit, other)))
    fit.save(tmp_path / "fit.nc")
    support.assert_same_fit(eb.load(tmp_path / "fit.nc"), fit)
    rng, frame = np.random.default_rng(0), probit_choices.frame
    replicas = [
        fit.model.simulate(fit.posterior.isel(chain=0, draw=at), at).data.frame for at in rng.integers(1000, size=40)
    ]
    shares = np.array([own.groupby("brand")["chosen"].mean() for own in replicas])
    support.assert_mean(shares[None], fit.predict()["mean"].groupby(frame["brand"]).mean())
    eb.report(fit, tmp_path / "report.html", holdout=False)
    assert "Market simulator" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_default_stays_weak_for_a_skewed_column_and_for_powers_of_years():
    rng = np.random.default_rng(0)
    frame = FRAME.assign(income=np.exp(rng.normal(8, 3, 400)), year=rng.integers(1990, 2020, 400))
    frame["rich"] = 1e-4 * frame["income"] + rng.logistic(size=400) > 1
    for formula in "rich ~ income", "logit ~ year + I(year**2) + I(year**3)":
        ours, flat = (
            eb.Logit(formula, frame, prior=own).fit(seed=1).summary() for own in (None, {"coef": priors.Flat()})
        )
        assert ((ours["mean"] - flat["mean"]).abs() < 0.2 * flat["sd"]).all()
