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


def pooled_chains(
    tasks: Tasks, weights: Floats, transform: Floats, mean: Floats, precision: Floats, start: Start
) -> list[HmcChain]:
    """`weights` are the units'. The mode leaves out any sum over the first state, which a metric can do without."""
    (differences, n_rejected), by_task = tasks.differences(), weights[tasks.choices.unit_of_task]
    n_lanes = WIDTH * -(-len(n_rejected) // (WIDTH * _TASKS_A_LANE))
    lane_of_task = tasks.choices.unit_of_task if np.ptp(weights) else np.arange(len(n_rejected)) % n_lanes
    panel, lane_layout = pack_choices(differences, transform, n_rejected, lane_of_task)
    initial = pack_initial_conditions(tasks.initial(transform), unit_layout := LaneLayout(np.zeros(len(weights))))
    by_lane = lane_layout.to_lanes(weights if np.ptp(weights) else np.ones(len(lane_layout.block)))
    by_lane, by_task = np.vstack([by_lane, unit_layout.to_lanes(weights)]), by_task[n_rejected > 0]
    differences, sizes = differences @ transform, n_rejected[n_rejected > 0]
    starts = np.cumsum(sizes) - sizes

    def log_odds(coef: Floats) -> Floats:
        return np.asarray(np.logaddexp(0, np.logaddexp.reduceat(differences @ coef, starts)))

    def density(coef: Floats) -> float:
        return float(-log_odds(coef) @ by_task - (coef - mean) @ precision @ (coef - mean) / 2)

    def slopes(coef: Floats) -> tuple[Floats, Floats]:
        weighted = differences * np.exp(differences @ coef - np.repeat(log_odds(coef), sizes))[:, None]
        expected = np.add.reduceat(weighted, starts)
        information = weighted.T * np.repeat(by_task, sizes) @ differences - expected.T * by_task @ expected
        return precision @ (mean - coef) - by_task @ expected, information + precision

    laplace = find_mode(density, slopes, np.zeros(len(mean)))
    targets = [
        PooledTarget(panel, initial, by_lane, mean, precision, new_workspace(panel), new_scratch(initial))
        for _ in start.seeds
    ]
    return hmc_chains(targets, density, laplace, Conversion.linear(transform), start)
