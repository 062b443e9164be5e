"""The rows of one shard under a family, and what each chain needs beside them."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers, Singles
from econbayes.kernels.hierarchical.common.unit_shifts import CommonRows
from econbayes.kernels.jit.compiling import PluginKernel
from econbayes.kernels.jit.simd import aligned_zeros
from econbayes.kernels.likelihoods.panels import ConstrainedPanel
from econbayes.kernels.likelihoods.rows import RowPanel


class LaneRows(NamedTuple):
    """As in `RowPanel` and `CommonRows`."""

    family: PluginKernel
    varying: Singles
    common: Singles
    outcome: Floats
    base: Floats
    present: Singles
    block_rows: Integers
    constrained: Integers  # among the varying terms
    n_extra: int

    def for_chain(self) -> tuple[ConstrainedPanel, CommonRows]:
        size, n_extra, most_rows = self.varying.shape[1], self.n_extra, int(np.diff(self.block_rows).max())
        n_point, shared = size + self.common.shape[1] + n_extra, (self.varying, self.outcome, self.present)

        def panel(n_offsets: int, n_slopes: int) -> ConstrainedPanel:
            offset, slopes = aligned_zeros((n_offsets,)), aligned_zeros((n_slopes,))
            offset[:] = self.base[:n_offsets]
            own = offset, np.zeros(n_extra), slopes, aligned_zeros((n_extra,))
            return ConstrainedPanel(RowPanel(self.family, *shared, self.block_rows, *own), self.constrained)

        cross = aligned_zeros((len(self.block_rows) - 1, size, n_point))
        common = CommonRows(self.common, self.base, panel(most_rows, most_rows), np.full(n_point, np.nan), cross)
        return panel(len(self.base), 0), common
