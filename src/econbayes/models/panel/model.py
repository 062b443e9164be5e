"""A family whose coefficients vary by unit. The table is in memory, or is read in pieces from a large file."""

import copy
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import has_column, positions_of
from econbayes.data.covariates import UnitRows
from econbayes.data.formulas.coding import read_columns
from econbayes.data.formulas.formula import split_equation
from econbayes.data.formulas.grouping import split_covariates
from econbayes.data.io.parquet import LargeTable
from econbayes.data.io.reading import Source, read_table
from econbayes.data.outcomes import never_changes
from econbayes.data.rows import Rows
from econbayes.data.scaling import main_columns, mean_square_root_of_pieces, without_far_values
from econbayes.data.separation import find_separation, find_separation_in_pieces, report_separation
from econbayes.data.stored_rows import StoredRows
from econbayes.errors import DataError, ModelError, report_dropped
from econbayes.inference.executors.threads import Executor
from econbayes.inference.fit import FEW_DRAWS, Fit
from econbayes.inference.sampler import (
    Arrays,
    Chain,
    Quantity,
    Sampler,
    Start,
    distinct_draws,
)
from econbayes.models.family import BinaryFamily, Family, tally_of
from econbayes.models.hierarchical.packing import hold_shards
from econbayes.models.hierarchical.shards import HeldShard
from econbayes.models.hierarchical.wide_sweep import start_hmc_chains
from econbayes.models.lane_layout import Packing
from econbayes.models.model import Pointwise
from econbayes.models.panel.integrals import (
    NEWTON_EVALUATIONS,
    VaryingIndex,
    averaged_response,
    integrate_units,
    normal_rule,
)
from econbayes.models.panel.packing import Packer, RowPacker, RowReader, RowValues, pack_part
from econbayes.models.panel.prediction import UnitPredictor, index_of_units, joint_draws
from econbayes.models.panel.sweep import row_chains, with_intercept_lowered
from econbayes.models.parameters import Parameters
from econbayes.models.population.constraints import Orders, Signs
from econbayes.models.population.coordinates import Coordinates
from econbayes.models.population.hierarchy import Extent, Hierarchy
from econbayes.models.population.latent_scale import Structure
from econbayes.models.population.normal import prior_names
from econbayes.models.population.slopes import Design
from econbayes.models.row_model import Predictor, RowModel
from econbayes.priors.resolved import check_keys

_INTEGRATED_VALUES = 3e8  # evaluations of a row's density, in leaving out units


class HierarchicalRowModel(RowModel):
    """A subclass names its family.

    Its sweep is that of `HierarchicalLogit`, but for the last move: one Hamiltonian step for the common coefficients,
    the family's own parameters, the means and Δ, in which each unit follows as far as its data allow.
    """

    family: Family
    hierarchy: Hierarchy
    _stored: StoredRows | None
    _units_hold_common = False

    def __init__(
        self,
        formula: str,
        data: Source,
        unit: str,
        components: int = 1,
        covariates: str | None = None,
        unit_data: Source | None = None,
        *,
        common: str | Collection[str] | None = None,
        signs: Signs = None,
        order: Orders = None,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
    ) -> None:
        self.family, stated, self._unit = copy.copy(self.family), self._stated(prior, components, covariates), unit
        root = self._learn_table(formula, data, covariates, unit_data, missing)
        self._learn_population(Structure(components, common, signs, order), stated, root)
        self._learn_family(stated)

    def _stated(
        self, prior: Mapping[str, object] | None, components: int, covariates: str | None
    ) -> Mapping[str, object]:
        return check_keys(prior, [*prior_names(components, covariates is not None), *self.family.prior_keys])

    def _learn_table(
        self,
        formula: str,
        data: Source,
        covariates: str | None,
        unit_data: Source | None,
        missing: Missing,
        offset: str | None = None,
    ) -> Floats:
        """Fix the units and the coding, and return the root of the mean square of the terms, offset and outcome."""
        (left, right), table = split_equation(formula), LargeTable.of(data)
        right.intercept |= self.family.has_cutpoints
        self.hierarchy = Hierarchy(self._units_hold_common)
        if self._unit in right.columns:
            raise ModelError(
                f"The formula uses the unit column {self._unit!r}. Every unit has its own coefficients already, so "
                "remove it."
            )
        if table and self.family.is_discrete and not _holds_numbers(table.header, left.columns):
            table = None  # labels are read from all rows at once
        frame = table.header if table else self.family.with_numbers(left, read_table(data))
        more, shift = [self._unit, *_columns_in(frame, covariates)], self._offset_formulas(offset, frame)
        self._check_sides([left], [right], missing)
        remedy = self._remedy_for_missing
        if table:
            more += self.family.columns
            self._stored = stored = StoredRows(table, self._unit, more, [left, right, *shift], remedy is None)
            for _ in self.hierarchy.survey(stored, covariates, unit_data, remedy):
                pass
            report_dropped(stored.dropped, stored.counts[0], "rows")
            self._learn_offset(shift, sample := Rows(stored.sample, stored.columns, unit=self._unit))
            self._learn([left], [right], sample)
            if self.family.has_cutpoints:  # the sample may lack some categories
                values = [np.unique(part.matrix(self._responses)) for _, part in stored.parts()]
                self.family.learn(self.outcomes[0], np.concatenate(values), sample)
            self._rows = None
        else:
            rows = self._read([left], [right, *shift], frame, missing, more)
            rows = rows.without(rows.lacks_group(self._unit, remedy))
            lacking = self.hierarchy.learn_units(covariates, unit_data, grouped := rows.by_unit(self._unit), remedy)
            self._learn_offset(shift, rows := rows.without(lacking[grouped.unit_of_row]))
            self._learn([left], [right], rows)
        pieces = (
            np.column_stack([without_far_values(part.matrix), part.offset, part.outcome]) for part in self._pieces()
        )
        return mean_square_root_of_pieces(pieces)

    @property
    def _reader(self) -> RowReader:
        return RowReader(self.family, self._designs[0], self._offset, self._responses[0])

    def _values(self, at: slice | Integers = slice(None)) -> RowValues:
        by_row = {name: values[at] for name, values in self._by_row.items()}
        return RowValues(self._matrix[at], self._offsets[at], self._observed[at, 0], by_row)

    @cached_property
    def _by_row(self) -> Arrays:
        return self.family.by_row(self.rows)

    def _pieces(self) -> Iterator[RowValues]:
        for _, part in self._stored.parts() if self._stored else []:
            self.family.lacks(part, "A file this large needs them in every row.")
            self.family.check(self.outcomes[0], (values := self._reader.values(part)).outcome, part)
            yield values
        yield from map(self._values, [] if self._stored else self.rows.pieces(64))

    def _learn_population(self, structure: Structure, stated: Mapping[str, object], root: Floats) -> None:
        def columns() -> pd.DataFrame:
            return read_columns(
                coding.formula, self._stored.sample if self._stored else self.rows.frame, str, known=coding
            )

        def rows(table: pd.DataFrame) -> Floats:
            return coding.matrix(read_columns(coding.formula, table, str, known=coding), str, finite=False)

        coding, family, terms = self._designs[0], self.family, np.ascontiguousarray(root[:-2, :-2])
        # After the intercept's row, the outcome's column of the root holds its deviations from its mean.
        offset, mean = root[0, -2:] / root[0, 0] if coding.intercept else (0.0, 1.0)
        centre, self._outcome_unit = family.centre_and_unit(
            mean, float(np.linalg.norm(root[int(coding.intercept) :, -1])), offset
        )
        origin = np.eye(len(terms))[0] * (centre if coding.intercept else 0.0)
        design = Design(coding, coding.names, coding.blocks, functools.cache(columns), rows)
        transform = self.hierarchy.learn_population(
            structure, stated, design, terms, family.coef_sd, origin, self._outcome_unit
        )
        if (direction := self._find_separation(transform / self._outcome_unit)) is not None:
            names = main_columns(transform @ direction[: len(terms)], terms, self.terms)
            self.standing_cautions = report_separation(names, family.separation, self.hierarchy.population.coef.flat)

    def _find_separation(self, transform: Floats) -> Floats | None:
        """In a large file, only for yes or no."""

        def margins(values: RowValues) -> Any:
            return self.family.margins(values.matrix @ transform, values.outcome[:, None], values.by_row)

        if not (stored := self._stored):
            return None if (found := margins(self._values())) is None else find_separation(found)
        if not isinstance(self.family, BinaryFamily):
            return None
        sample = self._reader.values(Rows(stored.sample, stored.columns))
        return find_separation_in_pieces(margins(sample), lambda: map(margins, self._pieces()))

    def _learn_family(self, stated: Mapping[str, object]) -> None:
        self.family.resolve(stated, self._outcome_unit)
        if not (len(self.hierarchy.population.common) or self.family.parameters):
            self.hierarchy.choose_metric(self._n_rows, self._n_rows)
        if "variance" in self.family.prior_keys and "variance" not in stated:
            self._require_changes()

    def _require_changes(self) -> None:
        """Refuse an outcome of which some units have several rows, and none two different values."""
        repeats = False
        for rows in (part for _, part in self._stored.parts()) if self._stored else [self.rows]:
            unit_of_row = rows.by_unit(self._unit).unit_of_row if self._stored else self._unit_of_row
            outcome = rows.matrix(self._responses) if self._stored else self._observed
            is_constant = never_changes(outcome[:, 0], unit_of_row)
            if (np.bincount(unit_of_row)[~is_constant] > 1).any():
                return
            repeats |= bool(is_constant.any())
        if repeats:
            raise DataError(
                f"The outcome {self.outcomes[0]!r} never changes within a unit of {self._unit!r}, so nothing tells the "
                "errors from the differences between units. Fit a Regression to one row for each unit."
            )

    @property
    def parameters(self) -> list[Parameters]:
        return [self.hierarchy, *self.family.parameters]

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        """Where cutpoints stand for the intercept's mean, it is zero."""
        absent = "coef[Intercept]" * self.family.has_cutpoints
        return (quantity for quantity in super().quantities(posterior) if quantity.name != absent)

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        has_cutpoints = self.family.has_cutpoints
        return super().log_priors(with_intercept_lowered(draws, draws["cutpoints"][:, 0]) if has_cutpoints else draws)

    def label_parameters(self, parameters: Arrays) -> xr.Dataset:
        labelled = super().label_parameters(parameters)
        if not self.family.has_cutpoints:
            return labelled
        values = {str(name): variable.values for name, variable in labelled.items()}
        return labelled.copy(data=with_intercept_lowered(values, np.asarray(values["coef"][0])))

    @property
    def rows(self) -> Rows:
        if self._stored and self._rows is None:
            self._rows = self._stored.whole()
        return super().rows

    @property
    def has_data(self) -> bool:
        return self._stored is not None or super().has_data

    @cached_property
    def _unit_of_row(self) -> Integers:
        return self.rows.by_unit(self._unit).unit_of_row

    @property
    def _n_rows(self) -> int:
        return self._stored.counts[0] if self._stored else len(self.rows)

    @property
    def _extent(self) -> Extent:
        n_units, n_held = len(self.hierarchy.unit_ids), len(self.hierarchy.held)
        by_chain = 8 * (self._n_rows + n_units * n_held * (len(self.terms) + len(self.family.categories)))
        return Extent(
            self.hierarchy.bounds(self._stored, self._n_rows), self._n_rows * (4 * len(self.terms) + 20), 4, by_chain
        )

    def sampler(self) -> Sampler:
        return self.hierarchy.sampler(super().sampler(), self._extent)

    def start_chains(self, start: Start) -> Sequence[Chain]:
        coordinates, (columns, origin, constrained) = self.hierarchy.coordinates(), self.hierarchy.standard_columns()
        packer = RowPacker(self.family, columns, origin, constrained, coordinates.size, self._outcome_unit)
        self._hold(start.executor, coordinates, packer)
        if coordinates.shares_metric:
            return start_hmc_chains(start, coordinates)
        tally = tally_of(*np.vstack(start.executor.call(HeldShard.tally)).T)
        return row_chains(start, coordinates, self.family.extras(tally, self._outcome_unit), columns, constrained)

    def _hold(self, executor: Executor, coordinates: Coordinates, packer: Packer) -> None:
        def whole() -> Iterator[Packing]:
            return packer.of_rows(self._values(), self._unit_of_row, bounds)

        pack, bounds = partial(pack_part, packer, self._reader, self._unit), self._extent.bounds
        hold_shards(executor, coordinates, bounds, self._stored, pack, whole)

    def with_rows(self, kept: Flags) -> Self:
        """A unit with no row left is left out."""
        result = super().with_rows(kept)
        units, result._unit_of_row = np.unique(self._unit_of_row[kept], return_inverse=True)
        result.hierarchy, result._by_row = self.hierarchy.of_units(units), self.family.by_row(result.rows)
        return result

    def facts(self) -> dict[str, str]:
        facts = super().facts() | self.hierarchy.population.facts()
        return facts | {"Data": f"{len(self.hierarchy.unit_ids):,} units, {facts['Data']}"}

    def index_columns(self, frame: pd.DataFrame) -> list[str]:
        """A row of a known unit has that unit's covariates, and any other their means."""
        return super().index_columns(frame) + [self._unit] * bool(
            self.hierarchy.covariates and has_column(frame, self._unit)
        )

    def response(
        self, index: Floats, matrix: Floats, draws: Arrays, rows: Rows, piece: slice, kind: str | None
    ) -> Floats:
        """Averaged over the population."""
        hierarchy, size = self.hierarchy, len(self.terms)
        if self.family.is_linear and not hierarchy.covariates:
            return index[None]
        grouped = rows.with_frame(rows.frame.iloc[piece]).by_unit(self._unit)
        covariates = np.pad(hierarchy.covariate_matrix, [(0, 1), (0, 0)])[self._known(grouped)]
        offset = matrix[:, size:].sum(axis=1)
        varying = VaryingIndex(hierarchy.population, draws, matrix[:, :size], offset, grouped.unit_of_row, covariates)
        known = {**draws, **self.family.by_row(rows, piece)}
        return averaged_response(self.family, varying, known, kind).reshape(-1, *index.shape)

    def predictive_columns(self, frame: pd.DataFrame) -> list[str]:
        covariates = self.hierarchy.covariates
        columns = _columns_in(frame, covariates.coding.formula.text if covariates else None)
        return super().predictive_columns(frame) + columns + [self._unit] * has_column(frame, self._unit)

    def incomplete(self, rows: Rows, remedy: str | None) -> Flags:
        return super().incomplete(rows, remedy) | (self._unit in rows.frame and rows.lacks(self._unit, remedy))

    def _known(self, rows: UnitRows) -> Integers:
        return positions_of(rows.ids, self.hierarchy.unit_ids) if rows.unit else np.full(len(rows.ids), -1)

    def predict(self, fit: Fit, data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
        data = None if data is None else read_table(data)
        _, complete, rows = self._rows_to_predict(data)
        grouped = rows.by_unit(self._unit)
        complete[complete] = (self._known(grouped) >= 0)[grouped.unit_of_row]
        table = super().predict(fit, data, prob, unit_data)
        table[("known_unit", "") if self.response_labels else "known_unit"] = complete
        return table

    def _draw_new_unit(self, rng: np.random.Generator, population: Arrays, count: int) -> Arrays:
        """Its parameters other than the coefficients, which are all positive."""
        return {}

    def _predictor(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Predictor:
        position = self._known(grouped := rows.by_unit(self._unit))
        covariates = np.zeros((len(position), len(self.hierarchy.population.covariates)))
        if (position < 0).any():
            covariates[position < 0] = self.hierarchy.covariates_of(grouped.only(position < 0), unit_data)
        units = UnitPredictor(fit, self.hierarchy, position, covariates, count, rng, self._draw_new_unit)

        def predictor(piece: slice) -> tuple[Floats, Floats]:
            index, others = units.index(rows.matrix(self._designs, piece), grouped.unit_of_row[piece])
            index += rows.matrix([self._offset], piece) if self._offset else 0
            return self.family.predicted(index, {**units.draws, **others, **self.family.by_row(rows, piece)}, rng)

        return predictor

    def _at_rows(self, parameters: Arrays) -> tuple[Floats, Arrays]:
        """Each row's index (row, 1), and all else that the family needs."""
        by_row = {name: parameters[f"unit_{name}"][self._unit_of_row, None] for name in self.layout.units}
        coef = self.hierarchy.population.natural(by_row.pop("coef")[:, 0])
        shared = {name: parameters[name][None] for block in self.family.parameters for name in block.layout.posterior}
        return (self._matrix * coef).sum(axis=1, keepdims=True) + self._offsets[:, None], {
            **shared,
            **by_row,
            **self._by_row,
        }

    def _draw_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Floats:
        return self.family.draw(*self._at_rows(parameters), rng)

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        result = super().with_simulated_outcomes(parameters, rng)
        result._rows = self.rows
        return result

    def log_likelihood(self, parameters: Arrays) -> float:
        return float(self.family.log_density(self._observed, *self._at_rows(parameters)).sum())

    def conditional_draws(self, fit: Fit, most: int) -> Arrays:
        return joint_draws(fit, min(most, fit.unit_posterior.sizes["chain"] * fit.unit_posterior.sizes["draw"]))

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        for piece in self.rows.pieces(draws["unit_coef"][:, 0].size):
            matrix, offset, outcome, by_row = self._values(piece)
            index, others = index_of_units(self.hierarchy, draws, matrix, self._unit_of_row[piece])
            yield (
                piece,
                self.family.log_density(outcome[:, None], index + offset[:, None], {**draws, **others, **by_row}),
            )

    def observed_units(self) -> Integers | None:
        return self._unit_of_row if len(self.rows) > len(self.hierarchy.unit_ids) > 1 else None

    @property
    def integrated_draws(self) -> int:
        population = self.hierarchy.population
        evaluations = population.components * (NEWTON_EVALUATIONS + len(normal_rule(len(population.varying))[1]))
        return min(super().integrated_draws, max(int(_INTEGRATED_VALUES / evaluations / len(self.rows)), FEW_DRAWS))

    def population_log_likelihoods(self, fit: Fit, most: int) -> Pointwise:
        population, draws = self.hierarchy.population, distinct_draws(fit.posterior, min(most, self.integrated_draws))
        order, ends = np.argsort(self._unit_of_row, kind="stable"), np.r_[0, np.bincount(self._unit_of_row).cumsum()]
        pieces = self.rows.pieces(8 * len(draws["coef"]) * len(population.varying) ** 2)
        bounds = np.unique(np.searchsorted(ends, [0, *(piece.stop for piece in pieces)]))
        for low, high in itertools.pairwise(bounds):
            values, starts = self._values(rows := order[ends[low] : ends[high]]), ends[low:high] - ends[low]
            units, covariates = self._unit_of_row[rows] - low, self.hierarchy.covariate_matrix[low:high]
            index = VaryingIndex(population, draws, values.matrix, values.offset, units, covariates)
            yield rows[starts], integrate_units(self.family, index, values, starts, draws)

    def to_record(self) -> dict[str, Any]:
        record = super().to_record() | self.hierarchy.to_record(self._stored)
        record |= {"unit": self._unit, "origin": self.hierarchy.origin.tolist(), "outcome_unit": self._outcome_unit}
        return record | ({"dropped": self._stored.dropped} if self._stored else {})

    def tables(self) -> dict[str, pd.DataFrame]:
        return ({"sample": self._stored.sample} if self._stored else super().tables()) | self.hierarchy.tables()

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, {} if "stored" in record else tables, coords)
        self.hierarchy = Hierarchy.from_record(record, tables, coords)
        self._unit, self._outcome_unit = record["unit"], record["outcome_unit"]
        if "sample" in tables:
            table, formulas = LargeTable.from_record(record["stored"]["table"]), self._responses + self._with_offset
            more, drops = list(tables["sample"].columns), self._missing == "drop"
            self._stored = StoredRows(table, self._unit, more, [formula.formula for formula in formulas], drops)
            self._stored.restore(record["stored"], tables["sample"], pd.Index(self.hierarchy.unit_ids))


def _holds_numbers(header: pd.DataFrame, names: Sequence[str]) -> bool:
    return all(pd.api.types.is_numeric_dtype(column) for _, column in Rows(header, names).frame.items())


def _columns_in(frame: pd.DataFrame, covariates: str | None) -> list[str]:
    """Those of the covariates' columns that the table has."""
    names = [] if covariates is None else split_covariates(covariates)[0].columns
    return [name for name in names if has_column(frame, name)]
