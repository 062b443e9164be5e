"""The units of a hierarchical model together with the population that their coefficients come from."""

import copy
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Floats, Integers
from econbayes.data.columns import label_text
from econbayes.data.formulas.coding import term_keys
from econbayes.data.io.parquet import divide_units
from econbayes.data.scaling import standardise
from econbayes.data.stored_panel import StoredPanel
from econbayes.inference.sampler import Arrays, Footprint, Layout, Quantity, Sampler
from econbayes.kernels.hierarchical.sweep import STATS
from econbayes.kernels.likelihoods.panels import LOG_SCALE
from econbayes.models.parameters import Parameters
from econbayes.models.population.common_terms import find_common
from econbayes.models.population.constrained import ConstrainedPopulation, population_from_record
from econbayes.models.population.constraints import Orders, Signs, chains_of, find_constraints, find_price
from econbayes.models.population.coordinates import Coordinates
from econbayes.models.population.hyperprior import NO_POOL
from econbayes.models.population.normal import PopulationModel
from econbayes.models.population.slopes import Design
from econbayes.models.population.units import UnitTable
from econbayes.priors.resolved import ResolvedNormal

_MANY_UNITS = 20_000
_MANY_TERMS = 16
_FEW_TERMS = 2
_MOST_OUTCOMES_A_TERM = 2
_TYPICAL_STEP = 0.5  # the default prior's median for a constrained coefficient, in standard coordinates


class Structure(NamedTuple):
    """What the user asks of a population."""

    components: int
    common: str | Collection[str] | None
    signs: Signs = None
    order: Orders = None
    exempt: Sequence[str] = ()  # terms that no constraint reaches
    is_independent: bool = False
    wtp: str | None = None  # the price, if utility is in money


class Extent(NamedTuple):
    """Of a table, for its shards."""

    bounds: Integers  # shard s has the units from bounds[s] up to bounds[s + 1]
    size: float  # in bytes
    bytes_an_information: int = 4
    by_chain: float = 0.0  # further bytes


class Hierarchy(Parameters, UnitTable):
    """It learns its units first, and its population once the design is known.

    Attributes:
        origin, transform: The user's latent coefficients are origin + transform · the standard ones.
        units_hold_common: Whether a unit's draws, and its state in the sampler, have the common terms too.
    """

    population: PopulationModel
    origin: Floats
    transform: Floats
    signs: Signs = None
    order: Orders = None
    shares_metric = False

    def __init__(self, units_hold_common: bool = True) -> None:
        self.units_hold_common = units_hold_common

    @property
    def held(self) -> Integers:
        """The terms that a unit's draws have."""
        return np.arange(len(self.population.terms)) if self.units_hold_common else self.population.varying

    def completed(self, unit_coef: Floats, coef: Floats) -> Floats:
        """(draw, unit, term) with all terms, given the population's `coef` at the same sweeps."""
        result = np.repeat(coef[:, None], unit_coef.shape[1], axis=1)
        result[..., self.held] = unit_coef
        return result

    def learn_population(
        self,
        structure: Structure,
        stated: Mapping[str, object],
        design: Design,
        root: Floats,
        coef_sd: float,
        origin: Floats,
        unit: float = 1.0,
    ) -> Floats:
        """Returns the transform that there would be without constraints.

        `root` is that of the design's mean square. The default prior is about `origin`, in multiples of `unit`.
        """
        names, blocks, is_stated = design.names, design.blocks, "coef" in stated
        common, constraints = find_common(structure.common, blocks, names), None
        self.signs, self.order = copy.deepcopy((structure.signs, structure.order))
        self.origin = origin.copy()
        self.transform = (plain := unit * standardise(root, blocks, names, common, is_stated))
        price = None if structure.wtp is None else find_price(structure.wtp, self.signs, design)
        if self.signs or self.order or price is not None:
            signs = self.signs if price is None else {**(self.signs or {}), names[price]: "+"}
            constraints = replace(find_constraints(signs, self.order, design, structure.exempt), price=price)
            constraints.check_common(common, names)
            bound, steps = constraints.positions, constraints.steps
            self.transform = unit * standardise(
                root @ steps.T, constraints.blocks(blocks), names, common, is_stated, bound.tolist()
            )
            # What standardising moves from a constrained column to simpler ones, such as the mean price to the outside
            # constant, is linear in the natural coefficient. It joins the steps, unless a prior is stated for those.
            sizes, moved = self.transform[bound, bound], np.eye(len(root))
            if not (stated or structure.is_independent):
                moved[:, bound] = self.transform[:, bound] / sizes
            if price is not None:  # in money, that is the mean price itself, and all else is over the typical scale
                moved[:, price], size = np.eye(len(root))[price], self.transform[price, price]
                self.origin -= self.transform[:, price] / size
                sizes = np.where(bound == price, sizes, sizes / (_TYPICAL_STEP * size))
                self.transform /= _TYPICAL_STEP * size
            self.transform[:, bound] = LOG_SCALE * np.eye(len(root))[:, bound]
            self.origin[bound], constraints = np.log(_TYPICAL_STEP * sizes), replace(constraints, steps=moved.T @ steps)
        default = ResolvedNormal(self.origin, coef_sd * self.transform)
        covariates = self.covariates.names if self.covariates else [], self.covariate_transform
        keys = term_keys(blocks, names)
        pool = np.isin(np.arange(len(root)), constraints.positions if constraints else []).astype(int)
        pool[[block.columns[0] for block in blocks if block.term == "1"]] = NO_POOL
        self.population = PopulationModel.resolve(
            stated,
            structure.components,
            keys,
            blocks,
            common,
            pool,
            self.transform,
            default,
            *covariates,
            structure.is_independent,
        )
        if constraints:
            self.population = ConstrainedPopulation.of(self.population, constraints)
        # Single precision halves the stored draws, unless the user's columns nearly cancel and need every digit.
        reach = max((np.linalg.norm(root, axis=0) @ np.abs(plain)).max(), np.abs(origin).max())
        self._needs_double = bool(reach > 1e3 * unit)
        return plain

    def move_origin(self, terms: Integers, latent: Floats, is_stated: bool) -> None:
        """Centre the sampler's coordinates of these terms there, and their prior too unless it `is_stated`."""
        self.origin[terms] = latent
        if not is_stated:
            self.population = replace(self.population, coef=replace(self.population.coef, mean=self.origin.copy()))

    def choose_metric(self, n_outcomes: int) -> None:
        """Units with many terms and few outcomes each share one metric, and take the sweep of `wide_sweep`."""
        population, size = self.population, len(self.population.varying)
        is_wide = size >= _MANY_TERMS and n_outcomes <= _MOST_OUTCOMES_A_TERM * size * len(self.unit_ids)
        self.shares_metric = (
            is_wide and population.components == 1 and not (population.conjugacy or population.is_independent)
        )

    def standard_columns(self) -> tuple[Floats, Floats, Integers]:
        """The maps from the user's columns to the sampler's and to an offset, and which terms are constrained."""
        population, columns, free = self.population, self.transform.copy(), self.origin.copy()
        order, (bound, steps) = np.r_[population.varying, population.common], population.exponentials()
        if len(bound):
            columns[bound, bound], free[bound] = np.exp(self.origin[bound]), 0
            columns, free = steps.T @ columns, free @ steps
        if (price := population.price) is not None:  # an offset in money is a part of the price's column
            columns[:, price], free = free - np.eye(len(free))[price], 0 * free
            columns *= np.exp(self.origin[price])
        return columns[:, order], free, np.argsort(order)[bound]

    def coordinates(self) -> Coordinates:
        return Coordinates(
            self.population,
            self.origin,
            self.transform,
            self.covariate_matrix,
            self.layout.unit_dtype,
            self.shares_metric,
            self.units_hold_common,
        )

    def bounds(self, stored: StoredPanel[Any] | None, n_rows: int) -> Integers:
        return np.cumsum([0, *stored.sizes.values()]) if stored else divide_units(len(self.unit_ids), n_rows)

    def sampler(self, plain: Sampler, extent: Extent) -> Sampler:
        n_terms, n_units, is_mixture = len(self.held), len(self.unit_ids), self.population.components > 1
        state = n_units * (
            extent.bytes_an_information * n_terms * (n_terms + 1) * (not self.shares_metric) + 28 * n_terms + 48
        )
        footprint = Footprint(
            len(extent.bounds) - 1, extent.size, state + n_units * (36 * n_terms + 16) + extent.by_chain, state
        )
        remedy = f"{'use fewer components, ' * is_mixture}make weakly measured terms common=, or {plain.remedy}"
        if self.shares_metric:  # a sweep is a long trajectory, beside which a judgement costs nothing
            brief = plain._replace(warmup=100, first_check=250, most_growth=1.3)
        elif is_mixture:
            brief = plain
        elif n_units > _MANY_UNITS:  # every sweep is dear, and the posterior is nearly normal and soon found
            is_narrow = n_terms <= _FEW_TERMS and not self.units_hold_common
            brief = plain._replace(warmup=120 if is_narrow else 200, first_check=250 if is_narrow else 400)
        else:
            brief = plain._replace(first_check=500)
        return brief._replace(footprint=footprint, remedy=remedy)

    @property
    def layout(self) -> Layout:
        population = self.population
        has_scales = len(population.coef_cov.rate) and not population.coef.conjugate
        has_shared = population.covariates or len(population.common) or population.is_independent
        further = () if self.shares_metric else (has_scales, has_shared or not self.units_hold_common)
        made = population.components > 1, True, not population.is_independent, *further
        stats = dict.fromkeys(itertools.compress(STATS, made), ())
        dtype = np.float64 if self._needs_double else np.float32
        coords = population.coords() | {"unit": self.unit_ids}
        return Layout(
            coords, population.dims(), stats, {"coef": ("unit", "term")}, dtype, {"term": coords["term"][self.held]}
        )

    def prior_table(self) -> pd.DataFrame:
        return self.population.prior_table()

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        return self.population.quantities(posterior)

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return self.population.log_priors(draws)

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        return self.population.draw(rng, given, self.covariate_matrix)

    def label(self, parameters: Arrays) -> xr.Dataset:
        return self.population.label_parameters(parameters, self.unit_ids)

    def to_record(self, stored: StoredPanel[Any] | None) -> dict[str, Any]:
        record = {
            "population": self.population.to_record(),
            "covariates": self.covariates and self.covariates.to_record(),
        }
        more: dict[str, Any] = {"needs_double": self._needs_double, "transform": self.transform.tolist()}
        more |= {"shares_metric": True} if self.shares_metric else {}
        more |= {} if self.units_hold_common else {"units_hold_common": False}
        if len(self.population.exponentials()[0]):
            chains = {
                key: [list(map(label_text, levels)) for levels in chains_of(order)]
                for key, order in (self.order or {}).items()
            }
            order = {key: lists if len(lists) > 1 else lists[0] for key, lists in chains.items()}
            more |= {"signs": self.signs, "order": order, "origin": self.origin.tolist()}
        return record | more | ({"stored": stored.to_record()} if stored else {})

    @classmethod
    def from_record(cls, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> Self:
        self = cls(record.get("units_hold_common", True))
        self.population, self.transform = population_from_record(record["population"]), np.array(record["transform"])
        self.origin = np.array(record.get("origin", np.zeros(len(self.transform))))
        self.restore_units(record, tables, coords["unit"].tolist())
        self.shares_metric = "shares_metric" in record
        self.signs, self.order = record.get("signs"), record.get("order")
        self._needs_double = record["needs_double"]
        return self
