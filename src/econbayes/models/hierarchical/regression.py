"""The hierarchical regression: a regression for each unit, whose coefficients come from a population."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import Missing, check_option
from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import has_column, positions_of
from econbayes.data.covariates import UnitRows
from econbayes.data.formulas.formula import split_equation
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.data.scaling import standardise
from econbayes.errors import DataError, ModelError
from econbayes.inference.executors.threads import Executor
from econbayes.inference.fit import Fit
from econbayes.inference.model import (
    Arrays,
    Chain,
    Layout,
    Pointwise,
    Quantity,
    distinct_draws,
    flat_draws,
    spread_draws,
    spread_positions,
)
from econbayes.inference.summaries import filled_out
from econbayes.models.hierarchical.error_variances import VARIANCES, ErrorVariances
from econbayes.models.hierarchical.packing import RegressionPacker
from econbayes.models.hierarchical.regression_sweep import RegressionChain
from econbayes.models.hierarchical.rows import UnitRegressions
from econbayes.models.hierarchical.unit_integrals import INTEGRATED_DRAWS, integrate_regression
from econbayes.models.population.common_terms import find_common
from econbayes.models.population.coordinates import Coordinates
from econbayes.models.population.normal import prior_names
from econbayes.models.row_model import COEF_SD, Predictor
from econbayes.priors.resolved import ResolvedNormal, check_keys


class HierarchicalRegression(UnitRegressions):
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
        stated = check_keys(prior, [*prior_names(components, covariates is not None), "variance"])
        (left, right), self._unit = split_equation(formula), unit
        if unit in right.columns:
            raise ModelError(
                f"The formula uses the unit column {unit!r}. Every unit has its own coefficients already, so remove it."
            )
        root = self._learn_units(left, right, data, covariates, unit_data, missing)
        design = self._designs[0]
        columns = find_common(common, design.blocks, design.names)
        transform = self._outcome_unit * standardise(root, design.blocks, design.names, columns, "coef" in stated)
        default_coef = ResolvedNormal(self._origin, COEF_SD * transform)
        self._learn_population(stated, components, columns, design.names, design.blocks, transform, default_coef)
        self._choose_precision(root, transform / self._outcome_unit, np.abs(self._origin).max() / self._outcome_unit)
        self._errors = ErrorVariances.resolve(variances, stated.get("variance"), self._outcome_unit)
        if len(self._errors.prior.rate) and self._outcome_never_changes():
            raise DataError(
                f"The outcome {left.text.strip()!r} never changes within a unit of {unit!r}, so nothing tells the "
                "errors from the differences between units. Fit a Regression to one row for each unit."
            )

    @property
    def layout(self) -> Layout:
        own = super().layout
        stats = {name: dims for name, dims in own.stats.items() if name != "unit_acceptance_rate"}
        return replace(
            own, posterior={**own.posterior, **self._errors.dims}, stats=stats, units={**own.units, "sigma": ("unit",)}
        )

    def title(self) -> str:
        errors = "one variance" if self._errors.is_shared else "a variance for each unit"
        return super().title().replace("\nData: ", f"\nData: {len(self.unit_ids):,} units, ") + f"\nErrors: {errors}"

    def prior_table(self) -> pd.DataFrame:
        return pd.concat([super().prior_table(), self._errors.prior_table()])

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        yield from super().quantities(posterior)
        for name in self._errors.estimated:
            yield Quantity(name, posterior[name].values)

    def start_chains_on(
        self, executor: Executor, seeds: Sequence[np.random.SeedSequence], warmup: int
    ) -> Sequence[Chain]:
        unit, errors = self._outcome_unit, self._errors
        coordinates = Coordinates(self.population, self._origin, self._transform, self.covariate_matrix)
        packer = RegressionPacker(
            self._designs + self._responses, self._unit, coordinates.to_terms, self._origin, unit, errors
        )
        self._hold(
            executor,
            coordinates,
            packer.of_part,
            lambda: packer.of_rows(self._matrix, self._observed[:, 0], self._unit_of_row, self._bounds),
        )
        return [RegressionChain(executor, at, coordinates, seed, warmup, errors, unit) for at, seed in enumerate(seeds)]

    def predictive_columns(self, frame: pd.DataFrame) -> list[str]:
        covariates = self._own_covariates(self._covariates.coding.formula.text if self._covariates else None, frame)
        return super().predictive_columns(frame) + covariates + [self._unit] * has_column(frame, self._unit)

    def incomplete(self, rows: Rows, remedy: str | None) -> Flags:
        return super().incomplete(rows, remedy) | (self._unit in rows.frame and rows.lacks(self._unit, remedy))

    def _known(self, rows: UnitRows) -> Integers:
        return positions_of(rows.ids, self.unit_ids) if rows.unit else np.full(len(rows.ids), -1)

    def predict(self, fit: Fit, data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
        data = None if data is None else read_table(data)
        _, complete, rows = self._rows_to_predict(data)
        grouped = rows.by_unit(self._unit)
        complete[complete] = (self._known(grouped) >= 0)[grouped.unit_of_row]
        return super().predict(fit, data, prob, unit_data).assign(known_unit=complete)

    def _predictor(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Predictor:
        grouped, own = rows.by_unit(self._unit), flat_draws(fit.unit_posterior)
        at = spread_positions(fit.unit_posterior, count)
        position = self._known(grouped)
        # Every draw of a new unit uses the population at the same sweep as the known units' draws, if there are enough.
        shared = fit.posterior if fit.has_few_unit_draws else fit.posterior.sel(draw=fit.unit_posterior["draw"])
        population = spread_draws(shared, count)
        covariates = np.zeros((len(position), len(self.population.covariates)))
        if (position < 0).any():
            covariates[position < 0] = self._covariates_of(grouped.only(position < 0), unit_data)
        new_unit = self.population.components_of(population).draw
        entropy = int(rng.integers(2**62))

        def draws_of(unit: int) -> tuple[Floats, Floats]:
            if position[unit] >= 0 and fit.has_few_unit_draws:
                many = filled_out(
                    np.column_stack([own["coef"][:, position[unit]], np.log(own["sigma"][:, position[unit]])])
                )
                many = many[np.arange(count) % len(many)]
                return many[:, :-1], np.exp(many[:, -1])
            if position[unit] >= 0:
                return own["coef"][at, position[unit]], own["sigma"][at, position[unit]]
            unit_rng = np.random.default_rng([entropy, unit])  # the same in every piece of the rows
            sigma = self._errors.draw_sds(unit_rng, population, count)
            return new_unit(unit_rng, covariates[unit]), sigma

        def predictor(piece: slice) -> tuple[Floats, Floats]:
            matrix, units = rows.matrix(self._designs, piece), grouped.unit_of_row[piece]
            means, noise = np.empty((len(matrix), count)), rng.standard_normal((len(matrix), count))
            for unit in np.unique(units):
                coef, sigma = draws_of(unit)
                means[units == unit] = matrix[units == unit] @ coef.T
                noise[units == unit] *= sigma
            return means[:, None], (means + noise)[:, None]

        return predictor

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        own = {name: value for name, value in given.items() if name in self._errors.dims}
        others = {name: value for name, value in given.items() if name not in (*own, "unit_sigma")}
        errors = self._errors.draw(rng, own, len(self.unit_ids))
        return {**super().draw_parameters(rng, others), **errors}

    def label_parameters(self, parameters: Arrays) -> xr.Dataset:
        own = {name: parameters[name] for name in self._errors.dims}
        return super().label_parameters(parameters).assign(own).assign(unit_sigma=("unit", parameters["unit_sigma"]))

    def _mean_and_sd(self, parameters: Arrays) -> tuple[Floats, Floats]:
        return (self._matrix * parameters["unit_coef"][self._unit_of_row]).sum(axis=1), parameters["unit_sigma"][
            self._unit_of_row
        ]

    def _draw_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Floats:
        return rng.normal(*self._mean_and_sd(parameters))[:, None]

    def log_likelihood(self, parameters: Arrays) -> float:
        mean, sd = self._mean_and_sd(parameters)
        return float(-(((self._observed[:, 0] - mean) / sd) ** 2 + np.log(2 * np.pi * sd**2)).sum() / 2)

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        for piece in self.rows.pieces(draws["coef"][:, 0].size):
            units = self._unit_of_row[piece]
            means, sd = (
                np.einsum("rk,drk->rd", self._matrix[piece], draws["coef"][:, units]),
                draws["sigma"][:, units].T,
            )
            yield piece, -(((self._observed[piece] - means) / sd) ** 2 + np.log(2 * np.pi * sd**2)) / 2

    def observed_units(self) -> Integers | None:
        return self._unit_of_row if len(self.rows) > len(self.unit_ids) > 1 else None

    def population_log_likelihoods(self, fit: Fit, most: int) -> Pointwise:
        draws = distinct_draws(fit.posterior, self.population.affordable(min(most, INTEGRATED_DRAWS)))
        components, sigma, outcome = self.population.components_of(draws), draws["sigma"], self._observed[:, 0]
        df = draws.get("sigma_df", np.full(len(sigma), self._errors.prior.df))
        units = self._unit_of_row
        groups = np.split(np.argsort(units, kind="stable"), np.bincount(units).cumsum()[:-1])
        for rows, covariates, is_own in zip(
            groups, self.covariate_matrix, self._errors.has_own(outcome, units), strict=True
        ):
            own = self._matrix[rows], outcome[rows], components, covariates, sigma, df if is_own else None
            yield rows[:1], integrate_regression(*own)[None]

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return super().log_priors(draws) | {"variance": self._errors.log_prior(draws["sigma"])}

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"transform": self._transform.tolist()} | self._errors.to_record()

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._transform = np.array(record["transform"])
        self._errors = ErrorVariances.from_record(record)
