"""A user's table of products: their names, their availability, and columns that nothing uses."""

import os
from collections.abc import Collection

import numpy as np
import pandas as pd

from econbayes.data.columns import as_numbers, find_column, has_column, label_text, spelling
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import DataError, DataWarning, listing, warn
from econbayes.models.choice.model import ChoiceModel

_AVAILABILITY = "awareness", "distribution"
_NAMES = "product", "name"


def read_products(source: Source, model: ChoiceModel) -> pd.DataFrame:
    """A file has no index, so its products go by a column of names, or by their alternatives, or by their numbers."""
    frame = read_table(source)
    if not isinstance(source, str | os.PathLike):
        return frame
    used = {name.casefold() for name in model.coding.formula.columns}
    wanted = [*(name for name in _NAMES if name not in used), str(model.roles["alternative"]).casefold()]
    columns = (column for name in wanted for header, column in frame.items() if label_text(header).casefold() == name)
    names = next(columns, None)
    if names is None or (not names.is_unique and names.name == model.roles["alternative"]):
        return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return frame.set_axis([label_text(name) for name in names])


def read_availability(frame: pd.DataFrame, model: ChoiceModel) -> pd.DataFrame:
    """Those of its two columns that the table has, and that are no attributes. A blank is 1."""
    used, result = {name.casefold() for name in model.coding.formula.columns}, pd.DataFrame(index=frame.index)
    for name in (name for name in _AVAILABILITY if has_column(frame, name) and name not in used):
        values = as_numbers(find_column(frame, name, ""), lambda row: f"product {label_text(frame.index[row])!r}")
        if (faulty := (values < 0) | (values > 1)).any():
            raise DataError(
                f"{name!r} is a share from 0 to 1, such as 0.8 for 80%, but is {values[faulty][0]:g} in product "
                f"{label_text(frame.index[int(faulty.argmax())])!r}."
            )
        result[name] = np.nan_to_num(values, nan=1)
    return result


def warn_of_unused(frame: pd.DataFrame, used: Collection[object]) -> None:
    known = {spelling(frame, name) for name in (*used, *_AVAILABILITY, *_NAMES)}
    if unused := [name for name in map(label_text, frame.columns) if name not in known]:
        warn(f"The model does not use the products' columns {listing(unused)}, so they change no share.", DataWarning)
