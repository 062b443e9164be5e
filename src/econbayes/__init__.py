"""Bayesian econometrics for Python.

Names are imported on first use, since the whole stack takes seconds to load.
"""

import importlib
from typing import TYPE_CHECKING

from econbayes.errors import ConvergenceWarning, DataError, DataWarning, Error, Interrupted, ModelError
from econbayes.version import __version__

if TYPE_CHECKING:
    from econbayes import datasets, priors
    from econbayes.data.choices import ChoiceData
    from econbayes.inference.fit import Fit
    from econbayes.loading import load
    from econbayes.models.hierarchical_logit import HierarchicalLogit
    from econbayes.models.multinomial_logit import MultinomialLogit

__all__ = [
    "ChoiceData",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "Error",
    "Fit",
    "HierarchicalLogit",
    "Interrupted",
    "ModelError",
    "MultinomialLogit",
    "__version__",
    "datasets",
    "load",
    "priors",
]

_HOMES = {
    "ChoiceData": "data.choices",
    "Fit": "inference.fit",
    "HierarchicalLogit": "models.hierarchical_logit",
    "MultinomialLogit": "models.multinomial_logit",
    "load": "loading",
}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(importlib.import_module(f"econbayes.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"econbayes.{name}")
    raise AttributeError(f"module 'econbayes' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
