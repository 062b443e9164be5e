"""The predictive density of all the choices of a unit that was not in the fit.

It is the unit's likelihood averaged over the population. Draws from the population alone seldom land where a long
history is likely, so we sample by importance, from a mixture of the population and a Student t fitted to the unit.
"""

import numpy as np
import scipy
from scipy.special import logsumexp, softmax

from econbayes.arrays import Floats
from econbayes.data.io.reading import Source
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import spread_draws
from econbayes.models.choice.tasks import Tasks
from econbayes.models.hierarchical.choices import HierarchicalChoiceModel

_DRAWS = 2000
_ROUNDS = 6
_FROM_POPULATION = 0.2  # this share bounds the weights
_ENOUGH = 200  # effective draws


def score_new_units(fit: Fit, model: HierarchicalChoiceModel, tasks: Tasks, unit_data: Source | None) -> Floats:
    """The log density, for each unit."""
    choices, rng, varying = tasks.choices, np.random.default_rng(fit.seed), model.hierarchy.population.varying
    components = model.hierarchy.population.components_of(spread_draws(fit.posterior, _DRAWS))
    covariates = model.covariates_of_new(choices, np.ones(choices.n_units, dtype=bool), unit_data)
    scale = np.sqrt(np.median(np.diagonal(components.covs, axis1=-2, axis2=-1), axis=(0, 1)))[varying]
    scores = np.empty(choices.n_units)
    for unit in range(choices.n_units):
        proposal = None
        for _ in range(_ROUNDS):
            latent, log_weights = components.draw(rng, covariates[unit]), np.zeros(_DRAWS)
            if proposal is not None:
                replaced = np.flatnonzero(rng.random(_DRAWS) > _FROM_POPULATION)
                latent[np.ix_(replaced, varying)] = scale * proposal.rvs(len(replaced), rng).reshape(-1, len(scale))
                log_densities = logsumexp(components.log_weighted(latent[:, None], covariates[unit])[:, 0], axis=-1)
                other = proposal.logpdf(latent[:, varying] / scale) - np.log(scale).sum()
                log_weights = log_densities - np.logaddexp(
                    np.log(_FROM_POPULATION) + log_densities, np.log(1 - _FROM_POPULATION) + other
                )
            log_weights += tasks.log_scores(model.in_utility(model.hierarchy.population.natural(latent)), unit)
            scores[unit] = logsumexp(log_weights) - np.log(_DRAWS)
            if _effective(log_weights) >= _ENOUGH:
                break
            while _effective(log_weights) < min(20 + 5 * len(scale), _DRAWS / 4):  # too few to give a covariance
                log_weights *= 0.7
            weights, points = softmax(log_weights), latent[:, varying] / scale
            cov = np.atleast_2d(np.cov(points.T, aweights=weights))
            proposal = scipy.stats.multivariate_t(weights @ points, cov + 1e-6 * np.trace(cov) * np.eye(len(cov)), df=6)
    return scores


def _effective(log_weights: Floats) -> float:
    return float(1 / (softmax(log_weights) ** 2).sum())
