"""A shard: some units' data and all that one chain knows of them, and the operations that a sweep asks of it."""

from enum import IntEnum, auto
from typing import Any, NamedTuple

from econbayes.arrays import Array, Floats, Singles
from econbayes.kernels.hierarchical.recording import UnitRecord
from econbayes.kernels.hierarchical.units import Units
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.likelihoods.panels import AnyPanel


class Operation(IntEnum):
    """Each gets the population, a number and an array, of which it may need none, and returns sums over the units."""

    LABELS = auto()
    MOMENTS = auto()
    EVALUATE = auto()
    JUMP = auto()
    HOLD = auto()
    INFORMATION = auto()
    CARRY_DEVIATIONS = auto()
    CARRY_SHARED = auto()
    COMMIT = auto()
    RECORD = auto()
    # Of a logit:
    APPROXIMATE = auto()
    MOVE = auto()
    # Of a regression:
    VARIANCES = auto()
    EVIDENCE = auto()
    SET_COMMON = auto()
    SQUARES = auto()
    LOG_SQUARES = auto()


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
    """Where the units stand while a population move carries them. Nothing in it outlives the move."""

    deviations: Floats  # (block, varying term + 1, lane): the standardised deviation z, then a one
    coef: Floats
    likelihood: Likelihood


@by_reference
class Shard(NamedTuple):
    panel: AnyPanel
    work: Any  # the likelihood's scratch space
    units: Units
    likelihood: Likelihood  # NaN until it has been computed
    tuning: UnitTuning
    trial: Trial
    record: UnitRecord
