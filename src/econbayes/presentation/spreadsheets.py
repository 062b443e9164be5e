"""Tables as CSV, in which a label is never read as a formula."""

import re
from typing import Any

import numpy as np
import pandas as pd

from econbayes.files import FileKind

_FORMULA = re.compile(r"\s*[=+@\t\r-]")


def _as_text(label: Any) -> Any:
    """A spreadsheet shows what follows an apostrophe, and does not run it."""
    if isinstance(label, str) and _FORMULA.match(label) and pd.isna(pd.to_numeric(label, errors="coerce")):
        return f"'{label}"
    return label


def as_csv(frame: pd.DataFrame) -> bytes:
    """With the byte-order mark by which Excel knows UTF-8."""
    safe = frame.rename(index=_as_text, columns=_as_text).rename_axis(index=list(map(_as_text, frame.index.names)))
    for at in np.flatnonzero([not pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes]).tolist():
        safe.isetitem(at, safe.iloc[:, at].map(_as_text, na_action="ignore").array)
    return safe.to_csv(lineterminator="\n").encode("utf-8-sig")


def csv_like(frame: pd.DataFrame) -> FileKind:
    """Such a table may replace only one with the same header."""
    header = as_csv(frame.iloc[:0])
    return FileKind("table of the same columns", lambda file: file.read(len(header)) == header)
