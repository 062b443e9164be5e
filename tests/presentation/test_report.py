import html
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import econbayes as eb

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
    titles = [
        "Importances",
        "Part-worths",
        "Market simulator",
        "Validation",
        "Respondent fit",
        "Estimates",
        "Priors",
        "Plots",
    ]
    assert re.findall("<h2>(.*)</h2>", text) == titles
    assert text.index('class="verdict bad"') < text.index("NOT CONVERGED") < text.index("<h2>")
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^#"][^"]*)', text)} == {"data:"}


def test_labels_stay_text_in_the_page_and_no_id_is_in_it(folder):
    text = (folder / "report.html").read_text(encoding="utf-8")
    assert (text.count("<script"), "<b>north" in text, "<i>Ours" in text, "=id1" in text) == (2, False, False, False)
    assert html.escape("50%_a&b") in text


def test_the_workbook_has_the_same_numbers_and_no_formula(folder, awkward_fit):
    book = openpyxl.load_workbook(folder / "report.xlsx")
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert "Respondents" not in book.sheetnames
    assert "=SUM(A1)" in [cell.value for cell in cells]
    assert not [cell for cell in cells if cell.data_type == "f"]
    table = pd.read_excel(folder / "report.xlsx", "Importances", header=3, engine="openpyxl")
    np.testing.assert_allclose(table["mean"], eb.importances(awkward_fit, by="region")["mean"])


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
    assert all(html.escape(name, quote=False) in text for name in fit.summary().index)
    assert text.count("<img") >= 2


def test_a_column_that_describes_the_occasion_is_held_at_its_mean(panel, tmp_path):
    choices = support.choices(panel.assign(weekend=1 * (panel["task"] % 4 == 0)))
    fit = eb.MultinomialLogit("brand + price + price:weekend + price:income", choices).fit(seed=1)
    assert eb.Market(fit).products["weekend"].tolist() == [0.25] * 4
    eb.report(fit, tmp_path / "report.html")
    assert '"name": "weekend"' in (tmp_path / "report.html").read_text(encoding="utf-8")
