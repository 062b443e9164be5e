import numpy as np
import pytest

from econbayes.data.separation import _is_balanced, find_separation


@pytest.mark.parametrize("seed", range(8))
def test_among_many_levels_one_with_a_single_outcome_is_found(seed):
    rng = np.random.default_rng(seed)
    codes, x = np.arange(4000) % 50, rng.normal(size=4000)
    signs, matrix = np.sign(seed * x + rng.logistic(size=4000)), np.column_stack([np.eye(50)[codes], x])
    assert _is_balanced(matrix * signs[:, None])
    signs[codes == 7] = 1
    assert np.abs(find_separation(matrix * signs[:, None])).argmax() == 7
