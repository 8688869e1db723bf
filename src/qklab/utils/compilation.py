"""Numba's `njit`, with a disk cache that is invalidated by an edit to any imported module."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from qklab.utils.source import compute_import_digest


class _DiskCache(FunctionCache):
    def __init__(self, function: Callable) -> None:
        super().__init__(function)
        # Compiled code contains its callees and global constants, but Numba's own stamp covers
        # only the function's file.
        digest = compute_import_digest(Path(function.__code__.co_filename))
        self._cache_file._source_stamp = digest

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Skip Numba's import of all its implementations, 0.25 s that only compiling needs."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def njit(*, cache: bool = False, **options: Any) -> Callable[[Callable], Any]:
    """Return the decorator `numba.njit(cache=cache, **options)`."""

    def compile_function(function: Callable) -> Any:
        dispatcher: Any = numba.njit(**options)(function)  # noqa: TID251
        if cache:
            dispatcher._cache = _DiskCache(function)
        return dispatcher

    return compile_function
