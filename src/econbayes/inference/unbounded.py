"""A posterior's variables as one vector without bounds, in which they are nearer a normal."""

import numpy as np

from econbayes.arrays import Floats
from econbayes.inference.sampler import Arrays


class Unbounded:
    """Scalars and `dissimilarity` are positive, but `rho` is a correlation. `cov` is a covariance; cutpoints rise."""

    def __init__(self, draws: Arrays) -> None:
        self._shapes = {name: variable.shape[1:] for name, variable in draws.items()}
        self._is_correlation = "cov" in draws and np.allclose(np.diagonal(draws["cov"], axis1=1, axis2=2), 1, 0, 1e-12)

    def vectors(self, draws: Arrays) -> Floats:
        parts = []
        for name, part in draws.items():
            if name == "cov":
                root, diagonal = np.linalg.cholesky(part), np.arange(part.shape[1])
                root /= root[:, diagonal, diagonal, None] ** self._is_correlation
                root[:, diagonal, diagonal] = np.log(root[:, diagonal, diagonal])
                part = root[:, *np.tril_indices(len(diagonal))]
            elif name == "cutpoints":
                part = np.column_stack([part[:, 0], np.log(np.diff(part))])
            elif name == "dissimilarity":
                part = np.log(part)
            elif name == "rho":
                part = np.arctanh(part)[:, None]
            parts.append(np.log(part)[:, None] if part.ndim == 1 else part)
        return np.hstack(parts)

    def draws(self, vectors: Floats) -> tuple[Arrays, Floats]:
        """With the log Jacobian, unless `cov` is a correlation."""
        draws, jacobian, start = {}, np.zeros(len(vectors)), 0
        for name, shape in self._shapes.items():
            size = shape[0] * (shape[0] + 1) // 2 if name == "cov" else int(np.prod(shape))
            part, start = vectors[:, start : start + size], start + size
            if name == "cov":
                root, diagonal = np.zeros((len(part), *shape)), np.arange(shape[0])
                root[:, *np.tril_indices(shape[0])] = part
                jacobian += root[:, diagonal, diagonal] @ (shape[0] + 1 - diagonal) + shape[0] * np.log(2)
                root[:, diagonal, diagonal] = np.exp(root[:, diagonal, diagonal])
                root /= np.linalg.norm(root, axis=2, keepdims=True) ** self._is_correlation
                part = root @ root.mT
            elif name == "cutpoints":
                jacobian += part[:, 1:].sum(axis=1)
                part = np.column_stack([part[:, 0], np.exp(part[:, 1:])]).cumsum(axis=1)
            elif name == "rho":
                part = np.tanh(part[:, 0])
                jacobian += np.log1p(-(part**2))
            elif not shape or name == "dissimilarity":
                jacobian += part.sum(axis=1)
                part = np.exp(part).reshape(len(part), *shape)
            draws[name] = part
        return draws, jacobian
