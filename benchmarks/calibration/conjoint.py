"""The hierarchical logit, and every interval of a conjoint study. A truth is that of a very large population."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax

import econbayes as eb
from calibration.harness import check, rows_of, run, study

ROLES = {"unit": "id", "task": "task", "alternative": "alt", "chosen": "chosen"}
FORMULA, PRICES, COST = "brand + large + price", np.array([1, 1.5, 2, 2.5, 3]), 0.5
MARKET = pd.DataFrame({"brand": ["a", "b", "c"], "large": [0, 1, 0], "price": [1.5, 2.5, 2.0]})
LAUNCH = MARKET.assign(large=[1, 1, 0], price=[2.0, 2.5, 2.0])
LEVELS = [0.1, 0.25, 0.5, 0.75, 0.9]
EVERYONE = 200_000

# The terms are none, brand b, brand c, large and price.
MEAN, SD = np.array([-2.5, 0.6, -0.4, 0.8, -1.3]), np.array([1.5, 1.2, 1.0, 0.7, 0.5])
CORRELATION = np.eye(5)
CORRELATION[[1, 2, 0, 4], [2, 1, 4, 0]] = 0.4, 0.4, 0.3, 0.3

# Each segment's size in the sample, its weight, and how its tastes differ.
SEGMENTS = {
    "students": (15, 3.0, (0, -0.6, 0, -0.4, -0.5)),
    "retired": (25, 2.0, (0.7, 0, 0.8, 0, 0)),
    "families": (60, 1.0, (0, 0, 0, 0.6, -0.2)),
    "others": (140, 0.5, (0, 0.4, 0, 0, 0.2)),
}


def normal(rng, count):
    return rng.multivariate_normal(MEAN, CORRELATION * np.outer(SD, SD), count)


def lognormal(rng, count):
    tastes = normal(rng, count)
    tastes[:, 4] = -1.2 * np.exp(-0.6 * (tastes[:, 4] - MEAN[4]) / SD[4])
    return tastes


def skewed(rng, count):
    """A fifth of the people are devoted to brand c."""
    return normal(rng, count) + np.outer(rng.random(count) < 0.2, [0, 0, 3, 0, 0])


@cache
def population(tastes):
    return tastes(np.random.default_rng(0), EVERYONE)


def rows(products):
    """Their columns, and last those of choosing none."""
    brand = products["brand"]
    inside = np.column_stack([np.zeros(len(brand)), brand == "b", brand == "c", products["large"], products["price"]])
    return np.vstack([inside, np.eye(5)[0]])


def survey(rng, tastes, tasks):
    """Three products and none in each task. `tasks` is a number, or one for each person."""
    person = np.repeat(np.arange(len(tastes)), tasks)
    shape = len(person), 4
    frame = pd.DataFrame({"id": person.repeat(4), "task": np.arange(len(person)).repeat(4)}).assign(
        alt=np.tile(["1", "2", "3", "none"], len(person)),
        brand=rng.choice(["a", "b", "c"], shape).ravel(),
        large=rng.integers(2, size=shape).ravel(),
        price=rng.choice(PRICES, shape).ravel(),
    )
    design = rows(frame)[:-1].reshape(*shape, 5)
    design[:, 3] = np.eye(5)[0]
    best = (np.einsum("tjk,tk->tj", design, tastes[person]) + rng.gumbel(size=shape)).argmax(axis=1)
    return eb.ChoiceData(frame.assign(chosen=np.eye(4)[best].ravel()), **ROLES, outside="none")


def shares(tastes, products):
    return softmax(tastes @ rows(products).T, axis=1).mean(axis=0)


def averages(tastes):
    """The true values of the tables of `means_of`."""
    brands = np.column_stack([np.zeros(len(tastes)), tastes[:, 1:3]])
    worths = [brands, np.outer(tastes[:, 3], [0, 1]), np.outer(tastes[:, 4], PRICES)]
    ranges = np.column_stack([np.ptp(own, axis=1) for own in worths])
    centred = np.hstack([own - own.mean(axis=1, keepdims=True) for own in worths])[:, [0, 1, 2, 4, 9]]
    return {
        "shares": shares(tastes, MARKET),
        "changes of share": shares(tastes, LAUNCH) - shares(tastes, MARKET),
        "part-worths": centred.mean(axis=0),
        "scaled part-worths": (100 * centred / ranges.mean(axis=1, keepdims=True)).mean(axis=0),
        "importances": (ranges / ranges.sum(axis=1, keepdims=True)).mean(axis=0),
    }


def means_of(fit, **options):
    def worths(scale):
        """Of an attribute that is one number, only the last level, since the others repeat it."""
        table = eb.part_worths(fit, scale, **options)
        return table[np.isin(np.arange(len(table)) % 11, [0, 1, 2, 4, 9])]

    market = eb.Market(fit, MARKET, **options)
    return {
        "shares": market.shares(outside=True),
        "changes of share": market.difference(LAUNCH),
        "part-worths": worths("centred"),
        "scaled part-worths": worths("scaled"),
        "importances": eb.importances(fit, **options),
    }


@cache
def truths(draw_tastes):
    tastes = population(draw_tastes)
    chances, old = softmax(tastes @ rows(MARKET).T, axis=1), shares(tastes, MARKET)
    slopes = np.diag(tastes[:, 4] @ chances) - chances.T @ (tastes[:, [4]] * chances)  # (share of, price of)

    def share_at(price, **change):
        return shares(tastes, MARKET.assign(price=[price, *MARKET["price"][1:]], **change))[0]

    grid = np.linspace(PRICES[0], PRICES[-1], 41)
    profits = np.polynomial.Polynomial.fit(grid[::4], [(own - COST) * share_at(own) for own in grid[::4]], 6)
    rise = brentq(lambda price: share_at(price, large=LAUNCH["large"]) - old[0], 1, 3, xtol=1e-3) - MARKET["price"][0]
    return averages(tastes) | {
        "elasticities": (slopes / EVERYONE * rows(MARKET)[:, 4] / old[:, None])[:3, :3],
        "diversion": [-slopes[k, j] / slopes[j, j] for j in range(3) for k in range(4) if k != j],
        "demand curve": [share_at(price) for price in PRICES[::2]],
        "best price": (fine := np.linspace(grid[0], grid[-1], 401))[profits(fine).argmax()],
        "willingness to pay": [*np.quantile(-tastes[:, 3] / tastes[:, 4], LEVELS), rise],
    }


def whole_study(rng, draw_tastes, people, tasks, **options):
    fit = eb.HierarchicalLogit(FORMULA, survey(rng, draw_tastes(rng, people), tasks), **options).fit(**run(rng))
    market, summary, everyone = eb.Market(fit, MARKET), fit.summary(), population(draw_tastes)
    tables = means_of(fit) | {
        "elasticities": market.elasticities(),
        "diversion": market.diversion(),
        "demand curve": market.demand_curve(0, PRICES[::2]),
        "best price": market.best_price(0, COST),
        "willingness to pay": market.willingness_to_pay(0, {"large": 1}).drop("share with a positive price effect"),
    }
    checks = {
        "coef": check(rows_of(summary, "coef["), everyone.mean(axis=0)),
        "coef_sd": check(rows_of(summary, "coef_sd["), everyone.std(axis=0)),
    }
    if len(quartiles := rows_of(summary, "coef_quantile[")):
        checks["coef_quantile"] = check(quartiles, np.quantile(everyone, LEVELS[1:4], axis=0).T)
    return checks | {kind: check(table, truths(draw_tastes)[kind]) for kind, table in tables.items()}


@study("HierarchicalLogit", "200 people, 10 tasks", 25, quick=3)
def conjoint_ordinary(rng):
    return whole_study(rng, normal, 200, 10)


@study("HierarchicalLogit", "40 people, 12 tasks", 40)
def conjoint_few_people(rng):
    return whole_study(rng, normal, 40, 12)


@study("HierarchicalLogit", "200 people, 1 to 20 tasks, 4 on average", 20)
def conjoint_short_panels(rng):
    return whole_study(rng, normal, 200, np.minimum(rng.geometric(0.25, 200), 20))


@study("HierarchicalLogit", "150 people, a lognormal price with its sign", 20)
def conjoint_lognormal(rng):
    return whole_study(rng, lognormal, 150, 10, signs={"price": "-"})


@study("HierarchicalLogit", "150 people, skewed tastes", 20)
def conjoint_skewed(rng):
    return whole_study(rng, skewed, 150, 10)


@cache
def segment_truths():
    own = {name: averages(population(normal) + shift) for name, (_, _, shift) in SEGMENTS.items()}
    parts = np.array([size * weight for size, weight, _ in SEGMENTS.values()])
    return own | {"all": {kind: parts @ [one[kind] for one in own.values()] / parts.sum() for kind in own["others"]}}


@study("HierarchicalLogit", "Segments of 15 to 140 people whose tastes and weights differ", 25)
def conjoint_segments(rng):
    sizes, weights, shifts = map(np.array, zip(*SEGMENTS.values(), strict=True))
    # The weighted total is that of a sample in which the segments' sizes fell by chance.
    member = rng.choice(len(sizes), sizes.sum(), p=sizes / sizes.sum())
    choices = survey(rng, normal(rng, len(member)) + shifts[member], 10)
    fit, truth, checks = eb.HierarchicalLogit(FORMULA, choices).fit(**run(rng)), segment_truths(), {}
    tables = means_of(fit, by=pd.Series(np.array(list(SEGMENTS))[member]), weights=pd.Series(weights[member]))
    parts = {"small segments": ["students", "retired"], "large segments": ["families", "others"], "weighted": ["all"]}
    for part, names in parts.items():
        for kind, table in tables.items():
            checks[f"{kind}, {part}"] = check(table.loc[names], [truth[name][kind] for name in names])
    return checks


@study("HierarchicalLogit", "Best–worst: 8 items, 100 people, 6 questions of 4", 20)
def conjoint_best_worst(rng):
    mean, sd, people, questions = np.linspace(-1.5, 1.5, 8), np.resize([0.8, 1.3], 8), 100, 6
    person = np.arange(people).repeat(questions)
    items = rng.permuted(np.tile(np.arange(8), (len(person) // 2, 1)), axis=1).reshape(-1, 4)
    utility = rng.normal(mean, sd, (people, 8))[person[:, None], items]
    is_best = np.eye(4, dtype=bool)[(utility + rng.gumbel(size=items.shape)).argmax(axis=1)]
    is_worst = np.eye(4, dtype=bool)[np.where(is_best, -np.inf, rng.gumbel(size=items.shape) - utility).argmax(axis=1)]
    asked = pd.DataFrame({"id": person.repeat(4), "task": 2 * np.arange(len(person)).repeat(4), "alt": items.ravel()})
    worst = asked.assign(task=asked["task"] + 1, chosen=is_worst.ravel(), worst=1)[~is_best.ravel()]
    frame = pd.concat([asked.assign(chosen=is_best.ravel(), worst=0), worst], ignore_index=True)
    fit = eb.HierarchicalLogit("alt", eb.ChoiceData(frame, **ROLES, worst="worst")).fit(**run(rng))
    summary, everyone = fit.summary(), np.random.default_rng(0).normal(mean, sd, (EVERYONE, 8))
    market = eb.Market(fit, pd.DataFrame({"alt": range(8)}))
    return {
        "coef": check(rows_of(summary, "coef["), mean[1:] - mean[0]),
        "coef_sd": check(rows_of(summary, "coef_sd["), np.hypot(sd[1:], sd[0])),
        "part-worths": check(eb.part_worths(fit, "centred"), mean),
        "shares": check(market.shares(), softmax(everyone, axis=1).mean(axis=0)),
    }
