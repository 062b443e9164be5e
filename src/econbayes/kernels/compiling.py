"""The decorators that compile a function with Numba, and the cache that keeps the result."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, codegen, compiler, event

Function = TypeVar("Function", bound=Callable[..., Any])

# Division by zero gives infinity or NaN, which every accept test rejects.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _LinkOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LinkOnlyCompiler(compiler.Compiler):  # type: ignore[misc]
    """Leaves a function as LLVM code for its callers to link, and makes no machine code of its own.

    Numba would optimise and assemble a kernel again at every level of calls above it, which doubles the wait.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        context = self.state.targetctx = self.state.targetctx.subtarget()
        # Numba files each function under a built-in callable of its own. Python never calls this one.
        context.get_executable = lambda *_: [].copy
        self.state.library = _LinkOnlyLibrary(context.codegen(), "kernel")


# Numba compiles a kernel again for each literal that it is passed. These two give a literal its ordinary type.
integer = cast(Callable[[int], int], np.int64)
boolean = cast(Callable[[bool], bool], np.bool_)


def kernel(function: Function) -> Function:
    """Compile a function that only compiled code calls.

    It gets no wrapper for Python, which would take longer to compile than most kernels do. Called
    from Python, it runs as plain Python.
    """
    return cast(Function, numba.extending.register_jitable(**_OPTIONS, pipeline_class=_LinkOnlyCompiler)(function))


def inline_kernel(function: Function) -> Function:
    """A kernel so short that a call would cost more than its work."""
    options = _OPTIONS | {"pipeline_class": _LinkOnlyCompiler, "forceinline": True}
    return cast(Function, numba.extending.register_jitable(**options)(function))


def kernel_by_type(kernels: Mapping[type, Any]) -> Callable[..., Any]:
    """One kernel out of several, chosen while compiling by the named tuple that is its first argument.

    Passing a kernel as an argument would do the same, but defeats Numba's cache.
    """

    def chosen(first: object, *rest: object) -> Any:
        return kernels[type(first)](first, *rest)

    options = _OPTIONS | {"pipeline_class": _LinkOnlyCompiler}
    numba.extending.overload(chosen, jit_options=options, strict=False)(lambda first, *_: kernels[first.instance_class])
    return chosen


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk where a folder is writable."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable, so every process compiles for itself
        cache = caching.FunctionCache(function)
        # Numba looks only at the function's own file, and would run stale code after a change to a callee.
        cache._cache_file._source_stamp = (cache._cache_file._source_stamp, _kernels_digest())
        dispatcher._cache = cache
    return cast(Function, dispatcher)


@functools.cache
def _kernels_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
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
