"""A unit's likelihood, whichever kind of panel holds its data. The moves of units and populations call only these.

Here stands the one transform between a population and a likelihood. It exponentiates the constrained coefficients, and
may then multiply some by another: money values by the price's coefficient, or a first stage's by that of its shock.
"""

from typing import Any, NamedTuple

from econbayes.arrays import Array, Floats, Integers, Singles
from econbayes.kernels.jit.compiling import boolean, inline_kernel, kernel, kernel_by_type
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import Lanes, aligned_zeros, exp, lanes
from econbayes.kernels.likelihoods import callback, choices, normal, rows

# A constrained coefficient is exp(LOG_SCALE · θ). The default priors on θ then suit a logarithm too.
LOG_SCALE = 0.5


@by_reference
class ConstrainedPanel(NamedTuple):
    data: choices.ChoicePanel | rows.RowPanel | callback.CallbackPanel
    constrained: Integers  # the positions of those terms, if any
    multiplier: int = -1  # the position of a term that multiplies others, if any
    first_product: int = 0  # those are all others from this position on


@by_reference
class Workspace(NamedTuple):
    data: Any
    natural: Floats  # (term, lane): the coefficients that multiply the columns
    factors: Floats  # the same before any product


def new_workspace(panel: ConstrainedPanel, n_terms: int) -> Workspace:
    return Workspace(panel.data.new_workspace(), aligned_zeros((n_terms,)), aligned_zeros((n_terms,)))


AnyPanel = ConstrainedPanel | normal.NormalPanel
_KINDS = {choices.ChoicePanel: choices, rows.RowPanel: rows, callback.CallbackPanel: callback}
_evaluate_data = kernel_by_type({kind: module.evaluate for kind, module in _KINDS.items()})
_information_of_data = kernel_by_type({kind: module.compute_information for kind, module in _KINDS.items()})


@inline_kernel
def fill_natural(panel: ConstrainedPanel, coef: Floats, work: Workspace) -> None:
    latent, natural, factors = lanes(coef), lanes(work.natural), lanes(work.factors)
    for k in range(len(coef)):
        natural[k] = latent[k]
    for at in range(len(panel.constrained)):
        natural[panel.constrained[at]] = exp(LOG_SCALE * latent[panel.constrained[at]])
    for k in range(len(coef) if panel.multiplier >= 0 else 0):
        factors[k] = natural[k]
        if k >= panel.first_product and k != panel.multiplier:
            natural[k] *= natural[panel.multiplier]


@inline_kernel
def chain_to_latent(panel: ConstrainedPanel, work: Workspace, slopes: Array) -> None:
    """From slopes by the natural coefficients to those by the latent ones."""
    gradient, factors = lanes(slopes), lanes(work.factors if panel.multiplier >= 0 else work.natural)
    for k in range(panel.first_product, len(slopes) if panel.multiplier >= 0 else 0):
        if k != panel.multiplier:
            gradient[panel.multiplier] += gradient[k] * factors[k]
            gradient[k] *= factors[panel.multiplier]
    for at in range(len(panel.constrained)):
        gradient[panel.constrained[at]] *= LOG_SCALE * factors[panel.constrained[at]]


@kernel
def _evaluate(panel: ConstrainedPanel, block: int, coef: Floats, work: Workspace, out: Singles, exactly: bool) -> Lanes:
    is_linear = len(panel.constrained) == 0 and panel.multiplier < 0
    if exactly or not is_linear:
        fill_natural(panel, coef, work)
    value: Lanes = _evaluate_data(panel.data, block, coef if is_linear else work.natural, work.data, out, exactly)
    chain_to_latent(panel, work, out)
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
    information = lanes(out)
    for side in range(2 if len(panel.constrained) or panel.multiplier >= 0 else 0):  # the rows, and then the columns
        for i in range(len(out)):
            for j in range(i):
                below = information[i, j]
                information[i, j] = information[j, i] if side else below
                information[j, i] = below
        for i in range(len(out)):
            chain_to_latent(panel, work, out[i])
