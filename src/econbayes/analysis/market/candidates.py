"""The products that a search may offer, and what each costs."""

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from econbayes.analysis.market.products import ProductSet
from econbayes.arrays import Array, Flags
from econbayes.data.choice.attributes import Attribute, with_dummies_joined
from econbayes.data.choice.prohibitions import Prohibitions, as_list, check_levels
from econbayes.data.columns import NOT_SHOWN, label_text, positions_of
from econbayes.data.numerals import amounts
from econbayes.errors import DataWarning, ModelError, warn

_POINTS, _PRICES = 5, 21  # of a number with many values, for each kind of product that has a range of its own
_MOST_LEVELS = 1000


def tested_levels(attributes: Sequence[Attribute]) -> dict[str, list[Any]]:
    """With the value that stands for lacking an attribute, where some products do."""
    result = {}
    for attribute in with_dummies_joined(attributes):
        levels, ranges = list(attribute.levels), [entry.ends for entry in attribute.shown if entry.ends]
        if attribute.is_continuous:
            count = _PRICES if attribute.name.casefold() == "price" else _POINTS
            spans = ranges or [[levels[0], levels[-1]]]
            levels = np.unique([np.linspace(low, high, count).round(10) for low, high in spans]).tolist()
        if len(ranges) < len(attribute.shown) and (absent := 0.0 if attribute.is_number else NOT_SHOWN) not in levels:
            levels.append(absent)
        result[attribute.name] = levels
    return result


def levels_for(attribute: Attribute, product: Mapping[Any, Any]) -> list[Any]:
    """Those that were tested with such a product."""
    if (
        not attribute.shown
        or (values := attribute.numbers) is None
        or (ends := attribute.tested_range(product))[0] == ends[1] == 1
    ):
        return attribute.levels
    within = list(itertools.compress(attribute.levels, (ends[0] <= values) & (values <= ends[1])))
    return (
        within
        if not attribute.is_number or set(ends) <= set(within)
        else np.linspace(*ends, _POINTS).round(10).tolist()
    )


def cost_of(product: Mapping[Any, Any], costs: Mapping[str, Any]) -> float:
    """An attribute's cost is by level, or one number for each unit of it."""
    total = 0.0
    for name, cost in costs.items():
        if name in product and isinstance(cost, Mapping):
            total += [*cost.values(), 0.0][positions_of([product[name]], cost)[0]]
        elif name in product:
            total += cost * np.nan_to_num(amounts([product[name]])[0])
    return total


class Part(NamedTuple):
    """Some of a product's utility, at every combination of the levels of a few attributes."""

    attributes: tuple[int, ...]
    terms: list[int]
    rows: Array  # (kind of unit, combination, term)


class Candidates:
    """A candidate is a position among each attribute's `levels`.

    Attributes:
        allowed: For each slot, the positions that each attribute may take.
    """

    def __init__(
        self,
        product_set: ProductSet,
        slots: Sequence[int],
        stated: Mapping[str, Any],
        held: Sequence[Sequence[str]],
        prohibitions: Prohibitions,
        levels: dict[str, list[Any]] | None = None,
    ) -> None:
        """`held` has for each slot the attributes that stay as they are. The `levels` are by default those tested."""
        self._product_set, self._attributes = product_set, with_dummies_joined(product_set.model.attributes)
        self.levels = levels = levels or tested_levels(product_set.model.attributes)
        for name in itertools.chain(stated, *held):
            check_levels(name, [], levels, "The search")
        for attribute in self._attributes:
            if attribute.name in stated:
                levels[attribute.name] = self._stated_levels(attribute, as_list(stated[attribute.name]))
        self.allowed = [[np.arange(len(values)) for values in levels.values()] for _ in slots]
        for allowed, slot, names in zip(self.allowed, slots, held, strict=True):
            for name in names:
                if (at := positions_of([value := product_set.product(slot)[name]], levels[name])[0]) < 0:
                    levels[name], at = [*levels[name], value], len(levels[name])
                allowed[list(levels).index(name)] = np.array([at])
        for allowed in self.allowed:
            fixed = {
                name: levels[name][at[0]] if len(at) == 1 else None for name, at in zip(levels, allowed, strict=True)
            }
            prohibitions.check(fixed, "With what is held fixed, the product")
        self._rules = Prohibitions([*prohibitions.rules, *self._untested()])

    def _stated_levels(self, attribute: Attribute, values: list[Any]) -> list[Any]:
        name, is_price = attribute.name, self._product_set.is_price(attribute.name)
        if not 0 < len(set(map(label_text, values))) == len(values) <= _MOST_LEVELS:
            raise ModelError(f"The search needs from 1 to {_MOST_LEVELS:,} different levels of {name!r}.")
        if not (attribute.is_number or is_price):
            return [self.levels[name][at] for at in check_levels(name, values, self.levels, "The search")]
        if not np.isfinite(found := amounts(values)).all():
            raise ModelError(f"The levels of {name!r} must be numbers, not {values!r}.")
        low, high = attribute.tested_range({})
        if not attribute.shown and (found.min() < low or found.max() > high):
            warn(f"{name!r} was tested only from {low:g} to {high:g}, so the search extrapolates.", DataWarning)
        return list(found.tolist())

    def _untested(self) -> list[dict[str, list[Any]]]:
        """Rules that keep each product to the attributes and the ranges that it was shown with."""
        rules = []
        for attribute, entry in ((one, entry) for one in self._attributes for entry in one.shown):
            levels = np.array(self.levels[attribute.name], dtype=object)
            is_absent = levels == (0 if attribute.is_number else NOT_SHOWN)
            is_out = ~is_absent if entry.ends is None else is_absent & (not attribute.is_number)
            if entry.ends and (attribute.is_number or self._product_set.is_price(attribute.name)):
                is_out |= (amounts(levels) < entry.ends[0] - 1e-9) | (amounts(levels) > entry.ends[1] + 1e-9)
            rule = {attribute.name: levels[is_out].tolist()}
            for name, values in self.levels.items():
                columns = [self._product_set.settings(name, value) for value in values]
                if shared := set(entry.when) & set(columns[0]):
                    fits = [all(label_text(one[key]) == entry.when[key] for key in shared) for one in columns]
                    rule[name] = list(itertools.compress(values, fits))
            rules.append(rule)
        return rules

    def is_valid(self, codes: Array) -> Flags:
        return ~self._rules.broken(codes, self.levels)

    def product(self, codes: Array) -> dict[str, Any]:
        return {name: levels[code] for (name, levels), code in zip(self.levels.items(), codes, strict=True)}

    def combinations(self, attributes: Sequence[int]) -> pd.DataFrame:
        """The formula's columns at every combination of these attributes' levels, of which the last runs fastest."""
        names = [list(self.levels)[at] for at in attributes]
        if math.prod(len(self.levels[name]) for name in names) > 100 * _MOST_LEVELS:
            raise ModelError(f"The interaction of {', '.join(names)} has too many combinations. Search fewer levels.")
        base = self._product_set.frame.iloc[self._product_set.inside[0]].to_dict()
        settings = ([self._product_set.settings(name, level) for level in self.levels[name]] for name in names)
        return pd.DataFrame(
            [base | dict(itertools.chain(*map(dict.items, parts))) for parts in itertools.product(*settings)],
            dtype=object,
        )

    def parts(self) -> Iterator[Part]:
        """Whose utilities add up to a product's."""
        terms: dict[tuple[int, ...], list[int]] = {}
        for names, columns in self._product_set.inputs_of_terms().items():
            read = {at for name in names if (at := self._attribute_of(name)) is not None}
            terms.setdefault(tuple(sorted(read)), []).extend(columns)
        for attributes, columns in terms.items():
            yield Part(attributes, columns, self._product_set.rows_of(self.combinations(attributes))[..., columns])

    def untested_combinations(self) -> Iterator[tuple[tuple[int, ...], Flags]]:
        """For each group of attributes that restrict each other, which of its combinations are ruled out."""
        for names in dict.fromkeys(tuple(name for name in self.levels if name in rule) for rule in self._rules.rules):
            levels, rules = (
                {name: self.levels[name] for name in names},
                [one for one in self._rules.rules if set(one) == set(names)],
            )
            codes = np.indices(list(map(len, levels.values()))).reshape(len(names), -1).T
            yield tuple(map(list(self.levels).index, names)), Prohibitions(rules).broken(codes, levels)

    def _attribute_of(self, column: str) -> int | None:
        """None for a column that describes the unit or the occasion."""
        columns = (self._product_set.settings(name, levels[0]) for name, levels in self.levels.items())
        return next((at for at, own in enumerate(columns) if column in own), None)


class Objective:
    """What a sale is worth: 1 for share, the price for revenue, and that less the costs for profit."""

    def __init__(
        self, name: str, product_set: ProductSet, cost: float, costs: Mapping[str, Any], known: Mapping[str, Any]
    ) -> None:
        if name != "profit" and (cost or costs):
            raise ModelError('Costs count only under objective="profit".')
        by_number = {attribute.name for attribute in product_set.model.attributes if attribute.numbers is not None}
        for attribute, given in costs.items():
            check_levels(attribute, list(given) if isinstance(given, Mapping) else [], known, "costs=")
            if not isinstance(given, Mapping) and attribute not in by_number:
                raise ModelError(f'The costs of {attribute!r} go by level, as in {{"size": {{"L": 2.5}}}}.')
        values = [
            cost,
            *(x for given in costs.values() for x in (given.values() if isinstance(given, Mapping) else [given])),
        ]
        if not all(isinstance(value, numbers.Real) and math.isfinite(value) for value in values):
            raise ModelError("Every cost must be a finite number.")
        self._base, self._costs = 1.0 if name == "share" else -cost, costs
        self._price = {} if name == "share" else {product_set.price_name: 1.0}

    def margin(self, product: Mapping[Any, Any]) -> float:
        return self._base + cost_of(product, self._price) - cost_of(product, self._costs)

    def margins(self, candidates: Candidates, codes: Array) -> Array:
        result = np.full(codes.shape[:-1], self._base, np.float32)
        for at, (name, levels) in enumerate(candidates.levels.items()):
            if name in self._price or name in self._costs:
                result += np.array([self.margin({name: level}) - self._base for level in levels])[codes[..., at]]
        return result
