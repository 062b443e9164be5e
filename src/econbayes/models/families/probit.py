"""The probit: P(y = 1) = Φ(x′β)."""

import numpy as np
from scipy import special

from econbayes.arrays import Floats
from econbayes.inference.sampler import Arrays
from econbayes.kernels.jit.compiling import PluginKernel, boolean
from econbayes.kernels.jit.simd import Lanes
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.kernels.math.special import normal_interval
from econbayes.models.family import BinaryFamily
from econbayes.models.index_model import IndexModel
from econbayes.models.panel.model import HierarchicalRowModel


def log_density(index: Lanes, outcome: Lanes, extra: Extra) -> tuple[Lanes, Lanes]:
    sign = 2.0 * outcome - 1.0
    density, _, slope = normal_interval(index, sign * index, boolean(False))
    return density, slope * sign


class ProbitFamily(BinaryFamily):
    kernel, coef_sd = PluginKernel(log_density), 6.0
    cdf, log_cdf = special.ndtr, special.log_ndtr

    def averaged(self, index: Floats, sd: Floats, draws: Arrays, kind: str | None) -> Floats:
        return self.mean(index / np.sqrt(1 + sd**2), draws)


class Probit(IndexModel):
    """P(y = 1) = Φ(x′β). The sampler takes Hamiltonian steps whose metric is the posterior's curvature at its mode.

    Args:
        formula: Such as "works ~ education + age". The outcome holds 0 and 1, yes and no, or true and false. With
            `(1 + x | unit)`, those coefficients vary by unit.
        data: A pandas or polars frame, or a path.
        prior: May map "coef" to a `Normal` or to `Flat`. `print(model)` shows the default.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
        options: `clustered`, `robust` and `weights`. With `(1 | unit)`, instead `components`, `covariates`,
            `unit_data` and `signs`, as in `HierarchicalLogit`.
    """

    family = ProbitFamily()


class HierarchicalProbit(HierarchicalRowModel):
    """P(y = 1) = Φ(x′βᵢ), where each unit's βᵢ comes from a population. The sweep is that of `HierarchicalLogit`.

    The formula and the data are as in `Probit`, `unit` names the column of units, and the other arguments are as in
    `HierarchicalLogit`. In `common`, the intercept is "Intercept".
    """

    family = ProbitFamily()
