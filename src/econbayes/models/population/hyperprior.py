"""What the default prior of a population learns from the data, where there are many terms.

A survey says little about the overall scale of many coefficients, so under fixed priors their volume decides it: wide
priors on many means push it up, and uniform correlations push it down. Three things are therefore learned.

- The prior variance of each term's means has a multiplier, level · 3 / χ²(3), with level ~ χ²(1).
- So has the squared scale of each term's half-t, with a level of its own.
- The half-t's degrees of freedom are log-uniform. The more there are, the nearer Σ is to independence.

Terms that share a level are a pool. Free coefficients are one, and the logs of constrained ones another. A pool of
more than `FEWEST_TERMS` has narrower scales, so that its terms add up to a utility of the same size.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.kernels.hierarchical.hyperprior import N_POOLS, POOL_DF
from econbayes.priors.resolved import ResolvedCovariance

FEWEST_TERMS = 12  # fewer say too little of their pool's scale, and would only shrink each other
_FEWEST_IN_A_MIXTURE = 6  # for the sds, whose fixed prior is tight
NO_POOL = -1
_MOST_MARGIN_A_TERM = 20  # at which Σ is as good as diagonal


@dataclass(frozen=True)
class Hyperprior:
    group: Integers  # (varying term): which term of the formula it belongs to
    mean_pool: Integers  # (group); empty where the user stated that prior
    scale_pool: Integers
    most_df: float  # of the inverse-Wishart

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
        return drawn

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
        parts += ["the strength of the correlations"] * bool(
            len(self.scale_pool) and self.most_df > _MOST_MARGIN_A_TERM * len(self.group)
        )
        return ", ".join(parts)

    def to_record(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in asdict(self).items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        group, mean_pool, scale_pool = (
            np.array(record[name], np.int64) for name in ("group", "mean_pool", "scale_pool")
        )
        return cls(group, mean_pool, scale_pool, record["most_df"])
