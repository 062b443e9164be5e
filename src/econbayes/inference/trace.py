"""Storage for draws, which stays within a fixed size by keeping every second, fourth, … sweep."""

import math
from typing import Any

import numpy as np
import xarray as xr

from econbayes.arrays import Flags
from econbayes.inference.sampler import Arrays, Dims, Layout


def bytes_per_draw(layout: Layout, dims: Dims, dtype: Any = np.float64) -> int:
    return int(np.dtype(dtype).itemsize) * sum(math.prod(layout.shape(axes)) for axes in dims.values())


class Trace:
    """Up to `capacity` draws a chain: those of the sweeps 0, thin, 2·thin, …, where `thin` is a power of two."""

    def __init__(self, layout: Layout, dims: Dims, chains: int, capacity: int, dtype: Any = np.float64) -> None:
        self._layout, self._dims, self._chains, self._capacity = layout, dims, chains, capacity
        self._arrays = {name: np.zeros((chains, capacity, *layout.shape(axes)), dtype) for name, axes in dims.items()}
        self.thin = 1

    def make_room(self, done: int, total: int) -> None:
        """Thin the first `done` sweeps, so that a run of `total` sweeps will fit."""
        factor = 1
        while self._count(total) > self._capacity * factor:
            factor *= 2
        if factor > 1:
            stored = self._count(done)
            thinned = {name: np.zeros(array.shape, array.dtype) for name, array in self._arrays.items()}
            for name, array in self._arrays.items():
                thinned[name][:, : -(-stored // factor)] = array[:, :stored:factor]
            self._arrays, self.thin = thinned, self.thin * factor  # together, in case of Ctrl-C

    def wanted(self, start: int, count: int) -> Flags:
        return np.arange(start, start + count) % self.thin == 0  # type: ignore[no-any-return]

    def store(self, chain: int, start: int, draws: Arrays) -> None:
        """Store the wanted draws of the sweeps from `start` on."""
        first = self._count(start)
        for name in self._arrays.keys() & draws.keys():
            self._arrays[name][chain, first : first + len(draws[name])] = draws[name]

    def arrays(self, sweeps: int) -> Arrays:
        return {name: array[:, : self._count(sweeps)] for name, array in self._arrays.items()}

    def restore(self, thin: int, sweeps: int, arrays: Arrays) -> None:
        """Take up the draws of an earlier run of so many sweeps, thinned further if there is less room now."""
        self.thin = thin
        while self._count(sweeps) > self._capacity:
            self.thin *= 2
        for name, array in self.arrays(sweeps).items():
            array[...] = arrays[name][:, :: self.thin // thin]

    def dataset(self, sweeps: int) -> xr.Dataset:
        """The draws of the first sweeps. A draw's label is its sweep."""
        return self._layout.label(
            self.arrays(sweeps), self._dims, chain=np.arange(self._chains), draw=np.arange(0, sweeps, self.thin)
        )

    def _count(self, sweeps: int) -> int:
        return -(-max(sweeps, 0) // self.thin)
