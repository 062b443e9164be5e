"""Markov chains on a finite set of states."""

import bisect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csgraph

from econbayes.arguments import generator, whole_number
from econbayes.arrays import Floats
from econbayes.errors import ModelError, listing, suggestion

_ROUNDING = 1e-8


class MarkovChain:
    """`matrix[i, j]` is the probability of a step from state i to state j.

    `states` names them; by default they are a frame's labels, or 0, 1, …. A `start` is a state, or a list of each
    state's probability.
    """

    def __init__(self, matrix: ArrayLike | pd.DataFrame, states: Sequence[Hashable] | None = None) -> None:
        if isinstance(matrix, pd.DataFrame):
            if set(matrix.index) != set(matrix.columns):
                raise ModelError("The frame's rows and columns must be labelled with the same states.")
            states, matrix = list(matrix.index) if states is None else states, matrix[matrix.index]
        try:
            values = np.array(matrix, dtype=float)
        except (TypeError, ValueError):
            raise ModelError("The transition matrix must hold numbers, in rows of equal length.") from None
        if values.ndim != 2 or not 0 < len(values) == values.shape[1]:
            raise ModelError(f"The transition matrix must be square, not of shape {values.shape}.")
        self.states = pd.Index(range(len(values)) if states is None else list(states))
        if len(self.states) != len(values) or not self.states.is_unique:
            raise ModelError(f"states must be {len(values)} different names.")
        by_column = " Its columns do sum to one, so it may need transposing." * np.allclose(values.sum(axis=0), 1)
        self.matrix = np.array(
            [
                _probabilities(row, f"Row {state!r} of the matrix", by_column)
                for state, row in zip(self.states.tolist(), values, strict=True)
            ]
        )
        self._class_of = csgraph.connected_components(self.matrix > 0, connection="strong")[1]

    @property
    def irreducible(self) -> bool:
        """Whether every state can be reached from every other."""
        return not self._class_of.any()

    def _closed_class(self, lack: str) -> Any:
        """The states that the chain ends up among."""
        source, target = np.nonzero(self.matrix)
        closed = np.setdiff1d(self._class_of, self._class_of[source[self._class_of[source] != self._class_of[target]]])
        if len(closed) > 1:
            groups = listing(self.states[self._class_of == closed_class].tolist() for closed_class in closed)
            raise ModelError(
                f"The chain has no one {lack}: it never leaves any of {groups}. Study each group on its own."
            )
        return np.flatnonzero(self._class_of == closed[0])

    @property
    def period(self) -> int:
        """The greatest common divisor of the times at which the chain can return to a state. 1 is aperiodic."""
        inside = self._closed_class("period")
        steps = self.matrix[np.ix_(inside, inside)] > 0
        depth = csgraph.shortest_path(steps, unweighted=True, indices=0).astype(int)
        (source, target) = np.nonzero(steps)
        return int(np.gcd.reduce(depth[source] + 1 - depth[target]))

    def stationary(self) -> "pd.Series[float]":
        """The distribution that a step leaves unchanged."""
        inside = self._closed_class("stationary distribution")
        # Grassmann, Taksar and Heyman's elimination never subtracts, so it is accurate however rare some steps are.
        reduced, weights, result = self.matrix[np.ix_(inside, inside)], np.ones(len(inside)), np.zeros(len(self.states))
        for last in range(len(inside) - 1, 0, -1):
            reduced[:last, last] /= reduced[last, :last].sum()
            reduced[:last, :last] += np.outer(reduced[:last, last], reduced[last, :last])
        for last in range(1, len(inside)):
            weights[last] = weights[:last] @ reduced[:last, last]
        result[inside] = weights / weights.sum()
        return pd.Series(result, self.states)

    def distribution(self, steps: int, start: Any) -> "pd.Series[float]":
        """After so many steps."""
        result, power, steps = self._start(start), self.matrix, whole_number("steps", steps, 0)
        while steps:
            result, power, steps = result @ power if steps % 2 else result, power @ power, steps // 2
            power /= power.sum(axis=1, keepdims=True)  # or rounding would grow with the steps
        return pd.Series(result, self.states)

    def simulate(self, steps: int, start: Any = None, seed: int | None = None) -> "pd.Series[Any]":
        """A path of the start and so many steps. By default it starts from the stationary distribution."""
        first = self.stationary().to_numpy() if start is None else self._start(start)
        sums = np.cumsum(np.vstack([self.matrix, first]), axis=1)
        cumulative, path = (sums / sums[:, -1:]).tolist(), [-1]
        for uniform in generator(seed).random(whole_number("steps", steps, 0) + 1).tolist():
            path.append(bisect.bisect(cumulative[path[-1]], uniform))
        return pd.Series(self.states[path[1:]])

    def ergodic_average(
        self,
        function: Callable[[Any], float] | Mapping[Any, float],
        steps: int,
        start: Any = None,
        seed: int | None = None,
    ) -> "pd.Series[float]":
        """The running average of a function of the state along one path. It tends to the stationary mean."""
        values = {state: function(state) if callable(function) else function[state] for state in self.states}
        return self.simulate(steps, start, seed).map(values).astype(float).expanding().mean()

    def _start(self, start: Any) -> Floats:
        if isinstance(start, Hashable):
            if start not in self.states:
                raise ModelError(f"The chain has no state {start!r}. {suggestion(start, self.states.tolist())}")
            return np.array([state == start for state in self.states], dtype=float)
        values = np.asarray(
            pd.Series(start).reindex(self.states, fill_value=0) if isinstance(start, Mapping | pd.Series) else start,
            dtype=float,
        )
        if values.shape != (len(self.states),):
            raise ModelError(f"start must be a state, or {len(self.states)} probabilities.")
        return _probabilities(values, "The start")


def _probabilities(values: Floats, what: str, hint: str = "") -> Floats:
    if not (values >= 0).all():
        raise ModelError(f"{what} has a negative or missing probability.")
    if abs(values.sum() - 1) > _ROUNDING:
        raise ModelError(f"{what} sums to {values.sum():.9g}, not to one.{hint}")
    return values / float(values.sum())
