"""A hierarchical model whose likelihood the user writes."""

import hashlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import Missing, check_missing
from econbayes.arrays import Floats, Integers
from econbayes.data.columns import as_numbers, has_column
from econbayes.data.formulas.coding import Coding, find_missing
from econbayes.data.formulas.formula import Formula
from econbayes.data.formulas.grouping import split_covariates
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import DROP_ROWS, Rows
from econbayes.errors import NO_DATA, DataError, ModelError
from econbayes.inference.executors.threads import ThreadExecutor
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Sampler, Start
from econbayes.kernels.likelihoods.callback import CallbackPanel
from econbayes.kernels.likelihoods.panels import ConstrainedPanel
from econbayes.models.hierarchical.packing import hold_shards
from econbayes.models.hierarchical.unit_integrals import UnitLikelihood, integrate_units
from econbayes.models.lane_layout import LaneLayout
from econbayes.models.model import Model, Pointwise
from econbayes.models.panel.unit_function import CheckedChain, UnitFunction, curvature_rows, read_start
from econbayes.models.population.constraints import Signs
from econbayes.models.population.hierarchy import Extent, Hierarchy
from econbayes.models.population.latent_scale import Structure
from econbayes.models.population.normal import prior_names
from econbayes.models.population.slopes import Design
from econbayes.priors.resolved import check_keys

_COEF_SD = 10.0  # of the default prior, in the scales of `UnitFunction.pooled`


class Hierarchical(Model):
    """Each unit's coefficients come from a population, as in `HierarchicalLogit`, and you write their likelihood.

    The default priors are about the pooled estimate, on the scale at which the likelihood tells values apart.

    Args:
        log_density: Of one unit's rows. Its first argument is the array of the unit's coefficients, and the others are
            named after columns of numbers, the outcome first. Compiled with `numba.njit`, it is about fifty times as
            quick, and chains run in parallel.
        data: A pandas or polars frame, or a path.
        unit: The column that identifies the unit.
        terms: The coefficients' names, or a mapping from those to values at which the density is finite; by default 0.
        components, covariates, unit_data, common, signs, prior: As in `HierarchicalLogit`.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
    """

    measure = "your own likelihood's"
    hierarchy: Hierarchy
    _log_density: Callable[..., float] | None = None

    def __init__(
        self,
        log_density: Callable[..., float],
        data: Source,
        unit: str,
        terms: Sequence[str] | Mapping[str, float],
        components: int = 1,
        covariates: str | None = None,
        unit_data: Source | None = None,
        *,
        common: str | Collection[str] | None = None,
        signs: Signs = None,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
    ) -> None:
        stated, start = check_keys(prior, prior_names(components, covariates is not None)), read_start(terms, signs)
        self._columns = list(inspect.signature(log_density).parameters)[1:] if callable(log_density) else []
        if not self._columns:
            raise ModelError("log_density is a function of a unit's coefficients and its columns, as in f(coef, y, x).")
        self._log_density, self._function_name, self._unit = log_density, getattr(log_density, "__name__", ""), unit
        self._learn_rows(read_table(data), covariates, unit_data, missing)
        centre, scales = self._function.pooled(start, self.hierarchy.unit_ids)
        points = pd.DataFrame(np.eye(len(start) + 1, len(start)), columns=list(start))
        coding = Coding.learn(Formula(" + ".join(["0", *start])), points, False)
        design = Design(
            coding, coding.names, coding.blocks, lambda: points, lambda table: table[list(start)].to_numpy()
        )
        structure = Structure(components, common, signs)
        self.hierarchy.learn_population(structure, stated, design, np.diag(1 / scales), _COEF_SD, centre)
        bound = self.hierarchy.population.exponentials()[0]
        self.hierarchy.move_origin(bound, np.log(np.maximum(np.abs(centre), scales / 2))[bound], "coef" in stated)

    def _learn_rows(
        self, frame: pd.DataFrame, covariates: str | None, unit_data: Source | None, missing: Missing
    ) -> None:
        check_missing(missing)
        remedy, self.hierarchy = None if missing == "drop" else DROP_ROWS, Hierarchy()
        more = [name for name in split_covariates(covariates or "1")[0].columns if has_column(frame, name)]
        rows = Rows(frame, [*self._columns, self._unit, *more])
        numbers = pd.DataFrame({name: as_numbers(rows.frame[name], rows.locate) for name in self._columns})
        rows = rows.without(find_missing(numbers, rows.locate, remedy) | rows.lacks_group(self._unit, remedy))
        lacking = self.hierarchy.learn_units(covariates, unit_data, grouped := rows.by_unit(self._unit), remedy)
        self._rows: Rows | None = rows.without(lacking[grouped.unit_of_row])
        self._rows.report_dropped()

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            raise DataError(NO_DATA)
        return self._rows

    @cached_property
    def _unit_of_row(self) -> Integers:
        return self.rows.by_unit(self._unit).unit_of_row

    @cached_property
    def _function(self) -> UnitFunction:
        if self._log_density is None:
            raise ModelError("A saved fit holds no code, so this needs the model itself. Build it again, and fit it.")
        values = np.array([as_numbers(self.rows.frame[name], self.rows.locate) for name in self._columns])
        return UnitFunction(self._log_density, values, self._unit_of_row)

    def facts(self) -> dict[str, str]:
        data = f"{len(self.hierarchy.unit_ids):,} units, {self._rows or 'saved without its data'}"
        likelihood = f"{self._function_name} of {', '.join(self._columns)}"
        return {self.name: likelihood, "Data": data} | self.hierarchy.population.facts()

    def sampler(self) -> Sampler:
        extent = Extent(self.hierarchy.bounds(None, len(self.rows)), 8 * len(self.rows) * len(self._columns))
        return self.hierarchy.sampler(super().sampler(), extent)._replace(warmup=200)

    def start_chains(self, start: Start) -> Sequence[Chain]:
        if not isinstance(start.executor, ThreadExecutor):
            raise ModelError("Your own likelihood runs in this process alone. Leave out cluster=.")
        coordinates, (columns, origin, constrained) = self.hierarchy.coordinates(), self.hierarchy.standard_columns()
        callback, bounds = self._function.callback(len(origin)), self.hierarchy.bounds(None, len(self.rows))

        def pack(low: int, high: int) -> tuple[ConstrainedPanel, LaneLayout]:
            units = (lane_layout := LaneLayout(np.zeros(high - low))).to_lanes(np.arange(low, high), -1)
            panel = CallbackPanel(callback.address, units.astype(np.int64), origin, np.ascontiguousarray(columns))
            return ConstrainedPanel(panel, constrained), lane_layout

        hold_shards(
            start.executor, coordinates, bounds, None, None, lambda: map(partial(partial, pack), bounds, bounds[1:])
        )
        return [CheckedChain(start, number, coordinates, callback) for number in range(len(start.seeds))]

    def observed(self) -> xr.DataArray:
        values = as_numbers(self.rows.frame[self._columns[0]], self.rows.locate)
        return xr.DataArray(values, dims="row", coords={"row": self.rows.frame.index.to_flat_index().to_numpy()})

    def observed_units(self) -> Integers:
        return self._unit_of_row

    def data(self) -> pd.DataFrame:
        return self.rows.frame

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        raise ModelError("Your own likelihood has no simulator. Draw outcomes from fit.unit_posterior.")

    def log_likelihood(self, parameters: Arrays) -> float:
        coef = self.hierarchy.population.natural(parameters["unit_coef"])
        return float(sum(self._function.at(unit, point[None])[0] for unit, point in enumerate(coef)))

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        """A unit's first row stands for it."""
        for unit, row in enumerate(np.unique(self._unit_of_row, return_index=True)[1]):
            yield np.array([row]), self._function.at(unit, draws["coef"][:, unit])[None]

    def population_log_likelihoods(self, fit: Fit, most: int) -> Pointwise:
        def likelihood(unit: int, coef: Floats) -> UnitLikelihood:
            latent, at = population.latent(coef), partial(self._function.at, unit)
            rows = curvature_rows(lambda points: at(population.natural(points)), latent)
            return UnitLikelihood(at(coef), rows, np.ones((len(rows), 1)), at)

        population = self.hierarchy.population
        return integrate_units(
            fit, self.hierarchy, most, np.unique(self._unit_of_row, return_index=True)[1], likelihood
        )

    def predict(self, fit: Fit, data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
        raise ModelError("Your own likelihood has no predictions. Compute them from fit.unit_posterior.")

    def fingerprint(self) -> str:
        """The function's values stand for its code."""
        point = self.hierarchy.population.natural(self.hierarchy.origin)[None]
        values = np.array([self._function.at(unit, point) for unit in range(len(self.hierarchy.unit_ids))])
        return super().fingerprint() + hashlib.sha256(values.tobytes()).hexdigest()

    def to_record(self) -> dict[str, Any]:
        record = {"unit": self._unit, "columns": self._columns, "function": self._function_name}
        return record | self.hierarchy.to_record(None) | {"origin": self.hierarchy.origin.tolist()}

    def tables(self) -> dict[str, pd.DataFrame]:
        return ({} if self._rows is None else {"rows": self._rows.frame}) | self.hierarchy.tables()

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        self._unit, self._columns, self._function_name = record["unit"], record["columns"], record["function"]
        self.hierarchy = Hierarchy.from_record(record, tables, coords)
        self._rows = Rows(tables["rows"], tables["rows"].columns) if tables else None
