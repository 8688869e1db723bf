"""Parsing of dates and times as local wall-clock time."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from qklab.data.text import split_words

_YEAR_LAST = r"\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_PATTERN = (
    rf"(?i)^(?:[a-z]+day,? |[a-z]{{3}}, )?(?P<day>\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_YEAR_LAST}|"
    rf"(?:\d\d?\.?[- /]?{_MONTH}|{_MONTH}[- ]\d\d?)[-, /]*(?:\d\d){{1,2}}|)"
    r"(?:(?:^|[T, ]+)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT|[A-Z]{1,3}T)? ?(?:[+-]\d\d:?(?:\d\d)?)?)?$"
)
_DATE_WORDS = {"date", "datetime", "timestamp", "time", "day", "when", "epoch", "ts"}
_QUANTITY_WORDS = {"to", "per", "elapsed", "duration", "total", "cpu"}
# (lower bound, upper bound, seconds per unit, origin): spreadsheet serial days, then Unix time.
_NUMERIC_DATES = (
    (25_569, 55_000, 86_400, "1899-12-30"),
    (6e8, 2.6e9, 1, "1970-01-01"),
    (6e11, 2.6e12, 1e-3, "1970-01-01"),
)


def infer_date_orders(text: pd.Series) -> set[bool]:
    """Return the values of `day_first` that the cells allow; empty if the order is irrelevant.

    >>> infer_date_orders(pd.Series(["01/02/2024", "13/02/2024"]))
    {True}
    """
    cells = text[text.str.match(rf"(?:{_YEAR_LAST})\b")].str.replace("[T, ].*", "", regex=True)
    parts = pd.Series(cells.unique(), dtype=object).str.extract(r"(\d+)(\D)(\d+)")
    first, second = parts[0].astype(int), parts[2].astype(int)
    if (first == second).all():
        return set()
    day_first_count, month_first_count = (first > 12).sum(), (second > 12).sum()
    if day_first_count != month_first_count:
        return {bool(day_first_count > month_first_count)}
    return {True} if (parts[1] == ".").all() else {True, False}


def parse_dates(text: pd.Series, day_first: bool) -> np.ndarray:
    """Return `datetime64[s]` values, with NaT for each cell that is not a date or a time.

    A time without a date is placed on 1970-01-01. UTC offsets are dropped.

    >>> str(parse_dates(pd.Series(["1/2/2024 3:04 PM"]), day_first=True)[0])
    '2024-02-01T15:04:00'
    """
    cells = pa.chunked_array(text.where(text != "")).cast(pa.large_string())
    with suppress(pa.ArrowInvalid):  # ISO 8601 is parsed by a cast, which is ten times as fast
        return np.asarray(cells.cast(pa.timestamp("us"))).astype("datetime64[s]")
    matches = compute.extract_regex(cells, DATE_PATTERN)
    parts = pa.table(matches.flatten(), list(matches.type.names)).to_pandas()
    indices, days = parts["day"].replace("", "1970-01-01").factorize(use_na_sentinel=False)
    days = pd.Series(days, dtype=object)
    dates = pd.to_datetime(days, format="mixed", errors="coerce")
    if day_first:
        year_last = days[days.str.fullmatch(_YEAR_LAST, na=False)]
        dates.update(pd.to_datetime(year_last, format="mixed", dayfirst=True, errors="coerce"))
    hour, minute, second = (
        parts[unit].fillna("").replace("", "0").astype("int64[pyarrow]").to_numpy(int)
        for unit in ("hour", "minute", "second")
    )
    half = parts["half"].str.lower()
    hour = np.where(half.isin(["am", "pm"]), hour % 12 + 12 * (half == "pm"), hour)
    seconds = (3600 * hour + 60 * minute + second).astype("timedelta64[s]")
    return dates.to_numpy("datetime64[s]")[indices] + seconds


def decode_numeric_dates(name: str, values: np.ndarray) -> np.ndarray | None:
    """Return the dates that `values` encode, or None if they are measurements.

    YYYYMMDD is recognized by content. Serial days and Unix times need a `name` such as
    `order_date` as well as a plausible range.
    """
    if np.isnan(values).all():
        return None
    low, high = np.nanmin(values), np.nanmax(values)
    if low >= 1900_01_01 and high <= 2100_12_31 and not np.nansum(values % 1):
        dates = pd.to_datetime(
            pd.array(values, "Int64").astype("string"), format="%Y%m%d", errors="coerce"
        )
        return dates.to_numpy("datetime64[s]") if (dates.isna() == np.isnan(values)).all() else None
    words = split_words(name) or [""]
    if _QUANTITY_WORDS & set(words) or not (
        words[-1] in _DATE_WORDS | {"at"} or words[0] == "date"
    ):
        return None
    # `lap_time` or `sales_day` may be in the range of serial days by chance.
    is_explicit = len(words) == 1 or {"date", "datetime", "timestamp", "at"} & set(words)
    for lower, upper, unit_seconds, origin in _NUMERIC_DATES[0 if is_explicit else 1 :]:
        if lower <= low and high <= upper:
            offsets = np.round(values * unit_seconds).astype("timedelta64[s]")
            return np.datetime64(origin) + offsets
    return None
