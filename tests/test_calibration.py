"""The quick part of `make calibration`."""

import numpy as np
import pytest
from calibration.harness import STUDIES, Checked, replicate, tabulate


@pytest.mark.parametrize("name", [name for name, study in STUDIES.items() if study.quick])
def test_the_default_intervals_cover(name):
    table = tabulate([replicate(name, number) for number in range(STUDIES[name].quick)])
    assert table["holds"].all(), table.to_string()


@pytest.mark.parametrize(
    ("width", "shift", "holds"), [(1.96, 0, True), (1.3, 0, False), (1.96, 1, False), (5, 0, False)]
)
def test_intervals_that_are_narrow_wide_or_shifted_are_caught(width, shift, holds):
    estimates = np.random.default_rng(0).normal(shift, 1, (1000, 5))
    (row,) = tabulate([{"mean": Checked(own, own - width, own + width, 0 * own)} for own in estimates]).itertuples()
    assert row.holds == holds
    assert row.bias == pytest.approx(shift * 1.96 / width, abs=0.15)
