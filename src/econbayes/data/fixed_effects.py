"""Fixed effects that are absorbed: least squares on their levels, without a column for any."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from econbayes.arrays import Floats, Integers
from econbayes.data.columns import as_labels, label_text, positions_of
from econbayes.data.rows import Rows
from econbayes.errors import DataError

_TOLERANCE = 1e-11
_MOST_ITERATIONS = 20_000
_MOST_DENSE = 1500  # levels, beside those of the largest effect


class FixedEffects:
    """`effects` lists each one's columns.

    The effect with the most levels is solved for exactly, and the others by conjugate gradients on what it leaves.
    """

    def __init__(self, effects: Sequence[Sequence[str]], rows: Rows, weights: Floats) -> None:
        self._labels = {name: as_labels(rows.frame[name]) for effect in effects for name in effect}
        levels = [self._levels_of(effect) for effect in effects]
        order = np.argsort([-codes.max() for codes in levels], kind="stable")
        self._effects, self._codes, self._weights = [effects[at] for at in order], [levels[at] for at in order], weights
        self._totals = [np.bincount(codes, weights) for codes in self._codes]
        self.n_rows = len(rows)
        self._starts = np.cumsum([0, *map(len, self._totals[1:])])

    def _levels_of(self, effect: Sequence[str]) -> Integers:
        codes = self._labels[effect[0]].codes.astype(np.int64)
        for name in effect[1:]:
            codes = pd.factorize(codes * len(self._labels[name].categories) + self._labels[name].codes)[0]
        return codes

    def describe(self) -> str:
        pairs = zip(self._effects, self._totals, strict=True)
        return ", ".join(f"{'^'.join(effect)} ({len(totals):,} levels)" for effect, totals in pairs)

    def _crossed(self, first: int, second: int) -> sparse.csr_array:
        """The weight of each pair of levels."""
        return sparse.csr_array((self._weights, (self._codes[first], self._codes[second])))

    @cached_property
    def _tables(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Of the largest effect with the others, and of those with each other."""
        others = range(1, len(self._codes))
        among = [
            [self._crossed(i, j) if i != j else sparse.diags_array(self._totals[i]) for j in others] for i in others
        ]
        return sparse.hstack([self._crossed(0, j) for j in others], "csr"), sparse.block_array(among, format="csr")

    def solve(self, values: Floats) -> list[Floats]:
        """Each level's effect, in the least squares of these values. Only their sums by row are determined."""
        first, *others = (np.bincount(codes, values * self._weights) for codes in self._codes)
        if not others:
            return [first / self._totals[0]]
        from scipy.sparse.linalg import LinearOperator, cg

        (across, among), totals, right = self._tables, self._totals[0], np.concatenate(others)
        diagonal = np.maximum(among.diagonal() - (1 / totals) @ across.power(2), 1e-6 * among.diagonal())
        left = LinearOperator(among.shape, lambda x: among @ x - (across @ x / totals) @ across, dtype=float)
        enough = _TOLERANCE * np.sqrt(values**2 @ self._weights * among.diagonal().mean())
        scaling, rest = sparse.diags_array(1 / diagonal), right - (first / totals) @ across
        solved, failed = cg(left, rest, rtol=0, atol=enough + 1e-300, maxiter=_MOST_ITERATIONS, M=scaling)
        if failed:
            raise DataError("So few rows link the fixed effects' levels that they cannot be told apart. Absorb fewer.")
        return [(first - across @ solved) / totals, *np.split(solved, self._starts[1:-1])]

    def fitted(self, values: Floats, codes: Sequence[Integers] | None = None) -> Floats:
        """The sum of the effects, in each row of the data or at these levels."""
        mean = np.average(values, weights=self._weights)
        pairs = zip(self.solve(values - mean), self._codes if codes is None else codes, strict=True)
        return np.asarray(mean + sum(effects[levels] for effects, levels in pairs))

    def absorbed_from(self, matrix: Floats) -> Floats:
        """Each column less its effects."""
        return np.column_stack([column - self.fitted(column) for column in map(np.ascontiguousarray, matrix.T)])

    def codes_of(self, rows: Rows) -> list[Integers]:
        """The levels of other rows, which must all be known."""
        result = []
        for effect, codes in zip(self._effects, self._codes, strict=True):
            first, ours = np.unique(codes, return_index=True)[1], [self._labels[name] for name in effect]
            theirs = [as_labels(rows.frame[str(name)]) for name in effect]
            wanted = [
                positions_of(new.categories, old.categories)[new.codes] for new, old in zip(theirs, ours, strict=True)
            ]
            known = pd.MultiIndex.from_arrays([labels.codes[first] for labels in ours])
            result.append(np.asarray(known.get_indexer(pd.MultiIndex.from_arrays(wanted))))
            if result[-1].min() < 0:
                row = int(result[-1].argmin())
                level = " with ".join(repr(label_text(labels[row])) for labels in theirs)
                raise DataError(
                    f"The fixed effect {'^'.join(effect)!r} has the level {level} in {rows.locate(row)}, which the "
                    f"fitted data did not have. To predict for new levels, fit (1 | {effect[0]}) instead."
                )
        return result

    def leverage(self, codes: Sequence[Integers] | None = None) -> Floats:
        """The variance of a row's effects, over an error's. It is exact for one effect, and for a balanced panel."""
        parts = (1 / totals[levels] for totals, levels in zip(self._totals, codes or self._codes, strict=True))
        return np.asarray(np.minimum(sum(parts) - (len(self._codes) - 1) / self._weights.sum(), 1))

    @cached_property
    def rank(self) -> int:
        """The degrees of freedom that they take. It may be too high only with three or more, of which two are large."""
        sizes = list(map(len, self._totals))
        if len(sizes) > 2 and sum(sizes[1:]) <= _MOST_DENSE:
            across, among = self._tables
            left, scale = (among - across.T / self._totals[0] @ across).toarray(), among.diagonal() ** -0.5
            return sizes[0] + int((np.linalg.eigvalsh(left * np.outer(scale, scale)) > 1e-10).sum())
        repeats = [max(self._n_connected(i, j) for i in range(j)) for j in range(1, len(sizes))]
        return sum(sizes) - sum(repeats)

    def _n_connected(self, first: int, second: int) -> int:
        from scipy.sparse.csgraph import connected_components

        links = self._tables[0][:, self._starts[second - 1] : self._starts[second]] if not first else None
        links = self._crossed(first, second) if links is None else links
        graph = sparse.block_array([[None, links], [sparse.csr_array(links.shape[::-1]), None]])
        return int(connected_components(graph, directed=False)[0])

    def rank_across(self, clusters: Integers | None) -> int:
        """Without the levels of any effect that lies within the clusters, whose sandwich allows for those."""
        if clusters is None:
            return self.rank
        nested = [0]
        for codes, totals in zip(self._codes, self._totals, strict=True):
            cluster_of_level = np.empty(len(totals), np.int64)
            cluster_of_level[codes] = clusters
            nested.append(len(totals) * bool((cluster_of_level[codes] == clusters).all()))
        return self.rank - max(nested)
