"""The decorators that compile a function with Numba, and the cache that keeps the result.

Link-only compiling and the cache's key override private names of Numba's, which tests/kernels/test_compiling.py lists.
With ECONBAYES_LINK_ONLY=0 in the environment, kernels go through Numba's own compiler instead, which is slower.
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
from llvmlite.binding import Linkage
from numba.core import caching, codegen, compiler, event

Function = TypeVar("Function", bound=Callable[..., Any])

# Division by zero gives infinity or NaN, which every accept test rejects.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _LinkOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Holds one kernel's code and the list of its callees, until a function with machine code needs them all."""

    def add_ir_module(self, module: Any) -> None:
        """Our loops are short, and unrolling one for an unknown count costs more to enter than it saves."""
        hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        loop = module.add_metadata([hint, hint])
        loop.operands = (loop, hint)  # LLVM knows a loop's hints by their naming themselves
        for function in module.functions:
            function.attributes.alignstack = 64  # or a vector that leaves the registers may straddle two cache lines
            for block in function.blocks:
                if block.terminator.opname == "br":
                    block.terminator.set_metadata("llvm.loop", loop)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        module, libraries = self._final_module.clone(), [self]
        for library in libraries:
            if isinstance(library, _LinkOnlyLibrary):
                libraries += [callee for callee in dict.fromkeys(library._linking_libraries) if callee not in libraries]
        # The linker skips a function of an ordinary library unless a caller is already there.
        for library in sorted(libraries[1:], key=lambda candidate: not isinstance(candidate, _LinkOnlyLibrary)):
            code = library._final_module if isinstance(library, _LinkOnlyLibrary) else library._get_module_for_linking()
            module.link_in(code, preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.linkonce_odr
        return module


class _LinkOnlyCompiler(compiler.Compiler):  # type: ignore[misc]
    """Leaves a function as LLVM code for its callers to link, and makes no machine code of its own.

    Numba would link, optimise and assemble a kernel again at every level of calls above it, which triples the wait.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        context = self.state.targetctx = self.state.targetctx.subtarget()
        # Numba files each function under a built-in callable of its own. Python never calls this one.
        context.get_executable = lambda *_: [].copy
        self.state.library = _LinkOnlyLibrary(context.codegen(), "kernel")


KERNEL_OPTIONS = _OPTIONS | (
    {} if os.environ.get("ECONBAYES_LINK_ONLY") == "0" else {"pipeline_class": _LinkOnlyCompiler}
)

# Numba compiles a kernel again for each literal that it is passed. These two give a literal its ordinary type.
integer = cast(Callable[[int], int], np.int64)
boolean = cast(Callable[[bool], bool], np.bool_)
# An index that may be negative is tested at every use, which keeps a loop from being vectorised.
unsigned = cast(Callable[[int], int], np.uint64)


def kernel(function: Function) -> Function:
    """Compile a function that only compiled code calls.

    It gets no wrapper for Python, which would take longer to compile than most kernels do. Called
    from Python, it runs as plain Python, unless it uses `simd`.
    """
    return cast(Function, numba.extending.register_jitable(**KERNEL_OPTIONS)(function))


def inline_kernel(function: Function) -> Function:
    """A kernel so short that a call would cost more than its work."""
    return cast(Function, numba.extending.register_jitable(**KERNEL_OPTIONS, forceinline=True)(function))


def leaf_kernel(function: Function) -> Function:
    """A kernel that, like those it calls, makes no array and returns none. It is spared the counting of references."""
    return cast(Function, numba.extending.register_jitable(**KERNEL_OPTIONS, _nrt=False)(function))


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
    dispatcher = numba.njit(**_OPTIONS)(function)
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
