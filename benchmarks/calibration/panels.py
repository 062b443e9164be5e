"""The hierarchical regression, the hierarchical probit, and loyalty in choice panels."""

import numpy as np
import pandas as pd

import econbayes as eb
from calibration.harness import PREDICTIVE, check, rows_of, run, study

REGRESSION, LOYAL = "HierarchicalRegression", "HierarchicalLogit with last_choice()"
NEW_UNITS = 20


def regression(rng, units, rows, sds, *, sigma=0.7, spread=0.0, effect=0.0, variances="shared"):
    """y = a + b·x + 0.3·trend + 0.5·school + e, where (a, b) are about (10, 2), correlated, and move with age.

    Each unit has between `rows`[0] and `rows`[1] rows, and `spread` is the sd of the log of its error sd. Its first
    further row is predicted, and so is one row each of some new units.
    """
    everyone = units + NEW_UNITS
    lengths = np.r_[rng.integers(rows[0], rows[1] + 1, units) + 1, np.ones(NEW_UNITS, int)]
    unit, age, school = np.repeat(np.arange(everyone), lengths), rng.normal(0, 8, everyone), rng.normal(12, 2, everyone)
    age -= age[:units].mean()
    deviations = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], everyone) * sds
    coef = deviations + np.array([10, 2]) + np.outer(age, [0, effect])
    error_sds = sigma * np.exp(spread * rng.normal(size=everyone))
    frame = pd.DataFrame({"id": unit, "age": 40 + age[unit], "school": school[unit]})
    frame = frame.assign(x=rng.lognormal(0, 0.6, len(unit)) - 1, trend=frame.groupby("id").cumcount())
    mean = coef[unit, 0] + coef[unit, 1] * frame["x"] + 0.3 * frame["trend"] + 0.5 * frame["school"]
    frame = frame.assign(mean=mean, y=rng.normal(mean, error_sds[unit]))
    is_later = ~frame["id"].duplicated(keep="last")

    varying = 1 + bool(sds[1])
    common, covariates = ["trend", "school", *["x"] * (varying == 1)], "age" if effect else None
    model = eb.HierarchicalRegression(
        "y ~ x + trend + school", frame[~is_later], "id", covariates=covariates, common=common, variances=variances
    )
    fit = model.fit(**run(rng))
    summary, own, later = fit.summary(), fit.unit_summary(), frame[is_later]
    predicted = fit.predict(later)
    checks = {
        "coef": check(rows_of(summary, "coef["), [10, 2, 0.3, 0.5]),
        "coef_sd": check(rows_of(summary, "coef_sd["), sds[:varying]),
        "a unit's coef": check(own.loc[(slice(None), model.terms[:varying]), :].sort_index(), coef[:units, :varying]),
        "a unit's expected outcome": check(predicted[:units], later["mean"][:units]),
        "a unit's next outcome": check(predicted[:units], later["y"][:units], ends=PREDICTIVE),
        "a new unit's outcome": check(predicted[units:], later["y"][units:], ends=PREDICTIVE),
    }
    if effect:
        checks["covariate_effect"] = check(rows_of(summary, "covariate_effect["), [0, effect])
    if variances == "unit":
        checks["a unit's sigma"] = check(own.xs("sigma", level="term"), error_sds[:units])
    if not spread:
        checks["sigma"] = check(summary.loc["sigma"], sigma)
    return checks


@study(REGRESSION, "random intercepts, 100 units of 1 to 6 rows", 60, quick=8)
def panel_intercepts(rng):
    return regression(rng, 100, (1, 6), (1, 0))


@study(REGRESSION, "random slopes and a covariate, 80 units of 1 to 10 rows", 60)
def panel_slopes(rng):
    return regression(rng, 80, (1, 10), (1, 0.5), effect=0.05)


@study(REGRESSION, "random slopes, 6 units of 8 to 20 rows", 60)
def panel_few_units(rng):
    return regression(rng, 6, (8, 20), (1, 0.5))


@study(REGRESSION, "units that hardly differ, 60 of 2 to 8 rows", 60)
def panel_alike_units(rng):
    return regression(rng, 60, (2, 8), (0.15, 0.1))


@study(REGRESSION, 'variances="unit", lognormal error sds, 60 units of 2 to 20 rows', 40, quick=4)
def panel_unequal_variances(rng):
    return regression(rng, 60, (2, 20), (1, 0.5), spread=0.5, variances="unit")


@study(REGRESSION, 'variances="unit", equal error sds, 60 units of 2 to 8 rows', 40)
def panel_equal_variances(rng):
    return regression(rng, 60, (2, 8), (1, 0.5), variances="unit")


@study(REGRESSION, 'variances="unit", variances of 4 degrees of freedom, 60 units of 10 rows', 40)
def panel_variances_df(rng):
    unit, x = np.repeat(np.arange(60), 10), rng.normal(size=600)
    y = rng.normal(5, 1, 60)[unit] + x + rng.normal(0, 0.5 * np.sqrt(4 / rng.chisquare(4, 60))[unit])
    model = eb.HierarchicalRegression(
        "y ~ x", pd.DataFrame({"id": unit, "x": x, "y": y}), "id", common="x", variances="unit"
    )
    summary = model.fit(**run(rng)).summary()
    return {name: check(summary.loc[name], truth) for name, truth in (("sigma", 0.5), ("sigma_df", 4))}


def probit_panel(rng, units, rows, intercept, sds):
    """P(y = 1) = Φ(a + b·x − 0.5·treated), where (a, b) are about (intercept, 0.6)."""
    unit, varying = np.repeat(np.arange(units), rng.integers(rows[0], rows[1] + 1, units)), 1 + bool(sds[1])
    frame = pd.DataFrame({"id": unit, "x": rng.normal(size=len(unit)), "treated": rng.integers(2, size=units)[unit]})
    coef = rng.normal([intercept, 0.6], sds, (units, 2))[unit]
    frame["y"] = coef[:, 0] + coef[:, 1] * frame["x"] - 0.5 * frame["treated"] > rng.normal(size=len(unit))
    model = eb.HierarchicalProbit("y ~ x + treated", frame, "id", common=["treated", "x"][: 3 - varying])
    summary = model.fit(**run(rng)).summary()
    return {
        "coef": check(rows_of(summary, "coef["), [intercept, 0.6, -0.5]),
        "coef_sd": check(rows_of(summary, "coef_sd["), sds[:varying]),
    }


@study("HierarchicalProbit", "random intercepts, a rare outcome, 300 units of 2 to 6 rows", 60)
def probit_intercepts(rng):
    return probit_panel(rng, 300, (2, 6), -1.5, (1, 0))


@study("HierarchicalProbit", "random slopes, 60 units of 4 to 20 rows", 60)
def probit_slopes(rng):
    return probit_panel(rng, 60, (4, 20), 0.3, (0.7, 0.4))


def shopping(rng, units, trips, loyalty, *, spread=1.0, blank=None):
    """The last trips of a process that is already running. A quarter of them lack the column `blank`.

    Tastes for the brands b and c are N((0.5, −0.5), spread²), and price's coefficient is N(−2, (spread / 2)²).
    """
    taste = np.column_stack([np.zeros(units), rng.normal([0.5, -0.5], spread, (units, 2))])
    slope, state, parts = rng.normal(-2, spread / 2, (units, 1)), np.zeros((units, 3)), []
    for trip in range(-40, trips):
        price, display = rng.normal(1, 0.3, (units, 3)), 1.0 * (rng.random((units, 3)) < 0.25)
        state = np.eye(3)[
            (taste + slope * price + 0.5 * display + loyalty * state + rng.gumbel(size=(units, 3))).argmax(1)
        ]
        if trip >= 0:
            ids = {"id": np.arange(units).repeat(3), "trip": trip, "brand": np.tile(list("abc"), units)}
            parts.append(
                pd.DataFrame(ids | {"price": price.ravel(), "display": display.ravel(), "chosen": state.ravel()})
            )
    frame = pd.concat(parts, ignore_index=True)
    if blank:
        frame[blank] = frame[blank].mask((rng.random(units * trips) < 0.25).repeat(3))
    return eb.ChoiceData(frame, unit="id", task="trip", alternative="brand", chosen="chosen", missing="drop")


FORMULA = "brand + price + display + last_choice()"


def loyal_fit(rng, choices):
    return eb.HierarchicalLogit(FORMULA, choices, common="display + last_choice()").fit(**run(rng))


def loyal_checks(fit, loyalty):
    summary = fit.summary()
    checks = {
        "loyalty": check(summary.loc["coef[last_choice()]"], loyalty),
        "other coef": check(rows_of(summary, "coef[")[:4], [0.5, -0.5, -2, 0.5]),
    }
    sds = rows_of(summary, "coef_sd[")
    return checks | ({"coef_sd": check(sds, [1, 1, 0.5])} if len(sds) else {})


@study(LOYAL, "loyalty of 1, 150 households of 6 trips", 20)
def loyalty_short(rng):
    return loyal_checks(loyal_fit(rng, shopping(rng, 150, 6, 1.0)), 1.0)


@study(LOYAL, "no loyalty, 150 households of 8 trips, a quarter without prices", 20)
def loyalty_absent_with_gaps(rng):
    return loyal_checks(loyal_fit(rng, shopping(rng, 150, 8, 0.0, blank="price")), 0.0)


@study(LOYAL, "loyalty of 1, 150 households of 8 trips, a quarter without answers", 20)
def loyalty_with_gaps(rng):
    return loyal_checks(loyal_fit(rng, shopping(rng, 150, 8, 1.0, blank="chosen")), 1.0)


@study("MultinomialLogit with last_choice()", "loyalty of 1, 100 households of 6 trips, a quarter without prices", 60)
def loyalty_pooled_with_gaps(rng):
    choices = shopping(rng, 100, 6, 1.0, spread=0.0, blank="price")
    return loyal_checks(eb.MultinomialLogit(FORMULA, choices).fit(**run(rng)), 1.0)


def tests_of_inertia(rng, choices, truths):
    options = run(rng)
    table = eb.inertia(loyal_fit(rng, choices), seed=options.pop("seed"), **options)
    return {name: check(table.loc[name, ["estimate", "lower", "upper"]], truth) for name, truth in truths.items()}


RIVALS = dict.fromkeys(["autocorrelation: discounts", "search", "learning: fading", "learning: experience"], 0.0)


@study("inertia", "loyalty of 1, 100 households of 10 trips", 8)
def inertia_of_loyalty(rng):
    return tests_of_inertia(rng, shopping(rng, 100, 10, 1.0), {"loyalty": 1.0, "taste": 1.0} | RIVALS)


@study("inertia", "no loyalty, 100 households of 10 trips, a quarter without prices", 8)
def inertia_of_taste_with_gaps(rng):
    truths = dict.fromkeys(["loyalty", "taste", "autocorrelation: past prices"], 0.0) | RIVALS
    return tests_of_inertia(rng, shopping(rng, 100, 10, 0.0, blank="price"), truths)
