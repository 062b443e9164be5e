"""The search for the best line of products, or bundle of items, among very many.

A line has slots, and a slot has a level of each attribute. Every line is scored on a few draws, the best of them on
more, and so on until the contenders have had all. Only half of the draws choose, so that the other half can say without
flattery how good the winners are.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from econbayes.analysis.choice.respondents import Respondents
from econbayes.arrays import Array, Flags, Floats, Integers
from econbayes.errors import DataWarning, ModelError, warn
from econbayes.inference.workers import count_cores, on_all_cores
from econbayes.kernels.jit.simd import WIDTH

Score = Callable[[Array, Integers], Iterator[Floats]]  # of lines (line, slot, attribute), in each of some draws

MOST_LINES = 6_000_000  # times their slots
_BUDGET = 1.2e8  # of a stage, in slots times blocks of units times draws
_FALL = 24  # from one stage's lines to the next's
_CONTENDERS = 300
_CLIMBS, _NEIGHBOURS, _MOST_STEPS = 48, 400, 60
_SAMPLE_VALUES = 2**25
_MANY_LINES = 20_000  # are worth several threads


class Space(NamedTuple):
    allowed: list[list[Integers]]  # for each slot, the levels that each attribute may take
    kinds: list[int]  # slots of one kind are interchangeable, and adjacent
    is_valid: Callable[[Array], Flags]  # of (…, attribute)
    go_together: Callable[[Array], Flags] = lambda lines: np.ones(len(lines), dtype=bool)

    def size(self) -> int:
        """Of lines, before any is ruled out."""
        sizes = {kind: math.prod(map(len, levels)) for kind, levels in zip(self.kinds, self.allowed, strict=True)}
        return math.prod(math.comb(size, self.kinds.count(kind)) for kind, size in sizes.items())

    def every_line(self) -> Array:
        picks, options = np.zeros((1, 0), np.int32), []
        for slot, levels in enumerate(self.allowed):
            grid = np.stack(np.meshgrid(*(one.astype(np.int16) for one in levels), indexing="ij", copy=False), axis=-1)
            options.append((flat := grid.reshape(-1, len(levels)))[self.is_valid(flat)])
            firsts = (
                picks[:, -1] + 1 if slot and self.kinds[slot] == self.kinds[slot - 1] else np.zeros(len(picks), int)
            )
            counts = np.maximum(len(options[-1]) - self.kinds[slot + 1 :].count(self.kinds[slot]) - firsts, 0)
            nexts = np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)
            picks = np.column_stack([picks.repeat(counts, axis=0), nexts.astype(np.int32)])
        lines = np.stack([option[pick] for option, pick in zip(options, picks.T, strict=True)], axis=1)
        return lines if len(options) == 1 else np.asarray(lines[self._are_lines(lines)])

    def _keys(self, lines: Array) -> Integers:
        """(line, slot): equal only for equal slots, but for a chance of 2⁻⁶⁰."""
        return np.asarray(lines @ np.random.default_rng(0).integers(2**62, size=lines.shape[-1]))

    def _are_lines(self, lines: Array) -> Flags:
        return np.asarray((np.diff(np.sort(self._keys(lines)), axis=1) != 0).all(axis=1) & self.go_together(lines))

    def are_allowed(self, lines: Array) -> Flags:
        return np.asarray(self.is_valid(lines).all(axis=1) & self._are_lines(lines))

    def distinct(self, lines: Array) -> Array:
        order = np.lexsort([self._keys(lines), np.broadcast_to(self.kinds, lines.shape[:2])])
        return np.unique(np.take_along_axis(lines, order[..., None], axis=1), axis=0)

    def random_slots(self, count: int, rng: np.random.Generator) -> Array:
        slots = [np.column_stack([rng.choice(one, count) for one in levels]) for levels in self.allowed]
        return np.stack(slots, axis=1).astype(np.int16)


class Found(NamedTuple):
    lines: Array  # the contenders, of which the best comes first
    chances: Floats  # of being the best of those
    method: str


def halves(n_draws: int) -> tuple[Integers, Integers]:
    """The draws that choose, and those that report."""
    if n_draws < 2:
        raise ModelError("A search needs at least two draws.")
    return np.arange(n_draws // 2), np.arange(n_draws // 2, n_draws)


def search(space: Space, score: Score, n_draws: int, n_units: int, what: str) -> Found:
    (choosing, reporting), cost = halves(n_draws), len(space.kinds) * -(-n_units // WIDTH)

    def mean_score(lines: Array, budget: float) -> tuple[Floats, bool]:
        count = int(np.clip(budget // (len(lines) * cost), 1, len(choosing)))
        count = len(choosing) if len(lines) <= _CONTENDERS else count
        return np.asarray(sum(score(lines, choosing[np.arange(count) * len(choosing) // count]))), count == len(
            choosing
        )

    if (total := space.size()) * len(space.kinds) <= MOST_LINES:
        lines = space.every_line()
        method = f"All {len(lines):,} {what} were scored."
    else:
        lines = _climb(space, lambda lines: mean_score(lines, _BUDGET / 20 * len(lines) / (_CLIMBS * _NEIGHBOURS))[0])
        method = (
            f"There are {total:.3g} {what}, too many to score. A local search from {_CLIMBS} starts may miss the best."
        )
        warn(method, DataWarning)
    if not len(lines):
        raise ModelError(f"No {what} are allowed. Hold fewer things fixed, or prohibit fewer.")
    is_final = False
    while not is_final:
        values, is_final = mean_score(lines, _BUDGET)
        lines = lines[np.argsort(-values, kind="stable")[: max(_CONTENDERS, 0 if is_final else len(lines) // _FALL)]]
    wins = (values >= values.max() - 1e-6 * abs(values.max()) for values in score(lines, reporting))
    return Found(lines, np.mean([is_best / is_best.sum() for is_best in wins], axis=0), method)


def _climb(space: Space, mean_score: Callable[[Array], Floats]) -> Array:
    """The best lines on the way up from random starts, by changes of one or two levels in one slot."""
    rng = np.random.default_rng(0)
    starts = space.random_slots(100_000, rng)
    valid = [slots[space.is_valid(slots)] for slots in starts.swapaxes(0, 1)]
    starts = np.stack([slots[: min(map(len, valid))] for slots in valid], axis=1)
    tops, seen = starts[space.are_allowed(starts)][:_CLIMBS], [starts[:0]]
    for _ in range(_MOST_STEPS):
        if not len(tops):
            break
        lines, at = tops.repeat(_NEIGHBOURS, axis=0), np.arange(len(tops) * _NEIGHBOURS)
        others, slot = space.random_slots(len(at), rng), rng.integers(lines.shape[1], size=len(at))
        for some in at, at[::2]:
            attribute = rng.integers(lines.shape[2], size=len(some))
            lines[some, slot[some], attribute] = others[some, slot[some], attribute]
        lines[::_NEIGHBOURS], values = tops, np.full(len(at), -np.inf)
        is_allowed = space.are_allowed(lines)
        values[is_allowed] = mean_score(lines[is_allowed])
        seen.append(lines[is_allowed & (values >= np.quantile(values[is_allowed], 0.9))])
        best = values.reshape(-1, _NEIGHBOURS).argmax(axis=1)
        tops = lines.reshape(len(tops), _NEIGHBOURS, *tops.shape[1:])[best > 0, best[best > 0]]
    return space.distinct(np.concatenate(seen))


def in_threads(score: Callable[[slice], None], count: int) -> None:
    """For runs of so many lines."""
    if count < _MANY_LINES:
        score(slice(None))
    else:
        step = -(-count // count_cores())
        on_all_cores(score, [slice(start, start + step) for start in range(0, count, step)])


class Sample(NamedTuple):
    """The units that a search scores, padded to whole blocks. Of very many, it has a random part."""

    units: Integers  # among the respondents'
    coef: Array  # (draw, term, unit)
    weights: Array  # (draw, unit)

    @classmethod
    def of(cls, respondents: Respondents, n_terms: int, fewest: int = 1) -> "Sample":
        """Each unit appears as often as it takes to have the `fewest`."""
        units = np.flatnonzero(respondents.weights[0])
        most = max(_SAMPLE_VALUES // (respondents.n_draws * n_terms), 1024)
        units = np.sort(np.random.default_rng(0).permutation(units)[:most])
        count = len(units) * -(-fewest // len(units))
        places = np.resize(np.arange(len(units)), -(-count // WIDTH) * WIDTH)
        runs = np.array_split(units, -(-len(units) // 128))
        coef = np.concatenate([respondents.coef(run).astype(np.float32).mT for run in runs], axis=2)
        weights = (respondents.weights[0, units] * respondents.factors(units).T)[:, places] * (
            np.arange(len(places)) < count
        )
        return cls(units[places], coef[..., places], (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))


def by_lane(values: Array) -> Array:
    """From (…, unit) to (…, block, lane), in single precision."""
    return np.ascontiguousarray(values, np.float32).reshape(*values.shape[:-1], -1, WIDTH)
