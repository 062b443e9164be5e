"""Numba's compiler, changed so that many small kernels compile quickly into one entry point.

This overrides private names of Numba's, which tests/kernels/test_compiling.py lists.
"""

from typing import Any

import numba
from llvmlite.binding import Linkage
from numba.core import codegen, compiler, compiler_machinery, ir, typed_passes

_MOST_INLINED_BLOCKS = 24  # a copy of a longer kernel saves little, and must be optimised again
_VIEWING = {"getattr", "getitem", "static_getitem", "build_tuple", "exhaust_iter", "cast", "pair_first"}


class _LinkOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Holds one kernel's code and the list of its callees, until a function with machine code needs them all."""

    def add_ir_module(self, module: Any) -> None:
        """Our loops are short, and unrolling one for an unknown count costs more to enter than it saves."""
        hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        loop = module.add_metadata([hint, hint])
        loop.operands = (loop, hint)  # LLVM knows a loop's hints by their naming themselves
        for function in module.functions:
            function.attributes.alignstack = 64  # or a vector that leaves the registers may straddle two cache lines
            if len(function.blocks) > _MOST_INLINED_BLOCKS and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
            for block in function.blocks:
                if block.terminator.opname == "br":
                    block.terminator.set_metadata("llvm.loop", loop)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return _linked(self._final_module.clone(), self._linking_libraries, exported=set())


class _EntryLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def finalize(self) -> None:
        """Links all callees in one go, since they share many of theirs."""
        own = {function.name for function in self._final_module.functions if not function.is_declaration}
        _linked(self._final_module, self._linking_libraries, exported=own)
        self._linking_libraries.clear()
        super().finalize()


def _linked(module: Any, callees: list[Any], exported: set[str]) -> Any:
    libraries = list(dict.fromkeys(callees))
    for library in libraries:
        if isinstance(library, _LinkOnlyLibrary):
            libraries += [callee for callee in dict.fromkeys(library._linking_libraries) if callee not in libraries]
    # The linker skips a function of an ordinary library unless a caller is already there.
    for library in sorted(libraries, key=lambda candidate: not isinstance(candidate, _LinkOnlyLibrary)):
        code = library._final_module if isinstance(library, _LinkOnlyLibrary) else library._get_module_for_linking()
        module.link_in(code, preserve=True)
    for function in module.functions:
        if not function.is_declaration and function.linkage == Linkage.external and function.name not in exported:
            function.linkage = Linkage.linkonce_odr
    return module


class _QuickFlags(compiler.Flags):  # type: ignore[misc]
    """They are part of the key of every operator that Numba looks up, and its own comparison lists all defaults."""

    def __eq__(self, other: Any) -> bool:
        return bool(self._values == other._values)

    def __hash__(self) -> int:
        return 0


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=True)
class _SpareCounting(compiler_machinery.AnalysisPass):  # type: ignore[misc]
    """A kernel that makes no array and returns none need not count references, which is slow to run and to compile."""

    _name = "spare_counting"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        assignments = (line for block in state.func_ir.blocks.values() for line in block.find_insts(ir.Assign))
        made = [
            state.typemap[line.target.name]
            for line in assignments
            if isinstance(line.value, ir.Expr) and line.value.op not in _VIEWING
        ]
        kinds = (part for kind in (state.return_type, *made) for part in _parts_of(kind))
        state.targetctx.enable_nrt = any(isinstance(kind, numba.types.Array) for kind in kinds)
        vars(state.targetctx).pop("nrt", None)  # which was made under the old setting
        return False


def _parts_of(kind: Any) -> list[Any]:
    return [part for entry in kind for part in _parts_of(entry)] if isinstance(kind, numba.types.BaseTuple) else [kind]


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    """Leaves a function as LLVM code for its callers to link, and makes no machine code of its own.

    Numba would link, optimise and assemble a kernel again at every level of calls above it, which triples the wait.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.flags = _QuickFlags(self.state.flags)
        context = self.state.targetctx = self.state.targetctx.subtarget()
        # Numba files each function under a built-in callable of its own. Python never calls this one.
        context.get_executable = lambda *_: [].copy
        self.state.library = _LinkOnlyLibrary(context.codegen(), "kernel")

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.add_pass_after(_SpareCounting, typed_passes.IRLegalization)
        pipeline.finalize()
        return [pipeline]


class EntryCompiler(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _EntryLibrary(self.state.targetctx.codegen(), "entry")
        self.state.library.enable_object_caching()
