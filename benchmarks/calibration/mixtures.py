"""The mixture of normals."""

import numpy as np
import pandas as pd
from scipy import stats

import econbayes as eb
from calibration.harness import check, rows_of, run, study


def mixture(rng, rows, weights, means, sds, correlation, components=None):
    """The first column's components have these means and sds. The second's means alternate, and its sds are 10."""
    weights, sds = np.array(weights), np.column_stack([sds, np.full(len(sds), 10)])
    means, shape = np.column_stack([means, np.resize([100, 125], len(means))]), [[1, correlation], [correlation, 1]]
    own = rng.choice(len(weights), rows, p=weights)
    frame = pd.DataFrame(means[own] + sds[own] * rng.multivariate_normal([0, 0], shape, rows), columns=["a", "b"])
    fit = eb.NormalMixture(["a", "b"], frame, components or len(weights)).fit(**run(rng))
    summary, points, mean = fit.summary(), np.r_[means[:, 0], means[:, 0] + sds[:, 0]], weights @ means
    density = stats.norm.pdf(points[:, None], means[:, 0], sds[:, 0]) @ weights
    checks = {
        "mixture_mean": check(rows_of(summary, "mixture_mean["), mean),
        "mixture_sd": check(rows_of(summary, "mixture_sd["), np.sqrt(weights @ (sds**2 + (means - mean) ** 2))),
        "density": check(eb.density(fit, pd.DataFrame({"a": points})), density, "mean"),
    }
    if components is None:
        checks["weights"] = check(rows_of(summary, "weights["), weights)
        checks["component_mean"] = check(rows_of(summary, "component_mean["), means)
    return checks


@study("NormalMixture", "60 rows, two clusters", 60, quick=8)
def mixture_few_rows(rng):
    return mixture(rng, 60, [0.6, 0.4], [0, 4], [1, 0.7], 0.3)


@study("NormalMixture", "400 rows, three clusters, of which one has 6%", 40)
def mixture_small_cluster(rng):
    return mixture(rng, 400, [0.6, 0.34, 0.06], [0, 3, 8], [1, 0.7, 0.5], -0.8)


@study("NormalMixture", "200 rows, four components for two clusters", 40)
def mixture_spare_components(rng):
    return mixture(rng, 200, [0.6, 0.4], [0, 4], [1, 0.7], 0.3, components=4)
