"""Characteristics of units, from the rows of the data or from a table with one row per unit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.columns import Locator, as_labels, find_column, has_column, label_text, positions_of
from econbayes.data.formulas.coding import Coding, find_missing, read_columns
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.reading import Source, read_table
from econbayes.data.scaling import mean_square_root, standardise, without_far_values
from econbayes.errors import DataError, ModelError, listing, suggestion


@dataclass(frozen=True)
class UnitRows:
    """Some rows of a table, and the units that they belong to."""

    frame: pd.DataFrame
    rows: Integers
    unit_of_row: Integers
    ids: pd.Index
    unit: str | None  # the column of the ids, if they are the user's

    def only(self, units: Flags) -> "UnitRows":
        kept = units[self.unit_of_row]
        return replace(
            self, rows=self.rows[kept], unit_of_row=(np.cumsum(units) - 1)[self.unit_of_row[kept]], ids=self.ids[units]
        )

    def gather(
        self, columns: list[str], unit_data: Source | None, allow_absent: bool = False, purpose: str = "covariate"
    ) -> pd.DataFrame:
        """The named columns with one row for each unit, indexed by id. `unit_data` has the first say."""
        table, other = pd.DataFrame(index=self.ids), pd.DataFrame() if unit_data is None else read_table(unit_data)
        source = np.zeros(0, np.int64) if unit_data is None else self._rows_in(other, allow_absent)
        for name in columns:
            if has_column(other, name):
                table[name] = find_column(other, name, purpose).array.take(source, allow_fill=True)
            elif has_column(self.frame, name):
                column = find_column(self.frame, name, purpose).iloc[self.rows]
                table[name] = _one_value_per_unit(column, self.unit_of_row, self.ids, purpose)
            else:
                hint = suggestion(name, [*self.frame.columns, *other.columns])
                raise DataError(f"The {purpose} {name!r} is a column of neither the data nor unit_data. {hint}")
        return table

    def _rows_in(self, table: pd.DataFrame, allow_absent: bool) -> Integers:
        """Each unit's row, or −1."""
        if self.unit is None:
            raise DataError(
                "unit_data is joined on the unit column, which the data lack. Add it, "
                "or put the covariates in the data."
            )
        listed_units = as_labels(find_column(table, self.unit, "the unit, in unit_data"))
        position = np.append(positions_of(listed_units.categories, self.ids), -1)[listed_units.codes]
        counts = np.bincount(position[position >= 0], minlength=len(self.ids))
        for faulty, fault in (counts == (-1 if allow_absent else 0), "no row"), (counts > 1, "several rows"):
            if faulty.any():
                raise DataError(
                    f"unit_data has {fault} for the units {listing(self.ids[faulty].tolist())}. It needs one for each."
                )
        source = np.full(len(self.ids), -1)
        source[position[position >= 0]] = np.flatnonzero(position >= 0)
        return source


def _one_value_per_unit(column: "pd.Series[Any]", unit_of_row: Integers, ids: pd.Index, purpose: str) -> Any:
    """A unit's value may stand in all its rows, or in some with the others blank."""
    codes = pd.factorize(column)[0] if pd.api.types.is_numeric_dtype(column) else as_labels(column).codes
    source = np.unique(unit_of_row, return_index=True)[1]
    source[unit_of_row[codes >= 0]] = np.flatnonzero(codes >= 0)
    if (differs := (codes >= 0) & (codes != codes[source][unit_of_row])).any():
        otherwise = ", or use the column in the formula instead" * (purpose == "covariate")
        raise DataError(
            f"The {purpose} {column.name!r} varies within unit {label_text(ids[unit_of_row[np.argmax(differs)]])!r}. "
            f"A {purpose} describes a unit: give each unit one value{otherwise}."
        )
    return column.array[source]


def unit_locator(table: pd.DataFrame) -> Locator:
    return lambda position: f"unit {label_text(table.index[position])!r}"


@dataclass
class Covariates:
    """The coding of covariates, centred at their means over the fitted units."""

    coding: Coding
    means: Floats

    @classmethod
    def learn(cls, formula: Formula, table: pd.DataFrame) -> tuple[Self, Floats]:
        """The covariates, and the transform from their standard coordinates to the user's."""
        if not formula.terms:
            raise ModelError(f"The covariates {formula.text!r} have no terms. Name some columns, as in 'income + age'.")
        locate = unit_locator(table)
        columns = read_columns(formula, table, locate)
        coding = Coding.learn(formula, columns, intercept=True)
        matrix = coding.matrix(columns, locate)[:, 1:]
        result = cls(coding, matrix.mean(axis=0))
        if same := [name for name, column in zip(result.names, matrix.T, strict=True) if np.ptp(column) == 0]:
            raise ModelError(f"The covariates {listing(same)} are the same for every unit. Remove them.")
        blocks = [replace(block, columns=[column - 1 for column in block.columns]) for block in coding.blocks[1:]]
        typical = without_far_values(matrix)
        return result, standardise(mean_square_root(typical - typical.mean(axis=0)), blocks, result.names)

    @property
    def names(self) -> list[str]:
        return self.coding.names[1:]

    def matrix(self, table: pd.DataFrame) -> Floats:
        locate = unit_locator(table)
        columns = read_columns(self.coding.formula, table, locate, known=self.coding)
        find_missing(columns, locate, "Fill in those values, or remove those units.")
        return self.coding.matrix(columns, locate)[:, 1:] - self.means

    def to_record(self) -> dict[str, Any]:
        return {"coding": self.coding.to_record(), "means": self.means.tolist()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(Coding.from_record(record["coding"]), np.array(record["means"]))
