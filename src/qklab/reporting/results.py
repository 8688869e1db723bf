"""Read access to one profile's stored results."""

import json
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qklab.reporting.labels import MethodStyles
from qklab.study.pipeline.results import read_table
from qklab.study.statistics import compute_interval

STUDIES = ("anomaly", "noise", "adaptation", "benchmark", "training")
COST_QUANTITIES = [
    f"{phase}_{unit}" for phase in ("train", "test") for unit in ("circuits", "shots", "seconds")
]
_STUDIES_WITH_METHODS = ("anomaly", "adaptation", "benchmark")
_FORMULA_GUARD = r"^'(?=[=+@\t-])"


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% interval, which is NaN for fewer than two values."""

    mean: float
    low: float = np.nan
    high: float = np.nan


def estimate_mean(values: ArrayLike) -> Estimate:
    """Return the mean of the finite `values`, with Student's interval."""
    sample = np.asarray(values, float)
    sample = sample[np.isfinite(sample)]
    return Estimate(sample.mean() if len(sample) else np.nan, *compute_interval(sample))


def select_axis(runs: pd.DataFrame, axis: str) -> pd.DataFrame:
    """Return each data set's runs along `axis`, with the other axis at its central value."""
    other = "n_features" if axis == "n_train" else "n_train"
    central = runs[runs["central"]].groupby("dataset")[other].first()
    return runs[runs[other] == runs["dataset"].map(central)]


def drop_max_rule(runs: pd.DataFrame) -> pd.DataFrame:
    """Drop each ensemble's `_max` rows where its `_mean` rows exist."""
    names = set(runs["method"])
    return runs[~runs["method"].isin({n[:-4] + "max" for n in names if n.endswith("_mean")})]


def select_reference_comparisons(comparisons: pd.DataFrame) -> pd.DataFrame:
    """Return the adaptation comparisons with 1-NN or a method's own classifier, on all columns."""
    is_reference = comparisons["classifier"].isin(["knn", "own"])
    return comparisons[is_reference & comparisons["kernel"].isin(["linear", "rbf"])]


def remove_stale_outputs(directory: Path, names: Container[str], suffixes: Container[str]) -> None:
    """Create `directory`, and delete its files with `suffixes` whose stem is not in `names`."""
    directory.mkdir(parents=True, exist_ok=True)
    for path in directory.iterdir():
        if path.suffix in suffixes and path.stem not in names:
            path.unlink()


class Results:
    """The tables under `directory`, which is `results/<profile>`. Each is read once."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._tables: dict[str, pd.DataFrame] = {}

    def read(self, name: str) -> pd.DataFrame:
        """Return the table `name`, such as "anomaly/runs", with text as the user wrote it."""
        if name not in self._tables:
            table = read_table(self.directory / f"{name}.csv")
            for column in table.select_dtypes("string"):
                table[column] = table[column].str.replace(_FORMULA_GUARD, "", regex=True)
            if "source" in table:  # The data set of `table.path` comes first.
                table = table.sort_values("source", key=lambda s: s != "table", kind="stable")
            self._tables[name] = table
        return self._tables[name]

    def read_provenance(self, study: str) -> dict:
        """Return the study's `provenance.json`; empty if it is switched off or has not run."""
        path = self.directory / study / "provenance.json"
        provenance = json.loads(path.read_bytes()) if path.exists() else {}
        return provenance if provenance.get("enabled", True) else {}

    def has_study(self, study: str) -> bool:
        return bool(self.read_provenance(study))

    def get_table_file(self, study: str) -> tuple[str, str]:
        """Return the name and checksum of the `table.path` on which `study` ran."""
        return next(iter(self.read_provenance(study)["data_sha256"].items()))

    def get_styles(self, study: str, column: str = "method") -> MethodStyles:
        """Return the styles of the study's methods, or with `column="kernel"` of its kernels."""
        if study not in _STUDIES_WITH_METHODS:
            return MethodStyles(pd.DataFrame())
        return MethodStyles(self.read(f"{study}/{column}s").rename(columns={column: "method"}))
