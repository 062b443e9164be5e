"""The peak of a log density and its curvature, by finite differences that scale themselves."""

import itertools
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import optimize

from econbayes.arrays import Floats

LogDensity = Callable[[Floats], float]
_PROBE = 0.02  # the step of a finite difference, in sds


def rescale(log_density: LogDensity, point: Floats, basis: Floats) -> Floats:
    """The basis, with each column made about one conditional sd long."""
    basis, height = basis.copy(), log_density(point)
    for column in basis.T:
        for _ in range(40):
            bend = abs(log_density(point + column) + log_density(point - column) - 2 * height)
            if 0.25 < bend < 4:
                break
            column *= 0.25 if not np.isfinite(bend) else np.clip((bend + 1e-300) ** -0.5, 0.25, 3)
    return basis


def curvature_root(log_density: LogDensity, point: Floats, basis: Floats) -> Floats | None:
    """R with R R′ the inverse of minus the Hessian, or None where that is not positive definite."""
    steps, hessian = _PROBE * basis.T, np.empty(basis.shape)
    for i, j in itertools.combinations_with_replacement(range(len(point)), 2):
        corners = [a * b * log_density(point + a * steps[i] + b * steps[j]) for a in (1, -1) for b in (1, -1)]
        hessian[i, j] = hessian[j, i] = -sum(corners) / (2 * _PROBE) ** 2
    if not np.isfinite(hessian).all() or np.linalg.eigvalsh(hessian)[0] < 1e-9:
        return None
    return np.asarray(basis @ np.linalg.inv(np.linalg.cholesky(hessian)).T)


def find_mode(log_density: LogDensity, point: Floats) -> tuple[Floats, Floats] | None:
    """The mode and a root of the covariance there, or None if there is no smooth peak to be found."""

    def depth(origin: Floats, axes: Floats, z: Floats) -> float:
        return -log_density(origin + axes @ z)

    basis: Floats = np.eye(len(point))
    with warnings.catch_warnings(action="ignore"):  # the search steps outside the support
        for _ in range(8):
            basis = rescale(log_density, point, basis)
            result = optimize.minimize(
                partial(depth, point, basis),
                np.zeros(len(point)),
                method="BFGS",
                jac="3-point",
                options={"maxiter": 200},
            )
            if not np.isfinite(result.fun):
                return None
            point = point + basis @ result.x
            root = curvature_root(log_density, point, rescale(log_density, point, basis))
            if root is not None:
                if np.abs(result.x).max() < 1e-2 and np.abs(result.jac).max() < 1e-2:
                    return point, root
                basis = root
    return None
