"""Annealing of one version of a best–worst design, so that all pairs of items meet equally often."""

import math

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.jit.compiling import entry_point, kernel
from econbayes.kernels.math.random import Stream, draw_uniform

_COLDEST = 0.1


@kernel
def _replace(question: Integers, position: int, item: int, meetings: Floats, penalties: Floats) -> float:
    """Returns the change in the cost."""
    change, old = 0.0, question[position]
    for at in range(len(question)):
        if at != position:
            for one, sign in (old, -1.0), (item, 1.0):
                other = question[at]
                change += sign * (2 * meetings[min(one, other), max(one, other)] + sign + penalties[one, other])
                meetings[min(one, other), max(one, other)] += sign
    question[position] = item
    return change


@entry_point
def anneal(questions: Integers, penalties: Floats, stream: Stream, steps: int, heat: float) -> None:
    """Swap items between `questions` to lower the sum over pairs of c² + penalty · c, for their c meetings."""
    (count, size), meetings, current = questions.shape, np.zeros(penalties.shape), questions.copy()
    for question in questions:
        for j in range(size):
            for k in range(j):
                meetings[min(question[j], question[k]), max(question[j], question[k])] += 1
    cost = lowest = 0.0
    for step in range(steps):
        first, j = divmod(int(draw_uniform(stream) * count * size), size)
        second, k = divmod(int(draw_uniform(stream) * count * size), size)
        one, other = current[first, j], current[second, k]
        change = _replace(current[first], j, other, meetings, penalties)
        change += _replace(current[second], k, one, meetings, penalties)
        if change > -math.log(draw_uniform(stream)) * (heat + (_COLDEST - heat) * step / steps):
            _replace(current[second], k, other, meetings, penalties)
            _replace(current[first], j, one, meetings, penalties)
            continue
        if (cost := cost + change) < lowest - 1e-9:
            lowest = cost
            for at in range(count * size):
                questions[at // size, at % size] = current[at // size, at % size]
