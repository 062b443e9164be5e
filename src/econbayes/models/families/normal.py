"""An outcome that is its index plus an error with the scale `sigma`: normal, Student t, or normal and censored.

Their kernels take the index less the outcome, and leave the log of `sigma` to its prior's terms.
"""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from econbayes.arrays import Flags, Floats
from econbayes.data.columns import as_numbers
from econbayes.data.formulas.coding import find_missing
from econbayes.data.rows import Rows
from econbayes.errors import DataError, ModelError
from econbayes.inference.sampler import Arrays
from econbayes.kernels.jit.compiling import PluginKernel, boolean
from econbayes.kernels.jit.simd import Lanes, double, equal, where
from econbayes.kernels.likelihoods.extras import ExtraTerms
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.kernels.math.special import normal_interval, quick_log
from econbayes.models.family import Extras, Family
from econbayes.models.orthants import log_normal_mass
from econbayes.models.parameters import ErrorScale, Parameters
from econbayes.models.row_model import COEF_SD, ERROR_HALF_T
from econbayes.priors.resolved import ResolvedCovariance, resolve_errors

Limit = float | str | None
_ROUNDING = 1e-7  # an outcome this near its limit, relative to the limit, is at it; single precision rounds so much


def normal_density(gap: Lanes, unused: Lanes, extra: Extra) -> tuple[Lanes, Lanes]:
    z = gap * (1 / extra.values[0])
    if extra.wanted:
        extra.gradient[0] += extra.weight * z * z
    return -0.5 * z * z, z * (-1 / extra.values[0])


def student_density(gap: Lanes, df: Lanes, extra: Extra) -> tuple[Lanes, Lanes]:
    z, df = gap * (1 / extra.values[0]), where(df < 1.0, 1.0, df)  # which padding lacks
    pull = (df + 1.0) * z / (df + z * z)
    if extra.wanted:
        extra.gradient[0] += extra.weight * pull * z
    return -0.5 * (df + 1.0) * quick_log(double(1.0 + z * z / df)), pull * (-1 / extra.values[0])


def censored_density(gap: Lanes, side: Lanes, extra: Extra) -> tuple[Lanes, Lanes]:
    z, is_seen = gap * (1 / extra.values[0]), equal(side, 0.0)
    beyond, _, ratio = normal_interval(z, side * z, boolean(False))
    slope = where(is_seen, 0.0 - z, side * ratio)
    if extra.wanted:
        extra.gradient[0] -= extra.weight * slope * z
    return where(is_seen, -0.5 * z * z, beyond), slope * (1 / extra.values[0])


class NormalFamily(Family):
    kernel, coef_sd, is_discrete, is_linear = PluginKernel(normal_density), COEF_SD, False, True
    prior_keys = ("variance",)
    errors: ResolvedCovariance | None = None  # the prior, where it is the family's

    def mean(self, index: Floats, draws: Arrays) -> Floats:
        return index

    def averaged(self, index: Floats, sd: Floats, draws: Arrays, kind: str | None) -> Floats:
        return index

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        return np.asarray(-(((outcome - index) / draws["sigma"]) ** 2 + np.log(2 * np.pi * draws["sigma"] ** 2)) / 2)

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        return np.asarray(index + draws["sigma"] * rng.standard_normal(index.shape))

    def centre_and_unit(self, mean: float, sd: float, offset: float) -> tuple[float, float]:
        return mean, sd

    def resolve(self, stated: Mapping[str, object], unit: float) -> None:
        df, scale = ERROR_HALF_T
        default = ResolvedCovariance.half_t(df, np.full((1, 1), scale * unit), np.zeros(1, np.int64))
        self.errors = resolve_errors("variance", stated.get("variance"), default, [["variance"]])

    @property
    def parameters(self) -> list[Parameters]:
        return [ErrorScale(self.errors)] if self.errors else []

    def for_kernel(self, outcome: Floats, offset: Floats, by_row: Arrays) -> tuple[Floats, Floats]:
        return np.zeros(len(outcome)), offset - outcome

    def _n_densities(self, tally: Floats) -> float:
        """How many rows have a density, with its factor 1/σ."""
        return float(tally[:, 1].sum())

    def extras(self, tally: Floats, unit: float) -> Extras:
        assert self.errors
        errors = replace(self.errors, root=self.errors.root / unit)
        known = ExtraTerms(errors.log_scale_terms() - self._n_densities(tally) * np.eye(6)[0], np.zeros((0, 2)))
        return Extras(
            "sigma", known, np.log(errors.root[0]) if errors.is_fixed else np.zeros(1), not errors.is_fixed, unit
        )

    def to_record(self) -> dict[str, Any]:
        return {"variance": self.errors.to_record()} if self.errors else {}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.errors = ResolvedCovariance.from_record(record["variance"]) if "variance" in record else None


class StudentFamily(NormalFamily):
    kernel = PluginKernel(student_density)

    def __init__(self, df: float = 4.0) -> None:
        self.df = df

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        squares, half = ((outcome - index) / draws["sigma"]) ** 2, self.df / 2
        peak = -special.betaln(half, 0.5) - np.log(np.sqrt(self.df) * draws["sigma"])
        return np.asarray(peak - (half + 0.5) * np.log1p(squares / self.df))

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        return np.asarray(index + draws["sigma"] * rng.standard_t(self.df, index.shape))

    def for_kernel(self, outcome: Floats, offset: Floats, by_row: Arrays) -> tuple[Floats, Floats]:
        return np.full(len(outcome), self.df), offset - outcome

    def facts(self) -> dict[str, str]:
        return {"Errors": f"Student t with {self.df:g} degrees of freedom"}

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"df": self.df}

    def restore(self, record: Mapping[str, Any]) -> None:
        super().restore(record)
        self.df = record["df"]


class CensoredFamily(NormalFamily):
    """Its `draws` also have each row's `lower` and `upper` limit."""

    kernel, is_linear = PluginKernel(censored_density), False
    response_kinds, separation = ("observed", "uncensored", "probability"), "they mark rows that are all censored"

    def __init__(self, lower: Limit = 0, upper: Limit = None) -> None:
        for name, limit in ("lower", lower), ("upper", upper):
            if not (
                limit is None or isinstance(limit, str) or (isinstance(limit, numbers.Real) and not np.isnan(limit))
            ):
                raise ModelError(
                    f"{name} must be a number, the name of a column or None, not {str(limit).splitlines()[0][:40]}."
                )
        if lower is None and upper is None:
            raise ModelError("A Tobit needs lower=, upper= or both. With no limit, fit a Regression.")
        self.limits = [limit if limit is None or isinstance(limit, str) else float(limit) for limit in (lower, upper)]

    @property
    def columns(self) -> list[str]:
        return [limit for limit in self.limits if isinstance(limit, str)]

    def lacks(self, rows: Rows, remedy: str | None) -> Flags:
        """An infinite limit is no limit, and only a blank is missing."""
        columns = {name: np.sign(as_numbers(rows.frame[name], rows.locate)) for name in self.columns}
        return find_missing(pd.DataFrame(columns, index=range(len(rows))), rows.locate, remedy)

    def by_row(self, rows: Rows, piece: slice = slice(None)) -> Arrays:
        frame = rows.frame.iloc[piece]
        lower, upper = (
            as_numbers(frame[limit], rows.locate)
            if isinstance(limit, str)
            else np.full(len(frame), none if limit is None else limit)
            for limit, none in zip(self.limits, (-np.inf, np.inf), strict=True)
        )
        if (lower >= upper).any():
            place = rows.locate((piece.start or 0) + int(np.argmax(lower >= upper)))
            raise DataError(
                f"The lower limit is not below the upper one in {place}. For an upper limit alone, pass lower=None."
            )
        return {"lower": lower[:, None], "upper": upper[:, None]}

    @staticmethod
    def sides(outcome: Floats, by_row: Arrays) -> Floats:
        """−1 in rows at their lower limit, 1 at their upper limit, and 0 elsewhere."""
        lower, upper = (
            np.isclose(outcome.ravel(), by_row[name].ravel(), rtol=_ROUNDING, atol=0) for name in ("lower", "upper")
        )
        return np.asarray(upper.astype(float) - lower)

    def check(self, name: str, values: Floats, rows: Rows) -> None:
        by_row = self.by_row(rows)
        lower, upper = (limit[:, 0] for limit in by_row.values())
        if (beyond := ((values < lower) | (values > upper)) & (self.sides(values, by_row) == 0)).any():
            row = int(np.argmax(beyond))
            side, limit = ("lower", lower[row]) if values[row] < lower[row] else ("upper", upper[row])
            raise DataError(
                f"The outcome {name!r} is beyond its limit in {beyond.sum():,} rows: it is {values[row]:.10g} in "
                f"{rows.locate(row)}, where {side} is {limit:.10g}. Correct {side}=, or the data."
            )

    def learn(self, name: str, values: Floats, rows: Rows) -> list[str]:
        if (censored := self.sides(values, self.by_row(rows)) != 0).all():
            raise DataError(
                f"The outcome {name!r} is censored in every row, so its scale is unknown. Check lower= and upper=."
            )
        doubt = f"The outcome {name!r} is at its limit in no row, so this is a plain regression. Check the limits."
        return [doubt] * (not censored.any())

    def measure(self, outcome: Floats, by_row: Arrays) -> str:
        if not (sides := self.sides(outcome, by_row)).any():
            return super().measure(outcome, by_row)
        return f"censored in {(sides < 0).sum():,} rows below and {(sides > 0).sum():,} above"

    def margins(self, columns: Floats, outcome: Floats, by_row: Arrays) -> Floats | None:
        seen = columns[(sides := self.sides(outcome, by_row)) == 0]
        if np.linalg.matrix_rank(seen) == columns.shape[1]:
            return None
        return np.vstack([seen, -seen, (columns * sides[:, None])[sides != 0]])

    def mean(self, index: Floats, draws: Arrays) -> Floats:
        """E y = E y* + E(lower − y*)₊ − E(y* − upper)₊, where E(σ(z + e))₊ = σ(z Φ(z) + φ(z))."""
        expected, sigma = index.copy(), draws["sigma"]
        for sign, limit in (1, draws["lower"]), (-1, draws["upper"]):
            if np.isfinite(limit).any():
                z = np.maximum(sign * (limit - index) / sigma, -40)
                expected += sign * sigma * (z * special.ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
        return np.clip(expected, draws["lower"], draws["upper"])

    def response(self, index: Floats, draws: Arrays, kind: str | None) -> Floats:
        if kind in (None, "observed"):
            return self.mean(index, draws)
        low, high = ((draws[name] - index) / draws["sigma"] for name in ("lower", "upper"))
        log_chance = log_normal_mass(low, high)
        if kind == "probability":
            return np.exp(log_chance)
        at_low, at_high = (np.exp(-(z**2) / 2 - log_chance) / np.sqrt(2 * np.pi) for z in (low, high))
        return np.asarray(index + draws["sigma"] * (at_low - at_high))

    def averaged(self, index: Floats, sd: Floats, draws: Arrays, kind: str | None) -> Floats:
        return self.response(index, {**draws, "sigma": np.hypot(draws["sigma"], sd)}, kind)

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        densities, sides = super().log_density(outcome, index, draws), self.sides(outcome, draws)
        densities[sides != 0] = special.log_ndtr((sides[:, None] * (index - outcome) / draws["sigma"])[sides != 0])
        return densities

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        return np.clip(super().draw(index, draws, rng), draws["lower"], draws["upper"])

    def for_kernel(self, outcome: Floats, offset: Floats, by_row: Arrays) -> tuple[Floats, Floats]:
        return self.sides(outcome, by_row), offset - outcome

    def _n_densities(self, tally: Floats) -> float:
        return float(tally[tally[:, 0] == 0, 1].sum())

    def facts(self) -> dict[str, str]:
        pairs = zip(("below", "above"), self.limits, strict=True)
        return {"Censored": " and ".join(f"{side} at {limit}" for side, limit in pairs if limit is not None)}

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"limits": self.limits}

    def restore(self, record: Mapping[str, Any]) -> None:
        super().restore(record)
        self.limits = record["limits"]
