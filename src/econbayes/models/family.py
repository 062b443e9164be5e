"""A family: the distribution of an outcome that depends on one index, x′β. Pooled and hierarchical models share it."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import pandas as pd

from econbayes.arrays import Floats
from econbayes.data.columns import Locator
from econbayes.data.formulas.formula import Formula
from econbayes.data.outcomes import check_flags, with_flags
from econbayes.inference.sampler import Arrays
from econbayes.kernels.jit.compiling import PluginKernel

PERFECT_PREDICTION = "alone or together, they predict the outcome perfectly in some rows"


class Family(ABC):
    """An `index` is (row, draw), and an `outcome` (row, 1). `draws` has any further parameters, such as a dispersion.

    Attributes:
        kernel: The compiled log density and its derivative, as `kernels.likelihoods.rows` describes.
        coef_sd: Of the default prior, in standard coordinates.
        is_categorical: Whether the outcome is a code from 0 up, by which the pooled sampler may group its rows.
        separation: What the terms of `margins` do, for a warning.
    """

    kernel: ClassVar[PluginKernel]
    coef_sd: ClassVar[float]
    is_discrete, is_categorical, is_linear = True, False, False
    separation = PERFECT_PREDICTION

    @abstractmethod
    def mean(self, index: Floats, draws: Arrays) -> Floats: ...

    @abstractmethod
    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats: ...

    @abstractmethod
    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats: ...

    def with_numbers(self, outcome: Formula, frame: pd.DataFrame) -> pd.DataFrame:
        """With an outcome of labels as numbers."""
        return frame

    def check(self, name: str, values: Floats, locate: Locator) -> None:  # noqa: B027
        """Refuse impossible outcomes."""

    def intercept(self, outcome: Floats, offset: Floats) -> float:
        """Where a pooled model centres its intercept's default prior."""
        return 0.0

    def centre_and_unit(self, mean: float, sd: float) -> tuple[float, float]:
        """Of the index, where the outcome has this mean and sd. A hierarchical model's default priors go by them."""
        return 0.0, 1.0

    def margins(self, columns: Floats, outcome: Floats) -> Floats | None:
        """Rows such that a direction of β that lowers none of them never lowers the likelihood."""
        return None


class BinaryFamily(Family):
    """P(y = 1) = cdf(index), for a distribution that is symmetric about zero."""

    cdf: ClassVar[np.ufunc]
    log_cdf: ClassVar[np.ufunc]
    is_categorical = True

    def mean(self, index: Floats, draws: Arrays) -> Floats:
        return np.asarray(self.cdf(index))

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        return np.asarray(self.log_cdf((2 * outcome - 1) * index))

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.random(index.shape) < self.cdf(index), dtype=float)

    def with_numbers(self, outcome: Formula, frame: pd.DataFrame) -> pd.DataFrame:
        return with_flags(outcome, frame)

    def check(self, name: str, values: Floats, locate: Locator) -> None:
        check_flags(name, values, locate)

    def margins(self, columns: Floats, outcome: Floats) -> Floats:
        return columns * (2 * outcome - 1)
