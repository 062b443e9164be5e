"""The Poisson: counts with the mean exp(x′β + offset)."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from econbayes.arguments import Missing
from econbayes.arrays import Floats
from econbayes.data.columns import Locator
from econbayes.data.io.reading import Source
from econbayes.data.outcomes import check_values
from econbayes.inference.sampler import Arrays
from econbayes.kernels.jit.compiling import PluginKernel
from econbayes.kernels.jit.simd import Lanes, exp
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.models.family import Family
from econbayes.models.index_model import IndexModel
from econbayes.priors.resolved import check_keys

_LARGEST_MEAN = 1e15  # of a simulated count


def log_density(index: Lanes, count: Lanes, extra: Extra, exactly: bool) -> tuple[Lanes, Lanes]:
    return count * index - exp(index), count - exp(index)


class PoissonFamily(Family):
    kernel, coef_sd = PluginKernel(log_density), 5.0
    separation = "they mark rows whose counts are all zero"

    def mean(self, index: Floats, draws: Arrays) -> Floats:
        return np.exp(np.minimum(index, 700))

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        return np.asarray(outcome * index - self.mean(index, draws) - special.gammaln(outcome + 1))

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.poisson(np.exp(np.minimum(index, np.log(_LARGEST_MEAN)))), dtype=float)

    def check(self, name: str, values: Floats, locate: Locator) -> None:
        check_values(name, values, (values < 0) | (values % 1 != 0), locate, "a count: 0, 1, 2, …")

    def intercept(self, outcome: Floats, offset: Floats) -> float:
        return float(np.log(outcome.sum() + 0.5) - special.logsumexp(offset))

    def margins(self, columns: Floats, outcome: Floats) -> Floats | None:
        seen, zeros = columns[outcome[:, 0] > 0], columns[outcome[:, 0] == 0]
        return np.vstack([seen, -seen, -zeros]) if np.linalg.matrix_rank(seen) < columns.shape[1] else None


class Poisson(IndexModel):
    """y is Poisson with the mean exp(x′β + offset). The sampler is that of `Probit`.

    Its intervals are too narrow where counts vary more than their mean; `NegativeBinomial` allows for that.

    Args:
        formula: Such as "visits ~ age + income".
        data: A pandas or polars frame, or a path.
        offset: A column or an expression, such as "log(years)", that enters with a coefficient of 1.
        prior: May map "coef" to a `Normal` or to `Flat`. `print(model)` shows the default.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
    """

    family = PoissonFamily()

    def __init__(
        self,
        formula: str,
        data: Source,
        offset: str | None = None,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
    ) -> None:
        self._learn_pooled(formula, data, check_keys(prior, ["coef"]), missing, offset)

    def cautions(self, draws: Arrays) -> list[str]:
        mean = np.exp(self._own_index({"coef": draws["coef"].mean(axis=0, keepdims=True)}))
        spare = len(mean) - len(self.terms)
        # Each row's squared residual, less its count, has a mean of zero under the model (Dean and Lawless, 1989).
        score = ((self._observed - mean) ** 2 - self._observed).sum() / np.sqrt(2 * (mean**2).sum())
        ratio = ((self._observed - mean) ** 2).sum() / mean.sum() * len(mean) / max(spare, 1)
        if score < 4 or ratio < 1.5:
            return []
        return [
            f"The counts vary {ratio:.1f} times as much as a Poisson's, so the intervals are too narrow. "
            "Fit a NegativeBinomial."
        ]
