"""The Markov chain of a unit's last choice, in plain NumPy.

In state k, alternative j is chosen with probability eⱼ/Dₖ, or fₖ/Dₖ if j = k, where Dₖ = fₖ + Σ_{j≠k} eⱼ. Choosing
the outside alternative keeps the state. At a fixed offer the chain is reversible, and settles at πₖ ∝ eₖ Dₖ.
"""

import numpy as np

from econbayes.arrays import Flags, Floats

_SMALLEST_LOG = -340.0  # the product of two such odds is still a number


class Offer:
    """Alternatives run along the first axis of every array, and units or draws along the others.

    A `state` is a distribution over the alternatives. What it lacks of 1 is the chance that none of them is the state.

    Args:
        plain: The utilities; −∞ for an alternative that is not on offer.
        loyal: Each alternative's utility when it is the state.
        can_be_state: False for the outside alternative.
    """

    def __init__(self, plain: Floats, loyal: Floats, can_be_state: Flags) -> None:
        largest = np.maximum(plain.max(axis=0), loyal.max(axis=0))
        self._plain, self._loyal = (np.exp(np.maximum(utility - largest, _SMALLEST_LOG)) for utility in (plain, loyal))
        self._odds = self._loyal + _sum_of_others(self._plain)
        self._inside = can_be_state.reshape(-1, *[1] * (plain.ndim - 1))

    def steady_state(self) -> Floats:
        weights = self._plain * self._odds * self._inside
        return np.asarray(weights / (weights.sum(axis=0) + 1e-305))

    def probabilities(self, state: Floats) -> Floats:
        weighted, stateless = self._over_odds(state)
        return np.asarray(self._plain * (_sum_of_others(weighted) + stateless) + self._loyal * weighted)

    def next_state(self, state: Floats) -> Floats:
        """After a choice that is not seen."""
        staying = state * (self._plain * ~self._inside).sum(axis=0) / self._odds
        return np.asarray((self.probabilities(state) + staying) * self._inside)

    def state_given_outside(self, state: Floats) -> Floats:
        """After the outside alternative was chosen, which is likelier in some states than in others."""
        weighted, stateless = self._over_odds(state)
        return np.asarray(weighted / (weighted.sum(axis=0) + stateless))

    def _over_odds(self, state: Floats) -> tuple[Floats, Floats]:
        """Each state's chance over its Dₖ, and the chance of no state over Σe."""
        rest = 1 - state.sum(axis=0)
        return state / self._odds, np.where(rest > 1e-12, rest, 0) / self._plain.sum(axis=0)


def _sum_of_others(values: Floats) -> Floats:
    """From both ends, since subtracting a favourite from the whole would lose the others."""
    result, before, after = np.empty_like(values), np.zeros(values.shape[1:]), np.zeros(values.shape[1:])
    for j in range(len(values)):
        result[j] = before
        before += values[j]
    for j in reversed(range(len(values))):
        result[j] += after
        after += values[j]
    return result
