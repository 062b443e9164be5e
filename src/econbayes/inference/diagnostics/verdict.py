"""Convergence diagnostics, and the verdict that they add up to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from econbayes.arrays import Floats
from econbayes.inference.diagnostics.effective_sizes import sizes_and_r_hat
from econbayes.inference.sampler import Quantity

R_HAT_LIMIT = 1.01
_FEWEST_DRAWS = 8


def diagnose(quantities: Iterable[Quantity]) -> pd.DataFrame:
    rows = {quantity.name: _diagnose(quantity.draws) for quantity in quantities}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["ess_bulk", "ess_tail", "r_hat"])


def _diagnose(draws: Floats) -> tuple[float, float, float]:
    if draws.shape[1] < _FEWEST_DRAWS or not np.isfinite(draws).all():
        return np.nan, np.nan, np.nan
    if (np.ptp(draws, axis=1) == 0).any():  # a constant chain would get its full size
        return 0.0, 0.0, np.inf
    with np.errstate(divide="ignore", invalid="ignore"):
        return sizes_and_r_hat(draws)


def shortfall(table: pd.DataFrame, ess: float) -> "pd.Series[float]":
    """For each quantity, roughly how many times as long the run must be. At most 1 means converged."""
    needed = np.maximum(
        ess / table[["ess_bulk", "ess_tail"]].min(axis=1, skipna=False), (table["r_hat"] - 1) / (R_HAT_LIMIT - 1)
    )
    return pd.Series(needed, index=table.index).fillna(np.inf)


@dataclass(frozen=True)
class Verdict:
    converged: bool
    text: str


def find_modes(draws: Floats) -> list[float] | None:
    """Each chain's median, if every chain is steady by itself and some two lie well apart."""
    if len(draws) < 2 or draws.shape[1] < 25 * _FEWEST_DRAWS:
        return None
    halves = np.median(draws[:, : draws.shape[1] // 2 * 2].reshape(len(draws), 2, -1), axis=-1)
    lower, medians, upper = np.quantile(draws, [0.25, 0.5, 0.75], axis=1)
    steady = np.abs(halves[:, 0] - halves[:, 1]) < np.minimum(upper - lower, np.ptp(medians) / 4)
    return medians.tolist() if steady.all() and lower.max() > upper.min() else None


def judge(table: pd.DataFrame, draws: Mapping[str, Floats], ess: float, longer: str, otherwise: str) -> Verdict:
    """`longer` says how to run longer, and `otherwise` what to do where that will not help."""
    needed = shortfall(table, ess)
    sizes = table[["ess_bulk", "ess_tail"]].min(axis=1, skipna=False)
    if (needed <= 1).all():
        return Verdict(
            True,
            f"Converged: the chains agree on all {len(table)} monitored quantities (R-hat at most "
            f"{table['r_hat'].max():.3f}), with at least {sizes.min():,.0f} effective draws of each.",
        )
    worst = str(needed.idxmax())
    r_hat, size = table["r_hat"][worst], sizes[worst]
    if np.isnan(r_hat):
        fault = f"{worst} has too few finite draws to be judged. To mend it, {longer}"
    elif size == 0:
        fault = f"a chain never moved in {worst}. Give it a longer warmup, or {otherwise}"
    elif split := next(
        ((name, modes) for name in table.index[table["r_hat"] > 1.1] if (modes := find_modes(draws[name]))), None
    ):
        fault = (
            f"the chains have settled in different modes. Each is steady, but their medians of {split[0]} are "
            f"{', '.join(f'{median:.3g}' for median in split[1])}. Running longer will hardly help: {otherwise}"
        )
    else:
        fault = (
            f"{worst} has R-hat {r_hat:.3f} (at most {R_HAT_LIMIT} is needed) and {size:,.0f} effective draws "
            f"({ess:,.0f} are needed). To mend it, {longer}"
        )
        if r_hat > 1.1:
            fault += (
                f". If the chains still disagree, they may have settled in different modes, or have none: {otherwise}"
            )
    return Verdict(
        False,
        f"NOT CONVERGED: do not rely on these results. {(needed > 1).sum()} of {len(table)} monitored quantities "
        f"fall short. Worst, {fault}.",
    )
