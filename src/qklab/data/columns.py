"""One column of a user's table: its parsed values and its kind, inferred from its content."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Number

import numpy as np
import pandas as pd

from qklab.data.dates import DATE_PATTERN, decode_numeric_dates, infer_date_orders, parse_dates
from qklab.data.numbers import infer_decimal_marks, parse_numbers
from qklab.data.text import (
    MISSING_MARKERS,
    TEXT_DTYPE,
    convert_to_text,
    normalize_label,
    normalize_text,
    sample_cells,
    split_words,
)

MAX_CATEGORIES = 100
_RESULT_NAME = r"(anomaly_score|is_anomaly|anomaly_reasons|predicted_label)(_[0-9]+)?"
_ID_NAME = (
    "(user|customer|cust|client|order|product|item|patient|subject|sample|session|record|row|"
    "account|employee|emp|device|store|transaction|movie|passenger|case|uu|gu)?id"
)
_CODE_NAME = (
    "sku|ean|upc|gtin|isbn|plu|ssn|iban|plz|zip|(bar|zip|post|postal|stock|item|product)code"
)
# These words also end the names of measurements, such as `reynolds_number`.
_POSSIBLE_CODE_NAME = (
    "code|(tele)?phone|tel|fax|mobile|serial|account|invoice|ref|reference|no|nr|num|number|key|"
    "idx|row"
)
_QUANTITY_WORDS = {"of", "per", "by", "total", "sum", "amount", "count", "net", "gross", "avg"}


@dataclass
class Column:
    """`cells` are unmodified and indexed by file row number; `missing_codes` are read as missing.

    `decimal_mark` and `day_first` are the file's conventions, which apply where the cells allow
    two readings. None means unknown.
    """

    name: str
    cells: pd.Series
    missing_codes: Sequence[str] = ()
    is_saved_index: bool = False
    decimal_mark: str | None = None
    day_first: bool | None = None

    @cached_property
    def is_numeric(self) -> bool:
        return pd.api.types.is_any_real_numeric_dtype(self.cells.dtype)

    @cached_property
    def text(self) -> pd.Series:
        text = convert_to_text(self.cells)
        stripped = text.str.strip().str.rstrip("\0")
        return text if stripped.equals(text) else stripped  # shares memory with `cells`

    @cached_property
    def is_missing(self) -> np.ndarray:
        if self.is_numeric:
            return np.isnan(self.numbers)
        markers = [*MISSING_MARKERS, *map(normalize_text, self.missing_codes)]
        is_marker = self.text.str.lower().isin(markers).to_numpy(bool)
        return is_marker | self._is_missing_code

    @cached_property
    def decimal_marks(self) -> str:
        return "" if self.is_numeric else infer_decimal_marks(self.text[~self._is_stored_number])

    @cached_property
    def numbers(self) -> np.ndarray:
        """Float values, with NaN for a missing cell and for one that is not a number."""
        return np.where(self._is_missing_code, np.nan, self.raw_numbers)

    @cached_property
    def raw_numbers(self) -> np.ndarray:
        """`numbers` before `missing_codes` are applied."""
        if self.is_numeric:
            return self.cells.to_numpy(float, na_value=np.nan)
        if self._has_date_text:
            return np.full(len(self.cells), np.nan)
        mark = self.decimal_marks if len(self.decimal_marks) == 1 else self.decimal_mark or "."
        values = parse_numbers(self.text, mark).copy()
        values[self._is_stored_number] = self.cells[self._is_stored_number].to_numpy(float)
        return values

    @property
    def has_numbers(self) -> bool:
        """Whether most of the cells that are not missing are numbers."""
        return bool(2 * np.isfinite(self.numbers).sum() > (~self.is_missing).sum())

    @cached_property
    def date_orders(self) -> set[bool]:
        return infer_date_orders(self.text) if self._has_date_text else set()

    @property
    def is_date_ambiguous(self) -> bool:
        return len(self.date_orders) == 2 and self.day_first is None

    @cached_property
    def dates(self) -> np.ndarray | None:
        """`datetime64[s]` values with NaT for a cell without a date, or None for other content."""
        if not self._has_date_text:
            return decode_numeric_dates(self.name, self.numbers)
        day_first = min(self.date_orders) if len(self.date_orders) == 1 else bool(self.day_first)
        dates = parse_dates(self.text.mask(self.is_missing, ""), day_first)
        return dates if np.isnat(dates[~self.is_missing]).mean() < 0.5 else None

    @cached_property
    def kind(self) -> str:
        """One of "number", "category" and "datetime", or the reason that it is not a feature."""
        if re.fullmatch(_RESULT_NAME, normalize_text(self.name)):
            return "earlier result"
        if self.is_missing.all():
            return "empty"
        if self.name.startswith("__index_level_"):  # pandas' name for an unnamed index
            return "id"
        if self._is_time_of_day:
            return "category"
        if self.dates is not None:
            return "date; day and month are ambiguous" if self.is_date_ambiguous else "datetime"
        values = self.numbers[~np.isnan(self.numbers)]
        is_integer = bool(np.all(values == np.round(values)))
        words = self.text[np.isnan(self.numbers) & ~self.is_missing] if not self.is_numeric else ()
        if len(words):
            word_count, value_count = len(pd.unique(words)), len(pd.unique(values))
            level_count = word_count + value_count
            is_ordinal = len(words) >= 3 and level_count <= min(12, len(self.cells) / 4)
            # A few words, however often they repeat, do not turn measurements into text.
            if is_ordinal or (len(values) < len(words) and value_count <= word_count):
                return self._classify_text()
        is_index = self.is_saved_index or (
            not self.name and len(values) >= 10 and np.all(np.diff(values) > 0)
        )
        return "id" if is_index or (is_integer and self._is_identifier(values)) else "number"

    def read_categories(self, known_categories: Iterable[str] = ()) -> pd.Categorical:
        """Merge equal labels into their spelling in `known_categories`, or their commonest one."""
        if self._is_time_of_day:
            hours = pd.Categorical(pd.Series(self.dates).dt.hour)
            return hours.rename_categories(lambda hour: f"{hour:02.0f}:00-{hour:02.0f}:59")
        is_missing = self.is_missing
        # `none` is a valid category, and so is `NA` beside `EU`.
        if not self.is_numeric:
            is_code = sample_cells(self.text[~is_missing]).str.fullmatch("[A-Z]{2,5}").all()
            is_valid = (self.text.str.lower() == "none") | ((self.text == "NA") & is_code)
            is_missing = is_missing & ~(is_valid & ~self.text.isin(self.missing_codes)).to_numpy()
        text = self.text.mask(is_missing)
        spellings = {normalize_label(category): category for category in known_categories}
        mapping = {
            cell: spellings.setdefault(normalize_label(cell), cell)
            for cell in text.value_counts().index
        }
        return pd.Categorical(text.astype("category").map(mapping, na_action="ignore"))

    @cached_property
    def _has_date_text(self) -> bool:
        if self.is_numeric:
            return False
        sample = sample_cells(self.text[self.text.str.len() > 3])
        if sample.str.fullmatch(r"-?[0-9]*[.,]?[0-9]*").all():  # cheaper than DATE_PATTERN
            return False
        return 2 * sample.str.match(DATE_PATTERN).sum() > len(sample)

    @cached_property
    def _is_time_of_day(self) -> bool:
        """Whether the cells are times without dates, whose hours then are categories."""
        if not self._has_date_text or self.dates is None:
            return False
        return bool(
            np.all(self.dates[~np.isnat(self.dates)].astype("datetime64[D]").astype(int) == 0)
        )

    @cached_property
    def _is_stored_number(self) -> np.ndarray:
        if self.cells.dtype != object:
            return np.zeros(len(self.cells), bool)
        return np.array([isinstance(c, Number) and not isinstance(c, bool) for c in self.cells])

    @cached_property
    def _is_missing_code(self) -> np.ndarray:
        if not self.missing_codes:
            return np.zeros(len(self.cells), bool)
        text = pd.Series(self.missing_codes, dtype=TEXT_DTYPE).str.strip()
        codes = np.array([parse_numbers(text[[k]].str.replace(",", "."), ".") for k in text.index])
        if self.is_numeric and self.cells.dtype.itemsize == 4:
            codes = np.append(codes, codes.astype(np.float32))
        return np.isin(self.raw_numbers, codes)

    def _classify_text(self) -> str:
        text = self.text[~self.is_missing]
        counts = text.value_counts()
        if re.fullmatch(_ID_NAME, (split_words(self.name) or [""])[-1]) or (
            not self.name and len(counts) == len(text)
        ):
            return "id"
        # A month or quarter is absolute time: every later row would be an unseen category.
        is_period = sample_cells(text).str.fullmatch(r"(19|20)\d\d[-/ ]?[QWM]?\d\d?").all()
        if is_period or len(counts) > 4 * MAX_CATEGORIES:
            return "text"
        counts = counts.groupby(counts.index.map(normalize_label)).sum()
        if len(counts) == 1:
            return "text"
        # The fraction of singletons estimates the probability that a new row's value is unseen.
        is_repeated = 10 * (counts == 1).sum() <= len(text) and 3 * len(counts) <= len(text)
        return "category" if is_repeated and len(counts) <= MAX_CATEGORIES else "text"

    def _is_identifier(self, values: np.ndarray) -> bool:
        """Return whether the integers `values` are codes. A name like `id` or `sku` suffices."""
        words = split_words(self.name) or ["index"]
        if re.fullmatch(_ID_NAME, words[-1]):
            return True
        low, high = values.min(), values.max()
        if low < 0 or low == high:
            return False
        is_unique = len(values) >= 10 and len(pd.unique(values)) == len(values)
        is_increasing = is_unique and bool(np.all(np.diff(values) > 0))
        digit_count = len(f"{low:.0f}") if len(f"{low:.0f}") == len(f"{high:.0f}") else 0
        if (is_unique and high - low == len(values) - 1) or digit_count >= 12:
            return True
        if not self.is_numeric:
            padded = r"0[0-9]+" if is_unique else r"0[0-9]{3,}"
            if sample_cells(self.text).str.fullmatch(padded).any():
                return True
        if words[0] == "unnamed" or words == ["index"]:
            return is_unique
        if _QUANTITY_WORDS & set(words):
            return False
        if any(re.fullmatch(_CODE_NAME, "".join(words[-count:])) for count in (1, 2)):
            return True
        has_code_name = words[0] == "id" or re.fullmatch(_POSSIBLE_CODE_NAME, words[-1])
        # Counts and amounts vary in their number of digits; codes are fixed in width, or long.
        return bool(has_code_name) and (is_increasing or digit_count >= 3 or low >= 100_000)
