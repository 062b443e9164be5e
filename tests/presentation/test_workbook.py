"""The workbook's simulator, as LibreOffice computes it."""

import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest

import econbayes as eb

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")


def rows_of(sheet):
    """By their labels. A block of results is under its title, with a row for each segment."""
    result, title = {}, ""
    for label, *cells in sheet.iter_rows(min_row=4):
        title = label.value if label.font.bold else title
        result[(title, label.value) if title else label.value] = cells
    return result


def recalculated(path, changes):
    """Saved without any formula's value, so that every one is computed."""
    book = openpyxl.load_workbook(path)
    for (label, slot), value in changes.items():
        (cell := rows_of(book["Simulator"])[label][slot]).value = value
        cell.data_type = "s"
    book.save(changed := path.with_name("changed.xlsx"))
    options = [f"-env:UserInstallation={(path.parent / 'profile').as_uri()}", "--headless", "--convert-to", "xlsx"]
    subprocess.run(
        [support.program("soffice"), *options, "--outdir", path.parent / "out", changed],
        check=True,
        capture_output=True,
    )
    return values_of(path.parent / "out" / "changed.xlsx")


def values_of(path):
    return {
        key: [cell.value for cell in cells]
        for key, cells in rows_of(openpyxl.load_workbook(path, data_only=True)["Simulator"]).items()
    }


def test_a_changed_product_gets_the_markets_shares_in_every_segment(awkward_fit, tmp_path):
    base = pd.DataFrame(
        {"brand": ["=SUM(A1)", "50%_a&b"], "price": [2.0, 3.0], "x": [0.5, -1], "size": [1, 0]}, ["ours", "theirs"]
    )
    market = eb.Market(awkward_fit, base.assign(distribution=[0.6, 1]), by="region", exponent=0.9).calibrated(
        {"ours": 0.3, "theirs": 0.4}
    )
    with pytest.raises(eb.DataError, match="'our', which is no product"):
        eb.report(awkward_fit, tmp_path / "report.xlsx", products=market, costs={"our": 1})
    eb.report(awkward_fit, path := tmp_path / "report.xlsx", products=market, holdout=False, costs={"ours": 1})
    np.testing.assert_allclose(values_of(path)["Share", "Everyone"], [0.3, 0.4, 0, 0, 0.3], atol=0.002)
    assert len(openpyxl.load_workbook(path)["Simulator"]._charts) == 1

    found = recalculated(
        path, {("price", 0): "1.4", ("brand", 1): "=SUM(A1)", ("In the market", 2): "yes", ("price", 2): "2.6"}
    )
    changed = base.assign(price=[1.4, 3], brand="=SUM(A1)")
    changed.loc["new"] = ["=SUM(A1)", 2.6, 0.5, 1]
    expected = market.difference(changed)
    for segment, name in ("all", "Everyone"), ("<b>north", "<b>north"), ("+south", "+south"):
        for title, column in ("Share", "after"), ("Change from the base case", "mean"):
            np.testing.assert_allclose(np.delete(found[title, name], 3), expected.loc[segment, column], atol=0.005)
    assert found["Profit per 100 people", "Everyone"][0] == pytest.approx(100 * 0.4 * found["Share", "Everyone"][0])


def test_a_price_that_was_not_tested_with_its_brand_is_marked(tmp_path):
    fit, products = support.conditional_fit(True), pd.DataFrame({"brand": ["a", "b", "c"], "price": [1.5, 4, np.nan]})
    eb.report(fit, path := tmp_path / "report.xlsx", products=products, holdout=False)
    found = recalculated(path, {("price", 0): "4.5"})
    assert found["Warning"][:3] == ["not tested", None, None]
    with pytest.warns(eb.DataWarning, match="extrapolation"):
        expected = eb.Market(fit, products.assign(price=[4.5, 4, np.nan])).shares()["mean"]
    np.testing.assert_allclose(found["Share", "Everyone"][:3], expected, atol=0.001)
