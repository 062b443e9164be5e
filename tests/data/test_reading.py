import gzip

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import econbayes as eb
from econbayes.data.io.reading import read_table

import support

FRAME = support.panel(units=20, tasks=3).round(2).replace({"brand": {"a": "Café", "b": "None"}})
CSV = FRAME.to_csv(index=False)
FILES = {
    "plain.csv": CSV.encode(),
    "star*[1].csv": CSV.encode(),
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t").encode(),
    "zipped.csv.gz": gzip.compress(CSV.encode()),
    "marked.csv": CSV.encode("utf-8-sig"),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "wide.csv": CSV.encode("utf-16"),
    "semicolons.csv": FRAME.to_csv(index=False, sep=";").encode(),
    "german.csv": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "spaces.csv": CSV.replace(",", ", ").encode(),
    "empty rows.csv": (CSV + ",,,,,,\n\n  \n").encode(),
    "titled.csv": ("Our survey\n\n" + CSV).encode(),
    "titled German.csv": ("Umfrage, Welle 1\n" + FRAME.to_csv(index=False, sep=";", decimal=",")).encode(),
    "quoted.csv": FRAME.assign(note='a;b|c, "d"\nit\'s').to_csv().encode(),
    "titled in a spreadsheet.csv": ("Our survey,,,,,,\n,,,,,,\n" + CSV).encode(),
    "answers in words.csv": FRAME.assign(chosen=np.where(FRAME["chosen"], "Yes", "no")).to_csv(index=False).encode(),
}


def assert_same_model(source):
    ours, clean = (eb.MultinomialLogit("brand + x + price", support.choices(data)) for data in (source, FRAME))
    assert ours.terms == clean.terms
    np.testing.assert_array_equal(ours.tasks.differences()[0], clean.tasks.differences()[0])


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_people_save_it_gives_the_clean_model(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert_same_model(tmp_path / name)


def test_polars_and_parquet_give_the_clean_model(tmp_path):
    assert_same_model(pl.DataFrame(FRAME.to_dict("list")))
    duckdb.from_df(FRAME).write_parquet(str(tmp_path / "data.parquet"))
    assert_same_model(tmp_path / "data.parquet")


def test_a_point_that_may_mark_thousands_is_not_read_as_a_decimal(tmp_path):
    frame = FRAME.assign(price=(500 * FRAME["price"]).map("{:,.0f}".format).str.replace(",", "."))
    frame.to_csv(tmp_path / "german.csv", sep=";", decimal=",", index=False)
    with pytest.raises(eb.DataError, match="'price', the point in .* decimals or thousands"):
        assert_same_model(tmp_path / "german.csv")


def test_a_late_fraction_is_not_rounded_and_ids_keep_every_digit(tmp_path):
    rows = [f"{10**22 + i},{i:06},1" for i in range(30_000)]
    (tmp_path / "late.csv").write_text("\n".join(["long,padded,x", *rows, "7,000001,2.5"]))
    frame = read_table(tmp_path / "late.csv")
    assert (frame["x"].iloc[-1], frame["long"].nunique(), frame["padded"][7]) == (2.5, 30_001, "000007")


@pytest.mark.parametrize("line", [1, 2, 30, 240])
@pytest.mark.parametrize(
    "damage", [lambda text: text + ",9", lambda text: text.rsplit(",", 2)[0]], ids=["long", "short"]
)
def test_a_row_of_the_wrong_length_is_never_lost_in_silence(tmp_path, line, damage):
    lines = CSV.splitlines()
    lines[line] = damage(lines[line])
    (tmp_path / "ragged.csv").write_text("\n".join(lines), encoding="utf-8")
    with pytest.raises(eb.DataError, match=f"(?i)line:? {line + 1}"):
        read_table(tmp_path / "ragged.csv")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.csv", b"", "no rows"),
        ("header.csv", b"a,b\n", "no rows"),
        ("cut.csv.gz", gzip.compress(CSV.encode(), mtime=0)[:100], "cut.csv.gz could not be read"),
        ("not.parquet", b"a,b\n1,2\n", "not.parquet could not be read"),
        ("twice.csv", b"a,b,a\n1,2,3\n", "2 columns named 'a'"),
    ],
)
def test_an_unreadable_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(eb.DataError, match=message):
        eb.ChoiceData(tmp_path / name, task="a")


@pytest.mark.parametrize(
    ("content", "columns"), [("a;b\n" + "1,5;2,5\n" * 30, ["a", "b"]), ("a\n1\n2\n", ["a"]), ("a,b\n1,2\n", ["a", "b"])]
)
def test_narrow_tables_are_split_rightly(tmp_path, content, columns):
    (tmp_path / "narrow.csv").write_text(content)
    assert read_table(tmp_path / "narrow.csv").columns.tolist() == columns


def test_other_sources_are_refused(tmp_path):
    with pytest.raises(eb.DataError, match="no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(eb.DataError, match="not a list"):
        read_table([1, 2])


def test_later_changes_to_the_users_frame_do_not_reach_ours():
    frame = pd.DataFrame({"x": [1.0, 2.0]})
    ours = read_table(frame)
    frame.loc[0, "x"] = 9
    assert ours["x"].tolist() == [1, 2]
