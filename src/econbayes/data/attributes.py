"""The attributes of the alternatives, as they were tested: their levels, their ranges and what each level adds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from econbayes.data.choice_design import ChoiceCoding
from econbayes.data.choices import ChoiceData
from econbayes.data.columns import MOST_VALUES, NOT_SHOWN, label_text, varies_within
from econbayes.data.expressions import distinct_levels

_SAMPLE_ROWS = 500


@dataclass(frozen=True)
class Attribute:
    """A column of the formula that differs between the alternatives of a task."""

    name: str
    levels: list[Any]  # for a number, in order, from the least value tested to the greatest
    is_number: bool
    rows: list[list[float]]  # (level, term): the design at that level, averaged over the other attributes
    average: list[float]  # the design, averaged over this attribute too
    ranges: dict[str, list[float]]  # of a number, for each alternative, if the formula tells alternatives apart

    def tested_range(self, alternative: object = None) -> tuple[float, float]:
        low, high = self.ranges.get(label_text(alternative), (self.levels[0], self.levels[-1]))
        return low, high


def tested_rows(coding: ChoiceCoding, choices: ChoiceData) -> pd.DataFrame:
    """The formula's columns in the rows that describe a product, by position among the rows in use."""
    columns = coding.inside_columns(choices)[coding.formula.table_columns].set_axis(np.flatnonzero(~choices.is_outside))
    numbers = columns.select_dtypes(float)
    # Rows of zeros, in a table of dummies and prices, are a "none" that was not declared as outside.
    blank = (numbers == 0).all(axis=1) & (numbers.shape[1] == columns.shape[1])
    others = numbers[~blank]
    return columns[~blank] if ((others.min() > 0) | (others.max() < 0)).any() else columns


def find_attributes(coding: ChoiceCoding, choices: ChoiceData) -> list[Attribute]:
    columns, attributes = tested_rows(coding, choices), []
    task = choices.task_of_row[columns.index]
    sample = columns.iloc[np.random.default_rng(0).permutation(len(columns))[:_SAMPLE_ROWS]]
    average = coding.rows(sample, str).mean(axis=0).tolist()
    for name, column in columns.items():
        is_number = column.dtype == float
        codes, levels = pd.factorize(column, sort=True)
        if not ((np.diff(codes) != 0) & (np.diff(task) == 0)).any():
            continue
        values: list[Any] = [level for level in levels.tolist() if level != NOT_SHOWN]
        uses = [own for own in coding.formula.expressions.values() if name in own.columns]
        if not is_number and not any(own.text in coding.coding.levels for own in uses):
            values = distinct_levels(values, uses)
        if is_number and len(values) > MOST_VALUES:
            decimals = 2 - int(np.floor(np.log10(values[-1] - values[0])))
            values = [values[0], *np.linspace(values[0], values[-1], 5)[1:-1].round(decimals).tolist(), values[-1]]
        at_levels = (coding.rows(sample.assign(**{str(name): value}), str, finite=False) for value in values)
        rows = [np.ma.masked_invalid(matrix).mean(axis=0).filled(0).tolist() for matrix in at_levels]
        ranges: dict[str, list[float]] = {}
        if is_number and choices.alternative in columns:
            ends = column.groupby(columns[choices.alternative], observed=True).agg(["min", "max"])
            ranges = {label_text(label): own.tolist() for label, own in ends.iterrows()}
        attributes.append(Attribute(str(name), values, is_number, rows, average, ranges))
    return attributes


def typical_products(coding: ChoiceCoding, choices: ChoiceData, attributes: list[Attribute]) -> pd.DataFrame:
    """A row for each alternative: the mean of each number, and the commonest level of each factor.

    Where alternatives are only positions on a page, their averages mean nothing, and the first task serves. A column
    that describes the occasion, such as a weekend, is at its own mean or commonest level.
    """
    columns, names = tested_rows(coding, choices), [attribute.name for attribute in attributes]
    others = columns.drop(columns=names)
    occasion = {
        str(name): own.mean() if own.dtype == float else own.mode()[0]
        for name, own in others.loc[:, varies_within(others, choices.unit_of_row[columns.index])].items()
    }
    columns = columns[names]
    if choices.alternative not in columns and not coding.formula.has_state:
        task = choices.task_of_row[columns.index]
        first: pd.DataFrame = columns[task == task[0]].assign(**occasion)
        return first.set_axis([f"Product {number}" for number in range(1, len(first) + 1)])
    labels = choices.alternative_labels[choices.rows[columns.index]].remove_unused_categories()
    rules = {own.name: "mean" if own.is_number else lambda column: column.mode()[0] for own in attributes}
    index = pd.Index(labels.categories, name=choices.alternative)
    table = columns.groupby(labels.codes).agg(rules) if rules else pd.DataFrame(index=range(len(index)))
    return table.set_axis(index).assign(**occasion, **{str(choices.alternative): index}).rename_axis(None)


def products_by_level(attributes: list[Attribute]) -> pd.DataFrame:
    """Where there are no data: three products that run through each attribute's levels."""
    columns = {own.name: [own.levels[k * (len(own.levels) - 1) // 2] for k in range(3)] for own in attributes}
    return pd.DataFrame(columns, index=[f"Product {number}" for number in (1, 2, 3)]).drop_duplicates()
