import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qklab.data.columns import Column
from qklab.data.numbers import parse_numbers
from qklab.data.tables import Table
from qklab.data.text import TEXT_DTYPE

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(4, 60)
CODES = RNG.integers(100_000, 999_999, 60)
AMOUNTS = RNG.uniform(30_000, 50_000, 60).round(2)
TIMES = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 400_000, 60), "min")


def create_column(values, name="x"):
    return Column(name, pd.Series([str(value) for value in values], dtype=TEXT_DTYPE))


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("phone_calls", COUNTS, "number"),
        ("id_checks", COUNTS, "number"),
        ("phone", COUNTS, "number"),
        ("zip_count", COUNTS, "number"),
        ("lines_of_code", CODES, "number"),
        ("highest_bid", CODES, "number"),
        ("index_value", CODES, "number"),
        ("price", CODES, "number"),
        ("sales_to_date", AMOUNTS, "number"),
        ("date_gap", COUNTS, "number"),
        ("lap_time", AMOUNTS, "number"),
        ("anomaly_score_vendor", AMOUNTS, "number"),
        ("month", [f"{count:02}" for count in COUNTS], "number"),
        ("price", [f"R$ {amount}" for amount in AMOUNTS], "number"),
        ("reynolds_number", 2000 + CODES * COUNTS // 100, "number"),
        ("total_invoice", CODES, "number"),
        ("elapsed_time", AMOUNTS * 3e4, "number"),
        ("product_code", COUNTS, "id"),
        ("sku", CODES, "id"),
        ("SKU", RNG.choice(CODES[:8], 60), "id"),
        ("order no", CODES, "id"),
        ("store_id", COUNTS, "id"),
        ("x", np.arange(60)[::-1], "id"),
        ("x", CODES + 4_000_000_000_000, "id"),
        ("x", [f"0{code}" for code in RNG.choice(CODES[:8], 60)], "id"),
        ("x", [f"note {code}" for code in CODES], "text"),
        ("x", ["constant"] * 60, "text"),
        ("x", ["2024-Q1", "2024-Q2"] * 30, "text"),
        ("x", ["TRUE", "false"] * 30, "category"),
        ("doors", ["2", "3", "4", "5more"] * 15, "category"),
        ("anomaly_score_2", AMOUNTS, "earlier result"),
        ("x", ["NA"] * 60, "empty"),
    ],
)
def test_column_kind_depends_on_content(name, values, expected):
    assert create_column(values, name).kind == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["$(10.13)", "($2.00)", "$ 3", "-$4", "$-5", "$6-", "$ -"],
            [-10.13, -2, 3, -4, -5, -6, 0],
        ),
        (["10.13-", "(2)", "−3", "4"], [-10.13, -2, -3, 4]),
        (["-R$ 1.010,13", "R$\u00a02,50"], [-1010.13, 2.5]),
        (["(1,50 €)", "2,50- €", "3 €"], [-1.5, -2.5, 3]),
        (["₹1,23,456.5", "₹7"], [123456.5, 7]),
        (["(5%)", "40 %", "0.1"], [-0.05, 0.4, 0.1]),
        (["'1.5'", "'-1'"], [1.5, -1]),
        (["1.50 CR", "2.50 CR", "3.50 DR", "4.50+", "–5"], [-1.5, -2.5, 3.5, 4.5, -5]),
        (["S/ 1.50", "-S/ 2.50"], [1.5, -2.5]),
        (["9.8 m/s2", "1 m/s2"], [9.8, 1]),
        (["10 руб.", "20 руб."], [10, 20]),
    ],
)
def test_column_numbers_ignore_formatting(cells, expected):
    assert create_column(cells).numbers.tolist() == expected


def test_column_does_not_take_magnitude_for_unit():
    assert np.isnan(create_column(["1.5K", "2.5K", "900"]).numbers[:2]).all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5), st.sampled_from(".,"))
def test_parse_numbers_inverts_either_decimal_mark(values, mark):
    cells = [f"{x:,}".translate(str.maketrans(".,", ",.") if mark == "," else {}) for x in values]
    assert parse_numbers(pd.Series(cells, dtype=TEXT_DTYPE), mark).tolist() == values


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%f+02:00",
        "%Y-%m-%dT%H:%MZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y, %H:%M",
        "%d-%b-%y %H:%M",
        "%A, %B %d, %Y %H:%M",
    ],
)
def test_column_dates_are_wall_clock_times(date_format):
    column = create_column([*TIMES.strftime(date_format), "", "unknown"])
    assert column.kind == "datetime"
    np.testing.assert_array_equal(
        column.dates, [*TIMES.to_numpy(), *[np.datetime64("NaT", "s")] * 2]
    )


def test_column_dates_from_numbers_times_and_time_zones():
    serial_days = (TIMES - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    np.testing.assert_array_equal(create_column(serial_days, "order_date").dates, TIMES)
    unix_seconds = TIMES.as_unit("s").astype(int)
    np.testing.assert_array_equal(create_column(unix_seconds, "created_at").dates, TIMES)
    np.testing.assert_array_equal(create_column(TIMES.strftime("%Y%m%d")).dates, TIMES.normalize())
    hours = create_column(["3:05", "15:59:01", "3:30 PM"]).read_categories()
    assert hours.tolist() == ["03:00-03:59", "15:00-15:59", "15:00-15:59"]
    zoned = pd.Series(TIMES.tz_localize("Asia/Tokyo")).convert_dtypes(dtype_backend="pyarrow")
    np.testing.assert_array_equal(Column("x", zoned).dates, TIMES)


def test_table_does_not_guess_date_order(write_file):
    path = write_file("day,x\n01/02/2024,1.5\n03/02/2024,2.5\n")
    assert Table(path).select_features() == {"x": "number"}
    with pytest.raises(ValueError, match="'01/02/2024' may have the day or the month first"):
        Table(path).read_features({"day": "datetime"})
    days = Table(path, day_first=True).read_features({"day": "datetime"})["day"]
    assert days.dt.month.tolist() == [2, 2]


def test_read_categories_merges_spellings():
    column = create_column(["Oslo", " oslo", "Oslo", "LYON", "none", "?", "NA", "1.0"])
    categories = pd.Series(column.read_categories(["Lyon", "1"])).astype(object).fillna("missing")
    assert categories.tolist() == [*["Oslo"] * 3, "Lyon", "none", "missing", "missing", "1"]
    assert create_column(["EU", "NA"]).read_categories().tolist() == ["EU", "NA"]
