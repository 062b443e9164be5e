"""What the default prior of a population learns from the data, where there are many terms.

A survey says little about the overall scale of many coefficients, so under fixed priors their volume decides it: wide
priors on many means push it up, and uniform correlations push it down. Three things are therefore learned.

- The prior variance of each term's means has a multiplier, level · 3 / χ²(3), with level ~ χ²(1).
- So has the squared scale of each term's half-t, with a level of its own.
- The half-t's degrees of freedom are log-uniform. The more there are, the nearer Σ is to independence.

Terms that share a level are a pool. Free coefficients are one, and the logs of constrained ones another. A pool of
more than `FEWEST_TERMS` has narrower scales, so that its terms add up to a utility of the same size.

An inverse-Wishart holds a few strong factors of taste only by shrinking all else. With very many terms that matters, so
Σ is then made of factors and own tastes, as in `kernels.hierarchical.wide.factor_form`.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.hierarchical.hyperprior import N_POOLS, POOL_DF, wishart_divisor
from econbayes.kernels.hierarchical.wide.factor_form import STRENGTH_DF, STRENGTH_SCALES
from econbayes.priors.resolved import ResolvedCovariance

FEWEST_TERMS = 12  # fewer say too little of their pool's scale, and would only shrink each other
_FEWEST_IN_A_MIXTURE = 6  # for the sds, whose fixed prior is tight
NO_POOL = -1
_MOST_MARGIN_A_TERM = 20  # at which Σ is as good as diagonal
_N_FACTORS = 12
_OWN_VARIANCE = 2.0  # that a term's own tastes are expected to add to an index


def factor_covariance(root: Floats, df: float, scales: Floats, loadings: Floats) -> Floats:
    """Σ in the form of `kernels.hierarchical.wide.factor_form`, where `root` is B′."""
    own = root * np.sqrt(scales / wishart_divisor(df - len(root) + 1, len(root)))
    both = np.hstack([own, own @ loadings.T])
    return both @ both.T


@dataclass(frozen=True)
class Hyperprior:
    group: Integers  # (varying term): which term of the formula it belongs to
    mean_pool: Integers  # (group); empty where the user stated that prior
    scale_pool: Integers
    most_df: float  # of the inverse-Wishart
    n_factors: int = 0  # with any, they take the inverse-Wishart's place, and its df stays at the most

    @classmethod
    def resolve(
        cls,
        group: Integers,
        pool_of_term: Integers,
        stated: Mapping[str, object],
        is_mixture: bool,
        df: float,
        is_independent: bool,
    ) -> Self | None:
        """None if there is nothing to learn. `df` is the half-t's least."""
        pool = np.full(group.max() + 1, NO_POOL)
        pool[group] = pool_of_term
        sizes, pools = (pool[:, None] == pool[group]).sum(axis=1), []
        for name, fewest in ("coef", FEWEST_TERMS), ("coef_cov", _FEWEST_IN_A_MIXTURE if is_mixture else FEWEST_TERMS):
            own = np.where(sizes >= fewest, pool, NO_POOL)
            pools.append(own[:0] if name in stated or (own == NO_POOL).all() else own)
        margin = _MOST_MARGIN_A_TERM * len(group) if len(group) >= FEWEST_TERMS and not is_independent else df
        return cls(group, pools[0], pools[1], margin + len(group) - 1.0) if any(map(len, pools)) else None

    def draw(self, rng: np.random.Generator, cov: ResolvedCovariance) -> dict[str, Floats]:
        """Under the names of the sampler's `Population`."""
        size, df = len(self.group), cov.df
        if len(self.scale_pool):
            df = np.exp(rng.uniform(*np.log(np.array([cov.df, self.most_df]) - size + 1))) + size - 1
        drawn = {"df": np.array([df])}
        for name, pool in ("mean_multipliers", self.mean_pool), ("scale_multipliers", self.scale_pool):
            multipliers = rng.chisquare(1, N_POOLS)[pool] * POOL_DF / rng.chisquare(POOL_DF, len(pool))
            drawn[name] = np.where(pool == NO_POOL, 1, multipliers)
        if self.n_factors:
            strengths = rng.choice(STRENGTH_SCALES) * rng.standard_t(STRENGTH_DF, self.n_factors)
            drawn["factors"] = self.draw_factors(rng, strengths)
        return drawn

    def draw_factors(self, rng: np.random.Generator, strengths: Floats | float) -> Floats:
        factors = rng.standard_normal((self.n_factors + 1, len(self.group) + 1))
        factors[:-1, -1], factors[-1, self.group.max() + 1 :] = strengths, 0
        return factors

    def with_factors(self, transform: Floats) -> tuple[Self, ResolvedCovariance]:
        """And the prior of the own tastes, which is the same for each term of the formula, whatever its columns.

        A wider one would draw the scale upwards where the data can hardly tell those tastes from chance.
        """
        size, root = len(self.group), transform * np.sqrt(_OWN_VARIANCE / np.bincount(self.group)[self.group])
        own = ResolvedCovariance.half_t(self.most_df - size + 1, root, self.group)
        return replace(self, n_factors=min(_N_FACTORS, size)), own

    def covariance_given(self, drawn: Mapping[str, Floats], cov: ResolvedCovariance) -> ResolvedCovariance:
        if not len(self.scale_pool):
            return cov
        (df,), others = drawn["df"], len(self.group) - 1
        return replace(cov, df=df, rate=cov.rate * (cov.df - others) / (df - others) / drawn["scale_multipliers"])

    def shares(self, pool: Integers) -> Floats:
        """Each varying term's share of its pool, or 1 outside any."""
        of_term = pool[self.group] if len(pool) else np.full(len(self.group), NO_POOL)
        return np.where(of_term == NO_POOL, 1, 1 / (of_term[:, None] == of_term).sum(axis=1))

    def describe(self) -> str:
        parts = ["the scale of the means"] * bool(len(self.mean_pool))
        parts += ["the scale of the sds"] * bool(len(self.scale_pool))
        if self.n_factors:
            parts.append(f"the strengths of {self.n_factors} factors of taste")
        elif len(self.scale_pool) and self.most_df > _MOST_MARGIN_A_TERM * len(self.group):
            parts.append("the strength of the correlations")
        return ", ".join(parts)

    def to_record(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in asdict(self).items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        group, mean_pool, scale_pool = (
            np.array(record[name], np.int64) for name in ("group", "mean_pool", "scale_pool")
        )
        return cls(group, mean_pool, scale_pool, record["most_df"], record.get("n_factors", 0))
