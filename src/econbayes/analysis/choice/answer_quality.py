"""How well each unit's own coefficients explain its choices, and who probably answers at random."""

import numpy as np
import pandas as pd

from econbayes.analysis.choice.random_answers import chances_of_random
from econbayes.analysis.choice.respondents import EVERYONE, ByUnit, Segments
from econbayes.analysis.fits import model_of
from econbayes.arrays import Floats, over_runs
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.io.reading import Source
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import spread_draws
from econbayes.models.choice.tasks import Tasks
from econbayes.models.hierarchical.choices import HierarchicalChoiceModel

_DRAWS = 200


def respondent_fit(
    fit: Fit, *, by: ByUnit = None, weights: ByUnit = None, unit_data: Source | None = None, units: bool = True
) -> pd.DataFrame:
    """Each unit's `rlh`: the posterior mean of the geometric mean probability of its choices.

    `chance` is the same for coefficients of zero. Random answers score above chance, since a unit's coefficients adapt
    to them, so the RLH is no test. `p_random` is the probability that the unit answered at random, given the estimated
    share of such units, which is its mean. A unit is `flagged` where that is over a half.

    With `by`, or `units=False`, the table has instead the means over units, as in `Market`.
    """
    model = model_of(fit, HierarchicalChoiceModel, "a HierarchicalLogit")
    choices, segments = model.choices, Segments(model, by, weights, unit_data)
    scored = _Scored(choices)
    rlh = scored.root_likelihoods(model.tasks, model.in_utility(spread_draws(fit.unit_posterior, _DRAWS)["coef"]))
    p_random = chances_of_random(fit, model, scored.rows)
    columns = {"rlh": rlh, "chance": scored.chance, "p_random": p_random, "flagged": p_random > 0.5}
    table = pd.DataFrame(columns, index=pd.Index(model.unit_ids, name=choices.unit or choices.task))
    return table if units and by is None else by_segment(table, segments)


def by_segment(table: pd.DataFrame, segments: Segments) -> pd.DataFrame:
    means = pd.DataFrame(segments.weights @ table.to_numpy(float), segments.labels or [EVERYONE], table.columns)
    return means.assign(units=np.count_nonzero(segments.weights, axis=1)).rename_axis("segment")


class _Scored:
    """The choices that count. With a dual response, those are the picks among the concepts, and not whether to buy."""

    def __init__(self, choices: ChoiceData) -> None:
        self._choices, self._ignored = choices, choices.is_outside & (choices.question is not None)
        self._counted = ~self._ignored[choices.is_chosen]  # by task
        self.rows = self._counted[choices.task_of_row] & ~self._ignored
        sizes = choices.task_sizes - np.add.reduceat(self._ignored, choices.task_starts, dtype=int)
        self.counts = np.bincount(choices.unit_of_task, self._counted)
        self.chance = np.exp(-np.bincount(choices.unit_of_task, np.log(sizes) * self._counted) / self.counts)

    def root_likelihoods(self, tasks: Tasks, coef: Floats) -> Floats:
        """For draws (draw, unit, term)."""
        choices, sums = self._choices, np.zeros(coef.shape[1::-1])
        is_chosen, ignores_some = tasks.choices.is_chosen, self._ignored.any()
        by_unit = coef.swapaxes(0, 1)
        for rows, chances in tasks.probabilities(lambda unit: by_unit[unit]):
            task, sizes = np.unique(choices.task_of_row[rows], return_counts=True)
            among = over_runs(np.add, chances * ~self._ignored[rows, None], sizes) if ignores_some else 1
            logs = np.log(chances[is_chosen[rows]] / np.maximum(among, 1e-300) + 1e-300) * self._counted[task, None]
            units, counts = np.unique(choices.unit_of_task[task], return_counts=True)
            sums[units] += over_runs(np.add, logs, counts)
        return np.asarray(np.exp(sums / self.counts[:, None]).mean(axis=1))
