import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import econbayes as eb
from econbayes import priors

import support

FORMULA = "brand + price + display"


@pytest.fixture(scope="module")
def choices():
    return eb.ChoiceData(eb.datasets.cracker(), unit="id", task="trip", alternative="brand", chosen="chosen")


@pytest.fixture(scope="module")
def clustered(choices):
    return eb.MultinomialLogit(FORMULA, choices).fit(seed=1)


def test_a_panels_sds_are_the_standard_errors_by_household(clustered, choices):
    x, summary = clustered.model.tasks.matrix.reshape(-1, 4, 5), clustered.summary()
    chances = softmax(x @ summary["mean"].to_numpy(), axis=1)
    gaps = x - np.einsum("tj,tjk->tk", chances, x)[:, None]
    bread = np.linalg.inv(np.einsum("tj,tjk,tjl->kl", chances, gaps, gaps))
    scores = pd.DataFrame(gaps.reshape(-1, 5)[choices.is_chosen]).groupby(choices.unit_of_task).sum().to_numpy()
    # The corrections for leverage and for the few clusters only add to the plain sandwich.
    ratios = summary["sd"] / np.sqrt(np.diag(bread @ scores.T @ scores @ bread))
    assert ratios.between(0.95, 1.2).all(), ratios
    plain = eb.MultinomialLogit(FORMULA, choices, clustered=False).fit(seed=1)
    np.testing.assert_allclose(plain.summary()["sd"], np.sqrt(np.diag(bread)), rtol=0.06)
    assert plain.posterior.equals(clustered.unclustered().posterior)
    assert ("clustered by id" in repr(clustered), "clustered" in repr(plain)) == (True, False)


def test_the_normal_approximation_is_clustered_too(clustered):
    sds = np.sqrt(np.diag(eb.normal_approximation(clustered.model).cov))
    np.testing.assert_allclose(sds, clustered.summary()["sd"], rtol=0.08)


def test_a_clustered_fit_is_saved_and_extended_without_being_widened_twice(clustered, tmp_path):
    clustered.save(tmp_path / "fit.nc")
    longer = eb.load(tmp_path / "fit.nc").extend(500)
    assert longer.posterior.equals(clustered.model.fit(seed=1, draws=clustered.sweeps + 500).posterior)
    np.testing.assert_allclose(longer.summary()["sd"], clustered.summary()["sd"], rtol=0.08)


@pytest.mark.parametrize("model", [eb.MultinomialLogit, eb.MultinomialProbit])
def test_repeating_every_answer_four_times_adds_no_precision(model):
    frame = support.panel(units=400, tasks=1, alternatives=3, sd=0)
    repeated = pd.concat([frame.assign(task=task) for task in range(4)], ignore_index=True)
    once, often = (model("x + price", support.choices(own)).fit(seed=1) for own in (frame, repeated))
    assert (once.is_clustered, often.is_clustered) == (False, True)
    # The probit's prior on its covariance narrows the first fit a little.
    assert (often.summary()["sd"][:2] / once.summary()["sd"][:2]).between(0.8, 1.35).all()


def test_clustered_draws_have_no_marginal_likelihood_and_clusters_are_units(choices):
    fit = eb.MultinomialLogit("price", choices, prior={"coef": priors.Normal(0, sd=5)}).fit(seed=1)
    with pytest.raises(eb.ModelError, match="clustered=False"):
        eb.marginal_likelihood(fit)
    with pytest.raises(eb.ModelError, match="name of one column"):
        eb.MultinomialLogit("price", choices, clustered=["id"])
