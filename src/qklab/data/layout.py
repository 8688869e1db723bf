"""Location of the header and the data among the rows of a text file or worksheet."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from statistics import median
from typing import Any

import pandas as pd

from qklab.data.numbers import is_number
from qklab.data.text import MISSING_MARKERS

MAX_COLUMNS = 2_000
MAX_CELLS = 50_000_000
HEAD_ROW_COUNT = 60
_BLOCK_CELL_COUNT = 500_000
_NO_UNIT = r"[\[(]?[-–—]+[\])]?"

NumberedRow = tuple[int, Sequence[Any]]


@dataclass
class Sheet:
    """`cells` has the file's column names, and its row numbers as the index.

    `delimiter` is None for a format with typed cells. `arrow_table` is a Parquet file's content,
    and `index_names` are its columns that hold a pandas index.
    """

    cells: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    has_header: bool = True
    delimiter: str | None = None
    needs_bom: bool = False
    arrow_table: Any = None
    index_names: Sequence[str] = ()


def check_size(row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise ValueError(f"the table has {column_count:,} columns; the limit is {MAX_COLUMNS:,}.")
    if row_count * column_count > MAX_CELLS:
        raise ValueError(
            f"{row_count:,} × {column_count:,} cells exceed the limit of {MAX_CELLS:,} cells."
        )


def build_sheet(rows: Iterator[NumberedRow], dtype: Any, starts_with_header: bool = False) -> Sheet:
    """Build a sheet from rows that may include a title, blank rows and unnamed row labels."""
    rows = (row for row in rows if any(str(cell).strip() for cell in row[1]))
    head = list(islice(rows, HEAD_ROW_COUNT))
    if not head:
        raise ValueError("the file is empty.")
    check_size(1, max(len(row) for _, row in head))
    start, has_header = (0, True) if starts_with_header else _find_header([row for _, row in head])
    header_number, header = head[start]
    body = head[start + has_header :]
    if not body:
        raise ValueError(f"the file has no rows below the header in row {header_number}.")
    if has_header and _has_row_names(header, [row for _, row in body]):
        header = ["", *header]
    notes = [f"skipped the title above row {header_number}"] if start else []
    notes += [] if has_header else ["found no header, so the columns are numbered"]
    while has_header and _starts_with_units([row for _, row in body]):
        notes.append(f"skipped the units in row {body.pop(0)[0]}")
    width = len(header)
    min_width = max(index for index, cell in enumerate(header, 1) if str(cell).strip())

    def resize_row(number: int, row: Sequence[Any]) -> Sequence[Any]:
        if len(row) < min_width or _get_nonblank_cells(row[width:]):
            raise ValueError(
                f"row {number} has {len(row)} cells, and row {header_number} has {width}. "
                "Check for a missing cell, or a delimiter inside a cell."
            )
        return [*row, *[""] * width][:width]

    rows = chain(body, rows)
    blocks: list[pd.DataFrame] = []
    while block := list(islice(rows, _BLOCK_CELL_COUNT // width)):
        cells = [row if len(row) == width else resize_row(number, row) for number, row in block]
        blocks.append(pd.DataFrame(cells, [number for number, _ in block], dtype=dtype))
        check_size(sum(map(len, blocks)), width)
    names = [str(name) if has_header else "" for name in header]
    return Sheet(pd.concat(blocks).set_axis(names, axis=1), notes, has_header)


def _get_nonblank_cells(row: Sequence[Any]) -> list[str]:
    return [text for cell in row if (text := str(cell).strip())]


def _count_words(row: Sequence[Any]) -> int:
    cells = set(_get_nonblank_cells(row))
    return sum(not (is_number(text) or text.lower() in MISSING_MARKERS) for text in cells)


def _has_row_names(header: Sequence[Any], body: list[Sequence[Any]]) -> bool:
    """Return whether each row starts with a unique name that has no header cell, as R writes."""
    return (
        all(len(row) == len(header) + 1 for row in body)
        and any(str(row[-1]).strip() for row in body)
        and len({row[0] for row in body}) == len(body) > 1
    )


def _starts_with_units(body: list[Sequence[Any]]) -> bool:
    """Return whether the first row has only dashes, and words above columns of numbers."""
    cells = _get_nonblank_cells(body[0])
    if len(body) < 2 or any(map(is_number, cells)):
        return False
    unit_count = 0
    for cell, *column in zip(*body, strict=False):
        if re.fullmatch(_NO_UNIT, str(cell).strip()):
            unit_count += 1
        elif _count_words([cell]):
            if len(cells) < 2 or sum(map(is_number, column)) <= _count_words(column):
                return False
            unit_count += 1
    return unit_count > 0


def _find_header(rows: list[Sequence[Any]]) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that row is a header.

    It is the row with the most distinct words, up to the first complete row with a number.
    """
    typical_width = median(len(_get_nonblank_cells(row)) for row in rows)
    complete = [k for k, row in enumerate(rows) if len(_get_nonblank_cells(row)) >= typical_width]
    first_data_index = next((k for k in complete if any(map(is_number, rows[k]))), complete[0])
    width = len(rows[first_data_index])

    def rank_header(index: int) -> tuple[bool, int]:
        # Split at spaces, a title can have more words than the header below it.
        word_count = _count_words(rows[index])
        return index < first_data_index and max(2, width - 1) <= word_count <= width, word_count

    start = max(range(first_data_index + 1), key=rank_header)
    numbers = [text for text in _get_nonblank_cells(rows[start]) if is_number(text)]
    if not numbers:
        return start, True
    for name, *cells in zip(*rows[start:], strict=False):
        if _count_words([name]) and 2 * sum(map(is_number, cells)) > len(cells):
            return start, True
    # Column names may be consecutive integers, such as 0, 1, 2 or a range of years.
    integers = [int(text) for text in numbers if text.isdecimal()]
    return start, len(integers) == len(numbers) > 1 and integers == [
        integers[0] + step for step in range(len(integers))
    ]
