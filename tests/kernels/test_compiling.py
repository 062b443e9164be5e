import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import base, caching, codegen, compiler
from numba.core.runtime import _nrt_python, rtsys
from numba.np import arrayobj

import econbayes
from econbayes.kernels.jit.compiling import kernel

LIBRARY = codegen.JITCPUCodegen("test").create_library("test")
CALLER = """
from econbayes.kernels.jit.compiling import entry_point, watch_compiler
from econbayes.kernels.math.hmc import kick_share
from econbayes.kernels.hierarchical.interweaving import InterweavingTuning

@entry_point
def share(tuning):
    return kick_share(0, tuning.steps)

compiled = []
with watch_compiler(lambda: compiled.append(True)):
    print(share(InterweavingTuning(3, 0)), bool(compiled))
"""


def run(folder, prelude=""):
    if not (folder / "caller.py").exists():
        (folder / "caller.py").write_text(prelude + CALLER)
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    return subprocess.check_output([sys.executable, "-B", "caller.py"], cwd=folder, env=environment, text=True).split()


def test_the_cache_serves_a_new_process_until_a_callee_changes(tmp_path):
    shutil.copytree(
        Path(econbayes.__file__).parent, tmp_path / "econbayes", ignore=shutil.ignore_patterns("__pycache__")
    )
    assert run(tmp_path) == ["0.5", "True"]
    assert run(tmp_path) == ["0.5", "False"]
    callee = tmp_path / "econbayes/kernels/math/hmc.py"
    callee.write_text(callee.read_text().replace("return 0.5 if", "return 0.25 if"))
    assert run(tmp_path) == ["0.25", "True"]
    moved = tmp_path / "econbayes/kernels/hierarchical/interweaving.py"
    moved.write_text(moved.read_text().replace("InterweavingTuning", "Renamed") + "InterweavingTuning = Renamed\n")
    assert run(tmp_path) == ["0.25", "True"]
    moved.write_text(moved.read_text().replace("Renamed", "Again"))
    assert run(tmp_path) == ["0.25", "True"]


@pytest.mark.parametrize(
    ("owner", "names"),
    [
        (codegen.JITCodeLibrary, ["add_ir_module", "_optimize_functions", "_get_module_for_linking", "finalize"]),
        (base.BaseContext, ["get_executable", "get_preferred_array_alignment", "subtarget", "nrt", "enable_nrt"]),
        (compiler.Flags(), ["_values"]),
        (arrayobj, ["_empty_nd_impl"]),
        (LIBRARY, ["_finalized", "_final_module", "_linking_libraries", "_codegen"]),
        (LIBRARY._codegen, ["_data_layout"]),
        (numba.njit(run), ["_cache", "compile"]),
        (caching.FunctionCache(run)._cache_file, ["_version", "_source_stamp"]),
    ],
)
def test_numba_still_has_the_private_names_that_we_use_or_override(owner, names):
    assert [name for name in names if not hasattr(owner, name)] == []


def test_a_fit_is_the_same_without_link_only_compiling(tmp_path):
    script = "import support, econbayes as eb; print(eb.Probit('probit ~ x', support.outcomes()).fit(seed=1).summary())"
    switched = {"ECONBAYES_LINK_ONLY": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    plain, linked = (
        subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1], env=os.environ | more)
        for more in (switched, {})
    )
    assert plain == linked
    assert list(tmp_path.rglob("*.nbc"))


@kernel
def _add_first(values, totals):
    totals[0] += values[0][0]


@kernel
def _pass_through(values):
    return values[:1], 1


@kernel
def _churn(values, totals):
    for _ in range(3):
        _add_first((_pass_through(values + 1.0)[0], values), totals)


def test_kernels_that_count_no_references_neither_leak_nor_lose_an_array():
    caller, values, totals = numba.njit(lambda *arrays: _churn(*arrays)), np.array([2.0]), np.zeros(1)
    caller(values, totals)
    _nrt_python.memsys_enable_stats()
    caller(values, totals)
    stats = rtsys.get_allocation_stats()
    _nrt_python.memsys_disable_stats()
    assert totals[0] == 18
    assert stats.alloc == stats.free >= 3


def test_it_runs_where_no_folder_is_writable(tmp_path):
    refuse = "import tempfile\ndef refuse(**_): raise PermissionError\ntempfile.TemporaryFile = refuse\n"
    assert run(tmp_path, refuse) == run(tmp_path, refuse) == ["0.5", "True"]
