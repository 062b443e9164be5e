import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import econbayes as eb

import support

LABOUR = eb.MarkovChain(pd.DataFrame([[0.1, 0.9], [0.6, 0.4]], index=["in", "out"], columns=["out", "in"]))


def test_two_states_follow_the_closed_form():
    assert LABOUR.stationary().to_dict() == pytest.approx({"in": 0.8, "out": 0.2})
    assert LABOUR.distribution(5, "out")["out"] == pytest.approx(0.2 + 0.8 * 0.5**5)
    assert LABOUR.distribution(10**18, [0.5, 0.5]).tolist() == pytest.approx([0.8, 0.2])
    assert (LABOUR.irreducible, LABOUR.period, LABOUR.simulate(3, "out", seed=1)[0]) == (True, 1, "out")
    average = LABOUR.ergodic_average({"in": 0, "out": 1}, 100_000, seed=1).iloc[-1]
    assert average == pytest.approx(0.2, abs=support.ERRORS * np.sqrt(0.16 * 3 / 100_000))


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_a_step_leaves_the_stationary_distribution_unchanged(seed, size):
    matrix = np.random.default_rng(seed).dirichlet(np.ones(size), size)
    stationary = eb.MarkovChain(matrix).stationary().to_numpy()
    np.testing.assert_allclose(stationary @ matrix, stationary)


def test_a_periodic_chains_averages_converge_though_its_distribution_does_not():
    cycle = eb.MarkovChain(np.roll(np.eye(3), 1, axis=1))
    assert (cycle.irreducible, cycle.period, cycle.distribution(301, 0).tolist()) == (True, 3, [0, 1, 0])
    assert cycle.ergodic_average(lambda state: state, 299, 0).iloc[-1] == pytest.approx(1)


def test_transient_states_and_very_rare_steps():
    absorbing = eb.MarkovChain([[0.5, 0.5], [0, 1]])
    assert (absorbing.irreducible, absorbing.stationary().tolist()) == (False, [0, 1])
    assert eb.MarkovChain([[1, 1e-20], [3e-20, 1]]).stationary().tolist() == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eb.MarkovChain([[0.5, 0.4], [0.5, 0.6]]), "Row 0 of the matrix sums to 0.9.*transposing"),
        (lambda: eb.MarkovChain([[1.5, -0.5], [0, 1]]), "negative"),
        (lambda: eb.MarkovChain([[0.5, 0.5]]), "square"),
        (lambda: eb.MarkovChain(np.eye(2)).stationary(), r"never leaves any of \[0\], \[1\]"),
        (lambda: LABOUR.distribution(1, "outt"), "Did you mean 'out'"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(eb.ModelError, match=message):
        call()
