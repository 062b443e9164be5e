import numpy as np
import pandas as pd
import pytest
import rdata

import econbayes as eb

FRAME = pd.DataFrame(
    {
        "x": [0.5, np.nan, 2.0],
        "n": pd.array([1, None, 3], "Int32"),
        "city": ["Zürich", "NA", "Oslo"],
        "size": pd.Categorical(["small", None, "large"], ["small", "large"]),
    }
)


def test_a_data_frame_keeps_its_missing_values_and_its_levels(tmp_path):
    rdata.write_rds(path := tmp_path / "people.rds", FRAME)
    table = eb.read.table(path)
    assert table.astype(object).fillna("").to_dict("list") == FRAME.astype(object).fillna("").to_dict("list")
    assert table["size"].cat.categories.tolist() == ["small", "large"]
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(eb.DataError, match="people.rds could not be read"):
        eb.read.table(path)


def test_one_of_several_tables_must_be_named(tmp_path):
    rdata.write_rda(path := tmp_path / "study.RData", {"study": {"people": FRAME, "pilot": FRAME[:1], "seed": 1}})
    with pytest.raises(eb.DataError, match=r"tables 'study\$people', 'study\$pilot'.*#"):
        eb.read.table(path)
    assert len(eb.read.table(f"{path}#pilot")) == len(eb.read.table(f"{path}#study$pilot")) == 1
    with pytest.raises(eb.DataError, match="has no table 'pilots'"):
        eb.read.table(f"{path}#pilots")


def test_bayesms_list_of_units_becomes_a_long_table(tmp_path):
    units = [{"y": np.array([2, 1]), "X": np.arange(12.0).reshape(6, 2)}, {"y": np.array([3]), "X": np.ones((3, 2))}]
    rdata.write_rda(path := tmp_path / "lgtdata.rda", {"lgtdata": units})
    table = eb.read.table(path)
    assert table.query("chosen == 1").to_numpy().tolist() == [
        [1, 1, 2, 1, 2, 3],
        [1, 2, 1, 1, 6, 7],
        [2, 1, 3, 1, 1, 1],
    ]
    assert table.columns.tolist() == ["id", "task", "alternative", "chosen", "V1", "V2"]
