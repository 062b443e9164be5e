"""How a sweep reaches its units: it calls an operation, which works on a shard and returns sums over its units.

An operation is a kernel whose first argument is a shard. Given a `Dispatcher` in its place, the same call goes to
Python, which runs the kernel on every shard, in threads or on other machines, and adds up the answers.
"""

import zlib
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from econbayes.arrays import Floats, Integers
from econbayes.kernels.jit.compiling import KERNEL_OPTIONS, kernel
from econbayes.kernels.jit.references import by_reference

Arguments = ParamSpec("Arguments")
Sums = TypeVar("Sums")
Shards = Any  # one `Shard`, or a `Dispatcher`
OPERATIONS: dict[int, Callable[..., Any]] = {}  # by a code that is the same in every process


@by_reference
class Dispatcher(NamedTuple):
    callback: int  # the address of a C function of an operation's code, which returns 0 unless it failed
    numbers: Floats  # the arguments that are numbers, each at its position after the shard
    shape: Integers  # (3): of the array in `values`, first the one that is given and then the sums
    values: Floats


class DispatchFailed(Exception):
    """Python has the cause."""


def operation(function: Callable[Concatenate[Any, Arguments], Sums]) -> Callable[Concatenate[Shards, Arguments], Sums]:
    """After its shard it may take the population, numbers and one array. It returns nothing, a float or an array.

    An array has three axes.
    """
    OPERATIONS[code := zlib.crc32(function.__name__.encode())] = function
    receive = _receive_array if function.__annotations__["return"] is Floats else _receive_number

    def dispatched(dispatcher: Dispatcher, *arguments: Any) -> Any:
        _send(dispatcher, 0, arguments)
        if _call(dispatcher.callback, code):
            raise DispatchFailed
        return receive(dispatcher)

    dispatched.__qualname__ = f"dispatch_{function.__name__}"  # since the linker goes by names
    choose = overload(function, KERNEL_OPTIONS, strict=False)
    choose(lambda first, *_: dispatched if first.instance_class is Dispatcher else function)
    return function


def _send(dispatcher: Dispatcher, position: int, arguments: tuple[Any, ...]) -> None:
    """Leave the arguments where Python finds them. It has the population already."""


@overload(_send, KERNEL_OPTIONS, strict=False)  # type: ignore[untyped-decorator]
def _compile_send(dispatcher: Any, position: Any, arguments: Any) -> Callable[..., None]:
    if not len(arguments):
        return lambda dispatcher, position, arguments: None
    is_array, is_number = isinstance(arguments[0], types.Array), isinstance(arguments[0], types.Number | types.Boolean)
    write = _write_array if is_array else _write_number if is_number else _write_nothing

    def send(dispatcher: Dispatcher, position: int, arguments: tuple[Any, ...]) -> None:
        write(dispatcher, position, arguments[0])
        _send(dispatcher, position + 1, arguments[1:])

    return send


@kernel
def _write_nothing(dispatcher: Dispatcher, position: int, population: object) -> None:
    pass


@kernel
def _write_number(dispatcher: Dispatcher, position: int, number: float) -> None:
    dispatcher.numbers[position] = number


@kernel
def _write_array(dispatcher: Dispatcher, position: int, array: Floats) -> None:
    shape, flat = dispatcher.shape, array.ravel()
    shape[0], shape[1], shape[2] = array.shape
    for at in range(len(flat)):
        dispatcher.values[at] = flat[at]


@kernel
def _receive_number(dispatcher: Dispatcher) -> Any:
    return dispatcher.values[0]


@kernel
def _receive_array(dispatcher: Dispatcher) -> Any:
    sums = np.zeros((dispatcher.shape[0], dispatcher.shape[1], dispatcher.shape[2]))
    flat = sums.ravel()
    for at in range(len(flat)):
        flat[at] = dispatcher.values[at]
    return sums


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing: Any, address: Any, code: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.int64(types.int64, types.int64), emit
