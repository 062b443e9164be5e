"""A market as the small matrices that a spreadsheet can hold.

Draws of the units are rows of scores. Each group of attributes that interact has a row of loadings for every
combination of its levels. A product's utility is the scores times its loadings.
"""

import math
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from econbayes.analysis.market.candidates import Candidates, tested_levels
from econbayes.analysis.market.rules import situations
from econbayes.arrays import Floats, Integers
from econbayes.data.choice.attributes import with_dummies_joined
from econbayes.data.choice.prohibitions import Prohibitions
from econbayes.data.columns import NOT_SHOWN, positions_of
from econbayes.data.numerals import amounts
from econbayes.presentation.contents import Contents
from econbayes.presentation.names import decimals_for
from econbayes.presentation.quadrature import Points, even_draws, thinned

_SPARE = 2  # slots for new products
_MOST_ROWS, _ROWS_A_SEGMENT = 16_000, (1200, 4000)
_FITTED_SHARES = 1200  # in all the random markets
_PRICES = 20  # round values in the price's list, at most


class Part(NamedTuple):
    attributes: tuple[int, ...]
    scores: Floats  # (point, axis)
    loadings: Floats  # (combination, axis)


class Shelf:
    """The market with its spare products, as scores and loadings. Choosing nothing comes last."""

    def __init__(self, contents: Contents) -> None:
        demand, self.n_base = contents.full_demand, len(contents.full_demand.product_set.inside)
        base, model = demand.product_set, demand.product_set.model
        self.product_set = product_set = base.with_new([(at, "spare") for at in range(_SPARE)])
        self._demand, self.slots = (
            demand.among(product_set),
            np.r_[product_set.inside, np.flatnonzero(product_set.is_outside)],
        )
        self.attributes, products = (
            with_dummies_joined(model.attributes),
            [product_set.product(at) for at in product_set.inside],
        )
        levels = {
            name: self._options(name, values, products) for name, values in tested_levels(model.attributes).items()
        }
        self.candidates = Candidates(product_set, [], {}, [], Prohibitions([]), levels)
        self.codes = np.column_stack([self._code(name, [one[name] for one in products]) for name in levels])
        self.sizes = [len(values) for values in levels.values()]
        rng = np.random.default_rng(zlib.crc32(contents.fit.posterior["coef"].values.tobytes()))
        count = int(np.clip(_MOST_ROWS // len(contents.segment_names), *_ROWS_A_SEGMENT))
        self._terms = list(self.candidates.parts())
        samples = [
            self._sample(even_draws(demand.respondents, at, rng), count, rng)
            for at in range(len(contents.segment_names))
        ]
        points = Points(*map(np.concatenate, zip(*(sample for sample, _ in samples), strict=True)))
        self.weights, self.parts = [weights for _, weights in samples], list(self._parts(points))
        self.offsets = self._offsets(points, sum(table[0] for table in self._tables(points)))
        shock_sds = np.where(product_set.is_outside[self.slots], 0.0, demand.shock_sd)
        self.chances, offered, _, shocks = situations(product_set.availability[self.slots], 0, False, shock_sds)
        self.offered = (offered * np.exp(shocks)).round(5)

    def _options(self, name: str, tested: list[Any], products: list[dict[Any, Any]]) -> list[Any]:
        """The tested levels, those of the base case, and round prices between them."""
        attribute, given = next(one for one in self.attributes if one.name == name), [one[name] for one in products]
        if not (attribute.is_number or self.product_set.is_price(name)):
            return tested if attribute.numbers is None else [tested[at] for at in np.argsort(amounts(tested))]
        (low, high), values = attribute.tested_range({}), amounts([*tested, *given])
        step = next(
            one
            for one in np.array([1, 2, 5, 10, 20, 50]) * 10.0 ** -decimals_for(high - low)
            if high - low <= _PRICES * one
        )
        between = (
            np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step
            if self.product_set.is_price(name)
            else []
        )
        return [
            *np.unique(np.r_[values[np.isfinite(values)], between].round(10)).tolist(),
            *[NOT_SHOWN] * (NOT_SHOWN in [*tested, *given]),
        ]

    def _code(self, name: str, values: list[Any]) -> Integers:
        found = positions_of(values, levels := self.candidates.levels[name])
        return np.where(found < 0, positions_of(amounts(values).round(10).tolist(), levels), found)

    def _tables(self, points: Points) -> Iterator[Floats]:
        """Each part's utilities (combination, point)."""
        kinds = self.product_set.kind
        for _, terms, rows in self._terms:
            coef = self._demand.rule.exponent * points.coef[:, terms]
            yield (
                rows[0] @ coef.T
                if kinds is None
                else np.array([(row[kinds[points.source]] * coef).sum(axis=1) for row in rows.swapaxes(0, 1)])
            )

    def _offsets(self, points: Points, first: Any) -> Floats:
        """(slot, point): what each has beside the parts, where a product at all first levels has 0."""
        offsets = np.zeros((len(self.slots), len(points.draw)))
        outside = self._demand.rule.exponent * points.coef @ self.product_set.model.coding.outside_row
        offsets[len(self.codes) :] = outside - first
        return (
            offsets if self._demand.constants is None else offsets + self._demand.constants[self.slots][:, points.draw]
        )

    def combination(self, attributes: tuple[int, ...], codes: Integers) -> Integers:
        return np.asarray(codes[:, attributes] @ self.strides(attributes), dtype=int)

    def strides(self, attributes: tuple[int, ...]) -> list[int]:
        return [math.prod(self.sizes[later] for later in attributes[at + 1 :]) for at in range(len(attributes))]

    def _sample(self, points: Points, count: int, rng: np.random.Generator) -> tuple[Points, Floats]:
        tables, n_markets = list(self._tables(points)), _FITTED_SHARES // len(self.slots)
        offsets = self._offsets(points, sum(table[0] for table in tables)).astype(np.float32)
        tables = [(table - table[0]).astype(np.float32) for table in tables]

        def utilities(market: int) -> Any:
            """The base case with some of its levels, and in later markets more, set at random."""
            codes = np.where(
                rng.random(self.codes.shape) < (market / n_markets) ** 2 + 0.08 * (market > 0),
                rng.integers(self.sizes, size=self.codes.shape),
                self.codes,
            )
            result = offsets.copy()
            for (attributes, *_), table in zip(self._terms, tables, strict=True):
                result[: len(codes)] += table[self.combination(attributes, codes)]
            return np.delete(result, range(self.n_base + (market % 3 == 2), len(codes)), axis=0)

        kept, weights = thinned(utilities, n_markets, count, rng)
        return Points(points.source[kept], points.draw[kept], points.coef[kept]), weights

    def _parts(self, points: Points) -> Iterator[Part]:
        for (attributes, *_), table in zip(self._terms, self._tables(points), strict=True):
            loadings, sizes, scores = np.linalg.svd(table - table[0], full_matrices=False)
            if rank := int((sizes > 1e-9 * sizes[0]).sum()):
                yield Part(attributes, (scores[:rank].T * sizes[:rank]).round(4), loadings[:, :rank].round(7))

    @property
    def scores(self) -> Floats:
        """(point, axis), with the offsets last."""
        return np.hstack([*(part.scores for part in self.parts), self.offsets.T.round(4)])

    @property
    def loadings(self) -> Floats:
        """(axis, slot), of the base case."""
        rows = np.vstack([part.loadings[self.combination(part.attributes, self.codes)].T for part in self.parts])
        return np.vstack([np.pad(rows, [(0, 0), (0, len(self.slots) - len(self.codes))]), np.eye(len(self.slots))])

    def shares(self, is_on: Floats) -> Floats:
        """(segment, slot), as the sheet's formulas give them before they are scaled to add up to 1."""
        odds, offered = np.exp(self.scores @ self.loadings), self.offered * is_on
        parts = odds * (1 / (odds @ offered.T + 1e-200) @ (self.chances[:, None] * offered))
        runs = np.split(parts, np.cumsum([len(weights) for weights in self.weights])[:-1])
        return np.array([weights @ run for weights, run in zip(self.weights, runs, strict=True)])
