"""How well each unit's own coefficients explain its choices, and who does no better than random answers would."""

import math

import numpy as np
import pandas as pd

from econbayes.analysis.respondents import ByUnit, Segments, model_of
from econbayes.arrays import Floats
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
    counts = np.bincount(choices.unit_of_task)
    chance = np.exp(-np.bincount(choices.unit_of_task, np.log(choices.task_sizes)) / counts)
    rlh = _root_likelihoods(model.tasks, spread_draws(fit.unit_posterior, _DRAWS)["coef"])

    rounds, gains = min(math.ceil(_RANDOM_UNITS / len(counts)), 40), []
    for _ in range(rounds):
        draw = fit.posterior.isel({dim: rng.integers(fit.posterior.sizes[dim]) for dim in ("chain", "draw")})
        random = model.with_answers(model.tasks.simulate(np.zeros((len(counts), len(model.terms))), rng))
        gains.append(_root_likelihoods(random.tasks, random.draw_units(draw, _RANDOM_DRAWS, rng)) / chance)
    cutoff, all_gains = np.empty(len(counts)), np.concatenate(gains)
    for count in np.unique(counts):
        distance = np.tile(np.abs(np.log(counts / count)), rounds)
        near = distance <= np.sort(distance)[:_PEERS][-1]
        cutoff[counts == count] = chance[counts == count] * np.quantile(all_gains[near], _LEVEL)

    columns = {"rlh": rlh, "chance": chance, "cutoff": cutoff, "flagged": rlh < cutoff}
    table = pd.DataFrame(columns, index=pd.Index(model.unit_ids, name=choices.unit or choices.task))
    if units and by is None:
        return table
    means = pd.DataFrame(segments.weights @ table.to_numpy(float), segments.labels or ["all"], table.columns)
    return means.assign(units=np.count_nonzero(segments.weights, axis=1)).rename_axis("segment")


def _root_likelihoods(tasks: Tasks, coef: Floats) -> Floats:
    """For draws (draw, unit, term)."""
    choices, sums = tasks.choices, np.zeros(coef.shape[1::-1])
    is_chosen, unit_of_row = choices.is_chosen, choices.unit_of_row
    for rows, chances in tasks.probabilities(lambda unit: coef[:, unit].astype(float)):
        np.add.at(sums, unit_of_row[rows[is_chosen[rows]]], np.log(chances[is_chosen[rows]] + 1e-300))
    return np.asarray(np.exp(sums / np.bincount(choices.unit_of_task)[:, None]).mean(axis=1))
