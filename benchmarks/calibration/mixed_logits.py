"""Independent tastes, money values, latent classes, nests, endogenous prices and pooled constraints."""

import numpy as np
from scipy.special import logsumexp, softmax

import econbayes as eb
from calibration.harness import check, rows_of, run, study
from calibration.pooled import FORMULA, MARKET, MEAN, choices_of, offers

SHELF = np.column_stack([np.eye(3)[:, 1:], MARKET[["price", "display"]]])
SD = np.array([0.9, 0.7, 0.6, 0.3])


def answers(rng, coef, tasks):
    person = np.arange(len(coef)).repeat(tasks)
    utility = np.einsum("tjk,tk->tj", design := offers(rng, len(person)), coef[person])
    return choices_of(design, utility + rng.gumbel(size=utility.shape), person)


def shares_of(coef):
    return softmax(coef @ SHELF.T, axis=1).mean(axis=0)


@study("HierarchicalLogit", "Independent tastes, 150 people, 10 tasks", 40)
def logit_independent(rng):
    coef = rng.normal(MEAN, SD, (50_000, 4))
    fit = eb.HierarchicalLogit(FORMULA, answers(rng, coef[:150], 10), correlated=False).fit(**run(rng))
    return {
        "coef": check(rows_of(fit.summary(), "coef["), MEAN),
        "coef_sd": check(rows_of(fit.summary(), "coef_sd["), SD),
        "shares": check(eb.Market(fit, MARKET).shares(), shares_of(coef)),
    }


@study("HierarchicalLogit", "Money values, 150 people, 10 tasks", 40)
def logit_money(rng):
    mean, sd, values = np.array([0.3, -0.4, 0.7, 0.3]), np.array([0.5, 0.4, 0.5, 0.2]), [0, 1, 3]
    latent = rng.normal(mean, sd, (50_000, 4))
    coef = np.where(np.arange(4) == 2, -1, latent) * np.exp(latent[:, [2]])
    summary = (
        fit := eb.HierarchicalLogit(FORMULA, answers(rng, coef[:150], 10), wtp="price").fit(**run(rng))
    ).summary()
    return {
        "coef": check(rows_of(summary, "coef[").iloc[values], mean[values]),
        "coef_sd": check(rows_of(summary, "coef_sd[").iloc[values], sd[values]),
        "log_mean and log_sd": check(rows_of(summary, "log_"), [mean[2], sd[2]]),
        "shares": check(eb.Market(fit, MARKET).shares(), shares_of(coef)),
    }


@study("LatentClassLogit", "3 classes, 300 people, 10 tasks", 60)
def logit_classes(rng):
    weights, means = np.array([0.55, 0.3, 0.15]), np.array([[1.5, 0, -1, 0.5], [-1, -1, -3, 0.2], [0, 2, -0.5, 1.2]])
    fit = eb.LatentClassLogit(FORMULA, answers(rng, means[rng.choice(3, 300, p=weights)], 10), 3).fit(**run(rng))
    return {
        "weights": check(rows_of(fit.summary(), "weights"), weights),
        "component_mean": check(rows_of(fit.summary(), "component_mean"), means),
        "shares": check(eb.Market(fit, MARKET).shares(), weights @ softmax(means @ SHELF.T, axis=1)),
    }


def nested(rng, people, dissimilarity):
    def log_chances(utility):
        scaled = utility[..., 1:] / dissimilarity
        inclusive = logsumexp(scaled, axis=-1, keepdims=True)
        return np.concatenate([utility[..., :1], scaled + (dissimilarity - 1) * inclusive], axis=-1)

    design = offers(rng, people)
    choices = choices_of(design, log_chances(design @ MEAN) + rng.gumbel(size=(people, 3)), np.arange(people))
    fit = eb.NestedLogit(FORMULA, choices, {"a": ["a"], "others": ["b", "c"]}).fit(**run(rng))
    return {
        "coef": check(rows_of(fit.summary(), "coef["), MEAN),
        "dissimilarity": check(rows_of(fit.summary(), "dissimilarity"), dissimilarity),
        "shares": check(eb.Market(fit, MARKET).shares(), softmax(log_chances(SHELF @ MEAN))),
    }


@study("NestedLogit", "A dissimilarity of 0.4, 500 people", 100)
def logit_nested(rng):
    return nested(rng, 500, 0.4)


@study("NestedLogit", "A dissimilarity of 1, 500 people", 100)
def logit_nests_idle(rng):
    return nested(rng, 500, 1.0)


def endogenous(rng, model, people, tasks, sd, markets):
    """A shock to the price raises utility by 1.2. People see the offers of so many markets."""
    person, market = np.arange(people).repeat(tasks), np.arange(people * tasks) % markets
    cost, shock, design = rng.normal(size=(markets, 3)), rng.normal(0, 0.3, (markets, 3)), offers(rng, markets)
    design[..., 2] = 1.5 + 0.3 * cost + shock
    utility = np.einsum("tjk,tk->tj", design[market], rng.normal(MEAN, sd, (people, 4))[person]) + 1.2 * shock[market]
    plain = choices_of(design[market], utility + rng.gumbel(size=utility.shape), person)
    choices = plain.with_frame(plain.frame.assign(cost=cost[market].ravel()))
    fit = model(FORMULA.replace("price", "[price ~ cost]"), choices).fit(**run(rng))
    return {
        "coef and shock": check(rows_of(fit.summary(), "coef[").iloc[:5], [*MEAN, 1.2]),
        "shares": check(
            eb.Market(fit, MARKET).shares(),
            softmax(rng.normal(MEAN, sd, (50_000, 4)) @ SHELF.T + rng.normal(0, 1.2 * 0.3, (50_000, 3)), axis=1).mean(
                axis=0
            ),
        ),
    }


@study("MultinomialLogit", "An endogenous price, 300 people in 60 markets", 100)
def logit_control_pooled(rng):
    return endogenous(rng, eb.MultinomialLogit, 300, 10, 0, 60)


@study("HierarchicalLogit", "An endogenous price, 150 people, 10 tasks", 40)
def logit_control_units(rng):
    return endogenous(rng, eb.HierarchicalLogit, 150, 10, SD, 1500)


@study("MultinomialLogit", "Two signs, 60 people, 8 tasks", 100)
def logit_control_signs(rng):
    choices = answers(rng, np.tile(MEAN, (60, 1)), 8)
    fit = eb.MultinomialLogit(FORMULA, choices, signs={"price": "-", "display": "+"}).fit(**run(rng))
    return {"coef": check(rows_of(fit.summary(), "coef["), MEAN)}
