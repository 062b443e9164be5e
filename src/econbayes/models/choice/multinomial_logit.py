"""The multinomial logit, with one set of coefficients for everybody."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arguments import Missing
from econbayes.arrays import Floats
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import centre_within_tasks, choice_formula
from econbayes.data.io.reading import Source
from econbayes.data.scaling import mean_square_root
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Start
from econbayes.models.choice.logit_sampler import pooled_chains
from econbayes.models.choice.model import COEF_SD, ChoiceModel
from econbayes.models.choice.pooled import PooledChoiceModel
from econbayes.models.choice.tasks import Piece, Tasks
from econbayes.models.model import PREDICTIVE_DRAWS, SmoothPosterior
from econbayes.models.parameters import Parameters, Pooled
from econbayes.priors.resolved import ResolvedNormal, check_keys


class MultinomialLogit(PooledChoiceModel):
    """Alternative j of a task is chosen with probability ∝ exp(xⱼ′β), and β is the same for every unit.

    The sampler takes Hamiltonian steps whose metric is the posterior's curvature at its mode.

    Args:
        formula: A right side, such as "brand + price". There is no intercept, and a factor loses one level.
        choices: The data.
        prior: May map "coef" to a `Normal` or to `Flat`. By default each coefficient, times its column's sd
            within tasks, is N(0, 5²).
        missing: "drop" leaves out tasks that lack a value of the formula's. By default, as in `choices`.
        first_trip: As in `HierarchicalLogit`.
        clustered: Where units repeat, the intervals allow for tastes that differ between them. False gives the plain
            posterior, which takes all tasks to be independent. Or name a column that groups the units.
        robust: Allows for a model that is wrong, where each task is a cluster.
        weights: A column of sampling weights, with one value for each unit. Intervals are then robust too.
    """

    default_warmup = 300

    def __init__(
        self,
        formula: str,
        choices: ChoiceData,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing | None = None,
        first_trip: str = "stationary",
        clustered: bool | str = True,
        robust: bool = False,
        weights: str | None = None,
    ) -> None:
        parsed, stated = choice_formula(formula, choices), check_keys(prior, ["coef"])
        root = self._learn(parsed, self._keep_complete(parsed, choices, missing, first_trip))
        self._learn_sampling(clustered, robust, weights)
        self._prior = self._learn_coef_prior(root, stated.get("coef"), "pooled logit")
        self.choices.report_dropped(choices.dropped_tasks)
        self._check_separation(root, self._transform, self._prior.flat)

    @classmethod
    def like(cls, model: ChoiceModel) -> Self:
        """With another model's data and coding, and a weak prior. The data may be too few to tell every term."""
        root = mean_square_root(centre_within_tasks(model.tasks.matrix, model.choices))
        scales = np.where(root.any(axis=0), np.linalg.norm(root, axis=0), 1)
        _, sizes, directions = np.linalg.svd(root / scales)
        pooled = object.__new__(cls)
        pooled.roles, pooled.first_trip, pooled.coding = model.roles, model.first_trip, model.coding
        pooled._choices = model.choices
        pooled._transform = directions.T / np.where(sizes > 1e-8, sizes, 1) / scales[:, None]
        pooled._prior = ResolvedNormal(np.zeros(len(model.terms)), COEF_SD * pooled._transform)
        return pooled

    @property
    def parameters(self) -> list[Parameters]:
        return [Pooled(self.terms, self._prior)]

    def prior_table(self) -> pd.DataFrame:
        return pd.DataFrame({"coef: mean": self._prior.mean, "coef: sd": self._prior.sd}, index=self.terms)

    def start_chains(self, start: Start) -> Sequence[Chain]:
        return pooled_chains(self.tasks, self._weights, self._transform, *self._prior.standard(self._transform), start)

    @property
    def unstated_priors(self) -> list[str]:
        return ["coef"] * (not self._prior.stated)

    def smooth_posterior(self) -> SmoothPosterior:
        if self._sampling.weights:
            return super().smooth_posterior()
        mean, precision = self._prior.standard(self._transform)

        def log_density(z: Floats) -> float:
            return self.log_likelihood({"coef": self._transform @ z}) - float((z - mean) @ precision @ (z - mean)) / 2

        def widen(mode: Floats, root: Floats) -> Floats:
            return root @ self._sandwich(lambda gaps: {"coef": mode + gaps @ root.T}, len(root)).root.T

        names = [f"coef[{term}]" for term in self.terms]
        plain = SmoothPosterior(names, np.zeros(len(mean)), self._transform, log_density)
        return plain._replace(widen=widen) if self._sampling.is_robust else plain

    def _log_probabilities(self, draws: Arrays) -> Iterator[Piece]:
        return ((rows, np.log(chances + 1e-300)) for rows, chances in self.tasks.probabilities(draws["coef"]))

    def probabilities(self, fit: Fit, tasks: Tasks, unit_data: Source | None = None) -> Iterator[Piece]:
        if unit_data is not None:
            raise ModelError("A pooled logit has no covariates, so it takes no unit_data.")
        coef = fit.posterior["coef"].values.reshape(-1, len(self.terms))
        return tasks.probabilities(coef[:: -(-len(coef) // PREDICTIVE_DRAWS)])

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"prior": self._prior.to_record()}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._prior = ResolvedNormal.from_record(record["prior"])
