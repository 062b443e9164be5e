"""Python's end of a `Dispatcher`: it takes a compiled sweep's requests to an executor's shards, and adds up their answers."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from econbayes.arrays import Floats
from econbayes.inference.executors.threads import Executor
from econbayes.kernels.hierarchical.operations import Dispatcher, DispatchFailed
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.hierarchical.shard import Operation
from econbayes.kernels.hierarchical.shifting import START
from econbayes.models.hierarchical.shards import Request

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_double)
_UNANSWERED = (Operation.APPROXIMATE, Operation.COMMIT, Operation.RECORD, Operation.SET_COMMON)


class _Errands:
    """Every trip to the shards costs time, so some requests go along with others."""

    def __init__(self, executor: Executor, chain: int, population: Population) -> None:
        self._executor, self._chain, self._population = executor, chain, population
        self._waiting: list[Request] = []
        self._start: Floats | None = None

    def answer(self, operation: int, number: float, given: Floats) -> Floats:
        if operation == Operation.CARRY_DEVIATIONS and number == START and self._start is not None:
            sums, self._start = self._start, None
            return sums
        population = Population._make(array.copy() for array in self._population)
        self._waiting.append((population, operation, number, given.copy()))
        if operation in _UNANSWERED:
            return np.zeros((1, 1, 1))
        if operation != Operation.HOLD:
            return self.send(1)[0]
        # The start of a trajectory always follows, and its shift is zero.
        n_components, size = population.mean.shape
        self._waiting.append(
            (population, Operation.CARRY_DEVIATIONS.value, START, np.zeros((n_components, size + 1, size)))
        )
        sums, self._start = self.send(2)
        return sums

    def send(self, count: int) -> list[Floats]:
        """Returns the sums of the last few requests."""
        requests, self._waiting = self._waiting, []
        answers = self._executor.call("perform", self._chain, requests) if requests else []
        return [sum((own[at] for own in answers[1:]), answers[0][at]) for at in range(-count, 0)]


@contextmanager
def dispatch_to(executor: Executor, chain: int, population: Population) -> Iterator[Dispatcher]:
    errands, errors = _Errands(executor, chain, population), []
    shape, values = np.zeros(3, np.int64), np.zeros(len(population.weights) * sum(population.shared.shape) ** 2)

    def answer(operation: int, number: float) -> int:
        try:
            sums = errands.answer(operation, number, values[: shape.prod()].reshape(shape))
            shape[:], values[: sums.size] = sums.shape, sums.ravel()
        except BaseException as error:  # no exception passes through compiled code
            errors.append(error)
        return len(errors)

    callback = _CALLBACK(answer)
    try:
        yield Dispatcher(ctypes.cast(callback, ctypes.c_void_p).value or 0, shape, values)
    except DispatchFailed:
        raise errors[0] from errors[0].__cause__
    errands.send(0)
