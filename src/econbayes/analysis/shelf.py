"""The products of a market, as rows of a choice model's design."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from econbayes.arrays import Flags, Floats
from econbayes.data.attributes import Attribute
from econbayes.data.columns import as_numbers, find_column, has_column, label_text, positions_of
from econbayes.data.reading import Source, read_table
from econbayes.errors import DataError, DataWarning, ModelError, listing, suggestion, warn
from econbayes.models.choice import ChoiceModel

MOST_PRODUCTS = 500


class Design(NamedTuple):
    """Each is (kind of unit, alternative, term). There is one kind unless the formula uses units' characteristics."""

    plain: Floats
    loyal: Floats  # were the alternative the state


def _read_products(source: Source, model: ChoiceModel) -> pd.DataFrame:
    """A file has no index, so its products go by a column of names, or by their alternatives, or by their numbers."""
    frame = read_table(source)
    if not isinstance(source, str | os.PathLike):
        return frame
    used = {name.casefold() for name in model.coding.formula.columns}
    wanted = [*(name for name in ("product", "name") if name not in used), str(model.roles["alternative"]).casefold()]
    columns = (column for name in wanted for header, column in frame.items() if label_text(header).casefold() == name)
    names = next(columns, None)
    if names is None or (not names.is_unique and names.name == model.roles["alternative"]):
        return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return frame.set_axis([label_text(name) for name in names])


class Shelf:
    """Products, and after them the outside alternative if it is on offer and not among them."""

    def __init__(
        self, model: ChoiceModel, products: Source | None, price: str | None, outside: bool, unit_data: Source | None
    ) -> None:
        self.model, self.has_state = model, model.coding.formula.has_state
        frame = model.typical_products() if products is None else _read_products(products, model)
        if len(frame) > MOST_PRODUCTS:
            raise DataError(
                f"A market has a row for each product, and the limit is {MOST_PRODUCTS}, not {len(frame):,}."
            )
        if frame.index.has_duplicates:
            raise DataError(f"The products' index repeats {listing(frame.index[frame.index.duplicated()].unique())}.")
        self.index, self._attributes = frame.index, {own.name: own for own in model.attributes}
        names, alternative = model.coding.formula.table_columns, model.roles["alternative"]
        of_units = [name for name in names if name not in self._attributes and not has_column(frame, name)]
        self.frame = pd.DataFrame(
            {
                name: find_column(frame, name, "of the products").to_numpy(object)
                for name in names
                if name not in of_units
            },
            index=range(len(frame)),
        )
        named = alternative is not None and has_column(frame, alternative)
        self.labels = [label_text(own) for own in (find_column(frame, alternative, "") if named else frame.index)]
        self.is_outside: Flags = np.array([label == model.roles["outside"] for label in self.labels])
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
        self.design = self.design_with({})
        self._warn_of_extrapolation()

    def _find_price(self, price: str | None) -> tuple[str | None, Floats | None]:
        """The price's column, and its levels as numbers if it is coded as a factor."""
        if price is not None and price not in self._attributes:
            raise ModelError(
                f"The price {price!r} is no attribute in the formula. {suggestion(price, self._attributes)}"
            )
        name = price or next((name for name in self._attributes if name.casefold() == "price"), None)
        if name is None or self._attributes[name].is_number:
            return name, None
        levels = pd.to_numeric(pd.Series(self._attributes[name].levels), errors="coerce").to_numpy(float)
        return (name, levels) if np.isfinite(levels).all() else (None, None)

    def _locate(self, row: int) -> str:
        return f"product {label_text(self.index[row])!r}"

    def _numbers(self, frame: pd.DataFrame, name: str) -> Floats:
        return as_numbers(frame[name].mask(self.is_outside[: len(frame)]).infer_objects(), self._locate)

    def _warn_of_extrapolation(self) -> None:
        for name, attribute in self._attributes.items():
            if attribute.is_number or name == self._price_name:
                low, high = self._ends(attribute, None)
                values, margin = self._numbers(self.frame, name), 1e-9 * (high - low)
                if (beyond := (values < low - margin) | (values > high + margin)).any():
                    warn(
                        f"{name!r} is {values[beyond][0]:g} in {self._locate(int(np.argmax(beyond)))}, but was tested "
                        f"only from {low:g} to {high:g}. Check its units: the shares are an extrapolation.",
                        DataWarning,
                    )

    def _ends(self, attribute: Attribute, label: str | None) -> tuple[float, float]:
        if attribute.is_number or self._price_levels is None:
            return attribute.tested_range(label)
        return float(self._price_levels.min()), float(self._price_levels.max())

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

    @property
    def prices(self) -> Floats:
        return self._numbers(self.frame, self.price_name)

    def price_range(self, position: int) -> tuple[float, float]:
        """As tested for that product's alternative, or for all where that one's price never varied."""
        low, high = self._ends(self._attributes[self.price_name], self.labels[position])
        return (low, high) if high > low else self._ends(self._attributes[self.price_name], None)

    def warn_unless_tested(self, prices: Floats) -> None:
        low, high = self._ends(self._attributes[self.price_name], None)
        if (beyond := (prices < low) | (prices > high)).any():
            warn(f"The price {prices[beyond][0]:g} is beyond those tested, from {low:g} to {high:g}.", DataWarning)

    def design_with(self, changes: Mapping[int, Mapping[str, Any]]) -> Design:
        """With some values changed in the products at some positions."""
        frame = self.frame.copy()
        for position, values in changes.items():
            for name, value in values.items():
                if name not in frame:
                    raise DataError(f"The products have no attribute {name!r}. {suggestion(name, frame.columns)}")
                frame.loc[position, name] = value
        if self._price_levels is None:
            return self._design_of(frame)
        # A price that is coded by level is interpolated between its levels.
        order, prices = np.argsort(self._price_levels), self._numbers(frame, self.price_name)
        if np.isnan(prices[self.inside]).any():
            return self._design_of(frame)  # which names the blank
        levels, names = self._price_levels[order], np.array(self._attributes[self.price_name].levels, object)[order]
        upper = np.clip(np.searchsorted(levels, prices), 1, len(levels) - 1)
        share = np.zeros((len(self.labels), 1))
        share[: len(frame), 0] = np.nan_to_num((prices - levels[upper - 1]) / np.diff(levels)[upper - 1])
        below, above = (self._design_of(frame.assign(**{self.price_name: names[at]})) for at in (upper - 1, upper))
        return Design(*(low + share * (high - low) for low, high in zip(below, above, strict=True)))

    def price_steps(self) -> tuple[Floats, Design]:
        """A small step in each price, and the derivative of each product's rows by its own price."""
        low, high = self._ends(self._attributes[self.price_name], None)
        prices = self.prices
        steps = 1e-5 * np.where(prices == 0, high - low, np.minimum(np.abs(prices), high - low))
        up, down = (
            self.design_with({int(j): {self.price_name: prices[j] + sign * steps[j]} for j in self.inside})
            for sign in (1, -1)
        )
        steps = np.nan_to_num(np.r_[steps, np.ones(len(self.labels) - len(steps))], nan=1)
        return steps, Design(*((a - b) / (2 * steps[:, None]) for a, b in zip(up, down, strict=True)))

    def _design_of(self, frame: pd.DataFrame) -> Design:
        inside, coding, kinds = self.inside, self.model.coding, len(self._traits)
        rows = frame.iloc[np.tile(inside, kinds)].infer_objects()
        rows = rows.assign(**{str(name): own.array.repeat(len(inside)) for name, own in self._traits.items()})
        matrices = []
        for is_state in (False, True)[: 1 + self.has_state]:
            matrix = np.tile(coding.outside_row, (kinds, len(self.labels), 1))
            own = coding.rows(rows, lambda row: self._locate(inside[row % len(inside)]), is_state)
            matrix[:, inside] = own.reshape(kinds, len(inside), -1)
            matrices.append(matrix)
        return Design(matrices[0], matrices[-1])
