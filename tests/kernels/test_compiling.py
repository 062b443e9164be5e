import os
import shutil
import subprocess
import sys
from pathlib import Path

import econbayes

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
    callee = tmp_path / "econbayes/kernels/hamiltonian.py"
    callee.write_text(callee.read_text().replace("return 0.5 if", "return 0.25 if"))
    assert run(tmp_path) == ["0.25", "True"]
    moved = tmp_path / "econbayes/kernels/interweaving.py"
    moved.write_text(moved.read_text().replace("InterweavingTuning", "Renamed") + "InterweavingTuning = Renamed\n")
    assert run(tmp_path) == ["0.25", "True"]
    moved.write_text(moved.read_text().replace("Renamed", "Again"))
    assert run(tmp_path) == ["0.25", "True"]


def test_it_runs_where_no_folder_is_writable(tmp_path):
    refuse = "import tempfile\ndef refuse(**_): raise PermissionError\ntempfile.TemporaryFile = refuse\n"
    assert run(tmp_path, refuse) == run(tmp_path, refuse) == ["0.5", "True"]
