"""A user's own likelihood of each unit. It is called by its address, so no sampler is compiled for it.

Its derivatives are difference quotients. They only shape proposals, so their errors leave the posterior intact.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from econbayes.arrays import Floats, Integers, Singles
from econbayes.kernels.jit.compiling import kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import WIDTH, Lanes, lanes

_NUDGE, _WIDE_NUDGE = 1e-6, 1e-3


@by_reference
class CallbackPanel(NamedTuple):
    address: int  # of a C function of a unit's number and a pointer to its coefficients, which gives the log density
    unit: Integers  # (block, lane): that number, or −1
    origin: Floats  # the user's coefficients are origin + columns · the sampler's
    columns: Floats

    def new_workspace(self) -> Floats:
        """Its rows hold the lanes' values, a point, and scratch."""
        return np.zeros((3, max(WIDTH, len(self.origin))))


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing: Any, address: Any, unit: Any, coef: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.IntType(64), ir.DoubleType().as_pointer()])
        pointer = context.make_array(signature.args[2])(context, builder, values[2]).data
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), [values[1], pointer])

    return types.float64(types.int64, types.int64, coef), emit


@kernel
def _log_density(panel: CallbackPanel, unit: int, point: Floats, scratch: Floats) -> float:
    for i in range(len(point)):
        scratch[i] = panel.origin[i]
        for k in range(len(point)):
            scratch[i] += panel.columns[i, k] * point[k]
    value = _call(panel.address, unit, scratch) if unit >= 0 else 0.0
    return value if math.isfinite(value) else -math.inf


def evaluate(panel: CallbackPanel, block: int, coef: Floats, work: Floats, out: Singles, exactly: bool) -> Lanes:
    point, scratch = work[1, : len(coef)], work[2, : len(coef)]
    for lane in range(WIDTH):
        for k in range(len(coef)):
            point[k] = coef[k, lane]
        work[0, lane] = value = _log_density(panel, panel.unit[block, lane], point, scratch)
        for k in range(len(coef)):
            point[k] += _NUDGE
            slope = (_log_density(panel, panel.unit[block, lane], point, scratch) - value) / _NUDGE
            point[k], out[k, lane] = coef[k, lane], slope if math.isfinite(slope) else 0.0
    return lanes(work)[0]


def compute_information(panel: CallbackPanel, block: int, coef: Floats, work: Floats, out: Floats) -> None:
    """Minus the second differences, without any part that is not positive."""
    size = len(coef)
    point, scratch, nudged, root = np.zeros(size), np.zeros(size), np.zeros(size + 1), np.zeros((size, size))
    for lane in range(WIDTH):
        for i in range(size, -1, -1):
            for k in range(size):
                point[k] = coef[k, lane] + _WIDE_NUDGE * (k == i)
            nudged[i] = _log_density(panel, panel.unit[block, lane], point, scratch)
        for j in range(size):
            for i in range(j, size):
                for k in range(size):
                    point[k] = coef[k, lane] + _WIDE_NUDGE * (k == i) + _WIDE_NUDGE * (k == j)
                both = _log_density(panel, panel.unit[block, lane], point, scratch)
                bend = (nudged[i] + nudged[j] - both - nudged[size]) / _WIDE_NUDGE**2
                root[i, j] = bend if math.isfinite(bend) else 0.0
        _keep_positive_part(root)
        for i in range(size):
            for j in range(i + 1):
                out[i, j, lane] = 0.0
                for k in range(j + 1):
                    out[i, j, lane] += root[i, k] * root[j, k]


@kernel
def _keep_positive_part(matrix: Floats) -> None:
    """Replace the lower triangle by a Cholesky factor, each of whose rows is no longer than its diagonal allows."""
    for j in range(len(matrix)):
        pivot = math.sqrt(max(matrix[j, j], 0.0))
        matrix[j, j] = pivot
        for i in range(j + 1, len(matrix)):
            most = math.sqrt(max(matrix[i, i], 0.0))
            matrix[i, j] = min(max(matrix[i, j] / pivot, -most), most) if pivot > 0 else 0.0
            for k in range(j + 1, i + 1):
                matrix[i, k] -= matrix[i, j] * matrix[k, j]
