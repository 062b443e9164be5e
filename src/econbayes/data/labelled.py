"""Stata and SPSS files, whose numbers may carry labels."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from econbayes.data.columns import label_text
from econbayes.errors import unreadable

LABELLED = (".dta", ".sav", ".zsav")
_NO_ANSWER = re.compile(
    r"refus|(don.?t|do not|not) know|unknown|missing|no answer|not (applicable|asked|stated)|inap|^(dk|na|n/a)\b", re.I
)


def read_labelled(path: Path, keeps_codes: bool) -> pd.DataFrame:
    import pyreadstat

    read: Any = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    try:
        frame, about = read(str(path), dates_as_pandas_datetime=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError) as error:
        raise unreadable(path, error) from error
    for name, kind in about.readstat_variable_types.items():
        if kind != "string" and not pd.api.types.is_datetime64_any_dtype(frame[name]):
            column = frame[name].infer_objects()
            column = _as_written(column) if kind == "float" else column
            frame[name] = _with_labels(column, {} if keeps_codes else about.variable_value_labels.get(name, {}))
    return pd.DataFrame(frame)


def _as_written(column: "pd.Series[Any]") -> "pd.Series[float]":
    """Stata keeps 2.1 in single precision, where it is 2.0999999 and would match no other table's."""
    codes, values = pd.factorize(column)
    return pd.Series(np.append(values.to_numpy(np.float32).astype(str).astype(float), np.nan)[codes], column.index)


def _with_labels(column: "pd.Series[Any]", labels: Mapping[Any, str]) -> Any:
    """An ordered factor if every value has a label. A dummy stays one, and so does a scale with only its ends named."""
    if not labels:
        return column
    codes, values = pd.factorize(column, sort=True)
    if set(values) <= {0, 1}:
        words = [re.split(r"\W", labels.get(value, "").strip().casefold())[0] for value in (0, 1)]
        return 1 - column if words in (["yes", "no"], ["true", "false"]) else column
    if not all(value in labels for value in values):
        return column.mask(column.isin([value for value, text in labels.items() if _NO_ANSWER.search(text)]))
    counts = Counter(texts := [label_text(labels[value]) for value in values])
    names = [
        text if text and counts[text] == 1 else f"{text} ({label_text(value)})"
        for text, value in zip(texts, values.tolist(), strict=True)
    ]
    return pd.Categorical.from_codes(codes, pd.Index(names), ordered=True)
