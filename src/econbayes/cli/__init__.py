"""The `econbayes` command: arguments in, library calls out."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import is_dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import CycloptsError, Group, Parameter, UnusedCliTokensError

from econbayes.cli.commands import app
from econbayes.cli.output import AS_JSON, show_error
from econbayes.cli.results import Switch
from econbayes.cli.running import BAD_INPUT, BAD_USAGE, UsageError
from econbayes.errors import ConvergenceWarning, DataError, Error

_OUTPUTS = ("out", "checkpoint", "report", "members")
app.meta.group_parameters = Group("Any command")


@app.meta.default
def _launch(
    *words: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    json: Switch = False,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["day-first", "month-first", "year-first"] | None = None,
    codes: Switch = False,
    encoding: str | None = None,
    separator: str | None = None,
    header: str | None = None,
    na: Annotated[list[str] | None, Parameter(negative="", allow_leading_hyphen=True, consume_multiple=False)] = None,
) -> int:
    """Bayesian econometrics.

    Args:
        json: Print the result, or the error, as one JSON object.
        decimal: The files' decimal mark, where numbers such as 1,200 do not tell.
        dates: The order in the files' dates, such as 03/09/24.
        codes: Read labelled numbers as they are, and not their value labels.
        encoding: Of the files' text, such as cp1251.
        separator: One character, tab, or space.
        header: The header's row, or 0 for none. In a workbook, also the table's range, such as B3:C63.
        na: The values that are missing, such as NA,-99. Or those of one column, such as income=98,99.
    """
    from econbayes.data.io.conventions import assuming
    from econbayes.data.io.reading import conventions_of

    AS_JSON.set(json)
    command, bound, _ = app.parse_args(words, exit_on_error=False, print_error=False)
    _check_outputs(bound.arguments)
    missing: dict[str, list[str]] = {}
    for column, _, values in (text.rpartition("=") for text in na or []):
        missing.setdefault(column, []).extend(filter(None, values.split(",")))
    with assuming(conventions_of(decimal, dates, codes, encoding, separator, header, missing)):
        return int(command(*bound.args, **bound.kwargs) or 0)


def _paths(name: str, value: object) -> Iterator[tuple[str, Path]]:
    if is_dataclass(value):
        for field in vars(value).items():
            yield from _paths(*field)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths(name, item)
    elif isinstance(value, Path):
        yield name, value


def _check_outputs(arguments: Mapping[str, object]) -> None:
    """An earlier output may be replaced, but not while it serves as an input."""
    from econbayes.data.io.reading import file_and_part

    files = [
        (name, file_and_part(path)[0].resolve()) for argument in arguments.items() for name, path in _paths(*argument)
    ]
    for name, file in files:
        if name in _OUTPUTS and sum(other == file for _, other in files) > 1:
            raise DataError(f"--{name} names {file.name!r}, which the command also uses, so it is not overwritten.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    if arguments is None:  # the process is ours, and collecting what the libraries import would take a tenth of a fit
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    return copy_context().run(_main, arguments)


def _main(arguments: Sequence[str] | None) -> int:
    AS_JSON.set("--json" in (sys.argv if arguments is None else arguments))  # even if the rest cannot be parsed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show must not lose a fit
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        warnings.simplefilter("ignore", ConvergenceWarning)  # every command prints the verdict itself
        try:
            command, bound, _ = app.meta.parse_args(arguments, exit_on_error=False, print_error=False)
            code = command(*bound.args, **bound.kwargs)
            sys.stdout.flush()
            return int(code or 0)
        except CycloptsError as error:
            error.verbose, hint = False, ' A formula goes in quotes, as in "brand + price".'
            show_error(f"{error}{hint * isinstance(error, UnusedCliTokensError)}")
            return BAD_USAGE
        except Error as error:
            show_error(str(error))
            return BAD_USAGE if isinstance(error, UsageError) else BAD_INPUT
        except BrokenPipeError:  # as in `econbayes summary fit.nc | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + 13
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            with suppress(OSError):
                sys.stdout.flush()
            if sys.platform == "win32":  # where that signal exits with 3, our code for a run that has not converged
                os._exit(128 + signal.SIGINT)
            # Dying by the signal tells a calling script to stop too, and does not wait for the compiler's thread.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
            raise
