"""A unit's whole choice likelihood: its logit, and its initial conditions if it has loyalty.

That is decided at run time, so that every hierarchical logit shares one compiled sampler.
"""

from typing import NamedTuple

from econbayes.arrays import Floats, Singles
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import Lanes, double
from econbayes.kernels.likelihoods import logit
from econbayes.kernels.likelihoods.initial_conditions import InitialConditions, add_initial_conditions, new_scratch


@by_reference
class ChoicePanel(NamedTuple):
    tasks: logit.Panel
    initial: InitialConditions

    def new_workspace(self) -> "ChoiceWorkspace":
        return ChoiceWorkspace(logit.new_workspace(self.tasks), new_scratch(self.initial))


@by_reference
class ChoiceWorkspace(NamedTuple):
    tasks: logit.Workspace
    initial: Floats


def evaluate(panel: ChoicePanel, block: int, coef: Floats, work: ChoiceWorkspace, out: Singles, exactly: bool) -> Lanes:
    value = double(0.0)
    if exactly:
        value = logit.log_likelihood(panel.tasks, block, coef, work.tasks, out)
    else:
        logit.rough_gradient(panel.tasks, block, coef, work.tasks, out)
    if len(panel.initial.layout):
        value += add_initial_conditions(panel.initial, block, coef, work.initial, out, exactly)
    return value


def compute_information(panel: ChoicePanel, block: int, coef: Floats, work: ChoiceWorkspace, out: Floats) -> None:
    logit.compute_information(panel.tasks, block, work.tasks, out)
