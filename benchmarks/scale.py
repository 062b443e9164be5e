"""Large panels: 16 tasks, 5 alternatives and 10 terms a unit. docs/large-panels.md has the figures.

Usage:  python benchmarks/scale.py FOLDER [converge | growth | parallel ...]

FOLDER keeps the simulated panels, which take 0.3 GB.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import econbayes as eb
from econbayes.inference import driver
from econbayes.inference.executors.dask import DaskExecutor
from econbayes.inference.executors.threads import ThreadExecutor
from econbayes.inference.sampler import Start, run_sweeps

FORMULA = "brand + price + a + b + c + d + e"
MEAN = np.array([0.5, -0.5, 0.25, 0.0, -1.0, 0.6, 0.4, 0.2, -0.3, 0.8])
SD = np.array([1.0, 1.0, 0.8, 0.8, 0.5, 0.7, 0.6, 0.5, 0.6, 0.9])
# Dask's watch over itself takes an eighth of a core.
QUIET = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}
TASKS, BRANDS, UNITS_A_FILE = 16, list("ABCDE"), 10_000


def simulate(folder, n_units):
    path = Path(folder, str(n_units))
    path.mkdir(parents=True, exist_ok=True)
    for first in range(0, n_units, UNITS_A_FILE):
        if (file := path / f"{first:08}.parquet").exists():
            continue
        rng, shape = np.random.default_rng(first), (UNITS_A_FILE, TASKS, len(BRANDS))
        unit, task, brand = np.indices(shape)
        numbers = np.concatenate([rng.uniform(1, 4, (*shape, 1)).round(2), rng.integers(2, size=(*shape, 5))], axis=-1)
        design = np.concatenate([np.eye(len(BRANDS))[brand][..., 1:], numbers], axis=-1)
        utility = np.einsum("utak,uk->uta", design, rng.normal(MEAN, SD, (UNITS_A_FILE, 10))) + rng.gumbel(size=shape)
        frame = pd.DataFrame(numbers.reshape(-1, 6), columns=["price", *"abcde"]).assign(
            id=first + unit.ravel(),
            task=task.ravel(),
            brand=pd.Categorical.from_codes(brand.ravel(), BRANDS),
            chosen=(brand == utility.argmax(axis=-1)[..., None]).ravel(),
        )
        duckdb.from_df(frame).write_parquet(str(file))
    return path


def model_of(path):
    choices = eb.ChoiceData(path, unit="id", task="task", alternative="brand", chosen="chosen")
    return eb.HierarchicalLogit(FORMULA, choices)


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def sweep_time(model, warmup, draws, **options):
    """The fit of one chain, and its seconds a sweep after warm-up."""
    advance, times = driver._Sampling._advance, []
    driver._Sampling._advance = lambda *own: times.append(timed(advance, *own) * (own[2] >= warmup))
    try:
        with warnings.catch_warnings(action="ignore", category=eb.ConvergenceWarning):
            return model.fit(1, draws, warmup, seed=1, progress=False, **options), sum(times) / draws
    finally:
        driver._Sampling._advance = advance


def peak():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB"


def converge(folder):
    path, start = simulate(folder, 100_000), time.perf_counter()
    fit = model_of(path).fit(seed=1)
    print(f"100,000 units: {time.perf_counter() - start:.0f} s, {fit.sweeps:,} sweeps, {peak()}. {fit.verdict}")
    for name, truth in ("coef", MEAN), ("coef_sd", SD):
        gaps = (fit.posterior[name].mean(["chain", "draw"]) - truth) / fit.posterior[name].std(["chain", "draw"])
        print(f"{name} is at most {abs(gaps).max():.1f} posterior sds from the truth")


def one_size(path, n_units):
    start = time.perf_counter()
    model, built = model_of(path), time.perf_counter()
    fit, seconds = sweep_time(model, 25, 25, threads=1)
    text = f"{n_units:,} units: {1e6 * seconds / n_units:.2f} µs a sweep and unit; model {built - start:.0f} s"
    print(f"{text}, fit {time.perf_counter() - built:.0f} s, {peak()}", flush=True)
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=eb.ConvergenceWarning):
        eb.Market(fit).shares()
        shares = time.perf_counter()
        eb.report(fit, path.with_suffix(".html"), holdout=False)
    print(f"    shares {shares - start:.0f} s, report {time.perf_counter() - shares:.0f} s, {peak()}", flush=True)


def growth(folder):
    for n_units in 10_000, 100_000, 1_000_000:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:  # so that the peak of memory is its own
            process.submit(one_size, simulate(folder, n_units), n_units).result()


def take_turns(n_units, ways):
    """Each way runs a number of sweeps. They take short turns, since a machine's speed drifts."""
    times = np.array([[timed(way, 4) / 4 for way in ways.values()] for _ in range(10)]).mean(axis=0)
    for name, own in zip(ways, times, strict=True):
        print(f"{n_units:,} units on {name}: {own:.3f} s a sweep, {times[0] / own:.2f} times", flush=True)


def parallel(folder):
    for n_units in 100_000, 1_000_000:
        one_parallel(model_of(simulate(folder, n_units)), n_units)


def one_parallel(model, n_units):
    from dask import config
    from distributed import Client

    executor, seeds = ThreadExecutor(1), np.random.SeedSequence(1).spawn(2)
    first, second = model.start_chains(Start(seeds, 50, executor))
    run_sweeps(first, 50)
    second.restore(first.state())

    def on_threads(helpers, count):
        executor._helpers = helpers
        run_sweeps(first, count)

    def apart(count):
        """Two chains that never wait for each other show what the machine's second core is worth."""
        executor._helpers = 0
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run_sweeps, (first, second), [count // 2] * 2))

    alone = {"one thread": partial(on_threads, 0)}
    take_turns(n_units, alone | {"two threads": partial(on_threads, 1), "two separate chains": apart})
    with (
        config.set(QUIET),
        Client(n_workers=2, threads_per_worker=1, dashboard_address=None, silence_logs=50) as client,
    ):
        (workers := DaskExecutor(client)).make_room(0, model.sampler().footprint.n_shards)
        (remote,) = model.start_chains(Start(seeds[:1], 50, workers))
        remote.restore(first.state())
        run_sweeps(remote, 1)  # may compile
        take_turns(n_units, alone | {"two workers": partial(run_sweeps, remote)})


if __name__ == "__main__":
    parts = {own.__name__: own for own in (growth, parallel, converge)}
    for part in sys.argv[2:] or parts:
        parts[part](sys.argv[1])
