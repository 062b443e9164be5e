"""What all models of a table with one observation a row share: their data, prediction and simulation."""

import copy
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import Missing, check_missing
from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import has_column, label_array
from econbayes.data.formulas.coding import Coding
from econbayes.data.formulas.formula import Formula
from econbayes.data.formulas.grouping import has_unit_terms
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import DROP_ROWS, Rows
from econbayes.errors import NO_DATA, DataError, DataWarning, ModelError, listing, warn
from econbayes.inference.fit import Fit, TableColumn
from econbayes.inference.sampler import Arrays, spread_draws
from econbayes.inference.sandwich import standardised, widened
from econbayes.inference.summaries import interval
from econbayes.memory import require_memory
from econbayes.models.family import Family
from econbayes.models.model import Model, predictive_draws
from econbayes.models.recursion import Recursion, correlated_errors
from econbayes.models.robust.sampling_design import SamplingDesign
from econbayes.models.robust.scores import ScoredRows, narrowness_caution, row_sandwich
from econbayes.models.truth import covariance_root
from econbayes.priors.resolved import Keys

_BYTES_A_VALUE = 24  # of a design, with the copies that a sampler makes
# The default prior sd of a standardised coefficient, in sds of the outcome.
COEF_SD = 20.0
# The default half-t prior of an error's sd: its df, and its scale in sds of the outcome.
ERROR_HALF_T = (2.0, 2.5)
NO_UNIT_TERMS = (
    "{} takes no (terms | unit). Regression, Tobit, Probit, Logit, OrderedProbit, Poisson and NegativeBinomial do. "
    "Here, clustered= allows for the units."
)
_LARGEST_OFFSET = 50.0  # in its range
_CHECKED_VALUES = 2**20  # of a design, in the check on whether intervals are too narrow

# For a run of rows, draws (row, outcome, draw) of the expected outcomes and of new outcomes.
Predictor = Callable[[slice], tuple[Floats, Floats]]
_STATISTICS = ["mean", "lower", "upper", "outcome_lower", "outcome_upper"]


class RowModel(Model):
    """A model of one or several numeric outcomes, with a design matrix for each of its formulas."""

    several_outcomes = False  # whether results have an `outcome` dimension
    family: Family | None = None  # where the outcome depends on one index
    _responses: list[Coding]
    _designs: list[Coding]
    _rows: Rows | None
    _missing: Missing
    _ties: Mapping[str, Floats] = {}  # as in `Recursion`
    _offset: Coding | None = None
    _sampling = SamplingDesign()
    _has_default_prior = True
    _by_row_caches: Sequence[str] = ("_observed", "_matrix", "_offsets", "_weights")

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        """A formula with `(terms | unit)` gives the same family, with a population."""
        if has_unit_terms(arguments[0] if arguments else options.get("formula")):
            return cls._with_unit_effects(*arguments, **options)
        return super().__new__(cls)

    @classmethod
    def _with_unit_effects(cls, formula: str, data: Source, *arguments: Any, **options: Any) -> "RowModel":
        raise ModelError(NO_UNIT_TERMS.format(cls.__name__))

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
        more, remedy = [*extra, *self._family_columns, *self._sampling.columns], self._remedy_for_missing
        rows = Rows(frame, [*(column for formula in (*left, *right) for column in formula.columns), *more])
        rows = rows.without(rows.incomplete([*left, *right], remedy))
        return self._sampling.usable(rows.without(self._lacks_for_family(rows, remedy)), remedy)

    def _learn_sampling(self, options: Mapping[str, Any], stated: Mapping[str, object] | None) -> None:
        self._sampling, self._has_default_prior = SamplingDesign.of(options), not stated

    @property
    def _family_columns(self) -> list[str]:
        return self.family.columns if self.family else []

    def _lacks_for_family(self, rows: Rows, remedy: str | None) -> Flags:
        return self.family.lacks(rows, remedy) if self.family else np.zeros(len(rows), dtype=bool)

    @staticmethod
    def _offset_formulas(offset: str | None, frame: pd.DataFrame) -> list[Formula]:
        if not isinstance(offset, str | None):
            raise ModelError('An offset is the name of a column, or an expression such as "log(years)".')
        term = f"`{offset}`" if offset and has_column(frame, offset) else f"{{{offset}}}"
        return [] if offset is None else [Formula(f"0 + {term}", "offset")]

    def _learn_offset(self, formulas: Sequence[Formula], rows: Rows) -> None:
        for formula in formulas:
            self._offset = rows.learn_outcomes(formula, "offset", self._stored.state if self._stored else None)
            if (span := np.ptp(rows.matrix([self._offset]))) > _LARGEST_OFFSET:
                name = self._offset.names[0]
                raise ModelError(f'An offset is on the log scale, and this one spans {span:g}. Write "log({name})".')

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

    def _learn(self, left: Sequence[Formula], right: Sequence[Formula], rows: Rows, absorbs: bool = False) -> None:
        self._rows, state = rows, self._stored.state if self._stored else None
        self._responses = [rows.learn_outcomes(side, state=state) for side in left]
        self._designs = [rows.learn(side, state, absorbs) for side in right]
        if len(set(self.outcomes)) < len(self.outcomes):
            raise ModelError(f"An outcome is repeated among {listing(self.outcomes)}. Give each one equation.")
        self._check_outcomes()
        rows.report_dropped()

    def _check_outcomes(self) -> None:
        doubts = []
        for name, values in zip(self.outcomes, self.rows.matrix(self._responses).T, strict=True):
            if self.family:
                self.family.check(name, values, self.rows)
                doubts = self.family.learn(name, values, self.rows)
            if values.min() == values.max():
                raise DataError(
                    f"The outcome {name!r} is {values[0]:g} in every row, so there is nothing to explain. "
                    "Check the column."
                )
        for doubt in doubts:
            warn(doubt, DataWarning)

    @property
    def outcomes(self) -> list[str]:
        return [name for coding in self._responses for name in coding.names]

    @property
    def is_discrete(self) -> bool:
        return bool(self.family and self.family.is_discrete)

    @property
    def measure(self) -> str:  # type: ignore[override]
        plain = "discrete" if self.is_discrete else "continuous"
        plain = self.family.measure(self._observed, self.family.by_row(self.rows)) if self.family else plain
        return plain + (f", weighted by {self._sampling.weights}" if self._sampling.weights else "")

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
        values = self.rows.matrix(self._responses)
        return self.family.coded(values) if self.family else values

    @cached_property
    def _offsets(self) -> Floats:
        return self.rows.matrix([self._offset])[:, 0] if self._offset else np.zeros(len(self.rows))

    @cached_property
    def _weights(self) -> Floats:
        """The power of each row's likelihood."""
        return self.sampling_weights

    @property
    def sampling_weights(self) -> Floats:
        return self._sampling.weights_of(self.rows)

    def with_rows(self, kept: Flags) -> Self:
        """This model, with the same prior and coding, for some of its rows."""
        result = copy.copy(self)
        result.__dict__ |= {name: self.__dict__[name][kept] for name in self._by_row_caches if name in self.__dict__}
        result._rows, result._observed = self.rows.only(kept), self._observed[kept]
        return result

    def for_holdout(self, kept: Flags) -> Self:
        if self._sampling.weights:
            raise ModelError("A holdout takes no weighted model. Use eb.compare.")
        return self.with_rows(kept)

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
            raise ModelError(f"A {self.name} has several outcomes, and marginal effects are of one.")
        return self._with_offset

    @property
    def _with_offset(self) -> list[Coding]:
        return [*self._designs, self._offset] if self._offset else self._designs

    def index_columns(self, frame: pd.DataFrame) -> list[str]:
        """Those of the frame that `response` needs."""
        return [column for coding in self.index_codings for column in coding.formula.columns] + self._family_columns

    def index_coefficients(self, draws: Arrays) -> Floats:
        return np.pad(draws["coef"], [(0, 0), (0, bool(self._offset))], constant_values=1)

    @property
    def response_kinds(self) -> Sequence[str]:
        return self.family.response_kinds if self.family else ()

    @property
    def response_labels(self) -> list[Any]:
        """Where `response` has several outputs."""
        return list(self.family.categories) if self.family else []

    def response(
        self, index: Floats, matrix: Floats, draws: Arrays, rows: Rows, piece: slice, kind: str | None
    ) -> Floats:
        """From (row, draw), which is this `matrix` times the coefficients, to (output, row, draw)."""
        if not self.family:
            return index[None]
        return self.family.response(index, {**draws, **self.family.by_row(rows, piece)}, kind).reshape(-1, *index.shape)

    def _origin_and_unit(self, values: Floats, design: Coding) -> tuple[Floats, float]:
        """The coefficients that predict an outcome's mean, if there is an intercept, and the spread about them."""
        origin = np.zeros(len(design.names))
        origin[0] = values.mean() if design.intercept else 0.0
        return origin, float(np.sqrt(np.mean((values - origin[0]) ** 2)))

    def facts(self) -> dict[str, str]:
        sides = [[coding.formula.text.strip() for coding in codings] for codings in (self._responses, self._designs)]
        formulas = "; ".join(map(" ~ ".join, zip(*sides, strict=True))) if self._designs else ", ".join(self.outcomes)
        facts = {self.name: formulas, "Data": str(self._stored or self._rows or "saved without its data")}
        facts |= {"Offset": self._offset.names[0]} if self._offset else {}
        return facts | (self.family.facts() if self.family else {}) | self._sampling.facts()

    def table_column(self) -> TableColumn:
        facts = {"Outcome": ", ".join(self.outcomes), "Model": self.name}
        facts |= {"Observations": f"{len(self.rows):,}"} if self.has_data and not self._stored else {}
        return super().table_column()._replace(facts=facts | self._sampling.facts())

    def observed_units(self) -> Integers | None:
        return self._sampling.clusters_of(self.rows) if self._sampling.clustered else None

    def _information_roots(self, draws: Arrays) -> Floats:
        """As `ScoredRows` has them."""
        return self._by_equation(self._matrix)

    def _by_equation(self, matrix: Floats) -> Floats:
        columns = np.hstack([matrix[:, columns] for columns in self._columns])
        return np.asarray(columns[:, None] * (self._equation == np.arange(len(self.outcomes))[:, None]))

    def _scored_rows(self) -> ScoredRows | None:
        """None for a model that has no sandwich."""
        return ScoredRows(
            self.log_likelihoods,
            lambda draws: self._information_roots(draws) * np.sqrt(self._weights)[:, None, None],
            self._sampling.clusters_of(self.rows),
            self._weights,
        )

    def widen(self, posterior: xr.Dataset, rng: np.random.Generator) -> xr.Dataset | None:
        if not (self._sampling.is_robust and (scored := self._scored_rows())):
            return None
        return widened(posterior, partial(row_sandwich, scored, self._has_default_prior), rng)

    def cautions(self, draws: Arrays) -> list[str]:
        """Of a large table it reads a random sample."""
        if (
            self._sampling.is_robust
            or not self.has_data
            or self.hierarchy
            or "coef" not in draws
            or not self.terms
            or "coef_cov" in draws
        ):
            return []
        share = max(_CHECKED_VALUES / len(self.terms), 20 * len(self.terms)) / len(self.rows)
        kept = np.random.default_rng(0).random(len(self.rows)) < share
        if not ((scored := self.with_rows(kept)._scored_rows()) and (plain := standardised(draws))):
            return []
        return narrowness_caution(scored, kept.mean(), self.terms, plain.locate, plain.points.shape[1])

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
        values: list[Any] = list(self._observed.T)
        if labels := self.response_labels:
            values = [pd.Categorical.from_codes(values[0].astype(int), pd.Index(labels), ordered=True)]
        return self.rows.frame.drop(columns=list(stale)).assign(**dict(zip(self.outcomes, values, strict=True)))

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
        return [column for coding in self._with_offset for column in coding.formula.columns] + self._family_columns

    def incomplete(self, rows: Rows, remedy: str | None) -> Flags:
        return rows.incomplete(self._with_offset, remedy) | self._lacks_for_family(rows, remedy)

    def _rows_to_predict(
        self, data: Source | None, unit_data: Source | None = None, recursion: Recursion | None = None
    ) -> tuple[pd.Index, Flags, Rows]:
        """All rows' labels, which of them are complete, and those. A `recursion` draws its outcomes, and reads none."""
        if unit_data is not None and not self.layout.units:
            raise ModelError(f"A {self.name} has no units, so it takes no unit_data.")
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
        count = predictive_draws(len(rows))
        predictor, parts = self._predictor(fit, rows, unit_data, count, np.random.default_rng(fit.seed)), []
        for piece in rows.pieces(count * len(self.response_labels or self.outcomes)):
            expected, outcome = predictor(piece)
            lower, upper = interval(outcome, prob)
            ends = (np.floor(lower), np.ceil(upper)) if self.is_discrete else (lower, upper)
            of_mean = [expected.mean(axis=-1), *interval(expected, prob)]
            parts.append(np.stack(of_mean if self.response_labels else [*of_mean, *ends], axis=1))
        return np.concatenate(parts)

    def predict(self, fit: Fit, data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
        index, complete, rows = self._rows_to_predict(data, unit_data)
        summary = self._summarise(fit, rows, unit_data, prob)
        values = np.full((len(index), summary[0].size), np.nan)
        values[complete] = summary.reshape(len(rows), -1)
        names, labels = (
            _STATISTICS[: summary.shape[1]],
            self.outcomes if self._predicts_several else self.response_labels,
        )
        columns = pd.MultiIndex.from_product([names, labels]) if labels else names
        return pd.DataFrame(values, index=index, columns=columns)

    def posterior_predictive(
        self, fit: Fit, data: Source | None, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> xr.DataArray:
        return self._replicas(fit, data, unit_data, count, rng, self._recursion)

    def _replica_pieces(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Iterator[Floats]:
        predictor = self._predictor(fit, rows, unit_data, count, rng)
        return (predictor(piece)[1] for piece in rows.pieces(count * len(self.response_labels or self.outcomes)))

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
            parts = list(self._replica_pieces(fit, rows, unit_data, count, rng))
        values = np.full((len(index), len(self.outcomes), count), np.nan)
        values[complete] = np.concatenate(parts)
        return self._label_rows(np.moveaxis(values, -1, 0), index, "draw")

    def to_record(self) -> dict[str, Any]:
        codings = {
            name: [coding.to_record() for coding in getattr(self, f"_{name}")] for name in ("responses", "designs")
        }
        record: dict[str, Any] = codings | {
            "missing": self._missing,
            "dropped": 0 if self._rows is None else self._rows.dropped,
        }
        record |= {"offset": self._offset.to_record()} if self._offset else {}
        record |= {"stated_prior": True} if self._sampling.is_robust and not self._has_default_prior else {}
        return record | self._sampling.to_record() | (self.family.to_record() if self.family else {})

    def tables(self) -> dict[str, pd.DataFrame]:
        return {} if self._rows is None else {"rows": self._rows.frame}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        self._responses, self._designs = (
            [Coding.from_record(entry) for entry in record[name]] for name in ("responses", "designs")
        )
        self._missing, self._sampling = record["missing"], SamplingDesign.from_record(record)
        self._offset = record.get("offset") and Coding.from_record(record["offset"])
        self._has_default_prior = "stated_prior" not in record
        if self.family:
            self.family = copy.copy(self.family)
            self.family.restore(record)
        self._rows = Rows(tables["rows"], tables["rows"].columns, record["dropped"]) if tables else None
