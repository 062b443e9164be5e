"""What the logit models share: their data, their standard coordinates, prediction and simulation."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Flags, Floats
from econbayes.data.choice_design import ChoiceCoding, incomplete_rows
from econbayes.data.choices import DROP_TASKS, ChoiceData, Missing, check_missing
from econbayes.data.columns import find_column, has_column
from econbayes.data.formula import Formula
from econbayes.data.reading import Source, read_table
from econbayes.data.scaling import main_columns
from econbayes.data.separation import find_separation
from econbayes.errors import DataError, DataWarning, ModelError, listing, warn
from econbayes.inference.model import Arrays, Model
from econbayes.inference.summaries import interval
from econbayes.kernels.packing import rejected_differences

# The default prior sd of a coefficient in standard coordinates, where a column's sd within tasks is 1.
COEF_SD = 5.0
PREDICTIVE_DRAWS = 4000
_VALUES_AT_ONCE = 2**21


class Simulation(NamedTuple):
    data: ChoiceData
    truth: xr.Dataset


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

    def _term_keys(self) -> list[list[Hashable]]:
        """A prior may address a column by its own name, or by its term in the formula."""
        return [[self.terms[column], block.term] for block in self._coding.blocks for column in block.columns]

    def _check_separation(self, root: Floats, flat: bool) -> None:
        direction = None if self.choices.chosen is None else find_separation(-self._differences())
        if direction is not None:
            names = main_columns(self._transform @ direction, root, self.terms)
            cause = (
                f"The data set no bound on the terms {listing(names)}: "
                "alone or together, they never favour a rejected alternative, as when nobody chose some brand."
            )
            if flat:
                raise ModelError(
                    f"{cause} Under a flat prior there is no posterior. Use the default prior, or a Normal."
                )
            warn(f"{cause} Their estimates are finite only because of the prior, which drives them.", DataWarning)

    @property
    def terms(self) -> list[str]:
        return self._coding.names

    @property
    def choices(self) -> ChoiceData:
        if self._choices is None:
            raise DataError(
                "This fit was saved with data=False. Pass data to predict, or build the model again to refit."
            )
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

    def simulate(self, truth: Mapping[str, Any] | None = None, seed: int | None = None) -> Simulation:
        """New choices for the same units, tasks and attributes. The model's data need have no choices of their own.

        `truth` fixes parameters under the names that they have in `fit.posterior`, of which one draw will serve. The
        rest are drawn from the prior. Returns `data`, a `ChoiceData`, and `truth`, a dataset with every parameter.
        """
        rng = np.random.default_rng(seed)
        parameters = self.draw_parameters(rng, {} if truth is None else truth)
        chosen = self.with_simulated_outcomes(parameters, rng)._chosen
        rows, name = self.choices.rows, self.choices.chosen or "chosen"
        frame = self.choices.frame.iloc[np.sort(rows)].assign(**{name: chosen[np.argsort(rows)].astype(int)})
        return Simulation(_reread(frame, self._roles, chosen=name), self._label_parameters(parameters))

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

    @abstractmethod
    def _label_parameters(self, parameters: Arrays) -> xr.Dataset: ...

    def _choices_to_predict(self, data: Source | None) -> ChoiceData:
        if data is None:
            return self.choices
        if isinstance(data, ChoiceData):
            if data.outside is None and self._roles["outside"] is not None:
                return _reread(data.frame, data.roles(), outside=self._roles["outside"], chosen=None)
            if data.outside != self._roles["outside"]:
                raise DataError(
                    f"These data have outside={data.outside!r}, but the fit has outside={self._roles['outside']!r}."
                )
            return data
        frame = read_table(data)
        roles: dict[str, Any] = self._roles | {"chosen": None, "missing": "error"}
        for role in ("unit", "available", *(() if roles["outside"] else ("alternative",))):
            if roles[role] is not None and not has_column(frame, roles[role]):
                if any(str(column).strip().casefold() == str(roles[role]).casefold() for column in frame.columns):
                    find_column(frame, roles[role], role)  # raises: a misspelt column must not pass for an absent one
                roles[role] = None
        return ChoiceData(frame, **roles)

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
        table = pd.DataFrame({name: find_column(self._choices.frame, name, "saved").array for name in names})
        return {"choices": table, "rows": pd.DataFrame({"position": self._choices.rows})}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        self._roles, self._transform = record["roles"], np.array(record["transform"])
        self._coding = ChoiceCoding.from_record(record["coding"])
        self._choices = None
        if tables:
            self._choices = ChoiceData.restore(tables["choices"], self._roles, tables["rows"]["position"].to_numpy())
