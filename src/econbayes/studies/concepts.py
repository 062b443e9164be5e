"""The concepts that a choice design may show, and what a prior says that their levels are worth."""

import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from econbayes.analysis.choice.design_efficiency import design_efficiency
from econbayes.analysis.choice.respondents import random_tastes
from econbayes.analysis.fits import choice_model_of
from econbayes.arrays import Floats, Integers
from econbayes.data.choice.price_tables import with_amounts
from econbayes.data.choice.prohibitions import Levels, Prohibited, Prohibitions, as_list, check_levels
from econbayes.data.columns import NOT_SHOWN, label_text, positions_of
from econbayes.data.formulas.expressions import MOST_COLUMNS
from econbayes.data.io.reading import Source, read_table, table
from econbayes.data.numerals import NUMBER_LIKE
from econbayes.errors import DataError, ModelError, listing
from econbayes.inference.fit import Fit
from econbayes.kernels.search.exchange import Attributes

KEYS = ["version", "task", "concept"]
_POOL = 20_000
_PRIOR_DRAWS = 1000
_UNIT = re.compile(r"[(\[].*[)\]]|in .+|\W+|[A-Z]{3}|[kmc]?[gml]|[GMT]B|(min(ute)?|h(ou)?r|day|week|month|year)s?")


def check_written(labels: Iterable[object]) -> None:
    if "NA" in map(label_text, labels):
        raise ModelError("In a file, the label NA would be read as a missing value. Spell it out.")


def _refuse_units(frame: pd.DataFrame) -> None:
    """Text above a column of numbers may be a level, such as Unlimited, or their unit. The rest of its row tells."""
    first, heads = frame.iloc[:1].to_numpy(object).ravel(), []
    for head, (_, column) in zip(first, frame.items(), strict=False):
        is_number = [bool(NUMBER_LIKE.fullmatch(label_text(cell))) for cell in column.dropna()]
        if not pd.isna(head) and len(is_number) > 2 and not is_number[0] and all(is_number[1:]):
            heads.append(label_text(head))
    if heads and (pd.isna(first).any() or len(heads) == len(first) or any(map(_UNIT.fullmatch, heads))):
        raise DataError(
            f"The attributes' first row has {listing(heads)} above numbers, and looks like their units. Remove that "
            "row. If those are levels, put them below the numbers."
        )


def _read_attributes(source: Levels | Source) -> dict[str, list[Any]]:
    if not isinstance(source, Mapping):
        frame = table(source, na=[]) if isinstance(source, str | os.PathLike) else read_table(source)
        _refuse_units(frame)
        source = {str(name): column.dropna().convert_dtypes().tolist() for name, column in frame.items()}
    levels = {label_text(name): as_list(values) for name, values in source.items()}
    for name, values in levels.items():
        texts = {label_text(value).casefold() for value in values if not pd.isna(value)} - {"", NOT_SHOWN}
        if not 1 < len(texts) == len(values):
            raise ModelError(f"The attribute {name!r} needs a list of two or more different levels, not {values!r}.")
        check_written(values)
        if name.casefold() in (*KEYS, "alternative", ""):
            raise ModelError(f"The attribute {name!r} needs another name.")
    if not 0 < sum(map(len, levels.values())) <= MOST_COLUMNS:
        raise ModelError(f"A design needs some attributes, with at most {MOST_COLUMNS} levels in all.")
    return levels


class Concepts:
    """A concept is a position among each attribute's levels, even where it lacks the attribute.

    Attributes:
        pool: All concepts that are allowed, or a random sample of them.
    """

    def __init__(
        self, attributes: Levels | Source, prohibit: Prohibited, only: Mapping[str, Mapping[str, Any]]
    ) -> None:
        self.levels = levels = _read_attributes(attributes)
        self.names, self.counts = list(levels), list(map(len, levels.values()))
        self.prohibitions, starts = Prohibitions.read(prohibit, levels), np.cumsum([0, *self.counts])
        parent, is_shown = np.full(len(levels), -1), np.zeros((len(levels), max(self.counts)), dtype=bool)
        for name, condition in only.items():
            check_levels(name, [], levels, "only=")
            if not isinstance(condition, Mapping) or len(condition) != 1 or set(condition) & set(only):
                raise ModelError(
                    'In only=, an attribute goes by one that all products have: {"parking": {"mode": "car"}}.'
                )
            ((other, listed),), at = condition.items(), self.names.index(name)
            is_shown[at, check_levels(other, as_list(listed), levels, "only=")] = True
            parent[at] = self.names.index(other)
        rules = np.zeros((len(self.prohibitions.rules), starts[-1] + 1), dtype=bool)
        for flags, rule in zip(rules, self.prohibitions.rules, strict=True):
            for name, listed in rule.items():
                flags[starts[self.names.index(name)] + positions_of(listed, levels[name])] = True
        projection = np.ascontiguousarray(block_diag(*(np.eye(count) - 1 / count for count in [*self.counts, 1])))
        sizes = np.array(list(map(len, self.prohibitions.rules)), np.int64)
        self.for_kernel = Attributes(starts, parent, is_shown, rules, sizes, projection)
        self.pool = self._allowed()

    def _allowed(self) -> Integers:
        if math.prod(self.counts) <= _POOL:
            codes = np.indices(self.counts).reshape(len(self.counts), -1).T
        else:
            codes = np.random.default_rng(0).integers(self.counts, size=(_POOL, len(self.counts)))
        shown, first = np.unique(self.shown(codes), True, axis=0)
        if not (is_allowed := ~self.prohibitions.broken(shown, self.levels)).any():
            raise ModelError("The prohibitions rule out every concept.")
        told = design_efficiency(shown[is_allowed], self.counts, np.zeros(is_allowed.sum(), np.int64)).is_estimable
        if not told.all():
            raise ModelError(
                f"The prohibitions leave the levels of {listing(np.array(self.names)[~told].tolist())} "
                "inestimable: some level "
                "is never allowed, or only together with another. Remove a prohibition, or join those attributes "
                "into one."
            )
        return np.ascontiguousarray(codes[first[is_allowed]])

    def shown(self, codes: Integers) -> Integers:
        """With −1 for an attribute that a concept lacks."""
        parent, is_shown = self.for_kernel.parent, self.for_kernel.is_shown
        return np.where((parent < 0) | is_shown[np.arange(len(parent)), codes[..., parent]], codes, -1)

    def labelled(self, shown: Integers) -> pd.DataFrame:
        columns: dict[str, Any] = {}
        for (name, levels), codes in zip(self.levels.items(), shown.T, strict=True):
            if all(isinstance(level, numbers.Real) for level in levels):
                columns[name] = np.array([*levels, 0])[codes]
            else:
                labels = pd.Index([*map(label_text, levels), NOT_SHOWN])
                columns[name] = pd.Categorical.from_codes(codes % len(labels), labels).remove_unused_categories()
        return pd.DataFrame(columns)

    def worths(self, prior: Fit | Levels | None, prices: Source | None, rng: np.random.Generator) -> Floats:
        """(draw, column), as the kernel takes them. A pilot's are those that come nearest to its utilities."""
        starts, projection = self.for_kernel.starts, self.for_kernel.projection
        if isinstance(prior, Fit):
            shown = self.shown(rng.permutation(self.pool)[: 4 * starts[-1] + 1000])
            frame = self.labelled(shown)
            frame = frame if prices is None else with_amounts(frame, prices, np.ones(len(frame), dtype=bool))
            rows = choice_model_of(prior).coding.rows(frame, lambda _: "the design")
            design = projection[np.where(shown < 0, -1, starts[:-1] + shown)].sum(axis=1)
            by_term = np.linalg.lstsq(design - design.mean(axis=0), rows, rcond=1e-9)[0]
            return np.ascontiguousarray(random_tastes(prior, _PRIOR_DRAWS, rng) @ by_term.T)
        if not isinstance(prior, Mapping | None):
            raise ModelError('prior is a fit, or utilities by level, such as {"price": [0, -0.5, -1]}.')
        worths = np.zeros(starts[-1] + 1)
        for name, given in (prior or {}).items():
            by_level = dict(given.items()) if isinstance(given, Mapping | pd.Series) else {}
            places = check_levels(name, list(by_level), self.levels, "The prior")
            given = [list(by_level.values())[at] for at in np.argsort(places)] if by_level else given
            values, at = pd.to_numeric(pd.Series(as_list(given)), errors="coerce"), self.names.index(name)
            if len(values) != self.counts[at] or not np.isfinite(values).all():
                raise ModelError(f"The prior needs a number for each of the {self.counts[at]} levels of {name!r}.")
            worths[starts[at] : starts[at + 1]] = values
        return np.asarray(worths[None] @ projection)
