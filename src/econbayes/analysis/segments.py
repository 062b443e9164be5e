"""Which units belong together, from how often they share a component. No component's label plays a part."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from econbayes.analysis.fits import required_hierarchy
from econbayes.arguments import whole_number
from econbayes.arrays import Floats
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.models.panel.prediction import joint_draws

_VALUES = 2**24
_MOST_DRAWS = 300
_APART = 0.6  # a division counts if two steps of "take a unit of my component" mostly stay on one side of it


def segments(fit: Fit, count: int | None = None) -> pd.DataFrame:
    """For each unit of a mixture population, its `segment` and the `probability` that it is grouped with that one.

    Segments are numbered from 1, largest first. Several components may make up one. By default there are as many as
    the fit holds well apart, which may be one; `count` asks for a number.
    """
    hierarchy = required_hierarchy(fit)
    population, n_units = hierarchy.population, len(hierarchy.unit_ids)
    if population.components == 1:
        raise ModelError("One normal has no segments. Fit the model with components=5.")
    n_draws = int(np.clip(_VALUES // (n_units * population.components * len(population.terms)), 2, _MOST_DRAWS))
    draws = joint_draws(fit, n_draws)
    latent, components = (
        population.latent(hierarchy.completed(draws["unit_coef"], draws["coef"])),
        population.components_of(draws),
    )
    member = softmax(components.log_weighted(latent, hierarchy.covariate_matrix), axis=-1)  # (draw, unit, component)
    sizes = member.sum(axis=1, keepdims=True) + 1e-300

    # features · features′ is the chance of going from one unit to another by way of a component that they share.
    features = (member / np.sqrt(sizes * n_draws)).transpose(1, 0, 2).reshape(n_units, -1)
    values, vectors = np.linalg.eigh(features.T @ features)
    if count is None:
        count = int((values > _APART).sum())
    count = whole_number("count", count, 1, min(population.components, n_units))
    segment = _cluster(features @ vectors[:, -count:], count, np.random.default_rng(fit.seed))
    order = np.argsort(-np.bincount(segment), kind="stable")
    together = member @ (member.transpose(0, 2, 1) @ (segment[:, None] == order) / sizes.transpose(0, 2, 1))
    segment = np.argsort(order)[segment]
    columns = {"segment": segment + 1, "probability": together.mean(axis=0)[np.arange(n_units), segment]}
    return pd.DataFrame(columns, index=pd.Index(hierarchy.unit_ids, name="unit"))


def _cluster(points: Floats, count: int, rng: np.random.Generator) -> np.ndarray:
    from scipy.cluster.vq import kmeans, vq

    centres, _ = kmeans(points * np.sqrt(len(points)), count, iter=30, rng=rng)
    return np.asarray(vq(points * np.sqrt(len(points)), centres)[0])
