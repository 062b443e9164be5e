"""The page's simulator, in real browsers. One that is not installed is skipped."""

import base64
import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import econbayes as eb
from econbayes.presentation import simulator
from econbayes.presentation.simulator import DRAWS

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
ENDS = ["mean", "lower", "upper"]
SHELF = pd.DataFrame({"brand": ["a", "b", "c"], "price": [2.0, 3.0, 2.5]}, ["ours", "theirs", "other"])


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = support.program("chromium")
    for argument in "--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1200,900":
        options.add_argument(argument)
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(support.program("chromedriver"))) as own:
        yield own


@pytest.fixture
def firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location = support.program("firefox-esr")
    options.add_argument("--headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    with webdriver.Firefox(options, webdriver.FirefoxService(support.program("geckodriver"))) as own:
        yield own


@pytest.fixture(scope="module")
def pooled(panel):
    return eb.MultinomialLogit("brand + price", support.choices(panel, outside="d")).fit(seed=1)


def open_report(browser, fit, folder, **options):
    eb.report(fit, folder / "report.html", holdout=False, title="Ours", **{"sections": "simulator"} | options)
    browser.get((folder / "report.html").as_uri())
    press(browser, "reset")


def press(browser, name):
    browser.find_element("id", name).send_keys(Keys.SPACE)


def text_of(browser, name):
    return browser.find_element("id", name).text


def field(browser, product, name):
    return browser.find_elements("class name", "product")[product].find_element(
        "css selector", f'[name="{name}"], [data-field="{name}"]'
    )


def retype(box, text):
    box.send_keys(Keys.CONTROL + "a")
    box.send_keys(text)


def type_in(browser, product, name, text):
    retype(field(browser, product, name), text)


def figures(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(({dataset: d}) => [+d.mean, +d.lower, +d.upper])"
    return browser.execute_script(script, selector)


def assert_shows(browser, table, atol=2e-4):
    np.testing.assert_allclose(figures(browser, "#shares .value"), table[ENDS], atol=atol)
    shown = [float(value.text[:-1]) for value in browser.find_elements("css selector", "#shares .value b")]
    assert shown == pytest.approx(100 * table["mean"], abs=0.05 + 100 * atol)
    assert browser.name == "firefox" or browser.get_log("browser") == []


def resize(browser, width, height):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


@pytest.mark.parametrize("which", ["browser", "firefox"])
def test_a_scenario_is_compared_reloaded_returned_to_and_exported(which, request, awkward_fit, downloads, tmp_path):
    browser, names = request.getfixturevalue(which), ["=ours", "theirs"]
    base = pd.DataFrame({"brand": ["=SUM(A1)", "50%_a&b"], "price": [2.0, 3.0], "x": [0.5, -1], "size": [1, 0]}, names)
    base["distribution"], known = [0.6, 1], dict(zip(names, [0.3, 0.4], strict=True))
    open_report(
        browser,
        awkward_fit,
        tmp_path,
        products=eb.Market(awkward_fit, base, by="region").calibrated(known),
        costs={"=ours": 1},
    )
    market = eb.Market(awkward_fit, base, by="region", draws=DRAWS).calibrated(known)
    assert_shows(browser, market.shares(outside=True).loc["all"])

    type_in(browser, 0, "price", "1.37")
    type_in(browser, 0, "available", "80")
    Select(field(browser, 1, "size")).select_by_visible_text("yes")
    type_in(browser, 1, "x", "1")
    press(browser, "add")
    Select(field(browser, 2, "brand")).select_by_index(1)
    Select(browser.find_element("id", "segment")).select_by_visible_text("<b>north")
    retype(browser.find_element("id", "rename"), "Launch")
    changed = base.assign(price=[1.37, 3], x=[0.5, 1], size=1, distribution=[0.8, 1])
    changed.loc["new"] = [Select(field(browser, 2, "brand")).first_selected_option.text, 3.0, 1, 1, 1]
    assert changed.loc["new", "brand"].startswith("</script>")
    expected = market.difference(changed).loc["<b>north"]

    def assert_scenario():
        np.testing.assert_allclose(figures(browser, "#shares .change"), expected[ENDS], atol=2e-4)
        np.testing.assert_allclose(np.array(figures(browser, "#shares .value"))[:, 0], expected["after"], atol=2e-4)
        assert (field(browser, 0, "price").get_attribute("value"), browser.title) == ("1.37", "Ours")
        assert text_of(browser, "showing").startswith("Launch, among <b>north")

    assert_scenario()
    browser.refresh()
    assert_scenario()
    browser.get("about:blank")
    browser.back()
    assert_scenario()

    press(browser, "save")
    WebDriverWait(browser, 20).until(
        lambda _: (downloads / "scenarios.csv").is_file() and (downloads / "scenarios.csv").stat().st_size
    )
    table = pd.read_csv(downloads / "scenarios.csv").query("scenario == 'Launch'")
    (downloads / "scenarios.csv").unlink()
    np.testing.assert_allclose(table[["share", "share change"]], expected[["after", "mean"]], atol=2e-4)
    assert table.iloc[0][["product", "brand"]].tolist() == ["'=ours", "'=SUM(A1)"]
    assert table["profit"].iloc[0] == pytest.approx(100 * 0.37 * expected["after"].iloc[0], abs=0.01)


def test_price_curves_and_sensitivity_are_the_markets(browser, pooled, tmp_path):
    open_report(browser, pooled, tmp_path, products=SHELF)
    WebDriverWait(browser, 20).until(
        lambda _: browser.find_element("id", "what-if").get_attribute("aria-busy") == "false"
    )
    market = eb.Market(pooled, SHELF, draws=DRAWS)
    np.testing.assert_allclose(figures(browser, "#sensitivity .value"), market.sensitivity("ours")[ENDS], atol=2e-4)
    best = float(
        text_of(browser, "curves").split("Revenue per 100 people. It is highest at a price of ")[1].split(".\n")[0]
    )
    assert best == pytest.approx(market.best_price("ours")["price"].item(), abs=0.13)


@pytest.mark.parametrize("kind", ["first_choice", "randomized_first_choice", "nested", "endogenous"])
def test_every_rule_is_the_markets(browser, pooled, panel, tmp_path, kind):
    fit, options = pooled, {"rule": kind, "exponent": 0.7} if "first" in kind else {}
    if kind == "nested":
        fit = eb.NestedLogit("brand + price", support.choices(panel), {"x": ["a", "b"], "y": ["c", "d"]}).fit(seed=1)
    elif kind == "endogenous":
        fit = eb.MultinomialLogit(
            "brand + [price ~ cost]", support.choices(panel.assign(cost=panel["price"] - panel["x"]))
        ).fit(seed=1)
    open_report(
        browser, fit, tmp_path, products=eb.Market(fit, shelf := SHELF.assign(awareness=[0.5, 1, 0.8]), **options)
    )
    Select(field(browser, 0, "brand")).select_by_visible_text("c")
    expected = eb.Market(fit, shelf.assign(brand=list("cbc")), draws=DRAWS, **options).shares(outside=True)
    assert_shows(browser, expected)


def test_a_fault_stays_until_it_is_mended_and_a_removal_can_be_undone(browser, pooled, tmp_path):
    open_report(browser, pooled, tmp_path, products=SHELF)
    type_in(browser, 2, "price", "3.55")
    field(browser, 2, "price").send_keys(Keys.ARROW_UP)
    assert field(browser, 2, "price").get_attribute("value") == "3.56"
    type_in(browser, 0, "price", "400")
    press(browser, "add")
    assert (field(browser, 0, "price").get_attribute("value"), figures(browser, "#shares .value")) == ("400", [])
    assert "tested only from" in text_of(browser, "shares")
    type_in(browser, 0, "price", "2")
    type_in(browser, 3, "title", "Ours")
    assert "a name of its own" in text_of(browser, "shares")
    browser.find_elements("class name", "remove")[3].click()
    browser.find_elements("class name", "remove")[1].click()
    assert "theirs (removed)" in text_of(browser, "shares")
    press(browser, "undo")
    assert_shows(browser, eb.Market(pooled, SHELF.assign(price=[2, 3, 3.56]), draws=DRAWS).shares(outside=True))


def test_print_has_the_segment_the_state_of_none_and_every_column(browser, awkward_fit, tmp_path):
    open_report(
        browser, awkward_fit, tmp_path, by="region", sections=["simulator", "importances", "appendix"], prob=0.9
    )
    Select(browser.find_element("id", "segment")).select_by_visible_text("+south")
    press(browser, "outside")
    pdf = base64.b64decode(browser.execute_cdp_cmd("Page.printToPDF", {})["data"])
    text = subprocess.run(
        [support.program("pdftotext"), "-", "-"], input=pdf, capture_output=True, check=True
    ).stdout.decode()
    assert all(
        part in text
        for part in ("Scenario 1, among +south. Everybody must choose", "By segment", "R-hat", "90% of replicas")
    )
    assert "95%" not in text.replace(".95%", "")
    press(browser, "reset")
    assert text_of(browser, "showing") == "Base case, among everyone. People may choose none."


def test_long_labels_and_ten_products_fit_a_small_screen(browser, panel, tmp_path):
    names = {"a": "Optical zoom of three times, with a lens cap", "b": "W" * 70, "c": "光学ズーム十倍"}
    fit = eb.MultinomialLogit("brand + price", support.choices(panel.replace({"brand": names}))).fit(seed=1)
    products = pd.DataFrame(
        {"brand": np.resize(list(names.values()), 10), "price": 2.0}, [f"{'Long ' * 6}{at}" for at in range(10)]
    )
    open_report(
        browser, fit, tmp_path, products=products, sections=["findings", "part_worths", "simulator", "appendix"]
    )
    assert names["a"] in browser.find_element("css selector", ".product .whole").text
    picture = base64.b64decode(browser.find_element("tag name", "img").get_attribute("src").split(",")[1]).decode()
    assert f"brand: {names['c']}</text>" in picture
    for size in (1366, 650), (360, 700):
        resize(browser, *size)
        press(browser, "copy")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= size[0]
        assert browser.execute_script(
            "const box = document.getElementById('board'); return box.scrollHeight <= box.offsetHeight && "
            "!box.className"
        )
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_loyalty_shows_its_steady_state_and_refuses_a_brand_twice(browser, loyal_fit, tmp_path):
    open_report(browser, loyal_fit, tmp_path, products=(products := eb.Market(loyal_fit).products))
    assert_shows(browser, eb.Market(loyal_fit, products, draws=DRAWS).shares(outside=True))
    Select(field(browser, 0, "brand")).select_by_index(1)
    assert "each product needs its own" in text_of(browser, "shares")


@pytest.mark.parametrize("formula", ["C(price) + x", "price + x"])
@pytest.mark.filterwarnings("ignore:'price' is 6")
def test_a_starting_price_beyond_the_tested_ones_is_called_so(browser, panel, tmp_path, formula):
    fit = eb.MultinomialLogit(
        formula, support.choices(panel.assign(price=panel["price"].round(), x=panel["x"] + 1e6))
    ).fit(seed=1)
    open_report(browser, fit, tmp_path, products=(products := pd.DataFrame({"price": [6, 2], "x": [1e6 + 2, 1e6]})))
    type_in(browser, 1, "price", "2.25")
    assert_shows(browser, eb.Market(fit, products.assign(price=[6, 2.25]), draws=DRAWS).shares())
    assert "price of 6, which was not tested: the study showed 1 to 4" in text_of(browser, "notes")


@pytest.mark.parametrize("by_level", [False, True])
def test_a_price_follows_its_product(browser, tmp_path, by_level):
    fit, products = support.conditional_fit(by_level), pd.DataFrame({"brand": ["a", "c"], "price": [1.5, np.nan]})
    open_report(browser, fit, tmp_path, products=products)
    assert not field(browser, 1, "price").is_enabled()
    assert_shows(browser, eb.Market(fit, products, draws=DRAWS).shares())
    Select(field(browser, 1, "brand")).select_by_visible_text("b")
    assert_shows(browser, eb.Market(fit, products.assign(brand=["a", "b"], price=[1.5, 4]), draws=DRAWS).shares())
    type_in(browser, 1, "price", "2")
    assert "from 4 to 5" in text_of(browser, "shares")


def test_one_list_sets_dummies_that_exclude_each_other(browser, panel, tmp_path):
    frame = panel.join(pd.get_dummies(panel["brand"], prefix="make", dtype=int))
    fit = eb.MultinomialLogit("make_b + make_c + make_d + price", support.choices(frame)).fit(seed=1)
    products = pd.DataFrame({"make": ["make_b", "(other)"], "price": 2.0})
    open_report(browser, fit, tmp_path, products=products)
    Select(field(browser, 0, "make")).select_by_visible_text("make_d")
    assert_shows(browser, eb.Market(fit, products.assign(make=["make_d", "(other)"]), draws=DRAWS).shares())


def test_thinning_keeps_a_small_segment_whole(browser, panel, tmp_path, monkeypatch):
    monkeypatch.setattr(simulator, "_STORED_VALUES", 100 * 2 * 90)
    fit, products = support.fit(panel), pd.DataFrame({"x": [1.0, 0], "price": [3.0, 2]})
    by = pd.Series(np.where(np.arange(len(fit.model.unit_ids)) < 25, "few", "many"), fit.model.unit_ids)
    open_report(browser, fit, tmp_path, products=products, by=by)
    assert len(json.loads(browser.find_element("id", "model").get_attribute("textContent"))["weights"][0]) <= 90
    Select(browser.find_element("id", "segment")).select_by_visible_text("few")
    assert_shows(browser, eb.Market(fit, products, by=by, draws=100).shares().loc["few"])
