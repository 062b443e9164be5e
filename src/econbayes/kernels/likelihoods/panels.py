"""A unit's likelihood, whichever kind of panel holds its data. The moves of units and populations call only these."""

from collections.abc import Callable

from econbayes.kernels.jit.compiling import kernel_by_type
from econbayes.kernels.jit.simd import Lanes
from econbayes.kernels.likelihoods import choices as choice_units
from econbayes.kernels.likelihoods import normal as normal_units

AnyPanel = choice_units.ChoicePanel | normal_units.NormalPanel

log_likelihood: Callable[..., Lanes] = kernel_by_type(
    {choice_units.ChoicePanel: choice_units.log_likelihood, normal_units.NormalPanel: normal_units.log_likelihood}
)
rough_gradient: Callable[..., object] = kernel_by_type(
    {choice_units.ChoicePanel: choice_units.rough_gradient, normal_units.NormalPanel: normal_units.log_likelihood}
)
