"""The normal approximation at the mode, which the Bernstein–von Mises theorem says a posterior tends to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from econbayes.arguments import check_share
from econbayes.arrays import Floats
from econbayes.errors import ModelError
from econbayes.mcmc.blocks import Blocks, Bounds, read_data
from econbayes.mcmc.mode import curvature_root, find_mode, rescale
from econbayes.mcmc.tuned_steps import RandomWalk
from econbayes.models.model import Model


@dataclass(frozen=True)
class NormalApproximation:
    mode: "pd.Series[float]"
    cov: pd.DataFrame  # the inverse of the curvature there

    @property
    def distribution(self) -> Any:
        """A frozen SciPy multivariate normal."""
        return stats.multivariate_normal(self.mode, stats.Covariance.from_cholesky(np.linalg.cholesky(self.cov)))

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        check_share("prob", prob)
        sd, z = np.sqrt(np.diag(self.cov)), stats.norm.ppf((1 + prob) / 2)
        return pd.DataFrame({"mode": self.mode, "sd": sd, "lower": self.mode - z * sd, "upper": self.mode + z * sd})

    def __repr__(self) -> str:
        return repr(self.summary())


def normal_approximation(
    target: Model | Callable[..., float],
    start: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    *,
    bounds: Bounds | None = None,
) -> NormalApproximation:
    """The normal that has the posterior's mode and its curvature there. A clustered model's is widened likewise.

    Args:
        target: A `MultinomialLogit`, `Regression` or `Tobit`; or a log density, whose arguments name blocks and data.
        start, data, bounds: For a log density, as in `eb.mcmc.Gibbs`. Bounds only guide the search: the
            approximation is of the values as they are.
    """
    if isinstance(target, Model):
        names, origin, transform, log_density, widen = target.smooth_posterior()
        found = find_mode(log_density, np.zeros(len(names)))
        peak = None
        if found and _is_peak(log_density, *found):
            mode = origin + transform @ found[0]
            peak = mode, widen(mode, transform @ found[1])
    else:
        names, peak = _users_peak(target, {} if start is None else start, read_data(data), bounds)
    if not peak:
        raise ModelError(
            "The density has no smooth peak inside its bounds that could be found. Sample it instead, "
            "or start elsewhere."
        )
    return NormalApproximation(pd.Series(peak[0], names), pd.DataFrame(peak[1] @ peak[1].T, names, names))


def _users_peak(
    function: Callable[..., float], start: Mapping[str, Any], data: Mapping[str, Any], bounds: Bounds | None
) -> tuple[list[str], tuple[Floats, Floats] | None]:
    blocks = Blocks(start, list(data), bounds)
    values = tuple(data.values())
    step = RandomWalk(list(start), function)
    names = [f"{name}{list(index) or ''}" for name, shape in blocks.shapes.items() for index in np.ndindex(shape)]
    step.check(blocks, blocks.flatten(start), values)
    free, density, to_state = step.free_density(blocks, blocks.flatten(start), values, jacobian=False)
    if not (found := find_mode(density, free)):
        return names, None
    call, mode = blocks.bind(function), to_state(found[0])

    def bounded(state: Floats) -> float:
        return (
            float(call(None, state, values, state))
            if ((blocks.lower < state) & (state < blocks.upper)).all()
            else -np.inf
        )

    with np.errstate(all="ignore"):
        basis = np.column_stack([(to_state(found[0] + 0.01 * column) - mode) / 0.01 for column in found[1].T])
        root = curvature_root(bounded, mode, rescale(bounded, mode, basis))
    return names, (mode, root) if root is not None and _is_peak(bounded, mode, root) else None


def _is_peak(log_density: Callable[[Floats], float], mode: Floats, root: Floats) -> bool:
    """Half an sd away, a normal's log density has fallen by ⅛. At a kink, or on a plateau, the curvature misleads."""
    with np.errstate(all="ignore"):
        falls = np.array([log_density(mode) - log_density(mode + step) for step in np.vstack([root.T, -root.T]) / 2])
    return bool((((falls > 0.05) & (falls < 0.5)) | (falls == np.inf)).all())
