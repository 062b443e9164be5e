"""What a control function adds to a logit: the prior of its first stage, and the product in its likelihood."""

from dataclasses import replace

import numpy as np

from econbayes.arrays import Floats
from econbayes.data.choice.first_stage import FirstStage
from econbayes.errors import ModelError
from econbayes.inference.sampler import Arrays
from econbayes.priors.resolved import ResolvedNormal


def first_stage_origin(stage: FirstStage | None, size: int) -> Floats:
    return np.r_[np.zeros(size - len(stage.mean)), stage.mean] if stage else np.zeros(size)


def with_first_stage(prior: ResolvedNormal, stage: FirstStage | None, origin: Floats) -> ResolvedNormal:
    """Whatever was stated, the first stage's prior is its posterior given the endogenous attribute alone."""
    if not stage:
        return prior
    if prior.flat or not np.array_equal(origin[(first := -len(stage.mean)) :], stage.mean):
        raise ModelError("A control function takes no flat prior, and its first stage takes no constraint.")
    root = np.pad(prior.part(np.arange(len(origin) + first)).root, (0, -first))
    root[first:, first:] = stage.root
    return replace(prior, mean=np.r_[prior.mean[:first], stage.mean], root=root, stated=False)


def without_first_stage(draws: Arrays, stage: FirstStage) -> Arrays:
    """Held at its mean, since that prior comes from the data, and should not count as a prior's influence."""
    held = {name: draws[name].copy() for name in ("coef", "component_mean", "latent_mean") if name in draws}
    for values in held.values():
        values[..., -len(stage.mean) :] = stage.mean
    return {**draws, **held}
