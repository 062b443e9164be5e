"""The hierarchical logit: a logit for each unit, whose coefficients come from a population."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arguments import Missing, check_option
from econbayes.arrays import Flags, Floats
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import ChoiceCoding, choice_formula, usable_tasks
from econbayes.data.choice.stored import StoredChoices
from econbayes.data.columns import LAST_CHOICE, label_text
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.reading import Source
from econbayes.data.scaling import standardise
from econbayes.errors import ModelError
from econbayes.inference.executors.threads import Executor, ThreadExecutor
from econbayes.inference.fit import FEW_DRAWS, Fit
from econbayes.inference.model import PREDICTIVE_DRAWS, Arrays, Pointwise, distinct_draws, flat_draws, spread_draws
from econbayes.inference.summaries import filled_out
from econbayes.kernels.likelihoods.choices import LOG_SCALE
from econbayes.models.choice.loyal_tasks import FIRST_TRIPS
from econbayes.models.choice.model import COEF_SD
from econbayes.models.choice.tasks import Piece, Tasks
from econbayes.models.hierarchical.choices import UnitChoices
from econbayes.models.hierarchical.hmc_sweep import LogitChain
from econbayes.models.hierarchical.packing import LogitPacker
from econbayes.models.hierarchical.unit_integrals import INTEGRATED_DRAWS, integrate_logit
from econbayes.models.population.common_terms import find_common
from econbayes.models.population.constrained import ConstrainedPopulation
from econbayes.models.population.constraints import Orders, Signs, find_constraints
from econbayes.models.population.coordinates import Coordinates
from econbayes.models.population.normal import prior_names
from econbayes.priors import Dirichlet, InverseWishart, Normal
from econbayes.priors.resolved import ResolvedNormal, check_keys

PAPER = "dube-hitsch-rossi"
_TYPICAL_STEP = 0.5  # the default prior's median for a constrained coefficient, in standard coordinates
_UNIT_WARMUP = 40


class HierarchicalLogit(UnitChoices):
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
        signs: Maps terms to "+" or "-", which every unit's coefficient then obeys. For a factor whose levels are
            numbers, it means that utility rises or falls with them. In an interaction it holds at each level.
        order: Maps factors to lists of their levels, from the worst to the best; in an interaction, at each level.
        prior: Maps "coef", "coef_cov", "weights" and "covariate_effect" to priors. The defaults are weak, and do not
            depend on the columns' units; `print(model)` shows them. "dube-hitsch-rossi" is the prior of their paper.
        missing: "drop" leaves out tasks that lack a value of the formula's, and units that lack a covariate. By
            default, as in `choices`.
        first_trip: With `last_choice()`, a unit's state is unseen until its first purchase, and again after a
            task that is left out. "stationary" sums over it, by the unit's own long-run distribution. "drop" leaves out
            those tasks, and "none" starts with no state; both are biased, and serve to replicate older work.
    """

    _exempt: Sequence[str] = ()  # terms that no constraint reaches

    def __init__(
        self,
        formula: str,
        choices: ChoiceData,
        components: int = 1,
        covariates: str | None = None,
        unit_data: Source | None = None,
        *,
        common: str | Collection[str] | None = None,
        signs: Signs = None,
        order: Orders = None,
        prior: Mapping[str, object] | str | None = None,
        missing: Missing | None = None,
        first_trip: str = "stationary",
    ) -> None:
        if isinstance(prior, str):
            check_option("A prior by name", prior, [PAPER])
        allowed = prior_names(components, covariates is not None)
        parsed, stated = choice_formula(formula, choices), {} if isinstance(prior, str) else check_keys(prior, allowed)
        self._learn_roles(parsed, choices, missing, first_trip)
        if choices.stored:
            stored = StoredChoices(choices.stored, choices.roles(), parsed, self._remedy_for_missing is None)
            root = self._learn_in_pieces(stored, covariates, unit_data)
        else:
            complete = usable_tasks(parsed, choices, self._remedy_for_missing)
            lacking = self._learn_covariates(covariates, unit_data, complete.unit_rows, self._remedy_for_missing)
            root = self._learn(parsed, complete.without_tasks(lacking[complete.unit_of_row]))
            self.choices.report_dropped(choices.dropped_tasks)
        columns = find_common(common, self.coding.blocks, self.terms)
        if prior == PAPER:
            stated = _paper_prior(len(root) - len(columns), components)
        self._signs, self._order = copy.deepcopy((signs, order))
        transform = standardise(root, self.coding.blocks, self.terms, columns, "coef" in stated)
        if signs or order:
            self._learn_constrained(stated, components, columns, root)
        else:
            default = ResolvedNormal(np.zeros(len(root)), COEF_SD * transform)
            self._learn_population(stated, components, columns, self.terms, self.coding.blocks, transform, default)
        self._choose_precision(root, transform)
        self._check_separation(root, transform, self.population.coef.flat)

    def _learn_constrained(
        self, stated: Mapping[str, object], components: int, common: list[int], root: Floats
    ) -> None:
        choices = self._sample(self._stored) if self._stored else self.choices
        constraints = find_constraints(self._signs, self._order, self.coding, choices, self.attributes, self._exempt)
        constraints.check_common(common, self.terms)
        bound, parts = constraints.positions, constraints.blocks(self.coding.blocks)
        transform = standardise(root @ constraints.steps.T, parts, self.terms, common, "coef" in stated, bound.tolist())
        # What standardising moves from a constrained column to simpler ones, such as the mean price to the outside
        # constant, is linear in the natural coefficient. It joins the steps, unless a prior is stated for those.
        sizes, moved = transform[bound, bound], np.eye(len(root))
        if not stated:
            moved[:, bound] = transform[:, bound] / sizes
        transform[:, bound], origin = LOG_SCALE * np.eye(len(root))[:, bound], np.zeros(len(root))
        origin[bound] = np.log(_TYPICAL_STEP * sizes)
        default = ResolvedNormal(origin, COEF_SD * transform)
        self._learn_population(stated, components, common, self.terms, self.coding.blocks, transform, default)
        if self.population.coef.flat:
            raise ModelError(
                "Under constraints a flat prior leaves no posterior, since an effect may be nil. Use a Normal."
            )
        steps = moved.T @ constraints.steps
        self.population, self._origin = (
            ConstrainedPopulation.of(self.population, replace(constraints, steps=steps)),
            origin,
        )

    def start_chains_on(
        self, executor: Executor, seeds: Sequence[np.random.SeedSequence], warmup: int
    ) -> list[LogitChain]:
        population = self.population
        order, (bound, steps) = np.r_[population.varying, population.common], population.exponentials()
        columns, origin = self._transform.copy(), np.zeros(len(self.terms))
        if len(bound):
            origin, columns[bound, bound] = self._origin, np.exp(self._origin[bound])
            columns = steps.T @ columns
        packer = LogitPacker(
            self.coding, self.first_trip, self._bridges_gaps, columns[:, order], np.argsort(order)[bound]
        )
        coordinates = Coordinates(population, origin, self._transform, self.covariate_matrix)
        self._hold(executor, coordinates, packer.of_part, lambda: packer.of_tasks(self.tasks, self._bounds))
        return [LogitChain(executor, number, coordinates, seed, warmup) for number, seed in enumerate(seeds)]

    def draw_units(self, population: Mapping[Any, Any], count: int, rng: np.random.Generator) -> Floats:
        """Draws (draw, unit, term) of the units' coefficients, with the population held at one posterior draw."""
        (chain,) = self.start_chains_on(
            ThreadExecutor(), [np.random.SeedSequence(int(rng.integers(2**62)))], _UNIT_WARMUP
        )
        chain.place(self.draw_parameters(rng, population))
        chain.holds_population = True
        keep = np.arange(_UNIT_WARMUP + count) >= _UNIT_WARMUP
        return chain.advance(np.zeros_like(keep), keep).units["coef"]

    def with_choices(self, choices: ChoiceData) -> Self:
        result = super().with_choices(choices)
        choices, result.unit_ids = result.choices, self.unit_ids
        result._choices = choices.without_tasks((self.known_units(choices) < 0)[choices.unit_of_row])
        result._keep_units(self.known_units(result.choices))
        return result

    def with_terms(self, formula: str, choices: ChoiceData, common: Sequence[str]) -> "HierarchicalLogit":
        """A model with this one's population and default priors, in which these further terms are common and free."""
        blocks, terms = ChoiceCoding.learn(self.coding.formula, self.choices)[0].blocks, Formula(formula).terms
        has_state = Formula(formula).has_state
        kept = [own.term for own in blocks if own.columns[0] in self.population.common and own.term in terms]
        result = object.__new__(HierarchicalLogit)
        result._exempt = [term for text in common for term in Formula(text).terms]
        HierarchicalLogit.__init__(
            result,
            formula,
            choices,
            self.population.components,
            self._covariates.coding.formula.text if self._covariates else None,
            self.unit_table,
            common=[*kept, *common],
            signs={key: sign for key, sign in (self._signs or {}).items() if has_state or LAST_CHOICE not in key},
            order=self._order,
            first_trip=self.first_trip if has_state else FIRST_TRIPS[0],
        )
        return result

    def covariates_of_new(self, choices: ChoiceData, is_new: Flags, unit_data: Source | None) -> Floats:
        """(unit, covariate), with zeros for the other units."""
        rows, covariates = choices.unit_rows.only(is_new), np.zeros((len(is_new), len(self.population.covariates)))
        lacks_ids = choices.unit is None and self.roles["unit"] is not None
        covariates[is_new] = self._covariates_of(replace(rows, unit=None) if lacks_ids else rows, unit_data)
        return covariates

    def probabilities(self, fit: Fit, tasks: Tasks, unit_data: Source | None = None) -> Iterator[Piece]:
        position, own = self.known_units(tasks.choices), flat_draws(fit.unit_posterior)["coef"]
        if (position >= 0).any():
            fill = filled_out if fit.has_few_unit_draws else np.asarray
            yield from tasks.probabilities(lambda unit: fill(own[:, position[unit]]), position >= 0)
        if (position < 0).any():
            covariates = self.covariates_of_new(tasks.choices, position < 0, unit_data)
            count = self.population.affordable(PREDICTIVE_DRAWS)
            components = self.population.components_of(spread_draws(fit.posterior, count))
            latent = components.draw(np.random.default_rng(fit.seed), 0 * covariates[0], mirrored=True)

            def coef(unit: int) -> Floats:
                return self.population.natural(latent + covariates[unit] @ components.effects)

            yield from tasks.probabilities(coef if self._covariates else coef(0), position < 0)

    def population_log_likelihoods(self, fit: Fit, most: int) -> Pointwise:
        count, least = self.population.affordable(min(most, INTEGRATED_DRAWS)), max(FEW_DRAWS, 3 * len(self.terms))
        coef = distinct_draws(fit.unit_posterior, max(count, least))["coef"]
        if len(coef) < least:
            raise ModelError(
                f"Leaving out units needs {least} stored draws of them, and this fit has {len(coef)}. "
                "Fit with more draws= or unit_memory=, or use eb.holdout."
            )
        paired = spread_draws(fit.posterior.sel(draw=fit.unit_posterior["draw"]), len(coef))
        components, choices = self.population.components_of(paired), self.choices
        rng, is_chosen = np.random.default_rng(fit.seed), choices.is_chosen
        first_rows = np.argsort(np.argsort(choices.rows))[choices.task_starts[choices.unit_starts]]
        for unit, covariates in enumerate(self.covariate_matrix):
            own = coef[:, unit].astype(float)
            logs = integrate_logit(self.tasks, is_chosen, unit, own, self.population, components, covariates, rng)
            yield first_rows[[unit]], logs[None]

    def _row_notes(self, tasks: Tasks) -> dict[str, Any]:
        choices, known = tasks.choices, np.zeros(len(tasks.choices.frame), dtype=bool)
        known[choices.rows] = (self.known_units(choices) >= 0)[choices.unit_of_row]
        return {"known_unit": known}

    def _unit_coefficients(self, parameters: Arrays) -> Floats:
        return self.population.natural(parameters["unit_coef"])

    def to_record(self) -> dict[str, Any]:
        if not (self._signs or self._order):
            return super().to_record()
        order = {key: list(map(label_text, own)) for key, own in (self._order or {}).items()}
        return super().to_record() | {"signs": self._signs, "order": order, "origin": self._origin.tolist()}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._signs, self._order, self._origin = (
            record.get("signs"),
            record.get("order"),
            np.array(record.get("origin")),
        )


def _paper_prior(size: int, components: int) -> dict[str, object]:
    """Of Dubé, Hitsch and Rossi (2010), for this many varying coefficients."""
    weights = {"weights": Dirichlet(0.5 / components)} if components > 1 else {}
    return {"coef": Normal(0, sd=4, conjugate=True), "coef_cov": InverseWishart(size + 3, size + 3), **weights}
