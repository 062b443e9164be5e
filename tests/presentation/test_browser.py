"""The page's simulator, in a real browser. Without Chromium these are skipped, unless REQUIRE_BROWSER is set."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

import econbayes as eb
from econbayes.presentation.simulator import DRAWS

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")


@pytest.fixture(scope="module")
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip)("chromium and chromedriver are needed")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for argument in "--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1200,900":
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as own:
        yield own


def open_report(browser, fit, folder, **options):
    eb.report(fit, folder / "report.html", holdout=False, title="Ours", **options)
    browser.get((folder / "report.html").as_uri())


def field(browser, product, name):
    return browser.find_elements("class name", "product")[product].find_element("name", name)


def type_in(browser, product, name, text):
    field(browser, product, name).send_keys(Keys.CONTROL + "a" + Keys.NULL + text)


def assert_shows(browser, table):
    bars = browser.find_elements("css selector", "#shares .bar")
    shown = [[float(bar.get_attribute(f"data-{name}")) for name in ("mean", "lower", "upper")] for bar in bars]
    np.testing.assert_allclose(shown, table[["mean", "lower", "upper"]], atol=2e-4)
    assert [float(bar.find_element("tag name", "b").text[:-1]) for bar in bars] == pytest.approx(
        100 * table["mean"], abs=0.07
    )
    assert browser.get_log("browser") == []


def test_editing_products_gives_the_markets_shares(browser, awkward_fit, tmp_path):
    products = pd.DataFrame({"brand": ["=SUM(A1)", "50%_a&b"], "price": [2.0, 3.0], "x": [0.5, -1], "size": [1, 0]})

    def shares(**options):
        return eb.Market(awkward_fit, products, draws=DRAWS, by="region", **options).shares(outside=True)

    open_report(browser, awkward_fit, tmp_path, products=products, by="region")
    assert_shows(browser, shares().loc["all"])
    type_in(browser, 0, "price", "1.37")
    Select(field(browser, 1, "size")).select_by_visible_text("yes")
    type_in(browser, 1, "x", "0.4")
    products.loc[0, "price"], products.loc[1, ["size", "x"]] = 1.37, [1, 0.4]
    assert_shows(browser, shares().loc["all"])

    browser.find_element("id", "add").click()
    (brand := Select(field(browser, 2, "brand"))).select_by_index(1)
    browser.find_element("id", "outside").click()
    Select(browser.find_element("id", "segment")).select_by_visible_text("<b>north")
    products.loc[2] = [brand.first_selected_option.text, 3.0, 0.4, 1]
    assert products.loc[2, "brand"].startswith("</script>")
    assert_shows(browser, shares(outside=False).loc["<b>north"])
    assert browser.title == "Ours"

    type_in(browser, 0, "price", "400")
    assert "Nothing beyond that was tested" in browser.find_element("id", "shares").text


def test_a_model_with_loyalty_shows_its_steady_state(browser, loyal_fit, tmp_path):
    open_report(browser, loyal_fit, tmp_path)
    assert_shows(browser, eb.Market(loyal_fit, draws=DRAWS).shares(outside=True))


def test_a_pooled_model_with_a_price_by_level_fits_a_phone(browser, panel, tmp_path):
    choices = support.choices(panel.assign(price=panel["price"].round(), x=panel["x"] + 1e6))
    fit = eb.MultinomialLogit("C(price) + x", choices).fit(seed=1)
    open_report(browser, fit, tmp_path)
    type_in(browser, 0, "price", "2.25")
    products = eb.Market(fit).products.astype(float)
    products.iloc[0, 0] = 2.25
    assert_shows(browser, eb.Market(fit, products, draws=DRAWS).shares())
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 360, "height": 700, "deviceScaleFactor": 2, "mobile": True}
    )
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("by_level", [False, True])
def test_a_price_follows_its_product(browser, tmp_path, by_level):
    fit, products = support.conditional_fit(by_level), pd.DataFrame({"brand": ["a", "c"], "price": [1.5, np.nan]})
    open_report(browser, fit, tmp_path, products=products)
    assert not field(browser, 1, "price").is_enabled()
    assert_shows(browser, eb.Market(fit, products, draws=DRAWS).shares())
    Select(field(browser, 1, "brand")).select_by_visible_text("b")
    assert [field(browser, 1, "price").get_attribute(name) for name in ("min", "max")] == ["4", "5"]
    assert_shows(browser, eb.Market(fit, products.assign(brand=["a", "b"], price=[1.5, 4]), draws=DRAWS).shares())


def test_one_list_sets_dummies_that_exclude_each_other(browser, panel, tmp_path):
    frame = panel.join(pd.get_dummies(panel["brand"], prefix="make", dtype=int))
    fit = eb.MultinomialLogit("make_b + make_c + make_d + price", support.choices(frame)).fit(seed=1)
    products = pd.DataFrame({"make": ["make_b", "(other)"], "price": 2.0})
    open_report(browser, fit, tmp_path, products=products)
    Select(field(browser, 0, "make")).select_by_visible_text("make_d")
    assert_shows(browser, eb.Market(fit, products.assign(make=["make_d", "(other)"]), draws=DRAWS).shares())
