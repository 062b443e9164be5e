"""The decorators that compile a function with Numba, and the cache that keeps the result.

The cache's key overrides private names of Numba's, which tests/kernels/test_compiling.py lists. With
ECONBAYES_LINK_ONLY=0 in the environment, Numba's own compiler takes the place of `linking`, and is slower.
"""

import functools
import gc
import hashlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event
from numba.core.typing import templates

from econbayes.kernels.jit.linking import EntryCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Division by zero gives infinity or NaN, which every accept test rejects.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_IS_PLAIN = os.environ.get("ECONBAYES_LINK_ONLY") == "0"
KERNEL_OPTIONS = _OPTIONS | {"_nrt": True} | ({} if _IS_PLAIN else {"pipeline_class": KernelCompiler})
_ENTRY_OPTIONS = _OPTIONS | ({} if _IS_PLAIN else {"pipeline_class": EntryCompiler})
_DISPATCHERS: list[Any] = []  # Numba's types do not keep them alive

# Numba compiles a kernel again for each literal that it is passed. These two give a literal its ordinary type.
integer = cast(Callable[[int], int], np.int64)
boolean = cast(Callable[[bool], bool], np.bool_)
# An index that may be negative is tested at every use, which keeps a loop from being vectorised.
unsigned = cast(Callable[[int], int], np.uint64)


def _jitable(function: Function, is_inline: bool) -> Function:
    """As Numba's `register_jitable`, which would compile it again for every kind of caller."""
    _DISPATCHERS.append(numba.njit(**KERNEL_OPTIONS, no_cpython_wrapper=True, forceinline=is_inline)(function))
    templates.infer_global(function, numba.types.Dispatcher(_DISPATCHERS[-1]))
    return function


def kernel(function: Function) -> Function:
    """Compile a function that only compiled code calls.

    It gets no wrapper for Python, which would take longer to compile than most kernels do. Called
    from Python, it runs as plain Python, unless it uses `simd`.
    """
    return _jitable(function, is_inline=False)


def inline_kernel(function: Function) -> Function:
    """A kernel so short that a call would cost more than its work."""
    return _jitable(function, is_inline=True)


def kernel_by_type(kernels: Mapping[type, Any]) -> Callable[..., Any]:
    """One kernel out of several, chosen while compiling by the named tuple that is its first argument.

    Passing a kernel as an argument would do the same, but defeats Numba's cache.
    """

    def chosen(first: object, *rest: object) -> Any:
        return kernels[type(first)](first, *rest)

    numba.extending.overload(chosen, KERNEL_OPTIONS, strict=False)(lambda first, *_: kernels[first.instance_class])
    return chosen


class PluginKernel:
    """A kernel from outside this package's `kernels`, which compiled code takes as a value and runs by `call_plugin`.

    Its Numba type is its name and a digest of its file. Callers are therefore compiled, and cached, for each anew.
    """

    by_name: ClassVar[dict[str, Callable[..., Any]]] = {}

    def __init__(self, function: Callable[..., Any]) -> None:
        digest = hashlib.sha256(Path(inspect.getfile(function)).read_bytes()).hexdigest()
        self.name = f"{function.__module__}.{function.__name__}.{digest[:12]}"
        self.by_name[self.name] = inline_kernel(function)


def call_plugin(plugin: PluginKernel, *arguments: Any) -> Any:
    return plugin.by_name[plugin.name](*arguments)


def _compile_plugin(plugin: Any, *arguments: Any) -> Callable[..., Any]:
    function = PluginKernel.by_name[plugin.name]
    return lambda plugin, *arguments: function(*arguments)


class _PluginType(numba.types.Opaque):  # type: ignore[misc]
    pass


numba.extending.typeof_impl.register(PluginKernel)(lambda plugin, _: _PluginType(plugin.name))
numba.extending.register_model(_PluginType)(numba.extending.models.OpaqueModel)
numba.extending.unbox(_PluginType)(lambda kind, value, c: numba.extending.NativeValue(c.context.get_dummy_value()))
numba.extending.overload(call_plugin, KERNEL_OPTIONS | {"forceinline": True}, strict=False)(_compile_plugin)


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk where a folder is writable."""
    dispatcher = numba.njit(**_ENTRY_OPTIONS)(function)
    dispatcher.compile = _without_collecting()(dispatcher.compile)
    with suppress(RuntimeError):  # no folder is writable, so every process compiles for itself
        cache = caching.FunctionCache(function)
        # Numba looks only at the function's own file, and would run stale code after a change to a callee. It
        # compares this version before it unpickles an entry, whose types may no longer exist.
        cache._cache_file._version = (numba.__version__, cache._cache_file._source_stamp, kernels_digest())
        dispatcher._cache = cache
    return cast(Function, dispatcher)


def machine_code(function: Any, *arguments: Any) -> Callable[..., Any]:
    """An entry point as compiled for these arguments. It takes later ones to be of the same types, and checks none."""
    return cast(Callable[..., Any], function.compile(tuple(map(numba.typeof, arguments))))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """The garbage collector would spend a seventh of the time to compile, and find little."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
def kernels_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@contextmanager
def watch_compiler(on_start: Callable[[], None]) -> Iterator[None]:
    """Call `on_start` whenever a function is not in the cache and has to be compiled."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            on_start()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
