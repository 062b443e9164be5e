"""The likelihood of a block of units whose rows each depend on one index, by the kernel of some family.

That kernel takes (index, outcome, extra), and returns the log density and its derivative by the index. It is compiled
in double precision, and in single for rough gradients, where the compiler leaves out the unused density.
"""

from typing import NamedTuple

from econbayes.arrays import Floats, Integers, Singles
from econbayes.kernels.jit.compiling import PluginKernel, boolean, call_plugin, inline_kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import LaneArray, Lanes, aligned_zeros, double, lanes, like, maximum, single

NUDGE = 1e-4


class Extra(NamedTuple):
    """A family's own parameters, as in `extras`.

    If they are `wanted`, its kernel adds `weight` times their derivatives to `gradient`: those by the cutpoints, or by
    the log of a positive number.
    """

    values: Floats
    gradient: LaneArray
    weight: Lanes  # 0 for padding
    wanted: bool


@by_reference
class RowPanel(NamedTuple):
    """The columns are those whose coefficients vary. All other terms are in the offset, which belongs to one chain.

    A trial's panel has `slopes`. It holds those and the offsets of just one block's rows, and wants the extra gradient.
    """

    family: PluginKernel
    columns: Singles  # (row, term, lane)
    outcome: Floats  # (row, lane)
    present: Singles  # 1, or 0 for padding
    block_rows: Integers  # block b has the rows from block_rows[b] up to block_rows[b + 1]
    offset: Floats
    extra: Floats
    slopes: Floats
    extra_gradient: Floats  # (extra, lane)

    def new_workspace(self) -> Floats:
        return aligned_zeros(self.columns.shape[1:2])


@inline_kernel
def _at_row(panel: RowPanel, row: int, index: Lanes, coef: Floats, wanted: bool) -> tuple[Lanes, Lanes]:
    """In the precision of `index`, which is the row's offset."""
    weight = like(lanes(panel.present)[row], index)
    for k in range(len(coef)):
        index += lanes(panel.columns)[row, k] * like(lanes(coef)[k], index)
    extra = Extra(panel.extra, lanes(panel.extra_gradient), weight, wanted)
    density, slope = call_plugin(panel.family, index, like(lanes(panel.outcome)[row], index), extra)
    return weight * density, weight * slope


@inline_kernel
def _add_rows(panel: RowPanel, block: int, coef: Floats, work: Floats, zero: Lanes, is_trial: bool) -> Lanes:
    first, value = panel.block_rows[block], double(0.0)
    for row in range(first, panel.block_rows[block + 1]):
        density, slope = _at_row(panel, row, like(lanes(panel.offset)[row - first * is_trial], zero), coef, is_trial)
        value += density
        for k in range(len(coef)):
            lanes(work)[k] += lanes(panel.columns)[row, k] * slope
        if is_trial:
            lanes(panel.slopes)[row - first] = slope
    return value


def evaluate(panel: RowPanel, block: int, coef: Floats, work: Floats, out: Singles, exactly: bool) -> Lanes:
    value, is_trial = double(0.0), len(panel.slopes) > 0
    for k in range(len(coef)):
        lanes(work)[k] = 0.0
    for k in range(len(panel.extra_gradient)):
        lanes(panel.extra_gradient)[k] = 0.0
    if exactly:
        value = _add_rows(panel, block, coef, work, value, is_trial)
    else:
        _add_rows(panel, block, coef, work, single(0.0), is_trial)
    for k in range(len(coef)):
        lanes(out)[k] = lanes(work)[k]
    return value


def compute_information(panel: RowPanel, block: int, coef: Floats, work: Floats, out: Floats) -> None:
    """It only shapes proposals, so a difference of slopes serves for each row's curvature."""
    columns, information, unwanted = lanes(panel.columns), lanes(out), boolean(False)
    for i in range(len(coef)):
        for j in range(i + 1):
            information[i, j] = 0.0
    for row in range(panel.block_rows[block], panel.block_rows[block + 1]):
        offset = lanes(panel.offset)[row]
        fall = _at_row(panel, row, offset, coef, unwanted)[1] - _at_row(panel, row, offset + NUDGE, coef, unwanted)[1]
        curvature = maximum(fall * (1 / NUDGE), 0.0)
        for i in range(len(coef)):
            for j in range(i + 1):
                information[i, j] += curvature * columns[row, i] * columns[row, j]
