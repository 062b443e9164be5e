"""Bayesian econometrics for Python.

Names are imported on first use, since the whole stack takes seconds to load.
"""

import importlib
from typing import TYPE_CHECKING

from econbayes.errors import (
    ClusterError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    Error,
    Interrupted,
    ModelError,
    PriorWarning,
)
from econbayes.version import __version__

if TYPE_CHECKING:
    from econbayes import conjugate, datasets, mcmc, monte_carlo, plot, priors, random, read
    from econbayes.analysis.approximation import normal_approximation
    from econbayes.analysis.choice.answer_quality import respondent_fit
    from econbayes.analysis.choice.conjoint import importances, item_scores, part_worths
    from econbayes.analysis.choice.design_check import check_design
    from econbayes.analysis.choice.inertia import inertia
    from econbayes.analysis.choice.validation import holdout, validate
    from econbayes.analysis.comparison import compare
    from econbayes.analysis.decisions import estimate, interval, probability
    from econbayes.analysis.effects import margins
    from econbayes.analysis.evidence import marginal_likelihood
    from econbayes.analysis.market.market import Market
    from econbayes.analysis.mixtures import density, membership
    from econbayes.analysis.segments import segments
    from econbayes.analysis.sensitivity import sensitivity
    from econbayes.data.choice.choices import ChoiceData
    from econbayes.inference.fit import Fit
    from econbayes.loading import load
    from econbayes.markov_chain import MarkovChain
    from econbayes.models.choice.multinomial_logit import MultinomialLogit
    from econbayes.models.families.binary import Logit, Probit
    from econbayes.models.families.counts import NegativeBinomial, Poisson
    from econbayes.models.families.ordered_probit import OrderedProbit
    from econbayes.models.hierarchical.logit import HierarchicalLogit
    from econbayes.models.hierarchical.regression import HierarchicalRegression
    from econbayes.models.linear.instruments import IV
    from econbayes.models.linear.regression import Regression
    from econbayes.models.linear.systems import SUR, MultivariateRegression
    from econbayes.models.linear.tobit import Tobit
    from econbayes.models.mixture.model import NormalMixture
    from econbayes.models.probit.multinomial import MultinomialProbit
    from econbayes.models.probit.multivariate import MultivariateProbit
    from econbayes.presentation.reporting import report
    from econbayes.presentation.tables import table

__all__ = [
    "IV",
    "SUR",
    "ChoiceData",
    "ClusterError",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "Error",
    "Fit",
    "HierarchicalLogit",
    "HierarchicalRegression",
    "Interrupted",
    "Logit",
    "Market",
    "MarkovChain",
    "ModelError",
    "MultinomialLogit",
    "MultinomialProbit",
    "MultivariateProbit",
    "MultivariateRegression",
    "NegativeBinomial",
    "NormalMixture",
    "OrderedProbit",
    "Poisson",
    "PriorWarning",
    "Probit",
    "Regression",
    "Tobit",
    "__version__",
    "check_design",
    "compare",
    "conjugate",
    "datasets",
    "density",
    "estimate",
    "holdout",
    "importances",
    "inertia",
    "interval",
    "item_scores",
    "load",
    "marginal_likelihood",
    "margins",
    "mcmc",
    "membership",
    "monte_carlo",
    "normal_approximation",
    "part_worths",
    "plot",
    "priors",
    "probability",
    "random",
    "read",
    "report",
    "respondent_fit",
    "segments",
    "sensitivity",
    "table",
    "validate",
]

_HOMES = {
    "ChoiceData": "data.choice.choices",
    "Fit": "inference.fit",
    "HierarchicalLogit": "models.hierarchical.logit",
    "HierarchicalRegression": "models.hierarchical.regression",
    "IV": "models.linear.instruments",
    "Logit": "models.families.binary",
    "Market": "analysis.market.market",
    "MarkovChain": "markov_chain",
    "MultinomialLogit": "models.choice.multinomial_logit",
    "MultinomialProbit": "models.probit.multinomial",
    "MultivariateProbit": "models.probit.multivariate",
    "MultivariateRegression": "models.linear.systems",
    "NegativeBinomial": "models.families.counts",
    "NormalMixture": "models.mixture.model",
    "OrderedProbit": "models.families.ordered_probit",
    "Poisson": "models.families.counts",
    "Probit": "models.families.binary",
    "Regression": "models.linear.regression",
    "SUR": "models.linear.systems",
    "Tobit": "models.linear.tobit",
    "check_design": "analysis.choice.design_check",
    "compare": "analysis.comparison",
    "density": "analysis.mixtures",
    "estimate": "analysis.decisions",
    "holdout": "analysis.choice.validation",
    "importances": "analysis.choice.conjoint",
    "item_scores": "analysis.choice.conjoint",
    "inertia": "analysis.choice.inertia",
    "interval": "analysis.decisions",
    "load": "loading",
    "marginal_likelihood": "analysis.evidence",
    "margins": "analysis.effects",
    "membership": "analysis.mixtures",
    "normal_approximation": "analysis.approximation",
    "part_worths": "analysis.choice.conjoint",
    "probability": "analysis.decisions",
    "report": "presentation.reporting",
    "respondent_fit": "analysis.choice.answer_quality",
    "segments": "analysis.segments",
    "sensitivity": "analysis.sensitivity",
    "table": "presentation.tables",
    "validate": "analysis.choice.validation",
}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(importlib.import_module(f"econbayes.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"econbayes.{name}")
    raise AttributeError(f"module 'econbayes' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
