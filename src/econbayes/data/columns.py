"""One column of a user's table, read as labels, as yes/no values or as numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from econbayes.arrays import Array, Floats, Integers
from econbayes.errors import DataError, ModelError, suggestion

Locator = Callable[[int], str]  # describes the row at a position, for a message

LAST_CHOICE = "last_choice()"  # the column that a choice model computes for this call in a formula
NOT_SHOWN = "(not shown)"  # in a factor, no level but the average of its levels
MOST_VALUES = 12  # a number with more is shown at a few evenly spaced values

_FLAGS = {"1": 1.0, "yes": 1.0, "y": 1.0, "true": 1.0, "t": 1.0, "0": 0.0, "no": 0.0, "n": 0.0, "false": 0.0, "f": 0.0}
_UNIT = r"(?:[^\w\s]|EUR|USD|GBP|CHF|JPY|CAD|AUD|US\$|R\$|kr\.?)"
_NUMBER_LIKE = re.compile(rf"{_UNIT}{{0,2}}\s?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s?{_UNIT}{{0,2}}")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(?:,\d+)?(?:[eE][-+]?\d+)?")
POINT_THOUSANDS = re.compile(r"\s*[-+]?(?:\d{1,3}|[1-9]\d{0,2}(?:\.\d{3})+)\s*")
_THOUSANDS = re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2},\d{3})")


def _names(frame: pd.DataFrame) -> list[Any]:
    """The columns, and then any named levels of the index that no column hides."""
    columns = frame.columns.tolist()
    return columns + [name for name in frame.index.names if name is not None and name not in columns]


def find_column(frame: pd.DataFrame, name: str, purpose: str) -> "pd.Series[Any]":
    if not isinstance(name, Hashable):
        raise DataError(f"One column's name is needed ({purpose}), not a {type(name).__name__}. Join several into one.")
    names = _names(frame)
    matches = [position for position, column in enumerate(names) if str(column).strip() == str(name).strip()]
    if not matches and name in (LAST_CHOICE, LAST_CHOICE[:-2]):
        raise ModelError(f"Write {LAST_CHOICE}, with its brackets, and only in the formula of a logit for choices.")
    if not matches:
        raise DataError(f"The data have no column {name!r} ({purpose}). {suggestion(name, names)}")
    if len(matches) > 1:
        raise DataError(
            f"The data have {len(matches)} columns named {name!r} ({purpose}). Rename or remove all but one."
        )
    if matches[0] >= frame.shape[1]:
        return pd.Series(frame.index.get_level_values(names[matches[0]]), frame.index, name=name)
    return frame.iloc[:, matches[0]].rename(name)


def has_column(frame: pd.DataFrame, name: str) -> bool:
    return any(str(column).strip() == str(name).strip() for column in _names(frame))


def optional_column(frame: pd.DataFrame, name: str, purpose: str) -> bool:
    """Whether a column that may be absent is there. One in another letter case must not pass for an absent one."""
    if any(str(column).strip().casefold() == str(name).strip().casefold() for column in _names(frame)):
        find_column(frame, name, purpose)
    return has_column(frame, name)


def label_text(label: object) -> str:
    """The text by which labels are matched across tables, where 7, 7.0 and "7" are one label."""
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    return unicodedata.normalize("NFC", str(label).strip())  # an accent may be one character or two


def positions_of(labels: Iterable[object], known: Iterable[object]) -> Integers:
    """The position of each label among the known ones, or −1."""
    texts = [label_text(label) for label in known]
    position = {text: index for index, text in enumerate(texts)}
    # One reader keeps the zeros of 007 and another drops them.
    unpadded = [text.lstrip("0") if text.isdigit() else None for text in texts]
    counts = Counter(unpadded)
    by_number = {text: index for index, text in enumerate(unpadded) if text is not None and counts[text] == 1}
    wanted = [label_text(label) for label in labels]
    found = [position.get(text, by_number.get(text.lstrip("0"), -1) if text.isdigit() else -1) for text in wanted]
    return np.array(found, dtype=np.int64)


def as_labels(column: "pd.Series[Any]") -> pd.Categorical:
    """Labels that are all integers, floats, booleans or stripped text. A blank is missing.

    They are sorted, unless the column is a categorical with an order of its own.
    """
    try:
        codes, found = pd.factorize(column, sort=True)
    except TypeError:
        codes, found = pd.factorize(column.map(label_text, na_action="ignore"), sort=True)
    values = pd.Index(found.tolist(), tupleize_cols=False)
    if types.is_float_dtype(values) and (values == np.round(values)).all() and np.isfinite(values).all():
        if (abs(values) >= 2**53).any():
            raise DataError(
                f"Column {column.name!r} has ids too long for a float, so some may have merged. Read it as text."
            )
        values = values.astype(np.int64)
    if types.is_numeric_dtype(values):
        return pd.Categorical.from_codes(codes, values)
    is_text = types.is_string_dtype(values) and not isinstance(column.dtype, pd.CategoricalDtype)
    texts = [label_text(value) for value in (values if types.is_object_dtype(values) else values.astype(str))]
    merged, names = pd.factorize(pd.Series([text or None for text in texts], dtype=object), sort=is_text)
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(names.tolist()))


def label_array(labels: Sequence[Any] | pd.Index) -> Array:
    """Labels as an array of numbers, or of Python strings."""
    index = pd.Index(labels)
    return np.asarray(index, dtype=None if types.is_numeric_dtype(index) else object)


def as_flags(column: "pd.Series[Any]", locate: Locator) -> Floats:
    """One for yes, zero for no, NaN where missing."""
    labels = as_labels(column)
    values = [_FLAGS.get(re.sub(r"[.,]0+$", "", label_text(label).casefold()), -1.0) for label in labels.categories]
    flags: Floats = np.array([*values, np.nan])[labels.codes]
    if (flags < 0).any():
        row = int(np.argmax(flags < 0))
        raise DataError(
            f"Column {column.name!r} must hold 0 and 1, yes and no, or true and false, "
            f"but has {label_text(labels[row])!r} in {locate(row)}."
        )
    return flags


def looks_numeric(column: "pd.Series[Any]") -> bool:
    """Whether a column holds numbers, if perhaps as text or with a few other values among them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if not (types.is_object_dtype(column) or types.is_string_dtype(column)):
        return True
    labels = as_labels(column)
    if types.is_numeric_dtype(labels.categories):
        return True
    numeric = np.array([bool(_NUMBER_LIKE.fullmatch(text)) for text in labels.categories])
    return (
        bool(numeric.mean() >= 0.5 or numeric[labels.codes[labels.codes >= 0]].mean() >= 0.5) if len(numeric) else True
    )


def as_numbers(column: "pd.Series[Any]", locate: Locator) -> Floats:
    """Numbers, NaN where missing. Text is read only where it can mean one thing."""
    if types.is_numeric_dtype(column) and not types.is_complex_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if types.is_datetime64_any_dtype(column):
        raise DataError(
            f"Column {column.name!r} holds dates. Turn them into a number, such as years, or write C({column.name})."
        )
    labels = as_labels(column)
    remedy = f"Make the column numeric, or write C({column.name}) if its values are categories."
    texts = pd.Series([label_text(int(x) if isinstance(x, bool) else x) for x in labels.categories], dtype=object)
    if texts.str.contains(",").any() and all(map(_DECIMAL_COMMA.fullmatch, texts)):
        if all(map(_THOUSANDS.fullmatch, texts)):
            example = texts[texts.str.contains(",")].iloc[0]
            raise DataError(
                f"In column {column.name!r}, the comma in {example!r} could mark decimals or thousands. {remedy}"
            )
        texts = texts.str.replace(",", ".")
    elif (
        not types.is_numeric_dtype(labels.categories)
        and texts.str.contains(".", regex=False).any()
        and all(map(POINT_THOUSANDS.fullmatch, texts))
    ):
        example = texts[texts.str.contains(".", regex=False)].iloc[0]
        raise DataError(
            f"In column {column.name!r}, the point in {example!r} could mark decimals or thousands. {remedy}"
        )
    values = pd.to_numeric(texts, errors="coerce").to_numpy(dtype=float)
    unread = np.append(np.isnan(values) & (texts.str.casefold() != "nan"), False)[labels.codes]
    if unread.any():
        row = int(np.argmax(unread))
        raise DataError(
            f"Column {column.name!r} is used as numbers, but has the text {label_text(labels[row])!r} "
            f"in {locate(row)}. {remedy}"
        )
    numbers: Floats = np.append(values, np.nan)[labels.codes]
    return numbers
