"""Clustered, robust and weighted intervals, quantiles, and selection."""

import numpy as np
import pandas as pd
from scipy import stats

import econbayes as eb
from calibration.harness import check, rows_of, run, study
from calibration.rows import NEW_ROWS, TERMS, index, people
from calibration.unit_effects import workers

COEF = np.array([1.0, 0.03, 0.12, 0.5])


def in_clusters(rng, count):
    """Of 10 to 30 rows, whose errors share a level and a slope. The flag `treated` belongs to the cluster."""
    frame = workers(rng, count, 20)
    level, slope = rng.normal(size=(2, count))[:, frame["id"]]
    return frame, 0.5 * frame["treated"] - 0.4 * frame["x"], level, slope * frame["x"]


def clustered_regression(rng, count):
    frame, mean, level, slope = in_clusters(rng, count)
    frame["y"] = mean + 0.6 * level + 0.3 * slope + rng.normal(size=len(frame))
    plain, within = (
        eb.Regression(text, frame, clustered="id").fit(**run(rng)) for text in ("y ~ treated + x", "y ~ x | id")
    )
    return {
        "coef of the cluster's column": check(plain.summary().loc["coef[treated]"], 0.5),
        "coef of the row's column": check(plain.summary().loc["coef[x]"], -0.4),
        "the same with fixed effects": check(within.summary().loc["coef[x]"], -0.4),
    }


def clustered_others(rng, count):
    frame, mean, level, _ = in_clusters(rng, count)
    latent = mean + 0.6 * level + 0.8 * rng.normal(size=len(frame))
    frame = frame.assign(yes=latent > 0, seen=latent.clip(0), count=rng.poisson(np.exp(mean + 0.5 * level - 0.125)))
    models = {"Probit": (eb.Probit, "yes"), "Tobit": (eb.Tobit, "seen"), "Poisson": (eb.Poisson, "count")}
    fits = {
        name: model(f"{y} ~ treated + x", frame, clustered="id").fit(**run(rng)) for name, (model, y) in models.items()
    }
    return {f"coef of a {name}": check(rows_of(fit.summary(), "coef["), [0, 0.5, -0.4]) for name, fit in fits.items()}


@study("Regression", "10 clusters of unequal size", 300, quick=30)
def clusters_10(rng):
    return clustered_regression(rng, 10)


@study("Regression", "50 clusters of unequal size", 300)
def clusters_50(rng):
    return clustered_regression(rng, 50)


@study("Probit", "10 clusters; with Tobit and Poisson", 120)
def clusters_10_others(rng):
    return clustered_others(rng, 10)


@study("Probit", "50 clusters; with Tobit and Poisson", 120)
def clusters_50_others(rng):
    return clustered_others(rng, 50)


@study("IV", "30 clusters, whose instrument is partly the cluster's", 200)
def clusters_iv(rng):
    frame, mean, level, _ = in_clusters(rng, 30)
    instrument, shock = rng.normal(size=(2, 30))[:, frame["id"]] + rng.normal(size=(2, len(frame)))
    frame = frame.assign(z=instrument, w=instrument + shock)
    frame["y"] = mean + frame["w"] + 0.7 * shock + level + rng.normal(size=len(frame))
    summary = eb.IV("y ~ treated + x + [w ~ z]", frame, clustered="id").fit(**run(rng)).summary()
    return {"coef": check(rows_of(summary, "coef[y~"), [0, 0.5, -0.4, 1])}


@study("Regression", "robust, 80 rows whose errors grow with a skewed column", 300)
def robust_regression(rng):
    frame = people(rng, 80)
    frame["y"] = rng.normal(index(frame, COEF), frame["income"] / 3)
    return {
        "coef": check(
            rows_of(eb.Regression(f"y ~ {TERMS}", frame, robust=True).fit(**run(rng)).summary(), "coef["), COEF
        )
    }


@study("Poisson", "robust, 300 amounts in the millions, of which 30% are 0", 150)
def robust_poisson(rng):
    frame = people(rng, 300)
    frame["y"] = 1e6 * np.exp(index(frame, COEF)) * rng.gamma(2, 0.5, 300) * (rng.random(300) < 0.7) / 0.7
    fit = eb.Poisson(f"y ~ {TERMS}", frame, robust=True).fit(**run(rng))
    return {"coef": check(rows_of(fit.summary(), "coef["), COEF + np.log([1e6, 1, 1, 1]))}


@study("Regression", "weighted, about 500 rows sampled by their outcome", 200)
def weighted_regression(rng):
    frame = people(rng, 2000)
    frame["y"] = rng.normal(index(frame, COEF))
    chance = np.where(frame["y"] > 3.5, 0.7, 0.08)
    frame = frame.assign(weight=1 / chance)[rng.random(2000) < chance]
    fit = eb.Regression(f"y ~ {TERMS}", frame, weights="weight").fit(**run(rng))
    return {"coef, sigma": check(fit.summary(), [*COEF, 1])}


def quantiles(rng, rows, level, errors, growth):
    frame = people(rng, rows + NEW_ROWS)
    spread, coef = np.array([1, 0, growth, 0]), COEF + errors.ppf(level) * np.array([1, 0, growth, 0])
    frame["y"] = index(frame, COEF) + index(frame, spread) * errors.rvs(size=len(frame), random_state=rng)
    fit = eb.QuantileRegression(f"y ~ {TERMS}", frame[:rows], level).fit(**run(rng))
    return {
        "coef": check(fit.summary(), coef),
        "the quantile": check(fit.predict(frame[rows:]), index(frame[rows:], coef)),
    }


@study("QuantileRegression", "the median of 100 rows with Cauchy errors", 150, quick=15)
def quantile_median(rng):
    return quantiles(rng, 100, 0.5, stats.cauchy, 0)


@study("QuantileRegression", "0.9, of 400 rows whose skewed errors grow", 150)
def quantile_upper(rng):
    return quantiles(rng, 400, 0.9, stats.expon, 0.5)


@study("QuantileRegression", "0.1, of 3,000 rows whose errors grow", 100)
def quantile_lower(rng):
    return quantiles(rng, 3000, 0.1, stats.norm, 0.5)


def selected(rng, rows, rho):
    frame, (error, other) = people(rng, rows), rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], rows).T
    frame = frame.assign(children=rng.poisson(1, rows), y=index(frame, COEF) + 2 * error)
    frame["works"] = 0.6 + 0.1 * frame["income"] - 0.7 * frame["children"] + other > 0
    fit = eb.Heckman(f"y ~ {TERMS}", "works ~ income + children", frame).fit(**run(rng))
    summary = pd.DataFrame(fit.summary())
    return {"coef": check(summary[:-2], [*COEF, 0.6, 0.1, -0.7]), "sigma, rho": check(summary[-2:], [2, rho])}


@study("Heckman", "200 rows, a rho of 0.6", 120, quick=10)
def heckman_few_rows(rng):
    return selected(rng, 200, 0.6)


@study("Heckman", "1,500 rows, a rho of −0.9", 80)
def heckman_strong(rng):
    return selected(rng, 1500, -0.9)
