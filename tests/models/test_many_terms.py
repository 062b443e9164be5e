"""The hierarchical models with many terms: the prior that learns, and the sweep that they then take."""

import numpy as np
import pytest
from studies import LEVELS, best_worst, conjoint

import econbayes as eb
from econbayes import priors
from econbayes.data.io import parquet
from econbayes.models.population import hierarchy

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
BRIEF = {"chains": 2, "warmup": 14, "seed": 1, "progress": False}


@pytest.fixture(scope="module")
def study():
    return conjoint(np.random.default_rng(0), LEVELS[20], 100, 10)


@pytest.fixture(params=["inverse-Wishart", "factors"])
def either_form(request, monkeypatch):
    if request.param == "factors":
        monkeypatch.setattr(hierarchy, "_TERMS_FOR_FACTORS", 2)


@pytest.fixture(scope="module")
def fit(study):
    return study.model().fit(seed=1, progress=False)


def assert_same_means(first, second):
    for name in "coef", "coef_sd":
        support.assert_same_mean(first.posterior[name], second.posterior[name])


def test_a_large_price_effect_is_recovered_beside_many_small_ones(study, fit):
    assert fit.converged
    assert fit.model.hierarchy.shares_metric
    assert "the scale of the means" in str(fit.model)
    support.assert_recovers(fit.posterior["coef"], study.mean)
    support.assert_recovers(fit.posterior["coef_sd"], study.sd)


def test_the_two_sweeps_find_the_same_posterior(study, fit, monkeypatch):
    monkeypatch.setattr(hierarchy, "_MANY_TERMS", 99)
    model = study.model()
    assert not model.hierarchy.shares_metric
    assert_same_means(fit, model.fit(draws=2000, seed=2, progress=False))


def test_the_prior_ignores_units_and_base_levels(study, either_form):
    fit = study.model().fit(seed=1, progress=False)
    formula = study.formula.replace("x0", "C(x0, contr.treatment('level 03'))").replace("price", "I(100 * price)")
    other = eb.HierarchicalLogit(formula, study.choices).fit(seed=2, progress=False)
    for name in "coef", "coef_sd":
        ours, theirs = fit.posterior[name].values, other.posterior[name].values * np.r_[np.ones(19), 100]
        support.assert_same_mean(fit.posterior[name][..., 4:], other.posterior[name].copy(data=theirs)[..., 4:])
        assert not np.allclose(ours.mean(axis=(0, 1))[:4], theirs.mean(axis=(0, 1))[:4], atol=0.01)


@pytest.mark.parametrize(
    ("options", "learned"),
    [
        ({"prior": {"coef": priors.Normal(0, sd=3)}}, "the scale of the sds, the strength of the correlations"),
        ({"prior": {"coef_cov": priors.HalfT(3, 1)}}, "the scale of the means"),
        ({"prior": "dube-hitsch-rossi"}, None),
        ({"common": "x0 + x1 + x2"}, None),
        ({"common": "x0 + x1 + x2", "components": 2}, "the scale of the sds"),
    ],
)
def test_only_a_default_prior_of_enough_terms_learns(study, options, learned):
    assert study.model(**options).facts().get("The prior learns") == learned


def test_a_run_goes_on_from_its_file_as_if_it_had_never_stopped(study, tmp_path, either_form):
    model = study.model(signs={"price": "-"}, common="x7")
    model.fit(draws=6, **BRIEF).save(tmp_path / "fit.nc")
    extended, whole = eb.load(tmp_path / "fit.nc").extend(draws=4, progress=False), model.fit(draws=10, **BRIEF)
    assert extended.posterior.equals(whole.posterior)


def test_shards_give_the_same_draws_with_any_number_of_threads(study, monkeypatch, either_form):
    monkeypatch.setattr(parquet, "_MOST_UNITS_AT_ONCE", 50)
    one, four = (study.model().fit(draws=5, threads=threads, **BRIEF) for threads in (1, 4))
    assert one.model.sampler().footprint.n_shards == 2
    assert one.posterior.equals(four.posterior)
    assert one.to_datatree()["sample_stats"]["population_acceptance_rate"].mean() > 0.2


@pytest.mark.parametrize("warmup", [0, 3])
def test_a_warm_up_too_short_to_tune_the_joint_move_still_moves_the_population(study, warmup):
    draws = study.model().fit(**BRIEF | {"warmup": warmup}, draws=5).posterior["coef_sd"]
    assert (draws.diff("draw") != 0).all()


@pytest.mark.parametrize("warmup", [0, 3])
def test_such_a_warm_up_still_moves_the_factors(study, warmup, monkeypatch):
    monkeypatch.setattr(hierarchy, "_TERMS_FOR_FACTORS", 2)
    cov = study.model().fit(**BRIEF | {"warmup": warmup}, draws=20).posterior["coef_cov"].values
    assert np.ptp(cov[..., 0, -1] / np.sqrt(cov[..., 0, 0] * cov[..., -1, -1]), axis=1).min() > 1e-3


def test_own_tastes_do_not_vanish_beside_strong_factors_where_each_item_is_shown_once():
    """One inverse-Wishart holds such factors only by shrinking the rest."""
    truth = best_worst(np.random.default_rng(0), 45, 800, 9)
    fit = truth.model().fit(chains=1, draws=500, seed=1, progress=False)
    assert "factors of taste" in str(fit.model)
    ratio = (fit.posterior["coef_sd"] / truth.sd).mean("term")
    assert ratio.quantile(0.01) < 1 < ratio.quantile(0.99)


@pytest.mark.parametrize(
    ("options", "has_factors"),
    [
        ({}, True),
        ({"prior": {"coef": priors.Normal(0, sd=3)}, "signs": {"price": "-"}}, True),
        ({"prior": {"coef_cov": priors.HalfT(3, 1)}}, False),
        ({"common": "x0 + x1"}, False),
        ({"components": 2}, False),
        ({"correlated": False}, False),
    ],
)
def test_only_the_default_prior_of_one_normal_of_very_many_terms_has_factors(options, has_factors):
    model = conjoint(np.random.default_rng(0), LEVELS[70], 30, 8).model(**options)
    assert ("factors of taste" in str(model)) == has_factors


def test_a_shorter_list_whose_items_are_shown_twice_needs_no_factors():
    assert "factors of taste" not in str(best_worst(np.random.default_rng(0), 45, 30, 18).model())
