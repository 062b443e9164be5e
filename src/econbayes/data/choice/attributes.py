"""The attributes of the alternatives, as they were tested: their levels, their ranges and what each level adds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Floats, Integers
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import ChoiceCoding
from econbayes.data.choice.dummies import find_dummy_groups
from econbayes.data.choice.tested_ranges import Divider, Shown, distinct_rows, divide, shown_with
from econbayes.data.columns import MOST_VALUES, NOT_SHOWN, label_text, varies_within
from econbayes.data.formulas.expressions import distinct_levels
from econbayes.data.numerals import amounts

OTHER = "(other)"  # the level of the rows that have none of a group's dummies

_SAMPLE_ROWS = 500
_LEAST_GAP = 0.1  # by which a number, such as a display, must narrow another's range to count


@dataclass(frozen=True)
class Attribute:
    """A column of the formula that differs between the alternatives of a task."""

    name: str
    levels: list[Any]  # for a number, in order, from the least value tested to the greatest
    is_number: bool
    rows: list[list[float]]  # (level, term): the design at that level, averaged over the other attributes
    average: list[float]  # the design, averaged over this attribute too
    shown: list[Shown] = field(default_factory=list)  # where what was shown depends on the product
    group: str | None = None  # of 0/1 columns that exclude each other. In `rows`, the group's others are 0
    has_other: bool = False  # whether some rows have none of that group
    is_continuous: bool = False  # whether its levels only stand for many more

    @classmethod
    def from_record(cls, record: Mapping[str, Any], alternative: str) -> Self:
        fields = dict(record)
        shown = [Shown({alternative: label}, ends) for label, ends in fields.pop("ranges", {}).items()]
        fields["shown"] = shown + [Shown(**entry) for entry in fields.get("shown", [])]
        return cls(**fields)

    @property
    def numbers(self) -> Floats | None:
        """The levels, if all are numbers, though they may be coded as a factor."""
        numbers = amounts(self.levels)
        return numbers if np.isfinite(numbers).all() else None

    def belongs_to(self, product: Mapping[Any, Any]) -> bool:
        """Whether such a product was ever shown with it, or for a number with any value but 0."""
        return not self.shown or any(entry.ends is not None for entry in shown_with(self.shown, product))

    def tested_range(self, product: Mapping[Any, Any]) -> tuple[float, float]:
        """Of levels that are numbers, as shown with such a product."""
        ends = [entry.ends or [0.0] for entry in shown_with(self.shown, product)]
        values = np.concatenate(ends) if ends else np.array(self.numbers)
        return float(values.min()), float(values.max())

    def spans(self) -> list[tuple[float, Floats]]:
        """For each kind of product with which it varied, that kind's share and how its levels change the design."""
        parts = [(entry.share, entry.rows) for entry in self.shown if len(entry.rows) > 1] or [(1.0, self.rows)]
        total = sum(share for share, _ in parts)
        return [(share / total, np.array(rows) - rows[0]) for share, rows in parts]


def dummy_groups(attributes: Sequence[Attribute]) -> dict[str, list[Attribute]]:
    names = dict.fromkeys(attribute.group for attribute in attributes if attribute.group)
    return {name: [attribute for attribute in attributes if attribute.group == name] for name in names}


def with_dummies_joined(attributes: Sequence[Attribute]) -> list[Attribute]:
    """With one attribute in the place of each group of dummies, whose levels are their names."""
    groups, result = dummy_groups(attributes), []
    for attribute in attributes:
        if attribute.group is None:
            result.append(attribute)
        elif attribute is (members := groups[attribute.group])[0]:
            levels = [OTHER] * attribute.has_other + [member.name for member in members]
            rows = [attribute.rows[0]] * attribute.has_other + [member.rows[1] for member in members]
            result.append(Attribute(attribute.group, levels, False, rows, attribute.average))
    return result


def tested_rows(coding: ChoiceCoding, choices: ChoiceData) -> pd.DataFrame:
    """The formula's columns in the rows that describe a product, by position among the rows in use."""
    columns = coding.inside_columns(choices)[coding.formula.table_columns].set_axis(np.flatnonzero(~choices.is_outside))
    numbers = columns.select_dtypes(float)
    # Rows of zeros, in a table of dummies and prices, are a "none" that was not declared as outside.
    blank = (numbers == 0).all(axis=1) & (numbers.shape[1] == columns.shape[1])
    others = numbers[~blank]
    return columns[~blank] if ((others.min() > 0) | (others.max() < 0)).any() else columns


def find_attributes(coding: ChoiceCoding, choices: ChoiceData) -> list[Attribute]:
    columns = tested_rows(coding, choices)
    return list(_Tested(coding, columns, choices.task_of_row[columns.index], choices.alternative).attributes())


class _Tested:
    """The rows that describe products."""

    def __init__(self, coding: ChoiceCoding, columns: pd.DataFrame, task: Integers, alternative: str | None) -> None:
        self._coding, self._columns, self._alternative = coding, columns, alternative
        self._levels: dict[str, tuple[Integers, list[Any]]] = {}  # of the attributes: each row's code, and the levels
        for name, column in columns.items():
            codes, levels = pd.factorize(column, sort=True)
            if ((np.diff(codes) != 0) & (np.diff(task) == 0)).any():
                self._levels[str(name)] = codes, levels.tolist()
        self._groups = find_dummy_groups(columns[list(self._levels)], [*columns, alternative or ""])
        self._evidence = distinct_rows(columns, task)

    def attributes(self) -> Iterator[Attribute]:
        sample = self._sample(np.arange(len(self._columns)))
        average = self._coding.rows(sample, str).mean(axis=0).tolist()
        for name, (_, levels) in self._levels.items():
            is_number, values = self._is_number(name), [level for level in levels if level != NOT_SHOWN]
            uses = [
                expression for expression in self._coding.formula.expressions.values() if name in expression.columns
            ]
            if not is_number and not any(use.text in self._coding.coding.levels for use in uses):
                values = distinct_levels(values, uses)
            values, count = _few_of(values) if is_number else values, len(values)
            group = next((group for group, members in self._groups.items() if name in members), None)
            members = self._groups[group] if group else []
            rows = self._rows_at(sample.assign(**dict.fromkeys(members, 0.0)), name, values)
            has_other = bool(members) and not self._columns[members].any(axis=1).all()
            shown = [] if group else self._shown(name, values)
            yield Attribute(name, values, is_number, rows, average, shown, group, has_other, len(values) < count)

    def _is_number(self, name: str) -> bool:
        return bool(self._columns[name].dtype == float)

    def _sample(self, rows: Integers, most: int = _SAMPLE_ROWS) -> pd.DataFrame:
        return self._columns.iloc[np.random.default_rng(0).permutation(rows)[:most]]

    def _rows_at(self, sample: pd.DataFrame, name: str, values: list[Any]) -> list[list[float]]:
        """The design at each value, averaged over a sample of products."""
        rows, step = [], max(10 * _SAMPLE_ROWS // len(sample), 1)
        for some in (values[start : start + step] for start in range(0, len(values), step)):
            stacked = sample.iloc[np.tile(np.arange(len(sample)), len(some))]
            stacked = stacked.assign(**{name: pd.Series(some).repeat(len(sample)).array})
            matrix = self._coding.rows(stacked, str, finite=False).reshape(len(some), len(sample), -1)
            rows += np.ma.masked_invalid(matrix).mean(axis=1).filled(0).tolist()
        return rows

    def _amounts(self, name: str) -> Floats | None:
        """The levels as quantities, with −∞ for one that was not shown. The codes 1, 2, … of a factor are none."""
        levels = pd.Series(self._levels[name][1])
        values: Floats = np.where(levels == NOT_SHOWN, -np.inf, amounts(levels))
        are_codes = np.isin(values, [-np.inf, *range(np.isfinite(values).sum() + 1)]).all()
        is_factor = np.isnan(values).any() or name == self._alternative or (are_codes and not _is_price(name))
        return values if self._is_number(name) or not is_factor else None

    def _dividers(self, name: str) -> Iterator[Divider]:
        """The attributes that may decide what this one is shown at. Of two quantities, the coarser decides."""
        size, grouped = len(self._levels[name][1]), [member for members in self._groups.values() for member in members]
        for members in self._groups.values():
            codes = (self._columns[members].to_numpy() @ np.arange(1, len(members) + 1)).astype(int)
            yield Divider(codes, [dict.fromkeys(members, "0"), *({member: "1"} for member in members)], 0)
        for other, (codes, levels) in self._levels.items():
            if other == name or other in grouped or _is_price(other) or NOT_SHOWN in levels:
                continue
            is_factor = self._amounts(other) is None
            if is_factor or (len(levels) <= MOST_VALUES and (len(levels) < size or _is_price(name))):
                yield Divider(codes, [{other: label_text(level)} for level in levels], 0 if is_factor else _LEAST_GAP)

    def _shown(self, name: str, levels: list[Any]) -> list[Shown]:
        (codes, every_level), is_number = self._levels[name], self._is_number(name)
        if (amounts := self._amounts(name)) is None:  # then all that counts is whether a product has it
            amounts = np.where([level == NOT_SHOWN for level in every_level], -np.inf, 1)
        if amounts.min() == amounts.max():
            return []
        values, result = amounts[codes], []
        for when, rows in divide(values, list(self._dividers(name)), np.arange(len(codes)), self._evidence):
            if not when:
                break
            seen = [every_level[code] for code in np.unique(codes[rows])]
            seen = _few_of(seen) if is_number else [level for level in levels if level in seen]
            known, share = values[rows][np.isfinite(values[rows])], len(rows) / len(codes)
            if not seen or (is_number and seen == [0]):
                result.append(Shown(when, None, share))
            else:
                design = self._rows_at(self._sample(rows, _SAMPLE_ROWS // 5), name, seen)
                result.append(Shown(when, [float(known.min()), float(known.max())], share, design))
        return result


def _is_price(name: str) -> bool:
    return name.casefold() == "price"


def _few_of(values: list[float]) -> list[float]:
    if len(values) <= MOST_VALUES:
        return values
    decimals = 2 - int(np.floor(np.log10(values[-1] - values[0])))
    return [values[0], *np.linspace(values[0], values[-1], 5)[1:-1].round(decimals).tolist(), values[-1]]


def typical_products(
    coding: ChoiceCoding, choices: ChoiceData, attributes: list[Attribute], are_named: bool = False
) -> pd.DataFrame:
    """A row for each alternative: the mean of each number, and the commonest level of each factor or group.

    Where alternatives are only positions on a page, their averages mean nothing, and the first task serves, unless
    they `are_named`. A column that describes the occasion, such as a weekend, is at its own mean or commonest level.
    """
    columns, names = tested_rows(coding, choices), [attribute.name for attribute in attributes]
    others = columns.drop(columns=names)
    occasion = {
        str(name): trait.mean() if trait.dtype == float else trait.mode()[0]
        for name, trait in others.loc[:, varies_within(others, choices.unit_of_row[columns.index])].items()
    }
    columns = columns[names]
    if choices.alternative not in columns and not (are_named or coding.formula.has_state):
        task = choices.task_of_row[columns.index]
        first: pd.DataFrame = columns[task == task[0]].assign(**occasion)
        return first.set_axis([f"Product {number}" for number in range(1, len(first) + 1)])
    labels = choices.alternative_labels[choices.rows[columns.index]].remove_unused_categories()
    rules = {
        attribute.name: "mean" if attribute.is_number else lambda column: column.mode()[0] for attribute in attributes
    }
    index = pd.Index(labels.categories, name=choices.alternative)
    table = columns.groupby(labels.codes).agg(rules) if rules else pd.DataFrame(index=range(len(index)))
    for members in dummy_groups(attributes).values():
        shares = table[names := [member.name for member in members]].to_numpy()
        table[names] = np.eye(len(names) + 1)[np.c_[shares, 1 - shares.sum(axis=1)].argmax(axis=1), :-1]
    return table.set_axis(index).assign(**occasion, **{str(choices.alternative): index}).rename_axis(None)


def products_by_level(attributes: list[Attribute]) -> pd.DataFrame:
    """Where there are no data: three products that run through each attribute's levels, as far as they were tested."""
    groups, products = dummy_groups(attributes), []
    for k in range(3):
        product = {
            attribute.name: attribute.levels[k * (len(attribute.levels) - 1) // 2]
            for attribute in with_dummies_joined(attributes)
        }
        product |= {
            member.name: float(product[name] == member.name) for name, members in groups.items() for member in members
        }
        for conditional in (attribute for attribute in attributes if attribute.shown):
            if not conditional.belongs_to(product):
                product[conditional.name] = 0.0 if conditional.is_number else NOT_SHOWN
            elif (numbers := conditional.numbers) is not None and (ends := conditional.tested_range(product))[0] < ends[
                1
            ]:
                value = np.clip(float(product[conditional.name]), *ends)
                product[conditional.name] = (
                    value if conditional.is_number else conditional.levels[np.abs(numbers - value).argmin()]
                )
        products.append({attribute.name: product[attribute.name] for attribute in attributes})
    return pd.DataFrame(products, index=[f"Product {number}" for number in (1, 2, 3)]).drop_duplicates()
