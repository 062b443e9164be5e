"""Draws of shares and of their derivatives, for any design on one set of products. Arrays are (segment, …, draw)."""

import copy
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from econbayes.analysis.choice.respondents import Respondents, Units
from econbayes.analysis.market.products import Design, ProductSet
from econbayes.analysis.market.rules import FIRST_CHOICE, LOGIT, OWN_NOISE, RANDOMIZED, Rule, mixed_logit, situations
from econbayes.arrays import Floats
from econbayes.data.columns import positions_of
from econbayes.errors import DataError, ModelError, suggestion
from econbayes.memory import require_memory
from econbayes.models.choice.loyalty import Offer
from econbayes.models.choice.nests import nested_log_chances

STATES = ("steady", "last", "none")


class Piece:
    """Some units' draws. Utilities, states and probabilities are (alternative, unit, draw)."""

    def __init__(self, demand: "Demand", units: Units) -> None:
        self._demand, self.units, self._coef, self._source = demand, units, units.coef, units.source

    def utility(self, matrix: Floats) -> Floats:
        kind = self._demand.product_set.kind
        return np.asarray(((matrix if kind is None else matrix[kind[self._source]]) @ self._coef).swapaxes(0, 1))

    def choice_utility(self, matrix: Floats) -> Floats:
        """With the market's exponent, and any constants from its calibration."""
        utility, constants = self.utility(matrix * self._demand.rule.exponent), self._demand.constants
        return utility if constants is None else utility + constants[:, None]

    def offer(self, design: Design) -> Offer:
        return Offer(
            self.choice_utility(design.plain), self.choice_utility(design.loyal), ~self._demand.product_set.is_outside
        )

    def state(self, offer: Offer) -> Floats:
        if (positions := self._demand.states) is None:
            return offer.steady_state()
        is_state = np.arange(len(self._demand.product_set.labels))[:, None] == positions[self._source]
        return np.repeat(is_state[..., None].astype(float), self._coef.shape[2], axis=-1)

    def probabilities(self, design: Design) -> Floats:
        if self._demand.product_set.has_state:
            return (offer := self.offer(design)).probabilities(self.state(offer))
        utility, rule, (chances, is_offered, noise, shocks) = (
            self.choice_utility(design.plain),
            self._demand.rule,
            self._demand.situations,
        )
        if rule.name == RANDOMIZED:
            factors = is_offered * np.exp((noise @ design.features[0].T + shocks) / OWN_NOISE)
            return mixed_logit(utility / OWN_NOISE, factors, chances)
        if len(chances) == 1 and is_offered.all():
            return self._among_all(utility)
        if rule.name == LOGIT and self._demand.nest is None:
            return mixed_logit(utility, np.where(is_offered, np.exp(shocks), 0.0), chances)
        sets = np.where(is_offered, shocks, -1e6)[..., None, None]
        return np.asarray(
            sum(chance * self._among_all(utility + absent) for chance, absent in zip(chances, sets, strict=True))
        )

    def _among_all(self, odds: Floats) -> Floats:
        odds -= odds.max(axis=0)
        if self._demand.nest is not None and self._demand.rule.name == LOGIT:
            nest, dissimilarity = self._demand.nest, self._demand.respondents.dissimilarity
            return np.exp(nested_log_chances(odds, 0 * nest, nest, dissimilarity))
        odds = (odds > -1e-9).astype(float) if self._demand.rule.name == FIRST_CHOICE else np.exp(odds, out=odds)
        odds /= odds.sum(axis=0)
        return odds


class Demand:
    constants: Floats | None = None  # (alternative, draw), of a calibrated market

    def __init__(self, respondents: Respondents, product_set: ProductSet, state: object, rule: Rule) -> None:
        self.respondents, self.product_set, self.rule, self._state = respondents, product_set, rule, state
        self.shock_sd = rule.exponent * respondents.shock_sd * (not product_set.has_state)
        n_features = product_set.design.features.shape[2]
        shock_sds = np.where(product_set.is_outside, 0.0, self.shock_sd)
        self.situations = situations(product_set.availability, n_features, len(respondents.source) == 1, shock_sds)
        self.states = None  # each unit's state as a position among the products, or −1; None for the steady state
        model, count = product_set.model, respondents.segments.weights.shape[1]
        self.nest = model.nests.of(product_set.labels, model.roles["alternative"]) if model.nests else None
        if not product_set.has_state and state != STATES[0]:
            raise ModelError("state= applies only to a model with last_choice().")
        if product_set.has_state and rule.name != LOGIT:
            raise ModelError('With loyalty, first choices never settle at a steady state. Use rule="logit".')
        if product_set.has_state and product_set.availability.min() < 1:
            raise ModelError(
                "With loyalty, every product is on offer at every trip. Remove awareness and distribution."
            )
        if model.nests and rule.name == RANDOMIZED:
            raise ModelError('Nests already say which products are close substitutes. Use rule="logit".')
        if state == "last":
            self.states = positions_of(model.last_states.values(), product_set.labels)
        elif state in ("none", None):
            self.states = np.full(count, -1)
        elif state != "steady":
            try:
                self.states = np.full(count, product_set.position(state))
            except DataError:
                known = [*STATES, *product_set.index]
                raise ModelError(f"state={state!r} is no product. {suggestion(state, known)}") from None

    def among(self, product_set: ProductSet, respondents: Respondents | None = None) -> "Demand":
        """For other products. Each keeps its constant, and a new one has the products' average, which is zero."""
        result = Demand(respondents or self.respondents, product_set, self._state, self.rule)
        if self.constants is not None:
            known = self.product_set.alternatives.get_indexer(product_set.alternatives)
            result.constants = np.vstack([self.constants, 0 * self.constants[0]])[known]
        return result

    def with_changes(self, constants: Floats | None = None, rule: Rule | None = None) -> "Demand":
        result = Demand(self.respondents, self.product_set, self._state, rule) if rule else copy.copy(self)
        result.constants = constants
        return result

    def pieces(self, fewest: int = 1) -> Iterator[Piece]:
        return (Piece(self, units) for units in self.respondents.pieces(len(self.product_set.labels), fewest))

    def average(self, values: Callable[[Piece], Sequence[Floats]]) -> Floats:
        """Of several arrays (…, unit, draw) over units, as (segment, array, …, draw)."""
        total = sum(
            np.stack([piece.units.part_of_mean(quantity) for quantity in values(piece)]) for piece in self.pieces()
        )
        return np.moveaxis(np.asarray(total), -2, 0)

    def shares(self, designs: Sequence[Design], position: int | slice = slice(None)) -> Floats:
        """(segment, design, alternative, draw), or without the alternative if it is given."""
        return self.average(lambda piece: [piece.probabilities(design)[position] for design in designs])

    def slopes(self, long_run: bool) -> tuple[Floats, Floats]:
        """The shares (segment, j, draw), and ∂Sⱼ/∂pₖ as (segment, j, k, draw), for the products k that have a price."""
        if self.rule.name == FIRST_CHOICE:
            raise ModelError('First choices jump with price, and have no derivative. Use rule="logit", or a curve.')
        size = len(self.respondents.weights) * self.respondents.n_draws * len(self.product_set.labels) ** 2
        require_memory(32 * size, "Every product's effect on every other", "Use fewer draws=, segments or products.")
        product_set, (steps, slope) = self.product_set, self.product_set.price_steps()
        if not product_set.has_state and self.nest is None and len(self.situations.chances) == 1:
            shares, slopes = self._logit_slopes(self.rule.exponent * slope.plain)
            return shares, slopes.take(product_set.priced, axis=2)

        def differences(piece: Piece) -> Iterator[Floats]:
            held = piece.state(piece.offer(product_set.design)) if product_set.has_state and not long_run else None
            for k in product_set.priced:
                step = steps[k] * (np.arange(len(steps)) == k)[:, None]
                up, down = (
                    Design(*(base + change * rate for base, rate in zip(product_set.design, slope, strict=True)))
                    for change in (step, -step)
                )
                above, below = (
                    piece.probabilities(design) if held is None else piece.offer(design).probabilities(held)
                    for design in (up, down)
                )
                yield (above - below) / (2 * steps[k])

        slopes = self.average(lambda piece: list(differences(piece))).swapaxes(1, 2)
        return self.shares([product_set.design])[:, 0], slopes

    def _logit_slopes(self, slope: Floats) -> tuple[Floats, Floats]:
        """The means of Pⱼ and of bₖ Pⱼ (1{j = k} − Pₖ), with bₖ the derivative of k's utility by its price."""
        size, n_draws = len(self.product_set.labels), self.respondents.n_draws
        total, shares = np.zeros((len(self.respondents.weights), n_draws, size, size)), np.zeros(1)
        for piece in self.pieces(size // 6 + 1):  # fewer units would not repay a pass over the total
            chances = piece.probabilities(self.product_set.design)
            shares, pulls = shares + piece.units.part_of_mean(chances), piece.utility(slope)
            pulls *= chances
            pulls *= piece.units.factors
            pulls = np.ascontiguousarray(pulls.T)
            by_draw, step = np.ascontiguousarray(chances.transpose(2, 0, 1)), max(2**16 // size**2, 1)
            for segment_total, weights in zip(total, piece.units.weights, strict=True):
                for at in (slice(first, first + step) for first in range(0, n_draws * weights.any(), step)):
                    segment_total[at] -= (by_draw[at] * weights) @ pulls[at]
        # Shares add up to 1, which gives each own effect without the cancellation in 1 − P.
        diagonal = np.arange(size)
        total[..., diagonal, diagonal] = 0
        total[..., diagonal, diagonal] = -total.sum(axis=-2)
        return shares.swapaxes(0, 1), np.moveaxis(total, 1, -1)

    def path(self, designs: Sequence[Design]) -> Floats:
        """(segment, period, alternative, draw), from the state that the products' own design gives."""

        def follow(piece: Piece) -> Iterator[Floats]:
            distinct = {id(design): design for design in (self.product_set.design, *designs)}
            offers = {key: piece.offer(design) for key, design in distinct.items()}
            state = piece.state(offers[id(self.product_set.design)])
            for design in designs:
                yield offers[id(design)].probabilities(state)
                state = offers[id(design)].next_state(state)

        return self.average(lambda piece: list(follow(piece)))

    def money_values(self, gain: Floats, slope: Floats, levels: Sequence[float]) -> Floats:
        """Quantiles over units of −gain/slope, and then the share with a slope above zero: (segment, row, draw).

        Both are (kind of unit, 1, term).
        """
        ratios, factors, positive = [], [], []
        for piece in self.pieces():
            utility_slope = piece.utility(slope)[0]
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios.append(np.nan_to_num(-piece.utility(gain)[0] / utility_slope))
            factors.append(piece.units.factors)
            positive.append(piece.units.part_of_mean(utility_slope > 0))
        values, weights = np.vstack(ratios), self.respondents.weights
        order = np.argsort(values, axis=0)
        values, result = np.take_along_axis(values, order, axis=0), []
        ordered = np.take_along_axis(np.vstack(factors), order, axis=0)
        for weight, share in zip(weights, np.sum(positive, axis=0), strict=True):
            below = np.cumsum(weight[order] * ordered, axis=0)
            at = np.array([(below < level - 1e-12).sum(axis=0) for level in levels])
            result.append([*np.take_along_axis(values, at, axis=0), share])
        return np.array(result)
