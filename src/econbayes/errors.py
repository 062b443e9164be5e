"""The exceptions and warnings. Every message names its cause and says what to do."""

import difflib
import errno
import os
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

NO_DATA = "This needs the data, and the fit was saved with data=False. It can still predict for data that you pass."


class Error(Exception):
    """The base of all errors that a user's input can cause."""


class DataError(Error, ValueError):
    """A fault in a file, column, unit or row."""


class ModelError(Error, ValueError):
    """A fault in a formula, a term, a prior or a setting."""


class ClusterError(Error, RuntimeError):
    """A worker was lost, or cannot take part."""


class NothingLeft(DataError):
    """Every row was dropped, which in one piece of a large table is no fault."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. `fit` holds the draws so far, or is None if there were none yet."""

    def __init__(self, fit: Any) -> None:
        super().__init__("stopped during warm-up" if fit is None else "stopped; this exception's .fit has the draws")
        self.fit = fit


class ConvergenceWarning(UserWarning):
    """The draws cannot be trusted yet."""


class DataWarning(UserWarning):
    """The data were dropped in part, or leave a term to the prior."""


class PriorWarning(DataWarning):
    """The prior, and not the data, decides some quantity."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the user's line however deep inside the package we are."""
    frame, level = sys._getframe(), 1
    while (
        frame.f_back
        and frame.f_globals.get("__package__", None)
        and frame.f_globals["__package__"].startswith("econbayes")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quoted names for a message, cut short when there are many."""
    names = [repr(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or lists them."""
    by_text = {str(item).strip().casefold(): item for item in known}
    if close := difflib.get_close_matches(str(name).strip().casefold(), by_text, n=1):
        return f"Did you mean {by_text[close[0]]!r}?"
    return f"The choices are {listing(by_text.values(), 20)}."


def unreadable(path: Path, error: Exception) -> DataError:
    cause = " ".join(str(error).strip().split("\n\n")[0].splitlines()[:3]) or "it is damaged, or of another kind."
    if any(words in str(error) for words in (os.strerror(errno.ENOSPC), "No usable temporary", "temp_directory_size")):
        return DataError(f"The temporary folder is too full to read {path.name}. Make room, or set TMPDIR.")
    return DataError(f"{path.name} could not be read as a table: {cause}")


def report_dropped(dropped: int, kept: int, things: str) -> None:
    if dropped:
        warn(f'Dropped {dropped:,} of {dropped + kept:,} {things}, as missing="drop" asks.', DataWarning)


def weak_instruments(strength: float, naive: str) -> list[str]:
    """Warns, and returns the caution, where the first-stage F is under Staiger and Stock's (1997) rule of thumb."""
    if strength >= 10:
        return []
    text = (
        f"The instruments are weak: their first-stage F is {strength:.1f}, and should be at least 10. "
        f"The estimates may lean towards {naive}, and depend on the prior."
    )
    warn(text, DataWarning)
    return [text]
