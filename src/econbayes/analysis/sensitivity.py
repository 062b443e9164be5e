"""How much a fit depends on its prior."""

import numpy as np
import pandas as pd

from econbayes.analysis.decisions import Target, select
from econbayes.errors import ModelError, suggestion
from econbayes.inference.diagnostics.prior_sensitivity import influence
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import flat_draws

_POWERS = 0.99, 1.01


def sensitivity(fit: Fit, of: Target = None, prior: str | None = None) -> pd.DataFrame:
    """The effect on each quantity of raising the prior to a power, from the fit's own draws.

    Args:
        fit: Of any model.
        of: The quantities, as in `estimate`; by default those that the verdict monitors.
        prior: One key of the prior, such as "coef". By default all of it.

    Returns:
        `sensitivity`, by Kallioinen and others (2024), for whom more than 0.05 deserves a look. The `shift` of the
        mean towards the prior, in posterior sds, were the prior twice as strong. The prior's `share` of the
        precision. And whether it `decides`: a shift beyond 1, or a share beyond a half.
    """
    from arviz_stats.base import array_stats

    fit = fit.unclustered()
    quantities = [quantity for quantity in select(fit, of)[0] if of is not None or quantity.monitored]
    if not (parts := fit.model.log_priors(flat_draws(fit.posterior))):
        raise ModelError("Your own sampler has no prior that we know of, so its sensitivity cannot be measured.")
    if prior is not None and prior not in parts:
        raise ModelError(f"There is no prior {prior!r} whose power can be raised. {suggestion(prior, parts)}")
    log_prior = np.sum(list(parts.values()), axis=0) if prior is None else parts[prior]
    table = influence(quantities, log_prior)
    lower, upper = (
        np.exp((power - 1) * (log_prior - np.median(log_prior))).reshape(quantities[0].draws.shape) for power in _POWERS
    )
    with np.errstate(all="ignore"):
        distances = [array_stats.power_scale_sense(quantity.draws, lower, upper, *_POWERS) for quantity in quantities]
    table.insert(0, "sensitivity", np.nan_to_num(np.array(distances, dtype=float)))
    return table
