"""The model that a formula with `(terms | unit)` gives."""

from collections.abc import Mapping
from typing import Any, Self

import pandas as pd

from econbayes.arguments import Missing
from econbayes.data.formulas.formula import Formula
from econbayes.data.formulas.grouping import split_unit_terms
from econbayes.data.io.reading import Source
from econbayes.errors import ModelError, suggestion
from econbayes.inference.sampler import Arrays
from econbayes.models.family import Family
from econbayes.models.panel.model import HierarchicalRowModel
from econbayes.models.population.constraints import Signs
from econbayes.models.population.latent_scale import Structure
from econbayes.models.robust.sampling_design import DESIGN_KEYS, POPULATION_KEYS


class RandomEffects(HierarchicalRowModel):
    """The terms before the bar vary by unit, and all others are common. It goes by the pooled model's `name`."""

    def __init__(
        self,
        name: str,
        family: Family,
        formula: str,
        data: Source,
        *,
        offset: str | None = None,
        components: int = 1,
        covariates: str | None = None,
        unit_data: Source | None = None,
        signs: Signs = None,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
        **others: Any,
    ) -> None:
        parts, self._name, self.family, self._formula = split_unit_terms(formula), name, family, formula.strip()
        for key, value in others.items():
            if key not in DESIGN_KEYS:
                raise TypeError(
                    f"The model has no argument {key!r}. {suggestion(key, [*POPULATION_KEYS, 'prior', 'missing'])}"
                )
            if value:
                raise ModelError(
                    f"{key}= is for pooled models. Effects that vary by {parts.unit!r} allow for its clusters already. "
                    f"Remove {key}=, or remove the term with the bar."
                )
        stated, self._unit = self._stated(prior, components, covariates), parts.unit
        root = self._learn_table(parts.formula, data, covariates, unit_data, missing, offset)
        structure = Structure(components, self._common_terms(parts.varying), signs, is_independent=parts.is_independent)
        self._learn_population(structure, stated, root)
        self._learn_family(stated)

    def _common_terms(self, varying: Formula) -> list[str]:
        """Where all of a factor's levels vary, so does the intercept that stands for its base."""
        coding, named = self._designs[0], set(map(frozenset, varying.terms.values()))
        has_factor = any(len(factors) == 1 and set(factors) <= set(coding.levels) for factors in named)
        common = [term for term, factors in coding.formula.terms.items() if frozenset(factors) not in named]
        return common + ["Intercept"] * (coding.intercept and not varying.intercept and not has_factor)

    @classmethod
    def blank_of(cls, name: str, family: Family) -> Self:
        model = object.__new__(cls)
        model._name, model.family = name, family
        return model

    @property
    def name(self) -> str:
        return self._name

    def facts(self) -> dict[str, str]:
        """The formula says which terms are common."""
        facts = super().facts() | {self.name: self._formula}
        return facts | {"Population": facts["Population"].partition("; common to all units")[0]}

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"formula": self._formula}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._formula = record["formula"]
