"""The probability of each unit's answers under a normal population, by Laplace's approximation or by sampling."""

import math
from collections.abc import Iterator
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

_NUDGE = 1e-5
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


def expanded_panels(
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
        panel = Panel(model, rivals, is_real, regressors, common, means[:, population.varying])
        panel.expand()
        yield panel
