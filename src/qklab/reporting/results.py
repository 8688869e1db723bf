"""One study's stored results, and reshaping of tables with `_low` and `_high` bounds."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from qklab.reporting.labels import DATASET_TITLES, MethodStyles, get_title
from qklab.study import Study, compute_interval, read_table

BOUNDS = ("", "_low", "_high")
_DERIVED_NAME = r"_(?:unentangled|surrogate)(?:_mean|_max)?$"


class StudyResults:
    """The tables of the study `name`, and its methods' styles. It is false if the study is off."""

    def __init__(self, study: Study, name: str) -> None:
        self.study, self.name, self.directory = study, name, study.get_results_path(name)
        # The benchmark runs the anomaly study's methods.
        prefix = {"anomaly": "kernels", "benchmark": "kernels"}.get(name, name)
        sections = study.params.list_method_sections().items()
        self._methods = {
            n: m for key, s in sections if key.split(".")[-2] == prefix for n, m in s.items()
        }
        self.get_style = MethodStyles(self._methods)

    def __bool__(self) -> bool:
        is_user_defined = not hasattr(self.study.settings, self.name)
        return is_user_defined or self.study.is_enabled(self.name)

    def read(self, table: str, *, with_derived: bool = False) -> pd.DataFrame:
        """Return `<table>.csv`, with `low` and `high` renamed after the column that they bound.

        The rows of controls that are derived from a circuit are left out, unless `with_derived`.
        """
        rows = read_table(self.directory / f"{table}.csv")
        for _, names in rows.filter([] if with_derived else ["method", "kernel"]).items():
            is_derived = names.str.contains(_DERIVED_NAME) & ~names.isin(list(self._methods))
            rows = rows[~is_derived[rows.index]]
        if "source" in rows:  # The data set of `table.path` comes first.
            rows = rows.sort_values("source", key=lambda source: source != "table", kind="stable")
        if "control" in rows and "control_runs" not in rows:
            rows["control_runs"] = rows["control"]
        bounded = "difference" if "difference" in rows else "score"
        rows = rows.rename(columns={"low": f"{bounded}_low", "high": f"{bounded}_high"})
        return rows.replace({"dataset": DATASET_TITLES})

    def read_controls(self, table: str = "comparisons", column: str = "method") -> pd.DataFrame:
        """Return each quantum method's comparisons with its derived controls, and those in `table`.

        `against` is the kind of control. `column` holds the methods.
        """
        derived, classical = self.read("controls"), self.read(table)
        if derived.empty:
            return classical[:0].assign(against="")
        classical = classical[classical[column].isin(derived[column])]
        parts = derived.assign(against=derived["control"]), classical.assign(against="classical")
        return pd.concat(parts, ignore_index=True)

    def read_diagnostics(self) -> pd.DataFrame:
        """Return `diagnostics.csv`, for each method's most often selected candidate."""
        if not (self.directory / "diagnostics.csv").exists():
            return pd.DataFrame(columns=["dataset", "method"])
        rows, runs = self.read("diagnostics"), self.read("runs")
        if "candidate" not in rows:
            return rows
        keys, types = ["dataset", "method", "candidate"], {"candidate": object}
        runs = runs.assign(method=runs.get("kernel", runs["method"]))
        counts = runs[keys].value_counts(dropna=False).reset_index().astype(types)
        return rows.astype(types).merge(counts.drop_duplicates(keys[:2])[keys])


def remove_files(paths: Iterable[Path], kept_stems: Iterable[str]) -> None:
    for path in list(paths):
        if path.stem not in kept_stems:
            path.unlink()


def summarize_seeds(
    runs: pd.DataFrame, by: Sequence[str], column: str, *, is_geometric: bool = False
) -> pd.DataFrame:
    """Return each group's mean of `column` over seeds, with Student's 95% interval.

    This is not valid for scores on held-out rows, whose seeds resample one table.
    """
    values = np.log(runs[column].where(runs[column] > 0)) if is_geometric else runs[column]
    groups = values.dropna().groupby([runs[key] for key in by], sort=False)
    bounds = np.reshape([(group.mean(), *compute_interval(group)) for _, group in groups], (-1, 3))
    summary = groups.size().reset_index(name="seeds")
    summary[[column + bound for bound in BOUNDS]] = np.exp(bounds) if is_geometric else bounds
    return summary


def stack_metrics(rows: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Return a row for each metric, with its title in `metric` and any bounds beside `value`."""
    return pd.concat(
        rows.assign(metric=get_title(name), **{f"value{b}": rows.get(name + b) for b in BOUNDS})
        for name in metrics
    ).dropna(subset="value")


def pivot_intervals(rows: pd.DataFrame, index: list[str], column: str, value: str) -> pd.DataFrame:
    """Return a row for each `index`, and `value` with its bounds for each value of `column`."""
    wide = rows[index].drop_duplicates()
    for header, part in rows.groupby(column, sort=False):
        names = {value + bound: f"{header}{bound}" for bound in BOUNDS}
        wide = wide.merge(part[[*index, *names]].rename(columns=names), "left", index)
    return wide
