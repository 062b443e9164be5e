"""Sign and order constraints, as a change of coefficients.

Each constraint says that a combination of coefficients is positive: ±βₖ, or the step from one level to the next.
That combination takes the place of one coefficient, and its log is what the population makes normal.
In an interaction there is such a combination for each level of the other attributes.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Floats, Integers
from econbayes.data.columns import LAST_CHOICE, label_text
from econbayes.data.formulas.coding import Block
from econbayes.data.numerals import amounts
from econbayes.errors import ModelError, listing, suggestion
from econbayes.models.population.slopes import Combinations, Design, Interactions, Slopes, find_levels

Signs = Mapping[str, str] | None
Orders = Mapping[str, Sequence[object]] | None


@dataclass(frozen=True)
class Constraints:
    """β = g(λ) · steps, where g exponentiates the entries of the latent λ at `positions`."""

    positions: Integers
    steps: Floats
    names: list[str]  # of what is positive, for each position
    rules: list[str]  # the same, as inequalities
    price: int | None = None  # where utility is in money, the position of the scale that all other terms share

    def natural(self, latent: Floats) -> Floats:
        values = np.array(latent, dtype=float)
        values[..., self.positions] = np.exp(np.minimum(values[..., self.positions], 300))
        return np.asarray(values @ self.steps)

    def latent(self, natural: Floats) -> Floats:
        values = natural @ np.linalg.inv(self.steps)
        values[..., self.positions] = np.log(np.maximum(values[..., self.positions], 1e-30))
        return np.asarray(values)

    def blocks(self, blocks: Sequence[Block]) -> list[Block]:
        """For standardising: a constrained column is scaled by itself, since no mixing of columns keeps its sign."""
        result = []
        for block in blocks:
            bound = [column for column in block.columns if column in self.positions]
            free = [column for column in block.columns if column not in bound]
            for column in bound:
                # The base level's slope is as much an interaction as the others' are.
                mixed = [other for other in blocks if self.steps[column, other.columns].any()]
                ingredients = block.ingredients.union(*(other.ingredients for other in mixed))
                is_main_effect = all(other.is_main_effect for other in [block, *mixed])
                result.append(
                    replace(
                        block,
                        columns=[column],
                        balance=np.eye(1),
                        ingredients=ingredients,
                        is_main_effect=is_main_effect,
                    )
                )
            if free:
                result.append(replace(block, columns=free, balance=np.eye(len(free))) if bound else block)
        return result

    def named_as_logs(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table with a row for each term, whose values are latent."""
        pairs = zip(self.positions, self.names, strict=True)
        return table.rename(index={table.index[k]: f"log({name})" for k, name in pairs})

    def check_common(self, common: Sequence[int], terms: Sequence[str]) -> None:
        for k in common:
            if varying := [moved for moved in np.flatnonzero(self.steps[:, k]).tolist() if moved not in common]:
                raise ModelError(
                    f"A constraint ties the common term {terms[k]!r} to {terms[varying[0]]!r}, which varies by unit, "
                    "so it cannot hold for every unit. Make both common, or neither."
                )

    def to_record(self) -> dict[str, Any]:
        return {
            "positions": self.positions.tolist(),
            "steps": self.steps.tolist(),
            "names": self.names,
            "rules": self.rules,
        } | ({} if self.price is None else {"price": self.price})

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        positions, steps = np.array(record["positions"]), np.array(record["steps"])
        return cls(positions, steps, record["names"], record["rules"], record.get("price"))


def find_price(name: str, signs: Signs, design: Design) -> int:
    """The position of the term in whose units utility is to be."""
    blocks = [block for block in design.blocks if name in block.ingredients]
    if not blocks:
        raise ModelError(f"wtp={name!r} is no column of the formula. {suggestion(name, design.coding.formula.columns)}")
    terms = [design.names[column] for block in blocks for column in block.columns]
    if any(text in design.coding.levels for text in blocks[0].ingredients) and blocks[0].is_main_effect:
        raise ModelError(f"wtp= needs a price that is a number, and {name!r} is a factor, with {listing(terms)}.")
    if terms not in ([name], [f"`{name}`"]):
        raise ModelError(f"Under wtp=, {name!r} must be one plain term of the formula, and it is in {listing(terms)}.")
    if name in (signs or {}):
        raise ModelError(f"Under wtp=, a higher {name!r} lowers every unit's utility already. Remove it from signs=.")
    if len(design.names) == 1:
        raise ModelError(f"wtp= gives the money values of the terms other than {name!r}, and the formula has none.")
    return blocks[0].columns[0]


def chains_of(order: Sequence[object]) -> Sequence[Any]:
    """An order is a list of levels, or a list of such lists."""
    return order if len(order) and all(isinstance(entry, list | tuple) for entry in order) else [order]


def find_constraints(signs: Signs, orders: Orders, design: Design, exempt: Collection[str] = ()) -> Constraints:
    """An attribute's constraint reaches every term that uses it, but for the `exempt` ones."""
    if not all(isinstance(argument, Mapping | None) for argument in (signs, orders)):
        raise ModelError('Constraints are mappings, as in signs={"price": "-"} or order={"size": ["S", "M", "L"]}.')
    terms, interactions = design.names, Interactions(design, exempt)
    finder, rows = _Finder(design, interactions), Combinations()
    for key, sign in (signs or {}).items():
        if sign not in ("+", "-"):
            raise ModelError(f'The sign of {key!r} must be "+" or "-", not {sign!r}.')
        rows |= finder.sign(key, sign)
    for key, order in (orders or {}).items():
        for levels in chains_of(order):
            rows |= finder.order(key, levels)
    rows = interactions.with_slopes(rows)
    # Each combination replaces the coefficient that weighs most in it, of those that keep the change invertible.
    change, positions = np.eye(len(terms)), list[int]()
    for (_, rule), row in rows.items():
        weights = np.linalg.solve(change.T, row)
        weights[positions] = 0
        if np.abs(weights).max() < 1e-9:
            raise ModelError(
                f"The constraint {rule} repeats or contradicts the others, or closes a loop with them. "
                "Give each factor one order, in which one path at most joins two levels."
            )
        positions.append(int(np.argmax(np.abs(weights) + 1e-6 * np.sign(weights))))
        change[positions[-1]] = row
    names, rules = map(list, zip(*rows, strict=True))
    return Constraints(np.array(positions), np.linalg.inv(change).T.round(12).astype(float), names, rules)


class _Attribute(NamedTuple):
    name: str
    levels: list[Any]
    rows: Floats  # (level, term)


class _Finder:
    """For an attribute with one term of its own. Any other is left to `interactions`."""

    def __init__(self, design: Design, interactions: Interactions) -> None:
        self._design = design
        self._terms = design.names
        self._blocks = interactions.blocks
        self._interactions = interactions
        self._columns = [name for name in design.coding.formula.columns if self._has_main_effect(name)]

    def _attribute(self, name: str, block: Block) -> _Attribute:
        factor = next((text for text in block.ingredients if text in self._design.coding.levels), None)
        levels = (
            self._design.coding.levels[factor] if factor else Slopes(self._design, name, block.columns).points(name)
        )
        base = self._design.columns().ffill().iloc[-1].to_dict() | {LAST_CHOICE: 0.0}
        return _Attribute(name, levels, self._design.rows(pd.DataFrame([base | {name: level} for level in levels])))

    def _main_effect(self, key: str) -> tuple[_Attribute | None, list[int]]:
        """The attribute, and the columns of the term that is named, or of those that use only that attribute."""
        unspaced = str(key).replace(" ", "")
        named = [block for block in self._blocks if block.term.replace(" ", "") == unspaced]
        named = named or [block for block in self._blocks if key in block.ingredients and block.is_main_effect]
        if not named:
            known = [*self._terms, *self._columns]
            raise ModelError(f"A constraint names {key!r}, which is no term of the formula. {suggestion(key, known)}")
        name = next((name for name in self._columns if name in named[0].ingredients and named[0].is_main_effect), None)
        return self._attribute(name, named[0]) if name else None, [
            column for block in named for column in block.columns
        ]

    def _has_main_effect(self, name: str) -> bool:
        return any(name in block.ingredients and block.is_main_effect for block in self._blocks)

    def sign(self, key: str, sign: str) -> Combinations:
        if spread := self._interactions.find(key):
            self._interactions.add_sign(key, sign, *spread)
            return {}
        attribute, columns = (None, [self._terms.index(key)]) if key in self._terms else self._main_effect(key)
        if len(columns) > 1 and all(self._terms[column].startswith("piecewise(") for column in columns):
            return {rule: row for column in columns for rule, row in self.sign(self._terms[column], sign).items()}
        is_factor = attribute is not None and self._terms[columns[0]].endswith("]")
        values = pd.Series(amounts(attribute.levels if attribute else [None]))
        if len(columns) == 1 and not is_factor:
            name, row = self._terms[columns[0]], np.eye(len(self._terms))[columns[0]]
            if attribute is not None and key == attribute.name:  # utility goes with the attribute, whatever its term
                steps = np.sign(np.diff(attribute.rows[np.argsort(values), columns[0]]))
                if steps.min() < 0 < steps.max():
                    raise ModelError(f"{name!r} both rises and falls with {key!r}. Give the sign of that term itself.")
                sign = sign if steps.max() > 0 else {"+": "-", "-": "+"}[sign]
            return {(name, f"{name} > 0"): row} if sign == "+" else {(f"-{name}", f"{name} < 0"): -row}
        if attribute is None or values.isna().any() or len(values) > len(columns) + 1:
            raise ModelError(
                f"{key!r} has no one sign: its coefficients are {listing(self._terms[column] for column in columns)}. "
                "Name some of those, or list a factor's levels from worst to best in order=."
            )
        rising = [attribute.levels[at] for at in np.argsort(values)]
        return self.order(key, rising if sign == "+" else rising[::-1])

    def order(self, key: str, levels: Sequence[object]) -> Combinations:
        spread = self._interactions.find(key)
        attribute, columns = (None, []) if spread else self._main_effect(key)
        if (attribute is None and not spread) or isinstance(levels, str) or len(levels) < 2:
            raise ModelError(f"An order needs a factor, and a list of two or more of its levels, worst first: {key!r}.")
        if spread:
            self._interactions.add_order(key, levels, *spread)
        if attribute is None:
            return {}
        found = find_levels(attribute.name, levels, attribute.levels)
        rows, names = attribute.rows, [f"{attribute.name}[{label_text(level)}]" for level in attribute.levels]
        in_columns = np.isin(np.arange(len(self._terms)), columns)
        return {
            (f"{names[high]} - {names[low]}", f"{names[high]} > {names[low]}"): (
                (rows[high] - rows[low]) * in_columns
            ).round(12)
            for low, high in pairwise(found)
        }
