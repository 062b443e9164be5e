"""The groups that ArviZ's leave-one-out, predictive plots and prior sensitivity need beside the posterior."""

from collections.abc import Collection
from typing import Any

import numpy as np
import xarray as xr

from econbayes.inference.fit import Fit
from econbayes.inference.sampler import flat_draws
from econbayes.memory import require_memory

_MOST_VALUES = 2**25  # in a group
_FEWEST_DRAWS = 400
_PRIOR_DRAWS = 200
_NAME = "outcome_value"


def arviz_groups(model: Any, fit: Fit, wanted: Collection[str]) -> dict[str, xr.Dataset]:
    """Of a `Model`, with all of the fit's groups too, at the draws that these can afford.

    The likelihood and the prior are at the draws before any stretch for clusters.
    """
    groups: dict[str, xr.Dataset] = {}
    if {"log_likelihood", "posterior_predictive"} & set(wanted):
        observed = model.observed()
        most = max(_MOST_VALUES // observed.size, _FEWEST_DRAWS)
        fit = fit.thinned(min(most, model.integrated_draws) if "log_likelihood" in wanted else most)
        count = fit.posterior.sizes["chain"] * fit.posterior.sizes["draw"]
        require_memory(32 * count * observed.size, "Those groups", "Leave them out, and use eb.compare.")
        groups["observed_data"] = observed.to_dataset(name=_NAME)
    labels = {dim: fit.posterior[dim].values for dim in ("chain", "draw")}
    shape = tuple(map(len, labels.values()))

    def by_chain(values: xr.DataArray) -> xr.DataArray:
        coords = labels | {str(dim): values[dim].values for dim in values.dims[1:]}
        return xr.DataArray(values.values.reshape(*shape, *values.shape[1:]), coords)

    if "log_likelihood" in wanted:
        groups["log_likelihood"] = by_chain(_log_likelihood(model, fit.unclustered())).to_dataset(name=_NAME)
    if "posterior_predictive" in wanted:
        replicas = fit.posterior_predictive(draws=shape[0] * shape[1], seed=fit.seed)
        groups["posterior_predictive"] = by_chain(replicas).to_dataset(name=_NAME)
    if "log_prior" in wanted:
        densities = model.log_priors(flat_draws(fit.unclustered().posterior))
        groups["log_prior"] = xr.Dataset({key: by_chain(xr.DataArray(part)) for key, part in densities.items()})
    if "prior" in wanted:
        rng, kept = np.random.default_rng(fit.seed), model.without_units()
        drawn = [kept.label_parameters(kept.draw_parameters(rng, {})) for _ in range(_PRIOR_DRAWS)]
        prior = xr.concat([one[[name for name in fit.posterior if name in one]] for one in drawn], "draw")
        replicas = model.prior_predictive(_PRIOR_DRAWS, fit.seed).to_dataset(name=_NAME)
        groups |= {"prior": prior.expand_dims("chain"), "prior_predictive": replicas.expand_dims("chain")}
    return {name: node.to_dataset() for name, node in fit.to_datatree().children.items()} | groups


def _log_likelihood(model: Any, fit: Fit) -> xr.DataArray:
    """(draw, case). As in `compare`, a case is a whole unit where units repeat."""
    count, units, rows = (
        fit.posterior.sizes["chain"] * fit.posterior.sizes["draw"],
        model.observed_units(),
        model.observed()["row"],
    )
    cases = np.arange(len(rows)) if units is None else units
    logs, is_case = np.zeros((cases.max() + 1, count)), np.zeros(cases.max() + 1, dtype=bool)
    by_row = units is None
    for at, part in (
        model.log_likelihoods(model.conditional_draws(fit, count))
        if by_row
        else model.population_log_likelihoods(fit, count)
    ):
        np.add.at(logs, cases[at], part)
        is_case[cases[at]] = True  # a rejected alternative is none
    if by_row:
        return xr.DataArray(logs[is_case].T, dims=("draw", "row"), coords={"row": rows.values[is_case]})
    ids = model.hierarchy.unit_ids if model.hierarchy else np.arange(len(logs))
    return xr.DataArray(logs.T, dims=("draw", "unit"), coords={"unit": ids})
