"""The log posterior of the pooled logit. Its tasks are dealt across the lanes, which all hold the same β."""

from typing import NamedTuple

from econbayes.arrays import Floats
from econbayes.kernels.first_state import Openings, add_first_state
from econbayes.kernels.lanes import blank, blank_singles, double, lanes, total
from econbayes.kernels.linalg import add_normal_force
from econbayes.kernels.logit import Panel, Workspace, log_likelihood, rough_force
from econbayes.kernels.references import by_reference


@by_reference
class PooledTarget(NamedTuple):
    panel: Panel
    openings: Openings  # in blocks of their own
    prior_mean: Floats
    prior_precision: Floats
    work: Workspace  # this and the next belong to one chain
    scratch: Floats


def evaluate(target: PooledTarget, coef: Floats, force: Floats, exactly: bool) -> float:
    """Write the posterior's force. If `exactly`, return its log density."""
    spread, by_lane = blank(len(coef)), blank_singles(len(coef))
    work, scratch = target.work, target.scratch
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
