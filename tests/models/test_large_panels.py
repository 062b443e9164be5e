"""Shards, pieces, threads and workers. The limits are lowered, so that small panels take the large ones' paths."""

import gc
import os
import signal

import duckdb
import numpy as np
import pandas as pd
import pytest

import econbayes as eb
from econbayes import memory
from econbayes.cli import main
from econbayes.data import stored_panel
from econbayes.data.io import parquet
from econbayes.inference import driver
from econbayes.inference.executors import dask as cluster
from econbayes.inference.sampler import run_sweeps
from econbayes.inference.summaries import filled_out, interval
from econbayes.models.choice.model import ChoiceModel

import support
from joint import joint_test

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")

RUN = {"chains": 2, "draws": 20, "warmup": 20, "seed": 1, "progress": False}
FRAME = support.panel(units=120, tasks=(3, 9), alternatives=(2, 4))
FRAME = FRAME.assign(y=lambda own: own["x"] * own["income"] / 50 + np.random.default_rng(5).normal(size=len(own)))
# Only the last few units ever see the size "huge".
FRAME = FRAME.assign(
    size=np.where((FRAME["id"] > 113) & (FRAME["x"] > 0.5), "huge", np.where(FRAME["x"] > 0, "l", "s"))
)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(parquet, "MOST_ROWS_AT_ONCE", 600)
    monkeypatch.setattr(stored_panel, "_SAMPLE_UNITS", 8)


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as own:
        yield own


def as_parquet(frame, path, **options):
    with duckdb.connect() as connection:
        connection.from_df(frame).write_parquet(str(path), **options)
    return path


def logit(source, formula="size + scale(price) + last_choice()", **options):
    return eb.HierarchicalLogit(formula, support.choices(source), **{"covariates": "income"} | options)


def everything(source):
    return logit(source, components=2, common="size", signs={"last_choice()": "+"})


def regression(source, **options):
    return eb.HierarchicalRegression("y ~ center(x) + size", source, "id", 2, "income", common="size", **options)


def unit_variances(source):
    return regression(source, variances="unit")


def assert_alike(first, second):
    """The same model, up to the rounding of sums."""
    assert first.layout.coords.keys() == second.layout.coords.keys()
    for name, labels in first.layout.coords.items():
        assert labels.tolist() == second.layout.coords[name].tolist()
    pd.testing.assert_frame_equal(first.prior_table(), second.prior_table(), rtol=1e-9)
    short = [own.fit(**RUN | {"draws": 2, "warmup": 0}) for own in (first, second)]
    np.testing.assert_allclose(*(own.unit_means()["coef"] for own in short), atol=1e-3)


@pytest.mark.parametrize("build", [everything, regression, unit_variances])
@pytest.mark.parametrize("is_file", [False, True])
def test_one_seed_gives_the_same_draws_on_one_thread_two_threads_and_two_workers(build, is_file, client, tmp_path):
    model = build(as_parquet(FRAME.sample(frac=1, random_state=0), tmp_path / "a.parquet") if is_file else FRAME)
    assert (model.sampler().footprint.n_shards, model.reads_in_pieces) == (4, is_file)
    one, *others = (model.fit(**RUN | own) for own in ({"threads": 1}, {"threads": 4}, {"cluster": client}))
    for other in others:
        assert other.to_datatree().equals(one.to_datatree())
    assert one.extend(5, cluster=client).to_datatree().equals(one.extend(5).to_datatree())


def test_a_single_shard_gives_the_same_draws_on_a_worker(client):
    model = logit(FRAME[FRAME["id"] < 25])
    assert model.sampler().footprint.n_shards == 1
    assert model.fit(cluster=client, **RUN).to_datatree().equals(model.fit(**RUN).to_datatree())


@pytest.mark.parametrize("replications", [400, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_sweep_over_several_shards_keeps_the_joint_distribution(replications, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_UNITS_AT_ONCE", 3)
    choices = support.choices(support.design(units=6, tasks=(1, 4), alternatives=(2, 3)), chosen=None)
    model = eb.HierarchicalLogit("x + price", choices, 2, "income")
    assert model.sampler().footprint.n_shards == 2

    def statistics(parameters):
        own = {name: parameters[name] for name in ("weights", "component_mean", "covariate_effect", "scales")}
        return own | {"unit": parameters["unit_coef"][[0, -1]], "cov": parameters["component_cov"][:, 0]}

    tables = joint_test(model, {"sweep": lambda chain: run_sweeps(chain, 4)}, replications, 1, statistics, warmup=4)
    assert support.passes(tables["sweep"]), tables["sweep"].sort_values("z", key=abs).tail()


def test_shards_give_the_posterior_of_one(monkeypatch):
    several = logit(FRAME, "x + price").fit(seed=1, draws=600, warmup=100, threads=1)
    monkeypatch.setattr(parquet, "MOST_ROWS_AT_ONCE", 10**6)
    one = logit(FRAME, "x + price").fit(seed=2, draws=2000)
    for name in "coef", "coef_sd", "covariate_effect":
        support.assert_same_mean(several.posterior[name], one.posterior[name])
    support.assert_same_mean(*(own.unit_posterior["coef"][:, :, ::17] for own in (several, one)))


@pytest.mark.parametrize("build", [logit, regression])
@pytest.mark.parametrize("layout", ["sorted", "shuffled", "text ids", "folder", "hive"])
def test_pieces_give_the_model_of_the_whole_table(build, layout, tmp_path, monkeypatch):
    frame, path = FRAME.assign(id="h" + FRAME["id"].astype(str)) if layout == "text ids" else FRAME, tmp_path / "a.pq"
    if layout == "folder":
        path.mkdir()
        for number, part in frame.groupby(frame["id"] // 7):
            as_parquet(part, path / f"{number}.parquet")
        (path / "_SUCCESS").touch()
    elif layout == "hive":
        as_parquet(frame, path, partition_by=["task"])
    else:
        as_parquet(frame.sample(frac=1, random_state=0) if layout == "shuffled" else frame, path)
    whole = build(frame)
    monkeypatch.setattr(parquet, "read_whole", None)
    assert_alike(pieces := build(path), whole)
    if isinstance(whole, ChoiceModel):
        assert pieces.last_states == whole.last_states
        assert [(own.name, own.levels) for own in pieces.attributes] == [
            (own.name, own.levels) for own in whole.attributes
        ]


@pytest.mark.filterwarnings("ignore::econbayes.DataWarning")
def test_pieces_have_the_gaps_and_the_constant_units_of_the_whole_table(tmp_path):
    is_gap = (FRAME["id"] + FRAME["task"]) % 3 == 0
    frame = FRAME.assign(price=FRAME["price"].mask(is_gap), y=FRAME["y"].where(FRAME["id"] % 2 == 0, 1.0))
    path = as_parquet(frame, tmp_path / "a.parquet")
    assert_alike(unit_variances(path), unit_variances(frame))
    assert_alike(pieces := logit(path, missing="drop"), logit(frame, missing="drop"))
    (fit := pieces.fit(**RUN)).save(tmp_path / "fit.nc")
    assert eb.load(tmp_path / "fit.nc").extend(5).to_datatree().equals(fit.extend(5).to_datatree())


def test_sorted_row_groups_are_read_in_place(tmp_path):
    (tmp_path / "a").mkdir()
    for number, part in FRAME.groupby(FRAME["id"] // 7):
        as_parquet(part, tmp_path / "a" / f"{number}.parquet")
    for name, is_sorted in ("id", True), ("task", False):
        with parquet.connected(tmp_path / "a") as connection:
            assert parquet._is_sorted(connection, tmp_path / "a", name, len(FRAME), 4) == is_sorted


@pytest.mark.parametrize("build", [logit, regression])
def test_missing_values_are_named_or_dropped_as_in_memory(build, tmp_path):
    frame = FRAME.copy()
    frame.loc[(frame["id"] == 70) & (frame["task"] == 1) | (frame["id"] < 30), ["price", "x"]] = np.nan
    frame.loc[frame["id"] == 90, "income"] = np.nan
    with pytest.raises(eb.DataError, match="units '0' to '29'.*missing.*unit '0'"):
        build(path := as_parquet(frame, tmp_path / "a.parquet"))
    with pytest.warns(eb.DataWarning, match="Dropped") as caught:
        pieces, whole = (build(source, missing="drop") for source in (path, frame))
    assert [str(own.message) for own in caught] == [str(caught[0].message)] * 2
    assert pieces.hierarchy.unit_ids.tolist() == whole.hierarchy.unit_ids.tolist() == [*range(30, 90), *range(91, 120)]
    pd.testing.assert_frame_equal(pieces.prior_table(), whole.prior_table(), rtol=1e-9)
    assert pieces.fit(**RUN).unit_posterior.sizes["unit"] == 89


def test_separation_is_judged_on_the_whole_table(tmp_path):
    never = FRAME.assign(rare=((FRAME["chosen"] == 0) & (FRAME["x"] > 1)).astype(int))
    with pytest.warns(eb.DataWarning, match="no bound on the terms 'rare'"):
        logit(as_parquet(never, tmp_path / "a.parquet"), "x + rare")
    never.loc[never.index[(never["id"] == 100) & (never["chosen"] == 1)][-1], "rare"] = 1
    assert not logit(as_parquet(never, tmp_path / "b.parquet"), "x + rare").standing_cautions


@pytest.mark.parametrize("build", [logit, regression])
def test_a_saved_fit_keeps_the_path_and_a_hash(build, tmp_path, monkeypatch):
    fit = build(path := as_parquet(FRAME, tmp_path / "a.parquet")).fit(**RUN)
    fit.save(tmp_path / "fit.nc")
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "read_whole", None)
        loaded = eb.load(tmp_path / "fit.nc")
        assert "120 units" in repr(loaded)
        assert loaded.extend(3).to_datatree().equals(fit.extend(3).to_datatree())
        eb.report(loaded, tmp_path / "report.html", tmp_path / "report.xlsx")
        some = loaded.predict(FRAME[FRAME["id"] % 50 == 0])
    np.testing.assert_allclose(some["mean"], loaded.predict().loc[some.index, "mean"], atol=1e-9)
    as_parquet(FRAME.assign(x=FRAME["x"] + 1e-9), path)
    with pytest.raises(eb.DataError, match="has changed"):
        eb.load(tmp_path / "fit.nc").predict()
    path.unlink()
    with pytest.raises(eb.DataError, match="are not there"):
        eb.load(tmp_path / "fit.nc").extend(3)
    assert eb.load(tmp_path / "fit.nc").summary().equals(fit.summary())


def test_other_models_and_a_split_read_the_table_whole(tmp_path):
    path = as_parquet(FRAME, tmp_path / "a.parquet")
    assert "in pieces" in repr(support.choices(path))
    assert support.choices(path).split(1)[1].n_tasks == 120
    fits = [eb.MultinomialLogit("x + price", support.choices(own)).fit(**RUN) for own in (path, FRAME)]
    assert fits[0].posterior.equals(fits[1].posterior)


def test_a_job_that_cannot_fit_is_refused_with_its_size(tmp_path, monkeypatch, client):
    model = logit(path := as_parquet(FRAME, tmp_path / "a.parquet"))
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**5)
    monkeypatch.setattr(parquet.LargeTable, "pieces", None)
    with pytest.raises(eb.ModelError, match=r"120 units needs about 0\.5\d GB"):
        model.fit()
    with pytest.raises(eb.ModelError, match="Holding all of a.parquet"):
        eb.Regression("y ~ x", path)
    monkeypatch.setattr(cluster, "_USABLE", 1e-9)
    with pytest.raises(eb.ModelError, match="Add workers"):
        model.fit(cluster=client)


def test_the_budget_is_stated_first_and_few_draws_still_give_honest_intervals(capsys, monkeypatch):
    monkeypatch.setattr(parquet, "MOST_ROWS_AT_ONCE", 10**6)
    model = logit(FRAME, "x + price")
    many, few = model.fit(seed=1, draws=512), model.fit(seed=1, draws=512, unit_memory=3.1e-5, progress=True)
    assert capsys.readouterr().err.startswith("Storing at most 32 draws of each unit")
    assert few.unit_posterior["coef"].nbytes <= 31_000
    for table in (lambda own: own.unit_summary(), lambda own: own.predict(), lambda own: eb.Market(own).shares()):
        widths = [(table(own)["upper"] - table(own)["lower"]).mean() for own in (few, many)]
        assert 0.75 < widths[0] / widths[1] < 1.4


def test_intervals_from_few_draws_cover():
    draws = np.random.default_rng(0).normal(size=(9, 4000))
    lower, upper = interval(filled_out(draws[:8]).T, 0.95)
    assert ((lower < draws[8]) & (draws[8] < upper)).mean() == pytest.approx(0.95, abs=0.017)
    np.testing.assert_allclose(filled_out(draws[:8]).mean(axis=0), draws[:8].mean(axis=0), atol=1e-12)


def test_the_command_line_takes_a_scheduler_and_a_checkpoint(client, tmp_path):
    path, roles = (
        as_parquet(FRAME, tmp_path / "a.parquet"),
        [f"--{role}={name}" for role, name in support.ROLES.items()],
    )
    options = ["--scheduler", client.scheduler.address, "--checkpoint", tmp_path / "run", "--out", tmp_path / "fit.nc"]
    run = [f"--{name}={value}" for name, value in RUN.items() if name != "progress"]
    assert main(list(map(str, ["fit", "hierarchical-logit", path, "x + price", *roles, *options, *run]))) == 3
    assert eb.load(tmp_path / "fit.nc").posterior.equals(logit(path, "x + price", covariates=None).fit(**RUN).posterior)
    assert (tmp_path / "run").exists()


def test_only_hierarchical_models_take_a_cluster(client):
    with pytest.raises(eb.ModelError, match="Only a hierarchical model"):
        eb.Regression("y ~ x", FRAME).fit(cluster=client)
    with pytest.raises(eb.ClusterError, match="takes a Dask Client"):
        logit(FRAME).fit(cluster=2)


@pytest.mark.parametrize("how", [signal.SIGSTOP, signal.SIGKILL])
def test_a_lost_or_silent_worker_stops_the_run_and_its_checkpoint_resumes(how, client, tmp_path, monkeypatch):
    model, advance = logit(FRAME, "x + price"), driver._Sampling._advance
    client.wait_for_workers(2)
    victim = next(iter(client.run(os.getpid).values()))

    def losing(self, chain, done, count):
        if chain == 0 and done <= 25 < done + count:
            os.kill(victim, how)
        advance(self, chain, done, count)

    with monkeypatch.context() as patch:
        patch.setattr(driver._Sampling, "_advance", losing)
        patch.setattr(driver, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(driver, "_CHECKPOINT_SHARE", np.inf)
        patch.setattr(cluster, "_SILENT_SECONDS", 6)
        try:
            with pytest.raises(eb.ClusterError, match="was lost.*goes on from the checkpoint"):
                model.fit(cluster=client, checkpoint=tmp_path / "run", **RUN)
        finally:
            if how == signal.SIGSTOP:
                os.kill(victim, signal.SIGCONT)
    resumed = model.fit(cluster=client, checkpoint=tmp_path / "run", **RUN)
    assert resumed.to_datatree().equals(model.fit(**RUN).to_datatree())
    gc.collect()


def test_looking_at_a_large_table_does_not_load_it(tmp_path):
    choices = support.choices(as_parquet(FRAME, tmp_path / "panel.parquet"))
    assert not hasattr(choices, "_repr_html_")
    assert choices.stored
