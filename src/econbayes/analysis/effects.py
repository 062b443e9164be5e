"""Marginal effects: how the expected outcome changes with a column, through every term that uses it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial import chebyshev

from econbayes.analysis.fits import model_of, summary_of
from econbayes.arguments import check_share
from econbayes.arrays import Flags, Floats
from econbayes.data.columns import as_labels, as_numbers, label_text
from econbayes.data.formulas.coding import read_columns
from econbayes.data.formulas.expressions import distinct_levels
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.errors import ModelError, listing, suggestion
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Quantity, distinct_draws
from econbayes.inference.summaries import led_by_medians
from econbayes.models.row_model import RowModel
from econbayes.models.truth import read_truth

_STEP = 1e-4
_DRAWS = 200, 4000  # the fewest, for many rows, and the most
_ENOUGH = 500  # draws, below which many passes do not take them
_EVALUATIONS = 20_000_000  # in a pass
_MOST_POINTS = 1000
_NODES = 12, 32, 96  # of Chebyshev series, tried in turn
_TOLERANCE = 1e-4  # of the last terms of a series, beside the mean effect of a level
_CENTRES = "mean", "means", "median"


def margins(
    fit: Fit,
    of: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | Source | None = None,
    *,
    kind: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """The effect of each column on the expected outcome, by default averaged over the fitted rows.

    A number's is the derivative through the formula. A factor's is the difference of each level from the base, and a
    0/1 column's that of 1 from 0. Where the formula jumps with a number, as in `I(age > 60)`, or is infinitely steep,
    it is that of adding 1. Where long tails make a mean or an sd unstable, a column of medians comes first.

    Args:
        fit: Of a model with one outcome, or of an `IV`. An ordered probit has an effect on each category's probability.
        of: Some columns; by default all on the right side.
        at: A mapping from columns to a value or a list, at which to hold them while the others stay as observed. Or a
            table, for the effects at each of its rows. Or "mean" or "median", to hold every number there while
            factors and 0/1 columns stay as observed.
        kind: For a Tobit: the effect on the "observed" outcome, on the outcome given that it is "uncensored", or on the
            "probability" that it is.
        parameters: Values of the parameters, such as an estimate, to use in place of the posterior's draws.
        prob: What the intervals hold.
    """
    model = model_of(fit, RowModel, "a model of one outcome (for a logit of choices, use eb.Market)")  # type: ignore[type-abstract]
    check_share("prob", prob)
    if kind not in (None, *model.response_kinds):
        raise ModelError(
            f"kind must be {listing(model.response_kinds) or 'left out'} for a {model.name}, not {kind!r}."
        )
    known = model.index_codings[0].formula.columns
    names = known if of is None else [of] if isinstance(of, str) else list(of)
    if not names or (unknown := [name for name in names if name not in known]):
        fault = f"{unknown[0]!r} is no column of the formula's right side" if names else "There is no column to change"
        raise ModelError(f"{fault}. {suggestion(unknown[0], known) if names else ''}")

    draws = distinct_draws(fit.posterior, _affordable_draws(model))
    if parameters is not None:
        fixed = read_truth(parameters, model.layout)
        if "coef_sd" in fixed and "coef_cov" not in fixed:
            raise ModelError("The population's spread goes by coef_cov. Give that in parameters=, and not coef_sd.")
        draws = {
            name: fixed[name][None] if name in fixed else parameter.mean(axis=0)[None]
            for name, parameter in draws.items()
        }
    is_fitted = at is None or isinstance(at, Mapping) or (isinstance(at, str) and at in _CENTRES)
    effects = _Effects(model, draws, kind, model.sampling_weights if is_fitted else np.ones(1))
    levels, points = _points(model, at)
    tables, quantities = {}, []
    for key, rows in points:
        rows.incomplete(model.index_codings, "Fill in those values.")
        labels, values = zip(*effects.of(names, rows), strict=True)
        index = pd.Index(labels, name="effect of")
        if categories := model.response_labels:
            index = pd.MultiIndex.from_product([index, categories], names=[index.name, "category"])
        tables[key] = summary_of(stacked := np.concatenate(values), index, prob)
        quantities += [Quantity("", effect) for effect in stacked]
    return led_by_medians(pd.concat(tables, names=levels) if levels else tables[()], quantities)


def _affordable_draws(model: RowModel) -> int:
    """Each level of a factor takes a pass over the rows, and under a population so does each number."""
    coding = model.index_codings[0]
    by_level = sum(min(len(levels), _NODES[0]) for levels in coding.levels.values())
    passes, for_one = len(coding.names) if model.hierarchy else by_level, _EVALUATIONS // len(model.rows)
    return int(np.clip(max(for_one * 3 // max(passes, 3), min(for_one, _ENOUGH)), *_DRAWS))


def _points(model: RowModel, at: Mapping[str, Any] | Source | None) -> tuple[list[str], Iterator[tuple[Any, Rows]]]:
    """The names of the index's levels, and for each key the rows to average over."""
    columns = list(dict.fromkeys(model.index_columns(model.rows.frame)))
    if isinstance(at, str) and at in _CENTRES:
        rows, factors = model.rows, {name for coding in model.index_codings for name in coding.categorical}
        names = [name for name in model.index_columns(pd.DataFrame()) if name not in factors]
        numbers = {name: as_numbers(rows.frame[name], rows.locate) for name in names}
        centre: Any = np.median if at == "median" else np.mean
        held = {name: centre(column) for name, column in numbers.items() if not np.isin(column, [0, 1]).all()}
        return [], iter([((), Rows(rows.frame.assign(**held), columns))])
    if at is None or isinstance(at, Mapping):
        if unknown := [name for name in at or {} if name not in columns]:
            raise ModelError(
                f"at= names {unknown[0]!r}, which the model does not use. {suggestion(unknown[0], columns)}"
            )
        grids = {name: list(points) if np.ndim(points) else [points] for name, points in (at or {}).items()}
        if not 0 < np.prod([len(grid) for grid in grids.values()], dtype=float) <= _MOST_POINTS:
            raise ModelError(f"at= must give from 1 to {_MOST_POINTS:,} combinations of values.")
        keys = list(itertools.product(*grids.values()))
        frames = (model.rows.frame.assign(**dict(zip(grids, key, strict=True))) for key in keys)
        levels, points = list(grids), ((key, Rows(frame, columns)) for key, frame in zip(keys, frames, strict=True))
    else:
        frame = read_table(at)
        if len(frame) > _MOST_POINTS or frame.index.has_duplicates:
            raise ModelError(f"A table in at= may have {_MOST_POINTS:,} rows, each with an index of its own.")
        frame = frame.set_axis(frame.index.to_flat_index().map(label_text) if frame.index.nlevels > 1 else frame.index)
        columns = model.index_columns(frame)
        levels, points = ["row"], (((key,), Rows(frame.iloc[[row]], columns)) for row, key in enumerate(frame.index))
    return levels, points


class _Step(NamedTuple):
    """A slope that is still to be computed, between these values of a column."""

    name: str
    upper: Floats
    lower: Floats


class _Move(NamedTuple):
    """What a step does to the design."""

    gaps: Floats  # (row, column that it moves)
    columns: Flags
    weights: Floats  # of the rows, over the step's length


class _Effects:
    """Each effect is (output, draw)."""

    def __init__(self, model: RowModel, draws: Arrays, kind: str | None, weights: Floats) -> None:
        self._model, self._draws, self._kind = model, draws, kind
        self._codings, self._coef = model.index_codings, model.index_coefficients(draws)
        self._weights, first = weights, model.rows.frame[:1]  # the weights are of the rows to average over
        self._samples = [(one, read_columns(one.formula, first, str, known=one)) for one in self._codings]

    def of(self, names: list[str], rows: Rows) -> list[tuple[str, Floats]]:
        effects = [effect for name in names for effect in self._of_column(name, rows)]
        steps = [effect for _, effect in effects if isinstance(effect, _Step)]
        slopes = iter(self._slopes(rows, steps) if steps else np.zeros(0))
        return [(label, next(slopes) if isinstance(effect, _Step) else effect) for label, effect in effects]

    def _of_column(self, name: str, rows: Rows) -> Iterator[tuple[str, Floats | _Step]]:
        fitted, coding = self._model.rows, self._codings[0]
        uses = {
            text: expression for text, expression in coding.formula.expressions.items() if name in expression.columns
        }
        factors = [text for text in uses if text in coding.levels]
        if factors or name in coding.categorical:
            if factors:
                levels = coding.levels[factors[0]]
            else:
                levels = distinct_levels(as_labels(fitted.frame[name]).categories.tolist(), uses.values())
            base = getattr(getattr(uses[factors[0]], "contrasts", None), "base", None) if factors else None
            base = next((level for level in levels if level == base), levels[0])
            others = [level for level in levels if level != base]
            before, *means = self._means_by_level(rows, name, [base, *others])
            for level, mean in zip(others, means, strict=True):
                yield f"{name}: {label_text(level)} vs {label_text(base)}", mean - before
            return
        seen, values = (as_numbers(source.frame[name], source.locate) for source in (fitted, rows))
        if np.isin(seen, (0, 1)).all():
            yield f"{name}: 1 vs 0", self._mean(rows, name, 1.0) - self._mean(rows, name, 0.0)
        elif any(expression.has_jumps for expression in uses.values()) or not self._is_smooth(rows, name, values, seen):
            yield f"{name}: +1", self._mean(rows, name, values + 1) - self._mean(rows, name, values)
        else:
            yield name, _Step(name, *_neighbours(values, seen, _STEP))

    def _is_smooth(self, rows: Rows, name: str, values: Floats, seen: Floats) -> bool:
        """A root is infinitely steep at zero, where its slope then depends on the step."""
        if not (values == 0).any():
            return True
        row, slopes = Rows(rows.frame.iloc[[int(np.argmax(values == 0))]], rows.frame.columns), []
        for step in _STEP, 16 * _STEP:
            upper, lower = _neighbours(np.zeros(1), seen, step)
            above, below = (self._changed(row, name, end).matrix(self._codings) for end in (upper, lower))
            slopes.append(np.abs(above - below) / (upper - lower))
        return not (slopes[0] > 1.2 * slopes[1] + 1e-9 * slopes[1].max()).any()

    def _changed(self, rows: Rows, name: str, values: Any) -> Rows:
        return rows.with_frame(rows.frame.assign(**{name: values}))

    def _response(self, index: Floats, matrix: Floats, rows: Rows, piece: slice) -> Floats:
        return self._model.response(index, matrix, self._draws, rows, piece, self._kind)

    def _pieces(self, rows: Rows) -> Iterator[slice]:
        return rows.pieces(len(self._coef) * max(len(self._model.response_labels), 1))

    def _mean(self, rows: Rows, name: str, values: Any) -> Floats:
        return np.asarray(self._shifted_means(self._changed(rows, name, values), np.zeros((1, 1)))[0])

    def _shifted_means(self, rows: Rows, shifts: Floats) -> Floats:
        """(shift, output, draw), with each of the `shifts` (shift, draw) added to every row's index."""
        total = np.zeros(1)
        for at in self._pieces(rows):
            index = (matrix := rows.matrix(self._codings, at)) @ self._coef.T
            total = total + [self._weights[at] @ self._response(index + shift, matrix, rows, at) for shift in shifts]
        return total / len(rows)

    def _only_shifts(self, name: str) -> bool:
        """Whether a change of the column adds the same to every row's index, and does nothing else."""
        groups = (coding.columns_by_inputs(first) for coding, first in self._samples)
        interacts = any(name in inputs and len(inputs) > 1 for inputs in itertools.chain(*groups))
        family = self._model.family
        return not (interacts or self._model.hierarchy or (family and name in family.columns))

    def _means_by_level(self, rows: Rows, name: str, levels: list[Any]) -> Floats:
        """The mean is a smooth function of a level's shift. For many levels, we interpolate it within each draw."""
        if not self._only_shifts(name):
            return np.array([self._mean(rows, name, level) for level in levels])
        matrix = self._changed(rows.with_frame(rows.frame.iloc[[0] * len(levels)]), name, levels).matrix(self._codings)
        shifts, at_base = (matrix - matrix[0]) @ self._coef.T, self._changed(rows, name, levels[0])
        middle, half = (shifts.max(axis=0) + shifts.min(axis=0)) / 2, np.ptp(shifts, axis=0) / 2 + 1e-300
        for count in (count for count in _NODES if max(count, 2 * _NODES[0]) < len(levels)):
            nodes = chebyshev.chebpts1(count)
            means = self._shifted_means(at_base, middle + half * nodes[:, None])
            series = np.tensordot(np.linalg.inv(chebyshev.chebvander(nodes, count - 1)), means, 1)
            result = chebyshev.chebval(((shifts - middle) / half)[:, None], series, tensor=False)
            if (np.abs(series[-2:]).max(axis=0) <= _TOLERANCE * np.abs(result - result[0]).mean(axis=0)).all():
                return np.asarray(result)
        return self._shifted_means(at_base, shifts)

    def _slopes(self, rows: Rows, steps: list[_Step]) -> Floats:
        """(step, output, draw)."""
        moves, total = [self._move(rows, step) for step in steps], np.zeros(1)
        for at in self._pieces(rows):
            parts = [_Move(move.gaps[at], move.columns, move.weights[at]) for move in moves]
            slopes = self._each_change if self._model.hierarchy else self._chained
            total = total + slopes(parts, rows.matrix(self._codings, at), rows, at)
        return total / len(rows)

    def _move(self, rows: Rows, step: _Step) -> _Move:
        parts, reads = zip(*(coding.part_reading(step.name, first) for coding, first in self._samples), strict=True)
        above, below = (self._changed(rows, step.name, end).matrix(parts) for end in (step.upper, step.lower))
        return _Move(above - below, np.concatenate(reads), self._weights / (step.upper - step.lower))

    def _each_change(self, moves: list[_Move], matrix: Floats, rows: Rows, at: slice) -> list[Floats]:
        """Where the terms also set the spread of the index across units."""
        index, sums = matrix @ self._coef.T, []
        for gaps, columns, weights in moves:
            half = np.zeros(matrix.shape)
            half[:, columns] = gaps / 2
            # The index is split, so that a large level does not round away a small change.
            above, below = (
                self._response(index + step @ self._coef.T, matrix + step, rows, at) for step in (half, -half)
            )
            sums.append(weights @ (above - below))
        return sums

    def _chained(self, moves: list[_Move], matrix: Floats, rows: Rows, at: slice) -> list[Floats]:
        """By the chain rule, so that one derivative of the response by the index serves every column."""
        coef, index = self._coef.T, matrix @ self._coef.T
        half = np.max([np.abs(gaps).max(axis=0) @ np.abs(coef[columns]) for gaps, columns, _ in moves], axis=0) / 2
        above, below = (self._response(index + step, matrix, rows, at) for step in (half, -half))
        rate = (above - below) / (2 * half + 1e-300)
        return [((gaps.T * weights) @ rate * coef[columns]).sum(axis=1) for gaps, columns, weights in moves]


def _neighbours(values: Floats, seen: Floats, share: float) -> tuple[Floats, Floats]:
    """A step each way. It shrinks near zero, where a log ends, and stays inside the data, where a spline does."""
    spread = seen.std() or 1.0
    step = share * np.where(values == 0, spread, np.minimum(np.abs(values), spread))
    upper = np.where(values <= seen.max(), np.minimum(values + step, seen.max()), values + step)
    return upper, np.where(values >= seen.min(), np.maximum(values - step, seen.min()), values - step)
