"""What a normal mixture says: its density, and which component each row belongs to."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import softmax

from econbayes.arrays import Floats
from econbayes.data.columns import optional_column
from econbayes.data.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.errors import DataError, ModelError, listing, suggestion
from econbayes.inference.fit import Fit
from econbayes.inference.model import PREDICTIVE_DRAWS, spread_draws
from econbayes.inference.summaries import interval
from econbayes.models.normal_mixture import NormalMixture, log_weighted_densities

_GRID = 200


def density(fit: Fit, at: Source | str | None = None, prob: float = 0.95) -> pd.DataFrame:
    """A `NormalMixture`'s density: the points, the `mean` there, and a pointwise band from `lower` to `upper`.

    `at` is a table of points. The density is the joint one of those of the mixture's columns that it has. The name of
    a column instead gives that column's own density, on a grid. With one column, that is the default.
    """
    model = mixture_of(fit)
    at = model.outcomes[0] if at is None and len(model.outcomes) == 1 else at
    if (
        at is None
        or isinstance(at, list | tuple | np.ndarray)
        or (isinstance(at, str) and at not in model.outcomes and "." not in at)
    ):
        raise ModelError(f"at must be a DataFrame of points, or one column's name. {suggestion(at, model.outcomes)}")
    if isinstance(at, str) and at in model.outcomes:
        own = fit.posterior.sel(outcome=at).median(["chain", "draw"])
        reach = 3.5 * np.sqrt(own["component_cov"].sel(row=at, column=at))
        ends = float((own["component_mean"] - reach).min()), float((own["component_mean"] + reach).max())
        at = pd.DataFrame({at: np.linspace(*ends, _GRID)})
    rows = _points(model, read_table(at))
    parts = (np.exp(piece).sum(axis=-1) for piece in _log_weighted(fit, model, rows))
    values = np.vstack([np.column_stack([part.mean(axis=1), *interval(part, prob)]) for part in parts])
    return pd.concat(
        [rows.frame, pd.DataFrame(values, index=rows.frame.index, columns=["mean", "lower", "upper"])], axis=1
    )


def membership(fit: Fit, data: Source | None = None) -> pd.DataFrame:
    """For each row, the probability of each of a `NormalMixture`'s components. By default, for the fitted rows."""
    model = mixture_of(fit)
    rows = _points(model, model.rows.frame if data is None else read_table(data))
    values = np.vstack([softmax(piece, axis=-1).mean(axis=1) for piece in _log_weighted(fit, model, rows)])
    return pd.DataFrame(values, index=rows.frame.index).rename_axis(columns="component")


def mixture_of(fit: Fit) -> NormalMixture:
    if not isinstance(fit.model, NormalMixture):
        raise ModelError(f"This needs the fit of a NormalMixture, not of a {type(fit.model).__name__}.")
    fit.warn_unless_converged()
    return fit.model


def _points(model: NormalMixture, frame: pd.DataFrame) -> Rows:
    rows = Rows(frame, [name for name in model.outcomes if optional_column(frame, name, "a column of the mixture")])
    if not rows.frame.shape[1]:
        raise DataError(f"The table has none of the mixture's columns, {listing(model.outcomes)}.")
    if not (finite := np.isfinite(model.values_of(rows))).all():
        row, column = np.argwhere(~finite)[0]
        raise DataError(
            f"Column {rows.frame.columns[column]!r} is missing or infinite in {rows.locate(row)}. Remove such rows."
        )
    return rows


def _log_weighted(fit: Fit, model: NormalMixture, rows: Rows) -> Iterator[Floats]:
    draws, values = spread_draws(fit.posterior, PREDICTIVE_DRAWS), model.values_of(rows)
    columns = [model.outcomes.index(name) for name in rows.frame.columns]
    return (
        log_weighted_densities(draws, values[piece], columns) for piece in rows.pieces(draws["component_mean"].size)
    )
