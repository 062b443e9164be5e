"""What analyses share: checks that a fit is of the right kind, and the table that summarises draws."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from econbayes.arrays import Floats
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.inference.summaries import interval
from econbayes.models.choice.model import ChoiceModel
from econbayes.models.model import Model
from econbayes.models.population.hierarchy import Hierarchy

Kind = TypeVar("Kind")
_VALUES_AT_ONCE = 2**17


def model_of(fit: Fit, kind: type[Kind], what: str) -> Kind:
    """The fit's model, which must be of this kind. Warns if the fit has not converged."""
    if not isinstance(fit, Fit):
        raise ModelError(f"This needs a fit, not a {type(fit).__name__}. Call .fit() first.")
    if not isinstance(fit.model, kind):
        raise ModelError(f"This needs the fit of {what}, not of a {fit.model.name}.")
    fit.warn_unless_converged()
    return fit.model


def choice_model_of(fit: Fit) -> ChoiceModel:
    return model_of(fit, ChoiceModel, "a choice model")  # type: ignore[type-abstract]


def hierarchy_of(fit: Fit) -> Hierarchy | None:
    return fit.model.hierarchy if isinstance(fit, Fit) and isinstance(fit.model, Model) else None


def required_hierarchy(fit: Fit) -> Hierarchy:
    model_of(fit, object, "a hierarchical model")
    if not (hierarchy := hierarchy_of(fit)):
        raise ModelError(f"This needs the fit of a hierarchical model, not of a {fit.model.name}.")
    return hierarchy


def named(fits: Any) -> dict[Any, Any]:
    """Without names, they are numbered as in a paper."""
    if not isinstance(fits, Mapping):
        fits = {f"({number})": fit for number, fit in enumerate(fits if isinstance(fits, list | tuple) else [fits], 1)}
    if not fits:
        raise ModelError('Give some fits, as a list or by name: {"short": fit1, "long": fit2}.')
    return dict(fits)


def summary_of(draws: Floats, index: pd.Index, prob: float, ratio: bool = False) -> pd.DataFrame:
    if ratio:
        levels = [0.5, (1 - prob) / 2, (1 + prob) / 2]
        ends = np.quantile(np.ascontiguousarray(draws), levels, axis=-1, method="nearest")
        return pd.DataFrame(ends.T, index, ["median", "lower", "upper"])
    runs = np.array_split(draws, min(draws.size // _VALUES_AT_ONCE, len(draws)) or 1)
    parts = [np.column_stack([run.mean(axis=-1), run.std(axis=-1), *interval(run, prob)]) for run in runs]
    return pd.DataFrame(np.vstack(parts), index, ["mean", "sd", "lower", "upper"])
