"""Quantile regression, by the asymmetric Laplace as a working likelihood."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from econbayes.arguments import Missing, check_share
from econbayes.arrays import Floats
from econbayes.data.formulas.coding import term_keys
from econbayes.data.io.reading import Source
from econbayes.errors import DataError, DataWarning, ModelError, warn
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Start
from econbayes.kernels.jit.compiling import PluginKernel
from econbayes.kernels.jit.simd import Lanes, where
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.models.family import Extras, Family
from econbayes.models.hmc_sampler import Conversion
from econbayes.models.index_model import IndexModel
from econbayes.models.index_sampler import IndexRows, index_chains
from econbayes.models.laplace import Laplace, find_mode
from econbayes.models.robust.sampling_design import Options
from econbayes.models.row_model import COEF_SD, NO_UNIT_TERMS, RowModel
from econbayes.priors.resolved import ResolvedNormal, check_keys, resolve_normal

_FEWEST_A_TERM = 2.0  # rows beyond the quantile


def log_density(gap: Lanes, quantile: Lanes, extra: Extra) -> tuple[Lanes, Lanes]:
    """Of the index less the outcome, in units of the scale."""
    slope = where(gap < 0.0, quantile, quantile - 1.0)
    return slope * gap, slope


def _bends(above: Floats) -> Floats:
    """Of the rounded kink. They have a floor, since a rare level may have no row near it."""
    return np.asarray(0.9 * (bends := above * (1 - above)) + 0.1 * bends.mean())


class QuantileFamily(Family):
    kernel, coef_sd, is_discrete, is_linear = PluginKernel(log_density), COEF_SD, False, True
    quantile, scale = 0.5, 1.0

    def mean(self, index: Floats, draws: Arrays) -> Floats:
        return index

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        gap, level = (index - outcome) / self.scale, self.quantile
        return np.asarray(gap * (level - (gap >= 0)) + np.log(level * (1 - level) / self.scale))

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        above, below = rng.exponential(self.scale, (2, *index.shape))
        return np.asarray(index + above / self.quantile - below / (1 - self.quantile))

    def measure(self, outcome: Floats, by_row: Arrays) -> str:
        return f"a quantile at {self.quantile:g}"

    def facts(self) -> dict[str, str]:
        return {"Quantile": f"{self.quantile:g}"}

    def to_record(self) -> dict[str, Any]:
        return {"quantile": self.quantile, "scale": self.scale}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.quantile, self.scale = record["quantile"], record["scale"]


class QuantileRegression(IndexModel):
    """The `quantile` of y, given x, is x′β. Nothing else is assumed of its distribution.

    The sampler of `Probit` draws from the posterior of an asymmetric Laplace with a fixed scale. Those draws are then
    stretched to the sandwich (Yang, Wang and He, 2016), without which their intervals would not cover.

    Args:
        formula: Such as "log(wage) ~ education + experience".
        data: A pandas or polars frame, or a path.
        quantile: Between 0 and 1; by default the median.
        prior, missing, options: As in `Probit`. The intervals are always robust.
    """

    family: QuantileFamily = QuantileFamily()

    def __init__(
        self,
        formula: str,
        data: Source,
        quantile: float = 0.5,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
        **options: Unpack[Options],
    ) -> None:
        check_share("quantile", quantile)
        self.family, stated = QuantileFamily(), check_keys(prior, ["coef"])
        self.family.quantile = float(quantile)
        self._learn_index(formula, data, stated, missing, options | {"robust": True})
        design, outcome = self._designs[0], self._observed[:, 0]
        if len(outcome) <= 2 * len(design.names):
            raise DataError(f"{len(outcome)} rows are too few for {len(design.names)} coefficients. Use fewer terms.")
        origin, unit = self._origin_and_unit(outcome, design)
        default = ResolvedNormal(origin, unit * self._default_root())
        coef = resolve_normal("coef", stated.get("coef"), default, term_keys(design.blocks, design.names))
        self._coef = coef.without_conjugacy(self.name)
        self._learn_scale(unit)
        if (beyond := len(outcome) * min(quantile, 1 - quantile)) < _FEWEST_A_TERM * len(design.names):
            text = (
                f"Only about {beyond:.0f} rows lie beyond this quantile, too few for the intervals of "
                f"{len(design.names)} coefficients to hold. Use fewer terms, or a quantile nearer the median."
            )
            self.standing_cautions = [text]
            warn(text, DataWarning)

    @classmethod
    def _with_unit_effects(cls, formula: str, data: Source, *arguments: Any, **options: Any) -> RowModel:
        raise ModelError(NO_UNIT_TERMS.format(cls.__name__))

    def _smoothed_peak(self, start: Floats, bandwidth: float) -> Laplace:
        """Of the posterior whose kink is rounded over this many scales, in the sampler's coordinates."""
        columns, level, weights = self._matrix @ self._transform, self.family.quantile, self._weights
        outcome = self._observed[:, 0] / self.family.scale
        mean, precision = self._coef.standard(self.family.scale * self._transform)

        def density(coef: Floats) -> float:
            gap = columns @ coef - outcome
            of_rows = weights @ (level * gap - bandwidth * np.logaddexp(0, gap / bandwidth))
            return float(of_rows - (coef - mean) @ precision @ (coef - mean) / 2)

        def slopes(coef: Floats) -> tuple[Floats, Floats]:
            above = special.expit((columns @ coef - outcome) / bandwidth)
            bends = weights * _bends(above) / bandwidth
            return weights * (level - above) @ columns - precision @ (
                coef - mean
            ), columns.T * bends @ columns + precision

        return find_mode(density, slopes, start)

    def _learn_scale(self, unit: float) -> None:
        """That at which the plain intervals are right for errors that are all alike: τ(1 − τ) over their density."""
        level, outcome, columns = self.family.quantile, self._observed[:, 0], self._matrix @ self._transform
        score = special.ndtri(level)  # the band is Hall and Sheather's
        reach = (0.917 * np.exp(-(score**2)) / (2 * score**2 + 1) / len(outcome)) ** (1 / 3)
        ends = np.clip([level - reach, level + reach], level / 4, 1 - (1 - level) / 4)
        peak = np.linalg.lstsq(columns, outcome)[0]
        if np.abs(outcome - columns @ peak).max() <= 1e-12 * np.abs(outcome).max():
            raise DataError(f"The terms fit the outcome {self.outcomes[0]!r} exactly. Is it among them?")
        for _ in range(4):
            residuals = outcome - columns @ peak
            width = max(np.ptp(np.quantile(residuals, ends)), 1e-2 * np.median(np.abs(residuals)), 1e-9 * unit)
            self.family.scale = scale = float(level * (1 - level) * width / np.ptp(ends))
            self._bandwidth = float(width / scale / 6)
            peak = scale * self._smoothed_peak(peak / scale, self._bandwidth).mode
        self._peak = peak

    def start_chains(self, start: Start) -> Sequence[Chain]:
        scale, levels = self.family.scale, np.full(len(self.rows), self.family.quantile)
        rows = IndexRows(
            self.family, self._matrix @ self._transform, -self._observed[:, 0] / scale, levels, self._weights
        )
        laplace, transform = self._smoothed_peak(self._peak / scale, self._bandwidth), scale * self._transform
        return index_chains(
            rows, self._coef.standard(transform), Extras(), laplace, Conversion.linear(transform), start
        )

    def _information_roots(self, draws: Arrays) -> Floats:
        above = special.expit((self._own_index(draws) - self._observed) / self.family.scale / self._bandwidth / 2)
        return np.asarray(np.sqrt(_bends(above)) * self._matrix)[:, None]

    def predict(self, fit: Fit, data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
        """Its `mean` is that of the quantile."""
        return super().predict(fit, data, prob, unit_data)[["mean", "lower", "upper"]]

    def posterior_predictive(
        self, fit: Fit, data: Source | None, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> xr.DataArray:
        raise ModelError("A quantile says too little of the outcome to draw new ones. Fit several, and predict each.")

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"peak": self._peak.tolist(), "bandwidth": self._bandwidth}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._peak, self._bandwidth = np.array(record["peak"]), record["bandwidth"]
