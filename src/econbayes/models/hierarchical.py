"""What the hierarchical models share: a population of units, their covariates, and how both are saved."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.coding import Block, find_missing, read_columns, term_keys
from econbayes.data.columns import label_array
from econbayes.data.covariates import Covariates, UnitRows, unit_locator
from econbayes.data.formula import Formula
from econbayes.data.reading import Source
from econbayes.errors import DataError, ModelError
from econbayes.inference.model import NO_DATA, Arrays, Layout, Model, Quantity
from econbayes.models.constrained_population import population_from_record
from econbayes.models.hierarchical_chain import stats_of
from econbayes.models.population import PopulationModel
from econbayes.priors.resolved import ResolvedNormal


class HierarchicalModel(Model):
    _transform: Floats
    population: PopulationModel
    _covariates: Covariates | None
    _unit_table: pd.DataFrame | None = None

    def _learn_covariates(
        self, text: str | None, unit_data: Source | None, rows: UnitRows, remedy: str | None
    ) -> Flags:
        """Returns which units lack a covariate. Given a `remedy`, any such unit is an error."""
        self._covariates, self._covariate_transform = None, np.zeros((0, 0))
        lacking = np.zeros(len(rows.ids), dtype=bool)
        if text is not None:
            formula = Formula(text, "covariates")
            table = rows.gather(formula.columns, unit_data, allow_absent=remedy is None)
            lacking = find_missing(read_columns(formula, table, unit_locator(table)), unit_locator(table), remedy)
            self._unit_table = table[~lacking]
        elif unit_data is not None:
            raise ModelError(
                "unit_data is used only through covariates. Name its columns, as in covariates='income + age'."
            )
        if (~lacking).sum() < 2:
            raise DataError(
                "A population needs at least two units with complete data. Check unit=, or fit the pooled model."
            )
        if text is not None:
            self._covariates, self._covariate_transform = Covariates.learn(formula, table[~lacking])
        self.unit_ids = label_array(rows.ids[~lacking])
        return lacking

    def _learn_population(
        self,
        stated: Mapping[str, object],
        components: int,
        common: Sequence[int],
        names: list[str],
        blocks: Sequence[Block],
        transform: Floats,
        default: ResolvedNormal,
    ) -> None:
        self._transform = transform
        self.population = PopulationModel.resolve(
            stated,
            components,
            term_keys(blocks, names),
            blocks,
            common,
            transform,
            default,
            self._covariates.names if self._covariates else [],
            self._covariate_transform,
        )

    def _choose_precision(self, root: Floats, transform: Floats, offset: float = 0.0) -> None:
        # Single precision halves the stored draws, unless the user's columns nearly cancel and need every digit.
        self._needs_double = bool(max((np.linalg.norm(root, axis=0) @ np.abs(transform)).max(), offset) > 1e3)

    @cached_property
    def covariate_matrix(self) -> Floats:
        if not self._covariates:
            return np.zeros((len(self.unit_ids), 0))
        if self._unit_table is None:
            raise DataError(NO_DATA)
        return self._covariates.matrix(self._unit_table)

    def without_units(self) -> Self:
        """For quick draws of the population alone."""
        result = copy.copy(self)
        result.unit_ids, result.covariate_matrix = self.unit_ids[:0], np.zeros((0, len(self.population.covariates)))
        return result

    def _keep_units(self, positions: Integers) -> None:
        self.unit_ids = self.unit_ids[positions]
        self._unit_table = None if self._unit_table is None else self._unit_table.iloc[positions]
        self.__dict__.pop("covariate_matrix", None)

    def _covariates_of(self, rows: UnitRows, unit_data: Source | None) -> Floats:
        """For units that were not in the fit."""
        if not self._covariates:
            return np.zeros((len(rows.ids), 0))
        return self._covariates.matrix(rows.gather(self._covariates.coding.formula.columns, unit_data))

    @property
    def remedy(self) -> str:
        fewer = "use fewer components, " if self.population.components > 1 else ""
        return f"{fewer}make weakly measured terms common=, or state a more informative prior"

    @property
    def layout(self) -> Layout:
        population = self.population
        return Layout(
            population.coords() | {"unit": self.unit_ids},
            population.dims(),
            stats_of(population),
            {"coef": ("unit", "term")},
            np.float64 if self._needs_double else np.float32,
        )

    def title(self) -> str:
        return f"{super().title()}\n{self.population.title()}"

    def prior_table(self) -> pd.DataFrame:
        return self.population.prior_table()

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        return self.population.quantities(posterior)

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return self.population.log_priors(draws)

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        return self.population.draw(rng, given, self.covariate_matrix)

    def label_parameters(self, parameters: Arrays) -> xr.Dataset:
        return self.population.label_parameters(parameters, self.unit_ids)

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {
            "population": self.population.to_record(),
            "covariates": self._covariates and self._covariates.to_record(),
            "needs_double": self._needs_double,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | (
            {} if self._unit_table is None else {"units": self._unit_table.reset_index(drop=True)}
        )

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self.population = population_from_record(record["population"])
        self._covariates = record["covariates"] and Covariates.from_record(record["covariates"])
        self.unit_ids, self._needs_double = label_array(coords["unit"].tolist()), record["needs_double"]
        if "units" in tables:
            self._unit_table = tables["units"].set_axis(pd.Index(self.unit_ids))
