import html
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import econbayes as eb
from econbayes.presentation.contents import SECTIONS
from econbayes.presentation.names import Names

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
SAVED = sorted((Path(__file__).parents[1] / "saved").glob("*.nc"))


@pytest.fixture(scope="module")
def folder(awkward_fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with pytest.warns(eb.ConvergenceWarning):
        eb.report(
            awkward_fit, *(folder / f"report.{own}" for own in ("html", "xlsx", "csv")), by="region", title="<i>Ours"
        )
    return folder


def test_the_page_leads_with_the_verdict_and_stands_alone(folder):
    text = (folder / "report.html").read_text(encoding="utf-8")
    assert re.findall("<h2>(.*)</h2>", text) == [
        "Segments",
        "Importances",
        "Part-worths",
        "Market simulator",
        "Appendix",
    ]
    assert text.index('class="verdict bad"') < text.index("NOT CONVERGED") < text.index("<h2>")
    assert "R-hat" not in text[: text.index("<h2>Appendix")]
    assert text[text.index('id="shares"') : text.index('id="notes"')].count('class="bar"') == 4  # without JavaScript
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^#"][^"]*)', text)} == {"data:"}


def test_labels_stay_text_in_the_page_and_no_id_is_in_it(folder):
    text = (folder / "report.html").read_text(encoding="utf-8")
    assert (text.count("<script"), "<b>north" in text, "<i>Ours" in text, "=id1" in text) == (2, False, False, False)
    assert html.escape("50%_a&b") in text


def test_the_workbook_has_the_same_numbers_and_no_label_as_a_formula(folder, awkward_fit):
    book = openpyxl.load_workbook(folder / "report.xlsx")
    cells = [
        cell for sheet in book if sheet.title not in ("Draws", "Weights") for row in sheet.iter_rows() for cell in row
    ]
    assert "Respondents" not in book.sheetnames
    assert {cell.data_type for cell in cells if cell.value == "=SUM(A1)"} == {"s"}
    table = pd.read_excel(folder / "report.xlsx", "Importances", header=3, engine="openpyxl", index_col=[0, 1])
    expected = eb.importances(awkward_fit, by="region").loc["+south", "mean"]
    np.testing.assert_allclose(table.loc["+south", "Estimate"][expected.index], expected)
    assert table.loc["Everyone", "Estimate"].is_monotonic_decreasing


def test_the_csv_has_each_respondents_part_worths_under_ids_that_stay_text(folder, awkward_fit):
    table = pd.read_csv(folder / "report.csv", index_col=0)
    assert table.index[0] == "'=id0"
    np.testing.assert_allclose(table["brand[=SUM(A1)]"], eb.part_worths(awkward_fit, units=True)["brand", "=SUM(A1)"])


@pytest.mark.parametrize("suffix", ["html", "xlsx", "csv"])
def test_a_report_replaces_only_a_report(folder, awkward_fit, suffix, tmp_path):
    (tmp_path / f"data.{suffix}").write_text("id,chosen\n1,1\n")
    with pytest.raises(eb.DataError, match="not overwritten"):
        eb.report(awkward_fit, tmp_path / f"data.{suffix}")
    (again := tmp_path / f"again.{suffix}").write_bytes(before := (folder / f"report.{suffix}").read_bytes())
    eb.report(awkward_fit, again, holdout=False, unit_ids=True)
    assert (again.read_bytes() == before) == (suffix == "csv")


@pytest.mark.filterwarnings("ignore::econbayes.DataWarning")
@pytest.mark.parametrize("saved", SAVED, ids=lambda path: path.stem)
def test_every_model_has_a_report_even_without_its_data(saved, tmp_path):
    eb.load(saved).save(tmp_path / "bare.nc", data=False)
    eb.report(fit := eb.load(tmp_path / "bare.nc"), tmp_path / "report.html", tmp_path / "report.xlsx")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(Names({}).parameter(name) in html.unescape(text) for name in fit.summary().index)
    assert text.count("<img") >= 2


def test_a_column_that_describes_the_occasion_is_held_at_its_mean(panel, tmp_path):
    choices = support.choices(panel.assign(weekend=1 * (panel["task"] % 4 == 0)))
    fit = eb.MultinomialLogit("brand + price + price:weekend + price:income", choices).fit(seed=1)
    assert eb.Market(fit).products["weekend"].tolist() == [0.25] * 4
    eb.report(fit, tmp_path / "report.html")
    assert '"name": "weekend"' in (tmp_path / "report.html").read_text(encoding="utf-8")


def written(fit, folder, **options):
    eb.report(
        fit,
        folder / "report.html",
        **{"sections": ["findings", "segments", "part_worths", "scores", "reach", "effects"]} | options,
    )
    return html.unescape((folder / "report.html").read_text(encoding="utf-8"))


@pytest.mark.parametrize("holdout", [True, False])
@pytest.mark.parametrize("model", [eb.HierarchicalLogit, eb.MultinomialLogit])
def test_noise_gets_a_warning_at_the_top_and_no_findings(model, holdout, tmp_path):
    fit = model("brand + x + price", support.choices(support.choose(frame := support.design(150), 0 * frame["x"]))).fit(
        seed=1
    )
    text = written(fit, tmp_path, holdout=holdout)
    assert 'class="verdict bad"><strong>Do not rely on these results: the answers look like noise' in text
    assert "Findings" not in text


def test_a_sound_study_opens_with_its_findings_and_says_whom_they_are_for(panel, tmp_path):
    frame = panel.assign(
        price=(4 * panel["price"].round()).map("${:g}".format).astype("category"),
        rich=panel["income"] > 50,
        w=1 + panel["id"] % 2,
    )
    fit = eb.MultinomialLogit("x + price", support.choices(frame, weight="w")).fit(seed=1)
    text = written(fit, tmp_path, by="rich", labels={"price": "Shelf price"})
    assert re.findall("<h2>(.*)</h2>", text) == ["Findings", "Segments", "Part-worths"]
    assert re.findall(r'class="label">(\$\d+)', text) == ["$4", "$8", "$12", "$16"]
    parts = (
        "can be relied on",
        "Results are weighted",
        "divided by rich",
        "segments cannot differ",
        "For Shelf price, people on average prefer lower values",
    )
    assert [part for part in parts if part not in text] == []
    with pytest.raises(eb.DataError, match="would show individuals"):
        written(fit, tmp_path, by=pd.Series(np.arange(200) < 3))


def test_a_maxdiff_leads_with_scores_and_reach(tmp_path):
    blank = eb.HierarchicalLogit(
        "item", eb.read.best_worst(eb.design_best_worst(list("abcdef"), questions=9, versions=80, seed=1))
    )
    fit = eb.HierarchicalLogit("item", blank.simulate({"coef": [2, -1, 1, 0.5, -2], "coef_sd": 1}, seed=1).data).fit(
        seed=1
    )
    text = written(fit, tmp_path, sections=SECTIONS[:-1])
    assert re.findall("<h2>(.*)</h2>", text) == ["Findings", "Item scores", "Reach"]
    assert "".join(re.findall(r'class="label">(\w)<', text)[:6]) == "bdeacf"


def test_other_models_say_which_marginal_effect_they_show(tmp_path):
    text = written(eb.Probit("probit ~ x + z + g", support.outcomes(800)).fit(seed=1), tmp_path)
    assert "Average marginal effects on the probability of probit" in text
    assert re.search(r"g: b rather than a goes with a change of 1\d\.\d \(.*\) percentage points", text)
