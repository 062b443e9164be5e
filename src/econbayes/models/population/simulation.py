"""Draws of a population and its units from the prior, with whatever the user has fixed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from econbayes.arrays import Array, Floats
from econbayes.kernels.hierarchical.wide.factor_form import factor_loadings
from econbayes.models.population.hyperprior import factor_covariance
from econbayes.models.population.normal import PopulationModel
from econbayes.models.truth import covariance_root
from econbayes.priors.resolved import ResolvedCovariance, ResolvedNormal


def simulate_population(
    model: PopulationModel, rng: np.random.Generator, given: Mapping[str, Any], covariates: Floats
) -> dict[str, Array]:
    """A population, and a unit for each row of `covariates`: what is `given`, and the rest from the prior."""
    fixed = model.read_truth(given)
    block, size = np.ix_(model.varying, model.varying), len(model.varying)
    learned, coef, coef_cov = _draw_priors(model, rng)
    scales = coef_cov.draw_scales(rng)
    cov = np.zeros((model.components, len(model.terms), len(model.terms)))
    for c in range(model.components):
        if "component_cov" in fixed:
            cov[c][block] = fixed["component_cov"][c][block]
        elif "factors" in learned:
            loadings = factor_loadings(learned["factors"], coef_cov.group)
            cov[c][block] = factor_covariance(coef_cov.root, coef_cov.df, scales, loadings)
        else:
            cov[c][block] = coef_cov.draw(rng, scales, model.is_independent)
    roots = covariance_root(cov)

    mean, centre, spreads = fixed.get("component_mean"), model.coef.mean[model.varying], np.ones(size)
    if mean is None:
        mean = np.tile(coef.draw(rng), (model.components, 1))
        if model.spread:
            centre, spreads = mean[0, model.varying], model.spread.draw_factors(rng)
        for c, noise in enumerate(rng.standard_normal(mean.shape)):
            if model.coef.conjugate:
                mean[c, model.varying] = centre + (roots[c] @ noise)[model.varying] / np.sqrt(model.conjugacy)
            elif model.spread:
                mean[c, model.varying] = centre + model.spread.root @ (np.sqrt(spreads) * noise[:size])
            elif c:
                mean[c, model.varying] = model.coef.draw(rng)[model.varying]
    effect = np.zeros((len(model.covariates), len(model.terms)))
    effect[:, model.varying] = (
        fixed["covariate_effect"][:, model.varying]
        if "covariate_effect" in fixed
        else model.effect.draw(rng).reshape(-1, size)
    )
    if model.acts is not None and "covariate_effect" in fixed:
        effect *= model.acts
    weights = fixed["weights"] if "weights" in fixed else rng.dirichlet(model.concentration)
    label = rng.choice(model.components, size=len(covariates), p=weights / weights.sum())
    unit_coef, noise = mean[label] + covariates @ effect, rng.standard_normal((len(label), len(model.terms)))
    for c in range(model.components):
        unit_coef[label == c] += noise[label == c] @ roots[c].T
    return {
        "weights": weights,
        "component_mean": mean,
        "component_cov": cov,
        "covariate_effect": effect,
        "centre": centre,
        "spreads": spreads,
        "scales": scales,
        "unit_component": label,
        "unit_coef": unit_coef,
    } | learned


def _draw_priors(
    model: PopulationModel, rng: np.random.Generator
) -> tuple[dict[str, Floats], ResolvedNormal, ResolvedCovariance]:
    """Whatever the prior learns, and the priors on the means and the covariances given that."""
    if not model.hyper:
        return {}, model.coef, model.coef_cov
    drawn, multipliers = model.hyper.draw(rng, model.coef_cov), np.ones(len(model.terms))
    if len(drawn["mean_multipliers"]):
        multipliers[model.varying] = drawn["mean_multipliers"][model.hyper.group]
    coef = replace(model.coef, root=model.coef.root * np.sqrt(multipliers))
    return drawn, coef, model.hyper.covariance_given(drawn, model.coef_cov)
