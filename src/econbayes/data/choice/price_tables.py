"""Conditional prices: a level of the price that means another amount for each brand or size."""

import numpy as np
import pandas as pd

from econbayes.arrays import Flags
from econbayes.data.columns import NOT_SHOWN, as_labels, as_numbers, find_column, has_column, label_text, replaced
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import DataError


def with_amounts(frame: pd.DataFrame, prices: Source, is_product: Flags) -> pd.DataFrame:
    """The table has the attributes that decide the amount, then the price's own level, and last the amount."""
    table = read_table(prices)
    if "amount" in table and "price" in table:  # their names then tell them apart, and further columns are notes
        deciding = [name for name in table if name not in ("price", "amount") and has_column(frame, label_text(name))]
        table = table[[*deciding, "price", "amount"]]
    if table.shape[1] < 2:
        raise DataError("A table of prices has columns such as brand, price and amount, with the amount last.")
    names = [label_text(name) for name in table.columns[:-1]]
    amounts = as_numbers(table.iloc[:, -1], lambda row: f"data row {row + 1:,} of the prices")

    def keys(source: pd.DataFrame) -> pd.MultiIndex:
        columns = (as_labels(find_column(source, name, "in the table of prices")) for name in names)
        return pd.MultiIndex.from_arrays([column.rename_categories(label_text) for column in columns])

    def describe(key: tuple[object, ...]) -> str:
        return ", ".join(f"{name} {label!r}" for name, label in zip(names, key, strict=True))

    known, wanted = keys(table), keys(frame)
    if known.has_duplicates:
        raise DataError(f"The table of prices has several rows for {describe(known[known.duplicated()][0])}.")
    found = np.append(amounts, np.nan)[known.get_indexer(wanted)]
    found[wanted.get_level_values(-1) == NOT_SHOWN] = 0
    if (lacking := np.isnan(found) & is_product & wanted.get_level_values(-1).notna()).any():
        raise DataError(f"The table of prices has no amount for {describe(wanted[int(lacking.argmax())])}.")
    return replaced(frame, names[-1], np.where(is_product, found, np.nan))
