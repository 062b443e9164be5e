"""The best product, or line of products, for some slots of a market."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from econbayes.analysis.choice.search import Sample, Space, by_lane, halves, in_threads, search
from econbayes.analysis.market.candidates import Candidates, Objective, Part
from econbayes.analysis.market.demand import Demand
from econbayes.analysis.market.rules import FIRST_CHOICE, LOGIT, OWN_NOISE, RANDOMIZED
from econbayes.arrays import Array, Floats, Integers
from econbayes.errors import ModelError
from econbayes.kernels.search.lines import Contest, score_lines

_SHARPNESS = {LOGIT: 1.0, RANDOMIZED: 1 / OWN_NOISE, FIRST_CHOICE: 200.0}
_MOST_ROWS = 256  # of a table of parts, so that a few stay in the processor's cache
_UNITS_IN_SITUATIONS = 1024  # each meets one situation a draw
_ABSENT = 1e4
_MOST_SLOW_LINES = 300
_RESCORED = 5  # further lines that get the market's own arithmetic, where the search had only a sample of it


class Contestants:
    """Scores lines in the market's slots. `owned` are the further products whose sales count."""

    def __init__(
        self, demand: Demand, candidates: Candidates, objective: Objective, slots: Sequence[int], owned: Sequence[int]
    ) -> None:
        self._demand, self._candidates, self._objective = demand, candidates, objective
        self._slots, self._owned, product_set = list(slots), list(owned), demand.product_set
        self._margins = np.zeros(len(product_set.labels))
        self._margins[self._owned] = [objective.margin(product_set.product(at)) for at in owned]
        self.is_slow = product_set.has_state or demand.nest is not None
        self.is_sampled = len(demand.situations.chances) > 1
        fewest = _UNITS_IN_SITUATIONS if self.is_sampled else 1
        self.sample = Sample.of(demand.respondents, len(product_set.model.terms), fewest)
        self._parts = [] if self.is_slow else list(self._find_parts())

    def _find_parts(self) -> Iterator[Part]:
        """The noise of randomized first choice counts as further terms."""
        product_set, candidates = self._demand.product_set, self._candidates
        for part in candidates.parts():
            yield part._replace(rows=part.rows * self._demand.rule.exponent)
        first = len(product_set.model.terms)
        for at, name in enumerate(candidates.levels if self._demand.rule.name == RANDOMIZED else []):
            features = product_set.features_of(candidates.combinations([at]))[name]
            yield Part((at,), list(range(first, first := first + features.shape[1])), features[None])

    def exactly(self, lines: Array) -> tuple[Floats, Floats]:
        """By the market's own arithmetic: each line's worth (line, draw), and its slots' shares (line, slot, draw)."""
        product_set, products = self._demand.product_set, [list(map(self._candidates.product, line)) for line in lines]
        designs = [product_set.design_with(dict(zip(self._slots, line, strict=True))) for line in products]
        shares, margins = (
            self._demand.shares(designs)[0],
            [list(map(self._objective.margin, line)) for line in products],
        )
        return self._margins @ shares + np.einsum("ls,lsd->ld", margins, shares[:, self._slots]), shares[:, self._slots]

    def score(self, lines: Array, draws: Integers) -> Iterator[Floats]:
        if self.is_slow:
            yield from self.exactly(lines)[0].T[draws]
            return
        sizes, groups = [len(levels) for levels in self._candidates.levels.values()], list[list[int]]()
        lengths = [part.rows.shape[1] for part in self._parts]
        for at, length in enumerate(lengths):  # where lines are many, it pays to add parts up beforehand
            is_joined = (
                groups
                and len(lines) > 20 * _MOST_ROWS
                and length * np.prod([lengths[k] for k in groups[-1]]) <= _MOST_ROWS
            )
            groups[-1:] = [[*groups[-1], at]] if is_joined else [*groups[-1:], [at]]
        rows, start = np.zeros((*lines.shape[:2], len(groups)), np.int32), 0
        for number, group in enumerate(groups):
            row = np.zeros(lines.shape[:2], np.int32)
            for attribute in (attribute for at in group for attribute in self._parts[at].attributes):
                row = row * sizes[attribute] + lines[..., attribute]
            rows[..., number], start = start + row, start + int(np.prod([lengths[at] for at in group]))
        margins = self._objective.margins(self._candidates, lines)
        for draw in draws:
            yield _scores(self._contest(draw, groups), rows, margins)

    def _contest(self, draw: int, groups: list[list[int]]) -> Contest:
        demand, sample, (chances, is_offered, noise, shocks) = self._demand, self.sample, self._demand.situations
        met, sharpness = (
            np.random.default_rng(draw).choice(len(chances), len(sample.units), p=chances),
            _SHARPNESS[demand.rule.name],
        )
        coef, kinds, design = (
            np.vstack([sample.coef[draw], noise[met].T]),
            demand.product_set.kind,
            demand.product_set.design,
        )

        def utilities(rows: Array, terms: list[int] | slice) -> Floats:
            if kinds is None or len(rows) == 1:
                return np.asarray(sharpness * rows[0] @ coef[terms])
            return np.asarray(
                sharpness * np.einsum("uck,ku->cu", rows[kinds[demand.respondents.source[sample.units]]], coef[terms])
            )

        size = design.plain.shape[2]
        offsets = sharpness * np.where(is_offered, shocks, -_ABSENT)[met].T + sharpness * (
            0 if demand.constants is None else demand.constants[:, [draw]]
        )
        rivals = (
            offsets
            + utilities(demand.rule.exponent * design.plain, slice(size))
            + utilities(design.features, slice(size, None))
        )
        rivals[self._slots] = -_ABSENT * sharpness / 2
        tables, offsets = [], offsets[self._slots] - logsumexp(rivals, axis=0)
        for group in groups:
            table = np.zeros((1, coef.shape[1]), np.float32)
            for part in (self._parts[at] for at in group):
                values = utilities(part.rows, part.terms)
                offsets += values[0]  # single precision then holds only differences
                table = (table[:, None] + (values - values[0]).astype(np.float32)).reshape(-1, coef.shape[1])
            tables.append(table)
        offsets = np.where(offsets > _ABSENT * sharpness / 4, offsets - offsets.max(axis=0) + 100 * sharpness, offsets)
        others = self._margins @ softmax(rivals, axis=0)
        return Contest(*map(by_lane, (np.vstack(tables), offsets, others, sample.weights[draw])))


def _scores(contest: Contest, rows: Array, margins: Array) -> Floats:
    out = np.empty(len(rows))
    in_threads(lambda run: score_lines(contest, rows[run], margins[run], out[run]), len(rows))
    return out


def best_lines(
    demand: Demand, candidates: Candidates, objective: Objective, slots: Sequence[int], owned: Sequence[int], top: int
) -> pd.DataFrame:
    """As `Market.optimize`."""
    contestants, respondents = Contestants(demand, candidates, objective, slots, owned), demand.respondents
    constants = np.zeros(len(demand.product_set.labels)) if demand.constants is None else demand.constants[:, 0]
    traits = [
        (constants[slot], demand.product_set.availability[slot], [levels.tolist() for levels in allowed])
        for slot, allowed in zip(slots, candidates.allowed, strict=True)
    ]
    kinds = np.cumsum([at and (traits[at] != traits[at - 1] or contestants.is_slow) for at in range(len(slots))])
    space = Space(candidates.allowed, kinds.tolist(), candidates.is_valid)
    if contestants.is_slow and space.size() > _MOST_SLOW_LINES:
        raise ModelError(
            f"With nests or loyalty a search takes at most {_MOST_SLOW_LINES} candidates, and this has "
            f"{space.size():,}. Narrow it with levels= or hold=."
        )
    what = "lines of products" if len(slots) > 1 else "products"
    found = search(space, contestants.score, respondents.n_draws, len(contestants.sample.units), what)
    (choosing, reporting), (worth, shares) = (
        halves(respondents.n_draws),
        contestants.exactly(found.lines[: top + _RESCORED]),
    )
    best = np.argsort(-worth[:, choosing].mean(axis=1), kind="stable")[:top]
    names = demand.product_set.index[list(slots)]
    index = pd.MultiIndex.from_product([range(1, len(best) + 1), names], names=["rank", "product"])
    products = pd.DataFrame([candidates.product(codes) for line in found.lines[best] for codes in line], index)
    results = respondents.summary_of(worth[best][:, reporting].repeat(len(slots), axis=0), index)
    results.insert(0, "share", shares[best][..., reporting].mean(axis=2).ravel())
    table = pd.concat([products, results.assign(chance_best=found.chances[best].repeat(len(slots)))], axis=1)
    table.attrs["method"] = found.method
    return table
