"""The warm-up of the joint move: its metric, its step and its length. The notation is `joint_move`'s."""

from abc import ABC, abstractmethod

import numpy as np

from econbayes.arrays import Array, Floats
from econbayes.kernels.hierarchical.hyperprior import wishart_divisor
from econbayes.kernels.hierarchical.population import Population, PopulationPrior, scale_rates
from econbayes.kernels.hierarchical.wide.factor_form import STRENGTH_SCALES, WEIGHT_SD, factor_loadings
from econbayes.kernels.hierarchical.wide.joint_move import JointTuning

_SETTLING = 8  # sweeps before the joint move is tuned, while the units find their data
_FINDING_THE_SCALE = 20  # sweeps
_TARGET_ACCEPTANCE = 0.75
_LONGEST_STEP = 0.5
_LENGTHS = 3.0, 12.0
_MOST_STRETCHES = 5
# The population has far fewer coordinates than the units, so it may swing faster at little cost in acceptance.
_ROOT_SPEED = 1.3
_FACTOR_SPEEDS = 1.1, 2.0  # of a direction, and of a strength or a weight
_SCALE_SPEEDS = 1.3, 3.0  # of a λ that may bounce off zero, which costs acceptance, and of one far from it
_FAR_FROM_ZERO = 24.0  # in its sds, given the units
_UNIT_POWER = 0.55  # a little above ½, since the best known directions vary most between units
# Over these ranges of the looseness, and of its ratio to the usual one, own tastes come to be confounded with chance.
_LOOSE, _UNUSUALLY_LOOSE = (11.0, 18.0), (1.4, 2.2)
_MOST_FOLLOWING = 0.7  # below 1, since a unit's information is uneven


class JointTuner(ABC):
    """Keeps running averages over a chain's warm-up, and sets `tuning` from them."""

    def __init__(self, population: Population, prior: PopulationPrior, n_units: int) -> None:
        self._population, self._prior = population, prior
        size, n_terms, n_factors = len(population.centre), population.shared.shape[1], len(population.factors[1:])
        self.tuning = JointTuning(
            n_units,
            information=n_units * np.eye(n_terms),
            frame=np.eye(0 if n_factors else size),
            inverse_frame=np.eye(0 if n_factors else size),
            root_speed=np.zeros(population.factors.shape if n_factors else (size, size)),
            scalar_speed=np.zeros(len(prior.cov.rate) + 1),
            unit_speed=np.zeros(size + n_factors),
            following=np.zeros(1),
            trajectory=np.array([min(0.2 * (2e4 / (n_units * size)) ** 0.25, 0.3), 0]),
            stretches=np.zeros(1),
        )
        self._variances, self._cov = np.zeros(size), np.zeros((size, size))  # λ², and Σ without B and λ
        self._curvatures = np.zeros((3, n_factors or size))
        self._overall = np.zeros(2)  # the mean and the variance of the log of the coefficients' overall scale

    def state(self) -> dict[str, Array]:
        arrays = {name: value for name, value in self.tuning._asdict().items() if np.ndim(value)}
        averages = {"variances": self._variances, "cov": self._cov, "curvatures": self._curvatures}
        return arrays | averages | {"overall": self._overall}

    def update(self, sweep: int, share: float, accepted: float) -> None:
        """After a sweep of warm-up, which has this `share` in the averages."""
        cov, (step, length) = np.linalg.inv(self._population.precision[0]), self.tuning.trajectory
        extension = self._plan(self._looseness(sweep, cov))
        # An sd swings the more slowly, the less a unit's data say beside its population.
        wanted = extension * np.clip(2.8 / np.sqrt(self._fit_metric(share, cov) + 1e-9), *_LENGTHS)
        if sweep > _SETTLING:
            step *= np.exp(3 / max(sweep - 15, 10) * (max(accepted, 0.3) - _TARGET_ACCEPTANCE))
        self.tuning.trajectory[:] = min(step, _LONGEST_STEP), min(wanted, sweep / 4) if sweep >= _SETTLING else length

    def _looseness(self, sweep: int, cov: Floats) -> float:
        """About how many times larger the overall scale's variance is than it would be given the units."""
        share = 1 / (sweep - _FINDING_THE_SCALE) if sweep > _FINDING_THE_SCALE else 0.25
        gap = np.log((self._population.mean**2).sum() + np.trace(cov)) / 2 - self._overall[0]
        self._overall += share * np.array([gap, (1 - share) * gap**2 - self._overall[1]])
        return float(self._overall[1] * np.diag(self.tuning.information).mean())

    @property
    def _usual_looseness(self) -> float:
        """That of a randomised design with so many terms a task. It steadies the rough measure of a warm-up."""
        return float(1.8 * len(self._cov) * self.tuning.n_units / (np.diag(self.tuning.information).mean() + 1))

    def _plan(self, looseness: float) -> float:
        """Set the moves for the overall scale, and return what the trajectory's length is multiplied by."""
        count = np.clip(0.6 * np.sqrt(looseness * self._usual_looseness) - 2.1, 0, _MOST_STRETCHES)
        self.tuning.stretches[0] = count if len(self._prior.cov.rate) else 0  # without scales, the prior holds it
        return 1.0

    def _fit_metric(self, share: float, cov: Floats) -> float:
        """Returns the lower quartile of the terms' signals: a unit's information on a term, times its variance."""
        population, prior, tuning, size = self._population, self._prior, self.tuning, len(cov)
        divisor = wishart_divisor(population.df[0] - size + 1, size)
        scales = np.sqrt(population.scales / divisor)
        cov = prior.inverse_basis.T @ cov @ prior.inverse_basis / np.outer(scales, scales)
        self._variances += share * (scales**2 - self._variances)
        self._cov += share * (cov - self._cov)
        information = prior.cov.basis @ tuning.information[:size, :size] @ prior.cov.basis.T
        self._fit_root(share, information * np.sqrt(np.outer(self._variances, self._variances)), cov, divisor)

        of_scales, rates = information * self._cov, scale_rates(population, prior)
        members = prior.cov.group == np.arange(len(rates))[:, None]
        masses = np.abs(members @ of_scales @ members.T).sum(axis=1) + 2 * rates * divisor
        learns_df = prior.hyper.most_df > prior.cov.df and len(population.scale_multipliers) > 0
        distances = np.sqrt(masses * (members @ self._variances) / members.sum(axis=1))
        speed = np.interp(distances, [_FAR_FROM_ZERO / 3, _FAR_FROM_ZERO], _SCALE_SPEEDS)
        tuning.scalar_speed[:] = *speed * masses**-0.5, learns_df * 4 / size  # given W, its sd is about 2 / size
        return float(np.quantile(np.diag(of_scales) * self._variances, 0.25) / tuning.n_units)

    @abstractmethod
    def _fit_root(self, share: float, information: Floats, cov: Floats, divisor: float) -> None:
        """Set the speeds of the root and the units. The information and this sweep's `cov` are without B and λ."""


class WishartTuner(JointTuner):
    """Its curvatures are those of the likelihood in z, and of the prior in W's rows and columns."""

    def _fit_root(self, share: float, information: Floats, cov: Floats, divisor: float) -> None:
        tuning, strengths = self.tuning, self._turn_frame(information)
        root = np.linalg.cholesky(tuning.inverse_frame.T @ cov @ tuning.inverse_frame)
        inverse = np.linalg.inv(root)
        of_prior = (inverse**2).sum(axis=0), divisor * ((inverse @ tuning.inverse_frame.T) ** 2).sum(axis=1)
        self._curvatures += share * (np.array([strengths @ root**2 / tuning.n_units, *of_prior]) - self._curvatures)
        tuning.unit_speed[:] = (1 + self._curvatures[0]) ** -_UNIT_POWER
        masses = strengths[:, None] + np.outer(*self._curvatures[1:]) * (1 + np.eye(len(cov)))
        tuning.root_speed[:] = _ROOT_SPEED * np.tril(masses**-0.5)

    def _turn_frame(self, information: Floats) -> Floats:
        """Returns the information along each of the frame's axes, from the best known direction down."""
        root = np.linalg.cholesky(self._cov)
        root /= np.exp(np.log(np.diag(root)).mean())
        strengths, axes = np.linalg.eigh(root.T @ information @ root)
        self.tuning.frame[:] = (root @ axes[:, ::-1]).T
        self.tuning.inverse_frame[:] = np.linalg.inv(self.tuning.frame)
        return np.asarray(np.maximum(strengths[::-1], 0))


class FactorTuner(JointTuner):
    """Its curvatures are those of the likelihood in each factor's scores and in its strength, and that squared."""

    def __init__(self, population: Population, prior: PopulationPrior, n_units: int) -> None:
        """No other move turns the factors, so this one is made from the first sweep on."""
        super().__init__(population, prior, n_units)
        self._fit_metric(1.0, np.linalg.inv(population.precision[0]))
        self.tuning.trajectory[1] = 2 * self.tuning.trajectory[0]

    def _plan(self, looseness: float) -> float:
        """Where the own tastes are hardly known, they are the loose part, and a stretch of all tastes helps little."""
        super()._plan(looseness)
        ratio = looseness / self._usual_looseness
        doubt = float(np.interp(looseness, _LOOSE, [0, 1]) * np.interp(ratio, _UNUSUALLY_LOOSE, [0, 1]))
        self.tuning.following[0] = doubt * _MOST_FOLLOWING
        self.tuning.stretches[0] *= 1 - 0.7 * doubt
        return 1 + 1.8 * doubt

    def _fit_root(self, share: float, information: Floats, cov: Floats, divisor: float) -> None:
        tuning, factors, of_terms = self.tuning, self._population.factors, np.diag(information)
        group, strengths = self._prior.cov.group, factors[:-1, -1]
        loadings = factor_loadings(factors, group)
        directions = loadings / strengths[:, None]
        now = np.abs(loadings @ information @ loadings.T).sum(axis=1), np.diag(directions @ information @ directions.T)
        self._curvatures += share * (np.array([*now, strengths**2]) - self._curvatures)
        of_scores, of_strengths, squares = self._curvatures
        # A factor that the data do not need may grow until they would notice it, which is at about this square.
        unnoticed = 1.5 * np.sqrt(tuning.n_units / len(cov)) / (of_terms.mean() + 1)
        masses = 1 + np.r_[of_terms, of_scores + unnoticed * of_terms.sum()] / tuning.n_units
        tuning.unit_speed[:] = masses**-_UNIT_POWER
        tuning.unit_speed[: len(cov)] *= masses[: len(cov)] ** (tuning.following / 2)  # the move divides by it again
        shared = np.maximum(np.diag(self._cov) - 1, 0)
        weights = (np.bincount(group, shared) + squares.sum()) / ((np.bincount(group) + 1) * squares.sum())  # w²
        tuning.root_speed[:-1, :-1] = (
            _FACTOR_SPEEDS[0] * (1 + np.outer(squares + unnoticed, of_terms * weights[group])) ** -0.5
        )
        masses = np.maximum(of_strengths, of_terms.sum()) + 2 / STRENGTH_SCALES[0] ** 2
        tuning.root_speed[:-1, -1] = _FACTOR_SPEEDS[1] * masses**-0.5
        masses = 1 + WEIGHT_SD**2 * np.bincount(group, of_terms * (shared + len(squares) * unnoticed))
        tuning.root_speed[-1, : len(masses)] = _FACTOR_SPEEDS[1] * masses**-0.5
