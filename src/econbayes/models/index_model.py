"""A family with pooled coefficients: an outcome that depends on one index, x′β + offset."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.arrays import Floats
from econbayes.data.formulas.coding import term_keys
from econbayes.data.formulas.formula import split_equation
from econbayes.data.formulas.grouping import without_fixed_effects
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.data.scaling import main_columns, mean_square_root, standardise, without_far_values
from econbayes.data.separation import find_separation, is_surely_bounded, report_separation
from econbayes.inference.fit import Fit, Fittable
from econbayes.inference.sampler import Arrays, Chain, Start, spread_draws
from econbayes.models.family import Family
from econbayes.models.hmc_sampler import Conversion
from econbayes.models.index_sampler import IndexRows, index_chains
from econbayes.models.model import Pointwise
from econbayes.models.panel.random_effects import RandomEffects
from econbayes.models.parameters import Parameters, Pooled
from econbayes.models.robust.sampling_design import Options
from econbayes.models.row_model import Predictor, RowModel
from econbayes.priors.resolved import ResolvedNormal, check_keys, resolve_normal

_MOST_WIDENING = 100
_NUDGE = 0.05


class IndexModel(RowModel):
    """It takes Hamiltonian steps whose metric is the posterior's curvature at its mode."""

    default_warmup = 300
    family: Family
    _coef: ResolvedNormal
    _positional: Sequence[str] = ()  # the arguments that may follow the data

    def __init__(
        self,
        formula: str,
        data: Source,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
        **options: Unpack[Options],
    ) -> None:
        self._learn_pooled(formula, data, prior, missing, options)

    @classmethod
    def _with_unit_effects(cls, formula: str, data: Source, *arguments: Any, **options: Any) -> RowModel:
        named: dict[str, Any] = dict(zip(cls._positional, arguments, strict=False))
        return RandomEffects(
            cls.__name__, copy.copy(cls.family), formula, data, *arguments[len(named) :], **named, **options
        )

    @classmethod
    def blank(cls, record: Mapping[str, Any]) -> Fittable:
        return RandomEffects.blank_of(cls.__name__, cls.family) if "unit" in record else super().blank(record)

    def _learn_pooled(
        self,
        formula: str,
        data: Source,
        prior: Mapping[str, object] | None,
        missing: Missing,
        options: Options,
        offset: str | None = None,
    ) -> None:
        self.family, stated = copy.copy(self.family), check_keys(prior, ["coef", *self.family.prior_keys])
        self._learn_index(formula, data, stated, missing, options, offset)
        self.family.resolve(stated, 1.0)
        design, intercept = self._designs[0], self.family.intercept(self._observed, self._offsets)
        default = ResolvedNormal(np.eye(len(design.names))[0] * intercept * design.intercept, self._default_root())
        coef = resolve_normal("coef", stated.get("coef"), default, term_keys(design.blocks, design.names))
        self._coef = coef.without_conjugacy(self.name)
        self._check_separation()

    def _learn_index(
        self,
        formula: str,
        data: Source,
        stated: Mapping[str, object],
        missing: Missing,
        options: Options,
        offset: str | None = None,
    ) -> None:
        self._learn_sampling(options, stated)
        left, right = split_equation(without_fixed_effects(formula, f"A {self.name}"))
        right.intercept |= self.family.has_cutpoints  # so that a factor loses a level
        frame = self.family.with_numbers(left, read_table(data))
        rows = self._read([left], [right, *(shift := self._offset_formulas(offset, frame))], frame, missing)
        self._learn_offset(shift, rows)
        self._learn([left], [right], rows)
        design, self._root = self._designs[0], mean_square_root(without_far_values(self._matrix))
        self._transform = standardise(self._root, design.blocks, design.names)

    def _default_root(self) -> Floats:
        """Where a long tail makes a column's sd large, its quartiles set the scale and its median the centre."""
        design, root = self._designs[0], self.family.coef_sd * self._transform
        for block in design.blocks:
            at = block.columns[0]
            if len(block.columns) == 1 and len(np.unique(column := self._matrix[:, at])) > 2:
                lower, median, upper = np.quantile(self._matrix @ self._transform[:, at], [0.25, 0.5, 0.75])
                if upper > lower and column.std():
                    spread = np.clip(upper - lower, 1 / _MOST_WIDENING, 1)
                    root[0, at] -= design.intercept * (1 - spread) * median * self.family.coef_sd
                    root[:, at] /= spread
        return np.asarray(root)

    def _check_separation(self) -> None:
        if (margins := self.family.margins(self._matrix, self._observed, {})) is None or is_surely_bounded(margins):
            return
        margins = self.family.margins(self._matrix @ self._transform, self._observed, {})
        if margins is not None and (direction := find_separation(margins)) is not None:
            names = main_columns(self._transform @ direction[: len(self._root)], self._root, self._designs[0].names)
            names = [name for name in names if name in self.terms]
            self.standing_cautions = report_separation(names, self.family.separation, self._coef.flat)

    @property
    def parameters(self) -> list[Parameters]:
        return [Pooled(self.terms, self._coef), *self.family.parameters]

    def _index_rows(self, columns: Floats) -> IndexRows:
        return IndexRows(self.family, columns, self._offsets, self._observed[:, 0], self._weights)

    def start_chains(self, start: Start) -> Sequence[Chain]:
        rows = self._index_rows(columns := self._matrix @ self._transform)
        level, extras = np.full(len(columns), self.family.intercept(self._observed, self._offsets)), rows.extras()
        guess = np.append(np.linalg.solve(columns.T @ columns, level @ columns), extras.start)
        conversion = Conversion.linear(self._transform).followed_by(extras)
        return index_chains(rows, self._coef.standard(self._transform), extras, guess, conversion, start)

    def _index(self, draws: Arrays, rows: Rows, piece: slice) -> Floats:
        return np.asarray(rows.matrix(self.index_codings, piece) @ self.index_coefficients(draws).T)

    def _own_index(self, draws: Arrays, piece: slice = slice(None)) -> Floats:
        coef = self.index_coefficients(draws)[:, : self._matrix.shape[1]]
        return np.asarray(self._matrix[piece] @ coef.T + self._offsets[piece, None])

    def _information_roots(self, draws: Arrays) -> Floats:
        logs = self.family.log_density(self._observed, self._own_index(draws) + _NUDGE * np.array([-1, 0, 1]), draws)
        return (
            np.sqrt(np.maximum(logs @ [-1, 2, -1], 0) / _NUDGE**2)[:, None, None]
            * self._matrix[:, None, -len(self.terms) :]
        )

    def _predictor(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Predictor:
        draws = spread_draws(fit.posterior, count)

        return lambda piece: self.family.predicted(self._index(draws, rows, piece), draws, rng)

    def _draw_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Floats:
        draws = {name: value[None] for name, value in parameters.items()}
        return self.family.draw(self._own_index(draws), draws, rng)

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        for piece in self.rows.pieces(len(draws["coef"])):
            logs = self.family.log_density(self._observed[piece], self._own_index(draws, piece), draws)
            yield piece, logs * self._weights[piece, None]

    @property
    def unstated_priors(self) -> list[str]:
        return ["coef"] * (not self._coef.stated)

    def to_record(self) -> dict[str, Any]:
        more = {"coef": self._coef.to_record(), "offset": self._offset and self._offset.to_record()}
        return super().to_record() | more | {"transform": self._transform.tolist()}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._coef, self._transform = ResolvedNormal.from_record(record["coef"]), np.array(record["transform"])
