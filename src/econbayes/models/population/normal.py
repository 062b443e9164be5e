"""The population layer of a hierarchical model, in the user's units: its prior and its labels.

    βᵢ ~ Σ_c weights[c] · N(μ_c + Δ′wᵢ, Σ_c)   for the varying terms;   βᵢ = γ   for the common ones.

Default priors are stated in standard coordinates (see `data.scaling`), and resolved here to the user's.
"""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arguments import whole_number
from econbayes.arrays import Array, Flags, Floats, Integers
from econbayes.data.columns import label_array
from econbayes.data.formulas.coding import Block
from econbayes.errors import ModelError
from econbayes.inference.sampler import Arrays, Dims, Layout, Quantity, quantities_of
from econbayes.kernels.hierarchical.recording import QUANTILES
from econbayes.models.population.components import Components
from econbayes.models.population.hyperprior import FEWEST_TERMS, Hyperprior
from econbayes.models.truth import check_covariance, read_truth
from econbayes.priors.resolved import (
    Keys,
    ResolvedCovariance,
    ResolvedNormal,
    ResolvedSpread,
    resolve_covariance,
    resolve_dirichlet,
    resolve_normal,
)

MOST_COMPONENTS = 50
MOST_EFFECTS = 2500
_COVARIANCE_VALUES = 2**25

# The defaults. A mixture's are tighter, since a nearly empty component would otherwise wander for ever.
_ONE_NORMAL_HALF_T = (2.0, 2.5)  # df and scale
_MIXTURE_HALF_T = (4.0, 1.0)
_COMPONENT_SPREAD = (10.0, 0.4)  # a t, since a normal would tie all components to one of two distant clusters
_CONCENTRATION = 3.0
_EFFECT_SD = 2.5
_NIL = 1e-6  # of its prior sd is left to an effect that is ruled out

_COMPONENT_DIMS: dict[str, tuple[str, ...]] = {
    "weights": ("component",),
    "component_mean": ("component", "term"),
    "component_cov": ("component", "row", "column"),
}


def prior_names(components: int, has_covariates: bool) -> list[str]:
    whole_number("components", components, 1, MOST_COMPONENTS)
    return ["coef", "coef_cov", *["weights"] * (components > 1), *["covariate_effect"] * has_covariates]


def mixture_moments(weights: Floats, means: Floats, covs: Floats) -> dict[str, Floats]:
    """Any axes before the component's are kept."""
    mean = np.einsum("...c,...ck->...k", weights, means)
    gaps = means - mean[..., None, :]
    cov = np.einsum("...c,...cij->...ij", weights, covs + gaps[..., None] * gaps[..., None, :])
    return {"coef": mean, "coef_cov": cov, "coef_sd": np.sqrt(np.maximum(np.diagonal(cov, axis1=-2, axis2=-1), 0))}


def quartiles_of(quantiles: xr.DataArray) -> Iterator[Quantity]:
    quartiles = quantiles.sel(percentile=[25, 50, 75]).assign_coords(percentile=["25%", "50%", "75%"])
    return quantities_of(quartiles.transpose(..., "percentile"))


def _shares(hyper: Hyperprior | None, varying: Integers, n_terms: int) -> Floats:
    """Each term's share of its pool of means and of its pool of sds, or 1 outside any."""
    shares = np.ones((2, n_terms))
    if hyper:
        shares[:, varying] = hyper.shares(hyper.mean_pool), hyper.shares(hyper.scale_pool)
    return shares


@dataclass(frozen=True)
class PopulationModel:
    terms: list[str]
    covariates: list[str]
    varying: Integers  # positions in `terms`
    concentration: Floats
    coef: ResolvedNormal  # of γ, and of each μ_c or, if there is a `spread`, of their centre
    spread: ResolvedSpread | None  # of each μ_c about the centre
    coef_cov: ResolvedCovariance
    effect: ResolvedNormal  # of Δ, flattened from (covariate, varying term)
    hyper: Hyperprior | None = field(default=None, kw_only=True)
    is_independent: bool = field(default=False, kw_only=True)  # whether every Σ_c is diagonal
    acts: Flags | None = field(default=None, kw_only=True)  # (covariate, term), unless every covariate acts on all

    @classmethod
    def resolve(
        cls,
        stated: Mapping[str, object],
        components: int,
        keys: Keys,
        blocks: Sequence[Block],
        common: Sequence[int],
        pool: Integers,
        transform: Floats,
        default_coef: ResolvedNormal,
        covariates: list[str],
        covariate_transform: Floats,
        is_independent: bool = False,
    ) -> Self:
        varying = np.setdiff1d(np.arange(len(keys)), common)
        size = len(varying)
        varying_transform = transform[np.ix_(varying, varying)]
        varying_keys = [keys[k] for k in varying]
        df, scale = _MIXTURE_HALF_T if components > 1 else _ONE_NORMAL_HALF_T
        block_of = np.array([index for index, block in enumerate(blocks) for _ in block.columns])
        is_independent &= size > 1
        group = np.arange(size) if is_independent else np.unique(block_of[varying], return_inverse=True)[1]
        hyper = Hyperprior.resolve(group, pool[varying], stated, components > 1, df, is_independent)
        narrowing = np.minimum(np.sqrt(FEWEST_TERMS * _shares(hyper, varying, len(keys))), 1)
        default_coef = replace(default_coef, root=default_coef.root * narrowing[0])
        coef = resolve_normal("coef", stated.get("coef"), default_coef, keys)
        df_between, between = _COMPONENT_SPREAD
        spread = (
            ResolvedSpread(df_between, between * varying_transform, group)
            if components > 1 and "coef" not in stated
            else None
        )
        basis = np.diag(np.linalg.norm(varying_transform, axis=1)) if is_independent else varying_transform
        default_cov = ResolvedCovariance.half_t(df, scale * basis * narrowing[1, varying], group)
        coef_cov = resolve_covariance("coef_cov", stated.get("coef_cov"), default_cov, varying_keys)

        if len(covariates) * len(keys) > MOST_EFFECTS:
            raise ModelError(
                f"{len(covariates)} covariates times {len(keys)} terms is more than the limit of {MOST_EFFECTS:,}."
            )
        effect_keys: list[list[Hashable]] = [
            [*((name, key) for key in entry), *entry] for name in covariates for entry in varying_keys
        ]
        default_effect = ResolvedNormal(
            np.zeros(len(effect_keys)), _EFFECT_SD * np.kron(covariate_transform, varying_transform)
        )
        effect = resolve_normal(
            "covariate_effect", stated.get("covariate_effect"), default_effect, effect_keys, (len(covariates), size)
        )
        if effect.flat or effect.conjugate:
            raise ModelError("The prior on 'covariate_effect' must be a Normal, and not a conjugate one.")
        concentration = resolve_dirichlet("weights", stated.get("weights"), _CONCENTRATION, components)
        terms = [str(entry[0]) for entry in keys]
        priors = concentration, coef, spread, coef_cov, effect
        result = cls(terms, covariates, varying, *priors, hyper=hyper, is_independent=is_independent)
        result.check("coef", "coef_cov", stated_mean="coef" in stated)
        return result

    def with_factors(self, transform: Floats) -> Self:
        """Unless the prior on the covariance was stated."""
        if not self.hyper or not len(self.hyper.scale_pool):
            return self
        hyper, coef_cov = self.hyper.with_factors(transform[np.ix_(self.varying, self.varying)])
        return replace(self, hyper=hyper, coef_cov=coef_cov)

    def with_effects_on(self, acts: Flags) -> Self:
        """The sampler holds the other effects at nil by their prior, and they are recorded as zeros."""
        if not (allowed := acts[:, self.varying]).any(axis=1).all():
            idle = self.covariates[allowed.any(axis=1).argmin()]
            raise ModelError(f"The covariate {idle!r} acts only on common terms, which are the same for all units.")
        root, entries = np.diag(_NIL * self.effect.sd), np.flatnonzero(allowed)
        root[np.ix_(entries, entries)] = self.effect.part(entries).root
        return replace(self, acts=acts, effect=ResolvedNormal(self.effect.mean * allowed.ravel(), root))

    def check(self, mean_key: str, cov_key: str, stated_mean: bool) -> None:
        """Refuse priors that leave no posterior, or that the sampler cannot represent."""
        prior, size = self.coef, len(self.varying)
        if self.is_independent and (prior.conjugate or not len(self.coef_cov.rate)):
            raise ModelError(
                f"Independent coefficients take a HalfT on {cov_key!r}, and no conjugate prior on {mean_key!r}."
            )
        if prior.flat and self.components > 1:
            raise ModelError(
                f"A flat prior on {mean_key!r} leaves a mixture with no posterior, "
                "since a component can be empty. Use a Normal."
            )
        if self.components > 1 and self.coef_cov.df < size:
            raise ModelError(
                f"The prior on {cov_key!r} is too wide for an empty component. "
                f"An InverseWishart needs df ≥ {size}, and a HalfT df ≥ 1."
            )
        unit_root = prior.root / np.linalg.norm(prior.root, axis=1, keepdims=True)
        if stated_mean and (np.abs(unit_root[self.varying] @ unit_root[self.common].T) > 1e-8).any():
            raise ModelError(
                f"The prior on {mean_key!r} correlates common terms with varying ones. Set those covariances to zero."
            )
        varying_cov = prior.root[self.varying] @ prior.root[self.varying].T
        if prior.conjugate and not np.allclose(varying_cov / varying_cov[0, 0], np.eye(size)):
            raise ModelError(
                f"A conjugate prior on {mean_key!r} takes its shape from {cov_key}, so its sd must be one number."
            )

    @property
    def components(self) -> int:
        return len(self.concentration)

    @property
    def n_factors(self) -> int:
        return self.hyper.n_factors if self.hyper else 0

    @property
    def has_wild_tails(self) -> bool:
        """Whether the mean and the sd have, as from a nearly empty component. The quartiles then take their place."""
        return self.components > 1

    @property
    def common(self) -> Integers:
        return np.setdiff1d(np.arange(len(self.terms)), self.varying)

    @property
    def conjugacy(self) -> float:
        """κ, where a conjugate prior gives μ_c the covariance Σ_c / κ; otherwise zero."""
        return float(self.coef.sd[self.varying[0]] ** -2) if self.coef.conjugate else 0.0

    def coords(self) -> dict[str, Array]:
        return dict.fromkeys(("term", "row", "column"), label_array(self.terms)) | {
            "percentile": np.array([round(100 * level) for level in QUANTILES]),
            "covariate": label_array(self.covariates),
            "component": np.arange(self.components),
        }

    def dims(self) -> Dims:
        dims = {
            "coef": ("term",),
            "coef_sd": ("term",),
            "coef_cov": ("row", "column"),
            "coef_quantile": ("percentile", "term"),
        }
        effects = {"covariate_effect": ("covariate", "term")} if self.covariates else {}
        return dims | effects | (_COMPONENT_DIMS if self.components > 1 else {})

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        varying, wild = posterior.isel(term=self.varying), self.has_wild_tails
        if wild:
            yield from quartiles_of(varying["coef_quantile"])
            yield from quantities_of(posterior["coef"].isel(term=self.common))
        yield from quantities_of((varying if wild else posterior)["coef"], monitored=not wild)
        yield from quantities_of(varying["coef_sd"], monitored=not wild)
        if self.covariates:
            acts = itertools.repeat(True) if self.acts is None else self.acts[:, self.varying].flat
            yield from itertools.compress(quantities_of(varying["covariate_effect"]), acts)

    def mode_markers(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        """Two modes can share their margins, and yet differ in how tightly their components hold the units."""
        if self.components > 1:
            weights, covs = posterior["weights"].values, posterior["component_cov"].values
            volumes = np.linalg.slogdet(covs[..., self.varying, :][..., self.varying])[1]
            yield Quantity("the mixture's entropy", (weights * (volumes / 2 - np.log(weights + 1e-300))).sum(axis=-1))

    def facts(self) -> dict[str, str]:
        parts = ["one normal" if self.components == 1 else f"a mixture of {self.components} normals"]
        parts += ["independent coefficients"] * self.is_independent
        if self.covariates:
            parts.append(f"covariates {', '.join(self.covariates)}")
        if len(self.common):
            parts.append(f"common to all units: {', '.join(self.terms[k] for k in self.common)}")
        return {"Population": "; ".join(parts)} | ({"The prior learns": self.hyper.describe()} if self.hyper else {})

    def prior_table(self) -> pd.DataFrame:
        sd_name = "coef: sd / coef_sd" if self.coef.conjugate else "coef: sd"
        table = pd.DataFrame({"coef: mean": self.coef.mean + 0.0, sd_name: self.coef.sd}, index=self.terms)
        family, scale = self.coef_cov.describe()
        spreads = {"own taste's sd: half-normal scale" if self.n_factors else f"coef_sd: {family} scale": scale}
        if self.spread:
            spreads[f"component_mean: t({self.spread.df:g}) scale"] = np.linalg.norm(self.spread.root, axis=1)
        for name, mean, sd in zip(
            self.covariates,
            self.effect.mean.reshape(-1, len(scale)),
            self.effect.sd.reshape(-1, len(scale)),
            strict=True,
        ):
            spreads |= {f"effect of {name}: mean": mean} if mean.any() else {}
            acts = True if self.acts is None else self.acts[self.covariates.index(name), self.varying]
            spreads[f"effect of {name}: sd"] = np.where(acts, sd, np.nan)
        return table.join(pd.DataFrame(spreads, index=table.index[self.varying]))

    def read_truth(self, given: Mapping[str, Any]) -> dict[str, Floats]:
        """What a user fixed, as the parameters of components."""
        stated = {name: dims for name, dims in _COMPONENT_DIMS.items() if name in given}
        fixed = read_truth(
            given, Layout(self.coords(), stated | dict(self.dims())), ("coef_quantile", "unit_coef", "unit_component")
        )
        if self.components > 1:
            for summary, by_component in (
                ("coef", "component_mean"),
                ("coef_sd", "component_cov"),
                ("coef_cov", "component_cov"),
            ):
                if summary in fixed and by_component not in fixed:
                    raise ModelError(
                        f"A mixture's {summary} follows from its components. Give the true {by_component} instead."
                    )
        else:
            if (fixed.get("coef_sd", np.zeros(1)) < 0).any():
                raise ModelError("The true coef_sd cannot be negative.")
            if {"coef_sd", "coef_cov"} <= set(fixed) and not np.allclose(
                np.diag(fixed["coef_cov"]), fixed["coef_sd"] ** 2, atol=0
            ):
                raise ModelError("The true coef_sd and coef_cov disagree. Give one of them.")
            fixed |= {"component_cov": np.diag(fixed["coef_sd"] ** 2)[None]} if "coef_sd" in fixed else {}
            fixed |= {"component_cov": fixed["coef_cov"][None]} if "coef_cov" in fixed else {}
            fixed |= {"component_mean": fixed["coef"][None]} if "coef" in fixed else {}
        if "weights" in fixed and (fixed["weights"].min() < 0 or abs(fixed["weights"].sum() - 1) > 1e-6):
            raise ModelError("The true weights must not be negative, and must add up to 1.")
        if "component_mean" in fixed and np.ptp(fixed["component_mean"][:, self.common], axis=0).any():
            raise ModelError("The true component_mean of a common term must be the same in every component.")
        if "component_cov" in fixed:
            check_covariance(fixed["component_cov"])
        return fixed

    def label_parameters(self, parameters: Arrays, unit_ids: Array) -> xr.Dataset:
        values = {**parameters, **mixture_moments(*(parameters[name] for name in _COMPONENT_DIMS))}
        dims = {name: axes for name, axes in self.dims().items() if name in values} | {"unit_coef": ("unit", "term")}
        dims |= {"unit_component": ("unit",)} if self.components > 1 else {}
        return Layout(self.coords() | {"unit": unit_ids}, dims).label(values, dims)

    def components_of(self, draws: Arrays) -> Components:
        """From the posterior's variables, with the draw first."""
        if "component_mean" in draws:
            weights, means, covs = (draws[name] for name in _COMPONENT_DIMS)
        else:
            weights, means, covs = np.ones((len(draws["coef"]), 1)), draws["coef"][:, None], draws["coef_cov"][:, None]
        effects = draws["covariate_effect"] if self.covariates else np.zeros((len(means), 0, len(self.terms)))
        return Components(weights, means, covs, effects, self.varying)

    def affordable(self, count: int) -> int:
        """So many draws of the components, or fewer where their covariances are very large."""
        return min(count, max(_COVARIANCE_VALUES // (self.components * len(self.terms) ** 2), 100))

    def marginal_density(self, draws: Arrays, term: int, points: Floats, blur: float) -> Floats:
        """Of one varying coefficient plus noise with sd `blur`: (point, draw)."""
        components = self.components_of(draws)
        sds = np.sqrt(components.covs[..., term, term] + blur**2)
        scores = (points[:, None, None] - components.means[..., term]) / sds
        return np.asarray((components.weights / sds * np.exp(-(scores**2) / 2)).sum(axis=-1) / np.sqrt(2 * np.pi))

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        """Where the components' means have a centre, their average stands in for it.

        The data set the scale of a pool, and only the prior on that scale is ours, so a pool counts as one term.
        """
        of_means, of_sds = _shares(self.hyper, self.varying, len(self.terms))
        components, varying = self.components_of(draws), self.varying
        covs = components.covs[..., varying, :][..., varying]
        means = components.means.mean(axis=1, keepdims=True) if self.spread else components.means
        if self.coef.conjugate:
            gaps = (means - self.coef.mean)[..., varying, None]
            coef = -(self.conjugacy * gaps.mT @ np.linalg.solve(covs, gaps))[..., 0, 0].sum(axis=1) / 2
            coef += self.coef.part(self.common).log_density(means[:, 0, self.common])
        else:
            coef = replace(self.coef, root=self.coef.root / np.sqrt(of_means)).log_density(means).sum(axis=1)
        sds = self.coef_cov.log_density_of_sds(covs, of_sds[varying])
        result = {"coef": coef, "coef_cov": sds.mean(axis=1) if (of_sds < 1).any() else sds.sum(axis=1)}
        if self.covariates:
            result["covariate_effect"] = self.effect.log_density(
                components.effects[..., varying].reshape(len(coef), -1)
            )
        return result

    def describe(self, draws: Arrays) -> Arrays:
        """The posterior's variables, from what the sampler recorded."""
        return draws if self.acts is None else {**draws, "covariate_effect": draws["covariate_effect"] * self.acts}

    def exponentials(self) -> tuple[Array, Floats]:
        """The positions and the steps of any constraints."""
        return np.zeros(0, np.int64), np.zeros((0, 0))

    def natural(self, latent: Floats) -> Floats:
        """The coefficients, from the values that are normal."""
        return latent

    def latent(self, natural: Floats) -> Floats:
        return natural

    @property
    def price(self) -> int | None:
        """Where the coefficients are money values, the position of their scale."""
        return None

    def in_utility(self, coef: Floats) -> Floats:
        """What multiplies the columns, given the coefficients (…, term)."""
        if self.price is None:
            return coef
        result = coef * coef[..., [self.price]]
        result[..., self.price] = -coef[..., self.price]
        return np.asarray(result)

    def to_record(self) -> dict[str, Any]:
        priors = {
            name: (prior := getattr(self, name)) and prior.to_record()
            for name in ("coef", "spread", "coef_cov", "effect")
        }
        priors |= {"hyper": self.hyper.to_record()} if self.hyper else {}
        priors |= {"is_independent": True} if self.is_independent else {}
        priors |= {} if self.acts is None else {"acts": self.acts.tolist()}
        return priors | {
            name: np.asarray(getattr(self, name)).tolist()
            for name in ("terms", "covariates", "varying", "concentration")
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "PopulationModel":
        return PopulationModel(
            record["terms"],
            record["covariates"],
            np.array(record["varying"]),
            np.array(record["concentration"]),
            ResolvedNormal.from_record(record["coef"]),
            record["spread"] and ResolvedSpread.from_record(record["spread"]),
            ResolvedCovariance.from_record(record["coef_cov"]),
            ResolvedNormal.from_record(record["effect"]),
            hyper=Hyperprior.from_record(record["hyper"]) if "hyper" in record else None,
            is_independent="is_independent" in record,
            acts=np.array(record["acts"]) if "acts" in record else None,
        )
