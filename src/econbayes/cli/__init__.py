"""The `econbayes` command: arguments in, library calls out."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

from cyclopts import CycloptsError, UnusedCliTokensError

from econbayes.cli.commands import app
from econbayes.cli.running import BAD_INPUT, BAD_USAGE, UsageError
from econbayes.errors import ConvergenceWarning, Error


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show must not lose a fit
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        warnings.simplefilter("ignore", ConvergenceWarning)  # every command prints the verdict itself
        try:
            command, bound, _ = app.parse_args(arguments, exit_on_error=False)
            code = command(*bound.args, **bound.kwargs)
            sys.stdout.flush()
            return int(code or 0)
        except CycloptsError as error:
            if isinstance(error, UnusedCliTokensError):
                print('A formula goes in quotes, as in "brand + price".', file=sys.stderr)
            return BAD_USAGE
        except Error as error:
            print(f"Error: {error}", file=sys.stderr)
            return BAD_USAGE if isinstance(error, UsageError) else BAD_INPUT
        except BrokenPipeError:  # as in `econbayes summary fit.nc | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + 13
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            with suppress(OSError):
                sys.stdout.flush()
            # Dying by the signal tells a calling script to stop too, and does not wait for the compiler's thread.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
            raise
