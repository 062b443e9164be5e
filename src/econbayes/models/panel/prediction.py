"""Draws of the index in rows of known units, from their own draws, and of new ones, from the population."""

from collections.abc import Callable

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, spread_draws, spread_positions
from econbayes.inference.summaries import filled_out
from econbayes.models.population.hierarchy import Hierarchy


def joint_draws(fit: Fit, count: int) -> Arrays:
    """Of the population, and at the same sweeps of the units, under names such as `unit_coef`."""
    units = spread_draws(fit.unit_posterior, count)
    population = spread_draws(fit.posterior.sel(draw=fit.unit_posterior["draw"]), count)
    return population | {f"unit_{name}": values for name, values in units.items()}


def index_of_units(hierarchy: Hierarchy, draws: Arrays, matrix: Floats, units: Integers) -> tuple[Floats, Arrays]:
    """(row, draw) at `joint_draws`, and the rows' units' other parameters."""
    held = hierarchy.held
    index = np.delete(matrix, held, axis=1) @ np.delete(draws["coef"], held, axis=1).T
    index += np.einsum("rk,drk->rd", matrix[:, held], draws["unit_coef"][:, units])
    others = {
        name[5:]: values[:, units].T
        for name, values in draws.items()
        if name.startswith("unit_") and name != "unit_coef"
    }
    return index, others


class UnitPredictor:
    """`position` has each unit's in the fit, or −1, and `covariates` those of the new ones.

    Attributes:
        draws: Of the population. They are at the sweeps of the known units' draws, if there are enough of those.
    """

    def __init__(
        self,
        fit: Fit,
        hierarchy: Hierarchy,
        position: Integers,
        covariates: Floats,
        count: int,
        rng: np.random.Generator,
        draw_others: Callable[[np.random.Generator, Arrays, int], Arrays],
    ) -> None:
        self._hierarchy, self._position, self._covariates, self._count = hierarchy, position, covariates, count
        self._stored = joint_draws(fit, fit.unit_posterior.sizes["chain"] * fit.unit_posterior.sizes["draw"])
        self._at = None if fit.has_few_unit_draws else spread_positions(fit.unit_posterior, count)
        shared = fit.posterior if fit.has_few_unit_draws else fit.posterior.sel(draw=fit.unit_posterior["draw"])
        self.draws, self._entropy, self._draw_others = (
            spread_draws(shared, count),
            int(rng.integers(2**62)),
            draw_others,
        )
        self._components = hierarchy.population.components_of(self.draws)

    def _to_count(self, values: Floats) -> Floats:
        if self._at is not None:
            return values[:, self._at]
        return (many := filled_out(values.T).T)[:, np.arange(self._count) % many.shape[1]]

    def index(self, matrix: Floats, units: Integers) -> tuple[Floats, Arrays]:
        """(row, draw), and the units' other parameters, which are all positive."""
        index, others = index_of_units(self._hierarchy, self._stored, matrix, self._position[units])
        # Only the index's distance from the cutpoints is well determined.
        before, after = (
            draws["cutpoints"][:, 0] if "cutpoints" in draws else 0 for draws in (self._stored, self.draws)
        )
        index = self._to_count(index - before) + after
        others = {name: np.exp(self._to_count(np.log(values))) for name, values in others.items()}
        for unit in np.unique(units[self._position[units] < 0]):
            rng = np.random.default_rng([self._entropy, unit])  # the same in every piece of the rows
            for name, values in self._draw_others(rng, self.draws, self._count).items():
                others[name][units == unit] = values
            coef = self._hierarchy.population.natural(self._components.draw(rng, self._covariates[unit]))
            index[units == unit] = matrix[units == unit] @ coef.T
        return index, others
