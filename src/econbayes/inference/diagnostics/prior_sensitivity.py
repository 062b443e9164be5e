"""Whether the prior, and not the data, decides a quantity.

Raise the prior to a power α. At α = 1, the derivative of a posterior mean by α is its covariance with the log prior.
So draws alone tell how far the prior has shifted each quantity, and what share of its precision the prior supplies.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from econbayes.arrays import Floats
from econbayes.errors import listing
from econbayes.inference.sampler import Quantity

SHIFT_LIMIT = 1.0  # posterior sds
SHARE_LIMIT = 0.5
_ERRORS = 3.0  # Monte Carlo errors by which a finding must differ from zero
_BATCHES = 20


def influence(quantities: Sequence[Quantity], log_prior: Floats) -> pd.DataFrame:
    """For each quantity its `shift` and `share`, and whether either shows that the prior `decides` it."""
    centred, rows = log_prior.ravel() - log_prior.mean(), {}
    for quantity in quantities:
        draws = np.clip(quantity.draws.ravel(), *np.quantile(quantity.draws, [0.001, 0.999]))  # it may have no variance
        scores = (draws - draws.mean()) / (draws.std() or 1)
        products = np.array([scores * centred, (1 - scores**2) * centred])
        batches = np.array(
            [batch.mean(axis=1) for batch in np.array_split(products, min(_BATCHES, len(draws)), axis=1)]
        )
        (shift, share), errors = products.mean(axis=1), _ERRORS * batches.std(axis=0) / np.sqrt(len(batches))
        rows[quantity.name] = (
            shift,
            share,
            abs(shift) > max(SHIFT_LIMIT, errors[0]) or share > max(SHARE_LIMIT, errors[1]),
        )
    return pd.DataFrame.from_dict(rows, orient="index", columns=["shift", "share", "decides"])


def prior_caution(quantities: Sequence[Quantity], log_priors: dict[str, Floats]) -> list[str]:
    if not log_priors:
        return []
    table = influence(quantities, np.sum(list(log_priors.values()), axis=0))
    table = table[table["decides"]].assign(
        size=lambda rows: np.maximum(rows["shift"].abs(), rows["share"] / SHARE_LIMIT)
    )
    text = (
        f"The prior, and not the data, decides {listing(table.sort_values('size', ascending=False).index, 4)}. "
        "Unless you mean it to, check it and its units with print(model), and see eb.sensitivity(fit)."
    )
    return [text] * bool(len(table))
