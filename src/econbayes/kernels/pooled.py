"""The log posterior of the pooled logit. Its tasks are dealt across the lanes, which all hold the same β."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats
from econbayes.kernels.first_state import Openings, add_first_state, new_scratch
from econbayes.kernels.lanes import WIDTH, double, lanes, total
from econbayes.kernels.linalg import add_normal_force
from econbayes.kernels.logit import Panel, log_likelihood, new_workspace, rough_force


class PooledTarget(NamedTuple):
    panel: Panel
    openings: Openings  # in blocks of their own
    prior_mean: Floats
    prior_precision: Floats


def evaluate(target: PooledTarget, coef: Floats, force: Floats, exactly: bool) -> float:
    """Write the posterior's force. If `exactly`, return its log density."""
    spread, by_lane = np.empty((len(coef), WIDTH)), np.empty((len(coef), WIDTH), np.float32)
    work, scratch = new_workspace(target.panel), new_scratch(target.openings)
    for k in range(len(coef)):
        lanes(spread)[k], force[k] = coef[k], 0.0
    density, n_blocks = (
        add_normal_force(force, target.prior_precision, target.prior_mean, coef),
        len(target.panel.block_slots) - 1,
    )
    for block in range(n_blocks + len(target.openings.layout)):
        if block >= n_blocks:
            for k in range(len(coef)):
                lanes(by_lane)[k] = 0.0
            density += total(add_first_state(target.openings, block - n_blocks, spread, scratch, by_lane, exactly))
        elif exactly:
            density += total(log_likelihood(target.panel, block, spread, work, by_lane))
        else:
            rough_force(target.panel, block, spread, work, by_lane)
        for k in range(len(coef)):
            force[k] += total(double(lanes(by_lane)[k]))
    return density
