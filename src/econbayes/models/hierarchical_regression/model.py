"""The hierarchical regression: a regression for each unit, whose coefficients come from a population."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arguments import Missing, check_option
from econbayes.data.io.reading import Source
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import (
    Arrays,
    Chain,
    Layout,
    Start,
    distinct_draws,
)
from econbayes.models.families.normal import NormalFamily
from econbayes.models.hierarchical_regression.error_variances import VARIANCES, ErrorVariances
from econbayes.models.hierarchical_regression.integrals import integrate_regression
from econbayes.models.hierarchical_regression.packing import RegressionPacker
from econbayes.models.hierarchical_regression.sweep import RegressionChain
from econbayes.models.model import INTEGRATED_DRAWS, Pointwise
from econbayes.models.panel.model import HierarchicalRowModel
from econbayes.models.parameters import Parameters
from econbayes.models.population.hierarchy import Extent
from econbayes.models.population.latent_scale import Structure


class HierarchicalRegression(HierarchicalRowModel):
    """Each unit has a regression of its own, whose coefficients come from a mixture of normals.

        y = x′βᵢ + σᵢ e        βᵢ ~ Σ_c weights[c] · N(μ_c + Δ′wᵢ, Σ_c)

    with σᵢ = sigma for every unit, or σᵢ² ~ sigma² · sigma_df / χ²(sigma_df).

    A unit may have fewer rows than terms. A sweep costs nothing per row, and draws

    1. the common coefficients, with the units' own integrated out;
    2. each unit's component and βᵢ together, from their exact conditional;
    3. the shared variance from its inverse-gamma conditional; or `sigma` and `sigma_df` by slice steps, with the σᵢ
       integrated out, and then each σᵢ² from its conditional;
    4. the population, as in `HierarchicalLogit`.

    Args:
        formula: Such as "log(sales) ~ log(price) + display". In `common`, the intercept is "Intercept".
        data: A pandas or polars frame, or a path.
        unit: The column that identifies the unit.
        components, covariates, unit_data, common: As in `HierarchicalLogit`.
        variances: "shared" for one error variance, or "unit" for one for each unit. A unit whose outcome never
            changes then has the typical one, `sigma`², and does not inform it.
        prior: Takes the keys of `HierarchicalLogit`, and "variance". With variances="unit", a prior there is that of
            each unit's variance: a `HalfT` fixes `sigma_df`, and an `InverseGamma` fixes `sigma` too, as in bayesm.
        missing: "drop" leaves out, and counts, rows that lack a value or a covariate. By default they are an error.
    """

    family, _units_hold_common = NormalFamily(), True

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
        variances: str = "shared",
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
    ) -> None:
        check_option("variances", variances, VARIANCES)
        stated, self._unit = self._stated(prior, components, covariates), unit
        root = self._learn_table(formula, data, covariates, unit_data, missing)
        self._learn_population(Structure(components, common), stated, root)
        self._errors = ErrorVariances.resolve(variances, stated.get("variance"), self._outcome_unit)
        if len(self._errors.prior.rate):
            self._require_changes()

    @property
    def parameters(self) -> list[Parameters]:
        return [self.hierarchy, self._errors]

    @property
    def layout(self) -> Layout:
        """Its units take Gibbs steps, which are never rejected."""
        layout = super().layout
        return replace(layout, stats={name: () for name in layout.stats if name != "unit_acceptance_rate"})

    def facts(self) -> dict[str, str]:
        return super().facts() | {"Errors": "one variance" if self._errors.is_shared else "a variance for each unit"}

    @property
    def _extent(self) -> Extent:
        return Extent(super()._extent.bounds, 8 * len(self.hierarchy.unit_ids) * (len(self.terms) + 1) ** 2, 8)

    def start_chains(self, start: Start) -> Sequence[Chain]:
        coordinates, errors, unit = self.hierarchy.coordinates(), self._errors, self._outcome_unit
        self._hold(
            start.executor, coordinates, RegressionPacker(coordinates.to_terms, self.hierarchy.origin, unit, errors)
        )
        return [RegressionChain(start, number, coordinates, errors, unit) for number in range(len(start.seeds))]

    def _draw_new_unit(self, rng: np.random.Generator, population: Arrays, count: int) -> Arrays:
        return {"sigma": self._errors.draw_sds(rng, population, count)}

    @property
    def integrated_draws(self) -> int:
        return self.hierarchy.population.affordable(INTEGRATED_DRAWS)

    def population_log_likelihoods(self, fit: Fit, most: int) -> Pointwise:
        population, outcome = self.hierarchy.population, self._observed[:, 0]
        draws = distinct_draws(fit.posterior, min(most, self.integrated_draws))
        components, sigma = population.components_of(draws), draws["sigma"]
        df = draws.get("sigma_df", np.full(len(sigma), self._errors.prior.df))
        has_own_variance = self._errors.has_own_variance(outcome, self._unit_of_row)
        order, ends = np.argsort(self._unit_of_row, kind="stable"), np.bincount(self._unit_of_row).cumsum()
        for unit, rows in enumerate(np.split(order, ends[:-1])):
            given = components, self.hierarchy.covariate_matrix[unit], sigma, df if has_own_variance[unit] else None
            yield rows[:1], integrate_regression(self._matrix[rows], outcome[rows], *given)[None]

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | self._errors.to_record()

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._errors = ErrorVariances.from_record(record)
