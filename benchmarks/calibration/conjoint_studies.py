"""Designed studies: the winner of a search, a bundle's reach, and a calibrated market."""

import numpy as np
import pandas as pd
from scipy.special import softmax

import econbayes as eb
from calibration.harness import check, run, study

LEVELS = {"brand": list("ABC"), "size": list("SML"), "wifi": [0, 1], "price": [10, 15, 20]}
RIVALS = pd.DataFrame({"brand": ["A", "B"], "size": ["M", "S"], "wifi": [0, 1], "price": [15, 10]}, ["one", "two"])
MEAN, SD = np.array([0.5, -0.3, 0.4, 0.6, 0.5, -0.15]), np.array([1, 1, 0.5, 0.8, 0.6, 0.05])


@study("Market", "A designed study of 200 people, its best product and a calibration", 40)
def studies_market(rng):
    blank = eb.HierarchicalLogit(".", eb.read.design(eb.design_choices(LEVELS, versions=200, seed=run(rng)["seed"])))
    fit = eb.HierarchicalLogit(".", blank.simulate({"coef": MEAN, "coef_sd": SD}, run(rng)["seed"]).data).fit(
        **run(rng)
    )
    coef, constants = rng.normal(MEAN, SD, (50_000, 6)), np.array([0.4, -0.4])

    def shares(products, added=0):
        return softmax(coef @ blank.coding.rows(products, str).T + added, axis=1).mean(axis=0)

    best = eb.Market(fit, RIVALS).optimize("new", "revenue", top=1)
    revenue = shares(pd.concat([RIVALS, best[list(LEVELS)]]))[-1] * best["price"].item()
    known, changed = shares(RIVALS, constants), RIVALS.assign(price=[10, 10])
    change = eb.Market(fit, RIVALS).calibrated(dict(zip(RIVALS.index, known, strict=True))).difference(changed)
    return {
        "the winner's revenue": check(best, [revenue], "mean"),
        "a calibrated change": check(change[:1], (shares(changed, constants) - known)[:1]),
    }


@study("turf", "10 items, 200 people, 8 questions", 40)
def studies_reach(rng):
    design, utility = (
        eb.design_best_worst(10, versions=200, seed=run(rng)["seed"]),
        rng.normal(np.linspace(-1, 1, 10), 1.3, (50_000, 10)),
    )
    shown = np.take_along_axis(utility[:200], design.iloc[:, 2:].to_numpy().reshape(200, -1) - 1, axis=1).reshape(
        200, -1, 4
    )
    best = (shown + rng.gumbel(size=shown.shape)).argmax(axis=2)
    worst = (rng.gumbel(size=shown.shape) - shown - 99 * np.eye(4)[best]).argmax(axis=2)
    picks = {
        f"{name}{at}": column + 1
        for name, kind in (("best", best), ("worst", worst))
        for at, column in enumerate(kind.T)
    }
    answers = pd.DataFrame({"id": range(200), "version": range(1, 201)} | picks)
    fit = eb.HierarchicalLogit("item", eb.read.best_worst(design, answers, coded="position")).fit(**run(rng))
    odds = 1 / (1 + 3 * np.exp(utility.mean(axis=1, keepdims=True) - utility))
    table = eb.turf(fit, 3, top=1)
    is_reached = (odds / odds.sum(axis=1, keepdims=True) > 0.2)[:, table.iloc[0, :3].to_numpy(int) - 1].any(axis=1)
    return {"the winner's reach": check(table, [is_reached.mean()], "mean")}
