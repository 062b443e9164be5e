import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import econbayes as eb
from econbayes.data.scaling import without_far_values

import support

ROWS, CHOICES = support.outcomes(), support.panel(units=40, alternatives=3)
MODELS = {
    "t errors": lambda rows, _: eb.Regression("y ~ x + z", rows, errors="t"),
    "tobit": lambda rows, _: eb.Tobit("maximum(y, 48) ~ x + z", rows, lower=48),
    "SUR": lambda rows, _: eb.SUR(["y ~ z", "w ~ x"], rows),
    "IV": lambda rows, _: eb.IV("y ~ z + [w ~ x]", rows),
    "logit": lambda rows, _: eb.Logit("logit ~ x + z", rows),
    "poisson": lambda rows, _: eb.Poisson("poisson ~ x + z", rows),
    "multivariate probit": lambda rows, _: eb.MultivariateProbit(["probit ~ z", "second ~ x"], rows),
    "hierarchical regression": lambda rows, _: eb.HierarchicalRegression("y ~ x + z", rows, "id"),
    "pooled logit": lambda _, choices: eb.MultinomialLogit("x + price", choices),
    "multinomial probit": lambda _, choices: eb.MultinomialProbit("x + price", choices),
    "hierarchical logit": lambda _, choices: eb.HierarchicalLogit("x + price", choices, signs={"price": "-"}),
    "covariates": lambda _, choices: eb.HierarchicalLogit("x", choices, covariates="income"),
}


@pytest.mark.parametrize("model", MODELS)
def test_one_far_value_leaves_the_default_prior_as_it_was(model):
    rows = ROWS.assign(z=ROWS["z"].mask(ROWS.index == 5, 9999))
    choices = CHOICES.assign(
        price=CHOICES["price"].mask(CHOICES.index == CHOICES["chosen"].idxmin(), 9999),
        income=CHOICES["income"].mask(CHOICES["id"] == 3, 9999),
    )
    plain, far = (
        MODELS[model](own, support.choices(other)).prior_table() for own, other in ((ROWS, CHOICES), (rows, choices))
    )
    scales = [name for name in plain if "sd" in name or "scale" in name]
    assert scales
    np.testing.assert_allclose(far[scales], plain[scales], rtol=0.1)


@pytest.mark.parametrize("options", [None, {"signs": {"price": "-"}}])
def test_a_price_that_nobody_pays_is_as_if_the_row_were_absent(options):
    frame = support.panel(units=100)
    rows = frame.index[frame["chosen"] == 0][::40]
    absent, marked = (
        (eb.HierarchicalLogit if options else eb.MultinomialLogit)("x + price", support.choices(own), **options or {})
        for own in (frame.drop(rows), frame.assign(price=frame["price"].mask(frame.index.isin(rows), 999)))
    )
    name = "coef_quantile" if options else "coef"
    support.assert_same_mean(*(own.fit(seed=1).posterior[name] for own in (absent, marked)))


@given(st.integers(0, 10**6), st.floats(-6, 6), st.sampled_from(["normal", "exponential", "lognormal", "poisson"]))
def test_an_ordinary_column_has_no_far_values_in_any_units(seed, power, kind):
    column = 10**power * getattr(np.random.default_rng(seed), kind)(size=(300, 1))
    assert without_far_values(column).std() > column.std() / (3 if kind == "lognormal" else 1.001)
    marked = np.r_[column, [[10 ** (power + 5)]]]
    assert without_far_values(marked).std() < 1.1 * column.std()
