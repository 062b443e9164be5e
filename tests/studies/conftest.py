import numpy as np
import pandas as pd
import pytest

import econbayes as eb

ATTRIBUTES = {"brand": ["A", "B", "C"], "size": ["S", "M", "L"], "wifi": [0, 1], "price": [10, 15, 20]}


@pytest.fixture(scope="session")
def study():
    """A fit of 200 people, in whose truth brand B gains 0.9 from the size L."""
    design = eb.design_choices(ATTRIBUTES, tasks=12, versions=200, overlap=0.3, none=True, seed=1)
    blank = eb.HierarchicalLogit(
        "brand + size + wifi + price + I((brand == 'B') * (size == 'L'))", eb.read.design(design)
    )
    truth = {"coef": [-2, 0.5, -0.3, 0.4, 0.6, 0.5, -0.15, 0.9], "coef_sd": [1, 1, 1, 0.5, 0.8, 0.6, 0.05, 0]}
    return eb.HierarchicalLogit("brand + size + wifi + price", blank.simulate(truth, seed=1).data).fit(seed=1)


@pytest.fixture(scope="session")
def products():
    columns = {"brand": ["A", "B", "C"], "size": ["M", "S", "L"], "wifi": [0, 1, 1], "price": [15, 10, 20]}
    return pd.DataFrame(columns, index=["ours", "cheap", "dear"])


@pytest.fixture(scope="session")
def maxdiff_files():
    """The design of 8 items, the answers and anchors of 150 people, and their utilities beside the anchor."""
    design, rng = eb.design_best_worst(8, questions=6, versions=150, seed=1), np.random.default_rng(1)
    utility = rng.normal(np.linspace(-2, 1, 8), 1.2, (150, 8))
    shown = np.take_along_axis(utility, design.iloc[:, 2:].to_numpy().reshape(150, -1) - 1, axis=1).reshape(150, 6, 4)
    best = (shown + rng.gumbel(size=shown.shape)).argmax(axis=2)
    worst = (rng.gumbel(size=shown.shape) - shown - 99 * np.eye(4)[best]).argmax(axis=2)
    parts = {"best": best + 1, "worst": worst + 1, "buy": 1 * (utility + rng.logistic(size=utility.shape) > 0)}
    columns = {f"{name}{at + 1}": column for name, values in parts.items() for at, column in enumerate(values.T)}
    return design, pd.DataFrame({"id": range(150), "version": range(1, 151)} | columns), utility


@pytest.fixture(scope="session")
def maxdiff(maxdiff_files):
    choices = eb.read.best_worst(*maxdiff_files[:2], coded="position", anchor="buy", levels=list("abcdefgh"))
    return eb.HierarchicalLogit("item", choices).fit(seed=1)
