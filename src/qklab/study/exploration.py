"""Questions about a study that its own notebooks answer: costs, fitted models and matrices."""

import io
from collections.abc import Callable
from contextlib import chdir, redirect_stdout, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qklab.study.config.files import read_yaml
from qklab.study.config.params import Study
from qklab.study.grid import (
    Task,
    collect_rows,
    get_task_keys,
    grid_observer,
    plan_tasks,
    run_task,
)
from qklab.study.notebooks import read_code_cells
from qklab.study.results import is_replaying, read_table
from qklab.study.splits import load_splits

# For each study: the stage that prepares its data, the one that spends shots, the one that fits.
_STAGES = {
    "anomaly": ("prepare", "kernels", "train"),
    "supervised": ("supervised_prepare", "supervised_train", "supervised_train"),
}


def run_stage(study: Study, stage: str) -> dict[str, Any]:
    """Execute a stage's notebook in this process, without DVC, and return its variables."""
    stages = read_yaml(study.root / "dvc.yaml")["stages"]
    if stage not in stages:
        raise ValueError(f"{stage=} is not in dvc.yaml, which has {', '.join(stages)}.")
    (path,) = (word for word in stages[stage]["cmd"].split() if word.endswith(".ipynb"))
    variables: dict[str, Any] = {"__name__": "__main__", "display": lambda *_: None}
    with chdir(study.root), redirect_stdout(io.StringIO()), suppress(SystemExit):
        for index, (source, tags) in enumerate(read_code_cells(Path(path)), 1):
            lines = [line for line in source.splitlines() if not line.startswith(("%", "!"))]
            exec(compile("\n".join(lines), f"<{path}, code cell {index}>", "exec"), variables)
            if "parameters" in tags:
                variables["profile"] = study.profile
    return variables


def _replay_stage(study: Study, stage: str, observer: Callable[..., Any]) -> None:
    """Run a notebook up to its first output, and let `observer` see or answer each grid."""
    context = copy_context()
    context.run(grid_observer.set, observer)
    context.run(is_replaying.set, True)
    context.run(run_stage, study, stage)


def estimate_cost(study: Study, *stages: str) -> pd.DataFrame:
    """Return, for each method, what the grids of `stages` would submit. No circuit is run.

    By default these are the anomaly study's `kernels` stage and the supervised study's
    `supervised_train`, after their splits are drawn.
    """
    enabled = [] if stages else [names for name, names in _STAGES.items() if study.is_enabled(name)]
    costs: list[dict[str, Any]] = []

    def plan_grid(prefix: str, function: Callable[..., Any], tasks: list[Task]) -> pd.DataFrame:
        task_costs, results, _ = plan_tasks(function, tasks)
        costs.extend(cost | {"method": prefix + cost.get("method", "")} for cost in task_costs)
        if enabled:  # these stages' later grids are simulated
            raise SystemExit
        return collect_rows(tasks, results)

    for names in enabled:
        run_stage(study, names[0])
    for stage in stages or [names[1] for names in enabled]:
        _replay_stage(study, stage, partial(plan_grid, "" if stage == "kernels" else f"{stage}: "))
    totals = dict.fromkeys(["circuits", "shots", "jobs"], "sum")
    totals |= {"depth": "max", "device_seconds": "sum"}
    return (
        pd.DataFrame(costs, columns=["method", *totals]).groupby("method", sort=False).agg(totals)
    )


def load_fitted_model(study: Study, method: str, name: str = "anomaly", **keys: object) -> Any:
    """Return the model of the first run of `method` in the study `name` that has these `keys`.

    The notebook's own function fits it again, from the same rows, seeds and stored counts. `keys`
    are columns of the study's runs, such as `seed=0` or `n_train=500`.
    """
    keys, models = keys | {"method": method}, []
    names: set[str] = set()

    def search_grid(function: Callable[..., Any], tasks: list[Task]) -> None:
        for task in tasks:
            task_keys = get_task_keys(task)
            names.add(task_keys.get("method", method))
            if all(task_keys.get(key, value) == value for key, value in keys.items()):
                for row in run_task(function, task):
                    row = task_keys | row
                    is_match = all(row.get(key) == value for key, value in keys.items())
                    if is_match and "fitted" in row and row.get("selected", True):
                        models.append(row["fitted"])
                        raise SystemExit

    _replay_stage(study, _STAGES[name][2] if name in _STAGES else name, search_grid)
    if not models:
        raise ValueError(f"No run of the study {name} has {keys}. Its methods are {sorted(names)}.")
    return models[0]


def load_predictions(study: Study, name: str = "anomaly") -> pd.DataFrame:
    """Return each run's prediction for each test row, in the columns of `compare_predictions`."""
    return read_table(study.get_results_path(name) / "predictions.parquet")


def load_kernel_matrix(
    study: Study, method: str, name: str = "anomaly", **keys: object
) -> np.ndarray:
    """Return the training matrix of `load_fitted_model`; from its file, if the study stored it."""
    directory = study.get_data_path("kernels") / ("simulated" if name == "anomaly" else name)
    if name == "anomaly":  # the index has only the central splits
        matches = (split.keys for split in load_splits(study) if keys.items() <= split.keys.items())
        keys = next(matches, keys)
    with suppress(KeyError, IndexError, ValueError, OSError):
        index = read_table(directory / "index.csv")
        is_match = (index[[*keys, "method"]] == [*keys.values(), method]).all(axis=1)
        with np.load(directory / index.loc[is_match, "matrix"].dropna().iloc[0]) as arrays:
            return _expand_triangle(arrays["triangle"])
    model = load_fitted_model(study, method, name, **keys)
    if not hasattr(model, "kernel_matrix_"):
        raise ValueError(f"{method=} has no single quantum kernel, and so no training matrix.")
    return model.kernel_matrix_


def _expand_triangle(triangle: np.ndarray) -> np.ndarray:
    size = int((2 * len(triangle)) ** 0.5)
    matrix, indices = np.empty((size, size)), np.tril_indices(size)
    matrix[indices] = matrix.T[indices] = triangle
    return matrix
