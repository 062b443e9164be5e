"""What the choice models share: their data, their standard coordinates, prediction and simulation."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import Missing, check_missing, check_option
from econbayes.arrays import Array, Flags, Floats, Integers, over_runs
from econbayes.data.choice.attributes import Attribute, find_attributes, products_by_level, typical_products
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import ChoiceCoding, columns_read, incomplete_rows, usable_tasks
from econbayes.data.choice.history import History, state_codes
from econbayes.data.choice.table import COLUMN_ROLES, DROP_TASKS
from econbayes.data.columns import LAST_CHOICE, find_column, has_column, label_array, label_text, positions_of, replaced
from econbayes.data.covariates import UnitRows
from econbayes.data.formulas.coding import term_keys
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.reading import Source, read_table
from econbayes.data.scaling import main_columns, standardise
from econbayes.data.separation import find_separation, find_separation_in_pieces, report_separation
from econbayes.errors import NO_DATA, DataError, ModelError, weak_instruments
from econbayes.inference.fit import Fit, TableColumn
from econbayes.inference.sampler import Arrays
from econbayes.inference.summaries import interval
from econbayes.memory import require_memory
from econbayes.models.choice.control import without_first_stage
from econbayes.models.choice.loyal_tasks import FIRST_TRIPS, tasks_under
from econbayes.models.choice.nests import Nests
from econbayes.models.choice.tasks import Piece, Tasks
from econbayes.models.model import Model, Pointwise
from econbayes.models.population.slopes import Design
from econbayes.models.population.units import UnitTable
from econbayes.priors.resolved import ResolvedNormal, resolve_normal

# The default prior sd of a coefficient in standard coordinates, where a column's sd within tasks is 1.
COEF_SD = 5.0
_MANY_ROWS = 100_000


class ChoiceModel(Model):
    """A model of which alternative is chosen in each task. If `is_logit`, that is j with probability ∝ exp(xⱼ′β).

    Attributes:
        terms: The names of the coefficients.
        choices: The data in use.
        coding: What turns a table into the formula's columns.
        roles: Which column is which, as `ChoiceData` takes them.
        first_trip: How the unseen first state is treated, where the formula has `last_choice()`.
    """

    measure, is_logit = "a choice", True
    nests: Nests | None = None
    coding: ChoiceCoding
    roles: dict[str, Any]
    first_trip: str
    _bridges_gaps = False  # as in `History`
    _choices: ChoiceData | None

    def _keep_complete(
        self, formula: Formula, choices: ChoiceData, missing: Missing | None, first_trip: str = FIRST_TRIPS[0]
    ) -> ChoiceData:
        self._learn_roles(formula, choices, missing, first_trip)
        return usable_tasks(formula, choices, self._remedy_for_missing)

    def _learn_roles(self, formula: Formula, choices: ChoiceData, missing: Missing | None, first_trip: str) -> None:
        check_missing(missing := missing or choices.missing)
        check_option("first_trip", first_trip, FIRST_TRIPS)
        self.roles, self.first_trip = choices.roles() | {"missing": missing}, first_trip
        if formula.has_state and None in (choices.unit, choices.alternative):
            raise ModelError(
                f"{LAST_CHOICE} needs to know who chose what. Give ChoiceData both unit= and alternative=."
            )
        if formula.has_state and (choices.worst or choices.question):
            raise ModelError(f"{LAST_CHOICE} needs one purchase a task, and no dual response or worst choice.")
        if not formula.has_state and first_trip != FIRST_TRIPS[0]:
            raise ModelError(f"first_trip= applies only to a formula with {LAST_CHOICE}.")

    @property
    def _remedy_for_missing(self) -> str | None:
        return None if self.roles["missing"] == "drop" else DROP_TASKS

    def _learn(self, formula: Formula, choices: ChoiceData) -> Floats:
        """Fix the coding, and return the root of the design's mean square within tasks."""
        self._choices = choices
        self.coding, matrix, root = ChoiceCoding.learn(formula, choices)
        if not formula.has_state:
            self.tasks = Tasks(choices, matrix)
        if self.coding.first_stage and (weak := weak_instruments(self.coding.first_stage.strength, "the plain logit")):
            self.standing_cautions = weak
        return root

    def _learn_with_units(
        self, units: UnitTable, formula: Formula, choices: ChoiceData, covariates: str | None, unit_data: Source | None
    ) -> Floats:
        """The same, for the units whose tasks and covariates can be used."""
        complete = usable_tasks(formula, choices, remedy := self._remedy_for_missing)
        lacking = units.learn_units(covariates, unit_data, complete.unit_rows, remedy)
        root = self._learn(formula, complete.without_tasks(lacking[complete.unit_of_row]))
        self.choices.report_dropped(choices.dropped_tasks)
        return root

    def _learn_coef_prior(self, root: Floats, stated: object, what: str, sd: float = COEF_SD) -> ResolvedNormal:
        """For a model without a normal population. It fixes the standard coordinates too."""
        self._transform = standardise(root, self.coding.blocks, self.terms)
        default = ResolvedNormal(np.zeros(len(root)), sd * self._transform)
        prior = resolve_normal("coef", stated, default, term_keys(self.coding.blocks, self.terms))
        prior.without_conjugacy(what)
        return prior

    def _design(self, choices: Callable[[], ChoiceData]) -> Design:
        def rows(table: pd.DataFrame) -> Floats:
            return coding.rows(table, str, table[LAST_CHOICE].to_numpy() == 1, finite=False)

        coding = self.coding
        return Design(coding.coding, coding.names, coding.blocks, cache(lambda: coding.inside_columns(choices())), rows)

    def _check_separation(self, root: Floats, transform: Floats, flat: bool) -> None:
        if self.coding.first_stage:  # whose columns repeat the others
            transform = transform[:, : -len(self.coding.first_stage.mean)]
        if self.roles["chosen"] is not None and (direction := self._find_separation(transform)) is not None:
            names = main_columns(transform @ direction, root, self.terms)
            how = "alone or together, they never favour a rejected alternative, as when nobody chose some brand"
            self.standing_cautions = [*self.standing_cautions, *report_separation(names, how, flat)]

    def _find_separation(self, transform: Floats) -> Floats | None:
        """Mostly one rival of each chosen alternative shows that there is none."""
        choices, matrix = self.tasks.choices, self.tasks.matrix
        whole = cache(lambda: -self.tasks.differences()[0] @ transform)
        if len(matrix) < _MANY_ROWS:
            return find_separation(whole())
        chosen, starts, sizes = np.flatnonzero(choices.is_chosen), choices.task_starts, choices.task_sizes
        steps = np.random.default_rng(0).integers(1, np.maximum(sizes, 2))
        rival: Integers = starts + (chosen - starts + steps).astype(int) % sizes
        return find_separation_in_pieces((matrix[chosen] - matrix[rival]) @ transform, lambda: [whole()])

    @property
    def terms(self) -> list[str]:
        return self.coding.names

    @property
    def choices(self) -> ChoiceData:
        if self._choices is None:
            raise DataError(NO_DATA)
        return self._choices

    @property
    def has_data(self) -> bool:
        return self._choices is not None

    @property
    def units(self) -> UnitTable | None:
        """If their coefficients differ."""
        return self.hierarchy

    @property
    def unit_ids(self) -> Array:
        return self.units.unit_ids if self.units else label_array(self.choices.unit_ids)

    @property
    def unit_table(self) -> pd.DataFrame | None:
        """The covariates' columns, as `unit_data`."""
        table = self.units.unit_table if self.units else None
        return None if table is None else table.rename_axis(self.roles["unit"] or self.roles["task"])

    @cached_property
    def unit_weights(self) -> Floats:
        return self.choices.unit_weights

    @cached_property
    def attributes(self) -> list[Attribute]:
        return find_attributes(self.coding, self.choices)

    def pooled_baseline(self) -> "ChoiceModel | None":
        """The simpler model beside which this one is validated, if there is one."""
        return None

    def typical_products(self) -> pd.DataFrame:
        if self._choices is None:
            return products_by_level(self.attributes)
        return typical_products(self.coding, self._choices, self.attributes, self.nests is not None)

    def unit_columns(self, names: list[str], unit_data: Source | None) -> pd.DataFrame:
        """Characteristics of the units, from `unit_data` or else from the choices."""
        table = self.units.unit_table if self.units else None
        if unit_data is None and table is not None and set(names) <= set(table):
            return table[names]
        if self._stored:
            return self._stored.unit_rows(names).gather(names, unit_data, purpose="characteristic")
        if self._choices is None and unit_data is None:
            raise DataError(NO_DATA)
        none = np.zeros(0, np.int64)
        without = UnitRows(pd.DataFrame(), none, none, pd.Index(self.unit_ids), self.roles["unit"])
        return (self._choices.unit_rows if self._choices else without).gather(
            names, unit_data, purpose="characteristic"
        )

    @cached_property
    def tasks(self) -> Tasks:
        return self.tasks_of(self.choices, continued=False)

    @cached_property
    def last_states(self) -> dict[str, str | None]:
        """Each unit's last purchase, by the text of both labels."""
        return dict(zip(map(label_text, self.choices.unit_ids), History(self.choices).last_states(), strict=True))

    def tasks_of(self, choices: ChoiceData, continued: bool = True) -> Tasks:
        """With `continued`, a unit of the fit starts from the state in which the fitted data left it."""
        start = self._states_before(choices) if continued and self.coding.formula.has_state else None
        return tasks_under(self.coding, self.first_trip, choices, start, self._bridges_gaps)

    def _states_before(self, choices: ChoiceData) -> Integers | None:
        if choices.unit is None:
            return None
        known = [*self.last_states.values(), None]
        states = [known[position] for position in positions_of(choices.unit_ids, self.last_states)]
        if (fitted := self._fitted_choices_of(choices.unit_ids)) is not None:
            for unit, state in History(fitted, None, self._bridges_gaps).states_where_retold(choices).items():
                states[unit] = state
        return state_codes(states, choices.alternative_labels.categories)

    def _fitted_choices_of(self, ids: pd.Index) -> ChoiceData | None:
        """Of these units, and perhaps of others."""
        return self._choices

    def known_units(self, choices: ChoiceData) -> Integers:
        """Each unit's position in the fit, or −1."""
        # Without a unit column, a task's id names a unit only in the fitted data.
        if choices is self._choices or None not in (choices.unit, self.roles["unit"]):
            return positions_of(choices.unit_ids, self.unit_ids)
        return np.full(choices.n_units, -1)

    def covariates_of_new(self, choices: ChoiceData, is_new: Flags, unit_data: Source | None) -> Floats:
        """(unit, covariate), with zeros for the other units."""
        assert self.units
        rows, lacks_ids = choices.unit_rows.only(is_new), choices.unit is None and self.roles["unit"] is not None
        found = self.units.covariates_of(replace(rows, unit=None) if lacks_ids else rows, unit_data)
        covariates = np.zeros((len(is_new), found.shape[1]))
        covariates[is_new] = found
        return covariates

    def in_utility(self, coef: Floats) -> Floats:
        """What multiplies the columns, given coefficients (…, term) that may be money values or a first stage's."""
        if self.coding.first_stage:
            return self.coding.first_stage.in_utility(coef)
        return self.hierarchy.population.in_utility(coef) if self.hierarchy else coef

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        stage = self.coding.first_stage
        return super().log_priors(without_first_stage(draws, stage) if stage else draws)

    def with_choices(self, choices: ChoiceData) -> Self:
        """This model, with the same prior and coding, for some of its tasks or another order of them."""
        result = copy.copy(self)
        result._choices, result._bridges_gaps = usable_tasks(self.coding.formula, choices, None), False
        if self.units:
            usable = result._choices
            result._choices = usable.without_tasks((self.known_units(usable) < 0)[usable.unit_of_row])
        for name in "tasks", "last_states", "unit_weights":
            result.__dict__.pop(name, None)
        return result

    def facts(self) -> dict[str, str]:
        data = self._stored or self._choices or "saved without its data"
        first = "" if self.first_trip == FIRST_TRIPS[0] else f', first_trip="{self.first_trip}"'
        facts = {type(self).__name__: self.coding.text + first, "Data": str(data)}
        if stage := self.coding.first_stage:
            facts["Instruments"] = f"first-stage F {stage.strength:.1f}; that regression gives its terms their prior"
        return facts

    def table_column(self) -> TableColumn:
        has_tasks = self.has_data and not self._stored
        return super().table_column()._replace(facts={"Observations": f"{self.choices.n_tasks:,}"} if has_tasks else {})

    def _unit_coefficients(self, parameters: Arrays) -> Floats:
        """(unit, term)."""
        if self.hierarchy:
            return self.in_utility(self.hierarchy.population.natural(parameters["unit_coef"]))
        return np.broadcast_to(self.in_utility(parameters["coef"]), (self.choices.n_units, len(self.terms)))

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        return self.with_answers(self.tasks.simulate(self._unit_coefficients(parameters), rng))

    def log_likelihood(self, parameters: Arrays) -> float:
        return self.tasks.log_likelihood(self._unit_coefficients(parameters))

    def observed(self) -> xr.DataArray:
        order = np.argsort(self.choices.rows)
        labels = self.choices.frame.index[self.choices.rows[order]].to_flat_index().to_numpy()
        return xr.DataArray(self.choices.is_chosen[order].astype(int), dims="row", coords={"row": labels})

    def data(self) -> ChoiceData:
        name, frame = self.choices.chosen or "chosen", self.choices.frame.iloc[np.sort(self.choices.rows)]
        roles: dict[str, Any] = self.roles | {"chosen": name}
        result = ChoiceData(replaced(frame, name, self.observed().values), **roles)
        if not self.coding.formula.has_state:
            return result
        after_gap = History(self.choices, None, self._bridges_gaps).after_gap[self.choices.task_of_row]
        return result.with_gaps(after_gap[np.argsort(self.choices.rows)])

    def with_answers(self, is_chosen: Flags) -> Self:
        result = copy.copy(self)
        result.tasks = self.tasks.with_answers(is_chosen)
        result._choices = result.tasks.choices
        result.__dict__.pop("last_states", None)
        return result

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        place = np.argsort(np.argsort(self.choices.rows))
        return ((place[rows], values) for rows, values in self._log_chosen(draws))

    def observed_units(self) -> Integers | None:
        choices = self.choices
        return choices.unit_of_row[np.argsort(choices.rows)] if choices.n_tasks > choices.n_units > 1 else None

    def _log_chosen(self, draws: Arrays) -> Pointwise:
        """By position among the rows in use."""
        coef = draws["coef"]
        return self.tasks.log_chosen(
            self.in_utility(coef) if coef.ndim == 2 else lambda unit: self.in_utility(coef[:, unit].astype(float))
        )

    @abstractmethod
    def probabilities(self, fit: Fit, tasks: Tasks, unit_data: Source | None = None) -> Iterator[Piece]:
        """Draws of the probability of every row in use."""

    def tasks_to_predict(self, data: Source | None) -> Tasks:
        if data is None:
            return self.tasks
        outside, has_state = self.roles["outside"], self.coding.formula.has_state
        if isinstance(data, ChoiceData):
            if data.outside not in (None, outside):
                raise DataError(f"These data have outside={data.outside!r}, but the fit has outside={outside!r}.")
            choices = data if data.outside == outside else data.with_frame(data.frame, outside=outside, chosen=None)
            answers = data.chosen
        else:
            frame, roles = read_table(data), dict(self.roles)
            roles |= {"weight": None, "question": None}
            optional = (
                "unit",
                "available",
                "worst",
                *(() if outside or has_state or self.nests else ("alternative",)),
                *["chosen"] * has_state,
            )
            for role in optional:
                if roles[role] is not None and not has_column(frame, roles[role]):
                    roles[role] = None
            answers, roles["chosen"] = roles["chosen"] if has_state else None, None
            choices = ChoiceData(frame, **roles)
        if answers is not None and choices.chosen is None:
            choices = choices.with_answers_so_far(answers)
        if "drop" in (self.roles["missing"], choices.missing):
            choices = choices.without_tasks(incomplete_rows(self.coding.formula, choices, None, self.coding.coding))
        return self.tasks_of(choices.in_time_order() if has_state and choices.unit else choices)

    def predict(self, fit: Fit, data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
        model, rng = self, np.random.default_rng(fit.seed)
        if stage := self.coding.first_stage:  # as in a market, so that a changed price has its causal effect
            (model := copy.copy(self)).coding = self.coding.without_shocks()
            model.__dict__.pop("tasks", None)
        choices = (tasks := model.tasks_to_predict(data)).choices
        # Zero for unavailable rows. NaN remains only in dropped tasks.
        values = np.where(choices.is_unavailable[:, None], 0.0, np.full(3, np.nan))
        for rows, draws in self.probabilities(fit, tasks, unit_data):
            if stage:  # each draw has shocks of its own
                sizes = choices.task_sizes[np.unique(choices.task_of_row[rows])]
                sds = stage.shock_sd(fit.posterior["coef"].values) * ~choices.is_outside[rows, None]
                draws = draws * np.exp(sds * rng.standard_normal(draws.shape))
                draws /= over_runs(np.add, draws, sizes).repeat(sizes, axis=0)
            values[choices.rows[rows]] = np.column_stack([draws.mean(axis=1), *interval(draws, prob)])
        result = pd.DataFrame(values, index=choices.frame.index, columns=["mean", "lower", "upper"])
        return result.assign(**self._row_notes(tasks))

    def posterior_predictive(
        self, fit: Fit, data: Source | None, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> xr.DataArray:
        """1 in each task's chosen row. With `last_choice()`, each task is drawn after the choices that were seen."""
        choices = (tasks := self.tasks_to_predict(data)).choices
        require_memory(24 * count * len(choices.rows), f"{count:,} draws of these choices", "Ask for fewer draws.")
        is_first = tasks.draw_choices(self.probabilities(fit, tasks, unit_data), count, rng)
        labels = choices.frame.index[choices.rows[order := np.argsort(choices.rows)]].to_flat_index().to_numpy()
        return xr.DataArray(is_first[order].T.astype(int), dims=("draw", "row"), coords={"row": labels})

    def _row_notes(self, tasks: Tasks) -> dict[str, Any]:
        """More columns for a prediction."""
        if not self.units:
            return {}
        choices, known = tasks.choices, np.zeros(len(tasks.choices.frame), dtype=bool)
        known[choices.rows] = (self.known_units(choices) >= 0)[choices.unit_of_row]
        return {"known_unit": known}

    def to_record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"roles": self.roles, "coding": self.coding.to_record()}
        record["attributes"] = [asdict(attribute) for attribute in self.attributes]
        record["unit_weights"] = self.unit_weights.tolist() if self.roles["weight"] else len(self.unit_weights)
        if self.coding.formula.has_state:
            record |= {"first_trip": self.first_trip, "last_states": self.last_states}
            record |= {"restarts_after_gaps": True} if self._has_gaps and not self._bridges_gaps else {}
        return record

    @property
    def _has_gaps(self) -> bool:
        if self._stored:
            return bool(self._stored.counts[2])
        return bool(self._choices and (self._choices.dropped_tasks or self._choices.after_removed is not None))

    def tables(self) -> dict[str, pd.DataFrame]:
        if self._choices is None:
            return {}
        roles = [self.roles[role] for role in COLUMN_ROLES]
        names = dict.fromkeys(name for name in roles + columns_read(self.coding.formula) if name is not None)
        table = pd.DataFrame(
            {name: find_column(self._choices.frame, name, "saved").array for name in names}, self._choices.frame.index
        )
        rows = pd.DataFrame({"position": self._choices.rows})
        if self.coding.formula.has_state and self._choices.after_removed is not None:
            rows["after_removed"] = self._choices.after_removed[self._choices.rows]
        return {"choices": table, "rows": rows}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        self.roles = record["roles"]
        self.coding = ChoiceCoding.from_record(record["coding"])
        self.first_trip = record.get("first_trip", FIRST_TRIPS[0])
        self._choices = None
        if tables:
            self._choices = ChoiceData.restore(tables["choices"], self.roles, tables["rows"]["position"].to_numpy())
            if "after_removed" in (rows := tables["rows"]):
                marked = rows["position"][rows["after_removed"].astype(bool)]
                self._choices = self._choices.with_gaps(np.isin(np.arange(len(tables["choices"])), marked))
        if not (tables and any("ranges" in entry for entry in record["attributes"])):  # or else the data tell more
            self.attributes = [
                Attribute.from_record(entry, self.roles["alternative"]) for entry in record["attributes"]
            ]
        self.unit_weights = (np.array if self.roles["weight"] else np.ones)(record["unit_weights"])
        if self.coding.formula.has_state:
            self.last_states = record["last_states"]
            self._choices = self._choices and self._choices.in_time_order()
            self._bridges_gaps = self._has_gaps and "restarts_after_gaps" not in record
