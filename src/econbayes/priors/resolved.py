"""Priors resolved to numbers, in the user's units: a stated prior laid over the model's default."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from econbayes.arrays import Array, Floats, Integers
from econbayes.errors import ModelError, listing, suggestion
from econbayes.priors.stated import Dirichlet, Fixed, Flat, Gamma, HalfT, InverseGamma, InverseWishart, Normal, Values

# For each entry of a parameter, the keys by which a mapping may address it, most specific first.
Keys = Sequence[Sequence[Hashable]]
_NOTHING_FROM_FLAT = "Nothing can be drawn from a flat prior. State the parameter's value, or a proper prior."


class Resolved:
    """A dataclass of numbers and arrays, which a saved fit holds as JSON."""

    def to_record(self: Any) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in asdict(self).items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        fields = {name: np.array(value) if isinstance(value, list) else value for name, value in record.items()}
        return cls(**fields | {"root": fields["root"].reshape(2 * [len(record["root"])])})  # square even if empty


@dataclass(frozen=True)
class ResolvedNormal(Resolved):
    """mean + root · z, with z standard normal. A root keeps the digits that a covariance would lose."""

    mean: Floats
    root: Floats
    flat: bool = False
    conjugate: bool = False
    stated: bool = False  # whether it is proper, and the user chose all of it

    @property
    def whitener(self) -> Floats:
        """W with W′W the precision."""
        return np.asarray(np.linalg.inv(self.root) * (not self.flat), dtype=float)

    @property
    def is_exchangeable(self) -> bool:
        return not np.ptp(self.mean) and np.array_equal(self.root, self.root[0, 0] * np.eye(len(self.root)))

    def without_conjugacy(self, model: str) -> Self:
        if self.conjugate:
            raise ModelError(f"A {model} has no variance for a conjugate prior to multiply. Remove conjugate=True.")
        return self

    def log_density(self, values: Floats, cov: Floats | None = None) -> Floats:
        """At (…, entry). A conjugate prior takes `cov` (…, m, m), with the entries in m runs of equal length."""
        if self.flat:
            return np.zeros(values.shape[:-1])
        scores, volume = (values - self.mean) @ self.whitener.T, np.linalg.slogdet(self.root)[1]
        if self.conjugate and cov is not None:
            runs = np.linalg.solve(np.linalg.cholesky(cov), scores.reshape(*cov.shape[:-1], -1))
            scores, volume = runs.reshape(scores.shape), volume + runs.shape[-1] * np.linalg.slogdet(cov)[1] / 2
        return np.asarray(-(scores**2 + math.log(2 * math.pi)).sum(axis=-1) / 2 - volume)

    @property
    def sd(self) -> Floats:
        return np.full(len(self.mean), np.inf) if self.flat else np.asarray(np.linalg.norm(self.root, axis=1))

    def standard(self, transform: Floats, origin: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The mean and precision of b, where the user's parameter is origin + transform · b."""
        whitener = np.linalg.solve(self.root, transform) * (not self.flat)
        return np.linalg.solve(transform, self.mean - origin).astype(float), whitener.T @ whitener

    def part(self, entries: Array) -> "ResolvedNormal":
        """The marginal prior of some entries."""
        root = np.asarray(np.linalg.qr(self.root[entries].T, mode="r")).T
        return ResolvedNormal(self.mean[entries], root, self.flat, self.conjugate)

    def draw(self, rng: np.random.Generator) -> Floats:
        if self.flat:
            raise ModelError(_NOTHING_FROM_FLAT)
        return self.mean + self.root @ rng.standard_normal(len(self.mean))


@dataclass(frozen=True)
class ResolvedSpread(Resolved):
    """root · diag(√v) · z, with z standard normal. The entries of a group share one v ~ df / χ²(df)."""

    df: float
    root: Floats
    group: Integers

    def precision(self, transform: Floats) -> Floats:
        """At v = 1, in the standard coordinates that `transform` takes to the user's."""
        return ResolvedNormal(np.zeros(len(self.root)), self.root).standard(transform)[1]

    def draw_factors(self, rng: np.random.Generator) -> Floats:
        return np.asarray(self.df / rng.chisquare(self.df, self.group.max() + 1)[self.group])


@dataclass(frozen=True)
class ResolvedCovariance(Resolved):
    """Σ ~ inverse-Wishart(df, root · diag(s) · root′).

    With no `rate`, s is 1. Otherwise the entries of group g share one s ~ Gamma(½, rate[g]).
    With infinite `df`, Σ is fixed at root · root′.
    """

    df: float
    root: Floats
    group: Integers
    rate: Floats
    stated: bool = False

    def log_density(self, cov: Floats) -> Floats:
        """Of the distinct entries of proper covariances (…, row, column), with any s integrated out."""
        if self.is_fixed:
            return np.zeros(cov.shape[:-2])
        size, df, whitener = len(self.root), self.df, np.linalg.inv(self.root)
        standard = whitener @ cov @ whitener.T
        halves = np.diagonal(np.linalg.inv(standard), axis1=-2, axis2=-1) / 2
        density = -(df + size + 1) / 2 * np.linalg.slogdet(standard)[1] - (size + 1) * np.linalg.slogdet(self.root)[1]
        density -= df * size / 2 * math.log(2) + special.multigammaln(df / 2, size)
        for group, rate in enumerate(self.rate):
            shape, squares = 0.5 + df / 2 * (self.group == group).sum(), halves[..., self.group == group].sum(axis=-1)
            density += math.log(rate / math.pi) / 2 + math.lgamma(shape) - shape * np.log(rate + squares)
        return np.asarray(density if len(self.rate) else density - halves.sum(axis=-1))

    def log_density_of_sds(self, cov: Floats, weights: Floats | float = 1.0) -> Floats:
        """The sum of each standard deviation's own log density, up to a constant: the part that has units."""
        if self.flat or self.is_fixed:
            return np.zeros(cov.shape[:-2])
        df = self.df - len(self.root) + 1
        # An inverse-Wishart has such margins in every basis, and in the user's they are the sds that we report.
        whitener = np.linalg.inv(self.root if len(self.rate) else np.diag(np.linalg.norm(self.root, axis=1)))
        variances = np.diagonal(whitener @ cov @ whitener.T, axis1=-2, axis2=-1)
        penalty = (
            np.log1p(variances / df) * (df + 1) if len(self.rate) else np.log(variances) * (df + 1) + 1 / variances
        )
        return np.asarray(-(weights * penalty).sum(axis=-1) / 2)

    @classmethod
    def half_t(cls, df: float, root: Floats, group: Integers) -> Self:
        """Each standard deviation of root⁻¹ Σ root′⁻¹ is half-t with this `df` and scale 1."""
        return cls(df + len(root) - 1.0, root, group, np.full(group.max() + 1, 1 / (2 * df)))

    @property
    def flat(self) -> bool:
        """Whether it is the limit with no scale. Jeffreys' prior has no degrees of freedom either."""
        return self.df == 0 or bool(self.root.size and not self.root.any())

    @property
    def is_fixed(self) -> bool:
        return math.isinf(self.df)

    def log_scale_terms(self) -> Floats:
        """Of one sd, as `kernels.likelihoods.extras` takes them."""
        df, square = (0.0, 0.0) if self.is_fixed else (self.df, self.root[0, 0] ** 2)
        return np.array(
            [1, 0, 0, (df + 1) / 2, df * square, 2] if len(self.rate) else [-df, 0, square / 2, 0, 1, 2], float
        )

    def standard(self, transform: Floats) -> tuple[float, Floats, Integers, Floats]:
        """The df, root′, groups and rates for S, where the user's covariance is transform · S · transform′."""
        return self.df, np.linalg.solve(transform, self.root).T.astype(float), self.group, self.rate

    def draw_scales(self, rng: np.random.Generator) -> Floats:
        return rng.gamma(0.5, 1 / self.rate)[self.group] if len(self.rate) else np.ones(len(self.root))

    def draw(self, rng: np.random.Generator, scales: Floats, independent: bool = False) -> Floats:
        """If `independent`, Σ is diagonal in the root's basis, with the same margins."""
        from scipy.stats import invwishart

        if self.flat:
            raise ModelError(_NOTHING_FROM_FLAT)
        root = self.root * np.sqrt(scales)
        if independent or self.is_fixed:
            return root / (rng.chisquare(self.df - len(root) + 1, len(root)) if independent else 1) @ root.T
        return root @ np.atleast_2d(invwishart.rvs(self.df, np.eye(len(root)), random_state=rng)) @ root.T

    def describe(self) -> tuple[str, Floats]:
        """The family's name, and a typical value of each standard deviation."""
        scale = np.linalg.norm(self.root, axis=1)
        if self.flat:
            return "flat in its log;", scale * np.nan
        if self.is_fixed:
            return "known", scale
        if len(self.rate):
            return f"half-t({self.df - len(self.root) + 1:g})", scale
        family = f"inverse-gamma({self.df / 2:g})" if len(scale) == 1 else f"inverse-Wishart({self.df:g})"
        return family, scale / np.sqrt(self.df)


@dataclass(frozen=True)
class ResolvedGamma:
    """A gamma. With a negative shape, it is that of the reciprocal."""

    shape: float
    rate: float
    stated: bool = False

    def log_scale_terms(self) -> Floats:
        """As `kernels.likelihoods.extras` takes them."""
        return np.array([self.shape, self.rate * (self.shape > 0), self.rate * (self.shape < 0), 0, 1, 1], float)

    def log_density(self, values: Floats) -> Floats:
        a, b, c = self.log_scale_terms()[:3]
        constant = abs(a) * math.log(self.rate) - math.lgamma(abs(a))
        return np.asarray(constant + (a - 1) * np.log(values) - b * values - c / values)

    def draw(self, rng: np.random.Generator) -> float:
        return float(max(rng.gamma(abs(self.shape), 1 / self.rate), 1e-300) ** np.sign(self.shape))

    def describe(self) -> dict[str, float]:
        names = ("gamma shape", "gamma rate") if self.shape > 0 else ("inverse-gamma shape", "inverse-gamma scale")
        return dict(zip(names, (abs(self.shape), self.rate), strict=True))


def resolve_gamma(name: str, stated: object, default: ResolvedGamma) -> ResolvedGamma:
    if isinstance(stated, Gamma):
        return ResolvedGamma(float(stated.shape), float(stated.rate), True)
    if isinstance(stated, InverseGamma):
        return ResolvedGamma(-float(stated.shape), float(stated.scale), True)
    if stated is not None:
        raise _wrong_family(name, stated, "Gamma or InverseGamma")
    return default


def check_keys(prior: Mapping[str, object] | None, allowed: Sequence[str]) -> Mapping[str, object]:
    if prior is not None and not isinstance(prior, Mapping):
        raise ModelError(f"prior must map names to priors, as in {{{allowed[0]!r}: priors.Normal(0, sd=10)}}.")
    for key in prior or {}:
        if key not in allowed:
            raise ModelError(f"This model takes no prior on {key!r}. It takes priors on {listing(allowed)}.")
    return prior or {}


def _wrong_family(name: str, stated: object, families: str) -> ModelError:
    return ModelError(f"The prior on {name!r} must be {families} from econbayes.priors, not {stated!r}.")


def has_labels(values: Values) -> bool:
    return isinstance(values, pd.DataFrame) and not isinstance(values.columns, pd.RangeIndex)


def in_order(values: Values, names: Sequence[Hashable], what: str) -> Values:
    """A matrix with labels goes by them, and any other by position."""
    if not has_labels(values):
        return values
    keys = [[name] for name in names]
    rows, columns = (per_entry(dict(zip(axis, itertools.count(), strict=False)), keys, what) for axis in values.axes)
    if values.shape != (len(names), len(names)) or np.isnan(rows + columns).any():
        raise ModelError(f"{what} needs a row and a column for each of {listing(names)}.")
    return values.iloc[rows.astype(int), columns.astype(int)]


def per_entry(values: Values, keys: Keys, what: str, shape: tuple[int, ...] | None = None) -> Floats:
    """One number for each entry, or NaN where a mapping leaves it out."""
    if has_labels(values):
        values = {(row, column): entry for column, part in values.items() for row, entry in part.items()}
    if isinstance(values, Mapping | pd.Series):
        known = dict.fromkeys(key for entry in keys for key in entry)
        unspaced = {str(key).replace(" ", ""): key for key in known}  # I(x**2) is named I(x ** 2)
        values = {
            key if key in known else unspaced.get(str(key).replace(" ", ""), key): value
            for key, value in values.items()
        }
        for key in values:
            if key not in known:
                raise ModelError(f"{what} names {key!r}, which is not one of its terms. {suggestion(key, known)}")
        return np.array([next((values[key] for key in entry if key in values), np.nan) for entry in keys], dtype=float)
    array, shape = np.asarray(values, dtype=float), shape or (len(keys),)
    if array.shape not in ((), shape, shape[-1:]):
        raise ModelError(f"{what} has shape {array.shape}, but needs {shape}: {listing(entry[0] for entry in keys)}.")
    return np.broadcast_to(array, shape).flatten()


def matrix_root(values: Values, keys: Keys, what: str) -> Floats:
    """The Cholesky factor of a matrix, or of a number times the identity."""
    names = [entry[0] for entry in keys]
    values = in_order(values, names, what)
    if isinstance(values, Mapping):
        raise ModelError(f"{what} must be a number or a matrix, not a mapping.")
    matrix = np.asarray(values, dtype=float)
    matrix = matrix if matrix.ndim else matrix * np.eye(len(keys))
    if matrix.shape != (len(keys), len(keys)):
        raise ModelError(f"{what} has shape {matrix.shape}, but needs a row and a column for each of {listing(names)}.")
    try:
        root = np.linalg.cholesky(matrix).astype(float)
    except np.linalg.LinAlgError:
        raise ModelError(f"{what} is not positive definite.") from None
    if (np.abs(matrix - matrix.T) > 1e-8 * np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))).any():
        raise ModelError(f"{what} is not symmetric.")
    return root


def resolve_normal(
    name: str, stated: object, default: ResolvedNormal, keys: Keys, shape: tuple[int, ...] | None = None
) -> ResolvedNormal:
    if stated is None:
        return default
    if isinstance(stated, Flat):
        return ResolvedNormal(default.mean, default.root, flat=True)
    if not isinstance(stated, Normal):
        raise _wrong_family(name, stated, "Normal or Flat")
    mean = per_entry(stated.mean, keys, f"The prior mean of {name!r}", shape)
    whole = not np.isnan(mean).any()
    if stated.sd is None:
        root = matrix_root(stated.cov, keys, f"The prior covariance of {name!r}")
    else:
        sd = per_entry(stated.sd, keys, f"The prior sd of {name!r}", shape)
        root = np.diag(sd)
        if len(left_out := np.flatnonzero(np.isnan(sd))):
            whole = False
            if stated.conjugate:
                raise ModelError(f"A conjugate prior on {name!r} needs an sd for every term.")
            root[np.ix_(left_out, left_out)] = default.part(left_out).root
    return ResolvedNormal(np.where(np.isnan(mean), default.mean, mean), root, False, bool(stated.conjugate), whole)


def resolve_covariance(name: str, stated: object, default: ResolvedCovariance, keys: Keys) -> ResolvedCovariance:
    size = len(keys)
    if stated is None:
        return default
    if isinstance(stated, HalfT):
        scale = per_entry(stated.scale, keys, f"The prior scale of {name!r}")
        root = np.diag(np.where(np.isnan(scale), default.describe()[1], scale))
        return replace(ResolvedCovariance.half_t(stated.df, root, np.arange(size)), stated=not np.isnan(scale).any())
    if not isinstance(stated, InverseWishart):
        raise _wrong_family(name, stated, "HalfT or InverseWishart")
    if stated.df <= size - 1:
        raise ModelError(f"The inverse-Wishart on {name!r} is improper: with {size} terms, df must exceed {size - 1}.")
    root = matrix_root(stated.scale, keys, f"The prior scale of {name!r}")
    return ResolvedCovariance(float(stated.df), root, np.arange(size), np.zeros(0), True)


def resolve_errors(name: str, stated: object, default: ResolvedCovariance, keys: Keys) -> ResolvedCovariance:
    """The prior on a variance, or a covariance, of errors. Unlike a population's, it may be flat."""
    size = len(keys)
    if isinstance(stated, Flat):
        return ResolvedCovariance(0.0, np.zeros((size, size)), np.arange(size), np.zeros(0))
    if isinstance(stated, Fixed) and size == 1:
        return ResolvedCovariance(math.inf, np.full((1, 1), math.sqrt(stated.value)), np.arange(1), np.zeros(0), True)
    if isinstance(stated, InverseGamma) and size == 1:
        stated = InverseWishart(2 * stated.shape, 2 * stated.scale)
    if not isinstance(stated, HalfT | InverseWishart | None):
        raise _wrong_family(name, stated, f"{'InverseGamma, Fixed' if size == 1 else 'InverseWishart'}, HalfT or Flat")
    return resolve_covariance(name, stated, default, keys)


def resolve_dirichlet(name: str, stated: object, default: float, size: int) -> Floats:
    if stated is not None and not isinstance(stated, Dirichlet):
        raise _wrong_family(name, stated, "Dirichlet")
    values = default if stated is None else stated.concentration
    concentration = per_entry(values, [[index] for index in range(size)], f"The prior concentration of {name!r}")
    return np.where(np.isnan(concentration), default, concentration)
