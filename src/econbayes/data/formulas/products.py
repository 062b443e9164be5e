"""Fills a design's columns. Formulaic decides what they are, but makes them one at a time, which is slow for many."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from econbayes.arrays import Array, Floats

_VALUES_AT_ONCE = 2**16


class Encoding(NamedTuple):
    """Of one factor in a term."""

    text: str
    table: Floats | None  # a row for each level, and last their average, for a row that has none
    is_reduced: bool  # a spline with an intercept of its own then loses its first column

    def source(self, values: Any) -> Array:
        """Level codes, or columns of numbers."""
        if self.table is not None:
            return np.asarray(values)
        columns = np.column_stack(list(values.values())) if isinstance(values, dict) else np.atleast_1d(values)
        return np.asarray(columns, dtype=float).reshape(len(columns), -1)[:, self.is_reduced :]

    def columns(self, source: Array) -> Floats:
        return source if self.table is None else self.table[source]


class CodedTerm(NamedTuple):
    inputs: tuple[str, ...]  # the data's columns that it reads
    names: list[str]  # of its columns
    products: list[list[Encoding]]  # an interaction without its main effects is made of several


def encodings_of(scoped: Any, spec: Any, has_levels: Collection[str]) -> list[Encoding]:
    """Of the factors in one of formulaic's scoped terms."""

    def table(text: str, is_reduced: bool) -> Floats:
        rows = np.asarray(spec.encoder_state[text][1]["contrasts"].get_coding_matrix(is_reduced), dtype=float)
        return np.vstack([rows, rows.mean(axis=0)])

    factors = ((part.factor.expr, part.reduced) for part in scoped.factors)
    return [Encoding(text, table(text, cut) if text in has_levels else None, cut) for text, cut in factors]


def fill_products(matrix: Floats, terms: Sequence[Sequence[Encoding]], values: Mapping[str, Any]) -> bool:
    """The terms' columns side by side, in each of which the first factor varies fastest. Returns if all are finite."""
    sources = [[(factor, factor.source(values[factor.text])) for factor in term] for term in terms]
    step, is_finite = max(_VALUES_AT_ONCE // matrix.shape[1], 1), True
    for rows in (slice(first, first + step) for first in range(0, len(matrix), step)):
        end = 0
        for term in sources:
            product, *others = [factor.columns(source[rows]) for factor, source in term] or [np.ones((1, 1))]
            for other in others:
                product = (other[:, :, None] * product[:, None]).reshape(len(other), -1)
            matrix[rows, end : (end := end + product.shape[1])] = product
        is_finite &= bool(np.isfinite(matrix[rows]).all())
    return is_finite
