"""Result files: written whole or not at all, with the same bytes on every run."""

import hashlib
import json
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from qklab.study.config.params import Study
from qklab.utils.files import write_atomically

_NAME_COLUMNS = "dataset method label base kernel control control_runs candidate derived_from"
_FORMULA_START = r"(?=[=+@\t]|-[^\d.])"
_DISTRIBUTIONS = "qklab numpy scipy numba scikit-learn qiskit qiskit-aer pandas"

# Set while `qklab.study.exploration` replays a notebook, which must change no result.
is_replaying: ContextVar[bool] = ContextVar("is_replaying", default=False)


@contextmanager
def open_output(path: Path) -> Iterator[Path]:
    """Create `path`'s directory, and yield a temporary path that replaces `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        yield temporary_path


def write_text(text: str, path: Path) -> None:
    with open_output(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write Parquet, or a CSV at six digits, which hides BLAS's rounding and escapes formulas."""
    if is_replaying.get():
        raise SystemExit
    if path.suffix == ".parquet":
        with open_output(path) as temporary_path:
            return table.to_parquet(temporary_path, index=False, compression="zstd")
    table = table if len(table.columns) else pd.DataFrame(columns=["dataset", "method"])
    text = table.select_dtypes(["object", "string", "category"]).astype(object)
    safe = table.assign(**text.replace(f"^{_FORMULA_START}", "'", regex=True))
    write_text(safe.to_csv(index=False, float_format="%.6g", lineterminator="\n"), path)


def require_output(path: Path) -> Path:
    """Return `path`, or name the command that writes it."""
    if not path.exists():
        is_paper = "paper" in path.parts[-3:-1]
        command = "`qklab repro --profile paper` (`make paper`)" if is_paper else "`dvc repro`"
        raise ValueError(f"{path} is missing. Run {command} first.")
    return path


def read_table(path: Path | str) -> pd.DataFrame:
    """Return a result table, with the names of methods and data sets as text."""
    if require_output(Path(path)).suffix == ".parquet":
        return pd.read_parquet(path)
    names = dict.fromkeys(_NAME_COLUMNS.split(), str)  # a user may name one "2024" or "NA"
    table = pd.read_csv(path, dtype=names, keep_default_na=False, na_values=[""])
    escaped = table.select_dtypes("string").replace(f"^'{_FORMULA_START}", "", regex=True)
    return table.assign(**escaped)


def write_json(content: object, path: Path) -> None:
    """Write `content` as indented JSON, whole or not at all."""
    write_text(json.dumps(content, indent=2) + "\n", path)


def write_results(
    study: Study,
    name: str,
    tables: Mapping[str, pd.DataFrame],
    sections: Iterable[str] = (),
    data_paths: Iterable[Path | str] = (),
) -> None:
    """Write `tables` into `results/<profile>/<name>`: "predictions" as Parquet, the rest as CSV.

    `provenance.json` gets the profile's section `name` and the top-level `sections` of
    `params.yaml`, the packages' versions, and the checksums of `data_paths`.
    """
    directory = study.get_results_path(name)
    for key, table in tables.items():
        write_table(table, directory / f"{key}.{'parquet' if key == 'predictions' else 'csv'}")
    checksums = {}
    for path in data_paths:
        with (study.root / path).open("rb") as file:
            checksums[Path(path).name] = hashlib.file_digest(file, "sha256").hexdigest()
    parameters: dict[str, Any] = study.params.model_dump(include=set(sections), exclude_unset=True)
    parameters[study.profile] = study.settings.model_dump(include={name}, exclude_unset=True)
    versions = {package: version(package) for package in _DISTRIBUTIONS.split()}
    versions = {"python": platform.python_version()} | versions
    record = {"parameters": parameters, "versions": versions, "data_sha256": checksums}
    write_json(record, directory / "provenance.json")
