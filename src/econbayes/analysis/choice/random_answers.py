"""Who answers at random. A unit is either careful, with coefficients from a normal population, or picks evenly:

    P(random | its answers) = π L₀ / (π L₀ + (1 − π) L₁)

L₀ is the chance of its answers at random, and π the share of such units. L₁ is their probability averaged over the
population, and not at the unit's own coefficients, which flatter any answers. It comes from Laplace's approximation,
corrected by importance sampling, with the unit's own pull on the population taken out.

Random answerers were in the fit, and have drawn its population towards zero, where it explains them too well. Steps of
EM take them out again.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import special

from econbayes.analysis.choice.unit_evidence import Panel, Population, Posteriors, expanded_panels
from econbayes.arrays import Flags, Floats, Integers
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import spread_draws
from econbayes.models.hierarchical.choices import HierarchicalChoiceModel

_SHARES = special.betaincinv(1, 4, (np.arange(400) + 0.5) / 400)  # equally likely values of π
_NEWTON_STEPS = 2
_EM_STEPS = 25
_MANY_TERMS = 40  # each so many make an expansion serve for one more step of EM
_NEGLIGIBLE = 0.0003  # of the share of random answerers
_EM_UNITS = 2000
_POPULATION_DRAWS = 200
_LEFT_OUT_DRAWS = 24


def chances_of_random(fit: Fit, model: HierarchicalChoiceModel, counted: Flags) -> Floats:
    """For each unit, going by the `counted` rows."""
    rng, n_units = np.random.default_rng(fit.seed), len(model.unit_ids)
    draws, common = _populations(fit, model)
    fitted = Population(*(np.mean([getattr(one, name) for one in draws], axis=0) for name in ("effects", "cov")))
    # A unit flatters itself by about the number of parameters over the number of units.
    left_out = draws[:: len(draws) // _LEFT_OUT_DRAWS] if n_units < 50 * fitted.cov.size else []

    is_plain = counted.all() and not len(model.hierarchy.population.exponentials()[0])  # so means are near modes

    def panels_of(units: Integers, rows: Flags) -> Iterator[Panel]:
        for panel in expanded_panels(fit, model, rows, units, common):
            panel.climb(fitted, _NEWTON_STEPS * (1 if is_plain else 3))
            yield panel

    def corrections(panel: Panel) -> Floats:
        """Leaving a unit out gives the harmonic mean of its evidence over the draws, which we take as lognormal."""
        if not left_out:
            return np.zeros(len(panel.centres))
        values = np.array([panel.evidence(population) for population in left_out])
        return np.asarray(np.minimum(values.mean(axis=0) - values.var(axis=0, ddof=1) / 2 - panel.evidence(fitted), 0))

    def under_careful(panel: Panel) -> Floats:
        panel.climb(careful, _NEWTON_STEPS)
        return panel.sampled_evidence(careful, panel.posteriors(careful), rng)

    # Units of similar length share a panel, so that little of it is padding.
    order = np.argsort(-np.bincount(model.choices.unit_of_task), kind="stable")
    is_used = rng.permutation(n_units) < _EM_UNITS
    some, others = order[is_used], order[~is_used]
    panels = list(panels_of(some, counted))
    offsets, units = np.concatenate(list(map(corrections, panels))), [panel.posteriors(fitted) for panel in panels]
    sampled = [panel.sampled_evidence(fitted, part, rng) for panel, part in zip(panels, units, strict=True)]
    evidence = offsets + np.concatenate(sampled)
    if (chances := _chances(evidence)).sum() < 0.5 and not len(others):
        return np.asarray(chances[np.argsort(some)])
    as_fitted = units if counted.all() else [one.posteriors(fitted) for one in panels_of(some, np.ones_like(counted))]
    careful = _without_random(panels, fitted, _joined(units), _joined(as_fitted), evidence)
    parts = [offsets + np.concatenate(list(map(under_careful, panels)))]
    parts += [corrections(panel) + under_careful(panel) for panel in panels_of(others, counted)]
    return np.asarray(_chances(np.concatenate(parts))[np.argsort(np.r_[some, others])])


def _populations(fit: Fit, model: HierarchicalChoiceModel) -> tuple[list[Population], Floats]:
    """Draws of the normal with the population's moments, and the mean of every latent coefficient."""
    fitted = model.hierarchy.population.components_of(spread_draws(fit.posterior, _POPULATION_DRAWS))
    means = np.einsum("dc,dck->dk", fitted.weights, fitted.means)
    gaps = fitted.means - means[:, None]
    covs = np.einsum("dc,dcjk->djk", fitted.weights, fitted.covs + gaps[..., None] * gaps[..., None, :])
    effects = np.concatenate([means[:, None], fitted.effects], axis=1)[..., fitted.varying]
    return list(map(Population, effects, covs[:, fitted.varying][..., fitted.varying])), means.mean(axis=0)


def _joined(parts: Iterable[Posteriors]) -> Posteriors:
    return Posteriors(*map(np.concatenate, zip(*parts, strict=True)))


def _without_random(
    panels: list[Panel], fitted: Population, units: Posteriors, as_fitted: Posteriors, evidence: Floats
) -> Population:
    """The population of careful units, given their posteriors and their corrected evidence under the fitted one.

    A step of EM would move the fitted population even if all were careful, since it has no prior and its moments are
    approximate. That drift, on all the tasks that the fit saw, is taken out of every step. Some remains, so the steps
    end as soon as they find no more random answerers.
    """
    regressors = np.vstack([panel.regressors for panel in panels])

    def maximise(units: Posteriors, weights: Floats) -> Population:
        shares = np.sqrt(weights / weights.sum())[:, None]
        effects = np.linalg.lstsq(shares * regressors, shares * units.modes)[0]
        gaps = shares * (units.modes - regressors @ effects)
        spreads = (shares[..., None] * units.roots).reshape(-1, len(fitted.cov))
        return Population(effects, gaps.T @ gaps + spreads.T @ spreads)

    offsets, drifted = evidence - units.evidence, maximise(as_fitted, np.ones(len(regressors)))
    back = np.linalg.cholesky(fitted.cov) @ np.linalg.inv(np.linalg.cholesky(drifted.cov))
    chances = _chances(evidence)
    for step in range(_EM_STEPS):
        raw = maximise(units, 1 - chances + 1e-9)
        population = Population(raw.effects + fitted.effects - drifted.effects, back @ raw.cov @ back.T)
        for panel in panels if step % (1 + len(fitted.cov) // _MANY_TERMS) == 0 else []:
            panel.climb(population)
        units = _joined(panel.posteriors(population) for panel in panels)
        if chances.mean() + _NEGLIGIBLE > (chances := _chances(units.evidence + offsets)).mean():
            break
    return population


def _chances(evidence: Floats) -> Floats:
    """Of answering at random, from each unit's log(L₁ / L₀), averaged over the posterior of π."""
    ratios = np.exp(np.clip(evidence, -300, 300))
    heights = np.array([np.log(share + (1 - share) * ratios).sum() for share in _SHARES])
    pairs = zip(special.softmax(heights), _SHARES, strict=True)
    return np.asarray(sum(weight * share / (share + (1 - share) * ratios) for weight, share in pairs))
