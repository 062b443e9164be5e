"""How long a user waits, on all cores: to start, to compile, and for the hardest fits to converge by default.

Usage:  python benchmarks/waits.py [start | compile | priors | mixtures ...]
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from cases import CAMERA, CONJUGATE, ROLES, margarine, population, wishart
from races import datasets, effective_size

import econbayes as eb


def command(*arguments, **environment):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "econbayes", *arguments], check=True, capture_output=True, env=os.environ | environment
    )
    return time.perf_counter() - start


def jobs(folder):
    roles = [word for role, name in ROLES.items() for word in (f"--{role}", name)]
    return {
        "camera": ["fit", "hierarchical-logit", folder / "camera.csv", CAMERA, *roles],
        "Tobit": ["fit", "tobit", folder / "Affairs.csv", "affairs ~ age + rating"],
    }


def start(folder):
    print(f"--help: {np.median([command('--help') for _ in range(5)]):.2f} s")
    seconds = [command(*jobs(folder)["camera"], "--seed", str(seed)) for seed in range(6)][1:]
    print(f"camera, from CSV to a converged summary in a new process: {np.round(sorted(seconds), 1)} s")


def compiling(folder):
    for name, job in jobs(folder).items():
        with tempfile.TemporaryDirectory() as empty:
            first, second = (command(*job, "--seed", "1", NUMBA_CACHE_DIR=empty) for _ in range(2))
        print(f"{name}, compiling: {first - second:.1f} s")


def priors(folder):
    choices, rates = eb.ChoiceData(folder / "camera.csv", **ROLES), {}
    for name, prior in ("default", None), ("inverse-Wishart", CONJUGATE | wishart(10, "coef_cov")):
        model = eb.HierarchicalLogit(CAMERA, choices, prior=prior)
        model.fit(progress=False)
        fit = model.fit(draws=5000, threads=1, seed=1, progress=False)
        rates[name] = effective_size(np.concatenate(population(fit.posterior), axis=-1)) / fit.sampling_time
    print("camera, effective draws a second:", *(f"{name} {rate:.0f}" for name, rate in rates.items()))
    converge("margarine with ten brands", eb.HierarchicalLogit("alt + log(price)", margarine(reader(folder))))


def reader(folder):
    return lambda name: pd.read_csv(folder / f"{name}.csv")


def converge(name, model):
    """With four seeds, whose quartiles of the population should agree."""
    seconds, means, errors = [], [], []
    for seed in range(4):
        started = time.perf_counter()
        fit = model.fit(seed=seed, progress=False)
        seconds.append(time.perf_counter() - started if fit.converged else np.nan)
        quartiles = fit.posterior["coef_quantile"].sel(percentile=[25, 50, 75]).values
        means.append(quartiles.mean(axis=(0, 1)))
        errors.append(array_stats.mcse(quartiles, chain_axis=0, draw_axis=1))
    gaps = (np.array(means)[:, None] - means) / np.hypot(np.array(errors)[:, None], errors)
    print(f"{name}: {np.round(seconds)} s; seeds differ by at most {gaps.max():.1f} Monte Carlo errors", flush=True)


def mixtures(folder):
    cracker = eb.ChoiceData(eb.datasets.cracker(), unit="id", task="trip", alternative="brand", chosen="chosen")
    for name, formula, choices in (
        ("Cracker", "brand + price + display + feature + last_choice()", cracker),
        (
            "margarine with six brands",
            "alt + log(price) + last_choice()",
            margarine(reader(folder), [0, 1, 2, 3, 4, 6]),
        ),
        ("camera", CAMERA, eb.ChoiceData(folder / "camera.csv", **ROLES)),
    ):
        converge(f"{name}, five components", eb.HierarchicalLogit(formula, choices, 5))


if __name__ == "__main__":
    parts = {"start": start, "compile": compiling, "priors": priors, "mixtures": mixtures}
    warnings.simplefilter("ignore", eb.PriorWarning)
    with datasets() as folder:
        for part in sys.argv[1:] or parts:
            parts[part](folder)
