"""Independent tasks, on joblib's workers or on a Dask cluster."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs, parallel_config

from qklab.utils.context import get_context, is_dry_run, override_context
from qklab.utils.cost import Cost, metered, record_cost
from qklab.utils.memory import partition_rows
from qklab.utils.threads import run_single_threaded

_TASK_ROWS = 2048
# Arrays stay writable, and garbage collection does not slow a worker's imports.
_PROCESS_OPTIONS = {"max_nbytes": None, "initializer": gc.set_threshold, "initargs": (100_000,)}


@contextmanager
def cluster(address: str, timeout: float = 10) -> Iterator[None]:
    """Inside the block, ensembles' members and large kernel matrices run on this Dask scheduler.

    `timeout` is the time in seconds to wait for the connection. Results equal the local ones.

    Examples
    --------
    >>> from distributed import LocalCluster
    >>> from qklab import FidelityKernel
    >>> with LocalCluster(1, processes=False, dashboard_address=None) as local:
    ...     with cluster(local.scheduler_address):
    ...         FidelityKernel()([[0.1], [0.2]]).shape
    (2, 2)
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError("A scheduler needs Dask: install qklab with its `dask` extra.") from error
    try:
        client = Client(address, timeout=timeout, set_as_default=False)
    except OSError as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address}. Start `dask scheduler`, or run locally."
        ) from error
    try:
        with override_context(client=client):
            yield
    finally:
        client.close()


def is_cluster_active() -> bool:
    return get_context().client is not None and not is_dry_run()


def _run_task[Item, Result](
    function: Callable[[Item], Result], task: tuple[int, Item]
) -> tuple[int, Result, Cost]:
    with metered(isolated=True) as meter:
        return task[0], run_single_threaded(function, task[1]), meter.cost


def _run_on_cluster(function: Callable, task: tuple) -> tuple:
    with override_context(is_cluster_task=True):
        return _run_task(function, task)


def map_unordered[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_jobs: int | None,
    prefer: str = "threads",
) -> Iterator[tuple[int, Result]]:
    """Yield each item's index and result, and add the workers' cost to the caller's meters."""
    if is_cluster_active():
        with parallel_config(backend="dask", client=get_context().client):
            workers = Parallel(-1, return_as="generator_unordered", batch_size=1)
        # Inside a partial, inputs travel with their task, so a lost worker's tasks just run again.
        calls = (delayed(partial(_run_on_cluster, function, task))() for task in enumerate(items))
    elif is_dry_run() or effective_n_jobs(n_jobs) == 1:  # a dry run's plan is not shared
        yield from enumerate(map(function, items))
        return
    else:
        options = _PROCESS_OPTIONS if prefer == "processes" else {}
        workers = Parallel(n_jobs, prefer=prefer, return_as="generator_unordered", **options)
        calls = (delayed(_run_task)(function, task) for task in enumerate(items))
    for index, result, cost in workers(calls):
        record_cost(cost)
        yield index, result


def map_jobs[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> list[Result]:
    """Map over `n_jobs` threads, or over the cluster."""
    results = dict(map_unordered(function, items, n_jobs))
    return [results[index] for index in range(len(results))]


def _call_with_arguments[Result](function: Callable[..., Result], arguments: tuple) -> Result:
    return function(*arguments)


def compute_matrix_in_tasks(
    compute_block: Callable, X: np.ndarray, Y: np.ndarray | None
) -> np.ndarray:
    """Assemble a matrix from one `compute_block(rows, columns)` task a block; symmetric if no Y."""
    columns = X if Y is None else Y
    row_slices, column_slices = (partition_rows(len(rows), 1, _TASK_ROWS) for rows in (X, columns))
    blocks = [
        (i, j) for i in row_slices for j in column_slices if Y is not None or j.start <= i.start
    ]
    tasks = ((X[i], None if Y is None and i == j else columns[j]) for i, j in blocks)
    out = np.empty((len(X), len(columns)))
    for index, values in map_unordered(partial(_call_with_arguments, compute_block), tasks, None):
        out[blocks[index]] = values
        if Y is None:
            out.T[blocks[index]] = values
    return out
