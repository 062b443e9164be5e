"""Columns of level codes, turned into factors with the user's names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arrays import Flags
from econbayes.data.columns import NOT_SHOWN, as_labels, find_column, has_column, label_text, positions_of, replaced
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import DataError, listing, suggestion

Levels = Mapping[str, Any] | Source | None
Names = dict[str, dict[str, str]]  # for each attribute, the name of each code


def read_levels(levels: Levels) -> Names:
    if levels is None:
        return {}
    if not isinstance(levels, Mapping):
        table = read_table(levels)
        if table.shape[1] == 3 and str(table.columns[0]).casefold() == "attribute":
            table = table.set_axis(["attribute", "code", "name"], axis=1).assign(attribute=table.iloc[:, 0].ffill())
            groups = table.groupby(table["attribute"].map(label_text), sort=False)
            levels = {str(name): dict(zip(rows["code"], rows["name"], strict=True)) for name, rows in groups}
        else:
            levels = {str(name): column[: _filled(column)].tolist() for name, column in table.items()}
    result = {}
    for attribute, names in levels.items():
        if isinstance(names, str) or not isinstance(names, Mapping | list | tuple):
            raise DataError(f"The levels of {attribute!r} must be a list of names, or a mapping from codes to names.")
        pairs = list(names.items() if isinstance(names, Mapping) else enumerate(names, 1))
        texts = ["" if pd.isna(name) else label_text(name) for _, name in pairs]
        if not all(texts) or len(set(texts)) < len(texts):
            raise DataError(
                f"The names of the levels of {attribute!r} must be different, and none blank: {listing(texts)}."
            )
        result[str(attribute).strip()] = {label_text(code): text for (code, _), text in zip(pairs, texts, strict=True)}
    return result


def _filled(column: "pd.Series[Any]") -> int:
    return int(np.flatnonzero(column.notna()).max(initial=-1)) + 1


def code_count(column: "pd.Series[Any]") -> int:
    """L, if the column holds just the codes 1 to L, and perhaps zeros and blanks. Otherwise 0."""
    found = set(map(label_text, as_labels(column).categories)) - {"0"}
    return len(found) if len(found) > 1 and found == set(map(str, range(1, len(found) + 1))) else 0


def numbered_levels(count: int) -> dict[str, str]:
    return {str(code): str(code) for code in range(1, count + 1)}


def name_levels(frame: pd.DataFrame, names: Names, is_inside: Flags) -> pd.DataFrame:
    """Blanks stay missing, and so does everything in the rows of the outside alternative."""
    for attribute, by_code in names.items():
        if not has_column(frame, attribute):
            raise DataError(f"levels= names {attribute!r}, which is no column. {suggestion(attribute, frame.columns)}")
        found = as_labels(find_column(frame, attribute, "levels").astype(object).where(is_inside))
        stated, by_code = list(by_code), by_code if "0" in by_code else by_code | {"0": NOT_SHOWN}
        codes = positions_of(found.categories, by_code)
        if (codes < 0).any():
            raise DataError(
                f"Column {attribute!r} has the code {label_text(found.categories[int(codes.argmin())])!r}, "
                "for which levels= "
                f"has no name. It names the codes {listing(stated)}."
            )
        named = pd.Categorical.from_codes(np.append(codes, -1)[found.codes], pd.Index(by_code.values()))
        frame = replaced(frame, attribute, named.remove_unused_categories())
    return frame
