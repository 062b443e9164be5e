"""A family with pooled coefficients: an outcome that depends on one index, x′β + offset."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats
from econbayes.data.columns import has_column
from econbayes.data.formulas.coding import Coding, term_keys
from econbayes.data.formulas.formula import Formula, split_equation
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.data.scaling import main_columns, mean_square_root, standardise, without_far_values
from econbayes.data.separation import find_separation, report_separation
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Start, spread_draws
from econbayes.models.family import Family
from econbayes.models.hmc_sampler import Conversion
from econbayes.models.index_sampler import index_chains
from econbayes.models.model import Pointwise
from econbayes.models.parameters import Parameters, Pooled
from econbayes.models.row_model import Predictor, RowModel
from econbayes.priors.resolved import ResolvedNormal, check_keys, resolve_normal

_MOST_WIDENING = 100
_LARGEST_OFFSET = 50.0  # in its range


class IndexModel(RowModel):
    """It takes Hamiltonian steps whose metric is the posterior's curvature at its mode."""

    default_warmup = 300
    family: Family
    _coef: ResolvedNormal
    _offset: Coding | None = None

    def __init__(
        self, formula: str, data: Source, *, prior: Mapping[str, object] | None = None, missing: Missing = "error"
    ) -> None:
        self._learn_pooled(formula, data, check_keys(prior, ["coef"]), missing)

    def _learn_pooled(
        self, formula: str, data: Source, stated: Mapping[str, object], missing: Missing, offset: str | None = None
    ) -> None:
        if not isinstance(offset, str | None):
            raise ModelError('An offset is the name of a column, or an expression such as "log(years)".')
        left, right = split_equation(formula)
        self._learn_index(left, right, self.family.with_numbers(left, read_table(data)), missing, offset)
        if (span := np.ptp(self._offsets)) > _LARGEST_OFFSET:
            raise ModelError(f'An offset is on the log scale, and this one spans {span:g}. Write "log({offset})".')
        design, intercept = self._designs[0], self.family.intercept(self._observed, self._offsets)
        default = ResolvedNormal(np.eye(len(design.names))[0] * intercept * design.intercept, self._default_root())
        prior = resolve_normal("coef", stated.get("coef"), default, term_keys(design.blocks, design.names))
        self._coef = prior.without_conjugacy(type(self).__name__)
        if (margins := self.family.margins(self._matrix @ self._transform, self._observed)) is not None:
            self._check_separation(margins)

    def _learn_index(
        self, left: Formula, right: Formula, frame: pd.DataFrame, missing: Missing, offset: str | None = None
    ) -> None:
        term = f"`{offset}`" if offset and has_column(frame, offset) else f"{{{offset}}}"
        shift = [] if offset is None else [Formula(f"0 + {term}", "offset")]
        rows = self._read([left], [right, *shift], frame, missing)
        self._offset = rows.learn_outcomes(shift[0], "offset") if shift else None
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

    def _check_separation(self, margins: Floats) -> None:
        """A row of `margins` may end with cutpoints."""
        if (direction := find_separation(margins)) is not None:
            names = main_columns(self._transform @ direction[: len(self._root)], self._root, self._designs[0].names)
            names = [name for name in names if name in self.terms]
            self.standing_cautions = report_separation(names, self.family.separation, self._coef.flat)

    @property
    def parameters(self) -> list[Parameters]:
        return [Pooled(self.terms, self._coef)]

    def facts(self) -> dict[str, str]:
        return super().facts() | ({"Offset": self._offset.names[0]} if self._offset else {})

    @cached_property
    def _offsets(self) -> Floats:
        return self.rows.matrix([self._offset])[:, 0] if self._offset else np.zeros(len(self.rows))

    def _sampler_setup(self) -> tuple[Floats, tuple[Floats, Floats, Floats], Floats, Conversion]:
        """The columns, prior and start of `index_chains`, and the way to the user's parameters."""
        columns, prior = self._matrix @ self._transform, (*self._coef.standard(self._transform), np.zeros(3))
        level = np.full(len(columns), self.family.intercept(self._observed, self._offsets))
        return columns, prior, np.linalg.solve(columns.T @ columns, level @ columns), Conversion.linear(self._transform)

    def start_chains(self, start: Start) -> Sequence[Chain]:
        columns, prior, guess, conversion = self._sampler_setup()
        return index_chains(self.family, columns, self._offsets, self._observed[:, 0], prior, guess, conversion, start)

    @property
    def index_codings(self) -> list[Coding]:
        return [*self._designs, self._offset] if self._offset else self._designs

    def index_coefficients(self, draws: Arrays) -> Floats:
        return np.column_stack([draws["coef"], np.ones((len(draws["coef"]), len(self.index_codings) - 1))])

    def _index(self, draws: Arrays, rows: Rows, piece: slice) -> Floats:
        return np.asarray(rows.matrix(self.index_codings, piece) @ self.index_coefficients(draws).T)

    def _own_index(self, draws: Arrays, piece: slice = slice(None)) -> Floats:
        coef = self.index_coefficients(draws)[:, : self._matrix.shape[1]]
        return np.asarray(self._matrix[piece] @ coef.T + self._offsets[piece, None])

    def predictive_columns(self, frame: pd.DataFrame) -> list[str]:
        return self.index_columns

    def incomplete(self, rows: Rows, remedy: str | None) -> Flags:
        return rows.incomplete(self.index_codings, remedy)

    def _predictor(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Predictor:
        draws = spread_draws(fit.posterior, count)

        def predictor(piece: slice) -> tuple[Floats, Floats]:
            index = self._index(draws, rows, piece)
            return self.family.mean(index, draws)[:, None], self.family.draw(index, draws, rng)[:, None]

        return predictor

    def _draw_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Floats:
        draws = {name: value[None] for name, value in parameters.items()}
        return self.family.draw(self._own_index(draws), draws, rng)

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        for piece in self.rows.pieces(len(draws["coef"])):
            yield piece, self.family.log_density(self._observed[piece], self._own_index(draws, piece), draws)

    @property
    def unstated_priors(self) -> list[str]:
        return ["coef"] * (not self._coef.stated)

    def to_record(self) -> dict[str, Any]:
        more = {"coef": self._coef.to_record(), "offset": self._offset and self._offset.to_record()}
        return super().to_record() | more | {"transform": self._transform.tolist()}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._coef, self._transform = ResolvedNormal.from_record(record["coef"]), np.array(record["transform"])
        self._offset = record["offset"] and Coding.from_record(record["offset"])
