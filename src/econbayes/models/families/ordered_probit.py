"""The ordered probit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import block_diag

from econbayes.arguments import Missing
from econbayes.arrays import Floats
from econbayes.data.columns import label_array, label_text
from econbayes.data.formulas.coding import term_keys
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.reading import Source
from econbayes.data.outcomes import MOST_CATEGORIES, with_ranks
from econbayes.data.rows import Rows
from econbayes.data.scaling import linear_map
from econbayes.errors import DataError, ModelError
from econbayes.inference.sampler import Arrays, Chain, Layout, Start
from econbayes.kernels.jit.compiling import PluginKernel
from econbayes.kernels.jit.simd import WIDTH, Lanes, equal, total, where, zero_like
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.kernels.math.special import normal_interval
from econbayes.models.family import Extras, Family
from econbayes.models.hmc_sampler import Conversion
from econbayes.models.index_model import IndexModel
from econbayes.models.index_sampler import index_chains
from econbayes.models.orthants import log_normal_mass
from econbayes.models.panel.random_effects import RandomEffects
from econbayes.models.parameters import Parameters
from econbayes.models.robust.sampling_design import Options
from econbayes.models.row_model import RowModel
from econbayes.models.truth import read_truth
from econbayes.priors.resolved import ResolvedNormal, check_keys, resolve_normal

_CUTPOINT_SD = 10.0
_ATTEMPTS = 10_000
_FAR = 1e6  # an end beyond the first or the last cutpoint


def log_density(index: Lanes, outcome: Lanes, extra: Extra) -> tuple[Lanes, Lanes]:
    """Where all lanes have the same category, it looks at no cutpoint but that one's."""
    cutpoints, category = extra.values, int(total(outcome) / WIDTH)
    is_alike = total((outcome - category) * (outcome - category)) == 0
    first, end = (max(category - 1, 0), min(category + 1, len(cutpoints))) if is_alike else (0, len(cutpoints))
    lower, upper = zero_like(index) - _FAR, zero_like(index) + _FAR
    for cut in range(first, end):
        lower = where(equal(outcome, cut + 1), cutpoints[cut] - index, lower)
        upper = where(equal(outcome, cut), cutpoints[cut] - index, upper)
    mirrored = lower + upper >= 0.0
    lower, upper = where(mirrored, 0.0 - upper, lower), where(mirrored, 0.0 - lower, upper)
    density, at_lower, at_upper = normal_interval(lower, upper, end - first > 1)
    below, above = where(mirrored, at_upper, at_lower), where(mirrored, at_lower, at_upper)
    for cut in range(first, end if extra.wanted else first):
        slope = where(equal(outcome, cut), above, where(equal(outcome, cut + 1), 0.0 - below, 0.0))
        extra.gradient[cut] += extra.weight * slope
    return density, below - above


class OrderedProbitFamily(Family):
    kernel, coef_sd, has_cutpoints = PluginKernel(log_density), 6.0, True

    def __init__(self, order: Sequence[object] | None = None) -> None:
        self._order, self._labels, self._values = order, None, np.zeros(0)

    def with_numbers(self, outcome: Formula, frame: pd.DataFrame) -> pd.DataFrame:
        frame, self._labels = with_ranks(outcome, frame, self._order)  # type: ignore[assignment]
        return frame

    def learn(self, name: str, values: Floats, rows: Rows) -> list[str]:
        self._values = np.unique(values)
        if not 2 <= len(self._values) <= MOST_CATEGORIES:
            raise DataError(
                f"The outcome {name!r} has {len(self._values):,} different values, and an ordered probit takes "
                f"from 2 to {MOST_CATEGORIES}. Check the column, or fit a Regression."
            )
        numbers = [int(value) if value.is_integer() else value for value in self._values.tolist()]
        self.categories = [label_text(self._labels[number]) for number in numbers] if self._labels else numbers
        return []

    def coded(self, values: Floats) -> Floats:
        """A restored family with labels has no values, but is given all rows at once."""
        return np.searchsorted(self._values if len(self._values) else np.unique(values), values).astype(float)

    @property
    def cutpoint_names(self) -> list[str]:
        return [f"{low}|{high}" for low, high in pairwise(self.categories)]

    def margins(self, columns: Floats, outcome: Floats, by_row: Arrays) -> Floats:
        size, rank = len(self.categories) - 1, outcome[:, 0].astype(int)
        slopes, cuts = columns * (np.arange(columns.shape[1]) > 0), np.eye(size + 1, size)
        return np.vstack(
            [np.hstack([-slopes, cuts[rank]])[rank < size], np.hstack([slopes, -cuts[rank - 1]])[rank > 0]]
        )

    @property
    def parameters(self) -> list[Parameters]:
        return [Cutpoints(self.cutpoint_names)]

    def extras(self, tally: Floats, unit: float) -> Extras:
        counts = np.bincount(tally[:, 0].astype(int), tally[:, 1], len(self.categories)) + 0.5
        cutpoints = special.ndtri(counts.cumsum()[:-1] / counts.sum())
        return Extras(
            "cutpoints", start=np.append(cutpoints[0], np.log(np.diff(cutpoints))), precision=_CUTPOINT_SD**-2
        )

    def facts(self) -> dict[str, str]:
        return {"Categories": " < ".join(map(str, self.categories))}

    def to_record(self) -> dict[str, Any]:
        return {"categories": self.categories}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.categories = record["categories"]
        self._values = np.array([value for value in self.categories if not isinstance(value, str)], dtype=float)

    def averaged(self, index: Floats, sd: Floats, draws: Arrays, kind: str | None) -> Floats:
        gaps = (draws["cutpoints"].T[:, None] - index) / np.sqrt(1 + sd**2)
        return np.diff(special.ndtr(gaps), axis=0, prepend=0, append=1)

    def mean(self, index: Floats, draws: Arrays) -> Floats:
        """Each category's probability, along a first axis."""
        return self.averaged(index, np.zeros(1), draws, None)

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        edges, rank = np.pad(draws["cutpoints"], [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf)).T, outcome[:, 0]
        return log_normal_mass(edges[rank.astype(int)] - index, edges[rank.astype(int) + 1] - index)

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        latent = index + rng.standard_normal(index.shape)
        return np.asarray((draws["cutpoints"].T[:, None] < latent).sum(axis=0), dtype=float)


@dataclass(frozen=True)
class Cutpoints(Parameters):
    """With a hierarchical model's prior, in which the intercept stands for the first."""

    names: list[str]

    @property
    def layout(self) -> Layout:
        return Layout({"cutpoint": label_array(self.names)}, {"cutpoints": ("cutpoint",)})

    def prior_table(self) -> pd.DataFrame:
        names = [f"cutpoints[{name}] above the first" for name in self.names[1:]]
        return pd.DataFrame({"half-normal scale": _CUTPOINT_SD}, names)

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return {"cutpoints": -(((draws["cutpoints"] - draws["cutpoints"][:, :1]) / _CUTPOINT_SD) ** 2).sum(axis=1) / 2}

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        above = np.sort(np.abs(rng.normal(0, _CUTPOINT_SD, len(self.names) - 1)))
        cutpoints = read_truth(given, self.layout).get("cutpoints", np.append(0.0, above))
        return {"cutpoints": _rising(cutpoints)}


def _rising(cutpoints: Floats) -> Floats:
    if (np.diff(cutpoints) <= 0).any():
        raise ModelError("The cutpoints must rise. Give true ones that do, or a prior under which they may.")
    return cutpoints


class OrderedProbit(IndexModel):
    """P(y ≤ category j) = Φ(cutpointⱼ − x′β). There is no intercept, and every cutpoint is free.

    The sampler is that of `Probit`, on β, the first cutpoint and the logs of the gaps to the others.

    Args:
        formula: Such as "rating ~ age + education". The outcome holds numbers or an ordered categorical.
        data: A pandas or polars frame, or a path.
        order: For an outcome of text, its values from the lowest to the highest.
        prior: Maps "coef" and "cutpoints" to a `Normal` or to `Flat`. That of the cutpoints is held to their order.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
        options: As in `Probit`.

    Attributes:
        categories: Those that occur, in order. `observed` and the predictive draws give positions among them.
    """

    family: OrderedProbitFamily = OrderedProbitFamily()

    def __init__(
        self,
        formula: str,
        data: Source,
        order: Sequence[object] | None = None,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
        **options: Unpack[Options],
    ) -> None:
        self.family, stated = OrderedProbitFamily(order), check_keys(prior, ["coef", "cutpoints"])
        self._learn_index(formula, data, stated, missing, options)
        design, root = self._designs[0], self._default_root()
        slopes_root = root[1:, 1:]
        default = ResolvedNormal(np.zeros(len(slopes_root)), slopes_root)
        keys = term_keys(design.blocks, design.names)[1:]
        self._coef = resolve_normal("coef", stated.get("coef"), default, keys).without_conjugacy("OrderedProbit")
        size = len(self.categories) - 1
        default = ResolvedNormal(np.zeros(size), _CUTPOINT_SD * np.eye(size))
        keys = [[name] for name in self.family.cutpoint_names]
        self._cutpoints = resolve_normal("cutpoints", stated.get("cutpoints"), default, keys).without_conjugacy(
            "OrderedProbit"
        )
        # By default the prior is on the cutpoints at a typical row, which no column's origin can move.
        self._centre = -np.linalg.solve(slopes_root.T, root[0, 1:]) * ("cutpoints" not in stated)
        self._check_separation()

    @classmethod
    def _with_unit_effects(
        cls, formula: str, data: Source, order: Sequence[object] | None = None, *arguments: Any, **options: Any
    ) -> RowModel:
        return RandomEffects(cls.__name__, OrderedProbitFamily(order), formula, data, *arguments, **options)

    @property
    def categories(self) -> list[Any]:
        return self.response_labels

    @property
    def terms(self) -> list[str]:
        return self._designs[0].names[1:]

    def prior_table(self) -> pd.DataFrame:
        names = [
            f"cutpoints[{name}]{', at the average row' * bool(self._centre.any())}"
            for name in self.family.cutpoint_names
        ]
        cutpoints = pd.DataFrame({"mean": self._cutpoints.mean, "sd": self._cutpoints.sd}, names)
        return pd.concat([self.parameters[0].prior_table(), cutpoints])

    def start_chains(self, start: Start) -> Sequence[Chain]:
        slopes_transform, size, count = self._transform[1:, 1:], len(self.terms), len(self.categories) - 1
        # The sampler's columns are centred, so its cutpoints are those at the average row.
        transform = block_diag(slopes_transform, np.eye(count))
        transform[size:, :size] = -self._transform[0, 1:]
        for_prior = transform - np.pad(np.tile(self._centre @ slopes_transform, (count, 1)), [(size, 0), (0, count)])
        whitener = block_diag(self._coef.whitener, self._cutpoints.whitener) @ for_prior
        mean = np.linalg.solve(for_prior, np.r_[self._coef.mean, self._cutpoints.mean])

        rows = self._index_rows(self._matrix @ self._transform[:, 1:])
        extras = rows.extras()

        def to_user(draws: Floats) -> Arrays:
            values = linear_map(np.hstack([draws[:, :size], extras.to_user(draws[:, size:])["cutpoints"]]), transform)
            return {"coef": values[:, :size], "cutpoints": values[:, size:]}

        def from_user(parameters: Arrays) -> Floats:
            values = np.linalg.solve(transform, np.r_[parameters["coef"], parameters["cutpoints"]])
            return np.append(values[:size], extras.from_user({"cutpoints": values[size:]}))

        prior, guess = (mean.astype(float), whitener.T @ whitener), np.append(np.zeros(size), extras.start)
        return index_chains(rows, prior, extras, guess, Conversion(to_user, from_user), start)

    def index_coefficients(self, draws: Arrays) -> Floats:
        return np.pad(draws["coef"], [(0, 0), (1, 0)])

    @cached_property
    def _log_share_in_order(self) -> float:
        """Of the cutpoints' normal prior."""
        from scipy.stats import multivariate_normal

        prior, steps = self._cutpoints, np.diff(np.eye(len(self._cutpoints.mean)), axis=0)
        if prior.flat or prior.is_exchangeable:
            return -math.lgamma(len(prior.mean) + 1)
        root = steps @ prior.root
        return float(multivariate_normal(-steps @ prior.mean, root @ root.T, seed=0).logcdf(np.zeros(len(steps))))

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        density = self._cutpoints.log_density(draws["cutpoints"] - (draws["coef"] @ self._centre)[:, None])
        return self.parameters[0].log_priors(draws) | {"cutpoints": density - self._log_share_in_order}

    @property
    def unstated_priors(self) -> list[str]:
        return super().unstated_priors + ["cutpoints"] * (not self._cutpoints.stated)

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        parameters = read_truth(given, self.layout)
        parameters = parameters if "coef" in given else parameters | {"coef": self._coef.draw(rng)}
        for _ in range(_ATTEMPTS * ("cutpoints" not in given)):
            drawn = self._cutpoints.draw(rng) + parameters["coef"] @ self._centre
            parameters["cutpoints"] = np.sort(drawn) if self._cutpoints.is_exchangeable else drawn
            if (np.diff(parameters["cutpoints"]) > 0).all():
                break
        return parameters | {"cutpoints": _rising(parameters["cutpoints"])}

    def to_record(self) -> dict[str, Any]:
        more = {
            "cutpoints": self._cutpoints.to_record(),
            "centre": self._centre.tolist(),
        }
        return super().to_record() | more

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._cutpoints, self._centre = ResolvedNormal.from_record(record["cutpoints"]), np.array(record["centre"])
