"""Under default priors, units, origins and contrasts do not change the prior of any utility difference."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import econbayes as eb
from econbayes.data.scaling import mean_square_root

import support

FRAME = support.panel(units=12, alternatives=(3, 4))
FRAME["size"] = np.random.default_rng(0).choice(["small", "medium", "large"], len(FRAME), p=[0.6, 0.3, 0.1])
FORMULAS = [
    "brand + price",
    "brand * price",
    "brand * size + x",
    "price + I(price**2) + x",
    "brand + size + brand:x + size:x",
    "brand + brand:price",
    "brand + brand:income + price",
]


def prior_covariances(formula, frame, outside):
    """Of utility differences: from the mean's prior, and from each group of terms that shares a scale."""
    model = eb.HierarchicalLogit(formula, support.choices(frame, chosen=None, outside=outside))
    rows = model.tasks.matrix - model.tasks.matrix[model.choices.task_starts][model.choices.task_of_row]
    rows = rows[np.argsort(model.choices.rows)]
    rows = np.diff(rows, axis=0)[np.diff(frame["task"]) == 0][:60]
    population = model.hierarchy.population
    roots = [population.coef.root] + [
        population.coef_cov.root[:, population.coef_cov.group == g] for g in range(len(population.coef_cov.rate))
    ]
    return [rows @ root @ (rows @ root).T for root in roots]


@pytest.mark.parametrize("formula", FORMULAS)
@given(
    scale=st.sampled_from([1e-4, 1, 100, 1e4]),
    shift=st.sampled_from([0, -7, 1000]),
    brands=st.permutations("abcd"),
    sizes=st.permutations(["small", "medium", "large"]),
    outside=st.sampled_from([None, "a"]),
)
def test_the_default_prior_ignores_units_origins_and_base_levels(formula, scale, shift, brands, sizes, outside):
    other = FRAME.assign(
        price=(FRAME["price"] + shift) * scale,
        brand=pd.Categorical(FRAME["brand"], categories=brands),
        size=pd.Categorical(FRAME["size"], categories=sizes),
    )
    for ours, plain in zip(
        prior_covariances(formula, other, outside), prior_covariances(formula, FRAME, outside), strict=True
    ):
        np.testing.assert_allclose(ours, plain, atol=1e-5 * np.abs(plain).max())


@pytest.mark.parametrize(
    "contrast", ["sum", "helmert", "poly, levels=['large', 'medium', 'small']", "treatment('medium')"]
)
def test_the_default_prior_ignores_contrasts(contrast):
    coded = prior_covariances(f"C(size, contr.{contrast}) * price", FRAME, None)
    np.testing.assert_allclose(coded, prior_covariances("size * price", FRAME, None), atol=1e-9)


def test_a_rare_level_has_the_same_prior_as_a_common_one():
    sd = eb.MultinomialLogit("size", support.choices(FRAME)).prior_table()["coef: sd"]
    assert sd.max() == pytest.approx(sd.min())


@pytest.mark.parametrize("gap", [1, 1e-3, 1e-9])
def test_the_root_of_many_columns_keeps_the_digits_of_nearly_equal_ones(gap):
    matrix = np.random.default_rng(0).normal(size=(2000, 20))
    matrix[:, 1] = matrix[:, 0] + gap * matrix[:, 1]
    exact = np.linalg.qr(matrix, mode="r") / np.sqrt(2000)
    np.testing.assert_allclose(np.abs(np.diag(mean_square_root(matrix))), np.abs(np.diag(exact)), rtol=1e-14 / gap)
