"""The ordered probit."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special
from scipy.linalg import block_diag

from econbayes.arguments import Missing
from econbayes.arrays import Floats
from econbayes.data.columns import label_array, label_text
from econbayes.data.formulas.coding import term_keys
from econbayes.data.formulas.formula import split_equation
from econbayes.data.io.reading import Source, read_table
from econbayes.data.outcomes import MOST_CATEGORIES, with_ranks
from econbayes.data.scaling import linear_map
from econbayes.errors import DataError, ModelError
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Layout, Quantity, quantities_of, spread_draws
from econbayes.inference.summaries import interval
from econbayes.kernels.jit.compiling import PluginKernel
from econbayes.kernels.jit.simd import WIDTH, Lanes, total, where
from econbayes.kernels.likelihoods.rows import Extra
from econbayes.kernels.math.special import normal_interval
from econbayes.models.family import Family
from econbayes.models.hmc_sampler import Conversion
from econbayes.models.index_model import IndexModel
from econbayes.models.model import PREDICTIVE_DRAWS
from econbayes.models.orthants import log_normal_mass
from econbayes.models.truth import read_truth
from econbayes.priors.resolved import ResolvedNormal, check_keys, resolve_normal

_CUTPOINT_SD = 10.0
_ATTEMPTS = 10_000


def log_density(index: Lanes, outcome: Lanes, extra: Extra, exactly: bool) -> tuple[Lanes, Lanes]:
    """All lanes have the same category."""
    cutpoints, category = extra.values, int(total(outcome) / WIDTH)
    if category == 0 or category == len(cutpoints):
        sign, cut = (-1.0, 0) if category == 0 else (1.0, category - 1)
        density, _, slope = normal_interval(index, sign * (index - cutpoints[cut]), category < 0, exactly)
        slope *= sign
        extra.gradient[cut] -= extra.weight * slope
        return density, slope
    lower, upper = cutpoints[category - 1] - index, cutpoints[category] - index
    mirrored = lower + upper >= 0.0
    lower, upper = where(mirrored, 0.0 - upper, lower), where(mirrored, 0.0 - lower, upper)
    density, first, second = normal_interval(lower, upper, category > 0, exactly)
    below, above = where(mirrored, second, first), where(mirrored, first, second)
    extra.gradient[category - 1] -= extra.weight * below
    extra.gradient[category] += extra.weight * above
    return density, below - above


class OrderedProbitFamily(Family):
    kernel, coef_sd, is_categorical = PluginKernel(log_density), 6.0, True

    def mean(self, index: Floats, draws: Arrays) -> Floats:
        """Each category's probability, along a first axis."""
        return np.diff(special.ndtr(draws["cutpoints"].T[:, None] - index), axis=0, prepend=0, append=1)

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        edges, rank = np.pad(draws["cutpoints"], [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf)).T, outcome[:, 0]
        return log_normal_mass(edges[rank.astype(int)] - index, edges[rank.astype(int) + 1] - index)

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        latent = index + rng.standard_normal(index.shape)
        return np.asarray((draws["cutpoints"].T[:, None] < latent).sum(axis=0), dtype=float)


class OrderedProbit(IndexModel):
    """P(y ≤ category j) = Φ(cutpointⱼ − x′β). There is no intercept, and every cutpoint is free.

    The sampler is that of `Probit`, on β, the first cutpoint and the logs of the gaps to the others.

    Args:
        formula: Such as "rating ~ age + education". The outcome holds numbers or an ordered categorical.
        data: A pandas or polars frame, or a path.
        order: For an outcome of text, its values from the lowest to the highest.
        prior: Maps "coef" and "cutpoints" to a `Normal` or to `Flat`. That of the cutpoints is held to their order.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.

    Attributes:
        categories: Those that occur, in order. `observed` and the predictive draws give positions among them.
    """

    family = OrderedProbitFamily()

    def __init__(
        self,
        formula: str,
        data: Source,
        order: Sequence[object] | None = None,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
    ) -> None:
        stated, (left, right) = check_keys(prior, ["coef", "cutpoints"]), split_equation(formula)
        frame, self._labels = with_ranks(left, read_table(data), order)
        right.intercept = True  # so that a factor loses a level; the cutpoints then stand in for it
        self._learn_index(left, right, frame, missing)
        design, root = self._designs[0], self._default_root()
        slopes_root = root[1:, 1:]
        default = ResolvedNormal(np.zeros(len(slopes_root)), slopes_root)
        keys = term_keys(design.blocks, design.names)[1:]
        self._coef = resolve_normal("coef", stated.get("coef"), default, keys).without_conjugacy("OrderedProbit")
        size = len(self.categories) - 1
        default = ResolvedNormal(np.zeros(size), _CUTPOINT_SD * np.eye(size))
        keys = [[name] for name in self._cutpoint_names]
        self._cutpoints = resolve_normal("cutpoints", stated.get("cutpoints"), default, keys).without_conjugacy(
            "OrderedProbit"
        )
        # By default the prior is on the cutpoints at a typical row, which no column's origin can move.
        self._centre = -np.linalg.solve(slopes_root.T, root[0, 1:]) * ("cutpoints" not in stated)
        standard, rank, cuts = self._matrix @ self._transform, self._observed[:, 0].astype(int), np.eye(size + 1, size)
        standard[:, 0] = 0
        margins = [np.hstack([-standard, cuts[rank]])[rank < size], np.hstack([standard, -cuts[rank - 1]])[rank > 0]]
        self._check_separation(np.vstack(margins))

    def _check_outcomes(self) -> None:
        values = np.unique(self.rows.matrix(self._responses))
        if not 2 <= len(values) <= MOST_CATEGORIES:
            raise DataError(
                f"The outcome {self.outcomes[0]!r} has {len(values):,} different values, and an ordered probit takes "
                f"from 2 to {MOST_CATEGORIES}. Check the column, or fit a Regression."
            )
        numbers = [int(value) if value.is_integer() else value for value in values.tolist()]
        self.categories = [label_text(self._labels[number]) for number in numbers] if self._labels else numbers

    def facts(self) -> dict[str, str]:
        return super().facts() | {"Categories": " < ".join(map(str, self.categories))}

    @cached_property
    def _observed(self) -> Floats:
        return np.unique(self.rows.matrix(self._responses), return_inverse=True)[1].reshape(-1, 1).astype(float)

    @property
    def terms(self) -> list[str]:
        return self._designs[0].names[1:]

    @property
    def _cutpoint_names(self) -> list[str]:
        return [f"{low}|{high}" for low, high in pairwise(self.categories)]

    @property
    def layout(self) -> Layout:
        cutpoints = Layout({"cutpoint": label_array(self._cutpoint_names)}, {"cutpoints": ("cutpoint",)})
        return super().layout.joined(cutpoints)

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        return itertools.chain(super().quantities(posterior), quantities_of(posterior["cutpoints"]))

    def label_parameters(self, parameters: Arrays) -> xr.Dataset:
        return self.layout.label(parameters, self.layout.posterior)

    def prior_table(self) -> pd.DataFrame:
        names = [
            f"cutpoints[{name}]{', at the average row' * bool(self._centre.any())}" for name in self._cutpoint_names
        ]
        cutpoints = pd.DataFrame({"mean": self._cutpoints.mean, "sd": self._cutpoints.sd}, names)
        return pd.concat([super().prior_table(), cutpoints])

    def _sampler_setup(self) -> tuple[Floats, tuple[Floats, Floats, Floats], Floats, Conversion]:
        slopes_transform, size, count = self._transform[1:, 1:], len(self.terms), len(self.categories) - 1
        # The sampler's columns are centred, so its cutpoints are those at the average row.
        transform = block_diag(slopes_transform, np.eye(count))
        transform[size:, :size] = -self._transform[0, 1:]
        for_prior = transform - np.pad(np.tile(self._centre @ slopes_transform, (count, 1)), [(size, 0), (0, count)])
        whitener = block_diag(self._coef.whitener, self._cutpoints.whitener) @ for_prior
        mean = np.linalg.solve(for_prior, np.r_[self._coef.mean, self._cutpoints.mean])

        def to_user(draws: Floats) -> Arrays:
            cuts = np.cumsum(np.column_stack([draws[:, size], np.exp(draws[:, size + 1 :])]), axis=1)
            values = linear_map(np.hstack([draws[:, :size], cuts]), transform)
            return {"coef": values[:, :size], "cutpoints": values[:, size:]}

        def from_user(parameters: Arrays) -> Floats:
            values = np.linalg.solve(transform, np.r_[parameters["coef"], parameters["cutpoints"]])
            return np.append(values[: size + 1], np.log(np.diff(parameters["cutpoints"])))

        counts = np.bincount(self._observed[:, 0].astype(int), minlength=count + 1) + 0.5
        start = from_user({"coef": np.zeros(size), "cutpoints": special.ndtri(counts.cumsum()[:-1] / counts.sum())})
        prior = mean.astype(float), whitener.T @ whitener, np.zeros(3)
        return self._matrix @ self._transform[:, 1:], prior, start, Conversion(to_user, from_user)

    def index_coefficients(self, draws: Arrays) -> Floats:
        return np.pad(draws["coef"], [(0, 0), (1, 0)])

    @property
    def response_labels(self) -> list[Any]:
        return self.categories

    def predict(self, fit: Fit, data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
        """Each category's probability."""
        index, complete, rows = self._rows_to_predict(data, unit_data)
        draws = spread_draws(fit.posterior, PREDICTIVE_DRAWS)
        values = np.full((len(index), 3, len(self.categories)), np.nan)
        for piece in rows.pieces(PREDICTIVE_DRAWS * len(self.categories)):
            chances = self.family.mean(self._index(draws, rows, piece), draws).swapaxes(0, 1)
            values[np.flatnonzero(complete)[piece]] = np.stack(
                [chances.mean(axis=-1), *interval(chances, prob)], axis=1
            )
        columns = pd.MultiIndex.from_product([["mean", "lower", "upper"], self.categories])
        return pd.DataFrame(values.reshape(len(index), -1), index, columns)

    def data(self) -> pd.DataFrame:
        values = pd.Categorical.from_codes(self._observed[:, 0].astype(int), pd.Index(self.categories), ordered=True)
        return super().data().assign(**{self.outcomes[0]: values})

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
        return super().log_priors(draws) | {"cutpoints": density - self._log_share_in_order}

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
        if (np.diff(parameters["cutpoints"]) <= 0).any():
            raise ModelError("The cutpoints must rise. Give true ones that do, or a prior under which they may.")
        return parameters

    def to_record(self) -> dict[str, Any]:
        more = {
            "cutpoints": self._cutpoints.to_record(),
            "centre": self._centre.tolist(),
            "categories": self.categories,
        }
        return super().to_record() | more

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._cutpoints, self._centre = ResolvedNormal.from_record(record["cutpoints"]), np.array(record["centre"])
        self.categories = record["categories"]
