import matplotlib
import pytest
from hypothesis import Phase, settings
from matplotlib import pyplot

import econbayes as eb

import support

matplotlib.use("agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, phases=[Phase.generate]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def panel():
    return support.panel()


@pytest.fixture(scope="session")
def fit(panel):
    return support.fit(panel)


@pytest.fixture(scope="session")
def loyal_fit():
    choices = support.choices(support.loyal_panel(outside=True), outside="c")
    return eb.HierarchicalLogit("brand + price + last_choice()", choices).fit(seed=1, progress=False)
