"""Atomic output of a user's table with result columns appended."""

import datetime
from collections.abc import Collection, Mapping
from decimal import Decimal
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from qklab.data.columns import Column
from qklab.data.sheets import WORKBOOK_SUFFIXES
from qklab.data.tables import Table
from qklab.data.text import TEXT_DTYPE, convert_to_text, normalize_text
from qklab.utils.files import write_atomically

_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
_MAX_EXCEL_ROWS = 1_048_575
_MAX_EXCEL_CHARACTERS = 32_767
_FORMULA = r"^\s*(?:[=@]|[+-].*[(|!])"
_BLOCK_ROW_COUNT = 100_000


def check_writable(table: Table, path: Path) -> None:
    """Raise `ValueError` if the format of `path` is unknown or cannot hold `table`."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"{path}: the output name must end in one of {', '.join(_SUFFIXES)}.")
    if path.suffix.lower() == ".xlsx" and len(table.row_numbers) > _MAX_EXCEL_ROWS:
        raise ValueError(f"{path}: Excel holds {_MAX_EXCEL_ROWS:,} rows. Write .csv or .parquet.")


def write_table(
    table: Table, results: Mapping[str, Any], path: Path, feature_names: Collection[str] = ()
) -> list[str]:
    """Write `table` with the `results` columns, and return their names, numbered if in use."""
    check_writable(table, path)
    suffix = path.suffix.lower()
    used_names = set(map(normalize_text, table.columns))
    new_columns = {}
    for name, values in results.items():
        candidates = chain([name], (f"{name}_{number}" for number in count(2)))
        name = next(c for c in candidates if normalize_text(c) not in used_names)
        new_columns[name] = pd.Series(values).set_axis(table.row_numbers)
    columns = {name: column.cells for name, column in table.columns.items()}
    header = [*(str(cells.name) for cells in columns.values()), *new_columns]
    if suffix in (".parquet", ".xlsx") and table.sheet.delimiter:
        features = set(map(table.resolve_name, feature_names))
        columns = {n: _convert_numbers(c, n in features) for n, c in table.columns.items()}
    with write_atomically(path) as temporary_path:
        if suffix == ".parquet":
            _write_parquet(table, columns, new_columns, temporary_path)
        elif suffix == ".xlsx":
            is_workbook = table.path.suffix.lower() in WORKBOOK_SUFFIXES
            _write_workbook(header, columns | new_columns, temporary_path, is_workbook)
        else:
            _write_text(table, header, new_columns, temporary_path)
    return list(new_columns)


def _convert_numbers(column: Column, is_feature: bool) -> pd.Series:
    """Return a text column as numbers if they print as its cells do, and otherwise as text.

    A feature with many values and a fixed number of decimals (12.50) is converted too.
    """
    text = column.cells[column.cells != ""]
    is_comma_feature = is_feature and column.decimal_marks == ","
    if is_comma_feature or (column.decimal_mark == "," and column.decimal_marks != "."):
        text = text.str.replace(".", "_").str.replace(",", ".")
    values = pd.Series(column.raw_numbers, column.cells.index)
    if text.empty or values.count() < len(text):
        return column.cells
    if text.str.fullmatch("0|-?[1-9][0-9]{0,14}").all():
        return values.astype("int64[pyarrow]")
    fraction = r"(\.[0-9]{0,19}[1-9]|\.0)?" if is_feature else r"(\.[0-9]{0,19}[1-9])?"
    patterns = [rf"{fraction}(e[+-][0-9]+)?", r"\.([0-9]{0,19}[1-9]|0)"]
    if is_measurement := is_feature and values.nunique() > 10:
        patterns.append(rf"\.[0-9]{{{len(text.iloc[0].partition('.')[2])}}}")
    integer = "-?(0|[1-9][0-9]{0,14})"
    is_lossless = any(text.str.fullmatch(integer + pattern).all() for pattern in patterns)
    # A float has at most 17 significant digits.
    long_cells = text[text.str.len() > 16] if is_lossless and not is_measurement else ()
    is_lossless &= is_feature or not text.str.contains(r"^-0$|e\+0").any()
    is_lossless &= all(Decimal(repr(float(cell))) == Decimal(cell) for cell in long_cells)
    return values if is_lossless else column.cells


def _escape_formulas(text: pd.Series) -> pd.Series:
    is_formula = text.str.contains(_FORMULA)
    return text.mask(is_formula, "'" + text) if is_formula.any() else text


def _write_text(
    table: Table, header: list[str], new_columns: dict[str, pd.Series], path: Path
) -> None:
    source_delimiter = table.sheet.delimiter
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ";" if source_delimiter == ";" else ","
    columns = [convert_to_text(column.cells) for column in table.columns.values()]
    names = pd.Series(header, dtype=TEXT_DTYPE)
    if source_delimiter is None or table.path.suffix.lower() not in (".csv", ".tsv"):
        # Text that no spreadsheet would have evaluated must not become a formula.
        columns, names = list(map(_escape_formulas, columns)), _escape_formulas(names)
    for values in new_columns.values():
        text = convert_to_text(values)
        text = text if values.dtype.kind in "if" else _escape_formulas(text)
        has_comma = source_delimiter and table.decimal_mark == "," and values.dtype.kind == "f"
        columns.append(text.str.replace(".", ",") if has_comma else text)

    def quote_cells(text: pd.Series) -> pd.Series:
        needs_quotes = text.str.contains(f'[{delimiter}"\r\n]')
        if not needs_quotes.any():
            return text
        return text.mask(needs_quotes, '"' + text.str.replace('"', '""') + '"')

    encoding = "utf-8-sig" if table.sheet.needs_bom else "utf-8"  # Excel assumes Windows-1252
    with path.open("w", encoding=encoding, newline="") as file:
        file.write(delimiter.join(quote_cells(names)) + "\n")
        for start in range(0, len(table.row_numbers), _BLOCK_ROW_COUNT):
            block = (quote_cells(text.iloc[start : start + _BLOCK_ROW_COUNT]) for text in columns)
            arrays = (pa.array(text).cast(pa.string()) for text in block)
            file.write("\n".join(compute.binary_join_element_wise(*arrays, delimiter).to_pylist()))
            file.write("\n")


def _write_parquet(
    table: Table, columns: dict[str, pd.Series], new_columns: dict[str, pd.Series], path: Path
) -> None:
    from pyarrow import parquet

    def convert_to_arrow(cells: pd.Series) -> pa.Array:
        if cells.dtype == object:  # a worksheet column, whose cells may differ in type
            cells = cells.mask(cells == "", None)
            types = set(map(type, cells.dropna()))
            if types == {datetime.date, datetime.datetime}:
                cells = pd.to_datetime(cells)
            elif len(types) > 1 and types != {int, float}:
                cells = cells.map(str, na_action="ignore")
        return pa.array(cells)

    output = table.sheet.arrow_table
    if output is None:
        output = pa.table({name: convert_to_arrow(cells) for name, cells in columns.items()})
    elif len(output) > len(table.row_numbers):  # totals were left out; `take` rejects view types
        gaps = np.flatnonzero(np.diff(table.row_numbers) > 1) + 1
        runs = np.split(table.row_numbers.to_numpy() - 1, gaps)
        output = pa.concat_tables(output.slice(run[0], len(run)) for run in runs)
    for name, values in new_columns.items():
        output = output.append_column(name, convert_to_arrow(values))
    parquet.write_table(output, path)


class _ExactFloat(float):
    """A float that XlsxWriter writes with 17 significant digits where 16 would change it."""

    def __format__(self, format_spec: str) -> str:
        return repr(float(self))


def _write_workbook(
    header: list[str], columns: dict[str, pd.Series], path: Path, is_source_workbook: bool
) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    try:
        with (
            TemporaryDirectory(dir=path.parent) as directory,
            Workbook(path, {"constant_memory": True, "tmpdir": directory}) as workbook,
        ):
            _fill_workbook(workbook, header, columns, is_source_workbook)
    except FileCreateError as error:
        raise OSError(str(error)) from error


def _fill_workbook(
    workbook: Any, header: list[str], columns: dict[str, pd.Series], is_source_workbook: bool
) -> None:
    worksheet = workbook.add_worksheet()
    formats = {
        datetime.datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        datetime.date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
        datetime.time: workbook.add_format({"num_format": "hh:mm:ss"}),
        datetime.timedelta: workbook.add_format({"num_format": "[h]:mm:ss"}),
    }
    for name, cells in zip(header, columns.values(), strict=True):
        if (
            cells.dtype.kind in "OU"
            and convert_to_text(cells).str.len().max() > _MAX_EXCEL_CHARACTERS
        ):
            raise ValueError(f"A cell of {name!r} is too long for Excel. Write .csv or .parquet.")
    rows = zip(*(cells.astype(object) for cells in columns.values()), strict=True)
    for row, values in enumerate(chain([header], rows)):
        for column, value in enumerate(values):
            if pd.isna(value) is True or (isinstance(value, str) and not value):
                continue
            if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
                value = float(value)
            date_format = next((f for kind, f in formats.items() if isinstance(value, kind)), None)
            is_early = isinstance(value, datetime.date) and value.year < 1900
            if isinstance(value, bool) or (isinstance(value, int) and abs(value) < 1e15):
                worksheet.write(row, column, value)
            elif isinstance(value, float) and np.isfinite(value):
                worksheet.write_number(row, column, _ExactFloat(value))
            elif is_early and is_source_workbook:
                # Excel displays no date before 1900, but the source stored this negative serial.
                days = (np.datetime64(value) - np.datetime64("1899-12-30")) / np.timedelta64(1, "D")
                worksheet.write_number(row, column, days, date_format)
            elif date_format and not is_early and not getattr(value, "tzinfo", None):
                worksheet.write_datetime(row, column, value, date_format)
            else:
                worksheet.write_string(row, column, str(value))  # never a formula or a link
