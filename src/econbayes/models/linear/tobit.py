"""The Tobit model: a regression whose outcome is censored at known limits."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats
from econbayes.data.columns import as_numbers
from econbayes.data.formulas.coding import Coding, find_missing
from econbayes.data.formulas.formula import split_equation
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.data.scaling import main_columns
from econbayes.data.separation import find_separation, report_separation
from econbayes.errors import DataError, DataWarning, ModelError, warn
from econbayes.inference.sampler import Arrays
from econbayes.models.linear.censored_rows import spared_degrees
from econbayes.models.linear.model import LinearModel
from econbayes.models.orthants import log_normal_mass

Limit = float | str | None
_ROUNDING = 1e-7  # an outcome this near its limit, relative to the limit, is at it; single precision rounds so much


class Tobit(LinearModel):
    """y* = x′β + σ e with e standard normal, and we observe y = min(max(y*, lower), upper).

    A sweep draws

    1. β and σ by independence Metropolis, with y* integrated out, since the next steps crawl under heavy censoring;
    2. y* in each censored row, from the normal truncated to beyond its limit;
    3. β from its normal conditional, given y*;
    4. σ² from its inverse-gamma conditional.

    Args:
        formula: Such as "hours ~ education + age".
        data: A pandas or polars frame, or a path.
        lower, upper: Each a number, the name of a column, or None for no limit. A row at its limit is censored.
        prior: Maps "coef", "variance" and "coef_cov" to priors. `print(model)` shows the defaults.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
    """

    _normal_errors, response_kinds = False, ("observed", "uncensored", "probability")

    def __init__(
        self,
        formula: str,
        data: Source,
        lower: Limit = 0,
        upper: Limit = None,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
    ) -> None:
        for name, limit in ("lower", lower), ("upper", upper):
            if not (
                limit is None or isinstance(limit, str) or (isinstance(limit, numbers.Real) and not np.isnan(limit))
            ):
                raise ModelError(
                    f"{name} must be a number, the name of a column or None, not {str(limit).splitlines()[0][:40]}."
                )
        if lower is None and upper is None:
            raise ModelError("A Tobit needs lower=, upper= or both. With no limit, fit a Regression.")
        self._limits = [limit if limit is None or isinstance(limit, str) else float(limit) for limit in (lower, upper)]
        left, right = split_equation(formula)
        rows = self._read([left], [right], read_table(data), missing, self._limit_columns)
        self._learn([left], [right], rows.without(self._lacks_limit(rows, self._remedy_for_missing)))
        self._learn_prior(prior)
        self._matches_censoring = not prior
        self._check_separation()

    @property
    def _limit_columns(self) -> list[str]:
        return [limit for limit in self._limits if isinstance(limit, str)]

    def _lacks_limit(self, rows: Rows, remedy: str | None) -> Flags:
        """An infinite limit is no limit, and only a blank is missing."""
        columns = {name: np.sign(as_numbers(rows.frame[name], rows.locate)) for name in self._limit_columns}
        return find_missing(pd.DataFrame(columns, index=range(len(rows))), rows.locate, remedy)

    def _bounds(self, rows: Rows, piece: slice = slice(None)) -> tuple[Floats, Floats]:
        frame = rows.frame.iloc[piece]
        lower, upper = (
            as_numbers(frame[limit], rows.locate)
            if isinstance(limit, str)
            else np.full(len(frame), none if limit is None else limit)
            for limit, none in zip(self._limits, (-np.inf, np.inf), strict=True)
        )
        if (lower >= upper).any():
            where = rows.locate((piece.start or 0) + int(np.argmax(lower >= upper)))
            raise DataError(
                f"The lower limit is not below the upper one in {where}. For an upper limit alone, pass lower=None."
            )
        return lower, upper

    def _sides(self, piece: slice = slice(None)) -> Floats:
        """−1 in rows at their lower limit, 1 at their upper limit, and 0 elsewhere."""
        lower, upper = (
            np.isclose(self._observed[piece, 0], limit, rtol=_ROUNDING, atol=0)
            for limit in self._bounds(self.rows, piece)
        )
        return np.asarray(upper.astype(float) - lower)

    def _check_outcomes(self) -> None:
        outcome, name, censored = self._observed[:, 0], self.outcomes[0], self._sides() != 0
        lower, upper = self._bounds(self.rows)
        if (beyond := ((outcome < lower) | (outcome > upper)) & ~censored).any():
            row = int(np.argmax(beyond))
            side, limit = ("lower", lower[row]) if outcome[row] < lower[row] else ("upper", upper[row])
            raise DataError(
                f"The outcome {name!r} is beyond its limit in {beyond.sum():,} rows: it is {outcome[row]:.10g} in "
                f"{self.rows.locate(row)}, where {side} is {limit:.10g}. Correct {side}=, or the data."
            )
        if censored.all():
            raise DataError(
                f"The outcome {name!r} is censored in every row, so its scale is unknown. Check lower= and upper=."
            )
        super()._check_outcomes()
        if not censored.any():
            warn(
                f"The outcome {name!r} is at its limit in no row, so this is a plain regression. Check the limits.",
                DataWarning,
            )

    def _origin_and_unit(self, values: Floats, design: Coding) -> tuple[Floats, float]:
        """Censoring shrinks the outcome's sd, by far where it is heavy, so the uncensored rows have a say."""
        origin, unit = super()._origin_and_unit(values, design)
        return origin, max(unit, float(np.sqrt(np.mean((values[self._sides() == 0] - origin[0]) ** 2))))

    def _check_separation(self) -> None:
        sides, standard = self._sides(), self._matrix @ self._transforms[0]
        seen = np.column_stack([standard, self._observed - self._observed.mean() * self._designs[0].intercept])[
            sides == 0
        ]
        rank = np.linalg.matrix_rank(seen[:, :-1])
        if rank < standard.shape[1]:
            margins = np.vstack([seen[:, :-1], -seen[:, :-1], (standard * sides[:, None])[sides != 0]])
            if (direction := find_separation(margins)) is not None:
                names = main_columns(self._transforms[0] @ direction, self._root[:, :-1], self.terms)
                self.standing_cautions = report_separation(
                    names, "they mark rows that are all censored", self._prior.coef.flat
                )
        if self._prior.errors.flat and len(seen) <= rank:
            raise ModelError(
                f"With {len(seen)} uncensored rows, a flat prior on 'variance' leaves no posterior. State a proper one."
            )

    def facts(self) -> dict[str, str]:
        limits = [
            f"{side} at {limit}"
            for side, limit in zip(("below", "above"), self._limits, strict=True)
            if limit is not None
        ]
        count = "" if self._rows is None else f", in {np.count_nonzero(self._sides()):,} rows"
        return super().facts() | {"Censored": " and ".join(limits) + count}

    def _latent_rows(self) -> tuple[Flags, Floats, float]:
        sides = self._sides()
        return sides != 0, sides[sides != 0], 0.0

    def _spared_degrees(self, mode: Floats, origin: Floats, transform: Floats, unit: float) -> float:
        if not self._matches_censoring:
            return 0.0
        means, sigma = self._matrix @ (origin + transform @ mode[:-1] / mode[-1]), unit / mode[-1]
        return spared_degrees(self._matrix @ transform, *((bound - means) / sigma for bound in self._bounds(self.rows)))

    def predictive_columns(self, frame: pd.DataFrame) -> list[str]:
        return super().predictive_columns(frame) + self._limit_columns

    def incomplete(self, rows: Rows, remedy: str | None) -> Flags:
        return super().incomplete(rows, remedy) | self._lacks_limit(rows, remedy)

    def _outcomes_at(
        self, rows: Rows, piece: slice, means: Floats, roots: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        lower, upper = (limit[:, None, None] for limit in self._bounds(rows, piece))
        latent = super()._outcomes_at(rows, piece, means, roots, rng)[1]
        return _censored_mean(means, np.abs(roots[:, 0, 0]), lower, upper), np.clip(latent, lower, upper)

    @property
    def index_columns(self) -> list[str]:
        return super().index_columns + self._limit_columns

    def response(self, index: Floats, draws: Arrays, rows: Rows, piece: slice, kind: str | None) -> Floats:
        sigma, (lower, upper) = draws["sigma"], (limit[:, None] for limit in self._bounds(rows, piece))
        if kind in (None, "observed"):
            return _censored_mean(index, sigma, lower, upper)[None]
        low, high = (lower - index) / sigma, (upper - index) / sigma
        log_chance = log_normal_mass(low, high)
        if kind == "probability":
            return np.exp(log_chance)[None]
        at_low, at_high = (np.exp(-(z**2) / 2 - log_chance) / np.sqrt(2 * np.pi) for z in (low, high))
        return np.asarray(index + sigma * (at_low - at_high))[None]

    @property
    def measure(self) -> str:  # type: ignore[override]
        sides = self._sides()
        return (
            f"censored in {(sides < 0).sum():,} rows below and {(sides > 0).sum():,} above"
            if sides.any()
            else "continuous"
        )

    def _log_densities(self, standard: Floats, log_sd: Floats, piece: slice) -> Floats:
        densities, sides = super()._log_densities(standard, log_sd, piece), self._sides(piece)
        densities[sides != 0] = special.log_ndtr(-sides[sides != 0, None, None] * standard[sides != 0])
        return densities

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"limits": self._limits} | ({"matches": True} if self._matches_censoring else {})

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._limits, self._matches_censoring = record["limits"], "matches" in record


def _censored_mean(means: Floats, sigma: Floats, lower: Floats, upper: Floats) -> Floats:
    """E y = E y* + E(lower − y*)₊ − E(y* − upper)₊, where E(σ(z + e))₊ = σ(z Φ(z) + φ(z))."""
    expected = means.copy()
    for sign, limit in (1, lower), (-1, upper):
        if np.isfinite(limit).any():
            z = np.maximum(sign * (limit - means) / sigma, -40)
            expected += sign * sigma * (z * special.ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
    return np.clip(expected, lower, upper)
