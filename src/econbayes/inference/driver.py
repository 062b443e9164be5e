"""The one loop that runs any model: warm-up, sampling, thinning, the stopping rule and interruption.

Every decision counts sweeps and never seconds, so a seed fixes the result.
"""

import math
import numbers
import os
import secrets
import time
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from econbayes.arguments import whole_number
from econbayes.errors import ConvergenceWarning, DataWarning, Interrupted, ModelError, PriorWarning, warn
from econbayes.inference.diagnostics import Verdict, diagnose, judge, shortfall
from econbayes.inference.fit import Fit, Run
from econbayes.inference.influence import prior_caution
from econbayes.inference.model import Fittable, flat_draws
from econbayes.inference.progress import COMPILING, Progress, open_progress
from econbayes.inference.trace import Trace, bytes_per_draw
from econbayes.inference.workers import Workers
from econbayes.kernels.compiling import watch_compiler

_FIRST_CHECK = 1000  # sweeps a chain
_MOST_CHAINS = 256
_POPULATION_BUDGET = 2**29  # bytes, before thinning sets in early
_POPULATION_LIMIT = 2**33  # bytes, beyond which a run is refused
_UNIT_BUDGET = 2**28  # bytes
_MOST_UNIT_DRAWS = 2048  # over all chains


@dataclass(frozen=True)
class Settings:
    chains: int
    draws: int | None
    warmup: int
    ess: float
    seed: int
    max_sweeps: int

    @classmethod
    def checked(
        cls, chains: int, draws: int | None, warmup: int, ess: float, seed: int | None, max_sweeps: int
    ) -> Self:
        if not isinstance(ess, numbers.Real) or not 0 < ess < math.inf:
            raise ModelError(f"ess must be a positive number, not {ess!r}.")
        return cls(
            whole_number("chains", chains, 1, _MOST_CHAINS),
            None if draws is None else whole_number("draws", draws, 1),
            whole_number("warmup", warmup, 0),
            float(ess),
            secrets.randbits(32) if seed is None else whole_number("seed", seed, 0),
            whole_number("max_sweeps", max_sweeps, 1),
        )


def run(model: Fittable, settings: Settings, threads: int | None, progress: bool | None) -> Fit:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    sampling = _Sampling(model, settings, cores if threads is None else whole_number("threads", threads, 1))
    screen = open_progress(progress)
    try:
        with watch_compiler(sampling.note_compiling):
            verdict = sampling.run(screen)
        fit = sampling.result(verdict)
    except KeyboardInterrupt:
        raise Interrupted(sampling.interrupt()) from None
    finally:
        sampling.workers.stop(wait=False)
        screen.close()
    if not fit.converged:
        warn(fit.verdict, ConvergenceWarning)
    for caution in [] if model.standing_cautions else sampling.news:  # one warning is enough; the verdict has all
        warn(caution, PriorWarning if caution.startswith("The prior") else DataWarning)
    return fit


class _Sampling:
    """One call of `fit`."""

    def __init__(self, model: Fittable, settings: Settings, threads: int) -> None:
        self.model, self.settings, self.layout = model, settings, model.layout
        self.workers = Workers(self._advance, settings.chains, threads)
        self._seconds = 0.0
        self.news: list[str] = []  # the cautions that only the draws revealed
        self._compiling = self._announced = False

        layout, chains = self.layout, settings.chains
        size = chains * bytes_per_draw(layout, layout.posterior)
        # After thinning, half the capacity remains, which must still hold the effective draws asked for.
        least = min(math.ceil(8 * settings.ess / chains), settings.max_sweeps)
        capacity = settings.draws or max(least, min(8192, _POPULATION_BUDGET // size), 64)
        if capacity * size > _POPULATION_LIMIT:
            raise ModelError(
                f"{capacity:,} draws for each of {chains} chains need {capacity * size / 2**30:,.0f} GiB, and the "
                f"limit is {_POPULATION_LIMIT // 2**30} GiB. Ask for fewer draws or a lower ess, or use fewer terms."
            )
        unit_size = chains * bytes_per_draw(layout, layout.units, layout.unit_dtype)
        unit_capacity = max(2, min(capacity, _MOST_UNIT_DRAWS // chains, _UNIT_BUDGET // max(unit_size, 1)))
        self._posterior = Trace(layout, layout.posterior, chains, capacity)
        self._stats = Trace(layout, layout.stats, chains, capacity)
        self._units = Trace(layout, layout.units, chains, unit_capacity, layout.unit_dtype)

    @property
    def sweeps(self) -> int:
        """After warm-up, in the chain that has done fewest."""
        return min(self.workers.done) - self.settings.warmup

    def note_compiling(self) -> None:
        self._compiling = True

    def run(self, screen: Progress) -> Verdict:
        settings, started = self.settings, time.perf_counter()
        self.chains = self.model.start_chains(
            np.random.SeedSequence(settings.seed).spawn(settings.chains), settings.warmup
        )
        self._seconds = time.perf_counter() - started
        self._run_to(0, "Warming up", screen)
        target, stage = settings.draws or min(_FIRST_CHECK, settings.max_sweeps), "Sampling"
        while True:
            for trace in self._posterior, self._stats, self._units:
                trace.make_room(self.sweeps, target)
            self._run_to(target, stage, screen)
            monitored = [own for own in self.model.quantities(self._posterior.dataset(self.sweeps)) if own.monitored]
            table = diagnose(monitored)
            needed = shortfall(table, settings.ess).max()
            if needed <= 1 or settings.draws or target == settings.max_sweeps:
                longer = "leave draws unset, so that it runs until converged" if settings.draws else "raise max_sweeps"
                return judge(table, {own.name: own.draws for own in monitored}, settings.ess, longer, self.model.remedy)
            target = min(math.ceil(target * min(max(1.1 * needed, 1.25), 2.5)), settings.max_sweeps)
            size = table[["ess_bulk", "ess_tail"]].to_numpy().min()
            stage = f"Sampling (R-hat {table['r_hat'].max():.3f}, ESS {size:,.0f})"

    def interrupt(self) -> Fit | None:
        has_draws = self.sweeps > 0
        self.workers.stop(wait=has_draws)
        if not has_draws:
            return None
        text = f"NOT CONVERGED: do not rely on these results. The run was interrupted after {self.sweeps:,} sweeps."
        return self.result(Verdict(False, text))

    def result(self, verdict: Verdict) -> Fit:
        settings, sweeps = self.settings, self.sweeps
        groups = {
            "posterior": self.model.finish(self._posterior.dataset(sweeps)),
            "sample_stats": self._stats.dataset(sweeps),
        }
        if not self.layout.stats:
            del groups["sample_stats"]
        if self.layout.units:
            groups |= {"unit_posterior": self._units.dataset(sweeps), "unit_moments": self._unit_moments()}
        states = [chain.state() for chain in self.chains]
        state = {name: np.stack([own[name] for own in states]) for name in states[0]}
        cautions = list(self.model.standing_cautions)
        if verdict.converged:
            draws, quantities = flat_draws(groups["posterior"]), self.model.quantities(groups["posterior"])
            self.news = prior_caution([own for own in quantities if own.monitored], self.model.log_priors(draws))
            self.news += self.model.cautions(draws)
        lengths = settings.warmup, sweeps, settings.ess, self._seconds
        return Fit(
            self.model,
            Run(settings.seed, *lengths, verdict.converged, verdict.text, cautions + self.news),
            groups,
            state,
        )

    def _unit_moments(self) -> xr.Dataset:
        count = sum(self.workers.done) - self.settings.chains * self.settings.warmup
        sums, moments = [chain.unit_sums() for chain in self.chains], {}
        for name in self.layout.units:
            mean, square = np.sum([own[name] for own in sums], axis=0) / count
            moments[name] = np.stack([mean, np.sqrt(np.maximum(square - mean**2, 0) * count / max(count - 1, 1))])
        return self.layout.label(moments, self.layout.units, moment=np.array(["mean", "sd"], dtype=object))

    def _run_to(self, sweeps: int, stage: str, screen: Progress) -> None:
        warmup, started = self.settings.warmup, time.perf_counter()

        def report() -> None:
            if self._compiling and not self._announced:
                self._announced = True
                screen.announce(COMPILING)
            done = sum(self.workers.done) // self.settings.chains
            screen.update(stage, *((done - warmup, sweeps) if sweeps else (done, warmup)))

        try:
            report()
            self.workers.run_to(warmup + sweeps, report)
        finally:
            self._seconds += time.perf_counter() - started

    def _advance(self, chain: int, done: int, count: int) -> None:
        start = done - self.settings.warmup
        if start < 0:
            self.chains[chain].advance(np.zeros(count, bool), np.zeros(count, bool))
            return
        draws = self.chains[chain].advance(self._posterior.wanted(start, count), self._units.wanted(start, count))
        for trace, arrays in zip((self._posterior, self._stats, self._units), draws, strict=True):
            trace.store(chain, start, arrays)
