"""The multinomial logit, with one set of coefficients for everybody."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import block_diag

from econbayes.arguments import Missing
from econbayes.arrays import Floats
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import centre_within_tasks, choice_formula
from econbayes.data.formulas.coding import term_keys
from econbayes.data.io.reading import Source
from econbayes.data.scaling import mean_square_root
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Start
from econbayes.models.choice.control import first_stage_origin, with_first_stage
from econbayes.models.choice.logit_sampler import pooled_chains
from econbayes.models.choice.model import COEF_SD, ChoiceModel
from econbayes.models.choice.packing import LogitPacker
from econbayes.models.choice.pooled import PooledChoiceModel
from econbayes.models.choice.tasks import Piece, Tasks
from econbayes.models.model import PREDICTIVE_DRAWS, SmoothPosterior
from econbayes.models.parameters import Parameters, Pooled
from econbayes.models.population.constrained import require_proper
from econbayes.models.population.constraints import Constraints, Orders, Signs
from econbayes.models.population.latent_scale import LatentScale, Structure, find_scale
from econbayes.priors.resolved import ResolvedNormal, check_keys, resolve_normal


@dataclass(frozen=True)
class ConstrainedPooled(Pooled):
    """The prior is on the latent scale."""

    scale: LatentScale

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return super().log_priors({"coef": self.scale.latent(draws["coef"])})

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        drawn = super().draw(rng, given, n_units)
        return drawn if "coef" in given else {"coef": self.scale.natural(drawn["coef"])}


class MultinomialLogit(PooledChoiceModel):
    """Alternative j of a task is chosen with probability ∝ exp(xⱼ′β), and β is the same for every unit.

    The sampler takes Hamiltonian steps whose metric is the posterior's curvature at its mode.

    Args:
        formula: A right side, such as "brand + price". There is no intercept, and a factor loses one level.
            `[price ~ cost]` makes an attribute endogenous, as in `HierarchicalLogit`.
        choices: The data.
        signs, order: Constraints, as in `HierarchicalLogit`. The prior is then on the log of whatever is positive.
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
        signs: Signs = None,
        order: Orders = None,
        prior: Mapping[str, object] | None = None,
        missing: Missing | None = None,
        first_trip: str = "stationary",
        clustered: bool | str = True,
        robust: bool = False,
        weights: str | None = None,
    ) -> None:
        parsed, stated = choice_formula(formula, choices, True), check_keys(prior, ["coef"])
        root = self._learn(parsed, self._keep_complete(parsed, choices, missing, first_trip))
        self._learn_sampling(clustered, robust, weights)
        self._prior = self._learn_coef_prior(root, stated.get("coef"), "pooled logit")
        plain = LatentScale(first_stage_origin(self.coding.first_stage, len(root)), self._transform)
        design, structure = self._design(lambda: self.choices), Structure(1, None, signs, order)
        self._scale = scale = find_scale(structure, design, root, plain, keeps_terms=bool(stated))
        if scale.constraints:
            default, keys = (
                ResolvedNormal(scale.origin, COEF_SD * scale.transform),
                term_keys(design.blocks, self.terms),
            )
            self._prior = require_proper(resolve_normal("coef", stated.get("coef"), default, keys))
        self._prior = with_first_stage(self._prior, self.coding.first_stage, scale.origin)
        self.choices.report_dropped(choices.dropped_tasks)
        self._check_separation(root, self._transform, self._prior.flat)

    @classmethod
    def like(cls, model: ChoiceModel) -> Self:
        """With another model's data and coding, and a weak prior. The data may be too few to tell every term."""
        origin, stage = first_stage_origin(model.coding.first_stage, len(model.terms)), model.coding.first_stage
        matrix = model.tasks.matrix[:, : -len(stage.names) if stage else None]
        root = mean_square_root(centre_within_tasks(matrix, model.choices))
        scales = np.where(root.any(axis=0), np.linalg.norm(root, axis=0), 1)
        _, sizes, directions = np.linalg.svd(root / scales)
        pooled = object.__new__(cls)
        pooled.roles, pooled.first_trip, pooled.coding = model.roles, model.first_trip, model.coding
        pooled._choices = model.choices
        pooled._transform = directions.T / np.where(sizes > 1e-8, sizes, 1) / scales[:, None]
        if stage:
            shock = 1 / model.tasks.matrix[:, len(root)].std()
            pooled._transform = block_diag(pooled._transform, shock, stage.root)
        pooled._scale = LatentScale(origin, pooled._transform)
        pooled._prior = with_first_stage(ResolvedNormal(origin, COEF_SD * pooled._transform), stage, origin)
        return pooled

    @property
    def parameters(self) -> list[Parameters]:
        return [ConstrainedPooled(self.terms, self._prior, self._scale)]

    def facts(self) -> dict[str, str]:
        constraints = self._scale.constraints
        return super().facts() | ({"Constraints": "; ".join(constraints.rules)} if constraints else {})

    def prior_table(self) -> pd.DataFrame:
        table = pd.DataFrame({"coef: mean": self._prior.mean, "coef: sd": self._prior.sd}, index=self.terms)
        return self._scale.constraints.named_as_logs(table) if self._scale.constraints else table

    def start_chains(self, start: Start) -> Sequence[Chain]:
        columns, _, constrained = self._scale.columns()
        packer = LogitPacker(self.coding, self.first_trip, self._bridges_gaps, columns, constrained)
        return pooled_chains(self.tasks, self._weights, packer, self._scale, self._prior, start)

    def widen(self, posterior: xr.Dataset, rng: np.random.Generator) -> xr.Dataset | None:
        """On the latent scale, so that the constraints still hold."""
        wider = super().widen(posterior.copy(data={"coef": self._scale.latent(posterior["coef"].values)}), rng)
        return wider and wider.copy(data={"coef": self._scale.natural(wider["coef"].values)})

    @property
    def _is_linear(self) -> bool:
        return not (self._scale.constraints or self.coding.first_stage)

    @property
    def unstated_priors(self) -> list[str]:
        return ["coef"] * (not self._prior.stated) if self._is_linear else super().unstated_priors

    def smooth_posterior(self) -> SmoothPosterior:
        if self._sampling.weights or not self._is_linear:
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
        pieces = self.tasks.probabilities(self.in_utility(self._scale.natural(draws["coef"])))
        return ((rows, np.log(chances + 1e-300)) for rows, chances in pieces)

    def probabilities(self, fit: Fit, tasks: Tasks, unit_data: Source | None = None) -> Iterator[Piece]:
        if unit_data is not None:
            raise ModelError("A pooled logit has no covariates, so it takes no unit_data.")
        coef = fit.posterior["coef"].values.reshape(-1, len(self.terms))
        return tasks.probabilities(self.in_utility(coef[:: -(-len(coef) // PREDICTIVE_DRAWS)]))

    def to_record(self) -> dict[str, Any]:
        record, (origin, transform, constraints) = super().to_record() | {"prior": self._prior.to_record()}, self._scale
        return record | (
            {"scale": [origin.tolist(), transform.tolist(), constraints.to_record()]} if constraints else {}
        )

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._prior = ResolvedNormal.from_record(record["prior"])
        self._scale = LatentScale(first_stage_origin(self.coding.first_stage, len(self.terms)), self._transform)
        if "scale" in record:
            origin, transform, constraints = record["scale"]
            self._scale = LatentScale(np.array(origin), np.array(transform), Constraints.from_record(constraints))
