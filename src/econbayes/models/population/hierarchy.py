"""The units of a hierarchical model together with the population that their coefficients come from."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import label_text
from econbayes.data.covariates import Covariates
from econbayes.data.formulas.coding import Block, term_keys
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.parquet import divide_units
from econbayes.data.scaling import standardise
from econbayes.data.stored_panel import StoredPanel
from econbayes.errors import NO_DATA, DataError
from econbayes.inference.sampler import Arrays, Footprint, Layout, Quantity, Sampler
from econbayes.kernels.hierarchical.sweep import STATS
from econbayes.models.parameters import Parameters
from econbayes.models.population.common_terms import find_common, find_terms
from econbayes.models.population.constrained import ConstrainedPopulation, population_from_record
from econbayes.models.population.constraints import Orders, Signs, chains_of
from econbayes.models.population.coordinates import Coordinates
from econbayes.models.population.hyperprior import NO_POOL
from econbayes.models.population.latent_scale import LatentScale, Structure, find_scale
from econbayes.models.population.normal import PopulationModel
from econbayes.models.population.simulation import simulate_population
from econbayes.models.population.slopes import Design
from econbayes.models.population.units import UnitTable
from econbayes.priors.resolved import ResolvedNormal

_MANY_UNITS = 20_000
# With fewer terms an inverse-Wishart is as accurate and mixes sooner, unless a unit seldom meets a level again.
_TERMS_FOR_FACTORS = 50
_MANY_LEVELS, _ROWS_A_LEVEL = 16, 3
_MANY_TERMS = 16
_FEW_TERMS = 2
_MOST_OUTCOMES_A_TERM = 2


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
        common, masks = find_common(structure.common, blocks, names), self._effect_masks(design)
        self.signs, self.order = copy.deepcopy((structure.signs, structure.order))
        plain = unit * standardise(root, blocks, names, common, is_stated)
        keeps_terms = bool(stated) or structure.is_independent or not masks.all()
        self.origin, self.transform, constraints = find_scale(
            structure, design, root, LatentScale(origin.copy(), plain), common, unit, is_stated, keeps_terms
        )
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
        if not masks.all():
            self.population = self.population.with_effects_on(masks)
        if constraints:
            self.population = ConstrainedPopulation.of(self.population, constraints)
        # Single precision halves the stored draws, unless the user's columns nearly cancel and need every digit.
        reach = max((np.linalg.norm(root, axis=0) @ np.abs(plain)).max(), np.abs(origin).max())
        self._needs_double = bool(reach > 1e3 * unit)
        return plain

    def _effect_masks(self, design: Design) -> Flags:
        """(covariate, term): where each acts."""
        masks = np.ones((len(self.covariate_transform), len(design.names)), dtype=bool)
        for block in self.covariates.coding.blocks[1:] if self.covariates else []:
            if (terms := self.acts_on.get(block.term)) is not None:
                columns = find_terms(terms, design.blocks, design.names, "covariate's term")
                masks[np.array(block.columns) - 1] = np.isin(np.arange(len(design.names)), columns)
        return masks

    def covariates_for(self, formula: Formula, blocks: Sequence[Block]) -> str | None:
        """As `covariates=` would state them in a model of that formula. `blocks` are this model's."""
        if not self.covariates or (acts := self.population.acts) is None:
            return self.covariates.coding.formula.text if self.covariates else None
        if self.unit_table is None:
            raise DataError(NO_DATA)
        coding, stated = Covariates.learn(self.covariates.coding.formula, self.unit_table)[0].coding, []  # with blocks
        quoted = dict(zip(formula.terms, formula.quoted_terms, strict=True))
        first_columns = {block.term: block.columns[0] - 1 for block in coding.blocks}
        for term, covariate in zip(coding.formula.terms, coding.formula.quoted_terms, strict=True):
            row = acts[first_columns[term]]
            terms = {quoted[block.term]: 0 for block in blocks if row[block.columns[0]] and block.term in quoted}
            stated += [covariate] if row.all() else [f"({covariate} | {' + '.join(terms)})"] * bool(terms)
        return " + ".join(stated) or None

    def move_origin(self, terms: Integers, latent: Floats, is_stated: bool) -> None:
        """Centre the sampler's coordinates of these terms there, and their prior too unless it `is_stated`."""
        self.origin[terms] = latent
        if not is_stated:
            self.population = replace(self.population, coef=replace(self.population.coef, mean=self.origin.copy()))

    def choose_metric(self, n_outcomes: int, n_rows: int) -> None:
        """Units with many terms and few outcomes each share one metric, and take the sweep of `wide_sweep`.

        Only that sweep can serve a prior with factors, so this is where the default gets them.
        """
        population, size = self.population, len(self.population.varying)
        is_wide = size >= _MANY_TERMS and n_outcomes <= _MOST_OUTCOMES_A_TERM * size * len(self.unit_ids)
        self.shares_metric = (
            is_wide and population.components == 1 and not (population.conjugacy or population.is_independent)
        )
        levels = np.bincount(population.coef_cov.group, minlength=1).max()
        is_sparse = levels >= _MANY_LEVELS and n_rows < _ROWS_A_LEVEL * levels * len(self.unit_ids)
        if self.shares_metric and (size >= _TERMS_FOR_FACTORS or is_sparse):
            self.population = population.with_factors(self.transform)

    def standard_columns(self) -> tuple[Floats, Floats, Integers]:
        """The maps from the user's columns to the sampler's and to an offset, and which terms are constrained."""
        population, order = self.population, np.r_[self.population.varying, self.population.common]
        constraints = population.constraints if isinstance(population, ConstrainedPopulation) else None
        columns, free, bound = LatentScale(self.origin, self.transform, constraints).columns()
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
            brief = plain._replace(warmup=120 if self.population.n_factors else 100, first_check=200, most_growth=1.15)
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
        return simulate_population(self.population, rng, given, self.covariate_matrix)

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
