"""The probability of a unit's outcomes given the population alone, which leaving out whole units needs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from econbayes.arrays import Floats, Integers
from econbayes.data.scaling import mean_square_root, triangular_root
from econbayes.errors import ModelError
from econbayes.inference.fit import FEW_DRAWS, Fit
from econbayes.inference.sampler import distinct_draws, spread_draws
from econbayes.models.model import INTEGRATED_DRAWS, Pointwise
from econbayes.models.population.components import Components
from econbayes.models.population.hierarchy import Hierarchy
from econbayes.models.population.normal import PopulationModel


class NormalUpdate:
    """A population, times a unit's likelihood exp(slope′g − |root · g|² / 2), where g is its β less `centre`.

    Attributes:
        log_integral: For each draw of the population.
    """

    def __init__(self, components: Components, covariates: Floats, centre: Floats, slope: Floats, root: Floats) -> None:
        gaps = components.means + (covariates @ components.effects)[:, None] - centre
        self._loadings = loadings = components.loadings
        seen, misses = root @ loadings, gaps @ root.T
        pull = loadings.mT @ (slope - misses @ root)[..., None]
        self._lower: Floats = np.asarray(np.linalg.cholesky(seen.mT @ seen + np.eye(loadings.shape[-1])), float)
        self._gaps, self._shift = gaps, _solve_lower(self._lower, pull[..., 0])
        with np.errstate(divide="ignore"):
            volumes = np.log(components.weights) - np.log(np.diagonal(self._lower, axis1=-2, axis2=-1)).sum(axis=-1)
        self._heights = volumes + gaps @ slope + ((self._shift**2).sum(axis=-1) - (misses**2).sum(axis=-1)) / 2
        self.log_integral: Floats = logsumexp(self._heights, axis=1)

    def draw(self, rng: np.random.Generator) -> Floats:
        """One g for each draw of the population."""
        bounds = softmax(self._heights, axis=1).cumsum(axis=1)[:, :-1]
        at = np.arange(len(bounds)), (bounds < rng.random((len(bounds), 1))).sum(axis=1)
        noise = self._shift[at] + rng.standard_normal(self._shift[at].shape)
        scores = _solve_lower(self._lower[at].mT[:, ::-1, ::-1], noise[:, ::-1])[:, ::-1]
        return np.asarray(self._gaps[at] + (self._loadings[at] @ scores[..., None])[..., 0])


def _solve_lower(lower: Floats, values: Floats) -> Floats:
    """SciPy would loop over the stack."""
    result = np.empty_like(values)
    for k in range(values.shape[-1]):
        known = np.einsum("...j,...j->...", lower[..., k, :k], result[..., :k])
        result[..., k] = (values[..., k] - known) / lower[..., k, k]
    return result


class UnitLikelihood(NamedTuple):
    """Of one unit, at its own draws."""

    totals: Floats  # (draw): the log likelihood
    rows: Floats  # (row, draw): the information is roughly the sum of the outer products of their slopes
    weights: Floats  # (row, 1): in that sum
    at: Callable[[Floats], Floats]  # the log likelihood at other coefficients


def integrate_units(
    fit: Fit, hierarchy: Hierarchy, most: int, first_rows: Integers, likelihood: Callable[[int, Floats], UnitLikelihood]
) -> Pointwise:
    population, rng = hierarchy.population, np.random.default_rng(fit.seed)
    count, least = population.affordable(min(most, INTEGRATED_DRAWS)), max(FEW_DRAWS, 3 * len(population.terms))
    coef = distinct_draws(fit.unit_posterior, max(count, least))["coef"]
    if len(coef) < least:
        raise ModelError(
            f"Leaving out units needs {least} stored draws of them, and this fit has {len(coef)}. "
            "Fit with more draws= or unit_memory=, or use eb.holdout."
        )
    components = population.components_of(spread_draws(fit.posterior.sel(draw=fit.unit_posterior["draw"]), len(coef)))
    for unit, covariates in enumerate(hierarchy.covariate_matrix):
        draws = coef[:, unit].astype(float)
        yield (
            first_rows[[unit]],
            _integrate(likelihood(unit, draws), draws, population, components, covariates, rng)[None],
        )


def _integrate(
    likelihood: UnitLikelihood,
    coef: Floats,
    population: PopulationModel,
    components: Components,
    covariates: Floats,
    rng: np.random.Generator,
) -> Floats:
    """The log probability of a unit's outcomes in each draw, where `coef` has its own draws from the same sweeps.

    A quadratic that is fitted to the log likelihood at those draws is integrated exactly. What it misses is taken to be
    the same factor in all draws, and comes from a geometric bridge between them and the quadratic's own.
    """
    latent = population.latent(coef)
    centre = latent.mean(axis=0)
    whiten = np.linalg.inv(mean_square_root(latent - centre))
    scores = (latent - centre) @ whiten
    # The information has the shape that the rows' average slopes give it, and the size that fits best.
    shape = triangular_root(np.sqrt(likelihood.weights) * (likelihood.rows @ scores) / len(scores))
    squares, actual = ((scores @ shape.T) ** 2).sum(axis=1) / 2, likelihood.totals
    curved = squares - squares.mean() - scores @ (squares @ scores) / len(scores)
    size = max(-(curved @ actual) / (curved @ curved + 1e-300), 0)
    slope, root = whiten @ ((actual + size * squares) @ scores) / len(scores), np.sqrt(size) * shape @ whiten.T

    def quadratic(gaps: Floats) -> Floats:
        return np.asarray(gaps @ slope - ((gaps @ root.T) ** 2).sum(axis=1) / 2)

    update = NormalUpdate(components, covariates, centre, slope, root)
    fresh = update.draw(rng)
    into = logsumexp((likelihood.at(population.natural(centre + fresh)) - quadratic(fresh)) / 2)
    return np.asarray(update.log_integral + into - logsumexp((quadratic(latent - centre) - actual) / 2))
