"""Threads for compiled code that releases the GIL.

Plain threads, unlike Numba's own pools, are fork-safe and re-entrant.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from threading import Lock
from typing import Any

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

from qklab.utils.context import get_context, override_context

_blas_lock = Lock()
_blas_thread_counts: list[list[int]] = []
# Below about this many elementary operations, starting a thread costs more than it saves.
_WORK_PER_THREAD = 500_000
# Idle BLAS threads spin, which slows ours. From this many multiplications on, that is negligible.
MIN_THREADED_BLAS_WORK = 4e9


def get_thread_count() -> int:
    """Return the threads that this call may use. Joblib lowers `NUMBA_NUM_THREADS` in workers."""
    return 1 if get_context().is_worker else vars(numba.config)["NUMBA_NUM_THREADS"]


@cache
def _list_blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401 (SciPy bundles a second BLAS)

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def limit_blas_threads(directory: str = "") -> Iterator[None]:
    """Use one thread in the block, for each BLAS library whose path contains `directory`.

    The limit is process-wide, so it is lifted only when the last thread leaves its block.
    """
    libraries = _list_blas_libraries()
    with _blas_lock:
        _blas_thread_counts.append([library.get_num_threads() for library in libraries])
        for library in libraries:
            if directory in library.filepath:
                library.set_num_threads(1)
    try:
        yield
    finally:
        with _blas_lock:  # the first entry, popped last, holds the original counts
            for library, count in zip(libraries, _blas_thread_counts.pop(), strict=True):
                library.set_num_threads(count)


def multiply_arrays(matrix: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return `matrix @ other`, on one BLAS thread unless the product is large."""
    if matrix.shape[0] * other.size >= MIN_THREADED_BLAS_WORK:
        return matrix @ other
    with limit_blas_threads():
        return matrix @ other


def run_single_threaded[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    """Call `function` as one of several workers, so that it starts no threads of its own."""
    with override_context(is_worker=True):
        return function(item)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Map over threads. Nested calls are single-threaded, which avoids oversubscription."""
    items = list(items)
    if min(get_thread_count(), len(items)) <= 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(get_thread_count())
    try:
        futures = [
            pool.submit(copy_context().run, run_single_threaded, function, item) for item in items
        ]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)


def run_strided(
    routine: Callable[..., None], work: float, *arguments: object, max_threads: int = 1024
) -> None:
    """Call `routine(*arguments, first, step)` on each thread, which takes every step-th item."""
    step = max(1, min(get_thread_count(), max_threads, int(work // _WORK_PER_THREAD)))
    map_threads(lambda first: routine(*arguments, first, step), range(step))
