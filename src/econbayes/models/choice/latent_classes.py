"""The latent-class logit, in which every unit has the coefficients of one of a few classes."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from econbayes.arguments import Missing, whole_number
from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import choice_formula
from econbayes.data.io.reading import Source
from econbayes.errors import DataError, ModelError
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Sampler, Start, distinct_draws
from econbayes.kernels.likelihoods.panels import new_workspace
from econbayes.kernels.pooled.latent_classes import ClassTarget
from econbayes.models.choice.class_sampler import Peaks, class_chains, find_peaks
from econbayes.models.choice.classes import Classes
from econbayes.models.choice.model import ChoiceModel
from econbayes.models.choice.multinomial_logit import MultinomialLogit
from econbayes.models.choice.packing import LogitPacker
from econbayes.models.choice.tasks import Piece, Tasks
from econbayes.models.hmc_sampler import Surface
from econbayes.models.model import Model, Pointwise
from econbayes.models.parameters import Parameters
from econbayes.models.population.units import UnitTable
from econbayes.priors.resolved import ResolvedNormal, check_keys, resolve_dirichlet

MOST_CLASSES = 20
_COEF_SD = 2.5  # half the pooled logit's, since a small class often never chooses some level
_CONCENTRATION = 3.0
_MOST_VALUES = 2**24
_FEWEST_DRAWS = 100
_SEGMENT_STEPS = 10
_GOLDEN = (5**0.5 - 1) / 2


class LatentClassLogit(ChoiceModel):
    """Each unit belongs to one class, and chooses by that class's logit.

        P(unit i chooses j | class c) ∝ exp(xⱼ′ component_mean[c])        P(class c) ∝ weights[c] · exp(wᵢ′δ_c)

    with wᵢ the unit's centred covariates. Classes are numbered from 0, largest first, and δ is their `covariate_effect`
    beside class 0. The sampler sums over each unit's class, and starts at the highest peaks that many climbs find.

    Args:
        formula, choices, covariates, unit_data, missing, first_trip: As in `HierarchicalLogit`.
        classes: How many there are.
        prior: May map "coef" to a `Normal` for every class, and "weights" to a `Dirichlet` with one concentration.
            By default each coefficient, times its column's sd within tasks, is N(0, 2.5²), and the concentration is 3.
    """

    pointwise_draws = 1000

    def __init__(
        self,
        formula: str,
        choices: ChoiceData,
        classes: int = 2,
        covariates: str | None = None,
        unit_data: Source | None = None,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing | None = None,
        first_trip: str = "stationary",
    ) -> None:
        parsed, stated = choice_formula(formula, choices), check_keys(prior, ["coef", "weights"])
        self._learn_roles(parsed, choices, missing, first_trip)
        self._units = units = UnitTable()
        root = self._learn_with_units(units, parsed, choices, covariates, unit_data)
        if units.acts_on:
            raise ModelError("A covariate acts on the classes' shares, and not on terms. Leave out the bar.")
        count = self._checked_count(classes)
        self._prior = self._learn_coef_prior(root, stated.get("coef"), "latent-class logit", _COEF_SD)
        concentration = resolve_dirichlet("weights", stated.get("weights"), _CONCENTRATION, count)
        if self._prior.flat or np.ptp(concentration):
            raise ModelError(
                "A class can be empty, and has no label before the fit. So the prior on 'coef' must be a Normal, "
                "and a Dirichlet must have one concentration."
            )
        self._set_classes(count, float(concentration[0]), units.covariate_transform)
        self._check_separation(root, self._transform, False)

    def _checked_count(self, classes: int) -> int:
        if (count := whole_number("classes", classes, 2, MOST_CLASSES)) > len(self.unit_ids):
            raise DataError(f"There are more classes ({count}) than units ({len(self.unit_ids)}). Check unit=.")
        return count

    def with_classes(self, count: int) -> Self:
        result = copy.copy(self)
        result.classes = replace(self.classes, count=self._checked_count(count))
        return result

    def _set_classes(self, count: int, concentration: float, covariate_transform: Floats) -> None:
        names = self._units.covariates.names if self._units.covariates else []
        covariate_transform = covariate_transform.reshape(len(names), len(names))
        self.classes = Classes(
            count, self.terms, self._prior, concentration, self._transform, names, covariate_transform
        )

    def __copy__(self) -> Self:
        result = super().__copy__()
        result.__dict__.pop("_peaks", None)
        return result

    @property
    def units(self) -> UnitTable:
        return self._units

    @property
    def parameters(self) -> list[Parameters]:
        return [self.classes]

    def facts(self) -> dict[str, str]:
        covariates = f"; covariates {', '.join(self.classes.covariates)}" * bool(self.classes.covariates)
        return super().facts() | {"Population": f"{self.classes.count} classes{covariates}"}

    def pooled_baseline(self) -> ChoiceModel | None:
        return MultinomialLogit.like(self) if self.has_data else None

    def with_choices(self, choices: ChoiceData) -> Self:
        result = super().with_choices(choices)
        result._units = self._units.of_units(self.known_units(result.choices))
        return result

    def sampler(self) -> Sampler:
        return super().sampler()._replace(remedy="use fewer classes")

    def _target(self) -> ClassTarget:
        packer = LogitPacker(self.coding, self.first_trip, self._bridges_gaps, self._transform, np.zeros(0, np.int64))
        panel, lane_layout = next(packer.of_tasks(self.tasks, np.array([0, self.choices.n_units])))()
        covariates = self._units.covariate_matrix @ self.classes.covariate_transform
        regressors = lane_layout.to_lanes(np.column_stack([np.ones(len(covariates)), covariates]))
        prior = self.classes.concentration, *self.classes.standard_prior()
        return ClassTarget(panel, regressors, self.classes.contrasts, *prior, new_workspace(panel, len(self.terms)))

    @cached_property
    def _peaks(self) -> Peaks:
        return find_peaks(Surface(self._target()), self.classes)

    def start_chains(self, start: Start) -> Sequence[Chain]:
        target = self._target()
        return class_chains(
            lambda: target._replace(work=new_workspace(target.panel, len(self.terms))), self.classes, self._peaks, start
        )

    def cautions(self, draws: Arrays) -> list[str]:
        text = f"Only one of {self._peaks.starts} climbs reached the highest peak, so there may be a higher one."
        return [f"{text} Use fewer classes."] * (self._peaks.times == 1)

    def _affordable(self, fit: Fit, most: int, n_units: int) -> Arrays:
        return distinct_draws(
            fit.posterior, min(most, max(_MOST_VALUES // (n_units * self.classes.count), _FEWEST_DRAWS))
        )

    def _log_joint(self, draws: Arrays, tasks: Tasks, covariates: Floats) -> Floats:
        """Of each unit's class and choices, (unit, draw, class)."""
        result, unit_of_row = self.classes.log_chances(draws, covariates), tasks.choices.unit_of_row
        for rows, logs in tasks.log_chosen(draws["component_mean"].reshape(-1, len(self.terms))):
            starts = np.flatnonzero(np.diff(unit_of_row[rows], prepend=-1))
            result[unit_of_row[rows[starts]]] += np.add.reduceat(logs, starts).reshape(len(starts), *result.shape[1:])
        return result

    def _log_chosen(self, draws: Arrays) -> Pointwise:
        """A unit's first choice stands for all of them."""
        logs, choices = (
            logsumexp(self._log_joint(draws, self.tasks, self._units.covariate_matrix), axis=-1),
            self.choices,
        )
        yield np.flatnonzero(choices.is_chosen)[choices.unit_starts], logs

    log_likelihood = Model.log_likelihood

    def _log_joint_of_new(self, fit: Fit, tasks: Tasks, unit_data: Source | None) -> Floats:
        covariates = self.covariates_of_new(tasks.choices, np.ones(tasks.choices.n_units, dtype=bool), unit_data)
        return self._log_joint(self._affordable(fit, self.pointwise_draws, len(covariates)), tasks, covariates)

    def score_new_units(self, fit: Fit, tasks: Tasks, unit_data: Source | None) -> Floats:
        """The log density of all the choices of each."""
        logs = self._log_joint_of_new(fit, tasks, unit_data)
        return np.asarray(logsumexp(logs, axis=(1, 2)) - np.log(logs.shape[1]))

    def membership(self, fit: Fit, data: Source | None) -> pd.DataFrame:
        """As `eb.membership`."""
        if data is None:
            tasks, covariates = self.tasks, self._units.covariate_matrix
            logs = self._log_joint(self._affordable(fit, self.pointwise_draws, len(covariates)), tasks, covariates)
        else:
            tasks = self.tasks_to_predict(data if isinstance(data, ChoiceData) else ChoiceData(data, **self.roles))
            logs = self._log_joint_of_new(fit, tasks, None)
        ids = pd.Index(tasks.choices.unit_ids, name=self.roles["unit"] or self.roles["task"])
        return pd.DataFrame(softmax(logs, axis=-1).mean(axis=1), ids).rename_axis(columns="component")

    def _draw_classes(self, logs: Floats, seed: int) -> Integers:
        """(unit, draw), spread over the draws more evenly than by chance."""
        uniform = (np.random.default_rng(seed).random((len(logs), 1)) + _GOLDEN * np.arange(logs.shape[1])) % 1
        return np.asarray((softmax(logs, axis=-1).cumsum(axis=-1)[..., :-1] < uniform[..., None]).sum(axis=-1))

    def unit_coefficients(self, fit: Fit, most: int, source: Integers, are_new: bool, segments: Flags) -> Floats:
        """(draw, unit, term), of these units of the fit, or of new ones with their covariates.

        The model pulls every unit towards the overall shares of the classes, and so would pull `segments` (segment,
        unit) together. Each therefore gets shares of its own, by a few Gibbs steps in every draw.
        """
        draws, covariates = self._affordable(fit, most, len(source)), self._units.covariate_matrix
        before, rng = self.classes.log_chances(draws, covariates), np.random.default_rng(fit.seed)
        logs = before if are_new else self._log_joint(draws, self.tasks, covariates)
        for members in segments:
            odds, usual = softmax(logs[members], axis=-1), np.exp(before[members]).mean(axis=0) + 1e-300
            factors = np.ones_like(usual)
            for _ in range(_SEGMENT_STEPS):
                bounds = (odds * factors).cumsum(axis=-1)
                below = (bounds > bounds[..., -1:] * rng.random((*bounds.shape[:2], 1))).sum(axis=0)
                factors = rng.gamma(np.diff(below, prepend=0) + self.classes.count * usual) / usual + 1e-100
            logs[members] += np.log(factors)
        labels = self._draw_classes(logs[source], fit.seed)
        return np.asarray(np.take_along_axis(draws["component_mean"], labels.T[..., None], axis=1))

    def probabilities(self, fit: Fit, tasks: Tasks, unit_data: Source | None = None) -> Iterator[Piece]:
        position = self.known_units(tasks.choices)
        draws = self._affordable(fit, self.pointwise_draws, max(len(position), len(self.unit_ids)))
        logs = np.empty((len(position), *draws["weights"].shape))
        if (is_new := position < 0).any():
            logs[:] = self.classes.log_chances(draws, self.covariates_of_new(tasks.choices, is_new, unit_data))
        if not is_new.all():
            logs[~is_new] = self._log_joint(draws, self.tasks, self._units.covariate_matrix)[position[~is_new]]
        labels, means = self._draw_classes(logs, fit.seed), draws["component_mean"]
        return tasks.probabilities(lambda unit: means[np.arange(len(means)), labels[unit]])

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        logs = self.classes.log_chances(
            {name: one[None] for name, one in parameters.items()}, self._units.covariate_matrix
        )
        labels = (logs[:, 0] + rng.gumbel(size=logs[:, 0].shape)).argmax(axis=1)
        return self.with_answers(self.tasks.simulate(parameters["component_mean"][labels], rng))

    def to_record(self) -> dict[str, Any]:
        classes, covariates = self.classes, self._units.covariates
        return super().to_record() | {
            "classes": classes.count,
            "prior": self._prior.to_record(),
            "concentration": classes.concentration,
            "transform": self._transform.tolist(),
            "covariates": covariates and covariates.to_record(),
            "covariate_transform": classes.covariate_transform.tolist(),
            "unit_ids": self.unit_ids.tolist(),
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | self._units.tables()

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        self._units = UnitTable()
        self._units.restore_units(record, tables, record["unit_ids"])
        super().restore(record, tables, coords)
        self._prior, self._transform = ResolvedNormal.from_record(record["prior"]), np.array(record["transform"])
        self._set_classes(record["classes"], record["concentration"], np.array(record["covariate_transform"]))
