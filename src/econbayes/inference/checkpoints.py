"""A run's progress, as a file that a crash cannot spoil. docs/saved-fits.md describes the format."""

import json
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from econbayes.arrays import Array
from econbayes.errors import DataError
from econbayes.files import FileKind, Target
from econbayes.inference.sampler import Arrays

FORMAT_VERSION = 1
_HEADER = "econbayes_checkpoint.json"
_CHECKPOINT = FileKind("checkpoint", lambda file: _HEADER.encode() in file.read(100))
_ANEW = "Give another path, or delete that file to start again."


class Position(NamedTuple):
    """How far a run has come."""

    seed: int
    warmup: int
    done: list[int]  # each chain's sweeps, warm-up included
    target: int  # the sweeps after warm-up at which convergence is next judged
    seconds: float
    thinning: dict[str, int]  # of each group of draws


class Snapshot(NamedTuple):
    """All that a run needs to go on. Its arrays are fetched when they are wanted, since they may be very large."""

    position: Position
    state: Callable[[int], Arrays]  # of a chain
    draws: Callable[[str], Arrays]  # of a group, as (chain, draw, …)


class Checkpoint:
    def __init__(self, path: Target, identity: Mapping[str, Any]) -> None:
        self.path, self._target = path, _CHECKPOINT.check(path)
        self.done: list[int] = []  # as the file has it
        self._identity = json.loads(json.dumps(identity))

    def write(self, snapshot: Snapshot) -> None:
        header = {"format": FORMAT_VERSION, "identity": self._identity, "position": snapshot.position._asdict()}
        with _CHECKPOINT.writing(self.path) as file, zipfile.ZipFile(file, "w") as archive:

            def add(folder: str, arrays: Arrays) -> None:
                for name, array in arrays.items():
                    with archive.open(f"{folder}/{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)

            archive.writestr(_HEADER, json.dumps(header))
            for group in snapshot.position.thinning:
                add(group, snapshot.draws(group))
            for chain in range(len(snapshot.position.done)):
                add(f"chain_{chain}", snapshot.state(chain))
        self.done = snapshot.position.done

    def read(self) -> Snapshot | None:
        """None if there is no such file yet."""
        if not (self._target.exists() and self._target.stat().st_size):
            return None
        with self._opened() as archive:
            header = json.loads(archive.read(_HEADER))
        if header["format"] > FORMAT_VERSION:
            raise DataError(f"The checkpoint {str(self.path)!r} is from a later econbayes. Upgrade to go on from it.")
        for part, other in (
            ("model", "another model"),
            ("data", "other data"),
            ("specification", "other data, or another formula or prior"),
        ):
            if not _alike(header["identity"][part], self._identity[part]):
                raise DataError(f"The checkpoint {str(self.path)!r} is of {other}. {_ANEW}")
        self.done = list(header["position"]["done"])
        return Snapshot(Position(**header["position"]), lambda chain: self._arrays(f"chain_{chain}"), self._arrays)

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._target) as archive:
                yield archive
        except (zipfile.BadZipFile, OSError, ValueError, KeyError) as error:
            raise DataError(f"The checkpoint {str(self.path)!r} is damaged or cut short ({error}). {_ANEW}") from error

    def _arrays(self, folder: str) -> dict[str, Array]:
        arrays = {}
        with self._opened() as archive:
            for name in archive.namelist():
                if name.startswith(f"{folder}/"):
                    with archive.open(name) as member:
                        arrays[name[len(folder) + 1 : -4]] = np.lib.format.read_array(member, allow_pickle=False)
        return arrays


def _alike(first: Any, second: Any, size: float = 0.0) -> bool:
    """Equal but for rounding, by which scales computed on two machines differ. `size` is that of a number's fellows."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        compared = first.keys() - {"path", "attributes"}  # those only describe the data, and no chain depends on them
        return first.keys() == second.keys() and all(_alike(first[key], second[key]) for key in compared)
    if isinstance(first, list) and isinstance(second, list):
        size = max(
            (abs(number) for number in first if isinstance(number, float) and math.isfinite(number)), default=0.0
        )
        return len(first) == len(second) and all(_alike(*pair, size) for pair in zip(first, second, strict=True))
    if isinstance(first, float) and isinstance(second, float):
        return bool(np.isclose(first, second, rtol=1e-8, atol=1e-12 * size, equal_nan=True))
    return bool(first == second)
