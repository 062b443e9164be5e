"""Text files and workbooks as other programs write them, and the options that settle what they leave open."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import econbayes as eb
from econbayes.cli import main
from econbayes.data.columns import as_numbers

FRAME = pd.DataFrame({"x": [0.5, -1.25, 2.0, 3.5], "y": [1, 7, 3, 20], "city": ["New York", "Oslo", "Rome", "Oslo"]})


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return eb.read.table(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_csv(sep=" ", index=False),
        FRAME.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
        FRAME.to_csv(sep="\t", index_label=False),
        FRAME.set_axis(list("abcd")).to_csv(index_label=False, quoting=csv.QUOTE_NONNUMERIC),
        FRAME.assign(city='"' + FRAME["city"] + '"').to_string(index=False) + "  \n",
        FRAME.to_csv(index=False, lineterminator=",\n").replace("city,", "city"),
        FRAME.to_csv(index=False, lineterminator="\r"),
    ],
    ids=["spaces", "write.table", "short header", "short header with commas", "aligned", "trailing commas", "returns"],
)
def test_other_dialects_give_the_table(content, read):
    assert read(content)[FRAME.columns].to_dict("list") == FRAME.to_dict("list")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(",;\t| "),
    st.lists(
        st.tuples(st.integers(-99, 99), st.floats(-9, 9), st.text('ab ,;"\n', min_size=1)), min_size=1, max_size=9
    ),
)
def test_whatever_is_written_with_a_stated_separator_is_read_back(tmp_path_factory, separator, rows):
    frame = pd.DataFrame(rows, columns=["n", "x", "text"]).assign(text=lambda own: "<" + own["text"] + ">")
    frame.to_csv(path := tmp_path_factory.mktemp("text") / "table.csv", sep=separator, index=False)
    assert eb.read.table(path, separator=separator, decimal=".").to_dict("list") == frame.to_dict("list")


def test_a_decimal_comma_in_every_row_is_not_taken_for_row_names(read):
    with pytest.raises(eb.DataError, match="Line 2 .* has 3 values, but the header has 2.*separator="):
        read("id,price\n1,2,50\n2,3,75\n")


def test_a_table_without_a_header_says_so(read):
    with pytest.raises(eb.DataError, match="only numbers.*header="):
        read("1 2.5\n3 4.5\n")
    assert read("1 2.5\n3 4.5\n", header=0).to_dict("list") == {"column0": [1, 3], "column1": [2.5, 4.5]}
    assert read("a,b\nc,d\n\ne,f\n1,2\n", header=4).to_dict("list") == {"e": [1], "f": [2]}


@pytest.mark.parametrize(("label", "encoding"), [("Москва", "cp1251"), ("男", "gbk"), ("東京", "shift_jis")])
def test_another_script_is_not_taken_for_windows_1252(label, encoding, read):
    with pytest.raises(eb.DataError, match="encoding="):
        read(content := f"city,x\n{label},1\nOslo,2\n".encode(encoding))
    assert read(content, encoding=encoding)["city"][0] == label


def test_one_stray_byte_does_not_split_a_label(read):
    with pytest.raises(eb.DataError, match="encoding="):
        read("city,x\nZürich,1\n".encode() + "Zürich,2\n".encode("cp1252"))
    labels = ["Größe", "São João", "«été»", "à", "€€€", "1,99\xa0€", "pää"]
    assert read("\n".join(["a;b", *(f"{own};1" for own in labels)]).encode("cp1252"))["a"].tolist() == labels


@pytest.mark.parametrize("form", ["csv", "xlsx", "frame"])
def test_qualtrics_further_header_rows_are_no_respondents(form, tmp_path):
    rows = [["Response ID", "How old,\nroughly?"], ['{"ImportId":"_recordId"}', '{"ImportId":"QID1"}']]
    frame = pd.DataFrame(
        [*rows[: 1 if form == "xlsx" else 2], ["R_1", "30"], ["R_2", "41"]], columns=["ResponseId", "Q1"]
    )
    (frame.to_excel if form == "xlsx" else frame.to_csv)(path := tmp_path / f"export.{form}", index=False)
    assert eb.read.table(frame if form == "frame" else path).to_dict("list") == {
        "ResponseId": ["R_1", "R_2"],
        "Q1": [30, 41],
    }


def test_ticked_boxes_are_no_decimals(read):
    ticks = 'y,uses\n0.5,1\n1.5,"1,3"\n2.5,2\n0.1,"2,3"\n0.7,1\n'
    with pytest.raises(eb.DataError, match=r"'1,3' could mark decimals or list several answers. Write C\(uses\)"):
        eb.Regression("y ~ uses", read(ticks))
    assert len(eb.Regression("y ~ C(uses)", read(ticks)).terms) == 4
    assert read(ticks, decimal=",")["uses"][1] == read("y;uses\n0;1\n1;1,3\n")["uses"][1] == 1.3
    assert read('a,b\n"1,99",1\n2,1\n')["a"].tolist() == [1.99, 2]


def test_na_says_what_is_missing(read):
    content = '"region","y","note"\n"NA",1,NA\n"EU",-99,"a"\n"NA","NA","b"\n'
    with pytest.raises(eb.DataError, match="'region' has NA, which may be a value.*--na region= "):
        eb.Regression("y ~ region", read(content), missing="drop")
    table = read(content, na={"region": [], "y": [-99, "NA"]}).astype(object).fillna("?")
    assert table.to_dict("list") == {"region": ["NA", "EU", "NA"], "y": [1, "?", "?"], "note": ["?", "a", "b"]}
    assert read("a,b\nNA,.\nEU,-99.0\n", na=[".", -99]).isna().sum().tolist() == [0, 2]
    with pytest.raises(eb.DataError, match="Did you mean 'region'"):
        read(content, na={"regoin": []})


@pytest.mark.filterwarnings("ignore:Dropped 1 of 20")
def test_the_options_serve_every_command(tmp_path, capsys):
    rows = "\n".join(f"{k}:{'Москва' if k % 2 else 'NA'}:{-99 if k == 0 else 3 * (k % 2) + k / 99}" for k in range(20))
    (path := tmp_path / "odd.txt").write_text(f"a:b:c\nk:city:y\n{rows}", encoding="cp1251")
    options = ["--encoding", "cp1251", "--separator", ":", "--header", "2", "--na", "-99", "--missing", "drop"]
    assert main(["fit", "regression", str(path), "y ~ city", *options, "--json", "--quiet"]) == 0
    assert json.loads(capsys.readouterr().out)["table"][1]["mean"] == pytest.approx(3)


@pytest.mark.parametrize("options", [{"encoding": "klingon"}, {"separator": "--"}, {"header": -1}, {"header": "top"}])
def test_a_bad_option_is_named(options, read):
    with pytest.raises(eb.ModelError, match=next(iter(options))):
        read("a,b\n1,2\n", **options)


def test_workings_beside_the_data(tmp_path):
    data = pd.DataFrame({"x": np.arange(20) / 4, "y": np.arange(20) % 3})
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        data.to_excel(book, index=False, startrow=2, startcol=1)
        pd.DataFrame(np.ones((25, 4)), columns=list("abcd")).to_excel(book, index=False, startrow=6, startcol=5)
    for header in None, 3, "B3:C23", "b3:c":
        assert eb.read.table(path, header=header)[["x", "y"]].to_dict("list") == data.to_dict("list")
    assert eb.read.table(path, header="G7:H9").to_dict("list") == {"b": [1, 1], "c": [1, 1]}


def test_a_space_in_the_last_cell_of_a_sheet_costs_nothing(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([FRAME.columns, *FRAME.to_numpy()]):
            sheet.write_row(at, 0, row)
        sheet.write("XFD1048576", " ")
    assert eb.read.table(path).to_dict("list") == FRAME.to_dict("list")


@pytest.mark.parametrize("texts", [["$0.99", "$1,200"], ["0,99 €", "1.200,00 €"], ["USD 0.99", "USD 1200"]])
def test_amounts_in_one_currency_are_numbers(texts):
    assert as_numbers(pd.Series(texts), str).tolist() == [0.99, 1200]
