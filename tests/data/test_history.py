import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import econbayes as eb
from econbayes.data.choice.history import History
from econbayes.data.times import time_ranks

import support

DATES = pd.to_datetime(["2023-12-30", "2024-03-09", "2024-03-13", "2024-10-01"])


def frame_of(histories, brands="abn"):
    rows = [
        (unit, task, brand, int(brand == answer), 1.0 + (task + unit + 1) * ord(brand) % 7)
        for unit, history in enumerate(histories)
        for task, answer in enumerate(history)
        for brand in brands
    ]
    return pd.DataFrame(rows, columns=["id", "task", "brand", "chosen", "price"])


def states(choices):
    history = History(choices.in_time_order())
    return "".join(choices.alternative_labels.categories[code] if code >= 0 else "-" for code in history.states)


@given(st.lists(st.text("abn", min_size=1, max_size=6), min_size=1, max_size=5))
def test_the_state_is_the_units_own_last_purchase_whatever_the_row_order(histories):
    expected = "".join(("-" + own[:task].replace("n", ""))[-1] for own in histories for task in range(len(own)))
    assert states(support.choices(frame_of(histories).sample(frac=1, random_state=0), outside="n")) == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["2023-12-30", "2024-3-9", "2024-3-13", "2024-10-1"],
        ["1", "2", "10", "10.5"],
        ["12/2023", "3/2024", "04/2024", "10/2024"],
        ["week 8", "week 9", "Week 10", "week 100"],
        ["2023-W52", "2024-W9", "2024-W10", "2024-W40"],
        ["2024-03-09 9:05", "2024-03-09 10:00", "2024-03-09T23:00:00", "2024-03-10"],
        *(
            DATES.strftime(form)
            for form in ("%d/%m/%Y", "%m/%d/%Y %H:%M", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d-%b-%y")
        ),
        DATES,
        pd.Categorical(["spring", "summer", "autumn", "winter"], ["spring", "summer", "autumn", "winter"], True),
    ],
    ids=lambda labels: str(labels[1]),
)
def test_the_state_follows_time_however_it_is_written(labels):
    frame = frame_of(["abab", "bbaa"]).sample(frac=1, random_state=1)
    frame["task"] = pd.Series(labels).array.take(frame["task"])
    assert states(support.choices(frame)) == "-aba-bba"


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["01/02/2024", "02/01/2024", "03/01/2024"], "ambiguous.*day-first or month-first"),
        (["13/01/2024", "01/14/2024"], "not all valid"),
        (["first", "second"], "'first' in column 'trip' is no number"),
        (["2024-03-09", "9/3/2024"], "'9/3/2024'"),
    ],
)
def test_an_order_that_would_be_a_guess_is_an_error(labels, message):
    with pytest.raises(eb.DataError, match=message):
        time_ranks(pd.Index(labels), "trip")


def test_two_spellings_of_one_day_are_an_error():
    frame = frame_of(["ab"]).replace({"task": {0: "2024-3-9", 1: "2024-03-09"}})
    with pytest.raises(eb.DataError, match="same time"):
        support.choices(frame).in_time_order()


@pytest.mark.filterwarnings("ignore::econbayes.DataWarning")
@pytest.mark.parametrize(
    ("column", "values"), [("price", np.nan), ("chosen", np.nan), ("chosen", 0), ("chosen", 1), ("brand", "a")]
)
def test_the_state_after_a_dropped_task_is_unseen_until_the_next_purchase(column, values):
    frame = frame_of(["abnaab", "baab", "aab"]).astype({"chosen": float})
    frame.loc[(frame["id"] * 10 + frame["task"]).isin([1, 10, 22]), column] = values
    model = eb.MultinomialLogit("price + last_choice()", support.choices(frame, outside="n", missing="drop"))
    assert states(model.choices) == "---aa" + "-aa" + "-a"
    assert model.choices.dropped_tasks == 3


def test_held_out_tasks_leave_gaps_in_both_parts_unless_they_are_the_last():
    choices = support.choices(frame_of(["abaabb", "baba"], "ab").sample(frac=1, random_state=0))
    kept, held = choices.split(tasks=[2, 3, 5])
    assert (states(kept), states(held)) == ("-a-" + "-b", "-a-" + "-b")
    assert History(held.in_time_order()).after_gap.tolist() == [True, False, True, False, False]
    assert states(kept.split(units=0.5)[0]) + states(kept.split(units=0.5)[1]) in ("-a--b", "-b-a-")


def test_a_shuffle_keeps_each_units_tasks_and_rebuilds_the_state():
    choices = support.choices(support.loyal_panel(units=5))
    shuffled = choices.shuffled(1)
    contents = [
        {(key[0], *own["price"], *own["chosen"]) for key, own in data.frame.groupby(["id", "task"])}
        for data in (choices, shuffled)
    ]
    assert contents[0] == contents[1]
    bought = shuffled.frame.query("chosen == 1").sort_values(["id", "task"]).groupby("id")["brand"]
    assert states(shuffled) == "".join(bought.shift().fillna("-")) != states(choices)


def test_a_split_holds_out_last_tasks_named_tasks_or_units():
    choices = support.choices(
        frame_of(["abab", "ab", "a"]).assign(task=lambda f: "trip " + (f["task"] + 8).astype(str))
    )
    kept, held = choices.split(2)
    assert held.frame.groupby("id")["task"].unique().map(list).to_dict() == {0: ["trip 10", "trip 11"], 1: ["trip 9"]}
    assert kept.n_tasks == 4
    assert choices.split(tasks=["trip 9"])[1].n_tasks == 2
    kept, held = choices.split(units=0.34)
    assert sorted([*kept.unit_ids, *held.unit_ids]) == [0, 1, 2]
    with pytest.raises(eb.ModelError, match="one of"):
        choices.split(1, units=0.5)
    with pytest.raises(eb.DataError, match="no task 'trip 1'"):
        choices.split(tasks=["trip 1"])


def test_misuse_of_the_last_choice_names_its_cause():
    frame = support.loyal_panel(units=5)
    with pytest.raises(eb.ModelError, match="unit= and alternative="):
        eb.MultinomialLogit("last_choice()", support.choices(frame, alternative=None))
    with pytest.raises(eb.ModelError, match="only in the formula of a logit"):
        eb.Regression("x ~ last_choice()", frame)
    with pytest.raises(eb.ModelError, match="with its brackets"):
        eb.MultinomialLogit("last_choice", support.choices(frame))
    with pytest.raises(eb.ModelError, match="first_trip= applies only"):
        eb.MultinomialLogit("price", support.choices(frame), first_trip="drop")
    with pytest.raises(eb.DataError, match="zero in every row"):
        eb.MultinomialLogit("last_choice()", support.choices(frame.query("task == 0")))
