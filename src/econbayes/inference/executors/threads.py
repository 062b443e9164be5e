"""Who holds the shards of a large model: this process and its threads, or the workers of a cluster."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

Method = Callable[..., Any]  # of a shard's class


class Blueprint(NamedTuple):
    n_shards: int
    makers: Callable[[range], Iterable[Callable[[], Any]]]  # of the shards with these numbers
    travels: bool  # whether `makers` reads the data wherever it runs; if not, it is called once, for all shards


class Executor(Protocol):
    def make_room(self, size: float, n_shards: int) -> float:
        """Refuse shards of this total size unless they fit, and return the part of it that is in this process."""

    def hold(self, blueprint: Blueprint) -> None: ...

    def call(self, method: Method, *arguments: Any) -> list[Any]:
        """Every shard's answer, in the shards' order. Different chains may call at once."""

    def call_one(self, shard: int, method: Method, *arguments: Any) -> Any:
        """For arguments or answers so large that they should travel one at a time."""

    def close(self) -> None: ...


class ThreadExecutor:
    """The caller's thread works too, beside up to `helpers` others that all callers share."""

    def __init__(self, helpers: int = 0) -> None:
        self.shards: list[Any] = []
        self._helpers, self._pool = helpers, ThreadPoolExecutor(max(helpers, 1), "econbayes")

    def make_room(self, size: float, n_shards: int) -> float:
        return size

    def hold(self, blueprint: Blueprint, shards: range | None = None) -> None:
        for make in blueprint.makers(shards or range(blueprint.n_shards)):
            self.add(make)

    def add(self, make: Callable[[], Any]) -> None:
        self.shards.append(make())

    def call(self, method: Method, *arguments: Any) -> list[Any]:
        shards = self.shards
        answers, waiting = [None] * len(shards), iter(range(len(shards)))

        def work() -> None:
            for at in waiting:
                answers[at] = method(shards[at], *arguments)

        helping = [self._pool.submit(work) for _ in range(min(self._helpers, len(shards) - 1))]
        work()
        for helper in helping:
            if not helper.cancel():
                helper.result()
        return answers

    def call_one(self, shard: int, method: Method, *arguments: Any) -> Any:
        return method(self.shards[shard], *arguments)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self.shards = []
