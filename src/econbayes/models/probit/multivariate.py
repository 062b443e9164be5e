"""The multivariate probit: several yes-or-no outcomes whose errors are correlated."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special
from scipy.linalg import block_diag

from econbayes.arguments import Missing
from econbayes.arrays import Floats, Integers
from econbayes.data.formulas.formula import split_equation
from econbayes.data.io.reading import Source, read_table
from econbayes.data.outcomes import check_flags, with_flags
from econbayes.data.rows import Rows
from econbayes.data.scaling import main_columns, mean_square_root, standardise, without_far_values
from econbayes.data.separation import find_separation, report_separation
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Start, spread_draws
from econbayes.models.families.probit import Probit
from econbayes.models.family import PERFECT_PREDICTION
from econbayes.models.linear.systems import check_size, refuse_simultaneous
from econbayes.models.model import Pointwise
from econbayes.models.orthants import log_orthant
from econbayes.models.parameters import Parameters
from econbayes.models.probit.prior import NO_WEIGHTS, LatentParameters, LatentPrior
from econbayes.models.recursion import correlated_errors
from econbayes.models.robust.sampling_design import Options
from econbayes.models.row_model import Predictor, RowModel
from econbayes.models.truth import covariance_root
from econbayes.priors.resolved import ResolvedCovariance, ResolvedNormal, check_keys


class MultivariateProbit(RowModel):
    """yⱼ = 1 where zⱼ = xⱼ′βⱼ + eⱼ is positive, and a row's errors are N(0, Σ). A Gibbs sweep draws

    1. each zⱼ from its truncated normal;
    2. β from its normal conditional, and Σ by Metropolis from an inverse-Wishart;
    3. each equation's scale, which the data cannot tell, from the prior.

    A stated prior is on these parameters, which the posterior holds as `raw_coef` and `raw_cov`. In `coef` and `cov`
    they are normalised, so that `cov` is a correlation. The default prior of the coefficients is on `coef`.

    Args:
        formulas: One for each outcome, such as ["y1 ~ x1", "y2 ~ x2"]. A coefficient is labelled like `y1~x1`.
        data: A pandas or polars frame, or a path.
        prior: Maps "coef" to a `Normal`, and "cov" to an `InverseWishart`. By default each correlation is uniform.
        missing: "drop" leaves out, and counts, rows that lack a value in any equation. By default they are an error.
        options: `clustered` and `robust`, as in `Probit`.
    """

    several_outcomes, is_discrete, pointwise_draws = True, True, 500

    def __init__(
        self,
        formulas: Sequence[str],
        data: Source,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(formulas, list | tuple) or len(formulas) < 2:
            raise ModelError('This needs a list of at least two formulas, such as ["y1 ~ x1", "y2 ~ x2"].')
        stated, frame = check_keys(prior, ["coef", "cov"]), read_table(data)
        self._learn_sampling(options, stated)
        if self._sampling.weights:
            raise ModelError(NO_WEIGHTS)
        left, right = zip(*map(split_equation, formulas), strict=True)
        refuse_simultaneous(left, right)
        for outcome in left:
            frame = with_flags(outcome, frame)
        self._learn(left, right, self._read(left, right, frame, missing))
        check_size(len(self.terms))
        transforms, unbounded = [], []
        for at, (design, columns) in enumerate(zip(self._designs, self._columns, strict=True)):
            root, names = mean_square_root(without_far_values(self._matrix[:, columns])), self.terms[columns]
            transforms.append(transform := standardise(root, design.blocks, design.names))
            direction = find_separation(self._matrix[:, columns] @ transform * (2 * self._observed[:, [at]] - 1))
            unbounded += [] if direction is None else main_columns(transform @ direction, root, names)
        self._transform, size = block_diag(*transforms), len(formulas)
        default = LatentPrior(
            ResolvedNormal(np.zeros(len(self.terms)), Probit.family.coef_sd * self._transform),
            ResolvedCovariance(size + 1.0, np.sqrt(2) * np.eye(size), np.arange(size), np.zeros(0)),
            np.array([np.diag(indicator) for indicator in np.eye(size)]),
            self._equation,
        )
        self._prior = LatentPrior.resolve(stated, default, self._term_keys(), self.outcomes)
        self.standing_cautions = report_separation(unbounded, PERFECT_PREDICTION, flat=False) if unbounded else []

    def _check_outcomes(self) -> None:
        for name, values in zip(self.outcomes, self._observed.T, strict=True):
            check_flags(name, values, self.rows.locate)
        super()._check_outcomes()

    @property
    def parameters(self) -> list[Parameters]:
        return [LatentParameters(self._prior, self.terms, self.outcomes, self._normalise, True)]

    def _normalise(self, coef: Floats, cov: Floats) -> Arrays:
        sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
        return {"coef": coef / sd[..., self._equation], "cov": cov / sd[..., None] / sd[..., None, :]}

    def start_chains(self, start: Start) -> Sequence[Chain]:
        slots = (self._matrix @ self._transform).T, self._equation, np.arange(len(self.terms))
        return self._prior.chains(
            slots, 2 * self._observed.T - 1, np.zeros(0), self._transform, self._normalise, start.seeds
        )

    def _predictor(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Predictor:
        draws = spread_draws(fit.posterior, count)
        roots = covariance_root(draws["cov"])

        def predictor(piece: slice) -> tuple[Floats, Floats]:
            means = self._means(rows.matrix(self._designs, piece), draws["coef"])
            return special.ndtr(means), (means + correlated_errors(roots, len(means), rng) > 0).astype(float)

        return predictor

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        raw = dict(super().draw_parameters(rng, given))
        latent = covariance_root(raw["raw_cov"]) @ rng.standard_normal((len(self.outcomes), len(self.rows)))
        return raw | {"latent": self._latents(raw["raw_coef"], latent)}

    def _latents(self, coef: Floats, errors: Floats) -> Floats:
        if recursion := self._recursion:
            return recursion.solve(self.rows, slice(0, len(self.rows)), coef[None], errors.T[..., None], True)[..., 0].T
        return self._means(self._matrix, coef[None])[..., 0].T + errors

    def _draw_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Floats:
        return np.asarray(parameters["latent"].T > 0, dtype=float)

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        patterns, pattern = np.unique(self._observed, axis=0, return_inverse=True)
        for at, signs in enumerate(2 * patterns - 1):
            alike: Integers = np.flatnonzero(pattern == at)
            for rows in np.array_split(alike, -(-len(alike) // 1000)):
                distinct, back = np.unique(self._matrix[rows], axis=0, return_inverse=True)
                means = self._means(distinct, draws["coef"]).swapaxes(1, 2) * signs
                yield rows, log_orthant(means, draws["cov"] * np.outer(signs, signs))[back.ravel()]

    def cautions(self, draws: Arrays) -> list[str]:
        """Its scores are simulated, and too dear to compute unasked."""
        return []

    def widen(self, posterior: xr.Dataset, rng: np.random.Generator) -> xr.Dataset | None:
        if (wider := super().widen(posterior[["coef", "cov"]], rng)) is None:
            return None
        sd = np.sqrt(np.diagonal(posterior["raw_cov"].values, axis1=-2, axis2=-1))
        raw_cov = wider["cov"] * sd[..., None] * sd[..., None, :]
        return wider.assign(raw_coef=wider["coef"] * sd[..., self._equation], raw_cov=raw_cov)

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"prior": self._prior.to_record(), "transform": self._transform.tolist()}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._prior, self._transform = LatentPrior.from_record(record["prior"]), np.array(record["transform"])
