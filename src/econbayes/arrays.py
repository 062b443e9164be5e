"""Names for the array types that the package passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


def over_runs(ufunc: np.ufunc, values: Floats, sizes: Integers) -> Floats:
    """Reduce each run of rows, of these sizes. NumPy's `reduceat` is far slower, and so is left for unequal runs."""
    if len(sizes) and sizes.min() == sizes.max():
        return np.asarray(ufunc.reduce(values.reshape(len(sizes), sizes[0], *values.shape[1:]), axis=1))
    return ufunc.reduceat(values, np.cumsum(sizes) - sizes)
