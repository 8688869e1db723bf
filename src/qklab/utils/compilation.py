"""Numba's `njit`, with a disk cache that is invalidated by an edit to any imported module."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

from qklab.utils.source import compute_import_digest


def njit(*, cache: bool = False, **options: Any) -> Callable[[Callable], Any]:
    """Return the decorator `numba.njit`, with `cache` only if a cache directory is writable."""

    def compile_function(function: Callable) -> Any:
        if cache:
            # Compiled code contains its callees and global constants, but Numba checks only the
            # function's own file. It names the cache files after `__qualname__`.
            digest = compute_import_digest(Path(function.__code__.co_filename))
            function.__qualname__ += f"_{digest}"
            with suppress(RuntimeError):
                return numba.njit(cache=True, **options)(function)  # noqa: TID251
        return numba.njit(**options)(function)  # noqa: TID251

    return compile_function
