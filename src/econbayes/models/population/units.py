"""The units of a model whose coefficients differ between them, and their covariates."""

import copy
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Array, Flags, Floats, Integers
from econbayes.data.columns import label_array
from econbayes.data.covariates import Covariates, UnitRows, unit_locator
from econbayes.data.formulas.coding import find_missing, read_columns
from econbayes.data.formulas.grouping import split_covariates
from econbayes.data.io.reading import Source
from econbayes.data.stored_panel import Part, StoredPanel
from econbayes.errors import NO_DATA, DataError, ModelError


class UnitTable:
    unit_ids: Array
    covariates: Covariates | None = None
    unit_table: pd.DataFrame | None = None  # the covariates' columns
    acts_on: Mapping[str, str] = {}  # for a covariate that acts on only some terms, those terms

    def learn_units(self, text: str | None, unit_data: Source | None, rows: UnitRows, remedy: str | None) -> Flags:
        """Returns which units lack a covariate. Given a `remedy`, any such unit is an error."""
        self.covariates, self.covariate_transform = None, np.zeros((0, 0))
        lacking = np.zeros(len(rows.ids), dtype=bool)
        if text is not None:
            formula, self.acts_on = split_covariates(text)
            table = rows.gather(formula.columns, unit_data, allow_absent=remedy is None)
            lacking = find_missing(read_columns(formula, table, unit_locator(table)), unit_locator(table), remedy)
            self.unit_table = table[~lacking]
        elif unit_data is not None:
            raise ModelError(
                "unit_data is used only through covariates. Name its columns, as in covariates='income + age'."
            )
        if (~lacking).sum() < 2:
            raise DataError(
                "A population needs at least two units with complete data. Check unit=, or fit the pooled model."
            )
        if text is not None:
            self.covariates, self.covariate_transform = Covariates.learn(formula, table[~lacking])
        self.unit_ids = label_array(rows.ids[~lacking])
        return lacking

    def survey(
        self, stored: StoredPanel[Part], covariates: str | None, unit_data: Source | None, remedy: str | None
    ) -> Iterator[Part]:
        """The same for a panel that is read in pieces, which the caller may look at on the way."""
        stored.check_columns()
        if covariates is not None:
            self.learn_units(covariates, unit_data, stored.unit_rows(split_covariates(covariates)[0].columns), remedy)
            stored.ids = pd.Index(self.unit_ids)
        yield from stored.survey()
        if covariates is None:
            self.learn_units(None, unit_data, stored.unit_rows([]), remedy)

    @cached_property
    def covariate_matrix(self) -> Floats:
        if not self.covariates or not len(self.unit_ids):
            return np.zeros((len(self.unit_ids), len(self.covariates.names) if self.covariates else 0))
        if self.unit_table is None:
            raise DataError(NO_DATA)
        return self.covariates.matrix(self.unit_table)

    def covariates_of(self, rows: UnitRows, unit_data: Source | None) -> Floats:
        """For units that were not in the fit."""
        if not self.covariates:
            return np.zeros((len(rows.ids), 0))
        return self.covariates.matrix(rows.gather(self.covariates.coding.formula.columns, unit_data))

    def of_units(self, positions: Integers) -> Self:
        result = copy.copy(self)
        result.unit_ids = self.unit_ids[positions]
        result.unit_table = None if self.unit_table is None else self.unit_table.iloc[positions]
        result.__dict__.pop("covariate_matrix", None)
        return result

    def tables(self) -> dict[str, pd.DataFrame]:
        return {} if self.unit_table is None else {"units": self.unit_table.reset_index(drop=True)}

    def restore_units(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], ids: list[Any]) -> None:
        self.covariates = record["covariates"] and Covariates.from_record(record["covariates"])
        self.unit_ids = label_array(ids)
        self.unit_table = tables["units"].set_axis(pd.Index(self.unit_ids)) if "units" in tables else None
