import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import econbayes as eb

import support

FRAME = support.panel(units=6, tasks=(2, 4), alternatives=(2, 4))
TASK = (FRAME["id"] == 2) & (FRAME["task"] == 1)
FIRST = TASK.idxmax()


def with_value(column, value, where=FIRST):
    frame = FRAME.astype({column: object if isinstance(value, str) or value is None else float})
    frame.loc[where, column] = value
    return frame


def differences(frame, formula="x + price", **roles):
    return eb.MultinomialLogit(formula, support.choices(frame, **roles)).tasks.differences()[0]


FAULTS = {
    "No row is chosen": with_value("chosen", 0, TASK),
    "Several rows are chosen": with_value("chosen", 1, TASK),
    "An alternative is repeated": with_value("brand", "a", TASK),
    "'chosen' is empty": with_value("chosen", np.nan),
    "'brand' is empty": with_value("brand", " "),
    "'price' is missing or infinite in 1 ": with_value("price", np.nan),
    "'x' is missing or infinite in 1 ": with_value("x", np.inf),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_task_is_named(fault):
    with pytest.raises(eb.DataError, match=f"{fault}.*unit '2', task '1'.*missing=\"drop\""):
        differences(FAULTS[fault])


@pytest.mark.parametrize("fault", FAULTS)
def test_drop_leaves_out_the_whole_task_and_counts_it(fault):
    with pytest.warns(eb.DataWarning, match="Dropped 1 of") as caught:
        model = eb.MultinomialLogit("x + price", support.choices(FAULTS[fault], missing="drop"))
    assert [warning.filename for warning in caught] in ([__file__], [support.__file__])
    assert "(1 more tasks dropped)" in repr(model)
    np.testing.assert_array_equal(model.tasks.differences()[0], differences(FRAME[~TASK]))


def test_a_row_without_an_id_is_an_error_even_under_drop():
    with pytest.raises(eb.DataError, match=f"'task' .* data row {FIRST + 1}"):
        support.choices(with_value("task", np.nan), missing="drop")


def test_an_unused_column_may_hold_anything():
    np.testing.assert_array_equal(differences(FRAME.assign(income=np.nan, notes=[[]] * len(FRAME))), differences(FRAME))


def test_an_unknown_answer_is_named():
    with pytest.raises(eb.DataError, match="'chosen' must hold 0 and 1.*'2' in unit '2', task '1'"):
        support.choices(with_value("chosen", 2))


def test_a_misspelt_column_gets_a_suggestion():
    with pytest.raises(eb.DataError, match="no column 'ids'.*Did you mean 'id'"):
        support.choices(FRAME, unit="ids")


def test_a_forgotten_unit_column_gets_a_hint():
    with pytest.raises(eb.DataError, match="unit="):
        support.choices(FRAME, unit=None)


def test_unavailable_rows_count_as_absent():
    offered = (FRAME["chosen"] == 1) | (FRAME["brand"] != "b")
    marked = FRAME.assign(offered=offered, price=FRAME["price"].where(offered), chosen=FRAME["chosen"].where(offered))
    np.testing.assert_array_equal(differences(marked, available="offered"), differences(FRAME[offered]))


def test_a_chosen_row_must_be_available():
    with pytest.raises(eb.DataError, match="unavailable.*unit '2', task '1'"):
        support.choices(FRAME.assign(offered=~(TASK & (FRAME["chosen"] == 1))), available="offered", missing="drop")


@given(
    st.integers(0, 10**6), st.sampled_from([str, float, "household {}".format, lambda i: pd.Timestamp(2024, 1, i + 1)])
)
def test_row_order_and_the_type_of_ids_change_nothing(seed, relabel):
    shuffled = FRAME.sample(frac=1, random_state=seed)
    shuffled = shuffled.assign(id=shuffled["id"].map(relabel), task=shuffled["task"].map(relabel))
    np.testing.assert_array_equal(differences(shuffled), differences(FRAME))


@pytest.mark.parametrize("codes", [(0, 1), (10, 20), ("no", "yes"), (False, True)])
def test_the_alternative_is_a_factor_however_it_is_coded(codes):
    frame = support.panel(units=10, alternatives=2)
    coded = frame.assign(brand=frame["brand"].map(dict(zip("ab", codes, strict=True))))
    np.testing.assert_array_equal(differences(coded, "brand + x"), differences(frame, "brand + x"))


def test_ids_that_a_float_may_have_merged_are_refused():
    with pytest.raises(eb.DataError, match="too long for a float"):
        support.choices(FRAME.assign(id=FRAME["id"] + 1e18))


def test_many_alternative_labels_cost_only_their_rows():
    frame = support.panel(units=1000, tasks=10, alternatives=8).assign(brand=lambda f: "item " + f.index.astype(str))
    assert differences(frame).shape == (70_000, 2)
    with pytest.raises(eb.ModelError, match="'brand' has 80,000 levels"):
        differences(frame, "brand + x")
