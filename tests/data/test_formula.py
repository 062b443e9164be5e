import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import econbayes as eb
from econbayes.data.formulas.coding import Coding, read_columns
from econbayes.data.formulas.formula import Formula
from econbayes.data.rows import Rows

import support

FRAME = support.panel(units=20).assign(size=lambda f: np.random.default_rng(0).integers(1, 4, len(f)))
FRAME["list price"] = FRAME["price"] ** 2


def learn(text, frame=FRAME):
    columns = read_columns(Formula(text), frame, str)
    return Coding.learn(Formula(text), columns, intercept=True), columns


def model(text, frame=FRAME, **roles):
    return eb.MultinomialLogit(text, support.choices(frame, **roles))


TERMS = [
    *("x", "brand", "brand:x", "C(size)", "C(size, contr.sum)", "brand:C(size)", "C(brand, contr.treatment('c'))"),
    *("C(size, levels=[3, 1, 2])", "log(price)", "np.sqrt(price)", "I(x**2 - 1/price)", "{x * 2}", "I(brand == 'a')"),
    *(
        "`list price`",
        "log(`list price`):x",
        "center(x)",
        "scale(price)",
        "poly(x, 2)",
        "bs(price, df=4)",
        "cr(x, df=3)",
    ),
    *("I((x > 0) & (price <= 2))", "np.maximum(x, 0)", "np.where(x > 0, price, -1)"),
]


@given(st.lists(st.sampled_from(TERMS), min_size=1, max_size=4, unique=True))
def test_columns_are_formulaics_before_and_after_json(terms):
    coding, columns = learn(" + ".join(terms))
    expected = formulaic.model_matrix(" + ".join(terms), FRAME, context={})
    assert coding.names == list(expected.columns)
    np.testing.assert_allclose(coding.matrix(columns, str), expected.to_numpy(float))
    restored = Coding.from_record(json.loads(json.dumps(coding.to_record())))
    some = FRAME[FRAME["brand"] != "a"].iloc[:3]
    again = restored.matrix(read_columns(restored.formula, some, str, known=restored), str)
    np.testing.assert_allclose(again, expected.loc[some.index].to_numpy(float))


@pytest.mark.parametrize(
    "term",
    [
        "I(__import__('os').getcwd())",
        "I(x.__class__)",
        "open('f', 'w')",
        "np.load(x)",
        "I([y for y in x])",
        "I(lambda: x)",
        "C(x, contr.sum.__init__)",
        "center(x, _state=x)",
        "log(x, price)",
        "I('a' * 10**12 + x)",
    ],
)
def test_only_listed_functions_may_be_used(term):
    with pytest.raises(eb.ModelError, match="not allowed"):
        Formula(term)


def test_formulaic_evaluates_no_code(monkeypatch):
    monkeypatch.setattr("formulaic.materializers.base.stateful_eval", None)
    assert learn('center(x) + C(size) + I(brand == "a")')[0].names[1] == "center(x)"


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("chosen ~ x", eb.ModelError, "right side only"),
        ("x +* price", eb.ModelError, "could not be read"),
        ("", eb.ModelError, "no terms"),
        ("x + chosen", eb.ModelError, "the choice itself"),
        ("x + prise", eb.DataError, "Did you mean 'price'"),
        ("x + FRAME", eb.DataError, "no column 'FRAME'"),
        ("log(x)", eb.DataError, r"'log\(x\)' is not finite in unit '0'"),
        ("log(brand)", eb.ModelError, "'brand' holds categories"),
        ("C(brand, contr.treatment('z'))", eb.ModelError, "'z'.* not among"),
        ("C(size, levels=[1, 2])", eb.ModelError, "each of the levels"),
        ("x + income", eb.ModelError, "'income' never differ"),
        ("x + price + I(2 * price)", eb.ModelError, r"terms 'price', 'I\(2 \* price\)' are collinear"),
        ("brand + I(brand == 'a')", eb.ModelError, "collinear"),
        ("I(brand > 'a')", eb.ModelError, "only be compared with =="),
        ("price + price**2", eb.ModelError, r"Write I\(price\*\*2\)"),
        ("C(x)", eb.ModelError, "960 levels"),
        ("poly(x, 1000000000)", eb.ModelError, "limit"),
        ("*".join(f"x{i}" for i in range(40)), eb.ModelError, "limit"),
        ("(a + b + c + d)**99", eb.ModelError, "limit"),
    ],
)
def test_a_bad_formula_is_explained(text, error, message):
    with pytest.raises(error, match=message):
        model(text)


def test_columns_that_differ_only_by_rounding_are_collinear():
    with pytest.raises(eb.ModelError, match="'price', 'euros' are collinear"):
        model("x + price + euros", FRAME.assign(euros=(FRAME["price"] / 1.1).round(6)))


def test_a_factor_loses_one_level_with_or_without_an_intercept():
    assert model("0 + brand").terms == model("brand").terms == ["brand[T.b]", "brand[T.c]", "brand[T.d]"]


def test_a_factor_loses_one_level_in_an_interaction_with_a_characteristic_of_the_chooser():
    frame = FRAME.assign(region=np.where(FRAME["id"] % 2, "north", "south"))
    ours = model("x + brand:income + price:region", frame)
    assert ours.terms == [
        "x",
        *(f"brand[T.{level}]:income" for level in "bcd"),
        "price:region[north]",
        "price:region[south]",
    ]
    np.testing.assert_allclose(ours.tasks.matrix[:, 1], (frame["brand"] == "b") * frame["income"])
    assert len(model("brand + brand:region", frame).terms) == 6


def test_a_categoricals_first_level_in_use_is_the_base():
    frame = FRAME.assign(brand=pd.Categorical(FRAME["brand"], categories=list("zdcba")))
    assert model("brand", frame).terms == ["brand[T.c]", "brand[T.b]", "brand[T.a]"]


@pytest.mark.parametrize("spell", ["{:.2f}".format, lambda value: f" {value:.2f}".replace(".", ",")])
def test_numbers_that_arrived_as_text_are_read(spell):
    clean = FRAME.assign(price=FRAME["price"].round(2))
    np.testing.assert_allclose(
        model("price", clean.assign(price=clean["price"].map(spell))).tasks.matrix, model("price", clean).tasks.matrix
    )


@pytest.mark.parametrize(
    ("spell", "message"),
    [
        (lambda price: f"{'$€'[price > 2]}{price:.2f}", r"has the text '\$"),
        ("{:.2f} %".format, "has the text '.* %"),
        (lambda value: f"{1000 * value:,.0f}", "decimals or thousands"),
        (lambda value: f"{500 * value:,.0f}".replace(",", "."), "decimals or thousands"),
        (lambda value: "free" if value < 1.1 else f"{value:.1f}", "has the text 'free'"),
    ],
)
def test_other_numbers_in_text_never_become_dummies(spell, message):
    with pytest.raises(eb.DataError, match=f"'price'.*{message}"):
        model("price", FRAME.assign(price=FRAME["price"].map(spell)))


def test_both_encodings_of_an_accent_are_one_level():
    accented = FRAME["brand"].mask(FRAME["brand"] == "d", np.where(FRAME["id"] % 2, "\u00e9", "e\u0301"))
    assert model("brand", FRAME.assign(brand=accented)).terms == ["brand[T.b]", "brand[T.c]", "brand[T.\u00e9]"]


@pytest.mark.parametrize("twin", ["A", "a.", "\uff41"])
def test_two_spellings_of_a_level_are_refused(twin):
    with pytest.raises(eb.DataError, match=f"letter case.*'{twin}'"):
        model("brand", FRAME.assign(brand=FRAME["brand"].mask((FRAME["id"] == 0) & (FRAME["brand"] == "a"), twin)))


@pytest.mark.parametrize("filler", [np.nan, 0])
def test_the_outside_alternative_has_one_constant_and_no_level(filler):
    inside = FRAME["brand"] != "d"
    frame = FRAME.assign(size=FRAME["size"].where(inside, filler), price=FRAME["price"].where(inside, filler))
    ours = model("brand + C(size) + log(price)", frame, outside="d")
    assert ours.terms == ["brand[d]", "brand[T.b]", "brand[T.c]", "C(size)[T.2]", "C(size)[T.3]", "log(price)"]
    np.testing.assert_array_equal(np.unique(ours.tasks.matrix[~inside], axis=0), [[1, 0, 0, 0, 0, 0]])


def test_the_outside_constant_is_left_out_where_the_formula_spans_it():
    frame = FRAME.join(pd.get_dummies(FRAME["brand"]))
    assert model("a + b + c + price", frame, outside="d").terms == ["a", "b", "c", "price"]


@pytest.mark.parametrize(
    "text", ["x > 0 & logit", "logit | x > 0", "~x > 0", "0 < x < 1", "x > 0 and logit", "!(x > 0)"]
)
def test_comparisons_that_python_would_join_otherwise_than_r_need_brackets(text):
    with pytest.raises(eb.ModelError, match="in brackets of its own"):
        eb.Regression(f"y ~ I({text})", support.outcomes())


TERMS = "a", "C(b, contr.poly)", "C(c, contr.helmert)", "x", "poly(y, 2)", "bs(z, df=4, include_intercept=True)"


@given(
    st.lists(st.lists(st.sampled_from(TERMS), min_size=1, max_size=3, unique=True), min_size=1, max_size=3),
    st.booleans(),
)
def test_the_design_is_the_one_that_formulaic_would_make(terms, intercept):
    rng, text = np.random.default_rng(0), " + ".join(map(":".join, terms))
    frame = pd.DataFrame(
        {name: rng.choice(list("pqrs"), 60) for name in "abc"} | dict(zip("xyz", rng.random((3, 60)), strict=True))
    )
    rows = Rows(frame, frame.columns)
    coding = rows.learn(Formula(text := f"{intercept:d} + {text}"))
    expected = formulaic.model_matrix(text, frame)
    np.testing.assert_allclose(rows.matrix([coding]), expected[coding.names], atol=1e-12)
    part, reads = coding.part_reading(name := coding.formula.columns[-1], read_columns(coding.formula, frame, str))
    moved = Rows(frame.assign(**{name: np.roll(frame[name], 1)}), frame.columns).matrix([coding])
    np.testing.assert_array_equal(moved[:, ~reads], rows.matrix([coding])[:, ~reads])
    np.testing.assert_array_equal(rows.matrix([part]), rows.matrix([coding])[:, reads])
