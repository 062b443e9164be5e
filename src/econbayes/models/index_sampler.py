"""The chains of a single-index model: its rows in lanes, and the mode and curvature that give their metric."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.inference.sampler import Start
from econbayes.kernels.jit.compiling import boolean, entry_point
from econbayes.kernels.jit.simd import WIDTH, aligned_zeros
from econbayes.kernels.pooled.single_index import IndexTarget, index_posterior
from econbayes.models.family import Extras, Family, tally_of
from econbayes.models.hmc_sampler import Conversion, HmcChain, hmc_chains
from econbayes.models.laplace import Laplace, find_mode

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


class IndexRows(NamedTuple):
    """In standard coordinates, with the offset and the outcome as the family's kernel takes them."""

    family: Family
    columns: Floats
    offset: Floats
    outcome: Floats
    weights: Floats

    def extras(self, unit: float = 1.0) -> Extras:
        return self.family.extras(tally_of(self.outcome, self.weights), unit)


def index_chains(
    rows: IndexRows,
    prior: tuple[Floats, Floats],
    extras: Extras,
    guess: Floats | Laplace,
    conversion: Conversion,
    start: Start,
) -> list[HmcChain]:
    """`prior` is a mean and a precision. `guess` is near the mode, or has it with the metric."""
    columns, size = rows.columns, rows.columns.shape[1]
    group, lane, category = _places((rows.outcome * rows.family.has_cutpoints).astype(np.int64))
    packed, by_row = aligned_zeros((len(category), size), np.float32), aligned_zeros((3, len(category)))
    by_row[2] = category[:, None]
    packed[group, :, lane], by_row[:, group, lane] = columns, [rows.offset, rows.weights, rows.outcome]
    target = IndexTarget(rows.family.kernel, packed, by_row[0], by_row[1], by_row[2], *prior, extras.known)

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

    laplace = guess if isinstance(guess, Laplace) else find_mode(density, slopes, guess)
    return hmc_chains([target] * len(start.seeds), density, laplace, conversion, start)
