"""The control function for an endogenous attribute, as in `brand + [price ~ cost]`.

    price = z′π + η        utility = x′β + ρ η + a logit error

Here z has a constant, the terms that do not use the price, and the instruments. Under a flat prior the prices alone
give π a posterior about π̂, and that serves as its prior in the model of choices, so the two are estimated jointly.
The design gains the columns η̂ and −z, whose coefficients are ρ and ρ (π − π̂).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Floats
from econbayes.data.columns import LAST_CHOICE, Locator
from econbayes.data.formulas.coding import Block, Coding
from econbayes.data.formulas.formula import Formula, find_instruments, split_equation
from econbayes.data.scaling import dependent_columns, mean_square_root, triangular_root
from econbayes.errors import DataError, ModelError, listing


class InstrumentedFormula(Formula):
    """Its terms are those of utility, with the endogenous one in the place of the brackets."""

    def __init__(self, text: str) -> None:
        masked, (found, *others) = find_instruments(text)
        (start, end), self.stated = found.span(), text
        endogenous, self.instruments = split_equation(text[start + 1 : end - 1], several=True)
        is_added = masked[:start].strip()[-1:] in "+" and masked[end:].strip()[:1] in "+"
        if others or not is_added or [*map(len, endogenous.terms.values())] != [1] or not self.instruments.terms:
            raise ModelError(
                "A logit takes one endogenous attribute, added with its instruments as in 'brand + [price ~ cost]'. "
                "Its interactions are terms of their own."
            )
        super().__init__(text[:start] + endogenous.text.strip() + text[end:])
        self.endogenous = endogenous
        if shared := [name for name in self.instruments.columns if name in (*endogenous.columns, LAST_CHOICE)]:
            raise ModelError(f"An instrument cannot depend on {listing(shared)}.")


@dataclass(frozen=True)
class FirstStage:
    instruments: Coding
    names: list[str]  # of ρ, and then of π
    endogenous: int  # among the design's columns, of which the first is a constant
    regressors: list[int]  # z, among those columns followed by the instruments'
    mean: Floats  # π̂
    root: Floats  # of its covariance
    strength: float  # the instruments' F
    sd: float  # of η

    @classmethod
    def learn(
        cls, formula: InstrumentedFormula, coding: Coding, design: Floats, columns: pd.DataFrame, locate: Locator
    ) -> Self:
        """`design` has the rows of the products, and `columns` their instruments."""
        instruments, (term,) = Coding.learn(formula.instruments, columns, True), formula.endogenous.terms
        if term not in coding.names:
            raise ModelError(f"The endogenous attribute {term!r} must be one column of numbers, and not a factor.")
        tainted = {*formula.endogenous.columns, LAST_CHOICE}
        exogenous = [column for block in coding.blocks if not block.ingredients & tainted for column in block.columns]
        values = np.hstack([design, instruments.matrix(columns, locate)[:, 1:]])
        kept, endogenous = [*exogenous, *range(design.shape[1], values.shape[1])], coding.names.index(term)
        offers = _counted_once(values[:, [*kept, endogenous]])
        root, names = mean_square_root(offers), [*coding.names, *instruments.names[1:]]
        while (weights := dependent_columns(root[:, :-1], 1e-7)) is not None:
            root = np.delete(root, at := np.flatnonzero(weights)[-1], axis=1)
            kept.pop(at)
        if not (count := sum(column >= design.shape[1] for column in kept)):
            raise ModelError(f"The instruments of {term!r} are combinations of the other terms, so they tell nothing.")
        triangle, df = triangular_root(root), len(offers) - len(kept)
        if df < 3 or abs(triangle[-1, -1]) < 1e-7 * offers[:, -1].std():
            raise DataError(f"The instruments and the other terms fix {term!r} exactly, so it has no shock.")
        inverse, noise = np.linalg.inv(triangle[:-1, :-1]), abs(triangle[-1, -1])
        strength = df * (triangle[-1 - count : -1, -1] ** 2).sum() / count / noise**2
        labels = [f"shock({term})", *(f"{term}~{names[column]}" for column in kept)]
        # With σ integrated out π is Student's t, which is taken as a normal of the same variance.
        spread = inverse * noise / np.sqrt(df - 2)
        return cls(
            instruments, labels, endogenous, kept, inverse @ triangle[:-1, -1], spread, float(strength), float(noise)
        )

    def columns(self, design: Floats, columns: pd.DataFrame, locate: Locator) -> Floats:
        regressors = np.hstack([design, self.instruments.matrix(columns, locate)[:, 1:]])[:, self.regressors]
        return np.column_stack([design[:, self.endogenous] - regressors @ self.mean, -regressors])

    def blocks(self, first: int) -> Sequence[Block]:
        """Given a `root` with π's precision, these make π's standard coordinates those of its prior."""
        shock, stage = self.names[0], f"{self.names[1].partition('~')[0]}~"
        columns = list(range(first + 1, first + len(self.names)))
        return [
            Block(shock, [first], ingredients=frozenset({shock})),
            Block(stage, columns, ingredients=frozenset({stage}), balance=self.root),
        ]

    def shock_sd(self, coef: Floats) -> float:
        """Of ρ η, at the mean of these draws (…, term)."""
        return float(abs(coef[..., -len(self.names)].mean()) * self.sd)

    def in_utility(self, coef: Floats) -> Floats:
        result, first = np.array(coef, dtype=float), -len(self.mean)
        result[..., first:] = result[..., [first - 1]] * (result[..., first:] - self.mean)
        return result

    def to_record(self) -> dict[str, Any]:
        arrays = {"mean": self.mean.tolist(), "root": self.root.tolist()}
        return vars(self) | arrays | {"instruments": self.instruments.to_record()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        arrays: dict[str, Any] = {name: np.array(record[name]) for name in ("mean", "root")}
        return cls(**{**record, **arrays, "instruments": Coding.from_record(record["instruments"])})


def _counted_once(rows: Floats) -> Floats:
    """Rows that agree in z and in the price, which comes last, are one offer that several units saw.

    Where the same z comes with other prices too, its values are few, and rows agree by chance.
    """
    table = pd.DataFrame(rows)
    prices = table.groupby(list(table.columns[:-1]), sort=False)[table.columns[-1]]
    is_repeat: Flags = ((prices.cumcount() > 0) & (prices.transform("min") == prices.transform("max"))).to_numpy()
    return rows[~is_repeat]
