import pytest
from hypothesis import settings

import support

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def panel():
    return support.panel()


@pytest.fixture(scope="session")
def fit(panel):
    return support.fit(panel)
