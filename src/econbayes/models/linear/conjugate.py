"""The exact posterior of Y = X B + E, where the rows of E are N(0, Σ), under a conjugate or a flat prior.

    Σ ~ inverse-Wishart(df, scale)        B | Σ ~ matrix normal(mean, root · root′, Σ)

With one outcome this is the normal–inverse-gamma. A known variance is `scale` itself, with infinite `df`.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from econbayes.arrays import Flags, Floats
from econbayes.data.scaling import triangular_root
from econbayes.inference.sampler import Arrays, Chain, Draws
from econbayes.priors.resolved import ResolvedCovariance, ResolvedNormal

_VALUES_A_PAGE = 2**14


@dataclass(frozen=True)
class ExactPosterior:
    mean: Floats  # (term, outcome)
    root: Floats
    df: float
    scale: Floats
    log_marginal_likelihood: float  # NaN under an improper prior

    @classmethod
    def solve(
        cls, data_root: Floats, n_rows: int, transform: Floats, coef: ResolvedNormal, errors: ResolvedCovariance
    ) -> Self:
        """From R with R′R = [X Y]′[X Y] / n. The prior enters as extra rows, so nothing is squared too soon."""
        size, n_outcomes = len(transform), len(errors.root)
        stacked = math.sqrt(n_rows) * np.hstack([data_root[:, :size] @ transform, data_root[:, size:]])
        prior_rows = np.linalg.solve(coef.root[:size, :size], np.hstack([transform, coef.mean.reshape(-1, size).T]))
        prior_rows *= errors.root[0, 0] if errors.is_fixed and not coef.conjugate else 1
        triangle = triangular_root(stacked if coef.flat else np.vstack([stacked, prior_rows]))
        root = transform @ np.linalg.inv(triangle[:size, :size])
        if errors.is_fixed:
            variance, squares = errors.root**2, (triangle[size:, size:] ** 2).sum()
            evidence = _log_volume(prior_rows[:, :size]) - _log_volume(triangle[:size, :size])
            evidence -= (n_rows * np.log(2 * np.pi * variance) + squares / variance).item() / 2
            return cls(root @ triangle[:size, size:], root, math.inf, variance, math.nan if coef.flat else evidence)
        scale = errors.root @ errors.root.T + triangle[size:, size:].T @ triangle[size:, size:]
        df, evidence = errors.df + n_rows - size * coef.flat, math.nan
        if not coef.flat and not errors.flat:
            evidence = (
                n_outcomes
                * (
                    _log_volume(prior_rows[:, :size])
                    - _log_volume(triangle[:size, :size])
                    - n_rows / 2 * math.log(math.pi)
                )
                + errors.df * _log_volume(errors.root)
                - df / 2 * _log_volume(scale)
                + float(special.multigammaln(df / 2, n_outcomes) - special.multigammaln(errors.df / 2, n_outcomes))
            )
        return cls(root @ triangle[:size, size:], root, df, scale, evidence)

    @property
    def marginal_df(self) -> float:
        """Of a coefficient's Student t, and of a variance's scaled inverse chi-square."""
        return self.df - len(self.scale) + 1

    @property
    def _variances(self) -> Floats:
        return np.diag(self.scale) / (1 if math.isinf(self.df) else self.marginal_df)

    def linear(self, rows: Floats, prob: float, leverage: Floats) -> tuple[Floats, Floats, Floats]:
        """For each row x and outcome: the mean of x′B, and the half-widths of its interval and of a new outcome's."""
        leverage = leverage + ((rows @ self.root) ** 2).sum(axis=1, keepdims=True)
        width = special.stdtrit(self.marginal_df, (1 + prob) / 2) * np.sqrt(self._variances)
        return rows @ self.mean, width * np.sqrt(leverage), width * np.sqrt(leverage + 1)

    def coefficient(self, index: int) -> Any:
        """The Student t of one coefficient, counting outcome by outcome."""
        from scipy import stats

        outcome, term = divmod(index, len(self.root))
        scale = np.linalg.norm(self.root[term]) * np.sqrt(self._variances[outcome])
        return stats.t(self.marginal_df, self.mean[term, outcome], scale)

    def variance(self, outcome: int, power: float) -> Any:
        """The distribution of an outcome's error variance, to this power."""
        from scipy import stats

        return stats.gengamma(self.marginal_df / 2, -1 / power, scale=(self.scale[outcome, outcome] / 2) ** power)

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """Independent draws of the coefficients, outcome by outcome, and of Σ (by Bartlett's decomposition)."""
        size, n_outcomes = self.mean.shape
        bartlett, diagonal = np.tril(rng.standard_normal((count, n_outcomes, n_outcomes))), np.arange(n_outcomes)
        is_known = math.isinf(self.df)
        bartlett[:, diagonal, diagonal] = (
            1 if is_known else np.sqrt(rng.chisquare(self.df - diagonal, (count, n_outcomes)))
        )
        factor = np.linalg.cholesky(self.scale) @ np.linalg.inv(bartlett).mT
        noise = (rng.standard_normal((count * n_outcomes, size)) @ self.root.T).reshape(count, n_outcomes, size)
        return (self.mean.T + factor @ noise).reshape(count, -1), factor @ factor.mT


def _log_volume(matrix: Floats) -> float:
    return float(np.linalg.slogdet(matrix)[1])


class IndependentDraws(Chain):
    """A chain whose draws are independent. They come in pages, each seeded by its number."""

    def __init__(self, posterior: ExactPosterior, seed: np.random.SeedSequence) -> None:
        self._posterior, self._seed, self._sweeps = posterior, seed.generate_state(4), np.zeros(1, np.int64)
        self._page_size = max(1, _VALUES_A_PAGE // (posterior.mean.size + posterior.scale.size))
        self._page = -1, (np.zeros(0), np.zeros(0))

    def _draws(self, first: int, count: int) -> tuple[Floats, Floats]:
        parts = []
        for number in range(first // self._page_size, (first + count - 1) // self._page_size + 1):
            if self._page[0] != number:
                self._page = number, self._posterior.draw(np.random.default_rng([*self._seed, number]), self._page_size)
            start = first - number * self._page_size
            parts.append([variable[max(start, 0) : start + count] for variable in self._page[1]])
        coef, cov = map(np.concatenate, zip(*parts, strict=True))
        return coef, cov

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        coef, cov = self._draws(int(self._sweeps[0]), len(keep))
        self._sweeps += len(keep)
        return Draws({"coef": coef[keep], "cov": cov[keep], "sigma": np.sqrt(cov[keep, 0, 0])}, {}, {})

    def state(self) -> Arrays:
        return {"seed": self._seed, "sweeps": self._sweeps}

    def place(self, parameters: Arrays) -> None:
        """The next draw does not depend on the last."""

    def parameters(self) -> Arrays:
        coef, cov = self._draws(int(self._sweeps[0]) - 1, 1)
        return {"coef": coef[0], "cov": cov[0], "scales": np.ones(len(cov[0]))}
