"""Units' choices in lanes. What is here may run on a worker, so it knows no model."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from econbayes.arrays import Floats, Integers
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.design import ChoiceCoding
from econbayes.kernels.likelihoods.choices import ChoicePanel
from econbayes.kernels.likelihoods.panels import ConstrainedPanel
from econbayes.models.choice.loyal_tasks import tasks_under
from econbayes.models.choice.tasks import Tasks
from econbayes.models.lane_layout import InitialRows, LaneLayout, Packing, pack_choices, pack_initial_conditions


class LogitPacker(NamedTuple):
    coding: ChoiceCoding
    first_trip: str
    bridges_gaps: bool
    columns: Floats  # from the user's to the standard ones
    constrained: Integers
    price: int = -1  # the position of the scale, where utility is in money

    def constrain(self, panel: ChoicePanel) -> ConstrainedPanel:
        if not (stage := self.coding.first_stage):
            return ConstrainedPanel(panel, self.constrained, self.price)
        first = len(self.columns) - len(stage.mean)
        return ConstrainedPanel(panel, self.constrained, first - 1, first)

    @property
    def transform(self) -> Floats:
        """A first stage's columns are multiplied by the standard coefficient of its shock, and not by the user's."""
        if not (stage := self.coding.first_stage):
            return self.columns
        first = len(self.columns) - len(stage.mean)
        return self.columns * np.where(np.arange(len(self.columns)) < first, 1, self.columns[first - 1, first - 1])

    def of_tasks(self, tasks: Tasks, bounds: Integers) -> Iterator[Packing]:
        (differences, n_rejected), unit_of_task = tasks.differences(), tasks.choices.unit_of_task
        initial, row_of_task = tasks.initial(self.transform), np.r_[0, np.cumsum(n_rejected)]
        for low, high in itertools.pairwise(bounds):
            first, end = np.searchsorted(unit_of_task, [low, high])
            spells, rows = None, differences[row_of_task[first] : row_of_task[end]]
            if initial:
                spells = InitialRows(*(field[(initial.unit >= low) & (initial.unit < high)] for field in initial))
                spells = spells._replace(unit=spells.unit - low)
            yield partial(self._pack, rows, n_rejected[first:end], unit_of_task[first:end] - low, spells)

    def of_part(self, choices: ChoiceData) -> Packing:
        tasks = tasks_under(self.coding, self.first_trip, choices, None, self.bridges_gaps)
        return next(self.of_tasks(tasks, np.array([0, choices.n_units])))

    def _pack(
        self, differences: Floats, n_rejected: Integers, unit_of_task: Integers, initial: InitialRows | None
    ) -> tuple[ConstrainedPanel, LaneLayout]:
        tasks, lane_layout = pack_choices(differences, self.transform, n_rejected, unit_of_task)
        return self.constrain(ChoicePanel(tasks, pack_initial_conditions(initial, lane_layout))), lane_layout
