"""Refuses a job that is larger than the machine, before it starts."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from econbayes.errors import ModelError

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_limit() -> int:
    """In bytes."""
    return min(limit for limit in (psutil.virtual_memory().total, _slurm_limit(), *_cgroup_limits()) if limit)


def _cgroup_limits() -> Iterator[int]:
    """Of either version. A job's limit is set on its own group or on one above it, and a container's at the root."""
    groups = [PurePosixPath("/")]
    with suppress(OSError):
        lines = [line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines()]
        groups += [PurePosixPath(path) for _, kinds, path in lines if not kinds or "memory" in kinds.split(",")]
    for group in {str(ancestor).lstrip("/") for one in groups for ancestor in (one, *one.parents)}:
        for file in _CGROUPS / group / "memory.max", _CGROUPS / "memory" / group / "memory.limit_in_bytes":
            with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                yield int(file.read_text())


def _slurm_limit() -> int:
    """Slurm may enforce it without cgroups. It is 0 if there is none."""
    names = "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"
    node, cpu, cpus = (int(text) if (text := os.environ.get(name, "")).isdecimal() else 0 for name in names)
    return 2**20 * (node or cpu * cpus)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.{2 if size < 1e9 else 1}f} GB"


def require_memory(
    needed: float, job: str, remedy: str, limit: float | None = None, holder: str = "this machine"
) -> None:
    if needed > (limit := limit or memory_limit()):
        raise ModelError(
            f"{job} needs about {gigabytes(needed)} of memory, and {holder} has {gigabytes(limit)}. {remedy}"
        )
