"""Priors as the user states them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from econbayes.errors import ModelError

Values = Any  # a number, an array, or a mapping from terms to numbers


def _check(owner: object, name: str, positive: bool, single: bool = False) -> None:
    value = getattr(owner, name)
    try:
        numbers = np.asarray(list(value.values()) if isinstance(value, Mapping) else value, dtype=float)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all() or (positive and (numbers <= 0).any()) or (single and numbers.ndim):
        kind = f"{'one ' if single else ''}{'positive, ' if positive else ''}finite number{'' if single else 's'}"
        raise ModelError(f"{type(owner).__name__}'s {name} must be {kind}, not {value!r}.")


@dataclass(frozen=True)
class Normal:
    """A normal prior, with either standard deviations or a covariance matrix.

    `mean` and `sd` are each a number, an array in the order of the terms, or a mapping from terms. A term that a
    mapping leaves out keeps its default, but the mean is 0 for all unless you give one. With `conjugate=True` the
    prior covariance is multiplied by the covariance of the thing whose mean this is.
    """

    mean: Values = 0.0
    sd: Values = None
    cov: Values = None
    conjugate: bool = False

    def __post_init__(self) -> None:
        if (self.sd is None) == (self.cov is None):
            raise ModelError("Normal needs either sd= or cov=, and not both.")
        _check(self, "mean", positive=False)
        _check(self, "sd" if self.cov is None else "cov", positive=self.cov is None)


@dataclass(frozen=True)
class InverseGamma:
    """Density ∝ x^−(shape+1) exp(−scale/x)."""

    shape: float
    scale: float

    def __post_init__(self) -> None:
        _check(self, "shape", positive=True, single=True)
        _check(self, "scale", positive=True, single=True)


@dataclass(frozen=True)
class Gamma:
    """Density ∝ x^(shape−1) exp(−rate · x)."""

    shape: float
    rate: float

    def __post_init__(self) -> None:
        _check(self, "shape", positive=True, single=True)
        _check(self, "rate", positive=True, single=True)


@dataclass(frozen=True)
class InverseWishart:
    """Density ∝ det(Σ)^−(df+p+1)/2 exp(−tr(scale Σ⁻¹)/2). A number as `scale` means that multiple of I."""

    df: float
    scale: Values

    def __post_init__(self) -> None:
        _check(self, "df", positive=True, single=True)
        _check(self, "scale", positive=False)


@dataclass(frozen=True)
class HalfT:
    """A half-t prior on standard deviations; for a covariance matrix, Huang and Wand's (2013) construction.

    `scale` is a number, an array or a mapping from terms. With `df=2` every correlation is uniform.
    """

    df: float
    scale: Values

    def __post_init__(self) -> None:
        _check(self, "df", positive=True, single=True)
        _check(self, "scale", positive=True)


@dataclass(frozen=True)
class Dirichlet:
    """A prior on a mixture's weights. `concentration` is one number for every component, or one for each."""

    concentration: Values

    def __post_init__(self) -> None:
        _check(self, "concentration", positive=True)


@dataclass(frozen=True)
class Flat:
    """The improper uniform prior, or on a variance or covariance Jeffreys'. Refused where it leaves no posterior."""


@dataclass(frozen=True)
class Fixed:
    """A known error variance. `sigma` then has its root in every draw, and is left out of the summary."""

    value: float

    def __post_init__(self) -> None:
        _check(self, "value", positive=True, single=True)
