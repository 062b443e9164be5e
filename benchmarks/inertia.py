"""How the inertia study does on simulated panels, whose truth is known. docs/inertia.md reports the results.

Usage:  python benchmarks/inertia.py first-trip | tests [PANELS]

The panels come from this file's own simulator, and none of the package's code.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import econbayes as eb

BRANDS = np.array(list("abcd"))
PRICES = np.array([1, 1.1, 0.9, 1])
ACCOUNTS = "loyalty", "taste", "autocorrelation", "search", "fading", "learning"


def simulate(account, seed, households, trips, loyalty=1.0):
    """The last `trips` of a process that has run for 200 more; but fading and learning start with the panel."""
    rng, shape = np.random.default_rng(seed), (households, len(BRANDS))
    taste = np.column_stack([np.zeros(households), rng.normal([0.5, 0, -0.5], 1.5, (households, 3))])
    slope, gain = rng.normal([[-3], [loyalty]], [[1], [0.3]], (2, households))[..., None]
    if account == "taste":  # far from normal: each household has one favourite
        taste = 3 * np.eye(len(BRANDS))[rng.integers(len(BRANDS), size=households)]
    state, shock, parts = np.eye(len(BRANDS))[rng.integers(len(BRANDS), size=households)], rng.normal(size=shape), []
    signals, purchases = np.zeros(shape), np.zeros(shape)
    for trip in range(-200 * (account not in ("fading", "learning")), trips):
        price, display = PRICES * (1 + 0.15 * rng.normal(size=shape)), 1.0 * (rng.random(shape) < 0.25)
        memory = 0.8 * (account == "autocorrelation")
        shock = memory * shock + np.sqrt(1 - memory**2) * rng.normal(size=shape)
        utility = slope * price + 0.5 * display + stats.gumbel_r.ppf(stats.norm.cdf(shock))
        if account == "learning":  # the posterior mean of a brand's quality, from N(0, 1.5²) and noisy experiences
            variance = 1 / (1 / 1.5**2 + purchases)
            utility += 2 * variance * signals - 0.5 * variance
        else:
            utility += taste + (account == "loyalty") * gain * state
            utility += (account == "fading") * 2.5 * 0.75**purchases * state
            utility -= (account == "search") * 1.5 * (1 - state) * (1 - display)
        state = np.eye(len(BRANDS))[utility.argmax(axis=1)]
        purchases, signals = purchases + state, signals + state * (taste + rng.normal(size=shape))
        if trip >= 0:
            columns = {"price": price, "display": display, "chosen": state, "trip": np.full(shape, trip)}
            ids = {"id": np.arange(households).repeat(len(BRANDS)), "brand": np.tile(BRANDS, households)}
            parts.append(pd.DataFrame(ids | {name: values.ravel() for name, values in columns.items()}))
    return eb.ChoiceData(pd.concat(parts), unit="id", task="trip", alternative="brand", chosen="chosen")


def model(choices, **options):
    return eb.HierarchicalLogit("brand + price + display + last_choice()", choices, **options)


def first_trip(panels):
    for loyalty in 0, 1:
        for method in "stationary", "drop":
            rows = []
            for seed in range(panels):
                choices = simulate("loyalty", 100 * loyalty + seed, 500, 5, loyalty)
                fit = model(choices, first_trip=method).fit(seed=seed, progress=False)
                own = fit.summary(0.9).loc["coef[last_choice()]"]
                rows.append((own["mean"], own["lower"] < loyalty < own["upper"], fit.converged, fit.sampling_time))
            means, covered, converged, seconds = np.transpose(rows)
            print(
                f"loyalty {loyalty}, {method}: mean {means.mean():.3f} (se {stats.sem(means):.3f}), covered "
                f"{covered.sum():.0f}, converged {converged.sum():.0f} of {panels}, {seconds.mean():.1f} s each",
                flush=True,
            )


def tests(panels):
    for account in ACCOUNTS:
        tables = []
        for seed in range(panels):
            fit = model(simulate(account, 1000 + seed, 300, 15)).fit(seed=seed, draws=300, warmup=200, progress=False)
            findings = eb.inertia(fit, seed=seed, draws=300, warmup=200, chains=2, progress=False)
            tables.append(findings[["estimate", "flagged"]].astype(float))
        table = pd.concat(tables).groupby(level=0, sort=False).agg({"estimate": "mean", "flagged": "sum"})
        print(f"{account}, of {panels} panels:\n{table.round(3)}\n", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", eb.ConvergenceWarning)
    {"first-trip": first_trip, "tests": tests}[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else 20)
