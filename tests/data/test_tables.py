import csv
import gzip
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qklab.data import layout, sheets
from qklab.data.delimited import decode_text, read_delimited
from qklab.data.tables import Table, load_dataset, load_labelled
from qklab.data.totals import find_summary_rows

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "id": np.arange(501, 531),
        "day": pd.date_range("2024-01-01", periods=30).strftime("%Y-%m-%d"),
        "city": RNG.choice(["Zürich", "Lyon, Rhône", "Oslo"], 30),
        "amount": RNG.lognormal(7, 1, 30).round(2),
        "count": RNG.poisson(20, 30),
        "temp": RNG.normal(0, 5, 30).round(1),
        "fraud": ["yes"] * 3 + ["no"] * 27,
    }
)
NUMBERS = CLEAN[["amount", "count", "temp"]].to_numpy(float)
PLAIN = CLEAN.to_csv(index=False)
GERMAN = str.maketrans(".,", ",.")
ARFF = (
    "% comment\n@relation t\n@attribute id integer\n@attribute day date yyyy-MM-dd\n"
    "@attribute city {'Zürich','Lyon, Rhône','Oslo'}\n@attribute amount real\n"
    "@attribute count numeric\n@attribute temp real\n@attribute fraud {yes,no}\n@data\n"
) + CLEAN.to_csv(index=False, header=False, quotechar="'")


def format_column(name, formatter, **options):
    return CLEAN.assign(**{name: CLEAN[name].map(formatter)}).to_csv(index=False, **options)


def format_sums(rows):
    return ",,,{:.2f},{:.0f},{:.1f},\n".format(*rows.sum(axis=0))


SUMS = format_sums(NUMBERS)


def format_r_table(separator):
    text = CLEAN.set_axis((CLEAN.index * 3 + 1).astype(str))
    return text.to_csv(sep=separator, index_label=False, quoting=csv.QUOTE_NONNUMERIC)


def read_all_features(path):
    table = Table(path)
    return table.read_features(table.select_features())


def assert_equals_clean(path):
    X, y = load_labelled(path, "Fraud")
    np.testing.assert_array_equal(X, NUMBERS)
    assert y.tolist() == [1] * 3 + [0] * 27
    features = read_all_features(path).rename(columns=str.lower)
    assert features["city"].tolist() == CLEAN["city"].tolist()
    assert features["day"].dt.day.tolist() == list(range(1, 31))


VARIANTS = {
    "plain.csv": PLAIN,
    "bom-crlf.csv": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "cr.csv": PLAIN.replace("\n", "\r"),
    "tabs.csv": CLEAN.to_csv(index=False, sep="\t"),
    "decimal-commas.csv": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted-decimal-commas.csv": CLEAN.to_csv(index=False, decimal=","),
    "thousands.csv": format_column("amount", "{:,.2f}".format),
    "thousands-points.csv": format_column("amount", lambda x: f"{x:,}".translate(GERMAN), sep=";"),
    "currency.csv": format_column("amount", "R$ {:,.2f}".format),
    "unit.csv": format_column("temp", "{} °C".format),
    "accounting.csv": format_column("temp", lambda x: f"$({-x})" if x < 0 else f"${x} "),
    "other-currency.csv": format_column("amount", "zł {:.2f}".format),
    "credits.csv": format_column("temp", lambda x: f"{-x} CR" if x < 0 else f"{x}"),
    "long-title.dat": "# The sales of all shops in the first quarter of this year\n"
    + format_r_table(" "),
    "totals-and-statistics.csv": PLAIN
    + SUMS
    + ",,,30,30,30,\n,,,{},{},{},".format(*NUMBERS.max(axis=0)),
    "keel.dat": ARFF[ARFF.lower().index("@relation") :].replace("@RELATION", "@relation"),
    "title.csv": "Sales, first quarter\nExported,2024\n\n" + PLAIN,
    "units-row.csv": PLAIN.replace("\n", "\n,,,EUR,-,°C,\n", 1),
    "dashes-row.csv": PLAIN.replace("\n", "\n,,,-,-,-,\n", 1),
    "one-dash-row.csv": PLAIN.replace("\n", "\n,,,,-,,\n", 1),
    "two-units-rows.csv": PLAIN.replace("\n", "\n-,–,n/a,EUR,[-],°C,-\n" + "---," * 6 + "\n", 1),
    "blank-rows.csv": PLAIN.replace("\n503", "\n\n,,,,,,\n  \n503") + "\n\n",
    "totals.csv": PLAIN + "Gesamt" + SUMS,
    "unlabelled-totals.csv": PLAIN + SUMS,
    "totals-and-means.csv": PLAIN + SUMS + ",,,{:.2f},{:.1f},{:.1f},".format(*NUMBERS.mean(axis=0)),
    "subtotals.csv": PLAIN.replace("\n511", f"\n{format_sums(NUMBERS[:10])}511")
    + format_sums(NUMBERS[10:])
    + SUMS,
    "totals-first.csv": PLAIN.replace("\n", "\n" + SUMS, 1),
    "names.csv": CLEAN.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False),
    "order.csv": CLEAN.iloc[:, ::-1].to_csv(index=False),
    "joined-id.csv": CLEAN.rename(columns={"id": "USERID"}).eval("USERID = USERID * 7").to_csv(),
    "saved-index.csv": CLEAN.set_axis(7 * CLEAN.index).to_csv(),
    "spaces.csv": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "trailing-delimiter.csv": PLAIN.replace("\n", ",\n"),
    "r-commas.txt": format_r_table(","),
    "r-spaces.txt": format_r_table(" "),
    "aligned.dat": CLEAN.assign(city='"' + CLEAN["city"] + '"').to_string(index=False),
    "compressed.csv.gz": gzip.compress(PLAIN.encode()),
    "windows.csv": PLAIN.encode("cp1252"),
    "unicode.txt": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "weka.arff": ARFF,
    "weka.arff.gz": gzip.compress(ARFF.replace("\n", "\r\n").encode()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_table_variant_equals_clean_file(write_file, name):
    assert_equals_clean(write_file(VARIANTS[name], name))


def test_table_reads_parquet_and_skips_chart_and_cover_sheets(tmp_path):
    typed = CLEAN.assign(day=pd.to_datetime(CLEAN["day"]), city=CLEAN["city"].astype("category"))
    typed.set_axis(np.linspace(0.5, 9, 30)).to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="openpyxl") as writer:
        writer.book.create_chartsheet("Chart").add_chart(openpyxl.chart.BarChart())
        pd.DataFrame({"Notes": ["See the next sheet"]}).to_excel(writer, sheet_name="Cover")
        typed.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert_equals_clean(tmp_path / "t.parquet")
    assert_equals_clean(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    "text",
    [
        pd.DataFrame(NUMBERS).to_csv(index=False, header=False),
        pd.DataFrame(NUMBERS).to_csv(index=False),
        pd.DataFrame(NUMBERS).to_string(index=False, header=False),
        "".join(f'{a}   {b}  {c}\t"car {k}"\n' for k, (a, b, c) in enumerate(NUMBERS)),
    ],
    ids=["no header", "numeric header", "aligned", "spaces and a tab"],
)
def test_table_without_named_columns_keeps_every_row(write_file, text):
    np.testing.assert_array_equal(read_all_features(write_file(text, "t.data")), NUMBERS)


def test_table_reads_arff_with_tabs(write_file):
    header = "@relation r\n@attribute a real\n@attribute b string\n@data\n"
    table = Table(write_file(header + "1.5\t'x y'\n2\tz\n", "tabs.arff"))
    assert table.sheet.cells.to_numpy().tolist() == [["1.5", "x y"], ["2", "z"]]


def test_table_does_not_use_named_pandas_index(tmp_path):
    CLEAN.set_axis(pd.Index(np.sin(CLEAN.index), name="depth")).to_parquet(tmp_path / "t.parquet")
    assert "depth" not in Table(tmp_path / "t.parquet").select_features()


def test_table_keeps_first_row_with_more_words_than_others(write_file):
    assert len(Table(write_file("30, Private, Male\n" + "41, ?, Male\n" * 9)).row_numbers) == 10


def test_table_reads_one_column_with_units(write_file):
    assert read_all_features(write_file("mass\n1.5 kg\n2 kg\n", "t.txt"))["mass"].tolist() == [
        1.5,
        2,
    ]


def test_table_reads_fixed_width_with_empty_cells(write_file):
    frame = pd.DataFrame({"a": [1.5, np.nan, 3.25], "b": [10, 20, 35], "c": [0.5, 0.25, np.nan]})
    path = write_file(frame.to_string(index=False, na_rep=""), "t.txt")
    np.testing.assert_array_equal(read_all_features(path), frame)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(20, 200), st.integers(2, 4))
def test_find_summary_rows_separates_totals_from_outliers(seed, row_count, column_count):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(0, 1, (row_count, column_count)).round(2)
    assert find_summary_rows(np.vstack([X, X.sum(axis=0)]).T) == [row_count]
    X[-1] *= 20
    assert find_summary_rows(X.T) == []


@pytest.mark.parametrize("name", ["Total", "Sum"])
def test_table_keeps_ordinary_last_row_named_total(write_file, name):
    features = read_all_features(write_file(PLAIN + f"531,2024-01-31,{name},950.5,21,0.5,no\n"))
    assert len(features) == 31


def test_table_keeps_last_row_that_sums_one_sparse_column(write_file):
    rows = [f"{k + 0.5},{int(k < 3)}" for k in range(20)]
    assert len(read_all_features(write_file("\n".join(["x,faults", *rows, "7.5,3"])))) == 21


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(["é", "€", "Ã ", "°C", "\x1b[2J", "–", "£5", "x"]), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_decode_text_inverts_each_encoding(words, encoding):
    text = "a,b\n" + "1.5,$(3)\n" * 200 + "".join(f"2,{word}\n" for word in words)
    assert decode_text(text.encode(encoding))[0] == text


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.text('ab ,"\n\r;', max_size=4), min_size=1, max_size=6),
    st.sampled_from(["", "Title\n\n", '"Two\nlines"\n']),
    st.sampled_from(["", "\n", ",\n", " \n"]),
)
def test_read_delimited_long_file_returns_written_cells(words, title, blank_row):
    cells = pd.DataFrame({"x": np.arange(1300).astype(str), "y": ["w"] * 1290 + (words * 10)[:10]})
    text = cells.to_csv(index=False, lineterminator="\r\n")
    text = title + text.replace("\n1250,", f"\n{blank_row}1250,")
    actual = read_delimited(text.encode(), ".csv").cells
    assert actual.to_numpy().tolist() == cells.to_numpy().tolist()
    assert actual.index[-1] - actual.index[0] == 1299 + bool(blank_row)


LONG = "a,b\n" + "1,x\n" * 1500


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\n3,oops\n5,6\n", "row 4, column 'b': 'oops'"),
        ("a,b\n1,inf\n3,4\n", "row 2, column 'b': 'inf'"),
        ("a,b\n1,2.5\n1,3.5\n" + "3,pending\n" * 5, "row 4, column 'b': 'pending'"),
        ("a,b\n1,2 kg\n3,4 kg\n5,600 g\n", "row 4, column 'b': '600 g'"),
        ("a,b\n1,$2\n3,$4\n5,€6\n", "row 4, column 'b': '€6'"),
        ("a;b\n1;2.5\n3;4,5\n5;6.5\n", "row 3, column 'b': '4,5'"),
        ("a;b\n1;1.234\n2;987\n", "row 2, column 'b': '1.234' may have decimals or thousands"),
        ("a,b\n1,2\n3,4,5\n", "row 3 has 3 cells"),
        ("a,b,c\n1,2,3\n3,4\n", "row 3 has 2 cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "row 3 has an unbalanced quote"),
        pytest.param(LONG + '3,"y\n5,z\n', "row 1502 has an unbalanced quote", id="long quote"),
        pytest.param(LONG + "3\n", "row 1502 has 1 cells", id="long ragged"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        ("a,b\nx,y\n", "no column is a feature"),
        ("a,b\n", "no rows"),
        ("", "empty"),
        (b"a,b\n\x81\x8d,1\n", "not UTF-8"),
        (bytes(range(256)), "not UTF-8"),
    ],
)
def test_table_rejects_invalid_file_with_cause(write_file, text, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read_all_features(write_file(text))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.pdf", "t.csv.gz", "t.arff"])
def test_table_rejects_other_format(write_file, name):
    with pytest.raises(ValueError, match=name):
        Table(write_file(PLAIN, name))


def test_table_rejects_file_beyond_limits(write_file, monkeypatch):
    with write_file("").open("wb") as file:
        file.truncate(1_001_000_000)
    with pytest.raises(ValueError, match=r"limit for \.csv is 1,000 MB"):
        Table(file.name)
    with pytest.raises(ValueError, match="2,001 columns"):
        Table(write_file("1," * 2000 + "1\n"))
    monkeypatch.setattr(layout, "MAX_CELLS", 100)
    with pytest.raises(ValueError, match="100 cells"):
        Table(write_file(PLAIN))
    monkeypatch.setitem(sheets._MAX_MEGABYTES, ".csv", 1)
    with pytest.raises(ValueError, match="1 MB, uncompressed"):
        Table(write_file(gzip.compress(b"1\n" * 10**6), "t.csv.gz"))


@pytest.mark.parametrize(
    ("name", "rare", "common", "expected"),
    [
        ("class", "1", "0.0", "rare"),
        ("class", " Fraud", "OK", "rare"),
        ("class", "ok", "fraud", "common"),
        ("fraud", "no", "yes", "common"),
        ("is_normal", "no", "yes", "rare"),
        ("valid", "FALSE", "TRUE", "rare"),
        ("is_fraud", "+1", "-1", "rare"),
        ("class", "-1", "1", "ambiguous"),
        ("class", "'1'", "'-1'", "ambiguous"),
        ("class", "0", "1", "ambiguous"),
        ("not_fraud", "0", "1", "ambiguous"),
        ("class", "B", "A", "ambiguous"),
    ],
)
def test_load_labelled_infers_only_unambiguous_labels(write_file, name, rare, common, expected):
    path = write_file(f"x,{name}\n0.5,{rare}\n" + f"1.5,{common}\n" * 3)
    assert load_labelled(path, name, anomaly=rare.strip("'"))[1].tolist() == [1, 0, 0, 0]
    if expected == "ambiguous":
        with pytest.raises(ValueError, match="--anomaly"):
            load_labelled(path, name)
    else:
        flags = [1, 0, 0, 0] if expected == "rare" else [0, 1, 1, 1]
        assert load_labelled(path, name)[1].tolist() == flags


def test_load_labelled_names_missing_label_and_unknown_anomaly(write_file):
    with pytest.raises(ValueError, match="row 3 has no label"):
        load_labelled(write_file("x,y\n0.5,1\n1.5,\n"), "y")
    with pytest.raises(ValueError, match="has no 'fruad'"):
        load_labelled(write_file(PLAIN), "fraud", anomaly="fruad")
    assert load_labelled(write_file(PLAIN), "fraud", anomaly=True)[1].sum() == 3


def test_load_labelled_applies_missing_codes_and_use(write_file, tmp_path):
    path = write_file("id;x;y\n1;-200,0;ok\n2;40%;ok\n3;ERR;fraud\n4;#DIV/0!;ok\n-200;1,5;ok\n")
    X, _ = load_labelled(path, "y", use=["ID"], missing=[-200, "err"])
    np.testing.assert_array_equal(X.T, [[1, 2, 3, 4, np.nan], [np.nan, 0.4, np.nan, np.nan, 1.5]])
    pd.DataFrame({"x": np.float32([-99.9, 2]), "y": [0, 1]}).to_parquet(tmp_path / "t.parquet")
    X, _ = load_labelled(tmp_path / "t.parquet", "y", 1, missing=[-99.9])
    np.testing.assert_array_equal(X["x"], [np.nan, 2])


@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize("number_format", ["%.18e", "%+.3E", "%.0e", "%f"])
def test_labels_written_by_savetxt_are_numbers(tmp_path, delimiter, number_format):
    path, header = tmp_path / "t.txt", delimiter.join("yx")
    np.savetxt(
        path, [[-1, 0.5], [1, 3], [1, 7], [-0.0, 2]], number_format, delimiter, header=header
    )
    assert load_labelled(path, "y", anomaly=-1)[1].tolist() == [1, 0, 0, 0]
    assert Table(path).read_labels("y").tolist() == ["-1", "1", "1", "0"]


def test_table_keeps_first_row_of_missing_numbers(write_file):
    for first_row in ("NA,NA,", "-,-,ok"):
        assert len(Table(write_file(f"a,b,c\n{first_row}\n1,2,ok\n3,5,ok\n")).row_numbers) == 3


def write_distant_cells(path, row, column):
    workbook = openpyxl.Workbook()
    for offset, value in enumerate(["x", 1.5, 2.5]):
        workbook.active.cell(row + offset, column, value)
    workbook.save(path)
    return path


def test_worksheet_with_leading_empty_area_is_checked_and_not_materialized(tmp_path):
    with pytest.raises(ValueError, match="50,000,000 cells"):
        Table(write_distant_cells(tmp_path / "t.xlsx", 60_001, 1000))
    path = write_distant_cells(tmp_path / "t.xlsx", 20_001, 1000)
    tracemalloc.start()
    table = Table(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.sheet.cells["x"].to_dict() == {20_002: 1.5, 20_003: 2.5}
    assert peak_bytes < 10**7


def test_worksheet_with_value_in_last_cell_is_refused_before_loading(tmp_path):
    workbook = openpyxl.load_workbook(path := write_distant_cells(tmp_path / "t.xlsx", 1, 1))
    workbook.active["XFD100000"].number_format = "0.00"
    workbook.save(path)
    assert Table(path).row_numbers.tolist() == [2, 3]
    workbook.active["XFD100000"] = 1
    workbook.save(path)
    with pytest.raises(ValueError, match="16,384 columns"):
        Table(path)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Setosa", " setosa", "None"], ["setosa", "setosa", "none"]),
        (["+", "-", "+"], ["+", "-", "+"]),
        (["NA", "EU", "EU"], ["na", "eu", "eu"]),
        (["1.0", "-1e+00", "2"], [1, -1, 2]),
        (["1,5 kg", "2,25 kg", "3 kg"], [1.5, 2.25, 3.0]),
    ],
)
def test_load_dataset_reads_labels_of_any_type(write_file, cells, expected):
    rows = [f"{k}0;{k};ab;{cell};{7 + k // 2};" for k, cell in enumerate(cells)]
    data = load_dataset(write_file("\n".join(["z;id;note;y;site;a", *rows]) + "4"), "Y", "site")
    assert data.labels.tolist() == expected and data.labels.dtype == np.array(expected).dtype
    assert data.groups.tolist() == ["7", "7", "8"] and data.unused == {"id": "id", "note": "text"}
    np.testing.assert_array_equal(data.features.T, [[0, 10, 20], [np.nan, np.nan, 4]])
    assert data.features.index.tolist() == [2, 3, 4]


@pytest.mark.parametrize("labels", ["1,,0", "1,nan,0", "1.5,None,2", "1,-,0", "cat,N/A,dog"])
def test_load_dataset_names_row_of_missing_label(write_file, labels):
    path = write_file("x,y\n" + "".join(f"0.5,{label}\n" for label in labels.split(",")))
    with pytest.raises(ValueError, match="row 3 has no label in column 'y'"):
        load_dataset(path, "y")


def test_load_dataset_reads_features_of_training_file(write_file):
    path = write_file("y,B,a\nok,1,2.5\nfraud,3,4.5\n")
    data = load_dataset(path, "y", features=["a", "b"])
    assert data.features.to_dict("list") == {"a": [2.5, 4.5], "b": [1, 3]}
    assert data.labels.tolist() == ["ok", "fraud"]
    with pytest.raises(ValueError, match="no column is named 'c'"):
        load_dataset(path, "y", features=["a", "c"])
