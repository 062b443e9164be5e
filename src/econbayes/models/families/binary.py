"""The binary probit and logit."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from econbayes.arguments import Missing
from econbayes.arrays import Floats
from econbayes.data.formulas.formula import split_equation
from econbayes.data.io.reading import Source, read_table
from econbayes.data.outcomes import check_flags, with_flags
from econbayes.data.rows import Rows
from econbayes.inference.model import Arrays
from econbayes.kernels.pooled.single_index import LOGIT, PROBIT
from econbayes.models.index_model import IndexModel
from econbayes.priors.resolved import check_keys

PERFECT_PREDICTION = "alone or together, they predict the outcome perfectly in some rows"


class _Binary(IndexModel):
    _cdf: np.ufunc
    _log_cdf: np.ufunc

    def __init__(
        self, formula: str, data: Source, *, prior: Mapping[str, object] | None = None, missing: Missing = "error"
    ) -> None:
        stated, (left, right) = check_keys(prior, ["coef"]), split_equation(formula)
        self._learn_index(left, right, with_flags(left, read_table(data)), missing)
        self._coef = self._resolve_coef(stated.get("coef"))
        self._check_separation(self._matrix @ self._transform * (2 * self._observed - 1), PERFECT_PREDICTION)

    def _check_outcomes(self) -> None:
        check_flags(self.outcomes[0], self._observed[:, 0], self.rows.locate)
        super()._check_outcomes()

    def response(self, index: Floats, draws: Arrays, rows: Rows, piece: slice, kind: str | None) -> Floats:
        return np.asarray(self._cdf(index)[None])

    def _log_mass(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        return np.asarray(self._log_cdf((2 * outcome - 1) * index))

    def _draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.random(index.shape) < self._cdf(index), dtype=float)


class Probit(_Binary):
    """P(y = 1) = Φ(x′β). The sampler takes Hamiltonian steps whose metric is the posterior's curvature at its mode.

    Args:
        formula: Such as "works ~ education + age". The outcome holds 0 and 1, yes and no, or true and false.
        data: A pandas or polars frame, or a path.
        prior: May map "coef" to a `Normal` or to `Flat`. `print(model)` shows the default.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
    """

    family, coef_sd = PROBIT, 6.0
    _cdf, _log_cdf = special.ndtr, special.log_ndtr


class Logit(_Binary):
    """P(y = 1) = 1 / (1 + exp(−x′β)). The arguments and the sampler are those of `Probit`."""

    family, coef_sd = LOGIT, 10.0
    _cdf, _log_cdf = special.expit, special.log_expit
