"""Which of several models fits the same data best."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from econbayes.analysis.evidence import marginal_likelihood
from econbayes.analysis.fits import model_of, named
from econbayes.arguments import check_option
from econbayes.arrays import Floats, Integers
from econbayes.errors import DataError, DataWarning, ModelError, warn
from econbayes.inference.fit import Fit
from econbayes.inference.model import Model, distinct_draws

Fits = Mapping[Any, Fit] | Sequence[Fit] | Fit
_PARETO_LIMIT = 0.7


def compare(fits: Fits, method: str = "loo") -> pd.DataFrame:
    """Rank fits to the same outcomes. The best comes first.

    Args:
        fits: A list, or a mapping from names.
        method: "loo" estimates how well each would predict a row or task that it had not seen, by Pareto-smoothed
            importance sampling (Vehtari, Gelman and Gabry, 2017). "bayes_factor" compares marginal likelihoods, and
            needs proper priors that you stated.

    Returns:
        For "loo": the expected log predictive density `elpd` with its `se`, the `difference` from the best with its
        own, the effective number of `parameters`, the largest `pareto_k`, and how many rows are `unreliable`. For
        "bayes_factor": the `log_marginal_likelihood` with its Monte Carlo `error`, the `bayes_factor` against the best,
        and each model's posterior `probability` if all were equally likely before.
    """
    check_option("method", method, ("loo", "bayes_factor"))
    fits = named(fits)
    models = {name: model_of(fit, Model, "one of our models") for name, fit in fits.items()}  # type: ignore[type-abstract]
    orders = _align(models)
    if method == "bayes_factor":
        table = pd.DataFrame([marginal_likelihood(fit) for fit in fits.values()], index=list(fits))
        gaps = table["log_marginal_likelihood"] - table["log_marginal_likelihood"].max()
        table = table.assign(log_bayes_factor=gaps, bayes_factor=np.exp(gaps), probability=softmax(gaps.to_numpy()))
        return table.sort_values("log_bayes_factor", ascending=False)

    results = np.array([_leave_one_out(fits[name], models[name])[:, orders[name]] for name in fits])
    elpd, parameters, shapes = results[..., ~np.isnan(results[:, 0]).any(axis=0)].swapaxes(0, 1)
    gaps = elpd - elpd[elpd.sum(axis=1).argmax()]
    columns = {
        "elpd": elpd.sum(axis=1),
        "se": np.sqrt(elpd.shape[1]) * elpd.std(axis=1),
        "difference": gaps.sum(axis=1),
        "difference_se": np.sqrt(elpd.shape[1]) * gaps.std(axis=1),
        "parameters": parameters.sum(axis=1),
        "pareto_k": shapes.max(axis=1),
        "unreliable": (shapes > _PARETO_LIMIT).sum(axis=1),
    }
    table = pd.DataFrame(columns, index=list(fits)).sort_values("elpd", ascending=False)
    if counts := ", ".join(f"{count:,} in {name!r}" for name, count in table["unreliable"].items() if count):
        warn(
            f"Leave-one-out is too hopeful where one row or task sways the fit (Pareto k above {_PARETO_LIMIT}): "
            f"{counts}, "
            f"of {elpd.shape[1]:,}. Look for outliers; for a panel of choices, use eb.holdout.",
            DataWarning,
        )
    return table


def _align(models: Mapping[Any, Model]) -> dict[Any, Integers]:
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
            matches = (own for own in (order, np.arange(len(ours))) if own.min() >= 0)
            if (found := next((own for own in matches if np.allclose(theirs[own], ours, 1e-7, 0)), None)) is None:
                fault = "their outcomes differ, as y and log(y) do, or are in other rows"
            orders[name] = order if found is None else found
        if fault:
            raise DataError(
                f"The fits {first_name!r} and {name!r} are not to the same data: {fault}. They cannot be compared."
            )
    return orders


def _leave_one_out(fit: Fit, model: Model) -> Floats:
    """For each row of `observed`: its elpd, its effective parameters and its Pareto k. NaN in rejected alternatives."""
    from arviz_stats.base import array_stats

    source = fit.unit_posterior if fit.has_units else fit.posterior
    draws = distinct_draws(source, model.pointwise_draws)
    if len(next(iter(draws.values()))) < 100:
        raise ModelError("Leave-one-out needs at least 100 stored draws. Fit with more, or use eb.holdout.")
    result = np.full((3, len(model.observed())), np.nan)
    for rows, own in model.log_likelihoods(draws):
        log_weights, shapes = np.full(own.shape, -np.log(own.shape[1])), np.zeros(len(own))
        if (varies := np.ptp(own, axis=1) > 1e-6).any():
            with np.errstate(all="ignore"):
                log_weights[varies], shapes[varies] = array_stats.psislw(own[varies])  # it takes the log likelihood
        elpd = logsumexp(own + log_weights, axis=1)
        result[:, rows] = elpd, logsumexp(own, axis=1) - np.log(own.shape[1]) - elpd, np.nan_to_num(shapes)
    return result
