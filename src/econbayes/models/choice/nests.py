"""Nests of alternatives, and the probabilities that they give."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.data.columns import label_text, positions_of
from econbayes.errors import DataError, ModelError, listing, suggestion


@dataclass(frozen=True)
class Nests:
    members: dict[str, list[str]]  # the nests of several alternatives come first

    @classmethod
    def read(cls, nests: Mapping[str, Sequence[object]], alternatives: Sequence[object]) -> Self:
        if not isinstance(nests, Mapping) or any(
            isinstance(x, str) or not isinstance(x, Iterable) for x in nests.values()
        ):
            raise ModelError('nests maps names to lists of alternatives: {"road": ["car", "bus"], "air": ["air"]}.')
        known, members, home = list(map(label_text, alternatives)), {}, dict[str, str]()
        for name, listed in nests.items():
            if not len(given := list(listed)):
                raise ModelError(f"The nest {name!r} is empty.")
            for alternative, at in zip(given, positions_of(given, alternatives), strict=True):
                if at < 0:
                    hint = suggestion(alternative, known)
                    raise ModelError(f"The nest {name!r} has {alternative!r}, which is no alternative. {hint}")
                if known[at] in home:
                    raise ModelError(f"{known[at]!r} is in both {home[known[at]]!r} and {name!r}. Give it one nest.")
                home[known[at]] = name
            members[label_text(name)] = [label for label in home if home[label] == name]
        if left := [label for label in known if label not in home]:
            raise ModelError(f"The alternatives {listing(left)} are in no nest. One may have a nest of its own.")
        if not 1 < len(members) < len(known):
            raise ModelError(
                "With one nest for all alternatives, or one for each, this is the MultinomialLogit. "
                "Give two or more nests, of which some have several alternatives."
            )
        return cls(dict(sorted(members.items(), key=lambda nest: len(nest[1]) == 1)))

    @property
    def shared(self) -> list[str]:
        """Those that have a dissimilarity."""
        return [name for name, members in self.members.items() if len(members) > 1]

    def of(self, labels: Sequence[object], column: str) -> Integers:
        """Each alternative's nest."""
        known = [label for members in self.members.values() for label in members]
        if ((positions := positions_of(labels, known)) < 0).any():
            raise DataError(
                f"{label_text(labels[int(positions.argmin())])!r} is in no nest. In the column {column!r}, "
                f"give it the name of an alternative of its nest, among {listing(known)}."
            )
        return np.repeat(np.arange(len(self.members)), [len(members) for members in self.members.values()])[positions]


def _log_shares(values: Floats, is_first: np.ndarray) -> tuple[Floats, Floats]:
    """Within runs of rows: the log of each exp(value)'s share, and the log of each run's sum."""
    starts, run = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    largest = np.maximum.reduceat(values, starts)
    sums = largest + np.log(np.add.reduceat(np.exp(values - largest[run]), starts))
    return values - sums[run], sums


def nested_log_chances(utility: Floats, task: Integers, nest: Integers, dissimilarity: Floats) -> Floats:
    """`utility` is (row, …, draw), and `dissimilarity` is (draw, nest) for the first nests."""
    order = np.lexsort([nest, task])
    task, nest = task[order], nest[order]
    scales = np.vstack([dissimilarity.T, np.ones(len(dissimilarity))])[np.minimum(nest, dissimilarity.shape[1])]
    scales = np.expand_dims(scales, tuple(range(1, utility.ndim - 1)))
    starts_task = np.diff(task, prepend=-1) != 0
    starts_nest = starts_task | (np.diff(nest, prepend=-1) != 0)
    within, inclusive = _log_shares(utility[order] / scales, starts_nest)
    between = _log_shares(scales[starts_nest] * inclusive, starts_task[starts_nest])[0]
    return np.asarray((within + between[np.cumsum(starts_nest) - 1])[np.argsort(order)])
