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
    from econbayes.analysis.answer_quality import respondent_fit
    from econbayes.analysis.approximation import normal_approximation
    from econbayes.analysis.comparison import compare
    from econbayes.analysis.conjoint import importances, item_scores, part_worths
    from econbayes.analysis.decisions import estimate, interval, probability
    from econbayes.analysis.design_check import check_design
    from econbayes.analysis.effects import margins
    from econbayes.analysis.evidence import marginal_likelihood
    from econbayes.analysis.inertia import inertia
    from econbayes.analysis.market import Market
    from econbayes.analysis.mixtures import density, membership
    from econbayes.analysis.segments import segments
    from econbayes.analysis.sensitivity import sensitivity
    from econbayes.analysis.validation import holdout, validate
    from econbayes.data.choices import ChoiceData
    from econbayes.inference.fit import Fit
    from econbayes.loading import load
    from econbayes.markov_chain import MarkovChain
    from econbayes.models.binary import Logit, Probit
    from econbayes.models.counts import NegativeBinomial, Poisson
    from econbayes.models.hierarchical_logit import HierarchicalLogit
    from econbayes.models.hierarchical_regression import HierarchicalRegression
    from econbayes.models.instruments import IV
    from econbayes.models.multinomial_logit import MultinomialLogit
    from econbayes.models.multinomial_probit import MultinomialProbit
    from econbayes.models.multivariate_probit import MultivariateProbit
    from econbayes.models.normal_mixture import NormalMixture
    from econbayes.models.ordered_probit import OrderedProbit
    from econbayes.models.regression import Regression
    from econbayes.models.systems import SUR, MultivariateRegression
    from econbayes.models.tobit import Tobit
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
    "ChoiceData": "data.choices",
    "Fit": "inference.fit",
    "HierarchicalLogit": "models.hierarchical_logit",
    "HierarchicalRegression": "models.hierarchical_regression",
    "IV": "models.instruments",
    "Logit": "models.binary",
    "Market": "analysis.market",
    "MarkovChain": "markov_chain",
    "MultinomialLogit": "models.multinomial_logit",
    "MultinomialProbit": "models.multinomial_probit",
    "MultivariateProbit": "models.multivariate_probit",
    "MultivariateRegression": "models.systems",
    "NegativeBinomial": "models.counts",
    "NormalMixture": "models.normal_mixture",
    "OrderedProbit": "models.ordered_probit",
    "Poisson": "models.counts",
    "Probit": "models.binary",
    "Regression": "models.regression",
    "SUR": "models.systems",
    "Tobit": "models.tobit",
    "check_design": "analysis.design_check",
    "compare": "analysis.comparison",
    "density": "analysis.mixtures",
    "estimate": "analysis.decisions",
    "holdout": "analysis.validation",
    "importances": "analysis.conjoint",
    "item_scores": "analysis.conjoint",
    "inertia": "analysis.inertia",
    "interval": "analysis.decisions",
    "load": "loading",
    "marginal_likelihood": "analysis.evidence",
    "margins": "analysis.effects",
    "membership": "analysis.mixtures",
    "normal_approximation": "analysis.approximation",
    "part_worths": "analysis.conjoint",
    "probability": "analysis.decisions",
    "report": "presentation.reporting",
    "respondent_fit": "analysis.answer_quality",
    "segments": "analysis.segments",
    "sensitivity": "analysis.sensitivity",
    "table": "presentation.tables",
    "validate": "analysis.validation",
}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(importlib.import_module(f"econbayes.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"econbayes.{name}")
    raise AttributeError(f"module 'econbayes' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
