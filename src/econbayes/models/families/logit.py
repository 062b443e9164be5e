"""The binary logit: P(y = 1) = 1 / (1 + exp(−x′β))."""

from scipy import special

from econbayes.kernels.jit.compiling import PluginKernel
from econbayes.kernels.jit.simd import Lanes, double, exp, minimum, where
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.kernels.math.special import quick_log
from econbayes.models.family import BinaryFamily
from econbayes.models.index_model import IndexModel


def log_density(index: Lanes, outcome: Lanes, extra: Extra) -> tuple[Lanes, Lanes]:
    sign = 2.0 * outcome - 1.0
    margin = sign * index
    small = exp(minimum(margin, 0.0 - margin))
    density = minimum(0.0, margin) - quick_log(double(1.0 + small))
    return density, where(margin >= 0.0, small, 1.0) / (1.0 + small) * sign


class LogitFamily(BinaryFamily):
    kernel, coef_sd = PluginKernel(log_density), 10.0
    cdf, log_cdf = special.expit, special.log_expit


class Logit(IndexModel):
    """P(y = 1) = 1 / (1 + exp(−x′β)). The arguments and the sampler are those of `Probit`."""

    family = LogitFamily()
