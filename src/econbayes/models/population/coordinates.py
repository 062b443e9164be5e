"""The population layer in standard coordinates, as the kernels need it, and the way back to the user's."""

from typing import Any

import numpy as np

from econbayes.arrays import Array, Floats
from econbayes.inference.sampler import Arrays
from econbayes.kernels.hierarchical.population import Pools, Population, PopulationPrior
from econbayes.kernels.hierarchical.recording import QUANTILES, PopulationDraws, UserMapping
from econbayes.kernels.hierarchical.wide.factor_form import factor_loadings
from econbayes.kernels.math.covariance import covariance_prior, typical_scales
from econbayes.kernels.math.random import new_streams
from econbayes.models.population.hyperprior import factor_covariance
from econbayes.models.population.normal import PopulationModel

_LEARNED = ("df", "mean_multipliers", "scale_multipliers", "factors")
_FIRST_STRENGTH = 0.2  # of every factor, since one that the data do not need fades sooner than one that they need grows


class Coordinates:
    """In standard coordinates the varying terms come first, and the covariates are uncorrelated with variance 1."""

    def __init__(
        self,
        model: PopulationModel,
        origin: Floats,
        transform: Floats,
        covariates: Floats,
        unit_dtype: Any = float,
        shares_metric: bool = False,
        units_hold_common: bool = True,
    ) -> None:
        self.model, self.size, self.unit_dtype = model, len(model.varying), unit_dtype
        self.shares_metric = shares_metric
        self.order = np.r_[model.varying, model.common]
        self.to_terms = np.ascontiguousarray(transform[:, self.order].T)  # acts on rows of coefficients
        self._from_terms = np.linalg.inv(self.to_terms)
        self._varying = np.ascontiguousarray(transform[np.ix_(model.varying, model.varying)])
        # Covariates that act on different terms are not mixed, or each one's step would be held by the others.
        alike = np.zeros(len(model.covariates)) if model.acts is None else np.unique(model.acts, False, True, axis=0)[1]
        whitened, root = np.zeros(covariates.shape), np.zeros((len(alike), len(alike)))
        for group in (alike == kind for kind in np.unique(alike)):
            whitened[:, group], root[np.ix_(group, group)] = np.linalg.qr(
                covariates[:, group] / np.sqrt(len(covariates))
            )
        self.to_covariates: Floats = np.ascontiguousarray(np.linalg.inv(root), dtype=float)
        self.regressors = np.column_stack([np.ones(len(covariates)), whitened * np.sqrt(len(covariates))])
        self.mapping = UserMapping(origin.astype(float), self.to_terms, self.to_covariates, *model.exponentials())
        self.prior = self._standard_prior(transform)
        self.n_held = len(self.order) if units_hold_common else self.size
        self.unit_mapping = self.mapping if units_hold_common else self._mapping_of_varying()

    def _mapping_of_varying(self) -> UserMapping:
        origin, terms, covariates, constrained, steps = self.mapping
        varying, size = self.model.varying, self.size
        positions = np.flatnonzero(np.isin(varying, constrained))
        steps = steps[np.ix_(varying, varying)] if steps.size else steps
        return UserMapping(origin[varying], np.ascontiguousarray(terms[:size, varying]), covariates, positions, steps)

    def _standard_prior(self, transform: Floats) -> PopulationPrior:
        model, size, n_terms = self.model, self.size, len(transform)
        mean, precision = model.coef.standard(self.to_terms.T, self.mapping.origin)
        varying_precision = np.ascontiguousarray(precision[:size, :size])
        # The shared coefficients are a matrix with γ at the end of row 0, and Δ at the start of the others.
        entries = np.arange((1 + len(model.covariates)) * n_terms).reshape(-1, n_terms)
        shared_mean, shared_precision = np.zeros(entries.size), np.zeros((entries.size, entries.size))
        common, effects = entries[0, size:], entries[1:, :size].ravel()
        shared_mean[common], shared_precision[np.ix_(common, common)] = mean[size:], precision[size:, size:]
        if model.covariates:
            effect_prior = model.effect.standard(np.kron(self.to_covariates, self._varying).astype(float))
            shared_mean[effects], shared_precision[np.ix_(effects, effects)] = effect_prior
        cov = covariance_prior(*model.coef_cov.standard(self._varying))
        hyper, none = model.hyper, np.zeros(0, np.int64)
        pools = Pools(hyper.group, hyper.mean_pool, hyper.scale_pool, hyper.most_df) if hyper else None
        if model.n_factors:  # whose moves count on it
            cov = cov._replace(basis=np.diag(np.diag(cov.basis)))
        return PopulationPrior(
            concentration=model.concentration.astype(float),
            mean_precision=model.spread.precision(self._varying)
            if model.spread
            else varying_precision * (not model.coef.conjugate),
            conjugacy=model.conjugacy,
            spread_df=float(model.spread.df) if model.spread else 0.0,
            spread_group=(model.spread or model.coef_cov).group.astype(np.int64),
            centre_mean=mean[:size].copy(),
            centre_precision=varying_precision if model.spread else np.zeros((0, 0)),
            cov=cov,
            inverse_basis=np.ascontiguousarray(np.linalg.inv(cov.basis), dtype=float),
            shared_mean=shared_mean,
            shared_precision=shared_precision,
            hyper=pools or Pools(none, none, none, cov.df),
            is_independent=model.is_independent,
        )

    def start(self, seed: np.random.SeedSequence) -> Population:
        """Scattered more widely than an ordinary posterior."""
        stream_seed, scatter = seed.spawn(2)
        rng, size, n_components = np.random.default_rng(scatter), self.size, self.model.components
        n_terms = len(self.order)
        # Many terms add up to a utility no larger than a few do. Their overall scale is the slowest to mix.
        scale = min(1, np.sqrt(6 / size)) * np.exp(rng.uniform(-0.3, 0.3))
        centre = scale * rng.uniform(-0.5, 0.5, n_terms)
        mean = centre[:size] + scale * rng.normal(0, 0.4, (n_components, size))
        sd = scale * np.exp(rng.uniform(-1.2, 0.2, size))
        shared = np.zeros((1 + len(self.model.covariates), n_terms))
        shared[0, size:] = centre[size:]
        cov, precision = self.prior.cov, np.diag(sd**-2.0)
        scales, factors = typical_scales(cov), np.zeros((0, size + 1))
        if (hyper := self.model.hyper) and hyper.n_factors:
            loadings = factor_loadings(factors := hyper.draw_factors(rng, _FIRST_STRENGTH), cov.group)
            scales *= (scale**2 / 2) / np.diag(factor_covariance(cov.basis.T, cov.df, scales, loadings)).mean()
            precision = np.linalg.inv(factor_covariance(cov.basis.T, cov.df, scales, loadings))
        return Population(
            weights=np.full(n_components, 1 / n_components),
            mean=mean,
            precision=np.tile(precision, (n_components, 1, 1)),
            centre=centre[:size].copy() if self.model.spread else self.prior.centre_mean.copy(),
            spreads=np.ones(size),
            scales=scales,
            shared=shared,
            stream=new_streams(stream_seed, 1)[0],
            df=np.full(1, cov.df),
            mean_multipliers=np.ones(len(self.prior.hyper.mean_pool)),
            scale_multipliers=np.ones(len(self.prior.hyper.scale_pool)),
            factors=factors,
        )

    def moving_parts(self, population: Population) -> dict[str, Array]:
        fixed = set(_LEARNED) - set(self._learned(population))
        return {name: array for name, array in population._asdict().items() if name not in fixed}

    def _learned(self, population: Population) -> dict[str, Floats]:
        return {name: array for name in _LEARNED if self.model.hyper and (array := getattr(population, name)).size}

    def to_standard(self, coef: Floats) -> Floats:
        return (coef - self.mapping.origin) @ self._from_terms

    def place(self, parameters: Arrays, population: Population) -> None:
        size, varying = self.size, self.model.varying
        mean = self.to_standard(parameters["component_mean"])
        population.weights[:], population.scales[:] = parameters["weights"], parameters["scales"]
        population.spreads[:] = parameters["spreads"]
        for name, array in self._learned(population).items():
            array[:] = parameters[name]
        population.mean[:], population.shared[0, size:] = mean[:, :size], mean[0, size:]
        population.shared[1:] = np.linalg.solve(self.to_covariates, parameters["covariate_effect"] @ self._from_terms)
        if self.model.spread:  # otherwise the centre is the prior's fixed mean
            centre = parameters["component_mean"][0].copy()
            centre[varying] = parameters["centre"]
            population.centre[:] = self.to_standard(centre)[:size]
        cov = parameters["component_cov"][:, varying][:, :, varying]
        population.precision[:] = self._varying.T @ np.linalg.inv(cov) @ self._varying

    def parameters(self, population: Population, coef: Floats, label: Array) -> dict[str, Array]:
        to_varying, shared = self.to_terms[: self.size], population.shared @ self.to_terms
        shared[0] += self.mapping.origin
        coef = np.hstack([coef, np.tile(population.shared[0, coef.shape[1] :], (len(coef), 1))])
        centre = population.centre @ to_varying + shared[0] if self.model.spread else self.model.coef.mean
        return {
            "weights": population.weights.copy(),
            "component_mean": population.mean @ to_varying + shared[0],
            "component_cov": to_varying.T @ np.linalg.inv(population.precision) @ to_varying,
            "covariate_effect": self.to_covariates @ shared[1:],
            "centre": centre[self.model.varying],
            "spreads": population.spreads.copy(),
            "scales": population.scales.copy(),
            "unit_component": label,
            "unit_coef": coef @ self.to_terms + self.mapping.origin,
        } | {name: array.copy() for name, array in self._learned(population).items()}

    def blank_draws(self, count: int) -> PopulationDraws:
        terms, components = len(self.order), self.model.components
        return PopulationDraws(
            coef=np.zeros((count, terms)),
            coef_sd=np.zeros((count, terms)),
            coef_cov=np.zeros((count, terms, terms)),
            coef_quantile=np.zeros((count, len(QUANTILES), terms)),
            covariate_effect=np.zeros((count, len(self.model.covariates), terms)),
            weights=np.zeros((count, components)),
            component_mean=np.zeros((count, components, terms)),
            component_cov=np.zeros((count, components, terms, terms)),
        )
