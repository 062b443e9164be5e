"""0/1 columns that exclude each other, and so are the levels of one attribute."""

import os
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

_MOST_NAMED = 4


def find_dummy_groups(columns: pd.DataFrame, taken: Collection[str]) -> dict[str, list[str]]:
    """Sets of columns of which no row has two, under names that are not `taken`.

    Common columns are placed first, so that a feature of one brand does not take that brand's place among the others.
    A column that excludes every other, such as one that marks "none", comes last.
    """
    names = [str(name) for name, column in columns.items() if column.dtype == float and column.isin([0, 1]).all()]
    values = columns[names].to_numpy(float)
    together, groups = values.T @ values, list[list[int]]()
    counts = np.diag(together)
    for column in np.lexsort([-counts, np.count_nonzero(together, axis=0) == 1]):
        fitting = [group for group in groups if not together[column, group].any()]
        if len(fitting) > 1:
            fitting = [group for group in fitting if counts[[column, *group]].sum() == len(values)]
        if fitting:
            fitting[0].append(column)
        else:
            groups.append([column])
    result: dict[str, list[str]] = {}
    for group in sorted(sorted(group) for group in groups if len(group) > 1):
        members = [names[column] for column in group]
        result[_name_of(members, [*taken, *result])] = members
    return result


def _name_of(members: list[str], taken: Collection[str]) -> str:
    """What their names start with, as brand_a and brand_b do, or else a list of them."""
    stem = re.fullmatch(r"(.+)[ _.:\[-].*", os.path.commonprefix(members))  # noqa: RUF071
    if stem and stem[1].casefold() not in map(str.casefold, taken):
        return stem[1]
    return " / ".join(members if len(members) <= _MOST_NAMED else [*members[: _MOST_NAMED - 1], "…"])
