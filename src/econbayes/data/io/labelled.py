"""Stata, SPSS and SAS files, whose numbers may carry labels."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from econbayes.data.columns import UNCLEAR_ANSWER, UNCLEAR_TEXT, label_text
from econbayes.data.io.delimited import GARBLED
from econbayes.errors import unreadable

LABELLED = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
Labeller = Callable[["pd.Series[Any]", Mapping[Any, str]], Any]  # a column with its value labels applied

_WORDS = (
    r"refus(ed|al)|declined|(do.?n.?t|do not|can.?t|cannot) (know|say|remember|recall).*|unknown|missing"
    r"|no (answer|response)|skipped|prefer not to \w+"
    r"|not (applicable|asked|stated|ascertained|reported|in universe|answered)|inap\w*"
    r"|dk|na|n/a|niu|keine angabe|wei(ß|ss) nicht|verweigert|trifft nicht zu|ne sait pas|refus|no (sabe|contesta)"
)
_MENTIONS_NO_ANSWER = re.compile(rf"\b({_WORDS})\b", re.I)
_SAYS_NO_ANSWER = re.compile(rf"([\W\d]|vol\b)*({_WORDS})( to answer| value| data)?\s*([^\w\s].*|or .*)?", re.I)
_SENTINEL = re.compile(r"9*[7-9]|9+[0-6]|([6-8])\1+|9+[6-8]{2}")


def read_labelled(path: Path, encoding: str | None, labeller: Labeller) -> pd.DataFrame:
    import pyreadstat

    read, faults = getattr(pyreadstat, f"read_{LABELLED[path.suffix.lower()]}"), []
    # One label with a stray byte must not cost the whole file, and Latin-1 reads any bytes.
    for attempt in encoding, "latin1":
        try:
            frame, about = read(str(path), dates_as_pandas_datetime=True, encoding=attempt)
            break
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError) as error:
            faults.append(error)
    else:
        raise unreadable(path, faults[0]) from faults[0]

    def checked(text: str) -> str:
        is_assumed = faults or not (encoding or about.file_encoding not in (None, "WINDOWS-1252") or _is_unicode(path))
        return UNCLEAR_TEXT + text if is_assumed and GARBLED.search(text) else text

    for name, kind in about.readstat_variable_types.items():
        if kind == "string":
            frame[name] = frame[name].map({text: checked(text) for text in frame[name].dropna().unique()})
        elif not pd.api.types.is_datetime64_any_dtype(frame[name]):
            column, labels = frame[name].infer_objects(), about.variable_value_labels.get(name, {})
            column = _as_written(column) if kind == "float" else column
            frame[name] = labeller(column.rename(name), {code: checked(text) for code, text in labels.items()})
    return pd.DataFrame(frame)


def _is_unicode(path: Path) -> bool:
    """Stata's files are from version 14 on, and do not say so."""
    with path.open("rb") as file:
        return bool(re.search(rb"<release>1(1[89]|[2-9])", file.read(40)))


def _as_written(column: "pd.Series[Any]") -> "pd.Series[float]":
    """Stata keeps 2.1 in single precision, where it is 2.0999999 and would match no other table's."""
    codes, values = pd.factorize(column)
    return pd.Series(np.append(values.to_numpy(np.float32).astype(str).astype(float), np.nan)[codes], column.index)


def with_labels(column: "pd.Series[Any]", labels: Mapping[Any, str], missing: Collection[str], is_settled: bool) -> Any:
    """An ordered factor if every answer has a label. A dummy stays one, and so does a scale with only its ends named.

    `missing` lists codes or labels. Unless it `is_settled` by those, the labels may show more.
    """
    labels = {code: label_text(text) for code, text in labels.items() if isinstance(code, int | float)}
    if not labels:
        return column
    values = np.unique(column.dropna()).tolist()
    absent = [value for value in values if {label_text(value), labels.get(value)} & set(missing)]
    agreed, unclear = (
        ([], []) if is_settled else _non_answers([value for value in values if value not in absent], labels)
    )
    column = column.mask(column.isin(absent + agreed))
    values = [value for value in values if value not in absent + agreed]
    marks = {code: f"{UNCLEAR_ANSWER}{label_text(code)} {labels[code]!r}" for code in unclear}
    if set(values) - set(unclear) <= {0, 1} or not all(value in labels for value in values):
        return column.astype(object).replace(marks) if marks else column
    counts = Counter(labels[value] for value in values)
    names = [
        labels[value] if labels[value] and counts[labels[value]] == 1 else f"{labels[value]} ({value:g})"
        for value in values
    ]
    names = [marks.get(code, name) for code, name in zip(values, names, strict=True)]
    return pd.Categorical.from_codes(pd.Index(values).get_indexer(pd.Index(column)), pd.Index(names), ordered=True)


def _non_answers(values: list[float], labels: Mapping[Any, str]) -> tuple[list[float], list[float]]:
    """The codes whose label and number both say that they are no answer, and those of which just one does."""
    # Such codes are the negative ones, and a run such as 97, 98, 99 at the top. Either must have no answer beyond it.
    known = sorted({*values, *labels})
    odd = [code for code in known if code < 0] if all(value in labels for value in values if value < 0) else []
    while len(known) > 1 and known[-1] in labels and _SENTINEL.fullmatch(label_text(known[-1])):
        odd.append(known.pop())
    known = [code for code in known if code not in odd]
    agreed = [code for code in odd if _MENTIONS_NO_ANSWER.search(labels[code])]
    # Without such words it takes more: a gap in the scale, or a negative code that mirrors no positive one.
    scale = sorted({*known, *(code for code in odd if code > 0 and code not in agreed)})
    steps, top = np.diff(scale), max(known, default=np.inf)
    gaps = [scale[at + 1] for at, step in enumerate(steps) if scale[at] >= top and step > steps[:at].max(initial=1)]
    is_bipolar = (0 in known and -min(odd + known) == max(scale)) or all(-code in labels for code in odd if code < 0)
    apart = [code for code in odd if code >= min(gaps, default=np.inf) or (code < 0 and not is_bipolar)]
    worded = [code for code, text in labels.items() if _SAYS_NO_ANSWER.fullmatch(text)]
    return [value for value in values if value in agreed], [
        value for value in values if value in {*apart, *worded} - {*agreed}
    ]
