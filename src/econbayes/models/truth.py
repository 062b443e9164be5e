"""Parameters that a user fixes for a simulation."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from econbayes.arrays import Floats
from econbayes.errors import ModelError, suggestion
from econbayes.inference.model import Layout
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
        keys: Keys = [[layout.coords[dims[-1]].item(index[-1]) if dims else name] for index in np.ndindex(shape)]
        result[name] = per_entry(value, keys, f"The true {name}", shape).reshape(shape)
        if not np.isfinite(result[name]).all():
            raise ModelError(f"The true {name} needs a finite number for each of its entries.")
    return result
