import csv
import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from qklab.data.tables import Table
from qklab.data.writing import write_table

SEMICOLONS = 'code;note;x;is_anomaly\n007;=1+1;1,25;no\n008;"a;b";;yes\n'
RESULTS = {"anomaly_score": np.array([0.5, 2.5]), "is_anomaly": np.array([0, 1])}


def read_rows(path):
    if path.suffix == ".parquet":
        return [list(row.values()) for row in parquet.read_table(path).to_pylist()]
    if path.suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).active.values][1:]
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def test_write_table_text_keeps_cells_and_conventions(write_file, tmp_path):
    write_table(Table(write_file(SEMICOLONS)), RESULTS, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "code;note;x;is_anomaly;anomaly_score;is_anomaly_2",
        "007;=1+1;1,25;no;0,5;0",
        '008;"a;b";;yes;2,5;1',
    ]


def test_write_table_creates_no_formula(write_file, tmp_path):
    write_table(Table(write_file(SEMICOLONS)), RESULTS, tmp_path / "out.xlsx")
    row = openpyxl.load_workbook(tmp_path / "out.xlsx").active[2]
    assert [cell.value for cell in row] == ["007", "=1+1", 1.25, "no", 0.5, 0]
    assert row[1].data_type == "s"
    write_table(Table(tmp_path / "out.xlsx"), {"reason": ["=a = 1", ""]}, tmp_path / "back.csv")
    assert read_rows(tmp_path / "back.csv")[0][1::5] == ["'=1+1", "'=a = 1"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    cells=st.lists(
        st.sampled_from(
            ["12E3", "1.10", "NA", "007", "+49", "1.5", "-3", "$4", "5%", "1,000", " 6", 'a,"b"']
        )
        | st.sampled_from(
            ["12345678901234567890", "0.30000000000000004", "0.12345678901234567891"]
        ),
        min_size=2,
        max_size=3,
    ),
    is_feature=st.booleans(),
)
def test_write_table_keeps_text_cells(tmp_path_factory, suffix, cells, is_feature):
    directory = tmp_path_factory.mktemp("tables")
    pd.DataFrame({"x": cells, "y": 0.5}).to_csv(directory / "in.csv", index=False)
    output = directory / f"out{suffix}"
    write_table(Table(directory / "in.csv"), {}, output, ["x"] * is_feature)
    actual = [row[0] for row in read_rows(output)]
    assert [str(cell).removesuffix(".0") for cell in actual] == cells


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_write_table_keeps_unused_cells_that_resemble_numbers(write_file, tmp_path, suffix):
    table = Table(write_file('x,a,b,c\n0.5,"1,5",1e+03,-0\n0.7,"2,3",2e+03,1\n'))
    write_table(table, {}, tmp_path / f"out{suffix}", ["x"])
    assert list(read_rows(tmp_path / f"out{suffix}")[0]) == [0.5, "1,5", "1e+03", "-0"]


def test_write_table_prints_nested_and_uuid_cells(tmp_path):
    tags = pa.array([["a"], None], pa.list_(pa.string_view()))
    keys = pa.array([bytes(16), None], pa.uuid())
    parquet.write_table(pa.table({"tags": tags, "key": keys, "x": [1, 2]}), tmp_path / "in.parquet")
    write_table(Table(tmp_path / "in.parquet"), {}, tmp_path / "out.csv")
    assert read_rows(tmp_path / "out.csv")[0] == [
        "['a']",
        "00000000-0000-0000-0000-000000000000",
        "1",
    ]


def test_write_table_stores_measurements_as_numbers(write_file, tmp_path):
    rows = "".join(f"{k},{k + 0.5:.2f},{k + 0.5:.2f}\n" for k in range(20))
    table = Table(write_file("id,amount,version\n" + rows))
    write_table(table, {}, tmp_path / "out.parquet", ["amount"])
    assert read_rows(tmp_path / "out.parquet")[1] == [1, 1.5, "1.50"]


@pytest.mark.parametrize("source", ["xlsx", "parquet"])
@pytest.mark.parametrize("output", ["xlsx", "parquet"])
def test_write_table_keeps_dates_and_nulls(tmp_path, source, output):
    dates = [datetime.datetime(2024, 1, 31, 8, 30), datetime.datetime(2024, 2, 1)]
    frame = pd.DataFrame({"when": dates, "x": [1.5, None], "n": [3, 4], "on": [True, False]})
    writers = {"xlsx": frame.to_excel, "parquet": frame.to_parquet}
    writers[source](tmp_path / f"in.{source}", index=False)
    write_table(Table(tmp_path / f"in.{source}"), {}, tmp_path / f"out.{output}")
    expected = [[dates[0], 1.5, 3, True], [dates[1], None, 4, False]]
    assert read_rows(tmp_path / f"out.{output}") == expected


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_write_table_keeps_workbook_date_before_1900(tmp_path, suffix):
    row = [datetime.datetime(1850, 3, 4, 6), datetime.time(3, 4), "#DIV/0!", 1.5]
    workbook = openpyxl.Workbook()
    workbook.active.append(["born", "time", "error", "x"])
    workbook.active.append(row)
    workbook.save(tmp_path / "in.xlsx")
    write_table(Table(tmp_path / "in.xlsx"), {}, tmp_path / f"out{suffix}")
    expected = list(map(str, row)) if suffix == ".csv" else row
    assert read_rows(tmp_path / f"out{suffix}") == [expected]


def test_write_table_keeps_arrow_types(tmp_path):
    source = pa.table(
        {
            "view": pa.array(["a", None], pa.string_view()),
            "big": pa.array([2**64 - 1, None], pa.uint64()),
            "price": [Decimal("1.25"), Decimal("2.50")],
            "born": [datetime.date(1850, 3, 4), None],
            "x": pa.array([0.5, None], pa.float32()),
            "kind": pa.array(["a", "b"]).dictionary_encode(),
            "tags": [[1], [2, 3]],
            "raw": [b"\xff", None],
            "lap": [datetime.timedelta(seconds=90), None],
            "nothing": [None, None],
        }
    )
    parquet.write_table(source, tmp_path / "in.parquet")
    table = Table(tmp_path / "in.parquet")
    assert {"price", "x"} <= set(table.select_features())
    for suffix in (".parquet", ".csv", ".xlsx"):
        write_table(table, {}, tmp_path / f"out{suffix}")
    assert parquet.read_table(tmp_path / "out.parquet").equals(parquet.read_table(table.path))
    assert read_rows(tmp_path / "out.csv")[0][:5] == [
        "a",
        str(2**64 - 1),
        "1.25",
        "1850-03-04",
        "0.5",
    ]
    assert read_rows(tmp_path / "out.xlsx")[0][:5] == ["a", str(2**64 - 1), 1.25, "1850-03-04", 0.5]


def test_write_table_omits_parquet_totals_row(tmp_path):
    names = pa.array(list("abcde"), pa.string_view())
    parquet.write_table(pa.table({"name": names, "x": [1, 2, 4, 8, 15]}), tmp_path / "in.parquet")
    write_table(Table(tmp_path / "in.parquet"), {"y": range(4)}, tmp_path / "out.parquet")
    assert read_rows(tmp_path / "out.parquet")[-1] == ["d", 8, 3]


def test_write_table_keeps_pandas_index(tmp_path):
    frame = pd.DataFrame({"x": [1, 2]}, index=[0.25, 1.5])
    frame.to_parquet(tmp_path / "in.parquet")
    write_table(Table(tmp_path / "in.parquet"), RESULTS, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet"), frame.assign(**RESULTS)
    )


def test_write_table_failure_keeps_existing_file(write_file, tmp_path):
    source, output = write_file("a,b\n1," + "x" * 40_000), write_file("old", "out.xlsx")
    with pytest.raises(ValueError, match="'b' is too long for Excel"):
        write_table(Table(source), {}, output)
    assert output.read_text() == "old"
    assert set(tmp_path.iterdir()) == {source, output}
