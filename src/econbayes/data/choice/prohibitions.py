"""Combinations of levels that no product may have."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Integers
from econbayes.data.columns import label_text, positions_of
from econbayes.data.numerals import amounts
from econbayes.errors import DataError, ModelError, suggestion

Prohibited = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
Levels = Mapping[str, Sequence[Any]]


def as_list(value: Any) -> list[Any]:
    """One label, or several."""
    return list(value) if pd.api.types.is_list_like(value) else [value]


def check_levels(name: object, values: Sequence[Any], known: Levels, what: str) -> Integers:
    """Their positions among that attribute's levels."""
    if name not in known:
        raise ModelError(f"{what} names {name!r}, which is no attribute. {suggestion(name, known)}")
    if ((found := positions_of(values, known[str(name)])) < 0).any():  # $1,200 is the level 1200
        found = np.where(found < 0, positions_of(amounts(values).tolist(), known[str(name)]), found)
    if (found < 0).any():
        absent = values[int(found.argmin())]
        raise ModelError(
            f"{what} names {absent!r}, which is no level of {name!r}. {suggestion(absent, known[str(name)])}"
        )
    return found


class Prohibitions(NamedTuple):
    """A product breaks a rule if it has one of the rule's levels in every attribute that the rule names."""

    rules: list[dict[str, list[Any]]]

    @classmethod
    def read(cls, prohibit: Prohibited, known: Levels) -> Self:
        given = [prohibit] if isinstance(prohibit, Mapping) else as_list(() if prohibit is None else prohibit)
        if not all(isinstance(rule, Mapping) and rule for rule in given):
            raise ModelError('prohibit= is a list of combinations, such as [{"brand": "Acme", "size": ["S", "M"]}].')

        def listed(name: str, levels: Any) -> list[Any]:
            return [known[name][at] for at in check_levels(name, as_list(levels), known, "A prohibition")]

        return cls([{name: listed(name, levels) for name, levels in rule.items()} for rule in given])

    def broken(self, codes: Integers, levels: Levels) -> Flags:
        """For products (…, attribute), given as positions among these levels. −1 is no level."""
        result, names = np.zeros(codes.shape[:-1], dtype=bool), list(levels)
        for rule in self.rules:
            is_met = np.ones_like(result)
            for name, listed in rule.items():
                is_met &= np.append(positions_of(levels[name], listed) >= 0, False)[codes[..., names.index(name)]]
            result |= is_met
        return result

    def broken_by(self, product: Mapping[Any, Any]) -> str:
        """The first combination that it has, in words, or an empty text."""
        for rule in self.rules:
            if all(positions_of([product[name]], levels)[0] >= 0 for name, levels in rule.items()):
                return " with ".join(f"{name} {label_text(product[name])!r}" for name in rule)
        return ""

    def check(self, product: Mapping[Any, Any], where: str) -> None:
        if combination := self.broken_by(product):
            raise DataError(f"{where} has {combination}, which is prohibited.")


def prohibited_pairs(prohibit: Sequence[Sequence[Any]] | None, items: Sequence[Any]) -> Flags:
    """(item, item), from lists of items no two of which may go together."""
    result = np.zeros((len(items), len(items)), dtype=bool)
    for listed in map(as_list, prohibit or []):
        if len(listed) < 2:
            raise ModelError('prohibit= has lists of two or more items, such as [["Lime", "Lemon"]].')
        found = check_levels("item", listed, {"item": items}, "A prohibition")
        result[np.ix_(found, found)] = True
    return result & ~np.eye(len(items), dtype=bool)
