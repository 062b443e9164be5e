"""What a command prints: text for people, or one JSON object."""

import json
import math
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from econbayes.inference.fit import Fit

AS_JSON = ContextVar("as_json", default=False)


def show(text: Callable[[], object], **fields: object) -> None:
    print(json.dumps(_plain(fields), allow_nan=False) if AS_JSON.get() else text())


def write_csv(table: "pd.DataFrame", path: Path | None) -> None:
    from econbayes.presentation.spreadsheets import as_csv, csv_like

    if path:
        csv_like(table).write(path, as_csv(table))


def verdict_of(*fits: "Fit") -> dict[str, object]:
    return {"converged": all(fit.converged for fit in fits), "verdict": "\n".join(fit.verdict for fit in fits)}


def show_fit(fit: "Fit", prob: float = 0.95, units: bool = False) -> None:
    from econbayes.inference.fit import describe

    table = fit.unit_summary(prob) if units else fit.summary(prob)
    run = {"model": fit.model.name, "seed": fit.seed, "warmup": fit.warmup, "sweeps": fit.sweeps}
    show(lambda: describe(fit, table, prob), **verdict_of(fit), **run, prob=prob, table=table)


def show_error(message: str) -> None:
    line = " ".join(message.splitlines())
    print(f"Error: {line}", file=sys.stderr)
    if AS_JSON.get():
        print(json.dumps({"error": line}))


def _plain(value: Any) -> Any:
    """A frame becomes a list of its rows, index included. What is missing or infinite becomes null."""
    import numpy as np
    import pandas as pd

    if isinstance(value, pd.DataFrame):
        levels = [name or "name" + "_" * at for at, name in enumerate(value.index.names)]
        keys = value.index if len(levels) > 1 else ((key,) for key in value.index)
        rows = zip(keys, value.itertuples(index=False, name=None), strict=True)
        return [_plain(dict(zip([*levels, *value.columns], (*key, *row), strict=True))) for key, row in rows]
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    value = value.item() if isinstance(value, np.generic) else value
    if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value if value is None or isinstance(value, str | int | float | list) else str(value)
