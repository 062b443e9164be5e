import errno
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import econbayes as eb
from econbayes import priors
from econbayes.inference import driver, workers

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")

ROWS = support.table().assign(yes=lambda own: own["w"] > 0, id=np.arange(200) % 20)
PANEL = support.panel(units=30)


def draw_mean(rng, y):
    return rng.normal(y.mean(), 1) + rng.integers(2, dtype=np.uint32)  # leaves half a word in the generator


def log_density(width):
    return -(width**2) / 2


def own_sampler(y=(1.0, 2.0), bounds=None):
    steps = [eb.mcmc.Draw("mean", draw_mean), eb.mcmc.RandomWalk("width", log_density)]
    return eb.mcmc.Gibbs({"mean": 0.0, "width": 0.5}, steps, {"y": np.array(y)}, bounds=bounds)


MODELS = {
    "hierarchical logit": lambda: eb.HierarchicalLogit("x + price", support.choices(PANEL), 2, "income"),
    "hierarchical regression": lambda: eb.HierarchicalRegression("y ~ x + z", ROWS, "id", common="z"),
    "pooled logit": lambda: eb.MultinomialLogit("x + price", support.choices(PANEL)),
    "exact regression": lambda: eb.Regression("y ~ x", ROWS),
    "tobit": lambda: eb.Tobit("y ~ x", ROWS.assign(y=ROWS["y"].clip(48)), 48),
    "probit": lambda: eb.Probit("yes ~ x", ROWS),
    "multivariate probit": lambda: eb.MultivariateProbit(["yes ~ x", "I(z > 2) ~ 1"], ROWS),
    "mixture": lambda: eb.NormalMixture(["y"], ROWS, 2),
    "own sampler": own_sampler,
}
RUN = {"chains": 3, "draws": 60, "warmup": 41, "progress": False}


class Crash(Exception):
    pass


def crash(monkeypatch, model, after, **options):
    """Saves as often as it can, and fails in the slice that passes so many sweeps."""
    advance = driver._Sampling._advance

    def failing(self, chain, done, count):
        advance(self, chain, done, count)
        if done + count > after:
            raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(driver._Sampling, "_advance", failing)
        patch.setattr(driver, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(driver, "_CHECKPOINT_SHARE", np.inf)
        patch.setattr(workers, "_SLICE_SECONDS", 0)
        with pytest.raises(Crash):
            model.fit(**options)


def sweeps_run(monkeypatch):
    advance, counts = driver._Sampling._advance, []
    monkeypatch.setattr(driver._Sampling, "_advance", lambda *own: (counts.append(own[-1]), advance(*own)))
    return counts


@pytest.mark.parametrize("name", MODELS)
def test_a_run_that_crashed_twice_gives_the_draws_of_an_unbroken_one(name, tmp_path, monkeypatch):
    path, unbroken = tmp_path / "run.ckpt", MODELS[name]().fit(seed=3, **RUN)
    crash(monkeypatch, MODELS[name](), 7, seed=3, checkpoint=path, **RUN)
    crash(monkeypatch, MODELS[name](), 50, checkpoint=path, **RUN)
    counts = sweeps_run(monkeypatch)
    resumed = MODELS[name]().fit(checkpoint=path, **RUN)
    assert resumed.to_datatree().equals(unbroken.to_datatree())
    assert resumed.seed == 3
    assert sum(counts) < 3 * 60


@pytest.mark.parametrize("name", MODELS)
def test_an_extended_fit_is_the_longer_run(name, tmp_path):
    short, long = (MODELS[name]().fit(seed=1, **RUN | {"draws": draws}) for draws in (25, 60))
    if name != "own sampler":  # whose code is not saved
        short.save(tmp_path / "fit.nc")
        short = eb.load(tmp_path / "fit.nc")
    kept = ["mixture_mean"] if name == "mixture" else list(long.posterior)  # components are matched anew
    assert short.extend(35).posterior[kept].equals(long.posterior[kept])
    assert not long.has_units or short.extend(35).to_datatree().equals(long.to_datatree())


def test_a_run_until_convergence_resumes_through_its_thinning_and_extends_to_a_higher_ess(tmp_path, monkeypatch):
    model, options = MODELS["hierarchical logit"](), {"seed": 1, "ess": 3000, "unit_memory": 1e-4}
    unbroken, advance = model.fit(**options), driver._Sampling._advance

    def failing(self, chain, done, count):
        if done > 1600:
            raise Crash
        advance(self, chain, done, count)

    with monkeypatch.context() as patch:
        patch.setattr(driver._Sampling, "_advance", failing)
        patch.setattr(driver, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(driver, "_CHECKPOINT_SHARE", np.inf)
        patch.setattr(workers, "_SLICE_SECONDS", 0.002)
        with pytest.raises(Crash):
            model.fit(checkpoint=tmp_path / "run", **options)
    assert model.fit(checkpoint=tmp_path / "run", **options).to_datatree().equals(unbroken.to_datatree())
    longer = unbroken.extend(ess=6000)
    assert longer.converged
    assert longer.sweeps > unbroken.sweeps
    early = longer.posterior.sel(draw=slice(unbroken.sweeps - 1))
    assert early.equals(unbroken.posterior.sel(draw=early["draw"]))


def test_a_finished_checkpoint_gives_its_fit_at_once_or_more_draws(tmp_path, monkeypatch):
    model, path = MODELS["tobit"](), tmp_path / "run"
    first, longer = model.fit(seed=1, checkpoint=path, **RUN), model.fit(seed=1, **RUN | {"draws": 70})
    counts = sweeps_run(monkeypatch)
    assert model.fit(checkpoint=path, **RUN).posterior.equals(first.posterior)
    assert not counts
    assert model.fit(checkpoint=path, **RUN | {"draws": 70}).posterior.equals(longer.posterior)
    assert sum(counts) == 30


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (lambda: eb.Tobit("y ~ x", ROWS.assign(y=ROWS["y"].clip(48)), 48), {}, "another model"),
        (lambda: eb.Regression("y ~ x", ROWS.assign(y=ROWS["y"].to_numpy()[::-1])), {}, "other data"),
        (lambda: eb.Regression("y ~ I(x + 0)", ROWS), {}, "another formula"),
        (lambda: eb.Regression("y ~ x", ROWS, prior={"coef": priors.Normal(0, sd=99)}), {}, "prior"),
        (MODELS["exact regression"], {"seed": 2, "chains": 2}, "seed=1 and chains=3"),
        (MODELS["exact regression"], {"draws": 10}, "at least draws=60"),
    ],
)
def test_a_checkpoint_of_something_else_is_refused_and_left_alone(other, options, message, tmp_path):
    MODELS["exact regression"]().fit(seed=1, checkpoint=tmp_path / "run", **RUN)
    content = (tmp_path / "run").read_bytes()
    with pytest.raises(eb.Error, match=message):
        other().fit(checkpoint=tmp_path / "run", **RUN | options)
    assert (tmp_path / "run").read_bytes() == content


def test_your_own_samplers_data_are_checked_too(tmp_path):
    own_sampler().fit(checkpoint=tmp_path / "run", **RUN)
    for other in own_sampler((1.0, 2.5)), own_sampler(bounds={"width": (0, None)}):
        with pytest.raises(eb.DataError, match="other data"):
            other.fit(checkpoint=tmp_path / "run", **RUN)


def test_a_damaged_checkpoint_and_a_file_that_is_none_are_refused(tmp_path):
    model, path = MODELS["tobit"](), tmp_path / "run"
    model.fit(checkpoint=path, **RUN)
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        content[archive.getinfo("posterior/coef.npy").header_offset + 400] ^= 1
    for damaged, message in (content, "damaged"), (content[:-50], "damaged"), (b"y,x\n1,2\n", "is no checkpoint"):
        path.write_bytes(damaged)
        with pytest.raises(eb.DataError, match=message):
            model.fit(checkpoint=path, **RUN)
        assert path.read_bytes() == damaged


def test_a_full_disk_spoils_neither_the_last_checkpoint_nor_the_run(tmp_path, monkeypatch):
    model, path = MODELS["tobit"](), tmp_path / "run"
    unbroken, write, saves = model.fit(seed=1, **RUN), np.lib.format.write_array, []

    def fill_up(member, array, **options):
        saves.append(path.exists())
        if saves[-1] and array.ndim == 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(member, array, **options)

    with monkeypatch.context() as patch:
        patch.setattr(np.lib.format, "write_array", fill_up)
        with pytest.warns(eb.DataWarning, match="No space left.*last checkpoint is intact"):
            assert model.fit(seed=1, checkpoint=path, **RUN).posterior.equals(unbroken.posterior)
        with pytest.warns(eb.DataWarning, match="No space left"):
            assert model.fit(checkpoint=path, **RUN).posterior.equals(unbroken.posterior)
    assert list(tmp_path.iterdir()) == [path]
    assert model.fit(checkpoint=path, **RUN).posterior.equals(unbroken.posterior)


KILLED = """
import os, signal, sys
import numpy as np
import econbayes as eb
from econbayes.inference import driver
from econbayes.inference import workers

driver._CHECKPOINT_SECONDS, driver._CHECKPOINT_SHARE, workers._SLICE_SECONDS = 0, np.inf, 0
write, count = np.lib.format.write_array, iter(range(400, -1, -1))

def dying(member, array, **options):
    write(member, array, **options)
    if not next(count):
        os.kill(os.getpid(), signal.SIGKILL)

np.lib.format.write_array = dying
eb.Regression("y ~ x", sys.argv[1]).fit(3, 60, 0, seed=1, checkpoint=sys.argv[2])
"""


def test_a_process_killed_while_it_writes_loses_nothing_that_was_saved(tmp_path, monkeypatch):
    ROWS.to_csv(data := tmp_path / "data.csv", index=False)
    assert subprocess.run([sys.executable, "-c", KILLED, data, path := tmp_path / "run"]).returncode == -9
    assert len(list(tmp_path.glob(".*.part"))) == 1
    model, unbroken = eb.Regression("y ~ x", data), eb.Regression("y ~ x", data).fit(3, 60, 0, seed=1)
    counts = sweeps_run(monkeypatch)
    assert model.fit(3, 60, 0, checkpoint=path).posterior.equals(unbroken.posterior)
    assert 0 < sum(counts) < 150
    assert not list(tmp_path.glob(".*.part"))


def test_a_fit_without_its_state_says_why_it_cannot_be_extended(tmp_path):
    MODELS["tobit"]().fit(**RUN).save(tmp_path / "fit.nc", data=False)
    with pytest.raises(eb.ModelError, match="data=False"):
        eb.load(tmp_path / "fit.nc").extend(10)
