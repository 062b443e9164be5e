import _thread
import signal
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import econbayes as eb
from econbayes.inference import driver
from econbayes.inference.diagnostics.verdict import diagnose, judge
from econbayes.inference.executors.threads import ThreadExecutor
from econbayes.inference.sampler import Layout, Quantity, Start
from econbayes.inference.trace import Trace

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")


@pytest.fixture(scope="module")
def model():
    choices = support.choices(support.panel(units=40))
    return eb.HierarchicalLogit("x + price + brand", choices, components=2, covariates="income", common="brand")


def test_one_seed_gives_the_same_draws_on_any_number_of_threads(model):
    one, three, other = (model.fit(draws=200, warmup=50, seed=s, threads=t) for s, t in [(1, 1), (1, 3), (2, 3)])
    assert one.to_datatree().equals(three.to_datatree())
    assert not np.isin(one.posterior["coef"], other.posterior["coef"]).any()
    assert len(np.unique(one.posterior["coef"][:, 0, 0])) == 4


def test_an_unseeded_fit_records_its_seed(model):
    first, second = (model.fit(draws=10, warmup=10) for _ in range(2))
    assert first.seed != second.seed
    assert model.fit(draws=10, warmup=10, seed=first.seed).posterior.equals(first.posterior)


@pytest.mark.parametrize("pooled", [False, True])
def test_the_state_determines_all_later_draws(model, pooled):
    model = eb.MultinomialLogit("x + price", model.choices) if pooled else model
    first, second = model.start_chains(Start(np.random.SeedSequence(1).spawn(2), 20, ThreadExecutor()))
    skip, keep = np.zeros(30, bool), np.ones(30, bool)
    first.advance(skip, skip)
    second.restore(first.state())
    np.testing.assert_array_equal(
        first.advance(keep, keep).posterior["coef"], second.advance(keep, keep).posterior["coef"]
    )


def test_it_runs_until_the_effective_size_that_was_asked_for(fit):
    longer = fit.model.fit(ess=6000, seed=1)
    table = longer.summary()
    assert longer.converged
    assert longer.sweeps > fit.sweeps
    assert table[["ess_bulk", "ess_tail"]].min(axis=None) >= 6000
    assert table["r_hat"].max() <= 1.01


@pytest.mark.parametrize(
    ("options", "remedy"), [({"draws": 30}, "leave draws unset"), ({"max_sweeps": 30}, "raise max_sweeps")]
)
def test_a_short_run_says_so_everywhere(fit, options, remedy):
    with pytest.warns(eb.ConvergenceWarning, match=rf"NOT CONVERGED.*coef\w*\[.*{remedy}"):
        short = fit.model.fit(seed=1, **options)
    assert not short.converged
    assert short.posterior["draw"].values.tolist() == list(range(30))
    for call in short.summary, short.unit_summary, short.predict:
        with pytest.warns(eb.ConvergenceWarning):
            call()
    for text in repr(short), repr(short.summary()), repr(short.unit_summary()), short.summary()._repr_html_():
        assert "NOT CONVERGED" in text


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda draws: draws * 0, "never moved"),
        (lambda draws: draws * [[1], [1], [1], [0]], "never moved"),
        (lambda draws: draws + np.array([[0], [0], [0], [3]]), "different modes"),
        (lambda draws: draws * [[1], [1], [1], [3]], "R-hat"),
        (lambda draws: draws[:1] + np.linspace(0, 2, 1000), "R-hat"),
        (lambda draws: np.where(draws > 3, np.nan, draws), "finite"),
    ],
)
def test_faulty_chains_are_not_converged(damage, message):
    draws = np.random.default_rng(0).normal(size=(4, 1000))
    assert judge(diagnose([Quantity("a", draws)]), {"a": draws}, 400, "", "").converged
    both = {"a": draws, "b": damage(draws)}
    verdict = judge(diagnose([Quantity(*pair) for pair in both.items()]), both, 400, "", "")
    assert not verdict.converged
    assert message in verdict.text


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.integers(2, 20))
def test_a_trace_holds_the_sweeps_that_label_its_draws(stages, capacity):
    trace, done = Trace(Layout({}, {}), {"sweep": ()}, 1, capacity), 0
    for count in stages:
        trace.make_room(done, done + count)
        trace.store(0, done, {"sweep": np.arange(done, done + count)[trace.wanted(done, count)]})
        done += count
    kept = trace.dataset(done)
    assert kept["sweep"][0].values.tolist() == kept["draw"].values.tolist()
    assert min(done, capacity / 2) <= kept.sizes["draw"] <= capacity


def test_unit_draws_keep_to_their_budget_while_unit_means_use_every_sweep(fit):
    every = fit.model.fit(draws=300, seed=1)
    thinned = fit.model.fit(draws=300, seed=1, unit_memory=1e-4)
    assert thinned.unit_posterior["coef"].nbytes <= 100_000
    assert thinned.unit_posterior.equals(every.unit_posterior.sel(draw=thinned.unit_posterior["draw"]))
    draws = every.unit_posterior["coef"].values.reshape(1200, -1).astype(float)
    np.testing.assert_allclose(
        thinned.unit_summary()[["mean", "sd"]].T, [draws.mean(axis=0), draws.std(axis=0, ddof=1)], atol=1e-6
    )


def interrupt(model, monkeypatch, after, **options):
    """Presses Ctrl-C once a chain has run `after` sweeps."""
    advance, once = driver._Sampling._advance, threading.Lock()

    def pressing(self, chain, done, count):
        if min(self.workers.done) >= after and once.acquire(blocking=False):
            _thread.interrupt_main()
        advance(self, chain, done, count)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a run in the background starts with it ignored
    with monkeypatch.context() as patch:
        patch.setattr(driver._Sampling, "_advance", pressing)
        with pytest.raises(KeyboardInterrupt) as caught:
            model.fit(seed=1, **options)
    assert isinstance(caught.value, eb.Interrupted)
    return caught.value.fit


def test_ctrl_c_keeps_the_draws_so_far(model, monkeypatch):
    partial = interrupt(model, monkeypatch, 60, draws=100_000, warmup=20)
    assert 40 <= partial.sweeps < 100_000
    assert not partial.converged
    assert "interrupted" in repr(partial)
    assert partial.posterior.equals(model.fit(draws=partial.sweeps, warmup=20, seed=1).posterior)


def test_ctrl_c_in_warm_up_has_no_fit_and_leaves_no_thread_running(model, monkeypatch):
    before = threading.active_count()
    assert interrupt(model, monkeypatch, 5, warmup=10**7) is None
    for _ in range(600):
        if threading.active_count() <= before:
            return
        time.sleep(0.05)
    pytest.fail("the workers went on")


@pytest.mark.parametrize(
    "options",
    [{"chains": 0}, {"draws": 2.5}, {"seed": -1}, {"ess": 0}, {"threads": 0}, {"warmup": -1}, {"draws": 10**10}],
    ids=str,
)
def test_a_bad_setting_is_named(model, options):
    with pytest.raises(eb.ModelError, match=next(iter(options))):
        model.fit(**options)


def test_progress_goes_to_a_log_only_on_request(fit, capsys):
    fit.model.fit(draws=10)
    assert capsys.readouterr() == ("", "")
    fit.model.fit(draws=10, progress=True)
    assert capsys.readouterr() == ("", "Warming up: to sweep 500\nSampling: to sweep 10\n")


def test_progress_in_a_terminal_is_a_bar(fit, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    fit.model.fit(draws=10)
    assert "━" in capsys.readouterr().err


def test_progress_in_a_notebook_rewrites_one_line(fit, monkeypatch):
    import IPython.display

    shown = []
    monkeypatch.setattr(IPython, "get_ipython", lambda: SimpleNamespace(kernel=True))
    line = SimpleNamespace(update=lambda content, raw: shown.append(content["text/plain"]))
    monkeypatch.setattr(IPython.display, "display", lambda *_, **__: line)
    fit.model.fit(draws=10)
    assert shown[0].endswith("0/500  Warming up")
    assert shown[-1] == ""
