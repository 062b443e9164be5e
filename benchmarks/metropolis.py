"""Races the random walk against MCMCpack's MCMCmetrop1R, on one core, for a logit that the user wrote."""

import subprocess
import tempfile
from pathlib import Path

import numba
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import econbayes as eb
from econbayes.inference.diagnostics.verdict import diagnose
from econbayes.inference.sampler import Quantity

DRAWS = 50_000


@numba.njit
def log_posterior(coef, X, y):
    utility = X @ coef
    return np.sum(y * utility - np.log1p(np.exp(utility))) - np.sum(coef**2) / 200


def effective_size(draws):
    table = diagnose(Quantity(str(k), draws[..., k]) for k in range(draws.shape[-1]))
    return table[["ess_bulk", "ess_tail"]].min(axis=None)


def main():
    with tempfile.TemporaryDirectory() as folder:
        command = ["Rscript", Path(__file__).with_suffix(".R"), folder, str(DRAWS)]
        peer_seconds = float(subprocess.check_output(command))
        table = pd.read_csv(Path(folder, "data.csv"), dtype=float)
        peer = np.stack([pd.read_csv(path) for path in Path(folder).glob("chain*.csv")])
    data = {"X": table.drop(columns="y"), "y": table["y"]}
    sampler = eb.mcmc.Gibbs({"coef": np.zeros(peer.shape[-1])}, eb.mcmc.RandomWalk("coef", log_posterior), data)
    sampler.fit(progress=False)  # compiles
    fit = sampler.fit(draws=DRAWS, threads=1, seed=1, progress=False)
    ours = fit.posterior["coef"].values

    error = np.hypot(*(array_stats.mcse(draws, chain_axis=0, draw_axis=1) for draws in (ours, peer)))
    if (np.abs(ours.mean(axis=(0, 1)) - peer.mean(axis=(0, 1))) > 4.5 * error).any():
        raise SystemExit("The posteriors disagree.")
    rates = []
    for name, draws, seconds in ("MCMCmetrop1R", peer, peer_seconds), ("econbayes", ours, fit.sampling_time):
        rates.append(effective_size(draws) / seconds)
        print(f"{name:13} {seconds:5.1f} s {rates[-1]:8,.0f} effective draws a second")
    print(f"ratio {rates[1] / rates[0]:.1f}")


if __name__ == "__main__":
    main()
