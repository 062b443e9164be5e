"""The hierarchical logit with 20 to 100 terms, where the prior could decide the scale of all part-worths."""

import numpy as np
import pandas as pd
from studies import LEVELS, conjoint

from calibration.harness import check, rows_of, run, study


def means_and_sds(rng, terms, people, tasks, n_factors):
    """The overall scale is the slope of the means on their true values."""
    truth = conjoint(rng, LEVELS[terms], people, tasks, n_factors)
    fit = truth.model().fit(**run(rng))
    summary, scales = fit.summary(), fit.posterior["coef"].values @ truth.mean / (truth.mean @ truth.mean)
    scale = pd.Series([scales.mean(), *np.quantile(scales, [0.025, 0.975])], ["mean", "lower", "upper"])
    return {
        "coef": check(rows_of(summary, "coef["), truth.mean),
        "coef_sd": check(rows_of(summary, "coef_sd["), truth.sd),
        "overall scale": check(scale, 1),
    }


@study("HierarchicalLogit", "20 terms, independent tastes, 200 people, 10 tasks", 12, quick=2)
def many_terms_20(rng):
    return means_and_sds(rng, 20, 200, 10, 0)


@study("HierarchicalLogit", "30 terms, 4 factors of taste, 300 people, 12 tasks", 8)
def many_terms_30(rng):
    return means_and_sds(rng, 30, 300, 12, 4)


@study("HierarchicalLogit", "70 terms, 15 factors of taste, 400 people, 16 tasks", 3)
def many_terms_70(rng):
    return means_and_sds(rng, 70, 400, 16, 15)


@study("HierarchicalLogit", "100 terms, 4 factors of taste, 500 people, 20 tasks", 2)
def many_terms_100(rng):
    return means_and_sds(rng, 100, 500, 20, 4)
