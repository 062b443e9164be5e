"""What every model offers: its parameters and their priors, its likelihood, and simulation."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import generator, whole_number
from econbayes.arrays import Array, Floats, Integers
from econbayes.data.stored_panel import StoredPanel
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit, Fittable, TableColumn
from econbayes.inference.sampler import Arrays, Layout, Quantity, distinct_draws
from econbayes.models.arviz_groups import arviz_groups
from econbayes.models.parameters import Parameters
from econbayes.models.population.hierarchy import Hierarchy

Pointwise = Iterator[tuple[Array | slice, Floats]]  # some rows of `observed`, and their log likelihoods (row, draw)
PREDICTIVE_DRAWS = 4000
INTEGRATED_DRAWS = 500  # each costs every unit a Cholesky factor


def predictive_draws(n_rows: int) -> int:
    """Beyond 5,000 rows each gets fewer, down to a quarter."""
    return int(np.clip(5000 * PREDICTIVE_DRAWS // max(n_rows, 1), PREDICTIVE_DRAWS // 4, PREDICTIVE_DRAWS))


class SmoothPosterior(NamedTuple):
    """A log density over z, which is of order 1 near its peak. The named parameters are origin + transform · z."""

    names: list[str]
    origin: Floats
    transform: Floats
    log_density: Callable[[Floats], float]
    widen: Callable[[Floats, Floats], Floats] = lambda mode, root: root  # of the named parameters, for clusters


class Simulation(NamedTuple):
    data: Any  # of the kind that the model takes
    truth: xr.Dataset


class Model(Fittable):
    """A table, a likelihood, and blocks of parameters with their priors.

    Attributes:
        hierarchy: The units and their population, if coefficients vary by unit.
    """

    measure = "continuous"  # likelihoods can be compared only where this is the same
    pointwise_draws = 4000  # as many as `log_likelihoods` can afford
    has_exact_evidence = False
    hierarchy: Hierarchy | None = None
    _stored: StoredPanel[Any] | None = None

    def __copy__(self) -> Self:
        """A copy is about to get other data than a file's."""
        result = object.__new__(type(self))
        result.__dict__.update(self.__dict__, _stored=None)
        return result

    @property
    def reads_in_pieces(self) -> bool:
        """Whether the data stay in a large file. Whatever needs all their rows at once then has to load them."""
        return self._stored is not None

    @property
    def parameters(self) -> list[Parameters]:
        """The population's block, and then any of the family's. The methods below go by them."""
        return [self.hierarchy] if self.hierarchy else []

    @property
    def layout(self) -> Layout:
        return reduce(Layout.joined, (block.layout for block in self.parameters))

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        return (quantity for block in self.parameters for quantity in block.quantities(posterior))

    def mode_markers(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        return self.hierarchy.population.mode_markers(posterior) if self.hierarchy else iter(())

    def prior_table(self) -> pd.DataFrame:
        """The resolved priors, in the user's units."""
        return pd.concat([block.prior_table() for block in self.parameters])

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return {key: density for block in self.parameters for key, density in block.log_priors(draws).items()}

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        """Every parameter, latent ones too: those `given`, and the rest from the prior."""
        (population, *others), rest, drawn = self.parameters, dict(given), dict[str, Array]()
        n_units = len(self.hierarchy.unit_ids) if self.hierarchy else 0
        for block in others:
            drawn |= block.draw(rng, {name: rest.pop(name) for name in block.layout.posterior if name in rest}, n_units)
        return drawn | dict(population.draw(rng, {name: rest[name] for name in rest if name not in drawn}, n_units))

    def label_parameters(self, parameters: Arrays) -> xr.Dataset:
        """Those of `draw_parameters` that a user knows."""
        return reduce(xr.Dataset.assign, (block.label(parameters) for block in self.parameters))

    def without_units(self) -> Self:
        """For quick draws of the population alone."""
        result = copy.copy(self)
        result.hierarchy = self.hierarchy and self.hierarchy.of_units(np.arange(0))
        return result

    def table_column(self) -> TableColumn:
        return TableColumn({f"coef[{term}]": term for term in self.layout.coords.get("term", [])})

    @property
    def unstated_priors(self) -> list[str]:
        """The keys whose prior is improper, or in any part a default."""
        raise ModelError(f"A {self.name} has no marginal likelihood that we can compute. Use leave-one-out.")

    def log_prior_density(self, draws: Arrays) -> Floats:
        """Of all the posterior's variables, with its constant."""
        return np.asarray(np.sum(list(self.log_priors(draws).values()), axis=0))

    @abstractmethod
    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        """At `conditional_draws`."""

    def conditional_draws(self, fit: Fit, most: int) -> Arrays:
        """Up to so many, as `log_likelihoods` takes them."""
        return distinct_draws(fit.unit_posterior if fit.has_units else fit.posterior, most)

    def observed_units(self) -> Integers | None:
        """A code for the unit of each row of `observed`, where some unit has several outcomes."""
        return None

    @property
    def integrated_draws(self) -> int:
        """As many as `population_log_likelihoods` can afford."""
        return self.hierarchy.population.affordable(INTEGRATED_DRAWS) if self.hierarchy else self.pointwise_draws

    def population_log_likelihoods(self, fit: Fit, most: int) -> Pointwise:
        """At up to `most` draws, with any parameters of the units integrated out. One row then stands for its unit."""
        return self.log_likelihoods(distinct_draws(fit.posterior, most))

    def arviz_groups(self, fit: Fit, wanted: Collection[str]) -> Mapping[str, xr.Dataset]:
        return arviz_groups(self, fit, wanted)

    def simulate(self, truth: Mapping[Any, Any] | None = None, seed: int | None = None) -> Simulation:
        """New outcomes for the model's own rows.

        `truth` fixes parameters under the names that they have in `fit.posterior`, of which one draw will serve. The
        rest are drawn from the prior. Returns `data`, ready for a new model, and `truth`, with every parameter.
        """
        rng = generator(seed)
        parameters = self.draw_parameters(rng, {} if truth is None else truth)
        return Simulation(self.with_simulated_outcomes(parameters, rng).data(), self.label_parameters(parameters))

    def prior_predictive(self, draws: int = 200, seed: int | None = None) -> xr.DataArray:
        """Outcomes (draw, row, …) for the model's own rows, each draw from new parameters out of the prior."""
        rng, count = generator(seed), whole_number("draws", draws, 1)
        models = (self.with_simulated_outcomes(self.draw_parameters(rng, {}), rng) for _ in range(count))
        return xr.concat([model.observed() for model in models], "draw", join="override")

    @abstractmethod
    def observed(self) -> xr.DataArray:
        """The outcomes, in the order of the data's rows."""

    @abstractmethod
    def data(self) -> Any:
        """The data with those outcomes, in a form that builds this model again."""

    @abstractmethod
    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        """This model, with the same prior and design, but outcomes drawn from the likelihood."""

    def log_likelihood(self, parameters: Arrays) -> float:
        """In plain NumPy and the user's units, so that it is a check on the kernels."""
        draws = {str(name): variable.values[None] for name, variable in self.label_parameters(parameters).items()}
        return float(sum(values.sum() for _, values in self.log_likelihoods(draws)))

    def __repr__(self) -> str:
        table = self.prior_table().to_string(float_format="{:.4g}".format, na_rep="")
        return f"{self.title()}\n\nPriors, in the data's units:\n{table}"

    def smooth_posterior(self) -> SmoothPosterior:
        raise ModelError(f"This {self.name} has no smooth posterior of a few parameters to approximate. Use fit().")
