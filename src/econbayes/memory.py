"""Refuses a job that is larger than the machine, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil

from econbayes.errors import ModelError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def memory_limit() -> int:
    """In bytes."""
    limit = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        limit = min(limit, int(_CONTAINER_LIMIT.read_text()))
    return limit


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.{2 if size < 1e9 else 1}f} GB"


def require_memory(
    needed: float, job: str, remedy: str, limit: float | None = None, holder: str = "this machine"
) -> None:
    if needed > (limit := limit or memory_limit()):
        raise ModelError(
            f"{job} needs about {gigabytes(needed)} of memory, and {holder} has {gigabytes(limit)}. {remedy}"
        )
