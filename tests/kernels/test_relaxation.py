import numba
import numpy as np
from scipy import stats

from econbayes.inference.diagnostics.joint_test import compare
from econbayes.kernels.math.random import new_streams
from econbayes.kernels.math.relaxation import relax_precision

import support

SCALE = np.array([[2.0, 0.9, -0.3], [0.9, 1.0, 0.2], [-0.3, 0.2, 0.5]])


@numba.njit(error_model="numpy")
def relax_each(stream, df, scale, precisions):
    result = precisions.copy()
    for at in range(len(result)):
        result[at] = relax_precision(stream, df, scale, precisions[at], 0.8)
    return result


def test_a_relaxed_precision_stays_wishart_and_lands_on_the_other_side():
    before = stats.wishart(23, np.linalg.inv(SCALE)).rvs(40_000, np.random.default_rng(0))
    right, wrong = (relax_each(new_streams(np.random.SeedSequence(1), 1)[0], df, SCALE, before) for df in (23.0, 23.5))
    old, *new = ([{"entries": own[np.triu_indices(3)]} for own in draws] for draws in (before, right, wrong))
    assert [support.passes(compare(old, own)) for own in new] == [True, False]
    assert np.corrcoef(before[:, 0, 0], right[:, 0, 0])[0, 1] < -0.5
