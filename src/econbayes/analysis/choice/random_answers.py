"""Who answers at random. A unit is either careful, with coefficients from a normal population, or picks evenly:

    P(random | its answers) = π L₀ / (π L₀ + (1 − π) L₁)

L₀ is the chance of its answers at random, and π the share of such units. L₁ is their probability averaged over the
population, and not at the unit's own coefficients, which flatter any answers. It comes from Laplace's approximation,
corrected by importance sampling, with the unit's own pull on the population taken out.

Random answerers were in the fit, and have drawn its population towards zero, where it explains them too well. Steps of
EM take them out again.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from econbayes.arrays import Flags, Floats, Integers
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import spread_draws
from econbayes.models.hierarchical.choices import HierarchicalChoiceModel

_SHARES = special.betaincinv(1, 4, (np.arange(400) + 0.5) / 400)  # equally likely values of π
_EM_STEPS = 25
_EM_UNITS = 2000
_POPULATION_DRAWS = 200
_LEFT_OUT_DRAWS = 24
_IMPORTANCE_DRAWS = 64
_VALUES_AT_ONCE = 2**21


class Population(NamedTuple):
    """Of the varying latent coefficients."""

    effects: Floats  # (1 + covariate, term): the mean, and what each covariate adds
    cov: Floats


class Posteriors(NamedTuple):
    """Each unit's, by Laplace's approximation."""

    modes: Floats
    covs: Floats
    evidence: Floats  # log(L₁ / L₀)


@dataclass
class Panel:
    """The counted choices of some units. Its points (unit, term, point) are their varying latent coefficients."""

    model: HierarchicalChoiceModel
    matrix: Floats  # (unit, row, term), padded with zeros
    is_real: Flags  # (unit, row)
    is_chosen: Flags  # for each real row
    starts: Integers  # of the tasks, among the real rows
    regressors: Floats  # (unit, 1 + covariate)
    common: Floats  # a latent value for every term, of which those of the common terms are used
    modes: Floats

    def _coefficients(self, points: Floats) -> Floats:
        """(unit, point, term), in utility."""
        latent = np.tile(self.common, (len(points), points.shape[2], 1))
        latent[..., self.model.hierarchy.population.varying] = points.mT
        return self.model.in_utility(self.model.hierarchy.population.natural(latent))

    def _log_chances(self, points: Floats) -> tuple[Floats, Floats]:
        """Of every real row (row, point), and each unit's log likelihood over that of random answers (unit, point)."""
        utility = (self.matrix @ self._coefficients(points).mT)[self.is_real]
        sizes = np.diff(self.starts, append=len(utility))
        utility -= np.maximum.reduceat(utility, self.starts).repeat(sizes, axis=0)
        utility -= np.log(np.add.reduceat(np.exp(utility), self.starts)).repeat(sizes, axis=0)
        totals = np.zeros((len(points), points.shape[2]))
        np.add.at(totals, self.is_real.nonzero()[0][self.starts], utility[self.is_chosen] + np.log(sizes)[:, None])
        return utility, totals

    def _log_joint(self, points: Floats, population: Population) -> Floats:
        gaps = points - (self.regressors @ population.effects)[..., None]
        prior = (gaps * (np.linalg.inv(population.cov) @ gaps)).sum(axis=1) + np.linalg.slogdet(population.cov)[1]
        return np.asarray(self._log_chances(points)[1] - prior / 2)

    def _derivatives(self) -> tuple[Floats, Floats]:
        """The likelihood's gradient and information at the modes."""
        population, chances = self.model.hierarchy.population, np.exp(self._log_chances(self.modes[..., None])[0])
        rows, (bound, steps) = self.matrix[self.is_real], population.exponentials()
        rows -= np.add.reduceat(chances * rows, self.starts).repeat(np.diff(self.starts, append=len(rows)), axis=0)
        if (price := population.price) is not None:
            coef = self._coefficients(self.modes[..., None])[self.is_real.nonzero()[0], 0]
            rows, utility = rows * -coef[:, [price]], (rows * coef).sum(axis=1)
            rows[:, price] = utility / -coef[:, price]
        rows = (rows @ steps.T if len(bound) else rows)[:, population.varying]
        slopes = np.exp(self.modes * np.isin(population.varying, bound))
        scores, roots = np.zeros((2, *self.is_real.shape, rows.shape[1]))
        scores[self.is_real], roots[self.is_real] = rows * self.is_chosen[:, None], rows * np.sqrt(chances)
        return scores.sum(axis=1) * slopes, roots.mT @ roots * slopes[:, None] * slopes[..., None]

    def posteriors(self, population: Population, steps: int) -> Posteriors:
        """After so many Newton steps from the last modes."""
        precision, lengths = np.linalg.inv(population.cov), np.array([1, 0.3, 0.05, 0])
        for _ in range(steps):
            gradient, information = self._derivatives()
            gradient -= (self.modes - self.regressors @ population.effects) @ precision
            covs = np.linalg.inv(information + precision)
            points = self.modes[..., None] + covs @ gradient[..., None] * lengths
            heights = self._log_joint(points, population)
            self.modes = points[np.arange(len(points)), :, heights.argmax(axis=1)]
        return Posteriors(self.modes, covs, heights.max(axis=1) + np.linalg.slogdet(covs)[1] / 2)

    def sampled_evidence(self, population: Population, rng: np.random.Generator) -> Floats:
        """As in `Posteriors`, by importance sampling from them."""
        modes, covs, _ = self.posteriors(population, 3)
        noise = rng.standard_normal((*modes.shape, _IMPORTANCE_DRAWS // 2))
        noise = np.concatenate([noise, -noise], axis=2)
        heights = self._log_joint(modes[..., None] + np.linalg.cholesky(covs) @ noise, population)
        total = special.logsumexp(heights + (noise**2).sum(axis=1) / 2, axis=1) - np.log(_IMPORTANCE_DRAWS)
        return np.asarray(total + np.linalg.slogdet(covs)[1] / 2)


def chances_of_random(fit: Fit, model: HierarchicalChoiceModel, counted: Flags) -> Floats:
    """For each unit, going by the `counted` rows."""
    rng, n_units = np.random.default_rng(fit.seed), len(model.unit_ids)
    draws, common = _populations(fit, model)
    fitted = Population(*(np.mean(field_draws, axis=0) for field_draws in zip(*draws, strict=True)))
    some = np.sort(rng.permutation(n_units)[:_EM_UNITS])
    panels = list(_panels(model, counted, some, fitted, common))
    # A unit flatters itself by about the number of parameters over the number of units.
    left_out = draws[:: len(draws) // _LEFT_OUT_DRAWS] if n_units < 50 * fitted.cov.size else []

    def corrections(panel: Panel) -> Floats:
        """Leaving a unit out gives the harmonic mean of its evidence over the draws, which we take as lognormal."""
        at_fit = panel.posteriors(fitted, 8).evidence
        if not left_out:
            return np.zeros(len(at_fit))
        values = np.array([panel.posteriors(population, 2).evidence for population in left_out])
        return np.asarray(np.minimum(values.mean(axis=0) - values.var(axis=0, ddof=1) / 2 - at_fit, 0))

    offsets = [corrections(panel) for panel in panels]
    as_fitted = panels if counted.all() else _panels(model, np.ones_like(counted), some, fitted, common)
    units = _joined(panel.posteriors(fitted, 1 if counted.all() else 9) for panel in as_fitted)
    careful = _without_random(panels, fitted, units, np.concatenate(offsets), rng)
    if len(some) < n_units:
        everyone = _panels(model, counted, np.arange(n_units), fitted, common)
        evidence = [corrections(panel) + panel.sampled_evidence(careful, rng) for panel in everyone]
    else:
        evidence = [
            offset + panel.sampled_evidence(careful, rng) for offset, panel in zip(offsets, panels, strict=True)
        ]
    return _chances(np.concatenate(evidence))


def _populations(fit: Fit, model: HierarchicalChoiceModel) -> tuple[list[Population], Floats]:
    """Draws of the normal with the population's moments, and the mean of every latent coefficient."""
    fitted = model.hierarchy.population.components_of(spread_draws(fit.posterior, _POPULATION_DRAWS))
    means = np.einsum("dc,dck->dk", fitted.weights, fitted.means)
    gaps = fitted.means - means[:, None]
    covs = np.einsum("dc,dcjk->djk", fitted.weights, fitted.covs + gaps[..., None] * gaps[..., None, :])
    effects = np.concatenate([means[:, None], fitted.effects], axis=1)[..., fitted.varying]
    return list(map(Population, effects, covs[:, fitted.varying][..., fitted.varying])), means.mean(axis=0)


def _panels(
    model: HierarchicalChoiceModel, counted: Flags, units: Integers, population: Population, common: Floats
) -> Iterator[Panel]:
    choices = model.choices
    rows, is_chosen, size = np.flatnonzero(counted), choices.is_chosen, len(model.terms)
    counts = np.bincount(choices.unit_of_row[rows], minlength=choices.n_units)
    firsts = counts.cumsum() - counts
    step = max(_VALUES_AT_ONCE // (max(size, _IMPORTANCE_DRAWS) * max(counts.max(), size)), 1)
    for run in (units[start : start + step] for start in range(0, len(units), step)):
        is_real = np.arange(counts[run].max()) < counts[run, None]
        at, matrix = rows[(firsts[run, None] + np.arange(is_real.shape[1]))[is_real]], np.zeros((*is_real.shape, size))
        matrix[is_real] = model.tasks.matrix[at]
        starts = np.flatnonzero(np.diff(choices.task_of_row[at], prepend=-1))
        regressors = np.column_stack([np.ones(len(run)), model.hierarchy.covariate_matrix[run]])
        yield Panel(model, matrix, is_real, is_chosen[at], starts, regressors, common, regressors @ population.effects)


def _joined(parts: Iterable[Posteriors]) -> Posteriors:
    return Posteriors(*map(np.concatenate, zip(*parts, strict=True)))


def _without_random(
    panels: list[Panel], fitted: Population, as_fitted: Posteriors, offsets: Floats, rng: np.random.Generator
) -> Population:
    """The population of careful units.

    A step of EM would move the fitted population even if all were careful, since it has no prior and its moments are
    approximate. That drift, on all the tasks that the fit saw, is taken out of every step.
    """
    regressors = np.vstack([panel.regressors for panel in panels])

    def expect(population: Population) -> Posteriors:
        return _joined(panel.posteriors(population, 1) for panel in panels)

    def maximise(units: Posteriors, weights: Floats) -> Population:
        roots = np.sqrt(weights / weights.sum())[:, None]
        effects = np.linalg.lstsq(roots * regressors, roots * units.modes)[0]
        gaps = roots * (units.modes - regressors @ effects)
        return Population(effects, gaps.T @ gaps + np.tensordot(roots[:, 0] ** 2, units.covs, 1))

    sampled = np.concatenate([panel.sampled_evidence(fitted, rng) for panel in panels])
    units, population = expect(fitted), fitted
    offsets, drifted = offsets + sampled - units.evidence, maximise(as_fitted, np.ones(len(regressors)))
    back = np.linalg.cholesky(fitted.cov) @ np.linalg.inv(np.linalg.cholesky(drifted.cov))
    for _ in range(_EM_STEPS):
        effects, cov = maximise(units, 1 - _chances(units.evidence + offsets) + 1e-9)
        population = Population(effects + fitted.effects - drifted.effects, back @ cov @ back.T)
        units = expect(population)
    return population


def _chances(evidence: Floats) -> Floats:
    """Of answering at random, from each unit's log(L₁ / L₀), averaged over the posterior of π."""
    ratios = np.exp(np.clip(evidence, -300, 300))
    heights = np.array([np.log(share + (1 - share) * ratios).sum() for share in _SHARES])
    pairs = zip(special.softmax(heights), _SHARES, strict=True)
    return np.asarray(sum(weight * share / (share + (1 - share) * ratios) for weight, share in pairs))
