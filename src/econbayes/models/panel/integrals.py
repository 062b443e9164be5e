"""A family averaged over its population: the expected outcome of a new unit, and the probability of a unit's rows."""

import itertools
from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.special import logsumexp

from econbayes.arrays import Floats, Integers
from econbayes.inference.sampler import Arrays
from econbayes.models.family import Family
from econbayes.models.panel.packing import RowValues
from econbayes.models.population.constrained import even_normals
from econbayes.models.population.normal import PopulationModel

_NODES_A_TERM = {1: 11, 2: 5, 3: 4}
_POINTS = 128  # for more terms
NEWTON_EVALUATIONS = 15  # roughly, for each row and draw
_MOST_STEPS = 50


@cache
def normal_rule(size: int) -> tuple[Floats, Floats]:
    """Points (point, term) and weights for a standard normal: Gauss and Hermite's, or else Sobol's."""
    if size not in _NODES_A_TERM:
        return even_normals(size, _POINTS), np.full(_POINTS, 1 / _POINTS)
    rule = np.polynomial.hermite_e.hermegauss(_NODES_A_TERM[size])
    points, weights = (np.array(list(itertools.product(part, repeat=size))) for part in rule)
    return points, weights.prod(axis=1) / weights.prod(axis=1).sum()


class VaryingIndex:
    """Some rows' index (row, draw), as a function of their units' latent varying coefficients (unit, draw, term)."""

    def __init__(
        self,
        population: PopulationModel,
        draws: Arrays,
        matrix: Floats,
        offset: Floats,
        units: Integers,
        covariates: Floats,
    ) -> None:
        (bound, steps), varying, common = population.exponentials(), population.varying, population.common
        matrix, components = matrix @ steps.T if len(bound) else matrix, population.components_of(draws)
        shared = np.exp(means := components.means[:, 0, common], out=means, where=np.isin(common, bound))
        self._base, self.columns = matrix[:, common] @ shared.T + offset[:, None], matrix[:, varying]
        self.is_bound, self._units, self._components = np.isin(varying, bound), units, components
        self._shifts = np.einsum("uc,dck->udk", covariates, components.effects[..., varying])

    def components(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Each one's weight (draw), its units' means, and the root (draw, term, term) of its covariance."""
        all_of, varying = self._components, self._components.varying
        for c, weight in enumerate(all_of.weights.T):
            yield weight, all_of.means[:, c, varying] + self._shifts, all_of.loadings[:, c, varying]

    def _exponentials(self, latent: Floats) -> Floats:
        return np.asarray(np.exp(np.minimum(latent, 300) * self.is_bound))

    def at(self, latent: Floats) -> Floats:
        natural = np.where(self.is_bound, self._exponentials(latent), latent) if self.is_bound.any() else latent
        return np.asarray(self._base + np.einsum("rk,rdk->rd", self.columns, natural[self._units]))

    def slopes(self, latent: Floats, root: Floats) -> Floats:
        """(row, draw, term), by the standard normal that `root` multiplies."""
        if not self.is_bound.any():
            return np.tensordot(self.columns, root, (1, 1))
        return np.asarray(
            np.einsum("rdk,dkj->rdj", self.columns[:, None] * self._exponentials(latent)[self._units], root)
        )


def _times(root: Floats, points: Floats) -> Floats:
    return np.asarray(np.einsum("...ij,...j->...i", root, points))


def averaged_response(family: Family, index: VaryingIndex, draws: Arrays, kind: str | None) -> Floats:
    """In closed form where a component's index is normal and the family has one."""
    result = np.zeros(1)
    for weight, mean, root in index.components():
        if not index.is_bound.any():
            sd = np.linalg.norm(index.slopes(mean, root), axis=-1)
            result = result + weight * family.averaged(index.at(mean), sd, draws, kind)
            continue
        for point, share in zip(*normal_rule(root.shape[1]), strict=True):
            result = result + weight * share * family.response(index.at(mean + root @ point), draws, kind)
    return result


def integrate_units(family: Family, index: VaryingIndex, values: RowValues, starts: Integers, draws: Arrays) -> Floats:
    """The log probability (unit, draw) of each unit's rows, which start there, by adaptive quadrature."""
    outcome, draws = values.outcome[:, None], {**draws, **values.by_row}
    nudge = 0.01 * (np.median(draws["sigma"]) if "sigma" in draws else 1.0)

    def logs_at(at: Floats) -> Floats:
        return family.log_density(outcome, at, draws)

    parts = []
    for weight, mean, root in index.components():
        scores, size = np.zeros(mean.shape), root.shape[1]
        for _ in range(_MOST_STEPS):
            at, slopes = index.at(latent := mean + _times(root, scores)), index.slopes(latent, root)
            below, here, above = (logs_at(at + shift)[..., None] for shift in (-nudge, 0, nudge))
            gradient = np.add.reduceat(slopes * (above - below) / (2 * nudge), starts) - scores
            weighted = slopes * np.maximum(2 * here - above - below, 0) / nudge**2
            precision = np.add.reduceat(weighted[..., None] * slopes[..., None, :], starts) + np.eye(size)
            spread = precision**-0.5 if size == 1 else np.linalg.inv(np.linalg.cholesky(precision)).mT
            step = _times(spread, whitened := _times(spread.mT, gradient))
            scores += step / np.maximum(np.linalg.norm(step, axis=-1, keepdims=True), 1)
            if np.abs(whitened).max() < 0.3:
                break
        heights = []
        for point, share in zip(*normal_rule(size), strict=True):
            moved = scores + spread @ point
            logs = np.add.reduceat(logs_at(index.at(mean + _times(root, moved))), starts)
            heights.append(logs + np.log(share) + (point @ point - (moved**2).sum(axis=-1)) / 2)
        volume = np.log(np.diagonal(spread, axis1=-2, axis2=-1)).sum(axis=-1)
        parts.append(np.log(weight + 1e-300) + volume + logsumexp(heights, axis=0))
    return np.asarray(logsumexp(parts, axis=0))
