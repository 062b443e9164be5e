"""Expectations by independent draws: from the distribution itself, or from another by importance sampling.

A function here takes all the draws at once, along its argument's first axis.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from econbayes.arguments import generator, whole_number
from econbayes.arrays import Floats
from econbayes.errors import ConvergenceWarning, ModelError, warn

__all__ = ["Estimate", "ImportanceEstimate", "importance", "integrate"]

_HEAVIEST_TAIL = 0.5  # beyond this Pareto shape the weights have no variance, and the standard error means nothing
_FEWEST_EFFECTIVE = 100


@dataclass(frozen=True)
class Estimate:
    value: Any
    standard_error: Any


@dataclass(frozen=True)
class ImportanceEstimate(Estimate):
    ess: float  # the weights' effective sample size
    pareto_k: float  # the shape of their upper tail
    log_normaliser: float  # the log of the density's integral; for prior times likelihood, the marginal likelihood
    draws: Floats = field(repr=False)
    weights: Floats = field(repr=False)  # they sum to one


def _draw(distribution: Any, count: int, seed: int | None) -> Floats:
    if not hasattr(distribution, "rvs") or callable(distribution):
        raise ModelError(
            f"A frozen SciPy distribution is needed, such as scipy.stats.t(4, 0, 1), not {distribution!r}."
        )
    return np.asarray(distribution.rvs(size=whole_number("draws", count, 100), random_state=generator(seed)))


def _apply(function: Callable[[Floats], Any], draws: Floats, name: str, log: bool = False) -> Floats:
    values = np.asarray(function(draws), dtype=float)
    if values.shape[: None if log else 1] != (len(draws),):
        raise ModelError(
            f"The {name} must give a value for each of the {len(draws):,} draws, not the shape {values.shape}."
        )
    if (bad := ~(np.isfinite(values) | (log & (values == -np.inf)))).any():
        row = np.argwhere(bad)[0][0]
        hint = " Outside the support it should be -inf." * log
        raise ModelError(f"The {name} is {values[bad][0]} at the draw {draws[row]}.{hint}")
    return values


def integrate(
    function: Callable[[Floats], Any], distribution: Any, draws: int = 10_000, seed: int | None = None
) -> Estimate:
    """The mean of a function under a frozen SciPy distribution."""
    values = _apply(function, _draw(distribution, draws, seed), "function")
    return Estimate(values.mean(axis=0), values.std(axis=0, ddof=1) / np.sqrt(draws))


def importance(
    log_density: Callable[[Floats], Any],
    proposal: Any,
    function: Callable[[Floats], Any] = lambda draws: draws,
    draws: int = 10_000,
    seed: int | None = None,
    *,
    self_normalised: bool = True,
    smooth: bool | None = None,
) -> ImportanceEstimate:
    """The mean of a function under a density, from draws of a proposal, weighted by the ratio of the two densities.

    Args:
        log_density: It may lack its constant, unless `self_normalised` is false.
        proposal: A frozen SciPy distribution, with tails at least as fat as the density's.
            A warning says if they seem thinner.
        function: By default the draws themselves, which gives the density's mean.
        self_normalised: Divide by the weights' sum, and not by the number of draws.
        smooth: Replace the largest weights by the quantiles of a Pareto distribution fitted to them.
            By default, only if self-normalised: the plain estimate is wanted for having no bias.
    """
    points = _draw(proposal, draws, seed)
    log_proposal = proposal.logpmf if hasattr(proposal, "logpmf") else proposal.logpdf
    # SciPy's Dirichlet alone takes its points by column.
    raw = _apply(log_density, points, "log density", log=True) - log_proposal(
        points.T if "dirichlet_frozen" in type(proposal).__name__ else points
    )
    inside = raw > -np.inf
    if not inside.any():
        raise ModelError("The log density is -inf at every draw. Move the proposal to where the density is.")
    found = _apply(function, points[inside], "function")
    values, weights = np.zeros((draws, *found.shape[1:])), softmax(raw)
    values[inside] = found
    smoothed, shape = _smooth(raw[inside])
    if self_normalised if smooth is None else smooth:
        weights[inside] = smoothed
    log_normaliser, ess = float(logsumexp(raw) - np.log(draws)), float(1 / (weights**2).sum())
    effective, sizes = ess, np.abs(values).reshape(draws, -1).sum(axis=1)
    if not self_normalised and sizes.any():  # only weight times function matters then, as for a rare event
        terms, shape = _smooth(raw[sizes > 0] + np.log(sizes[sizes > 0]))
        effective = float(1 / (terms**2).sum())
    if shape > _HEAVIEST_TAIL or effective < _FEWEST_EFFECTIVE:
        warn(
            f"The proposal's tails are too thin, or it misses the density: the weights have Pareto k = {shape:.2f} and "
            f"an effective size of {effective:,.0f}. Do not trust the estimate or its error. Use a wider proposal.",
            ConvergenceWarning,
        )
    if self_normalised:
        value = values.T @ weights
        error = np.sqrt((values - value.T).T ** 2 @ weights**2)
    else:
        terms = values.T * weights * draws * np.exp(log_normaliser)
        value, error = terms.mean(axis=-1), terms.std(axis=-1, ddof=1) / np.sqrt(draws)
    return ImportanceEstimate(value.T, error.T, ess, shape, log_normaliser, points, weights)


def _smooth(log_weights: Floats) -> tuple[Floats, float]:
    """Smoothed weights that sum to one, and the shape of their tail."""
    from arviz_stats.base import array_stats

    largest = np.sort(log_weights)[-int(min(len(log_weights) / 5, 3 * len(log_weights) ** 0.5)) :]
    if len(log_weights) < 50 or largest[-1] - np.quantile(largest, 0.5) < 1e-8:  # no tail to fit, as when all are equal
        return softmax(log_weights), -np.inf
    with np.errstate(all="ignore"):
        smoothed, shape = array_stats.psislw(-log_weights)  # it negates its input
    return (np.exp(smoothed), float(shape)) if np.isfinite(shape) else (softmax(log_weights), np.inf)
