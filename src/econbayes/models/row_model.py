"""What all models of a table with one observation a row share: their data, prediction and simulation."""

import copy
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import Missing, check_missing
from econbayes.arrays import Flags, Floats
from econbayes.data.columns import label_array
from econbayes.data.formulas.coding import Coding
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import DROP_ROWS, Rows
from econbayes.errors import NO_DATA, DataError, ModelError, listing
from econbayes.inference.fit import Fit, TableColumn
from econbayes.inference.sampler import Arrays, spread_draws
from econbayes.inference.summaries import interval
from econbayes.memory import require_memory
from econbayes.models.family import Family
from econbayes.models.model import PREDICTIVE_DRAWS, Model
from econbayes.models.recursion import Recursion, correlated_errors
from econbayes.models.truth import covariance_root
from econbayes.priors.resolved import Keys

_BYTES_A_VALUE = 24  # of a design, with the copies that a sampler makes
# The default prior sd of a standardised coefficient, in sds of the outcome.
COEF_SD = 20.0
# The default half-t prior of an error's sd: its df, and its scale in sds of the outcome.
ERROR_HALF_T = (2.0, 2.5)

# For a run of rows, draws (row, outcome, draw) of the expected outcomes and of new outcomes.
Predictor = Callable[[slice], tuple[Floats, Floats]]
_STATISTICS = ["mean", "lower", "upper", "outcome_lower", "outcome_upper"]


class RowModel(Model):
    """A model of one or several numeric outcomes, with a design matrix for each of its formulas."""

    several_outcomes = False  # whether results have an `outcome` dimension
    family: Family | None = None  # where the outcome depends on one index
    response_kinds: Sequence[str] = ()
    _responses: list[Coding]
    _designs: list[Coding]
    _rows: Rows | None
    _missing: Missing
    _ties: Mapping[str, Floats] = {}  # as in `Recursion`

    def _read(
        self,
        left: Sequence[Formula],
        right: Sequence[Formula],
        frame: pd.DataFrame,
        missing: Missing,
        extra: Iterable[str] = (),
    ) -> Rows:
        """The complete rows."""
        self._check_sides(left, right, missing)
        rows = Rows(frame, [*(column for formula in (*left, *right) for column in formula.columns), *extra])
        return rows.without(rows.incomplete([*left, *right], self._remedy_for_missing))

    def _check_sides(self, left: Sequence[Formula], right: Sequence[Formula], missing: Missing) -> None:
        check_missing(missing)
        self._missing = missing
        for outcomes, terms in zip(left, right, strict=False):
            if both := [term for term in outcomes.terms if term in terms.terms]:
                raise ModelError(
                    f"The outcome {listing(both)} is also among its own terms. Remove it from the right side."
                )

    @property
    def _remedy_for_missing(self) -> str | None:
        return None if self._missing == "drop" else DROP_ROWS

    def _learn(self, left: Sequence[Formula], right: Sequence[Formula], rows: Rows) -> None:
        self._rows, state = rows, self._stored.state if self._stored else None
        self._responses = [rows.learn_outcomes(side, state=state) for side in left]
        self._designs = [rows.learn(side, state) for side in right]
        if len(set(self.outcomes)) < len(self.outcomes):
            raise ModelError(f"An outcome is repeated among {listing(self.outcomes)}. Give each one equation.")
        self._check_outcomes()
        rows.report_dropped()

    def _check_outcomes(self) -> None:
        for name, values in zip(self.outcomes, self._observed.T, strict=True):
            if self.family:
                self.family.check(name, values, self.rows.locate)
            if values.min() == values.max():
                raise DataError(
                    f"The outcome {name!r} is {values[0]:g} in every row, so there is nothing to explain. "
                    "Check the column."
                )

    @property
    def outcomes(self) -> list[str]:
        return [name for coding in self._responses for name in coding.names]

    @property
    def is_discrete(self) -> bool:
        return bool(self.family and self.family.is_discrete)

    @property
    def measure(self) -> str:  # type: ignore[override]
        return "discrete" if self.is_discrete else "continuous"

    @property
    def has_data(self) -> bool:
        return self._rows is not None

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            raise DataError(NO_DATA)
        return self._rows

    @cached_property
    def _observed(self) -> Floats:
        """(row, outcome)."""
        return self.rows.matrix(self._responses)

    @cached_property
    def _matrix(self) -> Floats:
        width = sum(len(design.names) for design in self._designs)
        job = f"A design of {len(self.rows):,} rows and {width} columns"
        require_memory(_BYTES_A_VALUE * len(self.rows) * width, job, "Use fewer terms, or a sample of the rows.")
        return self.rows.matrix(self._designs)

    @property
    def _design_of(self) -> list[Coding]:
        return self._designs * (len(self.outcomes) // len(self._designs))

    @property
    def _columns(self) -> list[slice]:
        """For each outcome, where its terms lie among all designs' columns."""
        ends = np.cumsum([0, *(len(design.names) for design in self._designs)])
        return list(itertools.starmap(slice, itertools.pairwise(ends))) * (len(self.outcomes) // len(self._designs))

    @property
    def _equation(self) -> Any:
        return np.repeat(np.arange(len(self.outcomes)), [len(design.names) for design in self._design_of])

    @property
    def terms(self) -> list[str]:
        return [str(entry[0]) for entry in self._names([design.names for design in self._design_of])]

    def _names(self, by_outcome: Sequence[Sequence[str]]) -> list[list[str]]:
        pairs = zip(self.outcomes, by_outcome, strict=True)
        return [[f"{outcome}~{name}", name][not self.several_outcomes :] for outcome, names in pairs for name in names]

    def _term_keys(self) -> Keys:
        columns = self._names([design.names for design in self._design_of])
        terms = self._names(
            [[block.term for block in design.blocks for _ in block.columns] for design in self._design_of]
        )
        return [by_column + whole for by_column, whole in zip(columns, terms, strict=True)]

    def _means(self, matrix: Floats, coef: Floats) -> Floats:
        """(row, outcome, draw), from coefficients (draw, term)."""
        return np.stack(
            [
                matrix[:, columns] @ coef[:, self._equation == outcome].T
                for outcome, columns in enumerate(self._columns)
            ],
            axis=1,
        )

    @property
    def index_codings(self) -> list[Coding]:
        """For marginal effects: the expected outcome is `response` of their columns times `index_coefficients`."""
        if self.several_outcomes:
            raise ModelError(f"A {type(self).__name__} has several outcomes, and marginal effects are of one.")
        return self._designs

    @property
    def index_columns(self) -> list[str]:
        return [column for coding in self.index_codings for column in coding.formula.columns]

    def index_coefficients(self, draws: Arrays) -> Floats:
        return draws["coef"]

    @property
    def response_labels(self) -> list[Any]:
        """Where `response` has several outputs."""
        return []

    def response(self, index: Floats, draws: Arrays, rows: Rows, piece: slice, kind: str | None) -> Floats:
        """From (row, draw) to (output, row, draw)."""
        return (self.family.mean(index, draws) if self.family else index).reshape(-1, *index.shape)

    def _origin_and_unit(self, values: Floats, design: Coding) -> tuple[Floats, float]:
        """The coefficients that predict an outcome's mean, if there is an intercept, and the spread about them."""
        origin = np.zeros(len(design.names))
        origin[0] = values.mean() if design.intercept else 0.0
        return origin, float(np.sqrt(np.mean((values - origin[0]) ** 2)))

    def facts(self) -> dict[str, str]:
        sides = [[coding.formula.text.strip() for coding in codings] for codings in (self._responses, self._designs)]
        formulas = "; ".join(map(" ~ ".join, zip(*sides, strict=True))) if self._designs else ", ".join(self.outcomes)
        return {type(self).__name__: formulas, "Data": str(self._stored or self._rows or "saved without its data")}

    def table_column(self) -> TableColumn:
        facts = {"Outcome": ", ".join(self.outcomes), "Model": type(self).__name__}
        facts |= {"Observations": f"{len(self.rows):,}"} if self.has_data and not self._stored else {}
        return super().table_column()._replace(facts=facts)

    @abstractmethod
    def _draw_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Floats:
        """(row, outcome)."""

    @cached_property
    def _recursion(self) -> Recursion | None:
        """Where one equation's outcome is among another's terms."""
        recursion = Recursion(self._responses, self._designs, self._ties) if len(self._designs) > 1 else None
        return recursion if recursion and recursion.is_needed else None

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        result = copy.copy(self)
        result._observed = self._draw_outcomes(parameters, rng)
        if recursion := self._recursion:
            at_outcomes = self.rows, slice(0, len(self.rows)), result._observed[..., None]
            result._matrix = np.hstack([recursion.matrices(at, *at_outcomes)[0] for at in range(len(self._designs))])
        return result

    def observed(self) -> xr.DataArray:
        return self._label_rows(self._observed, self.rows.frame.index)

    def data(self) -> pd.DataFrame:
        # The real y beside a simulated log(y) would be fitted in its place.
        needed = self.predictive_columns(self.rows.frame)
        stale = {column for coding in self._responses for column in coding.formula.columns} - {*needed, *self.outcomes}
        return self.rows.frame.drop(columns=list(stale)).assign(
            **dict(zip(self.outcomes, self._observed.T, strict=True))
        )

    @property
    def _predicts_several(self) -> bool:
        return self.several_outcomes

    def _label_rows(self, values: Floats, index: pd.Index, *leading: str) -> xr.DataArray:
        coords = {"row": index.to_flat_index().to_numpy(), "outcome": label_array(self.outcomes)}
        labelled = xr.DataArray(values, dims=(*leading, "row", "outcome"), coords=coords)
        return labelled if self.several_outcomes else labelled.isel(outcome=0, drop=True)

    @abstractmethod
    def _predictor(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Predictor: ...

    def predictive_columns(self, frame: pd.DataFrame) -> list[str]:
        return [column for coding in self._designs for column in coding.formula.columns]

    def incomplete(self, rows: Rows, remedy: str | None) -> Flags:
        return rows.incomplete(self._designs, remedy)

    def _rows_to_predict(
        self, data: Source | None, unit_data: Source | None = None, recursion: Recursion | None = None
    ) -> tuple[pd.Index, Flags, Rows]:
        """All rows' labels, which of them are complete, and those. A `recursion` draws its outcomes, and reads none."""
        if unit_data is not None and not self.layout.units:
            raise ModelError(f"A {type(self).__name__} has no units, so it takes no unit_data.")
        frame = self.rows.frame if data is None else read_table(data)
        remedy = self._remedy_for_missing and "Fill in those values, or remove those rows."
        if recursion:
            rows = Rows(frame.assign(**dict.fromkeys(recursion.columns, 0.0)), RowModel.predictive_columns(self, frame))
            incomplete = rows.incomplete(self._designs, remedy)
        else:
            rows = Rows(frame, self.predictive_columns(frame))
            incomplete = self.incomplete(rows, remedy)
        return frame.index, ~incomplete, rows.without(incomplete)

    def _summarise(self, fit: Fit, rows: Rows, unit_data: Source | None, prob: float) -> Floats:
        """(row, statistic, outcome)."""
        predictor = self._predictor(fit, rows, unit_data, PREDICTIVE_DRAWS, np.random.default_rng(fit.seed))
        parts = []
        for piece in rows.pieces(PREDICTIVE_DRAWS * len(self.outcomes)):
            expected, outcome = predictor(piece)
            lower, upper = interval(outcome, prob)
            ends = (np.floor(lower), np.ceil(upper)) if self.is_discrete else (lower, upper)
            parts.append(np.stack([expected.mean(axis=-1), *interval(expected, prob), *ends], axis=1))
        return np.concatenate(parts)

    def predict(self, fit: Fit, data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
        index, complete, rows = self._rows_to_predict(data, unit_data)
        summary = self._summarise(fit, rows, unit_data, prob)
        values = np.full((len(index), summary[0].size), np.nan)
        values[complete] = summary.reshape(len(rows), -1)
        columns = pd.MultiIndex.from_product([_STATISTICS, self.outcomes]) if self._predicts_several else _STATISTICS
        return pd.DataFrame(values, index=index, columns=columns)

    def posterior_predictive(
        self, fit: Fit, data: Source | None, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> xr.DataArray:
        return self._replicas(fit, data, unit_data, count, rng, self._recursion)

    def _replicas(
        self,
        fit: Fit,
        data: Source | None,
        unit_data: Source | None,
        count: int,
        rng: np.random.Generator,
        recursion: Recursion | None,
    ) -> xr.DataArray:
        index, complete, rows = self._rows_to_predict(data, unit_data, recursion)
        if recursion:
            draws, parts = spread_draws(fit.posterior, count), []
            roots = covariance_root(draws["cov"])
            for piece in rows.pieces(count * len(self.terms)):
                errors = correlated_errors(roots, piece.stop - piece.start, rng)
                latent = recursion.solve(rows, piece, draws["coef"], errors, self.is_discrete)
                parts.append(1.0 * (latent > 0) if self.is_discrete else latent)
        else:
            predictor = self._predictor(fit, rows, unit_data, count, rng)
            parts = [predictor(piece)[1] for piece in rows.pieces(count * len(self.outcomes))]
        values = np.full((len(index), len(self.outcomes), count), np.nan)
        values[complete] = np.concatenate(parts)
        return self._label_rows(np.moveaxis(values, -1, 0), index, "draw")

    def to_record(self) -> dict[str, Any]:
        codings = {
            name: [coding.to_record() for coding in getattr(self, f"_{name}")] for name in ("responses", "designs")
        }
        return codings | {"missing": self._missing, "dropped": 0 if self._rows is None else self._rows.dropped}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {} if self._rows is None else {"rows": self._rows.frame}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        self._responses, self._designs = (
            [Coding.from_record(entry) for entry in record[name]] for name in ("responses", "designs")
        )
        self._missing = record["missing"]
        self._rows = Rows(tables["rows"], tables["rows"].columns, record["dropped"]) if tables else None
