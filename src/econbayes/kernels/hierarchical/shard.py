"""A shard: some units' data and all that one chain knows of them."""

from typing import Any, NamedTuple

from econbayes.arrays import Array, Floats, Singles
from econbayes.kernels.hierarchical.recording import UnitRecord
from econbayes.kernels.hierarchical.units import Units
from econbayes.kernels.jit.references import by_reference


@by_reference
class Likelihood(NamedTuple):
    """Each unit's log likelihood and gradient at some coefficients."""

    value: Floats  # (block, lane)
    gradient: Singles  # (block, term, lane)


@by_reference
class UnitTuning(NamedTuple):
    information: Array  # (block, term, term, lane): H
    slope: Array  # (block, term, lane)
    step: Floats  # (block, lane)


@by_reference
class Trial(NamedTuple):
    """Where the units stand during an interweaving move. Nothing in it outlives the move."""

    deviations: Floats  # (block, feature, lane): the standardised z, then a one; in the joint move also the covariates
    momentum: Floats  # (block, entry of z, lane): of z, which only the joint move has
    coef: Floats
    likelihood: Likelihood


@by_reference
class Shard(NamedTuple):
    panel: Any  # of any kind in `likelihoods.panels`
    work: Any  # the likelihood's scratch space
    units: Units
    likelihood: Likelihood  # NaN until it has been computed
    tuning: UnitTuning
    trial: Trial
    record: UnitRecord
    common: Any = None  # `CommonRows`, where the units hold only the coefficients that vary
