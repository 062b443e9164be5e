"""The log posterior of the pooled logit. Its tasks are dealt across the lanes, which all hold the same β."""

from typing import NamedTuple

from econbayes.arrays import Floats
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import blank, blank_singles, lanes, total
from econbayes.kernels.likelihoods.initial_conditions import InitialConditions, add_initial_conditions
from econbayes.kernels.likelihoods.logit import Panel, Workspace, log_likelihood, rough_gradient
from econbayes.kernels.math.linalg import add_normal_gradient


@by_reference
class PooledTarget(NamedTuple):
    panel: Panel
    initial: InitialConditions  # in blocks of their own
    weight: Floats  # (block, lane): of the tasks' blocks, and then of those
    prior_mean: Floats
    prior_precision: Floats
    work: Workspace  # this and the next belong to one chain
    scratch: Floats


def evaluate(target: PooledTarget, coef: Floats, gradient: Floats, exactly: bool) -> float:
    """Write the posterior's gradient. If `exactly`, return its log density."""
    spread, by_lane = blank(len(coef)), blank_singles(len(coef))
    work, scratch = target.work, target.scratch
    for k in range(len(coef)):
        lanes(spread)[k], gradient[k] = coef[k], 0.0
    density = add_normal_gradient(gradient, target.prior_precision, target.prior_mean, coef)
    n_blocks = len(target.panel.block_slots) - 1
    for block in range(n_blocks + len(target.initial.layout)):
        weight = lanes(target.weight)[block]
        if block >= n_blocks:
            for k in range(len(coef)):
                lanes(by_lane)[k] = 0.0
            value = add_initial_conditions(target.initial, block - n_blocks, spread, scratch, by_lane, exactly)
            density += total(weight * value)
        elif exactly:
            density += total(weight * log_likelihood(target.panel, block, spread, work, by_lane))
        else:
            rough_gradient(target.panel, block, spread, work, by_lane)
        for k in range(len(coef)):
            gradient[k] += total(weight * lanes(by_lane)[k])
    return density
