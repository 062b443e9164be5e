"""The choice models with one set of coefficients. Where tastes differ, the truth is the logit that fits all best."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import econbayes as eb
from calibration.harness import check, rows_of, run, study

FORMULA, MEAN = "brand + price + display", np.array([0.5, -0.8, -1.5, 0.6])
MARKET = pd.DataFrame({"brand": ["a", "b", "c"], "price": [1.0, 1.4, 0.8], "display": [0, 1, 0]})


def offers(rng, count):
    """(task, brand, term)."""
    price, display = rng.lognormal(0, 0.35, (count, 3, 1)), rng.random((count, 3, 1)) < 0.25
    return np.concatenate([np.tile(np.eye(3)[:, 1:], (count, 1, 1)), price, display], axis=2)


def choices_of(design, utility, person):
    count = len(person)
    frame = pd.DataFrame({"id": person.repeat(3), "task": np.arange(count).repeat(3), "brand": list("abc") * count})
    frame = frame.assign(price=design[..., 2].ravel(), display=design[..., 3].ravel())
    frame["chosen"] = np.eye(3)[utility.argmax(axis=1)].ravel()
    return eb.ChoiceData(frame, unit="id", task="task", alternative="brand", chosen="chosen")


@cache
def best_logit(spread):
    rng = np.random.default_rng(0)
    design = offers(rng, 200_000)
    chances = softmax(np.einsum("tjk,tk->tj", design, rng.normal(MEAN, spread, (len(design), 4))), axis=1)

    def loss(coef):
        logs = log_softmax(design @ coef, axis=1)
        return -(chances * logs).mean(), np.einsum("tj,tjk->k", np.exp(logs) - chances, design) / chances.size

    return minimize(loss, MEAN, jac=True, tol=1e-7).x


def pooled(rng, tasks, spread, far=False):
    """`tasks` has each person's number. With `far`, one price in fifty is 999."""
    person = np.arange(len(tasks)).repeat(tasks)
    design = offers(rng, len(person))
    design[far & (rng.random(len(person)) < 0.06), 1, 2] = 999
    utility = np.einsum("tjk,tk->tj", design, rng.normal(MEAN, spread, (len(tasks), 4))[person])
    choices = choices_of(design, utility + rng.gumbel(size=utility.shape), person)
    fit, coef = eb.MultinomialLogit(FORMULA, choices).fit(**run(rng)), best_logit(spread)
    shares = softmax(np.column_stack([np.eye(3)[:, 1:], MARKET[["price", "display"]]]) @ coef)
    market = eb.Market(fit, MARKET)
    return {
        "coef": check(fit.summary(), coef),
        "shares": check(market.shares(), shares),
        "elasticities": check(market.elasticities(), coef[2] * MARKET["price"].to_numpy() * (np.eye(3) - shares)),
    }


@study("MultinomialLogit", "80 people with one task each, and far prices", 100)
def pooled_single_tasks(rng):
    return pooled(rng, np.ones(80, int), 0.0, far=True)


@study("MultinomialLogit", "100 people who are alike, 8 tasks", 100)
def pooled_alike(rng):
    return pooled(rng, np.full(100, 8), 0.0)


@study("MultinomialLogit", "100 people who differ, 1 to 80 tasks", 100, quick=15)
def pooled_unequal(rng):
    return pooled(rng, np.minimum(rng.geometric(0.07, 100), 80), 1.5)


@study("MultinomialLogit", "12 people who differ, 30 tasks", 150)
def pooled_few_people(rng):
    return pooled(rng, np.full(12, 30), 1.5)


def probit(rng, people, tasks, shared):
    """That share of the errors' covariance stays with a person."""
    person, cov = np.arange(people).repeat(tasks), np.array([[1, 0.3], [0.3, 1.5]])
    design, (own, fresh) = (
        offers(rng, len(person)),
        (rng.multivariate_normal([0, 0], cov, n) for n in (people, len(person))),
    )
    errors = np.sqrt(shared) * own[person] + np.sqrt(1 - shared) * fresh
    choices = choices_of(design, design @ MEAN + np.pad(errors, [(0, 0), (1, 0)]), person)
    summary = eb.MultinomialProbit(FORMULA, choices, base="a").fit(**run(rng)).summary()
    return {"coef": check(rows_of(summary, "coef["), MEAN), "cov": check(rows_of(summary, "cov["), [0.3, 1.5])}


@study("MultinomialProbit", "400 people with one task each", 30)
def pooled_probit_single_tasks(rng):
    return probit(rng, 400, 1, 0.0)


@study("MultinomialProbit", "60 people who differ, 10 tasks", 30)
def pooled_probit_panel(rng):
    return probit(rng, 60, 10, 0.5)
