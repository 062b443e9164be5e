"""The one loop that runs any model: warm-up, sampling, thinning, the stopping rule and interruption.

Every decision counts sweeps and never seconds, so a seed fixes the result.
"""

import math
import time
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from econbayes.errors import (
    ClusterError,
    DataError,
    DataWarning,
    Interrupted,
    ModelError,
    warn,
)
from econbayes.inference.checkpoints import Checkpoint, Position, Snapshot
from econbayes.inference.diagnostics.verdict import Verdict, diagnose, find_modes, judge, shortfall
from econbayes.inference.executors.threads import Executor
from econbayes.inference.progress import COMPILING, Progress, open_progress
from econbayes.inference.sampler import Arrays, Sampler, Start
from econbayes.inference.settings import MOST_STATE, Resources, Settings, plan_room
from econbayes.inference.trace import Trace
from econbayes.inference.workers import Workers
from econbayes.kernels.jit.compiling import watch_compiler

_CHECKPOINT_SECONDS = 5.0  # at least, between two
_CHECKPOINT_SHARE = 0.03  # of the time, at most


class Results(NamedTuple):
    settings: Settings  # with the checkpoint's seed, if it went on from one
    groups: dict[str, xr.Dataset]
    verdict: Verdict
    sweeps: int
    seconds: float
    state: Arrays
    was_interrupted: bool


def run(sampler: Sampler, settings: Settings, resources: Resources, earlier: Snapshot | None = None) -> Results:
    """Go on from the checkpoint if there is one, and otherwise from `earlier` or from the start."""
    checkpoint = None if resources.checkpoint is None else Checkpoint(resources.checkpoint, sampler.identity())
    if checkpoint and (saved := checkpoint.read()):
        settings = _continuing(settings, saved.position, str(checkpoint.path))
        earlier = earlier if earlier and min(earlier.position.done) > min(saved.position.done) else saved
    threads, executor = resources.engage(settings.chains, sampler.footprint is not None)
    with closing(executor):
        sampling = _Sampling(sampler, settings, threads, executor, checkpoint)
        return sampling.watch(open_progress(resources.progress), earlier)


def _continuing(settings: Settings, position: Position, path: str) -> Settings:
    settings = settings if settings.is_seeded else replace(settings, seed=position.seed)
    needed = {"seed": position.seed, "chains": len(position.done), "warmup": position.warmup}
    faults = [f"{name}={value}" for name, value in needed.items() if getattr(settings, name) != value]
    if (settings.draws or math.inf) < max(position.done) - position.warmup:
        faults.append(f"at least draws={max(position.done) - position.warmup}")
    if faults:
        raise ModelError(f"To go on from the checkpoint {path!r}, pass {' and '.join(faults)}. Or give another path.")
    return settings


class _Sampling:
    """One call of `fit`."""

    def __init__(
        self, sampler: Sampler, settings: Settings, threads: int, executor: Executor, checkpoint: Checkpoint | None
    ) -> None:
        self.sampler, self.settings, self.layout = sampler, settings, sampler.layout
        self.workers = Workers(self._advance, settings.chains, threads)
        self._executor, self._checkpoint = executor, checkpoint
        self._seconds, self._between_saves = 0.0, _CHECKPOINT_SECONDS if checkpoint else math.inf
        self._compiling = self._announced = False
        self._target = settings.draws or min(sampler.first_check, settings.max_sweeps)

        layout, chains = self.layout, settings.chains
        self._room = room = plan_room(layout, sampler.footprint, settings, executor)
        self._traces = {
            "posterior": Trace(layout, layout.posterior, chains, room.draws),
            "sample_stats": Trace(layout, layout.stats, chains, room.draws),
            "unit_posterior": Trace(layout.of_units, layout.units, chains, room.unit_draws, layout.unit_dtype),
        }

    @property
    def sweeps(self) -> int:
        """After warm-up, in the chain that has done fewest."""
        return min(self.workers.done) - self.settings.warmup

    @property
    def _furthest(self) -> int:
        return max(self.workers.done) - self.settings.warmup

    @property
    def _is_saved(self) -> bool:
        return bool(self._checkpoint and self._checkpoint.done)

    def watch(self, screen: Progress, earlier: Snapshot | None) -> Results:
        def note_compiling() -> None:
            self._compiling = True

        try:
            if self._room.statement:
                screen.announce(self._room.statement)
            with watch_compiler(note_compiling):
                self._start(earlier)
                verdict = self._sample(screen)
            self._save()
            return self._result(verdict)
        except KeyboardInterrupt:
            return self._interrupt()
        except ClusterError as error:
            resumes = f"The same call goes on from the checkpoint {str(self._checkpoint and self._checkpoint.path)!r}."
            advice = (
                resumes if self._is_saved else "" if self._checkpoint else "With checkpoint=, a run can be resumed."
            )
            raise ClusterError(f"{error} {advice}".strip()) from error.__cause__
        finally:
            self.workers.stop(wait=False)
            screen.close()

    def _start(self, earlier: Snapshot | None) -> None:
        settings, started = self.settings, time.perf_counter()
        seeds = np.random.SeedSequence(settings.seed).spawn(settings.chains)
        self.chains = self.sampler.start_chains(Start(seeds, settings.warmup, self._executor))
        if earlier:
            position = earlier.position
            try:
                for number, chain in enumerate(self.chains):
                    chain.restore(earlier.state(number))
                for group, thin in position.thinning.items():
                    self._traces[group].restore(thin, max(position.done) - settings.warmup, earlier.draws(group))
            except (KeyError, ValueError) as error:
                if isinstance(error, DataError):
                    raise
                raise ModelError("That run was made by another version of the sampler. Fit the model anew.") from error
            self.workers.done, self._seconds = list(position.done), position.seconds
            self._target = settings.draws or max(min(position.target, settings.max_sweeps), self._furthest)
        self._seconds += time.perf_counter() - started
        self._save()

    def _sample(self, screen: Progress) -> Verdict:
        settings, stage = self.settings, "Sampling"
        self._run_to(0, "Warming up", screen)
        while True:
            for trace in self._traces.values():
                trace.make_room(self._furthest, self._target)
            self._run_to(self._target, stage, screen)
            draws = self._traces["posterior"].dataset(self.sweeps)
            monitored = [quantity for quantity in self.sampler.quantities(draws) if quantity.monitored]
            monitored += [marker for marker in self.sampler.mode_markers(draws) if find_modes(marker.draws)]
            table = diagnose(monitored)
            needed = shortfall(table, settings.ess).max()
            if needed <= 1 or settings.draws or self._target >= settings.max_sweeps:
                longer = "leave draws unset, so that it runs until converged" if settings.draws else "raise max_sweeps"
                return judge(
                    table,
                    {quantity.name: quantity.draws for quantity in monitored},
                    settings.ess,
                    longer,
                    self.sampler.remedy,
                )
            growth = min(max(1.1 * needed, 1.25), self.sampler.most_growth)
            self._target = min(math.ceil(self._target * growth), settings.max_sweeps)
            size = table[["ess_bulk", "ess_tail"]].to_numpy().min()
            stage = f"Sampling (R-hat {table['r_hat'].max():.3f}, ESS {size:,.0f})"

    def _save(self) -> None:
        """Only while no chain is running. A failure after the first is no reason to give up the run."""
        if not self._checkpoint or self._checkpoint.done == self.workers.done:
            return
        started, done, traces = time.perf_counter(), list(self.workers.done), self._traces
        thinning = {group: trace.thin for group, trace in traces.items()}
        position = Position(self.settings.seed, self.settings.warmup, done, self._target, self._seconds, thinning)
        try:
            self._checkpoint.write(
                Snapshot(
                    position, lambda at: self.chains[at].state(), lambda group: traces[group].arrays(self._furthest)
                )
            )
        except DataError as error:
            if not self._is_saved:
                raise
            warn(f"{error} The run goes on, and the last checkpoint is intact.", DataWarning)
        self._between_saves = max(_CHECKPOINT_SECONDS, (time.perf_counter() - started) / _CHECKPOINT_SHARE)

    def _interrupt(self) -> Results:
        can_wait = self.sweeps > 0 or (self._is_saved and min(self.workers.done) > 0)
        self.workers.stop(wait=can_wait)
        if can_wait and not self.workers.has_failed:
            self._save()
        if self.sweeps <= 0:
            raise Interrupted(None) from None
        text = f"NOT CONVERGED: do not rely on these results. The run was interrupted after {self.sweeps:,} sweeps."
        return self._result(Verdict(False, text), was_interrupted=True)

    def _result(self, verdict: Verdict, was_interrupted: bool = False) -> Results:
        settings, sweeps, layout = self.settings, self.sweeps, self.layout
        present = {"posterior": True, "sample_stats": layout.stats, "unit_posterior": layout.units}
        groups = {group: trace.dataset(sweeps) for group, trace in self._traces.items() if present[group]}
        if layout.units:
            groups["unit_moments"] = self._unit_moments()
        return Results(settings, groups, verdict, sweeps, self._seconds, self._final_state(), was_interrupted)

    def _final_state(self) -> Arrays:
        """None where the chains were stopped at different sweeps, or where it would swell the fit."""
        footprint, count = self.sampler.footprint, len(self.chains)
        if self.sweeps < self._furthest or (footprint and count * footprint.state > MOST_STATE):
            return {}
        states = [chain.state() for chain in self.chains]
        return {
            name: np.stack([state[name] for state in states]) if count > 1 else states[0][name][None]
            for name in states[0]
        }

    def _unit_moments(self) -> xr.Dataset:
        count = sum(self.workers.done) - self.settings.chains * self.settings.warmup
        moments = dict(self.chains[0].unit_sums())
        for chain in self.chains[1:]:
            for name, sums in chain.unit_sums().items():
                moments[name] += sums
        for moment in moments.values():
            moment /= count
            moment[1] = np.sqrt(np.maximum(moment[1] - moment[0] ** 2, 0) * count / max(count - 1, 1))
        return self.layout.of_units.label(moments, self.layout.units, moment=np.array(["mean", "sd"], dtype=object))

    def _run_to(self, sweeps: int, stage: str, screen: Progress) -> None:
        warmup, arrived = self.settings.warmup, False

        def report() -> None:
            if self._compiling and not self._announced:
                self._announced = True
                screen.announce(COMPILING)
            done = sum(self.workers.done) // self.settings.chains
            screen.update(stage, *((done - warmup, sweeps) if sweeps else (done, warmup)))

        while not arrived:
            started = time.perf_counter()
            try:
                report()
                arrived = self.workers.run_to(warmup + sweeps, report, self._between_saves)
            finally:
                self._seconds += time.perf_counter() - started
            if not arrived:
                self._save()

    def _advance(self, chain: int, done: int, count: int) -> None:
        start, traces = done - self.settings.warmup, self._traces
        if start < 0:
            self.chains[chain].advance(np.zeros(count, bool), np.zeros(count, bool))
            return
        wanted = (traces[group].wanted(start, count) for group in ("posterior", "unit_posterior"))
        for trace, arrays in zip(traces.values(), self.chains[chain].advance(*wanted), strict=True):
            trace.store(chain, start, arrays)
