"""A formula tied to data: the levels and states that turn any later table into the same columns."""

import copy
import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from types import MappingProxyType
from typing import Any, Self

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import (
    NOT_SHOWN,
    Locator,
    as_labels,
    as_numbers,
    find_column,
    label_text,
    looks_numeric,
    positions_of,
)
from econbayes.data.formulas.expressions import MOST_COLUMNS, Expression
from econbayes.data.formulas.formula import Formula
from econbayes.data.formulas.products import CodedTerm, encodings_of, fill_products
from econbayes.data.numerals import amounts
from econbayes.errors import DataError, ModelError, listing, suggestion


@dataclass(frozen=True)
class Block:
    """Columns that are scaled together: a numeric term, or the contrasts of a factor or an interaction."""

    term: str  # as in the formula
    columns: list[int]
    factors: frozenset[str] = frozenset()  # leaving out factors that have a column for every level
    ingredients: frozenset[str] = frozenset()  # all its factors, and the columns that they read
    balance: Floats = field(default_factory=lambda: np.eye(1))  # recodes the columns to orthonormal contrasts
    is_main_effect: bool = False  # whether it reads just one column of the data
    empty_cell: str = ""  # a combination of its levels that the data lack


def refuse_empty_cells(blocks: Sequence[Block], faulty: Collection[int]) -> None:
    """Where that is why some columns cannot be estimated."""
    for block in blocks:
        if block.empty_cell and set(block.columns) & set(faulty):
            raise ModelError(
                f"The term {block.term!r} needs every combination of its levels, but {block.empty_cell} never occurs. "
                "Leave out the interaction, or join those columns into one factor."
            )


def term_keys(blocks: Sequence[Block], names: Sequence[str]) -> list[list[str]]:
    """A prior may address a column by its own name, or by its term in the formula."""
    return [[names[column], block.term] for block in blocks for column in block.columns]


def read_columns(
    formula: Formula,
    frame: pd.DataFrame,
    locate: Locator,
    factors: Mapping[str, pd.Categorical | None] = MappingProxyType({}),
    known: "Coding | None" = None,
) -> pd.DataFrame:
    """The formula's columns, each as floats or as a categorical, with NaN where a value is missing.

    `factors` are categorical whatever they hold, and may come with their labels, to save reading those again. With
    `known`, every column is of the kind that it had there.
    """
    columns: dict[str, Any] = {}
    for name in formula.columns:
        column = find_column(frame, name, "used in the formula")
        only_wrapped = all(e.category == name for e in formula.expressions.values() if name in e.columns)
        if name in known.categorical if known else name in factors or only_wrapped or not looks_numeric(column):
            columns[name] = as_labels(column if factors.get(name) is None else pd.Series(factors[name], name=name))
            if not (known or only_wrapped or isinstance(column.dtype, pd.CategoricalDtype)):
                refuse_two_spellings(name, columns[name].categories, f"write C({name})")
            if not (known or isinstance(column.dtype, pd.CategoricalDtype)):
                _require_order(formula, name, columns[name].categories)
        else:
            columns[name] = as_numbers(column, locate)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)), copy=False)


def refuse_two_spellings(name: str, levels: pd.Index, otherwise: str) -> None:
    twins = levels[levels.astype(str).str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)]
    if len(twins):
        raise DataError(
            f"Column {name!r} has levels that differ only in letter case, width or a final dot: {listing(twins)}. "
            f"Spell each level one way, or {otherwise} if they really differ."
        )


def _require_order(formula: Formula, name: str, levels: pd.Index) -> None:
    """Text has no order of its own, and a Parquet file loses a categorical's. A, B, C and L1, L2, L3 show theirs."""
    shows_order = np.isfinite(amounts(levels)).all() or levels.str[:-1].nunique() == 1
    for expression in formula.expressions.values():
        if expression.category == name and expression.needs_order and expression.levels is None and not shows_order:
            raise ModelError(
                f"The term {expression.text!r} goes by the levels' order, but column {name!r} is plain text. Add "
                f"levels=[...] to the term, with {listing(levels)} from lowest to highest."
            )


def find_missing(columns: pd.DataFrame, locate: Locator, remedy: str | None) -> Flags:
    """The rows with a missing or infinite value. Given a `remedy`, any such row is an error that suggests it."""
    missing = np.zeros(len(columns), dtype=bool)
    for name, column in columns.items():
        bad = ~np.isfinite(column.to_numpy()) if column.dtype == float else column.isna().to_numpy()
        if remedy is not None and bad.any():
            raise DataError(
                f"Column {name!r} is missing or infinite in {bad.sum():,} of {len(bad):,} rows, "
                f"first in {locate(int(np.argmax(bad)))}. {remedy} In a file, a bare NA and a code such as 99 "
                "'refused' are missing too, unless na= says otherwise."
            )
        missing |= bad
    return missing


@dataclass
class Coding:
    formula: Formula
    intercept: bool  # if so, it is the first column
    categorical: list[str]  # the data's columns that are not numbers
    levels: dict[str, list[Any]]  # by factor
    state: dict[str, Any]  # of center, poly and the like
    # The factors of terms that count as present when levels are dropped, but get no column. An intercept has none.
    absorbed: list[list[str]]
    names: list[str] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list, repr=False)  # known only where it was learned
    _terms: list[CodedTerm] = field(default_factory=list, init=False, repr=False, compare=False)

    @classmethod
    def learn(
        cls,
        formula: Formula,
        columns: pd.DataFrame,
        intercept: bool,
        inert: Collection[str] = (),
        state: Mapping[str, Any] | None = None,
        absorbs_intercept: bool = False,
    ) -> Self:
        """The coding of complete columns from `read_columns`.

        `inert` columns have no effect on their own, so a factor loses a level in an interaction with them.
        Where the columns are only a sample, `state` is what has been learned from all the data.
        """
        formula.require_brackets()  # not when it is parsed, since a saved fit keeps the meaning that it had
        categorical = [str(name) for name, column in columns.items() if column.dtype != float]
        parts = (
            sorted(text for text in factors if set(formula.expressions[text].columns) <= set(inert))
            for factors in formula.terms.values()
        )
        stated = [sorted(factors) for factors in formula.terms.values()]
        absorbed = [list(part) for part in dict.fromkeys(map(tuple, parts)) if part and list(part) not in stated]
        learned = {text: parameters for text, parameters in (state or {}).items() if text in formula.expressions}
        coding = cls(formula, intercept, categorical, {}, learned, [[]] * absorbs_intercept + absorbed)
        widths, by_name = {}, {str(name): column for name, column in columns.items()}
        for text, expression in formula.expressions.items():
            if expression.category or text in categorical:
                coding.levels[text] = _levels_of(expression, columns[expression.columns[0]])
                widths[text] = len(coding.levels[text])
            else:
                values = expression.evaluate(by_name, coding.state)
                widths[text] = len(values) if isinstance(values, dict) else math.prod(np.shape(values)[1:])
        _refuse_too_wide(formula, widths, coding.levels)
        coding._refuse_unheld_labels(columns)
        spec = coding._spec(columns)
        coding.names, coding.blocks = (
            [name for entry in coding._structure(spec) for name in entry.columns],
            [
                replace(block, empty_cell=coding._empty_cell(block.term, columns))
                for block in coding._find_blocks(spec, widths)
            ],
        )
        if twice := [name for name, count in Counter(coding.names).items() if count > 1]:
            raise ModelError(f"Two coefficients would be named {listing(twice)}. Rename the column.")
        if len(coding.names) > MOST_COLUMNS + intercept:
            raise ModelError(f"The formula gives {len(coding.names):,} columns; the limit is {MOST_COLUMNS}.")
        return coding

    def matrix(self, columns: pd.DataFrame, locate: Locator, finite: bool = True) -> Floats:
        """The design matrix of complete columns from `read_columns`. If it must be `finite`, that is checked."""
        if not (len(columns) and self.names):
            return np.zeros((len(columns), len(self.names)))
        values, matrix = self._values(columns, locate), np.empty((len(columns), len(self.names)))
        products = [product for term in self._terms_of(columns) for product in term.products]
        with np.errstate(all="ignore"):
            is_finite = fill_products(matrix, products, values)
        if finite and not is_finite:
            row, column = np.argwhere(~np.isfinite(matrix))[0]
            raise DataError(
                f"The term {self.names[column]!r} is not finite in {locate(row)}, as with the log of zero. "
                "Correct or remove such rows, or change the term."
            )
        return matrix

    def to_record(self) -> dict[str, Any]:
        settings = {key: getattr(self, key) for key in ("intercept", "categorical", "levels", "absorbed", "names")}
        return settings | {"formula": self.formula.text, "state": _to_pairs(self.state)}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{**record, "formula": Formula(record["formula"]), "state": _from_pairs(record["state"])})

    def _values(self, columns: pd.DataFrame, locate: Locator) -> dict[str, Any]:
        """Of each factor: the codes of its levels, or numbers."""
        by_name = {str(name): column for name, column in columns.items()}
        return {
            text: _level_codes(columns[expression.columns[0]], self.levels[text], locate)
            if text in self.levels
            else expression.evaluate(by_name, self.state)
            for text, expression in self.formula.expressions.items()
        }

    def _terms_of(self, columns: pd.DataFrame) -> list[CodedTerm]:
        """Any complete rows will serve."""
        if not self._terms:
            terms = []
            for entry in self._structure(spec := self._spec(columns)):
                read = sorted({name for factor in entry.term.factors for name in self._columns_read(factor.expr)})
                products = [encodings_of(scoped, spec, self.levels) for scoped in entry.scoped_terms]
                terms.append(CodedTerm(tuple(read), list(entry.columns), products))
            self._terms = terms
        return self._terms

    def part_reading(self, name: str, columns: pd.DataFrame) -> tuple[Self, Flags]:
        """A coding of just the terms that read this column of the data, and which of the design's columns they are."""
        terms, formula = [term for term in self._terms_of(columns) if name in term.inputs], copy.copy(self.formula)
        used = {factor.text for term in terms for product in term.products for factor in product}
        formula.expressions = {text: one for text, one in formula.expressions.items() if text in used}
        part = replace(self, formula=formula, names=[column for term in terms for column in term.names])
        part._terms = terms
        return part, np.isin(self.names, part.names)

    def _spec(self, columns: pd.DataFrame) -> Any:
        """Which columns formulaic makes of the terms. It needs only a few rows for that."""
        columns = columns.iloc[:2]
        values = self._values(columns, str)
        for text, levels in self.levels.items():
            expression, labels = (
                self.formula.expressions[text],
                pd.Categorical.from_codes(values[text].clip(0), pd.Index(levels)),
            )
            values[text] = C(pd.Series(labels), expression.contrasts if expression.category else None)
        # Every factor is looked up among values that we computed, so formulaic evaluates no code.
        terms = [Term([Factor("1", eval_method="literal")])] * (self.intercept or [] in self.absorbed) + [
            Term([Factor(text, eval_method="lookup") for text in factors])
            for factors in [*self.absorbed, *self.formula.terms.values()]
            if factors
        ]
        rows = pd.DataFrame(index=pd.RangeIndex(len(columns)))
        try:
            return (
                formulaic.SimpleFormula(terms)
                .get_model_matrix(rows, context=values, output="numpy", na_action="ignore")
                .model_spec
            )
        except (FormulaicError, ValueError) as error:
            raise ModelError(f"The formula {self.formula.text!r} does not fit the data: {error}") from error

    def _refuse_unheld_labels(self, columns: pd.DataFrame) -> None:
        for expression in self.formula.expressions.values():
            for name, label in expression.compared:
                known = columns[name].cat.categories if name in self.categorical else None
                if known is not None and label not in known:
                    fault = f"The term {expression.text!r} names {label!r}, which column {name!r} never holds."
                    raise ModelError(f"{fault} {suggestion(label, known)}")

    def _empty_cell(self, term: str, columns: pd.DataFrame) -> str:
        factors = [factor for factor in self.formula.terms.get(term, []) if factor in self.levels]
        levels = {self.formula.expressions[factor].columns[0]: self.levels[factor] for factor in factors}
        seen = set(columns[list(levels)].drop_duplicates().itertuples(False, None)) if len(levels) > 1 else None
        cell = seen and next(
            (candidate for candidate in itertools.product(*levels.values()) if candidate not in seen), None
        )
        return " with ".join(f"{name} {label_text(level)!r}" for name, level in zip(levels, cell or [], strict=False))

    def columns_by_inputs(self, columns: pd.DataFrame) -> dict[tuple[str, ...], list[int]]:
        """The design's columns, grouped by the data's columns that they read. Any complete row will serve."""
        groups: dict[tuple[str, ...], list[int]] = {}
        for term in self._terms_of(columns):
            groups.setdefault(term.inputs, []).extend(map(self.names.index, term.names))
        return groups

    def _columns_read(self, factor: str) -> list[str]:
        return self.formula.expressions[factor].columns if factor in self.formula.expressions else []

    def _structure(self, spec: Any) -> list[Any]:
        return [
            entry
            for entry in spec.structure
            if sorted(f.expr for f in entry.term.factors if f.eval_method != Factor.EvalMethod.LITERAL)
            not in self.absorbed
        ]

    def _find_blocks(self, spec: Any, widths: Mapping[str, int]) -> list[Block]:
        blocks, start = [], 0
        for structure in self._structure(spec):
            for scoped in structure.scoped_terms:
                balances: list[Any] = [np.eye(1)]
                factors, ingredients = set(), set()
                for part in scoped.factors:
                    text = part.factor.expr
                    ingredients |= {text, *self.formula.expressions[text].columns}
                    factors |= {text} if part.reduced or text not in self.levels else set()
                    if part.reduced and text in self.levels:
                        balances.append(_balance(spec.encoder_state[text][1]["contrasts"]))
                    else:  # a spline with an intercept of its own loses a column too
                        balances.append(np.eye(widths[text] - part.reduced))
                # The first factor varies fastest.
                balance = np.asarray(reduce(np.kron, reversed(balances)), dtype=float)
                columns = list(range(start, start := start + len(balance)))
                read = {name for factor in structure.term.factors for name in self._columns_read(factor.expr)}
                term = str(structure.term)
                blocks.append(Block(term, columns, frozenset(factors), frozenset(ingredients), balance, len(read) == 1))
        return blocks


def _levels_of(expression: Expression, column: "pd.Series[Any]") -> list[Any]:
    levels: list[Any] = [level for level in as_labels(column).categories.tolist() if level != NOT_SHOWN]
    if isinstance(levels[0] if levels else None, str) and levels == sorted(levels):
        numbers = amounts(levels)  # $9.99 comes before $10.99
        levels = [levels[at] for at in np.argsort(numbers, kind="stable")] if np.isfinite(numbers).all() else levels
    if expression.category and expression.levels is not None:
        stated = expression.levels
        if not isinstance(stated, list | tuple) or sorted(positions_of(stated, levels)) != list(range(len(levels))):
            raise ModelError(f"The term {expression.text!r} must list each of the levels {listing(levels)} once.")
        levels = [levels[position] for position in positions_of(stated, levels)]
    if len(levels) < 2:
        raise DataError(f"Column {column.name!r} has only the level {listing(levels)}. Remove it from the formula.")
    return levels


def _refuse_too_wide(formula: Formula, widths: Mapping[str, int], levels: Mapping[str, list[Any]]) -> None:
    for term, factors in formula.terms.items():
        if (width := math.prod(widths[text] for text in factors)) > MOST_COLUMNS:
            counts = "".join(f" {text!r} has {widths[text]:,} levels." for text in factors if text in levels)
            raise ModelError(
                f"The term {term!r} gives about {width:,} columns; the limit is {MOST_COLUMNS}.{counts} "
                "Remove the term, or merge levels."
            )
    fewest = sum(math.prod(widths[text] - (text in levels) for text in factors) for factors in formula.terms.values())
    if fewest > MOST_COLUMNS:
        raise ModelError(f"The formula gives at least {fewest:,} columns; the limit is {MOST_COLUMNS}.")


def _level_codes(column: "pd.Series[Any]", levels: list[Any], locate: Locator) -> Integers:
    """With −1 where the attribute is not shown."""
    labels = column.array if isinstance(column.array, pd.Categorical) else as_labels(column)
    found = labels.categories.tolist()
    codes = positions_of(found, levels)[labels.codes]
    if (unseen := (codes < 0) & np.array([label != NOT_SHOWN for label in found])[labels.codes]).any():
        row = int(np.argmax(unseen))
        raise DataError(
            f"Column {column.name!r} has the level {label_text(labels[row])!r} in {locate(row)}, which the fitted "
            f"data did not have. Its levels are {listing(levels)}."
        )
    return np.asarray(codes)


def _balance(contrasts: Any) -> Floats:
    """B such that the factor's coding times B has orthonormal columns, once centred over the levels."""
    coding = np.asarray(contrasts.get_coding_matrix(reduced_rank=True), dtype=float)
    _, sizes, rotation = np.linalg.svd(coding - coding.mean(axis=0), full_matrices=False)
    balance: Floats = rotation.T / sizes @ rotation
    return balance


def _to_pairs(value: Any) -> Any:
    """JSON would turn the integer keys of a state into text."""
    if isinstance(value, dict):
        return {"pairs": [[key, _to_pairs(item)] for key, item in value.items()]}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _from_pairs(value: Any) -> Any:
    return {key: _from_pairs(item) for key, item in value["pairs"]} if isinstance(value, dict) else value
