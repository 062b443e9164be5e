"""The regressions, the Tobit, systems of equations and IV."""

import numpy as np
import pandas as pd
from scipy import stats

import econbayes as eb
from calibration.harness import PREDICTIVE, check, rows_of, run, study
from calibration.rows import NEW_ROWS, TERMS, index, people, with_controls

COEF, SIGMA = np.array([5, 0.1, 0.4, 1.5]), 2.0


def regression(rng, rows, controls=0, far=False, errors="normal"):
    frame, terms, coef, added = with_controls(rng, people(rng, rows + NEW_ROWS, far), controls, 0.5)
    mean = index(frame, COEF) + added
    frame["y"] = mean + SIGMA * (rng.standard_t(4, len(frame)) if errors == "t" else rng.normal(size=len(frame)))
    fit = eb.Regression(f"y ~ {TERMS}{terms}", frame[:rows], errors=errors).fit(**run(rng))
    summary, predicted = fit.summary(), fit.predict(frame[rows:])
    return {
        "coef": check(rows_of(summary, "coef["), [*COEF, *coef]),
        "sigma": check(summary.loc["sigma"], SIGMA),
        "expected outcome": check(predicted, mean[rows:]),
        "new outcome": check(predicted, frame["y"][rows:], ends=PREDICTIVE),
    }


@study("Regression", "12 rows", 300, quick=60)
def linear_few_rows(rng):
    return regression(rng, 12)


@study("Regression", "60 rows, 34 terms", 200, quick=40)
def linear_many_terms(rng):
    return regression(rng, 60, controls=30)


@study("Regression", "t errors, 40 rows, one far value", 150)
def linear_t_errors(rng):
    return regression(rng, 40, far=True, errors="t")


def tobit(rng, rows, limit, controls=0, far=False):
    def expected(mean):
        return limit + SIGMA * ((gap := (mean - limit) / SIGMA) * stats.norm.cdf(gap) + stats.norm.pdf(gap))

    frame, terms, coef, added = with_controls(rng, people(rng, rows + NEW_ROWS, far), controls, 0.5)
    mean = index(frame, COEF) + added
    frame["y"] = np.maximum(rng.normal(mean, SIGMA), limit)
    fit = eb.Tobit(f"y ~ {TERMS}{terms}", frame[:rows], lower=limit).fit(**run(rng))
    summary, chance = fit.summary(), stats.norm.cdf(mean[:rows], limit, SIGMA).mean()
    return {
        "coef": check(rows_of(summary, "coef["), [*COEF, *coef]),
        "sigma": check(summary.loc["sigma"], SIGMA),
        "marginal effects": check(eb.margins(fit, ["age", "income"]), COEF[1:3] * chance),
        "expected outcome": check(fit.predict(frame[rows:]), expected(mean[rows:])),
    }


@study("Tobit", "50 rows, half censored, one far value", 120, quick=15)
def tobit_few_rows(rng):
    return tobit(rng, 50, 11, far=True)


@study("Tobit", "300 rows, nine tenths censored, 12 terms", 80, quick=25)
def tobit_mostly_censored(rng):
    return tobit(rng, 300, 14.7, controls=8)


def system(rng, rows, size, same_terms):
    cov = (0.4 + 0.6 * np.eye(size)) * np.outer(*[np.resize([1, 3, 0.5], size)] * 2)
    a, b = rng.normal(size=(rows + NEW_ROWS, size)), rng.lognormal(0, 0.7, (rows + NEW_ROWS, size))
    means = 2 + a[:, :1] - b[:, :1] + 0 * a if same_terms else 2 + a - b
    columns = {"a": a, "b": b, "y": means + rng.multivariate_normal(np.zeros(size), cov, len(a))}
    frame = pd.DataFrame({f"{name}{k}": own[:, k] for name, own in columns.items() for k in range(size)})
    if same_terms:
        model = eb.MultivariateRegression(" + ".join(f"y{k}" for k in range(size)) + " ~ a0 + b0", frame[:rows])
    else:
        model = eb.SUR([f"y{k} ~ a{k} + b{k}" for k in range(size)], frame[:rows])
    fit = model.fit(**run(rng))
    summary = fit.summary()
    covs = rows_of(summary, "cov[")
    return {
        "coef": check(rows_of(summary, "coef["), np.tile([2, 1, -1], size)),
        "cov": check(covs, [cov[int(name[5]), int(name[-2])] for name in covs.index]),
        "new outcomes": check(fit.predict(frame[rows:]), columns["y"][rows:], "mean", PREDICTIVE),
    }


@study("MultivariateRegression", "4 outcomes, 20 rows", 150)
def system_same_terms(rng):
    return system(rng, 20, 4, True)


@study("SUR", "5 equations, 20 rows", 120, quick=20)
def system_small(rng):
    return system(rng, 20, 5, False)


@study("SUR", "2 equations, 200 rows", 100)
def system_long(rng):
    return system(rng, 200, 2, False)


def instrumented(rng, rows, count, strength):
    """`strength` is the first-stage F to expect, and the errors' correlation is 0.7."""
    frame, z, shock = people(rng, rows), rng.normal(size=(rows, count)), rng.normal(size=rows)
    frame["w"] = z.sum(axis=1) * np.sqrt((strength - 1) / rows) + 0.05 * frame["age"] + shock
    frame["y"] = index(frame, COEF) + frame["w"] + SIGMA * (0.7 * shock + np.sqrt(0.51) * rng.normal(size=rows))
    frame = frame.join(pd.DataFrame(z).add_prefix("z"))
    formula = f"y ~ {TERMS} + [w ~ {' + '.join(f'z{k}' for k in range(count))}]"
    summary = eb.IV(formula, frame).fit(**run(rng)).summary()
    own = rows_of(summary, "coef[y~")
    return {
        "the effect": check(own.loc["coef[y~w]"], 1),
        "other coef": check(own.drop("coef[y~w]"), COEF),
        "cov": check(rows_of(summary, "cov["), [SIGMA**2, 0.7 * SIGMA, 1]),
    }


@study("IV", "60 rows, one instrument with an F of 20", 150)
def iv_few_rows(rng):
    return instrumented(rng, 60, 1, 20)


@study("IV", "500 rows, two instruments with an F of 5", 100)
def iv_weak(rng):
    return instrumented(rng, 500, 2, 5)


@study("IV", "1,000 rows, 30 instruments with an F of 4", 60, quick=8)
def iv_many(rng):
    return instrumented(rng, 1000, 30, 4)
