"""What absorbed fixed effects change in a linear model. With flat priors on them, they integrate out exactly."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce

import numpy as np

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.fixed_effects import FixedEffects
from econbayes.data.formulas.coding import Coding
from econbayes.data.rows import Rows
from econbayes.errors import ModelError, listing

Effects = Sequence[Sequence[str]]  # the columns of each
# For a run of rows: their columns, and the mean (row, 1) and the variance over σ² that their fixed effects add.
LinearPart = Callable[[slice], tuple[Floats, Floats, Floats]]


def columns_of(effects: Effects) -> list[str]:
    return [name for effect in effects for name in effect]


def names_of(effects: Effects) -> list[str]:
    return list(map("^".join, effects))


def lacks_level(effects: Effects, rows: Rows, remedy: str | None) -> Flags:
    return reduce(
        np.logical_or, (rows.lacks_group(name, remedy) for name in columns_of(effects)), np.zeros(len(rows), bool)
    )


class Absorption(FixedEffects):
    @cached_property
    def degrees(self) -> Floats:
        """Each row's share of the errors' degrees of freedom."""
        left = 1 - self.leverage()
        return np.asarray(left * (self.n_rows - self.rank) / left.sum())

    def inflation(self, clusters: Integers | None) -> float:
        """Of the scores' variance, for what the effects have taken from the residuals."""
        return self.n_rows / (self.n_rows - self.rank_across(clusters))

    def linear_part(self, rows: Rows, design: Coding, matrix: Floats, outcome: Floats) -> LinearPart:
        """The effects are linear in the coefficients, and so change the columns. The last two are the fitted data's."""
        codes = self.codes_of(rows)
        fitted = np.column_stack([self.fitted(column, codes) for column in (*matrix.T, outcome)])
        leverage = self.leverage(codes)[:, None]
        return lambda piece: (rows.matrix([design], piece) - fitted[piece, :-1], fitted[piece, -1:], leverage[piece])


def check_not_absorbed(raw: Floats, within: Floats, names: Sequence[str], effects: Effects) -> None:
    is_absorbed = within.std(axis=0) <= 1e-7 * raw.std(axis=0) + 1e-14 * np.abs(raw[0])
    if lost := list(dict.fromkeys(name for name, absorbed in zip(names, is_absorbed, strict=True) if absorbed)):
        raise ModelError(
            f"The fixed effects {listing(names_of(effects))} absorb {listing(lost)}: nothing is left of it once "
            f"they are taken out. Remove that, or let the effects vary about a mean with (1 | {effects[0][0]})."
        )
