"""An executor of Dask workers. Each holds a run of the shards, in an actor that is never moved or rebuilt."""

import itertools
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from econbayes.errors import ClusterError, Error
from econbayes.inference.executors.threads import Blueprint, Method, ThreadExecutor
from econbayes.kernels.jit.compiling import kernels_digest
from econbayes.memory import require_memory
from econbayes.version import __version__

_POLL_SECONDS = 2.0
_SILENT_SECONDS = 60.0  # after which a worker counts as lost
_USABLE = 0.75  # of a worker's memory limit; Dask pauses it at 0.8


class _Holder:
    """The actor. Requests and answers are pickled whole, which is several times as quick as Dask's way with arrays."""

    # An actor has only the attributes of its class.
    about: tuple[Any, ...] = ()
    is_busy = False

    def __init__(self, threads: int) -> None:
        from distributed import get_worker

        self.about = __version__, kernels_digest(), get_worker().memory_manager.memory_limit
        self._executor = ThreadExecutor(threads - 1)

    def answer(self, request: bytes) -> bytes:
        self.is_busy = True
        try:
            method, arguments = pickle.loads(request)
            return pickle.dumps((method(self._executor, *arguments), None))
        except Exception as error:
            return pickle.dumps(
                (None, error if isinstance(error, Error) else ClusterError(f"A worker failed: {error!r}"))
            )
        finally:
            self.is_busy = False


def _within(seconds: float, call: Callable[[], Any]) -> Any:
    """For Dask's calls that would wait for ever on a machine that has fallen silent."""
    outcome: Future[Any] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome.result(seconds)


class DaskExecutor:
    def __init__(self, cluster: Any) -> None:
        try:
            import distributed
        except ImportError:
            raise ClusterError('A cluster needs Dask. Install econbayes with its extra "dask".') from None
        self._owns_client = not isinstance(cluster, distributed.Client)
        if self._owns_client and not (isinstance(cluster, str) or hasattr(cluster, "scheduler_address")):
            raise ClusterError(f"cluster= takes a Dask Client or a scheduler's address, not {cluster!r}.")
        self._futures: dict[str, Any] = {}
        self._actors: dict[str, Any] = {}
        self._runs: dict[str, range] = {}
        connect: Any = distributed.Client
        try:
            self._client = connect(cluster, timeout=10) if self._owns_client else cluster
            self._threads = dict(sorted(_within(_SILENT_SECONDS, self._client.nthreads).items()))
        except Exception as error:
            raise ClusterError(f"The Dask scheduler does not answer ({error}). Check that it runs there.") from error

    def make_room(self, size: float, n_shards: int) -> float:
        if not self._threads:
            raise ClusterError("The cluster has no workers. Start some, and wait with client.wait_for_workers.")
        threads = np.cumsum([0, *self._threads.values()])
        bounds = itertools.pairwise((-(-threads * n_shards // threads[-1])).tolist())
        runs = zip(self._threads, itertools.starmap(range, bounds), strict=True)
        self._runs = {worker: run for worker, run in runs if run}
        for worker in self._runs:
            options = {"workers": [worker], "allow_other_workers": False, "actor": True, "pure": False}
            self._futures[worker] = self._client.submit(_Holder, self._threads[worker], **options)
        for worker, future in self._futures.items():
            try:
                self._actors[worker] = actor = _within(_SILENT_SECONDS, partial(self._actor_of, future))
                *build, limit = _within(_SILENT_SECONDS, partial(getattr, actor, "about"))
            except Exception as error:
                raise ClusterError(
                    f"The worker {worker} did not start ({error!r}). Is econbayes installed there?"
                ) from error
            if build != [__version__, kernels_digest()]:
                raise ClusterError(
                    f"The worker {worker} has another build of econbayes. Install the same one everywhere."
                )
            needed = size * len(self._runs[worker]) / n_shards / _USABLE
            require_memory(
                needed,
                f"Each of the {len(self._runs)} workers",
                "Add workers, or use fewer chains.",
                limit or np.inf,
                worker,
            )
        return 0.0

    def _actor_of(self, future: Any) -> Any:
        with self._client.as_current():
            return future.result()

    def hold(self, blueprint: Blueprint) -> None:
        if blueprint.travels:
            self._gather(
                {worker: self._send(worker, ThreadExecutor.hold, blueprint, run) for worker, run in self._runs.items()}
            )
            return
        for shard, make in enumerate(blueprint.makers(range(blueprint.n_shards))):
            worker = self._worker_of(shard)
            self._gather({worker: self._send(worker, ThreadExecutor.add, make)})

    def call(self, method: Method, *arguments: Any) -> list[Any]:
        answers = self._gather(
            {worker: self._send(worker, ThreadExecutor.call, method, *arguments) for worker in self._runs}
        )
        return list(itertools.chain.from_iterable(answers))

    def call_one(self, shard: int, method: Method, *arguments: Any) -> Any:
        worker = self._worker_of(shard)
        return self._gather(
            {worker: self._send(worker, ThreadExecutor.call_one, shard - self._runs[worker].start, method, *arguments)}
        )[0]

    def close(self) -> None:
        with suppress(Exception):  # the cluster may be gone
            for future in self._futures.values():
                future.release()
            self._actors.clear()
            if self._owns_client:
                _within(_SILENT_SECONDS, self._client.close)

    def _worker_of(self, shard: int) -> str:
        return next(worker for worker, run in self._runs.items() if shard in run)

    def _send(self, worker: str, method: Method, *arguments: Any) -> Any:
        request = pickle.dumps((method, arguments))
        try:
            return self._actors[worker].answer(request)
        except Exception as error:
            raise _lost(worker) from error

    def _gather(self, pending: dict[str, Any]) -> list[Any]:
        answers = []
        for worker, future in pending.items():
            try:
                content = self._await(worker, future)
            except Exception as error:
                raise _lost(worker) from error
            answer, fault = pickle.loads(content)
            if fault:
                raise fault
            answers.append(answer)
        return answers

    def _await(self, worker: str, future: Any) -> bytes:
        """Wait for as long as the worker says that it is working."""
        idle = 0.0
        while idle < _SILENT_SECONDS:
            with suppress(TimeoutError):
                return bytes(future.result(_POLL_SECONDS))
            is_busy = _within(_SILENT_SECONDS, partial(getattr, self._actors[worker], "is_busy"))
            idle = 0.0 if is_busy else idle + _POLL_SECONDS
        raise TimeoutError("its answer never came")


def _lost(worker: str) -> ClusterError:
    return ClusterError(f"The worker {worker} was lost, with its units, so the run has stopped.")
