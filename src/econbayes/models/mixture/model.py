"""A mixture of normals for the rows of a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp, softmax

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats
from econbayes.data.columns import as_numbers, has_column, label_array
from econbayes.data.formulas.coding import find_missing
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.data.scaling import dependent_columns, main_columns, mean_square_root, without_far_values
from econbayes.errors import DataError, ModelError, listing
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Layout, Quantity, Start, flat_draws, quantities_of, spread_draws
from econbayes.models.lane_layout import LaneLayout
from econbayes.models.mixture.relabelling import match_components
from econbayes.models.mixture.sampler import NAMES, MixtureChain
from econbayes.models.model import Pointwise
from econbayes.models.population.common_terms import MOST_VARYING
from econbayes.models.population.coordinates import Coordinates
from econbayes.models.population.mode_search import Modes, ModeSearch
from econbayes.models.population.normal import PopulationModel, prior_names, quartiles_of
from econbayes.models.population.simulation import simulate_population
from econbayes.models.row_model import Predictor, RowModel
from econbayes.priors.resolved import (
    ResolvedCovariance,
    ResolvedNormal,
    check_keys,
    resolve_covariance,
    resolve_dirichlet,
    resolve_normal,
)

# The defaults, in each column's sds.
_MEAN_SD = 2.5
_HALF_T = (4.0, 1.0)
_CONCENTRATION = 3.0
_COMPONENTS = ("weights", "component_mean", "component_cov")


def log_weighted_densities(draws: Arrays, points: Floats, columns: Sequence[int]) -> Floats:
    """log(weight · density) (point, draw, component), at points in the margin of these columns."""
    means, covs = draws["component_mean"][..., columns], draws["component_cov"][..., columns, :][..., columns]
    roots = np.linalg.cholesky(covs)
    scores = np.linalg.inv(roots) @ (points.T - means[..., None])
    with np.errstate(divide="ignore"):
        heights = np.log(draws["weights"]) - np.log(np.diagonal(roots, axis1=-2, axis2=-1) * np.sqrt(2 * np.pi)).sum(
            axis=-1
        )
    return np.asarray(np.moveaxis(heights[..., None] - (scores**2).sum(axis=-2) / 2, -1, 0))


class NormalMixture(RowModel):
    """Each row comes from component c with probability weights[c], and is then N(μ_c, Σ_c).

    The chains start in the best modes that a search from many starts finds. A sweep tries to relocate components
    between clusters, and then draws each row's component, the weights, each μ_c and each Σ_c from their conditionals.
    The fit's components are relabelled, so that each means the same in every draw. `eb.density` and `eb.membership`
    describe the result.

    Args:
        columns: The names of one or more columns of numbers.
        data: A pandas or polars frame, or a path.
        components: How many normals.
        prior: Maps "mean", "cov" and "weights" to priors, which apply to every component.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
    """

    several_outcomes = True
    remedy = "use fewer components, or state a more informative prior"

    def __init__(
        self,
        columns: str | Sequence[str],
        data: Source,
        components: int = 2,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
    ) -> None:
        stated = check_keys(prior, ["mean", "cov", *prior_names(components, False)[2:]])
        names = [columns] if isinstance(columns, str) else [str(name) for name in columns]
        if not 0 < len(set(names)) == len(names) <= MOST_VARYING:
            raise ModelError(
                f"columns must name from 1 to {MOST_VARYING} different columns, not {listing(names) or 'none'}."
            )
        left = Formula("0 + " + " + ".join(f"`{name}`" for name in names), "list of columns")
        self._learn([left], [], self._read([left], [], read_table(data), missing))
        self._check_shape(components, "cov" in stated)
        self._origin, self._unit = self._observed.mean(axis=0), without_far_values(self._observed).std(axis=0)
        reach = self._observed.std(axis=0)  # far values may be a cluster, which a component's mean must reach
        keys, size = [[name] for name in self.outcomes], len(names)
        mean = resolve_normal("mean", stated.get("mean"), ResolvedNormal(self._origin, _MEAN_SD * np.diag(reach)), keys)
        default_cov = ResolvedCovariance.half_t(_HALF_T[0], _HALF_T[1] * np.diag(self._unit), np.arange(size))
        cov = resolve_covariance("cov", stated.get("cov"), default_cov, keys)
        weights = resolve_dirichlet("weights", stated.get("weights"), _CONCENTRATION, components)
        no_effect = ResolvedNormal(np.zeros(0), np.zeros((0, 0)))
        self._population = PopulationModel(self.outcomes, [], np.arange(size), weights, mean, None, cov, no_effect)
        self._population.check("mean", "cov", stated_mean=True)

    def _check_shape(self, components: int, stated_cov: bool) -> None:
        for name, values in zip(self.outcomes, self._observed.T, strict=True):
            distinct, counts = np.unique(values, return_counts=True)
            if components > 1 and not stated_cov and counts.max() >= max(10, 3 * np.sort(counts)[-2]):
                raise DataError(
                    f"Column {name!r} is exactly {distinct[counts.argmax()]:g} in {counts.max():,} rows, "
                    "and a component "
                    "would collapse onto that value. Fit the other rows, or a Tobit, "
                    "or state an InverseWishart on 'cov'."
                )
            if (count := len(distinct)) <= components:
                raise DataError(
                    f"Column {name!r} has only {count} values, so {components} normals would collapse onto them. "
                    "Leave it out."
                )
        root = mean_square_root(self._observed - self._observed.mean(axis=0))
        if (weights := dependent_columns(root, 1e-5)) is not None:
            raise DataError(
                f"The columns {listing(main_columns(weights, root, self.outcomes))} are collinear. Leave one out."
            )

    @property
    def layout(self) -> Layout:
        renamed_prior = {
            "weights": ("component",),
            "component_mean": ("component", "outcome"),
            "component_cov": ("component", "row", "column"),
        }
        whole = {
            "mixture_mean": ("outcome",),
            "mixture_sd": ("outcome",),
            "mixture_quantile": ("percentile", "outcome"),
        }
        return Layout(self._population.coords() | {"outcome": label_array(self.outcomes)}, whole | renamed_prior)

    def facts(self) -> dict[str, str]:
        return super().facts() | {"Components": str(self._population.components)}

    def prior_table(self) -> pd.DataFrame:
        return self._population.prior_table().rename(
            columns=lambda name: name.replace("coef_sd", "sd").replace("coef", "mean")
        )

    def start_chains(self, start: Start) -> Sequence[Chain]:
        lane_layout, no_covariates = LaneLayout(np.zeros(len(self._observed))), np.zeros((len(self._observed), 0))
        coordinates = Coordinates(self._population, self._origin, np.diag(self._unit), no_covariates)
        standard = coordinates.to_standard(self._observed)
        by_lane = lane_layout.to_lanes(standard), lane_layout.to_lanes(coordinates.regressors)
        starts: list[Modes | None] = [None] * len(start.seeds)
        if self._population.components > 1:
            modes = ModeSearch(standard, coordinates.prior, np.random.default_rng(start.seeds[0])).explore()
            starts = [
                modes.take(np.array([at * len(modes.log_mass) // len(start.seeds)])) for at in range(len(start.seeds))
            ]
        return [
            MixtureChain(coordinates, lane_layout, mode, *by_lane, seed)
            for mode, seed in zip(starts, start.seeds, strict=True)
        ]

    def mode_markers(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        return self._population.mode_markers(posterior)

    def finish(self, posterior: xr.Dataset) -> xr.Dataset:
        draws = flat_draws(posterior[list(_COMPONENTS)])
        at = np.arange(len(draws["weights"]))[:, None], match_components(*(draws[name] for name in _COMPONENTS))
        return posterior.assign(
            {name: posterior[name].copy(data=draws[name][at].reshape(posterior[name].shape)) for name in _COMPONENTS}
        )

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        yield from quantities_of(posterior["mixture_mean"])
        yield from quantities_of(posterior["mixture_sd"])
        yield from quartiles_of(posterior["mixture_quantile"])
        if self._population.components > 1:
            sd = posterior["component_mean"].copy(
                data=np.sqrt(np.diagonal(posterior["component_cov"], axis1=3, axis2=4))
            )
            for variable in posterior["weights"], posterior["component_mean"], sd.rename("component_sd"):
                yield from quantities_of(variable, monitored=False)

    def predictive_columns(self, frame: pd.DataFrame) -> list[str]:
        return [name for name in self.outcomes if has_column(frame, name)]

    def incomplete(self, rows: Rows, remedy: str | None) -> Flags:
        return find_missing(pd.DataFrame(self.values_of(rows), columns=rows.frame.columns), rows.locate, remedy)

    def values_of(self, rows: Rows) -> Floats:
        return np.array([as_numbers(column, rows.locate) for _, column in rows.frame.items()]).reshape(-1, len(rows)).T

    def _predictor(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Predictor:
        """Each column, given those of the others that the rows have."""
        draws, values = spread_draws(fit.posterior[list(_COMPONENTS)], count), self.values_of(rows)
        present = np.array([self.outcomes.index(name) for name in rows.frame.columns], dtype=np.int64)
        means, covs = draws["component_mean"], draws["component_cov"]

        def conditional(points: Floats, column: int) -> tuple[Floats, Floats]:
            given, points = present[present != column], points[:, present != column]
            shares = softmax(log_weighted_densities(draws, points, given.tolist()), axis=-1)
            across = covs[..., given, column]
            slopes = np.linalg.solve(covs[..., given, :][..., given], across[..., None])[..., 0]
            centres = (
                means[..., column] - (slopes * means[..., given]).sum(axis=-1) + np.moveaxis(slopes @ points.T, -1, 0)
            )
            sds = np.sqrt(covs[..., column, column] - (slopes * across).sum(axis=-1))
            label = (shares.cumsum(axis=-1)[..., :-1] < rng.random((len(points), count, 1))).sum(axis=-1, keepdims=True)
            new = np.take_along_axis(centres + sds * rng.standard_normal(label.shape), label, axis=-1)
            return (shares * centres).sum(axis=-1), new[..., 0]

        def predictor(piece: slice) -> tuple[Floats, Floats]:
            expected, new = zip(
                *(conditional(values[piece], column) for column in range(len(self.outcomes))), strict=True
            )
            return np.stack(expected, axis=1), np.stack(new, axis=1)

        return predictor

    def posterior_predictive(
        self, fit: Fit, data: Source | None, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> xr.DataArray:
        """Whole new rows, as many as `data` has."""
        index = self.rows.frame.index if data is None else read_table(data).index
        new_row = self._population.components_of(spread_draws(fit.posterior[list(_COMPONENTS)], count)).draw
        return self._label_rows(np.stack([new_row(rng, np.zeros(0)) for _ in index], axis=1), index, "draw")

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        if set(given) - {*_COMPONENTS, "row_component", *(NAMES if "component_mean" in given else ())}:
            raise ModelError(
                f"A mixture's truth takes {listing(_COMPONENTS)}, not {listing(set(given) - set(_COMPONENTS))}."
            )
        truth = {name: given[name] for name in _COMPONENTS if name in given}
        truth = {
            name: value.rename(outcome="term") if "outcome" in getattr(value, "dims", ()) else value
            for name, value in truth.items()
        }
        return simulate_population(self._population, rng, truth, np.zeros((len(self.rows), 0)))

    def label_parameters(self, parameters: Arrays) -> xr.Dataset:
        labelled = self.layout.label(parameters, {name: self.layout.posterior[name] for name in _COMPONENTS})
        return labelled.assign(row_component=("observation", parameters["unit_component"]))

    def _draw_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Floats:
        return parameters["unit_coef"]

    def log_likelihood(self, parameters: Arrays) -> float:
        return float(
            logsumexp(log_weighted_densities(parameters, self._observed, range(len(self.outcomes))), axis=-1).sum()
        )

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        for piece in self.rows.pieces(draws["component_mean"].size):
            yield (
                piece,
                logsumexp(log_weighted_densities(draws, self._observed[piece], range(len(self.outcomes))), axis=-1),
            )

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        densities = self._population.log_priors(draws)
        return {"mean": densities["coef"], "cov": densities["coef_cov"]}

    def to_record(self) -> dict[str, Any]:
        scaling = {
            "origin": self._origin.tolist(),
            "unit": self._unit.tolist(),
            "population": self._population.to_record(),
        }
        return super().to_record() | scaling

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._origin, self._unit = np.array(record["origin"]), np.array(record["unit"])
        self._population = PopulationModel.from_record(record["population"])
