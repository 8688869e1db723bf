"""Parsing of formatted numbers: 1,234.5, 1.234,5, $(12), 12-, R$ 3, 40% or 7 kg."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from qklab.data.text import sample_cells

_SPACES = " \u00a0\u202f"
_CURRENCY = (
    r"[A-Z]{0,3}[$¢-¥₠-₿฿]|kr\.?|Rs\.?|Rp|RM|Fr\.|"
    "USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|BRL|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|MXN|ZAR|SGD|HKD|KRW|AED"
)
# Any short word is a currency if a space and an amount with two decimals follow it: "zł 10,13".
_OTHER_CURRENCY = r"[^\W\d_]{1,3}[./]{0,2}(?=\s[-(]?[0-9][0-9.,\s]*[.,][0-9]{2}[-)]?$)"
_PREFIX = rf"^[-+( ]*({_CURRENCY}|{_OTHER_CURRENCY})"
_UNIT = r"[^-+\d\s.,()%'][^\d\s.,()']{0,5}(?:\.|(?<=[ms])[23])?"
_SUFFIX = rf"[0-9)][-{_SPACES}]*({_UNIT})[-)]?$"
_MAGNITUDES = ("k", "K", "M", "B", "mn", "bn")


def _build_pattern(decimal_mark: str) -> str:
    group = {".": ",", ",": "."}[decimal_mark] + _SPACES + "'’"
    indian = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal_mark == "." else ""
    integer = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+{indian})"
    fraction = f"[{decimal_mark}][0-9]"
    return f"[+-]?(?:{integer}(?:{fraction}*)?|{fraction}+)(?:[eE][+-]?[0-9]+)?"


_PATTERNS = {mark: _build_pattern(mark) for mark in ".,"}
_ANY_NUMBER = re.compile(
    f"[-−(']*(?:{_CURRENCY})?[({_SPACES}]*(?:{'|'.join(_PATTERNS.values())})[-)%€'{_SPACES}]*"
)


def is_number(cell: object) -> bool:
    """Return whether `cell` is a number under either decimal mark."""
    return bool(_ANY_NUMBER.fullmatch(str(cell).strip()))


def _strip_formatting(text: pd.Series) -> pd.Series:
    """Remove quotes, percent signs and the majority's unit, and move minus signs to the front."""
    if text.str.fullmatch("-?[0-9.,]*").all():
        return text
    text = text.str.replace("[−–]", "-", regex=True).str.strip("'")
    # A ledger marks a credit, which is negative, with CR, and a debit with DR or +.
    text = text.str.replace(r"([0-9]) ?(?:CR|Cr)$", r"\1-", regex=True)
    text = text.str.replace(r"([0-9]) ?(?:DR|Dr)$|([.,][0-9]+)\+$", r"\1\2", regex=True)
    sample = sample_cells(text[text.str.contains("[0-9]")]).astype(object)
    for pattern, removal in ((_PREFIX, r"^([-+( ]*){}\s*"), (_SUFFIX, r"\s*{}([-)]?)$")):
        counts = sample.str.extract(pattern)[0].value_counts()
        # Beside 900, the K of 1.5K is a factor and no unit.
        is_factor = counts.index.isin(_MAGNITUDES).any() and counts.sum() < len(sample)
        if 2 * counts.sum() > len(sample) and not is_factor:
            removal = removal.format(re.escape(counts.index[0])).replace(r"\s", f"[{_SPACES}]")
            stripped = text.str.replace(removal, r"\1", regex=True)
            # The accounting format writes zero as a currency symbol and a dash.
            text = stripped.mask((stripped == "-") & (text != "-"), "0")
    text = text.str.replace("%", "", n=1).str.strip()
    return text.str.replace(r"^\( *(.*)\)$|^(.*[0-9]) ?-$", r"-\1\2", regex=True).str.strip()


def infer_decimal_marks(text: pd.Series) -> str:
    """Return the decimal marks that parse the most cells: ".", ",", both, or "" if none occurs."""
    for cells in (sample_cells(text), text):
        cells = _strip_formatting(sample_cells(cells[cells.str.contains("[.,][0-9]")]))
        counts = {mark: cells.str.fullmatch(pattern).sum() for mark, pattern in _PATTERNS.items()}
        if max(counts.values()) >= 100 or len(text) < 1000:
            break
    return "".join(mark for mark, count in counts.items() if count == max(counts.values()) > 0)


def parse_numbers(text: pd.Series, decimal_mark: str) -> np.ndarray:
    """Return the values of stripped `text`, with NaN for each cell that is not a number.

    >>> parse_numbers(pd.Series(["$(1,000.50)", "$2-", "$3", "x"], dtype="str"), ".").tolist()
    [-1000.5, -2.0, 3.0, nan]
    """
    if decimal_mark == ".":
        with suppress(ValueError):  # most columns are plain, and a cast is ten times as fast
            return (
                text.where(text != "").astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
            )
        is_plain = text.str.fullmatch(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
        if not text[~is_plain].str.contains("[0-9]").any():
            return text.where(is_plain).astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    indices, distinct = text.factorize()
    text = pd.Series(distinct)
    divisors = np.where(text.str.contains(r"%[-)]?$"), 100, 1)
    text = _strip_formatting(text)
    text = text.where(text.str.fullmatch(_PATTERNS[decimal_mark]))
    text = text.str.replace(f"[^0-9eE{decimal_mark}+-]", "", regex=True).str.replace(",", ".")
    return (text.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan) / divisors)[indices]
