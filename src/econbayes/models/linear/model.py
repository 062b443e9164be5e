"""What the regressions, Tobit and SUR share: outcomes that are linear in their terms."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import block_diag

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats
from econbayes.data.columns import label_array
from econbayes.data.formulas.coding import Coding
from econbayes.data.formulas.formula import Formula
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.data.scaling import (
    dependent_columns,
    main_columns,
    mean_square_root_of_pieces,
    roots_of_pieces,
    standardise,
    triangular_root,
)
from econbayes.errors import DataError, ModelError, listing
from econbayes.inference.fit import Fit, TableColumn
from econbayes.inference.sampler import Arrays, Chain, Layout, Quantity, Sampler, Start, quantities_of, spread_draws
from econbayes.kernels.math.covariance import covariance_prior
from econbayes.kernels.pooled.linear import Instruments
from econbayes.models.hmc_sampler import Conversion
from econbayes.models.index_sampler import IndexRows, index_chains
from econbayes.models.linear.absorption import (
    Absorption,
    Effects,
    LinearPart,
    check_not_absorbed,
    columns_of,
    lacks_level,
    names_of,
)
from econbayes.models.linear.censored_rows import censoring_of
from econbayes.models.linear.conjugate import ExactPosterior, IndependentDraws
from econbayes.models.linear.prior import DataScales, LinearPrior
from econbayes.models.linear.sampler import LinearChain, LinearTarget, Scaling
from econbayes.models.model import Pointwise, SmoothPosterior
from econbayes.models.recursion import correlated_errors
from econbayes.models.robust.scores import ScoredRows
from econbayes.models.row_model import Predictor, RowModel
from econbayes.models.truth import check_covariance, covariance_root, read_truth
from econbayes.priors.resolved import check_keys


class LinearModel(RowModel):
    """Either each outcome has a design of its own, or all share the only one."""

    _normal_errors = True  # and none censored, so that cross-products say all there is to say
    collinear_errors = "as when shares add up to one or rows are very few. Remove one of those outcomes"
    _effects: Effects = ()
    _by_row_caches = (*RowModel._by_row_caches, "_within", "_degrees")

    def _read_absorbing(
        self, left: Sequence[Formula], right: Sequence[Formula], data: Source, missing: Missing
    ) -> None:
        rows = self._read(left, right, read_table(data), missing, columns_of(self._effects))
        self._learn(
            left, right, rows.without(lacks_level(self._effects, rows, self._remedy_for_missing)), bool(self._effects)
        )
        if self._effects:
            names = [*(name for design in self._designs for name in design.names), *self.outcomes]
            check_not_absorbed(np.hstack([self._matrix, self._observed]), self._within, names, self._effects)

    @cached_property
    def _fixed(self) -> Absorption:
        return Absorption(self._effects, self.rows, self._weights)

    @cached_property
    def _within(self) -> Floats:
        """All designs' columns and then the outcomes, less their fixed effects."""
        return self._fixed.absorbed_from(np.hstack([self._matrix, self._observed]))

    @cached_property
    def _degrees(self) -> Floats:
        """Each row's share of the errors' degrees of freedom."""
        return self._fixed.degrees if self._effects else self._weights

    def facts(self) -> dict[str, str]:
        return super().facts() | self._effect_facts(self._fixed.describe() if self._effects and self.has_data else None)

    def _effect_facts(self, text: str | None = None) -> dict[str, str]:
        return {"Fixed effects": text or ", ".join(names_of(self._effects))} if self._effects else {}

    def table_column(self) -> TableColumn:
        column = super().table_column()
        return column._replace(facts={**column.facts, **self._effect_facts()})

    @property
    def measure(self) -> str:  # type: ignore[override]
        return super().measure + f" within {' and '.join(sorted(names_of(self._effects)))}" * bool(self._effects)

    def predictive_columns(self, frame: pd.DataFrame) -> list[str]:
        return super().predictive_columns(frame) + columns_of(self._effects)

    def incomplete(self, rows: Rows, remedy: str | None) -> Flags:
        return super().incomplete(rows, remedy) | lacks_level(self._effects, rows, remedy)

    def _learn_prior(self, prior: Mapping[str, object] | None) -> None:
        error_key = "cov" if self.several_outcomes else "variance"
        stated = check_keys(prior, ["coef", "cov"] if self.several_outcomes else ["coef", "variance", "coef_cov"])
        self._n_rows = len(self.rows) - (self._fixed.rank if self._effects else 0)
        if self._n_rows <= (most := max(len(design.names) for design in self._designs)):
            beside = " beside the fixed effects" * bool(self._effects)
            raise DataError(
                f"{len(self.rows)} rows are too few for {most} coefficients and a variance{beside}. Use fewer terms."
            )
        if "coef_cov" in stated and self._sampling.is_robust:
            raise ModelError("A prior on 'coef_cov' does not go with clustered=, robust= or weights=.")
        self._root, typical_root = roots_of_pieces(self._own_pieces)
        self._transforms = self._standardise(self._root)  # the sampler's heed far rows, whose leverage is real
        residuals = self._root @ self._least_squares()[1]
        self._check_residuals(residuals)
        outcomes = self._within[:, -len(self.outcomes) :] if self._effects else self._observed
        origins, units = zip(*map(self._origin_and_unit, outcomes.T, self._design_of), strict=True)
        transforms = self._transforms if typical_root is self._root else self._standardise(typical_root)
        scales = DataScales(transforms, list(origins), np.array(units), triangular_root(residuals), self._n_rows)
        self._prior = self._resolve_prior(stated, error_key, scales, typical_root)
        if self._prior.errors.flat and self._n_rows < len(self.outcomes) + np.linalg.matrix_rank(
            self._standard_terms()
        ):
            raise ModelError(
                f"With {self._n_rows} rows, a flat prior on {error_key!r} leaves no posterior. State a proper one."
            )

    def _standardise(self, root: Floats) -> list[Floats]:
        pairs = zip(self._designs, self._columns, strict=False)
        transforms = [
            standardise(triangular_root(root[:, design_root]), design.blocks, design.names)
            for design, design_root in pairs
        ]
        return transforms * (len(self.outcomes) // len(transforms))

    def _resolve_prior(
        self, stated: Mapping[str, object], error_key: str, scales: DataScales, typical_root: Floats
    ) -> LinearPrior:
        return LinearPrior.resolve(stated, error_key, self._term_keys(), self.outcomes, scales, self._can_be_exact)

    def _check_residuals(self, residuals: Floats) -> None:
        sizes = np.linalg.norm(self._root[:, -len(self.outcomes) :], axis=0)
        for name, residual, size in zip(self.outcomes, np.linalg.norm(residuals, axis=0), sizes, strict=True):
            if residual <= 1e-13 * size:
                raise DataError(
                    f"The terms fit the outcome {name!r} exactly, so there is no error to estimate. Is it among them?"
                )
        if (weights := dependent_columns(residuals, 1e-5)) is not None:
            raise DataError(
                f"The errors of the outcomes {listing(main_columns(weights, residuals, self.outcomes))} are "
                f"collinear, {self.collinear_errors}."
            )

    def _pieces_of(self, rows: Rows, observed: Floats) -> Iterator[Floats]:
        """All designs' columns and then the outcomes. `_root` is the R with R′R their mean square."""
        width = sum(len(design.names) for design in self._designs) + observed.shape[1]
        return (np.hstack([rows.matrix(self._designs, piece), observed[piece]]) for piece in rows.pieces(width))

    def _own_pieces(self) -> Iterator[Floats]:
        """The same for the model's own rows, weighted, and with `_n_rows` as their count."""
        if not (self._effects or self._sampling.weights or "_matrix" in self.__dict__):
            yield from self._pieces_of(self.rows, self._observed)
            return
        for piece in self.rows.pieces(len(self.terms) + len(self.outcomes)):
            yield self._working(piece) * np.sqrt(self._weights[piece, None] * len(self.rows) / self._n_rows)

    def _working(self, piece: slice) -> Floats:
        return self._within[piece] if self._effects else np.hstack([self._matrix[piece], self._observed[piece]])

    def _standard_terms(self) -> Floats:
        return np.hstack(
            [
                self._root[:, columns] @ transform
                for columns, transform in zip(self._columns, self._transforms, strict=True)
            ]
        )

    def _least_squares(self) -> tuple[Floats, Floats]:
        """Each equation's coefficients in turn, and the matrix that takes a row of the data to its residuals."""
        n_outcomes, coef = len(self.outcomes), []
        to_residuals = np.eye(self._root.shape[1])[:, -n_outcomes:].copy()
        for outcome, (columns, transform) in enumerate(zip(self._columns, self._transforms, strict=True)):
            coef.append(
                transform @ np.linalg.lstsq(self._root[:, columns] @ transform, self._root[:, outcome - n_outcomes])[0]
            )
            to_residuals[columns, outcome] = -coef[-1]
        return np.concatenate(coef), to_residuals

    @property
    def _can_be_exact(self) -> bool:
        return self._normal_errors and len(self._designs) == 1

    def _exact(self) -> ExactPosterior | None:
        coef, errors = self._prior.coef, self._prior.errors
        is_known = errors.is_fixed and not self._prior.coef_cov
        if not (self._can_be_exact and (coef.conjugate or coef.flat or is_known) and not len(errors.rate)):
            return None
        return ExactPosterior.solve(self._root, self._n_rows, self._transforms[0], coef, errors)

    def _closed_form(self) -> ExactPosterior | None:
        """Of the posterior that is reported."""
        return None if self._sampling.is_robust else self._exact()

    def sampler(self) -> Sampler:
        """A sandwich doubles the Monte Carlo error of an sd, and exact draws cost nothing."""
        sampler = super().sampler()
        return sampler._replace(first_check=4000) if self._sampling.is_robust and self._exact() else sampler

    @property
    def default_warmup(self) -> int:  # type: ignore[override]
        return 0 if self._exact() else 500

    @property
    def layout(self) -> Layout:
        errors = {"cov": ("row", "column")} if self.several_outcomes else {"sigma": ()}
        estimated = {"coef_cov": ("row", "column")} if self._prior.coef_cov else {}
        labels = label_array(self.outcomes if self.several_outcomes else self.terms)
        coords = {"term": label_array(self.terms), "row": labels, "column": labels}
        return Layout(coords, {"coef": ("term",), **errors, **estimated})

    def prior_table(self) -> pd.DataFrame:
        return self._prior.table(
            self.terms, [f"sigma[{name}]" for name in self.outcomes] if self.several_outcomes else ["sigma"]
        )

    def _latent_rows(self) -> tuple[Flags, Floats, float] | None:
        """Which rows need a latent draw each sweep, their sides if censored, and their df if Student t."""
        return None

    def _spared_degrees(self, mode: Floats, origin: Floats, transform: Floats, unit: float) -> float:
        """For a Tobit, given its mode in Olsen's coordinates: the power of 1/σ by which its prior is multiplied."""
        return 0.0

    def _instruments(self, transform: Floats) -> Instruments | None:
        """For an IV's sweep, in the standard coordinates that `transform` takes to the user's."""
        return None

    def start_chains(self, start: Start) -> Sequence[Chain]:
        if exact := self._exact():
            return [IndependentDraws(exact, seed) for seed in start.seeds]
        if self._sampling.weights and not self._normal_errors:
            return self._weighted_chains(start)
        prior, (origin, to_residuals) = self._prior, self._least_squares()
        sigma = np.linalg.norm(self._root @ to_residuals, axis=0)
        sigma[sigma == 0] = 1  # simulated outcomes may all be censored
        transform = block_diag(*self._transforms) * sigma[self._equation]
        selector = np.hstack([np.eye(self._root.shape[1])[:, column] for column in self._columns])
        to_standard = np.hstack([selector @ block_diag(*self._transforms), to_residuals / sigma])

        plain, count = self._root @ to_standard * np.sqrt(self._n_rows), float(self._n_rows)
        latent, side, df = np.zeros((0, 0)), np.zeros(0), 0.0
        if special := self._latent_rows():
            flags, side, df = special
            standard = np.hstack([self._matrix, self._observed]) @ to_standard
            latent, plain = standard[flags], standard[~flags]
        mean, precision = prior.coef.standard(transform, origin)
        if prior.coef.conjugate:  # such a prior is as many imaginary rows as there are coefficients
            imaginary = np.linalg.solve(prior.coef.root, np.column_stack([transform, prior.coef.mean - origin])) / sigma
            plain, count, precision = np.vstack([plain, imaginary]), count + len(mean), 0 * precision
        none = 0.0, np.zeros((0, 0)), np.zeros(0, np.int64), np.zeros(0)
        errors = covariance_prior(*prior.errors.standard(np.diag(sigma)))
        coef_cov = covariance_prior(*(prior.coef_cov.standard(transform) if prior.coef_cov else none))
        cross, censoring = plain.T @ plain, None
        if len(side):
            censoring = censoring_of(latent, side, cross, count - len(side), mean, precision)
            if spared := self._spared_degrees(censoring.mode, origin, transform, float(sigma[0])):
                count += spared
                censoring = censoring_of(latent, side, cross, count - len(side), mean, precision)
            cross[:-1, :-1] += latent[:, :-1].T @ latent[:, :-1]  # only a censored row's outcome is latent
            latent = latent[:0]
        target = LinearTarget(cross, count, self._equation, latent, df, mean, precision, errors, coef_cov)
        scaling = Scaling(origin[None], np.ascontiguousarray(transform.T), np.diag(sigma))
        return [LinearChain(target, scaling, seed, censoring, self._instruments(transform)) for seed in start.seeds]

    def _weighted_chains(self, start: Start) -> Sequence[Chain]:
        """A power of a row's likelihood has no latent draw, so these take Hamiltonian steps."""
        prior, (origin, to_residuals), family = self._prior, self._least_squares(), copy.copy(self.family)
        if prior.coef.conjugate or prior.coef_cov or prior.errors.is_fixed:
            raise ModelError("With weights=, these errors take no conjugate prior, coef_cov or Fixed variance.")
        assert family
        family.restore(family.to_record() | {"variance": prior.errors.to_record()})
        unit, transform = float(np.linalg.norm(self._root @ to_residuals)), self._transforms[0]
        outcome, offset = family.for_kernel(self._observed[:, 0], self._matrix @ origin, family.by_row(self.rows))
        rows = IndexRows(family, self._matrix @ transform, offset / unit, outcome, self._weights)
        conversion = Conversion.linear(unit * transform, origin).followed_by(extras := rows.extras(unit))
        guess = np.zeros(len(origin) + 1)
        return index_chains(rows, prior.coef.standard(unit * transform, origin), extras, guess, conversion, start)

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        exact, n_outcomes = self._closed_form(), len(self.outcomes)
        for index, quantity in enumerate(quantities_of(posterior["coef"])):
            yield quantity._replace(exact=partial(exact.coefficient, index) if exact else None)
        if self._prior.errors.is_fixed:
            return
        if not self.several_outcomes:
            yield Quantity("sigma", posterior["sigma"].values, exact=partial(exact.variance, 0, 0.5) if exact else None)
            return
        for index, quantity in enumerate(quantities_of(posterior["cov"])):
            row, column = divmod(index, n_outcomes)
            if row <= column:
                yield quantity._replace(exact=partial(exact.variance, row, 1.0) if exact and row == column else None)

    def smooth_posterior(self) -> SmoothPosterior:
        if self.several_outcomes or self._prior.coef_cov or self._prior.errors.is_fixed or self._sampling.is_robust:
            return super().smooth_posterior()
        coef, to_residuals = self._least_squares()
        sigma = float(np.linalg.norm(self._root @ to_residuals))
        origin, transform = np.r_[coef, sigma], sigma * block_diag(self._transforms[0], np.eye(1))

        def log_density(z: Floats) -> float:
            *coef, sigma = origin + transform @ z
            if sigma <= 0:
                return -np.inf
            return self.log_likelihood(
                {"coef": np.array(coef), "cov": np.full((1, 1), sigma**2)}
            ) + self._prior.log_density(np.array(coef), sigma)

        return SmoothPosterior([*(f"coef[{term}]" for term in self.terms), "sigma"], origin, transform, log_density)

    @property
    def has_exact_evidence(self) -> bool:  # type: ignore[override]
        exact = None if self._effects else self._closed_form()
        return bool(exact and self._prior.stated and np.isfinite(exact.log_marginal_likelihood))

    def log_marginal_likelihood(self) -> float:
        if not (self.has_exact_evidence and (exact := self._exact())):
            return super().log_marginal_likelihood()
        return exact.log_marginal_likelihood

    def with_more(self, data: Source) -> Self:
        if not self._normal_errors:
            return super().with_more(data)
        if self._effects or self._sampling.is_robust:
            raise ModelError("Fixed effects, weights and robust intervals need all rows at once. Fit them together.")
        codings = [*self._responses, *self._designs]
        rows = Rows(read_table(data), [column for coding in codings for column in coding.formula.columns])
        rows = rows.without(rows.incomplete(codings, self._remedy_for_missing))
        rows.report_dropped()
        result, root = copy.copy(self), mean_square_root_of_pieces(self._pieces_of(rows, rows.matrix(self._responses)))
        result._n_rows = self._n_rows + len(rows)
        result._root = triangular_root(
            np.vstack([self._root * self._n_rows**0.5, root * len(rows) ** 0.5]) / result._n_rows**0.5
        )
        for cached in self._by_row_caches:
            result.__dict__.pop(cached, None)
        if self._rows is not None:
            frame = pd.concat([self._rows.frame, rows.frame])
            result._rows = Rows(frame, frame.columns, self._rows.dropped + rows.dropped)
        return result

    def _outcomes_at(
        self, rows: Rows, piece: slice, means: Floats, roots: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """The expected outcomes and new ones, given the linear means and each draw's root of the errors' covariance."""
        if not self.family:
            return means, means + correlated_errors(roots, len(means), rng)
        return self.family.predicted(
            means[:, 0], {"sigma": np.abs(roots[:, 0, 0]), **self.family.by_row(rows, piece)}, rng
        )

    @property
    def _predicted_designs(self) -> list[Coding]:
        return self._designs

    def _linear_part(self, rows: Rows) -> LinearPart:
        if self._effects:
            return self._fixed.linear_part(
                rows, self._designs[0], self._matrix[:, self._columns[0]], self._observed[:, 0]
            )
        return lambda piece: (rows.matrix(self._predicted_designs, piece), np.zeros(1), np.zeros(1))

    def _predictor(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Predictor:
        draws, linear_part = spread_draws(fit.posterior, count), self._linear_part(rows)
        is_first_alone = len(self._predicted_designs) < len(self._designs)
        roots = covariance_root(self._covariances(draws)[:, :1, :1] if is_first_alone else self._covariances(draws))

        def predictor(piece: slice) -> tuple[Floats, Floats]:
            matrix, level, leverage = linear_part(piece)
            means = (
                (matrix @ self.index_coefficients(draws).T)[:, None]
                if is_first_alone
                else self._means(matrix, draws["coef"])
            )
            if self._effects:
                means += level[..., None] + np.sqrt(leverage)[..., None] * correlated_errors(roots, len(means), rng)
            return self._outcomes_at(rows, piece, means, roots, rng)

        return predictor

    def _summarise(self, fit: Fit, rows: Rows, unit_data: Source | None, prob: float) -> Floats:
        if not (exact := self._closed_form()):
            return super()._summarise(fit, rows, unit_data, prob)
        parts, linear_part = [], self._linear_part(rows)
        for piece in rows.pieces(len(self.terms)):
            matrix, level, leverage = linear_part(piece)
            centre, spread, with_noise = exact.linear(matrix, prob, leverage)
            centre += level
            parts.append(
                np.stack([centre, centre - spread, centre + spread, centre - with_noise, centre + with_noise], axis=1)
            )
        return np.concatenate(parts)

    def draw_parameters(self, rng: np.random.Generator, given: Mapping[str, Any]) -> Arrays:
        prior, fixed = self._prior.stand_in or self._prior, read_truth(given, self.layout)
        if (fixed.get("sigma", np.ones(1)) <= 0).any():
            raise ModelError("The true sigma must be positive.")
        fixed |= {"cov": fixed.pop("sigma").reshape(1, 1) ** 2} if "sigma" in fixed else {}
        scales = prior.errors.draw_scales(rng)
        result = {
            "cov": check_covariance(fixed["cov"]) if "cov" in fixed else prior.errors.draw(rng, scales),
            "scales": scales,
        }
        if prior.coef_cov:
            result["coef_scales"] = prior.coef_cov.draw_scales(rng)
            result["coef_cov"] = (
                check_covariance(fixed["coef_cov"])
                if "coef_cov" in fixed
                else prior.coef_cov.draw(rng, result["coef_scales"])
            )
        if "coef" in fixed:
            return result | {"coef": fixed["coef"]}
        if prior.coef_cov:
            return result | {"coef": covariance_root(result["coef_cov"]) @ rng.standard_normal(len(self.terms))}
        if prior.instruments:
            return result | {"coef": prior.instruments.draw(prior.coef, rng)}
        gap = prior.coef.draw(rng) - prior.coef.mean
        if prior.coef.conjugate:
            gap = (covariance_root(result["cov"]) @ gap.reshape(len(self.outcomes), -1)).ravel()
        return result | {"coef": prior.coef.mean + gap}

    def label_parameters(self, parameters: Arrays) -> xr.Dataset:
        return self.layout.label({**parameters, "sigma": np.sqrt(parameters["cov"][0, 0])}, self.layout.posterior)

    def _draw_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Floats:
        coef, root, whole = parameters["coef"][None], covariance_root(parameters["cov"][None]), slice(0, len(self.rows))
        effects = np.zeros(1)
        if self._effects:  # those that fit best at these coefficients
            absorbed = np.hstack([self._matrix, self._observed]) - self._within
            effects = absorbed[:, -len(self.outcomes) :, None] - self._means(absorbed, coef)
        if recursion := self._recursion:
            return recursion.solve(self.rows, whole, coef, effects + correlated_errors(root, len(self.rows), rng))[
                ..., 0
            ]
        return self._outcomes_at(self.rows, whole, effects + self._means(self._matrix, coef), root, rng)[1][..., 0]

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Self:
        result = super().with_simulated_outcomes(parameters, rng)
        result._matrix = result._matrix  # which `_own_pieces` then reads
        for cached in "_root", "_within":
            result.__dict__.pop(cached, None)
        return result

    def with_rows(self, kept: Flags) -> Self:
        if self._effects:
            self._within, self._degrees, self._fixed = self._within, self._degrees, self._fixed  # of all rows
        result = super().with_rows(kept)
        result._n_rows = len(result.rows)
        result.__dict__.pop("_root", None)
        return result

    def for_holdout(self, kept: Flags) -> Self:
        if self._effects:
            raise ModelError("Fixed effects predict nothing for a level that is held out. Fit (1 | unit) instead.")
        return super().for_holdout(kept)

    def _expected_columns(self, values: Floats) -> Floats:
        """Each equation's columns (row, equation, coefficient), as its exogenous ones predict them."""
        return self._by_equation(values)

    def _scored_rows(self) -> ScoredRows | None:
        if not (scored := super()._scored_rows()) or not self._normal_errors:
            return scored
        values = self._working(slice(None)) * np.sqrt(self._weights)[:, None]

        def whitened(draws: Arrays) -> tuple[Floats, Floats]:
            """The residuals, and what takes them there."""
            residuals = values[:, -len(self.outcomes) :] - self._means(values, draws["coef"])[..., 0]
            cov = residuals.T @ residuals / max(self._degrees.sum() - len(self.terms) / len(self.outcomes), 1)
            whitener = np.linalg.inv(
                self._prior.errors.root if self._prior.errors.is_fixed else np.linalg.cholesky(cov)
            )
            return residuals @ whitener.T, whitener.astype(float)

        inflation = (
            self._fixed.inflation(scored.clusters if self._sampling.clustered else None) if self._effects else 1.0
        )
        return scored._replace(
            roots=lambda draws: np.einsum("ef,rfk->rek", whitened(draws)[1], self._expected_columns(values)),
            inflation=inflation,
            residuals=lambda draws: whitened(draws)[0],
        )

    @cached_property
    def _root(self) -> Floats:
        """Of simulated outcomes. That of the data is set when they are read."""
        return mean_square_root_of_pieces(self._own_pieces())

    def _covariances(self, draws: Arrays) -> Floats:
        return draws["cov"] if "cov" in draws else draws["sigma"][:, None, None] ** 2

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        roots = np.linalg.cholesky(self._covariances(draws))
        whiteners, log_sd = np.linalg.inv(roots), np.log(np.diagonal(roots, axis1=1, axis2=2)).T
        for piece in self.rows.pieces(len(roots) * len(self.outcomes)):
            values, weights = self._working(piece), self._weights[piece, None]
            outcomes, means = values[:, -len(self.outcomes) :], self._means(values, draws["coef"])
            if self.family and not self._normal_errors:
                known = {"sigma": roots[:, 0, 0], **self.family.by_row(self.rows, piece)}
                yield piece, weights * self.family.log_density(outcomes, means[:, 0], known)
            else:
                squares = (np.einsum("dij,rjd->rid", whiteners, outcomes[..., None] - means) ** 2).sum(axis=1)
                yield (
                    piece,
                    -weights * squares / 2 - self._degrees[piece, None] * (log_sd + np.log(2 * np.pi) / 2).sum(axis=0),
                )

    def log_likelihood(self, parameters: Arrays) -> float:
        draws = {name: parameters[name][None] for name in ("coef", "cov")}
        return float(sum(pointwise.sum() for _, pointwise in self.log_likelihoods(draws)))

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        prior, cov = self._prior, self._covariances(draws)
        errors = {"cov" if self.several_outcomes else "variance": prior.errors.log_density_of_sds(cov)}
        if prior.coef_cov:
            return errors | {"coef_cov": prior.coef_cov.log_density_of_sds(draws["coef_cov"])}
        return {"coef": prior.coef.log_density(draws["coef"], cov)} | errors

    def log_prior_density(self, draws: Arrays) -> Floats:
        density = self._prior.coef.log_density(draws["coef"], cov := self._covariances(draws))
        return (
            density
            + self._prior.errors.log_density(cov)
            + (0 if "cov" in draws or self._prior.errors.is_fixed else np.log(2 * draws["sigma"]))
        )

    @property
    def unstated_priors(self) -> list[str]:
        if self._prior.coef_cov or self._effects:
            raise ModelError(
                "With fixed effects or a prior on 'coef_cov' there is no marginal likelihood that we can compute."
            )
        parts: dict[str, Any] = {
            "coef": self._prior.coef,
            "cov" if self.several_outcomes else "variance": self._prior.errors,
        }
        return [key for key, part in parts.items() if part.flat or not part.stated]

    def to_record(self) -> dict[str, Any]:
        more: dict[str, Any] = {
            "root": self._root.tolist(),
            "n_rows": self._n_rows,
            "transforms": [transform.tolist() for transform in self._transforms],
        }
        more |= {"effects": self._effects} if self._effects else {}
        return super().to_record() | more | {"prior": self._prior.to_record()}

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._root, self._n_rows = np.array(record["root"]), record["n_rows"]
        self._effects = record.get("effects", ())
        self._transforms = list(map(np.array, record["transforms"]))
        self._prior = LinearPrior.from_record(record["prior"])
