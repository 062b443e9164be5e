"""Who answers at random. A unit is either careful, with coefficients from a normal population, or picks evenly:

    P(random | its answers) = π L₀ / (π L₀ + (1 − π) L₁)

L₀ is the chance of its answers at random, and π the share of such units. L₁ is their probability averaged over the
population, and not at the unit's own coefficients, which flatter any answers. It comes from Laplace's approximation,
corrected by importance sampling, with the unit's own pull on the population taken out.

Random answerers were in the fit, and have drawn its population towards zero, where it explains them too well. Steps of
EM take them out again.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from econbayes.arrays import Flags, Floats, Integers
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import spread_draws
from econbayes.models.hierarchical.choices import HierarchicalChoiceModel

_SHARES = special.betaincinv(1, 4, (np.arange(400) + 0.5) / 400)  # equally likely values of π
_NEWTON_STEPS = 2
_NUDGE = 1e-5
_EM_STEPS = 25
_MANY_TERMS = 40  # each so many make an expansion serve for one more step of EM
_NEGLIGIBLE = 0.0003  # of the share of random answerers
_EM_UNITS = 2000
_POPULATION_DRAWS = 200
_LEFT_OUT_DRAWS = 24
_STARTING_DRAWS = 32
_IMPORTANCE_DRAWS = 64
_VALUES_AT_ONCE = 2**19


@dataclass
class Population:
    """Of the varying latent coefficients."""

    effects: Floats  # (1 + covariate, term): the mean, and what each covariate adds
    cov: Floats

    @cached_property
    def precision(self) -> Floats:
        return np.asarray(np.linalg.inv(self.cov))

    @cached_property
    def log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.cov)[1])


class Posteriors(NamedTuple):
    """Each unit's, by Laplace's approximation."""

    modes: Floats
    roots: Floats  # R′R is the covariance
    evidence: Floats  # log(L₁ / L₀)


@dataclass
class Panel:
    """The counted choices of some units. Its points (unit, term, point) are their varying latent coefficients.

    It holds a quadratic expansion of each unit's log likelihood, which serves for populations near the last one.
    """

    model: HierarchicalChoiceModel
    rivals: Floats  # (unit, rival, task, term): each rejected row minus the chosen one
    is_real: Flags  # (unit, rival, task, 1), since those are padded
    regressors: Floats  # (unit, 1 + covariate)
    common: Floats  # a latent value for every term, of which those of the common terms are used
    centres: Floats  # of the expansions

    def _coefficients(self, points: Floats) -> Floats:
        """(unit, term, point), in utility."""
        latent = np.tile(self.common, (len(points), points.shape[2], 1))
        latent[..., self.model.hierarchy.population.varying] = points.mT
        return self.model.in_utility(self.model.hierarchy.population.natural(latent)).mT

    @property
    def _rows(self) -> Floats:
        return self.rivals.reshape(len(self.rivals), -1, self.rivals.shape[3])

    def _odds(self, points: Floats) -> tuple[Floats, Floats]:
        """The rivals' against the chosen one, and the log likelihood over that of random answers (unit, point)."""
        utility = (self._rows @ self._coefficients(points)).reshape(*self.is_real.shape[:3], -1)
        odds = np.exp(np.minimum(utility, 300, out=utility), out=utility) * self.is_real
        return odds, np.log((1 + self.is_real.sum(axis=1)) / (1 + odds.sum(axis=1))).sum(axis=1)

    def _log_joint(self, points: Floats, population: Population) -> Floats:
        gaps = points - (self.regressors @ population.effects)[..., None]
        prior = (gaps * (population.precision @ gaps)).sum(axis=1) + population.log_determinant
        return np.asarray(self._odds(points)[1] - prior / 2)

    def expand(self) -> None:
        """About the centres."""
        odds, self._value = self._odds(centres := self.centres[..., None])
        chances = odds / (whole := 1 + odds.sum(axis=1, keepdims=True))
        means = np.einsum("urt,urtk->utk", chances[..., 0], self.rivals)
        gaps, chosen = self.rivals - means[:, None], means / np.sqrt(whole[:, 0])
        gaps = np.multiply(gaps, np.sqrt(chances), out=gaps).reshape(self._rows.shape)
        gradient, information = -means.sum(axis=1), gaps.mT @ gaps + chosen.mT @ chosen
        population = self.model.hierarchy.population
        if len(population.common) or len(population.exponentials()[0]):
            nudges = _NUDGE * np.eye(centres.shape[1])
            slopes = (self._coefficients(centres + nudges) - self._coefficients(centres - nudges)) / (2 * _NUDGE)
            gradient, information = (gradient[:, None] @ slopes)[:, 0], slopes.mT @ information @ slopes
        self._gradient, self._information = gradient, information

    def _at_centres(self, population: Population) -> tuple[Floats, Floats]:
        """The log of the likelihood times the population's density, and its gradient."""
        pulls = (gaps := self.centres - self.regressors @ population.effects) @ population.precision
        return self._value[:, 0] - ((gaps * pulls).sum(axis=1) + population.log_determinant) / 2, self._gradient - pulls

    def climb(self, population: Population, steps: int = 1) -> None:
        """Newton's steps towards the modes."""
        for _ in range(steps):
            step = np.linalg.solve(self._information + population.precision, self._at_centres(population)[1][..., None])
            points = self.centres[..., None] + step * np.array([1, 0.3, 0.05, 0])
            best = self._log_joint(points, population).argmax(axis=1)
            self.centres = points[np.arange(len(points)), :, best]
            self.expand()

    def evidence(self, population: Population) -> Floats:
        """As in `Posteriors`. The last row of a bordered matrix's Cholesky factor is the standardised gradient."""
        (height, gradient), size = self._at_centres(population), len(population.cov)
        bordered = np.empty((len(height), size + 1, size + 1))
        np.add(self._information, population.precision, out=bordered[:, :-1, :-1])
        bordered[:, -1, :-1], bordered[:, :-1, -1], bordered[:, -1, -1] = gradient, gradient, 1e100
        roots = np.linalg.cholesky(bordered)
        volumes = np.log(roots.diagonal(axis1=1, axis2=2)[:, :-1]).sum(axis=1)
        return np.asarray(height + (roots[:, -1, :-1] ** 2).sum(axis=1) / 2 - volumes)

    def posteriors(self, population: Population) -> Posteriors:
        height, gradient = self._at_centres(population)
        factors = np.linalg.cholesky(self._information + population.precision)
        roots = np.array([lapack.dtrtri(factor.T, overwrite_c=True)[0].T for factor in factors])
        standard, volumes = roots @ gradient[..., None], np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        standard /= np.maximum(np.sqrt((standard**2).mean(axis=1, keepdims=True)), 1)  # as far as the expansion holds
        modes = self.centres + (roots.mT @ standard)[..., 0]
        return Posteriors(modes, roots, height + (standard**2).sum(axis=(1, 2)) / 2 + volumes)

    def sampled_evidence(self, population: Population, units: Posteriors, rng: np.random.Generator) -> Floats:
        """By importance sampling from those."""
        noise = rng.standard_normal((*units.modes.shape, _IMPORTANCE_DRAWS // 2))
        noise = np.concatenate([noise, -noise], axis=2)
        heights = self._log_joint(units.modes[..., None] + units.roots.mT @ noise, population)
        total = special.logsumexp(heights + (noise**2).sum(axis=1) / 2, axis=1) - np.log(_IMPORTANCE_DRAWS)
        return np.asarray(total + np.log(units.roots.diagonal(axis1=1, axis2=2)).sum(axis=1))


def chances_of_random(fit: Fit, model: HierarchicalChoiceModel, counted: Flags) -> Floats:
    """For each unit, going by the `counted` rows."""
    rng, n_units = np.random.default_rng(fit.seed), len(model.unit_ids)
    draws, common = _populations(fit, model)
    fitted = Population(*(np.mean([getattr(one, name) for one in draws], axis=0) for name in ("effects", "cov")))
    # A unit flatters itself by about the number of parameters over the number of units.
    left_out = draws[:: len(draws) // _LEFT_OUT_DRAWS] if n_units < 50 * fitted.cov.size else []

    is_plain = counted.all() and not len(model.hierarchy.population.exponentials()[0])  # so means are near modes

    def panels_of(units: Integers, rows: Flags) -> Iterator[Panel]:
        for panel in _panels(fit, model, rows, units, common):
            panel.expand()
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


def _panels(
    fit: Fit, model: HierarchicalChoiceModel, counted: Flags, units: Integers, common: Floats
) -> Iterator[Panel]:
    """Of units in order of falling length. Their expansions start from their posterior means."""
    choices, population, size = model.choices, model.hierarchy.population, len(model.terms)
    draws = spread_draws(fit.unit_posterior, _STARTING_DRAWS)["coef"]
    rows = np.flatnonzero(counted & ~choices.is_chosen)
    task, chosen = choices.task_of_row[rows], np.flatnonzero(choices.is_chosen)
    rival = np.arange(len(rows)) - np.searchsorted(task, task)
    place = task - choices.unit_starts[unit := choices.unit_of_row[rows]]
    counts, n_tasks, n_rivals = (
        np.bincount(unit, minlength=choices.n_units),
        np.bincount(choices.unit_of_task),
        rival.max(initial=0) + 1,
    )
    firsts = counts.cumsum() - counts
    while len(units):
        shape = n_rivals, n_tasks[units[0]]
        step = max(_VALUES_AT_ONCE // (max(size, _IMPORTANCE_DRAWS) * max(math.prod(shape), size)), 1)
        run, units = units[:step], units[step:]
        position = np.arange(len(run)).repeat(counts[run])
        at = (firsts[run] - counts[run].cumsum() + counts[run])[position] + np.arange(len(position))
        rivals, is_real = np.zeros((len(run), *shape, size)), np.zeros((len(run), *shape, 1), dtype=bool)
        rivals[position, rival[at], place[at]] = model.tasks.matrix[rows[at]] - model.tasks.matrix[chosen[task[at]]]
        is_real[position, rival[at], place[at]] = True
        means = population.latent(draws[:, run].astype(float)).mean(axis=0)
        regressors = np.column_stack([np.ones(len(run)), model.hierarchy.covariate_matrix[run]])
        yield Panel(model, rivals, is_real, regressors, common, means[:, population.varying])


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
