"""Who holds the shards of a large model: this process and its threads, or the workers of a cluster."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol


class Blueprint(NamedTuple):
    count: int  # type: ignore[assignment]
    build: Callable[[range], Iterable[Any]]  # the shards with these numbers
    travels: bool  # whether `build` is small, and reads the data for itself wherever it runs


class Crew(Protocol):
    def hold(self, blueprint: Blueprint) -> None: ...

    def call(self, method: str, *arguments: Any) -> list[Any]:
        """Every shard's answer, in the shards' order. Different chains may call at once."""

    def call_one(self, shard: int, method: str, *arguments: Any) -> Any:
        """For arguments or answers so large that they should travel one at a time."""

    def close(self) -> None: ...


class LocalCrew:
    """The caller's thread works too, beside up to `helpers` others that all callers share."""

    def __init__(self, helpers: int = 0, shards: Sequence[Any] = ()) -> None:
        self.shards, self._helpers = list(shards), helpers
        self._pool = ThreadPoolExecutor(max(helpers, 1), "econbayes")

    def hold(self, blueprint: Blueprint) -> None:
        self.shards = list(blueprint.build(range(blueprint.count)))

    def call(self, method: str, *arguments: Any) -> list[Any]:
        shards = self.shards
        answers, waiting = [None] * len(shards), iter(range(len(shards)))

        def work() -> None:
            for at in waiting:
                answers[at] = getattr(shards[at], method)(*arguments)

        helping = [self._pool.submit(work) for _ in range(min(self._helpers, len(shards) - 1))]
        work()
        for helper in helping:
            if not helper.cancel():
                helper.result()
        return answers

    def call_one(self, shard: int, method: str, *arguments: Any) -> Any:
        return getattr(self.shards[shard], method)(*arguments)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self.shards = []
