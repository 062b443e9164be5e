"""The products of a market, as rows of a choice model's design."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from econbayes.analysis.market.product_tables import read_availability, read_products, warn_of_unused
from econbayes.arrays import Flags, Floats, Integers
from econbayes.data.choice.attributes import OTHER, Attribute, dummy_groups, with_dummies_joined
from econbayes.data.columns import (
    LAST_CHOICE,
    NOT_SHOWN,
    Locator,
    as_numbers,
    find_column,
    has_column,
    label_text,
    positions_of,
    shown_numbers,
)
from econbayes.data.formulas.coding import read_columns
from econbayes.data.io.reading import Source
from econbayes.data.numerals import amounts
from econbayes.errors import DataError, DataWarning, ModelError, listing, suggestion, warn
from econbayes.models.choice.model import ChoiceModel

MOST_PRODUCTS = 500
_LEEWAY = 0.05  # of a product's own range, whose ends are only those of a sample where values seldom repeat


class Design(NamedTuple):
    """Each is (kind of unit, alternative, term). There is one kind unless the formula uses units' characteristics."""

    plain: Floats
    loyal: Floats  # were the alternative the state
    features: Floats  # (1, alternative, feature): what shares noise under randomized first choice, and else none


class ProductSet:
    """Products, and after them the outside alternative if it is on offer and not among them."""

    def __init__(
        self,
        model: ChoiceModel,
        products: Source | None,
        price: str | None,
        outside: bool,
        unit_data: Source | None,
        is_randomized: bool = False,
    ) -> None:
        self.model, self.has_state, self._is_randomized = model, model.coding.formula.has_state, is_randomized
        frame = model.typical_products() if products is None else read_products(products, model)
        if len(frame) > MOST_PRODUCTS:
            raise DataError(
                f"A market has a row for each product, and the limit is {MOST_PRODUCTS}, not {len(frame):,}."
            )
        if frame.index.has_duplicates:
            raise DataError(f"The products' index repeats {listing(frame.index[frame.index.duplicated()].unique())}.")
        self.index, self._attributes = frame.index, {attribute.name: attribute for attribute in model.attributes}
        self._groups = {name: [dummy.name for dummy in group] for name, group in dummy_groups(model.attributes).items()}
        named = (alternative := model.roles["alternative"]) is not None and has_column(frame, alternative)
        self.labels = [label_text(label) for label in (find_column(frame, alternative, "") if named else frame.index)]
        self.is_outside: Flags = np.array([label == model.roles["outside"] for label in self.labels])
        names, self.offered = model.coding.formula.table_columns, read_availability(frame, model)
        warn_of_unused(frame, [*names, *self._groups, alternative])
        frame = self._with_dummies(frame)
        of_units = [name for name in names if name not in self._attributes and not has_column(frame, name)]
        self.frame = pd.DataFrame(
            {
                name: find_column(frame, name, "of the products").to_numpy(object)
                for name in names
                if name not in of_units
            },
            index=range(len(frame)),
        )
        if not named and self.frame[self.is_outside].fillna(0).ne(0).any(axis=None):
            raise DataError(f"The product {model.roles['outside']!r} has the outside alternative's name. Rename it.")
        if outside and model.roles["outside"] is not None and not self.is_outside.any():
            self.is_outside, self.labels = np.r_[self.is_outside, True], [*self.labels, model.roles["outside"]]
        if self.has_state and len(set(self.labels)) < len(self.labels):
            raise DataError(f"Loyalty is to an alternative, so each product needs its own value of {alternative!r}.")

        self._traits, self.kind = pd.DataFrame(index=[0]), None
        if of_units:
            traits = model.unit_columns(of_units, unit_data)
            self.kind = traits.groupby(of_units, sort=False, observed=True, dropna=False).ngroup().to_numpy()
            self._traits = traits.iloc[np.unique(self.kind, return_index=True)[1]]
        self._price_name, self._price_levels = self._find_price(price)
        self.frame = self._without_what_they_lack(self.frame, {})
        self.design = self.design_with({})
        self._warn_of_extrapolation()

    @property
    def alternatives(self) -> pd.Index:
        """The products' index, with any outside alternative that was added."""
        added = self.labels[len(self.index) :]
        return self.index.append(pd.Index(added)) if added else self.index

    @property
    def availability(self) -> Floats:
        """The chance that each alternative is in a unit's set."""
        chances = np.r_[self.offered.prod(axis=1), np.ones(len(self.labels) - len(self.index))]
        if not chances[self.inside].any() and len(self.inside):
            raise DataError("No product has any awareness and distribution.")
        return np.where(self.is_outside, 1.0, chances)

    def with_new(self, names: list[Any]) -> Self:
        """With further products, which are copies of the first and on offer to everybody."""
        result, count = copy.copy(self), len(self.index)
        rows = np.r_[np.arange(count), np.full(len(names), self.inside[0])]
        result.index, result.frame = self.index.append(pd.Index(names)), self.frame.take(rows).reset_index(drop=True)
        result.labels = [*self.labels[:count], *map(label_text, names), *self.labels[count:]]
        result.is_outside = np.insert(self.is_outside, [count] * len(names), False)
        result.offered = self.offered.reindex(result.index, fill_value=1.0)
        vars(result).pop("priced", None)
        result.design = result.design_with({})
        return result

    def product(self, position: int, change: Mapping[str, Any] | None = None) -> dict[Any, Any]:
        """Its attributes after any change, with each group of dummies as one more."""
        values = self._changed({position: change} if change else {}).iloc[position].to_dict()
        for group, members in self._groups.items():
            values[group] = next((name for name in members if pd.to_numeric(values[name]) == 1), OTHER)
        return values

    def within_tested(self, position: int, change: Mapping[str, Any]) -> dict[str, Any]:
        """The change, and the nearest tested value of any number that it puts beyond its product's range."""
        product, result = self.product(position, change), dict(change)
        for name, attribute in self._attributes.items():
            is_number = attribute.is_number or self.is_price(name)
            if not is_number or name in change or not attribute.belongs_to(product):
                continue
            if (ends := attribute.tested_range(product)) != attribute.tested_range(self.product(position)):
                result[name] = float(np.clip(np.nan_to_num(amounts([product[name]])[0]), *ends))
        return result

    def settings(self, name: str, value: object) -> dict[str, Any]:
        """The formula's columns that an attribute's level sets."""
        return self._dummies_of(name, value) if name in self._groups else {name: value}

    def _find_price(self, price: str | None) -> tuple[str | None, Floats | None]:
        """The price's column, and its levels as numbers if it is coded as a factor."""
        if price is not None and price not in self._attributes:
            raise ModelError(
                f"The price {price!r} is no attribute in the formula. {suggestion(price, self._attributes)}"
            )
        name = price or next((name for name in self._attributes if name.casefold() == "price"), None)
        if name is None or self._attributes[name].is_number:
            return name, None
        levels = self._attributes[name].numbers
        return (None, None) if levels is None else (name, levels)

    @property
    def traits(self) -> pd.DataFrame:
        """For each kind of unit, the formula's columns that describe it."""
        return self._traits

    def _locate(self, row: int) -> str:
        return f"product {label_text(self.index[row])!r}"

    def _dummies_of(self, group: str, level: object) -> dict[str, float]:
        members = self._groups[group]
        levels = members + [OTHER] * self._attributes[members[0]].has_other
        if label_text(level) not in levels:
            raise DataError(f"{group!r} has no level {level!r}. {suggestion(level, levels)}")
        return {name: float(name == label_text(level)) for name in members}

    def _with_dummies(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A group of dummies may be given as one column of their names."""
        for group, members in self._groups.items():
            if has_column(frame, group) and not any(has_column(frame, name) for name in members):
                levels = zip(find_column(frame, group, "of the products"), self.is_outside, strict=True)
                dummies = pd.DataFrame([{} if skip else self._dummies_of(group, level) for level, skip in levels])
                frame = frame.assign(**{str(name): dummy.to_numpy() for name, dummy in dummies.items()})
        return frame

    def _changed(self, changes: Mapping[int, Mapping[str, Any]]) -> pd.DataFrame:
        frame = self.frame.copy()
        for position, values in changes.items():
            settings: dict[str, Any] = {}
            for name, value in values.items():
                if name not in frame and name not in self._groups:
                    known = [*frame.columns, *self._groups]
                    raise DataError(f"The products have no attribute {name!r}. {suggestion(name, known)}")
                group = self._attributes[name].group if name in self._attributes else None
                if group and pd.to_numeric(value, errors="coerce") == 1:  # it takes the place of the group's other
                    settings = self._dummies_of(group, name) | settings
                settings |= self.settings(name, value)
            for name, value in settings.items():
                frame.loc[position, name] = value
        return self._without_what_they_lack(frame, changes) if changes else frame

    def _without_what_they_lack(self, frame: pd.DataFrame, changes: Mapping[int, Mapping[str, Any]]) -> pd.DataFrame:
        """Where a product does not have an attribute, a blank will do. So will its value from before a change."""
        for position in changes or self.inside:
            product = frame.iloc[position].to_dict()
            for name, attribute in self._attributes.items():
                if attribute.belongs_to(product):
                    continue
                value = product[name]
                is_blank = pd.isna(value) or label_text(value) in ("", NOT_SHOWN)
                if is_blank or (changes and name not in changes[position]):
                    frame.loc[position, name] = 0.0 if attribute.is_number else NOT_SHOWN
                elif not attribute.is_number:
                    raise DataError(
                        f"{name!r} is {value!r} in {self._locate(position)}, but no such product was shown with a "
                        f"{name!r}. Leave it blank."
                    )
        return frame

    def _numbers(self, frame: pd.DataFrame, name: str) -> Floats:
        """NaN for the outside alternative, and where the attribute is not shown."""
        return shown_numbers(frame[name].mask(self.is_outside[: len(frame)]), self._locate)

    def _beyond(self, attribute: Attribute, position: int, value: float) -> tuple[float, float] | None:
        """The range tested with this product, if the value lies beyond it."""
        low, high = attribute.tested_range(self.frame.iloc[position].to_dict() if attribute.shown else {})
        least, most = attribute.tested_range({})
        leeway, rounding = _LEEWAY * (high - low), 1e-9 * (most - least)
        is_beyond = value < max(low - leeway, least) - rounding or value > min(high + leeway, most) + rounding
        return (low, high) if is_beyond else None

    def _warn_of_extrapolation(self) -> None:
        for name, attribute in self._attributes.items():
            if not (attribute.is_number or name == self._price_name):
                continue
            for position, value in enumerate(self._numbers(self.frame, name)):
                if ends := self._beyond(attribute, position, value):
                    warn(
                        f"{name!r} is {value:g} in {self._locate(position)}, but was tested with such a product only "
                        f"from {ends[0]:g} to {ends[1]:g}. Check its units: the shares are an extrapolation.",
                        DataWarning,
                    )
                    break
        for members in self._groups.values():
            counts = np.sum([self._numbers(self.frame, name) for name in members], axis=0)
            if (beyond := (counts > 1 + 1e-9) | (counts < 1 - 1e-9 - self._attributes[members[0]].has_other)).any():
                warn(
                    f"The columns {listing(members)} are the levels of one attribute, but add up to "
                    f"{counts[beyond][0]:g} in {self._locate(int(beyond.argmax()))}. The shares are an extrapolation.",
                    DataWarning,
                )

    def position(self, product: object) -> int:
        """Of an inside product, by its index or else by its alternative."""
        found = positions_of([product], self.index)[0]
        if found < 0 and self.labels.count(label_text(product)) == 1:
            found = self.labels.index(label_text(product))
        if found < 0 or self.is_outside[found]:
            raise DataError(f"There is no product {product!r}. {suggestion(product, self.index[self.inside])}")
        return int(found)

    @property
    def inside(self) -> Any:
        return np.flatnonzero(~self.is_outside)

    @property
    def price_name(self) -> str:
        if self._price_name is None:
            raise ModelError(
                f"This needs a price in numbers. Name its column with price=; the attributes are "
                f"{listing(self._attributes)}."
            )
        return self._price_name

    def is_price(self, name: str) -> bool:
        return name == self._price_name

    @property
    def prices(self) -> Floats:
        return self._numbers(self.frame, self.price_name)

    @cached_property
    def priced(self) -> Integers:
        """The positions of the products that have a price."""
        attribute, prices = self._attributes[self.price_name], self.prices
        has_one = [prices[at] or attribute.belongs_to(self.frame.iloc[at].to_dict()) for at in range(len(prices))]
        if not len(positions := np.flatnonzero(np.isfinite(prices) & np.array(has_one, bool))):
            raise ModelError(f"None of these products has a {self.price_name!r}.")
        return positions

    def priced_position(self, product: object) -> int:
        if (position := self.position(product)) not in self.priced:
            raise ModelError(
                f"The {self._locate(position)} has no {self.price_name!r}. Those with one are "
                f"{listing(self.index[self.priced])}."
            )
        return position

    def price_range(self, position: int, change: Mapping[str, Any] | None = None) -> tuple[float, float]:
        """As tested with that product, after any change to it."""
        return self._attributes[self.price_name].tested_range(self.product(position, change))

    def warn_unless_tested(self, position: int, prices: Floats) -> None:
        for price in prices.min(), prices.max():
            if ends := self._beyond(self._attributes[self.price_name], position, price):
                tested = f"with {self._locate(position)}, from {ends[0]:g} to {ends[1]:g}"
                warn(f"The price {price:g} is beyond those tested {tested}.", DataWarning)
                return

    def design_with(self, changes: Mapping[int, Mapping[str, Any]]) -> Design:
        """With some values changed in the products at some positions."""
        inside, matrices = self.inside, []
        frame = self._changed(changes).iloc[inside]
        for is_state in (False, True)[: 1 + self.has_state]:
            matrices.append(np.tile(self.model.coding.outside_row, (len(self._traits), len(self.labels), 1)))
            matrices[-1][:, inside] = self.rows_of(frame, lambda row: self._locate(inside[row % len(inside)]), is_state)
        own = np.hstack([np.zeros((len(frame), 0)), *self.features_of(frame).values()])
        features = np.zeros((1, len(self.labels), own.shape[1] + self._is_randomized))
        features[0, inside, : own.shape[1]], features[0, self.is_outside, own.shape[1] :] = own, 1
        return Design(matrices[0], matrices[-1], features)

    def rows_of(self, frame: pd.DataFrame, locate: Locator = str, is_state: bool = False) -> Floats:
        """(kind of unit, product, term), of any products. A price that is coded by level is interpolated."""
        if self._price_levels is None:
            return self._coded(frame, locate, is_state)
        absent = frame[self.price_name].isin([NOT_SHOWN]).to_numpy()
        order, prices = np.argsort(self._price_levels), shown_numbers(frame[self.price_name], locate)
        if (np.isnan(prices) & ~absent).any():
            return self._coded(frame, locate, is_state)  # which names the blank
        levels, names = self._price_levels[order], np.array(self._attributes[self.price_name].levels, object)[order]
        upper = np.clip(np.searchsorted(levels, prices), 1, len(levels) - 1)
        below, above = (
            self._coded(frame.assign(**{self.price_name: np.where(absent, NOT_SHOWN, names[at])}), locate, is_state)
            for at in (upper - 1, upper)
        )
        return np.asarray(
            below + np.nan_to_num((prices - levels[upper - 1]) / np.diff(levels)[upper - 1])[:, None] * (above - below)
        )

    def features_of(self, frame: pd.DataFrame) -> dict[str, Floats]:
        """For each attribute (product, feature), with squares that add up to 1 over all attributes.

        A level has a feature of its own. A number turns a quarter circle over its tested range, so that near values
        share nearly all their noise, and its two ends none.
        """
        attributes, result = with_dummies_joined(self.model.attributes) if self._is_randomized else [], {}
        for attribute in attributes:
            if members := self._groups.get(name := attribute.name):
                dummies = np.column_stack([as_numbers(frame[member].infer_objects(), str) for member in members])
                features = np.column_stack([dummies, 1 - dummies.sum(axis=1)])
            elif attribute.is_number or name == self._price_name:
                low, high = attribute.tested_range({})
                values = shown_numbers(frame[name], str)
                angles = np.pi / 2 * np.nan_to_num((values - low) / (high - low))
                features = np.column_stack([np.cos(angles), np.sin(angles)])
            else:
                features = np.eye(len(attribute.levels) + 1)[positions_of(frame[name], attribute.levels)]
            result[name] = features / np.sqrt(len(attributes))
        return result

    def price_steps(self) -> tuple[Floats, Design]:
        """A small step in each price, and the derivative of each product's rows by its own price."""
        low, high = self._attributes[self.price_name].tested_range({})
        prices = self.prices
        steps = 1e-5 * np.where(prices == 0, high - low, np.minimum(np.abs(prices), high - low))
        up, down = (
            self.design_with({int(j): {self.price_name: prices[j] + sign * steps[j]} for j in self.priced})
            for sign in (1, -1)
        )
        steps = np.nan_to_num(np.r_[steps, np.ones(len(self.labels) - len(steps))], nan=1)
        return steps, Design(*((a - b) / (2 * steps[:, None]) for a, b in zip(up, down, strict=True)))

    def _coded(self, frame: pd.DataFrame, locate: Locator, is_state: bool) -> Floats:
        rows = frame.iloc[np.tile(np.arange(len(frame)), len(self._traits))].infer_objects()
        rows = rows.assign(**{str(name): trait.array.repeat(len(frame)) for name, trait in self._traits.items()})
        return self.model.coding.rows(rows, locate, is_state).reshape(len(self._traits), len(frame), -1)

    def inputs_of_terms(self) -> dict[tuple[str, ...], list[int]]:
        """The design's columns, grouped by the data's columns that they read."""
        coding, row = self.model.coding, self.frame.iloc[self.inside[0]].to_dict() | self._traits.iloc[0].to_dict()
        row |= {attribute.name: attribute.levels[0] for attribute in self.model.attributes} | {LAST_CHOICE: 0.0}
        groups = coding.coding.columns_by_inputs(
            read_columns(coding.formula, pd.DataFrame([row]), str, known=coding.coding)
        )
        return {
            names: [k - (not coding.outside_constant) for k in columns] for names, columns in groups.items() if names
        }
