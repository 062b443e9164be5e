"""Binary, ordered and counted outcomes."""

import numpy as np
from scipy import stats

import econbayes as eb
from calibration.harness import check, rows_of, run, study
from calibration.rows import NEW_ROWS, TERMS, index, people, with_controls

SLOPES = np.array([0.03, 0.12, 0.5])  # on a probit's scale, at which the average index is 1.8
LINKS = {"Probit": (stats.norm, 1.0), "Logit": (stats.logistic, 1.7)}


def checks_of(fit, coef, new_rows, expected, effects):
    return {
        "coef": check(rows_of(fit.summary(), "coef["), coef),
        "marginal effects": check(eb.margins(fit, ["age", "income"]), effects),
        "expected outcome": check(fit.predict(new_rows), expected, "mean"),
    }


def binary(rng, model, rows, intercept, controls=0, far=False):
    link, scale = LINKS[model]
    frame, terms, others, added = with_controls(rng, people(rng, rows + NEW_ROWS, far), controls, 0.25 * scale)
    coef = scale * np.r_[intercept, SLOPES]
    mean = index(frame, coef) + added
    frame["y"] = 1 * (rng.random(len(frame)) < link.cdf(mean))
    fit = getattr(eb, model)(f"y ~ {TERMS}{terms}", frame[:rows]).fit(**run(rng))
    return checks_of(
        fit, [*coef, *others], frame[rows:], link.cdf(mean[rows:]), coef[1:3] * link.pdf(mean[:rows]).mean()
    )


@study("Probit", "60 rows, one far value", 120, quick=15)
def probit_few_rows(rng):
    return binary(rng, "Probit", 60, -1.8, far=True)


@study("Probit", "1,000 rows, of which 2% are 1", 80)
def probit_rare(rng):
    return binary(rng, "Probit", 1000, -4.2)


@study("Logit", "300 rows, 19 terms", 80, quick=10)
def logit_many_terms(rng):
    return binary(rng, "Logit", 300, -1.8, controls=15)


@study("Logit", "500 rows, of which 3% are 1", 80)
def logit_rare(rng):
    return binary(rng, "Logit", 500, -4.1)


@study("OrderedProbit", "120 rows, 5 categories, of which two are rare", 80, quick=10)
def ordered_few_rows(rng):
    frame, cutpoints = people(rng, 120 + NEW_ROWS), np.array([0, 1.2, 2.2, 3.6])
    mean = index(frame, np.r_[0, SLOPES])
    while (frame := frame.assign(y=np.digitize(rng.normal(mean), cutpoints)))["y"][:120].nunique() < 5:
        pass
    fit = eb.OrderedProbit(f"y ~ {TERMS}", frame[:120]).fit(**run(rng))
    gaps = np.r_[-np.inf, cutpoints, np.inf] - mean[:, None]
    effects = -np.outer(SLOPES[:2], np.diff(stats.norm.pdf(gaps[:120])).mean(axis=0))
    checks = checks_of(fit, SLOPES, frame[120:], np.diff(stats.norm.cdf(gaps[120:])), effects)
    return checks | {"cutpoints": check(rows_of(fit.summary(), "cutpoints["), cutpoints)}


def counts(rng, rows, intercept, dispersion=None):
    frame, coef = people(rng, rows + NEW_ROWS), np.r_[intercept, SLOPES * [1, 0.5, 1]]
    frame["years"] = rng.uniform(0.5, 2, len(frame))
    mean = np.exp(index(frame, coef)) * frame["years"].to_numpy()
    frame["y"] = rng.poisson(mean * (rng.gamma(dispersion, 1 / dispersion, len(frame)) if dispersion else 1))
    fit = (eb.NegativeBinomial if dispersion else eb.Poisson)(f"y ~ {TERMS}", frame[:rows], "log(years)").fit(
        **run(rng)
    )
    checks = checks_of(fit, coef, frame[rows:], mean[rows:], coef[1:3] * mean[:rows].mean())
    return checks | ({"dispersion": check(fit.summary().loc["dispersion"], dispersion)} if dispersion else {})


@study("Poisson", "30 rows", 100, quick=10)
def poisson_few_rows(rng):
    return counts(rng, 30, -0.5)


@study("Poisson", "400 rows, of which 93% are 0", 80)
def poisson_rare(rng):
    return counts(rng, 400, -4.5)


@study("NegativeBinomial", "80 rows, a dispersion of 0.8", 100, quick=10)
def negative_binomial_wide(rng):
    return counts(rng, 80, -0.5, 0.8)


@study("NegativeBinomial", "200 rows, a dispersion of 15", 80)
def negative_binomial_nearly_poisson(rng):
    return counts(rng, 200, -0.5, 15.0)


@study("MultivariateProbit", "200 rows, 3 outcomes, of which one is rare", 60)
def probits_of_three(rng):
    frame, cov = people(rng, 200), np.array([[1, 0.6, -0.3], [0.6, 1, 0], [-0.3, 0, 1]])
    coef = np.array([[intercept, *SLOPES] for intercept in (-1.8, -1.2, -3.2)])
    for k, errors in enumerate(rng.multivariate_normal(np.zeros(3), cov, 200).T):
        frame[f"y{k}"] = 1 * (index(frame, coef[k]) + errors > 0)
    summary = eb.MultivariateProbit([f"y{k} ~ {TERMS}" for k in range(3)], frame).fit(**run(rng)).summary()
    return {"coef": check(rows_of(summary, "coef["), coef), "cov": check(rows_of(summary, "cov["), [0.6, -0.3, 0])}
