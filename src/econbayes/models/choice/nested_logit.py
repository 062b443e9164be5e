"""The nested logit, in which the alternatives of a nest are closer substitutes than others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from econbayes.arguments import Missing
from econbayes.arrays import Floats, Integers
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import choice_formula
from econbayes.data.columns import LAST_CHOICE, label_array
from econbayes.data.io.reading import Source
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Layout, Start, distinct_draws
from econbayes.kernels.jit.simd import WIDTH, aligned_zeros
from econbayes.kernels.pooled.nested_logit import ABSENT, NestedTarget
from econbayes.memory import require_memory
from econbayes.models.choice.model import ChoiceModel
from econbayes.models.choice.multinomial_logit import MultinomialLogit
from econbayes.models.choice.nests import Nests, nested_log_chances
from econbayes.models.choice.pooled import PooledChoiceModel
from econbayes.models.choice.tasks import Piece, Tasks
from econbayes.models.hmc_sampler import Conversion, Surface, hmc_chains
from econbayes.models.lane_layout import in_lanes
from econbayes.models.model import PREDICTIVE_DRAWS, Model, Pointwise
from econbayes.models.parameters import Parameters, Pooled
from econbayes.models.truth import read_truth
from econbayes.priors.resolved import ResolvedNormal, check_keys, resolve_normal

_LOG = "log_dissimilarity"
_TYPICAL = 0.5  # the default prior's median: the middle of the dissimilarities that a model of utility allows
_SURE = 0.975


@dataclass(frozen=True)
class Dissimilarities(Parameters):
    nests: list[str]
    prior: ResolvedNormal  # of their logs

    @property
    def layout(self) -> Layout:
        return Layout({"nest": label_array(self.nests)}, {"dissimilarity": ("nest",)})

    def prior_table(self) -> pd.DataFrame:
        return pd.DataFrame({"mean": self.prior.mean, "sd": self.prior.sd}, [f"{_LOG}[{nest}]" for nest in self.nests])

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return {_LOG: self.prior.log_density(np.log(draws["dissimilarity"]))}

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        drawn = read_truth(given, self.layout) or {"dissimilarity": np.exp(self.prior.draw(rng))}
        if drawn["dissimilarity"].min() <= 0:
            raise ModelError("The true dissimilarity must be positive.")
        return drawn


class NestedLogit(PooledChoiceModel):
    """A logit among nests, and another within each, with the same β for every unit.

        P(j | nest n) ∝ exp(xⱼ′β / λₙ)        P(nest n) ∝ (Σ exp(xⱼ′β / λₙ))^λₙ

    A `dissimilarity` λ of 1 gives the multinomial logit, and one near 0 makes a nest's alternatives close substitutes.

    Args:
        formula, choices, missing, clustered, robust, weights: As in `MultinomialLogit`.
        nests: Maps names to lists of alternatives. Every alternative is in one nest, and may be alone in it.
        prior: May map "coef" as in `MultinomialLogit`, and "log_dissimilarity" to a `Normal`, by default N(log ½, 1).
    """

    is_logit = False
    nests: Nests

    def __init__(
        self,
        formula: str,
        choices: ChoiceData,
        nests: Mapping[str, Sequence[object]],
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing | None = None,
        clustered: bool | str = True,
        robust: bool = False,
        weights: str | None = None,
    ) -> None:
        parsed, stated = choice_formula(formula, choices), check_keys(prior, ["coef", _LOG])
        if parsed.has_state or choices.worst:
            raise ModelError(f"A nested logit takes neither {LAST_CHOICE} nor worst choices. Use HierarchicalLogit.")
        root = self._learn(parsed, usable := self._keep_complete(parsed, choices, missing))
        self.nests = Nests.read(
            nests, usable.alternative_labels.categories[np.unique(usable.alternative_of_row)].tolist()
        )
        self._learn_sampling(clustered, robust, weights)
        self._prior = self._learn_coef_prior(root, stated.get("coef"), "nested logit")
        default = ResolvedNormal(np.full(len(shared := self.nests.shared), np.log(_TYPICAL)), np.eye(len(shared)))
        self._log_prior = resolve_normal(_LOG, stated.get(_LOG), default, [[name] for name in shared])
        if self._log_prior.flat or self._log_prior.conjugate:
            raise ModelError(f"The prior on {_LOG!r} must be a Normal, and not a conjugate one.")
        for name, most in zip(shared, self._counts().max(axis=0), strict=False):
            if most < 2:
                raise ModelError(f"No task offers two alternatives of the nest {name!r}, so it has no dissimilarity.")
        usable.report_dropped(choices.dropped_tasks)
        self._check_separation(root, self._transform, self._prior.flat)

    def _nest_of_row(self, choices: ChoiceData) -> Integers:
        used, positions = np.unique(choices.alternative_of_row, return_inverse=True)
        return self.nests.of(choices.alternative_labels.categories[used].tolist(), self.roles["alternative"])[positions]

    def _counts(self) -> Integers:
        """Of alternatives, (task, nest)."""
        choices, size = self.choices, len(self.nests.members)
        cells = choices.task_of_row * size + self._nest_of_row(choices)
        return np.bincount(cells, minlength=choices.n_tasks * size).reshape(-1, size)

    @property
    def parameters(self) -> list[Parameters]:
        return [Pooled(self.terms, self._prior), Dissimilarities(self.nests.shared, self._log_prior)]

    def facts(self) -> dict[str, str]:
        nests = "; ".join(f"{name}: {', '.join(members)}" for name, members in self.nests.members.items())
        return super().facts() | {"Nests": nests}

    def cautions(self, draws: Arrays) -> list[str]:
        return [
            f"The dissimilarity of {name!r} is above 1, which no model of utility gives. Try other nests."
            for name, share in zip(self.nests.shared, (draws["dissimilarity"] > 1).mean(axis=0), strict=True)
            if share > _SURE
        ]

    def pooled_baseline(self) -> ChoiceModel | None:
        return MultinomialLogit.like(self) if self.has_data else None

    def _target(self) -> NestedTarget:
        choices, counts, matrix = self.choices, self._counts(), self.tasks.matrix
        task, nest, bounds = choices.task_of_row, self._nest_of_row(choices), np.r_[0, counts.max(axis=0).cumsum()]
        slot = (
            bounds[nest]
            + np.argsort(np.lexsort([nest, task]))
            - (counts.cumsum() - counts.ravel()).reshape(counts.shape)[task, nest]
        )
        shape, (block, lane) = (-(-choices.n_tasks // WIDTH), bounds[-1]), np.divmod(task, WIDTH)
        require_memory(4 * choices.n_tasks * bounds[-1] * (len(self.terms) + 1), "These nests", "Use fewer of them.")
        differences, offset = aligned_zeros((*shape, len(self.terms)), np.float32), aligned_zeros(shape, np.float32)
        differences[block, slot, :, lane] = (matrix - matrix[choices.is_chosen][task]) @ self._transform
        offset[...] = ABSENT
        offset[block, slot, lane] = 0
        means, precisions = zip(
            self._prior.standard(self._transform), self._log_prior.standard(np.eye(len(self.nests.shared))), strict=True
        )
        is_chosen = in_lanes(np.eye(len(bounds) - 1)[nest[choices.is_chosen]], np.float32)
        weight, precision = in_lanes(self._weights[choices.unit_of_task]), np.ascontiguousarray(block_diag(*precisions))
        return NestedTarget(differences, offset, bounds, is_chosen, weight, np.concatenate(means), precision)

    def start_chains(self, start: Start) -> Sequence[Chain]:
        surface, linear, size = Surface(self._target()), Conversion.linear(self._transform), len(self.terms)
        conversion = Conversion(
            lambda draws: {**linear.to_user(draws), "dissimilarity": np.exp(draws[:, size:])},
            lambda named: np.append(linear.from_user(named), np.log(named["dissimilarity"])),
        )
        laplace = surface.peak_from(np.zeros(size + len(self.nests.shared)))
        return hmc_chains([surface.target] * len(start.seeds), surface.density, laplace, conversion, start)

    def _log_chances(self, tasks: Tasks, draws: Arrays) -> Iterator[Piece]:
        """The logs of a plain logit's probabilities serve as utilities."""
        task, nest = tasks.choices.task_of_row, self._nest_of_row(tasks.choices)
        for rows, chances in tasks.probabilities(draws["coef"]):
            yield rows, nested_log_chances(np.log(chances + 1e-300), task[rows], nest[rows], draws["dissimilarity"])

    def _log_probabilities(self, draws: Arrays) -> Iterator[Piece]:
        return self._log_chances(self.tasks, draws)

    def _log_chosen(self, draws: Arrays) -> Pointwise:
        is_chosen = self.choices.is_chosen
        return ((rows[is_chosen[rows]], logs[is_chosen[rows]]) for rows, logs in self._log_probabilities(draws))

    log_likelihood = Model.log_likelihood

    def probabilities(self, fit: Fit, tasks: Tasks, unit_data: Source | None = None) -> Iterator[Piece]:
        if unit_data is not None:
            raise ModelError("A nested logit has no covariates, so it takes no unit_data.")
        pieces = self._log_chances(tasks, distinct_draws(fit.posterior, PREDICTIVE_DRAWS))
        return ((rows, np.exp(logs)) for rows, logs in pieces)

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        pieces = self._log_probabilities({name: values[None] for name, values in parameters.items()})
        return self.with_answers(self.tasks.draw_choices(((rows, np.exp(logs)) for rows, logs in pieces), 1, rng)[:, 0])

    def to_record(self) -> dict[str, Any]:
        priors = {"prior": self._prior.to_record(), _LOG: self._log_prior.to_record()}
        return super().to_record() | priors | {"nests": list(self.nests.members.items())}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._prior, self._log_prior = (ResolvedNormal.from_record(record[name]) for name in ("prior", _LOG))
        self.nests = Nests(dict(record["nests"]))
