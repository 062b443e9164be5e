"""Rebuilds a model and its fit from a saved file."""

import os
from pathlib import Path

from econbayes.errors import DataError, Error
from econbayes.inference import storage
from econbayes.inference.fit import Fit, Run
from econbayes.inference.model import Fittable
from econbayes.mcmc import Gibbs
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

_MODELS: dict[str, type[Fittable]] = {
    model.__name__: model
    for model in (
        IV,
        Gibbs,
        Logit,
        MultinomialProbit,
        MultivariateProbit,
        NegativeBinomial,
        OrderedProbit,
        Poisson,
        Probit,
        HierarchicalLogit,
        MultinomialLogit,
        HierarchicalRegression,
        MultivariateRegression,
        SUR,
        NormalMixture,
        Regression,
        Tobit,
    )
}


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit that `Fit.save` wrote. Nothing in the file is run as code."""
    try:
        groups, record, tables, state = storage.read(path)
        if record["model"] not in _MODELS:
            raise DataError(
                f"{Path(path).name} holds a {record['model']!r}, which this econbayes lacks. Upgrade to open it."
            )
        model = object.__new__(_MODELS[record["model"]])
        coords = {str(name): labels.values for group in groups.values() for name, labels in group.coords.items()}
        model.restore(record["specification"], tables, coords)
        model.standing_cautions = record["standing_cautions"]
        return Fit(model, Run(**record["run"]), groups, state)
    except Error:
        raise
    except (OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise DataError(
            f"{Path(path).name} is not a saved fit, or is damaged or cut short ({error}). Copy it again, or refit."
        ) from error
