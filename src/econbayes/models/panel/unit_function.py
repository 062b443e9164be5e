"""A user's log density of one unit: how Python and compiled code call it, and where it peaks."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import is_jitted

from econbayes.arrays import Array, Floats, Integers
from econbayes.data.columns import label_text
from econbayes.data.scaling import mean_square_root
from econbayes.errors import ModelError
from econbayes.inference.sampler import Start
from econbayes.kernels.hierarchical.operations import Shards
from econbayes.kernels.hierarchical.sweep import Recorder
from econbayes.mcmc.mode import find_mode
from econbayes.models.hierarchical.hmc_sweep import HmcUnitsChain
from econbayes.models.population.constraints import Signs
from econbayes.models.population.coordinates import Coordinates

_PLAIN = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.POINTER(ctypes.c_double))
_MOST_POOLED = 500  # units, in the search for the scales


def read_start(terms: Sequence[str] | Mapping[str, float], signs: Signs) -> dict[str, float]:
    """A term with a sign starts at 1 or −1."""
    names = [terms] if isinstance(terms, str) else list(terms)
    if not names or len(set(names)) < len(names) or not all(str(name).isidentifier() for name in names):
        raise ModelError(f"terms lists the coefficients' different names, each a single word, not {terms!r}.")
    usual = {name: {"+": 1.0, "-": -1.0}.get((signs or {}).get(name, ""), 0.0) for name in names}
    return {name: float(terms[name]) for name in names} if isinstance(terms, Mapping) else usual


def curvature_rows(log_density: Callable[[Floats], Floats], draws: Floats) -> Floats:
    """Linear functions (function, draw) of the draws, whose squares add up to twice the density's fall near them."""
    centre, root = draws.mean(axis=0), mean_square_root(draws - draws.mean(axis=0))
    corners = [(first * second, first * root[:, None] + second * root) for first in (1, -1) for second in (1, -1)]
    bends = -sum(sign * log_density(centre + gaps.reshape(-1, len(root)) / 2) for sign, gaps in corners)
    sizes, axes = np.linalg.eigh(np.nan_to_num(bends, posinf=0, neginf=0).reshape(root.shape))
    return np.asarray((axes * np.sqrt(np.maximum(sizes, 0))).T @ np.linalg.solve(root.T, (draws - centre).T))


class Callback(NamedTuple):
    address: int
    owner: object  # which keeps the code alive
    errors: list[BaseException]


class UnitFunction:
    """`values` are the columns (column, row)."""

    def __init__(self, function: Callable[..., float], values: Floats, unit_of_row: Integers) -> None:
        self._function, self._values = function, np.ascontiguousarray(values[:, np.argsort(unit_of_row, kind="stable")])
        self._values.flags.writeable = False
        self._ends = np.r_[0, np.bincount(unit_of_row).cumsum()]
        self._by_unit = [tuple(part) for part in np.split(self._values, self._ends[1:-1], axis=1)]

    def at(self, unit: int, points: Array) -> Floats:
        """At (point, term)."""
        with np.errstate(all="ignore"):
            values = [self._function(point, *self._by_unit[unit]) for point in np.array(points, dtype=float, order="C")]
        if np.ndim(values[0]) or values[0] is None:
            raise ModelError("log_density must give one number for the unit. Add up its rows' log densities.")
        return np.array(values, dtype=float)

    def pooled(self, start: Mapping[str, float], ids: Array) -> tuple[Floats, Floats]:
        """The peak of all units' density, and the larger of one row's standard error and the units' spread."""
        point = np.array(list(start.values()))
        for unit, label in enumerate(ids):
            if not np.isfinite(value := self.at(unit, point[None])[0]):
                raise ModelError(
                    f"log_density is {value} for unit {label_text(label)!r} at {dict(start)}. Give terms= values at "
                    "which it is finite."
                )
        units = list(range(0, len(ids), -(-len(ids) // _MOST_POOLED)))

        def by_unit(points: Floats) -> Floats:
            return np.asarray(np.fmax([self.at(unit, points) for unit in units], -np.inf))

        if not (found := find_mode(lambda at: float(by_unit(at[None]).sum()), point)):
            raise ModelError(
                "With the same coefficients for all units, log_density has no peak that could be found. Check that it "
                "uses every term, and that the data bound each."
            )
        (peak, root), steps = found, 1e-3 * found[1].T
        spreads = len(units) * ((by_unit(peak + steps) - by_unit(peak - steps)) / 2e-3 @ root.T).std(axis=0)
        return peak, np.maximum(np.linalg.norm(root, axis=1) * np.sqrt(np.diff(self._ends)[units].sum()), spreads)

    def callback(self, size: int) -> Callback:
        return self._compiled(size) if is_jitted(self._function) else self._plain(size)

    def _plain(self, size: int) -> Callback:
        function, by_unit, errors = self._function, self._by_unit, list[BaseException]()

        def call(unit: int, pointer: Any) -> float:
            try:
                return np.nan if errors else float(function(np.array(pointer[:size]), *by_unit[unit]))
            except ArithmeticError:  # as NumPy would give an infinity
                return np.nan
            except BaseException as error:  # no exception passes through compiled code
                errors.append(error)
                return np.nan

        return Callback(ctypes.cast(owner := _PLAIN(call), ctypes.c_void_p).value or 0, owner, errors)

    def _compiled(self, size: int) -> Callback:
        # Numba cannot unpack an array into arguments, so the call is written out. It holds only numbers.
        columns = ", ".join(f"values[{at}, ends[unit] : ends[unit + 1]]" for at in range(len(self._values)))
        scope = {"function": self._function, "values": self._values, "ends": self._ends, "numba": numba, "np": np}
        exec(_WRAPPER.format(size=size, columns=columns), scope)
        owner = numba.cfunc("float64(int64, CPointer(float64))")(scope["call"])
        return Callback(owner.address, owner, [])


_WRAPPER = """
def call(unit, pointer):
    try:
        return function(numba.carray(pointer, {size}), {columns})
    except Exception:
        return np.nan
"""


class CheckedChain(HmcUnitsChain):
    """It raises what the user's function raised."""

    def __init__(self, start: Start, number: int, coordinates: Coordinates, callback: Callback) -> None:
        super().__init__(start, number, coordinates)
        self._callback = callback

    def _run(self, shards: Shards, out: Recorder) -> None:
        with np.errstate(all="ignore"):
            super()._run(shards, out)
        if self._callback.errors:
            raise self._callback.errors[0]
