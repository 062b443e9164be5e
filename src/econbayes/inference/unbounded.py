"""A posterior's variables as one vector without bounds, in which they are nearer a normal."""

import numpy as np

from econbayes.arrays import Floats
from econbayes.inference.model import Arrays


class Unbounded:
    """A scalar is positive, `cov` is a covariance, and `cutpoints` rise."""

    def __init__(self, draws: Arrays) -> None:
        self._shapes = {name: own.shape[1:] for name, own in draws.items()}

    def vectors(self, draws: Arrays) -> Floats:
        parts = []
        for name, own in draws.items():
            if name == "cov":
                root, diagonal = np.linalg.cholesky(own), np.arange(own.shape[1])
                root[:, diagonal, diagonal] = np.log(root[:, diagonal, diagonal])
                own = root[:, *np.tril_indices(len(diagonal))]
            elif name == "cutpoints":
                own = np.column_stack([own[:, 0], np.log(np.diff(own))])
            parts.append(np.log(own)[:, None] if own.ndim == 1 else own)
        return np.hstack(parts)

    def draws(self, vectors: Floats) -> tuple[Arrays, Floats]:
        """With the log Jacobian."""
        draws, jacobian, start = {}, np.zeros(len(vectors)), 0
        for name, shape in self._shapes.items():
            size = shape[0] * (shape[0] + 1) // 2 if name == "cov" else int(np.prod(shape))
            own, start = vectors[:, start : start + size], start + size
            if name == "cov":
                root, diagonal = np.zeros((len(own), *shape)), np.arange(shape[0])
                root[:, *np.tril_indices(shape[0])] = own
                jacobian += root[:, diagonal, diagonal] @ (shape[0] + 1 - diagonal) + shape[0] * np.log(2)
                root[:, diagonal, diagonal] = np.exp(root[:, diagonal, diagonal])
                own = root @ root.mT
            elif name == "cutpoints":
                jacobian += own[:, 1:].sum(axis=1)
                own = np.column_stack([own[:, 0], np.exp(own[:, 1:])]).cumsum(axis=1)
            elif not shape:
                jacobian += own[:, 0]
                own = np.exp(own[:, 0])
            draws[name] = own
        return draws, jacobian
