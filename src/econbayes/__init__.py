"""Bayesian econometrics for Python.

Names are imported on first use, since the whole stack takes seconds to load.
"""

import importlib
from typing import TYPE_CHECKING

from econbayes.errors import ConvergenceWarning, DataError, DataWarning, Error, Interrupted, ModelError
from econbayes.version import __version__

if TYPE_CHECKING:
    from econbayes import conjugate, datasets, mcmc, monte_carlo, plot, priors, random, read
    from econbayes.analysis.answer_quality import respondent_fit
    from econbayes.analysis.approximation import normal_approximation
    from econbayes.analysis.conjoint import importances, part_worths
    from econbayes.analysis.decisions import estimate, interval, probability
    from econbayes.analysis.design_check import check_design
    from econbayes.analysis.inertia import inertia
    from econbayes.analysis.market import Market
    from econbayes.analysis.mixtures import density, membership
    from econbayes.analysis.segments import segments
    from econbayes.analysis.validation import holdout, validate
    from econbayes.data.choices import ChoiceData
    from econbayes.inference.fit import Fit
    from econbayes.loading import load
    from econbayes.markov_chain import MarkovChain
    from econbayes.models.hierarchical_logit import HierarchicalLogit
    from econbayes.models.hierarchical_regression import HierarchicalRegression
    from econbayes.models.multinomial_logit import MultinomialLogit
    from econbayes.models.normal_mixture import NormalMixture
    from econbayes.models.regression import Regression
    from econbayes.models.systems import SUR, MultivariateRegression
    from econbayes.models.tobit import Tobit
    from econbayes.presentation.reporting import report

__all__ = [
    "SUR",
    "ChoiceData",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "Error",
    "Fit",
    "HierarchicalLogit",
    "HierarchicalRegression",
    "Interrupted",
    "Market",
    "MarkovChain",
    "ModelError",
    "MultinomialLogit",
    "MultivariateRegression",
    "NormalMixture",
    "Regression",
    "Tobit",
    "__version__",
    "check_design",
    "conjugate",
    "datasets",
    "density",
    "estimate",
    "holdout",
    "importances",
    "inertia",
    "interval",
    "load",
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
    "validate",
]

_HOMES = {
    "ChoiceData": "data.choices",
    "Fit": "inference.fit",
    "HierarchicalLogit": "models.hierarchical_logit",
    "HierarchicalRegression": "models.hierarchical_regression",
    "Market": "analysis.market",
    "MarkovChain": "markov_chain",
    "MultinomialLogit": "models.multinomial_logit",
    "MultivariateRegression": "models.systems",
    "NormalMixture": "models.normal_mixture",
    "Regression": "models.regression",
    "SUR": "models.systems",
    "Tobit": "models.tobit",
    "check_design": "analysis.design_check",
    "density": "analysis.mixtures",
    "estimate": "analysis.decisions",
    "holdout": "analysis.validation",
    "importances": "analysis.conjoint",
    "inertia": "analysis.inertia",
    "interval": "analysis.decisions",
    "load": "loading",
    "membership": "analysis.mixtures",
    "normal_approximation": "analysis.approximation",
    "part_worths": "analysis.conjoint",
    "probability": "analysis.decisions",
    "report": "presentation.reporting",
    "respondent_fit": "analysis.answer_quality",
    "segments": "analysis.segments",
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
