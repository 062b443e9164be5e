"""The density of a unit's outcomes given the population alone, which is in closed form."""

import numpy as np
from scipy.special import chdtri, gammaln, logsumexp

from econbayes.arrays import Floats
from econbayes.data.scaling import triangular_root
from econbayes.models.population.components import Components

_LEVELS = (np.arange(12) + 0.5) / 12  # the quantiles at which a unit's own variance is taken


def integrate_regression(
    matrix: Floats, outcome: Floats, components: Components, covariates: Floats, sigma: Floats, df: Floats | None
) -> Floats:
    """The log density of a unit's outcomes in each draw. With `df`, its variance is sigma² · df / χ²(df)."""
    # After a rotation only the first rows depend on the varying coefficients, and the others are errors alone.
    varying, rank = components.varying, min(len(outcome), len(components.varying))
    root = triangular_root(np.column_stack([matrix[:, varying], matrix, outcome]))[:, len(varying) :]
    misses = root[:, -1] - (components.means + (covariates @ components.effects)[:, None]) @ root[:, :-1].T
    seen = root[:rank, :-1] @ components.loadings
    spreads, axes = np.linalg.eigh(seen @ seen.mT)
    squares, spare = (misses[:, 0, rank:] ** 2).sum(axis=1), len(outcome) - rank
    if df is None:
        variances, of_errors = sigma[:, None] ** 2, -(spare * np.log(2 * np.pi * sigma**2) + squares / sigma**2) / 2
    else:  # the errors have a t density, and the first rows are averaged over the variance that they leave
        scale = df * sigma**2
        of_errors = gammaln((df + spare) / 2) - gammaln(df / 2) - spare / 2 * np.log(np.pi * scale)
        of_errors -= (df + spare) / 2 * np.log1p(squares / scale)
        variances = (scale + squares)[:, None] / chdtri((df + spare)[:, None], _LEVELS)
    totals = np.maximum(spreads, 0)[:, :, None] + variances[:, None, :, None]
    logs = -(np.log(2 * np.pi * totals) + (misses[..., None, :rank] @ axes) ** 2 / totals).sum(axis=-1) / 2
    return np.asarray(of_errors + logsumexp(logs, axis=(1, 2), b=components.weights[..., None] / variances.shape[1]))
