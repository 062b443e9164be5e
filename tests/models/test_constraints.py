import numpy as np
import pandas as pd
import pytest

import econbayes as eb
from econbayes import priors

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
SHORT = {"draws": 400, "warmup": 300, "chains": 2}
ORDER = {"brand": ["c", "a", "d"]}


@pytest.fixture(scope="module")
def frame():
    frame, rng = support.design(units=200), np.random.default_rng(1)
    slope = -np.exp(rng.normal(0, 0.5, 200)[frame["id"]] + 0.03 * (frame["income"] - 50))
    return support.choose(frame, frame["brand"].map({"a": 0, "b": 0.5, "c": -0.5, "d": 0.2}) + slope * frame["price"])


@pytest.fixture(scope="module", params=[1, 3])
def constrained(request, frame):
    choices = support.choices(frame)
    model = eb.HierarchicalLogit("brand + price", choices, request.param, "income", signs={"price": "-"}, order=ORDER)
    return model.fit(seed=1, **SHORT)


def test_every_draw_obeys_and_the_truth_is_recovered(constrained):
    for draws in constrained.unit_posterior["coef"], constrained.posterior["coef_quantile"]:
        _, c, d, price = np.moveaxis(draws.values, -1, 0)
        assert max(price.max(), c.max(), -d.min()) < 0
    posterior = constrained.posterior.sel(term="price")
    support.assert_recovers(posterior["coef_quantile"].sel(percentile=50), -1)
    support.assert_recovers(posterior["covariate_effect"][..., 0], -0.03 * np.exp(0.125))
    assert constrained.summary().index[0].startswith("coef_quantile")
    means = constrained.unit_posterior["coef"].mean(["chain", "draw"])
    np.testing.assert_allclose(constrained.unit_means()["coef"], means, atol=1e-4)


@pytest.mark.parametrize("components", [1, 3])
def test_the_populations_summaries_are_those_of_its_units(frame, components):
    choices = support.choices(frame.query("id < 60"))
    model = eb.HierarchicalLogit("effects(brand) + price", choices, components, signs={"price": "-"}, order=ORDER)
    fit = model.fit(seed=1, draws=1, warmup=200, chains=1)
    draw = fit.posterior.isel(chain=0)
    own = model.hierarchy.population.components_of({name: values.values for name, values in draw.items()})
    units, draw = (
        model.hierarchy.population.natural(own.spread(np.random.default_rng(0), np.zeros((2**17, 0))))[0],
        draw.isel(draw=0),
    )
    sd = units.std(axis=0)
    np.testing.assert_allclose(draw["coef"] / sd, units.mean(axis=0) / sd, atol=0.02)
    np.testing.assert_allclose(draw["coef_cov"] / np.outer(sd, sd), np.corrcoef(units.T), atol=0.1)
    np.testing.assert_allclose(
        draw["coef_quantile"] / sd, np.quantile(units, draw["percentile"] / 100, axis=0) / sd, atol=0.04
    )


def test_a_density_stays_on_its_side_and_adds_up(constrained):
    curve = eb.density(constrained, pd.DataFrame({"price": np.linspace(-12, 1, 400)}))
    assert np.trapezoid(curve["mean"], curve["price"]) == pytest.approx(1, abs=0.02)
    assert (curve["upper"][curve["price"] > 0] == 0).all()


def test_new_units_simulations_and_saved_fits_keep_the_constraints(constrained, tmp_path):
    constrained.save(tmp_path / "fit.nc")
    fit, products = eb.load(tmp_path / "fit.nc"), pd.DataFrame({"brand": ["a", "a"], "price": [2.0, 2.1]})
    assert (repr(fit), repr(fit.model)) == (repr(constrained), repr(constrained.model))
    assert eb.Market(fit, products, population="new", rule="first_choice", draws=50).shares()["mean"][
        0
    ] == pytest.approx(1)
    assert fit.predict(products.assign(task=1, income=90, brand=["a", "c"], price=2))["lower"][0] > 0.5
    truth = fit.model.simulate(fit.posterior.isel(chain=0, draw=0), seed=1).truth
    assert truth["unit_coef"].sel(term="price").max() < 0
    np.testing.assert_allclose(truth["coef"], fit.posterior["coef"][0, 0])
    with pytest.raises(eb.ModelError, match="a truth is latent"):
        fit.model.simulate({"coef": 1})


def test_units_and_origins_change_no_share_even_with_an_outside_alternative(frame):
    def shares(price):
        data = frame.query("id < 50")
        choices = support.choices(data.assign(price=price(data["price"])), outside="d")
        fit = eb.HierarchicalLogit("price", choices, signs={"price": "-"}).fit(seed=1, **SHORT)
        return eb.Market(fit, pd.DataFrame({"price": price(np.array([1.5, 3]))})).shares()

    plain, moved = shares(lambda price: price), shares(lambda price: 100 * price + 1e6)
    np.testing.assert_array_less(np.abs(plain["mean"] - moved["mean"]), support.ERRORS * plain["sd"] * (2 / 200) ** 0.5)


def test_a_sign_on_a_factor_of_numbers_orders_its_levels_and_a_prior_is_latent(frame):
    choices = support.choices(frame.assign(price=(frame["price"].round() * 5).astype(int)))
    model = eb.HierarchicalLogit("C(price)", choices, signs={"price": "-"}, prior={"coef": priors.Normal(-1, sd=0.5)})
    assert "price[15] > price[20]; price[10] > price[15]; price[5] > price[10]" in repr(model)
    assert model.prior_table().loc["log(price[5] - price[10])"].tolist()[:2] == [-1, 0.5]


def test_an_attributes_sign_is_that_of_its_utility_whatever_its_term(frame):
    assert "I(-price) > 0" in repr(eb.HierarchicalLogit("I(-price)", support.choices(frame), signs={"price": "-"}))


@pytest.fixture(scope="module")
def crossed(frame):
    rng, frame = np.random.default_rng(0), frame.query("id < 30")
    return frame.assign(size=rng.choice([1, 2, 3], len(frame)), display=rng.integers(2, size=len(frame)))


@pytest.mark.parametrize(
    ("formula", "options", "column", "falling"),
    [
        ("brand * price", {"signs": {"price": "-"}}, "price", [1, 2]),
        ("brand + brand:price", {"signs": {"price": "-"}}, "price", [1, 2]),
        ("effects(brand) * I(-price)", {"signs": {"I(-price)": "+"}}, "price", [1, 2]),
        ("brand * display * log(price)", {"signs": {"price": "-"}, "common": "brand"}, "price", [1, 2]),
        ("price + I(price**2)", {"signs": {"price": "-"}}, "price", [1.1, 1.2, 3.8, 3.9]),
        ("brand * C(size)", {"signs": {"size": "+"}}, "size", [3, 2, 1]),
        ("brand * display", {"order": ORDER}, "brand", ["d", "a", "c"]),
    ],
)
def test_a_constraint_holds_at_each_level_of_an_interaction(crossed, formula, options, column, falling):
    model = eb.HierarchicalLogit(formula, support.choices(crossed), **options)
    coef = model.fit(seed=1, draws=20, warmup=20, chains=1).unit_posterior["coef"].values[0].astype(float)
    rows = np.array([model.coding.rows(crossed.assign(**{column: value})[:50], str) for value in falling])
    assert (np.diff(rows, axis=0).reshape(-1, coef.shape[-1]) @ coef.mT).max() < 1e-4


def test_the_prior_of_signed_slopes_has_no_base_level_and_no_origin(crossed):
    def slopes(formula, shift):
        choices = support.choices(crossed.assign(price=crossed["price"] + shift))
        return eb.HierarchicalLogit(formula, choices, signs={"price": "-"}).prior_table().filter(like="log", axis=0)

    pd.testing.assert_frame_equal(slopes("brand * price", 0), slopes("brand + brand:price", 100))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("price * x", {}, "product with the number 'x'"),
        ("price + price:income", {}, "product with the number 'income'"),
        ("brand * price", {"order": ORDER}, "product with the number 'price'"),
        ("(brand + C(size)) * price", {}, "needs 12 conditions"),
        ("brand * price", {"common": "brand:price"}, "Make both common, or neither"),
    ],
)
def test_a_constraint_that_cannot_be_guaranteed_is_refused(crossed, formula, options, message):
    with pytest.raises(eb.ModelError, match=message):
        eb.HierarchicalLogit(formula, support.choices(crossed), signs={"price": "-"}, **options)


def test_the_terms_that_test_inertia_are_free_of_a_sign(crossed):
    model = eb.HierarchicalLogit("price + last_choice()", support.choices(crossed), signs={"last_choice()": "+"})
    wider = model.with_terms("price + last_choice() + last_choice():x", model.choices, ["last_choice():x"])
    assert wider.hierarchy.population.constraints.rules == ["last_choice() > 0"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signs": {"prise": "-"}}, "Did you mean 'price'"),
        ({"signs": {"price": "negative"}}, "must be"),
        ({"signs": {"brand": "+"}}, "no one sign.*order="),
        ({"order": {"brand": ["a", "e"]}}, "no level 'e'"),
        ({"order": {"brand": ["a", "b", "a"]}}, "repeats or contradicts"),
        ({"order": ORDER, "signs": {"brand[T.c]": "+"}}, "repeats or contradicts"),
        ({"signs": {"price": "-"}, "prior": {"coef": priors.Flat()}}, "flat prior"),
    ],
)
def test_a_faulty_constraint_names_its_fault(frame, options, message):
    with pytest.raises(eb.ModelError, match=message):
        eb.HierarchicalLogit("brand + price", support.choices(frame), **options)
