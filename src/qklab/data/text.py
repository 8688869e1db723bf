"""Conversion and normalization of cell text."""

import re
import unicodedata

import pandas as pd

TEXT_DTYPE = "string[pyarrow]"
MISSING_MARKERS = (
    "", "-", "?", "na", "n/a", "nan", "nat", "<na>", "null", "none", r"\n",
    "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!",
)  # fmt: skip
_SAMPLE_SIZE = 1000


def convert_to_text(cells: pd.Series) -> pd.Series:
    """Return `str(cell)` for each cell, and "" for a null."""
    if cells.dtype == TEXT_DTYPE and not cells.hasnans:
        return cells
    if not pd.api.types.is_string_dtype(cells):
        is_castable = cells.dtype.kind in "iufM" or pd.api.types.is_bool_dtype(cells.dtype)
        cells = cells if is_castable else cells.astype(object).map(str, na_action="ignore")
    return cells.astype(TEXT_DTYPE).fillna("")


def sample_cells(cells: pd.Series) -> pd.Series:
    """Return at most 1,000 evenly spaced cells."""
    return cells.iloc[:: len(cells) // _SAMPLE_SIZE + 1]


def normalize_text(text: object) -> str:
    """Normalize case, whitespace, Unicode form and enclosing quotes.

    >>> normalize_text(" 'Net  AMOUNT' ")
    'net amount'
    """
    folded = " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())
    return re.sub(r"""^b?(['"])(.*)\1$""", r"\2", folded)


def normalize_label(cell: object) -> str:
    """Return one key for all spellings of a label or category.

    Codes such as 007, 1.10 and 12E3 keep their digits.

    >>> [normalize_label(cell) for cell in (" Yes.", "'+1'", 1.0, "-1.00e+00", "-0.0")]
    ['yes', '1', '1', '-1', '0']
    """
    text = normalize_text(cell).replace("−", "-").rstrip(".")
    if re.fullmatch(r"[+-]?[0-9]+([.,][0-9]*e[+-]?|e[+-]|e(?=0+$))[0-9]+", text):
        text = repr(float(text.replace(",", ".")))
    return re.sub(r"^(?:\+|-(?=[0.,]+$))?(-?[0-9]+)(?:[.,]0+)?$", r"\1", text)


def split_words(name: str) -> list[str]:
    """Return the lowercase words of `customerId`, `customer_id` or `Customer ID`."""
    return re.findall(r"[^\W_]+", normalize_text(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
