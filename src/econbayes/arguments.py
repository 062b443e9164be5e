"""Checks of the arguments that many functions share."""

import math
import numbers
from collections.abc import Collection
from typing import Literal

import numpy as np

from econbayes.errors import ModelError, listing

Missing = Literal["error", "drop"]


def whole_number(name: str, value: object, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ModelError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else whole_number("seed", seed, 0))


def check_share(name: str, value: float) -> None:
    if not isinstance(value, numbers.Real) or not 0 < value < 1:
        raise ModelError(f"{name} must lie between 0 and 1, as in 0.95, not {value!r}.")


def check_option(name: str, value: object, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ModelError(f"{name} must be one of {listing(options)}, not {value!r}.")


def check_missing(missing: str) -> None:
    if missing not in ("error", "drop"):
        raise ModelError(f'missing must be "error" or "drop", not {missing!r}.')
