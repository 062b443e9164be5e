"""The hierarchical logit: a logit for each unit, whose coefficients come from a population."""

from collections.abc import Collection, Mapping

from econbayes.arguments import Missing, check_option
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import choice_formula
from econbayes.data.io.reading import Source
from econbayes.errors import ModelError
from econbayes.models.hierarchical.choices import HierarchicalChoiceModel
from econbayes.models.population.common_terms import find_common
from econbayes.models.population.constraints import Orders, Signs
from econbayes.models.population.latent_scale import Structure
from econbayes.models.population.normal import prior_names
from econbayes.priors import Dirichlet, InverseWishart, Normal
from econbayes.priors.resolved import check_keys

PAPER = "dube-hitsch-rossi"


class HierarchicalLogit(HierarchicalChoiceModel):
    """Each unit chooses by a logit with coefficients of its own, which come from a mixture of normals.

        P(unit i chooses j) ∝ exp(xⱼ′βᵢ)        βᵢ ~ Σ_c weights[c] · N(μ_c + Δ′wᵢ, Σ_c)

    with wᵢ the unit's centred covariates. A sweep (`run_sweeps`) makes these moves:

    1. In a mixture, each unit's component and βᵢ jointly, by Metropolis.
    2. Each βᵢ by a Hamiltonian step.
    3. In a mixture, whole components from one cluster of units to another, then each unit's component given βᵢ.
    4. The weights, each μ_c, Δ, each Σ_c and whatever the prior learns from their conditionals, given the βᵢ.
    5. Each μ_c and Σ_c again, by a Hamiltonian step that moves the component's units along (interweaving).
    6. Under a half-t prior, the overall spread of each term, by another such step.
    7. The common coefficients and Δ, by a third.

    With one normal, many terms and few tasks a unit, one trajectory of all units and the population replaces 5 to 7.
    Where the overall scale is loose, 2 and 4 are first repeated, with a stretch of all coefficients between them.

    Args:
        formula: A right side, such as "brand + price". There is no intercept, and a factor loses one level.
            `[price ~ cost]` makes the price endogenous, with the instrument cost, by a control function.
        choices: The data.
        components: How many normals the population has.
        covariates: A right side over characteristics of the units, such as "income + region". They shift the mean
            of every varying coefficient, and are centred. "(income | price)" acts on the price alone.
        unit_data: A table with a row for each unit, joined on the unit column. Without it, or for columns that
            it lacks, covariates are read from the rows of `choices`.
        correlated: False makes the coefficients independent, as the formula codes them.
        wtp: The name of the price, to have utility in money: λᵢ (x′wᵢ − price), with λᵢ lognormal. The coefficients
            are then the money values w, and λ under the price's name.
        common: Terms of the formula whose coefficients are the same for all units, as a list or a right side.
        signs: Maps terms to "+" or "-", which every unit's coefficient then obeys. For a factor whose levels are
            numbers, it means that utility rises or falls with them. In an interaction it holds at each level.
        order: Maps factors to lists of their levels, from the worst to the best; in an interaction, at each level.
            Several such lists give a partial order.
        prior: Maps "coef", "coef_cov", "weights" and "covariate_effect" to priors. The defaults are weak, and do not
            depend on the columns' units; `print(model)` shows them. "dube-hitsch-rossi" is the prior of their paper.
        missing: "drop" leaves out tasks that lack a value of the formula's, and units that lack a covariate. By
            default, as in `choices`.
        first_trip: With `last_choice()`, a unit's state is unseen until its first purchase, and again after a
            task that is left out. "stationary" sums over it, by the unit's own long-run distribution. "drop" leaves out
            those tasks, and "none" starts with no state; both are biased, and serve to replicate older work.
    """

    def __init__(
        self,
        formula: str,
        choices: ChoiceData,
        components: int = 1,
        covariates: str | None = None,
        unit_data: Source | None = None,
        *,
        correlated: bool = True,
        wtp: str | None = None,
        common: str | Collection[str] | None = None,
        signs: Signs = None,
        order: Orders = None,
        prior: Mapping[str, object] | str | None = None,
        missing: Missing | None = None,
        first_trip: str = "stationary",
    ) -> None:
        if isinstance(prior, str):
            check_option("A prior by name", prior, [PAPER])
        if correlated not in (True, False):
            raise ModelError(f"correlated must be True or False, not {correlated!r}.")
        allowed = prior_names(components, covariates is not None)
        parsed, stated = (
            choice_formula(formula, choices, True),
            {} if isinstance(prior, str) else check_keys(prior, allowed),
        )
        self._learn_roles(parsed, choices, missing, first_trip)
        root = self._learn_table(parsed, choices, covariates, unit_data)
        if prior == PAPER:
            n_common = len(find_common(common, self.coding.blocks, self.terms))
            n_controls = len(self.coding.first_stage.names) if self.coding.first_stage else 0
            stated = _paper_prior(len(root) - n_common - n_controls, components)
        self._learn_population(Structure(components, common, signs, order, (), not correlated, wtp), stated, root)


def _paper_prior(size: int, components: int) -> dict[str, object]:
    """Of Dubé, Hitsch and Rossi (2010), for this many varying coefficients."""
    weights = {"weights": Dirichlet(0.5 / components)} if components > 1 else {}
    return {"coef": Normal(0, sd=4, conjugate=True), "coef_cov": InverseWishart(size + 3, size + 3), **weights}
