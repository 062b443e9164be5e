"""Which of several models fits the same data best."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import logsumexp, softmax

from econbayes.analysis.comparing.evidence import marginal_likelihood
from econbayes.analysis.fits import model_of, named
from econbayes.arguments import check_option
from econbayes.arrays import Floats, Integers
from econbayes.errors import DataError, DataWarning, ModelError, warn
from econbayes.inference.fit import FEW_DRAWS, Fit
from econbayes.models.model import Model

Fits = Mapping[Any, Fit] | Sequence[Fit] | Fit
_PARETO_LIMIT = 0.7
_MOST_VALUES = 2**24
_FEWEST_DRAWS = 1000  # for very many rows, of which each moves the posterior little
_ALWAYS_SMOOTHED = 32  # of the cases in a piece, those with the most unequal weights


def compare(fits: Fits, method: str = "loo") -> pd.DataFrame:
    """Rank fits to the same outcomes. The best comes first.

    Args:
        fits: A list, or a mapping from names.
        method: "loo" estimates how well each would predict a row or task that it had not seen, by Pareto-smoothed
            importance sampling (Vehtari, Gelman and Gabry, 2017). Where any fit's units repeat, it leaves out whole
            units. "bayes_factor" compares marginal likelihoods, and needs proper priors that you stated.

    Returns:
        For "loo": the expected log predictive density `elpd` with its `se`, the `difference` from the best with its
        own, the effective number of `parameters`, the largest `pareto_k`, and how many cases are `unreliable`. For
        "bayes_factor": the `log_marginal_likelihood` with its Monte Carlo `error`, the `bayes_factor` against the best,
        and each model's posterior `probability` if all were equally likely before.
    """
    check_option("method", method, ("loo", "bayes_factor"))
    fits = named(fits)
    models = {name: model_of(fit, Model, "one of our models") for name, fit in fits.items()}  # type: ignore[type-abstract]
    orders = align(models)
    if method == "bayes_factor":
        table = pd.DataFrame([marginal_likelihood(fit) for fit in fits.values()], index=list(fits))
        gaps = table["log_marginal_likelihood"] - table["log_marginal_likelihood"].max()
        table = table.assign(log_bayes_factor=gaps, bayes_factor=np.exp(gaps), probability=softmax(gaps.to_numpy()))
        return table.sort_values("log_bayes_factor", ascending=False)

    groups, plain = units_to_leave_out(models, orders), {name: fit.unclustered() for name, fit in fits.items()}
    results = np.array(
        [
            _leave_out_rows(plain[name], model)[:, orders[name]]
            if groups is None
            else _leave_out_units(plain[name], model, groups[np.argsort(orders[name])])
            for name, model in models.items()
        ]
    )
    elpd, parameters, shapes, sways = results[..., ~np.isnan(results[:, 0]).any(axis=0)].swapaxes(0, 1)
    gaps = elpd - elpd[elpd.sum(axis=1).argmax()]
    columns = {
        "elpd": elpd.sum(axis=1),
        "se": np.sqrt(elpd.shape[1]) * elpd.std(axis=1),
        "difference": gaps.sum(axis=1),
        "difference_se": np.sqrt(elpd.shape[1]) * gaps.std(axis=1),
        "parameters": parameters.sum(axis=1),
        "pareto_k": shapes.max(axis=1),
        "unreliable": sways.sum(axis=1).astype(int),
    }
    table = pd.DataFrame(columns, index=list(fits)).sort_values("elpd", ascending=False)
    if counts := ", ".join(f"{count:,} in {name!r}" for name, count in table["unreliable"].items() if count):
        warn(
            f"Leave-one-out is unreliable where one {'row or task' if groups is None else 'unit'} sways the fit: "
            f"{counts}, of {elpd.shape[1]:,}. Look for outliers; for a panel, use eb.holdout.",
            DataWarning,
        )
    return table


def align(models: Mapping[Any, Model]) -> dict[Any, Integers]:
    """For each model, the order of its rows that is the first model's. Other outcomes are refused."""
    (first_name, first), orders = next(iter(models.items())), {}
    ours = first.observed()
    for name, model in models.items():
        theirs, fault = model.observed(), None
        if model.measure != first.measure:
            fault = f"one treats the outcome as {first.measure}, and the other as {model.measure}"
        elif theirs.shape != ours.shape:
            fault = (
                f"they have {len(ours):,} and {len(theirs):,} rows"
                if len(ours) != len(theirs)
                else "their outcomes differ"
            )
        else:
            if "outcome" in theirs.dims and set(theirs["outcome"].values) == set(ours["outcome"].values):
                theirs = theirs.sel(outcome=ours["outcome"])
            labels = theirs.get_index("row")
            order = labels.get_indexer(ours.get_index("row")) if labels.is_unique else np.arange(len(ours))
            matches = (ordering for ordering in (order, np.arange(len(ours))) if ordering.min() >= 0)
            if (
                found := next((match for match in matches if np.allclose(theirs[match], ours, 1e-7, 0, True)), None)
            ) is None:
                fault = "their outcomes differ, as y and log(y) do, or are in other rows"
            orders[name] = order if found is None else found
        if fault:
            raise DataError(
                f"The fits {first_name!r} and {name!r} are not to the same data: {fault}. They cannot be compared."
            )
    return orders


def units_to_leave_out(models: Mapping[Any, Model], orders: Mapping[Any, Integers]) -> Integers | None:
    """For the first model's rows, codes of the smallest groups that split no model's unit. None if no unit repeats."""
    units = [labels[orders[name]] for name, model in models.items() if (labels := model.observed_units()) is not None]
    if not units:
        return None
    starts = np.cumsum([0, *(unit.max() + 1 for unit in units)])
    links = (
        np.tile(units[0], len(units)),
        np.concatenate([unit_numbers + start for unit_numbers, start in zip(units, starts, strict=False)]),
    )
    graph = sparse.coo_array((np.ones(len(links[0])), links), shape=(starts[-1], starts[-1]))
    groups = np.unique(connected_components(graph, directed=False)[1][units[0]], return_inverse=True)[1]
    if not groups.any():
        raise ModelError(
            "These fits have units that cross, such as firms and years, so no unit can be left out of all of them. "
            "Compare fits with the same unit=, or with units that nest."
        )
    return groups


def _leave_out_rows(fit: Fit, model: Model) -> Floats:
    """The results of `_importance_sample` for each row of `observed`. NaN in rejected alternatives."""
    result = np.full((4, len(model.observed())), np.nan)
    count = min(model.pointwise_draws, max(_MOST_VALUES // result.shape[1], _FEWEST_DRAWS))
    for rows, pointwise in model.log_likelihoods(model.conditional_draws(fit, count)):
        result[:, rows] = _importance_sample(pointwise)
    return result


def group_log_likelihoods(fit: Fit, model: Model, groups: Integers) -> Floats:
    """(group, draw), with any parameters of the units integrated out."""
    count, logs = groups.max() + 1, None
    for rows, pointwise in model.population_log_likelihoods(
        fit, min(model.pointwise_draws, max(_MOST_VALUES // count, 100))
    ):
        logs = np.zeros((count, pointwise.shape[1])) if logs is None else logs
        present, position = np.unique(groups[rows], return_inverse=True)
        logs[present] += sparse.csr_array((np.ones(len(position)), (position, np.arange(len(position))))) @ pointwise
    assert logs is not None
    return logs


def _leave_out_units(fit: Fit, model: Model, groups: Integers) -> Floats:
    """The results of `_importance_sample` for each group of rows."""
    elpd, parameters, shapes, sways = _importance_sample(logs := group_log_likelihoods(fit, model, groups))
    # A unit with many rows has weights too wild to sample by. But its log likelihood is then nearly normal over the
    # draws, and the series in its cumulants serves as long as the third is small.
    wild = logs[is_wild := sways > 0]
    gaps = wild - wild.mean(axis=1, keepdims=True)
    second, third = (gaps**2).mean(axis=1) / 2, (gaps**3).mean(axis=1) / 6
    elpd[is_wild], parameters[is_wild] = wild.mean(axis=1) - second + third, 2 * second
    sways[is_wild] = np.abs(third) > np.maximum(second / 2, 1)
    return np.array([elpd, parameters, shapes, sways])


def _importance_sample(logs: Floats) -> Floats:
    """From log likelihoods (case, draw): each case's elpd, parameters and Pareto k, and whether it is unreliable."""
    from arviz_stats.base import array_stats

    if logs.shape[1] < FEW_DRAWS:
        raise ModelError(f"Leave-one-out needs at least {FEW_DRAWS} stored draws. Fit with more, or use eb.holdout.")
    tops, shapes = logs.max(axis=1), np.zeros(len(logs))
    with np.errstate(all="ignore"):
        ranges, ratios = tops - logs.min(axis=1), np.exp(logs - tops[:, None])
        elpd, fitted = tops - np.log((1 / ratios).mean(axis=1)), tops + np.log(ratios.mean(axis=1))
        # Where no weight is e times another, smoothing has nothing to mend.
        if (varies := ranges > np.clip(0.999 * np.sort(ranges)[-_ALWAYS_SMOOTHED:][0], 1e-6, 1)).any():
            log_weights, shapes[varies] = array_stats.psislw(logs[varies])  # it takes the log likelihood
            elpd[varies] = logsumexp(logs[varies] + log_weights, axis=1)
    return np.array([elpd, fitted - elpd, shapes := np.nan_to_num(shapes), shapes > _PARETO_LIMIT])
