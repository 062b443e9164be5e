"""The default prior of many instruments' coefficients, whose scale is learned.

Let P (m × k) hold the m first stages' coefficients on k orthonormal instruments, in units of their prior sds. Were its
entries independent normals, each further instrument would add to the strength PP′ that the prior expects, and weak
instruments would overfit, as in two-stage least squares. So the normal density is multiplied by det(PP′)^(−d/2), with
d = k − m − 1. The strength is then Wishart(m + 1, I) for any k, and favours no combination of instruments.

That is Stein's harmonic prior within the normal's width. It is a mixture of normals over a scale that all instruments
share, which the sampler draws in every sweep.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from econbayes.arrays import Floats
from econbayes.priors.resolved import ResolvedNormal


def orthonormal_instruments(columns: Floats, exogenous: Floats, count: int) -> Floats:
    """Recodes a first stage's columns, so that the last `count` are orthonormal and free of the exogenous terms."""
    exogenous = exogenous / np.linalg.norm(exogenous, axis=0)
    left, _, right = np.linalg.svd(columns - exogenous @ np.linalg.lstsq(exogenous, columns)[0], full_matrices=False)
    return np.hstack([right[count:].T, np.linalg.lstsq(columns, left[:, :count])[0]])


@dataclass(frozen=True)
class InstrumentScale:
    scores: Floats  # (first stage, instrument, term): takes all coefficients to P

    @classmethod
    def learned_under(cls, coef: ResolvedNormal, first_stages: list[Floats], count: int) -> Self | None:
        """None if the user has stated the instruments' prior. `first_stages` are the roots of their default priors."""
        scores = block_diag(*(np.linalg.inv(root)[-count:] for root in first_stages))
        scores = np.pad(scores, [(0, 0), (len(coef.mean) - scores.shape[1], 0)])
        root = scores @ coef.root
        if np.allclose(root @ root.T, np.eye(len(root)), atol=1e-6) and np.allclose(scores @ coef.mean, 0, atol=1e-6):
            return cls(scores.reshape(len(first_stages), count, -1))
        return None

    @property
    def df(self) -> int:
        return len(self.scores[0]) - len(self.scores) - 1

    def draw(self, coef: ResolvedNormal, rng: np.random.Generator) -> Floats:
        """A draw from the normal, whose P keeps its direction and gets a new strength."""
        drawn, size = coef.draw(rng), len(self.scores)
        old, few = self.scores @ drawn, rng.standard_normal((size, size + 1))
        new = np.linalg.cholesky(few @ few.T) @ np.linalg.solve(np.linalg.cholesky(old @ old.T), old)
        return np.asarray(drawn + coef.root @ ((new - old).ravel() @ np.vstack(list(self.scores)) @ coef.root))

    def to_record(self) -> dict[str, Any]:
        return {"scores": self.scores.tolist()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(np.array(record["scores"]))
