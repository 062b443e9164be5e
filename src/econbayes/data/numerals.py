"""Numbers that arrived as text, with either decimal mark and any grouping of thousands."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from econbayes.arrays import Floats

DECIMAL_MARKS = (".", ",")
_CURRENCY = re.compile(r"\s?(EUR|USD|GBP|CHF|JPY|CAD|AUD|US\$|R\$|kr\.?|[$€£¥₹₩₽])\s?")
_UNIT = r"(?:[^\w\s]|EUR|USD|GBP|CHF|JPY|CAD|AUD|US\$|R\$|kr\.?)"
_TICKS = re.compile(r"(?:1?[1-9]|[12]0)(?:,(?:1?[1-9]|[12]0))*")
NUMBER_LIKE = re.compile(rf"{_UNIT}{{0,2}}\s?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s?{_UNIT}{{0,2}}")
_POINT_THOUSANDS = re.compile(r"\s*[-+]?(?:\d{1,3}|[1-9]\d{0,2}(?:\.\d{3})+)\s*")


def may_be_thousands(texts: Iterable[str]) -> bool:
    """Whether every point in them could as well mark thousands."""
    return all(map(_POINT_THOUSANDS.fullmatch, texts))


def may_be_ticks(texts: "pd.Series[str]") -> bool:
    """Whether they could be the boxes that each person ticked, as "1,3" is among "1" and "2"."""
    lists = [list(map(int, text.split(","))) for text in texts] if all(map(_TICKS.fullmatch, texts)) else []
    return {len(list) > 1 for list in lists} == {True, False} and all(list == sorted(set(list)) for list in lists)


def amounts(labels: Iterable[object]) -> Floats:
    """A factor's levels as numbers, such as 0.99 for "$0.99". NaN for any that is none, or could be two."""
    texts = pd.Series([str(label * 1 if isinstance(label, bool) else label) for label in labels], dtype=object)
    point, comma = (read_numerals(texts, mark) for mark in DECIMAL_MARKS)
    if (lead := np.isnan(comma).sum() - np.isnan(point).sum()) or not texts.str.contains(",").any():
        return point if lead >= 0 else comma
    return np.where(point == comma, point, np.nan)


def read_numerals(texts: "pd.Series[str]", decimal: str) -> Floats:
    """NaN for any text that is no number with this decimal mark. All may be in one currency."""
    if len(signs := set(_CURRENCY.findall("\n".join(texts)))) == 1:
        texts = texts.str.replace(_CURRENCY, "", regex=True)
        if signs & {"$", "£", "¥"} and decimal == "," and not texts.str.contains(r",\d\d?$").any():
            return np.full(len(texts), np.nan)  # $1,200 is no dollar and a fifth
    other = "," if decimal == "." else "."
    group = re.compile(rf"[{other}'’\s]")
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:{group.pattern}\d{{3}})+(?:[{decimal}]\d*)?")

    def plain(text: str) -> str:
        text = text.replace("−", "-")
        text = group.sub("", text) if grouped.fullmatch(text) else text
        return "" if other in text else text.replace(decimal, ".")

    return pd.to_numeric(texts.map(plain), errors="coerce").to_numpy(dtype=float)
