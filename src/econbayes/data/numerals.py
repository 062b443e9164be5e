"""Numbers that arrived as text, with either decimal mark and any grouping of thousands."""

import re
from collections.abc import Iterable

import pandas as pd

from econbayes.arrays import Floats

DECIMAL_MARKS = (".", ",")
_UNIT = r"(?:[^\w\s]|EUR|USD|GBP|CHF|JPY|CAD|AUD|US\$|R\$|kr\.?)"
NUMBER_LIKE = re.compile(rf"{_UNIT}{{0,2}}\s?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s?{_UNIT}{{0,2}}")
_POINT_THOUSANDS = re.compile(r"\s*[-+]?(?:\d{1,3}|[1-9]\d{0,2}(?:\.\d{3})+)\s*")


def may_be_thousands(texts: Iterable[str]) -> bool:
    """Whether every point in them could as well mark thousands."""
    return all(map(_POINT_THOUSANDS.fullmatch, texts))


def read_numerals(texts: "pd.Series[str]", decimal: str) -> Floats:
    """NaN for any text that is no number with this decimal mark."""
    other = "," if decimal == "." else "."
    group = re.compile(rf"[{other}'’\s]")
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:{group.pattern}\d{{3}})+(?:[{decimal}]\d*)?")

    def plain(text: str) -> str:
        text = text.replace("−", "-")
        text = group.sub("", text) if grouped.fullmatch(text) else text
        return "" if other in text else text.replace(decimal, ".")

    return pd.to_numeric(texts.map(plain), errors="coerce").to_numpy(dtype=float)
