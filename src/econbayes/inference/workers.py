"""Runs chains on threads, in slices short enough for progress reports and for Ctrl-C."""

import itertools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_SLICE_SECONDS = 0.05
_POLL_SECONDS = 0.1

Item = TypeVar("Item")
Result = TypeVar("Result")


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_all_cores(job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """For jobs that spend their time in compiled code."""
    with ThreadPoolExecutor(count_cores()) as pool:
        return list(pool.map(job, items))


class Workers:
    """Chains take turns, so they stay level however few the threads. Only the slices depend on the clock.

    `advance(chain, start, count)` runs `count` sweeps of a chain that has done `start`.
    """

    def __init__(self, advance: Callable[[int, int, int], None], chains: int, threads: int) -> None:
        self.done = [0] * chains
        self._advance, self._n_threads = advance, min(threads, chains)
        self._slice = [1] * chains
        self._stopping = False
        self._finished: list[threading.Event] = []
        self._errors: list[BaseException] = []

    def run_to(self, target: int, on_poll: Callable[[], None], seconds: float = math.inf) -> bool:
        """Bring every chain to `target` sweeps, or pause them after about `seconds`. Returns whether all are there."""
        waiting = deque(chain for done, chain in sorted(zip(self.done, itertools.count())) if done < target)
        self._pause = time.perf_counter() + seconds
        self._finished = []
        for _ in range(self._n_threads):
            finished = threading.Event()
            # A daemon, since a thread inside the compiler cannot be stopped and must not hold up an exit.
            threading.Thread(target=self._work, args=(waiting, target, finished), daemon=True).start()
            self._finished.append(finished)
        for finished in self._finished:
            while not finished.wait(_POLL_SECONDS):
                on_poll()
        if self._errors:
            raise self._errors[0]
        return min(self.done) >= target

    @property
    def has_failed(self) -> bool:
        """If so, a chain may have stopped within a sweep."""
        return bool(self._errors)

    def stop(self, wait: bool) -> None:
        self._stopping = True
        for finished in self._finished if wait else []:
            finished.wait()

    def _work(self, waiting: deque[int], target: int, finished: threading.Event) -> None:
        try:
            while not self._stopping:
                try:
                    chain = waiting.popleft()
                except IndexError:
                    return
                count, started = min(self._slice[chain], target - self.done[chain]), time.perf_counter()
                self._advance(chain, self.done[chain], count)
                self.done[chain] += count
                affordable = count * _SLICE_SECONDS / max(time.perf_counter() - started, 1e-6)
                self._slice[chain] = max(1, int(min(affordable, 8 * self._slice[chain])))
                if self.done[chain] < target:
                    waiting.append(chain)
                if time.perf_counter() > self._pause:
                    return
        except BaseException as error:
            self._errors.append(error)
            self._stopping = True
        finally:
            finished.set()
