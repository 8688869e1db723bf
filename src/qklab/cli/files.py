"""Options, checks and summaries shared by the commands that read tables."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from qklab.cli.terminal import format_list

if TYPE_CHECKING:
    import pandas as pd

    from qklab.data.tables import Table

MIN_ROWS = 20

Output = Annotated[
    Path | None, Option(help="Write every row with its result: .csv, .tsv, .parquet or .xlsx.")
]
Ignore = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Do not use this column. May be repeated.")
]
Use = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Use this column though it looks like an id. May be repeated."),
]
Missing = Annotated[
    list[str] | None,
    Option(metavar="VALUE", help="A code for missing values, such as -200. May be repeated."),
]


def check_output_paths(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Raise `ValueError` if an output is not writable, or is an input or another output."""
    used_paths = [path for path in inputs if path]
    for path in filter(None, outputs):
        for other in used_paths:
            is_same_file = path.exists() and other.exists() and path.samefile(other)
            if is_same_file or path.resolve() == other.resolve():
                raise ValueError(f"{path}: this would overwrite {other}. Choose another name.")
        if not os.access(path.parent, os.W_OK):
            raise ValueError(f"{path}: its directory does not exist or is not writable.")
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise ValueError(f"{path} exists and is not a writable file.")
        used_paths.append(path)


def check_row_count(table: Table) -> None:
    if (row_count := len(table.row_numbers)) < MIN_ROWS:
        raise ValueError(f"{table.path} has {row_count} rows; fitting needs at least {MIN_ROWS}.")


def describe_table(table: Table, features: pd.DataFrame, label: str | None) -> list[str]:
    """Return summary lines: the rows, the features, the unused columns and the missing values."""
    used_names = set(map(table.resolve_name, features))
    used_names |= {table.resolve_name(label)} if label and table.has_column(label) else set()
    unused = [f"{n} ({c.kind})" for n, c in sorted(table.columns.items()) if n not in used_names]
    suffixes = {"O": " (category)", "M": " (date)"}
    names = [f"{name}{suffixes.get(dtype.kind, '')}" for name, dtype in features.dtypes.items()]
    lines = [*table.sheet.notes, f"features ({len(names):,}): {format_list(names, 30)}"]
    if unused:
        lines.append(f"not used: {format_list(unused, 50)}")
    if (missing_counts := features.isna().sum()).any():
        counts = [f"{name} ({count:,})" for name, count in missing_counts.items() if count]
        lines.append(f"missing values: {missing_counts.sum():,}, in {format_list(counts)}")
    return [f"{table.path.name}: {len(features):,} rows", *(f"  {line}" for line in lines)]
