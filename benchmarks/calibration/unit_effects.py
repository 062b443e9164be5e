"""Families whose coefficients vary by unit, absorbed fixed effects, and a likelihood of the user's own."""

import numba
import numpy as np
import pandas as pd
from scipy import special, stats

import econbayes as eb
from calibration.harness import PREDICTIVE, check, rows_of, run, study

SLOPES = np.array([0.5, 0.04, -0.4])
TERMS = "treated + age + x"
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


def workers(rng, units, periods):
    """An unbalanced panel, with a flag that belongs to the unit, a trend, and a column that is partly both."""
    unit = np.repeat(np.arange(units), rng.integers(periods - periods // 2, periods + periods // 2 + 1, units))
    frame = pd.DataFrame({"id": unit, "treated": 1.0 * (unit % 3 == 0)})
    frame["age"] = rng.integers(20, 50, units)[unit] + frame.groupby("id").cumcount()
    return frame.assign(x=rng.normal(0, 0.6, units)[unit] + rng.normal(0, 0.8, len(unit)))


def mixed(rng, model, units, periods, level, sd, draw, mean, slope_sd=0.0, bar="|", own=None):
    """`draw` gives outcomes at an index, and `mean` their expectation. The index is about `level` + 1.6."""
    frame = workers(rng, units, periods)
    fixed, effects = level + frame[["treated", "age", "x"]].to_numpy() @ SLOPES, rng.normal(size=(2, units))
    index = fixed + sd * effects[0, frame["id"]] + slope_sd * effects[1, frame["id"]] * frame["x"].to_numpy()
    fit = model(f"y ~ {TERMS} + ({'x' if slope_sd else 1} {bar} id)", frame.assign(y=draw(index))).fit(**run(rng))
    summary, spread = fit.summary(), np.hypot(sd, slope_sd * frame["x"].to_numpy())[:, None] * NODES
    checks = {
        "coef": check(rows_of(summary, "coef[").tail(3), SLOPES),
        "coef_sd": check(rows_of(summary, "coef_sd["), [sd, slope_sd][: 1 + bool(slope_sd)]),
    }
    checks |= {name: check(rows_of(summary, name), truth) for name, truth in (own or {}).items()}
    if mean:
        rise = (mean(fixed[:, None] + spread + 1e-4) - mean(fixed[:, None] + spread - 1e-4)) @ WEIGHTS / WEIGHTS.sum()
        checks["marginal effects"] = check(eb.margins(fit, "age"), SLOPES[1] * rise.mean() / 2e-4)
        checks["a known unit's mean"] = check(fit.predict(frame[:150:10]), mean(index[:150:10]), "mean")
    return checks


def with_noise(rng):
    return lambda index: index + rng.normal(size=len(index))


@study("Probit", "(1 | id), 200 people, 4 rows each", 60, quick=6)
def unit_probit(rng):
    return mixed(rng, eb.Probit, 200, 4, -2.2, 1.2, lambda index: with_noise(rng)(index) > 0, special.ndtr)


@study("Probit", "(x || id), 150 people, 8 rows each", 50)
def unit_probit_independent(rng):
    return mixed(rng, eb.Probit, 150, 8, -1.6, 0.8, lambda index: with_noise(rng)(index) > 0, special.ndtr, 0.5, "||")


@study("Logit", "(1 | id), 12 schools, 60 rows each", 80)
def unit_logit_few_units(rng):
    return mixed(
        rng, eb.Logit, 12, 60, -3.0, 0.6, lambda index: index + rng.logistic(size=len(index)) > 0, special.expit
    )


@study("OrderedProbit", "(1 | id), 120 people, 5 rows each", 50)
def unit_ordered(rng):
    cutpoints = [0.3, 1.4, 2.9]
    return mixed(
        rng,
        eb.OrderedProbit,
        120,
        5,
        0,
        0.9,
        lambda index: np.digitize(with_noise(rng)(index), cutpoints),
        None,
        own={"cutpoints": cutpoints},
    )


@study("Poisson", "(x | id), 60 people, 6 rows each", 60)
def unit_poisson(rng):
    return mixed(rng, eb.Poisson, 60, 6, -1, 0.8, lambda index: rng.poisson(np.exp(index)), np.exp, 0.3)


@study("NegativeBinomial", "(1 | id), 100 people, 5 rows each", 60)
def unit_negative_binomial(rng):
    def draw(index):
        return rng.poisson(np.exp(index) * rng.gamma(2, 0.5, len(index)))

    return mixed(rng, eb.NegativeBinomial, 100, 5, -1, 0.7, draw, np.exp, own={"dispersion": 2})


@study("Tobit", "(1 | id), 100 people, 4 rows each, 60% censored", 60)
def unit_tobit(rng):
    def mean(index):
        return index * special.ndtr(index) + stats.norm.pdf(index)

    return mixed(rng, eb.Tobit, 100, 4, -2, 1.0, lambda index: with_noise(rng)(index).clip(0), mean, own={"sigma": 1})


@study("Regression", "(x | id), 30 firms, 8 rows each", 80)
def unit_regression(rng):
    return mixed(rng, eb.Regression, 30, 8, 50, 2.0, with_noise(rng), lambda index: index, 0.5, own={"sigma": 1})


@study("Regression", "fixed effects of 60 people and their years, 3 rows each", 200, quick=20)
def fixed_effects(rng):
    frame = workers(rng, 60, 3)
    frame["year"], effects = frame.groupby("id").cumcount(), frame.groupby("id")["x"].transform("mean") * 3
    mean = effects + frame["year"] ** 0.5 - 0.4 * frame["x"]
    fit = eb.Regression("y ~ x | id + year", frame.assign(y=rng.normal(mean))).fit(**run(rng))
    predicted = fit.predict(frame[:99:9])
    return {
        "coef, sigma": check(fit.summary(), [-0.4, 1]),
        "expected outcome": check(predicted, mean[:99:9], "mean"),
        "new outcome": check(predicted, rng.normal(mean[:99:9]), "mean", PREDICTIVE),
    }


@study("IV", "fixed effects of 100 people, 4 rows each", 100)
def fixed_effects_iv(rng):
    frame = workers(rng, 100, 4)
    effect, (instrument, shock, error) = rng.normal(size=100)[frame["id"]], rng.normal(size=(3, len(frame)))
    frame = frame.assign(z=instrument + effect, w=0.6 * instrument + shock + effect)
    frame["y"] = frame["w"] - 0.4 * frame["x"] + 2 * effect + shock + error
    return {
        "coef": check(rows_of(eb.IV("y ~ x + [w ~ z] | id", frame).fit(**run(rng)).summary(), "coef[y~"), [-0.4, 1])
    }


@numba.njit
def weibull(coef, time, x):
    scaled = np.log(time) - coef[0] - coef[1] * x
    return (np.log(coef[2]) + coef[2] * scaled - np.exp(coef[2] * scaled)).sum()


@study("Hierarchical", "Weibull durations, 40 people, 6 rows each", 50)
def own_likelihood(rng):
    frame = workers(rng, 40, 6)
    scale = np.exp(rng.normal(5, 0.7, 40)[frame["id"]] - 0.4 * frame["x"])
    frame["time"], start = scale * rng.weibull(1.5, len(frame)), {"level": 4, "x": 0, "shape": 1}
    model = eb.Hierarchical(weibull, frame, "id", start, common="x + shape", signs={"shape": "+"})
    posterior = model.fit(**run(rng)).summary()
    return {
        "coef, coef_sd": check(
            posterior.loc[["coef[level]", "coef[x]", "coef[shape]", "coef_sd[level]"]], [5, -0.4, 1.5, 0.7]
        )
    }
