"""The hierarchical logit: a logit for each unit, whose coefficients come from a population."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from econbayes.arrays import Floats
from econbayes.data.choices import ChoiceData, Missing
from econbayes.data.columns import positions_of
from econbayes.data.covariates import UnitRows
from econbayes.data.formula import Formula
from econbayes.data.reading import Source
from econbayes.inference.fit import Fit
from econbayes.inference.model import PREDICTIVE_DRAWS, Arrays, Chain, flat_draws, spread_draws
from econbayes.kernels.packing import pack_choices
from econbayes.models.choice import COEF_SD, ChoiceModel
from econbayes.models.hierarchical import HierarchicalModel
from econbayes.models.hierarchical_logit_sampler import LogitChain
from econbayes.models.population import prior_names
from econbayes.models.population_state import Coordinates
from econbayes.priors.resolved import check_keys


class HierarchicalLogit(HierarchicalModel, ChoiceModel):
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
        lacking = self._learn_covariates(covariates, unit_data, _unit_rows(complete), self._remedy_for_missing)
        complete = complete.without_tasks(lacking[complete.unit_of_row])
        root = self._learn(parsed, complete)
        self._learn_population(
            stated, components, common, self.terms, self._coding.blocks, root, COEF_SD, np.zeros(len(root)), 1.0
        )
        complete.report_dropped(choices.dropped_tasks)
        self._check_separation(root, self._population.coef.flat)

    def start_chains(self, seeds: Sequence[np.random.SeedSequence], warmup: int) -> Sequence[Chain]:
        population, choices = self._population, self.choices
        differences = self._differences()[:, np.r_[population.varying, population.common]]
        panel, seating = pack_choices(differences, choices.task_sizes - 1, choices.unit_of_task)
        coordinates = Coordinates(
            population, np.zeros(len(self.terms)), self._transform, self._covariate_matrix, seating
        )
        return [LogitChain(panel, coordinates, seed, warmup) for seed in seeds]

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
            own, known = flat_draws(fit.unit_posterior)["coef"], position[position >= 0]
            self._fill_prediction(
                result, choices.without_tasks(~is_known), matrix[is_known], lambda unit: own[:, known[unit]], prob
            )
        if not is_known.all():
            others, draws = choices.without_tasks(is_known), spread_draws(fit.posterior, PREDICTIVE_DRAWS)
            lacks_ids = others.unit is None and self._roles["unit"] is not None
            covariates = self._covariates_of(
                replace(_unit_rows(others), unit=None) if lacks_ids else _unit_rows(others), unit_data
            )
            coef = self._population.unit_sampler(draws, mirrored=True)(
                np.random.default_rng(fit.seed), 0 * covariates[0]
            )
            shifted = (lambda unit: coef + covariates[unit] @ draws["covariate_effect"]) if self._covariates else coef
            self._fill_prediction(result, others, matrix[~is_known], shifted, prob)
        return result

    def _row_coefficients(self, parameters: Arrays) -> Floats:
        return parameters["unit_coef"][self.choices.unit_of_row]


def _unit_rows(choices: ChoiceData) -> UnitRows:
    return UnitRows(choices.frame, choices.rows, choices.unit_of_row, choices.unit_ids, choices.unit or choices.task)
