"""Priors whose posterior is of their own kind, and Bayes' rule on a grid.

Each object is a state of belief. `update` takes data and returns a new one, `distribution` is a frozen SciPy
distribution of the parameter, `predictive` one of new data, and `log_marginal_likelihood` the log probability or
density of data under this belief.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special, stats

from econbayes.arrays import Floats
from econbayes.errors import DataError, ModelError

__all__ = ["BetaBinomial", "DirichletMultinomial", "GammaPoisson", "Grid", "NormalInverseGamma", "NormalMean"]


def _require_positive(owner: object, *names: str) -> None:
    for name in names:
        value = np.asarray(getattr(owner, name))
        if value.dtype.kind not in "iuf" or not (np.isfinite(value) & (value > 0)).all():
            raise ModelError(
                f"{type(owner).__name__}'s {name} must be positive and finite, not {getattr(owner, name)!r}."
            )


def _numbers(name: str, values: ArrayLike, counts: bool = False) -> Floats:
    try:
        array = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        raise DataError(f"{name} must be numbers, not {values!r}.") from None
    bad = ~np.isfinite(array) | (counts & ((array < 0) | (array != np.round(array))))
    if bad.any():
        raise DataError(
            f"{name} must be {'whole numbers from zero up' if counts else 'finite'}, but include {array[bad][0]:g}."
        )
    return array


@dataclass(frozen=True)
class BetaBinomial:
    """A probability of success θ ~ Beta(alpha, beta). The default is uniform."""

    alpha: float = 1.0
    beta: float = 1.0

    def __post_init__(self) -> None:
        _require_positive(self, "alpha", "beta")

    @property
    def distribution(self) -> Any:
        return stats.beta(self.alpha, self.beta)

    def update(self, successes: ArrayLike = 0, failures: ArrayLike = 0) -> Self:
        successes, failures = _numbers("successes", successes, True), _numbers("failures", failures, True)
        return replace(self, alpha=self.alpha + float(successes.sum()), beta=self.beta + float(failures.sum()))

    def predictive(self, trials: int = 1) -> Any:
        """Of the number of successes."""
        return stats.betabinom(int(_numbers("trials", trials, True)[0]), self.alpha, self.beta)

    def log_marginal_likelihood(self, successes: int = 0, failures: int = 0) -> float:
        """Of that many successes in that many trials, in any order."""
        wins, losses = _numbers("successes", successes, True).sum(), _numbers("failures", failures, True).sum()
        return float(self.predictive(int(wins + losses)).logpmf(wins))


@dataclass(frozen=True, kw_only=True)
class NormalMean:
    """The mean θ ~ N(mean, sd²) of normal observations whose own sd, `sigma`, is known. The default is flat."""

    sigma: float
    mean: float = 0.0
    sd: float = math.inf

    def __post_init__(self) -> None:
        _require_positive(self, "sigma", *["sd"] * (self.sd != math.inf))
        _numbers("The prior's mean", self.mean)

    @property
    def distribution(self) -> Any:
        if self.sd == math.inf:
            raise ModelError(
                "A flat prior is no distribution, and predicts nothing. Update it first, or give it an sd."
            )
        return stats.norm(self.mean, self.sd)

    def update(self, observations: ArrayLike) -> Self:
        x = _numbers("observations", observations)
        if not x.size:
            return self
        precision = x.size / self.sigma**2 + self.sd**-2
        return replace(
            self, mean=self.mean + float((x - self.mean).sum()) / self.sigma**2 / precision, sd=precision**-0.5
        )

    def predictive(self) -> Any:
        """Of one new observation."""
        return stats.norm(self.mean, math.hypot(self.distribution.std(), self.sigma))

    def log_marginal_likelihood(self, observations: ArrayLike) -> float:
        # Likelihood times prior over posterior, which is the same at every θ.
        x, after = _numbers("observations", observations), self.update(observations)
        joint = stats.norm.logpdf(x, after.mean, self.sigma).sum() + self.distribution.logpdf(after.mean)
        return float(joint - after.distribution.logpdf(after.mean))


@dataclass(frozen=True)
class NormalInverseGamma:
    """The mean and variance of normal observations: σ² ~ inverse-gamma(shape, scale) and θ | σ² ~ N(mean, σ² / count).

    For the same prior on a regression, see `eb.Regression`.
    """

    mean: float
    count: float
    shape: float
    scale: float

    def __post_init__(self) -> None:
        _require_positive(self, "count", "shape", "scale")
        _numbers("The prior's mean", self.mean)

    @property
    def distribution(self) -> Any:
        """Of θ and σ² together."""
        return stats.normal_inverse_gamma(self.mean, self.count, self.shape, self.scale)

    @property
    def mean_distribution(self) -> Any:
        return stats.t(2 * self.shape, self.mean, math.sqrt(self.scale / self.shape / self.count))

    @property
    def variance_distribution(self) -> Any:
        return stats.invgamma(self.shape, scale=self.scale)

    def update(self, observations: ArrayLike) -> Self:
        x = _numbers("observations", observations)
        count = self.count + x.size
        mean = self.mean + float((x - self.mean).sum()) / count
        squares = float(((x - mean) ** 2).sum()) + self.count * (mean - self.mean) ** 2
        return replace(self, mean=mean, count=count, shape=self.shape + x.size / 2, scale=self.scale + squares / 2)

    def predictive(self) -> Any:
        """Of one new observation."""
        return stats.t(2 * self.shape, self.mean, math.sqrt(self.scale / self.shape * (1 + 1 / self.count)))

    def log_marginal_likelihood(self, observations: ArrayLike) -> float:
        def log_normaliser(belief: NormalInverseGamma) -> float:
            return math.lgamma(belief.shape) - belief.shape * math.log(belief.scale) - math.log(belief.count) / 2

        return (
            log_normaliser(self.update(observations))
            - log_normaliser(self)
            - np.size(observations) * math.log(2 * math.pi) / 2
        )


@dataclass(frozen=True)
class GammaPoisson:
    """The rate λ ~ Gamma(shape, rate) of counts that are Poisson(λ · exposure)."""

    shape: float
    rate: float

    def __post_init__(self) -> None:
        _require_positive(self, "shape", "rate")

    @property
    def distribution(self) -> Any:
        return stats.gamma(self.shape, scale=1 / self.rate)

    @staticmethod
    def _read(counts: ArrayLike, exposure: ArrayLike) -> tuple[Floats, Floats]:
        k, t = _numbers("counts", counts, True), _numbers("exposure", exposure)
        if (t <= 0).any() or t.shape not in ((1,), k.shape):
            raise DataError("exposure must be positive, and either one number or one for each count.")
        return k, np.broadcast_to(t, k.shape)

    def update(self, counts: ArrayLike, exposure: ArrayLike = 1.0) -> Self:
        k, t = self._read(counts, exposure)
        return replace(self, shape=self.shape + float(k.sum()), rate=self.rate + float(t.sum()))

    def predictive(self, exposure: float = 1.0) -> Any:
        """Of one new count."""
        return stats.nbinom(self.shape, self.rate / (self.rate + self._read(0, exposure)[1][0]))

    def log_marginal_likelihood(self, counts: ArrayLike, exposure: ArrayLike = 1.0) -> float:
        (k, t), after = self._read(counts, exposure), self.update(counts, exposure)
        rate = after.shape / after.rate
        return float(
            np.sum(stats.poisson.logpmf(k, rate * t)) + self.distribution.logpdf(rate) - after.distribution.logpdf(rate)
        )


@dataclass(frozen=True, eq=False)
class DirichletMultinomial:
    """The probabilities θ ~ Dirichlet(concentration) of some categories, which a Series names."""

    concentration: Any

    def __post_init__(self) -> None:
        _require_positive(self, "concentration")
        if np.ndim(self.concentration) != 1 or len(self.concentration) < 2:
            raise ModelError("concentration needs a number for each of at least two categories, as in [1, 1, 1].")

    @property
    def distribution(self) -> Any:
        return stats.dirichlet(np.asarray(self.concentration))

    def _read(self, counts: ArrayLike) -> Floats:
        if isinstance(counts, pd.Series):
            if not (isinstance(self.concentration, pd.Series) and counts.index.isin(self.concentration.index).all()):
                raise DataError(
                    "Labelled counts need a prior with the same labels. Give it a Series, or pass a list in its order."
                )
            counts = counts.reindex(self.concentration.index, fill_value=0)
        if (k := _numbers("counts", counts, True)).shape != (len(self.concentration),):
            raise DataError(
                f"counts needs one number for each of the {len(self.concentration)} categories, "
                f"not the shape {k.shape}."
            )
        return k

    def update(self, counts: ArrayLike) -> Self:
        return replace(self, concentration=self.concentration + self._read(counts))

    def predictive(self, trials: int = 1) -> Any:
        """Of the categories' counts."""
        return stats.dirichlet_multinomial(
            np.asarray(self.concentration), np.array(int(_numbers("trials", trials, True)[0]))
        )

    def log_marginal_likelihood(self, counts: ArrayLike) -> float:
        """Of these counts, in any order of the trials."""
        k = self._read(counts)
        return float(self.predictive(int(k.sum())).logpmf(k)) if k.any() else 0.0


class Grid:
    """A parameter that takes one of some `values`, with prior `probabilities` that are equal by default.

    `likelihood(values)` gives a SciPy distribution of one observation, as in `lambda p: stats.bernoulli(p)`.
    """

    def __init__(
        self, values: ArrayLike, likelihood: Callable[[Floats], Any], probabilities: ArrayLike | None = None
    ) -> None:
        self.values, self._likelihood = _numbers("values", values), likelihood
        weights = np.ones(self.values.shape) if probabilities is None else _numbers("probabilities", probabilities)
        try:
            likelihood(self.values).support()
        except (TypeError, AttributeError):
            raise ModelError("likelihood must give a SciPy distribution, as in lambda p: stats.binom(10, p).") from None
        if self.values.ndim != 1 or len(np.unique(self.values)) < len(self.values):
            raise ModelError("A grid's values must be a list of different numbers.")
        if weights.shape != self.values.shape or weights.min() < 0 or not weights.any():
            raise ModelError("A grid needs a probability for each value, none negative and not all zero.")
        with np.errstate(divide="ignore"):  # logs, so that a value that one update buries can still return
            self._log_probabilities: Floats = np.log(weights / weights.sum())

    @property
    def probabilities(self) -> Floats:
        return np.exp(self._log_probabilities)

    @property
    def distribution(self) -> Any:
        return stats.rv_discrete(values=(self.values, self.probabilities))()

    def _log_joint(self, observations: ArrayLike) -> Floats:
        model, result = self._likelihood(self.values), self._log_probabilities.copy()
        for x, count in zip(*np.unique(_numbers("observations", observations), return_counts=True), strict=True):
            result += count * (model.logpmf(x) if hasattr(model, "logpmf") else model.logpdf(x))
        if np.isnan(result).any():
            raise ModelError(
                f"The likelihood is NaN at the value {self.values[np.isnan(result)][0]:g}. Leave it out of the grid."
            )
        return result

    def update(self, observations: ArrayLike) -> "Grid":
        joint, result = self._log_joint(observations), Grid(self.values, self._likelihood)
        if not np.isfinite(joint.max()):
            raise DataError(
                "The observations are impossible at every value that the prior allows. Check them, or widen the grid."
            )
        result._log_probabilities = joint - special.logsumexp(joint)
        return result

    def predictive(self) -> Any:
        """Of one new observation."""
        model, weights = self._likelihood(self.values), self.probabilities
        lower, upper = (np.asarray(ends, dtype=float) for ends in model.support())

        def average(method: str) -> Any:
            return lambda _, x: getattr(model, method)(np.asarray(x)[..., None]) @ weights

        discrete = hasattr(model, "pmf")
        density = "pmf" if discrete else "pdf"
        mean = model.mean() @ weights
        methods = {f"_{name}": average(name) for name in (density, "cdf")}
        methods["_stats"] = lambda _: (mean, (model.var() + (model.mean() - mean) ** 2) @ weights, None, None)
        family = type("Predictive", (stats.rv_discrete if discrete else stats.rv_continuous,), methods)
        return family(a=lower.min(), b=upper.max(), name="predictive")()

    def log_marginal_likelihood(self, observations: ArrayLike) -> float:
        return float(special.logsumexp(self._log_joint(observations)))
