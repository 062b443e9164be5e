"""The files in `saved` were written by released versions, and are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import econbayes as eb

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning", "ignore::econbayes.DataWarning")
SAVED = Path(__file__).with_name("saved")
FITS = sorted(SAVED.glob("*.nc"))


@pytest.fixture(scope="module", params=FITS, ids=lambda path: path.stem)
def saved(request):
    return request.param


def test_each_of_the_sixteen_released_models_has_a_saved_fit():
    assert len({type(eb.load(path).model) for path in FITS}) == 16


def test_a_released_fit_predicts_as_it_did(saved):
    fit, expected = eb.load(saved), pd.read_csv(saved.with_suffix(".csv"))
    np.testing.assert_allclose(np.ravel(fit.predict()["mean"]), expected["mean"], rtol=1e-6)
    assert "Priors" in repr(fit.model)


def test_a_released_fit_extends_and_keeps_its_draws(saved):
    fit = eb.load(saved)
    longer, name = fit.extend(draws=10), next(iter(fit.posterior))
    assert longer.sweeps == fit.sweeps + 10
    np.testing.assert_array_equal(longer.posterior[name].sel(draw=fit.posterior["draw"]), fit.posterior[name])
    assert np.isfinite(longer.summary()["mean"]).all()


def test_a_released_fit_refits_and_saves_again(saved, tmp_path):
    fit = eb.load(saved).model.fit(draws=10, warmup=10, seed=1)
    fit.save(tmp_path / "again.nc")
    assert repr(eb.load(tmp_path / "again.nc").model) == repr(fit.model)
    assert np.isfinite(fit.summary()["mean"]).all()


def test_a_released_checkpoint_goes_on(tmp_path):
    path = shutil.copy(SAVED / "format_1_hierarchical_logit.checkpoint", tmp_path)
    model = eb.HierarchicalLogit("x + price", support.choices(support.panel(units=12, tasks=4, alternatives=3, seed=5)))
    assert model.fit(chains=2, draws=15, warmup=10, checkpoint=path).seed == 1
