import pytest

from econbayes import memory


@pytest.mark.parametrize(
    ("own", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
        ("3:cpu:/\n4:memory:/slurm/job_7/step_0", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
)
def test_a_control_groups_limit_counts(own, file, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("1000000\n")
    (tmp_path / "own").write_text(own)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.memory_limit() == 1_000_000


@pytest.mark.parametrize("variables", [{"MEM_PER_NODE": "6"}, {"MEM_PER_CPU": "2", "CPUS_ON_NODE": "3"}])
def test_slurms_limit_counts(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert memory.memory_limit() == 6 * 2**20
