"""Choice data in long form, as users give them."""

import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from econbayes.arguments import Missing, check_missing, generator
from econbayes.data.choice.holdout import split_choices
from econbayes.data.choice.price_tables import with_amounts
from econbayes.data.choice.table import COLUMN_ROLES, ChoiceTable
from econbayes.data.columns import find_column, label_text, replaced, spelling, varies_within
from econbayes.data.io.parquet import LargeTable
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import DataWarning

# What reading a table sets.
_READ = {"frame", "tasks", "units", "rows", "answers", "task_starts", "task_sizes", "task_of_row", "unit_of_task"}
_READ |= {"unit_ids", "outside_code", "_alternatives", "_offered"}


class ChoiceData(ChoiceTable):
    """A table with one row for each alternative of each task, in any order.

    Args:
        data: A pandas or polars frame, or the path of any file that `read.table` reads.
        unit: The column that identifies who chose. Without one, every task is a unit of its own.
        task: The column that identifies a task within its unit.
        alternative: The column that names the alternative. In a formula it is always a factor.
        chosen: The column that marks the chosen row: 0/1, yes/no or true/false. Data that serve only to
            predict or to simulate need none.
        available: A column of the same kind that marks the rows on offer. The others count as absent.
        outside: The label, in the `alternative` column, of choosing nothing. Its attributes are ignored and
            may be blank, and it gets one constant.
        weight: A column with each unit's weight in summaries and shares. It has no part in the likelihood.
        worst: A column that marks the tasks in which the chosen row is the worst, and not the best.
        question: Where one question gave several tasks, the column that identifies it. `split` keeps them together.
        missing: "drop" leaves out, and counts, whole tasks that have a missing value, no choice, several
            choices or a repeated alternative. By default each is an error.

    Attributes:
        frame: The table as it was given.
        dropped_tasks: How many tasks were left out.
        stored: A large Parquet table that has not been read. A `HierarchicalLogit` reads and checks it in pieces.
    """

    def __init__(
        self,
        data: Source,
        *,
        unit: str | None = None,
        task: str,
        alternative: str | None = None,
        chosen: str | None = None,
        available: str | None = None,
        outside: object = None,
        weight: str | None = None,
        worst: str | None = None,
        question: str | None = None,
        missing: Missing = "error",
    ) -> None:
        check_missing(missing)
        self.unit, self.task, self.alternative = unit, task, alternative
        self.chosen, self.available, self.missing = chosen, available, missing
        self.outside = None if outside is None else label_text(outside)
        self.weight, self.worst, self.question = weight, worst, question
        self.stored = None if unit is None else LargeTable.of(data)
        if self.stored is None:
            self._read(read_table(data))
            return
        for role in COLUMN_ROLES:
            if getattr(self, role) is not None:
                find_column(self.stored.header, getattr(self, role), role)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """A large table is read whole only once something needs its rows."""
            if name not in _READ or not self.__dict__.get("stored"):
                raise AttributeError(f"ChoiceData has no attribute {name!r}")
            self.__dict__.update(ChoiceData(self.stored.whole(), **self.roles()).__dict__)
            return getattr(self, name)

    def __repr__(self) -> str:
        if self.stored:
            return f"{self.stored.n_rows:,} rows in {self.stored.path}, to be read in pieces"
        fewest, most = self.task_sizes.min(), self.task_sizes.max()
        units = f"{self.n_units:,} units, " if self.unit else ""
        dropped = f" ({self.dropped_tasks:,} more tasks dropped)" if self.dropped_tasks else ""
        return (
            f"{units}{self.n_tasks:,} tasks of {fewest}{f' to {most}' if most > fewest else ''} alternatives{dropped}"
        )

    @property
    def attributes(self) -> list[str]:
        """The columns that differ between the alternatives of some task, but for row numbers and those with a role."""
        if self.stored:
            census = self.stored.census(str(self.unit))
            ((_, first),) = self.stored.pieces(str(self.unit), self.stored.columns, census[census["piece"] == 0])
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                return ChoicePiece(first, **self.roles()).attributes
        used = {spelling(self.frame, getattr(self, role)) for role in COLUMN_ROLES}
        inside = ~self.is_outside
        varies = varies_within(self.frame.iloc[self.rows[inside]], self.task_of_row[inside])
        is_counter = [pd.api.types.is_integer_dtype(column) and column.is_unique for _, column in self.frame.items()]
        return [
            label_text(name) for name in varies.index[varies & ~np.array(is_counter)] if label_text(name) not in used
        ]

    def split(
        self,
        last: int | None = None,
        *,
        tasks: Collection[object] | None = None,
        units: float | None = None,
        seed: int = 0,
    ) -> tuple[Self, Self]:
        """The data to fit, and the data held out. Give one of:

        Args:
            last: Hold out so many of each unit's last tasks, but never its first.
            tasks: Hold out the tasks with these labels.
            units: Hold out this share of the units, chosen at random by `seed`.
        """
        return split_choices(self, last, tasks, units, seed)

    def with_prices(self, prices: Source) -> Self:
        """The same data with conditional prices, where a level of the price meant an amount that went by the product.

        `prices` has a column for each attribute that decides the amount, then one for the price's level, and last one
        for the amount: brand, price and amount, say. The amounts take the place of the levels.
        """
        return self.with_frame(
            with_amounts(self.frame, prices, np.isin(np.arange(len(self.frame)), self.rows[~self.is_outside]))
        )

    def shuffled(self, seed: int | None = None) -> Self:
        """The same data, with each unit's tasks in a random order."""
        order = np.lexsort([generator(seed).random(self.n_tasks), self.unit_of_task])
        column = find_column(self.frame, self.task, "task").iloc[self.rows[self.task_starts][order][self.task_of_row]]
        frame = self.frame.iloc[self.rows]
        frame = frame.reset_index(self.task, drop=True) if self.task in frame.index.names else frame
        return self.with_frame(replaced(frame, self.task, column.array))


class ChoicePiece(ChoiceData):
    """Some of a table's units. They may lack what the table as a whole must have, such as the outside alternative."""

    is_whole = False
