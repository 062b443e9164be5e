"""Looks for the best mode of a mixture of normals, which a Gibbs sampler may never reach from where it starts.

Many starts climb by EM together. Some are fresh, and the others merge two components of the best so far and split a
third, as in Ueda, Nakano, Ghahramani and Hinton (2000). Modes are ranked by their posterior mass and not by their
height, since a component that closes in on a few points has a great height and next to no mass.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, softmax

from econbayes.arrays import Floats, Integers
from econbayes.kernels.hierarchical.population import Population, PopulationPrior
from econbayes.kernels.math.covariance import CovariancePrior, typical_scales

MARGIN = 3.0  # modes whose log masses differ by less both matter
_STARTS = 32  # a round
_MOST_ROUNDS = 12
_PATIENCE = 3  # rounds without a gain
_STEPS = 25, 50  # of every start, and then of the best quarter
_MOST_POINTS = 4000
_MOST_VALUES = 2**24


class Modes(NamedTuple):
    """Each array's first axis is the start. All is in standard coordinates."""

    log_mass: Floats
    weights: Floats
    mean: Floats
    precision: Floats
    scales: Floats  # of the covariances' prior

    def take(self, positions: Integers) -> "Modes":
        return Modes(*(field[positions] for field in self))

    def best(self, count: int) -> "Modes":
        return self.take(np.argsort(-self.log_mass, kind="stable")[:count])

    def joined(self, other: "Modes") -> "Modes":
        return Modes(*map(np.concatenate, zip(self, other, strict=True)))

    def move(self, population: Population) -> None:
        """Put a chain's population at the first of these."""
        for name in self._fields[1:]:
            getattr(population, name)[:] = getattr(self, name)[0]


def likeliest_components(points: Floats, population: Population) -> Integers:
    heights = np.log(population.weights) + np.linalg.slogdet(population.precision)[1] / 2
    parts = zip(population.mean, population.precision, strict=True)
    distances = np.array([((points - mean) @ precision * (points - mean)).sum(axis=1) for mean, precision in parts])
    return np.asarray((heights[:, None] - distances / 2).argmax(axis=0))


class ModeSearch:
    """Of points (point, term). Where there are very many, a sample serves."""

    def __init__(self, points: Floats, prior: PopulationPrior, rng: np.random.Generator) -> None:
        self._pairs = np.triu_indices(points.shape[1] + 1)
        most = min(_MOST_POINTS, _MOST_VALUES // len(self._pairs[0]))
        self._points = points if len(points) <= most else rng.choice(points, most, replace=False)
        self._concentration, self._rng = prior.concentration, rng
        self._cov: CovariancePrior = prior.cov
        # Both steps of EM are then one matrix product, for all starts and components.
        with_one = np.column_stack([self._points, np.ones(len(self._points))])
        self._products = with_one[:, self._pairs[0]] * with_one[:, self._pairs[1]]
        self._conjugacy = prior.conjugacy
        self._log_mean_precision = 0.0 if prior.conjugacy else np.linalg.slogdet(prior.mean_precision)[1]
        # Scales that are too wide for these points would blur every start.
        even = np.full((1, len(self._concentration), len(self._points)), 1 / len(self._concentration))
        self._scales = typical_scales(prior.cov)[None]
        for _ in range(10):
            self._scales = self._fitted(even, self._scales).scales

    def explore(self) -> Modes:
        """The modes within `MARGIN` of the best, which comes first. Several starts may have reached the same one."""
        found, quiet = self._race(self._fresh_starts(_STARTS)), 0
        for _ in range(_MOST_ROUNDS):
            starts = [self._fresh_starts(_STARTS // 2), self._rearranged(found.best(1), _STARTS // 2)]
            others = self._race(np.concatenate(starts))
            quiet = 0 if others.log_mass.max() > found.log_mass.max() + 1 else quiet + 1
            found = found.joined(others)
            if quiet == _PATIENCE or np.ptp(found.log_mass) < 0.1:
                break
        return found.best(int((found.log_mass > found.log_mass.max() - MARGIN).sum()))

    def better_than(self, population: Population) -> Modes | None:
        """The best mode, if it clearly beats the one that a chain's population climbs to."""
        current = Modes(np.zeros(1), *(getattr(population, name)[None] for name in Modes._fields[1:]))
        nearest, best = self._climb(self._memberships(current), current.scales, sum(_STEPS)), self.explore().best(1)
        return best if best.log_mass[0] > nearest.log_mass[0] + MARGIN else None

    def _race(self, memberships: Floats) -> Modes:
        leaders = self._climb(memberships, np.tile(self._scales, (len(memberships), 1)), _STEPS[0])
        leaders = leaders.best(len(memberships) // 4)
        return self._climb(self._memberships(leaders), leaders.scales, _STEPS[1])

    def _climb(self, memberships: Floats, scales: Floats, steps: int) -> Modes:
        modes = self._fitted(memberships, scales)
        for _ in range(steps):
            before, modes = modes.log_mass, self._fitted(self._memberships(modes), modes.scales)
            if np.abs(modes.log_mass - before).max() < 0.01:
                break
        return modes

    def _fresh_starts(self, count: int) -> Floats:
        """Each point joins the nearest of some that are picked as in k-means++, in turn under three distances."""
        rng, (n_points, size), n_components = self._rng, self._points.shape, len(self._concentration)
        whitened, starts = np.linalg.svd(self._points - self._points.mean(axis=0), full_matrices=False)[0], []
        for number in range(count):
            views = self._points, whitened, whitened @ rng.standard_normal((whitened.shape[1], min(size, 2)))
            view, distances = views[number % 3], list[Floats]()
            for _ in range(n_components):
                odds = np.min(distances, axis=0) + 1e-300 if distances else np.ones(n_points)
                distances.append(((view - view[rng.choice(n_points, p=odds / odds.sum())]) ** 2).sum(axis=1))
            starts.append(np.arange(n_components)[:, None] == np.argmin(distances, axis=0))
        return np.array(starts, dtype=float)

    def _rearranged(self, mode: Modes, count: int) -> Floats:
        """One component's points go to the others, and in three starts of four it takes over one side of another."""
        rng, (log_odds,), starts = self._rng, self._log_odds(mode), []
        for number in range(count):
            freed, split = rng.choice(len(log_odds), 2, replace=False)
            chances = softmax(np.where(np.arange(len(log_odds))[:, None] == freed, -np.inf, log_odds), axis=0)
            gaps = self._points - chances[split] @ self._points / (chances[split].sum() + 1e-300)
            across = mode.precision[0, split] @ gaps[np.argmax(chances[split] * rng.random(len(gaps)))]
            chances[freed] = chances[split] * (gaps @ across > 0) * (number % 4 > 0)
            chances[split] -= chances[freed]
            starts.append(chances)
        return np.array(starts)

    def _log_odds(self, modes: Modes) -> Floats:
        """log(weight · density) (start, component, point), up to a constant."""
        size, pull = self._points.shape[1], (modes.precision @ modes.mean[..., None])[..., 0]
        form = np.zeros((*modes.weights.shape, size + 1, size + 1))
        form[..., :size, :size], form[..., :size, size] = -modes.precision * (1 - np.eye(size) / 2), pull
        volumes = np.linalg.slogdet(modes.precision)[1] - (pull * modes.mean).sum(axis=-1)
        form[..., size, size] = np.log(modes.weights) + volumes / 2
        coefficients = form[..., *self._pairs].reshape(modes.weights.size, -1)
        return np.asarray(coefficients @ self._products.T).reshape(*modes.weights.shape, -1)

    def _memberships(self, modes: Modes) -> Floats:
        odds = self._log_odds(modes)
        odds -= odds.max(axis=1, keepdims=True)
        np.exp(np.maximum(odds, -60, out=odds), out=odds)
        odds /= odds.sum(axis=1, keepdims=True)
        return odds

    def _fitted(self, memberships: Floats, scales: Floats) -> Modes:
        """The mass is log p(points, labels), with the parameters integrated out, plus the labels' entropy."""
        size, (df, basis, group, rate) = self._points.shape[1], self._cov[:4]
        moments = np.zeros((*memberships.shape[:2], size + 1, size + 1))
        sums = (memberships.reshape(-1, len(self._points)) @ self._products).reshape(*memberships.shape[:2], -1)
        moments[..., *self._pairs] = moments[..., *self._pairs[::-1]] = sums
        counts = moments[..., size, size]
        mean = moments[..., :size, size] / (counts[..., None] + 1e-9)
        squares = moments[..., :size, :size] - moments[..., :size, size, None] * mean[..., None, :]
        prior_scale = basis.T @ (scales[..., None] * basis)
        rounding = 1e-12 * (1 + np.trace(moments, axis1=2, axis2=3))[..., None, None] * np.eye(size)
        scale, posterior_df = squares + prior_scale[:, None] + rounding, df + np.maximum(counts - 1, 0)
        precision, volume = np.linalg.inv(scale) * posterior_df[..., None, None], np.linalg.slogdet(scale)[1]
        # A mean's prior counts by how much narrower its posterior is, which here goes by the average direction.
        ratio = (
            1 / self._conjugacy
            if self._conjugacy
            else posterior_df / np.exp((volume + self._log_mean_precision) / size)
        )
        narrowing = np.log1p(counts * ratio)
        log_densities = (
            gammaln((posterior_df[..., None] - np.arange(size)) / 2).sum(axis=-1)
            + (df * np.linalg.slogdet(prior_scale)[1][:, None] - posterior_df * volume) / 2
            + (posterior_df - df) * size / 2 * np.log(2)
            - size / 2 * narrowing
            + gammaln(self._concentration + counts)
        )
        log_mass = log_densities.sum(axis=1) - np.einsum("scp,scp->s", memberships, np.log(memberships + 1e-300))
        if len(rate):
            members = group == np.arange(len(rate))[:, None]
            log_mass += ((np.log(scales) / 2 - rate[group] * scales) / members.sum(axis=1)[group]).sum(axis=1)
            pooled = ((basis @ precision.sum(axis=1)) * basis).sum(axis=-1) @ members.T
            scales = ((1 + df * memberships.shape[1] * members.sum(axis=1)) / (2 * rate + pooled))[:, group]
            scales = np.maximum(scales, 1e-8)
        weights = self._concentration + counts
        return Modes(log_mass, weights / weights.sum(axis=1, keepdims=True), mean, precision, scales)
