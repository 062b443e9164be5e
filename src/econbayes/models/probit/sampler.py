"""The Gibbs sampler of the multivariate and multinomial probits."""

from collections.abc import Callable

import numpy as np

from econbayes.arrays import Flags, Floats
from econbayes.data.scaling import linear_map
from econbayes.inference.sampler import Arrays, Chain, Draws
from econbayes.kernels.jit.compiling import entry_point, integer
from econbayes.kernels.math.linalg import copy_matrix
from econbayes.kernels.math.random import new_streams
from econbayes.kernels.pooled.latent_utilities import (
    LatentState,
    LatentTarget,
    draw_error_precision,
    draw_latents,
    draw_shared_coefficients,
    rescale,
)

# The posterior's variables, from draws of the coefficients and of the covariance before normalising.
Normalise = Callable[[Floats, Floats], Arrays]
_CHOICE_SCANS = 5  # a choice says little of the utilities, so Σ moves little in one scan


@entry_point
def run_sweeps(target: LatentTarget, state: LatentState, keep: Flags, coef: Floats, precision: Floats) -> None:
    size, kept = len(state.precision), 0
    for sweep in range(len(keep)):
        for _ in range(_CHOICE_SCANS if len(target.floor) else 1):
            draw_latents(target, state)
            draw_shared_coefficients(target, state)
            draw_error_precision(target, state)
        for j in range(1 if len(target.floor) else size):
            rescale(target, state, integer(j), size if len(target.floor) else j + 1)
        if keep[sweep]:
            for k in range(len(state.coef)):
                coef[kept, k] = state.coef[k]
            copy_matrix(precision[kept], state.precision)
            kept += 1


class LatentChain(Chain):
    def __init__(
        self, target: LatentTarget, transform: Floats, normalise: Normalise, seed: np.random.SeedSequence
    ) -> None:
        self._target, self._transform, self._normalise = target, transform, normalise
        stream_seed, scatter = seed.spawn(2)
        rng, shape = np.random.default_rng(scatter), target.side.shape
        precision = np.diag(np.exp(rng.uniform(-0.7, 0.7, shape[0])))
        self._state = LatentState(
            np.zeros(len(transform)), precision, np.zeros(shape), np.zeros(shape), new_streams(stream_seed, 1)[0]
        )
        self._move_to(rng.normal(0, 0.3, len(transform)), target.side)

    def _move_to(self, coef: Floats, latent: Floats) -> None:
        state, target = self._state, self._target
        state.coef[:], state.latent[:], state.errors[:] = coef, latent, latent
        np.subtract.at(state.errors, target.equation, target.columns * coef[target.coefficient, None])

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        coef, precision = (np.zeros((keep.sum(), *array.shape)) for array in self._state[:2])
        run_sweeps(self._target, self._state, keep, coef, precision)
        coef, cov = linear_map(coef, self._transform), np.linalg.inv(precision).astype(float)
        return Draws({"raw_coef": coef, "raw_cov": cov, **self._normalise(coef, cov)}, {}, {})

    def state(self) -> Arrays:
        return self._state._asdict()

    def place(self, parameters: Arrays) -> None:
        self._state.precision[:] = np.linalg.inv(parameters["raw_cov"])
        self._move_to(np.linalg.solve(self._transform, parameters["raw_coef"]).astype(float), parameters["latent"])

    def parameters(self) -> Arrays:
        state = self._state
        return {
            "raw_coef": self._transform @ state.coef,
            "raw_cov": np.linalg.inv(state.precision),
            "latent": state.latent.copy(),
        }
