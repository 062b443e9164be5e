"""Workbooks, Stata and SPSS, the options that settle an ambiguous file, and letter case."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import econbayes as eb
from econbayes.data.columns import as_numbers
from econbayes.data.numerals import read_numerals
from econbayes.data.times import time_ranks

import support

FRAME = support.panel(units=20, tasks=3).round(2).replace({"brand": {"a": "Café", "b": "None"}})
BRANDS = dict(enumerate(sorted(FRAME["brand"].unique()), 1))
CODED = FRAME.assign(brand=FRAME["brand"].map({name: code for code, name in BRANDS.items()}))
LABELS = {"brand": BRANDS, "chosen": {0: "left", 1: "bought"}}
QUICK = settings(max_examples=50, deadline=None, derandomize=True)


def design_of(source, formula="brand + x + price"):
    model = eb.MultinomialLogit(formula, support.choices(source))
    return model.terms, model.tasks.differences()[0].tolist()


def titled(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        pd.DataFrame([["Our survey"]]).to_excel(book, header=False, index=False)
        FRAME.rename(columns=" {} ".format).to_excel(book, index=False, startrow=3, startcol=1)


WRITERS = {
    "plain.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "titled.xlsx": titled,
    "numbers as text.xlsx": lambda path: FRAME.astype({"x": str, "price": str}).to_excel(path, index=False),
    "text.dta": lambda path: FRAME.to_stata(path, write_index=False, version=118),
    "labelled.dta": lambda path: CODED.astype({"x": "float32", "price": "float32"}).to_stata(path, value_labels=LABELS),
    "labelled.SAV": lambda path: pyreadstat.write_sav(CODED, str(path), variable_value_labels=LABELS),
    "shouting.csv": lambda path: FRAME.rename(columns=str.upper).to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_clean_model(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert design_of(tmp_path / name) == design_of(FRAME)


def test_one_of_several_sheets_must_be_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        FRAME.head(4).to_excel(book, sheet_name="Pilot", index=False)
        FRAME.to_excel(book, sheet_name="Wave #2", index=False)
    with pytest.raises(eb.DataError, match="sheets 'Pilot', 'Wave #2'.*'book.xlsx#Pilot'"):
        eb.read.table(path)
    with pytest.raises(eb.DataError, match="Did you mean 'Pilot'"):
        eb.read.table(f"{path}#Pilots")
    assert design_of(f"{path}#wave #2") == design_of(FRAME)


@pytest.mark.parametrize("suffix", ["xlsx", "dta", "sav"])
def test_a_file_cut_short_is_named(suffix, tmp_path):
    write = next(own for name, own in WRITERS.items() if name.lower().endswith(suffix))
    write(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(eb.DataError, match=f"cut.{suffix} could not be read"):
        eb.read.table(path)


def test_value_labels_make_a_factor_only_where_every_value_has_one(tmp_path):
    frame = pd.DataFrame({"scale": [3, 1, 2, 9], "ends": [1, 4, 7, 7], "twins": [1, 2, 3, 3]})
    labels = {
        "scale": {1: "low", 2: "middle", 3: "high", 9: "refused"},
        "ends": {1: "never", 7: "always"},
        "twins": {1: "other", 2: "other", 3: "car"},
    }
    path = tmp_path / "survey.sav"
    pyreadstat.write_sav(frame, str(path), variable_value_labels=labels, missing_ranges={"scale": [9]})
    table = eb.read.table(path)
    assert (table["scale"].cat.categories.tolist(), table["scale"].isna().sum()) == (["low", "middle", "high"], 1)
    assert table["ends"].tolist() == [1, 4, 7, 7]
    assert table["twins"].tolist() == ["other (1)", "other (2)", "car", "car"]
    assert eb.read.table(path, codes=True)["twins"].tolist() == [1, 2, 3, 3]
    with pytest.raises(eb.DataError, match="codes=True"):
        eb.Regression("twins ~ ends", path)


@pytest.mark.parametrize(("decimal", "expected"), [(",", [1200, 950]), (".", [1.2, 950])])
def test_the_decimal_mark_settles_what_the_error_names(decimal, expected, tmp_path):
    (path := tmp_path / "prices.csv").write_text("id;price\n007;1.200\n008;950\n")
    with pytest.raises(eb.DataError, match="decimal="):
        as_numbers(eb.read.table(path)["price"], str)
    assert eb.read.table(path, decimal=decimal).to_dict("list") == {"id": ["007", "008"], "price": expected}


def test_the_order_of_dates_settles_what_the_error_names():
    frame = pd.DataFrame({"day": ["01/02/2024", "02/01/2024 18:30", None]})
    with pytest.raises(eb.DataError, match="dates="):
        time_ranks(pd.Index(frame["day"].dropna()), "day")
    assert eb.read.table(frame, dates="day-first")["day"].dt.month.tolist()[:2] == [2, 1]
    assert eb.read.table(frame, dates="month-first")["day"].dt.month.tolist()[:2] == [1, 2]
    with pytest.raises(eb.DataError, match="'13/01/2024' in column 'day' is no date that is month-first"):
        eb.read.table(pd.DataFrame({"day": ["13/01/2024"]}), dates="month-first")


@QUICK
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_amounts_are_read_back_however_they_are_grouped(cents, marks):
    texts = pd.Series([f"{own / 100:,.2f}".translate(str.maketrans(",.", marks)) for own in cents])
    np.testing.assert_allclose(as_numbers(texts, str), np.array(cents) / 100, rtol=1e-14)


@QUICK
@given(st.text("0123456789.,- ", min_size=1, max_size=9))
def test_a_text_that_could_be_two_numbers_is_never_read_as_one(text):
    readings = {own for mark in ".," if not np.isnan(own := read_numerals(pd.Series([text.strip()]), mark)[0])}
    if len(readings) == 1:
        assert as_numbers(pd.Series([text]), str).tolist() == list(readings)
    elif text.strip():
        with pytest.raises(eb.DataError):
            as_numbers(pd.Series([text]), str)


@pytest.mark.filterwarnings("ignore::econbayes.PriorWarning")
def test_another_letter_case_serves_a_whole_job(tmp_path):
    fit = support.fit(FRAME.rename(columns=str.title), "brand + price")
    fit.save(tmp_path / "fit.nc")
    clean = support.fit(FRAME, "brand + price")
    pd.testing.assert_frame_equal(
        eb.load(tmp_path / "fit.nc").predict(FRAME.rename(columns=str.upper)), clean.predict()
    )
    assert support.choices(FRAME.rename(columns=str.title)).attributes == ["X", "Price"]


def test_two_names_never_share_one_column():
    frame = FRAME.assign(X=FRAME["income"])
    fit = eb.Regression("price ~ x + X", frame).fit(seed=1)
    with pytest.raises(eb.DataError, match="Both 'x' and 'X'"):
        fit.predict(FRAME)
    with pytest.raises(eb.DataError, match="Both 'brand' and 'Brand'"):
        design_of(CODED, "Brand + x")


@pytest.mark.parametrize("term", ["I((brand == 2) | (x > 0))", "I((price == '2') | (x > 0))"])
def test_text_is_not_compared_with_a_number(term):
    with pytest.raises(eb.ModelError, match="compares text with a number"):
        design_of(FRAME, term)


@pytest.mark.parametrize("label", ["Total", None])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_row_of_totals_is_no_observation(label, suffix, tmp_path):
    frame = FRAME[["brand", "x", "price"]]
    frame = pd.concat([frame, pd.DataFrame([{"brand": label, **frame[["x", "price"]].sum().round(2)}])])
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path := tmp_path / f"sales.{suffix}", index=False)
    with pytest.raises(eb.DataError, match="total of the rows above"):
        eb.Regression("x ~ price", path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"id,y\n1.1,-0.0\n1.10,0.0\n", {"id": ["1.1", "1.10"], "y": [0, 0]}),
        (b'x,y\n1.200,"2,5"\n950,"3,1"\n', {"x": ["1.200", "950"], "y": [2.5, 3.1]}),
        ("a;b\nA;€1,99\nB;€2,49\n".encode(), {"a": ["A", "B"], "b": [1.99, 2.49]}),
        (("a,b\n" + "Acme®,1\nZed™,2\n" * 999).encode("cp1252"), {"a": ["Acme®", "Zed™"], "b": [1, 2]}),
        (b"Exported:,today,\na,b,c\n1,2,3\n4,5,6\n", {"a": [1, 4], "b": [2, 5], "c": [3, 6]}),
        (b",a,b\nu,1,v\nw,2,x\n", {"column0": ["u", "w"], "a": [1, 2], "b": ["v", "x"]}),
    ],
    ids=["ids with a point", "quoted commas", "euros", "symbols", "wide title", "unnamed index"],
)
def test_small_traps_in_text_files(content, expected, tmp_path):
    (tmp_path / "table.csv").write_bytes(content)
    assert eb.read.table(tmp_path / "table.csv").head(2).to_dict("list") == expected


def test_a_hidden_sheet_is_passed_over(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx", "xlsxwriter") as book:
        FRAME.to_excel(book, sheet_name="Data", index=False)
        FRAME.head(4).to_excel(book, sheet_name="Lists", index=False)
        book.sheets["Lists"].hide()
    assert len(eb.read.table(path)) == len(FRAME)
