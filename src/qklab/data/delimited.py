"""Readers for delimited text, whitespace-aligned text and ARFF."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

import pandas as pd
import pyarrow as pa
from bs4.dammit import UnicodeDammit
from pyarrow import compute
from pyarrow import csv as arrow_csv

from qklab.data.layout import HEAD_ROW_COUNT, NumberedRow, Sheet, build_sheet, check_size
from qklab.data.numbers import is_number
from qklab.data.text import TEXT_DTYPE

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # `decode_text` raises instead


def decode_text(content: bytes) -> tuple[str, str]:
    """Return the text and its encoding: that of a byte-order mark, UTF-8 or Windows-1252."""
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    encoding = "" if decoded.contains_replacement_characters else decoded.original_encoding or ""
    if content and not encoding.startswith(("utf-", "windows-1252")):
        raise ValueError('the file is not UTF-8, UTF-16 or Windows-1252. Save it as "CSV UTF-8".')
    return decoded.unicode_markup or "", encoding


def read_delimited(content: bytes, suffix: str) -> Sheet:
    text, encoding = decode_text(content)
    needs_bom = encoding != "utf-8" or content.startswith(b"\xef\xbb\xbf")
    content = text.encode()
    del text
    head = list(islice(_read_lines(content), HEAD_ROW_COUNT))
    # Two words in a line may be one cell, such as "7 kg".
    may_be_one_column = suffix in (".csv", ".tsv") or len("".join(head[:1]).split()) == 1
    delimiter = _infer_delimiter(head, min_aligned_width=3 if may_be_one_column else 2)
    if delimiter == " " and _is_fixed_width(head):
        options = {"header": None, "dtype": str, "na_filter": False, "skip_blank_lines": False}
        frame = pd.read_fwf(_read_lines(content), infer_nrows=content.count(b"\n") + 1, **options)
        sheet = build_sheet(enumerate(frame.to_numpy().tolist(), 1), TEXT_DTYPE)
        return replace(sheet, delimiter=delimiter, needs_bom=needs_bom)
    is_padded = any(f'{delimiter} "' in line for line in head)

    def read_rows() -> Iterator[NumberedRow]:
        number = 0
        try:
            rows = _split_lines(_read_lines(content), delimiter, is_padded, strict=True)
            for number, row in enumerate(rows, 1):
                yield number, row
        except csv.Error as error:
            raise ValueError(f"row {number + 1} has an unbalanced quote ({error}).") from error

    rows = read_rows()
    sheet = build_sheet(islice(rows, 20 * HEAD_ROW_COUNT), TEXT_DTYPE)
    if next(rows, None):
        cells = None if delimiter == " " else _read_regular_rows(content, delimiter, sheet.cells)
        sheet.cells = build_sheet(read_rows(), TEXT_DTYPE).cells if cells is None else cells
    sheet.delimiter, sheet.needs_bom = delimiter, needs_bom
    return sheet


def read_arff(content: bytes) -> Sheet:
    """Read the `@data` section as CSV. SciPy's reader rejects strings and quoted commas."""
    sections = re.split(r"(?im)^[ \t]*@data[ \t]*\r?\n", decode_text(content)[0], maxsplit=1)
    if len(sections) < 2 or re.search(r"(?m)^\{", sections[1]):
        raise ValueError("the file has no @data section, or is in the sparse ARFF format.")
    header, data = sections
    attributes = re.findall(r"""(?im)^\s*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))""", header)
    names = list(map("".join, attributes))
    quote = "'" if re.search(r"(?m)(?:^|[,\t]) *'", data) else '"'
    lines = ("" if line.startswith("%") else line for line in io.StringIO(data, newline=""))
    if "," not in data:
        lines = (line.strip().replace("\t", " ") for line in lines)
    delimiter = "," if "," in data else " "
    rows = csv.reader(
        lines, delimiter=delimiter, quotechar=quote, escapechar="\\", skipinitialspace=True
    )
    numbered_rows = chain([(1, names)], enumerate(rows, header.count("\n") + 2))
    return replace(build_sheet(numbered_rows, TEXT_DTYPE, starts_with_header=True), delimiter=",")


def _read_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _split_lines(
    lines: Iterable[str], delimiter: str, is_padded: bool, strict: bool = False
) -> Iterator[list[str]]:
    if delimiter == " ":
        # R's write.table escapes a quote with a backslash.
        # NumPy's savetxt starts the header with "# ".
        lines = (line.removeprefix("# ") for line in lines)
        lines = (line.strip().replace("\t", " ").replace('\\"', '""') + "\n" for line in lines)
    is_padded |= delimiter == " "
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, strict=strict)


def _infer_delimiter(lines: list[str], min_aligned_width: int) -> str:
    """Return the delimiter that gives the most rows one width; " " stands for any whitespace."""
    row_counts, number_fractions = {}, {}
    for delimiter in "\t;|, ":
        min_width = min_aligned_width if delimiter == " " else 2
        rows = [row for row in _split_lines(lines, delimiter, True) if len(row) >= min_width]
        row_counts[delimiter] = max(Counter(map(len, rows)).values(), default=0)
        cells = [cell for row in rows for cell in row[:100]]
        number_fractions[delimiter] = sum(map(is_number, cells)) / max(len(cells), 1)
    # A comma loses ties, since it may be the decimal mark.
    best = max("\t;|,", key=row_counts.__getitem__)
    if row_counts[" "] >= row_counts[best] and number_fractions[" "] > number_fractions[best]:
        return " "
    return best if row_counts[best] else ","


def _is_fixed_width(lines: list[str]) -> bool:
    """Return whether lines of equal length have empty cells, or spaces inside cells."""
    lines = [line.rstrip("\r\n") for line in lines if line.strip()]
    widths = set(map(len, _split_lines(lines, " ", True)))
    return len(widths) > 1 and len(set(map(len, lines))) == 1


def _read_regular_rows(content: bytes, delimiter: str, head: pd.DataFrame) -> pd.DataFrame | None:
    """Read all the rows that start with `head` using Arrow, or return None if one is irregular.

    Arrow is ten times as fast as `csv`, but accepts unbalanced quotes and rejects ragged rows.
    """
    cell = rf'(?:"(?:[^"]|"")*"|[^"{delimiter}\r\n]*)'
    if b'"' in content:
        pattern = rf"\A{cell}(?:[{delimiter}\r\n]{cell})*\z"
        if not compute.match_substring_regex(
            pa.scalar(content, pa.large_binary()), pattern
        ).as_py():
            return None
    names = [str(index) for index in range(head.shape[1])]
    with suppress(pa.ArrowInvalid):
        table = arrow_csv.read_csv(
            pa.py_buffer(content),
            arrow_csv.ReadOptions(column_names=names, skip_rows=head.index[0] - 1),
            arrow_csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
        check_size(*table.shape)
        cells = table.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(TEXT_DTYPE))
        cells = cells.set_axis(cells.index + head.index[0])
        blank_rows = cells
        for name in names:
            blank_rows = blank_rows[blank_rows[name].str.strip() == ""]
        cells = cells.drop(blank_rows.index).set_axis(head.columns, axis=1)
        # Arrow skips the title by lines, which differ from rows if a cell has a line break.
        return cells if cells.head(len(head)).equals(head) else None
    return None
