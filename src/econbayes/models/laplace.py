"""A posterior's mode and its curvature there."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.data.scaling import triangular_root


class Laplace(NamedTuple):
    mode: Floats
    metric: Floats  # the lower Cholesky factor of the curvature there


def find_mode(
    density: Callable[[Floats], float], slopes: Callable[[Floats], tuple[Floats, Floats]], start: Floats
) -> Laplace:
    """By Newton's method with step halving. `slopes` gives the gradient and minus the Hessian."""
    point, height = start, density(start)
    for _ in range(100):
        gradient, curvature = slopes(point)
        # Away from the mode, the log of a dispersion or of a gap can bend the wrong way.
        scale = np.sqrt(np.maximum(np.abs(np.diag(curvature)), 1e-12))
        values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
        root = scale[:, None] * vectors * np.sqrt(np.maximum(np.abs(values), 1e-13))
        step = np.linalg.solve(root.T, whitened := np.linalg.solve(root, gradient))
        if not whitened @ whitened > 1e-4:
            break
        for _ in range(60):
            if (trial := density(point + step)) >= height:
                break
            step /= 2
        else:
            break
        point, height = point + step, trial
    triangle = triangular_root(root.T)
    return Laplace(point, np.ascontiguousarray(triangle.T * np.sign(np.diag(triangle))))
