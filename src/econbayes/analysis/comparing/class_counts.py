"""How many latent classes a set of choices supports."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from econbayes.analysis.comparing.holdout import holdout
from econbayes.errors import ConvergenceWarning, ModelError, listing, warn
from econbayes.inference.fit import Fit
from econbayes.models.choice.classes import HasClasses

_MOST_SWEEPS = 20_000  # classes that have not settled by then are too many


@dataclass(frozen=True, repr=False)
class ClassComparison:
    """What `compare_classes` found. The tables' first level is the number of classes.

    Attributes:
        scores: As from `holdout`, in order of the number of classes. `converged` holds for both fits.
        best: The fewest classes that score within one standard error of the highest.
        fits: For each number of classes, its fit to all the data.
        tastes: Each class's `size`, and the posterior means of its coefficients.
        members: Each unit's likeliest `class`, and its `probability`.
    """

    scores: pd.DataFrame
    best: int
    fits: dict[int, Fit]
    tastes: pd.DataFrame
    members: pd.DataFrame

    def __repr__(self) -> str:
        scores, tastes = (table.to_string(float_format="{:.3g}".format) for table in (self.scores, self.tastes))
        doubt = "" if self.scores["converged"][self.best] else " That model has NOT CONVERGED, so prefer fewer."
        return f"Held-out units favour {self.best} classes.{doubt}\n\n{scores}\n\n{tastes}"


def compare_classes(
    model: Any, classes: Iterable[int] = (2, 3, 4, 5, 6), *, units: float = 0.25, seed: int = 0, **options: Any
) -> ClassComparison:
    """Fit a `LatentClassLogit` with each number of classes, and score each on this share of held-out `units`.

    The `options` are for `fit`.
    """
    if not isinstance(model, HasClasses) or not isinstance(classes, Iterable) or not (counts := sorted(set(classes))):
        raise ModelError("This needs an unfitted LatentClassLogit, and a list of numbers of classes.")
    models, options = {count: model.with_classes(count) for count in counts}, {"max_sweeps": _MOST_SWEEPS} | options
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        scores = holdout(models, units=units, seed=seed, **options).sort_index().rename_axis("classes")
        fits = {count: one.fit(seed=seed, **options) for count, one in models.items()}
    scores["converged"] &= pd.Series({count: fit.converged for count, fit in fits.items()})
    if not scores["converged"].all():
        warn(
            f"The fits with {listing(scores.index[~scores['converged']])} classes did not converge.", ConvergenceWarning
        )
    is_close = scores["difference"] + scores["se"] >= 0
    tastes, members = {}, {}
    for count, fit in fits.items():
        chances = models[count].membership(fit, None)
        tastes[count] = fit.posterior["component_mean"].mean(["chain", "draw"]).to_pandas()
        tastes[count].insert(0, "size", chances.mean(), allow_duplicates=True)
        members[count] = pd.DataFrame({"class": chances.idxmax(axis=1), "probability": chances.max(axis=1)})
    joined = pd.concat(tastes, names=["classes", "class"]).rename_axis(columns=None)
    return ClassComparison(scores, counts[int(is_close.argmax())], fits, joined, pd.concat(members, names=["classes"]))
