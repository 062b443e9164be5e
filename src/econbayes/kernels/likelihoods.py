"""A unit's likelihood, whichever kind of panel holds its data. The moves of units and populations call only these."""

from collections.abc import Callable

from econbayes.kernels import choice_units, normal_units
from econbayes.kernels.compiling import kernel_by_type
from econbayes.kernels.lanes import Lanes

AnyPanel = choice_units.ChoicePanel | normal_units.NormalPanel

log_likelihood: Callable[..., Lanes] = kernel_by_type(
    {choice_units.ChoicePanel: choice_units.log_likelihood, normal_units.NormalPanel: normal_units.log_likelihood}
)
rough_force: Callable[..., object] = kernel_by_type(
    {choice_units.ChoicePanel: choice_units.rough_force, normal_units.NormalPanel: normal_units.log_likelihood}
)
