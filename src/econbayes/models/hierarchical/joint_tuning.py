"""The warm-up of the joint move: its frame, its metric, its step and its length. The notation is `joint_move`'s."""

import numpy as np

from econbayes.arrays import Array, Floats
from econbayes.kernels.hierarchical.hyperprior import wishart_divisor
from econbayes.kernels.hierarchical.population import Population, PopulationPrior, scale_rates
from econbayes.kernels.hierarchical.wide.joint_move import JointTuning

_SETTLING = 8  # sweeps before the first joint move, while the units find their data
_TARGET_ACCEPTANCE = 0.78
_LONGEST_STEP = 0.5
_LENGTHS = 3.0, 12.0
# The population has far fewer coordinates than the units, so it may swing faster at little cost in acceptance.
_ROOT_SPEED = 1.3
_SCALE_SPEEDS = 1.3, 3.0  # of a λ that may bounce off zero, which costs acceptance, and of one far from it
_FAR_FROM_ZERO = 24.0  # in its sds, given the units
_UNIT_POWER = 0.55  # a little above ½, since the best known directions vary most between units


class JointTuner:
    """Keeps running averages over a chain's warm-up, and sets `tuning` from them."""

    def __init__(self, population: Population, prior: PopulationPrior, n_units: int) -> None:
        self._population, self._prior = population, prior
        size, n_terms = len(population.centre), population.shared.shape[1]
        self.tuning = JointTuning(
            n_units,
            information=n_units * np.eye(n_terms),
            frame=np.eye(size),
            inverse_frame=np.eye(size),
            root_speed=np.zeros((size, size)),
            scalar_speed=np.zeros(len(prior.cov.rate) + 1),
            unit_speed=np.zeros(size),
            trajectory=np.array([min(0.2 * (2e4 / (n_units * size)) ** 0.25, 0.3), 0]),
        )
        self._variances, self._cov = np.zeros(size), np.zeros((size, size))  # λ², and R′ W W′ R
        self._curvatures = np.zeros((3, size))  # of the likelihood in z, and of the prior in W's rows and columns

    def state(self) -> dict[str, Array]:
        arrays = {name: value for name, value in self.tuning._asdict().items() if np.ndim(value)}
        return arrays | {"variances": self._variances, "cov": self._cov, "curvatures": self._curvatures}

    def update(self, sweep: int, share: float, accepted: float) -> None:
        """After a sweep of warm-up, which has this `share` in the averages."""
        signal, (step, length) = self._fit_metric(share), self.tuning.trajectory
        if length:
            step *= np.exp(3 / max(sweep - 15, 10) * (max(accepted, 0.3) - _TARGET_ACCEPTANCE))
        # An sd swings the more slowly, the less a unit's data say beside its population.
        length = min(np.clip(4.2 / np.sqrt(signal + 1e-9), *_LENGTHS), sweep / 4) * (sweep >= _SETTLING)
        self.tuning.trajectory[:] = min(step, _LONGEST_STEP), length

    def _fit_metric(self, share: float) -> float:
        """Returns the median term's signal: a unit's information on it, times its variance."""
        population, prior, tuning, size = self._population, self._prior, self.tuning, len(self._cov)
        divisor = wishart_divisor(population.df[0] - size + 1, size)
        scales = np.sqrt(population.scales / divisor)
        cov = prior.inverse_basis.T @ np.linalg.solve(population.precision[0], prior.inverse_basis)
        cov /= np.outer(scales, scales)
        self._variances += share * (scales**2 - self._variances)
        self._cov += share * (cov - self._cov)
        information = prior.cov.basis @ tuning.information[:size, :size] @ prior.cov.basis.T
        strengths = self._turn_frame(information * np.sqrt(np.outer(self._variances, self._variances)))

        root = np.linalg.cholesky(tuning.inverse_frame.T @ cov @ tuning.inverse_frame)
        inverse = np.linalg.inv(root)
        of_prior = (inverse**2).sum(axis=0), divisor * ((inverse @ tuning.inverse_frame.T) ** 2).sum(axis=1)
        self._curvatures += share * (np.array([strengths @ root**2 / tuning.n_units, *of_prior]) - self._curvatures)
        tuning.unit_speed[:] = (1 + self._curvatures[0]) ** -_UNIT_POWER
        masses = strengths[:, None] + np.outer(*self._curvatures[1:]) * (1 + np.eye(size))
        tuning.root_speed[:] = _ROOT_SPEED * np.tril(masses**-0.5)

        of_scales, rates = information * self._cov, scale_rates(population, prior)
        members = prior.cov.group == np.arange(len(rates))[:, None]
        masses = np.abs(members @ of_scales @ members.T).sum(axis=1) + 2 * rates * divisor
        of_df = 4 / size * bool(len(population.scale_multipliers))  # given W, its scalar has an sd of about 2 / size
        distances = np.sqrt(masses * (members @ self._variances) / members.sum(axis=1))
        speed = np.interp(distances, [_FAR_FROM_ZERO / 3, _FAR_FROM_ZERO], _SCALE_SPEEDS)
        tuning.scalar_speed[:] = *speed * masses**-0.5, of_df
        return float(np.median(np.diag(of_scales) * self._variances) / tuning.n_units)

    def _turn_frame(self, information: Floats) -> Floats:
        """Returns the information along each of the frame's axes, from the best known direction down."""
        root = np.linalg.cholesky(self._cov)
        root /= np.exp(np.log(np.diag(root)).mean())
        strengths, axes = np.linalg.eigh(root.T @ information @ root)
        self.tuning.frame[:] = (root @ axes[:, ::-1]).T
        self.tuning.inverse_frame[:] = np.linalg.inv(self.tuning.frame)
        return np.asarray(np.maximum(strengths[::-1], 0))
