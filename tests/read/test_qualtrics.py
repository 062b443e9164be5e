"""Each kind of export gives the choices that were made."""

import json

import numpy as np
import pandas as pd
import pytest

import econbayes as eb
from econbayes.cli import main

ITEMS, VALUES = np.array(["Price - low", "Speed", "Looks", "Size", "Service"]), np.array([2, 1, 0, -1, -2])
RNG = np.random.default_rng(0)
SHOWN = RNG.random((40, 4, 5)).argsort()[..., :3]  # (person, question, position)
BEST, _, WORST = np.moveaxis(
    np.take_along_axis(SHOWN, (-VALUES[SHOWN] + RNG.gumbel(size=SHOWN.shape)).argsort(), 2), 2, 0
)
LEVELS = RNG.integers(3, size=(40, 4, 2, 2))  # (person, task, concept, attribute)
NAMES = {"Brand": np.array(["Acme", "Zed", "Yew"]), "Price": np.array(["$5", "$10", "$15"])}
ANSWERS = RNG.integers(1, 3, (40, 4))


def export(folder, columns, wording=None):
    frame = pd.DataFrame({"ResponseId": [f"R_{k:02}" for k in range(40)], "Region": ["N", "S"] * 20} | columns)
    head = [[(wording or {}).get(name, name) for name in frame], [json.dumps({"ImportId": name}) for name in frame]]
    unfinished = pd.DataFrame({"ResponseId": ["R_left"]})
    pd.concat([pd.DataFrame(head, columns=frame.columns), frame, unfinished]).to_csv(folder / "export.csv", index=False)
    return folder / "export.csv"


def marks(items, question, best, worst):
    return np.where(items == BEST[:, question], best, np.where(items == WORST[:, question], worst, ""))


def max_diff(folder, kind, best="2", worst="1"):
    columns, wording = {}, {}
    for q in range(4):
        if kind == "project":
            for k, items in enumerate(SHOWN[:, q].T, 1):
                columns |= {f"C{q + 1}_{k}": marks(items, q, best, worst), f"{q + 1}.{k}_MAXDIFF": ITEMS[items]}
            continue
        for item, name in enumerate(ITEMS):
            columns[f"Q{q + 1}_{item + 1}"] = marks(item, q, best, worst)
            wording[f"Q{q + 1}_{item + 1}"] = f"Which is best - or worst?{'%-%' if kind == 'legacy' else ' - '}{name}"
            if kind == "split":
                is_item = SHOWN[:, q] == item
                columns[f"Q{q + 1}_DO_{item + 1}"] = np.where(is_item.any(axis=1), is_item.argmax(axis=1) + 1, np.nan)
        if kind != "split":
            lists = (SHOWN[:, q] + 1).astype(str) if kind == "legacy" else ITEMS[SHOWN[:, q]]
            columns[f"DO-Q-Q{q + 1}" if kind == "legacy" else f"Q{q + 1}_DO"] = list(map("|".join, lists))
    return export(folder, columns, wording)


@pytest.mark.parametrize("kind", ["legacy", "split", "text", "project"])
def test_max_diff(kind, tmp_path):
    with pytest.raises(eb.DataError, match="best=.*1 went most often to 'Service', and 2 .* to 'Price - low'"):
        eb.read.qualtrics(path := max_diff(tmp_path, kind))
    by_code = eb.read.qualtrics(path, best=2)
    for choices in by_code, eb.read.qualtrics(max_diff(tmp_path, kind, "Most important", "Least important")):
        picks = choices.frame.query("chosen == 1").sort_values(["worst", "ResponseId", "task"])
        assert picks["item"].tolist() == ITEMS[np.r_[BEST, WORST].ravel()].tolist()
        assert (choices.n_units, len(choices.frame), choices.frame["Region"].nunique()) == (40, 40 * 4 * 5, 2)


def test_from_the_file_to_item_scores(tmp_path, capsys):
    path, saved = str(max_diff(tmp_path, "legacy")), str(tmp_path / "fit.nc")
    assert main(["fit", "multinomial-logit", path, ".", "--layout", "qualtrics", "--best", "2", "--out", saved]) == 0
    capsys.readouterr()
    assert main(["summary", saved, "--scores", "--json"]) == 0
    scores = {row["item"]: row["mean"] for row in json.loads(capsys.readouterr().out)["table"]}
    coef = np.insert(eb.load(saved).posterior["coef"].values.reshape(-1, 4), 0, 0, axis=1)
    odds = np.exp(coef - coef.mean(axis=1, keepdims=True))
    chances = odds / (odds + 2)
    assert list(scores.values()) == pytest.approx(100 * (chances / chances.sum(axis=1)[:, None]).mean(axis=0), abs=0.3)
    assert sorted(scores, key=scores.get, reverse=True) == ITEMS.tolist()


@pytest.mark.parametrize("kind", ["project", "design tool"])
def test_conjoint_with_attributes_in_a_random_order(kind, tmp_path):
    columns, first = {}, np.arange(40) % 2
    for (task, concept, row), _ in np.ndenumerate(LEVELS[0]):
        attribute = (first + row) % 2
        level = np.array(list(NAMES.values()))[attribute, LEVELS[np.arange(40), task, concept, attribute]]
        if kind == "project":
            keys = f"feature{row}.DISPLAY_NAME", f"feature{row}.{task + 1}.{concept + 1}_CBCONJOINT"
            columns[f"C{task + 1}"] = ANSWERS[:, task]
        else:
            keys = f"F-{task + 1}-{row + 1}", f"F-{task + 1}-{concept + 1}-{row + 1}"
            columns[f"Pick{task + 1}"] = np.take(["", "Candidate A", "Candidate B"], ANSWERS[:, task])
        columns |= dict(zip(keys, [np.take(list(NAMES), attribute), level], strict=True))
    choices = eb.read.qualtrics(export(tmp_path, columns), tasks=None if kind == "project" else "pick")
    assert choices.attributes == ["Brand", "Price"]
    for at, (name, levels) in enumerate(NAMES.items()):
        assert choices.frame[name].tolist() == levels[LEVELS[..., at].ravel()].tolist()
    assert (choices.is_chosen.reshape(-1, 2).argmax(axis=1) + 1).tolist() == ANSWERS.ravel().tolist()
    assert eb.MultinomialLogit("Price", choices).terms == ["Price[T.$10]", "Price[T.$15]"]


def test_an_export_without_the_display_order_says_how_to_get_it(tmp_path):
    with pytest.raises(eb.DataError, match="viewing order"):
        eb.read.qualtrics(export(tmp_path, {"Q1_1": 1, "Q1_2": 2}))
