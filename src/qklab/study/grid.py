"""The grid runner: cached, resumable and parallel runs, under the shot budget."""

import inspect
import pickle
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from tqdm import tqdm

from qklab.execution.dry_run import plan_costs
from qklab.storage.ledger import BudgetError
from qklab.study.config.method import Method, SweptSection, name_errors
from qklab.study.config.params import Study
from qklab.study.config.references import read_source_files
from qklab.study.digests import SOURCE_DIGEST, compute_environment_digest, compute_run_digest
from qklab.study.results import open_output
from qklab.study.stores import uses_ledger
from qklab.utils.cost import metered
from qklab.utils.threads import limit_blas_threads
from qklab.utils.workers import cluster, map_unordered

type Rows = list[dict[str, Any]]
type Task = Mapping[str, Any]

# While a notebook is replayed, this gets each grid's function and tasks, and may answer for it.
grid_observer: ContextVar[Callable[..., Any] | None] = ContextVar("grid_observer", default=None)


def run_grid(
    function: Callable[..., Any],
    tasks: Iterable[Task],
    study: Study,
    name: str,
    *,
    matrix_directory: Path | None = None,
    backends_only: bool = False,
) -> pd.DataFrame:
    """Return one table of the rows that `function` returns, or yields, for each task.

    A task is a dictionary. `function` gets the entries that it has parameters for. Its numbers and
    strings, and the `keys` of any split in it, become columns. A row's `fitted` entry is dropped,
    and is what `load_fitted_model` returns.

    A finished run is kept, and reused while its arguments, the code and variables that `function`
    reads, the library and the installed packages stay the same. Equal runs are computed once.
    Tasks that hold a method with a backend are checked together against `shot_budget` before the
    first job, and always run on this machine, from the stored counts.

    A derived control that cannot be computed has no rows; `attrs["notes"]` has the reason.

    Parameters
    ----------
    name
        Labels the progress bar and the directory of finished runs.
    matrix_directory
        Each row's array `matrix` is saved here, and replaced by its file's name.
    backends_only
        Skip the tasks that use no backend. `qklab estimate` still counts them.

    Examples
    --------
    >>> run_grid(lambda n: {"square": n * n}, [{"n": 2}], study, "squares")  # doctest: +SKIP
       n  square
    0  2       4
    """
    tasks = list(tasks)
    if (observer := grid_observer.get()) and (table := observer(function, tasks)) is not None:
        return table
    tasks = [task for task in tasks if _list_backends(task) or not backends_only]
    is_budgeted = _check_budget(function, tasks, study)
    paths = _list_checkpoints(function, tasks, study, name)
    pending = dict(zip(paths, tasks, strict=True))
    results = {}
    for path, task in pending.items():
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            rows = pickle.loads(path.read_bytes())
            names = [row["matrix"] for row in rows if matrix_directory and "matrix" in row]
            if not _list_backends(task) and all(
                Path(matrix_directory or "", n).exists() for n in names
            ):
                results[path] = rows
    missing = [path for path in pending if path not in results]
    uses_backend = any(_list_backends(pending[path]) for path in missing)
    scheduler = None if uses_backend or not missing else study.params.scheduler
    progress = tqdm(desc=name, total=len(pending), initial=len(results), mininterval=5, smoothing=0)
    with progress, cluster(scheduler) if scheduler else nullcontext():
        n_jobs = 1 if is_budgeted or len(missing) < 2 else -1
        call = partial(_run_in_worker, SOURCE_DIGEST, function)
        for index, rows in map_unordered(call, map(pending.get, missing), n_jobs, "processes"):
            if matrix_directory:
                rows = [_save_matrix(row, matrix_directory) for row in rows]
            with open_output(missing[index]) as temporary_path:
                temporary_path.write_bytes(pickle.dumps(rows))
            results[missing[index]] = rows
            progress.update()
    table = collect_rows(tasks, [results[path] for path in paths])
    if matrix_directory:
        matrix_directory.mkdir(parents=True, exist_ok=True)
        _remove_other_paths(matrix_directory, set(table.get("matrix", ())).__contains__)
    return table


def get_task_keys(task: Task) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for name, value in task.items():
        if isinstance(getattr(value, "keys", None), dict):
            keys |= value.keys
        elif value is None or np.isscalar(value):
            keys[name] = value
    return keys


def run_task(function: Callable[..., Any], task: Task) -> Rows:
    """Return the task's rows. An error in a user's method gets that method's name."""
    methods = [value for value in task.values() if isinstance(value, SweptSection)]
    is_derived = any(getattr(method, "derived", None) for method in methods)
    with name_errors(task.get("kernel") or task.get("method"), *methods):
        try:
            result = function(**_select_arguments(function, task))
            return [result] if isinstance(result, dict) else list(result)
        except (ValueError, MemoryError) as error:
            if not is_derived:
                raise
            return [{"underived": str(error)}]


def collect_rows(tasks: list[Task], results: list[Rows]) -> pd.DataFrame:
    rows, notes = [], {}
    for task, task_rows in zip(tasks, results, strict=True):
        keys = get_task_keys(task)
        if task_rows and "underived" in task_rows[0]:
            notes[keys.get("kernel") or keys.get("method")] = task_rows[0]["underived"]
        else:
            rows += [keys | row for row in task_rows]
    table = pd.DataFrame(rows)
    table.attrs["notes"] = notes
    return table


def plan_tasks(function: Callable[..., Any], tasks: list[Task]) -> tuple[Rows, list[Rows], Any]:
    """Return each task's cost and placeholder rows in a dry run, and the plan of all of them."""
    costs, results = [], []
    with plan_costs() as plan:
        for task in tasks:
            with metered() as meter:
                results.append(run_task(function, task))
            costs.append(get_task_keys(task) | asdict(meter.cost))
    return costs, results, plan


def _list_backends(task: Task) -> set[str]:
    return {name for value in task.values() if isinstance(value, Method) for name in value.backends}


def _select_arguments(function: Callable[..., Any], task: Task) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in task.items() if takes_all or name in parameters}


def _check_budget(function: Callable[..., Any], tasks: list[Task], study: Study) -> bool:
    """Refuse a grid that would exceed the budget, and return whether it uses the ledger."""
    budget = study.params.shot_budget
    backends = {
        name for task in tasks for name in _list_backends(task) if uses_ledger(budget, name)
    }
    if not backends:
        return False
    costs, _, plan = plan_tasks(function, [t for t in tasks if _list_backends(t) & backends])
    shots = sum(cost["shots"] for cost in costs if cost["jobs"])
    summary = f"The study needs {shots:,} more shots on {', '.join(sorted(backends))}"
    hint = "`qklab estimate` lists them by method."
    if budget is None and shots:
        raise BudgetError(f"{summary}, but shot_budget in params.yaml is not set. {hint}")
    try:
        plan.check_budgets()
    except BudgetError as error:
        raise BudgetError(f"{summary}; nothing was submitted. {error} {hint}") from None
    return True


def _list_checkpoints(
    function: Callable[..., Any], tasks: list[Task], study: Study, name: str
) -> list[Path]:
    """Return the file of each task's run, and delete the runs of another library or environment."""
    files, environment = read_source_files(study.root), compute_environment_digest()
    directory = study.get_data_path("checkpoints") / name
    _remove_other_paths(directory, lambda name: name.startswith(environment))
    _remove_other_paths(study.root / "data/checkpoints/kernels", SOURCE_DIGEST.__eq__)
    arguments = [_select_arguments(function, task) for task in tasks]
    values = {id(value): value for each in arguments for value in each.values()}
    digests = {key: compute_run_digest(value, files) for key, value in values.items()}
    code = compute_run_digest(function, files)
    keys = ({name: digests[id(value)] for name, value in each.items()} for each in arguments)
    return [directory / f"{environment}{joblib.hash((code, key))}" for key in keys]


def _run_in_worker(source_digest: str, function: Callable[..., Any], task: Task) -> Rows:
    if source_digest != SOURCE_DIGEST:
        raise ValueError(
            "A worker runs other qklab source than this process. Install the same qklab on every "
            "machine, and restart the workers."
        )
    # One thread, so that the last digits do not depend on the number of cores.
    with limit_blas_threads():
        rows = run_task(function, task)
    return [{key: value for key, value in row.items() if key != "fitted"} for row in rows]


def _save_matrix(row: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Save the lower triangle of a symmetric matrix, under the digest of its values."""
    if "matrix" not in row:
        return row
    triangle = row["matrix"][np.tril_indices(len(row["matrix"]))]
    name = f"{joblib.hash(triangle)}.npz"
    if not (directory / name).exists():
        with open_output(directory / name) as path:
            np.savez(path, triangle=triangle)
    return row | {"matrix": name}


def _remove_other_paths(directory: Path, is_kept: Callable[[str], bool]) -> None:
    for path in directory.glob("*"):
        if not is_kept(path.name):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
