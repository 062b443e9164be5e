"""A panel too large to hold, whose checked pieces are read again for each pass over it."""

import itertools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Integers
from econbayes.data.columns import MOST_VALUES, as_labels, has_column, label_text
from econbayes.data.covariates import UnitRows
from econbayes.data.formulas.expressions import MOST_COLUMNS
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.parquet import LargeTable
from econbayes.errors import DataError, DataWarning, NothingLeft

Part = TypeVar("Part")

_SAMPLE_UNITS = 2048
_SAMPLE_ROWS = 2**17
_STATE_ROWS = 2**23


class Contents(NamedTuple):
    """What a survey needs of one piece."""

    columns: pd.DataFrame  # the formulas', from `read_columns`
    unit_of_row: Integers
    counts: Sequence[int]  # that add up over the pieces


class StoredPanel(ABC, Generic[Part]):
    """A `Part` is some rows, checked and complete, in the form that the model takes.

    Attributes:
        ids: The units in use, once they are known. Pieces leave out any other.
        sizes: Maps the number of each piece that is not empty to how many units it has in use.
        counts: The sums of the pieces' counts.
        sample: The rows of a few thousand units, among which are every level and both ends of every number's range.
        state: What `center`, `poly` and the like learn from the whole panel.
    """

    group: str | None = None  # a factor, within each of whose levels the sample spans the numbers' ranges

    def __init__(self, table: LargeTable, unit: str, columns: Iterable[str], formulas: Sequence[Formula]) -> None:
        self.table, self.unit, self.formulas = table, unit, formulas
        self.columns = [unit, *columns, *(name for formula in formulas for name in formula.table_columns)]
        self.ids: pd.Index | None = None
        self.sizes: dict[int, int] = {}
        self.counts: list[int] = []
        self._empty: dict[int, Sequence[int]] = {}
        self.sample, self.state = table.header, dict[str, Any]()

    @abstractmethod
    def check_columns(self) -> None:
        """What can be refused before any pass."""

    @abstractmethod
    def _check(self, frame: pd.DataFrame) -> Part: ...

    @abstractmethod
    def _without(self, part: Part, faulty_rows: Flags) -> Part: ...

    @abstractmethod
    def _contents(self, part: Part) -> Contents: ...

    @abstractmethod
    def _counts_of_nothing(self, frame: pd.DataFrame) -> Sequence[int]:
        """Of a piece in which every row is dropped."""

    @abstractmethod
    def units_of(self, part: Part) -> UnitRows: ...

    @cached_property
    def census(self) -> pd.DataFrame:
        return self.table.census(self.unit)

    def refuse_blank_ids(self, remedy: str) -> None:
        if count := self.census["rows"][self.census["piece"] < 0].sum():
            raise DataError(f"Column {self.unit!r} (unit) is empty in {count:,} rows. {remedy}")

    def part(self, frame: pd.DataFrame) -> Part:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # what is dropped is reported once
            part = self._check(frame)
        if self.ids is None:
            return part
        units = self.units_of(part)
        return self._without(part, (self.ids.get_indexer(units.ids) < 0)[units.unit_of_row])

    def parts(self, numbers: Iterable[int] | None = None, more: Sequence[str] = ()) -> Iterator[tuple[int, Part]]:
        """The pieces with these numbers, or all, and with `more` columns."""
        census = self.census[self.census["piece"] >= 0 if numbers is None else self.census["piece"].isin(list(numbers))]
        for number, frame in self.table.pieces(self.unit, [*self.columns, *more], census):
            try:
                yield number, self.part(frame)
            except NothingLeft:
                self._empty[number] = self._counts_of_nothing(frame)
            except DataError as error:
                ids = census["id"][census["piece"] == number]
                ends = " to ".join(repr(label_text(end)) for end in (ids.min(), ids.max()))
                raise DataError(f"In the piece of the table with the units {ends}: {error}") from None

    def whole(self) -> Part:
        return self.part(self.table.whole())

    def part_with(self, ids: pd.Index) -> Part:
        """The rows of some of the units in use."""
        labels = as_labels(self.census["id"])
        census = self.census[np.append(labels.categories.isin(ids), False)[labels.codes]]
        frames = [frame for _, frame in self.table.pieces(self.unit, self.columns, census)]
        return self.part(pd.concat(frames, ignore_index=True))

    def unit_rows(self, names: Sequence[str]) -> UnitRows:
        """One row for each unit, with those of the named columns that the table has."""
        in_table, tables = [name for name in names if has_column(self.table.header, name)], []
        if self.ids is not None and not in_table:
            tables.append(pd.DataFrame(index=self.ids))
        else:
            tables += [self.units_of(part).gather(in_table, None) for _, part in self.parts(more=in_table)]
        table = pd.concat(tables) if tables else pd.DataFrame()
        return UnitRows(table, np.arange(len(table)), np.arange(len(table)), table.index, self.unit)

    def survey(self) -> Iterator[Part]:
        """One pass, which fills in the attributes. The caller may look at each part on the way."""
        stateful = [
            expression for formula in self.formulas for expression in formula.expressions.values() if expression.learns
        ]
        read = list(dict.fromkeys(name for expression in stateful for name in expression.columns))
        rng = np.random.default_rng(0)
        share = min(_SAMPLE_UNITS / len(self.census), _SAMPLE_ROWS / self.table.n_rows)
        witnesses, ids, samples, values, counts = _Witnesses(self.group), [], [], [], []
        for number, part in self.parts():
            units, contents = self.units_of(part), self._contents(part)
            telling = witnesses.among(contents.columns)
            wanted = np.arange(len(units.ids)) % round(1 / min(share, 1)) == 0
            wanted[contents.unit_of_row[telling]] = True
            samples.append(units.frame.iloc[np.sort(units.rows[wanted[units.unit_of_row]])])
            if read:
                values.append(
                    contents.columns[read][telling | (rng.random(len(telling)) * self.table.n_rows < _STATE_ROWS)]
                )
            ids.append(units.ids)
            counts.append(contents.counts)
            self.sizes[number] = len(units.ids)
            yield part
        if not ids:
            raise DataError("Every row has a missing value, so none is left. Correct the data, or use other columns.")
        self.ids, self.counts = ids[0].append(ids[1:]), np.sum([*counts, *self._empty.values()], axis=0).tolist()
        self.sample = pd.concat(samples, ignore_index=True)
        if read:
            columns = pd.concat(values, ignore_index=True)
            by_name = {
                name: column if column.dtype == float else column.astype("category") for name, column in columns.items()
            }
            for expression in stateful:
                expression.evaluate({str(name): column for name, column in by_name.items()}, self.state)

    def to_record(self) -> dict[str, Any]:
        return {"table": self.table.to_record(), "sizes": list(self.sizes.items()), "counts": self.counts}

    def restore(self, record: Mapping[str, Any], sample: pd.DataFrame, ids: pd.Index) -> None:
        self.sizes, self.counts, self.sample, self.ids = dict(record["sizes"]), record["counts"], sample, ids


class _Witnesses:
    """Finds the rows that show something new: a level, one of a number's first few values, or a wider range."""

    def __init__(self, group: str | None) -> None:
        self._group = group
        self._values: dict[object, set[str]] = {}
        self._furthest: dict[object, float] = {}

    def among(self, columns: pd.DataFrame) -> Flags:
        telling = np.zeros(len(columns), dtype=bool)
        for name, column in columns.items():
            seen, most = self._values.setdefault(name, set()), MOST_VALUES if column.dtype == float else MOST_COLUMNS
            if len(seen) <= most:
                for row, value in column.drop_duplicates().iloc[: most + 1].items():
                    telling[row] |= label_text(value) not in seen  # type: ignore[call-overload]
                    seen.add(label_text(value))
        numbers = columns.select_dtypes(float)
        groups = numbers.groupby(columns.get(self._group, np.zeros(len(columns))), observed=True)
        for sign, ends in (-1, groups.idxmin()), (1, groups.idxmax()):
            for (level, name), row in zip(itertools.product(ends.index, ends), ends.to_numpy().ravel(), strict=True):
                if (reach := sign * numbers[name].iloc[row]) > self._furthest.get((sign, level, name), -np.inf):
                    telling[row], self._furthest[sign, level, name] = True, reach
        return telling
