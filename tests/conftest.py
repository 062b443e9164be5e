import matplotlib
import pytest
from hypothesis import settings
from matplotlib import pyplot

import support

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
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
