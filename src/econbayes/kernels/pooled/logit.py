"""The log posterior of the pooled logit. Its tasks are dealt across the lanes, which all hold the same β."""

from typing import Any, NamedTuple

from econbayes.arrays import Floats
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import blank, blank_singles, lanes, total
from econbayes.kernels.likelihoods.initial_conditions import add_initial_conditions
from econbayes.kernels.likelihoods.logit import log_likelihood, rough_gradient
from econbayes.kernels.likelihoods.panels import Workspace, chain_to_latent, fill_natural
from econbayes.kernels.math.linalg import add_normal_gradient


@by_reference
class PooledTarget(NamedTuple):
    panel: Any  # a `ConstrainedPanel` of choices, whose initial conditions are in blocks of their own
    weight: Floats  # (block, lane): of the tasks' blocks, and then of those
    prior_mean: Floats
    prior_precision: Floats
    work: Workspace  # of one chain


def evaluate(target: PooledTarget, coef: Floats, gradient: Floats, exactly: bool) -> float:
    """Write the posterior's gradient. If `exactly`, return its log density."""
    sums, by_lane, work = blank(len(coef)), blank_singles(len(coef)), target.work
    tasks, initial, density = target.panel.data.tasks, target.panel.data.initial, 0.0
    for k in range(len(coef)):
        lanes(sums)[k] = coef[k]
    fill_natural(target.panel, sums, work)
    for k in range(len(coef)):
        lanes(sums)[k] = 0.0
    n_blocks = len(tasks.block_slots)
    for block in range(n_blocks + len(initial.layout)):
        weight = lanes(target.weight)[block]
        if block >= n_blocks:
            for k in range(len(coef)):
                lanes(by_lane)[k] = 0.0
            value = add_initial_conditions(initial, block - n_blocks, work.natural, work.data.initial, by_lane, exactly)
            density += total(weight * value)
        elif exactly:
            density += total(weight * log_likelihood(tasks, block, work.natural, work.data.tasks, by_lane))
        else:
            rough_gradient(tasks, block, work.natural, work.data.tasks, by_lane)
        for k in range(len(coef)):
            lanes(sums)[k] += weight * lanes(by_lane)[k]
    chain_to_latent(target.panel, work, sums)
    for k in range(len(coef)):
        gradient[k] = total(lanes(sums)[k])
    return density + add_normal_gradient(gradient, target.prior_precision, target.prior_mean, coef)
