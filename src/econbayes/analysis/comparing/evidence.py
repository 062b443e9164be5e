"""Marginal likelihoods: exact where there is a closed form, and otherwise by bridge sampling."""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import expit

from econbayes.analysis.fits import model_of
from econbayes.arguments import check_option
from econbayes.arrays import Floats
from econbayes.data.scaling import mean_square_root
from econbayes.errors import ModelError, listing
from econbayes.inference.fit import Fit
from econbayes.inference.unbounded import Unbounded
from econbayes.models.model import Model

_MOST_PARAMETERS = 200
_MOST_DRAWS = 4000  # on each side of the bridge


class Evidence(NamedTuple):
    log_marginal_likelihood: float
    error: float  # the Monte Carlo standard error of that log
    method: str


def marginal_likelihood(fit: Fit, method: str = "auto") -> Evidence:
    """The log density of the outcomes under the prior, which you must have stated in full, and which must be proper.

    By default it is exact under a conjugate prior, and otherwise comes from bridge sampling (Meng and Wong, 1996).
    `method="bridge"` insists on the latter.
    """
    check_option("method", method, ("auto", "bridge"))
    model = model_of(fit, Model, "one of our models")  # type: ignore[type-abstract]
    if fit.is_clustered:
        raise ModelError(
            "A marginal likelihood takes all outcomes to be independent, and clustered or robust draws have none. "
            "Compare by leave-one-out, or fit with clustered=False."
        )
    if unstated := model.unstated_priors:
        raise ModelError(
            f"A marginal likelihood depends on the prior's width, so it needs a proper prior that you have stated for "
            f"every term. State the prior on {listing(unstated)}, or compare by leave-one-out."
        )
    if method == "auto" and model.has_exact_evidence:
        return Evidence(model.log_marginal_likelihood(), 0.0, "exact")
    return _bridge(fit, model)


def _bridge(fit: Fit, model: Model) -> Evidence:
    """The first half of each chain shapes a Student t, and the second half is bridged to it."""
    from arviz_stats.base import array_stats

    draws = {str(name): variable.values for name, variable in fit.posterior.items()}
    known = {name: draws.pop(name)[0, :1] for name in list(draws) if not np.ptp(draws[name])}
    chains = fit.posterior.sizes["chain"]
    flat = {name: variable.reshape(-1, *variable.shape[2:]) for name, variable in draws.items()}
    space = Unbounded(flat)
    vectors = space.vectors(flat).reshape(chains, fit.posterior.sizes["draw"], -1)
    first, second = np.array_split(vectors, 2, axis=1)
    first, size = first.reshape(-1, vectors.shape[2]), vectors.shape[2]
    if size > _MOST_PARAMETERS or len(first) < 10 * size:
        raise ModelError(
            f"Bridge sampling takes up to {_MOST_PARAMETERS} parameters, and 20 draws for each. This fit has {size}, "
            f"and {chains * vectors.shape[1]:,} draws. Fit with more draws=, or compare by leave-one-out."
        )
    centre, root = first.mean(axis=0), mean_square_root(first - first.mean(axis=0))
    ours = second[:, :: -(-second[..., 0].size // _MOST_DRAWS)].reshape(-1, size)
    proposal = scipy.stats.multivariate_t(np.zeros(size), df=30 + size)
    theirs = centre + proposal.rvs(len(ours), np.random.default_rng(fit.seed)).reshape(-1, size) @ root

    def log_ratios(points: Floats) -> Floats:
        parameters, jacobian = space.draws(points)
        parameters = {**parameters, **{name: np.repeat(value, len(points)) for name, value in known.items()}}
        density = model.log_prior_density(parameters) + jacobian + np.linalg.slogdet(root)[1]
        for _, pointwise in model.log_likelihoods(parameters):
            density += pointwise.sum(axis=0)
        return np.asarray(density - proposal.logpdf(np.linalg.solve(root.T, (points - centre).T).T))

    at_ours, at_theirs = log_ratios(ours), log_ratios(theirs)
    effective = min(
        float(array_stats.ess(at_ours.reshape(chains, -1), chain_axis=0, draw_axis=1, method="mean")), len(ours)
    )
    odds, estimate = np.log(effective / len(theirs)), float(np.median(at_ours))
    for _ in range(1000):
        into, out_of = expit(at_theirs - estimate + odds), expit(estimate - at_ours - odds)
        estimate += (change := np.log(into.mean() / out_of.mean()) - odds)
        if abs(change) < 1e-8:
            break
    # Frühwirth-Schnatter's (2004) relative error, of the two averages whose ratio is the estimate.
    error = np.sqrt(into.var() / into.mean() ** 2 / len(into) + out_of.var() / out_of.mean() ** 2 / effective)
    return Evidence(float(estimate), float(error), "bridge")
