"""Moves between the peaks of a posterior, each of which has a normal approximation.

With q the mixture of those normals, a point is given peak k with probability qₖ / q. A jump takes it to the place that
it would have about another peak, and is accepted by the change in posterior / q (Wang, Jones and Meng, 2022).
"""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.math.hmc import drift
from econbayes.kernels.math.random import Stream, draw_uniform


class PeakTable(NamedTuple):
    modes: Floats  # (peak, parameter)
    metrics: Floats  # (peak, parameter, parameter): lower Cholesky factors of the curvatures
    shares: Floats  # they add up to 1


@kernel
def _scores(peaks: PeakTable, peak: int, point: Floats) -> Floats:
    scores = np.zeros(len(point))
    for i in range(len(point)):
        for j in range(i + 1):
            scores[j] += peaks.metrics[peak, i, j] * (point[i] - peaks.modes[peak, i])
    return scores


@kernel
def assign(peaks: PeakTable, point: Floats, chances: Floats) -> float:
    """Write the probability of each peak, and return log q up to a constant."""
    highest, mass = -np.inf, 0.0
    for peak in range(len(chances)):
        scores, chances[peak] = _scores(peaks, peak, point), np.log(peaks.shares[peak])
        for k in range(len(point)):
            chances[peak] += np.log(peaks.metrics[peak, k, k]) - scores[k] ** 2 / 2
        highest = max(highest, chances[peak])
    for peak in range(len(chances)):
        chances[peak] = np.exp(chances[peak] - highest)
        mass += chances[peak]
    for peak in range(len(chances)):
        chances[peak] /= mass
    return float(highest + np.log(mass))


@kernel
def draw_peak(stream: Stream, chances: Floats) -> int:
    left = draw_uniform(stream)
    for peak in range(len(chances) - 1):
        left -= chances[peak]
        if left < 0:
            return peak
    return len(chances) - 1


@kernel
def carry(peaks: PeakTable, start: int, end: int, point: Floats, out: Floats) -> None:
    for k in range(len(point)):
        out[k] = peaks.modes[end, k]
    drift(out, peaks.metrics[end], _scores(peaks, start, point), 1.0)
