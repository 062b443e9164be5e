"""What the hierarchical models share: a population of units, their covariates, and how both are saved."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import label_array
from econbayes.data.covariates import Covariates, UnitRows, unit_locator
from econbayes.data.formulas.coding import Block, find_missing, read_columns, term_keys
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.parquet import divide_units
from econbayes.data.io.reading import Source
from econbayes.data.stored_panel import Part, StoredPanel
from econbayes.errors import DataError, ModelError
from econbayes.inference.executors.threads import Blueprint, Executor, ThreadExecutor
from econbayes.inference.model import NO_DATA, Arrays, Chain, Footprint, Layout, Model, Quantity
from econbayes.models.hierarchical.chain import stats_of
from econbayes.models.hierarchical.packing import Packing, read_packings, shard_makers
from econbayes.models.population.constrained import population_from_record
from econbayes.models.population.coordinates import Coordinates
from econbayes.models.population.normal import PopulationModel
from econbayes.priors.resolved import ResolvedNormal

_MANY_UNITS = 20_000


class HierarchicalModel(Model):
    _transform: Floats
    population: PopulationModel
    _covariates: Covariates | None
    _unit_table: pd.DataFrame | None = None
    _bytes_an_information: ClassVar[int]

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

    def _survey(
        self, stored: StoredPanel[Part], covariates: str | None, unit_data: Source | None, remedy: str | None
    ) -> Iterator[Part]:
        """Take on a panel that is read in pieces, and learn its units and their covariates."""
        stored.check_columns()
        self._stored = stored
        if covariates is not None:
            self._learn_covariates(
                covariates, unit_data, stored.unit_rows(Formula(covariates, "covariates").columns), remedy
            )
            stored.ids = pd.Index(self.unit_ids)
        yield from stored.survey()
        if covariates is None:
            self._learn_covariates(None, unit_data, stored.unit_rows([]), remedy)

    def __copy__(self) -> Self:
        """A copy is about to get other data than the file's."""
        result = object.__new__(type(self))
        result.__dict__.update(self.__dict__, _stored=None)
        return result

    @property
    @abstractmethod
    def _rows_and_bytes(self) -> tuple[int, float]:
        """How many rows are in use, and the size of their shards."""

    @property
    def _bounds(self) -> Integers:
        """Shard s has the units from bounds[s] up to bounds[s + 1]."""
        if self._stored:
            return np.cumsum([0, *self._stored.sizes.values()])
        return divide_units(len(self.unit_ids), self._rows_and_bytes[0])

    @property
    def footprint(self) -> Footprint:
        n_terms, n_units = len(self.population.terms), len(self.unit_ids)
        state = n_units * (self._bytes_an_information * n_terms * (n_terms + 1) + 28 * n_terms + 48)
        return Footprint(len(self._bounds) - 1, self._rows_and_bytes[1], state + n_units * (36 * n_terms + 16), state)

    @property
    def _is_brief(self) -> bool:
        """With very many units every sweep is dear, and one normal's posterior is nearly normal and soon found."""
        return len(self.unit_ids) > _MANY_UNITS and self.population.components == 1

    @property
    def default_warmup(self) -> int:  # type: ignore[override]
        return 200 if self._is_brief else 500

    @property
    def first_check(self) -> int:
        return 400 if self._is_brief else super().first_check

    def _hold(
        self,
        executor: Executor,
        coordinates: Coordinates,
        pack: Callable[[Any], Packing],
        whole: Callable[[], Iterator[Packing]],
    ) -> None:
        """`pack` takes a part of a stored panel. Otherwise `whole` gives all shards, which are asked for together."""
        coordinates.unit_dtype = self.layout.unit_dtype
        packings = partial(read_packings, self._stored, pack) if self._stored else lambda _: whole()
        makers = partial(shard_makers, packings, self._bounds, coordinates.regressors)
        executor.hold(Blueprint(len(self._bounds) - 1, makers, travels=self._stored is not None))

    def start_chains(self, seeds: Sequence[np.random.SeedSequence], warmup: int) -> Sequence[Chain]:
        return self.start_chains_on(ThreadExecutor(), seeds, warmup)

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

    def mode_markers(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        return self.population.mode_markers(posterior)

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return self.population.log_priors(draws)

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        return self.population.draw(rng, given, self.covariate_matrix)

    def label_parameters(self, parameters: Arrays) -> xr.Dataset:
        return self.population.label_parameters(parameters, self.unit_ids)

    def to_record(self) -> dict[str, Any]:
        return (
            super().to_record()
            | {
                "population": self.population.to_record(),
                "covariates": self._covariates and self._covariates.to_record(),
                "needs_double": self._needs_double,
            }
            | ({"stored": self._stored.to_record()} if self._stored else {})
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        own = {"sample": self._stored.sample} if self._stored else super().tables()
        return own | ({} if self._unit_table is None else {"units": self._unit_table.reset_index(drop=True)})

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, {} if "stored" in record else tables, coords)
        self.population = population_from_record(record["population"])
        self._covariates = record["covariates"] and Covariates.from_record(record["covariates"])
        self.unit_ids, self._needs_double = label_array(coords["unit"].tolist()), record["needs_double"]
        if "units" in tables:
            self._unit_table = tables["units"].set_axis(pd.Index(self.unit_ids))
