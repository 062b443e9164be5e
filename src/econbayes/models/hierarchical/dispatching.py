"""Python's end of a `Dispatcher`: it takes a compiled sweep's operations to the shards, and adds up their answers."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from econbayes.arrays import Floats
from econbayes.inference.executors.threads import Executor
from econbayes.kernels.hierarchical.operations import OPERATIONS, Dispatcher, DispatchFailed
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.hierarchical.shifting import START, hold_deviations, shift_units
from econbayes.models.hierarchical.shards import HeldShard, Request

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def _arguments(code: int, dispatcher: Dispatcher, population: Population) -> Iterator[Any]:
    """Copies, since the request may wait while the sweep goes on."""
    kinds = list(OPERATIONS[code].__annotations__.values())[1:-1]
    for kind, number in zip(kinds, dispatcher.numbers, strict=False):
        if kind is Population:
            yield Population._make(array.copy() for array in population)
        elif kind is Floats:
            yield dispatcher.values[: dispatcher.shape.prod()].reshape(dispatcher.shape).copy()
        else:
            yield kind(number)


class _RequestBatch:
    """Every trip to the shards costs time, so an operation that returns nothing waits for one that does."""

    def __init__(self, executor: Executor, chain: int) -> None:
        self._executor, self._chain = executor, chain
        self._waiting: list[Request] = []
        self._start: Floats | None = None

    def answer(self, request: Request) -> Any:
        function = request.operation
        if function is shift_units and self._start is not None:
            sums, self._start = self._start, None
            return sums
        self._waiting.append(request)
        if function.__annotations__["return"] is None:
            return 0.0
        if function is not hold_deviations:
            return self.send(1)[0]
        # The start of a trajectory always follows, and its shift is zero.
        n_components, size = request.arguments[0].mean.shape
        self._waiting.append(Request(shift_units, (np.zeros((n_components, size + 1, size)), True, START)))
        sums, self._start = self.send(2)
        return sums

    def send(self, count: int) -> list[Any]:
        """Returns the sums of the last few requests, added in the shards' order."""
        requests, self._waiting = self._waiting, []
        answers = self._executor.call(HeldShard.perform, self._chain, requests) if requests else []
        with np.errstate(over="ignore", invalid="ignore"):  # as in a trajectory that diverges, and will be rejected
            return [sum((answer[at] for answer in answers[1:]), answers[0][at]) for at in range(-count, 0)]


@contextmanager
def dispatch_to(executor: Executor, chain: int, population: Population, n_extra: int) -> Iterator[Dispatcher]:
    batch = _RequestBatch(executor, chain)
    errors: list[BaseException] = []

    def answer(code: int) -> int:
        try:
            sums = np.asarray(batch.answer(Request(OPERATIONS[code], tuple(_arguments(code, dispatcher, population)))))
            dispatcher.shape[: sums.ndim], dispatcher.values[: sums.size] = sums.shape, sums.ravel()
        except BaseException as error:  # no exception passes through compiled code
            errors.append(error)
        return len(errors)

    callback = _CALLBACK(answer)
    address = ctypes.cast(callback, ctypes.c_void_p).value or 0
    values = len(population.weights) * (sum(population.shared.shape) + len(population.factors) + n_extra + 2) ** 2
    dispatcher = Dispatcher(address, np.zeros(8), np.zeros(3, np.int64), np.zeros(values))
    try:
        yield dispatcher
    except DispatchFailed:
        raise errors[0] from errors[0].__cause__
    batch.send(0)
