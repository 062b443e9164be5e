import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from matplotlib import pyplot

import econbayes as eb

import support

FRAME = support.table().rename(columns={"z": "$a_$b"})


@pytest.fixture(scope="module")
def regression():
    return eb.Regression("y ~ x + `$a_$b`", FRAME).fit(seed=1)


@pytest.mark.parametrize("name", ["trace", "rank", "autocorrelation", "prior_posterior", "forest", "pairs"])
def test_every_plot_draws_for_any_fit_and_labels_stay_text(regression, fit, name):
    for own in regression, fit:
        figure = getattr(eb.plot, name)(own)
        figure.canvas.draw()  # the label would be invalid as mathematics
        texts = [text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))]
        assert "coef[x]" in texts


def test_a_forest_shows_the_summarys_intervals(regression):
    segments = eb.plot.forest(regression, ["coef[x]", "sigma"]).axes[0].collections[0].get_segments()
    np.testing.assert_allclose(
        [own[:, 0] for own in segments], regression.summary().loc[["coef[x]", "sigma"], ["lower", "upper"]]
    )


def test_a_predictive_check_shows_each_outcome_over_its_replicas():
    figure = eb.plot.predictive_check(eb.SUR(["y ~ x", "w ~ g"], FRAME).fit(seed=1), draws=7)
    assert [(panel.get_title(), len(panel.lines)) for panel in figure.axes] == [("y", 8), ("w", 8)]
    np.testing.assert_allclose(figure.axes[1].lines[-1].get_xdata(), np.sort(FRAME["w"]))


def test_a_users_sampler_needs_its_prior_and_a_short_run_is_marked():
    sampler = eb.mcmc.Gibbs({"mean": 0.0}, eb.mcmc.Draw("mean", lambda rng: rng.normal()))
    with pytest.warns(eb.ConvergenceWarning):
        assert "NOT CONVERGED" in eb.plot.trace(sampler.fit(draws=20, seed=1)).get_suptitle()
    own = sampler.fit(seed=1)
    with pytest.raises(eb.ModelError, match="prior="):
        eb.plot.prior_posterior(own)
    line = eb.plot.prior_posterior(own, prior={"mean": np.random.default_rng(1).normal(0, 5, 4000)}).axes[0].lines[0]
    assert line.get_ydata().max() == pytest.approx(0.08, rel=0.1)


def test_a_figure_that_a_notebook_has_shown_is_closed_and_so_not_shown_again(fit, monkeypatch):
    show = DisplayFormatter().format
    show(figure := eb.plot.forest(fit))
    assert pyplot.fignum_exists(figure.number)
    monkeypatch.setattr(pyplot, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    show(figure)
    assert not pyplot.fignum_exists(figure.number)
