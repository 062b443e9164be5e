"""A hierarchical model's data as shards. What is here may run on a worker, so it knows no model."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from econbayes.arrays import Floats, Integers
from econbayes.data.stored_panel import StoredPanel
from econbayes.inference.executors.threads import Blueprint, Executor
from econbayes.models.hierarchical.shards import HeldShard
from econbayes.models.lane_layout import Packing
from econbayes.models.population.coordinates import Coordinates


def hold_shards(
    executor: Executor,
    coordinates: Coordinates,
    bounds: Integers,
    stored: StoredPanel[Any] | None,
    pack: Callable[[Any], Packing] | None,
    whole: Callable[[], Iterator[Packing]],
) -> None:
    """`pack` takes a part of a stored panel. Otherwise `whole` gives all shards, which are asked for together."""
    packings = partial(_read_packings, stored, pack) if stored and pack else lambda _: whole()
    makers = partial(_shard_makers, packings, bounds, coordinates.regressors)
    executor.hold(Blueprint(len(bounds) - 1, makers, travels=stored is not None))


def _read_packings(stored: StoredPanel[Any], pack: Callable[[Any], Packing], shards: range) -> Iterator[Packing]:
    return (pack(part) for _, part in stored.parts(list(stored.sizes)[shards.start : shards.stop]))


def _shard_makers(
    packings: Callable[[range], Iterator[Packing]], bounds: Integers, regressors: Floats, shards: range
) -> Iterator[Callable[[], HeldShard]]:
    for number, packing in zip(shards, packings(shards), strict=True):
        yield partial(_make_shard, number, packing, regressors[bounds[number] : bounds[number + 1]])


def _make_shard(number: int, packing: Packing, regressors: Floats) -> HeldShard:
    return HeldShard(number, *packing(), regressors)
