"""The pooled logit's chains: its target, and the mode and curvature that give their metric."""

from collections.abc import Callable

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.inference.sampler import Start
from econbayes.kernels.jit.simd import WIDTH
from econbayes.kernels.likelihoods.choices import ChoicePanel
from econbayes.kernels.likelihoods.panels import new_workspace
from econbayes.kernels.pooled.logit import PooledTarget
from econbayes.models.choice.packing import LogitPacker
from econbayes.models.choice.tasks import Tasks
from econbayes.models.hmc_sampler import Conversion, HmcChain, Surface, hmc_chains
from econbayes.models.lane_layout import LaneLayout, pack_choices, pack_initial_conditions
from econbayes.models.laplace import Laplace, find_mode
from econbayes.models.population.latent_scale import LatentScale
from econbayes.priors.resolved import ResolvedNormal

_TASKS_A_LANE = 16  # keeps a block in the processor's cache


def pooled_chains(
    tasks: Tasks, weights: Floats, packer: LogitPacker, scale: LatentScale, prior: ResolvedNormal, start: Start
) -> list[HmcChain]:
    """`weights` are the units'."""
    transform, (mean, precision) = packer.transform, prior.standard(scale.transform, scale.origin)
    (differences, n_rejected), by_task = tasks.differences(), weights[tasks.choices.unit_of_task]
    n_lanes = WIDTH * -(-len(n_rejected) // (WIDTH * _TASKS_A_LANE))
    lane_of_task = tasks.choices.unit_of_task if np.ptp(weights) else np.arange(len(n_rejected)) % n_lanes
    panel, lane_layout = pack_choices(differences, transform, n_rejected, lane_of_task)
    initial = pack_initial_conditions(tasks.initial(transform), unit_layout := LaneLayout(np.zeros(len(weights))))
    by_lane = lane_layout.to_lanes(weights if np.ptp(weights) else np.ones(len(lane_layout.block)))
    by_lane, whole = np.vstack([by_lane, unit_layout.to_lanes(weights)]), packer.constrain(ChoicePanel(panel, initial))
    targets = [PooledTarget(whole, by_lane, mean, precision, new_workspace(whole, len(mean))) for _ in start.seeds]
    density: Callable[[Floats], float]
    if scale.constraints or packer.coding.first_stage:
        density, laplace = (surface := Surface(targets[0])).density, surface.peak_from(np.zeros(len(mean)))
    else:
        used = n_rejected > 0
        density, laplace = _peak(differences @ transform, n_rejected[used], by_task[used], mean, precision)
    linear = Conversion.linear(scale.transform, scale.origin)
    conversion = Conversion(
        lambda draws: {"coef": scale.natural(linear.to_user(draws)["coef"])},
        lambda named: linear.from_user({"coef": scale.latent(named["coef"])}),
    )
    return hmc_chains(targets, density, laplace, conversion, start)


def _peak(
    differences: Floats, sizes: Integers, by_task: Floats, mean: Floats, precision: Floats
) -> tuple[Callable[[Floats], float], Laplace]:
    """Where utility is linear, by exact derivatives. A metric can do without any sum over the first state."""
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

    return density, find_mode(density, slopes, np.zeros(len(mean)))
