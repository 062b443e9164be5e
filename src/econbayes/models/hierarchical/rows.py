"""A family whose coefficients vary by unit. The table is in memory, or is read in pieces from a large file."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import has_column, positions_of
from econbayes.data.covariates import UnitRows
from econbayes.data.formulas.coding import Coding, read_columns
from econbayes.data.formulas.formula import Formula, split_equation
from econbayes.data.io.parquet import LargeTable
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.data.scaling import main_columns, mean_square_root_of_pieces, without_far_values
from econbayes.data.separation import find_separation, report_separation
from econbayes.data.stored_rows import StoredRows
from econbayes.errors import ModelError, report_dropped
from econbayes.inference.executors.threads import Executor
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Sampler, Start, flat_draws, spread_draws, spread_positions
from econbayes.inference.summaries import filled_out
from econbayes.models.family import Family
from econbayes.models.hierarchical.packing import Packing, RegressionPacker, RowPacker, hold_shards, pack_part
from econbayes.models.hierarchical.unit_integrals import UnitLikelihood, integrate_units
from econbayes.models.hierarchical.wide_sweep import start_hmc_chains
from econbayes.models.model import Pointwise
from econbayes.models.population.constraints import Orders, Signs
from econbayes.models.population.coordinates import Coordinates
from econbayes.models.population.hierarchy import Extent, Hierarchy, Structure
from econbayes.models.population.normal import prior_names
from econbayes.models.population.slopes import Design
from econbayes.models.row_model import Predictor, RowModel
from econbayes.priors.resolved import check_keys


class HierarchicalRowModel(RowModel):
    """A subclass names its family, and has the sweep of `HierarchicalLogit`."""

    family: Family
    hierarchy: Hierarchy
    _stored: StoredRows | None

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
        stated, self._unit = check_keys(prior, prior_names(components, covariates is not None)), unit
        root = self._learn_table(formula, data, covariates, unit_data, missing)
        self._learn_population(Structure(components, common, signs, order), stated, root)
        self.hierarchy.choose_metric(self._stored.counts[0] if self._stored else len(self.rows))

    def _learn_table(
        self, formula: str, data: Source, covariates: str | None, unit_data: Source | None, missing: Missing
    ) -> Floats:
        """Fix the units and the coding, and return the root of the mean square of the terms and the outcome."""
        (left, right), table, self.hierarchy = split_equation(formula), LargeTable.of(data), Hierarchy()
        if self._unit in right.columns:
            raise ModelError(
                f"The formula uses the unit column {self._unit!r}. Every unit has its own coefficients already, so "
                "remove it."
            )
        frame = table.header if table else self.family.with_numbers(left, read_table(data))
        more = [self._unit, *_columns_in(frame, covariates)]
        self._check_sides([left], [right], missing)
        if table:
            self._stored = stored = StoredRows(table, self._unit, more, [left, right], missing == "drop")
            for _ in self.hierarchy.survey(stored, covariates, unit_data, self._remedy_for_missing):
                pass
            report_dropped(stored.dropped, stored.counts[0], "rows")
            self._learn([left], [right], Rows(stored.sample, stored.columns, unit=self._unit))
            self._rows = None
            del self._observed
        else:
            rows = self._read([left], [right], frame, missing, more)
            rows = rows.without(rows.lacks(self._unit, self._remedy_for_missing))
            grouped = rows.by_unit(self._unit)
            lacking = self.hierarchy.learn_units(covariates, unit_data, grouped, self._remedy_for_missing)
            self._learn([left], [right], rows.without(lacking[grouped.unit_of_row]))
        return mean_square_root_of_pieces(
            np.hstack([without_far_values(matrix), outcome]) for matrix, outcome in self._pieces()
        )

    def _pieces(self) -> Iterator[tuple[Floats, Floats]]:
        """The design matrix and the outcome, run by run."""
        for _, part in self._stored.parts() if self._stored else []:
            outcome = part.matrix(self._responses)
            self.family.check(self.outcomes[0], outcome[:, 0], part.locate)
            yield part.matrix(self._designs), outcome
        for piece in [] if self._stored else self.rows.pieces(64):
            yield self._matrix[piece], self._observed[piece]

    def _learn_population(self, structure: Structure, stated: Mapping[str, object], root: Floats) -> None:
        def columns() -> pd.DataFrame:
            return read_columns(
                coding.formula, self._stored.sample if self._stored else self.rows.frame, str, known=coding
            )

        def rows(table: pd.DataFrame) -> Floats:
            return coding.matrix(read_columns(coding.formula, table, str, known=coding), str, finite=False)

        coding, family, terms = self._designs[0], self.family, np.ascontiguousarray(root[:-1, :-1])
        # After the intercept's row, the outcome's column of the root holds its deviations from its mean.
        mean, sd = root[0, -1] / root[0, 0], float(np.linalg.norm(root[int(coding.intercept) :, -1]))
        centre, self._outcome_unit = family.centre_and_unit(mean, sd)
        origin = np.eye(len(terms))[0] * (centre if coding.intercept else 0.0)
        design = Design(coding, coding.names, coding.blocks, functools.cache(columns), rows)
        transform = self.hierarchy.learn_population(
            structure, stated, design, terms, family.coef_sd, origin, self._outcome_unit
        )
        margins = None if self._stored else family.margins(self._matrix @ transform, self._observed)
        if margins is not None and (direction := find_separation(margins)) is not None:
            names = main_columns(transform @ direction, terms, self.terms)
            self.standing_cautions = report_separation(names, family.separation, self.hierarchy.population.coef.flat)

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
    def _extent(self) -> Extent:
        n_rows = self._stored.counts[0] if self._stored else len(self.rows)
        return Extent(self.hierarchy.bounds(self._stored, n_rows), n_rows * (4 * len(self.terms) + 24))

    def sampler(self) -> Sampler:
        return self.hierarchy.sampler(super().sampler(), self._extent)

    def start_chains(self, start: Start) -> Sequence[Chain]:
        coordinates = self.hierarchy.coordinates()
        self._hold(start.executor, coordinates, RowPacker(self.family, *self.hierarchy.standard_columns()))
        return start_hmc_chains(start, coordinates)

    def _hold(self, executor: Executor, coordinates: Coordinates, packer: RowPacker | RegressionPacker) -> None:
        def whole() -> Iterator[Packing]:
            return packer.of_rows(self._matrix, self._observed[:, 0], self._unit_of_row, bounds)

        pack, bounds = partial(pack_part, packer, self._designs + self._responses, self._unit), self._extent.bounds
        hold_shards(executor, coordinates, bounds, self._stored, pack, whole)

    def facts(self) -> dict[str, str]:
        facts = super().facts() | self.hierarchy.population.facts()
        return facts | {"Data": f"{len(self.hierarchy.unit_ids):,} units, {facts['Data']}"}

    @property
    def index_codings(self) -> list[Coding]:
        if not self.family.is_linear:
            raise ModelError(f"A {type(self).__name__} has no marginal effects. Compare its predictions instead.")
        return super().index_codings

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
        return super().predict(fit, data, prob, unit_data).assign(known_unit=complete)

    def _draw_new_unit(self, rng: np.random.Generator, population: Arrays, count: int) -> Arrays:
        """Its parameters other than the coefficients, which are all positive."""
        return {}

    def _predictor(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Predictor:
        grouped = rows.by_unit(self._unit)
        stored = flat_draws(fit.unit_posterior)
        population = self.hierarchy.population
        at, position = spread_positions(fit.unit_posterior, count), self._known(grouped)
        # Every draw of a new unit uses the population at the same sweep as the known units' draws, if there are enough.
        shared = fit.posterior if fit.has_few_unit_draws else fit.posterior.sel(draw=fit.unit_posterior["draw"])
        draws, covariates = spread_draws(shared, count), np.zeros((len(position), len(population.covariates)))
        if (position < 0).any():
            covariates[position < 0] = self.hierarchy.covariates_of(grouped.only(position < 0), unit_data)
        components, entropy, others = population.components_of(draws), int(rng.integers(2**62)), list(stored)[1:]

        def draws_of(unit: int) -> Arrays:
            if position[unit] < 0:
                unit_rng = np.random.default_rng([entropy, unit])  # the same in every piece of the rows
                extra = self._draw_new_unit(unit_rng, draws, count)
                return {**extra, "coef": population.natural(components.draw(unit_rng, covariates[unit]))}
            known = {name: values[:, position[unit]] for name, values in stored.items()}
            if not fit.has_few_unit_draws:
                return {name: values[at] for name, values in known.items()}
            many = filled_out(np.column_stack([known["coef"], *(np.log(known[name]) for name in others)]))
            coef, logs = np.split(many[np.arange(count) % len(many)], [len(self.terms)], axis=1)
            return {"coef": coef, **dict(zip(others, np.exp(logs.T), strict=True))}

        def predictor(piece: slice) -> tuple[Floats, Floats]:
            matrix, units = rows.matrix(self._designs, piece), grouped.unit_of_row[piece]
            index, extra = np.empty((len(matrix), count)), {name: np.empty((len(matrix), count)) for name in others}
            for unit in np.unique(units):
                drawn = draws_of(unit)
                index[units == unit] = matrix[units == unit] @ drawn["coef"].T
                for name in others:
                    extra[name][units == unit] = drawn[name]
            return self.family.mean(index, extra)[:, None], self.family.draw(index, extra, rng)[:, None]

        return predictor

    def _at_rows(self, parameters: Arrays) -> tuple[Floats, Arrays]:
        """Each row's index (row, 1), and its unit's other parameters."""
        by_row = {name: parameters[f"unit_{name}"][self._unit_of_row, None] for name in self.layout.units}
        coef = self.hierarchy.population.natural(by_row.pop("coef")[:, 0])
        return (self._matrix * coef).sum(axis=1, keepdims=True), by_row

    def _draw_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Floats:
        return self.family.draw(*self._at_rows(parameters), rng)

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        result = super().with_simulated_outcomes(parameters, rng)
        result._rows = self.rows
        return result

    def log_likelihood(self, parameters: Arrays) -> float:
        return float(self.family.log_density(self._observed, *self._at_rows(parameters)).sum())

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        for piece in self.rows.pieces(draws["coef"][:, 0].size):
            by_row = {name: values[:, self._unit_of_row[piece]].swapaxes(0, 1) for name, values in draws.items()}
            index = np.einsum("rk,rdk->rd", self._matrix[piece], by_row["coef"])
            yield piece, self.family.log_density(self._observed[piece], index, by_row)

    def observed_units(self) -> Integers | None:
        return self._unit_of_row if len(self.rows) > len(self.hierarchy.unit_ids) > 1 else None

    def _rows_by_unit(self) -> list[Integers]:
        return np.split(np.argsort(self._unit_of_row, kind="stable"), np.bincount(self._unit_of_row).cumsum()[:-1])

    def population_log_likelihoods(self, fit: Fit, most: int) -> Pointwise:
        def likelihood(unit: int, coef: Floats) -> UnitLikelihood:
            def at(coef: Floats) -> Floats:
                return np.asarray(
                    self.family.log_density(self._observed[groups[unit]], matrix @ coef.T, {}).sum(axis=0)
                )

            matrix = self._matrix[groups[unit]]
            return UnitLikelihood(at(coef), matrix @ coef.T, np.ones((len(matrix), 1)), at)

        groups = self._rows_by_unit()
        return integrate_units(fit, self.hierarchy, most, np.array([rows[0] for rows in groups]), likelihood)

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
            table, formulas = LargeTable.from_record(record["stored"]["table"]), self._responses + self._designs
            more, drops = list(tables["sample"].columns), self._missing == "drop"
            self._stored = StoredRows(table, self._unit, more, [formula.formula for formula in formulas], drops)
            self._stored.restore(record["stored"], tables["sample"], pd.Index(self.hierarchy.unit_ids))


def _columns_in(frame: pd.DataFrame, covariates: str | None) -> list[str]:
    """Those of the covariates' columns that the table has."""
    names = [] if covariates is None else Formula(covariates, "covariates").columns
    return [name for name in names if has_column(frame, name)]
