"""The likelihood of a block of units whose rows each depend on one index, by the kernel of some family.

That kernel takes (index, outcome, extra, exactly), and returns the log density and its derivative by the index. Unless
`exactly`, the density may be anything.
"""

from typing import NamedTuple

from econbayes.arrays import Floats, Integers, Singles
from econbayes.kernels.jit.compiling import PluginKernel, boolean, call_plugin, inline_kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import LaneArray, Lanes, aligned_zeros, double, lanes, maximum

_NUDGE = 1e-4


class Extra(NamedTuple):
    """A family's own parameters, such as cutpoints. Its kernel adds `weight` times their derivatives to `gradient`."""

    values: Floats
    gradient: LaneArray
    weight: Lanes  # 1, or 0 for padding


@by_reference
class RowPanel(NamedTuple):
    family: PluginKernel
    columns: Singles  # (row, term, lane)
    outcome: Floats  # (row, lane)
    offset: Floats
    present: Floats  # 1, or 0 for padding
    block_rows: Integers  # block b has the rows from block_rows[b] up to block_rows[b + 1]

    def new_workspace(self) -> Floats:
        return aligned_zeros(self.columns.shape[1:2])


@inline_kernel
def _at_row(panel: RowPanel, row: int, coef: Floats, nudge: float, work: Floats, exactly: bool) -> tuple[Lanes, Lanes]:
    index, weight = lanes(panel.offset)[row] + nudge, lanes(panel.present)[row]
    for k in range(len(coef)):
        index += double(lanes(panel.columns)[row, k]) * lanes(coef)[k]
    extra = Extra(work[0, :0], lanes(work[:0]), weight)
    density, slope = call_plugin(panel.family, index, lanes(panel.outcome)[row], extra, exactly)
    return weight * density, weight * slope


def evaluate(panel: RowPanel, block: int, coef: Floats, work: Floats, out: Singles, exactly: bool) -> Lanes:
    columns, gradient, value = lanes(panel.columns), lanes(work), double(0.0)
    for k in range(len(coef)):
        gradient[k] = 0.0
    for row in range(panel.block_rows[block], panel.block_rows[block + 1]):
        density, slope = _at_row(panel, row, coef, 0.0, work, exactly)
        value += density
        for k in range(len(coef)):
            gradient[k] += columns[row, k] * slope
    for k in range(len(coef)):
        lanes(out)[k] = gradient[k]
    return value


def compute_information(panel: RowPanel, block: int, coef: Floats, work: Floats, out: Floats) -> None:
    """It only shapes proposals, so a difference of slopes serves for each row's curvature."""
    columns, information, roughly = lanes(panel.columns), lanes(out), boolean(False)
    for i in range(len(coef)):
        for j in range(i + 1):
            information[i, j] = 0.0
    for row in range(panel.block_rows[block], panel.block_rows[block + 1]):
        fall = _at_row(panel, row, coef, 0.0, work, roughly)[1] - _at_row(panel, row, coef, _NUDGE, work, roughly)[1]
        curvature = maximum(fall * (1 / _NUDGE), 0.0)
        for i in range(len(coef)):
            for j in range(i + 1):
                information[i, j] += curvature * columns[row, i] * columns[row, j]
