"""The Gibbs sampler of linear equations: regression, Student-t regression, Tobit, SUR and IV."""

from typing import NamedTuple

import numpy as np

from econbayes.arrays import Flags, Floats, Integers
from econbayes.inference.sampler import Arrays, Chain, Draws
from econbayes.kernels.jit.compiling import entry_point
from econbayes.kernels.jit.references import by_reference
from econbayes.kernels.math.covariance import CovariancePrior, draw_scales, scale_root, typical_scales
from econbayes.kernels.math.linalg import add_matrix, cholesky, copy_matrix, gram, invert_lower, product
from econbayes.kernels.math.random import Stream, draw_precision, new_streams
from econbayes.kernels.pooled.censoring import Censoring, add_censored_rows, jump_past_latents
from econbayes.kernels.pooled.linear import (
    Instruments,
    add_instrument_precision,
    add_residual_squares,
    add_weighted_rows,
    draw_coefficients,
    draw_with_controls,
)


@by_reference
class LinearTarget(NamedTuple):
    """In standard coordinates, where least squares gives zero coefficients and residuals of variance 1."""

    cross: Floats  # all that no latent draw changes, with a conjugate prior's imaginary rows
    n_rows: float  # those included
    equation: Integers
    weighted: Floats  # the rows with Student-t errors: terms, then the outcome
    df: float  # of those errors
    prior_mean: Floats
    prior_precision: Floats
    errors: CovariancePrior
    coef_cov: CovariancePrior  # with no rows unless the coefficients' prior covariance is estimated


@by_reference
class Scaling(NamedTuple):
    """The user's coefficients are origin + a standard row · terms, and their errors are standard ones · errors."""

    origin: Floats  # (1, term)
    terms: Floats
    errors: Floats


@by_reference
class LinearState(NamedTuple):
    coef: Floats  # (1, term)
    error_precision: Floats
    error_scales: Floats
    coef_precision: Floats
    coef_scales: Floats
    stream: Stream


@by_reference
class LinearDraws(NamedTuple):
    coef: Floats
    cov: Floats
    coef_cov: Floats


@entry_point
def run_sweeps(
    target: LinearTarget,
    state: LinearState,
    keep: Flags,
    scaling: Scaling,
    out: LinearDraws,
    censoring: Censoring | None,
    instruments: Instruments | None,
) -> None:
    """None is a type of its own, so the steps for a Tobit and for IV are compiled only for those."""
    stream, coef, errors, kept = state.stream, state.coef[0], target.errors, 0
    is_known = np.isinf(errors.df)  # the variance
    for sweep in range(len(keep)):
        cross, sigma = target.cross.copy(), 1 / np.sqrt(state.error_precision[0, 0])
        if censoring is not None:
            if not is_known:
                mean, square = target.prior_mean, state.error_scales[0] * errors.basis[0, 0] * errors.basis[0, 0]
                sigma = jump_past_latents(stream, censoring, coef, sigma, mean, state.coef_precision, errors.df, square)
                state.error_precision[0, 0] = 1 / (sigma * sigma)
            add_censored_rows(stream, cross, censoring, coef, sigma)
        elif len(target.weighted):
            add_weighted_rows(stream, cross, target.weighted, target.df, coef, sigma)

        if instruments is not None and instruments.df:
            copy_matrix(state.coef_precision, target.prior_precision)
            add_instrument_precision(
                stream, state.coef_precision, instruments, target.equation, coef, target.prior_mean
            )
        drawn = draw_coefficients(
            stream, cross, target.equation, state.error_precision, state.coef_precision, target.prior_mean
        )
        for k in range(len(coef)):
            coef[k] = drawn[k]

        draw_scales(stream, errors, errors.rate, errors.df, state.error_precision, state.error_scales)
        scale = gram(scale_root(target.errors, state.error_scales))
        if instruments is not None:
            draw_with_controls(
                stream,
                cross,
                target.equation,
                coef,
                state.error_precision,
                scale,
                state.coef_precision,
                target.prior_mean,
            )
        add_residual_squares(scale, cross, target.equation, coef)
        if not is_known:
            copy_matrix(state.error_precision, draw_precision(stream, errors.df + target.n_rows, scale))

        if len(state.coef_scales):
            draw_scales(
                stream,
                target.coef_cov,
                target.coef_cov.rate,
                target.coef_cov.df,
                state.coef_precision,
                state.coef_scales,
            )
            scale, gap = gram(scale_root(target.coef_cov, state.coef_scales)), state.coef.copy()
            for k in range(len(coef)):
                gap[0, k] -= target.prior_mean[k]
            add_matrix(scale, gram(gap), 1.0)
            copy_matrix(state.coef_precision, draw_precision(stream, target.coef_cov.df + 1, scale))

        if keep[sweep]:
            copy_matrix(out.coef[kept:], product(state.coef, scaling.terms))
            add_matrix(out.coef[kept:], scaling.origin, 1.0)
            copy_matrix(out.cov[kept], gram(product(invert_lower(cholesky(state.error_precision)), scaling.errors)))
            if len(state.coef_scales):
                copy_matrix(
                    out.coef_cov[kept], gram(product(invert_lower(cholesky(state.coef_precision)), scaling.terms))
                )
            kept += 1


class LinearChain(Chain):
    def __init__(
        self,
        target: LinearTarget,
        scaling: Scaling,
        seed: np.random.SeedSequence,
        censoring: Censoring | None,
        instruments: Instruments | None,
    ) -> None:
        self._target, self._scaling, self._censoring, self._instruments = target, scaling, censoring, instruments
        stream_seed, scatter = seed.spawn(2)
        rng, size = np.random.default_rng(scatter), len(target.equation)
        self._state = LinearState(
            coef=rng.normal(0, 3 / np.sqrt(target.n_rows), (1, size)),
            error_precision=np.diag(np.exp(rng.uniform(-1, 1, len(scaling.errors)))),
            error_scales=typical_scales(target.errors),
            coef_precision=target.prior_precision.copy(),
            coef_scales=typical_scales(target.coef_cov),
            stream=new_streams(stream_seed, 1)[0],
        )
        if np.isinf(target.errors.df):
            self._state.error_precision[:] = target.errors.basis**-2

    def advance(self, keep: Flags, keep_units: Flags) -> Draws:
        count, n_outcomes, n_estimated = keep.sum(), len(self._scaling.errors), len(self._state.coef_scales)
        out = LinearDraws(
            np.zeros((count, len(self._target.equation))),
            np.zeros((count, n_outcomes, n_outcomes)),
            np.zeros((count, n_estimated, n_estimated)),
        )
        run_sweeps(self._target, self._state, keep, self._scaling, out, self._censoring, self._instruments)
        return Draws(out._asdict() | {"sigma": np.sqrt(out.cov[:, 0, 0])}, {}, {})

    def state(self) -> Arrays:
        return self._state._asdict()

    def place(self, parameters: Arrays) -> None:
        state, (origin, terms, errors) = self._state, self._scaling
        state.coef[0] = np.linalg.solve(terms.T, parameters["coef"] - origin[0])
        state.error_precision[:] = errors @ np.linalg.inv(parameters["cov"]) @ errors.T
        state.error_scales[:] = parameters["scales"]
        if len(state.coef_scales):
            state.coef_precision[:] = terms @ np.linalg.inv(parameters["coef_cov"]) @ terms.T
            state.coef_scales[:] = parameters["coef_scales"]

    def parameters(self) -> Arrays:
        state, (origin, terms, errors) = self._state, self._scaling
        result = {
            "coef": (origin + state.coef @ terms)[0],
            "cov": errors.T @ np.linalg.inv(state.error_precision) @ errors,
            "scales": state.error_scales.copy(),
        }
        if len(state.coef_scales):
            result |= {
                "coef_cov": terms.T @ np.linalg.inv(state.coef_precision) @ terms,
                "coef_scales": state.coef_scales.copy(),
            }
        return result
