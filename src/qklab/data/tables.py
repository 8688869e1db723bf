"""A user's table as features and labels."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from qklab.data.columns import Column
from qklab.data.labels import compute_anomaly_flags
from qklab.data.sheets import read_sheet
from qklab.data.text import convert_to_text, normalize_label, normalize_text
from qklab.data.totals import find_summary_rows
from qklab.utils.files import PathLike

FEATURE_KINDS = ("number", "category", "datetime")


class Table:
    """A text, ARFF, Parquet or Excel file. Every error names the file, and the row and column.

    Cells equal to one of `missing_codes` are missing. `day_first` is the order of dates such as
    01/02/2024, used if no date in the file determines it.
    """

    def __init__(
        self, path: PathLike, missing_codes: Iterable[object] = (), day_first: bool | None = None
    ) -> None:
        self.path = Path(path)
        self.missing_codes = [str(code) for code in missing_codes]
        self.day_first = day_first
        with self._prefix_errors():
            self.sheet = read_sheet(self.path)
            if self.sheet.cells.empty:
                raise ValueError("the file has no rows.")
            self._build_columns()
            if indices := find_summary_rows([c.raw_numbers for c in self.columns.values()]):
                numbers = self.row_numbers[indices]
                rows = ", ".join(map(str, numbers[:10])) + ", ..." * (len(numbers) > 10)
                self.sheet.notes.append(f"left out the totals in row {rows}")
                self.sheet.cells = self.sheet.cells.drop(numbers)
                self._build_columns()

    @property
    def row_numbers(self) -> pd.Index:
        return self.sheet.cells.index

    def has_column(self, name: str) -> bool:
        return _normalize_name(name) in self._names_by_key

    def resolve_name(self, name: str) -> str:
        """Return the table's spelling of the column name `name`."""
        matches = self._names_by_key.get(_normalize_name(name), [])
        if name.strip() in matches or len(matches) == 1:
            return name.strip() if name.strip() in matches else matches[0]
        names = ", ".join(map(repr, list(self.columns)[:12])) + ", ..." * (len(self.columns) > 12)
        raise ValueError(f"{self.path}: no column is named {name!r}. The columns are {names}.")

    def get_column(self, name: str) -> Column:
        return self.columns[self.resolve_name(name)]

    def select_features(
        self,
        ignore: Iterable[str] = (),
        use: Iterable[str] = (),
        allowed_kinds: Collection[str] = FEATURE_KINDS,
    ) -> dict[str, str]:
        """Return each feature's kind by name, sorted so that the column order changes no result.

        The columns in `use` are features whatever their inferred kind.
        """
        ignored, forced = (set(map(self.resolve_name, names)) for names in (ignore, use))
        if conflicts := ignored & forced:
            raise ValueError(f"--use names {min(conflicts)!r}, which is ignored or is the label.")
        kinds = {name: column.kind for name, column in self.columns.items() if name not in ignored}
        for name in forced:
            column = self.columns[name]
            is_date = column.dates is not None and column.kind != "category"
            kinds[name] = "number" if column.has_numbers else "datetime" if is_date else "category"
            if kinds[name] not in allowed_kinds:
                raise ValueError(f"{self.path}: column {name!r} does not contain numbers.")
        names = [name for name, kind in kinds.items() if kind in allowed_kinds]
        if not names:
            found = ", ".join([f"{name!r} is {kind}" for name, kind in kinds.items()][:8])
            raise ValueError(f"{self.path}: no column is a feature: {found or 'none is left'}.")
        return {name: kinds[name] for name in sorted(names, key=lambda n: (normalize_text(n), n))}

    def read_features(
        self, kinds: Mapping[str, str], categories: Mapping[str, Iterable[str]] | None = None
    ) -> pd.DataFrame:
        """Return a float, categorical or datetime column for each name in `kinds`.

        `categories` gives the spellings to use for each column's known categories.
        """
        features: dict[str, object] = {}
        for name, kind in kinds.items():
            if kind == "category":
                known_categories = (categories or {}).get(name, ())
                features[name] = self.get_column(name).read_categories(known_categories)
            else:
                read = self._read_numbers if kind == "number" else self._read_dates
                features[name] = read(self.resolve_name(name))
        return pd.DataFrame(features)

    def read_labels(self, name: str, *, allow_missing: bool = False) -> pd.Series:
        """Return normalized labels by row number; `allow_missing` skips rows without one."""
        column = self.get_column(name)
        labels = column.text.map({cell: normalize_label(cell) for cell in column.text.unique()})
        is_missing = labels.isin(["", "?", *map(normalize_label, self.missing_codes)])
        if column.has_numbers:
            is_missing |= column.is_missing
        else:  # `-` is a class, as beside `+`
            is_missing |= column.read_categories().isna() & (labels != "-")
        if is_missing.any() and not allow_missing:
            row_number = is_missing.idxmax()
            raise ValueError(f"{self.path}: row {row_number} has no label in column {name!r}.")
        return labels[~is_missing]

    def read_targets(self, name: str) -> np.ndarray:
        """Return the labels of column `name`: integers, floats or normalized strings."""
        labels, column = self.read_labels(name), self.get_column(name)
        if not (column.kind == "number" or np.isfinite(column.numbers).all()):
            return labels.to_numpy(str)
        numbers = self._read_numbers(self.resolve_name(name))
        is_integer = (numbers == numbers.round()) & (np.abs(numbers) < 2**53)
        return numbers.astype(int) if is_integer.all() else numbers

    def read_anomaly_labels(self, name: str, anomaly: object = None) -> np.ndarray:
        labels = self.read_labels(name)
        with self._prefix_errors():
            return compute_anomaly_flags(self.resolve_name(name), labels, anomaly)

    def _build_columns(self) -> None:
        self.columns: dict[str, Column] = {}
        self._names_by_key: dict[str, list[str]] = {}
        for header, cells in self.sheet.cells.items():
            name = str(header).strip()
            if not name and (convert_to_text(cells).str.strip() == "").all():
                continue
            name = name or f"column {len(self.columns) + 1}"
            if name in self.columns:
                raise ValueError(f"two columns are named {name!r}. Rename one.")
            # Under a header, an empty name marks row labels.
            header_name = str(header).strip() if self.sheet.has_header else name
            self.columns[name] = Column(
                header_name, cells, self.missing_codes, header in self.sheet.index_names
            )
            self._names_by_key.setdefault(_normalize_name(name), []).append(name)
        columns = self.columns.values()
        marks = {column.decimal_marks for column in columns} - {"", ".,"}
        default_mark = "." if self.sheet.delimiter == "," and not marks else None
        self.decimal_mark = marks.pop() if len(marks) == 1 else default_mark
        orders = {min(column.date_orders) for column in columns if len(column.date_orders) == 1}
        if orders:
            self.day_first = orders.pop() if len(orders) == 1 else None
        for column in columns:
            column.decimal_mark, column.day_first = self.decimal_mark, self.day_first

    def _read_numbers(self, name: str) -> np.ndarray:
        column = self.columns[name]
        self._reject_cells(
            name,
            ~np.isfinite(column.numbers) & ~column.is_missing,
            "is not a finite number. Correct the cell, or use --missing or --ignore",
        )
        if len(column.decimal_marks) == 2 and self.decimal_mark is None:
            # 1.234 is a decimal fraction unless semicolons suggest a decimal comma.
            self._reject_cells(
                name,
                column.text.str.contains("[.,]" if self.sheet.delimiter == ";" else ","),
                "may have decimals or thousands. Save the column without a thousands separator",
            )
        return column.numbers

    def _read_dates(self, name: str) -> np.ndarray:
        column = self.columns[name]
        if column.dates is None:
            self._reject_cells(name, ~column.is_missing, "is not a date")
            return np.full(len(column.cells), "NaT", "datetime64[s]")
        if column.is_date_ambiguous:
            problem = "may have the day or the month first. Save the dates as YYYY-MM-DD"
            self._reject_cells(name, ~column.is_missing, problem)
        return column.dates

    def _reject_cells(self, name: str, is_invalid: np.ndarray, problem: str) -> None:
        if is_invalid.any():
            cells = self.columns[name].text[is_invalid]
            raise ValueError(
                f"{self.path}: row {cells.index[0]}, column {name!r}: "
                f"{cells.iloc[0][:40]!r} {problem}."
            )

    @contextmanager
    def _prefix_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from error


def _normalize_name(name: str) -> str:
    return normalize_text(name).removeprefix("# ")  # `np.savetxt` starts its header with "# "


class Dataset(NamedTuple):
    """`features` are floats with NaN where missing, indexed by the file's row numbers.

    `unused` gives the kind of each column that is neither a feature, the label nor the group.
    """

    features: pd.DataFrame
    labels: np.ndarray
    groups: np.ndarray | None
    unused: dict[str, str]


def load_dataset(
    path: PathLike,
    label: str,
    group: str | None = None,
    *,
    features: Iterable[str] | None = None,
) -> Dataset:
    """Return a table's numeric features in file order, its labels and its groups.

    The labels are integers, floats or lowercase strings. `features` names the columns to read,
    such as those of a training file.
    """
    table = Table(path)
    excluded = [table.resolve_name(name) for name in (label, group) if name is not None]
    if features is None:
        kinds = table.select_features(excluded, allowed_kinds=["number"])
        features = (name for name in table.columns if name in kinds)
    frame = table.read_features(dict.fromkeys(features, "number")).set_axis(table.row_numbers)
    used = {*excluded, *map(table.resolve_name, frame)}
    return Dataset(
        frame,
        table.read_targets(label),
        None if group is None else table.read_labels(group).to_numpy(str),
        {name: column.kind for name, column in table.columns.items() if name not in used},
    )


def load_labelled(
    path: PathLike,
    label: str,
    anomaly: object = None,
    ignore: Iterable[str] = (),
    *,
    use: Iterable[str] = (),
    missing: Iterable[object] = (),
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table's numeric features (n_rows, n_features) and anomaly flags (n_rows,).

    `anomaly` is the label of anomalies, where the labels do not determine it, as with +1 and -1.
    Columns in `ignore` are excluded, and those in `use` included. Empty cells and the codes in
    `missing` become NaN.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     _ = Path(directory, "t.csv").write_text("x;y\\n1,5;ok\\n-200;fraud\\n")
    ...     X, y = load_labelled(Path(directory, "t.csv"), "y", missing=[-200])
    >>> X["x"].tolist(), y.tolist()
    ([1.5, nan], [0, 1])
    """
    table = Table(path, missing)
    kinds = table.select_features([label, *ignore], use, allowed_kinds=["number"])
    return table.read_features(kinds), table.read_anomaly_labels(label, anomaly)
