"""The joint-distribution test, which shows whether a sampler has the right posterior.

Draw parameters θ from the prior and outcomes y from the likelihood. Then θ is an exact draw from the posterior
given y, and so is whatever a right sampler makes of it. Any function of parameters and data therefore has the
same mean before and after (Geweke, 2004). Every replication starts afresh, so they are independent, the
standard errors are exact, and slow mixing cannot raise a false alarm.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from econbayes.arrays import Flags, Floats
from econbayes.inference.sampler import Arrays


def _tabulate(rows: Sequence[Arrays]) -> pd.DataFrame:
    names = [f"{name}{list(index) or ''}" for name, value in rows[0].items() for index in np.ndindex(np.shape(value))]
    return pd.DataFrame([np.concatenate([np.ravel(row[name]) for name in rows[0]]) for row in rows], columns=names)


def critical_z(table: pd.DataFrame) -> float:
    """A right sampler exceeds this in some row less than 1 time in 2,000."""
    return float(stats.norm.isf(0.00025 / len(table)))


def compare(first: Sequence[Arrays], last: Sequence[Arrays]) -> pd.DataFrame:
    """Statistics before and after, with an entry for each replication."""
    before, after = _tabulate(first), _tabulate(last)
    varies = before.max() - before.min() > 1e-9 * before.abs().max() + 1e-12
    names = before.columns[varies]
    old, new = before[names].to_numpy(), after[names].to_numpy()
    moved = ~np.isclose(old, new, rtol=1e-7, atol=1e-12)
    # Normal scores tame the heavy tails of a prior. Rounding on the way into the sampler and back is no move.
    ranks = stats.rankdata(np.vstack([old, np.where(moved, new, old)]), axis=0)
    old, new = np.split(stats.norm.ppf((ranks - 0.5) / len(ranks)), 2)
    tables = [_paired_test(new - old, moved, names)]
    for k, name in enumerate(names):
        change = new[:, k:] * new[:, [k]] - old[:, k:] * old[:, [k]]
        tables.append(_paired_test(change, moved[:, k:] | moved[:, [k]], f"{name} × " + names[k:]))
    return pd.concat(tables)


def _paired_test(change: Floats, moved: Flags, names: pd.Index) -> pd.DataFrame:
    spread = np.sqrt((change**2).sum(axis=0))
    return pd.DataFrame(
        {"z": change.sum(axis=0) / np.where(spread == 0, 1, spread), "moved": moved.mean(axis=0)}, names
    )
