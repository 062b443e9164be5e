"""A unit's likelihood, whichever kind of panel holds its data. The moves of units and populations call only these.

Here stands the one transform between a population and a likelihood, which exponentiates the constrained coefficients.
Where utility is in money, it then multiplies all the others by the price's.
"""

from typing import Any, NamedTuple

from econbayes.arrays import Array, Floats, Integers, Singles
from econbayes.kernels.jit.compiling import boolean, inline_kernel, kernel, kernel_by_type
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.jit.simd import Lanes, double, exp, lanes
from econbayes.kernels.likelihoods import callback, choices, normal, rows

# A constrained coefficient is exp(LOG_SCALE · θ). The default priors on θ then suit a logarithm too.
LOG_SCALE = 0.5


@by_reference
class ConstrainedPanel(NamedTuple):
    data: choices.ChoicePanel | rows.RowPanel | callback.CallbackPanel
    constrained: Integers  # the positions of those terms, if any
    price: int = -1  # the position of that one of them which multiplies the others, if any


@by_reference
class Workspace(NamedTuple):
    data: Any
    natural: Floats  # (term, lane): the coefficients that multiply the columns


AnyPanel = ConstrainedPanel | normal.NormalPanel
_KINDS = {choices.ChoicePanel: choices, rows.RowPanel: rows, callback.CallbackPanel: callback}
_evaluate_data = kernel_by_type({kind: module.evaluate for kind, module in _KINDS.items()})
_information_of_data = kernel_by_type({kind: module.compute_information for kind, module in _KINDS.items()})


@kernel
def _leave_money(price: int, coef: Floats) -> None:
    natural = lanes(coef)
    for k in range(len(coef)):
        if k != price:
            natural[k] *= natural[price]


@kernel
def _money_slope(panel: ConstrainedPanel, coef: Floats, k: int) -> Lanes:
    """Of a natural coefficient by its own latent one."""
    for at in range(len(panel.constrained)):
        if panel.constrained[at] == k:
            return LOG_SCALE * lanes(coef)[k]
    return lanes(coef)[panel.price]


@kernel
def _chain_money(panel: ConstrainedPanel, coef: Floats, slopes: Array) -> None:
    """From slopes by the natural coefficients to those by the latent ones."""
    gradient, along = lanes(slopes), double(0.0)
    for k in range(len(coef)):
        along += gradient[k] * lanes(coef)[k]
        gradient[k] *= _money_slope(panel, coef, k)
    gradient[panel.price] = LOG_SCALE * along


@kernel
def _chain_money_twice(panel: ConstrainedPanel, coef: Floats, out: Floats) -> None:
    """The same for the rows and the columns of a lower triangle."""
    information = lanes(out)
    for side in range(2):
        for i in range(len(out)):
            for j in range(i):
                below = information[i, j]
                information[i, j] = information[j, i] if side else below
                information[j, i] = below
        for i in range(len(out)):
            _chain_money(panel, coef, out[i])


@inline_kernel
def _evaluate(panel: ConstrainedPanel, block: int, coef: Floats, work: Workspace, out: Singles, exactly: bool) -> Lanes:
    latent, natural, gradient = lanes(coef), lanes(work.natural), lanes(out)
    for k in range(len(coef)):
        natural[k] = latent[k]
    for at in range(len(panel.constrained)):
        natural[panel.constrained[at]] = exp(LOG_SCALE * latent[panel.constrained[at]])
    if panel.price >= 0:
        _leave_money(panel.price, work.natural)
    value: Lanes = _evaluate_data(panel.data, block, work.natural, work.data, out, exactly)
    if panel.price >= 0:
        _chain_money(panel, work.natural, out)
    else:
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
    if panel.price >= 0:
        _chain_money_twice(panel, work.natural, out)
        return
    information, natural = lanes(out), lanes(work.natural)
    for at in range(len(panel.constrained)):
        k = panel.constrained[at]
        slope = LOG_SCALE * natural[k]
        information[k, k] *= slope
        for j in range(len(out)):
            information[max(j, k), min(j, k)] *= slope
