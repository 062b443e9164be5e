"""One survey, written in every layout, gives the same design and the same choices."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import econbayes as eb

import support

LEVELS = {"brand": ["Acme", "None", "Zed"], "price": [10, 15, 30]}
FORMULA = "brand + linear(price)"
ROLES = {"unit": "id", "task": "task", "alternative": "concept"}
pytestmark = pytest.mark.filterwarnings("ignore:The data set no bound")


def survey(people=12, tasks=11, seed=0):
    """Two versions, three concepts a task, and the answer 4 for none."""
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([[1, 2], range(1, tasks + 1), [1, 2, 3]], names=["version", "task", "concept"])
    plan = pd.DataFrame(rng.integers(1, 4, (len(index), 2)), index, ["brand", "price"]).reset_index()
    answers = pd.DataFrame(rng.integers(1, 5, (people, tasks)), columns=[f"Q{task + 1}" for task in range(tasks)])
    return plan, pd.concat(
        [pd.DataFrame({"id": 100 + np.arange(people), "version": np.arange(people) % 2 + 1}), answers], axis=1
    )


PLAN, ANSWERS = survey()


def as_long(plan=PLAN, answers=ANSWERS):
    given = answers.melt(["id", "version"], var_name="task", value_name="answer")
    rows = given.assign(task=given["task"].str[1:].astype(int)).merge(plan)
    return rows.sort_values(["id", "task", "concept"], ignore_index=True)


def expected(rows):
    """Each rejected row minus the chosen one, by hand."""
    inside = np.column_stack(
        [0 * rows["brand"], rows["brand"] == 2, rows["brand"] == 3, np.take([0, 10, 15, 30], rows["price"])]
    )
    tasks = np.concatenate([inside.reshape(-1, 3, 4), np.tile([1, 0, 0, 0], (len(rows) // 3, 1, 1))], axis=1)
    is_chosen = np.arange(1, 5) == rows["answer"].to_numpy()[::3, None]
    return (tasks - tasks[is_chosen][:, None])[~is_chosen]


def differences(choices, formula=FORMULA):
    return eb.MultinomialLogit(formula, choices).tasks.differences()[0]


def cho_text(rows, flag=1):
    lines = []
    for person, own in rows.groupby("id"):
        lines += [f"{person} 1 2 {own['task'].nunique()} {flag if person == 100 else 0}", "0.5"]
        for _, task in own.groupby("task"):
            lines += ["3 1", *(f"{a}  {b}" for a, b in task[["brand", "price"]].values), f"{task['answer'].iloc[0]} 12"]
    return "\r\n".join(lines)


def test_design_and_answers_in_any_order():
    answers = ANSWERS[["id", "version", *sorted(ANSWERS.columns[2:])]][::-1]
    choices = eb.read.design(PLAN.sample(frac=1, random_state=0), answers, levels=LEVELS)
    np.testing.assert_array_equal(differences(choices), expected(as_long()))
    assert eb.MultinomialLogit(".", choices).terms[:3] == ["alternative[none]", "brand[T.None]", "brand[T.Zed]"]


@pytest.mark.parametrize("blank", [0, np.nan])
def test_none_as_a_concept_of_zeros_or_blanks(blank):
    plan = pd.concat([PLAN, PLAN.query("concept == 1").assign(concept=4, brand=blank, price=blank)])
    np.testing.assert_array_equal(differences(eb.read.design(plan, ANSWERS, levels=LEVELS)), expected(as_long()))


@pytest.mark.parametrize("everywhere", [False, True])
def test_answers_by_number(everywhere):
    rows = as_long()
    rows = rows.assign(answer=rows["answer"] * (everywhere | (rows["concept"] == 1))).sample(frac=1, random_state=0)
    choices = eb.read.numbered(rows, **ROLES, answer="answer", levels=LEVELS)
    np.testing.assert_array_equal(differences(choices), expected(as_long()))
    rows.loc[[0, 1, 2], "answer"] = 0
    with pytest.raises(eb.DataError, match="no answer, or several, in unit '100', task '1'"):
        eb.read.numbered(rows, **ROLES, answer="answer")
    with pytest.warns(eb.DataWarning, match="Dropped 1 of"):
        choices = eb.read.numbered(rows, **ROLES, answer="answer", levels=LEVELS, missing="drop")
    np.testing.assert_array_equal(differences(choices), expected(as_long()[3:]))


def test_long_with_a_row_of_zeros():
    rows = as_long()
    rows = pd.concat([rows, rows.query("concept == 1").assign(concept=4, brand=0, price=0)])
    rows = rows.assign(chosen=rows["answer"] == rows["concept"])
    choices = eb.read.long(rows, **ROLES, chosen="chosen", outside=4, levels=LEVELS)
    np.testing.assert_array_equal(differences(choices), expected(as_long()))
    assert len(eb.MultinomialLogit(".", eb.read.long(rows, **ROLES, chosen="chosen", outside=4)).terms) == 5


@pytest.mark.parametrize("header", ["{0}_{1}", "{0}.{1}", "{0}{1}", "{1}_{0}"])
@pytest.mark.parametrize("names", ["ABC", "123"])
def test_wide_headers(header, names):
    table = as_long().pivot(index=["id", "task", "answer"], columns="concept", values=["brand", "price"])
    table.columns = [header.format(attribute, names[concept - 1]) for attribute, concept in table.columns]
    table = table.reset_index().drop(columns="task")
    table["answer"] = np.take(["", *names, "no"], table["answer"])
    choices = eb.read.wide(table, chosen="answer", unit="id", outside="no", levels=LEVELS)
    np.testing.assert_array_equal(differences(choices), expected(as_long()))


def test_wide_availability_absent_attributes_and_unknown_answers():
    table = pd.DataFrame(
        {"CAR_AV": [1, 0, 1], "CAR_CO": [5, None, 6], "BUS_CO": 2, "BUS_HE": 9, "AIR_CO": 7, "pick": [1, 2, 0]}
    )
    names = {1: "car", 2: "bus", 3: "air"}
    with pytest.raises(eb.DataError, match="data row 3, which has '0'"):
        eb.read.wide(table, chosen="pick", alternatives=names)
    with pytest.warns(eb.DataWarning, match="Dropped 1 of 3"):
        choices = eb.read.wide(table, chosen="pick", alternatives=names, missing="drop")
    assert choices.in_use(["CO", "HE"], "").values.tolist() == [[5, 0], [2, 9], [7, 0], [2, 9], [7, 0]]
    never_chosen = eb.read.wide(table[:2].assign(pick=["car", "bus"]), chosen="pick")
    assert set(never_chosen.frame["alternative"]) == {"car", "bus", "AIR"}


@given(st.integers(0, 1000), st.integers(2, 4), st.integers(8, 12))
def test_cho_files(tmp_path_factory, seed, people, tasks):
    rows, path = as_long(*survey(people, tasks, seed)), tmp_path_factory.mktemp("cho") / "study.cho"
    path.write_text(cho_text(rows), encoding="utf-16" if seed % 2 else "utf-8-sig")
    choices = eb.read.cho(path, levels=LEVELS, weight="extra1")
    assert (choices.n_units, choices.n_tasks, *choices.unit_weights[:1]) == (people, people * tasks, 0.5)
    np.testing.assert_array_equal(choices.is_chosen.reshape(-1, 4).argmax(axis=1) + 1, rows["answer"][::3])
    assert choices.frame["brand"].dropna().tolist() == np.take(["", *LEVELS["brand"]], rows["brand"]).tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (cho_text(as_long(), flag=2), "dual-response coding"),
        (cho_text(as_long())[:-9], "the file ends within"),
        (cho_text(as_long()).replace("3 1\r\n", "3\r\n", 1), "at line"),
        (cho_text(as_long(), flag=0), "The answer 4 in unit '100'"),
        ("id,task\n1,2 a b c", "Is this a .cho file"),
        ("", "the file ends"),
    ],
    ids=range(6),
)
def test_a_faulty_cho_file_names_its_fault(tmp_path, text, message):
    (tmp_path / "study.cho").write_text(text)
    with pytest.raises(eb.DataError, match=message):
        eb.read.cho(tmp_path / "study.cho")


def test_skipped_tasks_are_counted_and_fixed_tasks_go_to_everybody():
    plan = pd.concat([PLAN, PLAN.query("version == 1 and task == 1").assign(version=0)])
    answers = ANSWERS.assign(Fixed1=2, region="north").astype({"Q2": float})
    answers.loc[0, "Q2"] = np.nan
    with pytest.raises(eb.DataError, match="12 tasks, but 13 columns.*tasks="):
        eb.read.design(plan, answers)
    with pytest.warns(eb.DataWarning, match="1 of 144 tasks have no answer"):
        choices = eb.read.design(plan, answers, tasks=["Fixed1", *ANSWERS.columns[2:]])
    fixed = choices.split(tasks=["fixed 1"])[1].frame.query("chosen == 1")
    assert (len(fixed), *fixed["alternative"].unique(), *fixed["region"].unique()) == (12, "2", "north")


@pytest.mark.parametrize(
    ("plan", "answers", "message"),
    [
        (PLAN, ANSWERS.assign(version=7), "'7' in column 'version', which is no version"),
        (PLAN, ANSWERS.assign(Q3=5), "The answer 5 in unit '100', task '3'"),
        (PLAN, ANSWERS.assign(id=1), "several rows"),
        (PLAN[["brand", "price", "version", "task", "concept"]].rename(columns={"task": "t"}), ANSWERS, "first three"),
        (PLAN.assign(brand=PLAN["brand"] - 1), ANSWERS, "'brand' has the code 0"),
    ],
    ids=range(5),
)
def test_a_faulty_survey_names_its_fault(plan, answers, message):
    with pytest.raises(eb.DataError, match=message):
        eb.read.design(plan, answers)


def test_a_dual_response_has_the_exact_probability_of_both_answers():
    answers = ANSWERS.replace(4, 1)
    buy = pd.DataFrame(np.random.default_rng(0).integers(1, 3, (12, 11)), columns=[f"Buy{k}" for k in range(1, 12)])
    choices = eb.read.design(PLAN, answers.join(buy), buy="buy", levels=LEVELS)
    rows, coef = as_long(PLAN, answers), np.array([-0.5, 0.3, 0.8, -0.05])
    odds = np.exp(np.take([0, 0, 0.3, 0.8], rows["brand"]) - 0.05 * np.take([0, 10, 15, 30], rows["price"])).reshape(
        -1, 3
    )
    would = odds.sum(axis=1) / (odds.sum(axis=1) + np.exp(-0.5))
    first = odds[np.arange(132), rows["answer"][::3] - 1] / odds.sum(axis=1)
    both = first * np.where(buy.to_numpy().ravel() == 1, would, 1 - would)
    assert eb.MultinomialLogit(FORMULA, choices).log_likelihood({"coef": coef}) == pytest.approx(np.log(both).sum())
    assert set(choices.split(1)[1].frame["task"]) == {"11", "11 buy"}


@pytest.mark.parametrize("coded", ["position", "item"])
def test_best_and_worst_recover_the_items_values(coded):
    rng, value = np.random.default_rng(0), np.array([0, 1, -1, 2, 0.5])
    items = np.array([rng.permutation(5)[:4] for _ in range(8)])
    plan = pd.DataFrame(items + 1).assign(version=1, question=range(1, 9))[["version", "question", 0, 1, 2, 3]]
    best = (value[items] + rng.gumbel(size=(150, 8, 4))).argmax(axis=-1)
    worst = (rng.gumbel(size=(150, 8, 4)) - value[items] - 99 * np.eye(4)[best]).argmax(axis=-1)
    picks = np.stack([best, worst], axis=-1)
    picks = items[np.arange(8)[:, None], picks] if coded == "item" else picks
    answers = pd.DataFrame(np.column_stack([np.arange(150), np.ones(150), picks.reshape(150, -1) + 1]))
    choices = eb.read.best_worst(plan, answers.add_prefix("v"), coded=coded, levels=list("abcde"))
    fit = eb.MultinomialLogit(".", choices).fit(seed=1)
    assert (choices.n_tasks, fit.model.terms[0]) == (2400, "item[T.b]")
    support.assert_recovers(fit.posterior["coef"], value[1:])
    pd.testing.assert_frame_equal(fit.predict(choices.frame), fit.predict())


def test_every_coding_gives_the_same_utilities_and_a_hidden_attribute_is_average():
    plan = PLAN.assign(brand=PLAN["brand"].where(PLAN["task"] > 2, 0), price=PLAN["price"].where(PLAN.index != 7, 0))
    choices = eb.read.design(plan, ANSWERS, levels=LEVELS)
    dummy, effects, linear = (
        eb.MultinomialLogit(f"brand + {own}(price)", choices) for own in ("dummy", "effects", "linear")
    )
    assert (len(dummy.terms), len(effects.terms), len(linear.terms)) == (5, 5, 4)
    np.testing.assert_allclose(
        [dummy.tasks.matrix[0, 1:3], dummy.tasks.matrix[9, 3:], effects.tasks.matrix[9, 3:] + 1 / 3], 1 / 3
    )
    assert linear.tasks.matrix[9, 3] == pytest.approx(55 / 3)
    ours, theirs = (own.tasks.differences()[0] for own in (dummy, effects))
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-10)
    with pytest.raises(eb.ModelError, match="'Acme' is no number"):
        eb.MultinomialLogit("linear(brand)", choices)


def test_names_come_from_either_kind_of_table():
    across = pd.DataFrame(LEVELS)
    down = across.assign(code=[1, 2, 3]).melt("code", var_name="Attribute")[["Attribute", "code", "value"]][::-1]
    for table in across, down:
        frames = [eb.read.design(PLAN, ANSWERS, levels=own).frame.astype(str) for own in (table, LEVELS)]
        pd.testing.assert_frame_equal(*frames)
    with pytest.raises(eb.DataError, match="the code '3', for which levels= has no name"):
        eb.read.design(PLAN, ANSWERS, levels={"brand": ["a", "b"]})


def test_layouts_that_would_be_misread_are_refused():
    with pytest.raises(eb.DataError, match="Not all of 'gender'"):
        eb.read.design(PLAN, ANSWERS.rename(columns={"Q1": "gender"}))
    with pytest.raises(eb.DataError, match="numbers a concept 0"):
        eb.read.design(PLAN.assign(concept=PLAN["concept"] - 1), ANSWERS - 1)
    rows = as_long(PLAN, ANSWERS.replace(4, 1))
    with pytest.raises(eb.DataError, match="marks the chosen row"):
        eb.read.numbered(rows.assign(answer=1 * (rows["answer"] == rows["concept"])), **ROLES, answer="answer")
    with pytest.raises(eb.DataError, match="two spellings"):
        eb.read.wide(pd.DataFrame({"pick": ["A", "B"], "price_A": 1, "prize_B": 2}), chosen="pick")
    wide = eb.read.wide(pd.DataFrame({"pick": [1, 2], "price1": 1, "price2": 2, "inc2": 9}), chosen="pick")
    assert wide.attributes == ["price"]


def test_best_and_worst_go_by_their_names():
    plan = pd.DataFrame([[1, 1, 1, 2, 3]])
    answers = pd.DataFrame({"id": [1], "version": 1, "Q1_Least": 1, "Q1_Most": 3})
    assert eb.read.best_worst(plan, answers, coded="item").frame.query("chosen == 1")["item"].tolist() == [3, 1]
    with pytest.raises(eb.DataError, match="Which of"):
        eb.read.best_worst(plan, answers.set_axis(["id", "version", "low", "high"], axis=1), coded="item")


def test_a_design_is_read_without_answers():
    check = eb.check_design(".", eb.read.design(PLAN, levels=LEVELS, none=True))
    assert (check.rank, check.levels["shown"].sum()) == (5, 2 * len(PLAN))


def test_the_version_goes_by_its_name_and_is_checked_where_it_has_none():
    answers = ANSWERS.rename(columns={"version": "sys_CBCVersion_CBC"})
    answers.insert(1, "Gender", [1] * 6 + [2] * 6)
    choices = eb.read.design(PLAN, answers, tasks="Q", levels=LEVELS)
    np.testing.assert_array_equal(differences(choices), expected(as_long()))
    many = pd.concat([PLAN.assign(version=PLAN["version"] + 2 * k) for k in range(5)])
    with pytest.raises(eb.DataError, match="2 values, and the design has 10 versions.*version="):
        eb.read.design(many, answers.rename(columns={"sys_CBCVersion_CBC": "block"}), tasks="Q")


def test_running_tasks_answers_without_ids_and_no_answers_to_the_fixed_tasks():
    plan = pd.concat([PLAN, PLAN.query("version == 1 and task == 1").assign(version=0)])
    plan.insert(1, "Task", np.arange(len(plan)) // 3 + 1)
    choices = eb.read.design(plan.rename(columns={"task": "Question"}), ANSWERS.drop(columns="id"), levels=LEVELS)
    np.testing.assert_array_equal(differences(choices), expected(as_long()))
    plan, answers = PLAN.query("version == 1"), ANSWERS.query("version == 1")
    choices = eb.read.design(plan, answers.drop(columns=["id", "version"]), levels=LEVELS)
    np.testing.assert_array_equal(differences(choices), expected(as_long(plan, answers)))


def test_a_long_tables_last_concept_of_zeros_is_none():
    rows = as_long()
    rows = pd.concat([rows, rows.query("concept == 1").assign(concept=4, brand=0, price=0)])
    rows = rows.assign(chosen=rows["answer"] == rows["concept"])
    for choices in (
        eb.read.long(rows, **ROLES, chosen="chosen", levels=LEVELS),
        eb.read.numbered(rows.drop(columns="chosen"), **ROLES, answer="answer", levels=LEVELS),
    ):
        np.testing.assert_array_equal(differences(choices), expected(as_long()))
    with pytest.raises(eb.DataError, match="all zeros.*outside="):
        eb.MultinomialLogit("brand + price", eb.ChoiceData(rows, **ROLES, chosen="chosen"))


def test_one_slip_does_not_add_none_to_every_task():
    answers = ANSWERS.replace(4, 1)
    answers.loc[2, "Q5"] = 4
    with pytest.raises(eb.DataError, match="answer 4 in unit '102', task '5' is one past.*none=True"):
        eb.read.design(PLAN, answers)
    assert eb.read.design(PLAN, answers, none=True).outside == "none"


def test_wide_tables_with_a_column_for_each_choice_or_with_no_attributes():
    table = pd.DataFrame({"fare_1": [1, 2], "fare_2": [3, 4], "best_1": [0, 1], "best_2": [1, 0]})
    assert eb.read.wide(table, chosen="best").frame[["fare", "chosen"]].values.tolist() == [
        [1, 0],
        [3, 1],
        [2, 1],
        [4, 0],
    ]
    with pytest.raises(eb.DataError, match="data row 2"):
        eb.read.wide(table.assign(best_2=1), chosen="best")
    people = pd.DataFrame({"mode": ["bus", "car", "air"] * 4, "income": np.sin(range(12))})
    assert len(eb.MultinomialLogit("alternative + alternative:income", eb.read.wide(people, chosen="mode")).terms) == 4


def test_best_only_and_a_best_worst_design_without_answers():
    plan = pd.DataFrame([[1, 1, 1, 2, 3], [1, 2, 2, 3, 4]])
    for names in ["Q1", "Q2"], ["best1", "best2"]:
        answers = pd.DataFrame([[7, 1, 3, 1]], columns=["id", "version", *names])
        assert eb.read.best_worst(plan, answers, coded="position").frame.query("chosen == 1")["item"].tolist() == [3, 2]
    assert eb.check_design("item", eb.read.best_worst(plan)).levels["shown"].tolist() == [1, 2, 2, 1]


def test_best_and_worst_concepts():
    best = ANSWERS.replace(4, 1)
    worst = (best.iloc[:, 2:] % 3 + 1).add_prefix("worst")
    choices = eb.read.design(PLAN, best.join(worst), worst="worst", levels=LEVELS)
    utility = (-0.1 * np.take([0, 10, 15, 30], as_long()["price"])).reshape(-1, 3)
    first, last = (
        np.take_along_axis(utility, own.to_numpy().reshape(-1, 1) - 1, 1)[:, 0] for own in (best.iloc[:, 2:], worst)
    )
    chances = (
        np.exp(first) / np.exp(utility).sum(axis=1) * np.exp(-last) / (np.exp(-utility).sum(axis=1) - np.exp(-first))
    )
    model = eb.MultinomialLogit("linear(price)", choices)
    assert model.log_likelihood({"coef": np.array([-0.1])}) == pytest.approx(np.log(chances).sum())


def test_headers_that_run_an_attribute_into_every_alternative_are_read_as_attributes():
    frame = pd.DataFrame({"mode": ["pier", "boat", "boat"], "ppier": [1, 2, 3], "pboat": [4, 5, 6], "ownboat": 1})
    table = eb.read.wide(frame, chosen="mode").frame
    assert table.loc[table["alternative"] == "boat", "p"].tolist() == [4, 5, 6]
    assert table.loc[table["alternative"] == "pier", "p"].tolist() == [1, 2, 3]
    assert "ownboat" in table
    assert "own" not in table
