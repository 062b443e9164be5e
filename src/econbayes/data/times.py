"""The order in time of a column's labels, which may be numbers, dates, or either as text."""

import re
import warnings

import numpy as np
import pandas as pd

from econbayes.arrays import Integers
from econbayes.errors import DataError

_NUMBER = r"\d+"
_DAY_AND_MONTH = re.compile(r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?:[ T,]+(.*))?")
# Where the year, the month and the day stand.
DATE_ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}


def time_ranks(labels: pd.Index, name: str) -> Integers:
    """Each label's place in time. Two spellings of one time have the same."""
    if pd.api.types.is_numeric_dtype(labels):
        return _ranks(pd.Series(labels))
    texts = pd.Series(labels.astype(str), dtype=object)
    if (numbers := pd.to_numeric(texts, errors="coerce")).notna().all():
        return _ranks(numbers)
    if texts.str.fullmatch(_DAY_AND_MONTH).all():
        return _day_and_month_ranks(texts, name)
    if texts.str.match(r"\d{4}-\d\d?-").all() and (times := _as_times(texts, "ISO8601")).notna().all():
        return _ranks(times)
    # Such as "week 9" or "2024-W9": the same words around one number, or around a year and others.
    if texts.str.replace(_NUMBER, "0", regex=True).str.casefold().nunique() == 1:
        counts = pd.DataFrame([[int(number) for number in re.findall(_NUMBER, text)] for text in texts])
        counts = counts[[1, 0]].set_axis([0, 1], axis=1) if counts.shape[1] == 2 and counts[1].min() > 999 else counts
        if counts.shape[1] == 1 or (counts.shape[1] and counts[0].between(1000, 9999).all()):
            return np.unique(counts.to_numpy(), axis=0, return_inverse=True)[1].ravel()
    # Any other date must name its month or lead with its year, or the parser would guess at each label by itself.
    plain = texts.str.match(r"\d{4}\D") | (texts.str.contains(r"[^\W\d]{3}") & texts.str.contains(r"\d{4}|\d\D+\d\d"))
    times = _as_times(texts, "mixed").where(plain)
    if times.isna().any():
        raise DataError(
            "The order of the tasks matters here, "
            f"but {texts[times.isna()].iloc[0]!r} in column {name!r} is no number, "
            "and no date of the same form as the others. Number the tasks, or write dates as 2024-03-09."
        )
    return _ranks(times)


def _ranks(values: "pd.Series[float] | pd.Series[pd.Timestamp]") -> Integers:
    return np.asarray(pd.factorize(values, sort=True)[0], dtype=np.int64)


def _as_times(texts: "pd.Series[str]", form: str) -> "pd.Series[pd.Timestamp]":
    with warnings.catch_warnings(action="ignore"):  # about names of time zones, which then fail to parse
        return pd.to_datetime(texts, format=form, errors="coerce", utc=True)


def _in_order(texts: "pd.Series[str]", order: str) -> "pd.Series[pd.Timestamp]":
    parts, (year, month, day) = texts.str.extract(_DAY_AND_MONTH).fillna(""), DATE_ORDERS[order]
    written, clock = parts[year] + "-" + parts[month] + "-" + parts[day], _as_times("2000-01-01 " + parts[3], "mixed")
    dates = _as_times(written, "%Y-%m-%d").fillna(_as_times(written, "%y-%m-%d"))
    return (dates + (clock - pd.Timestamp("2000-01-01", tz="UTC"))).dt.tz_localize(None)


def read_dates(texts: "pd.Series[str]", order: str, name: str) -> "pd.Series[pd.Timestamp] | None":
    """None unless all have the form of 03/09/24."""
    if not texts.str.fullmatch(_DAY_AND_MONTH).all():
        return None
    if (times := _in_order(texts, order)).isna().any():
        raise DataError(f"{texts[times.isna()].iloc[0]!r} in column {name!r} is no date that is {order}.")
    return times


def _day_and_month_ranks(texts: "pd.Series[str]", name: str) -> Integers:
    readings = {order: _ranks(times) for order in DATE_ORDERS if (times := _in_order(texts, order)).notna().all()}
    if len({ranks.tobytes() for ranks in readings.values()}) == 1:
        return next(iter(readings.values()))
    fault = f"could be {' or '.join(readings)}" if readings else "are not all valid in any one order of day and month"
    raise DataError(
        f"The day and the month are ambiguous in column {name!r}: its dates, such as {texts[0]!r}, {fault}. "
        "Write them as 2024-03-09, or give their order with --dates or eb.read.table(..., dates=)."
    )
