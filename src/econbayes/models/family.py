"""A family: the distribution of an outcome that depends on one index, x′β. Pooled and hierarchical models share it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from econbayes.arrays import Array, Flags, Floats
from econbayes.data.formulas.formula import Formula
from econbayes.data.outcomes import check_flags, with_flags
from econbayes.data.rows import Rows
from econbayes.inference.sampler import Arrays
from econbayes.kernels.jit.compiling import PluginKernel
from econbayes.kernels.likelihoods.extras import ExtraTerms
from econbayes.models.parameters import Parameters

PERFECT_PREDICTION = "alone or together, they predict the outcome perfectly in some rows"
_NODES = np.polynomial.hermite_e.hermegauss(20)


class Extras(NamedTuple):
    """A family's own parameters as samplers move them. θ is that of `kernels.likelihoods.extras`."""

    name: str = ""
    known: ExtraTerms = ExtraTerms(np.zeros(0), np.zeros((0, 2)))
    start: Floats = np.zeros(0)
    is_free: bool = True
    unit: float = 1.0  # of a positive number
    precision: float = 0.0  # of the cutpoints' prior about the first, in a hierarchical model

    def to_user(self, theta: Floats) -> dict[str, Floats]:
        """From (draw, extra)."""
        if len(self.known.terms):
            return {self.name: self.unit * np.exp(theta[:, 0])}
        return {self.name: np.hstack([theta[:, :1], np.exp(theta[:, 1:])]).cumsum(axis=1)} if self.name else {}

    def from_user(self, parameters: Arrays) -> Floats:
        values = np.ravel(parameters[self.name]) if self.name else np.zeros(0)
        return np.log(values / self.unit) if len(self.known.terms) else np.append(values[:1], np.log(np.diff(values)))


def tally_of(outcome: Floats, weights: Array) -> Floats:
    """Each value that occurs, and its summed weight."""
    values, position = np.unique(outcome, return_inverse=True)
    return np.column_stack([values, np.bincount(position.ravel(), weights.ravel())]).astype(float)


class Family(ABC):
    """An `index` is (row, draw), and an `outcome` (row, 1). `draws` has any further parameters, such as a dispersion.

    A model has a copy of its own, which learns the outcome's categories and the priors of those parameters.

    Attributes:
        kernel: The compiled log density and its derivative, as `kernels.likelihoods.rows` describes.
        coef_sd: Of the default prior, in standard coordinates.
        prior_keys: Those of its own parameters.
        categories: Where the outcome is a position among these, and cutpoints stand for the intercept.
        separation: What the terms of `margins` do, for a warning.
    """

    kernel: ClassVar[PluginKernel]
    coef_sd: ClassVar[float]
    is_discrete, is_linear, has_cutpoints = True, False, False
    prior_keys: Sequence[str] = ()
    response_kinds: Sequence[str] = ()
    categories: Sequence[Any] = ()
    separation = PERFECT_PREDICTION

    @abstractmethod
    def mean(self, index: Floats, draws: Arrays) -> Floats: ...

    @abstractmethod
    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats: ...

    @abstractmethod
    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats: ...

    def predicted(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The mean (row, output, draw), and new outcomes (row, 1, draw)."""
        return self.mean(index, draws).reshape(-1, *index.shape).swapaxes(0, 1), self.draw(index, draws, rng)[:, None]

    def response(self, index: Floats, draws: Arrays, kind: str | None) -> Floats:
        """One of `response_kinds`, or else the mean."""
        return self.mean(index, draws)

    def averaged(self, index: Floats, sd: Floats, draws: Arrays, kind: str | None) -> Floats:
        """The response, where the index is normal with this sd."""
        parts = (weight * self.response(index + node * sd, draws, kind) for node, weight in zip(*_NODES, strict=True))
        return np.asarray(sum(parts) / _NODES[1].sum())

    def with_numbers(self, outcome: Formula, frame: pd.DataFrame) -> pd.DataFrame:
        """With an outcome of labels as numbers."""
        return frame

    def check(self, name: str, values: Floats, rows: Rows) -> None:  # noqa: B027
        """Refuse impossible outcomes."""

    def learn(self, name: str, values: Floats, rows: Rows) -> list[str]:
        """From outcomes with every value that matters. Returns any doubts."""
        return []

    def coded(self, values: Floats) -> Floats:
        """Outcomes as the other methods take them."""
        return values

    def measure(self, outcome: Floats, by_row: Arrays) -> str:
        return "discrete" if self.is_discrete else "continuous"

    @property
    def columns(self) -> list[str]:
        """Those that `by_row` reads."""
        return []

    def lacks(self, rows: Rows, remedy: str | None) -> Flags:
        return np.zeros(len(rows), dtype=bool)

    def by_row(self, rows: Rows, piece: slice = slice(None)) -> Arrays:
        """Known values (row, 1) that belong among the `draws`."""
        return {}

    def intercept(self, outcome: Floats, offset: Floats) -> float:
        """Where a pooled model centres its intercept's default prior."""
        return 0.0

    def centre_and_unit(self, mean: float, sd: float, offset: float) -> tuple[float, float]:
        """Of the index, given the outcome's mean and sd and the mean offset, for a hierarchical model's defaults."""
        return 0.0, 1.0

    def margins(self, columns: Floats, outcome: Floats, by_row: Arrays) -> Floats | None:
        """Rows such that a direction of β, and then of any cutpoints, that lowers none never lowers the likelihood."""
        return None

    def resolve(self, stated: Mapping[str, object], unit: float) -> None:  # noqa: B027
        """Fix the priors of its own parameters, given the index's unit."""

    @property
    def parameters(self) -> list[Parameters]:
        return []

    def for_kernel(self, outcome: Floats, offset: Floats, by_row: Arrays) -> tuple[Floats, Floats]:
        """Each row's outcome and offset, as the kernel takes them."""
        return outcome, offset

    def extras(self, tally: Floats, unit: float) -> Extras:
        """Given the `tally_of` the kernel's outcomes, where its index is in this unit."""
        return Extras()

    def facts(self) -> dict[str, str]:
        return {}

    def to_record(self) -> dict[str, Any]:
        return {}

    def restore(self, record: Mapping[str, Any]) -> None:  # noqa: B027
        """From the model's record, which has all of `to_record`."""


class BinaryFamily(Family):
    """P(y = 1) = cdf(index), for a distribution that is symmetric about zero."""

    cdf: ClassVar[np.ufunc]
    log_cdf: ClassVar[np.ufunc]

    def mean(self, index: Floats, draws: Arrays) -> Floats:
        return np.asarray(self.cdf(index))

    def log_density(self, outcome: Floats, index: Floats, draws: Arrays) -> Floats:
        return np.asarray(self.log_cdf((2 * outcome - 1) * index))

    def draw(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> Floats:
        return self.predicted(index, draws, rng)[1][:, 0]

    def predicted(self, index: Floats, draws: Arrays, rng: np.random.Generator) -> tuple[Floats, Floats]:
        chances = self.cdf(index)[:, None]
        return chances, (rng.random(chances.shape) < chances).astype(float)

    def with_numbers(self, outcome: Formula, frame: pd.DataFrame) -> pd.DataFrame:
        return with_flags(outcome, frame)

    def check(self, name: str, values: Floats, rows: Rows) -> None:
        check_flags(name, values, rows.locate)

    def margins(self, columns: Floats, outcome: Floats, by_row: Arrays) -> Floats:
        return columns * (2 * outcome - 1)
