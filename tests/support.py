"""Simulated data, and comparisons in Monte Carlo errors."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats

import econbayes as eb
from econbayes.inference.diagnostics.joint_test import critical_z

ROLES = {"unit": "id", "task": "task", "alternative": "brand", "chosen": "chosen"}
ERRORS = 4.5  # the tolerance of every comparison, in Monte Carlo standard errors


def design(units=200, tasks=12, alternatives=4, seed=0):
    """`tasks` and `alternatives` are a number, or the fewest and the most."""
    rng = np.random.default_rng(seed)
    n_tasks = rng.integers(np.min(tasks), np.max(tasks) + 1, units)
    sizes = rng.integers(np.min(alternatives), np.max(alternatives) + 1, n_tasks.sum())
    frame = pd.DataFrame(
        {
            "id": np.repeat(np.repeat(np.arange(units), n_tasks), sizes),
            "task": np.repeat(np.concatenate([np.arange(n) for n in n_tasks]), sizes),
            "brand": np.array(list("abcdefgh"))[np.concatenate([np.arange(n) for n in sizes])],
        }
    )
    return frame.assign(
        x=rng.normal(size=len(frame)),
        price=rng.uniform(1, 4, len(frame)),
        income=rng.normal(50, 10, units)[frame["id"]],
    )


def choose(frame, utility, seed=0):
    """Adds logit choices, without the package's own simulator."""
    noisy = pd.Series(np.asarray(utility) + np.random.default_rng(seed).gumbel(size=len(frame)), index=frame.index)
    return frame.assign(chosen=(noisy == noisy.groupby([frame["id"], frame["task"]]).transform("max")).astype(int))


def panel(units=200, tasks=12, alternatives=4, sd=0.5, seed=0):
    """Coefficients of x and price are N((1, −1), sd²)."""
    frame = design(units, tasks, alternatives, seed)
    coef = np.random.default_rng(seed + 1).normal([1, -1], sd, (units, 2))
    return choose(frame, (frame[["x", "price"]].to_numpy() * coef[frame["id"]]).sum(axis=1), seed + 2)


def choices(frame, **roles):
    return eb.ChoiceData(frame, **ROLES | roles)


def fit(frame, formula="x + price", seed=1, **options):
    return eb.HierarchicalLogit(formula, choices(frame), **options).fit(seed=seed, progress=False)


def monte_carlo_error(draws):
    return array_stats.mcse(np.asarray(draws), chain_axis=0, draw_axis=1, method="mean")


def assert_same_mean(first, second):
    """Of two sets of (chain, draw, ...) draws."""
    gap = np.abs(np.asarray(first).mean(axis=(0, 1)) - np.asarray(second).mean(axis=(0, 1)))
    np.testing.assert_array_less(gap, ERRORS * np.hypot(monte_carlo_error(first), monte_carlo_error(second)))


def assert_mean(draws, exact):
    gap = np.abs(np.asarray(draws).mean(axis=(0, 1)) - exact)
    np.testing.assert_array_less(gap, ERRORS * monte_carlo_error(draws))


def assert_recovers(draws, truth):
    """The truth lies within 3.5 posterior sds of the mean."""
    draws = np.asarray(draws)
    np.testing.assert_array_less(np.abs(draws.mean(axis=(0, 1)) - truth), 3.5 * draws.std(axis=(0, 1)))


def table(rows=200, seed=0):
    """y = 50 + 2x − z + (3 if g is b) + e, and w = −x + e/2 + u, with e ~ N(0, 2²) and u ~ N(0, 1)."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "z": rng.uniform(0, 4, rows), "g": np.resize(list("abc"), rows)})
    error = rng.normal(0, 2, rows)
    y = 50 + 2 * frame["x"] - frame["z"] + 3 * (frame["g"] == "b") + error
    return frame.assign(y=y, w=error / 2 - frame["x"] + rng.normal(size=rows), id=np.arange(rows) // 8)


def passes(result):
    """Whether a table of the joint-distribution test is in order. A right sampler fails under 1 time in 2,000."""
    return result["z"].abs().max(skipna=False) < critical_z(result)


def loyal_panel(units=150, tasks=10, loyalty=1.0, outside=False, seed=0):
    """Brands a, b and c with price coefficients N(−1, 0.3²), after 30 unseen trips. With `outside`, c is none."""
    rng, frame = np.random.default_rng(seed), design(units, tasks + 30, 3, seed)
    taste, slope = rng.normal(0, 0.7, (units, 1, 3)), rng.normal(-1, 0.3, (units, 1, 1))
    utility = taste + slope * frame["price"].to_numpy().reshape(units, -1, 3)
    if outside:
        utility[..., 2] = taste[..., 2] - 1.5
    state, chosen = rng.integers(2, size=units), np.zeros(utility.shape, int)
    for task in range(tasks + 30):
        best = (utility[:, task] + loyalty * np.eye(3)[state] + rng.gumbel(size=(units, 3))).argmax(axis=1)
        chosen[:, task], state = np.eye(3)[best], np.where(outside & (best == 2), state, best)
    return frame.assign(chosen=chosen.ravel(), task=frame["task"] - 30).query("task >= 0").reset_index(drop=True)


def outcomes(rows=400, seed=0):
    """Outcomes of every kind, whose index is 0.3 + 0.8x − 0.4z + (0.5 if g is b). `years` is the counts' exposure."""
    frame, rng = table(rows, seed), np.random.default_rng(seed + 1)
    index, years = 0.3 + 0.8 * frame["x"] - 0.4 * frame["z"] + 0.5 * (frame["g"] == "b"), rng.uniform(1, 9, rows)
    error, other = rng.normal(size=(2, rows))
    return frame.assign(
        years=years,
        probit=index + error > 0,
        second=np.where(0.6 * error + 0.8 * other > frame["x"] / 2, "Yes", "no"),
        logit=1 * (index + rng.logistic(size=rows) > 0),
        rating=np.digitize(index + error, [-1, 0, 0.5]) + 1,
        poisson=rng.poisson(years * np.exp(index)),
        spread=rng.poisson(years * np.exp(index) * rng.gamma(2, 0.5, rows)),
    )


def assert_same_fit(fit, other):
    assert (repr(fit), repr(fit.model)) == (repr(other), repr(other.model))
    pd.testing.assert_frame_equal(fit.predict(), other.predict())


def assert_same_draws(fit, other):
    xr.testing.assert_equal(fit.posterior, other.posterior)


def shard_of(chain):
    return chain._executor.shards[0].chains[0]


def conditional_fit(by_level):
    """Brand a costs 1 to 2, b costs 4 to 5 and is worth 2.4 more, and c has no price. A unit of price costs 0.8."""
    frame, rng = design(units=300, tasks=10, alternatives=3), np.random.default_rng(1)
    frame["price"] = (frame["brand"].map({"a": 1, "b": 4}) + rng.choice([0, 0.5, 1], len(frame))).fillna(0)
    frame = choose(frame, 2.4 * (frame["brand"] == "b") - 0.8 * frame["price"])
    if not by_level:
        return eb.MultinomialLogit("brand + price", choices(frame)).fit(seed=1)
    frame["price"] = frame["price"].map("{:g}".format).replace("0", "(not shown)")
    return eb.MultinomialLogit("I(brand == 'c') + C(price)", choices(frame)).fit(seed=1)


def program(name):
    """Its path. Without it the test is skipped, unless REQUIRE_PROGRAMS names it."""
    if not (path := shutil.which(name)):
        (pytest.fail if name in os.environ.get("REQUIRE_PROGRAMS", "").split() else pytest.skip)(f"{name} is needed")
    return path
