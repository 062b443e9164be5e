"""The chains of Heckman's model: its rows in lanes, and the mode and curvature that give their metric."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Array, Floats
from econbayes.inference.sampler import Arrays, Start
from econbayes.kernels.jit.compiling import entry_point
from econbayes.kernels.pooled.selection import SelectionTarget, evaluate
from econbayes.models.family import Extras
from econbayes.models.hmc_sampler import Conversion, HmcChain, hmc_chains
from econbayes.models.lane_layout import LaneLayout
from econbayes.models.laplace import find_mode
from econbayes.priors.resolved import ResolvedNormal

_NUDGE = 1e-5
_evaluate = entry_point(evaluate)


class SelectionRows(NamedTuple):
    """In standard coordinates."""

    columns: Floats
    outcome: Floats  # NaN where it is not seen
    selection: Floats
    weights: Floats


def _in_lanes(values: Floats, dtype: type = float) -> Array:
    return LaneLayout(np.zeros(len(values))).to_lanes(values).astype(dtype, copy=False)


def selection_chains(
    rows: SelectionRows, prior: ResolvedNormal, transform: Floats, origin: Floats, sigma: Extras, start: Start
) -> list[HmcChain]:
    seen, linear = ~np.isnan(rows.outcome), Conversion.linear(transform, origin)
    target = SelectionTarget(
        _in_lanes(rows.columns[seen], np.float32),
        _in_lanes(rows.outcome[seen]),
        np.concatenate([_in_lanes(rows.selection[part], np.float32) for part in (seen, ~seen)]),
        np.concatenate([_in_lanes(rows.weights[part]) for part in (seen, ~seen)]),
        *prior.standard(transform, origin),
        sigma.known,
    )

    def density(theta: Floats) -> float:
        return _evaluate(target, theta, np.zeros(len(theta)), True)

    def slopes(theta: Floats) -> tuple[Floats, Floats]:
        gradients = np.zeros((len(theta) + 1, len(theta)))
        for nudge, gradient in zip(_NUDGE * np.eye(*gradients.shape), gradients, strict=True):
            _evaluate(target, theta + nudge, gradient, True)
        curvature = (gradients[-1] - gradients[:-1]) / _NUDGE
        return gradients[-1], (curvature + curvature.T) / 2

    def to_user(draws: Floats) -> Arrays:
        return {**linear.to_user(draws), "rho": np.tanh(draws[:, len(transform)])}

    conversion = Conversion(to_user, lambda named: np.append(linear.from_user(named), np.arctanh(named["rho"])))
    # The likelihood often has a second, lower peak, with ρ of the other sign or near zero.
    starts = (np.r_[np.zeros(len(transform)), slant, sigma.start] for slant in (0.0, -1.0, 1.0))
    laplace = max((find_mode(density, slopes, point) for point in starts), key=lambda found: density(found.mode))
    return hmc_chains([target] * len(start.seeds), density, laplace, conversion.followed_by(sigma), start)
