"""What the binary, ordered and count models share: a discrete outcome that depends on one index, x′β + offset."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats
from econbayes.data.columns import has_column, label_array
from econbayes.data.formulas.coding import Coding, term_keys
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.reading import Source
from econbayes.data.rows import Rows
from econbayes.data.scaling import main_columns, mean_square_root, standardise, without_far_values
from econbayes.data.separation import find_separation, report_separation
from econbayes.inference.fit import Fit
from econbayes.inference.model import Arrays, Chain, Layout, Pointwise, Quantity, quantities_of, spread_draws
from econbayes.models.hmc_sampler import Conversion
from econbayes.models.index_sampler import index_chains
from econbayes.models.row_model import Predictor, RowModel
from econbayes.models.truth import read_truth
from econbayes.priors.resolved import ResolvedNormal, resolve_normal

_MOST_WIDENING = 100


class IndexModel(RowModel):
    """In each method, `index` is (row, draw) and `draws` holds the posterior's variables with the draw first."""

    default_warmup = 300
    is_discrete = True
    family: ClassVar[int]
    coef_sd: ClassVar[float]  # of the default prior, in standard coordinates
    _coef: ResolvedNormal
    _offset: Coding | None = None

    def _learn_index(
        self, left: Formula, right: Formula, frame: pd.DataFrame, missing: Missing, offset: str | None = None
    ) -> None:
        shift = (
            []
            if offset is None
            else [Formula(f"0 + `{offset}`" if has_column(frame, offset) else f"0 + {{{offset}}}", "offset")]
        )
        rows = self._read([left], [right, *shift], frame, missing)
        self._offset = rows.learn_outcomes(shift[0], "offset") if shift else None
        self._learn([left], [right], rows)
        design, self._root = self._designs[0], mean_square_root(without_far_values(self._matrix))
        self._transform = standardise(self._root, design.blocks, design.names)

    def _default_root(self) -> Floats:
        """Where a long tail makes a column's sd large, its quartiles set the scale and its median the centre."""
        design, root = self._designs[0], self.coef_sd * self._transform
        for block in design.blocks:
            at = block.columns[0]
            if len(block.columns) == 1 and len(np.unique(own := self._matrix[:, at])) > 2:
                lower, median, upper = np.quantile(self._matrix @ self._transform[:, at], [0.25, 0.5, 0.75])
                if upper > lower and own.std():
                    spread = np.clip(upper - lower, 1 / _MOST_WIDENING, 1)
                    root[0, at] -= design.intercept * (1 - spread) * median * self.coef_sd
                    root[:, at] /= spread
        return np.asarray(root)

    def _resolve_coef(self, stated: object, intercept: float = 0.0) -> ResolvedNormal:
        design = self._designs[0]
        default = ResolvedNormal(np.eye(len(design.names))[0] * intercept * design.intercept, self._default_root())
        prior = resolve_normal("coef", stated, default, term_keys(design.blocks, design.names))
        return prior.without_conjugacy(type(self).__name__)

    def _check_separation(self, margins: Floats, how: str) -> None:
        """A row of `margins` is what raises the probability of an observed outcome. It may end with cutpoints."""
        if (direction := find_separation(margins)) is not None:
            names = main_columns(
                self._transform @ direction[: len(self._transform)], self._root, self._designs[0].names
            )
            self.standing_cautions = report_separation(
                [name for name in names if name in self.terms], how, self._coef.flat
            )

    @property
    def layout(self) -> Layout:
        return Layout({"term": label_array(self.terms)}, {"coef": ("term",)}, {"acceptance_rate": ()})

    def title(self) -> str:
        return super().title() + (f"\nOffset: {self._offset.names[0]}" if self._offset else "")

    def prior_table(self) -> pd.DataFrame:
        return pd.DataFrame({"mean": self._coef.mean, "sd": self._coef.sd}, [f"coef[{term}]" for term in self.terms])

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        for name in self.layout.posterior:
            yield from quantities_of(posterior[name])

    @cached_property
    def _offsets(self) -> Floats:
        return self.rows.matrix([self._offset])[:, 0] if self._offset else np.zeros(len(self.rows))

    def _sampler_setup(self) -> tuple[Floats, tuple[Floats, Floats, Floats], Floats, Conversion]:
        """The columns, prior and start of `index_chains`, and the way to the user's parameters."""
        transform = self._transform
        coordinates = Conversion.linear(transform)
        return (
            self._matrix @ transform,
            (*self._coef.standard(transform), np.zeros(3)),
            np.zeros(len(transform)),
            coordinates,
        )

    def start_chains(self, seeds: Sequence[np.random.SeedSequence], warmup: int) -> Sequence[Chain]:
        columns, prior, start, coordinates = self._sampler_setup()
        return index_chains(
            self.family, columns, self._offsets, self._observed[:, 0], prior, start, coordinates, seeds, warmup
        )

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

    @abstractmethod
    def _log_mass(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        """`outcome` is (row, 1)."""

    @abstractmethod
    def _draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats: ...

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
            return self.response(index, draws, rows, piece, None).swapaxes(0, 1), self._draw(index, draws, rng)[:, None]

        return predictor

    def _draw_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Floats:
        draws = {name: own[None] for name, own in parameters.items()}
        return self._draw(self._own_index(draws), draws, rng)

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        for piece in self.rows.pieces(len(draws["coef"])):
            yield piece, self._log_mass(self._observed[piece], self._own_index(draws, piece), draws)

    def log_likelihood(self, parameters: Arrays) -> float:
        return float(
            sum(own.sum() for _, own in self.log_likelihoods({name: own[None] for name, own in parameters.items()}))
        )

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return {"coef": self._coef.log_density(draws["coef"])}

    @property
    def unstated_priors(self) -> list[str]:
        return ["coef"] * (not self._coef.stated)

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        fixed = read_truth(given, self.layout)
        return fixed if "coef" in fixed else fixed | {"coef": self._coef.draw(rng)}

    def label_parameters(self, parameters: Arrays) -> xr.Dataset:
        return self.layout.label(parameters, self.layout.posterior)

    def to_record(self) -> dict[str, Any]:
        own = {"coef": self._coef.to_record(), "offset": self._offset and self._offset.to_record()}
        return super().to_record() | own | {"transform": self._transform.tolist()}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._coef, self._transform = ResolvedNormal.from_record(record["coef"]), np.array(record["transform"])
        self._offset = record["offset"] and Coding.from_record(record["offset"])
