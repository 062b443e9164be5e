"""Each kind of awkward data, put to every model that it touches."""

import h5py
import numpy as np
import pandas as pd
import pytest

import econbayes as eb

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning", "ignore::econbayes.PriorWarning")
SHORT = {"draws": 40, "warmup": 40, "chains": 2, "seed": 1}
PANEL = support.panel(units=40, tasks=6).round(2)
_NOISE = np.random.default_rng(3).normal(size=(3, len(PANEL)))
_LATENT = PANEL["x"] - PANEL["price"] + 2.5 + _NOISE[0]
FRAME = PANEL.assign(
    y=_LATENT,
    other=PANEL["x"] + _NOISE[1],
    z=PANEL["x"] + _NOISE[1] + _NOISE[2],
    capped=_LATENT.clip(0),
    yes=_LATENT > 0,
    also=_NOISE[1] > 0,
    count=np.random.default_rng(4).poisson(np.exp(PANEL["x"] / 3)),
    grade=np.digitize(_LATENT, [-1, 1]),
)


def _of_choices(model):
    return lambda terms, data, **options: model(terms, support.choices(data, **options))


def _of_rows(model, formula, **fixed):
    def build(terms, data, **options):
        text = formula.format(terms) if isinstance(formula, str) else [own.format(terms) for own in formula]
        return model(text, data, **fixed, **options)

    return build


CHOICE_MODELS = {
    own.__name__: _of_choices(own) for own in (eb.HierarchicalLogit, eb.MultinomialLogit, eb.MultinomialProbit)
}
MODELS = CHOICE_MODELS | {
    model.__name__: _of_rows(model, formula, **fixed)
    for model, formula, fixed in [
        (eb.Regression, "y ~ {}", {}),
        (eb.Tobit, "capped ~ {}", {}),
        (eb.MultivariateRegression, "y + other ~ {}", {}),
        (eb.SUR, ["y ~ {}", "other ~ x"], {}),
        (eb.IV, "y ~ {} + [other ~ z]", {}),
        (eb.HierarchicalRegression, "y ~ {}", {"unit": "id"}),
        (eb.Probit, "yes ~ {}", {}),
        (eb.Logit, "yes ~ {}", {}),
        (eb.OrderedProbit, "grade ~ {}", {}),
        (eb.Poisson, "count ~ {}", {}),
        (eb.NegativeBinomial, "count ~ {}", {}),
        (eb.MultivariateProbit, ["yes ~ {}", "also ~ x"], {}),
    ]
}


def mixture(terms, data, **options):
    return eb.NormalMixture(terms.split(" + "), data, 2, **options)


every_model = pytest.mark.parametrize("build", [*MODELS.values(), mixture], ids=[*MODELS, "NormalMixture"])
with_a_formula = pytest.mark.parametrize("build", MODELS.values(), ids=list(MODELS))
of_choices = pytest.mark.parametrize("build", CHOICE_MODELS.values(), ids=list(CHOICE_MODELS))


def predicted(build, data, terms="x + price", **options):
    return build(terms, data, **options).fit(**SHORT).predict()["mean"].sort_index().to_numpy()


def coefficients(build, data, terms="x + price", **options):
    posterior = build(terms, data, **options).fit(**SHORT).posterior
    return posterior["coef" if "coef" in posterior else "mixture_mean"].values


@every_model
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_missing_value_is_named_or_dropped_and_counted(build, fault):
    frame = FRAME.assign(price=FRAME["price"].mask(FRAME.index == 5, fault), unused=np.nan)
    with pytest.raises(eb.DataError, match="'price' is missing or infinite in 1 of"):
        build("x + price", frame)
    with pytest.warns(eb.DataWarning, match="Dropped 1 of"):
        dropped = coefficients(build, frame, missing="drop")
    clean = FRAME.drop(index=range(4, 8) if build in CHOICE_MODELS.values() else 5)
    np.testing.assert_array_equal(dropped, coefficients(build, clean))


@every_model
def test_a_price_in_text_is_the_number_or_an_error_and_never_dummies(build):
    text = FRAME["price"].map("{:.2f}".format)
    commas = FRAME.assign(price=text.str.replace(".", ",")).rename(columns=str.upper)
    np.testing.assert_array_equal(coefficients(build, commas), coefficients(build, FRAME))
    with pytest.raises(eb.DataError, match=r"'price' is used as numbers, but has the text '~"):
        build("x + price", FRAME.assign(price="~" + text))


@every_model
def test_a_near_miss_of_a_name_gets_the_name(build):
    with pytest.raises(eb.DataError, match="Did you mean 'price'"):
        build("x + prise", FRAME)


@every_model
@pytest.mark.parametrize("change", [lambda price: price * 1e4, lambda price: price + 1e6], ids=["scale", "origin"])
def test_a_columns_units_change_no_prediction(build, change):
    fits = [
        build("x + price", own).fit(seed=1, draws=400) for own in (FRAME, FRAME.assign(price=change(FRAME["price"])))
    ]
    rows = [[name for name in fit.summary().index if name.endswith("x]")] for fit in fits]
    for name in rows[0]:
        first, second = ({own.name: own.draws for own in fit.model.quantities(fit.posterior)}[name] for fit in fits)
        support.assert_same_mean(first, second)
    assert rows[0] == rows[1] != []


@with_a_formula
def test_a_column_that_is_twice_another_is_refused_by_name(build):
    with pytest.raises(eb.ModelError, match="price.*twice|twice.*price"):
        build("x + price + twice", FRAME.assign(twice=2 * FRAME["price"]))


@with_a_formula
def test_an_id_as_a_factor_is_refused_at_once(build):
    frame = pd.concat([FRAME.assign(id=FRAME["id"] + 100 * copy) for copy in range(30)], ignore_index=True)
    with pytest.raises(eb.ModelError, match=f"limit is 500.*{len(frame):,} levels"):
        build("x + serial", frame.assign(serial=frame.index.map("row {}".format)))


@with_a_formula
def test_the_fitted_coding_survives_saving_and_refuses_an_unseen_level(build, tmp_path):
    frame = FRAME.assign(pack=np.random.default_rng(5).choice(["<b>", "=SUM(A1)", "None"], len(FRAME)))
    (fit := build("x + pack", frame).fit(**SHORT)).save(tmp_path / "fit.nc")
    loaded, some = eb.load(tmp_path / "fit.nc"), frame.head(8).assign(pack=["None", "=SUM(A1)"] * 4)
    whole = pd.concat([some, frame.iloc[8:40]])
    np.testing.assert_allclose(loaded.predict(some)["mean"], fit.predict(whole)["mean"][:8], rtol=1e-5)
    with pytest.raises(eb.DataError, match="level 'tin'"):
        loaded.predict(some.assign(pack="tin"))


@every_model
def test_a_saved_fit_that_is_cut_short_or_edited_is_refused(build, tmp_path):
    build("x + price", FRAME).fit(**SHORT).save(path := tmp_path / "fit.nc")
    (cut := tmp_path / "cut.nc").write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(eb.DataError, match="cut short"):
        eb.load(cut)
    with h5py.File(path, "r+") as file:
        text = np.asarray(file.attrs["econbayes"]).item()
        text = text.decode() if isinstance(text, bytes) else text
        file.attrs["econbayes"] = text.replace('"formula": "', """"formula": "__import__('os').getcwd() + """)
    with pytest.raises(eb.DataError, match="checksum"):
        eb.load(path)
    with h5py.File(path, "r+") as file:  # as in a file of format 1, which has no checksum of its record
        del file.attrs["econbayes_checksum"]
        file.attrs["econbayes_format"] = 1
    with pytest.raises(eb.ModelError, match="__import__"):
        eb.load(path)


@of_choices
def test_text_ids_shuffled_rows_and_other_codes_for_alternatives_change_nothing(build):
    other = FRAME.assign(id=FRAME["id"].map("h{:03}".format), brand=FRAME["brand"].map(lambda own: 10 * ord(own)))
    ours, clean = (predicted(build, own, "brand + price") for own in (other.sample(frac=1, random_state=1), FRAME))
    np.testing.assert_allclose(ours, clean, rtol=1e-6)


@of_choices
def test_unavailable_rows_are_absent_rows(build):
    offered = (FRAME["chosen"] == 1) | (FRAME.index % 5 > 0)
    marked = FRAME.assign(offered=offered, price=FRAME["price"].where(offered))
    np.testing.assert_array_equal(coefficients(build, marked, available="offered"), coefficients(build, FRAME[offered]))


@of_choices
def test_none_as_blanks_is_none_as_zeros(build):
    is_none = FRAME["brand"] == "d"
    blank, zero = (
        FRAME.assign(**{name: FRAME[name].mask(is_none, own) for name in ("x", "price")}) for own in (np.nan, 0)
    )
    assert len(build("x + price", blank, outside="d").terms) == 3
    np.testing.assert_array_equal(coefficients(build, blank, outside="d"), coefficients(build, zero, outside="d"))


@of_choices
def test_a_column_that_never_differs_within_a_task_is_refused(build):
    with pytest.raises(eb.ModelError, match="'income'"):
        build("x + income", FRAME)


@of_choices
def test_an_alternative_that_nobody_chose_is_left_to_the_prior(build):
    frame = support.choose(FRAME, FRAME["x"] - 99 * (FRAME["brand"] == "d"))
    with pytest.warns(eb.DataWarning, match=r"brand\[T.d\]"):
        assert np.isfinite(coefficients(build, frame, "brand + x")).all()


@pytest.mark.slow
def test_twenty_thousand_units_of_twenty_terms_stay_within_the_budget_and_give_a_market():
    frame, names = support.design(units=20_000, tasks=6), [f"x{k}" for k in range(20)]
    frame[names] = np.random.default_rng(1).normal(size=(len(frame), 20))
    choices = support.choices(support.choose(frame, frame["x0"]))
    fit = eb.HierarchicalLogit(" + ".join(names), choices).fit(chains=2, draws=200, warmup=50, seed=1)
    assert 2**26 < fit.unit_posterior.nbytes <= 2**28
    shares = eb.Market(fit, pd.DataFrame(np.eye(20)[:2], columns=names)).shares()["mean"]
    assert shares[0] == pytest.approx(1 / (1 + np.exp(-1)), abs=0.03)
