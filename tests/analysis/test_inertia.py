import runpy
from pathlib import Path

import pytest

import econbayes as eb

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
STUDY = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "inertia.py"))
SHORT = {"draws": 150, "warmup": 150, "chains": 2}


def findings(account, seed=1):
    fit = STUDY["model"](STUDY["simulate"](account, seed, 200, 15)).fit(seed=1, **SHORT)
    return eb.inertia(fit, replicas=3, **SHORT)


def test_true_loyalty_passes_every_test_on_most_panels():
    # Each test has false alarms: at a rate of 5%, two in three panels would have a chance of 0.7%.
    assert (sum(findings("loyalty", seed)["flagged"].astype(int) for seed in (1, 2, 3)) <= 1).all()


@pytest.mark.parametrize(
    ("account", "tests"),
    [
        ("autocorrelation", ["autocorrelation: discounts", "autocorrelation: past prices"]),
        ("search", ["search"]),
        pytest.param("taste", ["taste"], marks=pytest.mark.slow),
        pytest.param("fading", ["learning: fading"], marks=pytest.mark.slow),
        ("learning", ["learning: experience"]),
    ],
)
def test_a_rival_account_is_flagged(account, tests):
    assert findings(account)["flagged"][tests].all()


def test_a_test_without_its_column_is_listed_and_a_short_run_says_so(loyal_fit):
    table = eb.inertia(loyal_fit, replicas=2, draws=20, warmup=20)
    assert table.index[table["flagged"].isna()].tolist() == ["search"]
    assert "search: not run" in repr(table)
    assert "display=" in table.loc["search", "reading"]
    assert table["reading"].str.startswith("NOT CONVERGED").sum() == 5
    with pytest.raises(eb.DataError, match="no column 'shelf'"):
        eb.inertia(loyal_fit, display="shelf")


def test_a_fit_without_loyalty_is_refused(fit):
    with pytest.raises(eb.ModelError, match="no loyalty to test"):
        eb.inertia(fit)
