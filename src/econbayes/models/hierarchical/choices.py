"""Choices whose coefficients vary by unit. The table is in memory, or is read in pieces from a large file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Floats
from econbayes.data.choice.attributes import find_attributes, typical_products
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import ChoiceCoding, choice_formula, usable_tasks
from econbayes.data.choice.first_stage import InstrumentedFormula
from econbayes.data.choice.history import History
from econbayes.data.choice.stored import StoredChoices
from econbayes.data.columns import LAST_CHOICE, label_text, positions_of
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.parquet import LargeTable
from econbayes.data.io.reading import Source
from econbayes.data.separation import find_separation_in_pieces
from econbayes.errors import DataError, ModelError, report_dropped
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Sampler, Start, flat_draws, spread_draws
from econbayes.inference.summaries import filled_out
from econbayes.models.choice.control import first_stage_origin, with_first_stage
from econbayes.models.choice.loyal_tasks import FIRST_TRIPS, tasks_under
from econbayes.models.choice.model import COEF_SD, ChoiceModel
from econbayes.models.choice.multinomial_logit import MultinomialLogit
from econbayes.models.choice.packing import LogitPacker
from econbayes.models.choice.tasks import Piece, Tasks
from econbayes.models.hierarchical.chain import HierarchicalChain
from econbayes.models.hierarchical.packing import hold_shards
from econbayes.models.hierarchical.unit_integrals import UnitLikelihood, integrate_units
from econbayes.models.hierarchical.wide_sweep import start_hmc_chains
from econbayes.models.model import PREDICTIVE_DRAWS, Pointwise
from econbayes.models.population.hierarchy import Extent, Hierarchy
from econbayes.models.population.latent_scale import Structure


class HierarchicalChoiceModel(ChoiceModel):
    hierarchy: Hierarchy
    _stored: StoredChoices | None

    def _learn_table(
        self, formula: Formula, choices: ChoiceData, covariates: str | None, unit_data: Source | None
    ) -> Floats:
        """Fix the units and the coding, and return the root of the design's mean square within tasks."""
        self.hierarchy, remedy = Hierarchy(), self._remedy_for_missing
        if choices.stored and not isinstance(formula, InstrumentedFormula):
            self._stored = StoredChoices(choices.stored, choices.roles(), formula, remedy is None)
            return self._learn_in_pieces(self._stored, covariates, unit_data)
        return self._learn_with_units(self.hierarchy, formula, choices, covariates, unit_data)

    def _learn_population(self, structure: Structure, stated: Mapping[str, object], root: Floats) -> None:
        hierarchy, origin = self.hierarchy, first_stage_origin(stage := self.coding.first_stage, len(root))
        design = self._design(lambda: self._sample(self._stored) if self._stored else self.choices)
        if stage and structure.wtp is not None:
            raise ModelError("A control function needs coefficients in utility. In place of wtp=, use signs=.")
        if stage:
            common = [structure.common] if isinstance(structure.common, str) else structure.common or []
            structure = structure._replace(common=[*common, *(block.term for block in design.blocks[-2:])])
        transform = hierarchy.learn_population(structure, stated, design, root, COEF_SD, origin)
        prior = with_first_stage(hierarchy.population.coef, stage, hierarchy.origin)
        hierarchy.population = replace(hierarchy.population, coef=prior)
        self.hierarchy.choose_metric(*self._tasks_and_rows)
        self._check_separation(root, transform, self.hierarchy.population.coef.flat)

    def _learn_in_pieces(self, stored: StoredChoices, covariates: str | None, unit_data: Source | None) -> Floats:
        (formula,), weights, self._choices, self.last_states = stored.formulas, [], None, {}
        for part in self.hierarchy.survey(stored, covariates, unit_data, self._remedy_for_missing):
            weights.append(part.unit_weights)
            if formula.has_state:
                self.last_states |= dict(zip(map(label_text, part.unit_ids), History(part).last_states(), strict=True))
        self.unit_weights = np.concatenate(weights)
        if not self.unit_weights.any():
            raise DataError(f"Column {self.roles['weight']!r} (weight) is zero for every unit.")
        report_dropped(stored.counts[2], stored.counts[0], "tasks")
        sample = self._sample(stored)
        self.coding, _, root = ChoiceCoding.learn(formula, sample, stored=stored)
        self.attributes = find_attributes(self.coding, sample)
        return root

    @staticmethod
    def _sample(stored: StoredChoices) -> ChoiceData:
        roles: dict[str, Any] = stored.roles | {"weight": None}
        return usable_tasks(stored.formulas[0], ChoiceData(stored.sample, **roles), None)

    def _find_separation(self, transform: Floats) -> Floats | None:
        if not (stored := self._stored):
            return super()._find_separation(transform)

        def margins(choices: ChoiceData) -> Floats:
            return -tasks_under(self.coding, self.first_trip, choices).differences()[0] @ transform

        def pieces() -> Iterator[Floats]:
            return (margins(part) for _, part in stored.parts())

        return find_separation_in_pieces(margins(self._sample(stored)), pieces)

    @property
    def _tasks_and_rows(self) -> Sequence[int]:
        return self._stored.counts[:2] if self._stored else (self.choices.n_tasks, len(self.choices.rows))

    @property
    def _extent(self) -> Extent:
        tasks, rows = self._tasks_and_rows
        dropped = self._stored.counts[2] if self._stored else self.choices.dropped_tasks
        initial = (4 * len(self.unit_ids) + 3 * min(dropped, tasks)) * rows / tasks * self.coding.formula.has_state
        return Extent(self.hierarchy.bounds(self._stored, rows), 4 * (len(self.terms) + 1) * (rows - tasks + initial))

    def sampler(self) -> Sampler:
        return self.hierarchy.sampler(super().sampler(), self._extent)

    def start_chains(self, start: Start) -> list[HierarchicalChain]:
        (columns, _, constrained), bounds = self.hierarchy.standard_columns(), self._extent.bounds
        coordinates, price = self.hierarchy.coordinates(), self.hierarchy.population.price
        place = -1 if price is None else coordinates.order.tolist().index(price)
        packer = LogitPacker(self.coding, self.first_trip, self._bridges_gaps, columns, constrained, place)
        hold_shards(
            start.executor,
            coordinates,
            bounds,
            self._stored,
            packer.of_part,
            lambda: packer.of_tasks(self.tasks, bounds),
        )
        return start_hmc_chains(start, coordinates)

    def facts(self) -> dict[str, str]:
        return super().facts() | self.hierarchy.population.facts()

    @property
    def choices(self) -> ChoiceData:
        if self._stored and self._choices is None:
            self._choices = self._stored.whole()
        return super().choices

    @property
    def has_data(self) -> bool:
        return self._stored is not None or super().has_data

    def pooled_baseline(self) -> ChoiceModel | None:
        return MultinomialLogit.like(self) if self.has_data else None

    def typical_products(self) -> pd.DataFrame:
        if self._stored:
            return typical_products(self.coding, self._sample(self._stored), self.attributes)
        return super().typical_products()

    def _fitted_choices_of(self, ids: pd.Index) -> ChoiceData | None:
        if not (stored := self._stored):
            return self._choices
        known = pd.Index(self.unit_ids[(position := positions_of(ids, self.unit_ids))[position >= 0]])
        return stored.part_with(known) if len(known) else None

    def with_choices(self, choices: ChoiceData) -> Self:
        result = super().with_choices(choices)
        result.hierarchy = self.hierarchy.of_units(self.known_units(result.choices))
        return result

    def with_terms(self, formula: str, choices: ChoiceData, common: Sequence[str]) -> Self:
        """A model with this one's population and default priors, in which these further terms are common and free.

        Its coefficients are utilities, even if this one's are money values.
        """
        if self.coding.first_stage:
            raise ModelError("This needs a fit without instruments.")
        hierarchy, parsed, result = self.hierarchy, choice_formula(formula, choices), object.__new__(type(self))
        blocks = ChoiceCoding.learn(self.coding.formula, self.choices)[0].blocks
        kept = [block.term for block in blocks if block.columns[0] in hierarchy.population.common]
        kept = [term for term in kept if term in parsed.terms]
        signs = {
            key: sign for key, sign in (hierarchy.signs or {}).items() if parsed.has_state or LAST_CHOICE not in key
        }
        if (price := hierarchy.population.price) is not None:
            signs[self.terms[price]] = "-"
        exempt = [term for text in common for term in Formula(text).terms]
        result._learn_roles(parsed, choices, None, self.first_trip if parsed.has_state else FIRST_TRIPS[0])
        covariates = hierarchy.covariates_for(parsed, blocks)
        root = result._learn_table(parsed, choices, covariates, self.unit_table if covariates else None)
        components, is_independent = hierarchy.population.components, hierarchy.population.is_independent
        structure = Structure(components, [*kept, *common], signs, hierarchy.order, exempt, is_independent)
        result._learn_population(structure, {}, root)
        return result

    def probabilities(self, fit: Fit, tasks: Tasks, unit_data: Source | None = None) -> Iterator[Piece]:
        position, unit_coef = self.known_units(tasks.choices), flat_draws(fit.unit_posterior)["coef"]
        if (position >= 0).any():
            fill = filled_out if fit.has_few_unit_draws else np.asarray
            yield from tasks.probabilities(
                lambda unit: self.in_utility(fill(unit_coef[:, position[unit]])), position >= 0
            )
        if (position < 0).any():
            covariates = self.covariates_of_new(tasks.choices, position < 0, unit_data)
            count = self.hierarchy.population.affordable(PREDICTIVE_DRAWS)
            components = self.hierarchy.population.components_of(spread_draws(fit.posterior, count))
            latent = components.draw(np.random.default_rng(fit.seed), 0 * covariates[0], mirrored=True)

            def coef(unit: int) -> Floats:
                return self.in_utility(
                    self.hierarchy.population.natural(latent + covariates[unit] @ components.effects)
                )

            yield from tasks.probabilities(coef if self.hierarchy.covariates else coef(0), position < 0)

    def population_log_likelihoods(self, fit: Fit, most: int) -> Pointwise:
        choices, tasks, is_chosen = self.choices, self.tasks, self.choices.is_chosen

        def likelihood(unit: int, coef: Floats) -> UnitLikelihood:
            rows, chances = map(np.concatenate, zip(*tasks.probabilities(self.in_utility(coef), unit), strict=True))
            logs = np.log(chances + 1e-300)
            totals = logs[is_chosen[rows]].sum(axis=0)
            return UnitLikelihood(
                totals,
                logs,
                chances.mean(axis=1, keepdims=True),
                lambda points: tasks.log_scores(self.in_utility(points), unit),
            )

        first_rows = np.argsort(np.argsort(choices.rows))[choices.task_starts[choices.unit_starts]]
        return integrate_units(fit, self.hierarchy, most, first_rows, likelihood)

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | self.hierarchy.to_record(self._stored)

    def tables(self) -> dict[str, pd.DataFrame]:
        return ({"sample": self._stored.sample} if self._stored else super().tables()) | self.hierarchy.tables()

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        self.hierarchy = Hierarchy.from_record(record, tables, coords)
        super().restore(record, {} if "stored" in record else tables, coords)
        if "sample" in tables:
            table, drops = LargeTable.from_record(record["stored"]["table"]), self._remedy_for_missing is None
            self._stored = StoredChoices(table, self.roles, self.coding.formula, drops)
            self._stored.restore(record["stored"], tables["sample"], pd.Index(self.unit_ids))
            is_plain = "restarts_after_gaps" in record or not self.coding.formula.has_state
            self._stored.bridges_gaps = self._bridges_gaps = self._has_gaps and not is_plain
