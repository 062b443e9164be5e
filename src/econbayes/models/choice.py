"""What the logit models share: their data, their standard coordinates, prediction and simulation."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Flags, Floats
from econbayes.data.choice_design import ChoiceCoding, incomplete_rows
from econbayes.data.choices import DROP_TASKS, ChoiceData, Missing, check_missing
from econbayes.data.columns import find_column, optional_column
from econbayes.data.formula import Formula
from econbayes.data.reading import Source, read_table
from econbayes.data.scaling import main_columns
from econbayes.data.separation import find_separation, report_separation
from econbayes.errors import DataError
from econbayes.inference.model import NO_DATA, Arrays, Model
from econbayes.inference.summaries import interval
from econbayes.kernels.packing import rejected_differences

# The default prior sd of a coefficient in standard coordinates, where a column's sd within tasks is 1.
COEF_SD = 5.0
_VALUES_AT_ONCE = 2**21


def _reread(frame: pd.DataFrame, roles: dict[str, Any], **changes: Any) -> ChoiceData:
    return ChoiceData(frame, **roles | changes)


class ChoiceModel(Model):
    """A model in which a task's alternative j is chosen with probability ∝ exp(xⱼ′β).

    Attributes:
        terms: The names of the coefficients.
        choices: The data in use.
    """

    _coding: ChoiceCoding
    _roles: dict[str, Any]
    _choices: ChoiceData | None
    _transform: Floats  # the user's coefficients are this times the standard ones

    def _keep_complete(self, formula: Formula, choices: ChoiceData, missing: Missing | None) -> ChoiceData:
        if not isinstance(choices, ChoiceData):
            raise DataError(
                "A choice model needs to know which column is which. Pass "
                "eb.ChoiceData(data, unit=..., task=..., alternative=..., chosen=...)."
            )
        check_missing(missing := missing or choices.missing)
        self._roles = choices.roles() | {"missing": missing}
        return choices.without_tasks(incomplete_rows(formula, choices, self._remedy_for_missing))

    @property
    def _remedy_for_missing(self) -> str | None:
        return None if self._roles["missing"] == "drop" else DROP_TASKS

    def _learn(self, formula: Formula, choices: ChoiceData) -> Floats:
        """Fix the coding, and return the root of the design's mean square within tasks."""
        self._choices = choices
        self._coding, self._matrix, root = ChoiceCoding.learn(formula, choices)
        return root

    def _check_separation(self, root: Floats, flat: bool) -> None:
        direction = None if self.choices.chosen is None else find_separation(-self._differences())
        if direction is not None:
            names = main_columns(self._transform @ direction, root, self.terms)
            how = "alone or together, they never favour a rejected alternative, as when nobody chose some brand"
            report_separation(names, how, flat)

    @property
    def terms(self) -> list[str]:
        return self._coding.names

    @property
    def choices(self) -> ChoiceData:
        if self._choices is None:
            raise DataError(NO_DATA)
        return self._choices

    @cached_property
    def _matrix(self) -> Floats:
        return self._coding.matrix(self.choices)

    @cached_property
    def _chosen(self) -> Flags:
        return self.choices.is_chosen

    def _differences(self) -> Floats:
        """Each rejected row minus its task's chosen row, in standard coordinates."""
        return rejected_differences(self._matrix, self._chosen, self.choices.task_of_row) @ self._transform

    def title(self) -> str:
        data = "saved without its data" if self._choices is None else repr(self._choices)
        return f"{type(self).__name__}: {self._coding.coding.formula.text}\nData: {data}"

    def observed(self) -> xr.DataArray:
        order = np.argsort(self.choices.rows)
        labels = self.choices.frame.index[self.choices.rows[order]].to_flat_index().to_numpy()
        return xr.DataArray(self._chosen[order].astype(int), dims="row", coords={"row": labels})

    def data(self) -> ChoiceData:
        name, frame = self.choices.chosen or "chosen", self.choices.frame.iloc[np.sort(self.choices.rows)]
        return _reread(frame.assign(**{name: self.observed().values}), self._roles, chosen=name)

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        choices = self.choices
        utility = self._utility(parameters) + rng.gumbel(size=len(choices.rows))
        result = copy.copy(self)
        result._chosen = np.zeros(len(utility), dtype=bool)
        result._chosen[np.lexsort([-utility, choices.task_of_row])[choices.task_starts]] = True
        return result

    def log_likelihood(self, parameters: Arrays) -> float:
        utility = self._utility(parameters)
        return float(utility[self._chosen].sum() - np.logaddexp.reduceat(utility, self.choices.task_starts).sum())

    def _utility(self, parameters: Arrays) -> Floats:
        return np.asarray((self._matrix * self._row_coefficients(parameters)).sum(axis=1))

    @abstractmethod
    def _row_coefficients(self, parameters: Arrays) -> Floats:
        """The coefficients that apply in each row, or one set for all."""

    def _choices_to_predict(self, data: Source | None) -> ChoiceData:
        if data is None:
            return self.choices
        outside = self._roles["outside"]
        if isinstance(data, ChoiceData):
            if data.outside not in (None, outside):
                raise DataError(f"These data have outside={data.outside!r}, but the fit has outside={outside!r}.")
            choices = (
                data if data.outside == outside else _reread(data.frame, data.roles(), outside=outside, chosen=None)
            )
        else:
            frame, roles = read_table(data), dict(self._roles)
            for role in ("unit", "available", *(() if outside else ("alternative",))):
                if roles[role] is not None and not optional_column(frame, roles[role], role):
                    roles[role] = None
            choices = _reread(frame, roles, chosen=None)
        if "drop" in (self._roles["missing"], choices.missing):
            return choices.without_tasks(
                incomplete_rows(self._coding.coding.formula, choices, None, self._coding.coding)
            )
        return choices

    def _blank_prediction(self, choices: ChoiceData) -> pd.DataFrame:
        """Zero for unavailable rows. NaN elsewhere, which remains only in dropped tasks."""
        values = np.where(choices.is_unavailable[:, None], 0.0, np.full(3, np.nan))
        return pd.DataFrame(values, index=choices.frame.index, columns=["mean", "lower", "upper"])

    def _fill_prediction(
        self,
        result: pd.DataFrame,
        choices: ChoiceData,
        matrix: Floats,
        coef: Floats | Callable[[int], Floats],
        prob: float,
    ) -> None:
        """`coef` holds draws (draw, term) for all units, or gives them for the unit at a position."""
        matrix = matrix - matrix[choices.task_starts][choices.task_of_row]
        values, unit_of_row = np.empty((len(matrix), 3)), choices.unit_of_row
        bounds = np.r_[choices.task_starts, len(matrix)]
        step = max(1, _VALUES_AT_ONCE // (len(coef(0) if callable(coef) else coef) * choices.task_sizes.max()))
        for first in range(0, choices.n_tasks, step):
            own = bounds[first : first + step + 1]
            rows, starts, sizes = slice(own[0], own[-1]), own[:-1] - own[0], np.diff(own)
            if callable(coef):
                units, cuts = np.unique(unit_of_row[rows], return_index=True)
                odds = np.vstack(
                    [x @ coef(unit).T for unit, x in zip(units, np.split(matrix[rows], cuts[1:]), strict=True)]
                )
            else:
                odds = matrix[rows] @ coef.T
            odds = np.exp(odds - np.repeat(np.maximum.reduceat(odds, starts), sizes, axis=0))
            odds /= np.repeat(np.add.reduceat(odds, starts), sizes, axis=0)
            values[rows] = np.column_stack([odds.mean(axis=1), *interval(odds, prob)])
        result.iloc[choices.rows, :3] = values

    def to_record(self) -> dict[str, Any]:
        return {"roles": self._roles, "coding": self._coding.to_record(), "transform": self._transform.tolist()}

    def tables(self) -> dict[str, pd.DataFrame]:
        if self._choices is None:
            return {}
        roles = [self._roles[role] for role in ("unit", "task", "alternative", "chosen", "available")]
        names = dict.fromkeys(name for name in roles + self._coding.coding.formula.columns if name is not None)
        table = pd.DataFrame(
            {name: find_column(self._choices.frame, name, "saved").array for name in names}, self._choices.frame.index
        )
        return {"choices": table, "rows": pd.DataFrame({"position": self._choices.rows})}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        self._roles, self._transform = record["roles"], np.array(record["transform"])
        self._coding = ChoiceCoding.from_record(record["coding"])
        self._choices = None
        if tables:
            self._choices = ChoiceData.restore(tables["choices"], self._roles, tables["rows"]["position"].to_numpy())
