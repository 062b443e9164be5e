"""A unit's likelihood, whichever kind of panel holds its data. The moves of units and populations call only these.

Here stands the one transform between a population and a likelihood, which exponentiates the constrained coefficients.
"""

from typing import Any, NamedTuple

from econbayes.arrays import Floats, Integers, Singles
from econbayes.kernels.jit.compiling import boolean, inline_kernel, kernel, kernel_by_type
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import Lanes, exp, lanes
from econbayes.kernels.likelihoods import callback, choices, normal, rows

# A constrained coefficient is exp(LOG_SCALE · θ). The default priors on θ then suit a logarithm too.
LOG_SCALE = 0.5


@by_reference
class ConstrainedPanel(NamedTuple):
    data: choices.ChoicePanel | rows.RowPanel | callback.CallbackPanel
    constrained: Integers  # the positions of those terms, if any


@by_reference
class Workspace(NamedTuple):
    data: Any
    natural: Floats  # (term, lane): the coefficients that multiply the columns


AnyPanel = ConstrainedPanel | normal.NormalPanel
_KINDS = {choices.ChoicePanel: choices, rows.RowPanel: rows, callback.CallbackPanel: callback}
_evaluate_data = kernel_by_type({kind: module.evaluate for kind, module in _KINDS.items()})
_information_of_data = kernel_by_type({kind: module.compute_information for kind, module in _KINDS.items()})


@inline_kernel
def _evaluate(panel: ConstrainedPanel, block: int, coef: Floats, work: Workspace, out: Singles, exactly: bool) -> Lanes:
    latent, natural, gradient = lanes(coef), lanes(work.natural), lanes(out)
    for k in range(len(coef)):
        natural[k] = latent[k]
    for at in range(len(panel.constrained)):
        natural[panel.constrained[at]] = exp(LOG_SCALE * latent[panel.constrained[at]])
    value: Lanes = _evaluate_data(panel.data, block, work.natural, work.data, out, exactly)
    for at in range(len(panel.constrained)):
        gradient[panel.constrained[at]] *= LOG_SCALE * natural[panel.constrained[at]]
    return value


def _log_likelihood(panel: ConstrainedPanel, block: int, coef: Floats, work: Workspace, out: Singles) -> Lanes:
    return _evaluate(panel, block, coef, work, out, boolean(True))


def _rough_gradient(panel: ConstrainedPanel, block: int, coef: Floats, work: Workspace, out: Singles) -> None:
    _evaluate(panel, block, coef, work, out, boolean(False))


# Both write the gradient at `coef` to `out`.
log_likelihood = kernel_by_type({ConstrainedPanel: _log_likelihood, normal.NormalPanel: normal.log_likelihood})
rough_gradient = kernel_by_type({ConstrainedPanel: _rough_gradient, normal.NormalPanel: normal.log_likelihood})


@kernel
def compute_information(panel: Any, block: int, work: Workspace, out: Floats) -> None:
    """Write the lower triangle of the information on the latent coefficients of the last `log_likelihood`."""
    _information_of_data(panel.data, block, work.natural, work.data, out)
    information, natural = lanes(out), lanes(work.natural)
    for at in range(len(panel.constrained)):
        k = panel.constrained[at]
        slope = LOG_SCALE * natural[k]
        information[k, k] *= slope
        for j in range(len(out)):
            information[max(j, k), min(j, k)] *= slope
