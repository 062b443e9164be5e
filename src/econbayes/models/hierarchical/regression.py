"""The hierarchical regression: a regression for each unit, whose coefficients come from a population."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arguments import Missing, check_option
from econbayes.arrays import Floats
from econbayes.data.io.reading import Source
from econbayes.errors import DataError
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import (
    Arrays,
    Chain,
    Layout,
    Start,
    distinct_draws,
)
from econbayes.models.family import Family
from econbayes.models.hierarchical.error_variances import VARIANCES, ErrorVariances, never_changes
from econbayes.models.hierarchical.packing import RegressionPacker
from econbayes.models.hierarchical.regression_sweep import RegressionChain
from econbayes.models.hierarchical.rows import HierarchicalRowModel
from econbayes.models.hierarchical.unit_integrals import INTEGRATED_DRAWS, integrate_regression
from econbayes.models.model import Pointwise
from econbayes.models.parameters import Parameters
from econbayes.models.population.hierarchy import Extent, Structure
from econbayes.models.population.normal import prior_names
from econbayes.models.row_model import COEF_SD
from econbayes.priors.resolved import check_keys


class NormalFamily(Family):
    """It has no kernel, since the sampler needs only each unit's cross-products."""

    coef_sd, is_discrete, is_linear = COEF_SD, False, True

    def mean(self, index: Floats, draws: Arrays) -> Floats:
        return index

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        return np.asarray(-(((outcome - index) / draws["sigma"]) ** 2 + np.log(2 * np.pi * draws["sigma"] ** 2)) / 2)

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        return np.asarray(index + draws["sigma"] * rng.standard_normal(index.shape))

    def centre_and_unit(self, mean: float, sd: float) -> tuple[float, float]:
        return mean, sd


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

    family = NormalFamily()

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
        stated, self._unit = check_keys(prior, [*prior_names(components, covariates is not None), "variance"]), unit
        root = self._learn_table(formula, data, covariates, unit_data, missing)
        self._learn_population(Structure(components, common), stated, root)
        self._errors = ErrorVariances.resolve(variances, stated.get("variance"), self._outcome_unit)
        if len(self._errors.prior.rate) and self._outcome_never_changes():
            raise DataError(
                f"The outcome {self.outcomes[0]!r} never changes within a unit of {unit!r}, so nothing tells the "
                "errors from the differences between units. Fit a Regression to one row for each unit."
            )

    def _outcome_never_changes(self) -> bool:
        """Whether some units have several rows, and none of those has two different outcomes."""
        repeats = False
        for rows in (part for _, part in self._stored.parts()) if self._stored else [self.rows]:
            unit_of_row = rows.by_unit(self._unit).unit_of_row if self._stored else self._unit_of_row
            outcome = rows.matrix(self._responses) if self._stored else self._observed
            is_constant = never_changes(outcome[:, 0], unit_of_row)
            if (np.bincount(unit_of_row)[~is_constant] > 1).any():
                return False
            repeats |= bool(is_constant.any())
        return repeats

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

    def population_log_likelihoods(self, fit: Fit, most: int) -> Pointwise:
        population, outcome = self.hierarchy.population, self._observed[:, 0]
        draws = distinct_draws(fit.posterior, population.affordable(min(most, INTEGRATED_DRAWS)))
        components, sigma = population.components_of(draws), draws["sigma"]
        df = draws.get("sigma_df", np.full(len(sigma), self._errors.prior.df))
        has_own_variance = self._errors.has_own_variance(outcome, self._unit_of_row)
        for unit, rows in enumerate(self._rows_by_unit()):
            given = components, self.hierarchy.covariate_matrix[unit], sigma, df if has_own_variance[unit] else None
            yield rows[:1], integrate_regression(self._matrix[rows], outcome[rows], *given)[None]

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | self._errors.to_record()

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._errors = ErrorVariances.from_record(record)
