"""The precision that a design gives at each size of sample, from simulated studies."""

import numbers
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from econbayes.analysis.choice.conjoint import Levels, mean_draws
from econbayes.analysis.choice.respondents import Respondents, Segments, random_tastes
from econbayes.analysis.fits import choice_model_of
from econbayes.analysis.market.market import Market
from econbayes.arguments import check_share, generator, whole_number
from econbayes.arrays import Floats
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.prohibitions import as_list
from econbayes.data.columns import label_text
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import ConvergenceWarning, DataError, ModelError, PriorWarning, suggestion
from econbayes.inference.fit import Fit
from econbayes.models.hierarchical.logit import HierarchicalLogit
from econbayes.read.designs import best_worst
from econbayes.read.designs import design as read_design

_TYPICAL_MEAN, _TYPICAL_SD = 0.4, 0.45  # of a coefficient times its column's sd within tasks
_MOST_SIMULATED = 1000  # beyond which errors fall with the root of the size
_FEWEST_IN_ALL = 400  # respondents, over the studies of one size
_ESS = 100


@dataclass(frozen=True, repr=False)
class SamplePlan:
    """Standard errors, with a column for each number of respondents.

    Attributes:
        part_worths: Of the population's centred part-worths.
        shares: Of the products' shares, if there were any.
    """

    part_worths: pd.DataFrame
    shares: pd.DataFrame
    _covariances: dict[int, pd.DataFrame]

    def size_for(self, difference: float, first: Any, second: Any, *, power: float = 0.8, prob: float = 0.95) -> int:
        """The respondents needed for an interval to exclude zero with the chance `power`, at this true difference.

        It is between the shares of two products, or the part-worths of two levels such as `("size", "L")`.
        """
        check_share("power", power)
        check_share("prob", prob)
        if not isinstance(difference, numbers.Real) or not 0 < abs(difference) < np.inf:
            raise ModelError(f"The difference must be a number other than zero, such as 0.05, not {difference!r}.")
        names, known = [_name(first), _name(second)], next(iter(self._covariances.values())).index
        if names[0] == names[1] or not set(names) <= set(known):
            raise ModelError(f"Name two different products or levels. {suggestion(names[names[0] in known], known)}")
        sizes = np.array(list(self._covariances))
        spreads = [
            size * (cov.loc[names, names].to_numpy() @ [1, -1] @ [1, -1]) for size, cov in self._covariances.items()
        ]
        needed, factor = float(sizes[-1]), ((ndtri((1 + prob) / 2) + ndtri(power)) / difference) ** 2
        for _ in range(20):
            needed = factor * np.interp(needed, sizes, spreads)
        return int(np.ceil(needed))

    def __repr__(self) -> str:
        tables = {"part-worths": self.part_worths, "shares": self.shares}
        return "\n\n".join(
            f"Standard errors of {name}\n{table.to_string(float_format='{:.3f}'.format)}"
            for name, table in tables.items()
            if len(table)
        )


def _name(key: Any) -> str:
    return "=".join(map(label_text, as_list(key)))


def plan_sample(
    design: Source | ChoiceData,
    sizes: Sequence[int] = (100, 200, 400),
    *,
    formula: str | None = None,
    truth: Fit | Mapping[str, Any] | None = None,
    products: Source | None = None,
    seed: int = 0,
) -> SamplePlan:
    """Simulate respondents whose tastes differ, fit the hierarchical logit, and give its standard errors.

    Args:
        design: As from `design_choices` or `design_best_worst`, or as a reader gives it without answers.
            Fixed tasks are left out.
        sizes: Numbers of respondents. Over 1,000, the errors are scaled from a study of that size.
        formula: By default the pilot's, or else every attribute.
        truth: A pilot's fit, or `coef` and `coef_sd` as in `simulate`. By default the tastes are of a usual strength.
        products: As in `Market`, for the errors of their shares.
        seed: Of the simulations and the fits.
    """
    versions, rng = design if isinstance(design, ChoiceData) else _read(design), generator(seed)
    if versions.chosen is not None:
        raise DataError("A plan needs the design alone. Read it without the answers.")
    pilot = choice_model_of(truth) if isinstance(truth, Fit) else None
    formula, wanted = (
        formula or (pilot.coding.text if pilot else "."),
        sorted({whole_number("A size", size, 20) for size in as_list(sizes)}),
    )
    if not wanted:
        raise ModelError("Give some sizes, such as [100, 200, 400].")

    def study(size: int) -> tuple[Floats, pd.Index, pd.Index]:
        """The posterior covariance of the part-worths and the shares, and the labels of each."""
        blank = HierarchicalLogit(formula, choices := _respondents(versions, size, rng))
        if pilot and isinstance(truth, Fit):
            model = blank.with_answers(pilot.tasks_of(choices, False).simulate(random_tastes(truth, size, rng), rng))
        else:
            scales, given = blank.hierarchy.transform, {} if isinstance(truth, Fit | None) else dict(truth)
            usual = {"coef": scales @ np.resize([1, -1, 0], len(scales)) * _TYPICAL_MEAN}
            usual |= {} if "coef_sd" in given else {"coef_cov": scales @ scales.T * _TYPICAL_SD**2}
            model = blank.with_simulated_outcomes(blank.draw_parameters(rng, usual | given), rng)
        fit, levels = model.fit(ess=_ESS, seed=int(rng.integers(2**31)), progress=False), Levels(model)
        respondents = Respondents(fit, Segments(model, None, None, None), 1000, "whole", 0.95)
        worths = mean_draws(respondents, lambda coef: levels.worths(coef, "centred"), len(levels.index))[0]
        shares = pd.DataFrame(worths.T[:, :0]) if products is None else Market(fit, products).draws()
        return np.cov(np.vstack([worths, shares.T])), levels.index, shares.columns

    found = {}
    with warnings.catch_warnings():
        for category in ConvergenceWarning, PriorWarning:
            warnings.simplefilter("ignore", category)
        for size in sorted({min(size, _MOST_SIMULATED) for size in wanted}):
            studies = [study(size) for _ in range(min(-(-_FEWEST_IN_ALL // size), 8))]
            found[size] = size * np.median([cov for cov, *_ in studies], axis=0)
    _, levels, offered = studies[0]
    names = [*map(_name, levels), *map(_name, offered)]
    covariances = {size: pd.DataFrame(found[min(size, _MOST_SIMULATED)] / size, names, names) for size in wanted}
    errors = pd.DataFrame({size: np.sqrt(np.diag(cov)) for size, cov in covariances.items()})
    errors = errors.rename_axis(columns="respondents")
    return SamplePlan(errors[: len(levels)].set_axis(levels), errors[len(levels) :].set_axis(offered), covariances)


def _read(design: Source) -> ChoiceData:
    table = read_table(design)
    return best_worst(table) if [*map(label_text, table.columns[1:3])] == ["question", "item 1"] else read_design(table)


def _respondents(versions: ChoiceData, count: int, rng: np.random.Generator) -> ChoiceData:
    """Who take the versions in turn."""
    units = np.flatnonzero([label_text(version) != "0" or versions.n_units == 1 for version in versions.unit_ids])
    rows = np.split(versions.rows, versions.task_starts[versions.unit_starts[1:]])
    taken = [rows[unit] for unit in np.resize(rng.permutation(units), count)]
    frame = versions.frame.iloc[np.concatenate(taken)].reset_index(drop=True)
    return versions.with_frame(frame.assign(**{str(versions.unit): np.arange(count).repeat(list(map(len, taken)))}))
