import numpy as np
import pandas as pd
import pytest
from scipy import stats

import econbayes as eb
from econbayes import priors

import support

CHOICES = support.choices(support.panel(units=20))


def model(prior=None, formula="x + price", **options):
    return eb.HierarchicalLogit(formula, CHOICES, prior=prior, **options)


def prior_draws(prior, name, **options):
    built, rng = model(prior, **options), np.random.default_rng(0)
    return np.array([built.draw_parameters(rng, {})[name] for _ in range(2000)])


def test_a_half_t_prior_gives_half_t_sds_and_uniform_correlations():
    cov = prior_draws({"coef_cov": priors.HalfT(2, {"x": 0.5, "price": 3})}, "component_cov")[:, 0]
    sd = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
    for column, scale in zip(sd.T, [0.5, 3], strict=True):
        assert stats.kstest(2 * stats.t.cdf(column / scale, 2) - 1, "uniform").pvalue > 1e-3
    assert stats.kstest(cov[:, 0, 1] / sd.prod(axis=1), stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_an_inverse_wishart_prior_has_the_stated_scale():
    cov = prior_draws({"coef_cov": priors.InverseWishart(6, 4)}, "component_cov")[:, 0]
    assert stats.kstest(cov[:, 1, 1], stats.invgamma(2.5, scale=2).cdf).pvalue > 1e-3


def test_a_conjugate_prior_scales_with_the_covariance():
    prior = {"coef": priors.Normal(1, sd=3, conjugate=True)}
    z = (
        (prior_draws(prior, "component_mean")[:, 0, 0] - 1)
        / 3
        / np.sqrt(prior_draws(prior, "component_cov")[:, 0, 0, 0])
    )
    assert stats.kstest(z, "norm").pvalue > 1e-3


def test_a_mapping_addresses_columns_or_whole_terms_and_leaves_the_rest_at_default():
    stated = priors.Normal({"price": -2}, sd={"brand": 3, "brand[T.c]": 1, "price": 0.5})
    table, default = (model(prior, "brand + x + price").prior_table() for prior in ({"coef": stated}, None))
    assert table["coef: mean"].tolist() == [0, 0, 0, 0, -2]
    assert table["coef: sd"].tolist() == pytest.approx([3, 1, 3, default["coef: sd"]["x"], 0.5])


def test_a_labelled_covariance_is_matched_by_name():
    cov = pd.DataFrame([[4, 0], [0, 9]], index=["price", "x"], columns=["price", "x"])
    assert model({"coef": priors.Normal(0, cov=cov)}).prior_table()["coef: sd"].to_dict() == {"x": 3, "price": 2}


def test_printing_a_model_shows_its_default_priors_in_the_users_units():
    frame = CHOICES.frame.assign(price=CHOICES.frame["price"] * 100)
    cents = eb.HierarchicalLogit("x + price", support.choices(frame))
    np.testing.assert_allclose(cents.prior_table().loc["price"] * 100, model().prior_table().loc["price"])
    assert f"{cents.prior_table()['coef: sd']['price']:.4g}" in str(cents)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: priors.Normal(0), "either sd= or cov="),
        (lambda: priors.Normal(0, sd=-1), "sd must be positive"),
        (lambda: priors.Normal(np.nan, sd=1), "mean must be finite"),
        (lambda: priors.HalfT([1, 2], 1), "df must be one positive"),
        (lambda: model({"beta": priors.Flat()}), "no prior on 'beta'"),
        (lambda: model({"weights": priors.Dirichlet(1)}), "no prior on 'weights'"),
        (lambda: model(priors.Flat()), "prior must map"),
        (lambda: model({"coef": priors.HalfT(2, 1)}), "must be Normal or Flat"),
        (lambda: model({"coef": priors.Normal([1, 2, 3], sd=1)}), r"shape \(3,\), but needs \(2,\)"),
        (lambda: model({"coef": priors.Normal(0, sd={"prise": 1})}), "Did you mean 'price'"),
        (lambda: model({"coef": priors.Normal(0, cov=[[1, 2], [2, 1]])}), "not positive definite"),
        (lambda: model({"coef": priors.Normal(0, cov=[[1, 0.5], [0, 1]])}), "not symmetric"),
        (lambda: model({"coef": priors.Normal(0, sd=[1, 2], conjugate=True)}), "one number"),
        (lambda: model({"coef": priors.Normal(0, cov=[[1, 0.5], [0.5, 1]])}, common="x"), "correlates common terms"),
        (lambda: model({"coef": priors.Flat()}, components=2), "flat prior"),
        (lambda: model({"coef_cov": priors.InverseWishart(1, 1)}), "df must exceed 1"),
        (lambda: model({"coef_cov": priors.InverseWishart(5, np.eye(3))}), "a row and a column for each"),
        (lambda: model({"weights": priors.Dirichlet([1, 1])}, components=3), "needs"),
    ],
)
def test_a_bad_prior_is_explained(build, message):
    with pytest.raises(eb.ModelError, match=message):
        build()
