"""The population layer of a hierarchical model, in the user's units: its prior, its labels, and draws from it.

    βᵢ ~ Σ_c weights[c] · N(μ_c + Δ′wᵢ, Σ_c)   for the varying terms;   βᵢ = γ   for the common ones.

Default priors are stated in standard coordinates (see `data.scaling`), and resolved here to the user's.
"""

import numbers
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.arrays import Array, Floats, Integers
from econbayes.data.coding import Block
from econbayes.data.columns import label_array
from econbayes.data.formula import Formula
from econbayes.errors import ModelError, suggestion
from econbayes.inference.model import Arrays, Dims, Layout, Quantity, quantities_of
from econbayes.kernels.describing import QUANTILES
from econbayes.models.truth import read_truth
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
MOST_VARYING = 200
MOST_EFFECTS = 2500

# The defaults. A mixture's are tighter, since a nearly empty component would otherwise wander for ever.
_ONE_NORMAL_HALF_T = (2.0, 2.5)  # df and scale
_MIXTURE_HALF_T = (4.0, 1.0)
_COMPONENT_SPREAD = (10.0, 0.4)  # a t, since a normal would tie all components to one of two distant clusters
_CONCENTRATION = 3.0
_EFFECT_SD = 2.5


def prior_names(components: int, has_covariates: bool) -> list[str]:
    if (
        isinstance(components, bool)
        or not isinstance(components, numbers.Integral)
        or not 1 <= components <= MOST_COMPONENTS
    ):
        raise ModelError(f"components must be a whole number from 1 to {MOST_COMPONENTS}, not {components!r}.")
    return ["coef", "coef_cov", *["weights"] * (components > 1), *["covariate_effect"] * has_covariates]


def find_common(common: str | Collection[str] | None, blocks: Sequence[Block], names: Sequence[str]) -> list[int]:
    """The columns of the formula's terms that `common` names, as a formula's right side or as a list."""
    columns: dict[frozenset[str], list[int]] = {}
    for block in blocks:
        columns.setdefault(frozenset(block.term.split(":")), []).extend(block.columns)
    found: set[int] = set()
    for text in [common] if isinstance(common, str) else common or []:
        known = any(text == block.term for block in blocks) or text in names
        for term in [text] if known else Formula(text, "list of common terms").terms:
            if (key := frozenset(term.split(":"))) not in columns:
                whole = "Name whole terms of the formula, not single levels. " * (term in names)
                raise ModelError(
                    f"The common term {term!r} is not a term of the formula. "
                    f"{whole}{suggestion(term, [block.term for block in blocks])}"
                )
            found.update(columns[key])
    if len(found) == len(names):
        raise ModelError("Every term is common, so nothing varies by unit. Fit the pooled model instead.")
    if len(names) - len(found) > MOST_VARYING:
        raise ModelError(
            f"{len(names) - len(found)} coefficients vary by unit; the limit is {MOST_VARYING}. Make some common."
        )
    return sorted(found)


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

    @classmethod
    def resolve(
        cls,
        stated: Mapping[str, object],
        components: int,
        keys: Keys,
        blocks: Sequence[Block],
        common: Sequence[int],
        transform: Floats,
        default_coef: ResolvedNormal,
        covariates: list[str],
        covariate_transform: Floats,
    ) -> Self:
        varying = np.setdiff1d(np.arange(len(keys)), common)
        size, own, own_keys = len(varying), transform[np.ix_(varying, varying)], [keys[k] for k in varying]
        coef = resolve_normal("coef", stated.get("coef"), default_coef, keys)
        _check_coef_prior(coef, varying, np.array(common, dtype=int), components)
        df, scale = _MIXTURE_HALF_T if components > 1 else _ONE_NORMAL_HALF_T
        block_of = np.array([index for index, block in enumerate(blocks) for _ in block.columns])
        group = np.unique(block_of[varying], return_inverse=True)[1]
        df_between, between = _COMPONENT_SPREAD
        spread = ResolvedSpread(df_between, between * own, group) if components > 1 and "coef" not in stated else None
        default_cov = ResolvedCovariance.half_t(df, scale * own, group)
        coef_cov = resolve_covariance("coef_cov", stated.get("coef_cov"), default_cov, own_keys)

        if len(covariates) * len(keys) > MOST_EFFECTS:
            raise ModelError(
                f"{len(covariates)} covariates times {len(keys)} terms is more than the limit of {MOST_EFFECTS:,}."
            )
        effect_keys: list[list[Hashable]] = [
            [*((name, key) for key in entry), *entry] for name in covariates for entry in own_keys
        ]
        default_effect = ResolvedNormal(np.zeros(len(effect_keys)), _EFFECT_SD * np.kron(covariate_transform, own))
        effect = resolve_normal(
            "covariate_effect", stated.get("covariate_effect"), default_effect, effect_keys, (len(covariates), size)
        )
        if effect.flat or effect.conjugate:
            raise ModelError("The prior on 'covariate_effect' must be a Normal, and not a conjugate one.")
        concentration = resolve_dirichlet("weights", stated.get("weights"), _CONCENTRATION, components)
        return cls(
            [str(entry[0]) for entry in keys], covariates, varying, concentration, coef, spread, coef_cov, effect
        )

    @property
    def components(self) -> int:
        return len(self.concentration)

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
        own = {
            "weights": ("component",),
            "component_mean": ("component", "term"),
            "component_cov": ("component", "row", "column"),
        }
        return dims | effects | (own if self.components > 1 else {})

    def quantities(self, posterior: xr.Dataset) -> Iterator[Quantity]:
        varying, mixture = posterior.isel(term=self.varying), self.components > 1
        if mixture:  # a nearly empty component gives the mean and sd wild tails
            quartiles = varying["coef_quantile"].sel(percentile=[25, 50, 75])
            yield from quantities_of(
                quartiles.assign_coords(percentile=["25%", "50%", "75%"]).transpose(..., "percentile")
            )
            yield from quantities_of(posterior["coef"].isel(term=self.common))
        yield from quantities_of((varying if mixture else posterior)["coef"], monitored=not mixture)
        yield from quantities_of(varying["coef_sd"], monitored=not mixture)
        if self.covariates:
            yield from quantities_of(varying["covariate_effect"])

    def title(self) -> str:
        parts = ["one normal" if self.components == 1 else f"a mixture of {self.components} normals"]
        if self.covariates:
            parts.append(f"covariates {', '.join(self.covariates)}")
        if len(self.common):
            parts.append(f"common to all units: {', '.join(self.terms[k] for k in self.common)}")
        return f"Population: {'; '.join(parts)}"

    def prior_table(self) -> pd.DataFrame:
        sd_name = "coef: sd / coef_sd" if self.coef.conjugate else "coef: sd"
        table = pd.DataFrame({"coef: mean": self.coef.mean, sd_name: self.coef.sd}, index=self.terms)
        family, scale = self.coef_cov.describe()
        own = {f"coef_sd: {family} scale": scale}
        if self.spread:
            own[f"component_mean: t({self.spread.df:g}) scale"] = np.linalg.norm(self.spread.root, axis=1)
        for name, mean, sd in zip(
            self.covariates,
            self.effect.mean.reshape(-1, len(scale)),
            self.effect.sd.reshape(-1, len(scale)),
            strict=True,
        ):
            own |= {f"effect of {name}: mean": mean} if mean.any() else {}
            own[f"effect of {name}: sd"] = sd
        return table.join(pd.DataFrame(own, index=table.index[self.varying]))

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], covariates: Floats) -> dict[str, Array]:
        """A population, and a unit for each row of `covariates`: what is `given`, and the rest from the prior."""
        fixed = self._read_truth(given)
        block, size = np.ix_(self.varying, self.varying), len(self.varying)
        scales = self.coef_cov.draw_scales(rng)
        cov = np.zeros((self.components, len(self.terms), len(self.terms)))
        for c in range(self.components):
            cov[c][block] = (
                fixed["component_cov"][c][block] if "component_cov" in fixed else self.coef_cov.draw(rng, scales)
            )
        roots = covariance_root(cov)

        mean, centre, spreads = fixed.get("component_mean"), self.coef.mean[self.varying], np.ones(size)
        if mean is None:
            mean = np.tile(self.coef.draw(rng), (self.components, 1))
            if self.spread:
                centre, spreads = mean[0, self.varying], self.spread.draw_factors(rng)
            for c, noise in enumerate(rng.standard_normal(mean.shape)):
                if self.coef.conjugate:
                    mean[c, self.varying] = centre + (roots[c] @ noise)[self.varying] / np.sqrt(self.conjugacy)
                elif self.spread:
                    mean[c, self.varying] = centre + self.spread.root @ (np.sqrt(spreads) * noise[:size])
                else:
                    mean[c, self.varying] = self.coef.draw(rng)[self.varying]
        effect = np.zeros((len(self.covariates), len(self.terms)))
        effect[:, self.varying] = (
            fixed["covariate_effect"][:, self.varying]
            if "covariate_effect" in fixed
            else self.effect.draw(rng).reshape(-1, size)
        )
        weights = fixed["weights"] if "weights" in fixed else rng.dirichlet(self.concentration)
        label = rng.choice(self.components, size=len(covariates), p=weights / weights.sum())
        unit_coef, noise = mean[label] + covariates @ effect, rng.standard_normal((len(label), len(self.terms)))
        for c in range(self.components):
            unit_coef[label == c] += noise[label == c] @ roots[c].T
        return {
            "weights": weights,
            "component_mean": mean,
            "component_cov": cov,
            "covariate_effect": effect,
            "centre": centre,
            "spreads": spreads,
            "scales": scales,
            "unit_component": label,
            "unit_coef": unit_coef,
        }

    def _read_truth(self, given: Mapping[str, Any]) -> dict[str, Floats]:
        """What a user fixed, as the parameters of components."""
        fixed = read_truth(given, Layout(self.coords(), self.dims()), ("coef_quantile", "unit_coef", "unit_component"))
        if self.components > 1:
            for summary, own in ("coef", "component_mean"), ("coef_sd", "component_cov"), ("coef_cov", "component_cov"):
                if summary in fixed and own not in fixed:
                    raise ModelError(f"A mixture's {summary} follows from its components. Give the true {own} instead.")
        else:
            if (fixed.get("coef_sd", np.zeros(1)) < 0).any():
                raise ModelError("The true coef_sd cannot be negative.")
            fixed |= {"component_cov": np.diag(fixed["coef_sd"] ** 2)[None]} if "coef_sd" in fixed else {}
            fixed |= {"component_cov": fixed["coef_cov"][None]} if "coef_cov" in fixed else {}
            fixed |= {"component_mean": fixed["coef"][None]} if "coef" in fixed else {}
        if "weights" in fixed and (fixed["weights"].min() < 0 or abs(fixed["weights"].sum() - 1) > 1e-6):
            raise ModelError("The true weights must not be negative, and must add up to 1.")
        if "component_mean" in fixed and np.ptp(fixed["component_mean"][:, self.common], axis=0).any():
            raise ModelError("The true component_mean of a common term must be the same in every component.")
        if (cov := fixed.get("component_cov")) is not None:
            root = covariance_root(cov)
            if (np.abs(root @ root.mT - cov) > 1e-6 * np.abs(cov).max(axis=-1, keepdims=True)).any():
                raise ModelError("The true covariance must be symmetric and positive semi-definite.")
        return fixed

    def label_parameters(self, parameters: Arrays, unit_ids: Array) -> xr.Dataset:
        weights, mean = parameters["weights"], parameters["component_mean"]
        gaps = mean - weights @ mean
        cov = np.tensordot(weights, parameters["component_cov"] + gaps[:, :, None] * gaps[:, None, :], axes=1)
        values = {**parameters, "coef": weights @ mean, "coef_cov": cov, "coef_sd": np.sqrt(np.diag(cov))}
        dims = {name: own for name, own in self.dims().items() if name in values} | {"unit_coef": ("unit", "term")}
        dims |= {"unit_component": ("unit",)} if self.components > 1 else {}
        return Layout(self.coords() | {"unit": unit_ids}, dims).label(values, dims)

    def new_units(self, posterior: xr.Dataset, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Posterior predictive coefficients (draw, term) at the mean covariates, with each draw's covariate effects."""
        n_draws = posterior.sizes["draw"]
        at = np.divmod(
            np.linspace(0, posterior.sizes["chain"] * n_draws, count // 2, endpoint=False).astype(int), n_draws
        )
        if self.components > 1:
            label = (posterior["weights"].values[at].cumsum(axis=1)[:, :-1] < rng.random((count // 2, 1))).sum(axis=1)
            mean, cov = posterior["component_mean"].values[*at, label], posterior["component_cov"].values[*at, label]
        else:
            mean, cov = posterior["coef"].values[at], posterior["coef_cov"].values[at]
        # Each deviation is used with both signs, which cancels much of the simulation's error.
        deviation = (covariance_root(cov) @ rng.standard_normal((*mean.shape, 1)))[..., 0]
        effect = (
            posterior["covariate_effect"].values[at] if self.covariates else np.zeros((len(mean), 0, len(self.terms)))
        )
        return np.concatenate([mean + deviation, mean - deviation]), np.concatenate([effect, effect])

    def to_record(self) -> dict[str, Any]:
        priors = {
            name: (prior := getattr(self, name)) and prior.to_record()
            for name in ("coef", "spread", "coef_cov", "effect")
        }
        return priors | {
            name: np.asarray(getattr(self, name)).tolist()
            for name in ("terms", "covariates", "varying", "concentration")
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(
            record["terms"],
            record["covariates"],
            np.array(record["varying"]),
            np.array(record["concentration"]),
            ResolvedNormal.from_record(record["coef"]),
            record["spread"] and ResolvedSpread.from_record(record["spread"]),
            ResolvedCovariance.from_record(record["coef_cov"]),
            ResolvedNormal.from_record(record["effect"]),
        )


def covariance_root(cov: Floats) -> Floats:
    """R with R R′ = cov, for a stack of matrices that may be singular and of very unequal scales."""
    sd = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))[..., None]
    safe = np.where(sd > 0, sd, 1)
    values, vectors = np.linalg.eigh(cov / safe / safe.mT)
    root: Floats = sd * vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
    return root


def _check_coef_prior(prior: ResolvedNormal, varying: Integers, common: Integers, components: int) -> None:
    if prior.flat and components > 1:
        raise ModelError(
            "A flat prior on 'coef' leaves a mixture with no posterior, since a component can be empty. Use a Normal."
        )
    if (prior.root[varying] @ prior.root[common].T).any():
        raise ModelError(
            "The prior on 'coef' correlates common terms with varying ones. Set those covariances to zero."
        )
    own = prior.root[varying] @ prior.root[varying].T
    if prior.conjugate and not np.allclose(own / own[0, 0], np.eye(len(own))):
        raise ModelError("A conjugate prior on 'coef' takes its shape from coef_cov, so its sd must be one number.")
