"""An attribute that enters several terms, as in `brand * price`, has a slope at each level of the others.

Each slope is a combination of the coefficients, found by stepping the attribute in the design itself.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from econbayes.arrays import Floats, Integers
from econbayes.data.columns import LAST_CHOICE, MOST_VALUES, NOT_SHOWN, label_text, positions_of
from econbayes.data.formulas.coding import Block, Coding
from econbayes.data.formulas.expressions import MOST_COLUMNS
from econbayes.data.numerals import amounts
from econbayes.errors import ModelError, listing, suggestion

Combinations = dict[tuple[str, str], Floats]  # combinations of the coefficients, by name and rule
Slope = tuple[tuple[str, str], Floats]  # one of those

# Where a curve's slope is taken, as shares of the tested range.
_GRID = np.r_[0, 1e-5, np.linspace(0, 1, 25)[1:-1], 1 - 1e-5, 1]


class Design(NamedTuple):
    """What constraints need of a coding and its data, whether those are choices or rows."""

    coding: Coding
    names: list[str]
    blocks: list[Block]
    columns: Callable[[], pd.DataFrame]  # the formula's, in the data or in a sample that has every level
    rows: Callable[[pd.DataFrame], Floats]  # of the design matrix, which need not be finite


def is_implied(row: Floats, others: Sequence[Floats]) -> bool:
    """Whether a combination is positive whenever all the others are."""
    rows = np.array([row, *others])
    rows /= np.where(rows.any(axis=0), np.abs(rows).max(axis=0), 1)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return len(others) > 0 and bool(scipy.optimize.nnls(rows[1:].T, rows[0], maxiter=30 * len(rows))[1] < 1e-7)


class Slopes:
    """Of the data's column `name`, through the design's `columns`."""

    def __init__(self, design: Design, name: str, columns: list[int]) -> None:
        self._design, self._name, self._is_constrained = design, name, np.isin(np.arange(len(design.names)), columns)
        self._table = design.columns().assign(**{LAST_CHOICE: 0.0})
        read = {
            ingredient for block in design.blocks if block.columns[0] in columns for ingredient in block.ingredients
        }
        self._partners = [column for column in design.coding.formula.columns if column in read and column != name]
        self.numbers = [
            partner for partner in self._partners if self._is_number(partner) and len(self._values(partner)) > 2
        ]

    def _is_number(self, name: str) -> bool:
        return bool(self._table[name].dtype == float)

    def _values(self, name: str) -> list[Any]:
        if name == LAST_CHOICE:
            return [0.0, 1.0]
        return [value for value in self._table[name].dropna().drop_duplicates().sort_values() if value != NOT_SHOWN]

    def points(self, name: str) -> list[Any]:
        """The tested values in order, or a grid over a number's range."""
        values = self._values(name)
        if self._is_number(name) and len(values) > MOST_VALUES:
            return list(values[0] + _GRID * (values[-1] - values[0]))
        return values

    def _cells(self) -> list[dict[str, Any]]:
        """Every combination of the partners' levels. Of 0/1 columns, which may exclude each other, those that occur."""
        flags = [
            partner
            for partner in self._partners
            if self._is_number(partner) and partner not in (*self.numbers, LAST_CHOICE)
        ]
        axes: list[list[Any]] = [
            [{partner: value} for value in [0.0] * (partner in self.numbers) + self.points(partner)]
            for partner in self._partners
            if partner not in flags
        ]
        axes += [self._table[flags].dropna().drop_duplicates().sort_values(flags).to_dict("records")] if flags else []
        if math.prod(map(len, axes)) > 2 * MOST_COLUMNS:
            raise ModelError(f"{self._name!r} interacts with too many levels to constrain. Remove some interactions.")
        return [{name: value for part in parts for name, value in part.items()} for parts in itertools.product(*axes)]

    def steps(self, values: Sequence[Any]) -> Iterator[tuple[int, list[str], Floats]]:
        """From each of these values to the next, in each cell: the step's position, the cell's labels, its change."""
        cells, base = self._cells(), self._table.ffill().iloc[-1].to_dict()
        table = pd.DataFrame([base | cell | {self._name: value} for cell in cells for value in values])
        rows = self._design.rows(table)
        for cell, cell_rows in zip(
            cells, np.where(self._is_constrained, rows, 0).reshape(len(cells), len(values), -1), strict=True
        ):
            labels = [f"{name}[{label_text(value)}]" for name, value in cell.items() if name not in self.numbers]
            if np.isfinite(cell_rows).all():
                yield from (
                    (at, labels, change) for at, change in enumerate(np.diff(cell_rows, axis=0)) if change.any()
                )


class Interactions:
    """Collects the slopes that constraints ask for, in all terms but the `exempt` ones."""

    def __init__(self, design: Design, exempt: Collection[str]) -> None:
        self._design, self._coding, left_out = design, design.coding, [set(term.split(":")) for term in exempt]
        self.blocks = [block for block in design.blocks if set(block.term.split(":")) not in left_out]
        self._slopes: dict[str, tuple[list[Slope], list[str]]] = {}  # by key, with the numbers that they depend on

    def find(self, key: str) -> tuple[str, list[Block]] | None:
        """The data's column and all its terms, unless the key has just one term of its own, or is no attribute."""
        formula, unspaced = self._coding.formula, str(key).replace(" ", "")
        factor = next((text for text in formula.expressions if text.replace(" ", "") == unspaced), None)
        if key not in formula.columns and (factor is None or not formula.expressions[factor].columns):
            return None
        name = key if key in formula.columns else formula.expressions[str(factor)].columns[0]
        blocks = [block for block in self.blocks if (key if name == key else factor) in block.ingredients]
        is_alone = len({block.term for block in blocks}) == 1 and (blocks[0].is_main_effect or blocks[0].term == factor)
        return None if is_alone or not blocks else (name, blocks)

    def _slopes_of(self, name: str, blocks: list[Block]) -> Slopes:
        return Slopes(self._design, name, [column for block in blocks for column in block.columns])

    def add_sign(self, key: str, sign: str, name: str, blocks: list[Block]) -> None:
        slopes, rows = self._slopes_of(name, blocks), list[Slope]()
        levels, is_factor = slopes.points(name), any(self._is_factor(name, block) for block in blocks)
        if np.isnan(values := amounts(levels)).any():
            raise ModelError(f"{key!r} has no one sign. List a factor's levels from worst to best in order=.")
        levels = [levels[at] for at in np.argsort(values)]
        if is_factor:
            self.add_order(key, levels if sign == "+" else levels[::-1], name, blocks)
            return
        # The sign of a term such as log(price) is that of its coefficient, whichever way it goes with the price.
        main = [block.columns[0] for block in blocks if block.term.replace(" ", "") == key.replace(" ", "")]
        is_curve = len({factor for block in blocks for factor in self._factors_of(name, block)}) > 1
        for at, cell, change in slopes.steps(levels):
            lead = change[main[0] if main and change[main[0]] else np.abs(change).argmax()]
            row = (change / (abs(lead) if key == name else lead)).round(12)
            where = _at([*cell, *[f"{name} {np.sort(values)[at + (at > 0)]:.4g}"] * is_curve])
            label = (f"{key}{where}", f"{key} > 0{where}") if sign == "+" else (f"-{key}{where}", f"{key} < 0{where}")
            rows.append((label, row if sign == "+" else -row))
        self._slopes[key] = rows, slopes.numbers

    def _factors_of(self, name: str, block: Block) -> list[str]:
        """Those of a term's factors that read this column of the data."""
        expressions = self._coding.formula.expressions
        return [text for text in block.ingredients if text in expressions and name in expressions[text].columns]

    def _is_factor(self, name: str, block: Block) -> bool:
        return any(text in self._coding.levels for text in self._factors_of(name, block))

    def add_order(self, key: str, levels: Sequence[object], name: str, blocks: list[Block]) -> None:
        slopes, rows = self._slopes_of(name, blocks), list[Slope]()
        known = slopes.points(name)
        if len(set(found := find_levels(name, levels, known))) < len(levels):
            raise ModelError(f"The order of {key!r} repeats a level. List each once.")
        levels = [known[at] for at in found]
        for at, cell, change in slopes.steps(levels):
            low, high = (f"{name}[{label_text(level)}]" for level in levels[at : at + 2])
            rows.append(((f"{high} - {low}{_at(cell)}", f"{high} > {low}{_at(cell)}"), change.round(12)))
        self._slopes[key] = (self._slopes[key][0] if key in self._slopes else []) + rows, slopes.numbers

    def with_slopes(self, rows: Combinations) -> Combinations:
        """These combinations, and as few of the slopes as imply them all."""
        for key, (slopes, numbers) in self._slopes.items():
            directions = np.array([row / np.abs(row).max() for _, row in slopes]).round(10)
            needed = [slopes[at] for at in np.sort(np.unique(directions, True, axis=0)[1])]
            for at in reversed(range(len(needed))):
                if is_implied(needed[at][1], [*rows.values(), *(row for _, row in needed[:at] + needed[at + 1 :])]):
                    del needed[at]
            matrix = np.array([*rows.values(), *(row for _, row in needed)])
            rank = np.linalg.matrix_rank(matrix / np.maximum(np.abs(matrix).max(axis=0), 1e-300), 1e-7)
            is_too_many = bool(needed) and rank < len(matrix)
            if numbers and (is_too_many or any(np.count_nonzero(row) > 1 for _, row in needed)):
                raise ModelError(
                    f"The constraint on {key!r} cannot be guaranteed, since its effect is a product with the number "
                    f"{listing(numbers)}. Make that a factor, a 0/1 column or, if it describes the unit, a covariate."
                )
            if is_too_many:
                raise ModelError(
                    f"The constraint on {key!r} cannot be guaranteed: with any others, it needs {len(matrix)} "
                    "conditions on fewer coefficients. Let it interact with one factor, or with all combinations of "
                    "several, as in a*b*price; and constrain only one side of an interaction."
                )
            rows = rows | dict(needed)
        return rows


def find_levels(name: str, levels: Sequence[object], known: Sequence[object]) -> Integers:
    if ((found := positions_of(levels, known)) < 0).any():
        absent = levels[int(found.argmin())]
        raise ModelError(f"{name!r} has no level {absent!r}. {suggestion(absent, known)}")
    return found


def _at(cell: Sequence[str]) -> str:
    return f" at {', '.join(cell)}" if cell else ""
