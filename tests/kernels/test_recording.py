import numpy as np
import pytest
from scipy import stats

from econbayes.kernels.hierarchical.recording import _mixture_quantile


def test_a_mixtures_quantile_is_found_where_newtons_steps_would_cycle():
    weights, means = (
        np.array([0.1204, 0.32, 0.103, 0.0751, 0.3815]),
        np.array([-1.6362, 1.9754, 2.3034, 1.7467, -2.2296]),
    )
    sds = np.array([0.1496, 0.0917, 0.072, 0.064, 0.1735])
    with np.errstate(divide="ignore", over="ignore"):
        for level in np.linspace(0.7, 0.8, 201):
            quantile = _mixture_quantile(weights, means, sds, level, stats.norm.ppf(level))
            assert weights @ stats.norm.cdf(quantile, means, sds) == pytest.approx(level, abs=1e-6)
