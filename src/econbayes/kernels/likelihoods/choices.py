"""A unit's whole choice likelihood: its logit, with constrained coefficients and an unseen first state if it has them.

Both extras are decided at run time, so that every hierarchical logit shares one compiled sampler.
"""

from typing import NamedTuple

from econbayes.arrays import Floats, Integers, Singles
from econbayes.kernels.jit.compiling import boolean, inline_kernel, kernel
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import Lanes, aligned_zeros, double, exp, lanes
from econbayes.kernels.likelihoods import logit
from econbayes.kernels.likelihoods.initial_conditions import InitialConditions, add_initial_conditions, new_scratch

# A constrained coefficient is exp(LOG_SCALE · θ). The default priors on θ then suit a logarithm too.
LOG_SCALE = 0.5


@by_reference
class ChoicePanel(NamedTuple):
    tasks: logit.Panel
    initial: InitialConditions
    constrained: Integers  # the positions of those terms


@by_reference
class Workspace(NamedTuple):
    tasks: logit.Workspace
    initial: Floats
    natural: Floats  # (term, lane): the coefficients that multiply the columns


def new_workspace(panel: ChoicePanel) -> Workspace:
    natural = aligned_zeros(panel.tasks.differences.shape[1:2])
    return Workspace(logit.new_workspace(panel.tasks), new_scratch(panel.initial), natural)


@inline_kernel
def _evaluate(panel: ChoicePanel, block: int, coef: Floats, work: Workspace, out: Singles, exactly: bool) -> Lanes:
    latent, natural, gradient, value = lanes(coef), lanes(work.natural), lanes(out), double(0.0)
    for k in range(len(coef)):
        natural[k] = latent[k]
    for at in range(len(panel.constrained)):
        natural[panel.constrained[at]] = exp(LOG_SCALE * latent[panel.constrained[at]])
    if exactly:
        value = logit.log_likelihood(panel.tasks, block, work.natural, work.tasks, out)
    else:
        logit.rough_gradient(panel.tasks, block, work.natural, work.tasks, out)
    if len(panel.initial.layout):
        value += add_initial_conditions(panel.initial, block, work.natural, work.initial, out, exactly)
    for at in range(len(panel.constrained)):
        gradient[panel.constrained[at]] *= LOG_SCALE * natural[panel.constrained[at]]
    return value


@kernel
def log_likelihood(panel: ChoicePanel, block: int, coef: Floats, work: Workspace, out: Singles) -> Lanes:
    """The log likelihood at `coef`. Writes its gradient to `out`."""
    return _evaluate(panel, block, coef, work, out, boolean(True))


@kernel
def rough_gradient(panel: ChoicePanel, block: int, coef: Floats, work: Workspace, out: Singles) -> None:
    _evaluate(panel, block, coef, work, out, boolean(False))


@kernel
def compute_information(panel: ChoicePanel, block: int, work: Workspace, out: Floats) -> None:
    """Write the lower triangle of the logit's information on the latent coefficients of the last `log_likelihood`."""
    logit.compute_information(panel.tasks, block, work.tasks, out)
    information, natural = lanes(out), lanes(work.natural)
    for at in range(len(panel.constrained)):
        k = panel.constrained[at]
        slope = LOG_SCALE * natural[k]
        information[k, k] *= slope
        for j in range(len(out)):
            information[max(j, k), min(j, k)] *= slope
