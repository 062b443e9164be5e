"""Parameters that a user fixes for a simulation."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from econbayes.arrays import Floats
from econbayes.errors import ModelError, listing, suggestion
from econbayes.inference.sampler import Layout
from econbayes.priors.resolved import Keys, per_entry


def read_truth(given: Mapping[str, Any], layout: Layout, ignored: Collection[str] = ()) -> dict[str, Floats]:
    """Each value as an array of its variable's shape. A vector may be a mapping from labels."""
    result = {}
    for name, value in given.items():
        if name in ignored:
            continue
        if name not in layout.posterior:
            raise ModelError(f"The model has no parameter {name!r}. {suggestion(name, layout.posterior)}")
        dims = layout.posterior[name]
        shape = layout.shape(dims)
        if isinstance(value, xr.DataArray):
            labels = {dim: layout.coords[dim] for dim in dims if dim in value.coords}
            value = value.reindex(labels).transpose(..., *dims, missing_dims="ignore").values
        keys: Keys = [
            _keys_of([layout.coords[dim].item(at) for dim, at in zip(dims, index, strict=True)] or [name])
            for index in np.ndindex(shape)
        ]
        values = per_entry(value, keys, f"The true {name}", shape)
        if lacking := [entry[0] for entry, number in zip(keys, values, strict=True) if not np.isfinite(number)]:
            raise ModelError(f"The true {name} needs a finite number for {listing(lacking)}.")
        result[name] = values.reshape(shape)
    return result


def _keys_of(labels: list[Any]) -> list[Any]:
    """An entry goes by all its labels, by its last, or by that one's term: `brand` for `brand[T.a]`."""
    return [*[tuple(labels)] * (len(labels) > 1), labels[-1], re.sub(r"\[[^]]*\]", "", str(labels[-1]))]


def covariance_root(cov: Floats) -> Floats:
    """R with R R′ = cov, for a stack of matrices that may be singular and of very unequal scales."""
    sd = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))[..., None]
    safe = np.where(sd > 0, sd, 1)
    values, vectors = np.linalg.eigh(cov / safe / safe.mT)
    root: Floats = sd * vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
    return root


def check_covariance(cov: Floats) -> Floats:
    root = covariance_root(cov)
    if (np.abs(root @ root.mT - cov) > 1e-6 * np.abs(cov).max(axis=-1, keepdims=True)).any():
        raise ModelError("The true covariance must be symmetric and positive semi-definite.")
    return cov
