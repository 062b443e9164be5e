"""Races every model against its peers, after checking that the posteriors agree. docs/performance.md has the method.

Usage:  python benchmarks/races.py NUTS_PYTHON FOLDER [PART OF A CASE'S NAME OR PEER ...]

FOLDER gets races.csv and races.png.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from cases import all_cases
from matplotlib.figure import Figure

from econbayes.inference.diagnostics.verdict import diagnose
from econbayes.inference.sampler import Quantity

HERE = Path(__file__).parent
ERRORS = 4.5


@contextmanager
def datasets():
    """Gives the folder of datasets.R's tables."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["Rscript", HERE / "datasets.R", folder], check=True)
        yield Path(folder)


def effective_size(draws):
    table = diagnose(Quantity(str(k), draws[..., k]) for k in range(draws.shape[-1]))
    return table[["ess_bulk", "ess_tail"]].min(axis=None)


def check_agreement(name, ours, theirs):
    """Every mean and sd, in Monte Carlo errors."""
    for method, statistic in ("mean", np.mean), ("sd", np.std):
        errors = np.hypot(*(array_stats.mcse(own, chain_axis=0, draw_axis=1, method=method) for own in (ours, theirs)))
        gaps = np.abs(statistic(ours, axis=(0, 1)) - statistic(theirs, axis=(0, 1))) / errors
        if not gaps.max() < ERRORS:
            raise SystemExit(
                f"{name}: the posteriors differ by {gaps.max():.1f} errors, in the {method} of column {gaps.argmax()}."
            )


def run_peer(case, nuts_python):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in case.inputs.items():
            np.savetxt(Path(folder, f"{name}.csv"), values, "%.17g", ",")
        program = (
            [nuts_python, HERE / "nuts.py"] if case.peer in ("nutpie", "NumPyro") else ["Rscript", HERE / "peers.R"]
        )
        output = subprocess.check_output([*program, case.peer, folder, str(case.iterations), str(case.thin)], text=True)
        draws = np.fromfile(Path(folder, "draws.bin")).reshape(1, case.iterations // case.thin, -1)
    return draws[:, case.warmup // case.thin :], float(output.split()[-1])


def race(case, nuts_python):
    """We run just before the peer and just after it, since a machine's speed drifts."""

    def run_ours(seed):
        start = time.process_time()
        fit = case.model.fit(draws=case.draws, chains=2, threads=1, seed=seed, progress=False)
        return np.concatenate(case.quantities(fit.posterior), axis=-1), fit.sampling_time, time.process_time() - start

    case.model.fit(draws=10, warmup=10, progress=False)  # compiles
    before, (theirs, seconds), after = run_ours(1), run_peer(case, nuts_python), run_ours(2)
    ours = np.concatenate([before[0], after[0]])
    if case.is_same_model:
        check_agreement(case.name, ours, theirs)
    start = time.perf_counter()
    converged = case.model.fit(seed=1, progress=False).converged
    waited, our_size, their_size = time.perf_counter() - start, effective_size(ours), effective_size(theirs)
    rates = {"theirs": their_size / seconds, "ours": our_size / (before[1] + after[1])}
    return {"case": case.name, "peer": case.peer, "their ESS": their_size, **rates} | {
        "ratio": rates["ours"] / rates["theirs"],
        "ratio with diagnostics": our_size / (before[2] + after[2]) / rates["theirs"],
        "their seconds for 400": 400 / rates["theirs"],
        "our seconds to converge": waited if converged else np.nan,
    }


def chart(table):
    figure = Figure((8, 0.9 + 0.27 * len(table)), layout="constrained")
    panel, table = figure.subplots(), table.sort_values("ratio")
    labels = table["case"] + " (" + table["peer"] + ")"
    bars = panel.barh(labels, table["ratio"] - 1, left=1, color="#6c9fd8", label="sampling")
    panel.plot(
        table["ratio with diagnostics"], labels, "|", color="#c8551b", markeredgewidth=2, label="with our diagnostics"
    )
    panel.bar_label(bars, [f"{ratio:,.{int(ratio < 10)}f}" for ratio in table["ratio"]], padding=5, fontsize=8)
    panel.axvline(1, color="0.3", linewidth=0.8)
    panel.set(
        xscale="log", xlabel="Effective draws a second, as a multiple of the peer's", ylim=(-0.7, len(table) - 0.3)
    )
    panel.xaxis.set_major_formatter("{x:g}")
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=8)
    panel.legend(loc="lower right", frameon=False, fontsize=8)
    return figure


def main(nuts_python, out, *wanted):
    warnings.simplefilter("ignore", UserWarning)  # short runs do not converge, and the peers' priors have a say
    with datasets() as folder:
        cases = all_cases(cache(lambda name: pd.read_csv(folder / f"{name}.csv")))
    rows = []
    Path(out).mkdir(parents=True, exist_ok=True)
    for case in cases:
        if not wanted or any(part in f"{case.name} {case.peer}" for part in wanted):
            rows.append(row := race(case, nuts_python))
            print(
                f"{case.name:38}{case.peer:19}{row['theirs']:10,.1f}{row['ours']:12,.0f}{row['ratio']:8,.1f}",
                flush=True,
            )
            pd.DataFrame(rows).to_csv(Path(out, "races.csv"), index=False)
    chart(pd.DataFrame(rows)).savefig(Path(out, "races.png"), dpi=120)


if __name__ == "__main__":
    main(*sys.argv[1:])
