"""How groups of units differ, where the model was not told of the groups.

A hierarchical model shrinks every unit towards the one population. An average over a segment, or under survey weights,
therefore lies too near the plain average, however many units it has. Here the population's mean may depend on traits
z of the units, by zᵢ′δ, as if they had been covariates, and the units' draws move as they then would.

Take coordinates in which the population's covariance is I, and that of the units' posterior means m is diagonal, with
the reliabilities r. To first order in δ, and in each coordinate,

    mᵢ ~ N(r zᵢ′δ, r)        and unit i's draws move by (1 − r) zᵢ′δ.

The prior is δ ~ N(0, s²), with s half-Cauchy and learned, so groups that do not differ are hardly moved.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from econbayes.arrays import Floats

_SCALES = 0.3 * np.tan(np.linspace(0.01, 0.95, 48) * np.pi / 2)  # equally likely values of s


class Shift(NamedTuple):
    """The varying latent coefficients of unit i move by traits[i] @ effects[draw]."""

    traits: Floats  # (unit, trait)
    effects: Floats  # (draw, trait, term)


class Shrinkage:
    def __init__(self, pieces: Iterable[Floats], covariates: Floats) -> None:
        """`pieces` are the draws (draw, unit, term) of runs of units, on the scale on which they are normal."""
        means, within = [], 0.0
        for draws in pieces:
            means.append(draws.mean(axis=0))
            gaps, self._n_draws = (draws - means[-1]).reshape(-1, draws.shape[2]), len(draws)
            within += gaps.T @ gaps / len(draws)
        self._known = linalg.orth(np.column_stack([np.ones(len(covariates)), covariates]))
        gaps = _residuals(np.vstack(means), self._known)
        total = (gaps.T @ gaps + within) / len(gaps)
        total += np.diag(1e-10 * np.diag(total) + 1e-300)
        variances, axes = linalg.eigh(gaps.T @ gaps / len(gaps), total)
        self._means, self._variances, self._axes = gaps @ axes, np.maximum(variances, 1e-9), axes.T @ total
        # A mean of few draws varies by chance too.
        self._reliability = np.clip(1 - (1 - variances) * self._n_draws / max(self._n_draws - 1, 1), 0, 1)

    def undone_for(self, kinds: Sequence[Floats], rng: np.random.Generator) -> Shift:
        """Each kind of traits (unit, trait) has its own s, and explains what the covariates and earlier kinds leave."""
        known, traits, effects = self._known, [], []
        for kind in kinds:
            directions, lengths, _ = np.linalg.svd(_residuals(kind, known), full_matrices=False)
            directions, lengths = directions[:, lengths > 1e-6], lengths[lengths > 1e-6]
            known = np.hstack([known, directions])
            traits.append(directions * lengths)
            delta = self._draw(directions.T @ self._means, lengths[:, None] * self._reliability, rng)
            effects.append(delta * (1 - self._reliability) @ self._axes)
        return Shift(np.hstack(traits), np.hstack(effects))

    def _draw(self, scores: Floats, slopes: Floats, rng: np.random.Generator) -> Floats:
        """δ (draw, trait, coordinate), given scores ~ N(slopes · δ, variances)."""
        spreads = self._variances + (_SCALES[:, None, None] * slopes) ** 2
        chances = special.softmax(-(np.log(spreads) + scores**2 / spreads).sum(axis=(1, 2)) / 2)
        levels = (rng.permutation(self._n_draws) + 0.5) / self._n_draws
        scales = _SCALES[np.searchsorted(chances.cumsum()[:-1], levels), None, None]
        variances = 1 / (scales**-2 + slopes**2 / self._variances)
        noise = np.sqrt(variances) * rng.standard_normal(variances.shape)
        return np.asarray(variances * slopes * scores / self._variances + noise - noise.mean(axis=0))


def _residuals(values: Floats, basis: Floats) -> Floats:
    return np.asarray(values - basis @ (basis.T @ values))
