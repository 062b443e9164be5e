"""Estimates that minimise expected loss, intervals and probabilities, of any function of the parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import optimize

from econbayes.analysis.fits import model_of
from econbayes.arguments import check_share
from econbayes.arrays import Floats
from econbayes.errors import ModelError, listing, suggestion
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Quantity, quantities_of
from econbayes.inference.summaries import interval_of

Target = str | Sequence[str] | Callable[[xr.Dataset], Any] | None
Loss = Callable[[float, Floats], Any]
_LOSSES = ("quadratic", "absolute", "quantile", "mode")
_GRID = 201


def estimate(fit: Fit, of: Target = None, loss: str | Loss = "quadratic", quantile: float | None = None) -> Any:
    """The Bayes estimate: the value that minimises the posterior's expected loss.

    Args:
        fit: Any fit.
        of: A row of the summary ("coef[price]"), a variable of the posterior ("coef"), or a function that takes
            `fit.posterior` and gives an array over chains and draws; or a list of names.
            By default, every row of the summary.
        loss: "quadratic" gives the mean, "absolute" the median, "quantile" the given `quantile`, and "mode" the peak of
            each quantity's own density. Or pass a function `loss(estimate, draws)` that gives the loss at each draw.
        quantile: For quantile loss, the cost of a unit too little over the sum of the costs of too little and too much.

    Returns:
        A number for one quantity, and otherwise a Series.
    """
    if not callable(loss) and loss not in _LOSSES:
        raise ModelError(f"loss must be a function or one of {listing(_LOSSES)}, not {loss!r}.")
    if (loss == "quantile") != (quantile is not None):
        raise ModelError('loss="quantile" and quantile= go together, as in loss="quantile", quantile=0.9.')
    check_share("quantile", level := 0.5 if quantile is None else quantile)
    quantities, single = select(fit, of)
    return _shape({quantity.name: _minimise(quantity, loss, level) for quantity in quantities}, single)


def interval(fit: Fit, of: Target = None, prob: float = 0.95, hdi: bool = False) -> Any:
    """Credible intervals that hold `prob` of the posterior: with equal tails, or with `hdi` the shortest.

    `of` is as in `estimate`. Returns `(lower, upper)` for one quantity, and otherwise a frame with those columns.
    """
    quantities, single = select(fit, of)
    ends = [interval_of(quantity, prob, hdi) for quantity in quantities]
    return (
        ends[0]
        if single
        else pd.DataFrame(ends, index=[quantity.name for quantity in quantities], columns=["lower", "upper"])
    )


def probability(fit: Fit, statement: Callable[[xr.Dataset], Any]) -> Any:
    """The posterior probability of a statement, such as `lambda p: p["coef"].sel(term="price") < 0`.

    Returns a number for one statement, and a Series for an array of them.
    """
    if not callable(statement):
        raise ModelError('A statement is a function of the posterior, such as lambda p: p["sigma"] < 1.')
    quantities, single = select(fit, statement)
    if not all(np.isin(quantity.draws, (0, 1)).all() for quantity in quantities):
        raise ModelError("A statement must be true or false in each draw. Compare it with something, as in ... > 0.")
    return _shape({quantity.name: quantity.draws.mean() for quantity in quantities}, single)


def _shape(values: dict[str, float], single: bool) -> Any:
    return float(*values.values()) if single else pd.Series(values, dtype=float)


def select(fit: Fit, of: Target) -> tuple[list[Quantity], bool]:
    """The quantities, and whether one alone was asked for."""
    if isinstance(of, list | tuple):
        return [quantity for target in of for quantity in select(fit, target)[0]], False
    model_of(fit, object, "any model")
    if callable(of):
        return _evaluate(fit, of)
    rows = {quantity.name: quantity for quantity in fit.model.quantities(fit.posterior)}
    if of is None:
        return list(rows.values()), False
    if named := [row for name, row in rows.items() if name.replace(" ", "") == str(of).replace(" ", "")]:
        return [rows.get(str(of), named[0])], True
    variable = str(of).partition("[")[0]
    entries = (
        [rows.get(entry.name, entry) for entry in quantities_of(fit.posterior[variable])]
        if variable in fit.posterior
        else []
    )
    if chosen := [entry for entry in entries if of in (variable, entry.name)]:
        return chosen, chosen[0].name == of
    raise ModelError(f"The fit has no parameter {of!r}. {suggestion(of, [*rows, *fit.posterior.data_vars])}")


def _evaluate(fit: Fit, function: Callable[[xr.Dataset], Any]) -> tuple[list[Quantity], bool]:
    values = function(fit.posterior)
    if not isinstance(values, xr.DataArray) and np.shape(values) == (
        fit.posterior.sizes["chain"],
        fit.posterior.sizes["draw"],
    ):
        values = xr.DataArray(values, dims=("chain", "draw"))
    if not (isinstance(values, xr.DataArray) and {"chain", "draw"} <= set(values.dims)):
        raise ModelError("The function must give a value for each chain and draw. Do not average within it.")
    values = values.astype(float).transpose("chain", "draw", ...).rename("value")
    if not np.isfinite(values).all():
        raise ModelError(f"The function is not finite in {float((~np.isfinite(values)).mean()):.2%} of the draws.")
    return list(quantities_of(values)), values.ndim == 2


def _minimise(quantity: Quantity, loss: str | Loss, level: float) -> float:
    draws, exact = quantity.draws.ravel(), quantity.exact and quantity.exact()
    if callable(loss):
        return _search(lambda value: _expected_loss(loss, value, draws), draws)
    if loss == "quadratic":
        return float(exact.mean() if exact else draws.mean())
    if loss == "mode":
        return _search(lambda value: -float(exact.logpdf(value)), draws) if exact else _mode(draws)
    return float(exact.ppf(level) if exact else np.quantile(draws, level))


def _expected_loss(loss: Loss, value: float, draws: Floats) -> float:
    losses = np.asarray(loss(value, draws), dtype=float)
    if losses.shape != draws.shape or np.isnan(losses).any():
        raise ModelError(
            "loss(estimate, draws) must give a number for each draw. Use NumPy's functions, such as np.where."
        )
    return float(losses.mean())


def _search(objective: Callable[[float], float], draws: Floats) -> float:
    """The best point of a grid, which copes with jumps and several dips, refined between its neighbours."""
    low, high = draws.min(), draws.max()
    beyond = (high - low) * 2.0 ** np.arange(-4, 21)  # a lopsided loss may be least outside the draws
    grid = np.unique(np.r_[low - beyond, np.quantile(draws, np.linspace(0, 1, _GRID)), high + beyond])
    with np.errstate(all="ignore"):
        values = np.array([objective(point) for point in grid])
    best = int(np.nanargmin(values))
    if len(grid) == 1:
        return float(grid[0])
    if best in (0, len(grid) - 1):
        raise ModelError("The expected loss has no minimum: it falls without end, or is flat. Check the loss's sign.")
    left, width = grid[best - 1], grid[best + 1] - grid[best - 1]
    refined = optimize.minimize_scalar(lambda share: objective(left + share * width), bounds=(0, 1), method="bounded")
    return float(left + refined.x * width if refined.fun <= values[best] else grid[best])


def _mode(draws: Floats) -> float:
    """The peak of a kernel density estimate, which ArviZ corrects at the ends of the range."""
    from arviz_stats.base import array_stats

    values, counts = np.unique(draws, return_counts=True)
    if counts.max() > len(draws) / 10:  # an atom, as of a discrete quantity
        return float(values[counts.argmax()])
    # Far tails would leave the estimate's grid too coarse.
    low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75])
    scaled = (draws - middle) / (high - low)
    grid, heights, _ = array_stats.kde(scaled[np.abs(scaled) < 10], bw="silverman")
    return float(middle + (high - low) * grid[heights.argmax()])
