"""Runs a study many times, and counts how often its 95% intervals cover the truth.

A study is a function of a random generator. It simulates data at fixed values that do not come from our priors, fits
them under the defaults, and returns a `Checked` for each kind of interval that the user would then see.
"""

import warnings
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

BAND = 0.90, 0.99
ERRORS = 2.5  # Monte Carlo errors by which a coverage may lie outside the band
PREDICTIVE = "outcome_lower", "outcome_upper"


class Study(NamedTuple):
    model: str
    shape: str
    simulate: Callable
    replications: int
    quick: int  # the replications that the tests run


STUDIES = {}


def study(model, shape, replications, quick=0):
    def register(function):
        STUDIES[function.__name__] = Study(model, shape, function, replications, quick)
        return function

    return register


def run(rng):
    """The arguments of `fit`: its defaults, with a seed and without a screen."""
    return {"seed": int(rng.integers(2**32)), "progress": False, "threads": 1}


class Checked(NamedTuple):
    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    truth: np.ndarray


def check(table, truth, estimate=None, ends=("lower", "upper")):
    """Of a table's rows, or of one row. The estimate is by default the first column, with which the table leads."""
    table = table.to_frame().T if isinstance(table, pd.Series) else table
    columns = [table[name].to_numpy(float).ravel() for name in (estimate or table.columns[0], *ends)]
    return Checked(*columns, np.broadcast_to(np.ravel(truth), columns[0].shape).astype(float))


def rows_of(table, prefix):
    return table[table.index.str.startswith(prefix)]


def replicate(name, number):
    with warnings.catch_warnings(action="ignore"):
        return STUDIES[name].simulate(np.random.default_rng([zlib.crc32(name.encode()), number]))


def tabulate(replicas):
    """A row for each kind of interval.

    `bias` is the largest among its quantities, in units of their sds. Intervals of one replication are not independent,
    so the `error` of the coverage is that of a mean over replications.
    """
    rows = {}
    for kind in dict.fromkeys(kind for own in replicas for kind in own):
        estimate, lower, upper, truth = np.array([own[kind] for own in replicas if kind in own]).swapaxes(0, 1)
        covered = ((lower <= truth) & (truth <= upper)).mean(axis=1)
        nominal = np.sqrt(0.95 * 0.05 / truth.size)  # where all cover, their spread says nothing
        error = max(covered.std(ddof=1) / np.sqrt(len(covered)), nominal)
        bias = (estimate - truth).mean(axis=0) / np.maximum(np.mean(upper - lower, axis=0) / 3.92, 1e-300)
        holds = BAND[0] - ERRORS * error <= covered.mean() <= BAND[1] + ERRORS * error
        rows[kind] = len(covered), bias[np.abs(bias).argmax()], covered.mean(), error, holds
    return pd.DataFrame.from_dict(rows, orient="index", columns=["samples", "bias", "coverage", "error", "holds"])
