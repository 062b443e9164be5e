"""From a sampler's standard coordinates to the user's coefficients, through any constraints."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.data.scaling import standardise
from econbayes.kernels.likelihoods.panels import LOG_SCALE
from econbayes.models.population.constraints import Constraints, Orders, Signs, find_constraints, find_price
from econbayes.models.population.slopes import Design

_TYPICAL_STEP = 0.5  # the default prior's median for a constrained coefficient, in standard coordinates


class Structure(NamedTuple):
    """What the user asks of a population."""

    components: int
    common: str | Collection[str] | None
    signs: Signs = None
    order: Orders = None
    exempt: Sequence[str] = ()  # terms that no constraint reaches
    is_independent: bool = False
    wtp: str | None = None  # the price, if utility is in money


class LatentScale(NamedTuple):
    """The user's latent coefficients are origin + transform · the standard ones."""

    origin: Floats
    transform: Floats
    constraints: Constraints | None = None

    def natural(self, latent: Floats) -> Floats:
        return self.constraints.natural(latent) if self.constraints else latent

    def latent(self, natural: Floats) -> Floats:
        return self.constraints.latent(natural) if self.constraints else natural

    def columns(self) -> tuple[Floats, Floats, Integers]:
        """The maps from the user's columns to the sampler's and to an offset, and which terms are constrained."""
        columns, free = self.transform.copy(), self.origin.copy()
        if not self.constraints:
            return columns, free, np.zeros(0, np.int64)
        bound, steps = self.constraints.positions, self.constraints.steps
        columns[bound, bound], free[bound] = np.exp(self.origin[bound]), 0
        columns, free = steps.T @ columns, free @ steps
        if (price := self.constraints.price) is not None:  # an offset in money is a part of the price's column
            columns[:, price], free = free - np.eye(len(free))[price], 0 * free
            columns *= np.exp(self.origin[price])
        return columns, free, bound


def find_scale(
    structure: Structure,
    design: Design,
    root: Floats,
    plain: LatentScale,
    common: Sequence[int] = (),
    unit: float = 1.0,
    is_stated: bool = False,
    keeps_terms: bool = False,
) -> LatentScale:
    """`plain` is what it would be without constraints, and `is_stated` is as `apart` in `standardise`.

    With `keeps_terms`, every free latent coefficient is the user's own, as a stated prior needs.
    """
    names, origin, signs = design.names, plain.origin.copy(), structure.signs
    price = None if structure.wtp is None else find_price(structure.wtp, signs, design)
    if not (signs or structure.order or price is not None):
        return plain
    signs = signs if price is None else {**(signs or {}), names[price]: "+"}
    constraints = replace(find_constraints(signs, structure.order, design, structure.exempt), price=price)
    constraints.check_common(common, names)
    bound, steps, identity = constraints.positions, constraints.steps, np.eye(len(root))
    blocks = constraints.blocks(design.blocks)
    transform = unit * standardise(root @ steps.T, blocks, names, common, is_stated, bound.tolist())
    # What standardising moves from a constrained column to simpler ones, such as the mean price to the outside
    # constant, is linear in the natural coefficient. It joins the steps.
    sizes, moved = transform[bound, bound], identity.copy()
    if not keeps_terms:
        moved[:, bound] = transform[:, bound] / sizes
    if price is not None:  # in money, that is the mean price itself, and all else is over the typical scale
        moved[:, price], size = identity[price], transform[price, price]
        origin -= transform[:, price] / size
        sizes = np.where(bound == price, sizes, sizes / (_TYPICAL_STEP * size))
        transform /= _TYPICAL_STEP * size
    transform[:, bound], origin[bound] = LOG_SCALE * identity[:, bound], np.log(_TYPICAL_STEP * sizes)
    return LatentScale(origin, transform, replace(constraints, steps=moved.T @ steps))
