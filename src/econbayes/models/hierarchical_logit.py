"""The hierarchical logit: a logit for each unit, whose coefficients come from a population."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Floats
from econbayes.data.choices import ChoiceData, Missing
from econbayes.data.coding import find_missing, read_columns
from econbayes.data.columns import label_array, positions_of
from econbayes.data.covariates import Covariates, gather_unit_table, unit_locator
from econbayes.data.formula import Formula
from econbayes.data.reading import Source
from econbayes.data.scaling import standardise
from econbayes.errors import DataError, ModelError
from econbayes.inference.fit import Fit
from econbayes.inference.model import Arrays, Chain, Layout, Quantity
from econbayes.kernels.packing import pack_choices
from econbayes.models.choice import COEF_SD, PREDICTIVE_DRAWS, ChoiceModel
from econbayes.models.hierarchical_logit_sampler import HierarchicalChain, stats_of
from econbayes.models.population import PopulationModel, find_common, prior_names
from econbayes.models.population_state import Coordinates
from econbayes.priors.resolved import ResolvedNormal, check_keys


class HierarchicalLogit(ChoiceModel):
    """Each unit chooses by a logit with coefficients of its own, which come from a mixture of normals.

        P(unit i chooses j) ∝ exp(xⱼ′βᵢ)        βᵢ ~ Σ_c weights[c] · N(μ_c + Δ′wᵢ, Σ_c)

    with wᵢ the unit's centred covariates. A sweep (`run_sweeps`) makes these moves:

    1. In a mixture, each unit's component and βᵢ jointly, by Metropolis.
    2. Each βᵢ by a Hamiltonian step.
    3. In a mixture, whole components from one cluster of units to another, then each unit's component given βᵢ.
    4. The weights, each μ_c, Δ and each Σ_c from their conditionals, given the βᵢ.
    5. Each μ_c and Σ_c again, by a Hamiltonian step that carries the component's units along.
    6. Under a half-t prior, the overall spread of each term, by another such step.
    7. The common coefficients and Δ, by a third.

    Args:
        formula: A right side, such as "brand + price". There is no intercept, and a factor loses one level.
        choices: The data.
        components: How many normals the population has.
        covariates: A right side over characteristics of the units, such as "income + region". They shift the mean
            of every varying coefficient, and are centred.
        unit_data: A table with a row for each unit, joined on the unit column. Without it, or for columns that
            it lacks, covariates are read from the rows of `choices`.
        common: Terms of the formula whose coefficients are the same for all units, as a list or a right side.
        prior: Maps "coef", "coef_cov", "weights" and "covariate_effect" to priors. The defaults are weak, and do not
            depend on the columns' units; `print(model)` shows them.
        missing: "drop" leaves out tasks that lack a value of the formula's, and units that lack a covariate. By
            default, as in `choices`.
    """

    def __init__(
        self,
        formula: str,
        choices: ChoiceData,
        components: int = 1,
        covariates: str | None = None,
        unit_data: Source | None = None,
        *,
        common: str | Collection[str] | None = None,
        prior: Mapping[str, object] | None = None,
        missing: Missing | None = None,
    ) -> None:
        parsed, stated = Formula(formula), check_keys(prior, prior_names(components, covariates is not None))
        complete = self._keep_complete(parsed, choices, missing)
        self._covariates: Covariates | None = None
        covariate_transform = np.zeros((0, 0))
        if covariates is not None:
            complete, covariate_transform = self._learn_covariates(
                Formula(covariates, "covariates"), complete, unit_data
            )
        elif unit_data is not None:
            raise ModelError(
                "unit_data is used only through covariates. Name its columns, as in covariates='income + age'."
            )
        if complete.n_units < 2:
            raise DataError("A population needs at least two units. Check unit=, or fit a MultinomialLogit.")
        root = self._learn(parsed, complete)
        blocks = self._coding.blocks
        common_columns = find_common(common, blocks, self.terms)
        self._transform = standardise(root, blocks, self.terms, common_columns)
        self._population = PopulationModel.resolve(
            stated,
            components,
            self._term_keys(),
            blocks,
            common_columns,
            self._transform,
            ResolvedNormal(np.zeros(len(root)), COEF_SD * self._transform),
            self._covariates.names if self._covariates else [],
            covariate_transform,
        )
        self._unit_ids = label_array(complete.unit_ids)
        # Single precision halves the stored draws, unless the user's columns nearly cancel and need every digit.
        self._needs_double = bool((np.linalg.norm(root, axis=0) @ np.abs(self._transform)).max() > 1e3)
        complete.report_dropped(choices.dropped_tasks)
        self._check_separation(root, self._population.coef.flat)

    def _learn_covariates(
        self, formula: Formula, choices: ChoiceData, unit_data: Source | None
    ) -> tuple[ChoiceData, Floats]:
        table = _unit_table(formula, choices, unit_data)
        locate = unit_locator(table)
        lacking = find_missing(read_columns(formula, table, locate), locate, self._remedy_for_missing)
        choices = choices.without_tasks(lacking[choices.unit_of_row])
        self._unit_table = table[~lacking]
        self._covariates, transform = Covariates.learn(formula, self._unit_table)
        return choices, transform

    @cached_property
    def _covariate_matrix(self) -> Floats:
        n_units = self.choices.n_units
        return self._covariates.matrix(self._unit_table) if self._covariates else np.zeros((n_units, 0))

    @property
    def remedy(self) -> str:
        fewer = "use fewer components, " if self._population.components > 1 else ""
        return f"{fewer}make weakly measured terms common=, or state a more informative prior"

    @property
    def layout(self) -> Layout:
        population = self._population
        return Layout(
            population.coords() | {"unit": self._unit_ids},
            population.dims(),
            dict.fromkeys(stats_of(population), ()),
            {"coef": ("unit", "term")},
            np.float64 if self._needs_double else np.float32,
        )

    def title(self) -> str:
        return f"{super().title()}\n{self._population.title()}"

    def prior_table(self) -> pd.DataFrame:
        return self._population.prior_table()

    def start_chains(self, seeds: Sequence[np.random.SeedSequence], warmup: int) -> Sequence[Chain]:
        population, choices = self._population, self.choices
        differences = self._differences()[:, np.r_[population.varying, population.common]]
        panel, seating = pack_choices(differences, choices.task_sizes - 1, choices.unit_of_task)
        coordinates = Coordinates(population, self._transform, self._covariate_matrix, seating)
        return [HierarchicalChain(panel, coordinates, seed, warmup) for seed in seeds]

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        return self._population.quantities(posterior)

    def predict(self, fit: Fit, data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
        choices = self._choices_to_predict(data)
        # Without a unit column, a task's id names a unit only in the fitted data.
        has_ids = data is None or (choices.unit is not None and self._roles["unit"] is not None)
        position = positions_of(choices.unit_ids, self._unit_ids) if has_ids else np.full(choices.n_units, -1)
        result = self._blank_prediction(choices).assign(known_unit=False)
        is_known = (position >= 0)[choices.unit_of_row]
        result.iloc[choices.rows[is_known], 3] = True
        matrix = self._coding.matrix(choices)
        if is_known.any():
            own = fit.unit_posterior["coef"].values
            own, known = own.reshape(-1, *own.shape[2:]), position[position >= 0]
            self._fill_prediction(
                result, choices.without_tasks(~is_known), matrix[is_known], lambda unit: own[:, known[unit]], prob
            )
        if not is_known.all():
            others = choices.without_tasks(is_known)
            coef, effect = self._population.new_units(fit.posterior, PREDICTIVE_DRAWS, np.random.default_rng(fit.seed))
            covariates = np.zeros((others.n_units, 0))
            if self._covariates:
                covariates = self._covariates.matrix(_unit_table(self._covariates.coding.formula, others, unit_data))
            self._fill_prediction(
                result,
                others,
                matrix[~is_known],
                (lambda unit: coef + covariates[unit] @ effect) if self._covariates else coef,
                prob,
            )
        return result

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        return self._population.draw(rng, given, self._covariate_matrix)

    def _row_coefficients(self, parameters: Arrays) -> Floats:
        return parameters["unit_coef"][self.choices.unit_of_row]

    def _label_parameters(self, parameters: Arrays) -> xr.Dataset:
        return self._population.label_parameters(parameters, self._unit_ids)

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {
            "population": self._population.to_record(),
            "covariates": self._covariates and self._covariates.to_record(),
            "needs_double": self._needs_double,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = super().tables()
        return tables | {"units": self._unit_table} if tables and self._covariates else tables

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._population = PopulationModel.from_record(record["population"])
        self._covariates = record["covariates"] and Covariates.from_record(record["covariates"])
        self._unit_ids, self._needs_double = label_array(coords["unit"].tolist()), record["needs_double"]
        if "units" in tables:
            self._unit_table = tables["units"].set_axis(pd.Index(self._unit_ids))


def _unit_table(formula: Formula, choices: ChoiceData, unit_data: Source | None) -> pd.DataFrame:
    return gather_unit_table(
        formula.columns,
        choices.frame,
        choices.rows,
        choices.unit_of_row,
        choices.unit_ids,
        choices.unit or choices.task,
        unit_data,
    )
