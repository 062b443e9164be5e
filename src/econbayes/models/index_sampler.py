"""The chains of a single-index model: its rows in lanes, and the mode and curvature that give their metric."""

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.inference.sampler import Start
from econbayes.kernels.jit.compiling import boolean, entry_point
from econbayes.kernels.jit.simd import WIDTH, aligned_zeros
from econbayes.kernels.pooled.single_index import IndexTarget, index_posterior
from econbayes.models.family import Family
from econbayes.models.hmc_sampler import Conversion, HmcChain, hmc_chains
from econbayes.models.laplace import find_mode

_NUDGE = 1e-5


@entry_point
def _evaluate(target: IndexTarget, theta: Floats, gradient: Floats, slopes: Floats) -> float:
    return index_posterior(target, theta, gradient, boolean(True), slopes)


def _places(category: Integers) -> tuple[Integers, Integers, Integers]:
    """Each row's group and lane, and each group's category. A group holds rows of one category."""
    sizes, order = np.bincount(category), np.argsort(category, kind="stable")
    n_groups = -(-sizes // WIDTH)
    place = np.argsort(order) + (WIDTH * (np.cumsum(n_groups) - n_groups) - (np.cumsum(sizes) - sizes))[category]
    return place // WIDTH, place % WIDTH, np.repeat(np.arange(len(sizes)), n_groups)


def index_chains(
    family: Family,
    columns: Floats,
    offset: Floats,
    outcome: Floats,
    prior: tuple[Floats, Floats, Floats],
    guess: Floats,
    conversion: Conversion,
    start: Start,
) -> list[HmcChain]:
    """All is in standard coordinates. `prior` has the three arrays that `IndexTarget` takes."""
    size = columns.shape[1]
    group, lane, category = _places((outcome * family.is_categorical).astype(np.int64))
    packed, by_row = aligned_zeros((len(category), size), np.float32), aligned_zeros((3, len(category)))
    by_row[2] = category[:, None]
    packed[group, :, lane], by_row[:, group, lane] = columns, [offset, np.ones(len(offset)), outcome]
    tally = np.column_stack(np.unique(outcome[: len(outcome) * (len(guess) > len(prior[0]))], return_counts=True))
    target = IndexTarget(family.kernel, packed, by_row[0], by_row[1], by_row[2], *prior, tally.astype(float))

    def evaluate(theta: Floats, shift: float = 0.0) -> tuple[float, Floats, Floats]:
        gradient, by_lane = np.zeros(len(theta)), np.zeros_like(target.offset)
        return _evaluate(target._replace(offset=target.offset + shift), theta, gradient, by_lane), gradient, by_lane

    def slopes(theta: Floats) -> tuple[Floats, Floats]:
        (_, gradient, by_lane), curvature = evaluate(theta), np.zeros((len(theta), len(theta)))
        bends = (by_lane - evaluate(theta, _NUDGE)[2])[group, lane] / _NUDGE
        curvature[:size, :size] = (columns.T * bends) @ columns + target.prior_precision[:size, :size]
        for k in range(size, len(theta)):
            curvature[k] = curvature[:, k] = (gradient - evaluate(theta + _NUDGE * np.eye(len(theta))[k])[1]) / _NUDGE
        return gradient, curvature

    def density(theta: Floats) -> float:
        return evaluate(theta)[0]

    return hmc_chains([target] * len(start.seeds), density, find_mode(density, slopes, guess), conversion, start)
