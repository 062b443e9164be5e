"""How a sweep reaches its units: it asks them for an operation, and gets sums back.

One shard does the work in place. For several, a `Dispatcher` hands the request to Python, which deals it out to threads or
to other machines and adds up the answers in a fixed order. The sweep is the same either way.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from econbayes.arrays import Floats, Integers
from econbayes.kernels.hierarchical.normal_moves import (
    draw_variances,
    record_sigmas,
    refresh_likelihood,
    set_common,
    sum_log_squares,
    sum_marginal_evidence,
    sum_squares,
)
from econbayes.kernels.hierarchical.population import Population
from econbayes.kernels.hierarchical.recording import record_units
from econbayes.kernels.hierarchical.shard import Operation, Shard
from econbayes.kernels.hierarchical.shifting import commit_trial, hold_deviations, shift_units, sum_information
from econbayes.kernels.hierarchical.unit_moves import average_approximation, evaluate_units, jump_units, move_units
from econbayes.kernels.hierarchical.units import Units, draw_labels, sum_moments
from econbayes.kernels.jit.compiling import boolean, entry_point, integer, kernel, kernel_by_type
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.likelihoods.choices import ChoicePanel
from econbayes.kernels.likelihoods.normal import NormalPanel


@by_reference
class Dispatcher(NamedTuple):
    callback: int  # the address of a C function of the operation and the number, which returns 0 unless it failed
    shape: Integers  # (3): of the array in `values`, first the one that is given and then the sums
    values: Floats


class DispatchFailed(Exception):
    """Python has the cause."""


Shards = Units | Shard | Dispatcher


@kernel
def as_sums(value: float) -> Floats:
    sums = np.zeros((1, 1, 1))
    sums[0, 0, 0] = value
    return sums


def _on_units(units: Units, population: Population, operation: Operation, number: float, given: Floats) -> Floats:
    if operation == Operation.LABELS:
        return as_sums(draw_labels(units, population))
    return sum_moments(units, len(population.weights), len(population.centre))


def _on_logit(
    panel: ChoicePanel, shard: Shard, population: Population, operation: Operation, number: float, given: Floats
) -> Floats:
    if operation == Operation.EVALUATE:
        evaluate_units(shard)
    elif operation == Operation.JUMP:
        return as_sums(jump_units(shard, population, boolean(False)))
    elif operation == Operation.MOVE:
        return as_sums(move_units(shard, population, number))
    elif operation == Operation.APPROXIMATE:
        average_approximation(shard, panel, number)
    return as_sums(0.0)


def _on_regression(
    panel: NormalPanel, shard: Shard, population: Population, operation: Operation, number: float, given: Floats
) -> Floats:
    if operation == Operation.EVALUATE:
        refresh_likelihood(shard, panel)
    elif operation == Operation.JUMP:
        return as_sums(jump_units(shard, population, boolean(True)))
    elif operation == Operation.VARIANCES:
        return as_sums(draw_variances(shard, panel, number, given[0, 0, 0]))
    elif operation == Operation.SQUARES:
        return as_sums(sum_squares(shard, panel))
    elif operation == Operation.LOG_SQUARES:
        return as_sums(sum_log_squares(shard, panel, number, given[0, 0, 0]))
    elif operation == Operation.EVIDENCE:
        return sum_marginal_evidence(shard, population)
    elif operation == Operation.SET_COMMON:
        set_common(shard, population)
    elif operation == Operation.RECORD:
        record_sigmas(shard, panel, int(number))
    return as_sums(0.0)


_on_panel: Callable[..., Floats] = kernel_by_type({ChoicePanel: _on_logit, NormalPanel: _on_regression})


def _on_shard(shard: Shard, population: Population, operation: Operation, number: float, given: Floats) -> Floats:
    if np.isnan(shard.likelihood.value[0, 0]):
        _on_panel(shard.panel, shard, population, Operation.EVALUATE, number, given)
    if operation == Operation.LABELS or operation == Operation.MOMENTS:
        return ask_with(shard.units, population, operation, number, given)
    if operation == Operation.HOLD:
        hold_deviations(shard, population)
        return sum_information(shard, len(population.weights))
    if operation == Operation.INFORMATION:
        return sum_information(shard, integer(1))
    if operation == Operation.CARRY_DEVIATIONS:
        return shift_units(shard, shard.trial.deviations, given, number)
    if operation == Operation.CARRY_SHARED:
        return shift_units(shard, shard.units.regressors, given, number)
    if operation == Operation.COMMIT:
        commit_trial(shard, given)
    elif operation == Operation.RECORD:
        record_units(shard.units, shard.record, int(number))
    return _on_panel(shard.panel, shard, population, operation, number, given)


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing: Any, address: Any, operation: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64), ir.DoubleType()])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.int64(types.int64, types.int64, types.float64), emit


def _on_relay(relay: Dispatcher, population: Population, operation: Operation, number: float, given: Floats) -> Floats:
    shape, values, flat = relay.shape, relay.values, given.ravel()
    shape[0], shape[1], shape[2] = given.shape
    for at in range(len(flat)):
        values[at] = flat[at]
    if _call(relay.callback, operation.value, number):
        raise DispatchFailed
    sums = np.zeros((shape[0], shape[1], shape[2]))
    flat = sums.ravel()
    for at in range(len(flat)):
        flat[at] = values[at]
    return sums


ask_with: Callable[[Shards, Population, Operation, float, Floats], Floats] = kernel_by_type(
    {Units: _on_units, Shard: _on_shard, Dispatcher: _on_relay}
)


@kernel
def ask(shards: Shards, population: Population, operation: Operation, number: float) -> Floats:
    """For an operation that is given no array."""
    return ask_with(shards, population, operation, number, population.precision[:0])


@entry_point
def serve(shard: Shard, population: Population, operation: Any, number: float, given: Floats) -> Floats:
    """One shard's part of a relayed request."""
    return ask_with(shard, population, operation, number, given)
