"""What a file cannot tell about itself, and its columns of text as what they then hold."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from econbayes.arrays import Floats
from econbayes.data.columns import UNCLEAR_ANSWER, label_text
from econbayes.data.io.labelled import with_labels
from econbayes.data.numerals import DECIMAL_MARKS, NUMBER_LIKE, may_be_thousands, may_be_ticks, read_numerals
from econbayes.data.times import read_dates

ALL_COLUMNS = ""
_WHOLE = re.compile(r"[-+]?\d+")
_ID = re.compile(r"\n(?:0\d+|\d{16,})\n")


class Conventions(NamedTuple):
    decimal: str | None = None
    dates: str | None = None
    codes: bool = False
    encoding: str | None = None
    separator: str | None = None
    header: int | str | None = None
    na: Mapping[str, list[str]] = {}  # by column in lower case, or for ALL_COLUMNS: the texts that are missing

    def missing_in(self, name: object) -> list[str] | None:
        return self.na.get(label_text(name).casefold(), self.na.get(ALL_COLUMNS))

    def labelled(self, column: "pd.Series[Any]", labels: Mapping[Any, str]) -> Any:
        is_settled = label_text(column.name).casefold() in self.na
        return column if self.codes else with_labels(column, labels, self.missing_in(column.name) or [], is_settled)

    def settled(self, frame: pd.DataFrame, is_typed: bool, mark: str = "") -> pd.DataFrame:
        """Where columns have types of their own, text stays text unless a convention is stated.

        `mark` is what a text file's layout says of its decimal mark: a comma, "?" if it may be one, or nothing.
        """
        result = frame.copy(deep=False)
        for position, (name, column) in enumerate(frame.items()):
            stated, cleaned = self.missing_in(name), column
            if pd.api.types.is_string_dtype(cleaned.dtype) and (self.decimal or self.dates or not is_typed):
                cleaned = self._read(cleaned, ["NA"] * (not is_typed) if stated is None else stated, mark)
            if stated:
                cleaned = cleaned.mask(
                    cleaned.isin([*stated, *pd.to_numeric(pd.Series(stated), errors="coerce").dropna()])
                )
            if cleaned is not column:
                result.isetitem(position, cleaned.array)
        return result

    def _read(self, column: "pd.Series[Any]", missing: list[str], mark: str) -> "pd.Series[Any]":
        """As numbers or dates, if all of it reads so under these conventions, or in only one way."""
        codes, found = pd.factorize(column.to_numpy(object))
        values = pd.Series([cell.strip() if isinstance(cell, str) else cell for cell in found], dtype=object)
        if self.missing_in(column.name) is not None:
            values = values.mask(values == f"{UNCLEAR_ANSWER}NA", "NA")
        values = values[~values.isin(["", *missing])].infer_objects()
        texts = values[values != f"{UNCLEAR_ANSWER}NA"].astype(object)
        if pd.api.types.is_string_dtype(values.dtype):
            texts = texts.map(label_text) if values.dtype == object else texts
            if self.dates and (times := read_dates(texts, self.dates, str(column.name))) is not None:
                values = times
            elif (numbers := self._numbers(texts, mark)) is not None:
                are_whole = all(map(_WHOLE.fullmatch, texts))
                values = pd.Series(numbers.astype(np.int64) if are_whole else numbers, texts.index)
        return values.reindex(codes).set_axis(column.index)

    def _numbers(self, texts: "pd.Series[str]", mark: str) -> Floats | None:
        """None for what may be ids, and for what stays in doubt until it is used."""
        lines = "\n".join(["", *texts.tolist(), ""])
        if "_" in lines or _ID.search(lines):  # Python would read 1_2 as 12
            return None
        if self.decimal != "," and "," not in lines and (numbers := _plain(texts)) is not None:
            if not self.decimal and mark and "." in lines and may_be_thousands(texts):
                return None
            distinct = len(pd.unique(numbers.view(np.int64)))  # 1.1 and 1.10 are two ids, but 1 is 1.0
            is_merged = distinct < len(texts) and distinct < texts.str.replace(r"\.0*$", "", regex=True).nunique()
            return None if is_merged and not self.decimal else numbers
        has_commas = "," in lines and (mark == "," or not may_be_ticks(texts))
        if not (self.decimal or has_commas) or not all(map(NUMBER_LIKE.match, texts[:1])):
            return None
        marks = self.decimal or DECIMAL_MARKS
        readings = [parsed for mark in marks if not np.isnan(parsed := read_numerals(texts, mark)).any()]
        return readings[0] if len(readings) == 1 and (self.decimal or pd.Index(readings[0]).is_unique) else None


def _plain(texts: "pd.Series[str]") -> Floats | None:
    try:
        return texts.to_numpy().astype(float)
    except ValueError:
        return None


IN_FORCE = ContextVar("conventions", default=Conventions())  # noqa: B039


@contextmanager
def assuming(conventions: Conventions) -> Iterator[None]:
    """For every file that is read meanwhile."""
    token = IN_FORCE.set(conventions)
    try:
        yield
    finally:
        IN_FORCE.reset(token)
