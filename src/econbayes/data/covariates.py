"""Characteristics of units, from the rows of the data or from a table with one row per unit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Floats, Integers
from econbayes.data.coding import Coding, find_missing, read_columns
from econbayes.data.columns import Locator, as_labels, find_column, has_column, label_text, positions_of
from econbayes.data.formula import Formula
from econbayes.data.reading import Source, read_table
from econbayes.data.scaling import mean_square_root, standardise
from econbayes.errors import DataError, ModelError, listing, suggestion


def gather_unit_table(
    columns: list[str],
    frame: pd.DataFrame,
    rows: Integers,
    unit_of_row: Integers,
    ids: pd.Index,
    unit: str,
    unit_data: Source | None,
) -> pd.DataFrame:
    """The named columns with one row for each of `ids`, which index it. `unit_data` has the first say."""
    table = pd.DataFrame(index=ids)
    joined = None if unit_data is None else _join(read_table(unit_data), ids, unit)
    for name in columns:
        if joined is not None and has_column(joined, name):
            table[name] = find_column(joined, name, "covariate").array
        elif has_column(frame, name):
            table[name] = _one_value_per_unit(find_column(frame, name, "covariate").iloc[rows], unit_of_row, ids)
        else:
            known = [*frame.columns, *(() if joined is None else joined.columns)]
            raise DataError(
                f"The covariate {name!r} is a column of neither the data nor unit_data. {suggestion(name, known)}"
            )
    return table


def _join(table: pd.DataFrame, ids: pd.Index, unit: str) -> pd.DataFrame:
    if table.index.name == unit and not has_column(table, unit):
        table = table.reset_index()
    own = as_labels(find_column(table, unit, "the unit, in unit_data"))
    position = np.append(positions_of(own.categories, ids), -1)[own.codes]
    counts = np.bincount(position[position >= 0], minlength=len(ids))
    for faulty, fault in (counts == 0, "no row"), (counts > 1, "several rows"):
        if faulty.any():
            raise DataError(
                f"unit_data has {fault} for the units {listing(ids[faulty].tolist())}. It needs one for each."
            )
    return table.iloc[np.flatnonzero(position >= 0)[np.argsort(position[position >= 0])]]


def _one_value_per_unit(column: "pd.Series[Any]", unit_of_row: Integers, ids: pd.Index) -> Any:
    """A unit's value may stand in all its rows, or in some with the others blank."""
    codes = pd.factorize(column)[0] if pd.api.types.is_numeric_dtype(column) else as_labels(column).codes
    source = np.unique(unit_of_row, return_index=True)[1]
    source[unit_of_row[codes >= 0]] = np.flatnonzero(codes >= 0)
    if (differs := (codes >= 0) & (codes != codes[source][unit_of_row])).any():
        raise DataError(
            f"The covariate {column.name!r} varies within unit {label_text(ids[unit_of_row[np.argmax(differs)]])!r}. "
            "A covariate describes a unit: give each unit one value, or use the column in the formula instead."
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
        return result, standardise(mean_square_root(matrix - result.means), blocks, result.names)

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
