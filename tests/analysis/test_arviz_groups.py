"""The further groups of `to_datatree` are what ArviZ's functions need."""

import arviz_stats
import numpy as np
import pytest

import econbayes as eb

import support

FRAME, CHOICES = support.table(rows=160), support.choices(support.panel(units=30, tasks=6, alternatives=3))
MODELS = {
    "regression": lambda: eb.Regression("y ~ x", FRAME, prior={"coef": eb.priors.Normal(0, sd=200)}),
    "clustered": lambda: eb.Probit("I(y > 49) ~ x", FRAME, clustered="id"),
    "system": lambda: eb.SUR(["y ~ x", "w ~ z"], FRAME),
    "unit effects": lambda: eb.Probit("I(y > 49) ~ x + (1 | id)", FRAME),
    "hierarchical regression": lambda: eb.HierarchicalRegression("y ~ x", FRAME, "id"),
    "mixture": lambda: eb.NormalMixture(["y"], FRAME.assign(y=FRAME["y"] + 20 * (FRAME["x"] > 0))),
    "pooled logit": lambda: eb.MultinomialLogit("x + price", CHOICES),
    "hierarchical logit": lambda: eb.HierarchicalLogit("x + price", CHOICES),
}


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("name", MODELS)
def test_arviz_reproduces_our_leave_one_out_and_has_replicas_and_priors(name):
    fit = MODELS[name]().fit(seed=1)
    tree = fit.to_datatree(log_likelihood=True, log_prior=True, posterior_predictive=True, prior=True)
    assert arviz_stats.loo(tree, reff=1).elpd == pytest.approx(eb.compare(fit)["elpd"].item(), abs=1)
    observed, replicas = tree["observed_data"]["outcome_value"], tree["posterior_predictive"]["outcome_value"]
    assert replicas.shape == (*tree["posterior"].dataset[["chain", "draw"]].sizes.values(), *observed.shape)
    assert float(replicas.mean()) == pytest.approx(float(observed.mean()), abs=0.1 * float(observed.std()))
    assert set(tree["prior"].dataset) <= set(fit.posterior)
    assert np.isfinite(arviz_stats.psense(tree, var_names=list(fit.posterior)[:1]).to_array().max())
    assert all(part.dims == ("chain", "draw") for part in tree["log_prior"].dataset.values())
