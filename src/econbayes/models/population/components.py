"""Posterior draws of a population's normal components: new units from them, and their densities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from econbayes.arrays import Floats, Integers
from econbayes.models.truth import covariance_root


@dataclass(frozen=True)
class Components:
    """Every array's first axis is the draw. Under constraints, all is on the latent scale."""

    weights: Floats  # (draw, component)
    means: Floats  # (draw, component, term)
    covs: Floats  # (draw, component, term, term)
    effects: Floats  # (draw, covariate, term)
    varying: Integers

    @cached_property
    def _roots(self) -> Floats:
        return covariance_root(self.covs)

    @cached_property
    def loadings(self) -> Floats:
        """Roots of the covariances, with a column for each varying term alone."""
        result = np.zeros((*self.means.shape, len(self.varying)))
        result[..., self.varying, :] = covariance_root(self.covs[..., self.varying, :][..., self.varying])
        return result

    @cached_property
    def _whiteners(self) -> Floats:
        covs = self.covs[..., self.varying, :][..., self.varying]
        return np.asarray(np.linalg.inv(np.linalg.cholesky(covs)), dtype=float)

    def draw(self, rng: np.random.Generator, covariates: Floats, mirrored: bool = False) -> Floats:
        """One new unit (draw, term) from each draw.

        `mirrored` gives neighbouring draws opposite deviations, which cancels much of an average's error.
        """
        count, _, size = self.means.shape
        at = np.arange(count), (self.weights.cumsum(axis=1)[:, :-1] < rng.random((count, 1))).sum(axis=1)
        noise = rng.standard_normal((count, size, 1))
        if mirrored:
            noise[1::2] = -noise[:-1:2]
        return np.asarray(self.means[at] + (self._roots[at] @ noise)[..., 0] + covariates @ self.effects)

    def spread(self, rng: np.random.Generator, covariates: Floats) -> Floats:
        """A new unit (draw, unit, term) for each row of covariates, spread more evenly than by chance."""
        from scipy.stats import qmc

        (count, n_components, size), n_units = self.means.shape, len(covariates)
        points = qmc.Sobol(size + 1, rng=rng).random_base2((n_units - 1).bit_length())[:n_units]
        result = covariates @ self.effects
        for draw in range(count):
            uniform = np.clip((points + rng.random(size + 1)) % 1, 1e-12, 1 - 1e-12)
            label, noise = np.searchsorted(self.weights[draw].cumsum()[:-1], uniform[:, 0]), ndtri(uniform[:, :0:-1])
            for c in range(n_components):
                result[draw, label == c] += self.means[draw, c] + noise[label == c] @ self._roots[draw, c].T
        return result

    def log_weighted(self, points: Floats, covariates: Floats) -> Floats:
        """log(weight · density) (draw, unit, component), of the varying terms of points (draw, unit, term)."""
        residual = (points - np.atleast_2d(covariates) @ self.effects)[..., self.varying]
        scores = (residual[:, None] - self.means[:, :, None][..., self.varying]) @ self._whiteners.mT
        volumes = np.log(np.diagonal(self._whiteners, axis1=-2, axis2=-1) / np.sqrt(2 * np.pi)).sum(axis=-1)
        with np.errstate(divide="ignore"):
            heights = np.log(self.weights) + volumes
        return np.asarray((heights[..., None] - (scores**2).sum(axis=-1) / 2).transpose(0, 2, 1))
