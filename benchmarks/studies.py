"""Simulated studies of the sizes that practitioners bring. Each gives its model, and its population's means and sds.

Usage:  python benchmarks/studies.py [PART OF A NAME ...]   prints the CPU seconds from the table to a converged fit.
"""

import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import econbayes as eb

ROLES = {"unit": "id", "task": "task", "alternative": "alt", "chosen": "chosen"}


class Study(NamedTuple):
    formula: str
    choices: eb.ChoiceData
    mean: np.ndarray
    sd: np.ndarray

    def model(self, **options):
        return eb.HierarchicalLogit(self.formula, self.choices, **options)


def _population(levels, n_factors, numbers):
    """The mean and the root of the covariance of the coefficients. They depend on the arguments alone.

    Levels of one attribute have somewhat different sds. `numbers` has the mean and sd of each numeric term.
    """
    rng, size = np.random.default_rng([n_factors, *levels]), sum(levels)
    own = np.repeat(rng.uniform(0.4, 1.0, len(levels)), levels) * rng.uniform(0.85, 1.15, size)
    shared = rng.normal(size=(size, n_factors)) * 0.5 / np.sqrt(1 + np.arange(n_factors))
    mean, root, bases = rng.normal(0, 0.6, size), np.hstack([np.diag(own), shared]), np.cumsum([0, *levels[:-1]])
    contrasts = np.delete(np.eye(size) - np.eye(size)[np.repeat(bases, levels)], bases, axis=0)
    means, sds = np.reshape(numbers, (-1, 2)).T
    root = np.pad(contrasts @ root, (0, len(sds)))
    root[len(root) - len(sds) :, root.shape[1] - len(sds) :] = np.diag(sds)
    return np.r_[contrasts @ mean, means], root


def _answered(rng, frame, formula, mean, root):
    tastes = mean + rng.normal(size=(frame["id"].nunique(), root.shape[1])) @ root.T
    columns = pd.get_dummies(frame[formula.split(" + ")], drop_first=True)
    columns = columns[sorted(columns, key=lambda name: name in frame)]  # factors first
    utility = (columns.to_numpy(float) * tastes[frame["id"]]).sum(axis=1) + rng.gumbel(size=len(frame))
    by_task = utility.reshape(-1, frame["alt"].nunique())
    chosen = (by_task == by_task.max(axis=1, keepdims=True)).ravel()
    return Study(formula, eb.ChoiceData(frame.assign(chosen=chosen), **ROLES), mean, np.linalg.norm(root, axis=1))


def _rows(*sizes):
    return pd.MultiIndex.from_product(map(range, sizes), names=["id", "task", "alt"]).to_frame(index=False)


def _factor(codes, count):
    return pd.Categorical.from_codes(codes, [f"level {code:02}" for code in range(count)])


def conjoint(rng, levels, people, tasks, n_factors=4):
    """Four products a task, with levels at random and a price whose effect is large."""
    frame = _rows(people, tasks, 4)
    attributes = {f"x{k}": _factor(rng.integers(count, size=len(frame)), count) for k, count in enumerate(levels)}
    frame = frame.assign(**attributes, price=rng.choice([1, 1.5, 2, 2.5, 3], len(frame)))
    return _answered(rng, frame, " + ".join([*attributes, "price"]), *_population(levels, n_factors, [(-2, 0.9)]))


def shelf(rng, products, households, trips):
    frame = _rows(households, trips, products)
    offers = {"log_price": rng.normal(0, 0.15, len(frame)), "display": 1 * (rng.random(len(frame)) < 0.08)}
    frame = frame.assign(product=_factor(frame["alt"], products), **offers)
    return _answered(rng, frame, "product + log_price + display", *_population([products], 4, [(-2.5, 1), (0.6, 0.4)]))


def best_worst(rng, items, people, questions):
    """A MaxDiff of five items a question, with three strong factors. A person sees all items before any again."""
    mean, root = _population([items], 3, [])
    root *= np.r_[np.full(items, 1.2), 1.2, 1.6, 2.0]
    worths = np.pad(mean + rng.normal(size=(people, root.shape[1])) @ root.T, [(0, 0), (1, 0)])
    decks = [rng.permuted(np.tile(np.arange(items), (people, 1)), axis=1) for _ in range(-(-5 * questions // items))]
    best = _rows(people, questions, 5).assign(item=np.hstack(decks)[:, : 5 * questions].ravel(), worst=False)

    def answered(frame, sign, size):
        utility = (sign * worths[frame["id"], frame["item"]] + rng.gumbel(size=len(frame))).reshape(-1, size)
        return frame.assign(chosen=(utility == utility.max(axis=1, keepdims=True)).ravel())

    best = answered(best, 1, 5)
    worst = answered(best[~best["chosen"]].assign(task=lambda rows: rows["task"] + questions, worst=True), -1, 4)
    frame = pd.concat([best, worst], ignore_index=True).assign(item=lambda rows: _factor(rows["item"], items))
    return Study("item", eb.ChoiceData(frame, **ROLES, worst="worst"), mean, np.linalg.norm(root, axis=1))


LEVELS = {
    20: [5, 4, 4, 4, 3, 3, 2, 2],
    30: [8, 6, 5, 4, 4, 4, 3, 2, 2],
    70: [16, 12, 10, 8, 6, 6, 5, 5, 4, 4, 4],
    100: [24, 16, 12, 10, 10, 8, 8, 6, 6, 5, 5],
}
STUDIES = {
    "conjoint of 30 terms": lambda rng: conjoint(rng, LEVELS[30], 500, 12),
    "conjoint of 70 terms": lambda rng: conjoint(rng, LEVELS[70], 800, 14),
    "conjoint of 100 terms": lambda rng: conjoint(rng, LEVELS[100], 800, 16),
    "shelf of 40 products": lambda rng: shelf(rng, 40, 600, 15),
}


def main(*wanted):
    for name, simulate in STUDIES.items():
        if not wanted or any(part in name for part in wanted):
            study = simulate(np.random.default_rng(1))
            with warnings.catch_warnings(action="ignore"):
                study.model().fit(chains=1, warmup=1, draws=1, progress=False)  # compiles
            start = time.process_time()
            fit = study.model().fit(seed=1, threads=1, progress=False)
            print(f"{name:24}{time.process_time() - start:8.0f} s{fit.sweeps:8} sweeps  {fit.converged}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
