"""Progress of a run: a live bar in a terminal or a notebook, and plain lines in a log."""

import sys
from typing import Any

COMPILING = "Compiling the sampler for this machine. That happens once, and takes less than a minute."


class Progress:
    """Shows nothing. The subclasses each serve one kind of screen."""

    def announce(self, message: str) -> None:
        pass

    def update(self, stage: str, done: int, total: int) -> None:
        pass

    def close(self) -> None:
        pass


class _Log(Progress):
    def __init__(self, stages: bool) -> None:
        self._stages, self._last = stages, ("", 0)

    def announce(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def update(self, stage: str, done: int, total: int) -> None:
        if self._stages and (stage, total) != self._last:
            self._last = stage, total
            self.announce(f"{stage}: to sweep {total:,}")


class _Terminal(Progress):
    def __init__(self) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=24),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("Starting", total=None)
        self._bar.start()

    def announce(self, message: str) -> None:
        self._bar.console.print(message, markup=False, highlight=False)

    def update(self, stage: str, done: int, total: int) -> None:
        # A finished task would freeze its clock, and another stage may follow.
        self._bar.update(self._task, description=stage, completed=min(done, total - 1), total=total, refresh=True)

    def close(self) -> None:
        self._bar.stop()


class _Notebook(_Log):
    """One line of text, rewritten in place, so that no widget extension is needed."""

    def __init__(self) -> None:
        from IPython.display import display

        self._line: Any = display({"text/plain": "Starting"}, raw=True, display_id=True)

    def update(self, stage: str, done: int, total: int) -> None:
        filled = 24 * done // max(total, 1)
        self._line.update({"text/plain": f"{'█' * filled}{'░' * (24 - filled)} {done:,}/{total:,}  {stage}"}, raw=True)

    def close(self) -> None:
        self._line.update({"text/plain": ""}, raw=True)


def open_progress(wanted: bool | None) -> Progress:
    if wanted is not None and not wanted:
        return Progress()
    if "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return _Notebook()
    return _Terminal() if sys.stderr and sys.stderr.isatty() else _Log(stages=bool(wanted))
