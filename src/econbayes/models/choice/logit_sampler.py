"""The pooled logit's chains: its target, and the mode and curvature that give their metric."""

import numpy as np

from econbayes.arrays import Floats
from econbayes.inference.sampler import Start
from econbayes.kernels.jit.simd import WIDTH
from econbayes.kernels.likelihoods.initial_conditions import new_scratch
from econbayes.kernels.likelihoods.logit import new_workspace
from econbayes.kernels.pooled.logit import PooledTarget
from econbayes.models.choice.tasks import Tasks
from econbayes.models.hmc_sampler import Conversion, HmcChain, hmc_chains
from econbayes.models.lane_layout import LaneLayout, pack_choices, pack_initial_conditions
from econbayes.models.laplace import find_mode

_TASKS_A_LANE = 16  # keeps a block in the processor's cache


def pooled_chains(tasks: Tasks, transform: Floats, mean: Floats, precision: Floats, start: Start) -> list[HmcChain]:
    """The mode leaves out any sum over the first state, which a metric can do without."""
    differences, n_rejected = tasks.differences()
    n_lanes = WIDTH * -(-len(n_rejected) // (WIDTH * _TASKS_A_LANE))
    panel, _ = pack_choices(differences, transform, n_rejected, np.arange(len(n_rejected)) % n_lanes)
    initial = pack_initial_conditions(tasks.initial(transform), LaneLayout(np.zeros(tasks.choices.n_units)))
    differences, sizes = differences @ transform, n_rejected[n_rejected > 0]
    starts = np.cumsum(sizes) - sizes

    def log_odds(coef: Floats) -> Floats:
        return np.asarray(np.logaddexp(0, np.logaddexp.reduceat(differences @ coef, starts)))

    def density(coef: Floats) -> float:
        return float(-log_odds(coef).sum() - (coef - mean) @ precision @ (coef - mean) / 2)

    def slopes(coef: Floats) -> tuple[Floats, Floats]:
        weighted = differences * np.exp(differences @ coef - np.repeat(log_odds(coef), sizes))[:, None]
        expected = np.add.reduceat(weighted, starts)
        return precision @ (mean - coef) - expected.sum(
            axis=0
        ), weighted.T @ differences - expected.T @ expected + precision

    laplace = find_mode(density, slopes, np.zeros(len(mean)))
    targets = [
        PooledTarget(panel, initial, mean, precision, new_workspace(panel), new_scratch(initial)) for _ in start.seeds
    ]
    return hmc_chains(targets, density, laplace, Conversion.linear(transform), start)
