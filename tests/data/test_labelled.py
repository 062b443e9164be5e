"""Codes for no answer, and labels in a wrong encoding."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import econbayes as eb
from econbayes.cli import main

SCALE = {1: "lowest", 2: "low", 3: "high", 4: "highest"}
ENDS = {1: "never", 7: "always"}


def written(folder, values, labels, suffix="dta"):
    frame = pd.DataFrame({"y": np.resize(values, 60).astype("int32"), "x": np.sin(range(60)), "z": np.cos(range(60))})
    write = pyreadstat.write_dta if suffix == "dta" else pyreadstat.write_sav
    write(frame, str(path := folder / f"survey.{suffix}"), variable_value_labels={"y": labels})
    return path


@pytest.mark.parametrize("suffix", ["dta", "sav"])
@pytest.mark.parametrize(
    ("values", "labels", "missing"),
    [
        ([1, 2, 3, 4, 99], SCALE | {99: "dk/refused"}, [99]),
        ([1, 2, 3, 4, 8, 9], SCALE | {8: "(VOL) Don't know", 9: "Refused"}, [8, 9]),
        ([30, 41, 999], {999: "Refused"}, [999]),
        ([0, 5, 300, -2], {-2: "NIU"}, [-2]),
        ([0, 1, -1], {-1: "[-1] Keine Angabe", 0: "no", 1: "yes"}, [-1]),
        ([0, 1, 2, 3, 11], {0: "No teeth missing"}, []),
        ([1, 2, 3], {1: "Accepted", 2: "Refused treatment", 3: "Missing teeth"}, []),
        ([1, 4, 7], ENDS, []),
        (range(1, 10), {code: f"band {code}" for code in range(1, 10)}, []),
        ([-1, 0, 1], {-1: "down", 0: "same", 1: "up"}, []),
        (range(-3, 4), {-3: "very bad", 3: "very good"}, []),
        (range(70, 100), {99: "99 or older"}, []),
    ],
)
def test_a_code_is_missing_only_where_its_label_and_its_number_agree(values, labels, missing, suffix, tmp_path):
    path = written(tmp_path, values, labels, suffix)
    column = eb.read.table(path)["y"]
    assert column.isna().tolist() == np.isin(np.resize(values, 60), missing).tolist()
    assert not column.astype(str).str.contains("answer?", regex=False).any()
    assert eb.read.table(path, codes=True)["y"].tolist() == np.resize(values, 60).tolist()


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize(
    ("values", "labels", "code"),
    [
        ([10, 20, 35, -2], {-2: "Collected only as a total"}, -2),
        ([1, 2, 3, 4, 5], SCALE | {5: "Don't know"}, 5),
        ([1, 2, 3, 4, 99], SCALE | {99: "Other"}, 99),
        ([0, 12, 40], {0: "N/A"}, 0),
        ([10, 20, 35, 9999], {9999: "Ej svar"}, 9999),
    ],
)
def test_a_code_that_only_its_label_or_its_number_marks_is_asked_about(values, labels, code, tmp_path, capsys):
    path = written(tmp_path, values, labels)
    assert eb.Regression("x ~ z", path).terms == ["Intercept", "z"]
    for data in path, eb.read.table(path).query("x < 2"):
        with pytest.raises(eb.DataError, match=f"'y' has the labelled code {code} .{labels[code]}.*--na y={code} "):
            eb.Regression("x ~ y", data, missing="drop")
    assert eb.read.table(path, na={"y": code})["y"].isna().sum() == 60 // len(values)
    assert eb.read.table(path, na={"y": [labels[code]]})["y"].isna().sum() == 60 // len(values)
    assert len(eb.Regression("x ~ y", eb.read.table(path, na={"y": []})).rows) == 60
    assert main(["fit", "regression", str(path), "x ~ y", "--na", f"y={code}", "--missing", "drop", "--quiet"]) == 0
    assert f"({60 // len(values)} more dropped)" in capsys.readouterr().out


def test_the_printed_fit_has_the_categories_in_order_and_counts_the_refusals(tmp_path):
    with pytest.warns(eb.DataWarning, match="Dropped 12 of 60"):
        model = eb.OrderedProbit("y ~ x", written(tmp_path, [4, 2, 99, 1, 3], SCALE | {99: "dk"}), missing="drop")
    assert "(12 more dropped)\nCategories: lowest < low < high < highest" in repr(model)


def test_words_never_swap_a_dummy(tmp_path):
    assert eb.read.table(written(tmp_path, [0, 1, 1], {0: "yes", 1: "no"}))["y"][:3].tolist() == [0, 1, 1]


@pytest.mark.parametrize("label", ["“so”", "Zürich"])
def test_a_garbled_label_costs_only_its_own_column(label, tmp_path):
    stand_in = "#" * len(label.encode())
    frame = pd.DataFrame({"x": np.sin(range(8)), "z": range(8), "said": pd.Categorical(["a", "b", stand_in, "a"] * 2)})
    frame.to_stata(path := tmp_path / "old.dta", version=114, write_index=False)
    path.write_bytes(path.read_bytes().replace(stand_in.encode(), label.encode()))
    assert len(eb.Regression("x ~ z", path).rows) == 8
    with pytest.raises(eb.DataError, match="'said' has the garbled text.*encoding="):
        eb.Regression("x ~ said", path)
    assert set(eb.read.table(path, encoding="utf-8")["said"]) == {"a", "b", label}


def test_a_sas_transport_file(tmp_path):
    frame = pd.DataFrame({"x": [1.5, np.nan], "city": ["Oslo", "Rome"]})
    pyreadstat.write_xport(frame, str(path := tmp_path / "study.xpt"))
    pd.testing.assert_frame_equal(eb.read.table(path), frame, check_dtype=False)
