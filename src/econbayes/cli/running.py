"""What every `fit` command does once it knows how to build its model."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from econbayes.cli.output import show, show_fit, verdict_of, write_csv
from econbayes.errors import Error, Interrupted

if TYPE_CHECKING:
    import pandas as pd

    from econbayes.inference.fit import Fit
    from econbayes.models.model import Model

BAD_INPUT, BAD_USAGE, NOT_CONVERGED = 1, 2, 3


class UsageError(Error):
    """Options that are missing, or do not go together."""


@Parameter(name="*", group="Sampling")
@dataclass(frozen=True)
class Sampling:
    out: Path | None = None
    """Save the fit to this netCDF file."""
    seed: int | None = None
    """Gives the same draws every time."""
    chains: int = 4
    """How many chains to run."""
    draws: int | None = None
    """Keep this many sweeps a chain, instead of running until converged."""
    warmup: int | None = None
    """Sweeps a chain that tune the sampler."""
    ess: float = 400
    """The effective sample size that counts as converged."""
    max_sweeps: int = 100_000
    """Give up after this many sweeps a chain."""
    threads: int | None = None
    """By default, as many as there are cores."""
    checkpoint: Path | None = None
    """Keep the run's progress in this file, and go on from it if it exists."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers hold a hierarchical model's units."""
    unit_memory: float | None = None
    """Gigabytes for stored draws of the units."""
    quiet: Annotated[bool, Parameter(negative="")] = False
    """Show no progress."""


DEFAULTS = Sampling()


def fit_and_show(build: Callable[[], "Model"], options: Sampling, then: Callable[["Fit"], None] | None = None) -> int:
    if options.out:
        from econbayes.inference.storage import SAVED_FIT

        SAVED_FIT.check(options.out)
    try:
        fit = build().fit(
            options.chains,
            options.draws,
            options.warmup,
            options.ess,
            options.seed,
            options.threads,
            progress=False if options.quiet else None,
            max_sweeps=options.max_sweeps,
            checkpoint=options.checkpoint,
            cluster=options.scheduler,
            unit_memory=options.unit_memory,
        )
    except Interrupted as interruption:
        if options.out and interruption.fit:
            # Beside the target, which may hold a finished fit.
            _save(interruption.fit, options.out.with_stem(f"{options.out.stem}-interrupted"))
        raise
    try:
        if options.out:
            _save(fit, options.out)
    finally:
        show_fit(fit)
    if then:
        then(fit)
    return exit_code(fit)


def exit_code(fit: "Fit") -> int:
    return 0 if fit.converged else NOT_CONVERGED


def show_table(result: "pd.DataFrame", *fits: "Fit", out: Path | None = None) -> int:
    """Under the verdicts of the fits that it comes from, and above any note on how it was found."""
    fields, note = verdict_of(*fits), {key: text for key, text in result.attrs.items() if key == "method"}
    write_csv(result, out)
    texts = [str(fields["verdict"]), result.to_string(float_format="{:.6g}".format), *note.values()]
    show(lambda: "\n\n".join(texts), **fields, table=result, **{str(key): text for key, text in note.items()})
    return max(map(exit_code, fits))


def _save(fit: "Fit", path: Path) -> None:
    fit.save(path)
    print(f"Saved {path}", file=sys.stderr)
