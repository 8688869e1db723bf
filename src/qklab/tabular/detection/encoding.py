"""The conversion of a data frame's columns to numbers and category codes."""

from dataclasses import dataclass
from datetime import date, datetime, timezone
from functools import partial
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pandas.api import types

HOURS, WEEKDAYS = 24, 7
_MAX_LEVELS = 64
_REFERENCE_DATE = date(2000, 1, 1)  # for times of day
_KINDS = dict.fromkeys(
    ["datetime64", "datetime", "date", "period", "time"], "datetime"
) | dict.fromkeys(
    ["integer", "floating", "mixed-integer-float", "decimal", "complex", "empty"], "number"
)


@dataclass(frozen=True)
class ColumnEncoder:
    """How one column is read. `kind` is "number", "category" or "datetime".

    A category's code is its index in `levels`, and all other values have the next code. A datetime
    has one code for each of `periods`: its hour (24) and its weekday (7), in `time_zone`.
    """

    kind: str
    levels: np.ndarray | None = None
    periods: np.ndarray | None = None
    time_zone: str | None = None

    @classmethod
    def fit(cls, values: pd.Series) -> Self:
        inferred = types.infer_dtype(values)
        if inferred == "categorical" and isinstance(values.cat.categories, pd.DatetimeIndex):
            inferred = "datetime"
        kind = "number" if inferred.startswith("timedelta") else _KINDS.get(inferred, "category")
        if kind == "category":
            indices, texts = _factorize_as_text(values)
            counts = pd.Series(np.bincount(indices + 1)[1:], texts, int).groupby(level=0).sum()
            minimum = counts.nlargest(_MAX_LEVELS + 1).iloc[-1] if len(counts) > _MAX_LEVELS else 0
            return cls(kind, levels=counts.index[counts > minimum].to_numpy(str))
        if kind == "datetime":
            times = _convert_datetimes(values, None)
            # Until the training rows span a period, a phase in it is an absolute time.
            hours = (times.max() - times.min()) / pd.Timedelta(hours=1)
            periods = [p for p, span in ((HOURS, 23), (WEEKDAYS, 7 * 24 - 1)) if hours >= span]
            periods = [HOURS] if inferred == "time" else periods
            is_named = isinstance(times.dt.tz, ZoneInfo | timezone)
            time_zone = str(times.dt.tz) if is_named else None
            return cls(kind, periods=np.array(periods, int), time_zone=time_zone)
        return cls(kind)

    @property
    def code_counts(self) -> list[int]:
        """The number of possible codes, for each array that `encode` returns."""
        if self.levels is not None:
            return [len(self.levels) + 1]
        return [] if self.periods is None else self.periods.tolist()

    def encode(self, values: pd.Series) -> list[np.ndarray]:
        """Return the codes of a category or datetime column, with −1 for a missing value."""
        if self.levels is not None:
            indices, texts = _factorize_as_text(values)
            codes = pd.Index(self.levels).get_indexer(texts)
            return [np.append(np.where(codes < 0, len(self.levels), codes), -1)[indices]]
        times = _convert_datetimes(values, self.time_zone).dt
        phases = [
            times.hour if period == HOURS else times.day_of_week for period in self.code_counts
        ]
        return [phase.fillna(-1).to_numpy(int) for phase in phases]

    def format_values(self, values: pd.Series) -> list[str]:
        if self.kind == "datetime":
            times = _convert_datetimes(values, self.time_zone)
            pattern = "%H:%M" if types.infer_dtype(values) == "time" else "%a %H:%M"
            return times.dt.strftime(pattern).fillna("missing").tolist()
        if self.kind == "category":
            indices, texts = _factorize_as_text(values)
            return [texts[index] if index >= 0 else "missing" for index in indices]
        return ["missing" if np.isnan(x) else f"{x:.6g}" for x in convert_numbers(values)]


def convert_numbers(values: pd.Series) -> np.ndarray:
    """Return floats, with NaN for a missing value and durations in seconds."""
    if types.infer_dtype(values).startswith("timedelta"):
        values = pd.to_timedelta(values).dt.total_seconds()
    try:
        if values.dtype.kind in "cM":
            raise TypeError(f"its dtype is {values.dtype}")
        numbers = values.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {values.name!r} must hold real numbers: {error}.") from error
    if np.isinf(numbers).any():
        raise ValueError(f"Column {values.name!r} contains infinity.")
    return numbers


def _convert_datetimes(values: pd.Series, time_zone: str | None) -> pd.Series:
    try:
        if types.is_numeric_dtype(values) and values.notna().any():
            raise TypeError(f"its dtype is {values.dtype}")
        if isinstance(values.dtype, pd.CategoricalDtype):
            values = values.astype(values.cat.categories.dtype)
        if types.infer_dtype(values) == "time":
            values = values.map(partial(datetime.combine, _REFERENCE_DATE), na_action="ignore")
        if isinstance(values.dtype, pd.PeriodDtype):
            values = values.dt.to_timestamp()
        elif values.dtype == object:  # UTC offsets may differ, and each row keeps its local time
            values = values.map(lambda x: x.replace(tzinfo=None) if isinstance(x, datetime) else x)
        times = pd.to_datetime(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {values.name!r} must hold datetimes: {error}.") from error
    return times if time_zone is None or times.dt.tz is None else times.dt.tz_convert(time_zone)


def _factorize_as_text(values: pd.Series) -> tuple[np.ndarray, list[str]]:
    """One missing value turns a column of integers into floats, so 1.0 has the text of 1."""
    try:
        indices, levels = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise ValueError(f"Column {values.name!r} must hold scalars: {error}.") from error
    return indices, [str(int(x) if types.is_float(x) and x.is_integer() else x) for x in levels]
