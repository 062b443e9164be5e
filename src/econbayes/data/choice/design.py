"""The design matrix of a choice model: a formula's columns for every row in use."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from econbayes.arrays import Flags, Floats, Integers, over_runs
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.first_stage import FirstStage, InstrumentedFormula
from econbayes.data.choice.history import History
from econbayes.data.columns import LAST_CHOICE, Locator
from econbayes.data.formulas.coding import Block, Coding, find_missing, read_columns, refuse_empty_cells
from econbayes.data.formulas.formula import Formula, find_instruments
from econbayes.data.scaling import dependent_columns, mean_square_root_of_pieces, triangular_root, without_far_values
from econbayes.data.stored_panel import StoredPanel
from econbayes.errors import DataError, ModelError, listing

_VALUES_AT_ONCE = 2**16
_FEWEST_TASKS = 16


def choice_formula(text: str, choices: ChoiceData, takes_instruments: bool = False) -> Formula:
    """A lone dot stands for every attribute."""
    if not isinstance(choices, ChoiceData):
        raise DataError(
            "A choice model needs to know which column is which. Pass "
            "eb.ChoiceData(data, unit=..., task=..., alternative=..., chosen=...)."
        )
    if isinstance(text, str) and text.strip() == ".":
        names = choices.attributes or [choices.alternative or "0"]
        text = " + ".join(name if name.isidentifier() else f"`{name}`" for name in names)
    if not find_instruments(text)[1]:
        return Formula(text)
    if not takes_instruments or choices.worst:
        raise ModelError("Only MultinomialLogit and HierarchicalLogit take instruments, and not for worst choices.")
    return InstrumentedFormula(text)


def columns_read(formula: Formula) -> list[str]:
    """Those that a table of choices must have, with any instruments."""
    return formula.table_columns + (formula.instruments.columns if isinstance(formula, InstrumentedFormula) else [])


def incomplete_rows(formula: Formula, choices: ChoiceData, remedy: str | None, known: Coding | None = None) -> Flags:
    """The rows that lack a value of the formula's. Given a `remedy`, any such row is an error."""
    columns, locate = _inside_columns(formula, choices, known)
    missing = np.zeros(len(choices.rows), dtype=bool)
    missing[~choices.is_outside] = find_missing(columns, locate, remedy)
    if isinstance(formula, InstrumentedFormula):
        missing |= incomplete_rows(formula.instruments, choices, remedy)
    return missing


def usable_tasks(formula: Formula, choices: ChoiceData, remedy: str | None) -> ChoiceData:
    """The complete tasks, and with `last_choice()` in the order of time."""
    choices = choices.without_tasks(incomplete_rows(formula, choices, remedy))
    return choices.in_time_order() if formula.has_state else choices


def typical_columns(formula: Formula, choices: ChoiceData) -> pd.DataFrame:
    """The formula's columns in the inside rows, at typical states."""
    return _inside_columns(formula, choices, None, _typical_states(formula, choices))[0]


def _inside_columns(
    formula: Formula, choices: ChoiceData, known: Coding | None = None, is_state: Flags | bool = False
) -> tuple[pd.DataFrame, Locator]:
    inside = np.flatnonzero(~choices.is_outside)

    def locate(position: int) -> str:
        return choices.locate(inside[position])

    frame = choices.in_use(formula.table_columns, "used in the formula").assign(**{LAST_CHOICE: 1.0 * is_state})
    frame = frame.iloc[inside]
    is_read = choices.alternative in formula.columns and choices.outside is None  # whose label may be of another type
    factors = {choices.alternative or "": choices.alternative_labels[choices.rows] if is_read else None}
    return read_columns(formula, frame, locate, factors, known), locate


def _typical_states(formula: Formula, choices: ChoiceData) -> Flags | bool:
    """The rows that were the last choice. A design with no answers yet is scaled as if they were random."""
    if not formula.has_state:
        return False
    if choices.chosen is None:
        picks = choices.task_starts + np.random.default_rng(0).integers(choices.task_sizes)
        choices = choices.with_answers(np.isin(np.arange(len(choices.rows)), picks))
    if not (is_state := History(choices).is_state).any() and choices.is_whole:
        raise DataError(
            f"{LAST_CHOICE} is zero in every row: no unit is ever offered the alternative that it last bought. "
            f"Check that units have several tasks, and that column {choices.alternative!r} names the products."
        )
    return is_state


def _refuse_unnamed_none(columns: pd.DataFrame, choices: ChoiceData) -> None:
    """Among level codes, a last row of zeros in every task is no product."""
    is_blank = columns.eq(0).all(axis=1) if (columns.dtypes == "float64").all() else None
    if is_blank is not None and np.array_equal(np.flatnonzero(is_blank) + 1, choices.task_starts + choices.task_sizes):
        found = (np.unique(column[~is_blank]) for _, column in columns.items())
        if any(len(codes) > 1 and np.array_equal(codes - 1, range(len(codes))) for codes in found):
            raise DataError(
                "The last alternative of every task is all zeros, among what look like level codes. If it stands for "
                "choosing nothing, name it with outside=, or read the table with eb.read.long, which finds it and "
                "makes the codes factors. Otherwise add the alternative's column to the formula."
            )


def centre_within_tasks(matrix: Floats, choices: ChoiceData) -> Floats:
    return _centred(matrix, choices.task_sizes)


def _centred(matrix: Floats, sizes: Integers) -> Floats:
    # Subtracting a row first makes a column that is constant within a task exactly zero.
    shifted = matrix - matrix[np.cumsum(sizes) - sizes].repeat(sizes, axis=0)
    shifted -= (over_runs(np.add, shifted, sizes) / sizes[:, None]).repeat(sizes, axis=0)
    return np.asarray(shifted)


def _typical_differences(matrix: Floats, choices: ChoiceData) -> Iterator[Floats]:
    """Within tasks, without far values, in pieces. A worst choice's rows are negated, which must not make them far."""
    signs, sizes = choices.signs[:, None], choices.task_sizes
    typical = without_far_values(matrix) if choices.worst is None else without_far_values(matrix * signs) * signs
    step = max(_VALUES_AT_ONCE // (matrix.shape[1] * sizes.max()), _FEWEST_TASKS)
    for first in range(0, len(sizes), step):
        start, some = choices.task_starts[first], sizes[first : first + step]
        yield _centred(typical[start : start + some.sum()], some)


@dataclass
class ChoiceCoding:
    """Only differences within a task matter, so there is no intercept, and a factor always loses one level.

    The outside alternative is a row of zeros, but for its constant, which is the first column. The constant is
    left out where the formula's own columns add up to it.
    """

    coding: Coding
    outside_constant: str | None
    first_stage: FirstStage | None = None  # its columns come last, and are zero for a product that has no shock

    @classmethod
    def learn(
        cls, formula: Formula, choices: ChoiceData, check: bool = True, stored: StoredPanel[ChoiceData] | None = None
    ) -> tuple[Self, Floats, Floats]:
        """The coding, its matrix at typical states, and the root of that matrix's mean square within tasks.

        Where `choices` is the sample of a `stored` panel, the root is of the whole panel.
        """
        if not formula.terms:
            raise ModelError(f"The formula {formula.text!r} has no terms. Name some columns, as in 'brand + price'.")
        if choices.chosen in formula.columns:
            raise ModelError(f"The formula uses {choices.chosen!r}, which is the choice itself. Remove it.")
        is_state = _typical_states(formula, choices)
        columns, locate = _inside_columns(formula, choices, None, is_state)
        if choices.outside is None:
            _refuse_unnamed_none(columns, choices)
        constant = None if choices.outside is None else f"{choices.alternative}[{choices.outside}]"
        # A characteristic of the chooser, as in `brand:income`, is inert unless there is an outside row of zeros.
        first = choices.task_starts[choices.task_of_row]
        inert = (
            []
            if constant
            else [str(name) for name, column in columns.items() if column.array.equals(column.array[first])]
        )
        result = cls(Coding.learn(formula, columns, True, inert, stored.state if stored else None), constant)
        matrix = result._matrix_of(choices, columns, locate)
        parts = (
            ((result.matrix(part, _typical_states(formula, part)), part) for _, part in stored.parts())
            if stored
            else None
        )
        root = mean_square_root_of_pieces(
            piece for part in parts or [(matrix, choices)] for piece in _typical_differences(*part)
        )
        if constant and dependent_columns(root, 1e-11) is not None and dependent_columns(root[:, 1:], 1e-11) is None:
            result.outside_constant, matrix, root = None, matrix[:, 1:], triangular_root(root[:, 1:])
        unvarying = np.linalg.norm(root, axis=0) <= 1e-14 * np.linalg.norm(matrix[choices.task_starts], np.inf, axis=0)
        if check and (names := [name for name, flag in zip(result.names, unvarying, strict=True) if flag]):
            refuse_empty_cells(result.blocks, np.flatnonzero(unvarying).tolist())
            raise ModelError(
                f"The terms {listing(names)} never differ between the alternatives of a task, so they cannot affect a "
                "choice. Remove them, or let them act through an interaction or as covariates."
            )
        if isinstance(formula, InstrumentedFormula):
            return result._with_first_stage(formula, choices, is_state)
        return result, matrix, root

    def _with_first_stage(
        self, formula: InstrumentedFormula, choices: ChoiceData, is_state: Flags | bool
    ) -> tuple[Self, Floats, Floats]:
        columns, locate = _inside_columns(formula.instruments, choices)
        design = self.coding.matrix(_inside_columns(formula, choices, self.coding)[0], locate)
        result = replace(self, first_stage=(stage := FirstStage.learn(formula, self.coding, design, columns, locate)))
        matrix, size = result.matrix(choices, is_state), len(stage.mean)
        count = sum(column >= design.shape[1] for column in stage.regressors)
        if not centre_within_tasks(matrix[:, -count:], choices).any():
            raise ModelError(
                f"The instruments {listing(formula.instruments.terms)} never differ between the alternatives of a "
                "task, so they cannot tell the attribute from its shock. Interact them with the alternative, as in "
                f"[price ~ {choices.alternative or 'brand'}:cost]."
            )
        root = mean_square_root_of_pieces(_typical_differences(matrix[:, :-size], choices))
        return result, matrix, block_diag(root, np.linalg.inv(stage.root))

    def without_shocks(self) -> Self:
        """For products whose attributes are set, and which need no instruments."""
        return replace(self, coding=replace(self.coding, formula=Formula(self.formula.text)))

    @property
    def text(self) -> str:
        """The formula as it was given."""
        return self.formula.stated if isinstance(self.formula, InstrumentedFormula) else self.formula.text

    @property
    def formula(self) -> Formula:
        return self.coding.formula

    @property
    def names(self) -> list[str]:
        return ([self.outside_constant] if self.outside_constant else []) + self.coding.names[1:] + self._controls

    @property
    def _controls(self) -> list[str]:
        return self.first_stage.names if self.first_stage else []

    @property
    def blocks(self) -> list[Block]:
        constant, *others = self.coding.blocks
        controls = self.first_stage.blocks(len(self.names) - len(self._controls)) if self.first_stage else []
        if self.outside_constant:
            return [replace(constant, term=self.outside_constant), *others, *controls]
        return [*(replace(block, columns=[column - 1 for column in block.columns]) for block in others), *controls]

    @property
    def outside_row(self) -> Floats:
        return np.append(float(bool(self.outside_constant)), np.zeros(len(self.names) - 1))

    def inside_columns(self, choices: ChoiceData) -> pd.DataFrame:
        return _inside_columns(self.formula, choices, self.coding)[0]

    def matrix(self, choices: ChoiceData, is_state: Flags | bool = False) -> Floats:
        """`is_state` is the value of `last_choice()`, in each row or in all."""
        return self._matrix_of(choices, *_inside_columns(self.formula, choices, self.coding, is_state))

    def _matrix_of(self, choices: ChoiceData, columns: pd.DataFrame, locate: Locator) -> Floats:
        find_missing(columns, locate, "Fill in those values, or remove their tasks.")
        design = self.coding.matrix(columns, locate)
        if self.first_stage and isinstance(self.formula, InstrumentedFormula):
            instruments = _inside_columns(self.formula.instruments, choices, self.first_stage.instruments)[0]
            find_missing(instruments, locate, "Fill in those values, or remove their tasks.")
            design = np.hstack([design, self.first_stage.columns(design, instruments, locate)])
        design[:, 0] = 0
        matrix = design = design if self.outside_constant else design[:, 1:]
        if design.shape != (len(choices.rows), len(self.outside_row)):
            matrix = choices.is_outside[:, None] * self.outside_row
            matrix[~choices.is_outside, : design.shape[1]] = design
        return matrix if choices.worst is None else matrix * choices.signs[:, None]

    def rows(
        self, products: pd.DataFrame, locate: Locator, is_state: Flags | bool = False, finite: bool = True
    ) -> Floats:
        """The design of inside alternatives, from a table of the formula's columns."""
        columns = read_columns(
            self.formula, products.assign(**{LAST_CHOICE: 1.0 * is_state}), locate, known=self.coding
        )
        find_missing(columns, locate, "Fill in those values.")
        matrix = self.coding.matrix(columns, locate, finite)
        matrix[:, 0] = 0
        matrix = np.pad(matrix, [(0, 0), (0, len(self._controls))]) if self.first_stage else matrix
        return matrix if self.outside_constant else matrix[:, 1:]

    def to_record(self) -> dict[str, Any]:
        record = {"coding": self.coding.to_record(), "outside_constant": self.outside_constant}
        return record | ({"first_stage": self.first_stage.to_record(), "text": self.text} if self.first_stage else {})

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        result = cls(Coding.from_record(record["coding"]), record["outside_constant"])
        if "first_stage" in record:
            result.coding.formula = InstrumentedFormula(record["text"])
            result.first_stage = FirstStage.from_record(record["first_stage"])
        return result
