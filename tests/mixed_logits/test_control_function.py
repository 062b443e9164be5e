"""An endogenous price, constraints for the pooled logit, and covariates that act on some terms."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import econbayes as eb
from econbayes import priors
from econbayes.inference.sampler import run_sweeps

import support
from joint import joint_test

FORMULA = "x + [price ~ cost]"
PRODUCTS = pd.DataFrame({"x": [0.0, 1.0, -0.5], "price": [2.0, 3.5, 1.5]})


def shocked(units=250, tasks=12, sd=0.0, seed=0):
    """A shock raises the price by 1 and utility by 1.2. The price's own coefficient is −1."""
    frame, rng = support.design(units, tasks, 3, seed), np.random.default_rng(seed + 1)
    cost, shock = rng.normal(size=len(frame)), rng.normal(0, 0.5, len(frame))
    frame = frame.assign(cost=cost, price=2.5 + 0.2 * frame["x"] + 0.5 * cost + shock)
    coef = rng.normal([1, -1], sd, (units, 2))[frame["id"]]
    return support.choose(frame, (frame[["x", "price"]] * coef).sum(axis=1) + 1.2 * shock, seed + 2)


@pytest.fixture(scope="module", params=[(eb.MultinomialLogit, 0.0), (eb.HierarchicalLogit, 0.4)], ids=str)
def case(request):
    kind, sd = request.param
    frame = shocked(sd=sd)
    return kind, frame, kind(FORMULA, support.choices(frame)).fit(seed=1)


def test_the_plain_logit_is_biased_and_the_control_function_is_not(case):
    kind, frame, fit = case
    plain = kind("x + price", support.choices(frame)).fit(seed=1).summary().loc["coef[price]"]
    assert plain["mean"] + 1 > 8 * plain["sd"]
    assert fit.model.terms == ["x", "price", "shock(price)", "price~Intercept", "price~x", "price~cost"]
    support.assert_recovers(fit.posterior["coef"], [1, -1, 1.2, 2.5, 0.2, 0.5])


def test_a_prediction_is_causal_averages_over_the_shocks_and_needs_no_instrument(case):
    kind, frame, fit = case
    shares = eb.Market(fit, PRODUCTS).shares()["mean"]
    rng, sd = np.random.default_rng(0), 0.4 * (kind is eb.HierarchicalLogit)
    utility = rng.normal([1, -1], sd, (50_000, 2)) @ PRODUCTS.T.to_numpy() + rng.normal(0, 0.6, (50_000, 3))
    np.testing.assert_allclose(shares, softmax(utility, axis=1).mean(axis=0), atol=0.02)
    np.testing.assert_allclose(fit.predict(PRODUCTS.assign(task=0))["mean"], shares, atol=0.02)
    pd.testing.assert_frame_equal(fit.predict(), fit.predict(frame.drop(columns="cost")))


def test_a_fit_is_saved_extended_validated_and_reported(case, tmp_path):
    kind, frame, fit = case
    fit.save(tmp_path / "fit.nc")
    support.assert_same_fit(fit, again := eb.load(tmp_path / "fit.nc"))
    support.assert_same_draws(again.extend(ess=500), fit.extend(ess=500))
    eb.report(again, tmp_path / "report.html")
    assert "first-stage F" in (tmp_path / "report.html").read_text("utf-8")
    models = {name: kind(name, support.choices(frame)) for name in ("x + price", FORMULA)}
    assert eb.holdout(models, last=3).index[0] == FORMULA


def test_the_first_stage_adds_its_uncertainty_and_counts_a_shared_offer_once():
    """Forty markets, each seen by every unit, leave the first stage far less sure than the choices."""
    markets = shocked(units=1, tasks=40).drop(columns=["id", "chosen"])
    frame = markets.merge(pd.DataFrame({"id": range(300)}), how="cross")
    shock = frame["price"] - 2.5 - 0.2 * frame["x"] - 0.5 * frame["cost"]
    frame = support.choose(frame, frame["x"] - frame["price"] + 1.2 * shock)
    fit = eb.MultinomialLogit(FORMULA, support.choices(frame)).fit(seed=1)
    z = np.column_stack([np.ones(len(markets)), markets[["x", "cost"]]])
    first = np.linalg.lstsq(z, markets["price"])
    sds = np.sqrt(np.diag(np.linalg.inv(z.T @ z)) * first[1] / (len(z) - 5))
    np.testing.assert_allclose(fit.posterior["coef"][..., 3:].std(["chain", "draw"]), sds, rtol=0.15)
    frame["residual"] = frame["price"] - first[0][0] - frame[["x", "cost"]] @ first[0][1:]
    two_steps = eb.MultinomialLogit("x + price + residual", support.choices(frame)).fit(seed=1)
    assert fit.summary().loc["coef[price]", "sd"] > 3 * two_steps.summary().loc["coef[price]", "sd"]
    support.assert_recovers(fit.posterior["coef"][..., :3], [1, -1, 1.2])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("x + [price ~ income]", {}, "never differ between the alternatives"),
        ("x + [price ~ I(2 * x)]", {}, "combinations of the other terms"),
        ("x + [brand ~ cost]", {}, "not a factor"),
        ("[price + x ~ cost]", {}, "one endogenous attribute"),
        ("x * [price ~ cost]", {}, "one endogenous attribute"),
        ("x + [price ~ log(price + 9)]", {}, "cannot depend on"),
        ("x + [price ~ copy]", {}, "no shock"),
        ("x + [price ~ gappy]", {}, "'gappy' is missing"),
        (FORMULA, {"wtp": "price"}, "In place of wtp"),
        (FORMULA, {"prior": {"coef": priors.Flat()}}, "no flat prior"),
        ("x + price", {"covariates": "(income | prise)"}, "not a term of the formula"),
        ("x + price", {"covariates": "(income | x)", "common": "x"}, "only on common terms"),
        ("x + price", {"covariates": "cost * (income | x)"}, "with a \\+"),
    ],
)
def test_bad_input_is_named(formula, options, message):
    frame = shocked(30)
    frame = frame.assign(copy=frame["price"], gappy=frame["cost"].mask(frame.index == 5))
    with pytest.raises(eb.Error, match=message):
        eb.HierarchicalLogit(formula, support.choices(frame), **options)


def test_weak_instruments_and_other_models_are_told():
    choices = support.choices((frame := shocked(30)).assign(noise=np.random.default_rng(9).normal(size=len(frame))))
    with pytest.warns(eb.DataWarning, match="instruments are weak"):
        eb.MultinomialLogit("x + [price ~ noise]", choices)
    with pytest.raises(eb.ModelError, match="take instruments"):
        eb.LatentClassLogit(FORMULA, choices)


def test_pooled_constraints_hold_in_every_clustered_draw_and_change_little_where_they_are_idle(tmp_path):
    choices = support.choices(support.panel(150, 10, 3))
    free = eb.MultinomialLogit("brand + x + price", choices).fit(seed=1)
    bound = eb.MultinomialLogit("brand + x + price", choices, signs={"price": "-"}, order={"brand": list("cab")})
    coef = (fit := bound.fit(seed=1)).posterior["coef"].values
    assert coef[..., 0].min() > 0 > coef[..., 1].max()
    np.testing.assert_allclose(fit.summary().iloc[2:, :2], free.summary().iloc[2:, :2], rtol=0.15)
    fit.save(tmp_path / "fit.nc")
    support.assert_same_fit(fit, eb.load(tmp_path / "fit.nc"))


@pytest.mark.parametrize("signs", [None, {"price": "-"}])
def test_a_covariate_acts_only_on_its_terms(signs, tmp_path):
    frame, rng = support.design(300, 10, 3), np.random.default_rng(3)
    frame["age"] = frame["income"] + rng.normal(0, 8, 300)[frame["id"]]
    coef = rng.normal([1, -1], 0.3, (300, 2))[frame["id"]] + 0.02 * (frame[["age", "income"]] - 50).to_numpy()
    frame = support.choose(frame, (frame[["x", "price"]] * coef).sum(axis=1))
    fit = support.fit(frame, covariates="(income | price) + (age | x)", signs=signs)
    effects = fit.posterior["covariate_effect"].values
    assert not effects[..., [0, 1], [0, 1]].any()
    support.assert_recovers(effects[..., [0, 1], [1, 0]], 0.02)
    assert len(fit.summary().filter(like="covariate_effect", axis=0)) == 2
    fit.save(tmp_path / "fit.nc")
    support.assert_same_draws(eb.load(tmp_path / "fit.nc").extend(ess=500), fit.extend(ess=500))
    model = eb.load(tmp_path / "fit.nc").model
    wider = model.with_terms("x + price + x:price", model.choices, ["x:price"]).hierarchy.population
    assert (wider.covariates, wider.acts.tolist()) == (["income", "age"], [[False, True, False], [True, False, False]])
    assert model.with_terms("price", model.choices, []).hierarchy.population.covariates == ["income"]


def few_offers():
    """With two instruments, whose first stage is unsure enough for its product with the shock to matter."""
    return support.choices(shocked(8, 2).assign(tax=lambda rows: np.sin(rows.index)), chosen=None, outside="c")


TIGHT = {"coef": priors.Normal(0.2, sd=1.0)}
JOINT = {
    "pooled": lambda: eb.MultinomialLogit("[price ~ cost + tax]", few_offers(), signs={"price": "-"}),
    "pooled with an order": lambda: eb.MultinomialLogit(
        "brand + x", few_offers(), order={"brand": ["b", "a"]}, prior=TIGHT
    ),
    "hierarchical": lambda: eb.HierarchicalLogit(
        "[price ~ cost + tax]",
        few_offers(),
        covariates="(income | price)",
        prior=TIGHT | {"coef_cov": priors.HalfT(4, 0.7), "covariate_effect": priors.Normal(0, sd=0.05)},
    ),
}


@pytest.mark.parametrize("replications", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", JOINT)
@pytest.mark.filterwarnings("ignore:The instruments are weak")
def test_the_sampler_keeps_the_joint_distribution(case, replications):
    def statistics(parameters):
        return {name: parameters[name] for name in ("coef", "component_mean", "covariate_effect") if name in parameters}

    table = joint_test(JOINT[case](), {"sweep": run_sweeps}, replications, 1, statistics)["sweep"]
    assert support.passes(table), table.sort_values("z", key=abs).tail()
    assert table["moved"].median() > 0.9
