import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import econbayes as eb
from econbayes import priors

import support


def pooled(frame, formula="x + price", prior=None, **roles):
    return eb.MultinomialLogit(formula, support.choices(frame, **roles), prior=prior)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
def test_a_skewed_posterior_matches_quadrature(flat):
    frame = support.panel(units=1, tasks=15, alternatives=3)
    prior = priors.Flat() if flat else priors.Normal([0, 1], sd=[2, 1.5])
    draws = pooled(frame, prior={"coef": prior}).fit(draws=10_000, seed=1, progress=False).posterior["coef"].values
    grid = np.stack(np.meshgrid(*[np.linspace(-12, 12, 400)] * 2), axis=-1).reshape(-1, 2)
    utility = grid @ frame[["x", "price"]].to_numpy().T
    density = utility[:, frame["chosen"] == 1].sum(axis=1) - logsumexp(utility.reshape(-1, 15, 3), axis=2).sum(axis=1)
    density += 0 if flat else stats.norm.logpdf(grid, [0, 1], [2, 1.5]).sum(axis=1)
    for power in 1, 2, 3:
        support.assert_mean(draws**power, np.exp(density - logsumexp(density)) @ grid**power)


def test_data_without_a_unit_column_recover_the_truth():
    frame = (
        support.panel(units=3000, tasks=1, alternatives=(2, 5), sd=0).assign(task=lambda f: f["id"]).drop(columns="id")
    )
    fit = pooled(frame, unit=None).fit(seed=1, progress=False)
    support.assert_recovers(fit.posterior["coef"], [1, -1])
    np.testing.assert_allclose(fit.predict()["mean"].groupby(frame["task"]).sum(), 1)


def test_the_default_prior_is_close_to_flat(panel):
    few = panel[panel["id"] < 20]
    default, flat = (
        pooled(few, "brand + x + price", prior).fit(ess=4000, seed=1).summary()
        for prior in (None, {"coef": priors.Flat()})
    )
    assert ((default["mean"] - flat["mean"]).abs() < 0.2 * flat["sd"]).all()


def separated(kind):
    frame = support.design(units=60)
    if kind == "never chosen":
        return support.choose(frame, frame["x"] - 99 * (frame["brand"] == "c")), "brand + x", r"terms 'brand\[T.c\]':"
    frame = support.choose(frame, frame["x"])
    return frame.assign(coupon=frame["chosen"] * (frame["id"] == 7)), "coupon + x", "terms 'coupon':"


@pytest.mark.parametrize("kind", ["never chosen", "decides"])
@pytest.mark.parametrize("family", [eb.MultinomialLogit, eb.HierarchicalLogit])
def test_separation_is_finite_with_a_warning_and_refused_under_a_flat_prior(family, kind):
    frame, formula, names = separated(kind)
    with pytest.warns(eb.DataWarning, match=f"{names}.*prior"):
        model = family(formula, support.choices(frame))
    assert np.isfinite(model.fit(seed=1, progress=False).summary().to_numpy()).all()
    with pytest.raises(eb.ModelError, match=f"{names}.*flat prior"):
        family(formula, support.choices(frame), prior={"coef": priors.Flat()})


@pytest.mark.parametrize("kind", ["never chosen", "decides"])
def test_separation_is_found_in_a_table_that_counts_as_large(kind, monkeypatch):
    monkeypatch.setattr("econbayes.models.choice.model._MANY_ROWS", 0)
    frame, formula, names = separated(kind)
    with pytest.raises(eb.ModelError, match=f"{names}.*flat prior"):
        pooled(frame, formula, {"coef": priors.Flat()})


@pytest.mark.parametrize("counts_as_large", [False, True])
def test_one_exception_among_thousands_of_rows_is_no_separation(counts_as_large, monkeypatch):
    if counts_as_large:
        monkeypatch.setattr("econbayes.models.choice.model._MANY_ROWS", 0)
    frame = support.design(units=300)
    frame = support.choose(
        frame, frame["x"] + 99 * (frame["brand"] == "c") * np.where((frame["id"] == 151) & (frame["task"] == 5), 1, -1)
    )
    assert pooled(frame, "brand + x", {"coef": priors.Flat()}).fit(seed=1).converged


def test_simulation_follows_the_stated_truth():
    model = pooled(support.design(), chosen=None)
    data, truth = model.simulate({"coef": {"price": -2, "x": 0.5}}, seed=1)
    support.assert_recovers(eb.MultinomialLogit("x + price", data).fit(seed=1).posterior["coef"], [0.5, -2])
    assert truth["coef"].sel(term="price") == -2
    with pytest.raises(eb.DataError, match="no choices to fit"):
        model.fit()
