"""A market simulator. Every quantity is computed within each draw, and summarised last."""

import copy
import math
import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from econbayes.analysis.choice.respondents import ByUnit, Respondents, Segments
from econbayes.analysis.choice.validation import held_out_tasks
from econbayes.analysis.fits import model_of
from econbayes.analysis.market.calibration import (
    Shares,
    exponent_for_choices,
    exponent_for_shares,
    find_constants,
    known_shares,
)
from econbayes.analysis.market.candidates import Candidates, Objective, levels_for, tested_levels
from econbayes.analysis.market.demand import Demand
from econbayes.analysis.market.optimizing import best_lines
from econbayes.analysis.market.products import Design, ProductSet
from econbayes.analysis.market.rules import FIRST_CHOICE, LOGIT, RANDOMIZED, Rule
from econbayes.arguments import check_option, whole_number
from econbayes.arrays import Floats
from econbayes.data.choice.attributes import with_dummies_joined
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.prohibitions import Prohibited, Prohibitions, as_list
from econbayes.data.columns import label_text, positions_of
from econbayes.data.io.reading import Source
from econbayes.errors import DataError, DataWarning, ModelError, listing, suggestion, warn
from econbayes.inference.fit import Fit
from econbayes.inference.summaries import interval
from econbayes.kernels.hierarchical.recording import QUANTILES
from econbayes.memory import require_memory
from econbayes.models.choice.model import ChoiceModel

_GRID = 21
_MOST_POINTS = 1000
_MOST_SLOTS = 20
_TUNING_DRAWS = 200
_VALUE_ROWS = [*(f"{level:.0%}" for level in QUANTILES), "share with a positive price effect"]


class Market:
    """Products that compete for the units of a choice model.

    A product is named by its index in `products`. Every table has intervals from `lower` to `upper`.

    Args:
        fit: Of a hierarchical, multinomial, latent-class or nested logit.
        products: A table with a row for each product, and the formula's columns. By default, the fitted data's
            alternatives at their average attributes; or, if the formula does not name them, the first task's. The
            product of any columns `awareness` and `distribution` is the chance that a unit finds a product on offer.
        price: The price's column; by default the one named price. A price that is a factor is interpolated.
        outside: Whether the fit's outside alternative is on offer, if it has one.
        state: For a model with loyalty, what units last bought: "steady" for each unit's long-run distribution at
            these products, "last" for its last purchase in the data, "none", or a product.
        rule: "logit", or "first_choice", by which a unit always takes its best product. Under
            "randomized_first_choice" it does so after noise on each level, so that similar products split their share.
        exponent: Multiplies all utilities. Below 1 it flattens the shares.
        prohibit: Combinations that no product may have, such as `[{"brand": "Acme", "size": ["S", "M"]}]`.
        population: "whole" for the population of which the units are a sample, so that intervals include their
            sampling; "sample" for the fit's own units alone; or "new" for others drawn from the model.
        by: Segments, as a column's name or a Series by unit. Tables then have a part for all, and one for each.
        weights: The units' weights, likewise. By default those of the fitted data.
        unit_data: A table with a row for each unit, in which to look for such columns.
        draws: How many posterior draws to use, at most.
        prob: What the intervals hold.
    """

    _known_shares: Floats | None = None

    def __init__(
        self,
        fit: Fit,
        products: Source | None = None,
        *,
        price: str | None = None,
        outside: bool = True,
        state: object = "steady",
        rule: str = "logit",
        exponent: float = 1.0,
        prohibit: Prohibited = None,
        population: str = "whole",
        by: ByUnit = None,
        weights: ByUnit = None,
        unit_data: Source | None = None,
        draws: int = 1000,
        prob: float = 0.95,
    ) -> None:
        model = model_of(fit, ChoiceModel, "a logit for choices")  # type: ignore[type-abstract]
        if not (model.is_logit or model.nests):
            raise ModelError(f"This needs the fit of a logit for choices, not of a {model.name}.")
        chosen_by = Rule(rule, exponent)
        if population == "new" and state == "last":
            raise ModelError('New units have no last purchase. Use population="whole", or another state.')
        self._respondents = Respondents(fit, Segments(model, by, weights, unit_data), draws, population, prob)
        self._fit, self._unit_data = fit, unit_data
        self._whom: dict[str, Any] = {"population": population, "by": by, "weights": weights, "unit_data": unit_data}
        self._new_product_set = partial(
            ProductSet, model, price=price, outside=outside, unit_data=unit_data, is_randomized=rule == RANDOMIZED
        )
        self._prohibitions = Prohibitions.read(prohibit, tested_levels(model.attributes))
        self._product_set = self._allowed(products)
        if self._product_set.kind is None and state != "last":
            self._respondents.merge()
        self._demand = Demand(self._respondents, self._product_set, state, chosen_by)

    def _allowed(self, products: Source | None) -> ProductSet:
        product_set = self._new_product_set(products)
        for at in product_set.inside if self._prohibitions.rules else []:
            self._prohibitions.check(product_set.product(at), f"The product {product_set.index[at]!r}")
        return product_set

    @property
    def products(self) -> pd.DataFrame:
        """Their attributes, and any awareness and distribution."""
        return self._product_set.frame.infer_objects().set_axis(self._product_set.index).join(self._product_set.offered)

    @property
    def exponent(self) -> float:
        return self._demand.rule.exponent

    def draws(self) -> pd.DataFrame:
        """Every alternative's share among all units, with a row for each draw."""
        return pd.DataFrame(
            self._demand.shares([self._product_set.design])[0, 0].T, columns=self._product_set.alternatives
        )

    def calibrated(self, shares: Shares) -> Self:
        """This market with a constant for each product, found in every draw so that all units give these shares.

        `shares` maps the products to shares or percentages, or is a table of those two columns. Where choosing nothing
        is on offer, it gets what they leave of 100%; if they leave nothing, it keeps its share. A product keeps its
        constant in every scenario, and a new one gets their average.
        """
        result, targets = copy.copy(self), self._known(shares)
        result._demand = self._demand.with_changes(constants=find_constants(self._demand, targets))
        result._known_shares = targets
        return result

    def tuned(self, target: Shares | ChoiceData) -> Self:
        """This market with the exponent that best gives known shares, as in `calibrated`, or held-out choices."""
        model, demand, result = self._product_set.model, self._demand, copy.copy(self)
        if demand.constants is not None:
            raise ModelError(
                "A calibrated market has its shares under any exponent. Tune it first, and then calibrate."
            )
        if not isinstance(target, ChoiceData):
            exponent = exponent_for_shares(demand, self._known(target))
        elif demand.rule.name != LOGIT or not model.is_logit or self._product_set.has_state:
            raise ModelError('Held-out choices tune only rule="logit", with no nests or loyalty. Give known shares.')
        else:
            tasks = held_out_tasks(model, target)
            logs = np.empty((len(tasks.choices.rows), _TUNING_DRAWS))
            for rows, chances in model.probabilities(self._fit, tasks, self._unit_data if model.units else None):
                logs[rows] = np.log(chances[:, np.arange(_TUNING_DRAWS) * chances.shape[1] // _TUNING_DRAWS] + 1e-300)
            exponent = exponent_for_choices(tasks.choices, logs)
        result._demand = demand.with_changes(rule=Rule(demand.rule.name, exponent))
        return result

    def _known(self, shares: Shares) -> Floats:
        if self._demand.rule.name == FIRST_CHOICE:
            raise ModelError(f'First choices jump, and cannot be brought to given shares. Use rule="{RANDOMIZED}".')
        return known_shares(self._demand, shares)

    def sensitivity(self, product: object) -> pd.DataFrame:
        """The change in a product's share at each level of each attribute, with its others held as they are.

        A price that was not tested with the changed product moves to the nearest that was.
        """
        product_set, at = self._product_set, self._product_set.position(product)
        now, designs = product_set.product(at), {}
        for attribute in with_dummies_joined(product_set.model.attributes):
            if attribute.name in self._identity or not attribute.belongs_to(now):
                continue
            for level in levels_for(attribute, now):
                with suppress(DataError):  # that product would need an attribute which this one lacks
                    change = product_set.within_tested(at, {attribute.name: level})
                    if not self._prohibitions.broken_by(product_set.product(at, change)):
                        designs[attribute.name, label_text(level)] = product_set.design_with({at: change})
        if not designs:
            raise ModelError(f"The product {product!r} has no attribute that could change.")
        shares = self._demand.shares([product_set.design, *designs.values()], at)
        index = pd.MultiIndex.from_tuples(designs, names=["attribute", "level"])
        return self._changes(shares[:, :1].repeat(len(index), axis=1), shares[:, 1:], index)

    def optimize(
        self,
        products: Any,
        objective: str = "share",
        *,
        levels: Mapping[str, Any] | None = None,
        hold: str | Sequence[str] = (),
        prohibit: Prohibited = None,
        cost: float = 0.0,
        costs: Mapping[str, Any] | None = None,
        owned: Any = (),
        top: int = 5,
    ) -> pd.DataFrame:
        """The best products to offer, with the rivals as they are. The table has a row for each rank and product.

        It gives the attributes, each product's `share`, the objective of the whole line for each unit of the market,
        and the line's `chance_best` among the 300 best. `attrs["method"]` says how they were found.

        Args:
            products: A name, or several for a line. A product of the market is redesigned, and any other is added.
            objective: "share", "revenue" or "profit".
            levels: Maps attributes to the values to try, or to the one that is fixed. By default, those tested.
            hold: Attributes that the market's own products keep.
            prohibit: As in `Market`, whose prohibitions hold too.
            cost, costs: For profit, what every sale costs, and what attributes add: `{"size": {"L": 2}, "gb": 0.1}`.
            owned: Further products whose sales count, and which stay as they are.
            top: How many to show.
        """
        check_option("objective", objective, ("share", "revenue", "profit"))
        names, model, old = as_list(products), self._product_set.model, self._product_set
        new = [name for name in names if positions_of([name], old.index)[0] < 0]
        if not names or len(set(map(label_text, names))) < len(names) or len(names) > _MOST_SLOTS:
            raise ModelError(f"Name from 1 to {_MOST_SLOTS} different products to search for.")
        for name in new:
            if self._identity or label_text(name).casefold() in (
                label_text(one).casefold() for one in old.alternatives
            ):
                raise DataError(f"There is no product {name!r}, and it cannot be added. {suggestion(name, old.index)}")
        demand = self._demand.among(product_set := old.with_new(new))
        slots, others = ([product_set.position(name) for name in some] for some in (names, as_list(owned)))
        groups = {attribute.name: attribute.group for attribute in model.attributes}
        if (held := [groups.get(name) or name for name in as_list(hold)]) and len(new) == len(names):
            raise ModelError("A new product has no attributes to hold. Fix them with levels=.")
        tested = tested_levels(model.attributes)
        known = {name: [*values, *as_list((levels or {}).get(name, []))] for name, values in tested.items()}
        rules = Prohibitions(self._prohibitions.rules + Prohibitions.read(prohibit, known).rules)
        held += [name for name in self._identity if name in tested]
        candidates = Candidates(product_set, slots, levels or {}, [held * (name not in new) for name in names], rules)
        worth, others = Objective(objective, product_set, cost, costs or {}, known), sorted(set(others) - set(slots))
        table = best_lines(demand, candidates, worth, slots, others, whole_number("top", top, 1, 100))
        table.attrs["method"] += f" Added to the market: {listing(new)}." * bool(new)
        return table

    @property
    def _identity(self) -> list[str]:
        """The alternative's column, where a product's nest or the loyalty to it goes by that."""
        return [self._product_set.model.roles["alternative"]] * (
            self._product_set.has_state or self._demand.nest is not None
        )

    def shares(self, outside: bool = False) -> pd.DataFrame:
        """Each product's share of all choices. With `outside`, a last row has the share that chooses nothing."""
        index = self._product_set.alternatives if outside else self._product_set.index
        return self._respondents.summarise(self._demand.shares([self._product_set.design])[:, 0, : len(index)], index)

    def difference(self, products: Source) -> pd.DataFrame:
        """The change in each share, from this market to one of other products. Both use the same draws.

        Products are matched by their index, and one that a market lacks has a share of zero there. Where the
        other table has no awareness or distribution, they stay as they are.
        """
        product_set = self._allowed(products)
        kept = self._product_set.offered.reindex(product_set.index, fill_value=1.0)
        product_set.offered = kept.assign(**{str(name): column for name, column in product_set.offered.items()})
        other = self._demand.among(product_set)
        if (product_set.kind is None) != (self._product_set.kind is None):
            raise ModelError("Both tables of products must have the same columns.")
        if len(product_set.index) < len(self._product_set.index) and isinstance(product_set.index, pd.RangeIndex):
            warn("Products are matched by their row numbers, and some are gone. Name them in the index.", DataWarning)
        indexes = self._product_set.alternatives, product_set.alternatives
        index = self._product_set.index.append([product_set.index, *indexes]).unique()
        before, after = np.zeros((2, len(self._respondents.weights), len(index), self._respondents.n_draws))
        for draws, demand, labels in zip((before, after), (self._demand, other), indexes, strict=True):
            draws[:, index.get_indexer(labels)] = demand.shares([demand.product_set.design])[:, 0]
        return self._changes(before, after, index)

    def elasticities(self, run: str | None = None) -> pd.DataFrame:
        """The percentage change in each share, for a rise of 1% in each price.

        With loyalty, `run` is "short", which holds the states as they are, or "long", which lets them settle. The
        default is "long" in the steady state, and otherwise "short".
        """
        inside, priced, (shares, slopes) = self._product_set.inside, self._product_set.priced, self._slopes(run)
        draws = slopes[:, inside]
        draws *= self._product_set.prices[priced, None]
        draws /= np.maximum(shares[:, inside, None], 1e-300)
        names = self._product_set.index
        index = pd.MultiIndex.from_product([names[inside], names[priced]], names=["share of", "price of"])
        return self._respondents.summarise(draws.reshape(len(draws), len(index), -1), index)

    def diversion(self, run: str | None = None) -> pd.DataFrame:
        """Of the sales that a product loses to a rise in its price, the part that goes to each other alternative."""
        priced, slopes, names = self._product_set.priced, self._slopes(run)[1], self._product_set.alternatives
        pairs = [(at, j, k) for at, j in enumerate(priced) for k in range(len(names)) if k != j]
        if not pairs:
            raise ModelError("A product with no rival and no outside alternative has no sales to lose.")
        price, own, other = np.transpose(pairs)
        with np.errstate(divide="ignore", invalid="ignore"):
            draws = slopes[:, other, price] / -slopes[:, own, price]
        index = pd.MultiIndex.from_tuples([(names[j], names[k]) for _, j, k in pairs], names=["from", "to"])
        return self._respondents.summarise(draws, index, ratio=True)

    def demand_curve(self, product: object, prices: Sequence[float] | None = None) -> pd.DataFrame:
        """A product's share at each of its prices; by default, across those tested with it."""
        at = self._product_set.priced_position(product)
        grid = self._grid(at) if prices is None else _numbers("prices", prices)
        self._product_set.warn_unless_tested(at, grid)
        return self._respondents.summarise(self._curve(at, grid), pd.Index(grid, name=self._product_set.price_name))

    def best_price(self, product: object, cost: float = 0.0) -> pd.DataFrame:
        """Of the prices tested with a product, that with the highest expected profit (price − cost) · share per unit.

        `lower` and `upper` bound the price that would be best if the parameters were known. `at_edge` says that
        the price is an end of the tested range, beyond which the data cannot tell.
        """
        from scipy.interpolate import PchipInterpolator

        at, (cost,), rows = self._product_set.priced_position(product), _numbers("cost", [cost]), []
        grid = self._grid(at)
        fine = np.linspace(grid[0], grid[-1], 20 * (_GRID - 1) + 1)
        for coarse in self._curve(at, grid):
            profits = (fine[:, None] - cost) * (PchipInterpolator(grid, coarse)(fine) if len(grid) > 1 else coarse)
            rows.append((fine[profits.mean(axis=1).argmax()], *interval(fine[profits.argmax(axis=0)], self._prob)))
        tables = []
        for segment, (segment_rows, shares) in enumerate(zip(rows, self._curve(at, np.array(rows)[:, 0]), strict=True)):
            row: dict[str, Any] = dict(zip(("price", "lower", "upper"), segment_rows, strict=True))
            for name, draws in ("share", shares[segment]), ("profit", (segment_rows[0] - cost) * shares[segment]):
                ends = self._respondents.summary_of(draws[None], pd.Index([name])).iloc[0]
                row |= {name: draws.mean(), f"{name}_lower": ends["lower"], f"{name}_upper": ends["upper"]}
            tables.append(
                pd.DataFrame(row | {"at_edge": segment_rows[0] in grid[[0, -1]]}, self._product_set.index[[at]])
            )
        return self._respondents.segments.stack(tables)

    def willingness_to_pay(self, product: object, change: Mapping[str, Any]) -> pd.DataFrame:
        """What a change to a product, such as `{"zoom": 1}`, is worth in money.

        The first rows are quantiles over units of the gain in utility, divided by the disutility of price at the
        product's price. That ratio has no mean. The last row is the rise in price that takes the changed product
        back to its old share; it is infinite where that lies beyond the tested range.
        """
        product_set, at = self._product_set, self._product_set.priced_position(product)
        if not isinstance(change, Mapping) or not change or product_set.price_name in change:
            raise ModelError('A change maps attributes other than the price to new values, as in {"zoom": 1}.')
        gain = (product_set.design_with({at: change}).plain - product_set.design.plain)[:, [at]]
        values = self._demand.money_values(gain, product_set.price_steps()[1].plain[:, [at]], QUANTILES)
        price = product_set.prices[at]
        grid = np.union1d(self._grid(at, change), price)
        excess = self._curve(at, grid, change) - self._demand.shares([product_set.design], at)
        rise = [[_first_crossing(grid - price, draw) for draw in exces.T] for exces in excess]
        draws = np.concatenate([values, np.array(rise)[:, None]], axis=1)
        return self._respondents.summarise(draws, pd.Index([*_VALUE_ROWS, "price rise at the old share"]), ratio=True)

    def loyalty_value(self) -> pd.DataFrame:
        """Quantiles over units of what it is worth in money to be the last choice, on average over the products."""
        product_set = self._with_loyalty()
        gain, slope = (
            change[:, product_set.priced].mean(axis=1, keepdims=True)
            for change in (product_set.design.loyal - product_set.design.plain, product_set.price_steps()[1].plain)
        )
        draws = self._demand.money_values(gain, slope, QUANTILES)
        return self._respondents.summarise(draws, pd.Index(_VALUE_ROWS), ratio=True)

    def price_path(self, product: object, price: float, lasting: int = 1, periods: int = 10) -> pd.DataFrame:
        """The change in each share, period by period, when a product has another price for the first `lasting`."""
        product_set, (price,) = self._with_loyalty(), _numbers("price", [price])
        periods = whole_number("periods", periods, 1, _MOST_POINTS)
        lasting = whole_number("lasting", lasting, 1, periods)
        product_set.warn_unless_tested(at := product_set.priced_position(product), np.array([price]))
        cut = product_set.design_with({at: {product_set.price_name: price}})
        before, after = (
            self._demand.path([first] * lasting + [product_set.design] * (periods - lasting))
            for first in (product_set.design, cut)
        )
        index = pd.MultiIndex.from_product([range(1, periods + 1), product_set.alternatives], names=["period", None])
        shape = len(before), len(index), -1
        return self._changes(before.reshape(shape), after.reshape(shape), index)

    @property
    def _prob(self) -> float:
        return self._respondents.prob

    def _with_loyalty(self) -> ProductSet:
        if not self._product_set.has_state:
            raise ModelError("This needs a model with last_choice() in its formula.")
        return self._product_set

    def _slopes(self, run: str | None) -> tuple[Floats, Floats]:
        check_option("run", run := run or ("long" if self._demand.states is None else "short"), ("short", "long"))
        if run == "long" and self._demand.states is not None:
            raise ModelError('The long run starts from the steady state. Build the market with state="steady".')
        return self._demand.slopes(run == "long")

    def _grid(self, at: int, change: Mapping[str, Any] | None = None) -> Floats:
        return np.unique(np.linspace(*self._product_set.price_range(at, change), _GRID))

    def _curve(self, at: int, prices: Floats, change: Mapping[str, Any] | None = None) -> Floats:
        name = self._product_set.price_name
        size = len(prices) * sum(array.nbytes for array in self._product_set.design)
        require_memory(size, f"A market at {len(prices):,} prices", "Use fewer prices or products.")
        designs: list[Design] = [
            self._product_set.design_with({at: {**(change or {}), name: price}}) for price in prices
        ]
        return self._demand.shares(designs, at)

    def _changes(self, before: Floats, after: Floats, index: pd.Index) -> pd.DataFrame:
        tables = [
            self._respondents.summary_of(new - old, index).assign(before=old.mean(axis=-1), after=new.mean(axis=-1))
            for old, new in zip(before, after, strict=True)
        ]
        return self._respondents.segments.stack(tables)


def units_of(market: Market, fit: Fit) -> dict[str, Any]:
    """The options that say whom its shares stand for."""
    if market._fit is not fit:
        raise ModelError("That market was built from another fit.")
    return dict(market._whom)


def demand_among(market: Market, respondents: Respondents) -> Demand:
    """The market's products, rule and known shares, for other draws, weights or segments of its units."""
    if market._product_set.kind is None and market._demand.states is None:
        respondents.merge()
    demand = market._demand.among(market._product_set, respondents)
    if market._known_shares is None:
        return demand
    return demand.with_changes(constants=find_constants(demand, market._known_shares))


def _numbers(name: str, values: Sequence[float]) -> Floats:
    given = np.atleast_1d(np.array(values, dtype=object)).tolist()
    if not 0 < len(given) <= _MOST_POINTS or not all(isinstance(x, numbers.Real) and math.isfinite(x) for x in given):
        raise ModelError(f"{name} takes finite numbers, at most {_MOST_POINTS:,} of them, not {values!r}.")
    return np.array(given, dtype=float)


def _first_crossing(rises: Floats, excess: Floats) -> float:
    """The nearest rise, or for a change for the worse the nearest cut, at which the excess share is zero."""
    here = int(np.argmin(np.abs(rises)))
    if abs(excess[here]) < 1e-12:
        return 0.0
    step = 1 if excess[here] > 0 else -1
    rises, excess = rises[here::step], step * excess[here::step]
    if (excess > 0).all():
        return step * np.inf
    at = int(np.argmax(excess <= 0))
    return float(np.interp(0, excess[[at, at - 1]], rises[[at, at - 1]]))
