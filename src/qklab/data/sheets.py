"""Readers that return the unmodified cells of a table file."""

import csv
import datetime
import gzip
import re
import zlib
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pandas as pd
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from qklab.data.delimited import read_arff, read_delimited
from qklab.data.layout import MAX_CELLS, Sheet, build_sheet, check_size

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data", ".tab", ".arff")
_MAX_MEGABYTES = dict.fromkeys((*_TEXT_SUFFIXES, ".parquet"), 1000)
_MAX_MEGABYTES |= dict.fromkeys(WORKBOOK_SUFFIXES, 50)


def read_sheet(path: Path) -> Sheet:
    """Read `path` in the format that its suffix names. Text formats may have a `.gz` suffix."""
    byte_count = path.stat().st_size
    is_compressed = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if is_compressed else path).suffix.lower()
    if suffix not in (_TEXT_SUFFIXES if is_compressed else _MAX_MEGABYTES):
        raise ValueError(
            f"the file name must end in one of {', '.join(_MAX_MEGABYTES)}; text may add .gz."
        )
    _check_file_size(byte_count, suffix)
    try:
        if suffix == ".parquet":
            return _read_parquet(path)
        if suffix in WORKBOOK_SUFFIXES:
            return _read_workbook(path)
        with gzip.open(path) if is_compressed else path.open("rb") as file:
            content = file.read(10**6 * _MAX_MEGABYTES[suffix] + 1 if is_compressed else -1)
        _check_file_size(len(content), suffix)
        is_arff = suffix == ".arff" or content.startswith(b"@relation ")  # KEEL names it .dat
        return read_arff(content) if is_arff else read_delimited(content, suffix)
    except (
        CalamineError, csv.Error, pa.ArrowException, gzip.BadGzipFile, BadZipFile, zlib.error,
        EOFError,
    ) as error:  # fmt: skip
        raise ValueError(f"not a readable {path.suffix} file ({error}).") from error


def _check_file_size(byte_count: int, suffix: str) -> None:
    if byte_count > 1e6 * _MAX_MEGABYTES[suffix]:
        limit = f"the limit for {suffix} is {_MAX_MEGABYTES[suffix]:,} MB, uncompressed"
        raise ValueError(f"the file has {byte_count:,} bytes or more, and {limit}. Split it.")


def _read_parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        check_size(file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
    columns = []
    for column in table.columns:
        # pandas' string methods support neither dictionary nor view types.
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_string_view(column.type):
            column = column.cast(pa.large_string())
        elif pa.types.is_binary_view(column.type):
            column = column.cast(pa.large_binary())
        elif pa.types.is_nested(column.type) or column.type == pa.uuid():
            values = (None if value is None else str(value) for value in column.to_pylist())
            column = pa.array(values, pa.large_string())
        columns.append(column)
    cells = pa.table(columns, table.column_names).to_pandas(types_mapper=pd.ArrowDtype)
    indexes = (table.schema.pandas_metadata or {}).get("index_columns", [])
    index_names = [name for name in indexes if isinstance(name, str)]  # a range is not a column
    return Sheet(cells.set_axis(cells.index + 1), arrow_table=table, index_names=index_names)


def _check_xlsx_ranges(path: Path) -> None:
    """calamine allocates the whole range between a worksheet's first and last cell on loading."""
    with ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.startswith("xl/worksheets/")]
        heads = b"".join(archive.open(name).read(4096) for name in names)
    ends = re.findall(rb'dimension ref="\w+:([A-Z]+)([0-9]+)"', heads)
    from openpyxl import load_workbook
    from openpyxl.utils import column_index_from_string

    if all(column_index_from_string(c.decode()) * int(row) <= MAX_CELLS for c, row in ends):
        return
    # A declared range includes cells that are only formatted.
    with closing(load_workbook(path, read_only=True)) as workbook:
        for worksheet in (w for w in workbook.worksheets if w.sheet_state == "visible"):
            worksheet.reset_dimensions()
            width = 0
            for row_number, row in enumerate(worksheet.values, 1):
                if numbers := [k for k, cell in enumerate(row, 1) if cell is not None]:
                    check_size(row_number, width := max(width, numbers[-1]))


def _read_workbook(path: Path) -> Sheet:
    if is_xlsx := path.suffix.lower() in (".xlsx", ".xlsm"):
        _check_xlsx_ranges(path)
    with (
        path.open("rb") as file,
        CalamineWorkbook.from_filelike(file) as workbook,
    ):
        worksheets = [
            workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            for metadata in workbook.sheets_metadata
            if metadata.visible == SheetVisibleEnum.Visible
            and metadata.typ == SheetTypeEnum.WorkSheet
        ]
        if not worksheets:
            raise ValueError(f"none of the sheets {workbook.sheet_names} is a visible worksheet.")
        # The first worksheet, unless it is so small that it is a cover or notes.
        max_size = max(worksheet.height * worksheet.width for worksheet in worksheets)
        worksheet = next(w for w in worksheets if 10 * w.height * w.width >= max_size)
        check_size(*(index + 1 for index in worksheet.end or (0, 0)))
        start = [index + 1 for index in worksheet.start or (0, 0)]
        rows: list[list[Any]] = worksheet.to_python(skip_empty_area=True, preserve_errors=True)
    if is_xlsx:
        _restore_early_dates(rows, path, worksheet.name, start)
    sheet = build_sheet(enumerate((list(map(_convert_cell, r)) for r in rows), start[0]), object)
    if len(worksheets) > 1:
        sheet.notes.append(f"read the sheet {worksheet.name!r}, one of {len(worksheets)}")
    return sheet


def _convert_cell(cell: Any) -> Any:
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return cell.value if type(cell) is CellError else cell


def _restore_early_dates(rows: list[list[Any]], path: Path, name: str, start: list[int]) -> None:
    """Reread the time cells of `rows` in place: calamine reduces a date before 1900 to its time.

    `start` holds the row and column numbers of the first cell in the worksheet `name`.
    """
    if not any(type(cell) is datetime.time for row in rows for cell in row):
        return
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
        bounds = start[0], start[0] + len(rows) - 1, start[1], start[1] + len(rows[0]) - 1
        values = workbook[name].iter_rows(*bounds, values_only=True)
        for row, reread_row in zip(rows, values, strict=False):
            for index, cell in enumerate(reread_row):
                if type(row[index]) is datetime.time and isinstance(cell, datetime.datetime):
                    row[index] = cell
