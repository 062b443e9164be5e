"""Part-worths and importances: what each level and each attribute of a choice model is worth."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from econbayes.analysis.choice.respondents import ByUnit, Respondents, Segments
from econbayes.analysis.fits import choice_model_of
from econbayes.arguments import check_option
from econbayes.arrays import Floats
from econbayes.data.choice.attributes import with_dummies_joined
from econbayes.data.columns import label_text
from econbayes.data.io.reading import Source
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.models.choice.model import ChoiceModel

_DRAWS = 1000
_METHODS = "draws", "sawtooth"


class Levels:
    """Every level of every attribute as a row of the design, and last the outside alternative if there is one."""

    def __init__(self, model: ChoiceModel) -> None:
        if not (attributes := with_dummies_joined(model.attributes)):
            raise ModelError("The formula uses no attribute of the alternatives, so there are no part-worths.")
        designs, average = [np.array(attribute.rows) for attribute in attributes], np.array(attributes[0].average)
        # The raw part-worth of a level is the utility of the columns that the attribute moves.
        raw = [rows * (np.ptp(rows, axis=0) > 1e-12 * np.abs(rows).max(axis=0)) for rows in designs]
        gaps = [rows - rows.mean(axis=0) for rows in designs]
        centred = [
            gap * (np.abs(gap) > 1e-12 * np.abs(rows).max(axis=0)) for gap, rows in zip(gaps, designs, strict=True)
        ]
        labels = [(attribute.name, label_text(level)) for attribute in attributes for level in attribute.levels]
        self.names, self._spans = [attribute.name for attribute in attributes], [one.spans() for one in attributes]
        if (outside := model.roles["outside"]) is not None:
            typical = average + sum(rows.mean(axis=0) - average for rows in designs)
            raw.append(model.coding.outside_row[None])
            centred.append(raw[-1] - typical)
            labels.append(("(outside)", outside))
        self.raw, self.centred = np.vstack(raw), np.vstack(centred)
        self.index = pd.MultiIndex.from_tuples(labels, names=["attribute", "level"])

    def ranges(self, coef: Floats) -> Floats:
        """From (unit, term, draw) to (unit, attribute, draw)."""
        ranges = [sum(share * np.ptp(rows @ coef, axis=1) for share, rows in spans) for spans in self._spans]
        return np.stack(ranges, axis=1)

    def worths(self, coef: Floats, scale: str) -> Floats:
        """From (unit, term, draw) to (unit, level, draw)."""
        if scale == "raw":
            return np.asarray(self.raw @ coef)
        worths: Floats = self.centred @ coef
        if scale == "scaled":
            worths *= 100 / (self.ranges(coef).mean(axis=1, keepdims=True) + 1e-300)
        return worths

    def importances(self, coef: Floats) -> Floats:
        ranges = self.ranges(coef)
        return np.asarray(ranges / (ranges.sum(axis=1, keepdims=True) + 1e-300))


def part_worths(
    fit: Fit,
    scale: str = "raw",
    *,
    units: bool = False,
    method: str = "draws",
    population: str = "whole",
    by: ByUnit = None,
    weights: ByUnit = None,
    unit_data: Source | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """The mean over units of the utility of every level of every attribute, the base level too.

    A number is shown at its tested values, or at five across its range. In an interaction, the other attributes stand
    at their tested average. 0/1 columns that exclude each other are the levels of one attribute.

    Args:
        fit: Of a choice model.
        scale: "raw" as the formula codes them; "centred" within each attribute; or "scaled", which is centred, and
            stretched so that each unit's attributes have a mean range of 100.
        units: Give instead each unit's posterior means, with a row for each unit and a column for each level.
        method: "sawtooth" starts from each unit's posterior means, as Sawtooth's software does, and not from its draws.
            With the scale "scaled", that gives its zero-centred differences.
        population, by, weights, unit_data, prob: As in `Market`.
    """
    check_option("method", method, _METHODS)
    check_option("scale", scale, ("raw", "centred", "scaled"))
    levels, segments = Levels(model := choice_model_of(fit)), Segments(model, by, weights, unit_data)
    is_linear = scale != "scaled" and model.hierarchy and model.hierarchy.population.price is None
    if units and is_linear:  # every sweep can then count
        means = fit.unit_means()["coef"].values[..., None]
        return _by_unit(model, levels.worths(means, scale)[..., 0], levels.index)
    respondents = respondents_for(fit, segments, units, method, population, prob)
    return tabulate(model, respondents, lambda coef: levels.worths(coef, scale), levels.index, units)


def importances(
    fit: Fit,
    *,
    units: bool = False,
    method: str = "draws",
    population: str = "whole",
    by: ByUnit = None,
    weights: ByUnit = None,
    unit_data: Source | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """The mean over units of each attribute's range of part-worths, as a share of the sum of that unit's ranges.

    Where products were shown with different prices, the range of price is that within a product, averaged over the
    products that have one. The arguments are as in `part_worths`.
    """
    levels, segments = Levels(model := choice_model_of(fit)), Segments(model, by, weights, unit_data)
    respondents = respondents_for(fit, segments, units, method, population, prob)
    return tabulate(model, respondents, levels.importances, pd.Index(levels.names, name="attribute"), units)


def respondents_for(
    fit: Fit, segments: Segments, units: bool, method: str, population: str, prob: float
) -> Respondents:
    check_option("method", method, _METHODS)
    if method == "sawtooth" and population == "new":
        raise ModelError('Only the fit\'s own units have posterior means. Use population="whole" or "sample".')
    respondents = Respondents(fit, segments, _DRAWS, "sample" if units else population, prob)
    if method == "sawtooth":
        respondents.hold_at_means(fit)
    return respondents


def mean_draws(respondents: Respondents, quantity: Callable[[Floats], Floats], size: int) -> Floats:
    """(segment, row, draw), of a quantity (unit, row, draw) of the coefficients."""
    respondents.merge()
    parts = (piece.part_of_mean(quantity(piece.coef).swapaxes(0, 1)) for piece in respondents.pieces(size))
    return np.asarray(sum(parts)).swapaxes(0, 1)


def tabulate(
    model: ChoiceModel, respondents: Respondents, quantity: Callable[[Floats], Floats], index: pd.Index, units: bool
) -> pd.DataFrame:
    if units:
        means = [quantity(piece.coef).mean(axis=-1) for piece in respondents.pieces(len(index))]
        return _by_unit(model, np.vstack(means), index)
    return respondents.summarise(mean_draws(respondents, quantity, len(index)), index)


def _by_unit(model: ChoiceModel, values: Floats, columns: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(values, pd.Index(model.unit_ids, name=model.roles["unit"] or model.roles["task"]), columns)
