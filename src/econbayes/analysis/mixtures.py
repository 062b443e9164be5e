"""The density of a mixture or of a population, and which component each row of a mixture belongs to."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.special import softmax

from econbayes.analysis.fits import hierarchy_of, model_of, required_hierarchy
from econbayes.arrays import Floats
from econbayes.data.columns import as_numbers
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.errors import DataError, ModelError, listing, suggestion
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import spread_draws
from econbayes.inference.summaries import interval
from econbayes.models.choice.classes import HasClasses
from econbayes.models.mixture.model import NormalMixture, log_weighted_densities
from econbayes.models.model import PREDICTIVE_DRAWS, predictive_draws

_GRID = 200
# A component with next to no spread would put a spike in the mean curve. So a mixture population is smoothed by a
# normal kernel, whose sd is this share of the distance from the 10th to the 90th percentile.
_BLUR = 0.04


def density(fit: Fit, at: Source | str | None = None, prob: float = 0.95) -> pd.DataFrame:
    """A density: the points, the `mean` there, and a pointwise band from `lower` to `upper`.

    For a `NormalMixture`, `at` is a table of points. The density is the joint one of those of the mixture's columns
    that it has. The name of a column instead gives that column's own density, on a grid. With one column, that is the
    default.

    For a hierarchical model it is the population's density of one coefficient, at the mean of the covariates. `at` is
    that term's name, or a table with one column of that name.
    """
    if hierarchy_of(fit):
        return _population_density(fit, at, prob)
    model = mixture_of(fit)
    at = model.outcomes[0] if at is None and len(model.outcomes) == 1 else at
    if (
        at is None
        or isinstance(at, list | tuple | np.ndarray)
        or (isinstance(at, str) and at not in model.outcomes and "." not in at)
    ):
        raise ModelError(f"at must be a DataFrame of points, or one column's name. {suggestion(at, model.outcomes)}")
    if isinstance(at, str) and at in model.outcomes:
        medians = fit.posterior.sel(outcome=at).median(["chain", "draw"])
        reach = 3.5 * np.sqrt(medians["component_cov"].sel(row=at, column=at))
        ends = float((medians["component_mean"] - reach).min()), float((medians["component_mean"] + reach).max())
        at = pd.DataFrame({at: np.linspace(*ends, _GRID)})
    rows = _points(model, read_table(at))
    return _with_band(rows.frame, (np.exp(piece).sum(axis=-1) for piece in _log_weighted(fit, model, rows)), prob)


def _population_density(fit: Fit, at: Source | str | None, prob: float) -> pd.DataFrame:
    population = required_hierarchy(fit).population
    varying = [population.terms[k] for k in population.varying]
    table = None if at is None or isinstance(at, str) else read_table(at)
    term = at if table is None else table.columns[0] if table.shape[1] == 1 else list(table.columns)
    if term not in varying:
        raise ModelError(f"Name one coefficient that varies by unit, not {term!r}. {suggestion(term, varying)}")
    draws, index = spread_draws(fit.posterior, PREDICTIVE_DRAWS), population.terms.index(str(term))
    low, *_, high = np.median(draws["coef_quantile"][..., index], axis=0)
    if table is None:
        table = pd.DataFrame({term: np.linspace(low - 0.7 * (high - low), high + 0.7 * (high - low), _GRID)})
    points = as_numbers(table.iloc[:, 0], lambda row: f"row {row + 1}")
    blur = _BLUR * (high - low) * (population.components > 1)
    parts = np.array_split(points, -(-len(points) // _GRID))
    return _with_band(table, (population.marginal_density(draws, index, part, blur) for part in parts), prob)


def _with_band(points: pd.DataFrame, curves: Iterable[Floats], prob: float) -> pd.DataFrame:
    values = np.vstack([np.column_stack([curve.mean(axis=1), *interval(curve, prob)]) for curve in curves])
    return pd.concat([points, pd.DataFrame(values, index=points.index, columns=["mean", "lower", "upper"])], axis=1)


def membership(fit: Fit, data: Source | None = None) -> pd.DataFrame:
    """For each row, the probability of each of a `NormalMixture`'s components. By default, for the fitted rows.

    For a `LatentClassLogit` it is each unit's probability of each class, given its choices and its covariates. `data`
    may have the choices of other units, with their covariates.
    """
    if isinstance(fit, Fit) and isinstance(fit.model, HasClasses):
        fit.warn_unless_converged()
        return fit.model.membership(fit, data)
    model = mixture_of(fit)
    rows = _points(model, model.rows.frame if data is None else read_table(data))
    values = np.vstack([softmax(piece, axis=-1).mean(axis=1) for piece in _log_weighted(fit, model, rows)])
    return pd.DataFrame(values, index=rows.frame.index).rename_axis(columns="component")


def mixture_of(fit: Fit) -> NormalMixture:
    return model_of(fit, NormalMixture, "a NormalMixture")


def _points(model: NormalMixture, frame: pd.DataFrame) -> Rows:
    rows = Rows(frame, model.predictive_columns(frame))
    if not rows.frame.shape[1]:
        raise DataError(f"The table has none of the mixture's columns, {listing(model.outcomes)}.")
    model.incomplete(rows, "Remove such rows.")
    return rows


def _log_weighted(fit: Fit, model: NormalMixture, rows: Rows) -> Iterator[Floats]:
    draws, values = spread_draws(fit.posterior, predictive_draws(len(rows))), model.values_of(rows)
    columns = [model.outcomes.index(name) for name in rows.frame.columns]
    return (
        log_weighted_densities(draws, values[piece], columns) for piece in rows.pieces(draws["component_mean"].size)
    )
