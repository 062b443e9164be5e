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
from econbayes.data.numerals import DECIMAL_MARKS, NUMBER_LIKE, may_be_ticks, read_numerals
from econbayes.errors import DataError, ModelError, suggestion

Locator = Callable[[int], str]  # describes the row at a position, for a message

LAST_CHOICE = "last_choice()"  # the column that a choice model computes for this call in a formula
NOT_SHOWN = "(not shown)"  # in a factor, no level but the average of its levels
MOST_VALUES = 12  # a number with more is shown at a few evenly spaced values
KEEP_CODES = (
    "Recode it as numbers, or keep a labelled file's with --codes or eb.read.table(..., codes=True), and list any that "
    "mean no answer in --na or na=."
)
# A reader marks a value that it cannot settle, so that the file is refused only if that column is used.
UNCLEAR_ANSWER, UNCLEAR_TEXT = "(answer?) ", "(encoding?) "

_FLAGS = {"1": 1.0, "yes": 1.0, "y": 1.0, "true": 1.0, "t": 1.0, "0": 0.0, "no": 0.0, "n": 0.0, "false": 0.0, "f": 0.0}


def _names(frame: pd.DataFrame) -> list[Any]:
    """The columns, and then any named levels of the index that no column hides."""
    columns = frame.columns.tolist()
    return columns + [name for name in frame.index.names if name is not None and name not in columns]


def _matches(names: Sequence[object], name: object) -> list[int]:
    """Another letter case will do, unless some column has this very one."""
    texts, wanted = [label_text(name) for name in names], label_text(name)
    exact = [at for at, text in enumerate(texts) if text == wanted]
    return exact or [at for at, text in enumerate(texts) if text.casefold() == wanted.casefold()]


def spelling(frame: pd.DataFrame, name: object) -> str:
    """The name as the table has it, if it does."""
    found = _matches(names := _names(frame), name)
    return label_text(names[found[0]] if found and name is not None else name)


def require_one_spelling(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Lest `p` pass for an absent `P`, or a column lose its role under another name."""
    first: dict[str, str] = {}
    for name in map(label_text, names):
        if first.setdefault(spelled := spelling(frame, name), name) != name:
            raise DataError(
                f"Both {first[spelled]!r} and {name!r} would be the column {spelled!r}. "
                "Spell it one way, or add the other."
            )


def find_column(frame: pd.DataFrame, name: str, purpose: str) -> "pd.Series[Any]":
    if not isinstance(name, Hashable):
        raise DataError(f"One column's name is needed ({purpose}), not a {type(name).__name__}. Join several into one.")
    names = _names(frame)
    matches = _matches(names, name)
    if not matches and name in (LAST_CHOICE, LAST_CHOICE[:-2]):
        raise ModelError(f"Write {LAST_CHOICE}, with its brackets, and only in the formula of a logit for choices.")
    if not matches:
        is_odd = (
            len(names) == 1 or sum(isinstance(name, str) and bool(NUMBER_LIKE.fullmatch(name)) for name in names) > 1
        )
        hint = " If a file's header or separator was misjudged, give --header or --separator, or header= or separator=."
        raise DataError(f"The data have no column {name!r} ({purpose}). {suggestion(name, names)}{hint * is_odd}")
    if len(matches) > 1:
        raise DataError(
            f"The data have {len(matches)} columns named {name!r} ({purpose}). Rename or remove all but one."
        )
    if matches[0] >= frame.shape[1]:
        return pd.Series(frame.index.get_level_values(names[matches[0]]), frame.index, name=name)
    return frame.iloc[:, matches[0]].rename(name)


def has_column(frame: pd.DataFrame, name: str) -> bool:
    return bool(_matches(_names(frame), name))


def replaced(frame: pd.DataFrame, name: str, values: Any) -> pd.DataFrame:
    """A copy with these values in the column of that name, or in a new one."""
    found, result = _matches(frame.columns.tolist(), name), frame.copy(deep=False)
    result[frame.columns[found[0]] if found else name] = values
    return result


def free_name(frame: pd.DataFrame, name: str) -> str:
    """For a new column."""
    while name in map(label_text, _names(frame)):
        name += "_"
    return name


def varies_within(frame: pd.DataFrame, groups: Integers) -> "pd.Series[bool]":
    """For each column."""
    return frame.groupby(groups).nunique().max() > 1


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
    _refuse_unclear(str(column.name), texts)
    merged, names = pd.factorize(np.array([text or None for text in texts], dtype=object), sort=is_text)
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(names.tolist()), validate=False)


def _refuse_unclear(name: str, texts: list[str]) -> None:
    if found := [text.removeprefix(UNCLEAR_ANSWER) for text in texts if text.startswith(UNCLEAR_ANSWER)]:
        codes = [text.split()[0] for text in found]
        raise DataError(
            f"Column {name!r} has {'the labelled code ' * (found != codes)}{', '.join(found)}, which may be a value or "
            f"stand for no answer. If it is missing, give --na {name}={','.join(codes)} or eb.read.table(..., "
            f"na={{{name!r}: {codes}}}). If it is a value, give --na {name}= or na={{{name!r}: []}}."
        )
    if found := [text.removeprefix(UNCLEAR_TEXT) for text in texts if text.startswith(UNCLEAR_TEXT)]:
        raise DataError(
            f"Column {name!r} has the garbled text {found[0]!r}. Name the file's encoding, such as utf-8 or cp1251, "
            "with --encoding or eb.read.table(..., encoding=)."
        )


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
    numeric = np.array([bool(NUMBER_LIKE.fullmatch(text)) for text in labels.categories])
    return (
        bool(numeric.mean() >= 0.5 or numeric[labels.codes[labels.codes >= 0]].mean() >= 0.5) if len(numeric) else True
    )


def shown_numbers(column: "pd.Series[Any]", locate: Locator) -> Floats:
    """As `as_numbers`, with NaN where the attribute is not shown."""
    return as_numbers(column.mask(column.isin([NOT_SHOWN])).infer_objects(), locate)


def as_numbers(column: "pd.Series[Any]", locate: Locator) -> Floats:
    """Numbers, NaN where missing. Text is read only where it can mean one thing."""
    if types.is_numeric_dtype(column) and not types.is_complex_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if types.is_datetime64_any_dtype(column):
        raise DataError(
            f"Column {column.name!r} holds dates. Turn them into a number, such as years, or write C({column.name})."
        )
    labels = as_labels(column)
    if types.is_numeric_dtype(labels.categories):
        return np.append(labels.categories.to_numpy(float), np.nan)[labels.codes]  # type: ignore[no-any-return]
    texts = pd.Series([label_text(label) for label in labels.categories], dtype=object)
    readings = [read_numerals(texts, mark) for mark in DECIMAL_MARKS]
    unread = [np.isnan(values) & (texts.str.casefold() != "nan").to_numpy() for values in readings]
    remedy = f"Make the column numeric, or write C({column.name}) if its values are categories."
    best = int(unread[1].sum() < unread[0].sum())
    if may_be_ticks(texts):
        raise DataError(
            f"In column {column.name!r}, the comma in {texts[texts.str.contains(',')].iloc[0]!r} could mark decimals "
            f'or list several answers. Write C({column.name}), or give --decimal , or eb.read.table(..., decimal=",").'
        )
    if unread[best].any():
        row = int(np.argmax(np.append(unread[best], False)[labels.codes]))
        raise DataError(
            f"Column {column.name!r} is used as numbers, but has the text {label_text(labels[row])!r} "
            f"in {locate(row)}. {KEEP_CODES if getattr(column.dtype, 'ordered', False) else remedy}"
        )
    differs = np.nan_to_num(readings[0]) != np.nan_to_num(readings[1])
    if differs.any() and not unread[1 - best].any():
        example = texts[differs].iloc[0]
        raise DataError(
            f"In column {column.name!r}, the {'comma' if ',' in example else 'point'} in {example!r} could mark "
            "decimals or thousands. Give the decimal mark, with --decimal or eb.read.table(..., decimal=)."
        )
    numbers: Floats = np.append(readings[best], np.nan)[labels.codes]
    return numbers
