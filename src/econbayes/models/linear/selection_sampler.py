"""The chains of Heckman's model: its rows in lanes, and the mode and curvature that give their metric."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.inference.sampler import Arrays, Start
from econbayes.kernels.pooled.selection import SelectionTarget
from econbayes.models.family import Extras
from econbayes.models.hmc_sampler import Conversion, HmcChain, Surface, by_weight, hmc_chains, peak_table
from econbayes.models.lane_layout import in_lanes
from econbayes.models.laplace import Laplace
from econbayes.priors.resolved import ResolvedNormal

_SLIGHT = 1e-6  # the share of a peak that is of no account


class SelectionRows(NamedTuple):
    """In standard coordinates."""

    columns: Floats
    outcome: Floats  # NaN where it is not seen
    selection: Floats
    weights: Floats


def selection_chains(
    rows: SelectionRows, prior: ResolvedNormal, transform: Floats, origin: Floats, sigma: Extras, start: Start
) -> list[HmcChain]:
    seen, linear = ~np.isnan(rows.outcome), Conversion.linear(transform, origin)
    target = SelectionTarget(
        in_lanes(rows.columns[seen], np.float32),
        in_lanes(rows.outcome[seen]),
        np.concatenate([in_lanes(rows.selection[part], np.float32) for part in (seen, ~seen)]),
        np.concatenate([in_lanes(rows.weights[part]) for part in (seen, ~seen)]),
        *prior.standard(transform, origin),
        sigma.known,
    )

    def to_user(draws: Floats) -> Arrays:
        return {**linear.to_user(draws), "rho": np.tanh(draws[:, len(transform)])}

    conversion = Conversion(to_user, lambda named: np.append(linear.from_user(named), np.arctanh(named["rho"])))
    # The likelihood often has a second, lower peak, with ρ of the other sign or near zero.
    starts = (np.r_[np.zeros(len(transform)), slant, sigma.start] for slant in (0.0, -1.0, 1.0))
    density = (surface := Surface(target)).density
    found: list[Laplace] = []
    for peak in map(surface.peak_from, starts):
        if all(np.linalg.norm(other.metric.T @ (peak.mode - other.mode)) > 1 for other in found):
            found.append(peak)
    found, shares = by_weight(found, density)
    peaks = peak_table(found[: (shares > _SLIGHT).sum()], shares[shares > _SLIGHT])
    return hmc_chains([target] * len(start.seeds), density, found[0], conversion.followed_by(sigma), start, peaks)
