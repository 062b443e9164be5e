import errno
import os

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import econbayes as eb
from econbayes.data.io import parquet

import support


def test_columns_that_differ_in_letter_case_keep_their_names(tmp_path, monkeypatch):
    frame = pl.DataFrame({"id": [1, 2], "P": [1, 2], "all": [[1], [2]], "p": [3, 4], "p_1": [5, 6]})
    frame.write_parquet(path := tmp_path / "cases.parquet")
    expected = {"P": [1, 2], "p": [3, 4], "p_1": [5, 6]}
    assert eb.read.table(path)[list(expected)].to_dict("list") == expected
    monkeypatch.setattr(parquet, "MOST_ROWS_AT_ONCE", 1)
    table = parquet.LargeTable.of(path)
    pieces = [own for _, own in table.pieces("id", ["id", "p"], table.census("id"))]
    assert pd.concat(pieces)["p"].tolist() == table.whole(["p"])["p"].tolist() == [3, 4]


def test_a_trend_over_levels_whose_order_is_lost_asks_for_it(tmp_path):
    levels, rank = ["low", "middle", "high"], np.arange(30) % 3
    size = pl.Series(np.take(levels, rank), dtype=pl.Enum(levels))
    pl.DataFrame({"size": size, "y": 2 * rank + np.sin(range(30)) / 99}).write_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(eb.ModelError, match=r"levels=\[...\]"):
        eb.Regression("y ~ C(size, contr.poly)", path)
    fit = eb.Regression(f"y ~ C(size, contr.poly, levels={levels})", path).fit(seed=1)
    assert fit.summary()["mean"].iloc[1] == pytest.approx(8**0.5, abs=0.01)


def test_only_folders_below_the_path_are_partitions(tmp_path):
    (folder := tmp_path / "year=2024" / "sales").mkdir(parents=True)
    frame = pd.DataFrame({"year": [2022, 2023, 2021], "week": [1, 2, 2], "shop": ["it's a/b", "c", None]})
    duckdb.from_df(frame).write_parquet(str(folder), partition_by=["week", "shop"])
    table = eb.read.table(folder).sort_values("year")
    assert table.fillna("").to_dict("list") == frame.sort_values("year").fillna("").to_dict("list")
    frame.to_csv(folder.with_name("sales.csv"), index=False)
    assert eb.read.table(folder.with_name("sales.csv"))["year"].tolist() == [2022, 2023, 2021]


def test_a_delta_table_is_refused_by_name(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    duckdb.from_df(support.panel(units=2)).write_parquet(str(tmp_path / "part-0.parquet"))
    with pytest.raises(eb.DataError, match="is a Delta table"):
        support.choices(tmp_path)


def test_a_full_temporary_folder_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    duckdb.from_df(support.panel(units=2)).write_parquet(str(path := tmp_path / "a.parquet"))
    monkeypatch.setattr("tempfile.TemporaryDirectory", full)
    with pytest.raises(eb.DataError, match="temporary folder is too full"):
        eb.read.table(path)
