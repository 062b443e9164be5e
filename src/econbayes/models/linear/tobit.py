"""The Tobit model: a regression whose outcome is censored at known limits."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats
from econbayes.data.formulas.coding import Coding
from econbayes.data.formulas.formula import split_equation
from econbayes.data.formulas.grouping import without_fixed_effects
from econbayes.data.io.reading import Source, read_table
from econbayes.data.scaling import main_columns
from econbayes.data.separation import find_separation, report_separation
from econbayes.errors import ModelError
from econbayes.inference.fit import Fittable
from econbayes.inference.sampler import Arrays
from econbayes.models.families.normal import CensoredFamily, Limit
from econbayes.models.linear.censored_rows import spared_degrees
from econbayes.models.linear.model import LinearModel
from econbayes.models.panel.random_effects import RandomEffects
from econbayes.models.robust.sampling_design import Options
from econbayes.models.row_model import RowModel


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
        options: As in `Probit`.
    """

    _normal_errors = False
    family: CensoredFamily = CensoredFamily()

    def __init__(
        self,
        formula: str,
        data: Source,
        lower: Limit = 0,
        upper: Limit = None,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
        **options: Unpack[Options],
    ) -> None:
        self.family = CensoredFamily(lower, upper)
        self._learn_sampling(options, prior)
        left, right = split_equation(without_fixed_effects(formula, "A Tobit"))
        self._learn([left], [right], self._read([left], [right], read_table(data), missing))
        self._learn_prior(prior)
        self._matches_censoring = not prior
        self._check_separation()

    @classmethod
    def _with_unit_effects(
        cls, formula: str, data: Source, lower: Limit = 0, upper: Limit = None, *arguments: Any, **options: Any
    ) -> RowModel:
        return RandomEffects(cls.__name__, CensoredFamily(lower, upper), formula, data, *arguments, **options)

    @classmethod
    def blank(cls, record: Mapping[str, Any]) -> Fittable:
        return RandomEffects.blank_of(cls.__name__, cls.family) if "unit" in record else super().blank(record)

    def _sides(self) -> Floats:
        return self.family.sides(self._observed, self.family.by_row(self.rows))

    def _origin_and_unit(self, values: Floats, design: Coding) -> tuple[Floats, float]:
        """Censoring shrinks the outcome's sd, by far where it is heavy, so the uncensored rows have a say."""
        origin, unit = super()._origin_and_unit(values, design)
        return origin, max(unit, float(np.sqrt(np.mean((values[self._sides() == 0] - origin[0]) ** 2))))

    def _check_separation(self) -> None:
        standard, is_seen = self._matrix @ self._transforms[0], self._sides() == 0
        margins = self.family.margins(standard, self._observed, self.family.by_row(self.rows))
        if margins is not None and (direction := find_separation(margins)) is not None:
            names = main_columns(self._transforms[0] @ direction, self._root[:, :-1], self.terms)
            self.standing_cautions = report_separation(names, self.family.separation, self._prior.coef.flat)
        if self._prior.errors.flat and is_seen.sum() <= np.linalg.matrix_rank(standard[is_seen]):
            raise ModelError(
                f"With {is_seen.sum()} uncensored rows, a flat prior on 'variance' leaves no posterior. "
                "State a proper one."
            )

    def facts(self) -> dict[str, str]:
        facts = super().facts()
        facts["Censored"] += "" if self._rows is None else f", in {np.count_nonzero(self._sides()):,} rows"
        return facts

    def _latent_rows(self) -> tuple[Flags, Floats, float]:
        sides = self._sides()
        return sides != 0, sides[sides != 0], 0.0

    def _spared_degrees(self, mode: Floats, origin: Floats, transform: Floats, unit: float) -> float:
        if not self._matches_censoring:
            return 0.0
        means, sigma = self._matrix @ (origin + transform @ mode[:-1] / mode[-1]), unit / mode[-1]
        limits = self.family.by_row(self.rows).values()
        return spared_degrees(self._matrix @ transform, *((limit[:, 0] - means) / sigma for limit in limits))

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | ({"matches": True} if self._matches_censoring else {})

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._matches_censoring = "matches" in record
