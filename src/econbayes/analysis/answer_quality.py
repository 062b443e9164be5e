"""How well each unit's own coefficients explain its choices, and who does no better than random answers would."""

import math

import numpy as np
import pandas as pd

from econbayes.analysis.fits import model_of
from econbayes.analysis.respondents import EVERYONE, ByUnit, Segments
from econbayes.arrays import Flags, Floats
from econbayes.data.choices import ChoiceData
from econbayes.data.reading import Source
from econbayes.inference.fit import Fit
from econbayes.inference.model import spread_draws
from econbayes.models.choice_tasks import Tasks
from econbayes.models.hierarchical_logit import HierarchicalLogit

_DRAWS = 200
_RANDOM_UNITS = 2000
_RANDOM_DRAWS = 40
_PEERS = 300  # random answerers with about as many tasks, from whom a unit's cutoff is taken
_LEVEL = 0.95


def respondent_fit(
    fit: Fit, *, by: ByUnit = None, weights: ByUnit = None, unit_data: Source | None = None, units: bool = True
) -> pd.DataFrame:
    """Each unit's `rlh`: the posterior mean of the geometric mean probability of its choices.

    `chance` is the same for coefficients of zero. Random answers score above chance, since a unit's coefficients adapt
    to them. So a unit is `flagged` below the `cutoff` that 95% of random answerers stay under, when they answer as
    many tasks of this design and are fitted as members of this population.

    With `by`, or `units=False`, the table has instead the means over units, as in `Market`.
    """
    model = model_of(fit, HierarchicalLogit, "a HierarchicalLogit")
    choices, rng, segments = model.choices, np.random.default_rng(fit.seed), Segments(model, by, weights, unit_data)
    scored = _Scored(choices)
    counts, chance = scored.counts, scored.chance
    rlh = scored.root_likelihoods(model.tasks, spread_draws(fit.unit_posterior, _DRAWS)["coef"])

    rounds, gains = min(math.ceil(_RANDOM_UNITS / len(counts)), 40), []
    for _ in range(rounds):
        draw = fit.posterior.isel({dim: rng.integers(fit.posterior.sizes[dim]) for dim in ("chain", "draw")})
        random = model.with_answers(scored.random_answers(rng))
        gains.append(scored.root_likelihoods(random.tasks, random.draw_units(draw, _RANDOM_DRAWS, rng)) / chance)
    cutoff, all_gains = np.empty(len(counts)), np.concatenate(gains)
    for count in np.unique(counts):
        distance = np.tile(np.abs(np.log(counts / count)), rounds)
        near = distance <= np.sort(distance)[:_PEERS][-1]
        cutoff[counts == count] = chance[counts == count] * np.quantile(all_gains[near], _LEVEL)

    columns = {"rlh": rlh, "chance": chance, "cutoff": cutoff, "flagged": rlh < cutoff}
    table = pd.DataFrame(columns, index=pd.Index(model.unit_ids, name=choices.unit or choices.task))
    if units and by is None:
        return table
    means = pd.DataFrame(segments.weights @ table.to_numpy(float), segments.labels or [EVERYONE], table.columns)
    return means.assign(units=np.count_nonzero(segments.weights, axis=1)).rename_axis("segment")


class _Scored:
    """The choices that count. With a dual response, those are the picks among the concepts, and not whether to buy."""

    def __init__(self, choices: ChoiceData) -> None:
        self._choices, self._ignored = choices, choices.is_outside & (choices.question is not None)
        self._counted = ~self._ignored[choices.is_chosen]  # by task
        sizes = choices.task_sizes - np.add.reduceat(self._ignored, choices.task_starts, dtype=int)
        self.counts = np.bincount(choices.unit_of_task, self._counted)
        self.chance = np.exp(-np.bincount(choices.unit_of_task, np.log(sizes) * self._counted) / self.counts)

    def random_answers(self, rng: np.random.Generator) -> Flags:
        choices = self._choices
        luck = np.where(self._ignored, np.where(choices.is_chosen, 2, -1), rng.random(len(choices.rows)))
        return np.asarray(luck == np.maximum.reduceat(luck, choices.task_starts)[choices.task_of_row])

    def root_likelihoods(self, tasks: Tasks, coef: Floats) -> Floats:
        """For draws (draw, unit, term)."""
        choices, sums = self._choices, np.zeros(coef.shape[1::-1])
        is_chosen = tasks.choices.is_chosen
        for rows, chances in tasks.probabilities(lambda unit: coef[:, unit].astype(float)):
            starts = np.flatnonzero(np.diff(task := choices.task_of_row[rows], prepend=-1))
            among = np.add.reduceat(chances * ~self._ignored[rows, None], starts) + 1e-300
            logs = np.log(chances[is_chosen[rows]] / among + 1e-300) * self._counted[task[starts], None]
            np.add.at(sums, choices.unit_of_task[task[starts]], logs)
        return np.asarray(np.exp(sums / self.counts[:, None]).mean(axis=1))
